/* Batches, deferral, a changed limit, requests and a watched coop, from C. */

#include "expect.h"

#include <shunt.h>

#include <string.h>

static const shunt_type* letter = NULL;
static const shunt_type* go = NULL;
static char seen[32];

static shunt_status send_letter(shunt_agent* to, char value) {
    return shunt_send(shunt_agent_mbox(to), letter, &value, 1);
}

/* Notes each letter, and a '?' after one that is awaited. */
static shunt_status on_letters(void* user, const void* const* payloads, shunt_message* const* messages, size_t count) {
    (void)user;
    for (size_t index = 0; index < count; ++index) {
        seen[strlen(seen)] = *(const char*)payloads[index];
        if (shunt_message_is_request(messages[index]) && shunt_message_is_awaited(messages[index])) {
            EXPECT(shunt_message_deadline(messages[index]) == 1000);
            seen[strlen(seen)] = '?';
        }
    }
    seen[strlen(seen)] = '|';
    return SHUNT_OK;
}

static shunt_status ignore_outcome(void* user, shunt_status outcome, const void* payload, shunt_message* reply) {
    (void)user;
    (void)outcome;
    (void)payload;
    (void)reply;
    return SHUNT_OK;
}

static shunt_status fail_to_start(void* user) {
    (void)user;
    return shunt_fail("no device");
}

static shunt_status keep_end(void* kept, const void* payload, shunt_message* message) {
    (void)message;
    *(shunt_coop_end*)kept = *(const shunt_coop_end*)payload;
    return SHUNT_OK;
}

static void test_letters(shunt_env* env) {
    shunt_coop* coop = NULL;
    shunt_agent* agent = NULL;
    shunt_message* request = NULL;
    shunt_state open = 0;
    EXPECT(shunt_coop_create(env, NULL, &coop) == SHUNT_OK && shunt_agent_create(coop, NULL, &agent) == SHUNT_OK);
    EXPECT(shunt_state_create(agent, NULL, &open) == SHUNT_OK);
    const shunt_subscription letters = {.type = letter, .state = open};
    const shunt_subscription opener = {.type = go, .flags = SHUNT_HANDLER_SWITCH, .next_state = open};
    EXPECT(shunt_agent_subscribe_batch(agent, &letters, 2, 100, on_letters) == SHUNT_OK);
    EXPECT(shunt_agent_subscribe(agent, &opener) == SHUNT_OK && shunt_agent_urgent(agent, go) == SHUNT_OK);
    EXPECT(shunt_state_defer(agent, SHUNT_STATE_DEFAULT, letter) == SHUNT_OK);
    EXPECT(shunt_agent_limit(agent, NULL, &(shunt_limit){.capacity = 1}) == SHUNT_OK);
    EXPECT(shunt_coop_register(coop) == SHUNT_OK);

    EXPECT(send_letter(agent, 'a') == SHUNT_OK && shunt_env_advance(env, 0) == SHUNT_OK);
    EXPECT(send_letter(agent, 'b') == SHUNT_FULL);
    EXPECT(shunt_agent_change_limit(agent, NULL, &(shunt_limit){.capacity = 3}) == SHUNT_OK);
    EXPECT(shunt_message_create(letter, "b", 1, &request) == SHUNT_OK);
    EXPECT(shunt_agent_ask(agent, shunt_agent_mbox(agent), request, 1000, ignore_outcome, NULL, NULL) == SHUNT_OK);
    EXPECT(send_letter(agent, 'c') == SHUNT_OK && shunt_send(shunt_agent_mbox(agent), go, NULL, 0) == SHUNT_OK);
    EXPECT(shunt_env_advance(env, 100) == SHUNT_OK && strcmp(seen, "ab?|c|") == 0);

    shunt_message_release(request);
    shunt_agent_release(agent);
    shunt_coop_release(coop);
}

static void test_watching(shunt_env* env) {
    shunt_coop* devices = NULL;
    shunt_coop* coop = NULL;
    shunt_agent* device = NULL;
    shunt_agent* watcher = NULL;
    static shunt_coop_end end;
    EXPECT(shunt_coop_create(env, &(shunt_coop_options){.name = "devices"}, &devices) == SHUNT_OK);
    EXPECT(shunt_agent_create(devices, &(shunt_agent_options){.on_start = fail_to_start}, &device) == SHUNT_OK);
    EXPECT(shunt_coop_create(env, NULL, &coop) == SHUNT_OK && shunt_agent_create(coop, NULL, &watcher) == SHUNT_OK);
    EXPECT(shunt_agent_on(watcher, shunt_coop_end_type(), keep_end, &end) == SHUNT_OK);
    EXPECT(shunt_agent_watch(watcher, devices, 7) == SHUNT_OK);
    EXPECT(shunt_coop_register(coop) == SHUNT_OK && shunt_coop_register(devices) == SHUNT_OK);
    EXPECT(shunt_env_advance(env, 0) == SHUNT_OK);
    EXPECT(end.coop == devices && end.tag == 7 && end.reason == SHUNT_END_FAILURE);
    EXPECT(strcmp(end.name, "devices") == 0 && strstr(end.failure, "no device") != NULL);

    shunt_agent_release(watcher);
    shunt_agent_release(device);
    shunt_coop_release(coop);
    shunt_coop_release(devices);
}

int main(void) {
    shunt_env* env = NULL;
    EXPECT(shunt_type_register("letter", 1, 1, SHUNT_TYPE_RELOCATABLE, NULL, &letter) == SHUNT_OK);
    EXPECT(shunt_type_register("go", 0, 0, 0, NULL, &go) == SHUNT_OK);
    EXPECT(shunt_env_create(&(shunt_env_options){.flags = SHUNT_ENV_VIRTUAL_TIME}, &env) == SHUNT_OK);
    test_letters(env);
    test_watching(env);
    EXPECT(shunt_env_stop(env, 0) == SHUNT_OK && shunt_env_wait(env, SHUNT_NEVER) == SHUNT_OK);
    shunt_env_release(env);
    return failures == 0 ? 0 : 1;
}
