// The smallest Shunt program: one agent, one message.

#include <shunt.hpp>

#include <iostream>
#include <string>

struct Greeting {
    std::string name;
};

int main() {
    shunt::Environment env;
    shunt::Coop coop(env);
    shunt::Agent greeter = coop.agent();
    greeter.on([](const Greeting& greeting) { std::cout << "Hello, " << greeting.name << "!\n"; });
    coop.start();

    shunt::send<Greeting>(greeter, "world");
    env.shutdown(); // Handles what is waiting, then ends.
}
