// The demand contract: custom dispatchers, and what even a hostile one cannot break.

#include "support.hpp"

#include <deque>
#include <random>

using shunt::Demand;
using shunt::DemandKind;

namespace {

constexpr int senders = 3;
constexpr int agents = 4;
constexpr int messages_per_sender = 600;

/// An agent that notices any breach of the contract. Its plain fields also show a breach to ThreadSanitizer.
struct Witness {
    std::atomic<int> readers{0};
    std::atomic<int> writers{0};
    std::atomic<int> handled{0};
    std::atomic<int> breaches{0};
    std::atomic<int> last_of_any[senders] = {};
    int last_exclusive[senders] = {};
    bool started = false;
    bool finished = false;

    void expect(bool holds) { breaches += holds ? 0 : 1; }

    void alone(const std::function<void()>& work) {
        expect(++writers == 1 && readers == 0 && !finished);
        work();
        expect(--writers == 0 && readers == 0);
    }

    void exclusive(int sender, int number) {
        alone([&] {
            expect(started && last_of_any[sender] < number);
            last_of_any[sender] = last_exclusive[sender] = number;
            ++handled;
        });
    }

    void shared(int sender, int number) {
        ++readers;
        expect(writers == 0 && started && !finished && last_exclusive[sender] < number);
        for (int seen = last_of_any[sender];
             seen < number && !last_of_any[sender].compare_exchange_weak(seen, number);) {
        }
        ++handled;
        --readers;
    }
};

/// Runs, delays, shuffles and discards demands at random.
class Hostile {
public:
    Hostile(unsigned seed, unsigned discards_in_100) : random_(seed), discards_in_100_(discards_in_100) {
        for (std::thread& worker : workers_) {
            worker = std::thread([this] { serve(); });
        }
    }

    ~Hostile() {
        std::unique_lock lock(mutex_);
        CHECK(held_.empty());
        is_over_ = true;
        lock.unlock();
        changed_.notify_all();
        for (std::thread& worker : workers_) {
            worker.join();
        }
    }

    void push(Demand demand) {
        std::unique_lock lock(mutex_);
        const auto dice = random_() % 100;
        if (dice >= 30) {
            held_.push_back(std::move(demand));
            changed_.notify_one();
            return;
        }
        lock.unlock();
        if (dice >= discards_in_100_) {
            demand.run();
        }
    }

private:
    void serve() {
        for (std::unique_lock lock(mutex_);; lock.lock()) {
            changed_.wait(lock, [this] { return is_over_ || !held_.empty(); });
            if (is_over_) {
                return;
            }
            std::swap(held_[random_() % held_.size()], held_.back());
            Demand demand = std::move(held_.back());
            held_.pop_back();
            const bool dawdles = random_() % 100 == 0;
            lock.unlock();
            std::this_thread::sleep_for(dawdles ? 200us : 0us);
            demand.run();
        }
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::vector<Demand> held_;
    std::mt19937 random_;
    unsigned discards_in_100_;
    bool is_over_ = false;
    std::thread workers_[3];
};

/// A dispatcher that keeps every demand until the test deals with it.
struct Manual {
    std::deque<Demand> held;
    Log log;
    shunt::Environment env;
    shunt::Dispatcher dispatcher =
        shunt::custom_dispatcher(env, "manual", [this](Demand demand) { held.push_back(std::move(demand)); });
    shunt::Coop coop{env, dispatcher};
    shunt::Agent agent = add_runner(
        coop, shunt::AgentOptions().priority(5).on_start(log.noting("start")).on_finish(log.noting("finish")));

    Manual() {
        env.on_dead_letter([this](const shunt::Event& event) { log.note(to_string(event.reason())); });
        env.on_failure([this](const shunt::Event&) { log.note("failure"); });
    }

    ~Manual() {
        env.stop();
        run_all();
    }

    Demand take(std::size_t index = 0) {
        REQUIRE(index < held.size());
        Demand demand = std::move(held[index]);
        held.erase(held.begin() + static_cast<std::ptrdiff_t>(index));
        return demand;
    }

