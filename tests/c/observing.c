/* Dumps, slow handlers, timelines and metrics from C, with a name that needs escaping in every format.
 *
 * Given a folder, it leaves them there for tests/cli/test_observing.py. */

#include "expect.h"

#include <shunt.h>

#include <stdio.h>
#include <string.h>

#define NAME "a\"b\\c\n</script>\x01\xc3\xa9"
#define OK(call) EXPECT((call) == SHUNT_OK)
#define SECOND UINT64_C(1000000000)

typedef struct {
    shunt_mchain* told;
    shunt_mchain* release;
    const shunt_type* signal;
} Scene;

static shunt_status await(shunt_mchain* chain) {
    shunt_message* message = NULL;
    const shunt_status status = shunt_mchain_receive(chain, 60 * SECOND, &message);
    shunt_message_release(message);
    return status;
}

static shunt_status block(void* scene, const void* payload, shunt_message* message) {
    (void)payload;
    (void)message;
    return await(((Scene*)scene)->release);
}

static shunt_status tell(void* user, const shunt_event* event) {
    const Scene* scene = user;
    EXPECT(event->kind == SHUNT_EVENT_SLOW_HANDLER && strcmp(event->receiver_name, NAME) == 0);
    return shunt_send(shunt_mchain_mbox(scene->told), scene->signal, NULL, 0);
}

static void save(const char* folder, const char* name, const char* text) {
    EXPECT(text != NULL);
    if (folder != NULL) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s", folder, name);
        FILE* file = fopen(path, "w");
        EXPECT(file != NULL && fputs(text, file) >= 0 && fclose(file) == 0);
    }
}

int main(int argc, char** argv) {
    const char* folder = argc > 1 ? argv[1] : NULL;
    Scene scene = {0};
    shunt_env* env = NULL;
    shunt_coop* coop = NULL;
    shunt_agent* agent = NULL;
    shunt_state state = 0;
    OK(shunt_type_register(NAME, 0, 0, 0, NULL, &scene.signal));
    OK(shunt_env_create(NULL, &env));
    OK(shunt_mchain_create(env, NULL, &scene.told));
    OK(shunt_mchain_create(env, &(shunt_mchain_options){.name = NAME}, &scene.release));
    OK(shunt_env_set_timing(env, true));
    OK(shunt_env_start_timeline(env, 0));
    OK(shunt_env_on_slow_handler(env, SECOND / 100, tell, &scene, NULL));
    OK(shunt_coop_create(env, &(shunt_coop_options){.name = NAME}, &coop));
    OK(shunt_agent_create(coop, &(shunt_agent_options){.name = NAME}, &agent));
    OK(shunt_state_create(agent, &(shunt_state_options){.name = NAME}, &state));
    OK(shunt_state_switch(agent, state));
    OK(shunt_agent_subscribe(
        agent, &(shunt_subscription){.type = scene.signal, .state = state, .handler = block, .user = &scene}));
    OK(shunt_coop_register(coop));
    OK(shunt_send(shunt_agent_mbox(agent), scene.signal, NULL, 0));
    OK(await(scene.told));

    shunt_dump* dump = NULL;
    do {
        shunt_dump_release(dump);
        OK(shunt_env_dump(env, &dump));
    } while (failures == 0 && strstr(shunt_dump_text(dump), "waiting for a message") == NULL);
    EXPECT(shunt_dump_cycles(dump) == 0);
    save(folder, "dump.txt", shunt_dump_text(dump));
    save(folder, "dump.json", shunt_dump_json(dump));
    shunt_dump_release(dump);

    shunt_stats* stats = NULL;
    OK(shunt_env_stats(env, &stats));
    EXPECT(strstr(shunt_stats_prometheus_of(stats, 1U << (unsigned)SHUNT_STATS_AGENT), "kind=\"env\"") == NULL);
    shunt_stats_release(stats);
    OK(shunt_send(shunt_mchain_mbox(scene.release), scene.signal, NULL, 0));
    OK(shunt_env_stop(env, 0));
    OK(shunt_env_wait(env, 60 * SECOND));
    OK(shunt_env_stats(env, &stats));
    save(folder, "metrics.txt", shunt_stats_prometheus(stats));
    shunt_stats_release(stats);

    char path[4096] = "/dev/null";
    if (folder != NULL) {
        snprintf(path, sizeof path, "%s/timeline.json", folder);
    }
    OK(shunt_env_stop_timeline(env));
    OK(shunt_env_write_timeline(env, path));
    shunt_agent_release(agent);
    shunt_coop_release(coop);
    shunt_mchain_release(scene.told);
    shunt_mchain_release(scene.release);
    shunt_env_release(env);
    return failures;
}
