// Makes and ends one of everything.

#include "parameters.hpp"

namespace {

void must(shunt_status status) { REQUIRE(status == SHUNT_OK); }

} // namespace

Scene::Scene(int& counter) : destructions(counter) {
    const shunt_env_options options{0, SHUNT_ENV_VIRTUAL_TIME, 0, 0};
    for (shunt_env** each : {&env, &empty_env, &held_env}) {
        must(shunt_env_create(&options, each));
        must(shunt_env_on_failure(*each, succeed, nullptr, nullptr));
    }
    must(shunt_type_register("misuse.word", sizeof(Word), alignof(Word), SHUNT_TYPE_RELOCATABLE, nullptr, &type));
    must(shunt_mchain_create(env, nullptr, &mchain));
    shunt_mbox* const queue = shunt_mchain_mbox(mchain);
    must(shunt_mbox_create(env, nullptr, &topic));
    must(shunt_binding_create(topic, type, queue, nullptr, &binding));
    must(shunt_dispatcher_create_host(env, nullptr, &host));
    must(shunt_coop_create(env, nullptr, &draft));
    must(shunt_agent_create(draft, nullptr, &agent));
    must(shunt_state_create(agent, nullptr, &state));
    shunt_task_options first_step{};
    first_step.start = succeed;
    must(shunt_task_spawn(agent, &first_step, &task));
    const auto with_message = [&](auto use) {
        must(shunt_message_create(type, payload, sizeof(Word), &message));
        must(use());
        shunt_message_release(message);
    };
    with_message([&] { return shunt_agent_ask(agent, queue, message, SHUNT_NEVER, succeed, nullptr, nullptr); });
    must(shunt_mchain_receive(mchain, 0, &request));
    with_message([&] { return shunt_timer_start(queue, message, 1000, 0, 0, &timer); });
    with_message([&] {
        return shunt_fd_watch_start(queue, message, table::silent_descriptor(), SHUNT_FD_READABLE, SHUNT_SEND_MAY_SHARE,
                                    &fd_watch);
    });
    with_message([&] { return shunt_message_send(queue, message, nullptr); });
    must(shunt_message_create(type, payload, sizeof(Word), &message));
    must(shunt_select_create(0, &select));
    must(shunt_select_on(select, mchain, nullptr, 0, succeed, nullptr, nullptr));
    must(shunt_env_stats(env, &stats));
    must(shunt_env_start_timeline(env, 0));
    must(shunt_env_dump(env, &dump));
    must(shunt_stop_guard_create(held_env, "", nullptr, nullptr, nullptr, &guard));

    shunt_dispatcher_table table{};
    table.push = [](void* kept, shunt_demand* pushed) {
        if (shunt_demand_kind(pushed) != SHUNT_DEMAND_START) {
            return shunt_demand_run(pushed);
        }
        *static_cast<shunt_demand**>(kept) = pushed;
        return SHUNT_OK;
    };
    shunt_coop_options on_custom{};
    shunt_coop* coop = nullptr;
    shunt_agent* starting = nullptr;
    must(shunt_dispatcher_create_custom(held_env, "", &table, static_cast<void*>(&demand), &on_custom.dispatcher));
    must(shunt_coop_create(held_env, &on_custom, &coop));
    must(shunt_agent_create(coop, nullptr, &starting));
    must(shunt_coop_register(coop));
    shunt_agent_release(starting);
    shunt_coop_release(coop);
    shunt_dispatcher_release(on_custom.dispatcher);
}

void Scene::stop() const {
    for (shunt_env* each : {env, empty_env, held_env}) {
        must(shunt_env_stop(each, 0));
        CHECK(shunt_env_wait(each, each == held_env ? 0 : SHUNT_NEVER) ==
              (each == held_env ? SHUNT_TIMEOUT : SHUNT_OK));
    }
}

Scene::~Scene() {
    shunt_thread_on_wait(nullptr, nullptr, 0);
    shunt_demand_release(demand);
    shunt_stop_guard_release(guard);
    // The environments go first: every other handle must be safe to release afterwards.
    for (shunt_env* each : {env, empty_env, held_env}) {
        shunt_env_release(each);
    }
    shunt_mchain_release(mchain);
    shunt_mbox_release(topic);
    shunt_message_release(message);
    shunt_message_release(request);
    shunt_coop_release(draft);
    shunt_agent_release(agent);
    shunt_dispatcher_release(host);
    shunt_timer_release(timer);
    shunt_fd_watch_release(fd_watch);
    shunt_task_release(task);
    shunt_select_release(select);
    shunt_binding_release(binding);
    shunt_stats_release(stats);
    shunt_dump_release(dump);
}
