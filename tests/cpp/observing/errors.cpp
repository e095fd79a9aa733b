// Errors, timeouts and failures name their subjects.

#include "support.hpp"

#include <cstdio>

#include <unistd.h>

namespace {

/// The text that goes with a status, if that is the expected one.
std::string text_of(Status status, Status expected) { return status == expected ? shunt::last_error() : "another"; }

template <class F>
std::string thrown_by(F call) {
    try {
        call();
    } catch (const shunt::Error& error) {
        return error.what();
    }
    return "nothing";
}

template <class F>
std::string stderr_of(F body) {
    FILE* const file = std::tmpfile();
    const int saved = dup(STDERR_FILENO);
    REQUIRE(dup2(fileno(file), STDERR_FILENO) == STDERR_FILENO);
    body();
    dup2(saved, STDERR_FILENO);
    close(saved);
    std::string text(4096, '\0');
    REQUIRE(std::fseek(file, 0, SEEK_SET) == 0);
    text.resize(std::fread(text.data(), 1, text.size(), file));
    std::fclose(file);
    return text;
}

} // namespace

TEST_CASE_FIXTURE(Bench, "a refusal names the queue and the type, and the next error does not") {
    const shunt::Mchain jobs(env, shunt::MchainOptions("jobs").limit(shunt::Limit(1)));
    const auto pump = coop.agent("pump").limit(shunt::Limit(1));
    coop.start();
    shunt::send<Go>(jobs);
    shunt::send<Go>(pump);
    CHECK(thrown_by([&] { shunt::send<Number>(pump, 1); }) ==
          R"(the destination is full (agent "pump", type "Number"))");
    CHECK_HAS(text_of(shunt::try_send(jobs, std::string("a")), Status::full), R"((mchain "jobs", type ")");
    jobs.close();
    CHECK(text_of(shunt::try_send(jobs, shunt::make_message<Go>()), Status::closed) ==
          R"(closed or stopped (mchain "jobs", type "Go"))");
    CHECK(shunt_env_stop(nullptr, 0) == SHUNT_INVALID);
    CHECK(shunt::last_error() == "`env` is NULL");
}

TEST_CASE_FIXTURE(Bench, "a long name is cut between characters, and no name gives an address") {
    shunt::Message message;
    const shunt::Mchain named(env, shunt::MchainOptions().name(std::string(95, 'x') + "ééé"));
    CHECK_HAS(text_of(named.try_receive(message, 0s), Status::empty), R"(xxx..."))");
    CHECK_HAS(text_of(shunt::Mchain(env).try_receive(message, 0s), Status::empty), "(mchain 0x");
}

TEST_CASE_FIXTURE(Bench, "a refused payload may own the last handle to its destination") {
    struct Owner {
        shunt::Mchain chain;
        std::string pinned;
    };
    Owner owner{shunt::Mchain(env, "last"), ""};
    owner.chain.close();
    const shunt::Destination to = owner.chain;
    CHECK_HAS(text_of(shunt::try_send(to, std::move(owner)), Status::closed), R"(mchain "last")");
}

TEST_CASE("timeouts and missing replies name what was waited for") {
    shunt::Message kept;
    shunt::Message answer;
    const shunt::Environment env;
    const shunt::Mchain jobs(env, "jobs");
    const shunt::Mchain other(env);
    const shunt::Coop coop(env);
    const auto tank = coop.agent("tank").on([](const Number&) {});
    coop.start();
    CHECK(text_of(jobs.try_receive(kept, 1ms), Status::timeout) == R"(the time ran out (mchain "jobs"))");
    shunt::Select select;
    select.on(jobs, [](const Number&) {}).on(other, [](const Number&) {});
    CHECK(shunt_select_run(select.get(), 1, 1000, SHUNT_NEVER, nullptr) == SHUNT_TIMEOUT);
    CHECK_HAS(shunt::last_error(), R"((mchain "jobs" and 1 more))");
    CHECK_HAS(text_of(shunt::try_ask(jobs, 1ms, Go{}, answer), Status::timeout), R"((mchain "jobs", type "Go"))");
    CHECK_HAS(text_of(shunt::try_ask(tank, watchdog, Number{1}, answer), Status::no_reply), R"((agent "tank", type)");
    tank.ask(
        jobs, 1ms, Other{1}, [](const Number&) {}, [other](Status) { shunt::send(other, shunt::last_error()); });
    CHECK(other.receive<std::string>(watchdog) == R"(the time ran out (mchain "jobs", type "Other"))");
}