    std::string run_all() {
        while (!held.empty()) {
            take().run();
        }
        return log.take();
    }
};

void run_inline(Demand demand) { demand.run(); }

} // namespace

int check_contract(const shunt::EnvironmentRef& env, const shunt::Dispatcher& dispatcher, unsigned seed) {
    Witness witnesses[agents];
    std::vector<shunt::Agent> mboxes;
    for (Witness& witness : witnesses) {
        const shunt::Coop coop(env, dispatcher);
        shunt::AgentOptions options;
        options.priority((seed + mboxes.size() * 3) % 8);
        options.on_start([&] { witness.alone([&] { witness.expect(!std::exchange(witness.started, true)); }); });
        options.on_finish([&] { witness.alone([&] { witness.finished = true; }); });
        mboxes.push_back(add_runner(coop, options));
        coop.start();
    }
    const auto token = std::make_shared<int>();
    std::thread threads[senders];
    for (int sender = 0; sender < senders; ++sender) {
        threads[sender] = std::thread([&, sender] {
            std::mt19937 random(seed * senders + sender);
            for (int number = 1; number <= messages_per_sender; ++number) {
                const auto to = random() % agents;
                if (random() % 3 == 0) {
                    post(mboxes[to], [&, to, sender, number, token] { witnesses[to].exclusive(sender, number); });
                } else {
                    (number % 2 == 0 ? post_safe : post_slow)(
                        mboxes[to], [&, to, sender, number, token] { witnesses[to].shared(sender, number); });
                }
            }
        });
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
    env.stop();
    REQUIRE(env.try_wait(watchdog) != Status::timeout);
    int handled = 0;
    for (const Witness& witness : witnesses) {
        CHECK(witness.breaches == 0);
        CHECK((witness.started || !witness.finished));
        handled += witness.handled;
    }
    const shunt::Stats stats = env.stats();
    CHECK(stats.total().handled == handled);
    CHECK(stats.total().dropped == senders * messages_per_sender - handled);
    CHECK(token.use_count() == 1);
    return senders * messages_per_sender - handled;
}

TEST_CASE("a hostile dispatcher breaks no agent, and loses only what it discards") {
    for (unsigned seed = 0; seed < 16; ++seed) {
        CAPTURE(seed);
        const unsigned discards_in_100 = seed % 2 * seed;
        const shunt::Environment env;
        env.on_failure([](const shunt::Event&) {});
        const int lost = check_contract(env, shunt::make_dispatcher<Hostile>(env, "", seed, discards_in_100), seed);
        CHECK((lost == 0) == (discards_in_100 == 0));
    }
}

TEST_CASE_FIXTURE(Manual,
                  "the gate releases start alone, thread-safe demands together, and nothing past an exclusive one") {
    post_safe(agent, log.noting("a"));
    post_safe(agent, log.noting("b"));
    post(agent, log.noting("C"));
    post_safe(agent, log.noting("d"));
    CHECK(held.empty());
    coop.start();
    coop.deregister();
    // Always running the newest demand is as far from FIFO as a dispatcher can get.
    for (const std::size_t out : {1, 2, 1, 1, 1, 1}) {
        REQUIRE(held.size() == out);
        take(out - 1).run();
    }
    CHECK(log.take() == "start b a C d finish");
    coop.wait(watchdog);
}

TEST_CASE_FIXTURE(Manual, "a demand tells its kind, type, agent, priority and thread safety") {
    coop.start();
    post(agent, [] {});
    post_safe(agent, [] {});
    coop.deregister();
    const auto next_is = [&](DemandKind kind, shunt::Type type, bool thread_safe) {
        Demand demand = take();
        CHECK(demand.kind() == kind);
        CHECK(demand.message_type().get() == type.get());
        CHECK(demand.is_thread_safe() == thread_safe);
        CHECK(demand.agent().get() == agent.get());
        CHECK(demand.priority() == 5);
        demand.run();
    };
    next_is(DemandKind::start, shunt::Type(), false);
    next_is(DemandKind::message, shunt::type_of<Closure>(), false);
    next_is(DemandKind::message, shunt::type_of<SafeClosure>(), true);
    next_is(DemandKind::finish, shunt::Type(), false);
}

TEST_CASE_FIXTURE(Manual, "a stateless agent has thousands of demands out") {
    coop.start();
    take().run();
    int ran = 0;
    for (int count = 0; count < 5000; ++count) {
        post_safe(agent, [&] { ++ran; });
    }
    CHECK(held.size() == 5000);
    run_all();
    CHECK(ran == 5000);
}

TEST_CASE_FIXTURE(Manual, "discarding start fails the coop, and the agent runs no handler") {
    coop.start();
    post(agent, log.noting("task"));
    take().reset();
    CHECK(run_all() == "failure discarded");
    coop.wait(watchdog);
    env.stop();
    CHECK(env.try_wait(watchdog) == Status::failed);
}

TEST_CASE_FIXTURE(Manual, "a discarded message is a dead letter, and a discarded finish skips only its handler") {
    coop.start();
    take().run();
    post(agent, log.noting("first"));
    post(agent, log.noting("second"));
    coop.deregister();
    take().reset();
    take().run();
    CHECK(coop.try_wait(0s) == Status::timeout);
    take().reset();
    env.shutdown(shunt::Backlog::drain, watchdog);
    CHECK(log.take() == "start discarded second");
}

TEST_CASE_FIXTURE(Manual, "a message holds its slot until its demand runs, and a cancel voids the demand") {
    agent.limit<Closure>(shunt::Limit(1));
    coop.start();
    take().run();
    post(agent, [&] { post(agent, log.noting("the slot is free inside the handler")); });
    CHECK(shunt::try_send<Closure>(agent, log.noting("refused")) == Status::full);
    CHECK(run_all() == "start the slot is free inside the handler");

    const shunt::Timer timer = shunt::start_timer<Closure>(agent, 0s, log.noting("tick"));
    // Timers fire in order, so this one shows that the first has been pushed.
    const shunt::Mchain fired(env);
    shunt::send_delayed<Go>(fired, 1ns);
    REQUIRE(fired.receive<Go>(watchdog));
    REQUIRE(held.size() == 1);
    timer.cancel();
    CHECK(run_all() == "cancelled");
}

TEST_CASE("running or discarding inside push does not grow the stack with the messages") {
    constexpr int length = 50'000;
    std::uintptr_t lowest = UINTPTR_MAX;
    const auto note_depth = [&] {
        lowest = std::min(lowest, reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)));
    };
    int left = length;
    const shunt::Environment env;
    std::vector<shunt::Agent> ring;
    const std::function<void()> pass = [&] {
        note_depth();
        if (--left > 0) {
            (left % 3 == 0 ? post_safe : post)(ring[left % ring.size()], pass);
        }
    };
    SUBCASE("a message goes round a ring") {
        const shunt::Dispatcher dispatcher = shunt::custom_dispatcher(env, "", run_inline);
        for (const std::size_t size : {1, 2, 3000}) {
            while (ring.size() < size) {
                ring.push_back(spawn(env, dispatcher));
            }
            left = length;
            post(ring.front(), pass);
            CHECK(left == 0);
        }
    }
    SUBCASE("a long backlog is discarded") {
        const shunt::Coop coop(env, shunt::custom_dispatcher(env, "", [&](Demand demand) {
                                   note_depth();
                                   if (demand.kind() != DemandKind::message) {
                                       demand.run();
                                   }
                               }));
        const shunt::Agent agent = add_runner(coop);
        for (int count = 0; count < length; ++count) {
            post(agent, [] {});
        }
        coop.start();
        CHECK(env.stats().total().dropped_for(DropReason::discarded) == length);
    }
    CHECK(reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) - lowest < 1U << 20U);
}

