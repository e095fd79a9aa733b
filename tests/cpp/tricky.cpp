// The custom dispatcher of cpp_examples/device_sim.

#include "../../cpp_examples/device_sim/tricky.hpp"

#include <doctest/doctest.h>

#include <atomic>
#include <cerrno>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>

#include <dlfcn.h>
#include <pthread.h>

namespace {

using namespace std::chrono_literals;

constexpr auto watchdog = 60s;

struct Slow {
    int number;
};
struct Quick {
    int number;
};

shunt::Dispatcher tricky(const shunt::Environment& env, unsigned threads) {
    return shunt::make_dispatcher<Tricky<Slow>>(env, "tricky", env, threads);
}

/// Watches the threads that the test's own thread starts while it exists, and refuses all past `allowed`.
struct ThreadBudget {
    static inline thread_local ThreadBudget* current = nullptr;

    unsigned allowed;
    unsigned started = 0;
    std::atomic<unsigned> ended{0};

    explicit ThreadBudget(unsigned threads) : allowed(threads) { current = this; }
    ~ThreadBudget() { current = nullptr; }
};

struct Launch {
    void* (*body)(void*);
    void* argument;
    ThreadBudget* budget;
};

void* run_counted(void* user) {
    const std::unique_ptr<Launch> launch(static_cast<Launch*>(user));
    void* const result = launch->body(launch->argument);
    ++launch->budget->ended;
    return result;
}

/// Holds every handler that enters, until it is opened.
class Gate {
public:
    void enter(char kind) {
        std::unique_lock lock(mutex_);
        entered_ += kind;
        changed_.notify_all();
        changed_.wait(lock, [&] { return passes_ > 0; });
        --passes_;
    }

    /// The kinds that have entered, in order, once there are `count` of them.
    std::string entered(std::size_t count) {
        std::unique_lock lock(mutex_);
        changed_.wait_for(lock, watchdog, [&] { return entered_.size() >= count; });
        return entered_;
    }

    void let_through(int count) {
        const std::lock_guard lock(mutex_);
        passes_ += count;
        changed_.notify_all();
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    std::string entered_;
    int passes_ = 0;
};

} // namespace

#ifdef __linux__
// Takes the place of the C library's function in this program.
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                              void* argument) noexcept {
    // A sanitizer that is linked into the program has a version of its own, which this one replaces.
    static void* const sanitized = dlsym(RTLD_DEFAULT, "__interceptor_pthread_create");
    static const auto real = reinterpret_cast<decltype(&pthread_create)>(
        sanitized != nullptr ? sanitized : dlsym(RTLD_NEXT, "pthread_create"));
    ThreadBudget* const budget = ThreadBudget::current;
    if (budget == nullptr) {
        return real(thread, attributes, body, argument);
    }
    if (budget->started == budget->allowed) {
        return EAGAIN;
    }
    ++budget->started;
    return real(thread, attributes, run_counted, std::make_unique<Launch>(Launch{body, argument, budget}).release());
}

TEST_CASE("it starts exactly its threads, and joins them whichever one fails to start") {
    const shunt::Environment env;
    for (unsigned threads = 2; threads <= 9; ++threads) {
        for (unsigned allowed = 0; allowed <= threads + 1; ++allowed) {
            CAPTURE(threads);
            CAPTURE(allowed);
            const ThreadBudget budget(allowed);
            if (allowed < threads) {
                CHECK_THROWS_AS(Tricky<Slow>(env, threads), std::system_error);
            } else {
                CHECK_NOTHROW(Tricky<Slow>(env, threads));
            }
            CHECK(budget.started == std::min(allowed, threads));
            CHECK(budget.ended == budget.started);
        }
    }
    CHECK_THROWS_AS(Tricky<Slow>(env, 1), std::invalid_argument);
}
#endif

TEST_CASE("slow work fills three quarters of the threads, and quick work the rest") {
    for (const auto& [threads, for_slow] : {std::pair{2U, 1U}, {3, 2}, {4, 3}, {5, 3}, {7, 5}, {8, 6}, {20, 15}}) {
        Gate gate;
        shunt::Environment env;
        const shunt::Coop coop(env, tricky(env, threads));
        const shunt::Agent agent = coop.agent();
        agent.thread_safe().on([&](const Slow&) { gate.enter('s'); }).on([&](const Quick&) { gate.enter('q'); });
        coop.start();

        for (unsigned count = 0; count < threads; ++count) {
            shunt::send<Slow>(agent);
        }
        gate.entered(for_slow);
        for (unsigned count = 0; count < threads; ++count) {
            shunt::send<Quick>(agent);
        }
        CHECK(gate.entered(threads) == std::string(for_slow, 's') + std::string(threads - for_slow, 'q'));
        gate.let_through(static_cast<int>(2 * threads));
    }
}

TEST_CASE("a thread that may choose takes slow work first") {
    Gate chooser;
    Gate other;
    shunt::Environment env;
    const shunt::Coop coop(env, tricky(env, 2));
    const shunt::Agent agent = coop.agent();
    agent.thread_safe().on([&](const Slow&) { chooser.enter('s'); });
    agent.thread_safe().on([&](const Quick& quick) { (quick.number == 0 ? other : chooser).enter('q'); });
    coop.start();

    shunt::send<Slow>(agent);
    chooser.entered(1);
    shunt::send<Quick>(agent, 0);
    other.entered(1);
    for (int count = 0; count < 3; ++count) {
        shunt::send<Quick>(agent, 1);
        shunt::send<Slow>(agent);
    }
    chooser.let_through(7);
    CHECK(chooser.entered(7) == "ssssqqq");
    other.let_through(1);
}

TEST_CASE("exclusive agents keep their order across both chains, and coops can come and go") {
    constexpr int messages = 200;
    constexpr int started = -1;
    std::vector<int> expected(messages + 2);
    std::iota(expected.begin(), expected.end(), started);

    std::minstd_rand random(1);
    shunt::Environment env;
    const shunt::Dispatcher dispatcher = tricky(env, 4);
    for (int round = 0; round < 3; ++round) {
        std::vector<std::vector<int>> logs(10);
        std::vector<shunt::Agent> agents;
        const shunt::Coop coop(env, dispatcher);
        for (std::vector<int>& log : logs) {
            shunt::AgentOptions options;
            options.on_start([&] { log.push_back(int{started}); }).on_finish([&] { log.push_back(int{messages}); });
            agents.push_back(coop.agent(options)
                                 .on([&](const Slow& slow) { log.push_back(slow.number); })
                                 .on([&](const Quick& quick) { log.push_back(quick.number); }));
        }
        coop.start();
        for (int number = 0; number < messages; ++number) {
            for (const shunt::Agent& agent : agents) {
                random() % 2 == 0 ? shunt::send<Slow>(agent, number) : shunt::send<Quick>(agent, number);
            }
        }
        coop.deregister();
        coop.wait(watchdog);
        CHECK(logs == std::vector(logs.size(), expected));
    }
}
