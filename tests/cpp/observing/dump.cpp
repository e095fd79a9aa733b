// Dumps, their cycles, and the hook for slow handlers.

#include "support.hpp"

namespace {

using Clock = std::chrono::steady_clock;

/// An environment whose waits are interrupted at the end.
struct Stuck {
    Latch go;
    shunt::Environment env;
    shunt::Coop coop{env, "plant"};

    Stuck() = default;
    Stuck(const Stuck&) = delete;
    Stuck& operator=(const Stuck&) = delete;
    ~Stuck() {
        go.open();
        env.stop(shunt::Backlog::discard);
    }

    [[nodiscard]] shunt::Agent alone(const char* name) const { return coop.agent({name, shunt::one_thread(env)}); }

    /// Its handler of `Go` runs `wait` once the test says so.
    template <class F>
    void blocks(const shunt::Agent& agent, const F& wait) {
        agent.on([this, wait](const Go&) {
            go.wait();
            wait();
        });
        blocked.push_back(agent);
    }

    void asks(const shunt::Agent& agent, const shunt::Mbox& other) {
        blocks(agent, [other] {
            shunt::Message answer;
            static_cast<void>(shunt::try_ask(other, shunt::never, Number{1}, answer));
        });
    }

    /// Returns a dump in which all are waiting.
    shunt::Dump run() {
        coop.start();
        for (const auto& agent : blocked) {
            shunt::send<Go>(agent);
        }
        dump_with(env, R"(in its handler of "Go")", blocked.size());
        go.open();
        return dump_with(env, ", waiting for ", blocked.size());
    }

private:
    std::vector<shunt::Agent> blocked;
};

void ignore(const Number& /*number*/) {}

} // namespace

TEST_CASE_FIXTURE(Stuck, "a dump names the coop, state, type, thread and backlog of a busy agent, and no idle one") {
    const auto pump = coop.agent({"pump", shunt::one_thread(env, "bus")});
    pump.in(shunt::any_state).on([&](const Go&) { go.wait(); }).on(ignore);
    static_cast<void>(pump.add_state("off"));
    pump.switch_to(pump.add_state("on"));
    coop.agent("idle").on(ignore);
    const shunt::Mchain jobs(env, "jobs");
    coop.start();
    CHECK(dump_with(env, "0 of 2").text() == "0 of 2 agents are busy, suspended or have a backlog\n");
    shunt::send<Go>(pump);
    shunt::send<Number>(pump, 1);
    shunt::send<Number>(pump, 2);
    shunt::send<Number>(jobs, 3);
    const shunt::Dump dump = dump_with(env, R"(in its handler of "Go" for )");
    CHECK_HAS(dump.text(), R"(agent "pump" of coop "plant" on dispatcher "bus" in state "on": 2 waiting)");
    CHECK_HAS(dump.text(), R"(mchain "jobs": 1 waiting)");
    CHECK_HAS(dump.json(), R"("name":"pump","coop":"plant","dispatcher":"bus","state":"on")");
    CHECK(number_after(dump.json(), R"("thread_id":)") > 0);
#ifdef __linux__
    CHECK_HAS(dump.json(), R"("thread_name":"bus)");
#endif
    CHECK(!has(dump.text(), "idle"));
    go.open();
    dump_with(env, "0 of 2");
}

