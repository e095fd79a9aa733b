// Calls every export with each odd value of each argument, with stopped handles, and with handles from before fork().

#include "parameters.hpp"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <fstream>
#include <set>
#include <sys/wait.h>
#include <unistd.h>

namespace {

using namespace table;

// NOLINTBEGIN(bugprone-throwing-static-initialization): a table that cannot be built fails the test either way.
#define ROW(function, ...) Export(#function, function, {__VA_ARGS__})
#define CONSTRUCTOR(kind, options) ROW(shunt_dispatcher_create_##kind, env, options, out_dispatcher).closes()
#define RELEASE(kind, member) ROW(shunt_##kind##_release, optional(consumed(&Scene::member)))
#define COUNTED(kind, member, handle)                                                                                  \
    RELEASE(kind, member), ROW(shunt_##kind##_retain, handle).retains(shunt_##kind##_release)

const std::vector<Export> exports = {
    Export("shunt_version", shunt_version, {}),
    Export("shunt_agent_current", shunt_agent_current, {}),
    Export("shunt_demand_type", shunt_demand_type, {}),
    ROW(shunt_strerror, value(0).or_else(unknown, harmless).or_else(SHUNT_NETWORK + 1, harmless)),
    ROW(shunt_drop_reason_name, value(0U).or_else(unknown, harmless).or_else(SHUNT_DROP_REASONS, harmless)),
    ROW(shunt_thread_on_wait, optional(callback), user, time_span),
    ROW(shunt_last_error, optional(buffer), room),
    ROW(shunt_event_format, required(value(&event)).or_else(to_word(&wild_event), invalid), optional(buffer), room),
    ROW(shunt_fail, optional(value("text")).or_else(to_word<const char*>("\xff"), harmless))
        .gives(SHUNT_FAILED, SHUNT_FAILED),

    ROW(shunt_type_register, required(name_like("misuse.other")),
        value(std::size_t{8})
            .or_else(SHUNT_MAX_PAYLOAD, harmless)
            .or_else(SHUNT_MAX_PAYLOAD + 8, too_large)
            .or_else(huge, too_large),
        value(std::size_t{8}).or_else(3, invalid).or_else(2 * SHUNT_MAX_ALIGN, too_large),
        value(unsigned{SHUNT_TYPE_PRIVATE}).or_else(unknown, invalid), value(Word{0}), out),
    ROW(shunt_type_register_keyed, required(value("misuse.key")), required(name_like("misuse.keyed")),
        value(std::size_t{8}).or_else(huge, too_large), value(std::size_t{8}).or_else(3, invalid), flags,
        value(Word{0}), out),
    ROW(shunt_type_find, required(name_like("misuse.word"))),
    ROW(shunt_type_name, type),
    ROW(shunt_type_size, type),
    ROW(shunt_type_set_bases, type, value<const shunt_type* const*>(nullptr), value(std::size_t{0})),

    ROW(shunt_send, to, type, payload, size).closes(),
    ROW(shunt_send_with, to, type, payload, size, send_options).closes(),
    ROW(shunt_send_batch, to, type, payload, size, count.or_else(0, harmless), optional(any_out)).closes(),
    ROW(shunt_message_create, type, payload, size, out_message),
    ROW(shunt_send_construct, to, type, required(value<shunt_construct_fn>(succeed)), user, send_options).closes(),
    ROW(shunt_message_construct, type, required(value<shunt_construct_fn>(succeed)), user, out_message),
    ROW(shunt_message_take, message, out_message),
    ROW(shunt_message_share, message),
    ROW(shunt_message_is_shared, message),
    ROW(shunt_message_is_ownable, message),
    ROW(shunt_message_type, message),
    ROW(shunt_message_payload, message),
    ROW(shunt_message_payload_mut, message),
    ROW(shunt_message_missed_ticks, message),
    ROW(shunt_message_is_request, message),
    ROW(shunt_message_is_awaited, message),
    ROW(shunt_message_deadline, message).falls_back_to(SHUNT_NEVER),
    ROW(shunt_message_send, to, message, send_options).closes(),
    ROW(shunt_reply, required(member(&Scene::request)), type, payload, size).closes(),
    ROW(shunt_message_reply, required(member(&Scene::request)), message).closes(),
    ROW(shunt_ask, to, message, no_time, out_message).gives(SHUNT_TIMEOUT, SHUNT_CLOSED),
    RELEASE(message, message),
    ROW(shunt_timer_start, to, message, time_span, no_time, flags, out_handle(shunt_timer_release)).closes(),
    ROW(shunt_timer_cancel, timer),
    ROW(shunt_timer_is_active, timer),
    ROW(shunt_timer_detach, optional(consumed(&Scene::timer))),
    COUNTED(timer, timer, timer),
    ROW(shunt_fd_watch_start, to, message, fd, fd_events,
        value(SHUNT_SEND_MAY_SHARE).or_else(0, invalid).or_else(unknown, invalid), out_handle(shunt_fd_watch_release))
        .closes(),
    ROW(shunt_fd_watch_cancel, fd_watch),
    ROW(shunt_fd_watch_is_active, fd_watch),
    COUNTED(fd_watch, fd_watch, fd_watch),

    ROW(shunt_env_create, env_options, out_handle(shunt_env_release)),
    ROW(shunt_env_stop, env, flags),
    ROW(shunt_env_wait, env, no_time).gives(SHUNT_TIMEOUT, SHUNT_OK),
    ROW(shunt_env_run, empty_env),
    ROW(shunt_env_now, env),
    ROW(shunt_env_advance, env, no_time.or_else(SHUNT_NEVER - 1, harmless).or_else(huge, too_large)),
    ROW(shunt_env_run_until, env, required(value<shunt_condition_fn>(succeed)), user, no_time)
        .gives(SHUNT_TIMEOUT, SHUNT_TIMEOUT),
    ROW(shunt_env_run_until_handled, env, agent, type, no_time).gives(SHUNT_TIMEOUT, SHUNT_TIMEOUT),
    ROW(shunt_explore, required(value<shunt_test_fn>(make_virtual_env)), user, explore_options, optional(any_out)),
    ROW(shunt_env_on_dead_letter, env, hook, user, destroy).closes(),
    ROW(shunt_env_on_failure, env, hook, user, destroy).closes(),
    ROW(shunt_env_on_trace, env, hook, user, destroy).closes(),
    ROW(shunt_env_set_timing, env, value(true)),
    ROW(shunt_env_stats, env, out_handle(shunt_stats_release)),
    ROW(shunt_env_detach, optional(consumed(&Scene::empty_env))),
    COUNTED(env, empty_env, env),
    ROW(shunt_stop_guard_create, env, name, optional(callback), user, destroy, out_handle(shunt_stop_guard_release))
        .closes(),
    RELEASE(stop_guard, guard),
    ROW(shunt_stats_count, stats),
    ROW(shunt_stats_at, stats, value(std::size_t{0}).or_else(huge, invalid)),
    ROW(shunt_stats_prometheus, stats),
    ROW(shunt_stats_prometheus_of, stats, value(1U).or_else(unknown, invalid)),
    ROW(shunt_env_start_timeline, env, value(std::size_t{0}).or_else(huge, SHUNT_TOO_LARGE)),
    ROW(shunt_env_stop_timeline, env),
    ROW(shunt_env_write_timeline, env, required(value("/dev/null"))),
    ROW(shunt_stats_wakes, stats, value(std::size_t{0}).or_else(huge, invalid)),
    ROW(shunt_stats_rescues, stats, value(std::size_t{0}).or_else(huge, invalid)),
    ROW(shunt_stats_dropped, stats, value(std::size_t{0}).or_else(huge, invalid), value(0U).or_else(unknown, invalid)),
    RELEASE(stats, stats),
    ROW(shunt_env_dump, env, out_handle(shunt_dump_release)),
    ROW(shunt_dump_text, dump),
    ROW(shunt_dump_json, dump),
    ROW(shunt_dump_cycles, dump),
    RELEASE(dump, dump),
    ROW(shunt_env_on_slow_handler, env, value(std::uint64_t{1000000000}), hook, user, destroy).closes(),

    ROW(shunt_mbox_create, env, mbox_options, out_mbox).closes(),
    ROW(shunt_mbox_create_custom, env, name, mbox_table, user, out_mbox).closes(),
    ROW(shunt_mbox_name, topic),
    ROW(shunt_mbox_subscribers, topic, type),
    ROW(shunt_mbox_deliver, topic, message, value(std::size_t{0}).or_else(huge, harmless)).closes(),
    COUNTED(mbox, topic, topic),
    ROW(shunt_binding_create, topic, type, to, options<shunt_binding_options>(give_user_data, true),
        out_handle(shunt_binding_release))
        .closes(),
    RELEASE(binding, binding),

    ROW(shunt_mchain_create, env, mchain_options, out_handle(shunt_mchain_release)).closes(),
    ROW(shunt_mchain_mbox, mchain),
    ROW(shunt_mchain_close, mchain, flags),
    ROW(shunt_mchain_size, mchain),
    ROW(shunt_mchain_is_closed, mchain).falls_back_to(1),
    ROW(shunt_mchain_descriptor, mchain, out),
    ROW(shunt_mchain_receive, mchain, time_span, out_message),
    ROW(shunt_mchain_receive_batch, mchain, type, payload, size, count, time_span, out, value(Word{0})),
    COUNTED(mchain, mchain, mchain),
    ROW(shunt_select_create, flags, out_handle(shunt_select_release)),
    ROW(shunt_select_on, selection, mchain, any_type, flags, handler, user, destroy),
    ROW(shunt_select_read, selection, mchain),
    ROW(shunt_select_remove, selection, mchain),
    ROW(shunt_select_send, selection, mchain, message, optional(callback), user, destroy),
    ROW(shunt_select_on_close, selection, mchain, required(callback), user, destroy),
    ROW(shunt_select_stop_when, required(member(&Scene::select, false)), required(value<shunt_condition_fn>(succeed)),
        user, destroy),
    ROW(shunt_select_run, selection, value(Word{1}), time_span, value(huge), optional(buffer)),
    RELEASE(select, select),

    ROW(shunt_coop_create, env, coop_options, out_coop).closes(),
    ROW(shunt_coop_supervise, env, coop_options, restart_options, required(value<shunt_factory_fn>(succeed)), user,
        destroy, out_coop)
        .closes(),
    ROW(shunt_coop_attach, draft, optional(callback), optional(value<shunt_coop_ended_fn>(succeed)), user, destroy)
        .closes(),
    ROW(shunt_coop_register, draft).closes(),
    ROW(shunt_coop_deregister, draft, value(0U).or_else(SHUNT_END_USER - 1, invalid).or_else(unknown, harmless), flags),
    ROW(shunt_coop_wait, draft, no_time).gives(SHUNT_TIMEOUT, SHUNT_OK),
    ROW(shunt_coop_env, draft),
    COUNTED(coop, draft, draft),
    ROW(shunt_agent_create, draft, agent_options, out_handle(shunt_agent_release)).closes(),
    ROW(shunt_agent_mbox, agent),
    ROW(shunt_agent_coop, agent),
    ROW(shunt_agent_name, agent),
    ROW(shunt_agent_dispatcher, agent, out_dispatcher).closes(),
    ROW(shunt_agent_is_subscribed, agent, from, optional(any_type), state, out).closes(),
    ROW(shunt_agent_priority, agent),
    ROW(shunt_agent_is_stopping, agent).falls_back_to(1),
    ROW(shunt_agent_sleep, agent, no_time.or_else(huge, SHUNT_WOULD_DEADLOCK)).gives(SHUNT_OK, SHUNT_INTERRUPTED),
    ROW(shunt_agent_on, agent, type, handler, user).closes(),
    ROW(shunt_agent_subscribe, agent, subscription()).closes(),
    ROW(shunt_agent_deactivate, agent).closes(),
    ROW(shunt_agent_unsubscribe, agent, from, optional(any_type), state).closes(),
    ROW(shunt_agent_filter, agent, from, type, optional(value<shunt_filter_fn>(succeed)), user, destroy).closes(),
    ROW(shunt_agent_limit, agent, optional(any_type), limit).closes(),
    ROW(shunt_agent_default_limit, agent, limit).closes(),
    ROW(shunt_agent_change_limit, agent, optional(any_type), limit).gives(invalid, SHUNT_CLOSED),
    ROW(shunt_agent_change_default_limit, agent, limit).gives(invalid, SHUNT_CLOSED),
    ROW(shunt_agent_urgent, agent, type).closes(),
    ROW(shunt_state_defer, agent, state, type).closes(),
    ROW(shunt_agent_subscribe_batch, agent, batch_subscription, count.or_else(0, invalid), time_span,
        required(value<shunt_batch_fn>(succeed)))
        .closes(),
    ROW(shunt_agent_watch, agent, draft, time_span).gives(SHUNT_WOULD_DEADLOCK, SHUNT_WOULD_DEADLOCK),
    ROW(shunt_agent_unwatch, agent, draft),
    Export("shunt_coop_end_type", shunt_coop_end_type, {}),
    ROW(shunt_agent_ask, agent, to, message, time_span, required(value<shunt_reply_fn>(succeed)), user, destroy)
        .closes(),
    COUNTED(agent, agent, agent),
    ROW(shunt_task_spawn, agent, task_options, value(Word{0})).closes(),
    ROW(shunt_task_cancel, task),
    ROW(shunt_task_cancel_siblings, agent).gives(SHUNT_WRONG_CONTEXT, SHUNT_CLOSED),
    ROW(shunt_task_call_within, task, required(callback), user),
    ROW(shunt_task_has_ended, task).falls_back_to(1),
    COUNTED(task, task, task),
    ROW(shunt_await_time, agent, time_span, then).closes(),
    ROW(shunt_await_send, agent, to, message, time_span, then).closes(),
    ROW(shunt_await_reply, agent, to, message, time_span, then).closes(),
    ROW(shunt_await_send_copy, agent, to, type, payload, size, time_span, then).closes(),
    ROW(shunt_await_reply_copy, agent, to, type, payload, size, time_span, then).closes(),
    ROW(shunt_await_message, agent, from, type, time_span, then).closes(),
    ROW(shunt_await_mchain, agent, mchain, time_span, then).closes(),
    ROW(shunt_await_fd, agent, value(0).or_else(unknown, invalid), fd_events, time_span, then).closes(),
    ROW(shunt_await_blocking, agent, required(callback), time_span, then).closes(),
    ROW(shunt_await_coop, agent, draft, time_span, then).gives(SHUNT_WOULD_DEADLOCK, SHUNT_CLOSED),
    ROW(shunt_await_task, agent, task, time_span, then).closes(),
    ROW(shunt_await_children, agent, value(0U), time_span, then).gives(SHUNT_WRONG_CONTEXT, SHUNT_CLOSED),
    ROW(shunt_state_create, agent, state_options, out).closes(),
    ROW(shunt_state_switch, agent, state.or_else(huge, invalid)).closes(),
    ROW(shunt_state_current, agent, out).closes(),
    ROW(shunt_state_full_name, agent, state, optional(buffer), room, optional(value(Word{0}))).closes(),
    ROW(shunt_state_is_active, agent, state, out).closes(),
    ROW(shunt_state_time_limit, agent, state, value(Word{1}).or_else(huge, harmless), no_time.or_else(1000, invalid))
        .closes(),
    ROW(shunt_state_clear_history, agent, state).closes(),
    ROW(shunt_state_listen, agent, required(value<shunt_state_fn>(succeed)), user, destroy).closes(),

    CONSTRUCTOR(one_thread, plain_options),
    CONSTRUCTOR(active_object, plain_options),
    CONSTRUCTOR(active_group, plain_options),
    CONSTRUCTOR(thread_pool, pool_options),
    CONSTRUCTOR(pool, pool_options),
    CONSTRUCTOR(strict_priority, plain_options),
    CONSTRUCTOR(round_robin_priority, plain_options),
    CONSTRUCTOR(thread_per_priority, plain_options),
    CONSTRUCTOR(host, plain_options),
    ROW(shunt_dispatcher_create_pool, env, options_with_lane(), out_dispatcher).closes(),
    ROW(shunt_dispatcher_create_custom, env, name, dispatcher_table, user, out_dispatcher).closes(),
    ROW(shunt_dispatcher_run, host, time_span, optional(any_out)).closes(),
    ROW(shunt_dispatcher_descriptor, host, out),
    COUNTED(dispatcher, host, host),
    ROW(shunt_demand_run, required(consumed(&Scene::demand))),
    ROW(shunt_demand_kind, demand).falls_back_to(SHUNT_DEMAND_INTERNAL),
    ROW(shunt_demand_message_type, demand),
    ROW(shunt_demand_agent, demand),
    ROW(shunt_demand_is_thread_safe, demand),
    RELEASE(demand, demand),
};
// NOLINTEND(bugprone-throwing-static-initialization)

std::vector<Word> good_arguments(const Export& row, Scene& scene) {
    std::vector<Word> words;
    words.reserve(row.arity);
    for (const Parameter& parameter : row.parameters) {
        words.push_back(parameter.good(scene));
    }
    return words;
}

/// Makes the call in a new scene, with one argument changed if there is a variant, and checks all that follows.
void check_call(const Export& row, bool is_stopped, std::size_t changed = 0, const Variant* variant = nullptr) {
    int destructions = 0;
    {
        Scene scene(destructions);
        if (is_stopped) {
            scene.stop();
        }
        std::vector<Word> words = good_arguments(row, scene);
        if (variant != nullptr) {
            words[changed] = variant->make(words[changed]);
        }
        const bool is_bad = variant != nullptr && variant->expected != harmless;
        shunt_fail("stale");
        const Word result = row.call(words.data());
        char text[2048];
        shunt_last_error(text, sizeof text);
        INFO(std::string(text));
        if (row.returns_status) {
            CHECK(result == (is_bad ? variant->expected : is_stopped ? row.when_stopped : row.usual));
            CHECK((!is_bad || std::string(text) != "stale"));
        } else if (is_bad) {
            CHECK(result == row.fallback);
        }
        if (row.release) {
            row.release(result);
        }
        if (const Parameter* const first = row.parameters.data(); row.arity != 0 && first->use_up && words[0] != 0) {
            first->use_up(scene);
        }
        for (std::size_t index = 0; index < row.arity; ++index) {
            if (row.parameters[index].release && words[index] != 0) {
                REQUIRE((scene.outs[0] != 0) == (result == SHUNT_OK));
                row.parameters[index].release(scene.outs[0]);
            }
        }
    }
    const auto brings_user_data = [](const Parameter& parameter) { return parameter.brings_user_data; };
    const bool is_hidden = variant != nullptr && variant->hides_user_data && row.parameters[changed].brings_user_data;
    CHECK(destructions ==
          (is_hidden ? 0 : std::count_if(row.parameters.begin(), row.parameters.end(), brings_user_data)));
}

} // namespace

TEST_CASE("every function in the header is in the table") {
    std::set<std::string> covered;
    for (const Export& row : exports) {
        INFO(row.name);
        REQUIRE(row.parameters.size() == row.arity);
        covered.insert(row.name);
    }
    const std::string here = __FILE__;
    std::ifstream header(here.substr(0, here.rfind("tests/cpp/")) + "include/shunt.h");
    std::size_t declared = 0;
    for (std::string line; std::getline(header, line);) {
        const std::size_t end = line.find('(');
        // These need real time and a server. tests/c/net_arguments.c and tests/net have their odd arguments.
        const bool is_network =
            line.find("shunt_nats_") < end || line.find("shunt_net_") < end || line.find("shunt_page_") < end;
        if (end != std::string::npos && std::islower(line[0]) != 0 && line.rfind("typedef", 0) != 0 && !is_network) {
            const std::size_t start = line.find_last_of(" *", end) + 1;
            INFO(line);
            CHECK(covered.count(line.substr(start, end - start)) == 1);
            ++declared;
        }
    }
    CHECK(declared == covered.size());
}

TEST_CASE("each odd argument gets its status and a text, leaves no handle, and destroys the user data once") {
    for (const Export& row : exports) {
        INFO(row.name);
        check_call(row, false);
        for (std::size_t argument = 0; argument < row.arity; ++argument) {
            for (const Variant& variant : row.parameters[argument].variants) {
                INFO("argument ", argument + 1, " is ", variant.what);
                check_call(row, false, argument, &variant);
            }
        }
    }
}

TEST_CASE("handles are safe to use and to release once their environment has ended") {
    for (const Export& row : exports) {
        INFO(row.name);
        check_call(row, true);
    }
}

TEST_CASE("in a forked child, every call with an inherited handle says so") {
    for (const Export& row : exports) {
        INFO(row.name);
        int destructions = 0;
        Scene scene(destructions);
        std::fflush(nullptr);
        const pid_t child = fork();
        if (child == 0) {
            const Word result = row.call(good_arguments(row, scene).data());
            _exit(row.returns_status ? static_cast<int>(result) : 0);
        }
        int outcome = -1;
        REQUIRE(waitpid(child, &outcome, 0) == child);
        const auto is_bound = [](const Parameter& parameter) { return parameter.is_bound; };
        const bool is_refused = std::any_of(row.parameters.begin(), row.parameters.end(), is_bound);
        REQUIRE(WIFEXITED(outcome));
        CHECK(WEXITSTATUS(outcome) == (!row.returns_status ? 0 : is_refused ? SHUNT_FORKED : row.usual));
    }
}

TEST_CASE("states nest to their limit and no further") {
    int destructions = 0;
    const Scene scene(destructions);
    shunt_state_options options{};
    for (int depth = 1; depth <= SHUNT_MAX_STATE_DEPTH + 1; ++depth) {
        shunt_state deeper = 0;
        CHECK(shunt_state_create(scene.agent, &options, &deeper) ==
              (depth > SHUNT_MAX_STATE_DEPTH ? too_large : SHUNT_OK));
        options.parent = deeper;
    }
}
