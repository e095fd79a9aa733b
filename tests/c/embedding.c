/* What an interpreter needs: a hook that ends waits, and timers that outlive their handles. */

#include "expect.h"

#include <shunt.h>

static shunt_status fail_every_third(void* calls) { return ++*(int*)calls % 3 == 0 ? SHUNT_FAILED : SHUNT_OK; }

int main(void) {
    const shunt_limit limit = {.capacity = 1, .wait_ns = SHUNT_NEVER};
    const shunt_mchain_options options = {.limit = &limit};
    const shunt_type* type = NULL;
    shunt_env* env = NULL;
    shunt_mchain* chain = NULL;
    shunt_message* message = NULL;
    shunt_message* received = NULL;
    shunt_timer* timer = NULL;
    int calls = 0;
    EXPECT(shunt_type_register("signal", 0, 0, 0, NULL, &type) == SHUNT_OK);
    EXPECT(shunt_env_create(NULL, &env) == SHUNT_OK && shunt_mchain_create(env, &options, &chain) == SHUNT_OK);
    shunt_mbox* const mbox = shunt_mchain_mbox(chain);

    EXPECT(shunt_thread_on_wait(fail_every_third, &calls, 1000) == SHUNT_OK);
    EXPECT(shunt_mchain_receive(chain, 0, &received) == SHUNT_EMPTY && calls == 0);
    EXPECT(shunt_mchain_receive(chain, SHUNT_NEVER, &received) == SHUNT_INTERRUPTED && calls == 3);
    EXPECT(shunt_message_create(type, NULL, 0, &message) == SHUNT_OK);
    EXPECT(shunt_ask(mbox, message, SHUNT_NEVER, &received) == SHUNT_INTERRUPTED && calls == 6);
    shunt_message_release(message);
    EXPECT(shunt_send(mbox, type, NULL, 0) == SHUNT_INTERRUPTED && calls == 9);
    EXPECT(shunt_env_wait(env, SHUNT_NEVER) == SHUNT_INTERRUPTED && calls == 12);
    /* The request's asker has given up. */
    EXPECT(shunt_mchain_receive(chain, 0, &received) == SHUNT_EMPTY && shunt_send(mbox, type, NULL, 0) == SHUNT_OK);
    EXPECT(shunt_mchain_receive(chain, SHUNT_NEVER, &received) == SHUNT_OK && calls == 12);
    shunt_message_release(received);

    EXPECT(shunt_thread_on_wait(fail_every_third, &calls, 0) == SHUNT_OK);
    EXPECT(shunt_env_wait(env, 2000000) == SHUNT_TIMEOUT && calls <= 13);
    EXPECT(shunt_thread_on_wait(NULL, NULL, 0) == SHUNT_OK);

    EXPECT(shunt_message_create(type, NULL, 0, &message) == SHUNT_OK);
    EXPECT(shunt_timer_start(mbox, message, 1000000, 0, 0, &timer) == SHUNT_OK);
    shunt_timer_detach(timer);
    EXPECT(shunt_mchain_receive(chain, 60000000000, &received) == SHUNT_OK);

    shunt_message_release(received);
    shunt_message_release(message);
    shunt_mchain_release(chain);
    shunt_env_release(env);
    return failures;
}
