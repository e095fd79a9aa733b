/* The C half of abi.rs: what a C compiler makes of the committed header, and calls that lead back into C. */

#include <shunt.h>
#include <string.h>

typedef struct fact {
    const char* name;
    uint64_t value;
} fact;

/* clang-format off */
#define SIZE(type) {#type, sizeof(type)}
#define FIELD(type, field) {#type "." #field, offsetof(type, field)}
#define CONSTANT(name) {#name, name}

static const fact layouts[] = {
    SIZE(shunt_event), FIELD(shunt_event, kind), FIELD(shunt_event, reason), FIELD(shunt_event, type),
    FIELD(shunt_event, message), FIELD(shunt_event, receiver), FIELD(shunt_event, receiver_name),
    FIELD(shunt_event, detail),
    SIZE(shunt_send_options), FIELD(shunt_send_options, struct_size), FIELD(shunt_send_options, delay_ns),
    FIELD(shunt_send_options, max_age_ns), FIELD(shunt_send_options, flags), FIELD(shunt_send_options, reserved),
    SIZE(shunt_env_options), FIELD(shunt_env_options, struct_size), FIELD(shunt_env_options, flags),
    FIELD(shunt_env_options, reaction), FIELD(shunt_env_options, max_blocking_threads),
    SIZE(shunt_explore_options), FIELD(shunt_explore_options, struct_size), FIELD(shunt_explore_options, first_seed),
    FIELD(shunt_explore_options, seeds), FIELD(shunt_explore_options, flags), FIELD(shunt_explore_options, reserved),
    SIZE(shunt_stats_row), FIELD(shunt_stats_row, kind), FIELD(shunt_stats_row, reserved),
    FIELD(shunt_stats_row, name), FIELD(shunt_stats_row, dispatcher), FIELD(shunt_stats_row, offered),
    FIELD(shunt_stats_row, handled), FIELD(shunt_stats_row, dropped), FIELD(shunt_stats_row, refused),
    FIELD(shunt_stats_row, forwarded), FIELD(shunt_stats_row, waiting), FIELD(shunt_stats_row, high_water),
    FIELD(shunt_stats_row, workers), FIELD(shunt_stats_row, busy_workers), FIELD(shunt_stats_row, peak_workers),
    FIELD(shunt_stats_row, wait_p50_ns), FIELD(shunt_stats_row, wait_p99_ns), FIELD(shunt_stats_row, wait_max_ns),
    FIELD(shunt_stats_row, run_p50_ns), FIELD(shunt_stats_row, run_p99_ns), FIELD(shunt_stats_row, run_max_ns),
    SIZE(shunt_limit), FIELD(shunt_limit, struct_size), FIELD(shunt_limit, capacity), FIELD(shunt_limit, wait_ns),
    FIELD(shunt_limit, max_age_ns), FIELD(shunt_limit, overflow), FIELD(shunt_limit, reserved),
    FIELD(shunt_limit, redirect), FIELD(shunt_limit, transform), FIELD(shunt_limit, key), FIELD(shunt_limit, user),
    FIELD(shunt_limit, destroy),
    SIZE(shunt_mbox_options), FIELD(shunt_mbox_options, struct_size), FIELD(shunt_mbox_options, name),
    FIELD(shunt_mbox_options, kind), FIELD(shunt_mbox_options, reserved),
    SIZE(shunt_mbox_table), FIELD(shunt_mbox_table, struct_size), FIELD(shunt_mbox_table, deliver),
    FIELD(shunt_mbox_table, on_subscribers), FIELD(shunt_mbox_table, destroy),
    SIZE(shunt_binding_options), FIELD(shunt_binding_options, struct_size), FIELD(shunt_binding_options, filter),
    FIELD(shunt_binding_options, transform), FIELD(shunt_binding_options, user),
    FIELD(shunt_binding_options, destroy),
    SIZE(shunt_mchain_options), FIELD(shunt_mchain_options, struct_size), FIELD(shunt_mchain_options, name),
    FIELD(shunt_mchain_options, limit), FIELD(shunt_mchain_options, flags), FIELD(shunt_mchain_options, reserved),
    FIELD(shunt_mchain_options, on_not_empty), FIELD(shunt_mchain_options, on_empty),
    FIELD(shunt_mchain_options, user), FIELD(shunt_mchain_options, destroy), FIELD(shunt_mchain_options, spin_ns),
    SIZE(shunt_select_result), FIELD(shunt_select_result, extracted), FIELD(shunt_select_result, handled),
    FIELD(shunt_select_result, sent), FIELD(shunt_select_result, closed),
    SIZE(shunt_coop_options), FIELD(shunt_coop_options, struct_size), FIELD(shunt_coop_options, name),
    FIELD(shunt_coop_options, parent), FIELD(shunt_coop_options, dispatcher), FIELD(shunt_coop_options, reaction),
    FIELD(shunt_coop_options, reserved),
    SIZE(shunt_restart_options), FIELD(shunt_restart_options, struct_size),
    FIELD(shunt_restart_options, max_restarts), FIELD(shunt_restart_options, backoff_ns),
    FIELD(shunt_restart_options, max_backoff_ns), FIELD(shunt_restart_options, reset_after_ns),
    FIELD(shunt_restart_options, jitter),
    SIZE(shunt_task_options), FIELD(shunt_task_options, struct_size), FIELD(shunt_task_options, kind),
    FIELD(shunt_task_options, group), FIELD(shunt_task_options, state), FIELD(shunt_task_options, message),
    FIELD(shunt_task_options, start), FIELD(shunt_task_options, user), FIELD(shunt_task_options, destroy),
    SIZE(shunt_continuation), FIELD(shunt_continuation, resume), FIELD(shunt_continuation, user),
    FIELD(shunt_continuation, destroy),
    SIZE(shunt_nats_options), FIELD(shunt_nats_options, struct_size), FIELD(shunt_nats_options, name),
    FIELD(shunt_nats_options, limit), FIELD(shunt_nats_options, events), FIELD(shunt_nats_options, timeout_ns),
    FIELD(shunt_nats_options, flags), FIELD(shunt_nats_options, reserved), FIELD(shunt_nats_options, token),
    FIELD(shunt_nats_options, username), FIELD(shunt_nats_options, password),
    FIELD(shunt_nats_options, credentials_file), FIELD(shunt_nats_options, ca_file),
    FIELD(shunt_nats_options, certificate_file), FIELD(shunt_nats_options, key_file),
    SIZE(shunt_nats_event), FIELD(shunt_nats_event, kind), FIELD(shunt_nats_event, reserved),
    FIELD(shunt_nats_event, unconfirmed), FIELD(shunt_nats_event, name), FIELD(shunt_nats_event, text),
    SIZE(shunt_nats_stored), FIELD(shunt_nats_stored, sequence),
    SIZE(shunt_nats_subject_options), FIELD(shunt_nats_subject_options, struct_size),
    FIELD(shunt_nats_subject_options, reply_types), FIELD(shunt_nats_subject_options, reply_type_count),
    FIELD(shunt_nats_subject_options, flags), FIELD(shunt_nats_subject_options, reserved),
    SIZE(shunt_nats_queue_options), FIELD(shunt_nats_queue_options, struct_size),
    FIELD(shunt_nats_queue_options, subject), FIELD(shunt_nats_queue_options, replicas),
    FIELD(shunt_nats_queue_options, max_messages), FIELD(shunt_nats_queue_options, max_bytes),
    SIZE(shunt_nats_import_options), FIELD(shunt_nats_import_options, struct_size),
    FIELD(shunt_nats_import_options, group), FIELD(shunt_nats_import_options, capacity),
    FIELD(shunt_nats_import_options, max_bytes), FIELD(shunt_nats_import_options, flags),
    FIELD(shunt_nats_import_options, max_deliveries), FIELD(shunt_nats_import_options, ack_wait_ns),
    FIELD(shunt_nats_import_options, retry_delay_ns),
    SIZE(shunt_page_options), FIELD(shunt_page_options, struct_size), FIELD(shunt_page_options, address),
    FIELD(shunt_page_options, hosts), FIELD(shunt_page_options, port), FIELD(shunt_page_options, reserved),
    SIZE(shunt_coop_end), FIELD(shunt_coop_end, coop), FIELD(shunt_coop_end, tag), FIELD(shunt_coop_end, reason),
    FIELD(shunt_coop_end, reserved), FIELD(shunt_coop_end, name), FIELD(shunt_coop_end, failure),
    SIZE(shunt_agent_options), FIELD(shunt_agent_options, struct_size), FIELD(shunt_agent_options, name),
    FIELD(shunt_agent_options, dispatcher), FIELD(shunt_agent_options, priority),
    FIELD(shunt_agent_options, reaction), FIELD(shunt_agent_options, on_start), FIELD(shunt_agent_options, on_finish),
    FIELD(shunt_agent_options, user), FIELD(shunt_agent_options, destroy),
    SIZE(shunt_subscription), FIELD(shunt_subscription, struct_size), FIELD(shunt_subscription, from),
    FIELD(shunt_subscription, type), FIELD(shunt_subscription, state), FIELD(shunt_subscription, next_state),
    FIELD(shunt_subscription, flags), FIELD(shunt_subscription, reserved), FIELD(shunt_subscription, handler),
    FIELD(shunt_subscription, user), FIELD(shunt_subscription, destroy),
    SIZE(shunt_state_options), FIELD(shunt_state_options, struct_size), FIELD(shunt_state_options, name),
    FIELD(shunt_state_options, parent), FIELD(shunt_state_options, flags), FIELD(shunt_state_options, reserved),
    FIELD(shunt_state_options, on_enter), FIELD(shunt_state_options, on_exit), FIELD(shunt_state_options, user),
    FIELD(shunt_state_options, destroy),
    SIZE(shunt_lane), FIELD(shunt_lane, struct_size), FIELD(shunt_lane, name), FIELD(shunt_lane, types),
    FIELD(shunt_lane, type_count), FIELD(shunt_lane, priority), FIELD(shunt_lane, max_workers),
    SIZE(shunt_dispatcher_options), FIELD(shunt_dispatcher_options, struct_size),
    FIELD(shunt_dispatcher_options, name), FIELD(shunt_dispatcher_options, threads),
    FIELD(shunt_dispatcher_options, max_threads), FIELD(shunt_dispatcher_options, demands_per_turn),
    FIELD(shunt_dispatcher_options, flags), FIELD(shunt_dispatcher_options, idle_ns),
    FIELD(shunt_dispatcher_options, lanes), FIELD(shunt_dispatcher_options, lane_count),
    FIELD(shunt_dispatcher_options, quotas), FIELD(shunt_dispatcher_options, stack_size),
    FIELD(shunt_dispatcher_options, cpus), FIELD(shunt_dispatcher_options, cpu_count),
    FIELD(shunt_dispatcher_options, on_thread_start), FIELD(shunt_dispatcher_options, on_thread_stop),
    FIELD(shunt_dispatcher_options, user), FIELD(shunt_dispatcher_options, destroy),
    SIZE(shunt_dispatcher_table), FIELD(shunt_dispatcher_table, struct_size), FIELD(shunt_dispatcher_table, push),
    FIELD(shunt_dispatcher_table, bind), FIELD(shunt_dispatcher_table, unbind),
    FIELD(shunt_dispatcher_table, destroy),
    {NULL, 0},
};

