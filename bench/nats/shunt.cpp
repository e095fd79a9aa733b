// Times 64-byte messages between two connections, and prints the nanoseconds for each: bench_nats URL WORKLOAD COUNT
//
// stream         a thread sends to an agent, and stays at most a window ahead of it, so that none is dropped
// request        a thread asks an agent, one request at a time
// ..._bare       the same with no header
// stream_packed  a stream whose messages may share a NATS message
// stream_codec   a stream of a type that has a codec

#include <shunt/net.hpp>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <string>
#include <string_view>
#include <thread>

using namespace std::chrono_literals;

struct Block {
    static constexpr const char* shunt_name = "bench.Block";
    char bytes[64];
};

constexpr long window = 30000;

static std::string encode(const Block& block) { return {block.bytes, sizeof block.bytes}; }

static Block decode(std::string_view bytes) {
    Block block{};
    bytes.copy(block.bytes, sizeof block.bytes);
    return block;
}

int main(int argc, char** argv) try {
    if (argc != 4) {
        std::fputs("usage: bench_nats URL WORKLOAD COUNT\n", stderr);
        return 2;
    }
    const std::string workload = argv[2];
    const long count = std::stol(argv[3]);
    const bool is_stream = workload.rfind("stream", 0) == 0;
    shunt::SubjectOptions how = shunt::SubjectOptions().replies<Block>();
    shunt::ImportOptions accepting;
    if (workload.find("_bare") != std::string::npos) {
        how.bare();
        accepting.bare();
    } else if (workload == "stream_packed") {
        how.packed();
    }

    alignas(128) std::atomic<long> received{0};
    const shunt::Environment near;
    const shunt::Environment far;
    const shunt::Nats sender(near, argv[1]);
    const shunt::Nats receiver(far, argv[1]);
    for (const shunt::Nats* nats : {&sender, &receiver}) {
        if (workload == "stream_codec") {
            nats->add_codec<Block>(encode, decode);
        } else {
            nats->add_plain<Block>();
        }
    }
    const shunt::Coop coop(far);
    const shunt::Agent agent = coop.agent();
    if (is_stream) {
        agent.on([&](const Block&) {
            received.store(received.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        });
    } else {
        agent.on([](const Block& block, const shunt::Message& request) { shunt::reply(request, block); });
    }
    coop.start();
    const shunt::Import import = receiver.import_subject<Block>("bench", agent, accepting);
    const shunt::Mbox to = sender.subject("bench", how);

    const auto start = std::chrono::steady_clock::now();
    for (long number = 0; number < count; ++number) {
        if (is_stream) {
            while (number % 256 == 0 && number - received > window) {
                std::this_thread::sleep_for(200us);
            }
            shunt::send<Block>(to);
        } else {
            shunt::ask<Block>(to, 10s, Block{});
        }
    }
    while (is_stream && received < count) {
        std::this_thread::sleep_for(200us);
    }
    std::printf("%ld\n", static_cast<long>((std::chrono::steady_clock::now() - start) / 1ns) / count);
} catch (const std::exception& error) {
    std::fprintf(stderr, "bench_nats: %s\n", error.what());
    return 1;
}