TEST_CASE("a flood of thread-safe messages does not keep the thread that releases their demands") {
    constexpr int flood = 20'000;
    int sent = 0;
    int handled = 0;
    bool is_flooding = true;
    const shunt::Environment env;
    shunt::Agent agent;
    const auto send_one = [&] {
        ++sent;
        post_safe(agent, [&] { ++handled; });
    };
    // Stands for another sender, who gets a message in for each one that this thread releases.
    const shunt::Coop coop(env, shunt::custom_dispatcher(env, "", [&](Demand demand) {
                               if (demand.is<SafeClosure>() && sent < flood && std::exchange(is_flooding, false)) {
                                   send_one();
                                   is_flooding = true;
                               }
                               demand.run();
                           }));
    agent = add_runner(coop);
    SUBCASE("with no limit") {}
    SUBCASE("with a limit that evicts") { agent.limit<SafeClosure>(shunt::Limit(4).drop_oldest()); }
    send_one();
    coop.start();
    CHECK(sent < flood);
    CHECK(handled == sent);
    call(agent);
    env.shutdown(shunt::Backlog::drain, watchdog);
}

TEST_CASE("a refused bind unbinds the others, and a dispatcher lives while a handle or an agent needs it") {
    struct Picky {
        Log& log;
        explicit Picky(Log& notes) : log(notes) {}
        ~Picky() { log.note(shunt::Agent::current() ? "destroyed inside a demand" : "destroyed"); }
        void push(Demand demand) { demand.run(); }
        Status bind(const shunt::Agent& agent) {
            log.note("bind" + std::to_string(agent.priority()));
            return agent.priority() == 7 ? shunt::fail("no room at the top") : Status::ok;
        }
        void unbind(const shunt::Agent& agent) { log.note("unbind" + std::to_string(agent.priority())); }
    };
    Log log;
    const shunt::Environment env;
    shunt::Dispatcher dispatcher = shunt::make_dispatcher<Picky>(env, "", log);
    const shunt::Coop refused(env, dispatcher);
    for (const std::uint32_t priority : {1, 7, 2}) {
        refused.agent(shunt::AgentOptions().priority(priority).on_start(log.noting("start")));
    }
    CHECK(refused.try_start() == Status::failed);
    CHECK(shunt::last_error() == "no room at the top");
    CHECK(log.take() == "bind1 bind7 unbind1");

    const shunt::Agent agent = spawn(env, dispatcher, 3);
    post(agent, [&] { dispatcher.reset(); });
    post(agent, log.noting("still served"));
    post(agent, [&] { agent.coop().deregister(); });
    env.shutdown();
    CHECK(log.take() == "bind3 still served unbind3 destroyed");
}

