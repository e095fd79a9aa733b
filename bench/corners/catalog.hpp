// The list of corners, and the means that they share to send at a pace and count what arrives.

#ifndef SHUNT_BENCH_CORNERS_CATALOG_HPP
#define SHUNT_BENCH_CORNERS_CATALOG_HPP

#include "../workloads.hpp"

#include <functional>
#include <string>

namespace bench {

struct Corner {
    std::string name;
    /// Does about this many operations. A figure with a span is taken again with more, until the span is long enough.
    std::function<Figure(Count operations)> run;
};

class Catalog {
public:
    void add(const std::string& name, std::function<Figure(Count operations)> run);
    /// Adds `name/SIZE` for each of `sizes`.
    void sweep(const std::string& name, const std::vector<Count>& sizes,
               const std::function<Figure(Count size, Count operations)>& run);

    [[nodiscard]] const std::vector<Corner>& corners() const { return corners_; }

private:
    std::vector<Corner> corners_;
};

void add_message_corners(Catalog& catalog);
void add_routing_corners(Catalog& catalog);
void add_scale_corners(Catalog& catalog);
void add_c_corners(Catalog& catalog);
/// Adds nothing unless device_sim has been built beside this program.
void add_device_sim_corners(Catalog& catalog, const std::string& own_path);

/// `first`, ten times that, and so on up to `last`.
std::vector<Count> tenfold(Count first, Count last);

/// How many rounds of `size` operations make at least `operations`.
constexpr Count rounds_of(Count size, Count operations) { return (operations + size - 1) / size; }

/// Times `round()`, which does `size` operations, as often as it takes.
Figure time_rounds(Count size, Count operations, const std::function<void()>& round);

/// Counts what handlers have done, for another thread to watch.
class alignas(128) Tally {
public:
    /// For handlers that never overlap: spares them an atomic addition.
    void add(Count amount = 1) {
        // The release pairs with the acquire in total().
        total_.store(total_.load(std::memory_order_relaxed) + amount, std::memory_order_release);
    }
    void add_concurrently() { ++total_; }
    [[nodiscard]] Count total() const { return total_.load(std::memory_order_acquire); }

    void await(Count amount) const {
        while (total() < amount) {
            std::this_thread::yield();
        }
    }

private:
    std::atomic<Count> total_{0};
};

/// Calls `put(index)`, each of which adds one to `tally` in the end, and keeps the backlog near a thousand.
template <class Put>
Figure time_paced(const Tally& tally, Count messages, const Put& put) {
    constexpr Count stride = 256, window = 1'024;
    const Stopwatch watch;
    for (Count index = 0; index < messages; ++index) {
        if (index % stride == 0 && index > window) {
            tally.await(index - window);
        }
        put(index);
    }
    tally.await(messages);
    return watch.per(messages);
}

} // namespace bench

#endif
