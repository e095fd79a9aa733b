/* The exports of the network part are there in every build. None of these calls gets as far as a connection. */

#include "expect.h"

#include <shunt.h>
#include <string.h>

static void count(void* counter) { ++*(int*)counter; }

static bool last_error_has(const char* words) {
    char text[256];
    shunt_last_error(text, sizeof text);
    return strstr(text, words) != NULL;
}

int main(void) {
    const bool is_built = shunt_net_is_built();
    const shunt_status refusal = is_built ? SHUNT_INVALID : SHUNT_UNSUPPORTED;
    shunt_env* env = NULL;
    EXPECT(shunt_env_create(NULL, &env) == SHUNT_OK);

    int destructions = 0;
    const shunt_limit limit = {.capacity = 1, .user = &destructions, .destroy = count};
    const shunt_nats_options options = {.limit = &limit};
    shunt_nats* nats = (shunt_nats*)&options;
    EXPECT(shunt_nats_connect(env, NULL, &options, &nats) == refusal && nats == NULL);
    EXPECT(last_error_has(is_built ? "`servers`" : "SHUNT_NET=ON"));
    EXPECT(shunt_nats_connect(env, "", NULL, &nats) == refusal);
    EXPECT(shunt_nats_connect(NULL, "", &options, &nats) == SHUNT_INVALID);
    EXPECT(shunt_nats_connect(env, "", &options, NULL) == SHUNT_INVALID);
    EXPECT(shunt_nats_add_codec(NULL, NULL, NULL, NULL, &destructions, count) == refusal);
    EXPECT(destructions == 4);

    shunt_mbox* subject = NULL;
    shunt_nats_import* import = NULL;
    EXPECT(shunt_nats_add_plain(NULL, shunt_nats_stored_type()) == refusal);
    EXPECT(shunt_nats_append(NULL, "", 0) == refusal);
    EXPECT(shunt_nats_subject(NULL, "a", NULL, &subject) == refusal);
    EXPECT(shunt_nats_create_queue(NULL, "a", NULL) == refusal);
    EXPECT(shunt_nats_import_subject(NULL, "a", NULL, 0, NULL, NULL, &import) == refusal);
    EXPECT(shunt_nats_import_queue(NULL, "a", NULL, 0, NULL, NULL, &import) == refusal);
    EXPECT(shunt_nats_flush(NULL, 0) == refusal);
    EXPECT(!shunt_nats_is_connected(NULL) && shunt_nats_retain(NULL) == NULL);
    shunt_nats_release(NULL);
    shunt_nats_import_release(NULL);

    const shunt_page_options nowhere = {.address = "nowhere"};
    shunt_page* page = NULL;
    EXPECT(shunt_page_serve(env, &nowhere, &page) == refusal && page == NULL);
    EXPECT(shunt_page_serve(NULL, NULL, &page) == SHUNT_INVALID && shunt_page_serve(env, NULL, NULL) == SHUNT_INVALID);
    EXPECT(shunt_page_url(NULL) == NULL && shunt_page_port(NULL) == 0);
    shunt_page_release(NULL);

    char text[4] = "old";
    EXPECT(shunt_nats_token(NULL, 1, text, sizeof text) == 0 && text[0] == '\0');
    EXPECT(shunt_nats_token("a.b", 3, text, sizeof text) == (is_built ? 5 : 0));
    EXPECT(strcmp(text, is_built ? "a%2" : "") == 0);

    /* A handler may use these whether or not its message came from the network. */
    const shunt_nats_event event = {0};
    shunt_message* local = NULL;
    EXPECT(shunt_message_create(shunt_nats_event_type(), &event, sizeof event, &local) == SHUNT_OK);
    EXPECT(shunt_nats_subject_of(local, text, sizeof text) == 0 && shunt_nats_subject_of(NULL, NULL, 0) == 0);
    EXPECT(shunt_nats_deliveries(local) == 0 && shunt_nats_deliveries(NULL) == 0);
    EXPECT(shunt_nats_redeliver(local) == SHUNT_OK && shunt_nats_redeliver(NULL) == SHUNT_INVALID);
    shunt_message_release(local);
    shunt_env_release(env);
    return failures;
}
