// The agent that gathers statistics. Its handlers are exclusive, so it needs no locks.

#pragma once

#include "histogram.hpp"

#include <shunt.hpp>

#include <chrono>

using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::duration<double, std::milli>;

/// A handler has started, this long after it was due.
struct Started {
    Work work;
    Milliseconds late;
};

/// A device has finished its first init.
struct DeviceUp {
    Clock::time_point at;
};

/// Asks for the WaitsByWork since the last such request.
struct CloseInterval {};

class Dashboard {
public:
    /// Fills in the waits and `all_up_ms` of `result`, which may be read once the agent has finished.
    Dashboard(const shunt::Agent& self, std::uint32_t devices, Clock::time_point start, Result& result)
        : devices_down_(devices), start_(start), result_(result) {
        self.on<&Dashboard::on_started>(this);
        self.on<&Dashboard::on_device_up>(this);
        self.on<&Dashboard::on_close_interval>(this);
    }

    void on_finish() { result_.waits = summary(whole_run_); }

private:
    using Histograms = std::array<Histogram, 3>;

    void on_started(const Started& started) {
        whole_run_[started.work].add(started.late.count());
        interval_[started.work].add(started.late.count());
    }

    void on_device_up(const DeviceUp& device) {
        if (--devices_down_ == 0) {
            result_.all_up_ms = Milliseconds(device.at - start_).count();
        }
    }

    void on_close_interval(const CloseInterval& /*request*/, const shunt::Message& message) {
        shunt::reply(message, summary(interval_));
        interval_ = {};
    }

    static WaitsByWork summary(const Histograms& waits) {
        return {waits[Work::init].summary(), waits[Work::reinit].summary(), waits[Work::io].summary()};
    }

    std::uint32_t devices_down_;
    Clock::time_point start_;
    Result& result_;
    Histograms whole_run_;
    Histograms interval_;
};
