/* The smallest Shunt program in C: one agent, one message. */

#include <shunt.h>

#include <stdio.h>
#include <stdlib.h>

static void check(shunt_status status) {
    char cause[256];
    if (status != SHUNT_OK) {
        shunt_last_error(cause, sizeof cause);
        fprintf(stderr, "%s\n", cause);
        exit(EXIT_FAILURE);
    }
}

static shunt_status on_greeting(void* user, const void* text, shunt_message* message) {
    (void)user, (void)message;
    return puts(text) >= 0 ? SHUNT_OK : shunt_fail("cannot print");
}

int main(void) {
    const char text[16] = "hello";
    const shunt_type* greeting;
    shunt_env* env;
    shunt_coop* coop;
    shunt_agent* agent;

    check(shunt_type_register("greeting", sizeof text, 0, SHUNT_TYPE_RELOCATABLE, NULL, &greeting));
    check(shunt_env_create(NULL, &env));
    check(shunt_coop_create(env, NULL, &coop));
    check(shunt_agent_create(coop, NULL, &agent));
    check(shunt_agent_on(agent, greeting, on_greeting, NULL));
    check(shunt_coop_register(coop));

    check(shunt_send(shunt_agent_mbox(agent), greeting, text, sizeof text));
    check(shunt_env_stop(env, 0)); /* What is waiting is still handled. */
    check(shunt_env_wait(env, SHUNT_NEVER));

    shunt_agent_release(agent);
    shunt_coop_release(coop);
    shunt_env_release(env);
}
