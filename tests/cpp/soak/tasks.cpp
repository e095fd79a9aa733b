// Random coroutines: handlers and tasks that wait for all kinds of things, and are cancelled, restarted and stopped.

#include "dice.hpp"
#include "program.hpp"

#include <shunt/task.hpp>

#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <sys/socket.h>
#include <unistd.h>
#include <vector>

using namespace std::chrono_literals;

namespace {

using shunt::Agent;
using shunt::Task;

struct Job {
    unsigned number;
};
struct Question {
    std::uint64_t token;
};
struct Sample {};
struct Urgent {};
struct Fail {};

void expect(bool holds, const char* promise) {
    if (!holds) {
        broken(promise);
    }
}

/// What lasts through one agent's lives.
struct Subject {
    shunt::Mbox mbox;
    /// Plain, so that ThreadSanitizer sees a step that is not ordered after the last.
    unsigned next_job = 0;
    unsigned jobs_done = 0;
    bool is_in_handler = false;
    std::atomic<bool> is_in_step{false};
    unsigned jobs_sent = 0;
};

struct World {
    std::deque<Subject> subjects;
    std::atomic<int> frames{0};
    std::atomic<unsigned> samples_accepted{0};
    std::atomic<unsigned> samples_written{0};
    std::array<int, 2> sockets{};
    shunt::Mbox oracle;
    shunt::Mbox writer;
    shunt::Mchain chain;
};

/// One life of an agent.
struct Life {
    World& world;
    Subject& subject;
    Agent self;
    std::uint64_t random;
    int frames = 0;
    bool has_finished = false;
    std::vector<shunt::TaskHandle> tasks = {};

    unsigned below(unsigned bound) {
        Dice::state = random;
        random = Dice::next();
        return static_cast<unsigned>(random % bound);
    }

    void check_step(bool in_handler) const {
        expect(!has_finished, "nothing resumes after finish");
        expect(subject.is_in_handler == in_handler, "a suspended handler keeps its agent's turn");
        expect(!subject.is_in_step.exchange(true, std::memory_order_relaxed), "steps do not overlap");
        subject.is_in_step.store(false, std::memory_order_relaxed);
    }
};

class Frame {
public:
    Frame(Life& life, bool is_handler) : life_(life), is_handler_(is_handler) {
        ++life.frames;
        ++life.world.frames;
        life.subject.is_in_handler |= is_handler;
    }
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
    ~Frame() {
        expect(--life_.frames >= 0, "a frame is destroyed once");
        --life_.world.frames;
        life_.subject.is_in_handler &= !is_handler_;
    }

private:
    Life& life_;
    bool is_handler_;
};

// NOLINTBEGIN(misc-no-recursion, cppcoreguidelines-avoid-reference-coroutine-parameters): a life outlasts its tasks.

Task<> random_wait(Life& life, bool in_handler, unsigned depth) {
    const Frame frame(life, false);
    const Agent& self = life.self;
    World& world = life.world;
    const auto brief = life.below(3) * 20us;
    switch (life.below(depth < 2 ? 9 : 6)) {
    case 0:
        co_await self.after(brief);
        break;
    case 1: {
        const std::uint64_t token = life.random;
        const auto timeout = life.below(2) == 0 ? std::chrono::nanoseconds(brief) : 60s;
        const auto answer = co_await self.ask<std::uint64_t>(world.oracle, timeout, Question{token}).outcome();
        expect(!answer || answer.value() == ~token, "a reply is that of its own request");
        break;
    }
    case 2: {
        // A branch may be cancelled between its send and its next step.
        const bool is_accepted = co_await self.send<Sample>(world.writer);
        world.samples_accepted += is_accepted ? 1 : 0;
        break;
    }
    case 3: {
        // It refers to the frame, which must outlast it.
        unsigned local = 1;
        const unsigned result = co_await self.blocking([&local] { return ++local; });
        expect(result == 2 && local == 2, "a blocking function has run once when its wait ends");
        break;
    }
    case 4: {
        const auto ready = co_await self.readable(world.sockets[0], brief).outcome();
        expect(!ready, "a silent descriptor is not readable");
        co_await self.writable(world.sockets[1], 60s);
        break;
    }
    case 5:
        shunt::send<Sample>(world.chain);
        static_cast<void>(co_await self.receive<Sample>(world.chain, brief).outcome());
        break;
    case 6:
        co_await when_all(random_wait(life, in_handler, depth + 1), random_wait(life, in_handler, depth + 1));
        break;
    case 7:
        co_await when_any(random_wait(life, in_handler, depth + 1), random_wait(life, in_handler, depth + 1));
        break;
    default:
        try {
            co_await with_timeout(random_wait(life, in_handler, depth + 1), brief);
        } catch (const shunt::Error& error) {
            expect(error.status() == shunt::Status::timeout, "a task fails only by its timeout");
        }
    }
    life.check_step(in_handler);
}

Task<> endless(Life& life) {
    const Frame frame(life, false);
    for (;;) {
        co_await random_wait(life, false, 0);
    }
}

Task<> handle(Life& life, unsigned number) {
    life.check_step(false);
    const Frame frame(life, true);
    expect(number >= life.subject.next_job, "handlers begin in order, once");
    life.subject.next_job = number + 1;
    for (unsigned waits = life.below(3); waits != 0; --waits) {
        co_await random_wait(life, true, 0);
    }
    if (life.below(8) == 0) {
        life.tasks.push_back(life.self.spawn(endless(life)));
    }
    if (life.tasks.size() > 2) {
        life.tasks.front().cancel();
        life.tasks.erase(life.tasks.begin());
    }
    ++life.subject.jobs_done;
}

// NOLINTEND(misc-no-recursion, cppcoreguidelines-avoid-reference-coroutine-parameters)

void add_subject(World& world, Subject& subject, const shunt::Coop& draft, std::uint64_t seed) {
    Life& life = draft.own<Life>(world, subject, Agent(), seed);
    life.self = draft.agent(shunt::AgentOptions().on_finish([&life] {
        expect(life.frames == 0, "tasks are unwound before finish");
        life.has_finished = true;
    }));
    life.self.on([&life](const Job& job) { return handle(life, job.number); });
    life.self.on([&life](const Urgent&) { life.check_step(false); });
    if (life.below(2) == 0) {
        life.self.urgent<Urgent>();
    }
    life.self.spawn(endless(life));
    if (!subject.mbox) {
        subject.mbox = life.self;
    }
}

shunt::Dispatcher random_dispatcher(const shunt::Environment& env) {
    switch (below(4)) {
    case 0:
        return shunt::one_thread(env);
    case 1:
        return shunt::pool(env, shunt::DispatcherOptions(2).coop_fifo());
    case 2:
        return shunt::pool(env, shunt::DispatcherOptions(3).lanes({shunt::lane<Job>("jobs").max_workers(1)}));
    default:
        return shunt::pool(env, 3);
    }
}

} // namespace

