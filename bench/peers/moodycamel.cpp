// moodycamel's concurrent queue. It orders items only within each writer, which is less than Shunt promises.

#include "../queues.hpp"

#include <blockingconcurrentqueue.h>

namespace bench {
namespace {

/// The queue has no capacity that a writer can wait for, so a bounded one counts its room in the library's semaphore.
template <class T>
class MoodyQueue {
public:
    explicit MoodyQueue(Count capacity) : is_bounded_(capacity > 0), room_(static_cast<Slots>(capacity)) {}

    void push(const T& item) {
        if (is_bounded_) {
            room_.wait();
        }
        items_.enqueue(item);
    }

    T pop() {
        T item{};
        items_.wait_dequeue(item);
        if (is_bounded_) {
            room_.signal();
        }
        return item;
    }

    /// For a bounded queue.
    void push_batch(const T* batch, std::size_t count) {
        for (auto needed = static_cast<Slots>(count); needed > 0;) {
            needed -= room_.waitMany(needed);
        }
        items_.enqueue_bulk(batch, count);
    }

    /// For a bounded queue.
    std::size_t pop_batch(T* batch, std::size_t most) {
        const std::size_t count = items_.wait_dequeue_bulk(batch, most);
        room_.signal(static_cast<Slots>(count));
        return count;
    }

private:
    using Slots = moodycamel::LightweightSemaphore::ssize_t;

    bool is_bounded_;
    alignas(128) moodycamel::LightweightSemaphore room_;
    alignas(128) moodycamel::BlockingConcurrentQueue<T> items_;
};

Figure chain_batch() {
    MoodyQueue<Item> queue(size::chain_spsc.capacity);
    const auto write = [&] { write_batches<Item>([&](const Item* batch) { queue.push_batch(batch, size::batch); }); };
    return time_stream(size::chain_spsc, write, [&] {
        return read_batches<Item>([&](Item* batch) { return queue.pop_batch(batch, size::batch); });
    });
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    auto workloads = bench::queue_workloads<bench::MoodyQueue>();
    workloads.push_back({"chain_batch", bench::chain_batch});
    return bench::run_named(argc, argv, workloads);
}
