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
 *   shunt_fail() can put into words. They must not throw or longjmp. SHUNT_CLOSED is no failure from a handler,
 *   hook or notification, so one can return the status of a call whose other side has stopped.
 * - **Threads.** Any thread may call any function, and none blocks. A call may run callbacks on its thread: a send
 *   runs filters and hooks, and a release the destructors of what it frees.
 * - **Statuses.** Any function that returns a status may return SHUNT_INVALID for a bad argument, SHUNT_TOO_LARGE past
 *   a SHUNT_MAX_ limit, SHUNT_FORKED for a handle from before fork(), and SHUNT_PANIC for a bug in the library.
 *   shunt_last_error() names the cause.
 * - **Options.** NULL or a zeroed field means the default. Set `struct_size` to the size of the struct, or leave it 0
 *   for the fields of version 0.1.
 * - **Growth.** Later versions may add statuses, kinds and reasons, and append fields to events and rows.
 * - **Times** are nanoseconds on the monotonic clock. SHUNT_NEVER and above mean never.
 */

#ifndef SHUNT_H
#define SHUNT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** The version of this header. */
#define SHUNT_VERSION "0.1.0"

/// This time, which is 2^62, and every longer one mean never.
#define SHUNT_NEVER 4611686018427387904

/// The most bytes in a payload: 1 GiB.
#define SHUNT_MAX_PAYLOAD 1073741824

/// The strictest alignment of a payload.
#define SHUNT_MAX_ALIGN 65536

/// The largest capacity of a limit, and length of a batch to send: 2^30.
#define SHUNT_MAX_CAPACITY 1073741824

/// The most threads in a pool.
#define SHUNT_MAX_THREADS 4096

/// The most bytes in a name, without its NUL.
#define SHUNT_MAX_NAME 1024

/// The most redirects, filters, bindings and custom mboxes that one send may pass. The next makes a dead letter.
#define SHUNT_MAX_HOPS 32

/// The deepest nesting of states.
#define SHUNT_MAX_STATE_DEPTH 16

/// The most lanes in a pool.
#define SHUNT_MAX_LANES 64

/// The highest priority of an agent. The lowest is 0.
#define SHUNT_MAX_PRIORITY 7

/// Type flag: a copy of a payload's bytes is as good as the original, so a small one needs no allocation. Without it a
/// payload keeps one address for life.
#define SHUNT_TYPE_RELOCATABLE 1

/// Type flag: the name is only a label. The type is always a new one, and shunt_type_find() does not find it.
#define SHUNT_TYPE_PRIVATE 2

/// Send flag: do not wait for room, even where a limit allows that.
#define SHUNT_SEND_NO_WAIT 1

/// Send flag: a broadcast or a periodic timer may make a mutable message shared, where it would otherwise refuse it.
#define SHUNT_SEND_MAY_SHARE 2

/// Send flag: a message that is shared, or that this send makes shared, stays in its handle to be sent again.
#define SHUNT_SEND_KEEP_SHARED 4

/// Environment flag, for tests: its clock is virtual, and it runs one handler at a time, only while the test's thread is in
/// shunt_env_advance() or another call that waits. Handlers run on that thread until one of them blocks.
#define SHUNT_ENV_VIRTUAL_TIME 1

/// Environment flag, with virtual time: handlers run on a second stack of the test's thread, so that a call returns on time
/// even if the first handler to block is still blocked. For C and C++, and not for languages that watch their stacks.
#define SHUNT_ENV_SECOND_STACK 2

/// Environment flag, with virtual time: no handler runs on the test's thread. It has the effect of SHUNT_ENV_SECOND_STACK, in
/// any language.
#define SHUNT_ENV_HELPER_THREADS 4

/// Flag of a stop, a deregistration or a close: the waiting messages become dead letters.
#define SHUNT_STOP_DISCARD 1

/// Event: a message has reached a queue. A later event says what became of it.
#define SHUNT_EVENT_OFFERED 0

/// Event: a message has reached its handler or reader.
#define SHUNT_EVENT_HANDLED 1

/// Event: a message has become a dead letter.
#define SHUNT_EVENT_DROPPED 2

/// Event: a send has failed, and the sender keeps the message.
#define SHUNT_EVENT_REFUSED 3

/// Event: a redirect, a binding or a custom mbox passes a message on.
#define SHUNT_EVENT_FORWARDED 4

/// Event: a filter has turned a message away.
#define SHUNT_EVENT_FILTERED 5

/// Event: an agent has entered a state.
#define SHUNT_EVENT_STATE_CHANGED 6

/// Event: a callback has failed.
#define SHUNT_EVENT_FAILED 7

/// Event: a handler has been running for longer than a threshold. Only the hook for that is told.
#define SHUNT_EVENT_SLOW_HANDLER 8

/// The number of reasons in this version. A later library may report more, so check before indexing by one.
#define SHUNT_DROP_REASONS 18

/// Row kind: the whole environment. This is the first row.
#define SHUNT_STATS_ENV 0

/// Row kind: a dispatcher, with all its agents.
#define SHUNT_STATS_DISPATCHER 1

/// Row kind: a lane of a pool.
#define SHUNT_STATS_LANE 2

/// Row kind: an mchain.
#define SHUNT_STATS_MCHAIN 3

/// Row kind: an agent that has a name.
#define SHUNT_STATS_AGENT 4

/// The events that a timeline keeps by default.
#define SHUNT_TIMELINE_DEFAULT_EVENTS 131072

/// The most events that a timeline can keep.
#define SHUNT_TIMELINE_MAX_EVENTS 1073741824

/// Mbox kind: every subscriber gets the message, which is shared.
#define SHUNT_MBOX_BROADCAST 0

/// Mbox kind: one subscriber gets the message, each in turn.
#define SHUNT_MBOX_ROUND_ROBIN 1

/// Mbox kind: a broadcast that gives a new subscriber the last message of its type at once.
#define SHUNT_MBOX_RETAINED 2

/// Mbox kind: each type has at most one subscriber.
#define SHUNT_MBOX_UNIQUE 3

/// The index for shunt_mbox_deliver() that stands for every subscriber.
#define SHUNT_ALL_SUBSCRIBERS 4294967295

/// A descriptor can be read from, has an error or has been hung up.
#define SHUNT_FD_READABLE 1

/// A descriptor can be written to, has an error or has been hung up.
#define SHUNT_FD_WRITABLE 2

/// Mchain flag: allocate room for the limit's whole capacity at once.
#define SHUNT_MCHAIN_PREALLOCATE 1

/// Select flag: serve the chain that was added first among those that are ready, and not each in turn.
#define SHUNT_SELECT_IN_ORDER 1

/// End reason: it was deregistered.
#define SHUNT_END_NORMAL 0

/// End reason: the environment stopped.
#define SHUNT_END_SHUTDOWN 1

/// End reason: its parent was deregistered.
#define SHUNT_END_PARENT 2

/// End reason: a callback failed.
#define SHUNT_END_FAILURE 3

/// This and every higher end reason are yours to give a meaning.
#define SHUNT_END_USER 4096

/// Handler flag: it may run beside the agent's other thread-safe handlers, and so may not change the agent.
#define SHUNT_HANDLER_THREAD_SAFE 1

/// Handler flag: it may write to the payload or move parts out. A shared message never reaches it.
#define SHUNT_HANDLER_MUTABLE 2

/// Handler flag: after the handler, the agent switches to `next_state`.
#define SHUNT_HANDLER_SWITCH 4

/// Handler flag, with no handler: the agent switches to `next_state`, and looks the message up there.
#define SHUNT_HANDLER_TRANSFER 8

/// State flag: entering its parent leads here.
#define SHUNT_STATE_INITIAL 1

/// State flag: entering it again returns to its direct substate that was last active.
#define SHUNT_STATE_SHALLOW_HISTORY 2

/// State flag: entering it again returns to the innermost substate that was last active.
#define SHUNT_STATE_DEEP_HISTORY 4

/// The most child tasks inside one another.
#define SHUNT_MAX_TASK_DEPTH 200

/// Dispatcher flag: the agents of a coop share one mailbox, so that they run one at a time and in order. Active
/// objects and a thread per priority refuse it.
#define SHUNT_DISPATCHER_COOP_FIFO 1

/// Dispatcher flag: messages run in the order in which they were queued, across all its agents and coops. Only one
/// thread, an active group and a host dispatcher take it.
#define SHUNT_DISPATCHER_FIFO 2

/// Demand kind: it handles a message.
#define SHUNT_DEMAND_MESSAGE 0

/// Demand kind: it starts the agent. Discarding it fails the coop.
#define SHUNT_DEMAND_START 1

/// Demand kind: it finishes the agent. Discarding it skips only the handler.
#define SHUNT_DEMAND_FINISH 2

/// Demand kind: a reply, a state's time limit, the end of a batch, a task's step, or a turn at reading an mchain.
#define SHUNT_DEMAND_INTERNAL 3

/// Exploration flag: other handlers may also run in the middle of one, just before each of its sends. No handler may then
/// send while it holds a lock that another takes.
#define SHUNT_EXPLORE_PREEMPT 1

/// Connection flag: return at once, and keep trying to make the first connection.
#define SHUNT_NATS_IN_BACKGROUND 1

/// Connection flag: do not reconnect to the other servers that a cluster names.
#define SHUNT_NATS_ONLY_GIVEN_SERVERS 2

/// Connection event: there is a connection, for the first time or again. The text is the server's name.
#define SHUNT_NATS_CONNECTED 0

/// Connection event: the connection has broken.
#define SHUNT_NATS_DISCONNECTED 1

/// Connection event: an attempt to connect has failed, or the server has complained. A repeat is not sent.
#define SHUNT_NATS_ERROR 2

/// Subject and import flag, for peers that know nothing of Shunt: send no header, and take what comes without one for
/// the only type.
#define SHUNT_NATS_BARE 1

/// Subject flag: messages of one type that wait next to each other may go as one. None is held back for that.
#define SHUNT_NATS_PACKED 2

/// Subject flag: keep each message, and publish it again, until a durable queue has stored it. A request is answered
/// then, with a shunt_nats_stored.
#define SHUNT_NATS_DURABLE 4

/// Handlers, limits and states behind one mailbox.
///
/// One thread at a time may change an agent's handlers, filters, limits and states, or ask for its state, while its
/// coop is a draft. After that only its own start, finish and exclusive handlers may; any other caller gets
/// SHUNT_WRONG_CONTEXT, or SHUNT_CLOSED once the agent has ended.
typedef struct shunt_agent shunt_agent;

/// A standing order to pass one type on from one mbox to another.
typedef struct shunt_binding shunt_binding;

/// Agents that are registered and deregistered together. It is a draft until it is registered.
typedef struct shunt_coop shunt_coop;

/// The right to run one handler of one agent, once. The library releases it only when that is safe, so its holder may
/// run it on any thread, in any order, at any time.
typedef struct shunt_demand shunt_demand;

/// Decides where the demands of its agents wait, and on which thread they run.
typedef struct shunt_dispatcher shunt_dispatcher;

/// What an environment's agents were doing at one moment. Any number of threads may read it.
typedef struct shunt_dump shunt_dump;

/// One independent runtime. A process may hold any number.
typedef struct shunt_env shunt_env;

/// Sends a message while a descriptor is ready. Releasing its last handle cancels it.
typedef struct shunt_fd_watch shunt_fd_watch;

/// Anything that can be sent to: an agent, an mchain, or an mbox with subscribers.
typedef struct shunt_mbox shunt_mbox;

/// A queue that is sent to like any mbox, and that any number of threads read. It closes, keeping its content, when its
/// environment has ended.
typedef struct shunt_mchain shunt_mchain;

/// Holds one message, or none once that has been sent or taken. One thread at a time may use a handle. A message is
/// mutable, with one owner, until it is made shared and read-only.
///
/// A handle that a callback borrows differs in two ways. It keeps a shared message however often that is sent. And it
/// keeps the payload alive until the callback returns, though whoever owns a mutable message next may change it.
typedef struct shunt_message shunt_message;

/// A connection to a NATS server or cluster, with one thread. It reconnects by itself. It flushes and closes when its
/// environment ends, or once its handles, subjects and imports are released and its messages are gone.
typedef struct shunt_nats shunt_nats;

/// Where an encoder writes. It is borrowed for the encoder's call.
typedef struct shunt_nats_bytes shunt_nats_bytes;

/// Brings the messages of a subject or a durable queue to an mbox, until it is released, the mbox closes, or the
/// environment begins to stop.
typedef struct shunt_nats_import shunt_nats_import;

/// An HTTP server with one thread that shows an environment, until it is released or that has ended.
typedef struct shunt_page shunt_page;

/// Cases on mchains, prepared once and run any number of times. It retains its chains. While it runs, any other call on
/// it returns SHUNT_WRONG_CONTEXT.
typedef struct shunt_select shunt_select;

/// A snapshot of the counters, which add up exactly at rest. Any number of threads may read it.
typedef struct shunt_stats shunt_stats;

/// Holds a stop back until it is released.
typedef struct shunt_stop_guard shunt_stop_guard;

/// What an agent does across waits that hold no thread. It is a series of steps, each of which runs as an exclusive
/// handler. It ends when it has no wait and no child left. A cancel, a failure, a restart or a stop unwinds it: its
/// waits end with no step, and their user data and then its own is destroyed.
typedef struct shunt_task shunt_task;

