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
        observers_ = shunt::Coop(env_, "observers");
        const std::uint32_t devices = options_.devices * options_.nodes;
        dashboard_ = observers_.make_with<Dashboard>("dashboard", devices, env_.now(), result_);
        observers_.start();
        start_devices(dashboard_);
    }

    /// On all nodes but the first, this is all that runs.
    void start_devices(const shunt::Mbox& dashboard) {
        const shunt::CoopOptions place("devices", dispatcher_);
        devices_ = observers_ ? observers_.child(place) : shunt::Coop(env_, place);
        devices_.make_with<Manager>("manager", dashboard, options_, census_);
        devices_.start();
    }

    const shunt::Mbox& dashboard() const { return dashboard_; }
    const shunt::EnvironmentRef& env() const { return env_; }

    /// In virtual time, which begins at 0.
    void advance_to(Time time) const { env_.advance(time - env_.now()); }

    /// The last time it also stops the manager, so that the intervals add up to the whole run.
    Load measure(bool is_last) const {
        const shunt::Stats stats = env_.stats();
        const shunt::StatsRow& pool = stats.at(shunt::StatsKind::dispatcher, result_.dispatcher);
        // The library cannot see the threads of a custom dispatcher.
        const bool is_custom = pool.peak_workers == 0;
        if (is_last) {
            devices_.deregister(shunt::Backlog::discard);
            devices_.wait();
        }
        return {is_custom ? options_.threads : pool.workers, is_custom ? options_.threads : pool.peak_workers,
                stats.at(shunt::StatsKind::agent, "manager").waiting};
    }

    const Interval& close_interval(double end_s, bool is_last, const Load& other_nodes) {
        const Time end = env_.now();
        const Load load = measure(is_last) + other_nodes;
        result_.peak_threads = load.peak_threads;
        result_.devices_created = load.devices_created;
        result_.devices_destroyed = load.devices_destroyed;
        const auto waits = shunt::ask<WaitsByWork>(dashboard_, shunt::never, CloseInterval{end});
        return result_.intervals.emplace_back(Interval{end_s, waits, load.threads, load.backlog});
    }

    Result finish() {
        env_.shutdown();
        result_.devices_created += census_.created;
        result_.devices_destroyed += census_.destroyed;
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
    shunt::Coop observers_;
    shunt::Coop devices_;
};
