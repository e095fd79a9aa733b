// The simulation under one dispatcher, in an environment of its own.

#pragma once

#include "dispatchers.hpp"

#include <shunt.hpp>

class Run {
public:
    Run(const Contender& contender, const Options& options)
        : options_(options), env_(options.is_virtual ? shunt::Clock::virtual_time : shunt::Clock::real) {
        result_.dispatcher = contender.name;
        result_.summary = contender.summary;
        dispatcher_ = contender.make(env_, options);
    }

    void start() {
        const shunt::Coop observers(env_, "observers");
        dashboard_ = observers.make_with<Dashboard>("dashboard", options_.devices, env_.now(), result_);
        observers.start();

        devices_ = observers.child({"devices", dispatcher_});
        devices_.make_with<Manager>("manager", dashboard_, options_, census_);
        devices_.start();
    }

    const shunt::EnvironmentRef& env() const { return env_; }

    /// In virtual time, which begins at 0.
    void advance_to(Time time) const { env_.advance(time - env_.now()); }

    /// Ends an interval. The last one also stops the manager, so that the intervals add up to the whole run.
    const Interval& close_interval(double end_s, bool is_last) {
        const Time end = env_.now();
        const shunt::Stats stats = env_.stats();
        const shunt::StatsRow& pool = stats.at(shunt::StatsKind::dispatcher, result_.dispatcher);
        // The library cannot see the threads of a custom dispatcher.
        const bool is_custom = pool.peak_workers == 0;
        result_.peak_threads = is_custom ? options_.threads : pool.peak_workers;
        const std::uint64_t threads = is_custom ? options_.threads : pool.workers;
        const std::uint64_t backlog = stats.at(shunt::StatsKind::agent, "manager").waiting;

        if (is_last) {
            devices_.deregister(shunt::Backlog::discard);
            devices_.wait();
        }
        const auto waits = shunt::ask<WaitsByWork>(dashboard_, shunt::never, CloseInterval{end});
        return result_.intervals.emplace_back(Interval{end_s, waits, threads, backlog});
    }

    Result finish() {
        env_.shutdown();
        result_.devices_created = census_.created;
        result_.devices_destroyed = census_.destroyed;
        return result_;
    }

    // After an error there is no point in working through the backlog.
    ~Run() { env_.stop(shunt::Backlog::discard); }

private:
    // What the agents refer to comes first, and so outlives the environment.
    const Options& options_;
    Census census_;
    Result result_;

    shunt::Environment env_;
    shunt::Dispatcher dispatcher_;
    shunt::Mbox dashboard_;
    shunt::Coop devices_;
};