/// A timer. Releasing its last handle cancels it.
typedef struct shunt_timer shunt_timer;

/// A type of message. It lasts for the process, and equal types have equal pointers.
typedef struct shunt_type shunt_type;

/// SHUNT_OK or the reason for a failure. Later versions may add reasons.
typedef int32_t shunt_status;

/// Destroys user data, or a payload in place.
typedef void (*shunt_destroy_fn)(void *user);

/// Builds a payload at `payload`. If it fails, nothing is there to destroy.
typedef shunt_status (*shunt_construct_fn)(void *user, void *payload);

/// How to send.
typedef struct shunt_send_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Delivers it this much later. That cannot be cancelled, and a refusal then is a dead letter.
    uint64_t delay_ns;
    /// It becomes a dead letter if it waits longer than this in its queue. The default is never.
    uint64_t max_age_ns;
    /// SHUNT_SEND_ flags.
    uint32_t flags;
    /// Must be 0.
    uint32_t reserved;
} shunt_send_options;

/// Hears the outcome of a request, and returns as a handler does. With SHUNT_OK it borrows the reply; otherwise both
/// pointers are NULL.
typedef shunt_status (*shunt_reply_fn)(void *user,
                                       shunt_status outcome,
                                       const void *payload,
                                       struct shunt_message *reply);

/// What follows when a callback fails: a SHUNT_REACTION_ value. The failure is reported in any case.
typedef uint32_t shunt_reaction;

/// How to make an environment.
typedef struct shunt_env_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// SHUNT_ENV_ flags.
    uint32_t flags;
    /// The reaction that its coops inherit.
    shunt_reaction reaction;
    /// The most threads that run blocking functions, up to 4096. The default is 512.
    size_t max_blocking_threads;
} shunt_env_options;

/// Why a message became a dead letter: a SHUNT_DROP_ value.
typedef uint32_t shunt_drop_reason;

/// Something that happened in an environment. It and all that it points to are borrowed for the hook's call.
typedef struct shunt_event {
    /// A SHUNT_EVENT_ value.
    uint32_t kind;
    /// The reason for a dead letter.
    shunt_drop_reason reason;
    /// The message's type, or NULL.
    const struct shunt_type *type;
    /// The message, or NULL.
    const struct shunt_message *message;
    /// Where it happened, or NULL, as for an mchain that is being destroyed.
    const struct shunt_mbox *receiver;
    /// The receiver's name, or "".
    const char *receiver_name;
    /// The text of a failure, the name of the agent's state, what a slow handler is doing, why the network has
    /// dropped a message, or "".
    const char *detail;
} shunt_event;

/// Is told of an event on the thread where it happens, so on several at once.
typedef shunt_status (*shunt_event_fn)(void *user, const struct shunt_event *event);

/// A callback with nothing to tell but that it is called.
typedef shunt_status (*shunt_callback_fn)(void *user);

/// The counters of one thing. Times are 0 unless shunt_env_set_timing() is on.
typedef struct shunt_stats_row {
    /// A SHUNT_STATS_ value.
    uint32_t kind;
    /// Is 0.
    uint32_t reserved;
    /// Its name, or "".
    const char *name;
    /// The dispatcher of a lane or an agent, or "".
    const char *dispatcher;
    /// The sum of the next five.
    uint64_t offered;
    /// Messages that reached a handler or a reader.
    uint64_t handled;
    /// Dead letters.
    uint64_t dropped;
    /// Sends that failed, and left the message with its sender.
    uint64_t refused;
    /// Messages passed on to another mbox.
    uint64_t forwarded;
    /// Messages in the queue.
    uint64_t waiting;
    /// The most that have waited in one queue.
    uint64_t high_water;
    /// The threads of a built-in dispatcher.
    uint64_t workers;
    /// Those that are running a demand.
    uint64_t busy_workers;
    /// The most threads that it has had.
    uint64_t peak_workers;
    /// The median time in the queue.
    uint64_t wait_p50_ns;
    /// The 99th percentile of the time in the queue.
    uint64_t wait_p99_ns;
    /// The longest time in the queue.
    uint64_t wait_max_ns;
    /// The median time in the handler.
    uint64_t run_p50_ns;
    /// The 99th percentile of the time in the handler.
    uint64_t run_p99_ns;
    /// The longest time in the handler.
    uint64_t run_max_ns;
} shunt_stats_row;

/// How to make an mbox.
typedef struct shunt_mbox_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// The same name gives the same mbox, for as long as anything refers to it.
    const char *name;
    /// A SHUNT_MBOX_ value.
    uint32_t kind;
    /// Must be 0.
    uint32_t reserved;
} shunt_mbox_options;

/// Sends the borrowed message, something made of it, or nothing, usually to `to`. Runs on the senders' threads, also
/// several at once.
typedef shunt_status (*shunt_forward_fn)(void *user,
                                         const void *payload,
                                         struct shunt_message *message,
                                         struct shunt_mbox *to);

/// Is told how many subscribers a type has, after that has changed.
typedef shunt_status (*shunt_subscribers_fn)(void *user, const struct shunt_type *type, size_t count);

/// The callbacks of a custom mbox.
typedef struct shunt_mbox_table {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Required. Gets each message, with the mbox itself as `to`. Its failure is the send's, if it left the message.
    shunt_forward_fn deliver;
    /// Hears of subscriptions.
    shunt_subscribers_fn on_subscribers;
    /// Destroys the user data.
    shunt_destroy_fn destroy;
} shunt_mbox_table;

/// Sets `*pass` to whether the message may pass. Runs on the senders' threads, also several at once.
typedef shunt_status (*shunt_filter_fn)(void *user, const void *payload, bool *pass);

/// How to make a binding.
typedef struct shunt_binding_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Chooses the messages to pass on.
    shunt_filter_fn filter;
    /// Does the sending, if set.
    shunt_forward_fn transform;
    /// For `filter` and `transform`.
    void *user;
    /// Destroys `user`.
    shunt_destroy_fn destroy;
} shunt_binding_options;

/// What becomes of a message that finds no room: a SHUNT_OVERFLOW_ value.
typedef uint32_t shunt_overflow;

/// Sets `*key` to the message's key. Runs on the senders' threads, also several at once.
typedef shunt_status (*shunt_key_fn)(void *user, const void *payload, uint64_t *key);

/// Bounds an mchain or a mailbox: a capacity, an optional wait for room, then one reaction.
typedef struct shunt_limit {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// How many messages may wait. At least 1.
    size_t capacity;
    /// How long a sender waits for room before `overflow` applies. Timers never wait.
    uint64_t wait_ns;
    /// A message that has waited longer becomes a dead letter. The default is never.
    uint64_t max_age_ns;
    /// The reaction.
    shunt_overflow overflow;
    /// Must be 0.
    uint32_t reserved;
    /// The destination of SHUNT_OVERFLOW_REDIRECT. The limit retains it.
    struct shunt_mbox *redirect;
    /// Does the sending for SHUNT_OVERFLOW_REDIRECT, if set.
    shunt_forward_fn transform;
    /// For mailboxes only: a message takes the place in the queue of the waiting one that has its type and key.
    shunt_key_fn key;
    /// For `transform` and `key`.
    void *user;
    /// Destroys `user`.
    shunt_destroy_fn destroy;
} shunt_limit;

/// How to make an mchain.
typedef struct shunt_mchain_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Its name in statistics and traces.
    const char *name;
    /// Bounds it. The default is unbounded.
    const struct shunt_limit *limit;
    /// SHUNT_MCHAIN_ flags.
    uint32_t flags;
    /// Must be 0.
    uint32_t reserved;
    /// Is called on the sender's thread when the chain stops being empty.
    shunt_callback_fn on_not_empty;
    /// Is called on the reader's thread when the chain becomes empty.
    shunt_callback_fn on_empty;
    /// For the two notificators.
    void *user;
    /// Destroys `user`.
    shunt_destroy_fn destroy;
    /// How long a receive or a select that finds the chain empty polls before it sleeps, which spares the next message
    /// a wake-up. The default is a few microseconds, and none while messages only trickle in.
    uint64_t spin_ns;
} shunt_mchain_options;

/// Handles a message, which it borrows: it may send, take or answer it, but not release it. `payload` is NULL for a
/// signal, and otherwise lasts until this returns. Once a mutable message has been sent or taken, do not write to
/// `payload`, and read it only if the next owner does not change it.
typedef shunt_status (*shunt_handler_fn)(void *user, const void *payload, struct shunt_message *message);

/// Sets `*stop` to whether the run should end.
typedef shunt_status (*shunt_condition_fn)(void *user, bool *stop);

/// What one run did.
typedef struct shunt_select_result {
    /// Messages taken from the chains. Those with no handler became dead letters.
    uint64_t extracted;
    /// Messages that reached a handler.
    uint64_t handled;
    /// Send cases that succeeded.
    uint64_t sent;
    /// Chains that were found closed.
    uint64_t closed;
} shunt_select_result;

/// How to make a coop.
typedef struct shunt_coop_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Its name in reports of failures.
    const char *name;
    /// Makes it a child, which is deregistered with its parent and ends before it.
    struct shunt_coop *parent;
    /// For agents that name none. The default is the environment's one thread.
    struct shunt_dispatcher *dispatcher;
    /// What follows when one of its callbacks fails.
    shunt_reaction reaction;
    /// Must be 0.
    uint32_t reserved;
} shunt_coop_options;

/// Is told why a coop ended: a SHUNT_END_ value.
typedef shunt_status (*shunt_coop_ended_fn)(void *user, uint32_t reason);

/// How often and how soon a supervisor restarts.
typedef struct shunt_restart_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// After this many restarts the failure goes to the parent. The default is 3, and UINT64_MAX is no limit.
    uint64_t max_restarts;
    /// The first pause, which then doubles. The default is 10 ms.
    uint64_t backoff_ns;
    /// The longest pause. The default is 10 s.
    uint64_t max_backoff_ns;
    /// Running this long without a failure clears the count. The default is 60 s.
    uint64_t reset_after_ns;
    /// Up to this share of each pause, from 0 to 1, is left out at random, so that coops that fail together do not
    /// restart together. In virtual time the numbers follow from the seed.
    double jitter;
} shunt_restart_options;

/// Adds agents to a borrowed draft, which is then registered.
typedef shunt_status (*shunt_factory_fn)(void *user, struct shunt_coop *draft);

/// How to make an agent.
typedef struct shunt_agent_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Its name in traces. An agent with a name has a row of statistics.
    const char *name;
    /// The default is its coop's.
    struct shunt_dispatcher *dispatcher;
    /// From 0 up to SHUNT_MAX_PRIORITY, for the dispatchers that heed one.
    uint32_t priority;
    /// What follows when one of its callbacks fails. The default is its coop's reaction.
    shunt_reaction reaction;
    /// Runs alone, before any other handler. SHUNT_CLOSED is a failure here, unless the agent is stopping: then it only
    /// deactivates the agent.
    shunt_callback_fn on_start;
    /// Runs alone, after every other handler.
    shunt_callback_fn on_finish;
    /// For `on_start` and `on_finish`. It is destroyed after the agent's handlers, so they may use it too.
    void *user;
    /// Destroys `user`.
    shunt_destroy_fn destroy;
} shunt_agent_options;

/// One state of one agent. The functions on states change the agent, unless they say otherwise.
typedef uint64_t shunt_state;

/// A handler for one mbox, type and state.
typedef struct shunt_subscription {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// The default is the agent's direct mbox. An mchain gives each message to the first free agent that subscribes.
    struct shunt_mbox *from;
    /// With NULL, and no `from`, it gets every message that no other handler takes.
    const struct shunt_type *type;
    /// It applies in this state and in substates with no handler of their own, or as a fallback with SHUNT_STATE_ANY.
    shunt_state state;
    /// For SHUNT_HANDLER_SWITCH and SHUNT_HANDLER_TRANSFER.
    shunt_state next_state;
    /// SHUNT_HANDLER_ flags.
    uint32_t flags;
    /// Must be 0.
    uint32_t reserved;
    /// With NULL the message is only consumed, which hides it from the parent state.
    shunt_handler_fn handler;
    /// For `handler`.
    void *user;
    /// Destroys `user`.
    shunt_destroy_fn destroy;
} shunt_subscription;

/// Handles `count` messages of one type, at least one, in order. It borrows each as a shunt_handler_fn does.
typedef shunt_status (*shunt_batch_fn)(void *user,
                                       const void *const *payloads,
                                       struct shunt_message *const *messages,
                                       size_t count);

/// How to make a state.
typedef struct shunt_state_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Its name in traces.
    const char *name;
    /// Makes it a substate, which inherits its parent's handlers.
    shunt_state parent;
    /// SHUNT_STATE_INITIAL, and one kind of history.
    uint32_t flags;
    /// Must be 0.
    uint32_t reserved;
    /// Runs on entering it, after its parent's.
    shunt_callback_fn on_enter;
    /// Runs on leaving it, before its parent's, and when the agent has finished.
    shunt_callback_fn on_exit;
    /// For the two hooks.
    void *user;
    /// Destroys `user`.
    shunt_destroy_fn destroy;
} shunt_state_options;

