// Mistakes that must not compile. mistakes.cmake switches all of them on, and expects exactly the errors named here.

#include <shunt.hpp>

#include <string>

struct Reading {
    double value;
};

void subscribe(const shunt::Agent& agent, [[maybe_unused]] const shunt::Coop& coop) {
    agent.on([](const Reading&) {});
#ifdef MISTAKES
    agent.on([](const auto&) {});                                         // error: a handler takes
    agent.on([] {});                                                      // error: a handler takes
    agent.on([](Reading&) {});                                            // error: a handler takes
    agent.on([](const Reading*) {});                                      // error: a handler takes
    agent.on([](const Reading&, int) {});                                 // error: a handler takes
    agent.on([](const Reading&, shunt::Message&) {});                     // error: a handler takes
    agent.on([](const Reading&) { return 1; });                           // error: a handler takes
    agent.thread_safe().on(42);                                           // error: a handler takes
    agent.thread_safe().filter([](const auto&) { return true; });         // error: a filter, key or transform takes
    coop.on_registered([] { return 1; });                                 // error: a callback returns
    coop.make<Reading>(1.0);                                              // error: make<T>
    static_cast<void>(shunt::send_batch<std::string>(agent, nullptr, 0)); // error: a batch holds
#endif
}
