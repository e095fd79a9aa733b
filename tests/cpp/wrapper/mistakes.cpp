// Mistakes that must not compile. mistakes.cmake switches all of them on, and expects exactly the errors named here.

#include <shunt.hpp>

#include <string>

struct Reading {
    double value;
};

struct Base {
    explicit Base(const shunt::Agent& /*self*/) {}
};

class PrivateStart : public Base {
    using Base::Base;
    void on_start() {}
};

struct InheritsPrivateStart : PrivateStart {
    using PrivateStart::PrivateStart;
};

struct OverloadedFinish : Base {
    using Base::Base;
    void on_finish(int /*code*/) {}
    void on_finish(double /*code*/) {}
};

struct FinalFinish final : Base {
    using Base::Base;
    void on_finish(int /*code*/) {}
};

class FinalPrivateStart final : public Base {
    using Base::Base;
    void on_start() {}
};

class FinalOverloadedFinish final : public Base {
    using Base::Base;
    void on_finish() {}
    void on_finish(int /*code*/) {}
};

struct FinalHeir final : PrivateStart {
    using PrivateStart::PrivateStart;
};

struct FinalWithNoHook final : Base {
    using Base::Base;
};

class FinalPlacer final {
public:
    void push(shunt::Demand /*demand*/) {}

private:
    void unbind(int /*code*/) {}
};

struct OddPlacer {
    void push(shunt::Demand /*demand*/) {}
    void bind() {}
};

void subscribe(const shunt::Agent& agent, const shunt::Coop& coop) {
    coop.make<FinalWithNoHook>();
    agent.on([](const Reading&) {});
#ifdef MISTAKES
    agent.on([](const auto&) {});                                           // error: a handler takes
    agent.on([] {});                                                        // error: a handler takes
    agent.on([](Reading&) {});                                              // error: a handler takes
    agent.on([](const Reading*) {});                                        // error: a handler takes
    agent.on([](const Reading&, int) {});                                   // error: a handler takes
    agent.on([](const Reading&, shunt::Message&) {});                       // error: a handler takes
    agent.on([](const Reading&) { return 1; });                             // error: a handler takes
    agent.thread_safe().on(42);                                             // error: a handler takes
    agent.thread_safe().filter([](const auto&) { return true; });           // error: a filter, key or transform takes
    coop.on_registered([] { return 1; });                                   // error: a callback returns
    coop.make<Reading>(1.0);                                                // error: make<T>
    static_cast<void>(shunt::send_batch<std::string>(agent, nullptr, 0));   // error: a batch holds
    coop.make<PrivateStart>();                                              // error: on_start must be public
    coop.make<InheritsPrivateStart>();                                      // error: on_start must be public
    coop.make<OverloadedFinish>();                                          // error: on_finish must be public
    coop.make<FinalFinish>();                                               // error: on_finish must be public
    static_cast<void>(shunt::make_dispatcher<OddPlacer>(coop.env(), ""));   // error: bind must be public
    coop.make<FinalPrivateStart>();                                         // error: a final class's
    coop.make<FinalOverloadedFinish>();                                     // error: a final class's
    coop.make<FinalHeir>();                                                 // error: a final class's
    static_cast<void>(shunt::make_dispatcher<FinalPlacer>(coop.env(), "")); // error: a final class's
#endif
}