/// Is told the state that an agent has switched to.
typedef shunt_status (*shunt_state_fn)(void *user, shunt_state state, const char *name);

/// How a task relates to its agent's other work: one of the SHUNT_TASK_ values.
typedef uint32_t shunt_task_kind;

/// How to make a task.
typedef struct shunt_task_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// The default is SHUNT_TASK_FREE.
    shunt_task_kind kind;
    /// For SHUNT_TASK_CHILD: which children it is awaited and cancelled with. The C++ header keeps UINT32_MAX for itself.
    uint32_t group;
    /// For SHUNT_TASK_IN_STATE: a state that is active.
    shunt_state state;
    /// A message for the task to keep, such as its handler's, or NULL. It is taken as by shunt_message_take().
    struct shunt_message *message;
    /// The first step. It gets the kept message, or NULL twice, and may use both pointers until `user` is destroyed.
    shunt_handler_fn start;
    /// For `start`. It is destroyed when the task ends, however that comes about.
    void *user;
    /// Destroys `user`.
    shunt_destroy_fn destroy;
} shunt_task_options;

/// The step that follows a wait, which each shunt_await_ function takes.
///
/// Those functions never block, and are for the agent's own exclusive code and its draft; elsewhere they return
/// SHUNT_WRONG_CONTEXT, and SHUNT_CLOSED once the agent is finishing. In a step of a task the wait is that task's.
/// Otherwise it makes a SHUNT_TASK_FREE task of its own. They take `user` over even if they fail.
typedef struct shunt_continuation {
    /// Runs once, as an exclusive handler and never during the call that began the wait, unless the task is unwound
    /// first. It returns as a handler does, but if a spawned task passes on the SHUNT_CLOSED of a request outside a stop,
    /// that is a failure. `outcome` is SHUNT_TIMEOUT if the time has run out, and shunt_last_error() has the cause of
    /// any failure. It borrows `message`, which is NULL unless the wait says otherwise.
    shunt_status (*resume)(void *user, shunt_status outcome, const void *payload, struct shunt_message *message);
    /// For `resume`.
    void *user;
    /// Destroys `user`, after `resume` or in its place.
    shunt_destroy_fn destroy;
} shunt_continuation;

/// Message types that share a priority and a cap on workers in a pool.
typedef struct shunt_lane {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Its name in statistics. The lane "default" takes what no lane lists, and exists in any case.
    const char *name;
    /// Its types.
    const struct shunt_type *const *types;
    /// The length of `types`, at most 65,536.
    size_t type_count;
    /// Higher goes first, but no lane starves.
    int32_t priority;
    /// The most workers that it may occupy. The default is all.
    uint32_t max_workers;
} shunt_lane;

/// How to make a built-in dispatcher.
typedef struct shunt_dispatcher_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Names it in statistics, and its threads.
    const char *name;
    /// The size of a pool, by default the number of processors. Other kinds refuse more than 1.
    uint32_t threads;
    /// Lets a pool grow to this size while demands wait and its handlers are blocked.
    uint32_t max_threads;
    /// How many of one agent's messages run before another's turn. The default is 16, or on a pool as many as take 10
    /// microseconds. Any turn ends after a millisecond.
    uint32_t demands_per_turn;
    /// SHUNT_DISPATCHER_ flags.
    uint32_t flags;
    /// A worker above `threads` retires after this long with no work. The default is 5 s.
    uint64_t idle_ns;
    /// The lanes of a pool.
    const struct shunt_lane *const *lanes;
    /// The length of `lanes`.
    size_t lane_count;
    /// For round robin: SHUNT_MAX_PRIORITY + 1 quotas, from priority 0 up. The default of each is `demands_per_turn`.
    const uint32_t *quotas;
    /// The stack of each thread, in bytes: raised to 256 KiB, and at most 1 GiB. The default is 8 MiB.
    size_t stack_size;
    /// Keeps the threads on these processors. Linux only.
    const uint32_t *cpus;
    /// The length of `cpus`.
    size_t cpu_count;
    /// Runs on each thread as it starts.
    shunt_callback_fn on_thread_start;
    /// Runs on each thread as it ends.
    shunt_callback_fn on_thread_stop;
    /// For the two hooks.
    void *user;
    /// Destroys `user`.
    shunt_destroy_fn destroy;
    /// How long a thread with no work polls before it sleeps, which spares the next message a wake-up. The default is
    /// a few microseconds, and none while work only trickles in.
    uint64_t spin_ns;
} shunt_dispatcher_options;

/// Takes a demand over, whatever it returns. Runs on any thread, also on several at once.
typedef shunt_status (*shunt_push_fn)(void *user, struct shunt_demand *demand);

/// Is told of a borrowed agent.
typedef shunt_status (*shunt_bind_fn)(void *user, struct shunt_agent *agent);

/// The callbacks of a custom dispatcher.
typedef struct shunt_dispatcher_table {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Required. It may queue the demand, run it on the spot, or discard it.
    shunt_push_fn push;
    /// Is called as an agent is registered. A failure refuses its whole coop.
    shunt_bind_fn bind;
    /// Is called when a bound agent has ended, or its coop was refused.
    shunt_bind_fn unbind;
    /// Destroys the user data. It never runs inside one of this dispatcher's demands, so it can join its threads.
    shunt_destroy_fn destroy;
} shunt_dispatcher_table;

/// One run of a test. It makes its environments in virtual time, and ends them before it returns.
typedef shunt_status (*shunt_test_fn)(void *user, uint64_t seed);

/// Which orders to explore.
typedef struct shunt_explore_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Seed 0 is the order that an environment has outside an exploration.
    uint64_t first_seed;
    /// How many seeds to try. The default is 1000.
    uint64_t seeds;
    /// SHUNT_EXPLORE_ flags.
    uint32_t flags;
    /// Must be 0.
    uint32_t reserved;
} shunt_explore_options;

/// How to connect. Give at most one of a token, a user with a password, and a credentials file.
typedef struct shunt_nats_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Its name in statistics and for the server. The default is "nats".
    const char *name;
    /// Bounds its outbox, where messages wait to be written. The default is 16384, with a wait of `timeout_ns`.
    const struct shunt_limit *limit;
    /// Is sent a shunt_nats_event for each change. The connection retains it.
    struct shunt_mbox *events;
    /// How long the server may take to answer. The default is 5 s, and the most is an hour.
    uint64_t timeout_ns;
    /// SHUNT_NATS_IN_BACKGROUND and SHUNT_NATS_ONLY_GIVEN_SERVERS.
    uint32_t flags;
    /// Must be 0.
    uint32_t reserved;
    /// A token.
    const char *token;
    /// A user's name.
    const char *username;
    /// That user's password.
    const char *password;
    /// The path of a file with a user's JWT and seed.
    const char *credentials_file;
    /// The path of the PEM certificates to trust in place of the system's. It makes TLS required, as `tls://` does.
    const char *ca_file;
    /// The path of the PEM certificate to show to the server. It makes TLS required.
    const char *certificate_file;
    /// The path of that certificate's PEM key.
    const char *key_file;
} shunt_nats_options;

/// Writes a payload with shunt_nats_append(). Runs on the threads that send and reply, also several at once.
typedef shunt_status (*shunt_encode_fn)(void *user, const void *payload, struct shunt_nats_bytes *out);

/// Builds a payload at `payload` from bytes that nobody has checked, and that do not end with a NUL. If it fails, nothing
/// is there to destroy, and the bytes become a dead letter. Runs on the connection's thread, and should not block.
typedef shunt_status (*shunt_decode_fn)(void *user, const void *bytes, size_t size, void *payload);

/// How to send to a subject.
typedef struct shunt_nats_subject_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// The only types that a reply may have. Any other fails the request with SHUNT_NETWORK.
    const struct shunt_type *const *reply_types;
    /// How many there are.
    size_t reply_type_count;
    /// SHUNT_NATS_PACKED, or any of SHUNT_NATS_BARE and SHUNT_NATS_DURABLE.
    uint32_t flags;
    /// Must be 0.
    uint32_t reserved;
} shunt_nats_subject_options;

/// How to make a durable queue.
typedef struct shunt_nats_queue_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// The subject whose messages it stores, which may have wildcards. The default is the queue's name.
    const char *subject;
    /// How many servers keep a copy. The default is 1, and the most is 5.
    size_t replicas;
    /// It refuses a message while it holds this many. The default is no limit.
    uint64_t max_messages;
    /// It refuses a message while it holds this many bytes. The default is no limit.
    uint64_t max_bytes;
} shunt_nats_queue_options;

/// How to import.
typedef struct shunt_nats_import_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// Each message goes to only one of the imports in a group. The default is none for a subject, and "shunt" for a
    /// queue, where it is the name of the JetStream consumer.
    const char *group;
    /// How many of its messages may exist in this process at once. The default is 65536 for a subject, where more are
    /// dead letters, and 64 for a queue, where more are not pulled.
    size_t capacity;
    /// The same in bytes. The default is 64 MiB.
    size_t max_bytes;
    /// SHUNT_NATS_BARE.
    uint32_t flags;
    /// For a queue: how often a message is delivered at most. The default is 10, or what the group has.
    uint32_t max_deliveries;
    /// For a queue: how long after its importer's death a message comes again. The default is 30 s, or what the group has.
    uint64_t ack_wait_ns;
    /// For a queue: how long after a failure a message comes again. The default is 1 s.
    uint64_t retry_delay_ns;
} shunt_nats_import_options;

/// Where to serve the live page.
typedef struct shunt_page_options {
    /// The size of this struct, or 0.
    size_t struct_size;
    /// The IPv4 or IPv6 address to listen on. The default is 127.0.0.1. Whoever can reach it can read the page.
    const char *address;
    /// The host names that it answers to, with commas between them, besides `localhost` and numeric addresses.
    const char *hosts;
    /// The default is any free one.
    uint32_t port;
    /// Must be 0.
    uint32_t reserved;
} shunt_page_options;

/// The payload of the message that tells a watcher of a coop's end. It owns nothing, and may be copied and sent on.
typedef struct shunt_coop_end {
    /// The coop. Only compare it with a handle that you still hold.
    const struct shunt_coop *coop;
    /// What was given to shunt_agent_watch().
    uint64_t tag;
    /// A SHUNT_END_ value. It is SHUNT_END_FAILURE for any coop that has failed, even if it was ending already.
    uint32_t reason;
    /// Is 0.
    uint32_t reserved;
    /// The coop's name, or "". A longer one is cut short.
    char name[128];
    /// The text of its first failure, or "". A longer one is cut short.
    char failure[1024];
} shunt_coop_end;

/// The payload of the message that tells of a change in a connection. It owns nothing.
typedef struct shunt_nats_event {
    /// SHUNT_NATS_CONNECTED, SHUNT_NATS_DISCONNECTED or SHUNT_NATS_ERROR. Later versions may add kinds.
    uint32_t kind;
    /// Is 0.
    uint32_t reserved;
    /// For a broken connection, how many messages had been written and not confirmed. Any of them may be lost.
    uint64_t unconfirmed;
    /// The connection's name. A longer one is cut short.
    char name[128];
    /// What happened, or "". A longer text is cut short.
    char text[256];
} shunt_nats_event;

/// The payload of the reply to a request that was sent to a durable subject.
typedef struct shunt_nats_stored {
    /// The message's number in its queue.
    uint64_t sequence;
} shunt_nats_stored;

/// Success.
#define SHUNT_OK 0

/// A limit refused the message, after any wait.
#define SHUNT_FULL 1

/// No message is ready, and the caller did not want to wait.
#define SHUNT_EMPTY 2

/// The time ran out.
#define SHUNT_TIMEOUT 3

/// The mchain is closed, or the agent, coop or environment has stopped.
#define SHUNT_CLOSED 4

/// An argument is wrong.
#define SHUNT_INVALID 5

/// An argument is past a stated limit.
#define SHUNT_TOO_LARGE 6

/// The system refused memory, a thread or a descriptor.
#define SHUNT_NO_RESOURCES 7

/// Only the calling thread could end the wait.
#define SHUNT_WOULD_DEADLOCK 8

/// A stop ended a wait inside a handler, or the thread's wait hook ended one.
#define SHUNT_INTERRUPTED 9

/// A callback failed.
#define SHUNT_FAILED 10

/// The call is not allowed from this thread, or at this time.
#define SHUNT_WRONG_CONTEXT 11

/// Something else has that name or place already.
#define SHUNT_EXISTS 12

/// The request was destroyed without a reply.
#define SHUNT_NO_REPLY 13

/// The handle was made before fork(), in the parent.
#define SHUNT_FORKED 14

/// A bug in the library.
#define SHUNT_PANIC 15

/// The library was built without the part that the function belongs to.
#define SHUNT_UNSUPPORTED 16

/// A server could not be reached or has refused, or what came back was not acceptable.
#define SHUNT_NETWORK 17

/// As the parent coop or the environment does; at the top, SHUNT_REACTION_DEREGISTER.
#define SHUNT_REACTION_INHERIT 0

/// The agent's coop is deregistered, and waiting for the environment returns SHUNT_FAILED.
#define SHUNT_REACTION_DEREGISTER 1

/// The agent goes on.
#define SHUNT_REACTION_IGNORE 2

