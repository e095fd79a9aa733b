// Registration, the tree of coops, failures, supervision and shutdown.

#include "support.hpp"

namespace {

auto noting_reason(Log& log, const std::string& name) {
    return [&log, name](shunt::EndReason reason) { log.note(name + ":" + std::to_string(static_cast<int>(reason))); };
}

struct RefusesSecond {
    Log& log;
    int bound = 0;

    static void push(shunt::Demand demand) { demand.run(); }
    void bind(const shunt::Agent& /*agent*/) {
        if (++bound == 2) {
            throw std::runtime_error("no room");
        }
    }
    void unbind(const shunt::Agent& /*agent*/) { log.note("unbind"); }
};

} // namespace

TEST_CASE_FIXTURE(Bench, "a failed registration starts nothing and frees everything") {
    auto token = std::make_shared<int>();
    shunt::Coop draft(env, shunt::make_dispatcher<RefusesSecond>(env, "picky", RefusesSecond{log}));
    draft.on_ended(noting_reason(log, "ended"));
    auto first = draft.agent(shunt::AgentOptions().on_start(log.noting("start")).on_finish(log.noting("finish")));
    first.on([token, first](const Number&) {});
    draft.agent();
    shunt::send<Number>(first, 1);
    CHECK_THROWS_WITH(draft.start(), doctest::Contains("no room"));
    CHECK(token.use_count() == 1);
    CHECK(run() == "unbind discarded:1");
    CHECK(shunt::try_send<Go>(first) == Status::closed);
}

TEST_CASE_FIXTURE(Bench, "a draft ends with its last handle") {
    auto token = std::make_shared<int>();
    auto agent = shunt::Coop(env).agent(shunt::AgentOptions().on_start([token] {}));
    CHECK(token.use_count() == 1);
    CHECK(status_of([&] { agent.on([](const Go&) {}); }) == Status::closed);
}

TEST_CASE_FIXTURE(Bench, "children finish first, and their parent still hears them") {
    auto parent = coop.agent(shunt::AgentOptions().on_finish(log.noting("parent")));
    parent.on(noting_numbers());
    coop.on_registered(log.noting("registered")).on_ended(noting_reason(log, "outer"));
    CHECK(coop.child().try_start() == Status::wrong_context);
    coop.start();
    auto child = coop.child();
    child.agent(shunt::AgentOptions().on_finish([parent] { shunt::send<Number>(parent, 7); }));
    child.on_ended(noting_reason(log, "inner")).start();
    coop.deregister(shunt::Backlog::drain, shunt::EndReason::user);
    coop.deregister();
    CHECK(coop.child().try_start() == Status::closed);
    const std::string order = run();
    CHECK((order == "registered 7 inner:2 parent outer:4096" || order == "registered inner:2 7 parent outer:4096"));
}

TEST_CASE_FIXTURE(Bench, "a later deregistration can still discard the backlog") {
    auto agent = coop.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
    agent.on(noting_numbers());
    coop.start();
    shunt::send<Number>(agent, 1);
    coop.deregister();
    env.stop(shunt::Backlog::discard);
    CHECK(run() == "discarded:1 finish");
}

TEST_CASE_FIXTURE(Bench, "an owned resource outlives the agents") {
    struct Resource {
        Log& log;
        explicit Resource(Log& to) : log(to) {}
        Resource(const Resource&) = delete;
        Resource& operator=(const Resource&) = delete;
        ~Resource() { log.note("freed"); }
    };
    coop.own<Resource>(log);
    coop.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
    coop.on_ended(noting_reason(log, "ended")).start();
    env.shutdown();
    CHECK(log.take() == "finish ended:1 freed");
}

TEST_CASE_FIXTURE(Bench, "by default a failure ends its coop alone, and the environment's run in an error") {
    auto failing = coop.agent({"pump"});
    failing.on(explode).on(noting_numbers());
    coop.on_ended(noting_reason(log, "ended")).start();
    shunt::Coop other(env);
    auto bystander = other.agent();
    bystander.on(noting_numbers());
    other.start();
    shunt::send<Boom>(failing);
    shunt::send<Number>(failing, 1);
    CHECK(run() == "discarded:1 ended:3");
    CHECK(failures.take() == "boom");
    shunt::send<Number>(bystander, 2);
    CHECK(run() == "2");
    CHECK_THROWS_WITH(env.shutdown(), doctest::Contains("at \"pump\": boom"));
}

TEST_CASE_FIXTURE(Bench, "a reaction is inherited down the tree") {
    const auto fail_below = [&](shunt::Reaction reaction) {
        shunt::Coop top(env, shunt::CoopOptions().reaction(reaction));
        top.start();
        auto child = top.child();
        auto agent = child.agent();
        agent.on(explode).on(noting_numbers());
        child.start();
        shunt::send<Boom>(agent);
        shunt::send<Number>(agent, 1);
        return run();
    };
    CHECK(fail_below(shunt::Reaction::ignore) == "1");
    CHECK(env.try_wait(0s) == Status::timeout);
    CHECK(fail_below(shunt::Reaction::stop) == "discarded:1");
    CHECK(env.try_wait(0s) == Status::failed);
}

TEST_CASE_FIXTURE(Bench, "a supervisor restarts with back-off, then passes the failure to the parent") {
    coop.on_ended(noting_reason(log, "parent")).start();
    const auto factory = [&](shunt::Coop& draft) {
        log.note(static_cast<int>(env.now() / 1ms));
        draft.agent(shunt::AgentOptions().on_start([] { explode({}); }));
    };
    shunt::supervise(env, factory, shunt::RestartOptions().max_restarts(4).backoff(10ms).max_backoff(50ms),
                     shunt::CoopOptions().parent(coop));
    CHECK(run(1h) == "0 10 30 70 120 parent:3");
    CHECK_THROWS_WITH(env.shutdown(), doctest::Contains("gave up after 4 restarts"));
}

