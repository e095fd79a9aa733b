// A microwave oven, as an agent with nested states, history and a time limit. On virtual time it cooks in no time.
//
//   closed -+- idle       --Start--> cooking
//           +- cooking    --90 s---> idle
//   open                  --Door---> closed, in whichever substate it was

#include <shunt.hpp>

#include <iostream>
#include <string>

using namespace std::chrono_literals;

struct Start {};
struct Door {};

void define_oven(const shunt::Agent& oven, bool& heating) {
    using shunt::State, shunt::StateOptions;
    const State open = oven.add_state("open");
    const State closed = oven.add_state(StateOptions("closed").shallow_history());
    const State idle = oven.add_state(StateOptions("idle").initial_of(closed));
    // However cooking is left, the heat goes off.
    const State cooking = oven.add_state(
        StateOptions("cooking").parent(closed).on_enter([&] { heating = true; }).on_exit([&] { heating = false; }));

    oven.in(idle).switch_on<Start>(cooking);
    oven.in(closed).switch_on<Door>(open); // Both substates inherit this.
    oven.in(open).switch_on<Door>(closed);
    oven.time_limit(cooking, 90s, idle);
    oven.switch_to(closed);
}

int main() {
    bool heating = false;
    shunt::Environment env(shunt::Clock::virtual_time);
    const shunt::Coop coop(env);
    const shunt::Agent oven = coop.agent("oven");
    define_oven(oven, heating);
    oven.on_state_change([](shunt::State, const char* name) { std::cout << "  now " << name << '\n'; });
    coop.start();

    int mistakes = 0;
    const auto after = [&](std::chrono::seconds time, const char* action, bool should_heat) {
        std::cout << action << '\n';
        env.advance(time);
        mistakes += heating != should_heat;
    };

    shunt::send<Start>(oven);
    after(30s, "press start", true);
    shunt::send<Door>(oven);
    after(5s, "open the door", false);
    shunt::send<Start>(oven);
    after(5s, "press start, which does nothing now", false);
    shunt::send<Door>(oven);
    after(89s, "close the door", true);
    after(1s, "wait for the bell", false);

    env.shutdown();
    return mistakes;
}