/// The environment stops, and waiting for it returns SHUNT_FAILED.
#define SHUNT_REACTION_STOP 3

/// The process aborts.
#define SHUNT_REACTION_ABORT 4

/// The event is not a dead letter.
#define SHUNT_DROP_NONE 0

/// The mbox has no subscriber for the type.
#define SHUNT_DROP_NO_SUBSCRIBER 1

/// The receiver has no handler for the type, in its present state.
#define SHUNT_DROP_NO_HANDLER 2

/// The receiver has stopped.
#define SHUNT_DROP_CLOSED 3

/// A limit had no room for it.
#define SHUNT_DROP_FULL 4

/// It was the oldest, and made room for a newer one.
#define SHUNT_DROP_EVICTED 5

/// A newer message has its key.
#define SHUNT_DROP_REPLACED 6

/// It waited longer than its maximum age, or it is a request that has timed out.
#define SHUNT_DROP_EXPIRED 7

/// Its timer, its request or its watch was cancelled while it waited.
#define SHUNT_DROP_CANCELLED 8

/// It was a tick, and the one before it was still waiting.
#define SHUNT_DROP_COALESCED 9

/// A stop or a dispatcher discarded it.
#define SHUNT_DROP_DISCARDED 10

/// It is shared, and its handler wants a mutable one.
#define SHUNT_DROP_NOT_MUTABLE 11

/// It was forwarded more than SHUNT_MAX_HOPS times.
#define SHUNT_DROP_TOO_MANY_HOPS 12

/// A filter, key or transform failed on it.
#define SHUNT_DROP_FAILED 13

/// It came from the network while its import was at its capacity.
#define SHUNT_DROP_SLOW_CONSUMER 14

/// It is larger than the server takes.
#define SHUNT_DROP_TOO_LARGE 15

/// It came from the network with a header, type or payload that is not accepted. The event's detail says which.
#define SHUNT_DROP_UNDECODABLE 16

/// The server or a durable queue would not take it, or has stopped delivering it. The event's detail says why.
#define SHUNT_DROP_REJECTED 17

/// The send returns SHUNT_FULL.
#define SHUNT_OVERFLOW_REFUSE 0

/// The new message becomes a dead letter.
#define SHUNT_OVERFLOW_DROP_NEWEST 1

/// The oldest waiting message becomes a dead letter.
#define SHUNT_OVERFLOW_DROP_OLDEST 2

/// The new message goes to another mbox, where it does not wait for room.
#define SHUNT_OVERFLOW_REDIRECT 3

/// The process aborts.
#define SHUNT_OVERFLOW_ABORT 4

/// The state that an agent starts in.
#define SHUNT_STATE_DEFAULT 0

/// In a subscription: the fallback, for when no active state has a handler.
#define SHUNT_STATE_ANY 18446744073709551615ull

/// For shunt_agent_unsubscribe(): every state at once.
#define SHUNT_STATE_ALL 18446744073709551614ull

/// It runs between handlers, and begins once the running one has ended.
#define SHUNT_TASK_FREE 0

/// Like SHUNT_TASK_FREE, and leaving `state` cancels it.
#define SHUNT_TASK_IN_STATE 1

/// It begins during the call, and keeps the agent's turn: no handler and no other task runs until it has ended.
#define SHUNT_TASK_KEEP_TURN 2

/// It begins during the call, as a part of the running task, which does not end before it and is unwound with it.
#define SHUNT_TASK_CHILD 3

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/// Returns the version of the library, which lasts for the process.
const char *shunt_version(void);

/// Returns what a status means, also an unknown one. The text lasts for the process.
const char *shunt_strerror(shunt_status status);

/// Copies the cause of this thread's latest failure to `buf`, like snprintf(): cut to `cap` bytes with the NUL, and
/// returning the whole length without it. `buf` may be NULL. A call that succeeds leaves the text as it was.
size_t shunt_last_error(char *buf, size_t cap);

/// Makes `text` this thread's latest failure and returns SHUNT_FAILED, for a callback to return in turn. `text` may be
/// NULL, and is cut at 2048 bytes.
shunt_status shunt_fail(const char *text);

/// Registers a type, or finds the one with that name. A `size` of 0 makes a signal, and an `align` of 0 is malloc()'s.
/// `destroy`, which may be NULL, destroys each payload in place. The shared object with the `destroy` of a type's first
/// registration stays loaded from then on.
///
/// Returns SHUNT_EXISTS if the name has another layout.
shunt_status shunt_type_register(const char *name,
                                 size_t size,
                                 size_t align,
                                 uint32_t flags,
                                 shunt_destroy_fn destroy,
                                 const struct shunt_type **out);

/// Like shunt_type_register() for a private type, but finds the one that has the same `key` and layout, if there is one.
/// It is for bindings whose language has its own idea of a type's identity: C++ passes the mangled name. A key may have
/// any length, and is copied. `flags` may be SHUNT_TYPE_RELOCATABLE.
shunt_status shunt_type_register_keyed(const char *key,
                                       const char *name,
                                       size_t size,
                                       size_t align,
                                       uint32_t flags,
                                       shunt_destroy_fn destroy,
                                       const struct shunt_type **out);

/// Returns the type with that name, or NULL.
const struct shunt_type *shunt_type_find(const char *name);

/// Returns the name of a type.
const char *shunt_type_name(const struct shunt_type *type);

/// Returns the size of a type's payload.
size_t shunt_type_size(const struct shunt_type *type);

/// For languages whose messages have classes. Replaces the `count` types, at most 1,024 and the most specific first, that
/// stand in for `type` where it has no handler, filter, limit, lane, urgency or deferral of its own. Their subscribers
/// and bindings get it too, each once, and it shares their capacity. Their own bases do not count. A batch holds one
/// type, and a key, a wait and a retained value go by the message's own. Each change takes memory for good.
///
/// Returns SHUNT_INVALID for a base that is `type`, or has another size or alignment.
shunt_status shunt_type_set_bases(const struct shunt_type *type,
                                  const struct shunt_type *const *bases,
                                  size_t count);

/// Makes a mutable message from a copy of the bytes. What they own passes to the message on success.
///
/// Returns SHUNT_NO_RESOURCES if there is no memory for the payload.
shunt_status shunt_message_create(const struct shunt_type *type,
                                  const void *payload,
                                  size_t size,
                                  struct shunt_message **out);

/// Makes a mutable message whose payload `construct` builds in place, during the call.
///
/// Returns the failure of `construct`, or SHUNT_NO_RESOURCES if there is no memory for the payload.
shunt_status shunt_message_construct(const struct shunt_type *type,
                                     shunt_construct_fn construct,
                                     void *user,
                                     struct shunt_message **out);

/// Makes a handle of your own, as to keep a message after its handler returns. A mutable message moves there and leaves
/// `message` empty; a shared one is then in both.
shunt_status shunt_message_take(struct shunt_message *message, struct shunt_message **out);

/// Makes the message shared for good. A relocatable payload may move.
shunt_status shunt_message_share(struct shunt_message *message);

/// Returns whether the message is shared, and so read-only.
bool shunt_message_is_shared(const struct shunt_message *message);

/// Returns whether a handler with SHUNT_HANDLER_MUTABLE may have the message: it is mutable, or it is a signal.
bool shunt_message_is_ownable(const struct shunt_message *message);

/// Returns the message's type, or NULL if the handle is empty.
const struct shunt_type *shunt_message_type(const struct shunt_message *message);

/// Returns the payload, or NULL for a signal or an empty handle.
const void *shunt_message_payload(const struct shunt_message *message);

/// Returns the payload for writing, or NULL for a shared message, a signal or an empty handle.
void *shunt_message_payload_mut(struct shunt_message *message);

/// Returns how many more ticks of a periodic timer this message stands for, because its receiver was behind.
uint64_t shunt_message_missed_ticks(const struct shunt_message *message);

/// Returns whether the message was sent by any form of ask, and so can be replied to. Forwarding and keeping it preserve that.
bool shunt_message_is_request(const struct shunt_message *message);

/// Returns whether the message is a request whose asker still waits: it has no answer, has not timed out, and has not
/// been cancelled. It is cheap enough for a long handler to poll.
bool shunt_message_is_awaited(const struct shunt_message *message);

/// Returns when the asker gives up, by the shunt_env_now() of the mbox that it asked. That is SHUNT_NEVER for a request
/// with no timeout, and for any other message.
uint64_t shunt_message_deadline(const struct shunt_message *message);

/// Releases a handle of your own, full or empty. The last handle to a payload destroys it.
void shunt_message_release(struct shunt_message *message);

/// Sends a copy of `size` bytes, which is mutable to a single receiver and shared to a broadcast. What the bytes own
/// passes to the message on success, and otherwise stays with the caller.
///
/// Blocks only where the destination's limit has a wait. Returns SHUNT_FULL if a limit refuses it, SHUNT_CLOSED if the
/// receiver has stopped (which counts as a dead letter), SHUNT_INTERRUPTED or SHUNT_WOULD_DEADLOCK for a wait that a
/// stop ended or that could never end, and SHUNT_NO_RESOURCES if there is no memory for the payload.
shunt_status shunt_send(struct shunt_mbox *to, const struct shunt_type *type, const void *payload, size_t size);

/// Like shunt_send(), with options.
shunt_status shunt_send_with(struct shunt_mbox *to,
                             const struct shunt_type *type,
                             const void *payload,
                             size_t size,
                             const struct shunt_send_options *options);

/// Like shunt_send_with(), for a payload that `construct` builds in place, during the call. If the send fails, the
/// payload is destroyed. Also returns the failure of `construct`.
shunt_status shunt_send_construct(struct shunt_mbox *to,
                                  const struct shunt_type *type,
                                  shunt_construct_fn construct,
                                  void *user,
                                  const struct shunt_send_options *options);

/// Like shunt_send() for each of `count` payloads of `size` bytes, in order, until one fails. `*sent`, which may be
/// NULL, tells how many went.
shunt_status shunt_send_batch(struct shunt_mbox *to,
                              const struct shunt_type *type,
                              const void *payloads,
                              size_t size,
                              size_t count,
                              size_t *sent);

/// Sends the message in a handle, with no copy of a large payload, and empties the handle on success. So a handler can
/// forward its message, and a refused one can be tried again.
///
/// Blocks and fails like shunt_send(). A broadcast refuses a mutable message with SHUNT_INVALID, unless
/// SHUNT_SEND_MAY_SHARE is set.
shunt_status shunt_message_send(struct shunt_mbox *to,
                                struct shunt_message *message,
                                const struct shunt_send_options *options);

/// Sends a request, and blocks until `*reply` has the answer. The handle is emptied once the request is sent; a
/// broadcast makes it shared, and the first answer counts. Once this has given up, no handler starts on the request.
///
/// Fails like shunt_send(), or with SHUNT_TIMEOUT, with SHUNT_NO_REPLY as soon as the request is destroyed unanswered,
/// and with SHUNT_WOULD_DEADLOCK where only the calling thread could answer.
shunt_status shunt_ask(struct shunt_mbox *to,
                       struct shunt_message *request,
                       uint64_t timeout_ns,
                       struct shunt_message **reply);

/// Like shunt_ask(), but it never blocks, not even for room. After a success, `on_reply` runs once as an exclusive
/// handler of `agent`, unless that fails or is discarded first. A target that is full or closed is such an outcome too.
/// Returns SHUNT_CLOSED if `agent` is closed, or if the request is part of a loop during a stop.
shunt_status shunt_agent_ask(struct shunt_agent *agent,
                             struct shunt_mbox *to,
                             struct shunt_message *request,
                             uint64_t timeout_ns,
                             shunt_reply_fn on_reply,
                             void *user,
                             shunt_destroy_fn destroy);

/// Answers a request with a copy of `size` bytes, whose ownership passes as in shunt_send(). To answer after the
/// handler, keep the request with shunt_message_take().
///
/// If nobody asked with this message, the reply is only destroyed. Returns SHUNT_CLOSED if the asker no longer waits,
/// and SHUNT_NO_RESOURCES if there is no memory for the payload.
shunt_status shunt_reply(struct shunt_message *request,
                         const struct shunt_type *type,
                         const void *payload,
                         size_t size);

/// Like shunt_reply(), with the message in a handle, which it empties on success.
shunt_status shunt_message_reply(struct shunt_message *request, struct shunt_message *reply);

/// Sends the message after `delay_ns`, never earlier, and then every `period_ns` unless that is 0. Empties the handle
/// on success. A tick never waits for room, and merges with an earlier one that its receiver has not taken yet.
///
/// Returns SHUNT_INVALID for a mutable message with a period or to a broadcast, unless `flags` is
/// SHUNT_SEND_MAY_SHARE; SHUNT_CLOSED once the environment has ended; and SHUNT_NO_RESOURCES if its timer thread cannot
/// start.
shunt_status shunt_timer_start(struct shunt_mbox *to,
                               struct shunt_message *message,
                               uint64_t delay_ns,
                               uint64_t period_ns,
                               uint32_t flags,
                               struct shunt_timer **out);

/// Cancels a timer, and never blocks. Once this has returned, no handler or reader begins on one of its ticks, even a
/// queued one. The exception is a tick that one subscriber of a broadcast has begun on: all the others get it too,
/// except the agent that cancels.
void shunt_timer_cancel(struct shunt_timer *timer);

