// The parameters that the table of exports is made of.

#ifndef SHUNT_TESTS_MISUSE_PARAMETERS_HPP
#define SHUNT_TESTS_MISUSE_PARAMETERS_HPP

#include "arguments.hpp"

#include <unistd.h>

namespace table {

inline constexpr Word huge = UINT64_MAX;
inline constexpr Word unknown = 0x80000000;
inline constexpr shunt_status invalid = SHUNT_INVALID;
inline constexpr shunt_status too_large = SHUNT_TOO_LARGE;

/// It stays open, and is never readable.
inline int silent_descriptor() {
    static int ends[2] = {-1, -1};
    return ends[0] != -1 || pipe(ends) == 0 ? ends[0] : -1;
}

// NOLINTBEGIN(bugprone-throwing-static-initialization): a table that cannot be built fails the test either way.
inline const Parameter env = required(member(&Scene::env));
inline const Parameter empty_env = required(member(&Scene::empty_env));
inline const Parameter any_type = member(&Scene::type, false);
inline const Parameter type = required(any_type);
inline const Parameter mchain = required(member(&Scene::mchain));
inline const Parameter topic = required(member(&Scene::topic));
inline const Parameter from = optional(member(&Scene::topic));
inline const Parameter to = required({[](Scene& scene) { return to_word(shunt_mchain_mbox(scene.mchain)); }, {}, true});
inline const Parameter message = required(member(&Scene::message, false));
inline const Parameter draft = required(member(&Scene::draft));
inline const Parameter agent = required(member(&Scene::agent));
inline const Parameter state = member(&Scene::state, false).or_else(1000, invalid).or_else(huge - 2, invalid);
inline const Parameter host = required(member(&Scene::host));
inline const Parameter timer = required(member(&Scene::timer));
inline const Parameter fd_watch = required(member(&Scene::fd_watch));
inline const Parameter fd = value(silent_descriptor()).or_else(to_word(-1), invalid).or_else(INT32_MAX, invalid);
inline const Parameter fd_events = value(SHUNT_FD_READABLE).or_else(0, invalid).or_else(unknown, invalid);
inline const Parameter selection = required(member(&Scene::select));
inline const Parameter stats = required(member(&Scene::stats, false));
inline const Parameter dump = required(member(&Scene::dump, false));
inline const Parameter demand = required(member(&Scene::demand));

inline const Parameter name = optional(name_like("name"));
inline const Parameter flags = value(0U).or_else(unknown, invalid);
inline const Parameter time_span =
    value(Word{1}).or_else(0, harmless).or_else(Word{1} << 63U, harmless).or_else(huge, harmless);
inline const Parameter no_time = value(Word{0});
inline const Parameter buffer{[](Scene& scene) { return to_word(&scene.payload); }};
inline const Parameter payload = required(buffer);
inline const Parameter size =
    value(sizeof(Word)).or_else(0, invalid).or_else(7, invalid).or_else(Word{1} << 40U, invalid);
inline const Parameter count = value(std::size_t{1}).or_else(huge, too_large).or_else(Word{1} << 60U, too_large);
inline const Parameter room = value(sizeof(Scene::payload)).or_else(0, harmless).or_else(1, harmless);
inline const Parameter any_out{[](Scene& scene) { return to_word(&scene.outs[1]); }};
inline const Parameter out = required(any_out);
inline const Parameter user{[](Scene& scene) { return to_word(&scene.destructions); }};
inline const Parameter destroy{value(count_destruction).good, {}, false, true};
inline const Parameter callback = value<shunt_callback_fn>(succeed);
inline const Parameter handler = required(value<shunt_handler_fn>(succeed));
inline const Parameter hook = optional(value<shunt_event_fn>(succeed));

inline const Parameter env_options =
    options<shunt_env_options>(leave_zeroed, false)
        .or_field(FIELD(shunt_env_options, flags), unknown, invalid)
        .or_field(FIELD(shunt_env_options, max_blocking_threads), SHUNT_MAX_THREADS + 1, too_large)
        .or_field(FIELD(shunt_env_options, reaction), SHUNT_REACTION_ABORT + 1, invalid);

inline shunt_status make_virtual_env(void* /*user*/, std::uint64_t /*seed*/) {
    const shunt_env_options options{0, SHUNT_ENV_VIRTUAL_TIME, 0, 0};
    shunt_env* made = nullptr;
    const shunt_status status = shunt_env_create(&options, &made);
    shunt_env_release(made);
    return status;
}

inline void fill_explore_options(shunt_explore_options& options, Scene& /*scene*/) { options.seeds = 2; }

inline const Parameter explore_options = options<shunt_explore_options>(fill_explore_options, false)
                                             .or_field(FIELD(shunt_explore_options, first_seed), huge, too_large)
                                             .or_field(FIELD(shunt_explore_options, flags), unknown, invalid)
                                             .or_field(FIELD(shunt_explore_options, reserved), 1, invalid);

inline const Parameter send_options = options<shunt_send_options>(leave_zeroed, false)
                                          .or_field(FIELD(shunt_send_options, max_age_ns), huge, harmless)
                                          .or_field(FIELD(shunt_send_options, delay_ns), huge, harmless)
                                          .or_field(FIELD(shunt_send_options, flags), unknown, invalid)
                                          .or_field(FIELD(shunt_send_options, reserved), 1, invalid);

inline void fill_limit(shunt_limit& limit, Scene& scene) {
    limit.capacity = 1;
    give_user_data(limit, scene);
}

inline const Parameter limit = options<shunt_limit>(fill_limit, true, invalid)
                                   .or_field(FIELD(shunt_limit, capacity), 0, invalid)
                                   .or_field(FIELD(shunt_limit, capacity), SHUNT_MAX_CAPACITY, harmless)
                                   .or_field(FIELD(shunt_limit, capacity), SHUNT_MAX_CAPACITY + 1, too_large)
                                   .or_field(FIELD(shunt_limit, wait_ns), huge, harmless)
                                   .or_field(FIELD(shunt_limit, max_age_ns), huge, harmless)
                                   .or_field(FIELD(shunt_limit, overflow), SHUNT_OVERFLOW_REDIRECT, invalid)
                                   .or_field(FIELD(shunt_limit, overflow), SHUNT_OVERFLOW_ABORT + 1, invalid)
                                   .or_field(FIELD(shunt_limit, reserved), 1, invalid);

inline const Parameter mbox_options = options<shunt_mbox_options>(leave_zeroed, false)
                                          .or_name_at(offsetof(shunt_mbox_options, name))
                                          .or_field(FIELD(shunt_mbox_options, kind), SHUNT_MBOX_UNIQUE + 1, invalid)
                                          .or_field(FIELD(shunt_mbox_options, reserved), 1, invalid);

inline void fill_mbox_table(shunt_mbox_table& table, Scene& /*scene*/) {
    table = {sizeof table, succeed, succeed, count_destruction};
}

inline const Parameter mbox_table =
    options<shunt_mbox_table>(fill_mbox_table, true, invalid).or_field(FIELD(shunt_mbox_table, deliver), 0, invalid);

inline void fill_dispatcher_table(shunt_dispatcher_table& table, Scene& /*scene*/) {
    table = {sizeof table, succeed, succeed, succeed, count_destruction};
}

inline const Parameter dispatcher_table = options<shunt_dispatcher_table>(fill_dispatcher_table, true, invalid)
                                              .or_field(FIELD(shunt_dispatcher_table, push), 0, invalid);

inline const shunt_limit empty_limit{};
inline const Parameter mchain_options =
    options<shunt_mchain_options>(give_user_data, true)
        .or_name_at(offsetof(shunt_mchain_options, name))
        .or_field("limit", offsetof(shunt_mchain_options, limit), sizeof(void*), to_word(&empty_limit), invalid)
        .or_field(FIELD(shunt_mchain_options, flags), SHUNT_MCHAIN_PREALLOCATE, invalid)
        .or_field(FIELD(shunt_mchain_options, flags), unknown, invalid)
        .or_field(FIELD(shunt_mchain_options, reserved), 1, invalid);

inline const Parameter coop_options =
    options<shunt_coop_options>(leave_zeroed, false)
        .or_name_at(offsetof(shunt_coop_options, name))
        .or_field(FIELD(shunt_coop_options, reaction), SHUNT_REACTION_ABORT + 1, invalid)
        .or_field(FIELD(shunt_coop_options, reserved), 1, invalid);

inline const Parameter restart_options = options<shunt_restart_options>(leave_zeroed, false)
                                             .or_field(FIELD(shunt_restart_options, max_restarts), huge, harmless)
                                             .or_field(FIELD(shunt_restart_options, backoff_ns), huge, harmless)
                                             .or_field(FIELD(shunt_restart_options, jitter), huge, invalid);

inline void fill_batch_subscription(shunt_subscription& subscription, Scene& scene) {
    subscription.type = scene.type;
    give_user_data(subscription, scene);
}

inline const Parameter batch_subscription = options<shunt_subscription>(fill_batch_subscription, true, invalid)
                                                .or_field(FIELD(shunt_subscription, type), 0, invalid)
                                                .or_field(FIELD(shunt_subscription, handler), 1, invalid);

inline const Parameter agent_options =
    options<shunt_agent_options>(give_user_data, true)
        .or_name_at(offsetof(shunt_agent_options, name))
        .or_field(FIELD(shunt_agent_options, priority), SHUNT_MAX_PRIORITY, harmless)
        .or_field(FIELD(shunt_agent_options, priority), SHUNT_MAX_PRIORITY + 1, too_large)
        .or_field(FIELD(shunt_agent_options, priority), 256, too_large)
        .or_field(FIELD(shunt_agent_options, reaction), 99, invalid);

inline const Parameter state_options = options<shunt_state_options>(give_user_data, true)
                                           .or_name_at(offsetof(shunt_state_options, name))
                                           .or_field(FIELD(shunt_state_options, parent), 1000, invalid)
                                           .or_field(FIELD(shunt_state_options, parent), huge, invalid)
                                           .or_field(FIELD(shunt_state_options, flags), unknown, invalid)
                                           .or_field(FIELD(shunt_state_options, reserved), 1, invalid);

inline Parameter subscription() {
    return options<shunt_subscription>(give_user_data, true, invalid)
        .or_field(FIELD(shunt_subscription, state), 1000, invalid)
        .or_field(FIELD(shunt_subscription, state), SHUNT_STATE_ALL, invalid)
        .or_field(FIELD(shunt_subscription, next_state), 1000, invalid)
        .or_field(FIELD(shunt_subscription, flags), SHUNT_HANDLER_SWITCH + SHUNT_HANDLER_TRANSFER, invalid)
        .or_field(FIELD(shunt_subscription, flags), unknown, invalid)
        .or_field(FIELD(shunt_subscription, reserved), 1, invalid);
}

inline void fill_task_options(shunt_task_options& options, Scene& scene) {
    options.start = succeed;
    give_user_data(options, scene);
}

inline const Parameter task_options =
    options<shunt_task_options>(fill_task_options, true, invalid)
        .or_field(FIELD(shunt_task_options, start), 0, invalid)
        .or_field(FIELD(shunt_task_options, kind), unknown, invalid)
        .or_field(FIELD(shunt_task_options, kind), SHUNT_TASK_KEEP_TURN, SHUNT_WRONG_CONTEXT)
        .or_field(FIELD(shunt_task_options, kind), SHUNT_TASK_CHILD, SHUNT_WRONG_CONTEXT)
        .or_field(FIELD(shunt_task_options, group), 1, invalid)
        .or_field(FIELD(shunt_task_options, state), 1000, invalid);
inline const Parameter task = required(member(&Scene::task));

inline Parameter continuation() {
    Parameter parameter{[](Scene& scene) {
        const shunt_continuation made{succeed, &scene.destructions, count_destruction};
        return to_word(std::memcpy(scene.structs[scene.structs_used++], &made, sizeof made));
    }};
    parameter.brings_user_data = true;
    parameter.variants = {{"NULL", invalid, [](Word) { return Word{0}; }, true}};
    return parameter.or_field(FIELD(shunt_continuation, resume), 0, invalid);
}

inline const Parameter then = continuation();

using Pool = shunt_dispatcher_options;

inline const Parameter dispatcher_options = options<Pool>(give_user_data, true)
                                                .or_name_at(offsetof(Pool, name))
                                                .or_field(FIELD(Pool, threads), SHUNT_MAX_THREADS + 1, too_large)
                                                .or_field(FIELD(Pool, max_threads), SHUNT_MAX_THREADS + 1, too_large)
                                                .or_field(FIELD(Pool, demands_per_turn), huge, harmless)
                                                .or_field(FIELD(Pool, flags), unknown, invalid)
                                                .or_field(FIELD(Pool, lane_count), 1, invalid)
                                                .or_field(FIELD(Pool, lane_count), SHUNT_MAX_LANES + 1, too_large)
                                                .or_field(FIELD(Pool, stack_size), huge, too_large)
                                                .or_field(FIELD(Pool, cpu_count), 1, invalid)
                                                .or_field(FIELD(Pool, cpu_count), huge, too_large);

inline const Parameter pool_options = Parameter(dispatcher_options).or_field(FIELD(Pool, idle_ns), huge, harmless);
inline const Parameter plain_options =
    Parameter(dispatcher_options).or_field(FIELD(Pool, idle_ns), 1, invalid).or_field(FIELD(Pool, threads), 2, invalid);

/// Dispatcher options whose variants are those of their one lane.
inline Parameter options_with_lane() {
    Parameter parameter = options<shunt_lane>(leave_zeroed, false)
                              .or_name_at(offsetof(shunt_lane, name))
                              .or_field(FIELD(shunt_lane, type_count), 1, invalid)
                              .or_field(FIELD(shunt_lane, type_count), huge, too_large)
                              .or_field(FIELD(shunt_lane, priority), unknown, harmless)
                              .or_field(FIELD(shunt_lane, max_workers), huge, harmless);
    parameter.variants.front().expected = invalid;
    static const shunt_lane* lane = nullptr;
    static Pool pool{};
    pool.lanes = &lane;
    pool.lane_count = 1;
    for (Variant& variant : parameter.variants) {
        variant.make = [make = variant.make](Word good) {
            lane = from_word<const shunt_lane*>(make(to_word(lane)));
            return good;
        };
    }
    parameter.good = [good = parameter.good](Scene& scene) {
        lane = from_word<const shunt_lane*>(good(scene));
        return to_word(&pool);
    };
    return parameter;
}

inline const shunt_event event{SHUNT_EVENT_DROPPED, SHUNT_DROP_FULL, nullptr, nullptr, nullptr, "", ""};
inline const shunt_event wild_event{unknown, unknown, nullptr, nullptr, nullptr, nullptr, "\xff"};

inline const Parameter out_message = out_handle(shunt_message_release);
inline const Parameter out_mbox = out_handle(shunt_mbox_release);
inline const Parameter out_coop = out_handle(shunt_coop_release);
inline const Parameter out_dispatcher = out_handle(shunt_dispatcher_release);

// NOLINTEND(bugprone-throwing-static-initialization)

} // namespace table

#endif
