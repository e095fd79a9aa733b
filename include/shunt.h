/**
 * @file
 * The C interface of Shunt, an actor and CSP runtime. Generated from src/ffi by scripts/update-header.
 *
 * These rules hold wherever a function does not say otherwise.
 *
 * - **Ownership.** Arguments are borrowed for the call. A handle that comes back through an out-parameter is yours to
 *   release; a returned pointer is borrowed. Releasing NULL does nothing.
 * - **User data.** A `destroy` function runs once, after the last callback that shares its `user`, on any thread. It
 *   also runs when the call that received it fails.
 * - **Callbacks** run under no lock of the library and may call back in. They return SHUNT_OK, or a failure that
 *   shunt_fail() can put into words.
 * - **Threads.** Any thread may call any function, and none blocks.
 * - **Statuses.** Any function that returns a status may return SHUNT_INVALID for a bad argument, SHUNT_TOO_LARGE past
 *   a SHUNT_MAX_ limit, SHUNT_FORKED for a handle from before fork(), and SHUNT_PANIC for a bug in the library.
 *   shunt_last_error() names the cause.
 * - **Options.** NULL or a zeroed field means the default. Set `struct_size` to the size of the struct, or leave it 0
 *   for the fields of version 0.1.
 * - **Times** are nanoseconds on the monotonic clock. SHUNT_NEVER and above mean never.
 */

#ifndef SHUNT_H
#define SHUNT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** The version of this header. */
#define SHUNT_VERSION "0.1.0"

#define SHUNT_OK 0
#define SHUNT_FULL 1
#define SHUNT_EMPTY 2
#define SHUNT_TIMEOUT 3
#define SHUNT_CLOSED 4
#define SHUNT_INVALID 5
#define SHUNT_TOO_LARGE 6
#define SHUNT_NO_RESOURCES 7
#define SHUNT_WOULD_DEADLOCK 8
#define SHUNT_INTERRUPTED 9
#define SHUNT_FAILED 10
#define SHUNT_WRONG_CONTEXT 11
#define SHUNT_EXISTS 12
#define SHUNT_NO_REPLY 13
#define SHUNT_FORKED 14
#define SHUNT_PANIC 15

#define SHUNT_NEVER 4611686018427387904
#define SHUNT_MAX_PAYLOAD 1073741824
#define SHUNT_MAX_ALIGN 65536
#define SHUNT_MAX_CAPACITY 1073741824
#define SHUNT_MAX_THREADS 4096
#define SHUNT_MAX_NAME 1024
#define SHUNT_MAX_HOPS 32
#define SHUNT_MAX_STATE_DEPTH 16
#define SHUNT_MAX_LANES 64
#define SHUNT_MAX_PRIORITY 7

#define SHUNT_TYPE_RELOCATABLE 1
#define SHUNT_TYPE_PRIVATE 2
#define SHUNT_SEND_NO_WAIT 1
#define SHUNT_SEND_MAY_SHARE 2
#define SHUNT_ENV_VIRTUAL_TIME 1
#define SHUNT_STOP_DISCARD 1
#define SHUNT_ALL_SUBSCRIBERS 4294967295
#define SHUNT_MCHAIN_PREALLOCATE 1
#define SHUNT_SELECT_IN_ORDER 1
#define SHUNT_HANDLER_THREAD_SAFE 1
#define SHUNT_HANDLER_MUTABLE 2
#define SHUNT_HANDLER_SWITCH 4
#define SHUNT_HANDLER_TRANSFER 8
#define SHUNT_STATE_INITIAL 1
#define SHUNT_STATE_SHALLOW_HISTORY 2
#define SHUNT_STATE_DEEP_HISTORY 4
#define SHUNT_STATE_DEFAULT 0
#define SHUNT_STATE_ANY 18446744073709551615ull
#define SHUNT_STATE_ALL 18446744073709551614ull
#define SHUNT_DISPATCHER_COOP_FIFO 1
#define SHUNT_END_NORMAL 0
#define SHUNT_END_SHUTDOWN 1
#define SHUNT_END_PARENT 2
#define SHUNT_END_FAILURE 3
#define SHUNT_END_USER 4096
#define SHUNT_DROP_REASONS 14