/// Returns whether the timer is yet to fire, or has a queued tick that a cancel would void.
bool shunt_timer_is_active(const struct shunt_timer *timer);

/// Returns `timer`, as one more handle for you to release.
struct shunt_timer *shunt_timer_retain(struct shunt_timer *timer);

/// Releases a handle. The last one cancels the timer.
void shunt_timer_release(struct shunt_timer *timer);

/// Releases a handle without cancelling, as a garbage collector should. With no handle left, a periodic timer runs
/// until its environment ends, or the agent or mchain that it sends to.
void shunt_timer_detach(struct shunt_timer *timer);

/// Starts an environment. Returns SHUNT_NO_RESOURCES if its thread cannot start.
shunt_status shunt_env_create(const struct shunt_env_options *options, struct shunt_env **out);

/// Begins to deregister every coop as in shunt_coop_deregister(), once no stop guard is left, and also drains the
/// mchains that feed agents. `flags` may be SHUNT_STOP_DISCARD, also in a later call.
shunt_status shunt_env_stop(struct shunt_env *env, uint32_t flags);

/// Blocks until the environment has ended and its threads are joined. Meanwhile it runs this thread's host dispatchers.
///
/// Returns SHUNT_TIMEOUT with a text that names the agents and handlers that hold the stop up, SHUNT_FAILED with the
/// text of the first failure, and SHUNT_WOULD_DEADLOCK inside one of the environment's callbacks, or in virtual time when
/// nothing can ever happen.
shunt_status shunt_env_wait(struct shunt_env *env,
                            uint64_t timeout_ns);

/// Blocks until the environment is stopped or has no coop left, which stops it; then ends like shunt_env_wait().
shunt_status shunt_env_run(struct shunt_env *env);

/// Returns the time on the environment's clock.
uint64_t shunt_env_now(const struct shunt_env *env);

/// Moves virtual time on, and runs every handler and timer that falls due, in order. With 0 it runs until all that
/// is left is blocked or waits for a later time.
///
/// Returns SHUNT_WRONG_CONTEXT in real time or while another thread is advancing it, and SHUNT_WOULD_DEADLOCK inside
/// one of the environment's callbacks.
shunt_status shunt_env_advance(struct shunt_env *env, uint64_t duration_ns);

/// Replaces the hook that is shown each dead letter. NULL removes it. Returns SHUNT_CLOSED once the environment has
/// ended.
shunt_status shunt_env_on_dead_letter(struct shunt_env *env, shunt_event_fn hook, void *user, shunt_destroy_fn destroy);

/// Like shunt_env_on_dead_letter(), for failures of callbacks. With no hook they go to stderr.
shunt_status shunt_env_on_failure(struct shunt_env *env, shunt_event_fn hook, void *user, shunt_destroy_fn destroy);

/// Like shunt_env_on_dead_letter(), for every step of every delivery. Tracing is off while there is no hook.
shunt_status shunt_env_on_trace(struct shunt_env *env, shunt_event_fn hook, void *user, shunt_destroy_fn destroy);

/// Returns `env`, as one more handle for you to release.
struct shunt_env *shunt_env_retain(struct shunt_env *env);

/// Releases a handle. The last one stops the environment and blocks until it has ended, unless a stop guard is left or
/// the caller is one of its callbacks.
void shunt_env_release(struct shunt_env *env);

/// Releases a handle, and never waits. The last one stops the environment, which then ends by itself: keep running its
/// host dispatchers until they return SHUNT_CLOSED. In virtual time it is shunt_env_release().
void shunt_env_detach(struct shunt_env *env);

/// Makes a guard, so that work can be wound up while the agents still run. `on_stop`, which may be NULL, is called on
/// the thread that asks for the stop. A wait that times out reports `name`.
///
/// Returns SHUNT_CLOSED if a stop has been asked for.
shunt_status shunt_stop_guard_create(struct shunt_env *env,
                                     const char *name,
                                     shunt_callback_fn on_stop,
                                     void *user,
                                     shunt_destroy_fn destroy,
                                     struct shunt_stop_guard **out);

/// Lets the stop go on, if this was the last guard.
void shunt_stop_guard_release(struct shunt_stop_guard *stop_guard);

/// Returns a reason as a word such as "no_handler", or "unknown". The text lasts for the process.
const char *shunt_drop_reason_name(shunt_drop_reason reason);

/// Writes an event as one line with no line break, the way shunt_last_error() writes its text.
size_t shunt_event_format(const struct shunt_event *event, char *buf, size_t cap);

/// Switches the timing of waits and handlers on or off. A thread that sends over 20,000 messages a second times a
/// sample of them.
shunt_status shunt_env_set_timing(struct shunt_env *env, bool on);

/// Takes a snapshot, also of an environment that has ended. Its cost grows with the number of agents.
shunt_status shunt_env_stats(struct shunt_env *env, struct shunt_stats **out);

/// Returns the number of rows.
size_t shunt_stats_count(const struct shunt_stats *stats);

/// Returns a row, which lasts as long as the snapshot, or NULL past the last.
const struct shunt_stats_row *shunt_stats_at(const struct shunt_stats *stats, size_t index);

/// Returns how many of a row's dead letters had this reason, or 0 for an unknown row or reason.
uint64_t shunt_stats_dropped(const struct shunt_stats *stats, size_t index, shunt_drop_reason reason);

/// Returns how often the dispatchers of a row have woken a sleeping thread, or 0 for an unknown row.
uint64_t shunt_stats_wakes(const struct shunt_stats *stats, size_t index);

/// Returns how often the pools of a row have had to move demands away from a worker that was stuck in a handler, or 0
/// for an unknown row.
uint64_t shunt_stats_rescues(const struct shunt_stats *stats, size_t index);

/// Returns the snapshot in Prometheus's text format, where rows with the same kind and names are one series. The text
/// lasts as long as the snapshot.
const char *shunt_stats_prometheus(const struct shunt_stats *stats);

/// Like shunt_stats_prometheus(), for some kinds of row: `1 << SHUNT_STATS_ENV | 1 << SHUNT_STATS_DISPATCHER`. Returns
/// NULL for an unknown kind.
const char *shunt_stats_prometheus_of(const struct shunt_stats *stats, uint32_t kinds);

/// Frees a snapshot.
void shunt_stats_release(struct shunt_stats *stats);

/// Takes a dump of the agents that are busy, suspended or have a backlog, and of the cycles in which they wait for each
/// other. Any thread may call it at any time, also a handler or a hook, but not a signal handler. It waits for no
/// agent, and its cost grows with the number of agents. Release `*out` with shunt_dump_release().
shunt_status shunt_env_dump(struct shunt_env *env, struct shunt_dump **out);

/// Returns the dump as lines for people to read. The text lasts as long as the dump.
const char *shunt_dump_text(const struct shunt_dump *dump);

/// Returns the dump as a JSON object. The text lasts as long as the dump.
const char *shunt_dump_json(const struct shunt_dump *dump);

/// Returns how many cycles of waiting agents the dump names.
size_t shunt_dump_cycles(const struct shunt_dump *dump);

/// Frees a dump.
void shunt_dump_release(struct shunt_dump *dump);

/// Replaces the hook that is told once of each handler, start, finish or blocking function that has been running for
/// `threshold_ns`, while it still runs. The event is a SHUNT_EVENT_SLOW_HANDLER. The hook runs on a thread of its own,
/// and may take a dump. NULL removes it.
///
/// Returns SHUNT_INVALID for a threshold of 0, SHUNT_NO_RESOURCES if the thread cannot start, and SHUNT_CLOSED once the
/// environment has ended.
shunt_status shunt_env_on_slow_handler(struct shunt_env *env,
                                       uint64_t threshold_ns,
                                       shunt_event_fn hook,
                                       void *user,
                                       shunt_destroy_fn destroy);

/// Starts to record sends, handlers, drops and changes of state, and forgets any earlier recording. It keeps the last
/// `events` of them, or with 0 the default number. A message takes two, and each takes 48 bytes once it is recorded.
///
/// Returns SHUNT_TOO_LARGE above SHUNT_TIMELINE_MAX_EVENTS.
shunt_status shunt_env_start_timeline(struct shunt_env *env, size_t events);

/// Stops recording, and keeps what has been recorded.
shunt_status shunt_env_stop_timeline(struct shunt_env *env);

/// Replaces the file at `path` with the timeline, as JSON that Perfetto and Chromium's trace viewer open. Any thread may
/// call it, while recording goes on or after the environment has ended. It blocks only on the file.
///
/// Returns SHUNT_WRONG_CONTEXT if the timeline was never started, and SHUNT_NO_RESOURCES if the file cannot be written.
shunt_status shunt_env_write_timeline(struct shunt_env *env,
                                      const char *path);

/// Makes an mbox that agents and bindings subscribe to, or finds the one with that name.
///
/// Returns SHUNT_EXISTS if the name has another kind, and SHUNT_CLOSED once the environment has ended.
shunt_status shunt_mbox_create(struct shunt_env *env,
                               const struct shunt_mbox_options *options,
                               struct shunt_mbox **out);

/// Like shunt_mbox_create(), for an mbox whose deliveries `table` decides. A name that is taken is SHUNT_EXISTS.
shunt_status shunt_mbox_create_custom(struct shunt_env *env,
                                      const char *name,
                                      const struct shunt_mbox_table *table,
                                      void *user,
                                      struct shunt_mbox **out);

/// Returns the name of an mbox, or "". It lasts as long as the mbox.
const char *shunt_mbox_name(const struct shunt_mbox *mbox);

/// Returns how many agents and bindings subscribe to a type; 0 for a direct mbox or an mchain.
size_t shunt_mbox_subscribers(const struct shunt_mbox *mbox, const struct shunt_type *type);

/// For a custom mbox: hands the message to the subscriber at `index`, or shares it among SHUNT_ALL_SUBSCRIBERS, and
/// empties the handle. An index past the last makes a dead letter.
///
/// Blocks where a subscriber's limit has a wait. Returns SHUNT_CLOSED once the environment has ended.
shunt_status shunt_mbox_deliver(struct shunt_mbox *mbox, struct shunt_message *message, size_t index);

/// Returns `mbox`, as one more handle for you to release.
struct shunt_mbox *shunt_mbox_retain(struct shunt_mbox *mbox);

/// Releases a handle.
void shunt_mbox_release(struct shunt_mbox *mbox);

/// Passes each message of a type that is sent to `from`, which must take subscribers, on to `to`, on the sender's
/// thread. The binding retains both. A refusal at `to` is a dead letter.
///
/// Returns SHUNT_EXISTS if a unique mbox has its subscriber, and SHUNT_CLOSED once the environment has ended.
shunt_status shunt_binding_create(struct shunt_mbox *from,
                                  const struct shunt_type *type,
                                  struct shunt_mbox *to,
                                  const struct shunt_binding_options *options,
                                  struct shunt_binding **out);

/// Unbinds. A delivery that is under way on another thread may still finish.
void shunt_binding_release(struct shunt_binding *binding);

/// Sends the message whenever `fd` is ready for one of `events`, which are SHUNT_FD_ flags. The next is sent only once
/// the last has been handled, or otherwise destroyed, and if `fd` is ready then. It never waits for room; after a dead
/// letter it pauses for up to 64 ms. Empties the handle on success. Cancel the watch before you close `fd`.
///
/// Returns SHUNT_INVALID for a descriptor that is not open, and for a mutable message unless `flags` is
/// SHUNT_SEND_MAY_SHARE; SHUNT_CLOSED once the environment has ended; and SHUNT_NO_RESOURCES if the system refuses a
/// poller or its thread.
shunt_status shunt_fd_watch_start(struct shunt_mbox *to,
                                  struct shunt_message *message,
                                  int fd,
                                  uint32_t events,
                                  uint32_t flags,
                                  struct shunt_fd_watch **out);

/// Cancels a watch as shunt_timer_cancel() does a timer: no handler or reader begins on its message afterwards, even a
/// queued one. Once this has returned, the descriptor may be closed.
void shunt_fd_watch_cancel(struct shunt_fd_watch *watch);

/// Returns whether the watch may send again, or has a queued message that a cancel would void.
bool shunt_fd_watch_is_active(const struct shunt_fd_watch *watch);

/// Returns `watch`, as one more handle for you to release.
struct shunt_fd_watch *shunt_fd_watch_retain(struct shunt_fd_watch *watch);

/// Releases a handle. The last one cancels the watch.
void shunt_fd_watch_release(struct shunt_fd_watch *watch);

/// Makes an mchain. Returns SHUNT_NO_RESOURCES if it cannot be preallocated, and SHUNT_CLOSED once the environment has
/// ended.
shunt_status shunt_mchain_create(struct shunt_env *env,
                                 const struct shunt_mchain_options *options,
                                 struct shunt_mchain **out);

/// Returns the chain as an mbox, which lasts as long as the chain.
struct shunt_mbox *shunt_mchain_mbox(const struct shunt_mchain *mchain);

/// Refuses further sends. Readers get what is left, unless `flags` is SHUNT_STOP_DISCARD. Only the first close counts.
shunt_status shunt_mchain_close(struct shunt_mchain *mchain, uint32_t flags);

