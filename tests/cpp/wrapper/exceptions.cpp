// An exception may leave any kind of callback: it never reaches the library, and its text is kept.

#include "support.hpp"

#include <algorithm>
#include <atomic>
#include <functional>

using shunt::Status;

namespace {

void boom() { throw std::runtime_error("boom"); }

bool boom_on_int(const int& /*value*/) { throw std::runtime_error("boom"); }

struct Exploding {
    void deliver(const shunt::Message& /*message*/, const shunt::Mbox& /*self*/) const { boom(); }
    void on_subscribers(shunt::Type /*type*/, std::size_t /*count*/) const { boom(); }
};

struct FailsToStart {
    explicit FailsToStart(const shunt::Agent& /*self*/) {}
    void on_start() const { boom(); }
};

struct FailsToFinish {
    explicit FailsToFinish(const shunt::Agent& /*self*/) {}
    void on_finish() const { boom(); }
};

struct FailsToBind {
    void push(shunt::Demand demand) const { demand.run(); }
    void bind(const shunt::Agent& /*agent*/) const { boom(); }
};

struct FailsToUnbind {
    void push(shunt::Demand demand) const { demand.run(); }
    void unbind(const shunt::Agent& /*agent*/) const { boom(); }
};

} // namespace

TEST_CASE_FIXTURE(Rig, "an exception in an agent's own code ends its coop") {
    auto ended = shunt::EndReason::normal;
    coop.on_ended([&](shunt::EndReason reason) { ended = reason; });
    SUBCASE("handler") {
        agent.on([](Tick) { boom(); });
    }
    SUBCASE("thread-safe handler") {
        agent.thread_safe().on([](Tick) { boom(); });
    }
    SUBCASE("catch-all") {
        agent.on([](const shunt::Message&) { boom(); });
    }
    SUBCASE("start hook") { coop.agent(shunt::AgentOptions().on_start(boom)); }
    SUBCASE("on_start member") { coop.make<FailsToStart>(); }
    SUBCASE("entering a state") {
        agent.in(shunt::default_state).switch_on<Tick>(agent.add_state(shunt::StateOptions("next").on_enter(boom)));
    }
    SUBCASE("leaving a state") {
        const shunt::State first = agent.add_state(shunt::StateOptions("first").on_exit(boom));
        agent.in(first).switch_on<Tick>(shunt::default_state);
        agent.switch_to(first);
    }
    SUBCASE("state listener") {
        agent.in(shunt::default_state).switch_on<Tick>(agent.add_state("next"));
        agent.on_state_change([](shunt::State state, const char*) {
            if (state != shunt::default_state) {
                boom();
            }
        });
    }
    SUBCASE("answer") {
        agent.on([](int, const shunt::Message& request) { shunt::reply<Tick>(request); });
        agent.on([&](Tick) {
            agent.ask(
                agent, 1s, 1, [](Tick) { boom(); }, [](Status) {});
        });
    }
    SUBCASE("missing answer") {
        agent.on([&](Tick) {
            agent.ask(
                agent, 1s, 1, [](Tick) {}, [](Status) { boom(); });
        });
    }
    start();
    shunt::send<Tick>(agent);
    env.run_until_idle();

    REQUIRE(failures.size() == 1);
    CHECK(contains(failures[0], "boom"));
    CHECK(ended == shunt::EndReason::failure);
    const shunt::Error error = error_of([&] { env.shutdown(); });
    CHECK(error.status() == Status::failed);
    CHECK(contains(error.what(), "boom"));
}

TEST_CASE("the chosen reaction applies, to an exception of any type") {
    Log failures;
    const shunt::Environment env(shunt::Clock::virtual_time, shunt::Reaction::ignore);
    env.on_failure([&](const shunt::Event& event) { failures.emplace_back(event.detail()); });
    const shunt::Coop coop(env);
    // NOLINTNEXTLINE(bugprone-std-exception-baseclass)
    const shunt::Agent agent = coop.agent().on([](int value) { throw int{value}; });
    coop.start();
    shunt::send(agent, 1);
    shunt::send(agent, 2);
    env.run_until_idle();
    REQUIRE(failures.size() == 2);
    CHECK(contains(failures[1], "not a std::exception"));
}

