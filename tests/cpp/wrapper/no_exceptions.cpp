// Built with -fno-exceptions and -fno-rtti: callbacks fail by status, and try_ functions report by status.

#include <shunt.hpp>

#include <cassert>
#include <string>

namespace {

struct Checker {
    explicit Checker(const shunt::Agent& self) { self.on<&Checker::check>(this); }

    shunt::Status check(const std::string& text) const {
        return text.empty() ? shunt::fail("no text") : shunt::Status::ok;
    }
};

} // namespace

int main() {
    const shunt::Environment env;
    env.on_failure([](const shunt::Event&) {});

    const shunt::Mchain chain(env, shunt::Limit(1));
    shunt::send<std::string>(chain, "first");
    const shunt::Status second = shunt::try_send<std::string>(chain, "second");
    assert(second == shunt::Status::full);

    const shunt::Coop coop(env);
    const shunt::Agent checker = coop.make<Checker>();
    coop.start();
    shunt::send<std::string>(checker);
    env.stop();
    const shunt::Status ended = env.try_wait();
    assert(ended == shunt::Status::failed);
    assert(shunt::last_error().find("no text") != std::string::npos);
}