TEST_CASE_FIXTURE(Bench, "an awaited request that gets no reply names its receiver") {
    const auto tank = coop.agent("tank").on([](const Go&) {});
    const auto self = coop.agent();
    self.spawn([&] {
        self.ask<Number>(tank, 1s, Go{}).outcome().then([&](const shunt::Outcome<Number>& outcome) {
            log.note(outcome.cause());
        });
    });
    coop.start();
    CHECK(run() == R"(the request was destroyed without a reply (agent "tank", type "Go"))");
}

TEST_CASE_FIXTURE(Bench, "a misuse names its agent or coop") {
    const shunt::Coop plant(env, "plant");
    const auto door = plant.agent("door");
    const auto foreign = coop.agent().add_state("foreign");
    CHECK_HAS(thrown_by([&] { door.switch_to(foreign); }), R"((agent "door"))");
    plant.start();
    CHECK_HAS(thrown_by([&] { door.on([](const Go&) {}); }), R"((agent "door"))");
    CHECK_HAS(thrown_by([&] { plant.start(); }), R"((coop "plant"))");
    CHECK(text_of(plant.try_wait(0s), Status::timeout) == R"(the coop has not been deregistered (coop "plant"))");
}

TEST_CASE("a coop's timed-out wait names what holds it up") {
    Latch entered;
    Latch go;
    const auto block = [&] {
        entered.open();
        go.wait();
    };
    const shunt::Environment env;
    const shunt::Coop coop(env, "plant");
    const shunt::Coop child = coop.child("line");
    const shunt::Coop outside(env);
    const auto modem = child.agent("modem").on([&](const Go&) { block(); }).on([](const Number&) {});
    const auto hog = outside.agent("hog").on([&](const Go&) { block(); });
    std::string expected;
    SUBCASE("a handler of a child") {
        shunt::send<Go>(modem);
        expected = R"(agent "modem" is in its handler of "Go" for )";
    }
    SUBCASE("an outsider that has the thread") {
        shunt::send<Go>(hog);
        expected = R"(agent "hog" is in its handler of "Go" for )";
    }
    SUBCASE("a notification") {
        child.on_ended([&](shunt::EndReason) { block(); });
        expected = R"(coop "line" is in a destructor or a notification)";
    }
    outside.start();
    coop.start();
    if (has(expected, "hog")) {
        entered.wait();
    }
    shunt::send<Number>(modem, 1);
    child.start();
    coop.deregister();
    entered.wait();
    const std::string text = text_of(coop.try_wait(1ms), Status::timeout);
    go.open();
    env.shutdown();
    CHECK_HAS(text, expected);
    CHECK_HAS(text, R"((coop "plant"))");
}

TEST_CASE("a failure names the hook and its owner") {
    Log log;
    const auto boom = [] { return shunt::fail("boom"); };
    const shunt::Environment env(shunt::Clock::virtual_time, shunt::Reaction::ignore);
    env.on_failure([&](const shunt::Event& event) { log.note(to_string(event)); });
    const shunt::Coop coop(env);
    const auto door = coop.agent(shunt::AgentOptions("door").on_start(boom).on_finish(boom));
    door.switch_to(door.add_state(shunt::StateOptions("open").on_enter(boom)));
    CHECK(log.take() == R"(failed at "door": the enter hook of state "open": boom)");
    shunt::send<Go>(shunt::Mchain(env, shunt::MchainOptions("jobs").on_not_empty(boom)));
    CHECK(log.take() == R"(failed at "jobs": an mchain's notificator: boom)");
    coop.start();
    env.shutdown();
    CHECK(log.take() == R"(failed at "door": start: boom failed at "door": finish: boom)");
}

TEST_CASE_FIXTURE(Bench, "with no hook, the first message of a type that is handled in no state gets one line") {
    const shunt::Mchain jobs(env, "jobs");
    const auto door = coop.agent("door");
    door.in(door.add_state("open")).on([](const Go&) {});
    door.from(jobs).on([](const Go&) {});
    coop.start();
    const auto send_all = [&] {
        for (int i = 0; i != 3; ++i) {
            shunt::send<Go>(door);
            shunt::send<Number>(door, i);
            shunt::send<Other>(jobs, i);
            run();
        }
    };
    CHECK(stderr_of(send_all).empty());
    env.on_dead_letter(nullptr);
    const std::string text = stderr_of(send_all);
    CHECK(count_of(text, "\n") == 2);
    CHECK_HAS(text, R"(shunt: dropped "Number": agent "door" handles it in no state)");
    CHECK_HAS(text, R"(shunt: dropped "Other": agent "door" handles it from mchain "jobs" in no state)");
    CHECK(stderr_of(send_all).empty());
}