TEST_CASE_FIXTURE(Rig, "an exception in any other callback reaches the failure hook") {
    const shunt::Mbox news(env);
    shunt::Mbox target = news;
    shunt::Binding binding;
    shunt::StopGuard guard;
    shunt::Mchain chain(env);
    agent.on([](int) {});
    SUBCASE("finish hook") { coop.agent(shunt::AgentOptions().on_finish(boom)); }
    SUBCASE("on_finish member") { coop.make<FailsToFinish>(); }
    SUBCASE("registered") { coop.on_registered(boom); }
    SUBCASE("ended") {
        coop.on_ended([](shunt::EndReason) { boom(); });
    }
    SUBCASE("delivery filter") {
        agent.from(news).filter(boom_on_int).on([](int) {});
    }
    SUBCASE("binding's filter") { binding = shunt::bind_if(news, chain, boom_on_int); }
    SUBCASE("binding's transform") { binding = shunt::bind_transformed(news, chain, boom_on_int); }
    SUBCASE("key") { target = agent.limit<int>(shunt::Limit(1).latest_by(boom_on_int)); }
    SUBCASE("limit's transform") { target = agent.limit<int>(shunt::Limit(1).redirect(chain, boom_on_int)); }
    SUBCASE("not empty") { target = chain = shunt::Mchain(env, shunt::MchainOptions().on_not_empty(boom)); }
    SUBCASE("empty") { target = chain = shunt::Mchain(env, shunt::MchainOptions().on_empty(boom)); }
    SUBCASE("subscribers") {
        agent.from(shunt::make_mbox<Exploding>(env, "")).on([](int) {});
    }
    SUBCASE("dead letter") {
        env.on_dead_letter([](const shunt::Event&) { boom(); });
    }
    SUBCASE("trace") {
        env.on_trace([](const shunt::Event& event) { return boom_on_int(event.is<int>()); }, shunt::print_event);
    }
    SUBCASE("stop guard") { guard = shunt::StopGuard(env, "guard", boom); }
    SUBCASE("unbind") { coop.agent(shunt::make_dispatcher<FailsToUnbind>(env, "")); }
    SUBCASE("push") {
        coop.agent(shunt::custom_dispatcher(env, "", [](const shunt::Demand&) { boom(); }));
    }
    start();
    for (const int value : {1, 2}) {
        static_cast<void>(shunt::try_send(target, value));
    }
    shunt::receive(chain, shunt::Until().no_wait(), [](int) {});
    env.stop();
    env.run_until_idle();
    guard.reset();
    static_cast<void>(env.try_wait());

    CHECK(
        std::any_of(failures.begin(), failures.end(), [](const std::string& text) { return contains(text, "boom"); }));
}

TEST_CASE_FIXTURE(Rig, "an exception in a callback that a call is waiting for comes back from that call") {
    const shunt::Mchain chain(env);
    shunt::send(chain, 1);
    shunt::Select select;
    std::function<void()> call;
    SUBCASE("select's handler") {
        select.on(chain, [](int) { boom(); });
    }
    SUBCASE("sent") { select.send(chain, 2, boom); }
    SUBCASE("condition") {
        select.on(chain, [](int) {}).stop_when([] { return boom_on_int(0); });
    }
    SUBCASE("closed") {
        chain.close();
        select.on(chain, [](int) {}).on_close(chain, boom);
    }
    SUBCASE("custom mbox") {
        call = [&] { shunt::send(shunt::make_mbox<Exploding>(env, ""), 1); };
    }
    SUBCASE("bind") {
        coop.agent(shunt::make_dispatcher<FailsToBind>(env, ""));
        call = [&] { coop.start(); };
    }
    SUBCASE("factory") {
        call = [&] { shunt::supervise(env, [](const shunt::Coop&) { boom(); }); };
    }
    if (!call) {
        const auto is_as_thrown = [&] {
            try {
                select.run();
            } catch (const std::runtime_error& error) {
                return typeid(error) == typeid(std::runtime_error) && std::string(error.what()) == "boom";
            }
            return false;
        };
        CHECK(is_as_thrown());
        return;
    }
    const shunt::Error error = error_of(call);
    CHECK(error.status() == Status::failed);
    CHECK(contains(error.what(), "boom"));
}

TEST_CASE("an exception in a thread's hook, or in the failure hook itself, does not end the process") {
    std::atomic<int> failures{0};
    const shunt::Environment env;
    env.on_failure([&](const shunt::Event& event) {
        failures += contains(event.detail(), "boom") ? 1 : 0;
        throw std::runtime_error("the failure hook failed, as this test intends");
    });
    const shunt::Coop coop(
        env, shunt::one_thread(env, shunt::DispatcherOptions().on_thread_start(boom).on_thread_stop(boom)));
    coop.agent();
    coop.start();
    env.stop();
    static_cast<void>(env.try_wait());
    CHECK(failures == 2);
}