#define SHUNT_REACTION_INHERIT 0
#define SHUNT_REACTION_DEREGISTER 1
#define SHUNT_REACTION_IGNORE 2
#define SHUNT_REACTION_STOP 3
#define SHUNT_REACTION_ABORT 4

#define SHUNT_EVENT_QUEUED 0
#define SHUNT_EVENT_HANDLED 1
#define SHUNT_EVENT_DROPPED 2
#define SHUNT_EVENT_REFUSED 3
#define SHUNT_EVENT_FORWARDED 4
#define SHUNT_EVENT_FILTERED 5
#define SHUNT_EVENT_STATE_CHANGED 6
#define SHUNT_EVENT_FAILED 7

#define SHUNT_DROP_NONE 0
#define SHUNT_DROP_NO_SUBSCRIBER 1
#define SHUNT_DROP_NO_HANDLER 2
#define SHUNT_DROP_CLOSED 3
#define SHUNT_DROP_FULL 4
#define SHUNT_DROP_EVICTED 5
#define SHUNT_DROP_REPLACED 6
#define SHUNT_DROP_EXPIRED 7
#define SHUNT_DROP_CANCELLED 8
#define SHUNT_DROP_COALESCED 9
#define SHUNT_DROP_DISCARDED 10
#define SHUNT_DROP_NOT_MUTABLE 11
#define SHUNT_DROP_TOO_MANY_HOPS 12
#define SHUNT_DROP_FAILED 13

#define SHUNT_STATS_ENV 0
#define SHUNT_STATS_DISPATCHER 1
#define SHUNT_STATS_LANE 2
#define SHUNT_STATS_MCHAIN 3
#define SHUNT_STATS_AGENT 4

#define SHUNT_OVERFLOW_REFUSE 0
#define SHUNT_OVERFLOW_DROP_NEWEST 1
#define SHUNT_OVERFLOW_DROP_OLDEST 2
#define SHUNT_OVERFLOW_REDIRECT 3
#define SHUNT_OVERFLOW_ABORT 4

#define SHUNT_MBOX_BROADCAST 0
#define SHUNT_MBOX_ROUND_ROBIN 1
#define SHUNT_MBOX_RETAINED 2
#define SHUNT_MBOX_UNIQUE 3

#define SHUNT_DEMAND_MESSAGE 0
#define SHUNT_DEMAND_START 1
#define SHUNT_DEMAND_FINISH 2
#define SHUNT_DEMAND_INTERNAL 3

typedef struct shunt_env shunt_env;
typedef struct shunt_mbox shunt_mbox;
typedef struct shunt_mchain shunt_mchain;
typedef struct shunt_agent shunt_agent;
typedef struct shunt_coop shunt_coop;
typedef struct shunt_dispatcher shunt_dispatcher;
typedef struct shunt_timer shunt_timer;
typedef struct shunt_message shunt_message;
typedef struct shunt_select shunt_select;
typedef struct shunt_binding shunt_binding;
typedef struct shunt_stop_guard shunt_stop_guard;
typedef struct shunt_stats shunt_stats;
typedef struct shunt_demand shunt_demand;
typedef struct shunt_type shunt_type;