static const fact constants[] = {
    CONSTANT(SHUNT_NEVER), CONSTANT(SHUNT_STATE_ANY), CONSTANT(SHUNT_STATE_ALL), CONSTANT(SHUNT_ALL_SUBSCRIBERS),
    {NULL, 0},
};
/* clang-format on */

const fact* abi_layouts(void) { return layouts; }
const fact* abi_constants(void) { return constants; }

/* Each scenario returns 0, or the line of the check that failed. */
#define CHECK(condition)                                                                                               \
    do {                                                                                                               \
        if (!(condition))                                                                                              \
            return __LINE__;                                                                                           \
    } while (0)
#define OK(call) CHECK((call) == SHUNT_OK)

static const uint64_t watchdog_ns = 60000000000U;

/* What the callbacks have seen, one letter each. */
typedef struct journal {
    char text[16];
} journal;

static shunt_status note(void* user, char letter) {
    char* text = ((journal*)user)->text;
    const size_t length = strlen(text);
    if (length + 1 == sizeof(journal))
        return shunt_fail("the journal is full");
    text[length] = letter;
    return SHUNT_OK;
}

static shunt_status note_start(void* user) { return note(user, '<'); }
static shunt_status note_finish(void* user) { return note(user, '>'); }
static void note_destroy(void* user) { note(user, '~'); }

