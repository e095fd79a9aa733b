/* Traps that an actor runtime can set for its users, and that this one must not, from C. */

#include "expect.h"

#include <shunt.h>

#include <string.h>

static const shunt_type* letter = NULL;
static char seen[32];

static shunt_status send_letter(shunt_mbox* to, char value) { return shunt_send(to, letter, &value, 1); }

/* Notes the letter, or the agent's own if it has one. It fails on '!', and gives up on '.'. */
static shunt_status on_letter(void* own, const void* payload, shunt_message* message) {
    (void)message;
    const char value = *(const char*)payload;
    seen[strlen(seen)] = *(const char*)(own != NULL ? own : payload);
    if (value == '.') {
        return shunt_agent_deactivate(shunt_agent_current());
    }
    return value == '!' ? SHUNT_FAILED : SHUNT_OK;
}

static bool runs(shunt_env* env, const char* expected) {
    const bool matches = shunt_env_advance(env, 0) == SHUNT_OK && strcmp(seen, expected) == 0;
    for (size_t index = 0; index < sizeof seen; ++index) {
        seen[index] = 0;
    }
    return matches;
}

static shunt_status count_offers(void* offers, const shunt_event* event) {
    *(int*)offers += event->kind == SHUNT_EVENT_OFFERED;
    return SHUNT_OK;
}

static shunt_status ignoring_case(void* user, const void* payload, uint64_t* key) {
    (void)user;
    *key = *(const unsigned char*)payload % 32U;
    return SHUNT_OK;
}

static void release_draft(void* draft) {
    shunt_coop_release(draft);
    seen[0] = 'd';
}

static void test_one_agent(shunt_env* env) {
    shunt_coop* coop = NULL;
    shunt_agent* agent = NULL;
    shunt_message* message = NULL;
    shunt_message* reply = NULL;
    shunt_timer* timer = NULL;
    int offers = 0;
    EXPECT(shunt_coop_create(env, NULL, &coop) == SHUNT_OK);
    EXPECT(shunt_agent_create(coop, &(shunt_agent_options){.reaction = SHUNT_REACTION_IGNORE}, &agent) == SHUNT_OK);
    EXPECT(shunt_agent_limit(agent, letter, &(shunt_limit){.capacity = 2, .key = ignoring_case}) == SHUNT_OK);
    EXPECT(shunt_agent_on(agent, letter, on_letter, NULL) == SHUNT_OK && shunt_coop_register(coop) == SHUNT_OK);
    shunt_mbox* const mbox = shunt_agent_mbox(agent);

    EXPECT(shunt_env_on_trace(env, count_offers, &offers, NULL) == SHUNT_OK);
    EXPECT(send_letter(mbox, '!') == SHUNT_OK && send_letter(mbox, 'b') == SHUNT_OK && runs(env, "!b") && offers == 2);
    EXPECT(shunt_env_on_trace(env, NULL, NULL, NULL) == SHUNT_OK);

    EXPECT(!send_letter(mbox, 'a') && !send_letter(mbox, 'b') && !send_letter(mbox, 'A') && runs(env, "Ab"));

    EXPECT(shunt_message_create(letter, "t", 1, &message) == SHUNT_OK);
    EXPECT(shunt_ask(mbox, message, SHUNT_NEVER, &reply) == SHUNT_NO_REPLY && runs(env, "t"));
    shunt_message_release(message);
    EXPECT(shunt_message_create(letter, "t", 1, &message) == SHUNT_OK);
    EXPECT(shunt_timer_start(mbox, message, 5, 5, 0, &timer) == SHUNT_INVALID);
    EXPECT(shunt_timer_start(mbox, message, 5, 5, SHUNT_SEND_MAY_SHARE, &timer) == SHUNT_OK);
    EXPECT(shunt_env_advance(env, 10) == SHUNT_OK && runs(env, "tt"));

    shunt_timer_release(timer);
    shunt_message_release(message);
    shunt_agent_release(agent);
    shunt_coop_release(coop);
}

static void test_round_robin(shunt_env* env) {
    static char names[] = "wxyz";
    shunt_coop* coop = NULL;
    shunt_mbox* turns = NULL;
    EXPECT(shunt_coop_create(env, NULL, &coop) == SHUNT_OK);
    EXPECT(shunt_mbox_create(env, &(shunt_mbox_options){.kind = SHUNT_MBOX_ROUND_ROBIN}, &turns) == SHUNT_OK);
    for (char* name = names; *name != 0; ++name) {
        const shunt_subscription subscription = {.from = turns, .type = letter, .handler = on_letter, .user = name};
        shunt_agent* agent = NULL;
        EXPECT(shunt_agent_create(coop, NULL, &agent) == SHUNT_OK);
        EXPECT(shunt_agent_subscribe(agent, &subscription) == SHUNT_OK);
        shunt_agent_release(agent);
    }
    EXPECT(shunt_coop_register(coop) == SHUNT_OK && send_letter(turns, '.') == SHUNT_OK && runs(env, "w"));
    for (const char* next = "xyzx"; *next != 0; ++next) {
        EXPECT(send_letter(turns, 'a') == SHUNT_OK && runs(env, (char[]){*next, 0}));
    }
    shunt_mbox_release(turns);
    shunt_coop_release(coop);
}

static shunt_status pass_on(void* to, const void* payload, shunt_message* message) {
    const char value = *(const char*)payload;
    return value == '?' ? shunt_reply(message, letter, "r", 1) : send_letter(to, value);
}

static shunt_status say_goodbye(void* to) { return send_letter(to, 'g'); }

static shunt_status on_outcome(void* own, shunt_status outcome, const void* payload, shunt_message* reply) {
    return outcome == SHUNT_OK ? on_letter(own, payload, reply) : on_letter(own, "-", NULL);
}

