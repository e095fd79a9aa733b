/* The smallest Shunt program in C: one agent, one message. */

#include <shunt.h>

#include <stdio.h>

static shunt_status on_greeting(void* user, const void* text, shunt_message* message) {
    (void)user, (void)message;
    return puts(text) >= 0 ? SHUNT_OK : shunt_fail("cannot print");
}

int main(void) {
    const char text[16] = "hello";
    const shunt_type* greeting = NULL;
    shunt_env* env = NULL;
    shunt_coop* coop = NULL;
    shunt_agent* agent = NULL;
    const bool failed = shunt_type_register("greeting", sizeof text, 0, SHUNT_TYPE_RELOCATABLE, NULL, &greeting) ||
                        shunt_env_create(NULL, &env) || shunt_coop_create(env, NULL, &coop) ||
                        shunt_agent_create(coop, NULL, &agent) || shunt_agent_on(agent, greeting, on_greeting, NULL) ||
                        shunt_coop_register(coop) || shunt_send(shunt_agent_mbox(agent), greeting, text, sizeof text) ||
                        shunt_env_stop(env, 0) || shunt_env_wait(env, SHUNT_NEVER); /* Handles what is waiting. */
    char cause[256];
    if (failed && shunt_last_error(cause, sizeof cause) != 0) {
        fprintf(stderr, "%s\n", cause);
    }
    shunt_agent_release(agent);
    shunt_coop_release(coop);
    shunt_env_release(env);
    return failed;
}