static shunt_status note_letter(void* user, const void* payload, shunt_message* message) {
    const char letter = *(const char*)payload;
    if (letter == '!' || payload != shunt_message_payload(message))
        return shunt_fail("not a letter");
    return note(user, letter);
}

static shunt_status note_failure(void* user, const shunt_event* event) {
    const bool as_expected = event->kind == SHUNT_EVENT_FAILED && strstr(event->detail, "not a letter") != NULL;
    return note(user, as_expected ? 'F' : '?');
}

static shunt_status register_letter(const shunt_type** type) {
    return shunt_type_register("abi.letter", 1, 1, SHUNT_TYPE_RELOCATABLE, NULL, type);
}

/* Sends the letters to one agent, stops its environment, and expects `ending` of that. */
int abi_run_agent(const char* letters, shunt_status ending, journal* seen) {
    const shunt_agent_options options = {
        .on_start = note_start, .on_finish = note_finish, .user = seen, .destroy = note_destroy};
    const shunt_type* type = NULL;
    shunt_env* env = NULL;
    shunt_coop* coop = NULL;
    shunt_agent* agent = NULL;
    size_t sent = 0;
    OK(register_letter(&type));
    OK(shunt_env_create(NULL, &env));
    OK(shunt_env_on_failure(env, note_failure, seen, NULL));
    OK(shunt_coop_create(env, NULL, &coop));
    OK(shunt_agent_create(coop, &options, &agent));
    OK(shunt_agent_on(agent, type, note_letter, seen));
    OK(shunt_send_batch(shunt_agent_mbox(agent), type, letters, 1, strlen(letters), &sent));
    CHECK(sent == strlen(letters));
    OK(shunt_coop_register(coop));
    OK(shunt_env_stop(env, 0));
    CHECK(shunt_env_wait(env, watchdog_ns) == ending);
    CHECK(shunt_send(shunt_agent_mbox(agent), type, "z", 1) == SHUNT_CLOSED);
    shunt_agent_release(agent);
    shunt_coop_release(coop);
    shunt_env_release(env);
    return 0;
}

/* Makes an mchain from options of `size` bytes, whose first word past the known fields is `tail`. */
shunt_status abi_create_mchain(size_t size, size_t tail, journal* seen) {
    const struct {
        shunt_mchain_options known;
        size_t tail;
    } options = {{.struct_size = size, .on_not_empty = note_start, .user = seen, .destroy = note_destroy}, tail};
    const shunt_type* type = NULL;
    shunt_env* env = NULL;
    shunt_mchain* mchain = NULL;
    shunt_status status = register_letter(&type);
    if (status == SHUNT_OK)
        status = shunt_env_create(NULL, &env);
    if (status == SHUNT_OK)
        status = shunt_mchain_create(env, &options.known, &mchain);
    if (status == SHUNT_OK)
        status = shunt_send(shunt_mchain_mbox(mchain), type, "a", 1);
    shunt_mchain_release(mchain);
    shunt_env_release(env);
    return status;
}
