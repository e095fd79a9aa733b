// The C++ half of thermostat.py: a shared library whose agents join the caller's environment.

#include <shunt.hpp>

#include <cstdint>

namespace {

struct Reading {
    static constexpr const char* shunt_name = "thermostat.reading";
    std::int32_t room;
    double celsius;
};

struct Command {
    static constexpr const char* shunt_name = "thermostat.command";
    std::int32_t room;
    bool heat;
};

/// Switches one room's heating, with a degree of slack on either side of the target.
class Thermostat {
public:
    Thermostat(const shunt::Agent& self, const shunt::Mbox& readings, shunt::Mbox commands, std::int32_t room,
               double target)
        : commands_(std::move(commands)), room_(room), target_(target) {
        self.from(readings).on<&Thermostat::on_reading>(this);
    }

    void on_reading(const Reading& reading) {
        const bool must_switch = heats_ ? reading.celsius > target_ + 1 : reading.celsius < target_ - 1;
        if (reading.room == room_ && must_switch) {
            heats_ = !heats_;
            shunt::send<Command>(commands_, room_, heats_);
        }
    }

private:
    shunt::Mbox commands_;
    std::int32_t room_;
    double target_;
    bool heats_ = false;
};

} // namespace

extern "C" shunt_status start_thermostats(shunt_env* env, shunt_mbox* readings, shunt_mbox* commands,
                                          std::int32_t rooms, double target) noexcept {
    try {
        const shunt::Coop coop(shunt::EnvironmentRef(shunt::retain, env));
        for (std::int32_t room = 0; room < rooms; ++room) {
            coop.make<Thermostat>(shunt::Mbox(shunt::retain, readings), shunt::Mbox(shunt::retain, commands), room,
                                  target);
        }
        coop.start();
        return SHUNT_OK;
    } catch (const std::exception& error) {
        return shunt_fail(error.what());
    }
}
