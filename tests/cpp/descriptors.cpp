// Descriptors as messages, and how readiness reaches the workers of each dispatcher.

#include "agent/placements.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <deque>
#include <filesystem>
#include <fstream>
#include <random>

namespace {

struct Readable {};
struct Writable {};

/// Two connected sockets that never block.
struct Link {
    int near = -1;
    int far = -1;

    Link() {
        int ends[2];
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
        near = ends[0];
        far = ends[1];
        fcntl(near, F_SETFL, O_NONBLOCK);
        fcntl(far, F_SETFL, O_NONBLOCK);
    }
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link() {
        close(near);
        close(far);
    }

    void put(const std::string& text) const {
        REQUIRE(write(far, text.data(), text.size()) == static_cast<ssize_t>(text.size()));
    }
    /// One byte, or a word for why there is none.
    [[nodiscard]] std::string get() const {
        char byte = 0;
        const ssize_t count = read(near, &byte, 1);
        if (count == 1) {
            return {byte};
        }
        return count == 0 ? "end" : "spurious";
    }
    void hang_up() { close(std::exchange(far, -1)); }
};

/// An agent in virtual time that reads one byte for each message.
struct Reader : Link, Bench {
    shunt::Agent agent = coop.agent();
    shunt::FdWatch watch;

    auto reading() {
        return [this](const Readable&) { log.note(get()); };
    }
    void start() {
        coop.start();
        watch = shunt::watch_readable<Readable>(agent, near);
    }
};

/// Adds an agent that runs tasks, and calls `on_byte` for each byte on `link`.
shunt::Agent add_reader(const shunt::Coop& coop, const Link& link, const std::function<void()>& on_byte) {
    auto watch = std::make_shared<shunt::FdWatch>();
    const auto start = [watch, &link](const shunt::Agent& self) {
        *watch = shunt::watch_readable<Readable>(self, link.near);
    };
    return add_runner(coop, shunt::AgentOptions().on_start(start)).on([&link, on_byte](const Readable&) {
        CHECK(link.get() == "x");
        on_byte();
    });
}

#ifdef __linux__
int threads_named(const std::string& wanted) {
    int count = 0;
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
        std::string name;
        std::ifstream(thread.path() / "comm") >> name;
        count += name == wanted ? 1 : 0;
    }
    return count;
}

std::size_t epoll_descriptors() {
    std::size_t count = 0;
    for (const auto& descriptor : std::filesystem::directory_iterator("/proc/self/fd")) {
        std::error_code is_closed_by_now;
        count += std::filesystem::read_symlink(descriptor, is_closed_by_now) == "anon_inode:[eventpoll]" ? 1 : 0;
    }
    return count;
}
#endif

} // namespace

TEST_CASE_FIXTURE(Reader, "a watch sends for as long as the descriptor is ready, and no longer") {
    put("ab");
    agent.on(reading());
    start();
    CHECK(run() == "a b");
    CHECK(run(1s) == "");
    put("c");
    CHECK(run() == "c");
    CHECK(watch.is_active());
    watch.reset();
    put("d");
    CHECK(run(1s) == "");
}

TEST_CASE_FIXTURE(Reader, "a hang-up is readable, and a handler may cancel its own watch") {
    agent.on([this](const Readable&) {
        log.note(get());
        watch.cancel();
    });
    start();
    hang_up();
    CHECK(run() == "end");
    CHECK(!watch.is_active());
}

TEST_CASE_FIXTURE(Reader, "one descriptor has a reader and a writer") {
    while (write(near, "full", 4) > 0) {
    }
    shunt::FdWatch writing = shunt::watch_writable<Writable>(agent, near);
    agent.on(reading()).on([&](const Writable&) {
        log.note("room");
        writing.reset();
    });
    start();
    put("a");
    CHECK(run() == "a");
    for (char buffer[4096]; read(far, buffer, sizeof buffer) > 0;) {
    }
    CHECK(run() == "room");
    put("b");
    CHECK(run() == "b");
}

