// Talks to cpp_examples/nats_json with the NATS C client, and prints the reply's header and payload.

#include <nats/nats.h>

#include <stdio.h>
#include <string.h>

static natsMsg* make(const char* subject, const char* header, const char* json) {
    natsMsg* message = NULL;
    natsMsg_Create(&message, subject, NULL, json, (int)strlen(json));
    natsMsgHeader_Set(message, "Shunt", header);
    return message;
}

int main(int argc, char** argv) {
    natsConnection* connection = NULL;
    if (argc != 2 || natsConnection_ConnectTo(&connection, argv[1]) != NATS_OK) {
        return 1;
    }
    natsMsg* const reading =
        make("plant.readings", "v=1; type=plant.Reading", "{\"sensor\":\"boiler\",\"celsius\":80.5}");
    natsMsg* const request = make("plant.hottest", "v=1; type=plant.GetHottest", "");
    natsMsg* reply = NULL;
    const char* header = NULL;
    if (natsConnection_PublishMsg(connection, reading) != NATS_OK ||
        natsConnection_RequestMsg(&reply, connection, request, 30000) != NATS_OK ||
        natsMsgHeader_Get(reply, "Shunt", &header) != NATS_OK) {
        return 1;
    }
    printf("%s %.*s\n", header, natsMsg_GetDataLength(reply), natsMsg_GetData(reply));
    return 0;
}