typedef int32_t shunt_status;
typedef uint32_t shunt_reaction;
typedef uint32_t shunt_drop_reason;
typedef uint32_t shunt_overflow;
typedef uint64_t shunt_state;
typedef struct shunt_event {
    uint32_t kind;
    shunt_drop_reason reason;
    const shunt_type *type;
    const shunt_message *message;
    const shunt_mbox *receiver;
    const char *receiver_name;
    const char *detail;
} shunt_event;
typedef void (*shunt_destroy_fn)(void *user);
typedef shunt_status (*shunt_callback_fn)(void *user);
typedef shunt_status (*shunt_handler_fn)(void *user, const void *payload, shunt_message *message);
typedef shunt_status (*shunt_filter_fn)(void *user, const void *payload, bool *pass);
typedef shunt_status (*shunt_key_fn)(void *user, const void *payload, uint64_t *key);
typedef shunt_status (*shunt_forward_fn)(void *user, const void *payload, shunt_message *message, shunt_mbox *to);
typedef shunt_status (*shunt_construct_fn)(void *user, void *payload);
typedef shunt_status (*shunt_reply_fn)(void *user, shunt_status outcome, const void *payload, shunt_message *reply);
typedef shunt_status (*shunt_event_fn)(void *user, const shunt_event *event);
typedef shunt_status (*shunt_subscribers_fn)(void *user, const shunt_type *type, size_t count);
typedef shunt_status (*shunt_condition_fn)(void *user, bool *stop);
typedef shunt_status (*shunt_coop_ended_fn)(void *user, uint32_t reason);
typedef shunt_status (*shunt_factory_fn)(void *user, shunt_coop *draft);
typedef shunt_status (*shunt_state_fn)(void *user, shunt_state state, const char *name);
typedef shunt_status (*shunt_push_fn)(void *user, shunt_demand *demand);
typedef shunt_status (*shunt_bind_fn)(void *user, shunt_agent *agent);
typedef struct shunt_send_options {
    size_t struct_size;
    uint64_t delay_ns;
    uint64_t max_age_ns;
    uint32_t flags;
    uint32_t reserved;
} shunt_send_options;
typedef struct shunt_env_options {
    size_t struct_size;
    uint32_t flags;
    shunt_reaction reaction;
} shunt_env_options;
typedef struct shunt_stats_row {
    uint32_t kind;
    uint32_t reserved;
    const char *name;
    const char *dispatcher;
    uint64_t offered;
    uint64_t handled;
    uint64_t dropped;
    uint64_t refused;
    uint64_t forwarded;
    uint64_t waiting;
    uint64_t high_water;
    uint64_t workers;
    uint64_t busy_workers;
    uint64_t peak_workers;
    uint64_t wait_p50_ns;
    uint64_t wait_p99_ns;
    uint64_t wait_max_ns;
    uint64_t run_p50_ns;
    uint64_t run_p99_ns;
    uint64_t run_max_ns;
} shunt_stats_row;
typedef struct shunt_limit {
    size_t struct_size;
    size_t capacity;
    uint64_t wait_ns;
    uint64_t max_age_ns;
    shunt_overflow overflow;
    uint32_t reserved;
    shunt_mbox *redirect;
    shunt_forward_fn transform;
    shunt_key_fn key;
    void *user;
    shunt_destroy_fn destroy;
} shunt_limit;
typedef struct shunt_mbox_options {
    size_t struct_size;
    const char *name;
    uint32_t kind;
    uint32_t reserved;
} shunt_mbox_options;
typedef struct shunt_mbox_table {
    size_t struct_size;
    shunt_forward_fn deliver;
    shunt_subscribers_fn on_subscribers;
    shunt_destroy_fn destroy;
} shunt_mbox_table;
typedef struct shunt_binding_options {
    size_t struct_size;
    shunt_filter_fn filter;
    shunt_forward_fn transform;
    void *user;
    shunt_destroy_fn destroy;
} shunt_binding_options;
typedef struct shunt_mchain_options {
    size_t struct_size;
    const char *name;
    const shunt_limit *limit;
    uint32_t flags;
    uint32_t reserved;
    shunt_callback_fn on_not_empty;
    shunt_callback_fn on_empty;
    void *user;
    shunt_destroy_fn destroy;
} shunt_mchain_options;
typedef struct shunt_select_result {
    uint64_t extracted;
    uint64_t handled;
    uint64_t sent;
    uint64_t closed;
} shunt_select_result;
typedef struct shunt_coop_options {
    size_t struct_size;
    const char *name;
    shunt_coop *parent;
    shunt_dispatcher *dispatcher;
    shunt_reaction reaction;
    uint32_t reserved;
} shunt_coop_options;
typedef struct shunt_restart_options {
    size_t struct_size;
    uint64_t max_restarts;
    uint64_t backoff_ns;
    uint64_t max_backoff_ns;
    uint64_t reset_after_ns;
} shunt_restart_options;
typedef struct shunt_agent_options {
    size_t struct_size;
    const char *name;
    shunt_dispatcher *dispatcher;
    uint32_t priority;
    uint32_t reserved;
    shunt_callback_fn on_start;
    shunt_callback_fn on_finish;
    void *user;
    shunt_destroy_fn destroy;
} shunt_agent_options;
typedef struct shunt_subscription {
    size_t struct_size;
    shunt_mbox *from;
    const shunt_type *type;
    shunt_state state;
    shunt_state next_state;
    uint32_t flags;
    uint32_t reserved;
    shunt_handler_fn handler;
    void *user;
    shunt_destroy_fn destroy;
} shunt_subscription;
typedef struct shunt_state_options {
    size_t struct_size;
    const char *name;
    shunt_state parent;
    uint32_t flags;
    uint32_t reserved;
    shunt_callback_fn on_enter;
    shunt_callback_fn on_exit;
    void *user;
    shunt_destroy_fn destroy;
} shunt_state_options;
typedef struct shunt_lane {
    size_t struct_size;
    const char *name;
    const shunt_type *const *types;
    size_t type_count;
    int32_t priority;
    uint32_t max_workers;
} shunt_lane;
typedef struct shunt_dispatcher_options {
    size_t struct_size;
    const char *name;
    uint32_t threads;
    uint32_t max_threads;
    uint32_t demands_per_turn;
    uint32_t flags;
    uint64_t idle_ns;
    const shunt_lane *const *lanes;
    size_t lane_count;
    const uint32_t *quotas;
    size_t stack_size;
    const uint32_t *cpus;
    size_t cpu_count;
    shunt_callback_fn on_thread_start;
    shunt_callback_fn on_thread_stop;
    void *user;
    shunt_destroy_fn destroy;
} shunt_dispatcher_options;
typedef struct shunt_dispatcher_table {
    size_t struct_size;
    shunt_push_fn push;
    shunt_bind_fn bind;
    shunt_bind_fn unbind;
    shunt_destroy_fn destroy;
} shunt_dispatcher_table;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