TEST_CASE_FIXTURE(Reader, "at most one message is out, also while a reader holds it, and a cancel voids it") {
    const shunt::Mchain chain(env);
    watch = shunt::watch_readable<Readable>(chain, near);
    for (int round = 0; round != 10; ++round) {
        put("a");
        CHECK(run(1s) == "");
        CHECK(chain.size() == 1);
    }
    shunt::Message held = chain.receive(0s);
    CHECK(run(1s) == "");
    CHECK(chain.size() == 0);
    held.reset();
    CHECK(run() == "");
    CHECK(chain.size() == 1);
    watch.cancel();
    CHECK(!chain.receive(0s));
    CHECK(run(1s) == "cancelled");
}

TEST_CASE_FIXTURE(Reader, "a broadcast waits for every subscriber, and what a retained mbox keeps holds nothing up") {
    for (const auto kind : {shunt::MboxKind::broadcast, shunt::MboxKind::retained}) {
        const shunt::Mbox topic(env, kind);
        const shunt::Coop both(env);
        both.agent().from(topic).on([this](const Readable&) { log.note("seen"); });
        both.agent().from(topic).on(reading());
        both.start();
        watch = shunt::watch_readable<Readable>(topic, near);
        put("ab");
        CHECK(run() == "seen a seen b");
    }
}

TEST_CASE_FIXTURE(Reader, "in a state with no handler the watch slows down, and it goes on afterwards") {
    const shunt::State awake = agent.add_state("awake");
    agent.in(awake).on(reading());
    agent.on([&](const Go&) { agent.switch_to(awake); });
    start();
    put("ab");
    CHECK(run() == "no_handler");
    CHECK(run(3ms) == "no_handler no_handler");
    run(1s);
    CHECK(run(64ms) == "no_handler");
    shunt::send<Go>(agent);
    CHECK(run(64ms) == "a b");
}

TEST_CASE_FIXTURE(Reader, "a state that defers the message pauses the watch") {
    const shunt::State busy = agent.add_state("busy");
    agent.in(busy).defer<Readable>().on([this](const Go&) { agent.switch_to(shunt::default_state); });
    agent.on(reading()).switch_to(busy);
    start();
    put("ab");
    CHECK(run(1s) == "");
    shunt::send<Go>(agent);
    CHECK(run() == "a b");
}

TEST_CASE_FIXTURE(Reader, "a full destination loses no readiness") {
    const shunt::Mchain chain(env, shunt::Limit(1).wait(1h));
    shunt::send<Go>(chain);
    watch = shunt::watch_readable<Readable>(chain, near);
    put("a");
    CHECK(run() == "full");
    CHECK(chain.receive<Go>(0s).has_value());
    CHECK(run(1ms) == "");
    CHECK(chain.receive(0s).is<Readable>());
}

TEST_CASE_FIXTURE(Reader, "a transform is not flooded") {
    const shunt::Mbox topic(env);
    const shunt::Mchain chain(env);
    const auto binding = shunt::bind_transformed(topic, chain, [](const Readable&) { return Go{}; });
    watch = shunt::watch_readable<Readable>(topic, near);
    put("a");
    run(3ms);
    CHECK(chain.size() == 3);
}

TEST_CASE_FIXTURE(Reader, "a watch ends with its receiver, and holds no stop up") {
    agent.on(reading());
    start();
    put("a");
    CHECK(run() == "a");
    coop.deregister();
    put("b");
    CHECK(run(1s) == "closed");
    CHECK(!watch.is_active());
    env.shutdown();
    CHECK(!shunt::watch_readable<Readable>(agent, near).is_active());
}

TEST_CASE_FIXTURE(Reader, "a regular file is always ready") {
    std::FILE* const file = std::tmpfile();
    int left = 3;
    agent.on([&](const Number& number) {
        log.note(number.value);
        if (--left == 0) {
            watch.reset();
        }
    });
    coop.start();
    watch = shunt::watch_readable<Number>(agent, fileno(file), 7);
    CHECK(run() == "7 7 7");
    std::fclose(file);
}

