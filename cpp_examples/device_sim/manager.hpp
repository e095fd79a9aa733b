// The agent that runs every device. It has no state, so its handlers run in parallel, and it does not know which
// dispatcher runs them. Sleeping stands for a blocking call into a driver.

#pragma once

#include "dashboard.hpp"
#include "device.hpp"

#include <shunt.hpp>

#include <memory>

struct Init {
    DeviceId id;
    Time due;
};

struct Reinit {
    std::unique_ptr<Device> device;
    Time due;
};

struct Io {
    std::unique_ptr<Device> device;
    Time due;
};

class Manager {
public:
    Manager(shunt::Agent self, shunt::Mbox dashboard, const Options& options, Census& census)
        : self_(std::move(self)), env_(self_.coop().env()), dashboard_(std::move(dashboard)), options_(options),
          census_(census) {
        self_.thread_safe().on<&Manager::on_init>(this).on<&Manager::on_reinit>(this).on<&Manager::on_io>(this);
    }

    void on_start() const {
        for (std::uint32_t number = 0; number < options_.devices; ++number) {
            shunt::send<Init>(self_, DeviceId{number, 0}, announce(Work::init));
        }
    }

private:
    void on_init(const Init& init) const {
        if (!perform(Work::init, init.due, options_.init_time)) {
            return;
        }
        if (init.id.generation == 0) {
            shunt::send<DeviceUp>(dashboard_, env_.now());
        }
        schedule_io(std::make_unique<Device>(init.id, options_, census_));
    }

    void on_reinit(Reinit&& reinit) const {
        if (!perform(Work::reinit, reinit.due, Time(options_.init_time) * 2 / 3)) {
            return;
        }
        --reinit.device->reinits_left;
        reinit.device->draw_schedule();
        schedule_io(std::move(reinit.device));
    }

    void on_io(Io&& io) const {
        if (!perform(Work::io, io.due, options_.io_time)) {
            return;
        }
        if (--io.device->io_ops_left > 0) {
            schedule_io(std::move(io.device));
        } else if (io.device->reinits_left > 0) {
            shunt::send<Reinit>(self_, std::move(io.device), announce(Work::reinit));
        } else {
            const DeviceId successor{io.device->id.number, io.device->id.generation + 1};
            io.device.reset();
            shunt::send<Init>(self_, successor, announce(Work::init));
        }
    }

    /// Reports work that is about to be sent, and returns when it is due.
    Time announce(Work work, Time delay = {}) const {
        const Time due = env_.now() + delay;
        shunt::send<Scheduled>(dashboard_, work, due);
        return due;
    }

    /// Reports how late the work starts, then blocks. Returns false if a stop cut that short.
    bool perform(Work work, Time due, Time time) const {
        shunt::send<Started>(dashboard_, work, due, env_.now());
        return self_.sleep(time);
    }

    void schedule_io(std::unique_ptr<Device> device) const {
        const auto period = device->period;
        shunt::send_delayed<Io>(self_, period, std::move(device), announce(Work::io, period));
    }

    const shunt::Agent self_;
    const shunt::EnvironmentRef env_;
    const shunt::Mbox dashboard_;
    const Options& options_;
    Census& census_;
};
