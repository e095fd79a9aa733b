// A server with the durable queue "jobs", which holds some numbers.

#ifndef SHUNT_TESTS_NET_QUEUE_RIG_HPP
#define SHUNT_TESTS_NET_QUEUE_RIG_HPP

#include "support.hpp"

struct QueueRig {
    Server server;
    Node node{server};
    const shunt::Mbox jobs = node.nats.subject("jobs", shunt::SubjectOptions().durable());
    shunt::ImportOptions quick = shunt::ImportOptions().retry_delay(1ms);

    explicit QueueRig(int count = 0) {
        node.nats.create_queue("jobs");
        for (int number = 0; number < count; ++number) {
            shunt::send<Number>(jobs, number);
        }
        node.nats.flush();
    }

    [[nodiscard]] long stored() const { return Peer(server).jetstream_number("STREAM.INFO.jobs", "messages"); }
    [[nodiscard]] long of_consumer(const char* field) const {
        return Peer(server).jetstream_number("CONSUMER.INFO.jobs.shunt", field);
    }
    [[nodiscard]] bool empties() const {
        return eventually([this] { return stored() == 0; });
    }

    /// Tells the inbox how often a message has been delivered.
    void note(const shunt::Message& message) const {
        shunt::send<Number>(node.inbox, static_cast<int>(shunt::deliveries_of(message)));
    }
};

#endif