/* Had the server failed, it would not answer, and the wait in test_shutdown() would say so. */
static void test_receivers_that_have_gone(shunt_env* env) {
    shunt_coop* coop = NULL;
    shunt_agent* server = NULL;
    shunt_mchain* closed = NULL;
    shunt_message* request = NULL;
    shunt_message* reply = NULL;
    EXPECT(shunt_mchain_create(env, NULL, &closed) == SHUNT_OK && shunt_mchain_close(closed, 0) == SHUNT_OK);
    shunt_mbox* const gone = shunt_mchain_mbox(closed);
    EXPECT(shunt_coop_create(env, NULL, &coop) == SHUNT_OK);
    EXPECT(!shunt_agent_create(coop, &(shunt_agent_options){.on_finish = say_goodbye, .user = gone}, &server));
    EXPECT(shunt_agent_on(server, letter, pass_on, gone) == SHUNT_OK && shunt_coop_register(coop) == SHUNT_OK);
    shunt_mbox* const mbox = shunt_agent_mbox(server);
    EXPECT(send_letter(mbox, 'a') == SHUNT_OK && runs(env, ""));

    /* A request whose asker has given up reaches nobody. */
    shunt_mchain* slow = NULL;
    EXPECT(shunt_mchain_create(env, NULL, &slow) == SHUNT_OK && !shunt_message_create(letter, "?", 1, &request));
    EXPECT(shunt_ask(shunt_mchain_mbox(slow), request, 0, &reply) == SHUNT_TIMEOUT);
    shunt_message_release(request);
    EXPECT(shunt_mchain_receive(slow, 0, &request) == SHUNT_EMPTY);

    EXPECT(shunt_message_create(letter, "?", 1, &request) == SHUNT_OK);
    EXPECT(shunt_agent_ask(server, mbox, request, SHUNT_NEVER, on_outcome, NULL, NULL) == SHUNT_OK && runs(env, "r"));
    EXPECT(shunt_coop_deregister(coop, SHUNT_END_NORMAL, 0) == SHUNT_OK && !shunt_coop_wait(coop, SHUNT_NEVER));

    shunt_message_release(request);
    shunt_agent_release(server);
    shunt_coop_release(coop);
    shunt_mchain_release(slow);
    shunt_mchain_release(closed);
}

static void test_shutdown(shunt_env* env) {
    shunt_coop* draft = NULL;
    EXPECT(shunt_coop_create(env, NULL, &draft) == SHUNT_OK);
    EXPECT(shunt_coop_attach(draft, NULL, NULL, draft, release_draft) == SHUNT_OK);
    EXPECT(shunt_env_stop(env, 0) == SHUNT_OK && shunt_env_wait(env, SHUNT_NEVER) == SHUNT_OK && seen[0] == 'd');
}

static shunt_status note_receiver(void* user, const shunt_event* event) {
    (void)user;
    seen[strlen(seen)] = event->receiver != NULL ? 'r' : '-';
    return SHUNT_OK;
}

/* A hook that retained it would be left with a dangling handle. */
static void test_no_hook_is_shown_a_chain_that_is_being_destroyed(shunt_env* env) {
    shunt_mchain* chain = NULL;
    const shunt_limit limit = {.capacity = 1, .overflow = SHUNT_OVERFLOW_DROP_NEWEST};
    EXPECT(shunt_mchain_create(env, &(shunt_mchain_options){.limit = &limit}, &chain) == SHUNT_OK);
    EXPECT(shunt_env_on_dead_letter(env, note_receiver, NULL, NULL) == SHUNT_OK);
    EXPECT(!send_letter(shunt_mchain_mbox(chain), 'a') && !send_letter(shunt_mchain_mbox(chain), 'b'));
    shunt_mchain_release(chain);
    EXPECT(runs(env, "r-") && shunt_env_on_dead_letter(env, NULL, NULL, NULL) == SHUNT_OK);
}

static void test_a_message_that_is_sent_on_is_timed_afresh(shunt_env* env) {
    shunt_mchain* chain = NULL;
    shunt_message* message = NULL;
    shunt_stats* stats = NULL;
    EXPECT(shunt_mchain_create(env, NULL, &chain) == SHUNT_OK && shunt_env_set_timing(env, true) == SHUNT_OK);
    EXPECT(!send_letter(shunt_mchain_mbox(chain), 'a') && !shunt_env_advance(env, 5));
    EXPECT(!shunt_mchain_receive(chain, 0, &message) && !shunt_env_set_timing(env, false));
    EXPECT(!shunt_env_advance(env, 100) && !shunt_message_send(shunt_mchain_mbox(chain), message, NULL));
    shunt_message_release(message);
    EXPECT(!shunt_mchain_receive(chain, 0, &message) && !shunt_env_stats(env, &stats));
    EXPECT(shunt_stats_at(stats, 0)->wait_max_ns == 5);
    shunt_stats_release(stats);
    shunt_message_release(message);
    shunt_mchain_release(chain);
}

int main(void) {
    shunt_env* env = NULL;
    EXPECT(shunt_type_register("letter", 1, 0, SHUNT_TYPE_RELOCATABLE, NULL, &letter) == SHUNT_OK);
    EXPECT(shunt_env_create(&(shunt_env_options){.flags = SHUNT_ENV_VIRTUAL_TIME}, &env) == SHUNT_OK);
    test_one_agent(env);
    test_round_robin(env);
    test_receivers_that_have_gone(env);
    test_no_hook_is_shown_a_chain_that_is_being_destroyed(env);
    test_a_message_that_is_sent_on_is_timed_afresh(env);
    test_shutdown(env);
    shunt_env_release(env);
    return failures;
}