TEST_CASE_FIXTURE(Bench, "good running clears the count of restarts, and a restarted failure is no error") {
    shunt::Mbox inbox(env, shunt::MboxKind::unique);
    const auto factory = [&](shunt::Coop& draft) {
        log.note("built");
        draft.agent().from(inbox).on(explode);
    };
    shunt::supervise(env, factory, shunt::RestartOptions().max_restarts(1).reset_after(1s));
    for (int i = 0; i != 3; ++i) {
        CHECK(run(2s) == "built");
        shunt::send<Boom>(inbox);
    }
    run();
    env.shutdown();
    CHECK(log.take().empty());
}

TEST_CASE("run ends when the last coop has") {
    Log log;
    shunt::Environment env;
    shunt::Coop coop(env);
    coop.agent(shunt::AgentOptions().on_start([](const shunt::Agent& self) { self.coop().deregister(); }));
    coop.on_ended([&](shunt::EndReason) {
        shunt::Coop successor(env);
        successor.agent(shunt::AgentOptions().on_start([&](const shunt::Agent& self) {
            log.note("successor");
            self.coop().deregister();
        }));
        successor.start();
    });
    coop.start();
    env.run();
    CHECK(log.take() == "successor");
    CHECK(status_of([&] { shunt::Coop late(env); }) == Status::closed);
}

TEST_CASE_FIXTURE(Bench, "a stop guard holds the stop back, and a timed wait names it") {
    auto agent = coop.agent(shunt::AgentOptions().on_finish(log.noting("finish")));
    agent.on(noting_numbers());
    coop.start();
    shunt::StopGuard guard(env, "flush", log.noting("told"));
    env.stop();
    env.stop();
    shunt::send<Number>(agent, 1);
    CHECK_THROWS_WITH(env.wait(0s), doctest::Contains("stop guard \"flush\""));
    CHECK(run() == "told 1");
    CHECK(status_of([&] { shunt::StopGuard late(env, "late", [] {}); }) == Status::closed);
    guard.reset();
    env.wait();
    CHECK(log.take() == "finish");
}

TEST_CASE("a shutdown that misses its deadline names the agent and the handler") {
    Latch inside;
    Latch let_go;
    shunt::Environment env;
    shunt::Coop coop(env);
    auto agent = coop.agent({"modem"});
    agent.on([&](const Number&) {
        inside.open();
        let_go.wait();
    });
    coop.start();
    shunt::send<Number>(agent, 1);
    inside.wait();
    CHECK_THROWS_WITH(env.shutdown(shunt::Backlog::drain, 1ms),
                      doctest::Contains("agent \"modem\" is in its handler of \"Number\""));
    let_go.open();
    env.wait(watchdog);
}

TEST_CASE("a wait that could never end says so") {
    std::vector<Status> statuses;
    shunt::Environment env;
    shunt::Coop top(env);
    top.start();
    shunt::Coop same_thread(env);
    same_thread.agent();
    same_thread.start();
    shunt::Coop elsewhere(env, shunt::one_thread(env));
    elsewhere.agent();
    elsewhere.start();
    auto own = top.child();
    own.agent(shunt::AgentOptions().on_start([&] {
        elsewhere.deregister();
        statuses = {env.try_wait(), own.try_wait(), top.try_wait(), same_thread.try_wait(), elsewhere.try_wait()};
        own.deregister();
    }));
    own.on_ended([&](shunt::EndReason) { statuses.push_back(same_thread.try_wait()); }).start();
    own.wait(watchdog);
    const Status deadlock = Status::would_deadlock;
    CHECK(statuses == std::vector{deadlock, deadlock, deadlock, deadlock, Status::ok, deadlock});
}

TEST_CASE("under load, no callback runs after its coop has been waited for") {
    shunt::Environment env;
    shunt::Mbox topic(env);
    const auto pool = shunt::pool(env, 3);
    std::atomic<bool> sending{true};
    std::thread sender([&] {
        while (sending) {
            shunt::send<Number>(topic, 1);
        }
    });
    std::atomic<int> late{0};
    for (int round = 0; round != 300; ++round) {
        auto ended = std::make_shared<std::atomic<bool>>(false);
        auto touched = std::make_shared<Latch>();
        const auto touch = [&late, ended] { late += *ended ? 1 : 0; };
        shunt::Coop coop(env, pool);
        auto agent = coop.agent();
        agent.limit<Number>(shunt::Limit(4).drop_oldest());
        agent.from(topic).filter([touch](const Number&) { return touch(), true; });
        agent.from(topic).thread_safe().on([touch, touched](const Number&) { touch(), touched->open(); });
        coop.start();
        touched->wait();
        coop.deregister(round % 2 == 0 ? shunt::Backlog::drain : shunt::Backlog::discard);
        coop.wait(watchdog);
        *ended = true;
        CHECK(touched.use_count() == 1);
    }
    sending = false;
    sender.join();
    CHECK(late == 0);
}

TEST_CASE("agents that hold each other are freed at shutdown, and a deep tree ends without recursion") {
    auto token = std::make_shared<int>();
    shunt::Environment env;
    shunt::Coop coop(env);
    auto left = coop.agent();
    auto right = coop.agent();
    left.on([token, right, coop](const Go&) {});
    right.on([token, left, handle = shunt::EnvironmentRef(env)](const Go&) {});
    coop.start();
    for (int depth = 0; depth != 100'000; ++depth) {
        coop = coop.child();
        coop.start();
    }
    env.shutdown();
    CHECK(token.use_count() == 1);
}