TEST_CASE_FIXTURE(Reader, "a descriptor that is not open is an error that names it") {
    CHECK_THROWS_WITH(watch = shunt::watch_readable<Readable>(agent, 999'999),
                      doctest::Contains("descriptor 999999: Bad file descriptor"));
}

#ifdef __linux__
TEST_CASE_FIXTURE(Reader, "a watch never follows its number to another file") {
    const Link other;
    const shunt::Mchain old(env);
    const shunt::FdWatch armed = shunt::watch_readable<Go>(old, near);
    const shunt::FdWatch out = shunt::watch_writable<Writable>(old, near);
    run();
    REQUIRE(dup2(other.near, near) == near);
    SUBCASE("before the new file is watched") { CHECK(old.receive(0s).is<Writable>()); }
    agent.on(reading());
    start();
    old.receive(0s).reset();
    other.put("a");
    CHECK(run(1s) == "a");
    CHECK(old.size() == 0);
    CHECK(!out.is_active());
}

TEST_CASE("a dispatcher's own worker polls, nothing is opened before that, and all is closed afterwards") {
    const Link link;
    for (const Placement placement : {Placement::one_thread, Placement::priority, Placement::pool, Placement::lanes}) {
        Count bytes;
        const Stage stage(placement);
        call(spawn(stage.env, stage.dispatcher));
        await([] { return epoll_descriptors() == 0; });
        const shunt::Coop coop(stage.env, stage.dispatcher);
        add_reader(coop, link, [&] { bytes.add(); });
        coop.start();
        link.put("x");
        bytes.wait(1);
        CHECK(epoll_descriptors() != 0);
        CHECK(threads_named("shunt-io") == 0);
        stage.shutdown();
    }
    await([] { return epoll_descriptors() == 0; });
}

TEST_CASE("a thread for each agent does not take descriptors for each") {
    const std::deque<Link> links(4 * std::thread::hardware_concurrency() + 64);
    Count bytes;
    const Stage stage(Placement::active_object);
    const shunt::Coop coop(stage.env, stage.dispatcher);
    for (const Link& link : links) {
        add_reader(coop, link, [&] { bytes.add(); });
        link.put("x");
    }
    coop.start();
    bytes.wait(static_cast<int>(links.size()));
    CHECK(epoll_descriptors() < links.size());
}
#endif

TEST_CASE("every byte is read once, among messages, on every dispatcher") {
    for_each_placement([](Placement placement) {
        const std::deque<Link> links(8);
        Count bytes;
        Count tasks;
        const Stage stage(placement);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        std::vector<shunt::Agent> agents;
        agents.reserve(links.size());
        for (const Link& link : links) {
            agents.push_back(add_reader(coop, link, [&] { bytes.add(); }));
        }
        coop.start();
        std::mt19937 random(static_cast<unsigned>(placement));
        for (int round = 0, written = 0, posted = 0; round != 300; ++round) {
            for (auto left = random() % 4; left != 0; --left, ++written) {
                links[random() % links.size()].put("x");
            }
            for (auto left = random() % 2; left != 0; --left, ++posted) {
                post(agents[random() % links.size()], [&] { tasks.add(); });
            }
            bytes.wait(written);
            tasks.wait(posted);
            // Now and then the workers get as far as sleeping.
            std::this_thread::sleep_for(random() % 16 == 0 ? 1ms : 0ms);
        }
        stage.shutdown();
        CHECK(stage.dead_letters == 0);
    });
}

TEST_CASE("a watch that another thread starts reaches workers that are asleep") {
    bool is_draft = false;
    SUBCASE("while the agent is a draft") { is_draft = true; }
    SUBCASE("while it runs") {}
    for_each_placement([&](Placement placement) {
        const Link link;
        Count bytes;
        const Stage stage(placement);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const shunt::Agent agent = add_runner(coop).on([&](const Readable&) {
            CHECK(link.get() == "x");
            bytes.add();
        });
        shunt::FdWatch watch;
        if (is_draft) {
            watch = shunt::watch_readable<Readable>(agent, link.near);
        }
        coop.start();
        call(agent);
        std::this_thread::sleep_for(5ms);
        if (!is_draft) {
            watch = shunt::watch_readable<Readable>(agent, link.near);
        }
        for (int count = 1; count != 4; ++count) {
            link.put("x");
            bytes.wait(count);
        }
    });
}

TEST_CASE("readiness arrives while the workers never run out of messages") {
    for_each_placement([](Placement placement) {
        const Link link;
        Count bytes;
        Count started;
        const Stage stage(placement);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        add_reader(coop, link, [&] { bytes.add(); });
        for (int count = 0; count != 4; ++count) {
            const shunt::Agent busy = coop.agent(shunt::AgentOptions().on_start([&](const shunt::Agent& self) {
                shunt::send<Go>(self);
                started.add();
            }));
            busy.on([busy](const Go&) { shunt::send<Go>(busy); });
        }
        coop.start();
        started.wait(4);
        for (int count = 1; count != 4; ++count) {
            link.put("x");
            bytes.wait(count);
        }
    });
}

TEST_CASE("a handler that blocks leaves the poller to another worker, or to a new one") {
    for (const DispatcherOptions& options : {DispatcherOptions(4), DispatcherOptions(1).elastic(4)}) {
        const std::deque<Link> links(4);
        Count inside;
        const shunt::Environment env;
        const shunt::Coop coop(env, shunt::pool(env, options));
        for (const Link& link : links) {
            add_reader(coop, link, [&] { inside.meet(4); });
        }
        coop.start();
        for (const Link& link : links) {
            // So that the readiness is all that could wake a worker.
            std::this_thread::sleep_for(5ms);
            const int before = inside.get();
            link.put("x");
            inside.wait(before + 1);
        }
    }
}

TEST_CASE("a cancel voids the message that waits behind it, on every dispatcher") {
    for_each_placement([](Placement placement) {
        const Link link;
        link.put("x");
        shunt::FdWatch watch;
        bool is_watching = false;
        const Stage stage(placement);
        const shunt::Coop coop(stage.env, stage.dispatcher);
        const shunt::Agent agent = add_runner(coop).on([&](const Readable&) { CHECK(is_watching); });
        coop.start();
        for (int round = 0; round != 100; ++round) {
            call(agent, [&] {
                is_watching = true;
                watch = shunt::watch_readable<Readable>(agent, link.near);
            });
            call(agent, [&] {
                is_watching = false;
                watch.reset();
            });
        }
        stage.shutdown();
    });
}

TEST_CASE("a watch from outside follows an agent through restarts, and a life's own ends with it") {
    for_each_placement([](Placement placement) {
        const Link link;
        const Link own;
        Count bytes;
        Count lives;
        shunt::Mbox address;
        shunt::FdWatch of_first_life;
        const Stage stage(placement);
        const auto factory = [&](shunt::Coop& draft) {
            const shunt::Agent life =
                draft.agent(shunt::AgentOptions("reader", stage.dispatcher).on_start([&] { lives.add(); }));
            life.on([](const Go&) { FAIL_CHECK("a later life heard of the first one's descriptor"); });
            life.on([&](const Readable&) {
                CHECK(link.get() == "x");
                bytes.add();
                throw std::runtime_error("boom");
            });
            if (!address) {
                address = life;
                of_first_life = shunt::watch_readable<Go>(life, own.near);
            }
        };
        const shunt::Coop supervisor = shunt::supervise(stage.env, factory, shunt::RestartOptions().backoff(1ms));
        lives.wait(1);
        const shunt::FdWatch watch = shunt::watch_readable<Readable>(address, link.near);
        link.put("xx");
        lives.wait(3);
        own.put("x");
        link.put("x");
        bytes.wait(3);
        await([&] { return !of_first_life.is_active(); });
    });
}

TEST_CASE("a descriptor that stays ready holds up neither kind of stop") {
    for_each_placement([](Placement placement) {
        for (const auto backlog : {shunt::Backlog::drain, shunt::Backlog::discard}) {
            const Link link;
            Count handled;
            const Stage stage(placement);
            const shunt::Coop coop(stage.env, stage.dispatcher);
            const shunt::Agent agent = coop.agent().on([&](const Writable&) { handled.add(); });
            coop.start();
            const shunt::FdWatch watch = shunt::watch_writable<Writable>(agent, link.near);
            handled.wait(10);
            stage.env.shutdown(backlog, watchdog);
            CHECK(!watch.is_active());
        }
    });
}

TEST_CASE_FIXTURE(Reader, "a child process leaves its parent's watches alone") {
    const shunt::Mchain chain(env);
    watch = shunt::watch_readable<Readable>(chain, near);
    put("a");
    run();
    shunt::Message held = chain.receive(0s);
    const pid_t child = fork();
    if (child == 0) {
        held.reset();
        const bool is_active = watch.is_active();
        watch.reset();
        _exit(is_active ? 1 : 0);
    }
    int status = -1;
    CHECK((waitpid(child, &status, 0) == child && status == 0));
    held.reset();
    run();
    CHECK(chain.size() == 1);
}