const char *shunt_version(void);
const char *shunt_strerror(shunt_status status);
size_t shunt_last_error(char *buf, size_t cap);
shunt_status shunt_fail(const char *text);
shunt_status shunt_type_register(const char *name, size_t size, size_t align, uint32_t flags, shunt_destroy_fn destroy, const shunt_type **out);
const shunt_type *shunt_type_find(const char *name);
const char *shunt_type_name(const shunt_type *type);
size_t shunt_type_size(const shunt_type *type);
shunt_status shunt_send(shunt_mbox *to, const shunt_type *type, const void *payload, size_t size);
shunt_status shunt_send_with(shunt_mbox *to, const shunt_type *type, const void *payload, size_t size, const shunt_send_options *options);
shunt_status shunt_send_batch(shunt_mbox *to, const shunt_type *type, const void *payloads, size_t size, size_t count, size_t *sent);
shunt_status shunt_message_create(const shunt_type *type, const void *payload, size_t size, shunt_message **out);
shunt_status shunt_message_construct(const shunt_type *type, shunt_construct_fn construct, void *user, shunt_message **out);
shunt_status shunt_message_take(shunt_message *message, shunt_message **out);
shunt_status shunt_message_share(shunt_message *message);
bool shunt_message_is_shared(const shunt_message *message);
const shunt_type *shunt_message_type(const shunt_message *message);
const void *shunt_message_payload(const shunt_message *message);
void *shunt_message_payload_mut(shunt_message *message);
uint64_t shunt_message_missed_ticks(const shunt_message *message);
shunt_status shunt_message_send(shunt_mbox *to, shunt_message *message, const shunt_send_options *options);
shunt_status shunt_timer_start(shunt_mbox *to, shunt_message *message, uint64_t delay_ns, uint64_t period_ns, shunt_timer **out);
void shunt_timer_cancel(shunt_timer *timer);
bool shunt_timer_is_active(const shunt_timer *timer);
shunt_status shunt_ask(shunt_mbox *to, shunt_message *request, uint64_t timeout_ns, shunt_message **reply);
shunt_status shunt_agent_ask(shunt_agent *agent, shunt_mbox *to, shunt_message *request, uint64_t timeout_ns, shunt_reply_fn on_reply, void *user, shunt_destroy_fn destroy);
shunt_status shunt_message_reply(shunt_message *request, shunt_message *reply);
shunt_status shunt_env_create(const shunt_env_options *options, shunt_env **out);
shunt_status shunt_env_stop(shunt_env *env, uint32_t flags);
shunt_status shunt_env_wait(shunt_env *env, uint64_t timeout_ns);
shunt_status shunt_env_run(shunt_env *env);
uint64_t shunt_env_now(const shunt_env *env);
shunt_status shunt_env_advance(shunt_env *env, uint64_t duration_ns);
const char *shunt_drop_reason_name(shunt_drop_reason reason);
size_t shunt_event_format(const shunt_event *event, char *buf, size_t cap);
shunt_status shunt_env_on_dead_letter(shunt_env *env, shunt_event_fn hook, void *user, shunt_destroy_fn destroy);
shunt_status shunt_env_on_failure(shunt_env *env, shunt_event_fn hook, void *user, shunt_destroy_fn destroy);
shunt_status shunt_env_on_trace(shunt_env *env, shunt_event_fn hook, void *user, shunt_destroy_fn destroy);
shunt_status shunt_stop_guard_create(shunt_env *env, const char *name, shunt_callback_fn on_stop, void *user, shunt_destroy_fn destroy, shunt_stop_guard **out);
shunt_status shunt_env_set_timing(shunt_env *env, bool on);
shunt_status shunt_env_stats(shunt_env *env, shunt_stats **out);
size_t shunt_stats_count(const shunt_stats *stats);
const shunt_stats_row *shunt_stats_at(const shunt_stats *stats, size_t index);
const char *shunt_stats_prometheus(const shunt_stats *stats);
uint64_t shunt_stats_dropped(const shunt_stats *stats, size_t index, shunt_drop_reason reason);
shunt_status shunt_mbox_create(shunt_env *env, const shunt_mbox_options *options, shunt_mbox **out);
const char *shunt_mbox_name(const shunt_mbox *mbox);
shunt_status shunt_mbox_create_custom(shunt_env *env, const char *name, const shunt_mbox_table *table, void *user, shunt_mbox **out);
size_t shunt_mbox_subscribers(const shunt_mbox *mbox, const shunt_type *type);
shunt_status shunt_mbox_deliver(shunt_mbox *mbox, shunt_message *message, size_t index);
shunt_status shunt_binding_create(shunt_mbox *from, const shunt_type *type, shunt_mbox *to, const shunt_binding_options *options, shunt_binding **out);
shunt_status shunt_mchain_create(shunt_env *env, const shunt_mchain_options *options, shunt_mchain **out);
shunt_mbox *shunt_mchain_mbox(const shunt_mchain *mchain);
shunt_status shunt_mchain_close(shunt_mchain *mchain, uint32_t flags);
size_t shunt_mchain_size(const shunt_mchain *mchain);
bool shunt_mchain_is_closed(const shunt_mchain *mchain);
shunt_status shunt_mchain_descriptor(shunt_mchain *mchain, int *fd);
shunt_status shunt_mchain_receive(shunt_mchain *mchain, uint64_t timeout_ns, shunt_message **out);
shunt_status shunt_mchain_receive_batch(shunt_mchain *mchain, const shunt_type *type, void *payloads, size_t size, size_t capacity, uint64_t timeout_ns, size_t *received, shunt_message **other);
shunt_status shunt_select_create(uint32_t flags, shunt_select **out);
shunt_status shunt_select_on(shunt_select *select, shunt_mchain *mchain, const shunt_type *type, uint32_t flags, shunt_handler_fn handler, void *user, shunt_destroy_fn destroy);
shunt_status shunt_select_send(shunt_select *select, shunt_mchain *mchain, shunt_message *message, shunt_callback_fn on_sent, void *user, shunt_destroy_fn destroy);
shunt_status shunt_select_on_close(shunt_select *select, shunt_mchain *mchain, shunt_callback_fn on_close, void *user, shunt_destroy_fn destroy);
shunt_status shunt_select_stop_when(shunt_select *select, shunt_condition_fn condition, void *user, shunt_destroy_fn destroy);
shunt_status shunt_select_run(shunt_select *select, uint64_t count, uint64_t idle_ns, uint64_t total_ns, shunt_select_result *result);
shunt_status shunt_coop_create(shunt_env *env, const shunt_coop_options *options, shunt_coop **out);
shunt_status shunt_coop_register(shunt_coop *coop);
shunt_status shunt_coop_attach(shunt_coop *coop, shunt_callback_fn on_registered, shunt_coop_ended_fn on_ended, void *user, shunt_destroy_fn destroy);
shunt_status shunt_coop_deregister(shunt_coop *coop, uint32_t reason, uint32_t flags);
shunt_status shunt_coop_wait(shunt_coop *coop, uint64_t timeout_ns);
shunt_env *shunt_coop_env(const shunt_coop *coop);
shunt_status shunt_coop_supervise(shunt_env *env, const shunt_coop_options *options, const shunt_restart_options *restart, shunt_factory_fn factory, void *user, shunt_destroy_fn destroy, shunt_coop **out);
shunt_status shunt_agent_create(shunt_coop *coop, const shunt_agent_options *options, shunt_agent **out);
shunt_mbox *shunt_agent_mbox(const shunt_agent *agent);
shunt_coop *shunt_agent_coop(const shunt_agent *agent);
shunt_agent *shunt_agent_current(void);
uint32_t shunt_agent_priority(const shunt_agent *agent);
bool shunt_agent_is_stopping(const shunt_agent *agent);
shunt_status shunt_agent_sleep(shunt_agent *agent, uint64_t duration_ns);
shunt_status shunt_agent_on(shunt_agent *agent, const shunt_type *type, shunt_handler_fn handler, void *user);
shunt_status shunt_agent_subscribe(shunt_agent *agent, const shunt_subscription *subscription);
shunt_status shunt_agent_unsubscribe(shunt_agent *agent, shunt_mbox *from, const shunt_type *type, shunt_state state);
shunt_status shunt_agent_filter(shunt_agent *agent, shunt_mbox *from, const shunt_type *type, shunt_filter_fn filter, void *user, shunt_destroy_fn destroy);
shunt_status shunt_agent_limit(shunt_agent *agent, const shunt_type *type, const shunt_limit *limit);
shunt_status shunt_agent_default_limit(shunt_agent *agent, const shunt_limit *limit);
shunt_status shunt_state_create(shunt_agent *agent, const shunt_state_options *options, shunt_state *out);
shunt_status shunt_state_switch(shunt_agent *agent, shunt_state state);
shunt_status shunt_state_current(shunt_agent *agent, shunt_state *out);
shunt_status shunt_state_is_active(shunt_agent *agent, shunt_state state, bool *out);
shunt_status shunt_state_time_limit(shunt_agent *agent, shunt_state state, uint64_t limit_ns, shunt_state next);
shunt_status shunt_state_clear_history(shunt_agent *agent, shunt_state state);
shunt_status shunt_state_listen(shunt_agent *agent, shunt_state_fn listener, void *user, shunt_destroy_fn destroy);
shunt_status shunt_dispatcher_run(shunt_dispatcher *dispatcher, uint64_t duration_ns, size_t *ran);
shunt_status shunt_dispatcher_descriptor(shunt_dispatcher *dispatcher, int *fd);
shunt_status shunt_dispatcher_create_custom(shunt_env *env, const char *name, const shunt_dispatcher_table *table, void *user, shunt_dispatcher **out);
shunt_status shunt_demand_run(shunt_demand *demand);
uint32_t shunt_demand_kind(const shunt_demand *demand);
const shunt_type *shunt_demand_message_type(const shunt_demand *demand);
shunt_agent *shunt_demand_agent(const shunt_demand *demand);
uint32_t shunt_demand_priority(const shunt_demand *demand);
bool shunt_demand_is_thread_safe(const shunt_demand *demand);
const shunt_type *shunt_demand_type(void);
shunt_status shunt_dispatcher_create_one_thread(shunt_env *env, const shunt_dispatcher_options *options, shunt_dispatcher **out);
shunt_status shunt_dispatcher_create_active_object(shunt_env *env, const shunt_dispatcher_options *options, shunt_dispatcher **out);
shunt_status shunt_dispatcher_create_active_group(shunt_env *env, const shunt_dispatcher_options *options, shunt_dispatcher **out);
shunt_status shunt_dispatcher_create_thread_pool(shunt_env *env, const shunt_dispatcher_options *options, shunt_dispatcher **out);
shunt_status shunt_dispatcher_create_pool(shunt_env *env, const shunt_dispatcher_options *options, shunt_dispatcher **out);
shunt_status shunt_dispatcher_create_strict_priority(shunt_env *env, const shunt_dispatcher_options *options, shunt_dispatcher **out);
shunt_status shunt_dispatcher_create_round_robin_priority(shunt_env *env, const shunt_dispatcher_options *options, shunt_dispatcher **out);
shunt_status shunt_dispatcher_create_thread_per_priority(shunt_env *env, const shunt_dispatcher_options *options, shunt_dispatcher **out);
shunt_status shunt_dispatcher_create_host(shunt_env *env, const shunt_dispatcher_options *options, shunt_dispatcher **out);
shunt_env *shunt_env_retain(shunt_env *env);
shunt_mbox *shunt_mbox_retain(shunt_mbox *mbox);
shunt_mchain *shunt_mchain_retain(shunt_mchain *mchain);
shunt_agent *shunt_agent_retain(shunt_agent *agent);
shunt_coop *shunt_coop_retain(shunt_coop *coop);
shunt_dispatcher *shunt_dispatcher_retain(shunt_dispatcher *dispatcher);
shunt_timer *shunt_timer_retain(shunt_timer *timer);
void shunt_env_release(shunt_env *env);
void shunt_mbox_release(shunt_mbox *mbox);
void shunt_mchain_release(shunt_mchain *mchain);
void shunt_agent_release(shunt_agent *agent);
void shunt_coop_release(shunt_coop *coop);
void shunt_dispatcher_release(shunt_dispatcher *dispatcher);
void shunt_timer_release(shunt_timer *timer);
void shunt_message_release(shunt_message *message);
void shunt_select_release(shunt_select *select);
void shunt_binding_release(shunt_binding *binding);
void shunt_stop_guard_release(shunt_stop_guard *stop_guard);
void shunt_stats_release(shunt_stats *stats);
void shunt_demand_release(shunt_demand *demand);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SHUNT_H */
