/* Virtual time and exploration from C, with each choice of where handlers run. */

#include "expect.h"

#include <shunt.h>
#include <string.h>

static const uint64_t ms = 1000000;
static const shunt_type* letter;

typedef struct {
    shunt_env* env;
    shunt_coop* coop;
    shunt_agent* agents[2];
    uint64_t sleep_ns;
    shunt_status slept;
    char log[8];
} Scene;

static shunt_status on_letter(void* user, const void* payload, shunt_message* message) {
    Scene* const scene = user;
    (void)message;
    scene->slept = shunt_agent_sleep(scene->agents[0], scene->sleep_ns);
    strncat(scene->log, payload, 1);
    return SHUNT_OK;
}

/* Sends "a" to one agent and "b" to another. */
static void begin(Scene* scene, uint32_t flags, uint64_t sleep_ns) {
    *scene = (Scene){.sleep_ns = sleep_ns};
    const shunt_env_options options = {.flags = (uint32_t)SHUNT_ENV_VIRTUAL_TIME | flags};
    EXPECT(shunt_env_create(&options, &scene->env) == SHUNT_OK);
    EXPECT(shunt_coop_create(scene->env, NULL, &scene->coop) == SHUNT_OK);
    for (int index = 0; index < 2; ++index) {
        EXPECT(shunt_agent_create(scene->coop, NULL, &scene->agents[index]) == SHUNT_OK);
        EXPECT(shunt_agent_on(scene->agents[index], letter, on_letter, scene) == SHUNT_OK);
        EXPECT(shunt_send(shunt_agent_mbox(scene->agents[index]), letter, &"ab"[index], 1) == SHUNT_OK);
    }
    EXPECT(shunt_coop_register(scene->coop) == SHUNT_OK);
}

static void end(Scene* scene) {
    EXPECT(shunt_env_stop(scene->env, 0) == SHUNT_OK && shunt_env_wait(scene->env, SHUNT_NEVER) == SHUNT_OK);
    shunt_agent_release(scene->agents[0]);
    shunt_agent_release(scene->agents[1]);
    shunt_coop_release(scene->coop);
    shunt_env_release(scene->env);
}

static shunt_status has_two_letters(void* user, bool* holds) {
    *holds = strlen(((Scene*)user)->log) == 2;
    return SHUNT_OK;
}

static void test_a_sleep_across_the_end_of_an_advance(uint32_t flags, uint64_t ends_at) {
    Scene scene;
    begin(&scene, flags, 100 * ms);
    EXPECT(shunt_env_advance(scene.env, 10 * ms) == SHUNT_OK && shunt_env_now(scene.env) == ends_at);
    EXPECT(shunt_env_run_until(scene.env, has_two_letters, &scene, 5 * ms) == SHUNT_TIMEOUT);
    EXPECT(shunt_env_run_until(scene.env, has_two_letters, &scene, SHUNT_NEVER) == SHUNT_OK);
    EXPECT(shunt_env_now(scene.env) == 200 * ms && strcmp(scene.log, "ab") == 0);
    end(&scene);
}

static void test_running_until_an_event_is_exact_with_no_flag(void) {
    Scene scene;
    begin(&scene, 0, 100 * ms);
    EXPECT(shunt_env_run_until_handled(scene.env, scene.agents[0], letter, 10 * ms) == SHUNT_TIMEOUT);
    EXPECT(shunt_env_now(scene.env) == 10 * ms);
    EXPECT(shunt_env_run_until_handled(scene.env, scene.agents[0], letter, SHUNT_NEVER) == SHUNT_OK);
    EXPECT(shunt_env_now(scene.env) == 100 * ms);
    end(&scene);
}

static void test_an_endless_wait_on_the_tests_own_stack_fails(bool has_timer) {
    Scene scene;
    shunt_mbox* nobody = NULL;
    shunt_message* tick = NULL;
    shunt_timer* timer = NULL;
    begin(&scene, 0, SHUNT_NEVER);
    EXPECT(shunt_mbox_create(scene.env, NULL, &nobody) == SHUNT_OK);
    EXPECT(shunt_message_create(letter, "t", 1, &tick) == SHUNT_OK);
    EXPECT(!has_timer || shunt_timer_start(nobody, tick, ms, 60000 * ms, SHUNT_SEND_MAY_SHARE, &timer) == SHUNT_OK);
    EXPECT(shunt_env_advance(scene.env, 10 * ms) == SHUNT_OK);
    EXPECT(scene.slept == SHUNT_WOULD_DEADLOCK && strcmp(scene.log, "a") == 0);
    shunt_timer_release(timer);
    shunt_message_release(tick);
    shunt_mbox_release(nobody);
    end(&scene);
}

static shunt_status expects_a_first(void* user, uint64_t seed) {
    Scene scene;
    (void)user, (void)seed;
    begin(&scene, 0, 0);
    end(&scene);
    return scene.log[0] == 'a' ? SHUNT_OK : shunt_fail("b came first");
}

static void test_exploring(void) {
    uint64_t seed = 0;
    uint64_t again = 0;
    char text[64];
    EXPECT(shunt_explore(expects_a_first, NULL, NULL, &seed) == SHUNT_FAILED && seed != 0);
    shunt_last_error(text, sizeof text);
    EXPECT(strstr(text, ": b came first") != NULL);
    const shunt_explore_options replay = {.first_seed = seed, .seeds = 1};
    EXPECT(shunt_explore(expects_a_first, NULL, &replay, &again) == SHUNT_FAILED && again == seed);
}

int main(void) {
    shunt_env* env = NULL;
    EXPECT(shunt_type_register("letter", 1, 1, 0, NULL, &letter) == SHUNT_OK);
    EXPECT(shunt_env_create(&(shunt_env_options){.flags = SHUNT_ENV_HELPER_THREADS}, &env) == SHUNT_INVALID);
    test_a_sleep_across_the_end_of_an_advance(SHUNT_ENV_SECOND_STACK, 10 * ms);
    test_a_sleep_across_the_end_of_an_advance(SHUNT_ENV_HELPER_THREADS, 10 * ms);
    test_a_sleep_across_the_end_of_an_advance(0, 100 * ms);
    test_running_until_an_event_is_exact_with_no_flag();
    test_an_endless_wait_on_the_tests_own_stack_fails(false);
    test_an_endless_wait_on_the_tests_own_stack_fails(true);
    test_exploring();
    return failures;
}
