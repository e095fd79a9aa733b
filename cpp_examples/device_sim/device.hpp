// A simulated device. It belongs to whichever message or handler holds its unique_ptr, and to nothing else.

#pragma once

#include "options.hpp"

#include <atomic>
#include <random>

/// Counts constructors and destructors, to show that a stop leaves no device behind in a queue or a timer.
struct Census {
    std::atomic<std::uint64_t> created{0};
    std::atomic<std::uint64_t> destroyed{0};
};

struct DeviceId {
    std::uint32_t number;
    /// How many times it has been destroyed and created anew.
    std::uint32_t generation;
};

class Device {
public:
    Device(DeviceId device, const Options& options, Census& census)
        : id(device), options_(options), census_(census), random_(seeded(options.seed, device)) {
        reinits_left = draw(1, options.max_reinits);
        draw_schedule();
        ++census_.created;
    }

    Device(const Device&) = delete;
    Device& operator=(const Device&) = delete;
    ~Device() { ++census_.destroyed; }

    void draw_schedule() {
        period = std::chrono::milliseconds(draw(options_.min_period.count(), options_.max_period.count()));
        io_ops_left = draw(1, options_.max_io_ops);
    }

    const DeviceId id;
    std::chrono::milliseconds period{};
    std::int64_t io_ops_left = 0;
    std::int64_t reinits_left = 0;

private:
    /// Seeded by its identity, a device draws the same numbers under every dispatcher.
    static std::minstd_rand seeded(std::uint64_t seed, DeviceId device) {
        std::seed_seq words{seed, seed >> 32U, std::uint64_t{device.number}, std::uint64_t{device.generation}};
        return std::minstd_rand(words);
    }

    std::int64_t draw(std::int64_t least, std::int64_t most) {
        return std::uniform_int_distribution<std::int64_t>(least, most)(random_);
    }

    const Options& options_;
    Census& census_;
    std::minstd_rand random_;
};
