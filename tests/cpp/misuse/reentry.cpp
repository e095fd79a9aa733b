// Stop, wait, close, cancel and release, called from every kind of callback: each completes or says "would deadlock".

#include "../dispatch/support.hpp"

namespace {

struct Handles {
    shunt::EnvironmentRef env;
    shunt::Coop draft;
    shunt::Agent agent;
    shunt::Mchain chain;
    shunt::Timer timer;
};

using Act = std::function<void()>;

/// Acts when its last copy is destroyed.
std::shared_ptr<void> fuse(const Act& act) {
    return {nullptr, [act](void*) { act(); }};
}

void post_fuse(shunt::Destination to, const Act& act) {
    post(to, [lit = fuse(act)] {});
}

/// Has `act` called once, from one kind of callback. What it puts in the handles is what the actions then work on.
struct Site {
    const char* name;
    void (*arrange)(Handles& own, const Act& act);
    void (*trigger)(const Handles& own, const Act& act);
};

void nothing(Handles& /*own*/, const Act& /*act*/) {}
void wait_for_it(const Handles& /*own*/, const Act& /*act*/) {}
void deregister(const Handles& own, const Act& /*act*/) { own.draft.deregister(); }
void send_to_chain(const Handles& own, const Act& /*act*/) { shunt::send<Go>(own.chain); }
void send_to_agent(const Handles& own, const Act& /*act*/) { shunt::send<Go>(own.agent); }

void notify_when_not_empty(Handles& own, const Act& act) {
    own.chain = shunt::Mchain(own.env, shunt::MchainOptions().on_not_empty(act));
}

void filter_go(Handles& own, const Act& act) {
    shunt::Subscriber(own.agent).filter([act](const Go&) {
        act();
        return true;
    });
}

void bind_to_custom(Handles& own, const Act& act) {
    own.agent = own.draft.agent(shunt::custom_dispatcher(own.env, "", [act](shunt::Demand demand) {
        if (demand.is<Go>()) {
            act();
        }
        demand.run();
    }));
}

constexpr Site sites[] = {
    {"a handler", nothing, [](const Handles& own, const Act& act) { post(own.agent, act); }},
    {"a thread-safe handler", nothing, [](const Handles& own, const Act& act) { post_safe(own.agent, act); }},
    {"start", [](Handles& own, const Act& act) { own.draft.agent(shunt::AgentOptions().on_start(act)); }, wait_for_it},
    {"finish", [](Handles& own, const Act& act) { own.draft.agent(shunt::AgentOptions().on_finish(act)); }, deregister},
    {"a coop's notification",
     [](Handles& own, const Act& act) { own.draft.on_ended([act](shunt::EndReason) { act(); }); }, deregister},
    {"user data's destructor", [](Handles& own, const Act& act) { own.agent.on([lit = fuse(act)](const Go&) {}); },
     deregister},
    {"a notificator", notify_when_not_empty, send_to_chain},
    {"a notificator on the timer thread", notify_when_not_empty,
     [](const Handles& own, const Act&) { shunt::send_delayed<Go>(own.chain, 1ns); }},
    {"a notificator of emptiness",
     [](Handles& own, const Act& act) { own.chain = shunt::Mchain(own.env, shunt::MchainOptions().on_empty(act)); },
     [](const Handles& own, const Act& act) {
         send_to_chain(own, act);
         CHECK(own.chain.receive<Go>());
     }},
    {"a filter", filter_go, send_to_agent},
    {"a filter on the timer thread", filter_go,
     [](const Handles& own, const Act&) { shunt::send_delayed<Go>(own.agent, 1ns); }},
    {"a payload's destructor after its handler", nothing,
     [](const Handles& own, const Act& act) { post_fuse(own.agent, act); }},
    {"a payload's destructor on eviction", nothing,
     [](const Handles& own, const Act& act) {
         post_fuse(own.chain, act);
         send_to_chain(own, act);
     }},
    {"a payload's destructor on a close", nothing,
     [](const Handles& own, const Act& act) {
         post_fuse(own.chain, act);
         own.chain.close(shunt::Backlog::discard);
     }},
    {"a payload's destructor on a cancel",
     [](Handles& own, const Act& act) { own.timer = shunt::start_timer<Closure>(own.chain, 1h, [lit = fuse(act)] {}); },
     [](const Handles& own, const Act&) { own.timer.cancel(); }},
    {"a payload's destructor at shutdown", nothing,
     [](const Handles& own, const Act& act) {
         shunt::send_delayed<Closure>(own.chain, 1h, [lit = fuse(act)] {});
         own.env.stop();
     }},
    {"the dead-letter hook",
     [](Handles& own, const Act& act) { own.env.on_dead_letter([act](const shunt::Event&) { act(); }); },
     send_to_agent},
    {"a thread's start hook",
     [](Handles& own, const Act& act) {
         own.draft.agent(shunt::active_object(own.env, DispatcherOptions().on_thread_start(act)));
     },
     wait_for_it},
    {"a thread's stop hook",
     [](Handles& own, const Act& act) {
         own.draft.agent(shunt::active_object(own.env, DispatcherOptions().on_thread_stop(act)));
     },
     deregister},
    {"a dispatcher's push", bind_to_custom, send_to_agent},
};

void check_completes(Status status) { CHECK((status == Status::ok || status == Status::would_deadlock)); }

constexpr std::pair<const char*, void (*)(Handles&)> actions[] = {
    {"stop and wait",
     [](Handles& victims) {
         victims.env.stop();
         check_completes(victims.env.try_wait(watchdog));
     }},
    {"deregister and wait",
     [](Handles& victims) {
         victims.draft.deregister(shunt::Backlog::discard);
         check_completes(victims.draft.try_wait(watchdog));
     }},
    {"close and cancel",
     [](Handles& victims) {
         victims.chain.close(shunt::Backlog::discard);
         victims.timer.cancel();
     }},
    {"release everything", [](Handles& victims) { victims = {}; }},
};

/// Callbacks on the library's threads may outlast the test's own frame.
struct Trial {
    Handles victims;
    Latch let_go;
    Latch done;
    Latch ended;
};

} // namespace

TEST_CASE("stop, wait, close, cancel and release complete from any callback, or say that they would deadlock") {
    for (const Site& site : sites) {
        for (const auto& [action_name, action] : actions) {
            const std::string name = std::string(action_name) + " from " + site.name;
            SUBCASE(name.c_str()) {
                const auto trial = std::make_shared<Trial>();
                const Act act = [trial, action = action, caller = std::this_thread::get_id()] {
                    // So that the handles which the action releases are the last, where the call in progress allows.
                    if (std::this_thread::get_id() != caller) {
                        trial->let_go.wait();
                    }
                    action(trial->victims);
                    trial->done.open();
                };
                {
                    Handles own;
                    own.env = shunt::detail::create<shunt::EnvironmentRef>(shunt_env_create, nullptr);
                    own.env.on_failure([lit = fuse([trial] { trial->ended.open(); })](const shunt::Event& event) {
                        FAIL_CHECK(std::string(event.detail()));
                    });
                    own.draft = shunt::Coop(own.env, shunt::pool(own.env, 2));
                    own.agent = add_runner(own.draft);
                    own.chain = shunt::Mchain(own.env, shunt::Limit(1).drop_oldest());
                    own.timer = shunt::start_timer<Go>(own.chain, 1h);
                    site.arrange(own, act);
                    trial->victims = own;
                    own.draft.start();
                    site.trigger(own, act);
                }
                trial->let_go.open();
                trial->done.wait();
                trial->victims = {};
                trial->ended.wait();
            }
        }
    }
}
