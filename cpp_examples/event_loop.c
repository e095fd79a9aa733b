/* Shunt inside a program's own poll() loop.
 *
 * An agent on the host dispatcher runs on the loop's thread. It gets numbers from timers, and sends their squares to
 * an mchain that the loop reads. Both offer a descriptor that is readable while there is something to do. */

#include "check.h"

#include <poll.h>

enum { NUMBERS = 5, PAUSE_NS = 10 * 1000 * 1000, PATIENCE_MS = 60 * 1000 };

static const shunt_type* number_type;

static shunt_status on_number(void* squares, const void* payload, shunt_message* message) {
    const int number = *(const int*)payload;
    const int square = number * number;
    (void)message;
    return shunt_send(shunt_mchain_mbox(squares), number_type, &square, sizeof square);
}

/* Returns the sum of the squares. A real loop would watch its sockets here too. */
static int run_loop(shunt_dispatcher* host, shunt_mchain* squares) {
    struct pollfd watched[] = {{.events = POLLIN}, {.events = POLLIN}};
    check(shunt_dispatcher_descriptor(host, &watched[0].fd));
    check(shunt_mchain_descriptor(squares, &watched[1].fd));

    int sum = 0;
    for (int received = 0; received < NUMBERS && poll(watched, 2, PATIENCE_MS) > 0;) {
        if (watched[0].revents != 0) {
            check(shunt_dispatcher_run(host, 0, NULL)); /* A time of 0 runs what is ready, and does not wait. */
        }
        shunt_message* message;
        if (watched[1].revents != 0 && shunt_mchain_receive(squares, 0, &message) == SHUNT_OK) {
            const int square = *(const int*)shunt_message_payload(message);
            shunt_message_release(message);
            printf("%d\n", square);
            sum += square;
            ++received;
        }
    }
    return sum;
}

int main(void) {
    shunt_env* env;
    shunt_dispatcher* host;
    shunt_mchain* squares;
    shunt_coop* coop;
    shunt_agent* agent;

    check(shunt_type_register("number", sizeof(int), 0, SHUNT_TYPE_RELOCATABLE, NULL, &number_type));
    check(shunt_env_create(NULL, &env));
    check(shunt_dispatcher_create_host(env, NULL, &host));
    check(shunt_mchain_create(env, NULL, &squares));
    check(shunt_coop_create(env, &(shunt_coop_options){.dispatcher = host}, &coop));
    check(shunt_agent_create(coop, NULL, &agent));
    check(shunt_agent_on(agent, number_type, on_number, squares));
    check(shunt_coop_register(coop));

    for (int number = 1; number <= NUMBERS; ++number) {
        const shunt_send_options later = {.delay_ns = (uint64_t)number * PAUSE_NS};
        check(shunt_send_with(shunt_agent_mbox(agent), number_type, &number, sizeof number, &later));
    }
    const int sum = run_loop(host, squares);

    /* The agent also finishes on this thread, so run the dispatcher until the environment has ended. */
    check(shunt_env_stop(env, 0));
    const shunt_status ended = shunt_dispatcher_run(host, SHUNT_NEVER, NULL);
    check(ended == SHUNT_CLOSED ? shunt_env_wait(env, SHUNT_NEVER) : ended);

    shunt_agent_release(agent);
    shunt_coop_release(coop);
    shunt_mchain_release(squares);
    shunt_dispatcher_release(host);
    shunt_env_release(env);
    return sum == 1 + 4 + 9 + 16 + 25 ? EXIT_SUCCESS : EXIT_FAILURE;
}
