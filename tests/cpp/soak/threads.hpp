// The dispatchers of a random pipeline, and the messages that their lanes tell apart.

#ifndef SHUNT_TESTS_SOAK_THREADS_HPP
#define SHUNT_TESTS_SOAK_THREADS_HPP

#include "plan.hpp"

#include <shunt.hpp>

#include <condition_variable>
#include <mutex>
#include <thread>

/// An item that travels inline.
struct Light {
    unsigned item;
};

/// An item on the heap, with a destructor.
struct Heavy {
    unsigned item;
    std::string text = std::string(40, 'x');
};

/// What busy agents send.
struct Beat {
    unsigned unused = 0;
};

/// Two threads that read demands from an mchain.
class ChainThreads {
public:
    explicit ChainThreads(const shunt::EnvironmentRef& env) : chain_(env) {
        for (std::thread& thread : threads_) {
            thread = std::thread([this] { shunt::receive(chain_, [](shunt::Demand&& demand) { demand.run(); }); });
        }
    }

    ~ChainThreads() {
        chain_.close();
        for (std::thread& thread : threads_) {
            thread.join();
        }
    }

    void push(shunt::Demand demand) const { shunt::send(chain_, std::move(demand)); }

private:
    shunt::Mchain chain_;
    std::thread threads_[2];
};

/// One thread that runs its demands in a random order.
class ShuffledThread {
public:
    ShuffledThread() : thread_([this] { serve(); }) {}

    ~ShuffledThread() {
        push({});
        thread_.join();
    }

    void push(shunt::Demand demand) {
        const std::lock_guard lock(mutex_);
        demands_.push_back(std::move(demand));
        has_demand_.notify_one();
    }

private:
    /// Ends at an empty handle.
    void serve() {
        for (;;) {
            std::unique_lock lock(mutex_);
            has_demand_.wait(lock, [this] { return !demands_.empty(); });
            std::swap(demands_[below(static_cast<unsigned>(demands_.size()))], demands_.back());
            shunt::Demand demand = std::move(demands_.back());
            demands_.pop_back();
            lock.unlock();
            if (demand.get() == nullptr) {
                return;
            }
            demand.run();
        }
    }

    std::mutex mutex_;
    std::condition_variable has_demand_;
    std::vector<shunt::Demand> demands_;
    std::thread thread_;
};

/// Endless work never has a higher priority than the items, which it would starve by the program's own choice.
inline shunt::Dispatcher make_threads(const shunt::EnvironmentRef& env, Threads kind) {
    shunt::DispatcherOptions options;
    options.demands_per_turn(one_in(2) ? 0 : 1 + below(100));
    options.spin(std::chrono::microseconds(one_in(8) ? 200 : 0));
    switch (kind) {
    case Threads::one:
        return shunt::one_thread(env, options);
    case Threads::pool:
        return (one_in(2) ? shunt::pool : shunt::thread_pool)(env, options.threads(1 + below(4)));
    case Threads::lanes:
        options.lanes({shunt::lane<Heavy>("heavy").priority(static_cast<int>(below(2))).max_workers(1 + below(2)),
                       shunt::lane<Beat>("beats").priority(-static_cast<int>(below(2))).max_workers(below(3))});
        return shunt::pool(env, options.threads(1 + below(4)));
    case Threads::elastic:
        return shunt::pool(env, options.threads(1).elastic(4).retire_after(std::chrono::milliseconds(1)));
    case Threads::coop_fifo:
        return shunt::pool(env, options.threads(2).coop_fifo());
    case Threads::priority:
        return (one_in(2) ? shunt::strict_priority : shunt::round_robin_priority)(env, options);
    case Threads::one_each:
        return shunt::active_object(env, options);
    case Threads::custom_chain:
        return shunt::make_dispatcher<ChainThreads>(env, "", env);
    case Threads::custom_shuffled:
        return shunt::make_dispatcher<ShuffledThread>(env, "");
    case Threads::in_place:
        break;
    }
    return shunt::custom_dispatcher(env, "", [](shunt::Demand demand) { demand.run(); });
}

#endif