/// Returns how many messages wait.
size_t shunt_mchain_size(const struct shunt_mchain *mchain);

/// Returns whether the chain is closed.
bool shunt_mchain_is_closed(const struct shunt_mchain *mchain);

/// Gives a descriptor for an event loop, readable while the chain holds a message or is closed. The chain owns it: do
/// not read or close it. Returns SHUNT_NO_RESOURCES if the system has none.
shunt_status shunt_mchain_descriptor(struct shunt_mchain *mchain, int *fd);

/// Takes the next message, and blocks up to `timeout_ns` for one.
///
/// Returns SHUNT_EMPTY if the timeout is 0 and none is ready, SHUNT_TIMEOUT, SHUNT_CLOSED once the chain is closed and
/// empty, and SHUNT_INTERRUPTED inside a handler whose coop stops.
shunt_status shunt_mchain_receive(struct shunt_mchain *mchain, uint64_t timeout_ns, struct shunt_message **out);

/// Blocks and fails like shunt_mchain_receive() for the first message, and moves up to `capacity` payloads of `size`
/// bytes into `payloads`. What they own is then the caller's.
///
/// The batch ends at a message of another type, or one that cannot move: a request, or a payload with a destructor
/// that is shared or not relocatable. That one goes to `*other`, which is otherwise NULL. If `other` is NULL it becomes
/// a dead letter. So a success may have `*received` at 0.
shunt_status shunt_mchain_receive_batch(struct shunt_mchain *mchain,
                                        const struct shunt_type *type,
                                        void *payloads,
                                        size_t size,
                                        size_t capacity,
                                        uint64_t timeout_ns,
                                        size_t *received,
                                        struct shunt_message **other);

/// Returns `mchain`, as one more handle for you to release.
struct shunt_mchain *shunt_mchain_retain(struct shunt_mchain *mchain);

/// Releases a handle. When nothing refers to the chain, its content becomes dead letters.
void shunt_mchain_release(struct shunt_mchain *mchain);

/// Makes a select with no cases. `flags` may be SHUNT_SELECT_IN_ORDER.
shunt_status shunt_select_create(uint32_t flags, struct shunt_select **out);

/// Adds a handler for one type on a chain, or with a NULL type for those that have none. `flags` may be
/// SHUNT_HANDLER_MUTABLE. Returns SHUNT_EXISTS if there is such a handler.
shunt_status shunt_select_on(struct shunt_select *select,
                             struct shunt_mchain *mchain,
                             const struct shunt_type *type,
                             uint32_t flags,
                             shunt_handler_fn handler,
                             void *user,
                             shunt_destroy_fn destroy);

/// Has the select read a chain even with no handler for it. Such messages count as extracted, and are dead letters.
shunt_status shunt_select_read(struct shunt_select *select, struct shunt_mchain *mchain);

/// Removes all the cases for a chain, if there are any, and destroys their user data. What its send cases still hold
/// becomes dead letters, with the reason "discarded".
shunt_status shunt_select_remove(struct shunt_select *select, struct shunt_mchain *mchain);

/// Adds a case that sends the message once, when the chain has room, and then calls `on_sent`, which may be NULL.
/// Empties the handle on success.
shunt_status shunt_select_send(struct shunt_select *select,
                               struct shunt_mchain *mchain,
                               struct shunt_message *message,
                               shunt_callback_fn on_sent,
                               void *user,
                               shunt_destroy_fn destroy);

/// Has each run call `on_close` when it finds the chain closed and empty. Once more than eight chains have been found so,
/// later runs find them again only when no other is left. Returns SHUNT_EXISTS if the chain has a close handler.
shunt_status shunt_select_on_close(struct shunt_select *select,
                                   struct shunt_mchain *mchain,
                                   shunt_callback_fn on_close,
                                   void *user,
                                   shunt_destroy_fn destroy);

/// Replaces the condition that is tested after each message.
shunt_status shunt_select_stop_when(struct shunt_select *select,
                                    shunt_condition_fn condition,
                                    void *user,
                                    shunt_destroy_fn destroy);

/// Blocks, and runs the cases on this thread until `count` messages are handled or sent (SHUNT_NEVER is no limit), the
/// stop condition holds, or only send cases existed and all are done. `result`, if not NULL, is filled in any case.
///
/// Returns SHUNT_TIMEOUT after `idle_ns` with nothing to do or `total_ns` in all, SHUNT_EMPTY in its place if `idle_ns`
/// is 0, SHUNT_CLOSED once every chain is closed and empty, SHUNT_INTERRUPTED inside a handler whose coop stops,
/// or the failure of a callback.
shunt_status shunt_select_run(struct shunt_select *select,
                              uint64_t count,
                              uint64_t idle_ns,
                              uint64_t total_ns,
                              struct shunt_select_result *result);

/// Destroys a select. What its send cases still hold becomes dead letters of their chains, with the reason "discarded".
void shunt_select_release(struct shunt_select *select);

/// Makes a draft. Returns SHUNT_CLOSED once the environment has stopped.
shunt_status shunt_coop_create(struct shunt_env *env,
                               const struct shunt_coop_options *options,
                               struct shunt_coop **out);

/// Gives a draft two notifications, either of which may be NULL, and user data that is destroyed after its agents. So
/// a coop can own a resource. `on_registered` runs on the thread that registers. `on_ended` runs if the coop was
/// registered: on the host dispatcher of its agents, or its own if it has no agent, or else on a housekeeping thread.
///
/// Returns SHUNT_WRONG_CONTEXT once the coop is registered, and SHUNT_CLOSED once it is deregistered.
shunt_status shunt_coop_attach(struct shunt_coop *coop,
                               shunt_callback_fn on_registered,
                               shunt_coop_ended_fn on_ended,
                               void *user,
                               shunt_destroy_fn destroy);

/// Binds every agent of a draft to its dispatcher and starts it. On failure the agents are destroyed, and none of their
/// handlers has run.
///
/// Returns SHUNT_CLOSED if the environment or the parent is stopping, SHUNT_WRONG_CONTEXT if the coop is registered or
/// its parent is not, or the failure of a dispatcher that refuses an agent.
shunt_status shunt_coop_register(struct shunt_coop *coop);

/// Begins to end a coop and its descendants, or abandons a draft. Senders that are not stopping get SHUNT_CLOSED from
/// now on. The agents handle their backlog and what follows from it, and then finish, children first. With
/// SHUNT_STOP_DISCARD in `flags`, which a later call may add, the backlog becomes dead letters. The first `reason`, a
/// SHUNT_END_ value, counts.
shunt_status shunt_coop_deregister(struct shunt_coop *coop, uint32_t reason, uint32_t flags);

/// Blocks until the coop has ended. Then none of its callbacks runs again, and its user data has been destroyed.
///
/// Returns SHUNT_TIMEOUT, or SHUNT_WOULD_DEADLOCK on a thread that the coop needs in order to end.
shunt_status shunt_coop_wait(struct shunt_coop *coop, uint64_t timeout_ns);

/// Returns the coop's environment, which lasts as long as the coop.
struct shunt_env *shunt_coop_env(const struct shunt_coop *coop);

/// Registers a supervisor, which is an empty coop, and as its child a coop that `factory` fills. Each time that child
/// fails, the factory fills a new one. Deregister the supervisor to end both. Each new agent takes over the direct mbox
/// and the backlog of the last one with its name, or else with its place in the order.
///
/// The first call of the factory is on this thread. Its failure, or that of a registration, is returned. Later calls
/// and `destroy` are on the host dispatcher of those agents or of the supervisor, or else on a housekeeping thread.
shunt_status shunt_coop_supervise(struct shunt_env *env,
                                  const struct shunt_coop_options *options,
                                  const struct shunt_restart_options *restart,
                                  shunt_factory_fn factory,
                                  void *user,
                                  shunt_destroy_fn destroy,
                                  struct shunt_coop **out);

/// Returns `coop`, as one more handle for you to release.
struct shunt_coop *shunt_coop_retain(struct shunt_coop *coop);

/// Releases a handle. A registered coop runs on without one; the last handle to a draft abandons it.
void shunt_coop_release(struct shunt_coop *coop);

/// Adds an agent to a draft. What is sent to it waits until it has started.
///
/// Returns SHUNT_WRONG_CONTEXT once the coop is registered, SHUNT_CLOSED once it is deregistered, and
/// SHUNT_NO_RESOURCES if the default dispatcher's thread cannot start.
shunt_status shunt_agent_create(struct shunt_coop *coop,
                                const struct shunt_agent_options *options,
                                struct shunt_agent **out);

/// Returns the agent's direct mbox, which lasts as long as the agent. An agent of a supervised coop has the same one in
/// each of its lives.
struct shunt_mbox *shunt_agent_mbox(const struct shunt_agent *agent);

/// Returns the agent's coop, which lasts as long as the agent.
struct shunt_coop *shunt_agent_coop(const struct shunt_agent *agent);

/// Returns the agent whose callback is running on this thread, borrowed for that callback, or NULL.
struct shunt_agent *shunt_agent_current(void);

/// Returns the agent's name, or "" if it has none. The text lasts as long as the agent.
const char *shunt_agent_name(const struct shunt_agent *agent);

/// Gives a new handle to the agent's dispatcher. Returns SHUNT_CLOSED once its coop has ended.
shunt_status shunt_agent_dispatcher(struct shunt_agent *agent, struct shunt_dispatcher **out);

/// Returns the agent's priority.
uint32_t shunt_agent_priority(const struct shunt_agent *agent);

/// Returns whether the agent's coop is being deregistered: the sign for a long handler to give up.
bool shunt_agent_is_stopping(const struct shunt_agent *agent);

/// Blocks for a time on the environment's clock.
///
/// Returns SHUNT_INTERRUPTED, early, if the agent is stopping.
shunt_status shunt_agent_sleep(struct shunt_agent *agent, uint64_t duration_ns);

/// The short form of shunt_agent_subscribe(): an exclusive handler that reads one type from the direct mbox, in the
/// default state. `user` is borrowed for as long as the handler is subscribed.
shunt_status shunt_agent_on(struct shunt_agent *agent,
                            const struct shunt_type *type,
                            shunt_handler_fn handler,
                            void *user);

/// Adds a handler. Returns SHUNT_EXISTS if the agent has one for this mbox, type and state, or if a unique mbox has its
/// subscriber; and SHUNT_INVALID for a mutable handler on a broadcast, or for another agent's direct mbox.
shunt_status shunt_agent_subscribe(struct shunt_agent *agent, const struct shunt_subscription *subscription);

/// Removes a handler, if there is one; `from` and `type` may be NULL as in a subscription, and `state` may be
/// SHUNT_STATE_ALL. A handler may remove itself: it is destroyed after it returns. With no `from`, the state also
/// stops deferring the type.
shunt_status shunt_agent_unsubscribe(struct shunt_agent *agent,
                                     struct shunt_mbox *from,
                                     const struct shunt_type *type,
                                     shunt_state state);

/// Tells whether there is a handler that shunt_agent_unsubscribe() would remove, given the same arguments. One that the
/// state only inherits does not count. It is for whoever may change the agent, and for its thread-safe handlers.
shunt_status shunt_agent_is_subscribed(struct shunt_agent *agent,
                                       struct shunt_mbox *from,
                                       const struct shunt_type *type,
                                       shunt_state state,
                                       bool *out);

/// Returns the agent to its default state and removes all its handlers and filters. It stays in its coop, hears the
/// outcomes of its requests, and gets its finish. A later subscription, filter or switch is SHUNT_WRONG_CONTEXT.
shunt_status shunt_agent_deactivate(struct shunt_agent *agent);

/// Replaces the filter on one type from one mbox (NULL is the direct one), in every state. A NULL filter removes it.
shunt_status shunt_agent_filter(struct shunt_agent *agent,
                                struct shunt_mbox *from,
                                const struct shunt_type *type,
                                shunt_filter_fn filter,
                                void *user,
                                shunt_destroy_fn destroy);

/// Bounds the waiting messages of one type, or with a NULL type the whole mailbox. Start, finish, replies and time
/// limits always get in.
///
/// Returns SHUNT_WRONG_CONTEXT once the coop is registered, and SHUNT_EXISTS if there is such a limit.
shunt_status shunt_agent_limit(struct shunt_agent *agent,
                               const struct shunt_type *type,
                               const struct shunt_limit *limit);

/// Like shunt_agent_limit(), for each type that has no limit of its own, counted apart.
shunt_status shunt_agent_default_limit(struct shunt_agent *agent, const struct shunt_limit *limit);

/// Replaces the limit that shunt_agent_limit() has set for `type`. Any thread may call it, at any time. The messages that
/// wait stay, even beyond a lower capacity, and senders that wait for room get what a higher one makes. It lasts for
/// this life of a supervised agent.
///
/// Returns SHUNT_INVALID if there is no such limit, and SHUNT_CLOSED once the agent is closed.
shunt_status shunt_agent_change_limit(struct shunt_agent *agent,
                                      const struct shunt_type *type,
                                      const struct shunt_limit *limit);

/// Like shunt_agent_change_limit(), for the limit that shunt_agent_default_limit() has set.
shunt_status shunt_agent_change_default_limit(struct shunt_agent *agent, const struct shunt_limit *limit);