std::uint64_t run_tasks(std::uint64_t seed) {
    Dice::state = seed;
    World world;
    expect(socketpair(AF_UNIX, SOCK_STREAM, 0, world.sockets.data()) == 0, "a socket pair can be made");
    const bool restarts = one_in(3);
    const bool drains = !one_in(4);
    {
        const shunt::Environment env;
        env.on_failure([](const shunt::Event& event) {
            if (event.detail() != "planned") {
                broken("no task fails", std::string(event.detail()).c_str());
            }
        });
        world.chain = shunt::Mchain(env);
        const shunt::Coop services(env, random_dispatcher(env));
        const auto answer = [](const Question& asked, const shunt::Message& request) {
            shunt::reply(request, ~asked.token);
        };
        world.oracle = services.agent().limit(shunt::Limit(2)).on(answer);
        world.writer = services.agent().limit(shunt::Limit(1)).on([&](const Sample&) { ++world.samples_written; });
        services.start();

        world.subjects.resize(1 + below(3));
        shunt::Mbox saboteur;
        const auto factory = [&, lives = seed](shunt::Coop& draft) mutable {
            for (Subject& subject : world.subjects) {
                add_subject(world, subject, draft, lives = lives * 31 + 1);
            }
            const Agent failing = draft.agent().on([](const Fail&) { return shunt::fail("planned"); });
            if (!saboteur) {
                saboteur = failing;
            }
        };
        const std::uint64_t own_dice = Dice::next();
        shunt::supervise(env, factory, shunt::RestartOptions().unlimited().backoff(10us), random_dispatcher(env));
        Dice::state = own_dice;
        for (unsigned step = below(100); step != 0; --step) {
            Subject& subject = world.subjects[below(static_cast<unsigned>(world.subjects.size()))];
            if (restarts && one_in(40)) {
                shunt::send<Fail>(saboteur);
            } else if (one_in(5)) {
                shunt::send<Urgent>(subject.mbox);
            } else {
                shunt::send<Job>(subject.mbox, subject.jobs_sent++);
            }
            if (one_in(10)) {
                usleep(below(300));
            }
        }
        env.stop(drains ? shunt::Backlog::drain : shunt::Backlog::discard);
        const shunt::Status ended = env.try_wait(60s);
        // A failure that comes too late for a restart is the stop's error.
        if (ended != shunt::Status::ok && !(ended == shunt::Status::failed && restarts)) {
            const std::string cause = shunt::last_error();
            broken("a stop ends well", (cause + "\n" + env.dump().text()).c_str());
        }
    }
    std::uint64_t handled = 0;
    for (const Subject& subject : world.subjects) {
        expect(restarts || !drains || subject.jobs_done == subject.jobs_sent, "a drain lets every handler end");
        handled += subject.jobs_done;
    }
    expect(!drains || restarts || world.samples_written >= world.samples_accepted, "what was accepted is handled");
    expect(world.frames == 0, "every frame is destroyed");
    close(world.sockets[0]);
    close(world.sockets[1]);
    return handled;
}
