/* A runtime with one thread: each callback of an agent or a coop on its host dispatcher must come on that thread. */

#include "expect.h"

#include <poll.h>
#include <pthread.h>
#include <shunt.h>
#include <stdatomic.h>

/* The user data of one kind of callback. */
typedef struct {
    const char* name;
    atomic_int calls;
    atomic_int destroyed;
} witness;

enum { HOOKS, HANDLER, STATE, LISTENER, TASK, STEP, REPLY, LATE_REPLY, ENDED, PARENT, FACTORY, KINDS };

static witness witnesses[KINDS] = {
    {.name = "hooks"}, {.name = "handler"}, {.name = "state"},   {.name = "listener"},
    {.name = "task"},  {.name = "step"},    {.name = "reply"},   {.name = "late reply"},
    {.name = "ended"}, {.name = "parent"},  {.name = "factory"},
};

static pthread_t own_thread;
static atomic_int foreign_calls;
static const shunt_type* signal_type;
static shunt_dispatcher* host;
static shunt_mchain* requests;
static shunt_coop* life;
static shunt_agent* agent;

static void check_thread(const witness* self, const char* what) {
    if (!pthread_equal(pthread_self(), own_thread)) {
        fprintf(stderr, "%s: %s on another thread\n", self->name, what);
        ++foreign_calls;
    }
}

static void destroy(void* user) {
    witness* const self = user;
    check_thread(self, "destroyed");
    ++self->destroyed;
}

static shunt_status see(void* user) {
    witness* const self = user;
    check_thread(self, "called");
    ++self->calls;
    return SHUNT_OK;
}

static shunt_status see_state(void* user, shunt_state state, const char* name) {
    (void)state, (void)name;
    return see(user);
}

static shunt_status see_outcome(void* user, shunt_status outcome, const void* payload, shunt_message* message) {
    (void)outcome, (void)payload, (void)message;
    return see(user);
}

static shunt_status see_end(void* user, uint32_t reason) {
    (void)reason;
    return see(user);
}

static shunt_status fail(void* user, const void* payload, shunt_message* message) {
    (void)payload, (void)message;
    see(user);
    return shunt_fail("as the test intends");
}

static shunt_status wait_briefly(void* user, const void* payload, shunt_message* message) {
    (void)payload, (void)message;
    see(user);
    return shunt_await_time(agent, 1000, &(shunt_continuation){see_outcome, &witnesses[STEP], destroy});
}

static shunt_status fill(void* user, shunt_coop* draft) {
    const shunt_agent_options options = {
        .dispatcher = host, .on_start = see, .on_finish = see, .user = &witnesses[HOOKS], .destroy = destroy};
    const shunt_subscription failing = {
        .type = signal_type, .handler = fail, .user = &witnesses[HANDLER], .destroy = destroy};
    const shunt_state_options timed = {
        .name = "timed", .on_enter = see, .on_exit = see, .user = &witnesses[STATE], .destroy = destroy};
    const shunt_task_options task = {.start = wait_briefly, .user = &witnesses[TASK], .destroy = destroy};
    shunt_state state = 0;
    life = draft;
    shunt_agent_release(agent);
    const bool failed = shunt_agent_create(draft, &options, &agent) || shunt_agent_subscribe(agent, &failing) ||
                        shunt_state_create(agent, &timed, &state) ||
                        shunt_state_listen(agent, see_state, &witnesses[LISTENER], destroy) ||
                        shunt_state_time_limit(agent, state, 1000000, SHUNT_STATE_DEFAULT) ||
                        shunt_state_switch(agent, state) || shunt_task_spawn(agent, &task, NULL) ||
                        shunt_coop_attach(draft, see, see_end, &witnesses[ENDED], destroy);
    return failed ? SHUNT_FAILED : see(user);
}

static void* answer(void* unused) {
    shunt_message* request = NULL;
    EXPECT(shunt_mchain_receive(requests, 0, &request) == SHUNT_OK);
    shunt_reply(request, signal_type, NULL, 0);
    shunt_message_release(request);
    return unused;
}

static void answer_from_another_thread(void) {
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, answer, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void ask(witness* user) {
    shunt_message* request = NULL;
    EXPECT(shunt_message_create(signal_type, NULL, 0, &request) == SHUNT_OK);
    EXPECT(shunt_agent_ask(agent, shunt_mchain_mbox(requests), request, SHUNT_NEVER, see_outcome, user, destroy) ==
           SHUNT_OK);
    shunt_message_release(request);
}

/* One turn of the runtime's loop. Returns false once the environment has ended. */
static bool turn(void) {
    struct pollfd entry = {.events = POLLIN};
    const bool is_ready = shunt_dispatcher_descriptor(host, &entry.fd) == SHUNT_OK && poll(&entry, 1, 60000) == 1;
    EXPECT(is_ready);
    return is_ready && shunt_dispatcher_run(host, 0, NULL) == SHUNT_OK;
}

static void turn_until(int kind, int calls) {
    while (witnesses[kind].calls < calls && turn()) {
    }
}

int main(void) {
    shunt_env* env = NULL;
    shunt_coop* parent = NULL;
    shunt_coop* supervisor = NULL;
    own_thread = pthread_self();
    EXPECT(shunt_type_register("signal", 0, 0, 0, NULL, &signal_type) == SHUNT_OK);
    EXPECT(shunt_env_create(NULL, &env) == SHUNT_OK && shunt_mchain_create(env, NULL, &requests) == SHUNT_OK);
    EXPECT(shunt_dispatcher_create_host(env, NULL, &host) == SHUNT_OK);
    EXPECT(shunt_coop_create(env, &(shunt_coop_options){.dispatcher = host}, &parent) == SHUNT_OK);
    EXPECT(shunt_coop_attach(parent, NULL, see_end, &witnesses[PARENT], destroy) == SHUNT_OK);
    EXPECT(shunt_coop_register(parent) == SHUNT_OK);
    EXPECT(shunt_coop_supervise(env, &(shunt_coop_options){.parent = parent}, NULL, fill, &witnesses[FACTORY], destroy,
                                &supervisor) == SHUNT_OK);

    turn_until(STATE, 2);
    turn_until(STEP, 1);
    ask(&witnesses[REPLY]);
    answer_from_another_thread();
    turn_until(REPLY, 1);

    EXPECT(shunt_send(shunt_agent_mbox(agent), signal_type, NULL, 0) == SHUNT_OK);
    turn_until(STATE, 4);

    /* The agent is closed, and its finish is waiting for the loop. */
    ask(&witnesses[LATE_REPLY]);
    EXPECT(shunt_coop_deregister(life, SHUNT_END_NORMAL, SHUNT_STOP_DISCARD) == SHUNT_OK);
    answer_from_another_thread();

    shunt_env_detach(env);
    while (turn()) {
    }
    for (int kind = 0; kind < KINDS; ++kind) {
        expect(witnesses[kind].destroyed != 0 && (witnesses[kind].calls != 0) == (kind != LATE_REPLY),
               witnesses[kind].name, __LINE__);
    }
    EXPECT(witnesses[FACTORY].calls == 2 && foreign_calls == 0);

    shunt_agent_release(agent);
    shunt_coop_release(supervisor);
    shunt_coop_release(parent);
    shunt_mchain_release(requests);
    shunt_dispatcher_release(host);
    return failures;
}