/// Declares a type urgent. Such a message passes every other that has not begun, except start and earlier urgent ones.
/// Only a limit on its own type applies to it. A message that the agent takes from an mchain passes nothing.
///
/// Returns SHUNT_WRONG_CONTEXT once the coop is registered.
shunt_status shunt_agent_urgent(struct shunt_agent *agent, const struct shunt_type *type);

/// Returns `agent`, as one more handle for you to release.
struct shunt_agent *shunt_agent_retain(struct shunt_agent *agent);

/// Releases a handle. The agent runs until its coop ends.
void shunt_agent_release(struct shunt_agent *agent);

/// Like shunt_agent_subscribe(), for an exclusive handler that takes several messages at once. `subscription` has a
/// type and no handler, and its user data is for `handler`.
///
/// A batch ends when it has `max_count` messages, or `max_age_ns` after the first joined it; with 0 it takes those that
/// wait at that time. It also ends before any other callback of the agent, and when a draining stop begins. A restart
/// carries it over. A message gives its place under a limit up as it joins.
shunt_status shunt_agent_subscribe_batch(struct shunt_agent *agent,
                                         const struct shunt_subscription *subscription,
                                         size_t max_count,
                                         uint64_t max_age_ns,
                                         shunt_batch_fn handler);

/// Adds a state, which lasts as long as the agent. Returns SHUNT_EXISTS for a second initial substate.
shunt_status shunt_state_create(struct shunt_agent *agent, const struct shunt_state_options *options, shunt_state *out);

/// Switches, and runs the exit and enter hooks during the call. From a hook or a listener, the switch follows the one
/// in progress. Returns SHUNT_INVALID for a parent with no initial substate.
shunt_status shunt_state_switch(struct shunt_agent *agent, shunt_state state);

/// Gives the innermost active state. A thread-safe handler may call it too.
shunt_status shunt_state_current(struct shunt_agent *agent, shunt_state *out);

/// Tells whether a state or one of its substates is the current one. A thread-safe handler may call it too.
shunt_status shunt_state_is_active(struct shunt_agent *agent, shunt_state state, bool *out);

/// Copies the names of a state's ancestors and its own, joined by dots, to `buf`: cut to `cap` bytes with the NUL. Gives
/// the whole length without it. `buf` and `length` may be NULL. A thread-safe handler may call it too.
shunt_status shunt_state_full_name(struct shunt_agent *agent,
                                   shunt_state state,
                                   char *buf,
                                   size_t cap,
                                   size_t *length);

/// Makes the agent switch to `next` after `limit_ns` in `state`; SHUNT_NEVER removes the limit. If the state is active,
/// its time starts anew.
shunt_status shunt_state_time_limit(struct shunt_agent *agent, shunt_state state, uint64_t limit_ns, shunt_state next);

/// Makes a state, or SHUNT_STATE_ANY, defer a type from every mbox, unless an active state within it subscribes to that.
/// Such messages go on waiting, under the agent's limits. Once they are no longer deferred they come first, in order.
/// Those that are left when the agent ends are dead letters. Returns SHUNT_EXISTS if the state defers the type already.
shunt_status shunt_state_defer(struct shunt_agent *agent,
                               shunt_state state,
                               const struct shunt_type *type);

/// Makes a state forget which of its substates was last active.
shunt_status shunt_state_clear_history(struct shunt_agent *agent, shunt_state state);

/// Adds a listener, which is called after each switch.
shunt_status shunt_state_listen(struct shunt_agent *agent,
                                shunt_state_fn listener,
                                void *user,
                                shunt_destroy_fn destroy);

/// Returns the type whose payload is a shunt_coop_end. Its name is "shunt.coop_end".
const struct shunt_type *shunt_coop_end_type(void);

/// Has a shunt_coop_end sent to the agent's direct mbox once `coop` has ended, and at once if it has already. The
/// message passes filters and limits. If a handler gets it, the coop's failure no longer makes the environment end in
/// an error, unless its reaction was to stop. Any thread may call this. The watch ends with the agent, or its restart.
///
/// Returns SHUNT_EXISTS if the agent watches the coop already, SHUNT_WOULD_DEADLOCK for the agent's own coop or one
/// above that, and SHUNT_CLOSED if the agent is closed.
shunt_status shunt_agent_watch(struct shunt_agent *agent, struct shunt_coop *coop, uint64_t tag);

/// Ends a watch, if there is one. Its message becomes a dead letter if it is waiting. Any thread may call this.
shunt_status shunt_agent_unwatch(struct shunt_agent *agent, struct shunt_coop *coop);

/// Makes a task. `*out` gets a handle for you to release, unless `out` is NULL. It never blocks. A step that fails is
/// the agent's failure, and is not reported here.
///
/// Any thread may spawn a SHUNT_TASK_FREE task. The other kinds are for the agent's own exclusive code, and
/// SHUNT_TASK_IN_STATE also for its draft; elsewhere they are SHUNT_WRONG_CONTEXT. Returns SHUNT_CLOSED once the agent
/// is finishing, or from outside once it is stopping, and SHUNT_TOO_LARGE past SHUNT_MAX_TASK_DEPTH.
shunt_status shunt_task_spawn(struct shunt_agent *agent,
                              const struct shunt_task_options *options,
                              struct shunt_task **out);

/// Unwinds a task, with its children. No step of theirs begins after this. Any thread may call it, and it never blocks.
///
/// In the agent's own exclusive code that is done during the call, and otherwise soon. It is put off while the task is
/// in a step, or a blocking function of its is running.
shunt_status shunt_task_cancel(struct shunt_task *task);

/// From a step of a SHUNT_TASK_CHILD task: cancels the other children in its group. That makes a wait for any of several.
///
/// Returns SHUNT_WRONG_CONTEXT anywhere else.
shunt_status shunt_task_cancel_siblings(struct shunt_agent *agent);

/// For languages that do a task's work on threads of their own. Calls `function` on this thread, and returns what that
/// does. Until the task has ended, a draining stop takes what `function` sends as it would from a step. It is no step:
/// it may not change the agent, and no stop interrupts its waits. Any thread may call this. `user` is borrowed for the call.
shunt_status shunt_task_call_within(struct shunt_task *task,
                                    shunt_callback_fn function,
                                    void *user);

/// Returns whether the task has ended, and its user data is destroyed. Any thread may call it.
bool shunt_task_has_ended(const struct shunt_task *task);

/// Returns `task`, as one more handle for you to release.
struct shunt_task *shunt_task_retain(struct shunt_task *task);

/// Releases a handle. The task goes on.
void shunt_task_release(struct shunt_task *task);

/// Resumes with SHUNT_OK after a time, and never early. A time of 0 lets the agent's other work go first. See
/// shunt_continuation for the rules of every such wait.
shunt_status shunt_await_time(struct shunt_agent *agent, uint64_t duration_ns, const struct shunt_continuation *then);

/// Sends the message in a handle, which it empties and a broadcast makes shared, and resumes once every queue that it leads to has taken
/// it. A limit that would refuse or abort is waited for until the timeout, and any other for its own wait.
///
/// The outcome is one of shunt_send()'s, or SHUNT_TIMEOUT. A single receiver that does not take the message gives it
/// back to `resume`. If the task is unwound first, the message is a dead letter.
shunt_status shunt_await_send(struct shunt_agent *agent,
                              struct shunt_mbox *to,
                              struct shunt_message *message,
                              uint64_t timeout_ns,
                              const struct shunt_continuation *then);

/// Sends a request, waits for room like shunt_await_send(), and resumes with the reply, or with why there is none, as
/// shunt_ask() would say it. Unwinding the task cancels the request.
///
/// Returns SHUNT_WOULD_DEADLOCK if the task keeps the turn of every agent that could answer.
shunt_status shunt_await_reply(struct shunt_agent *agent,
                               struct shunt_mbox *to,
                               struct shunt_message *request,
                               uint64_t timeout_ns,
                               const struct shunt_continuation *then);

/// Like shunt_await_send(), with a copy of `size` bytes. What they own passes to the message if this succeeds.
shunt_status shunt_await_send_copy(struct shunt_agent *agent,
                                   struct shunt_mbox *to,
                                   const struct shunt_type *type,
                                   const void *payload,
                                   size_t size,
                                   uint64_t timeout_ns,
                                   const struct shunt_continuation *then);

/// Like shunt_await_reply(), with a copy of `size` bytes. What they own passes to the request if this succeeds.
shunt_status shunt_await_reply_copy(struct shunt_agent *agent,
                                    struct shunt_mbox *to,
                                    const struct shunt_type *type,
                                    const void *payload,
                                    size_t size,
                                    uint64_t timeout_ns,
                                    const struct shunt_continuation *then);

/// Resumes with the next message of a type from an mbox; NULL is the direct one. The wait gets it in place of any
/// handler. From now until the task ends, the agent is subscribed there, and such a message that finds neither a wait
/// nor a handler is deferred for the next wait.
///
/// Returns SHUNT_WOULD_DEADLOCK if the task keeps the turn, and SHUNT_INVALID for an mchain or another agent's mbox.
shunt_status shunt_await_message(struct shunt_agent *agent,
                                 struct shunt_mbox *from,
                                 const struct shunt_type *type,
                                 uint64_t timeout_ns,
                                 const struct shunt_continuation *then);

/// Resumes with the next message of an mchain, or with SHUNT_CLOSED once that is closed and empty.
shunt_status shunt_await_mchain(struct shunt_agent *agent,
                                struct shunt_mchain *mchain,
                                uint64_t timeout_ns,
                                const struct shunt_continuation *then);

/// Resumes once a descriptor is ready for `events`, which is of SHUNT_FD_ flags, or has an error or
/// a hang-up. The descriptor stays yours: close it only once the wait has ended or its task is being unwound.
///
/// The outcome is SHUNT_INVALID for a descriptor that is not open.
shunt_status shunt_await_fd(struct shunt_agent *agent,
                            int fd,
                            uint32_t events,
                            uint64_t timeout_ns,
                            const struct shunt_continuation *then);

/// Calls `function` with the continuation's `user` on the environment's pool for blocking calls, and resumes with what
/// it returned. It runs beside the agent's handlers, unless the task keeps the turn.
///
/// A function that has not begun by the timeout, or when the task is unwound, never does. Unwinding waits for one that
/// has. A timeout does not: then only `user` lasts until the function has returned, and is destroyed on its thread.
shunt_status shunt_await_blocking(struct shunt_agent *agent,
                                  shunt_callback_fn function,
                                  uint64_t timeout_ns,
                                  const struct shunt_continuation *then);

/// Resumes with a shunt_coop_end once a coop has ended. That counts as hearing of its failure, as for a watcher.
///
/// Returns SHUNT_WOULD_DEADLOCK for the agent's own coop or one above that.
shunt_status shunt_await_coop(struct shunt_agent *agent,
                              struct shunt_coop *coop,
                              uint64_t timeout_ns,
                              const struct shunt_continuation *then);

/// Resumes once a task of any agent has ended: with SHUNT_OK, with SHUNT_FAILED, or with SHUNT_INTERRUPTED if it was
/// unwound.
///
/// Returns SHUNT_WOULD_DEADLOCK for a task of the same agent that cannot end before the caller's.
shunt_status shunt_await_task(struct shunt_agent *agent,
                              struct shunt_task *task,
                              uint64_t timeout_ns,
                              const struct shunt_continuation *then);

/// Resumes once the running task has no SHUNT_TASK_CHILD task left in a group. A timeout cancels them, and is told once they have
/// been unwound.
///
/// Returns SHUNT_WRONG_CONTEXT outside a step of a task.
shunt_status shunt_await_children(struct shunt_agent *agent,
                                  uint32_t group,
                                  uint64_t timeout_ns,
                                  const struct shunt_continuation *then);

/// Makes a dispatcher with one thread for all its agents. A dispatcher lives as long as a handle or a bound agent does.
///
/// This and the other constructors return SHUNT_INVALID for an option that their kind cannot use; SHUNT_NO_RESOURCES if
/// a thread cannot start, and then leave none running; and SHUNT_CLOSED once the environment has ended.
shunt_status shunt_dispatcher_create_one_thread(struct shunt_env *env,
                                                const struct shunt_dispatcher_options *options,
                                                struct shunt_dispatcher **out);

/// Makes a dispatcher with a thread for each agent, started when the agent is registered.
shunt_status shunt_dispatcher_create_active_object(struct shunt_env *env,
                                                   const struct shunt_dispatcher_options *options,
                                                   struct shunt_dispatcher **out);

/// Makes a dispatcher with one thread, or finds the active group with the same name.
shunt_status shunt_dispatcher_create_active_group(struct shunt_env *env,
                                                  const struct shunt_dispatcher_options *options,
                                                  struct shunt_dispatcher **out);

/// Makes a pool that runs one handler of an agent at a time. It may have lanes and be elastic.
shunt_status shunt_dispatcher_create_thread_pool(struct shunt_env *env,
                                                 const struct shunt_dispatcher_options *options,
                                                 struct shunt_dispatcher **out);

/// Makes a pool that runs an agent's thread-safe handlers in parallel. It may have lanes and be elastic.
shunt_status shunt_dispatcher_create_pool(struct shunt_env *env,
                                          const struct shunt_dispatcher_options *options,
                                          struct shunt_dispatcher **out);

