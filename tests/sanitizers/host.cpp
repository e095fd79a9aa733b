// A host that is built with a sanitizer. With no argument it is correct, and shares plain memory only in the ways that
// Shunt orders. An argument names a fault, which the sanitizer must report.

#include <shunt.hpp>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;

constexpr std::size_t rounds = 200;
constexpr std::size_t length = 100;

struct Text {
    std::string value = std::string(length, 'x');
};
struct Look {};
struct Question {
    std::string value;
};

void require(bool condition) {
    if (!condition) {
        std::cerr << "wrong result\n";
        std::abort();
    }
}

/// Written by exclusive handlers on any worker, and read last by its destructor.
struct Diary {
    std::string pages;
    std::size_t* total;

    explicit Diary(std::size_t& result) : total(&result) {}
    Diary(const Diary&) = delete;
    Diary& operator=(const Diary&) = delete;
    ~Diary() { *total = pages.size(); }
};

void agents_on_a_pool(const shunt::Environment& env) {
    std::size_t total = 0;
    std::size_t answered = 0;
    {
        const shunt::Coop coop(env, shunt::thread_pool(env, shunt::DispatcherOptions(4).demands_per_turn(1)));
        const shunt::Agent agent = coop.agent();
        auto owner = std::make_unique<Diary>(total);
        const Diary* diary = owner.get();
        agent.on([diary = std::move(owner)](const Text& text) { diary->pages += text.value; });
        agent.thread_safe().on([diary](const Look&) { require(diary->pages.size() % length == 0); });
        agent.on([](const Question& question, const shunt::Message& request) {
            shunt::reply<Text>(request, question.value + "!");
        });
        coop.start();

        std::thread other([&] {
            for (std::size_t round = 0; round < rounds; ++round) {
                shunt::send<Text>(agent);
                shunt::send<Look>(agent);
            }
        });
        for (std::size_t round = 0; round < rounds; ++round) {
            shunt::send<Text>(agent);
            answered += shunt::ask<Text>(agent, 60s, Question{Text().value}).value.size();
        }
        other.join();
        coop.deregister();
        coop.wait();
    }
    require(total == 2 * rounds * length && answered == rounds * (length + 1));
}

void mchains_and_timers(const shunt::Environment& env) {
    const shunt::Mchain chain(env);
    std::thread writer([&] {
        for (std::size_t round = 0; round < rounds; ++round) {
            shunt::send<Text>(chain);
            shunt::send_delayed<Text>(chain, 1ms);
        }
    });
    for (std::size_t round = 0; round < 2 * rounds; ++round) {
        require(chain.receive<Text>().value_or(Text{""}).value.size() == length);
    }
    writer.join();
}

/// The last reader of a broadcast destroys what the others have read.
void broadcast_until_shutdown() {
    const shunt::Environment env;
    const shunt::Mbox news(env);
    const shunt::Coop coop(env, shunt::active_object(env));
    std::vector<std::size_t> totals(3);
    for (std::size_t& total : totals) {
        coop.agent().from(news).on([&total](const Text& text) { total += text.value.size(); });
    }
    coop.start();
    for (std::size_t round = 0; round < rounds; ++round) {
        shunt::send<Text>(news);
    }
    env.shutdown();
    require(totals == std::vector<std::size_t>(3, rounds * length));
}

/// Two agents write one variable. They even take turns, and send messages, but nothing orders the writes.
void race() {
    const shunt::Environment env;
    const shunt::Coop coop(env, shunt::active_object(env));
    const std::vector<shunt::Agent> agents{coop.agent(), coop.agent()};
    std::size_t shared = 0;
    std::atomic<int> turns{0};
    for (const shunt::Agent& agent : agents) {
        agent.on([&](const Text& text) {
            shared += text.value.size();
            shunt::send<Look>(agent);
        });
        agent.on([&](const Look&) { turns.fetch_add(1, std::memory_order_relaxed); });
    }
    coop.start();

    for (const shunt::Agent& agent : agents) {
        const int before = turns.load(std::memory_order_relaxed);
        shunt::send<Text>(agent);
        while (turns.load(std::memory_order_relaxed) == before) {
            std::this_thread::yield();
        }
    }
    env.shutdown();
}

/// Reads a payload whose block the library has freed.
void use_after_release() {
    const shunt::Environment env;
    const shunt::Mchain chain(env);
    shunt::send<Text>(chain);
    const auto* payload = static_cast<const volatile char*>(shunt_message_payload(chain.receive().get()));
    std::cout << *payload;
}

} // namespace

int main(int argc, char** argv) try {
    const std::string fault = argc > 1 ? argv[1] : "";
    if (fault == "race") {
        race();
    } else if (fault == "use-after-release") {
        use_after_release();
    } else {
        const shunt::Environment env;
        agents_on_a_pool(env);
        mchains_and_timers(env);
        broadcast_until_shutdown();
    }
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return EXIT_FAILURE;
}
