/// @file
/// A snapshot of an environment's counters.

#ifndef SHUNT_STATS_HPP
#define SHUNT_STATS_HPP

#include "event.hpp"
#include "handle.hpp"

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace shunt {

/// What a row of statistics describes.
enum class StatsKind : std::uint32_t {
    environment = SHUNT_STATS_ENV,       ///< The whole environment.
    dispatcher = SHUNT_STATS_DISPATCHER, ///< A dispatcher.
    lane = SHUNT_STATS_LANE,             ///< A lane of a pool.
    mchain = SHUNT_STATS_MCHAIN,         ///< An mchain.
    agent = SHUNT_STATS_AGENT,           ///< A named agent.
};

/// The counters of one thing, as the fields of shunt_stats_row. It lives as long as its snapshot.
class StatsRow : public shunt_stats_row {
public:
    /// Row `index` of a C snapshot.
    StatsRow(shunt_stats* stats, std::size_t index) noexcept
        : shunt_stats_row(*shunt_stats_at(stats, index)), stats_(stats), index_(index) {}

    /// Whether it describes this kind of thing.
    [[nodiscard]] bool is(StatsKind wanted) const noexcept { return static_cast<StatsKind>(kind) == wanted; }

    /// The part of `dropped` that had this reason.
    [[nodiscard]] std::uint64_t dropped_for(DropReason reason) const noexcept {
        return shunt_stats_dropped(stats_, index_, static_cast<std::uint32_t>(reason));
    }

    /// How often a built-in dispatcher has woken a sleeping thread.
    [[nodiscard]] std::uint64_t wakes() const noexcept { return shunt_stats_wakes(stats_, index_); }
    /// How often a pool's monitor has moved demands away from a worker that was stuck in a handler.
    [[nodiscard]] std::uint64_t rescues() const noexcept { return shunt_stats_rescues(stats_, index_); }

private:
    shunt_stats* stats_;
    std::size_t index_;
};

/// A snapshot from EnvironmentRef::stats(): a range of rows.
class Stats {
public:
    /// The C type.
    using Raw = shunt_stats;

    /// Takes over a C snapshot.
    Stats(Adopt tag, shunt_stats* raw) : handle_(tag, raw) {
        for (std::size_t index = 0; index < shunt_stats_count(raw); ++index) {
            rows_.emplace_back(raw, index);
        }
    }

    /// The first row.
    [[nodiscard]] auto begin() const noexcept { return rows_.begin(); }
    /// The end of the rows.
    [[nodiscard]] auto end() const noexcept { return rows_.end(); }
    /// The row of the whole environment.
    [[nodiscard]] const StatsRow& total() const noexcept { return rows_.front(); }

    /// The first row of this kind and name, which must exist.
    [[nodiscard]] const StatsRow& at(StatsKind kind, std::string_view name) const {
        for (const StatsRow& row : rows_) {
            if (row.is(kind) && row.name == name) {
                return row;
            }
        }
        detail::raise(Status::invalid, "no row of statistics is named " + std::string(name));
    }

    /// The snapshot in Prometheus's text format.
    [[nodiscard]] std::string prometheus() const { return shunt_stats_prometheus(handle_.get()); }

    /// Like prometheus(), for some kinds of row.
    [[nodiscard]] std::string prometheus(const std::vector<StatsKind>& kinds) const {
        std::uint32_t set = 0;
        for (const StatsKind kind : kinds) {
            set |= 1U << static_cast<std::uint32_t>(kind);
        }
        const char* const text = shunt_stats_prometheus_of(handle_.get(), set);
        if (text == nullptr) {
            detail::raise(SHUNT_INVALID);
        }
        return text;
    }

private:
    Handle<shunt_stats, shunt_stats_release> handle_;
    std::vector<StatsRow> rows_;
};

} // namespace shunt

#endif