TEST_CASE_FIXTURE(Stuck, "the first dump tells how long a handler has run, however long its thread was idle before") {
    shunt::Dispatcher dispatcher;
    SUBCASE("one thread") { dispatcher = shunt::one_thread(env); }
    SUBCASE("a pool") { dispatcher = shunt::pool(env, 2); }
    Latch warmed;
    Latch entered;
    const auto agent = coop.agent({"slow", dispatcher});
    agent.on([&](const Number& number) {
        if (number.value == 0) {
            return warmed.open();
        }
        shunt::send<Number>(agent, number.value - 1);
    });
    agent.on([&](const Go&) {
        entered.open();
        go.wait();
    });
    coop.start();
    shunt::send<Number>(agent, 20'000);
    warmed.wait();
    std::this_thread::sleep_for(150ms);
    const auto sent = Clock::now();
    shunt::send<Go>(agent);
    entered.wait();
    std::this_thread::sleep_for(100ms);
    const double shown = number_after(env.dump().json(), R"("duration_ns":)");
    CHECK(shown > 50e6);
    CHECK(shown < std::chrono::duration<double, std::nano>(Clock::now() - sent + 50ms).count());
    go.open();
    env.shutdown();
}

TEST_CASE_FIXTURE(Stuck, "a dump shows each thread-safe handler that runs, and a start and a finish") {
    Latch finish;
    const auto shared = coop.agent({"shared", shunt::pool(env, 3)});
    shared.thread_safe().on([&](const Go&) { go.wait(); }).on([&](const Number&) { go.wait(); });
    coop.agent(shunt::AgentOptions("first").on_start([] {}));
    coop.agent(shunt::AgentOptions("second").on_start([&] { go.wait(); }).on_finish([&] { finish.wait(); }));
    coop.start();
    shunt::send<Go>(shared);
    shunt::send<Number>(shared, 1);
    dump_with(env, "in its start");
    const std::string text = dump_with(env, "in its handler of", 2).text();
    CHECK_HAS(text, R"(handler of "Go")");
    CHECK_HAS(text, R"(handler of "Number")");
    CHECK_HAS(text, "2 of 3 agents");
    go.open();
    env.stop();
    CHECK_HAS(dump_with(env, "in its finish").text(), R"("second" of coop "plant" on dispatcher "default": stopping)");
    finish.open();
    env.wait();
    CHECK_HAS(env.dump().text(), "0 of 0");
}

TEST_CASE_FIXTURE(Stuck, "agents that ask each other are a cycle, without the one that only waits for it") {
    const std::vector agents{alone("a"), alone("b"), alone("c"), alone("outsider")};
    for (std::size_t i = 0; i != agents.size(); ++i) {
        asks(agents[i], agents[(i + 1) % 3]);
    }
    const shunt::Dump dump = run();
    CHECK(dump.cycles() == 1);
    CHECK_HAS(dump.text(), "cycle: agent \"a\" -> agent \"b\" -> agent \"c\" -> agent \"a\"\n");
    CHECK_HAS(dump.text(), R"(waiting for a reply to "Number" from agent "b")");
    CHECK(count_of(dump.json(), R"("in_cycle":true)") == 3);
}

TEST_CASE_FIXTURE(Stuck, "a cycle leads through a limit, an mchain and a topic") {
    const auto a = alone("a");
    const auto b = alone("b");
    const auto c = alone("c");
    const shunt::Mchain line(env, shunt::MchainOptions("line").limit(shunt::Limit(1).wait(shunt::never)));
    const shunt::Mbox news(env, "news");
    const auto flood = [](const shunt::Mbox& to) {
        return [to] {
            while (shunt::try_send<Other>(to, 1) == Status::ok) {
            }
        };
    };
    b.limit<Other>(shunt::Limit(1).wait(shunt::never)).on([](const Other&) {});
    c.from(line).on([](const Other&) {});
    a.from(news).on(ignore);
    blocks(a, flood(b));
    blocks(b, flood(line));
    asks(c, news);
    run();
    const std::string text = dump_with(env, R"(cycle: agent "a" -> agent "b" -> agent "c" -> agent "a")").text();
    CHECK_HAS(text, R"(waiting for room for "Other" in agent "b")");
    CHECK_HAS(text, R"(waiting for room for "Other" in mchain "line")");
    CHECK_HAS(text, R"(from mbox "news")");
}

TEST_CASE_FIXTURE(Stuck, "a pool whose workers all wait for an agent of the same pool is a cycle") {
    const auto pool = shunt::pool(env, 2);
    const auto server = coop.agent({"server", pool}).on(ignore);
    asks(coop.agent({"client", pool}), server);
    asks(coop.agent({"client", pool}), server);
    const std::string text = run().text();
    CHECK_HAS(text, R"(cycle: agent "client" -> agent "server" -> agent "client")");
}

TEST_CASE_FIXTURE(Stuck, "waiting for a coop whose agent asks the waiter is a cycle") {
    const shunt::Coop other(env, "other");
    const auto parent = alone("parent");
    asks(other.agent({"child", shunt::one_thread(env)}), parent);
    blocks(parent, [other] { static_cast<void>(other.try_wait()); });
    other.start();
    const std::string text = run().text();
    CHECK_HAS(text, R"(cycle: agent "child" -> agent "parent")");
    CHECK_HAS(text, R"(waiting for the end of coop "other")");
}

TEST_CASE_FIXTURE(Stuck, "waits that lead to an agent that can go on are no cycle") {
    const shunt::Mchain jobs(env, "jobs");
    const shunt::Mbox both(env);
    const auto asker = alone("asker");
    const auto sleeper = alone("sleeper");
    const auto other = alone("other");
    sleeper.from(both).on(ignore);
    other.from(both).on(ignore);
    asks(asker, both);
    asks(other, asker);
    blocks(sleeper, [sleeper] { sleeper.sleep(1h); });
    blocks(alone("reader"), [jobs] { static_cast<void>(jobs.receive()); });
    const shunt::Dump dump = run();
    CHECK(dump.cycles() == 0);
    CHECK_HAS(dump.text(), "waiting for the time");
    CHECK_HAS(dump.text(), R"(waiting for a message from mchain "jobs")");
}

TEST_CASE_FIXTURE(Stuck, "a cycle names a supervised agent") {
    const auto plain = alone("plain");
    shunt::Mbox address;
    const auto factory = [&](const shunt::Coop& life) {
        const auto agent = life.agent("device");
        asks(agent, plain);
        address = agent.mbox();
    };
    shunt::supervise(env, factory, {}, {"devices", shunt::one_thread(env)});
    asks(plain, address);
    const std::string text = run().text();
    CHECK_HAS(text, R"(cycle: agent "device" -> agent "plain" -> agent "device")");
    CHECK_HAS(text, R"(agent "device" of coop "devices")");
}

TEST_CASE_FIXTURE(Bench, "suspended handlers that await each other are a cycle, and tasks that do are not") {
    std::vector<shunt::Message> kept;
    const auto a = coop.agent("a");
    const auto b = coop.agent("b");
    for (const auto& pair : {std::pair(a, b), std::pair(b, a)}) {
        const shunt::Agent self = pair.first;
        const auto ask = [self, other = pair.second] {
            self.ask<Number>(other, shunt::never, Number{1}).then([](Number) {});
        };
        self.on([=](const Go&) { self.keep_turn([=] { self.after(1s).then(ask); }); });
        self.on([=](const Other&) { self.spawn(ask); });
        self.on([&](const Number&, const shunt::Message& request) { kept.push_back(request.take()); });
    }
    coop.start();
    shunt::send<Other>(a, 1);
    shunt::send<Other>(b, 1);
    run(2s);
    CHECK(env.dump().cycles() == 0);
    CHECK_HAS(env.dump().text(), R"(suspended in a task for 2.0 s, waiting for a reply to "Number" from agent "b")");
    shunt::send<Go>(a);
    shunt::send<Go>(b);
    run();
    CHECK(env.dump().cycles() == 0);
    CHECK_HAS(env.dump().text(), R"(suspended in its handler of "Go" for 0 ms, waiting for the time)");
    run(4s);
    const shunt::Dump dump = env.dump();
    CHECK_HAS(dump.text(), R"(cycle: agent "a" -> agent "b" -> agent "a")");
    CHECK_HAS(dump.json(), R"({"keeps_turn":true,"type":"Go","duration_ns":3000000000,"waits_for":{"what":"reply")");
    env.shutdown(shunt::Backlog::discard);
}

TEST_CASE_FIXTURE(Stuck, "a timed-out stop names a suspended handler") {
    const auto self = coop.agent("disk");
    self.on([&](const Go&) { self.keep_turn([&] { self.blocking([&] { go.wait(); }).then([] {}); }); });
    coop.start();
    shunt::send<Go>(self);
    dump_with(env, "waiting for a blocking function");
    dump_with(env, "in a blocking function for ");
    dump_with(env, "on thread", 1);
    env.stop();
    CHECK(env.try_wait(1ms) == Status::timeout);
    CHECK_HAS(shunt::last_error(), R"(agent "disk" is suspended in its handler of "Go" for )");
    CHECK_HAS(shunt::last_error(), R"(agent "disk" is in a blocking function for )");
    go.open();
    env.wait();
}

TEST_CASE_FIXTURE(Stuck, "a blocking function that outlasts its timeout is named by dumps, the hook and a stop") {
    const shunt::Mchain told(env);
    Latch timed_out;
    const auto self = coop.agent("modem");
    env.on_slow_handler(20ms, [told](const shunt::Event& event) {
        if (has(event.detail(), "in a blocking function for ")) {
            shunt::send(told, to_string(event));
        }
    });
    self.blocking([this] { go.wait(); }, 200ms).outcome().then([&](const shunt::Outcome<void>&) { timed_out.open(); });
    coop.start();
    timed_out.wait();
    const std::string report = told.receive<std::string>(watchdog).value_or("");
    CHECK_HAS(report, "modem");
    const shunt::Dump dump = dump_with(env, R"("shunt-blocking")");
    CHECK_HAS(dump.text(), "\n  in a blocking function for ");
    CHECK_HAS(dump.json(), R"({"callback":"blocking","type":null,)");
    env.stop();
    const auto end = Clock::now() + watchdog;
    do { // Its finish may come first.
        REQUIRE(env.try_wait(1ms) == Status::timeout);
    } while (has(shunt::last_error(), ";") && Clock::now() < end);
    CHECK_HAS(shunt::last_error(), R"(shutdown is held up: agent "modem" is in a blocking function for )");
    go.open();
    env.wait();
}

TEST_CASE_FIXTURE(Bench, "a blocking function has its age, and holds neither its agent nor a worker") {
    const auto self = coop.agent("modem");
    const auto other = coop.agent("other");
    std::vector<shunt::Message> kept;
    other.on([&](const Number&, const shunt::Message& request) { kept.push_back(request.take()); });
    const auto dial = [other] {
        shunt::Message answer;
        static_cast<void>(shunt::try_ask(other, 1min, Number{1}, answer));
    };
    self.blocking(dial, 1s).outcome().then([](const shunt::Outcome<void>&) {});
    env.on_slow_handler(2s, [&](const shunt::Event& event) { log.note(std::string(event.detail().substr(0, 32))); });
    coop.start();
    CHECK(run(5s) == "in a blocking function for 2.0 s");
    CHECK(env.dump().cycles() == 0);
    CHECK_HAS(env.dump().text(), "in a blocking function for 5.0 s on thread ");
    CHECK_HAS(env.dump().text(), R"(, waiting for a reply to "Number" from agent "other")");
    run(1min);
    CHECK_HAS(env.dump().text(), "0 of 2 agents");
}

TEST_CASE_FIXTURE(Bench, "a handler can take a dump, in which names cannot forge a line") {
    std::string text;
    const auto agent = coop.agent("x\"\ncycle: é");
    agent.on([&](const Go&) { text = env.dump().text(); });
    coop.start();
    shunt::send<Go>(agent);
    run();
    CHECK(count_of(text, "\n") == 3);
    CHECK_HAS(text, "agent \"x\\\"\\ncycle: é\"");
    CHECK_HAS(text, R"(in its handler of "Go" for 0 ms)");
}

TEST_CASE("dumps race with messages, new states and coops that come and go") {
    std::atomic<bool> done{false};
    const shunt::Environment env;
    const auto pool = shunt::pool(env, 2);
    std::thread reader([&] {
        while (!done) {
            CHECK(env.dump().cycles() == 0);
        }
    });
    for (int round = 0; round != 200; ++round) {
        const shunt::Coop coop(env, pool);
        const auto agent = coop.agent("worker");
        agent.in(shunt::any_state).on([agent](const Number& n) {
            agent.switch_to(agent.add_state(std::to_string(n.value)));
        });
        coop.start();
        for (int i = 0; i != 20; ++i) {
            shunt::send<Number>(agent, i);
        }
        coop.deregister();
    }
    env.shutdown();
    done = true;
    reader.join();
}

TEST_CASE_FIXTURE(Stuck, "the slow-handler hook is told once for each run, while it lasts, and never early") {
    const shunt::Mchain told(env);
    const shunt::Mchain release(env);
    const shunt::EnvironmentRef ref = env;
    const auto agent = alone("disk");
    agent.on([release](const Go&) { static_cast<void>(release.receive()); });
    coop.start();
    env.on_slow_handler(40ms, [=](const shunt::Event& event) {
        CHECK((event.kind() == shunt::EventKind::slow_handler && event.receiver_name() == "disk"));
        if (event.is<Go>()) {
            shunt::send(told, to_string(event) + "\n" + ref.dump().text());
        }
    });
    for (int run = 0; run != 2; ++run) {
        const auto sent = Clock::now();
        shunt::send<Go>(agent);
        const std::string text = told.receive<std::string>(watchdog).value();
        CHECK(Clock::now() - sent >= 40ms);
        CHECK_HAS(text, R"(slow handler at "disk": in its handler of "Go" for )");
        CHECK_HAS(text, "1 of 1 agents");
        CHECK(!told.receive<std::string>(100ms));
        shunt::send<Go>(release);
    }
    CHECK(status_of([&] { env.on_slow_handler(0s, shunt::print_event); }) == Status::invalid);
    env.shutdown();
    CHECK(status_of([&] { env.on_slow_handler(1s, shunt::print_event); }) == Status::closed);
}

TEST_CASE_FIXTURE(Stuck, "the slow-handler hook works during a stop, and hears nothing of another environment") {
    Stuck other;
    coop.agent(shunt::AgentOptions("closer").on_finish([&] { go.wait(); }));
    coop.start();
    Log told;
    env.on_slow_handler(10ms, [&](const shunt::Event& event) {
        told.note(std::string(event.receiver_name()));
        go.open();
    });
    const shunt::Coop busy(other.env);
    busy.agent(shunt::AgentOptions("foreign").on_start([&] { other.go.wait(); }));
    busy.start();
    dump_with(other.env, "in its start");
    env.shutdown();
    CHECK(told.take() == "closer");
}

TEST_CASE_FIXTURE(Bench, "in virtual time the slow-handler hook is told at the threshold") {
    const auto agent = coop.agent("disk");
    agent.on([&](const Number& seconds) { agent.sleep(seconds.value * 1s); });
    coop.start();
    env.on_slow_handler(5s, [&](const shunt::Event&) { log.note(static_cast<int>(env.now() / 1s)); });
    for (const int seconds : {4, 20, 1, 6}) {
        shunt::send<Number>(agent, seconds);
    }
    CHECK(run(1min) == "9 30");
}

TEST_CASE_FIXTURE(Bench, "a cycle leads through a thread that another agent has, in virtual time too") {
    const auto bus = shunt::one_thread(env);
    const auto a = coop.agent({"a", bus});
    const auto b = coop.agent({"b", shunt::one_thread(env)});
    const auto behind = coop.agent({"behind", bus}).on(ignore);
    for (const auto& pair : {std::pair(a, b), std::pair(b, behind)}) {
        shunt::send<Go>(pair.first.on([pair](const Go&) {
            shunt::Message answer;
            pair.first.sleep(1s);
            static_cast<void>(shunt::try_ask(pair.second, shunt::never, Number{1}, answer));
        }));
    }
    coop.start();
    run(1min);
    CHECK_HAS(env.dump().text(), R"(cycle: agent "a" -> agent "b" -> agent "behind" -> agent "a")");
    CHECK_HAS(env.dump().text(), "for 60.0 s");
}
