/* The C interface with a server, and its odd arguments: net_c_api URL */

#include "../c/expect.h"

#include <shunt.h>
#include <stdlib.h>
#include <string.h>

static const uint64_t watchdog = 30000000000;

/* A word is a payload that owns a string. */
static void destroy_word(void* payload) { free(*(char**)payload); }

static shunt_status encode_word(void* user, const void* payload, shunt_nats_bytes* out) {
    (void)user;
    const char* const word = *(char* const*)payload;
    EXPECT(shunt_nats_append(out, NULL, 1) == SHUNT_INVALID && shunt_nats_append(out, "", SIZE_MAX) == SHUNT_TOO_LARGE);
    return shunt_nats_append(out, word, strlen(word));
}

static char* copy_of(const void* bytes, size_t size) {
    char* const word = calloc(size + 1, 1);
    return word != NULL ? memcpy(word, bytes, size) : NULL;
}

static shunt_status decode_word(void* user, const void* bytes, size_t size, void* payload) {
    (void)user;
    *(char**)payload = copy_of(bytes, size);
    return *(char**)payload != NULL ? SHUNT_OK : SHUNT_NO_RESOURCES;
}

static void check_odd_arguments(shunt_nats* nats, const shunt_type* word, shunt_mbox* to) {
    const shunt_type* private_type = NULL;
    const shunt_type* const with_null[] = {word, NULL};
    const shunt_type* const unknown = shunt_coop_end_type();
    shunt_mbox* subject = NULL;
    shunt_nats_import* import = NULL;
    EXPECT(shunt_type_register("c.word", 4, 0, SHUNT_TYPE_PRIVATE, NULL, &private_type) == SHUNT_OK);
    EXPECT(shunt_nats_add_plain(nats, private_type) == SHUNT_INVALID);
    EXPECT(shunt_nats_add_plain(nats, word) == SHUNT_INVALID);
    EXPECT(shunt_nats_add_plain(nats, NULL) == SHUNT_INVALID);
    EXPECT(shunt_nats_add_codec(nats, word, encode_word, NULL, NULL, NULL) == SHUNT_INVALID);
    EXPECT(shunt_nats_add_codec(nats, word, encode_word, decode_word, NULL, NULL) == SHUNT_EXISTS);

    const shunt_nats_subject_options subjects[] = {
        {.struct_size = 12},
        {.flags = 8},
        {.reserved = 1},
        {.flags = SHUNT_NATS_PACKED | SHUNT_NATS_DURABLE},
        {.reply_type_count = 1},
        {.reply_types = with_null, .reply_type_count = 2},
        {.reply_types = &unknown, .reply_type_count = 1},
    };
    for (size_t index = 0; index < sizeof subjects / sizeof *subjects; ++index) {
        EXPECT(shunt_nats_subject(nats, "a", &subjects[index], &subject) == SHUNT_INVALID);
    }
    EXPECT(shunt_nats_subject(nats, NULL, NULL, &subject) == SHUNT_INVALID);
    EXPECT(shunt_nats_subject(nats, "a", NULL, NULL) == SHUNT_INVALID);

    const shunt_nats_import_options imports[] = {
        {.flags = SHUNT_NATS_PACKED}, {.max_deliveries = 1}, {.group = "\xff"}};
    for (size_t index = 0; index < sizeof imports / sizeof *imports; ++index) {
        EXPECT(shunt_nats_import_subject(nats, "a", &word, 1, to, &imports[index], &import) == SHUNT_INVALID);
    }
    const shunt_nats_import_options endless[] = {{.capacity = SIZE_MAX}, {.ack_wait_ns = UINT64_MAX}};
    EXPECT(shunt_nats_import_queue(nats, "a", &word, 1, to, &endless[0], &import) == SHUNT_TOO_LARGE);
    EXPECT(shunt_nats_import_queue(nats, "a", &word, 1, to, &endless[1], &import) == SHUNT_TOO_LARGE);
    EXPECT(shunt_nats_import_subject(nats, "a", &word, SIZE_MAX, to, NULL, &import) == SHUNT_TOO_LARGE);
    EXPECT(shunt_nats_import_subject(nats, "a", &word, 0, to, NULL, &import) == SHUNT_INVALID);
    EXPECT(shunt_nats_import_subject(nats, "a", &unknown, 1, to, NULL, &import) == SHUNT_INVALID);
    EXPECT(shunt_nats_import_subject(nats, "a", &word, 1, NULL, NULL, &import) == SHUNT_INVALID);
    const shunt_nats_queue_options many = {.replicas = 6};
    EXPECT(shunt_nats_create_queue(nats, "a", &many) == SHUNT_TOO_LARGE);
    EXPECT(subject == NULL && import == NULL);
}

