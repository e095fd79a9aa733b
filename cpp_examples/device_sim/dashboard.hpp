// The agent that gathers statistics. Its handlers are exclusive, so it needs no locks.

#pragma once

#include "histogram.hpp"

#include <shunt.hpp>

#include <algorithm>
#include <chrono>
#include <set>

/// A time on the environment's clock, which is real or virtual.
using Time = std::chrono::nanoseconds;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// Work has been sent, now or for later.
struct Scheduled {
    static constexpr const char* shunt_name = "device_sim.Scheduled";
    Work work;
    Time due;
};

/// Its handler has started.
struct Started {
    static constexpr const char* shunt_name = "device_sim.Started";
    Work work;
    Time due;
    Time at;
};

/// A device has finished its first init.
struct DeviceUp {
    static constexpr const char* shunt_name = "device_sim.DeviceUp";
    Time at;
};

/// Asks for the WaitsByWork since the last such request.
struct CloseInterval {
    Time at;
};

class Dashboard {
public:
    /// Fills in the waits and `all_up_ms` of `result`, which may be read once the agent has finished.
    Dashboard(const shunt::Agent& self, std::uint32_t devices, Time start, Result& result)
        : devices_down_(devices), start_(start), result_(result) {
        self.on<&Dashboard::on_scheduled>(this);
        self.on<&Dashboard::on_started>(this);
        self.on<&Dashboard::on_device_up>(this);
        self.on<&Dashboard::on_close_interval>(this);
    }

    void on_finish() { result_.waits = summary(whole_run_); }

private:
    using Histograms = std::array<Histogram, 3>;

    void on_scheduled(const Scheduled& scheduled) { unstarted_[scheduled.work].insert(scheduled.due); }

    void on_started(const Started& started) {
        unstarted_[started.work].extract(started.due);
        const double wait_ms = Milliseconds(started.at - started.due).count();
        whole_run_[started.work].add(wait_ms);
        interval_[started.work].add(wait_ms);
    }

    void on_device_up(const DeviceUp& device) {
        if (--devices_down_ == 0) {
            result_.all_up_ms = Milliseconds(device.at - start_).count();
        }
    }

    void on_close_interval(const CloseInterval& request, const shunt::Message& message) {
        WaitsByWork waits = summary(interval_);
        for (const Work work : all_work) {
            const Time oldest = unstarted_[work].empty() ? request.at : std::min(request.at, *unstarted_[work].begin());
            waits[work].oldest_ms = Milliseconds(request.at - oldest).count();
        }
        shunt::reply(message, waits);
        interval_ = {};
    }

    static WaitsByWork summary(const Histograms& waits) {
        return {waits[Work::init].summary(), waits[Work::reinit].summary(), waits[Work::io].summary()};
    }

    std::uint32_t devices_down_;
    Time start_;
    Result& result_;
    Histograms whole_run_;
    Histograms interval_;
    /// When each piece of work that has not started is due, by its kind.
    std::array<std::multiset<Time>, 3> unstarted_;
};
