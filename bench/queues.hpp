// The workloads that a bare queue can run, and the simplest such queue.
//
// A `Queue<T>` is made from a capacity, where 0 means unbounded, and has a blocking `push(T)` and `T pop()`.

#ifndef SHUNT_BENCH_QUEUES_HPP
#define SHUNT_BENCH_QUEUES_HPP

#include "workloads.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>

namespace bench {

/// What a bare queue carries where Shunt carries 8 bytes: an item as large as Shunt's envelope.
using Item = Padded<56>;

template <class T>
class LockedQueue {
public:
    explicit LockedQueue(Count capacity) : capacity_(capacity == 0 ? SIZE_MAX : capacity) {}

    void push(const T& item) {
        std::unique_lock lock(mutex_);
        has_room_.wait(lock, [&] { return items_.size() < capacity_; });
        items_.push_back(item);
        lock.unlock();
        has_item_.notify_one();
    }

    T pop() {
        std::unique_lock lock(mutex_);
        has_item_.wait(lock, [&] { return !items_.empty(); });
        const T item = items_.front();
        items_.pop_front();
        lock.unlock();
        has_room_.notify_one();
        return item;
    }

private:
    std::size_t capacity_;
    std::mutex mutex_;
    std::condition_variable has_item_, has_room_;
    std::deque<T> items_;
};

/// Two threads pass one item back and forth, for about `hops` hops.
template <template <class> class Queue>
Figure queue_pingpong(Count hops) {
    Queue<Item> out(0), back(0);
    const Count trips = hops / 2;
    Threads echo(1, [&out, &back, trips](Count) {
        for (Count trip = 0; trip < trips; ++trip) {
            back.push(Item{out.pop().value + 1});
        }
    });
    const Stopwatch watch;
    Count value = 0;
    for (Count trip = 0; trip < trips; ++trip) {
        out.push(Item{value + 1});
        value = back.pop().value;
    }
    echo.join();
    expect(value == 2 * trips, "every hop to be made");
    return watch.per(value);
}

/// A bare queue cannot be closed, so each reader takes an equal share.
template <template <class> class Queue, class T = Item>
Figure queue_stream(const Stream& stream) {
    Queue<T> queue(stream.capacity);
    const auto write = [&] { write_all(stream, [&queue](Count value) { queue.push(T{value}); }); };
    return time_stream(stream, write, [&] {
        Count sum = 0;
        for (Count share = stream.messages() / stream.readers; share > 0; --share) {
            sum += queue.pop().value;
        }
        return sum;
    });
}

template <template <class> class Queue, Count PingpongHops = size::pingpong_2t.hops>
std::vector<Workload> queue_workloads() {
    return {
        {"pingpong_2t", [] { return queue_pingpong<Queue>(PingpongHops); }},
        {"fan_in", [] { return queue_stream<Queue, Padded<64>>(size::fan_in); }},
        {"chain_spsc", [] { return queue_stream<Queue>(size::chain_spsc); }},
        {"chain_mpmc", [] { return queue_stream<Queue>(size::chain_mpmc); }},
        {"chain_tight", [] { return queue_stream<Queue>(size::chain_tight); }},
    };
}

} // namespace bench

#endif