/// Makes a dispatcher with one thread, which always serves the agent with the highest priority.
shunt_status shunt_dispatcher_create_strict_priority(struct shunt_env *env,
                                                     const struct shunt_dispatcher_options *options,
                                                     struct shunt_dispatcher **out);

/// Makes a dispatcher with one thread, which serves each priority in turn, up to its quota.
shunt_status shunt_dispatcher_create_round_robin_priority(struct shunt_env *env,
                                                          const struct shunt_dispatcher_options *options,
                                                          struct shunt_dispatcher **out);

/// Makes a dispatcher with a thread for each priority.
shunt_status shunt_dispatcher_create_thread_per_priority(struct shunt_env *env,
                                                         const struct shunt_dispatcher_options *options,
                                                         struct shunt_dispatcher **out);

/// Makes a dispatcher with no thread: its handlers run inside shunt_dispatcher_run(), and while the thread that made or
/// last ran it waits for a coop or the environment.
shunt_status shunt_dispatcher_create_host(struct shunt_env *env,
                                          const struct shunt_dispatcher_options *options,
                                          struct shunt_dispatcher **out);

/// Blocks, and runs a host dispatcher's demands on this thread for a time, or until the environment has ended. With 0
/// it runs those that are ready, up to 1,024. `*ran`, which may be NULL, tells how many.
///
/// Returns SHUNT_WRONG_CONTEXT if it is being run already, and SHUNT_CLOSED if the environment had ended before.
shunt_status shunt_dispatcher_run(struct shunt_dispatcher *dispatcher, uint64_t duration_ns, size_t *ran);

/// Gives a descriptor for an event loop, readable while a host dispatcher has demands and once its environment has
/// ended. The dispatcher owns it: do not read or close it. Returns SHUNT_NO_RESOURCES if the system has none.
shunt_status shunt_dispatcher_descriptor(struct shunt_dispatcher *dispatcher, int *fd);

/// Returns `dispatcher`, as one more handle for you to release.
struct shunt_dispatcher *shunt_dispatcher_retain(struct shunt_dispatcher *dispatcher);

/// Releases a handle. With no other handle and no bound agent, it blocks until the threads are joined, or inside a
/// callback leaves that to the environment.
void shunt_dispatcher_release(struct shunt_dispatcher *dispatcher);

/// Makes a dispatcher from callbacks. Returns SHUNT_CLOSED once the environment has ended.
shunt_status shunt_dispatcher_create_custom(struct shunt_env *env,
                                            const char *name,
                                            const struct shunt_dispatcher_table *table,
                                            void *user,
                                            struct shunt_dispatcher **out);

/// Runs a demand on this thread, and ends the handle. Blocks for as long as the handler does, whose failure is its
/// agent's and is not returned. A demand whose message was evicted, expired or cancelled does nothing.
shunt_status shunt_demand_run(struct shunt_demand *demand);

/// Discards a demand, and ends the handle. Its message becomes a dead letter.
void shunt_demand_release(struct shunt_demand *demand);

/// Returns a SHUNT_DEMAND_ value.
uint32_t shunt_demand_kind(const struct shunt_demand *demand);

/// Returns the type of the demand's message, or NULL if it has none.
const struct shunt_type *shunt_demand_message_type(const struct shunt_demand *demand);

/// Returns the demand's agent, which lasts at least as long as the demand.
struct shunt_agent *shunt_demand_agent(const struct shunt_demand *demand);

/// Returns whether the demand's handler is thread-safe.
bool shunt_demand_is_thread_safe(const struct shunt_demand *demand);

/// Returns the relocatable message type whose payload is one `shunt_demand*`, for sending demands through an mchain.
/// Destroying such a message discards its demand, unless the pointer has been set to NULL.
const struct shunt_type *shunt_demand_type(void);

/// Lets an interpreter release its lock only when a call really waits, and end the wait on a signal. Whenever this
/// thread begins to wait in a send, a receive, a select or an ask, or for a coop or an environment, it calls `hook`,
/// and again every `period_ns` unless that is 0. A failure ends the wait as a stop ends a handler's, usually with
/// SHUNT_INTERRUPTED. A worker also calls it whenever it runs out of work, and ignores the result.
///
/// NULL removes the hook; `user` is borrowed until then.
shunt_status shunt_thread_on_wait(shunt_callback_fn hook, void *user, uint64_t period_ns);

/// Runs an environment in virtual time until `condition` holds, and blocks meanwhile. That is tested on this thread: at
/// first, and then whenever a handler has ended or blocked or timers have fired. `user` is borrowed for the call.
///
/// Returns SHUNT_TIMEOUT with the clock moved on by `timeout_ns`; with SHUNT_NEVER, SHUNT_WOULD_DEADLOCK and a dump when
/// nothing can ever happen; the failure of `condition`; and otherwise what shunt_env_advance() does.
shunt_status shunt_env_run_until(struct shunt_env *env,
                                 shunt_condition_fn condition,
                                 void *user,
                                 uint64_t timeout_ns);

/// Like shunt_env_run_until(), until the next time that a handler of `agent` for `type` has ended. A later life of a
/// supervised agent counts as the same agent.
shunt_status shunt_env_run_until_handled(struct shunt_env *env,
                                         struct shunt_agent *agent,
                                         const struct shunt_type *type,
                                         uint64_t timeout_ns);

/// Calls `test` on this thread once for each seed, and blocks meanwhile. Every environment in virtual time that this
/// thread makes during a call takes the seed, which picks one of the orders that the guarantees allow. The same seed and
/// flags give the same order again. `user` is borrowed for the call. `seed`, if not NULL, is set before each run.
///
/// Returns SHUNT_FAILED, with the seed and the cause as its text, after the first run in which `test` fails, an
/// environment's handler fails as shunt_env_wait() would report, or an environment has not ended. Returns SHUNT_INVALID if
/// a run makes no such environment.
shunt_status shunt_explore(shunt_test_fn test,
                           void *user,
                           const struct shunt_explore_options *options,
                           uint64_t *seed);

/// Returns whether the library was built with `SHUNT_NET`. Without it, the functions whose names start with
/// `shunt_nats_` or `shunt_page_` return SHUNT_UNSUPPORTED.
bool shunt_net_is_built(void);

/// Returns the type whose payload is a shunt_nats_event. Its name is "shunt.nats_event".
const struct shunt_type *shunt_nats_event_type(void);

/// Returns the type whose payload is a shunt_nats_stored. Its name is "shunt.nats_stored".
const struct shunt_type *shunt_nats_stored_type(void);

/// Connects to one of `servers`: URLs such as `nats://host:4222` or `tls://user:password@host`, with commas between
/// them. No error quotes a credential.
///
/// Blocks until it is connected or has tried each server. Returns SHUNT_NETWORK if none is reached, trusted and lets it
/// in, SHUNT_CLOSED if the environment is stopping, and SHUNT_WRONG_CONTEXT in virtual time.
shunt_status shunt_nats_connect(struct shunt_env *env,
                                const char *servers,
                                const struct shunt_nats_options *options,
                                struct shunt_nats **out);

/// Adds a reference, and returns `nats`.
struct shunt_nats *shunt_nats_retain(struct shunt_nats *nats);

/// Releases a reference. What has been sent still goes out.
void shunt_nats_release(struct shunt_nats *nats);

/// Returns whether there is a connection now.
bool shunt_nats_is_connected(const struct shunt_nats *nats);

/// Blocks until the server has read all that was sent before, and has stored what is durable.
///
/// Returns SHUNT_NETWORK if, since a flush last said so, a message was refused by the server or was on its way when the
/// connection broke. Also returns SHUNT_TIMEOUT, SHUNT_CLOSED, SHUNT_INTERRUPTED, and SHUNT_WOULD_DEADLOCK on the
/// connection's own thread.
shunt_status shunt_nats_flush(struct shunt_nats *nats, uint64_t timeout_ns);

/// Lets a type cross the connection as the bytes of its payload. You vouch that any bytes of that size are a valid
/// payload, that it has no padding with secrets in it, and that all processes lay it out alike. A signal needs this too.
///
/// Returns SHUNT_INVALID for a private type or one with a destructor, and SHUNT_EXISTS if it has a codec.
shunt_status shunt_nats_add_plain(struct shunt_nats *nats,
                                  const struct shunt_type *type);

/// Lets a type cross the connection through a codec, which is kept until the connection closes.
///
/// Returns SHUNT_INVALID for a private type, and SHUNT_EXISTS if the connection has the type already.
shunt_status shunt_nats_add_codec(struct shunt_nats *nats,
                                  const struct shunt_type *type,
                                  shunt_encode_fn encode,
                                  shunt_decode_fn decode,
                                  void *user,
                                  shunt_destroy_fn destroy);

/// Adds `size` bytes to what an encoder has written.
///
/// Returns SHUNT_NO_RESOURCES if there is no memory for them.
shunt_status shunt_nats_append(struct shunt_nats_bytes *out, const void *bytes, size_t size);

/// Makes an mbox that publishes to `subject`, which has no wildcards or spaces. Delivery is at most once, unless it is
/// durable.
///
/// A send to it waits and fails by the connection's limit. It also returns SHUNT_INVALID for a type that the connection
/// does not have, SHUNT_TOO_LARGE past the server's limit, and SHUNT_FAILED if the codec fails.
shunt_status shunt_nats_subject(struct shunt_nats *nats,
                                const char *subject,
                                const struct shunt_nats_subject_options *options,
                                struct shunt_mbox **out);

/// Writes `size` bytes as one token of a subject, the way shunt_last_error() writes its text. The token has no dot,
/// wildcard, space or line break, and different bytes give different tokens. Returns 0 only on an error.
size_t shunt_nats_token(const void *text, size_t size, char *buf, size_t cap);

/// Makes a durable queue unless there is one with that name: a JetStream stream, on disk, that keeps each message until
/// it is acknowledged.
///
/// Blocks for up to twice the connection's timeout. Returns SHUNT_EXISTS if the queue differs in an option that is set,
/// SHUNT_NETWORK if the server refuses, and otherwise fails like shunt_nats_flush().
shunt_status shunt_nats_create_queue(struct shunt_nats *nats,
                                     const char *name,
                                     const struct shunt_nats_queue_options *options);

/// Sends what arrives on `subject`, which may have wildcards, to `to`. Only the `count` types in `types` get in, and
/// anything else is a dead letter. Filters and hooks run on the connection's thread.
///
/// While there is a connection, it blocks until the server has the subscription. Returns SHUNT_NETWORK if the server does
/// not permit that, and SHUNT_CLOSED if the environment is stopping.
shunt_status shunt_nats_import_subject(struct shunt_nats *nats,
                                       const char *subject,
                                       const struct shunt_type *const *types,
                                       size_t count,
                                       struct shunt_mbox *to,
                                       const struct shunt_nats_import_options *options,
                                       struct shunt_nats_import **out);

/// Like shunt_nats_import_subject(), for a durable queue or any other JetStream stream. It pulls only what `to` has room
/// for. A message is acknowledged once it and all its copies are destroyed, unless a handler of one did not return
/// SHUNT_OK, or one became a dead letter or was kept until its agent was destroyed: then it comes again.
///
/// Blocks and fails like shunt_nats_create_queue(), where SHUNT_EXISTS is about the group.
shunt_status shunt_nats_import_queue(struct shunt_nats *nats,
                                     const char *queue,
                                     const struct shunt_type *const *types,
                                     size_t count,
                                     struct shunt_mbox *to,
                                     const struct shunt_nats_import_options *options,
                                     struct shunt_nats_import **out);

/// Ends an import, without blocking. What the server has sent to it by then is still delivered, answered and
/// acknowledged. It gets nothing that its connection sends after this call, or anyone after the next shunt_nats_flush().
void shunt_nats_import_release(struct shunt_nats_import *import);

/// Writes the subject that a message was imported from, or "", the way shunt_last_error() writes its text.
size_t shunt_nats_subject_of(const struct shunt_message *message, char *buf, size_t cap);

/// Returns how often an imported message has been delivered, this time included; and 0 for any other.
uint64_t shunt_nats_deliveries(const struct shunt_message *message);

/// Has a message from a durable queue come again, as if its handler had failed. It does nothing to any other.
shunt_status shunt_nats_redeliver(struct shunt_message *message);

/// Serves a page that updates itself at `/`, Prometheus's metrics at `/metrics`, and the dump at `/dump` and
/// `/dump.json`. No request changes anything.
///
/// Returns SHUNT_EXISTS if the port is taken, SHUNT_NETWORK if it cannot listen for another reason, SHUNT_CLOSED if the
/// environment is stopping, and SHUNT_WRONG_CONTEXT in virtual time.
shunt_status shunt_page_serve(struct shunt_env *env, const struct shunt_page_options *options, struct shunt_page **out);

/// Returns where a browser on this machine finds the page, such as "http://127.0.0.1:40123/". It lasts as long as `page`.
const char *shunt_page_url(const struct shunt_page *page);

/// Returns the port that it listens on.
uint32_t shunt_page_port(const struct shunt_page *page);

/// Stops serving. Blocks until the port is closed.
void shunt_page_release(struct shunt_page *page);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SHUNT_H */