TEST_CASE("a push that fails is reported, and its demand is still accounted for") {
    Log log;
    const shunt::Environment env(shunt::Reaction::ignore);
    env.on_failure([&](const shunt::Event& event) { log.note(std::string(event.detail())); });
    const shunt::Agent agent = spawn(env, shunt::custom_dispatcher(env, "", [](Demand demand) {
                                         if (demand.is<SlowClosure>()) {
                                             throw std::runtime_error("too slow");
                                         }
                                         demand.run();
                                     }));
    post_slow(agent, log.noting("slow"));
    post(agent, log.noting("next"));
    CHECK(log.take() == "a dispatcher's push: too slow next");
    CHECK(env.stats().total().dropped_for(DropReason::discarded) == 1);
}

TEST_CASE("demands left in an mchain that is closed are discarded, and shutdown goes on") {
    const shunt::Environment env;
    const shunt::Mchain chain(env);
    const auto push = [chain](Demand demand) { shunt::send(chain, std::move(demand)); };
    const shunt::Agent agent = spawn(env, shunt::custom_dispatcher(env, "", push));
    chain.receive<Demand>(watchdog)->run();
    const auto token = std::make_shared<int>();
    for (int count = 0; count < 1000; ++count) {
        (count % 7 == 0 ? post : post_safe)(agent, [token] { FAIL_CHECK("a discarded demand ran"); });
    }
    chain.close(shunt::Backlog::discard);
    CHECK(token.use_count() == 1);
    env.shutdown(shunt::Backlog::drain, watchdog);
}