int main(int argc, char** argv) {
    shunt_env* env = NULL;
    shunt_mchain* inbox = NULL;
    shunt_nats* nats = NULL;
    const shunt_type* word = NULL;
    EXPECT(argc == 2 && shunt_env_create(NULL, &env) == SHUNT_OK && shunt_mchain_create(env, NULL, &inbox) == SHUNT_OK);
    EXPECT(shunt_type_register("c.word", sizeof(char*), 0, SHUNT_TYPE_RELOCATABLE, destroy_word, &word) == SHUNT_OK);
    const shunt_nats_options never = {.timeout_ns = SHUNT_NEVER};
    EXPECT(shunt_nats_connect(env, argv[1], &never, &nats) == SHUNT_TOO_LARGE);
    const shunt_nats_options options = {.events = shunt_mchain_mbox(inbox)};
    EXPECT(shunt_nats_connect(env, argv[1], &options, &nats) == SHUNT_OK && shunt_nats_is_connected(nats));
    EXPECT(shunt_nats_add_codec(nats, word, encode_word, decode_word, NULL, NULL) == SHUNT_OK);
    check_odd_arguments(nats, word, shunt_mchain_mbox(inbox));

    shunt_message* message = NULL;
    EXPECT(shunt_mchain_receive(inbox, watchdog, &message) == SHUNT_OK);
    EXPECT(shunt_message_type(message) == shunt_nats_event_type());
    EXPECT(((const shunt_nats_event*)shunt_message_payload(message))->kind == SHUNT_NATS_CONNECTED);
    shunt_message_release(message);

    const shunt_nats_queue_options queue = {.subject = "words.>"};
    const shunt_nats_subject_options durable = {.flags = SHUNT_NATS_DURABLE};
    shunt_mbox* words = NULL;
    shunt_message* reply = NULL;
    char* const hello = copy_of("hello", 5);
    EXPECT(shunt_nats_create_queue(nats, "words", &queue) == SHUNT_OK);
    EXPECT(shunt_nats_subject(nats, "words.en", &durable, &words) == SHUNT_OK);
    EXPECT(shunt_message_create(word, (const void*)&hello, sizeof hello, &message) == SHUNT_OK);
    EXPECT(shunt_ask(words, message, watchdog, &reply) == SHUNT_OK);
    EXPECT(shunt_message_type(reply) == shunt_nats_stored_type());
    EXPECT(((const shunt_nats_stored*)shunt_message_payload(reply))->sequence == 1);
    shunt_message_release(message);
    shunt_message_release(reply);

    const shunt_nats_import_options quick = {.retry_delay_ns = 1};
    shunt_nats_import* import = NULL;
    EXPECT(shunt_nats_import_queue(nats, "words", &word, 1, shunt_mchain_mbox(inbox), &quick, &import) == SHUNT_OK);
    for (uint64_t delivery = 1; delivery <= 2; ++delivery) {
        char subject[16];
        EXPECT(shunt_mchain_receive(inbox, watchdog, &message) == SHUNT_OK);
        EXPECT(strcmp(*(char* const*)shunt_message_payload(message), "hello") == 0);
        EXPECT(shunt_nats_subject_of(message, subject, sizeof subject) == 8 && strcmp(subject, "words.en") == 0);
        EXPECT(shunt_nats_deliveries(message) == delivery);
        if (delivery == 1) {
            EXPECT(shunt_nats_redeliver(message) == SHUNT_OK);
            shunt_message_release(message);
        }
    }

    /* Everything is safe to use and to release after its environment. */
    shunt_env_release(env);
    EXPECT(shunt_nats_flush(nats, watchdog) == SHUNT_CLOSED && !shunt_nats_is_connected(nats));
    EXPECT(shunt_nats_create_queue(nats, "late", NULL) == SHUNT_CLOSED);
    EXPECT(shunt_message_send(words, message, NULL) == SHUNT_CLOSED);
    shunt_message_release(message);
    shunt_nats_import_release(import);
    shunt_mbox_release(words);
    shunt_nats_release(nats);
    shunt_mchain_release(inbox);
    return failures;
}
