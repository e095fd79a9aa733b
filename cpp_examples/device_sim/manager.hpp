// The agent that runs every device. It has no state, so its handlers run in parallel, and it does not know which
// dispatcher runs them. Sleeping stands for a blocking call into a driver.

#pragma once

#include "dashboard.hpp"
#include "device.hpp"

#include <shunt.hpp>

#include <memory>

struct Init {
    DeviceId id;
    Clock::time_point due = Clock::now();
};

struct Reinit {
    std::unique_ptr<Device> device;
    Clock::time_point due = Clock::now();
};

struct Io {
    std::unique_ptr<Device> device;
    Clock::time_point due;
};

class Manager {
public:
    Manager(shunt::Agent self, shunt::Mbox dashboard, const Options& options, Census& census)
        : self_(std::move(self)), dashboard_(std::move(dashboard)), options_(options), census_(census) {
        self_.thread_safe().on<&Manager::on_init>(this).on<&Manager::on_reinit>(this).on<&Manager::on_io>(this);
    }

    void on_start() const {
        for (std::uint32_t number = 0; number < options_.devices; ++number) {
            shunt::send<Init>(self_, DeviceId{number, 0});
        }
    }

private:
    void on_init(const Init& init) const {
        if (!perform(Work::init, init.due, options_.init_time)) {
            return;
        }
        if (init.id.generation == 0) {
            shunt::send<DeviceUp>(dashboard_, Clock::now());
        }
        schedule_io(std::make_unique<Device>(init.id, options_, census_));
    }

    void on_reinit(Reinit&& reinit) const {
        if (!perform(Work::reinit, reinit.due, Clock::duration(options_.init_time) * 2 / 3)) {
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
            shunt::send<Reinit>(self_, std::move(io.device));
        } else {
            const DeviceId successor{io.device->id.number, io.device->id.generation + 1};
            io.device.reset();
            shunt::send<Init>(self_, successor);
        }
    }

    /// Reports how late the work starts, then blocks. Returns false if a stop cut that short.
    bool perform(Work work, Clock::time_point due, Clock::duration time) const {
        shunt::send<Started>(dashboard_, work, Clock::now() - due);
        return self_.sleep(time);
    }

    void schedule_io(std::unique_ptr<Device> device) const {
        const auto period = device->period;
        shunt::send_delayed<Io>(self_, period, std::move(device), Clock::now() + period);
    }

    const shunt::Agent self_;
    const shunt::Mbox dashboard_;
    const Options& options_;
    Census& census_;
};
