// The workloads of shunt.cpp on the NATS C client.

#include <nats/nats.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

enum { WINDOW = 30000 };

static atomic_long received;
static bool has_header;

static void check(natsStatus status) {
    if (status != NATS_OK) {
        fprintf(stderr, "peer_nats_c: %s\n", natsStatus_GetText(status));
        _Exit(1);
    }
}

static natsMsg* make_block(const char* subject) {
    static const char block[64];
    natsMsg* message = NULL;
    check(natsMsg_Create(&message, subject, NULL, block, sizeof block));
    if (has_header) {
        check(natsMsgHeader_Set(message, "Shunt", "v=1; type=bench.Block"));
    }
    return message;
}

static void on_message(natsConnection* connection, natsSubscription* subscription, natsMsg* message, void* user) {
    (void)subscription;
    (void)user;
    if (natsMsg_GetReply(message) != NULL) {
        natsMsg* const reply = make_block(natsMsg_GetReply(message));
        check(natsConnection_PublishMsg(connection, reply));
        natsMsg_Destroy(reply);
    }
    atomic_store_explicit(&received, received + 1, memory_order_relaxed);
    natsMsg_Destroy(message);
}

static void pause_briefly(void) { (void)thrd_sleep(&(struct timespec){.tv_nsec = 200000}, NULL); }

int main(int argc, char** argv) {
    if (argc != 4) {
        fputs("usage: peer_nats_c URL WORKLOAD COUNT\n", stderr);
        return 2;
    }
    const long count = strtol(argv[3], NULL, 10);
    const bool is_stream = strncmp(argv[2], "stream", strlen("stream")) == 0;
    has_header = strstr(argv[2], "_bare") == NULL;
    natsOptions* options = NULL;
    natsConnection* sender = NULL;
    natsConnection* receiver = NULL;
    natsSubscription* subscription = NULL;
    check(natsOptions_Create(&options));
    check(natsOptions_SetURL(options, argv[1]));
    // Without this each reply waits a millisecond for the flusher.
    check(natsOptions_SetSendAsap(options, !is_stream));
    check(natsConnection_Connect(&sender, options));
    check(natsConnection_Connect(&receiver, options));
    check(natsConnection_Subscribe(&subscription, receiver, "bench", on_message, NULL));
    check(natsConnection_Flush(receiver));

    natsMsg* const block = make_block("bench");
    const int64_t start = nats_NowInNanoSeconds();
    for (long number = 0; number < count; ++number) {
        if (is_stream) {
            while (number % 256 == 0 && number - received > WINDOW) {
                pause_briefly();
            }
            check(natsConnection_PublishMsg(sender, block));
        } else {
            natsMsg* reply = NULL;
            check(natsConnection_RequestMsg(&reply, sender, block, 10000));
            natsMsg_Destroy(reply);
        }
    }
    while (received < count) {
        pause_briefly();
    }
    printf("%ld\n", (long)(nats_NowInNanoSeconds() - start) / count);
    return 0;
}
