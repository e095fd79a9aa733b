// Percentiles in fixed memory, however long the run.

#pragma once

#include "results.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

/// Each bucket is 1% wider than the one before, so a percentile is at most 1% too high. Mean and maximum are exact.
class Histogram {
public:
    void add(double ms) {
        const auto bucket = static_cast<std::size_t>(std::log1p(ms / resolution_ms) / growth);
        buckets_.resize(std::max(buckets_.size(), bucket + 1));
        ++buckets_[bucket];
        ++count_;
        sum_ms_ += ms;
        max_ms_ = std::max(max_ms_, ms);
    }

    Waits summary() const {
        if (count_ == 0) {
            return {};
        }
        return {count_, sum_ms_ / static_cast<double>(count_), percentile(50), percentile(99), max_ms_};
    }

private:
    static constexpr double resolution_ms = 0.001;
    static constexpr double growth = 0.00995; // Just under log(1.01).

    double percentile(std::uint64_t percent) const {
        std::size_t used = 0;
        for (std::uint64_t seen = 0; seen * 100 < count_ * percent; ++used) {
            seen += buckets_[used];
        }
        return std::min(max_ms_, resolution_ms * std::expm1(static_cast<double>(used) * growth));
    }

    std::vector<std::uint64_t> buckets_;
    std::uint64_t count_ = 0;
    double sum_ms_ = 0;
    double max_ms_ = 0;
};
