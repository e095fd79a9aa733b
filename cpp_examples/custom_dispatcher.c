/* A dispatcher in plain C: four threads that always take the newest demand first.
 *
 * That is the worst order there is, yet each agent gets its messages in order and one at a time. The library hands a
 * demand over only when it is safe to run, so a dispatcher just decides where and when. */

#include "check.h"

#include <pthread.h>

enum { THREADS = 4, AGENTS = 8, MESSAGES = 1000 };

typedef struct node {
    shunt_demand* demand;
    struct node* below;
} node;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    node* top;
    bool closing;
    pthread_t threads[THREADS];
    int started;
} stack_pool;

/* Owns the demand from now on, even if it fails. Any thread may call it. */
static shunt_status push(void* user, shunt_demand* demand) {
    stack_pool* pool = user;
    node* added = malloc(sizeof *added);
    if (added == NULL) {
        shunt_demand_release(demand);
        return shunt_fail("out of memory");
    }
    pthread_mutex_lock(&pool->lock);
    *added = (node){demand, pool->top};
    pool->top = added;
    pthread_cond_signal(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    return SHUNT_OK;
}

/* Waits for a demand. Returns NULL once the pool is closing and empty. */
static node* pop(stack_pool* pool) {
    pthread_mutex_lock(&pool->lock);
    while (pool->top == NULL && !pool->closing) {
        pthread_cond_wait(&pool->changed, &pool->lock);
    }
    node* taken = pool->top;
    pool->top = taken != NULL ? taken->below : NULL;
    pthread_mutex_unlock(&pool->lock);
    return taken;
}

static void* work(void* pool) {
    for (node* taken; (taken = pop(pool)) != NULL; free(taken)) {
        check(shunt_demand_run(taken->demand));
    }
    return NULL;
}

/* Runs when the last handle and the last agent have gone, and never inside a demand, so it can join the threads. */
static void destroy(void* user) {
    stack_pool* pool = user;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    while (pool->started > 0) {
        pthread_join(pool->threads[--pool->started], NULL);
    }
}

static shunt_status start_stack_pool(shunt_env* env, stack_pool* pool, shunt_dispatcher** out) {
    for (; pool->started < THREADS; ++pool->started) {
        if (pthread_create(&pool->threads[pool->started], NULL, work, pool) != 0) {
            destroy(pool);
            return shunt_fail("cannot start a thread");
        }
    }
    const shunt_dispatcher_table table = {.push = push, .destroy = destroy};
    return shunt_dispatcher_create_custom(env, "stack", &table, pool, out);
}

/* An exclusive handler, so its agent's count needs no lock. */
static shunt_status on_number(void* user, const void* number, shunt_message* message) {
    int* count = user;
    (void)message;
    return *(const int*)number == (*count)++ ? SHUNT_OK : shunt_fail("a number came out of order");
}

int main(void) {
    static stack_pool pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    int counts[AGENTS] = {0};
    const shunt_type* number_type;
    shunt_env* env;
    shunt_dispatcher* dispatcher = NULL;
    shunt_coop* coop;
    shunt_agent* agents[AGENTS];

    check(shunt_type_register("number", sizeof(int), 0, SHUNT_TYPE_RELOCATABLE, NULL, &number_type));
    check(shunt_env_create(NULL, &env));
    check(start_stack_pool(env, &pool, &dispatcher));
    check(shunt_coop_create(env, &(shunt_coop_options){.dispatcher = dispatcher}, &coop));
    for (int agent = 0; agent < AGENTS; ++agent) {
        check(shunt_agent_create(coop, NULL, &agents[agent]));
        check(shunt_agent_on(agents[agent], number_type, on_number, &counts[agent]));
    }
    check(shunt_coop_register(coop));

    for (int number = 0; number < MESSAGES; ++number) {
        for (int agent = 0; agent < AGENTS; ++agent) {
            check(shunt_send(shunt_agent_mbox(agents[agent]), number_type, &number, sizeof number));
        }
    }
    check(shunt_env_stop(env, 0));
    check(shunt_env_wait(env, SHUNT_NEVER));

    int handled = 0;
    for (int agent = 0; agent < AGENTS; ++agent) {
        handled += counts[agent];
        shunt_agent_release(agents[agent]);
    }
    shunt_coop_release(coop);
    shunt_dispatcher_release(dispatcher);
    shunt_env_release(env);

    printf("%d messages, each in order\n", handled);
    return handled == AGENTS * MESSAGES ? EXIT_SUCCESS : EXIT_FAILURE;
}
