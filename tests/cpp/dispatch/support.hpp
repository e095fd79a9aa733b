// What the tests of dispatchers share.

#ifndef SHUNT_TESTS_DISPATCH_SUPPORT_HPP
#define SHUNT_TESTS_DISPATCH_SUPPORT_HPP

#include "../agent/support.hpp"

#include <functional>

using shunt::DispatcherOptions;
using shunt::StatsKind;

/// A count that threads can wait for.
class Count {
public:
    void add() {
        const std::lock_guard lock(mutex_);
        ++value_;
        raised_.notify_all();
    }
    void wait(int least) {
        std::unique_lock lock(mutex_);
        REQUIRE(raised_.wait_for(lock, watchdog, [&] { return value_ >= least; }));
    }
    /// Returns once `party` threads are in here together.
    void meet(int party) {
        add();
        wait(party);
    }
    int get() {
        const std::lock_guard lock(mutex_);
        return value_;
    }

private:
    std::mutex mutex_;
    std::condition_variable raised_;
    int value_ = 0;
};

/// The most threads that were ever inside at once.
class Crowd {
public:
    void visit(const std::function<void()>& stay = std::this_thread::yield) {
        const int inside = ++inside_;
        for (int known = peak_; known < inside && !peak_.compare_exchange_weak(known, inside);) {
        }
        stay();
        --inside_;
    }
    int peak() const { return peak_; }

private:
    std::atomic<int> inside_{0};
    std::atomic<int> peak_{0};
};

/// Waits for something that nothing announces.
inline void await(const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + watchdog;
    while (!condition()) {
        REQUIRE((std::chrono::steady_clock::now() < deadline));
        std::this_thread::sleep_for(1ms);
    }
}

/// A message that says what its handler does. One type keeps these tests quick to compile.
struct Closure {
    std::function<void()> run;
};
/// The same, for a thread-safe handler.
struct SafeClosure : Closure {};
/// The same again, for another lane.
struct SlowClosure : Closure {};

inline void post(shunt::Destination to, std::function<void()> run) { shunt::send<Closure>(to, std::move(run)); }
inline void post_safe(shunt::Destination to, std::function<void()> run) {
    shunt::send(to, SafeClosure{{std::move(run)}});
}
inline void post_slow(shunt::Destination to, std::function<void()> run) {
    shunt::send(to, SlowClosure{{std::move(run)}});
}

/// Adds an agent that runs tasks.
inline shunt::Agent add_runner(const shunt::Coop& coop, const shunt::AgentOptions& options = {}) {
    shunt::Agent agent = coop.agent(options);
    agent.on([](const Closure& closure) { closure.run(); });
    agent.thread_safe().on([](const SafeClosure& closure) { closure.run(); }).on([](const SlowClosure& closure) {
        closure.run();
    });
    return agent;
}

/// Registers such an agent in a coop of its own.
inline shunt::Agent spawn(const shunt::EnvironmentRef& env, const shunt::Dispatcher& dispatcher,
                          std::uint32_t priority = 0) {
    const shunt::Coop coop(env, dispatcher);
    shunt::Agent agent = add_runner(coop, shunt::AgentOptions().priority(priority));
    coop.start();
    return agent;
}

/// Runs a task in the agent, and waits for that.
inline void call(
    shunt::Destination agent, const std::function<void()>& run = [] {}) {
    Latch done;
    post(agent, [&] {
        run();
        done.open();
    });
    done.wait();
}

/// Holds a worker inside an agent until it is pulled, so that a backlog can be laid out.
class Plug {
public:
    explicit Plug(shunt::Destination agent) {
        Latch is_in;
        post(agent, [&is_in, pulled = pulled_] {
            is_in.open();
            pulled->wait();
        });
        is_in.wait();
    }
    Plug(const Plug&) = delete;
    Plug& operator=(const Plug&) = delete;
    ~Plug() { pull(); }

    void pull() { pulled_->open(); }

private:
    std::shared_ptr<Latch> pulled_ = std::make_shared<Latch>();
};

struct Kind {
    const char* name;
    decltype(&shunt_dispatcher_create_pool) create;
    /// With two agents, and a pool size of 3.
    int threads;

    /// Options with this size, if the kind is a pool.
    [[nodiscard]] shunt::DispatcherOptions sized(std::uint32_t size) const {
        const bool is_pool = create == shunt_dispatcher_create_thread_pool || create == shunt_dispatcher_create_pool;
        return is_pool ? size : 0U;
    }
};

inline constexpr Kind standard_kinds[] = {
    {"one thread", shunt_dispatcher_create_one_thread, 1},
    {"active object", shunt_dispatcher_create_active_object, 2},
    {"active group", shunt_dispatcher_create_active_group, 1},
    {"thread pool", shunt_dispatcher_create_thread_pool, 3},
    {"pool", shunt_dispatcher_create_pool, 3},
    {"strict", shunt_dispatcher_create_strict_priority, 1},
    {"round robin", shunt_dispatcher_create_round_robin_priority, 1},
    {"per priority", shunt_dispatcher_create_thread_per_priority, 8},
};

/// Sends from several threads to agents on `dispatcher`, shuts down, and checks what no dispatcher can break. Returns
/// how many messages were not handled.
int check_contract(const shunt::EnvironmentRef& env, const shunt::Dispatcher& dispatcher, unsigned seed);

#endif
