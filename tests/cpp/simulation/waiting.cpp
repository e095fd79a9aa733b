// Waits in virtual time: of handlers, and of the test.

#include "support.hpp"

#include <exception>
#include <memory>
#include <stdexcept>
#include <thread>

TEST_CASE("advance ends on time in the middle of a handler's sleep") {
    for (const auto clock : both_ways) {
        World world(clock);
        const shunt::Coop coop(world.env);
        const shunt::Agent agent = coop.agent();
        agent.on([&](const Go&) { world.note(agent.sleep(500ms) ? "slept" : "interrupted"); });
        coop.start();
        for (const int start : {0, 500}) {
            shunt::send<Go>(agent);
            world.env.advance(100ms);
            CHECK(world.now_ms() == start + 100);
            world.env.advance(400ms - 1ns);
            CHECK(world.log.empty());
            world.env.advance(1ns);
            CHECK(world.take() == "slept@" + std::to_string(start + 500));
        }
        shunt::send<Go>(agent);
        world.env.advance(7ms);
        world.env.shutdown();
        CHECK(world.take() == "interrupted@1007");
    }
}

TEST_CASE("the test's ask, receive, select and wait for room move the clock, and time out on it") {
    for (const auto clock : both_ways) {
        World world(clock);
        const shunt::Environment& env = world.env;
        const shunt::Coop coop(env, shunt::active_object(env));
        const shunt::Agent device = world.sleeper(coop, "device", 500ms);
        device.limit<Go>(shunt::Limit(1).wait(300ms));
        coop.start();

        CHECK(shunt::ask<int>(device, 1h, Go{}) == 1);
        CHECK(world.now_ms() == 500);
        shunt::Message answer;
        CHECK(shunt::try_ask(device, 100ms, Go{}, answer) == Status::timeout);
        CHECK(world.now_ms() == 600);
        shunt::send<Go>(device);
        CHECK(shunt::try_send<Go>(device) == Status::full);
        CHECK(world.now_ms() == 900);
        shunt::send<Go>(device);
        CHECK(world.now_ms() == 1000);

        const shunt::Mchain chain(env), other(env);
        shunt::send_delayed(chain, 1h, 7);
        CHECK_FALSE(chain.receive(0s));
        CHECK_FALSE(chain.receive(59min));
        CHECK(chain.receive<int>(1min) == 7);
        CHECK(env.now() == 1h + 1s);

        shunt::send_delayed(other, 2s, 8);
        shunt::Select select;
        select.on(chain, [](const int&) {}).on(other, [&](const int&) { world.note("selected"); });
        CHECK(select.run(shunt::Until().idle(3s)).status == Status::timeout);
        CHECK(world.take() == "device@0 device@500 device@1000 device@1500 selected@3603000");
        CHECK(env.now() == 1h + 6s);
    }
}

TEST_CASE("a producer waits for the test to make room") {
    for (const auto clock : both_ways) {
        World world(clock);
        const shunt::Mchain jobs(world.env, shunt::Limit(2).wait(shunt::never));
        const shunt::Coop coop(world.env);
        coop.agent(shunt::AgentOptions().on_start([&] {
            for (int job = 0; job < 5; ++job) {
                shunt::send(jobs, job);
            }
        }));
        coop.start();
        world.env.advance(1s);
        CHECK(jobs.size() == 2);
        for (int job = 0; job < 5; ++job) {
            CHECK(jobs.receive<int>() == job);
        }
        CHECK(world.now_ms() == 1000);
    }
}

TEST_CASE_FIXTURE(World, "a slow consumer holds its producer back") {
    const shunt::Coop coop(env, shunt::active_object(env));
    const shunt::Agent consumer = sleeper(coop, "took", 100ms);
    consumer.limit<Go>(shunt::Limit(1).wait(shunt::never));
    coop.agent(shunt::AgentOptions().on_start([=] {
        for (int job = 0; job < 4; ++job) {
            shunt::send<Go>(consumer);
        }
        note("sent");
    }));
    coop.start();
    env.advance(1s);
    CHECK(take() == "took@0 took@100 took@200 sent@200 took@300");
}

TEST_CASE_FIXTURE(World, "an agent's timeout fires while the device sleeps, and devices sleep side by side") {
    const shunt::Coop coop(env, shunt::active_object(env));
    const shunt::Agent client = coop.agent();
    const shunt::Agent devices[]{sleeper(coop, "a", 100ms), sleeper(coop, "b", 100ms), sleeper(coop, "c", 500ms)};
    coop.start();
    for (const shunt::Agent& device : devices) {
        client.ask(
            device, 150ms, Go{}, [&](const int&) { note("answer"); }, [&](Status why) { note(to_string(why)); });
    }
    env.advance(1s);
    CHECK(take() == "a@0 b@0 c@0 answer@100 answer@100 " + std::string(to_string(Status::timeout)) + "@150");
}

TEST_CASE_FIXTURE(World, "a handler can ask, and wait for a coop on another thread") {
    const shunt::Coop servers(env, shunt::one_thread(env)), clients(env);
    const shunt::Agent server = sleeper(servers, "server", 30ms), neighbour = sleeper(clients, "neighbour", 1ms);
    const shunt::Agent client = clients.agent().on([&](const Go&) {
        shunt::Message answer;
        CHECK(shunt::try_ask(neighbour, 1s, Go{}, answer) == Status::would_deadlock);
        CHECK(shunt::ask<int>(server, 1s, Go{}) == 1);
        CHECK(servers.try_wait(5ms) == Status::timeout);
        servers.deregister();
        servers.wait();
        note("ended");
    });
    servers.start();
    clients.start();
    shunt::send<Go>(client);
    env.advance(1s);
    CHECK(take() == "server@0 ended@35");
}

TEST_CASE("when nothing can ever happen, the test's wait says so and names who waits for whom") {
    for (const auto clock : both_ways) {
        World world(clock);
        const shunt::Coop coop(world.env, shunt::active_object(world.env));
        const shunt::Agent left = coop.agent("left"), right = coop.agent("right");
        for (const auto& [self, other] : {std::pair(left, right), std::pair(right, left)}) {
            self.on([other = other](const Go&) {
                shunt::Message answer;
                static_cast<void>(shunt::try_ask(other, shunt::never, Quick{}, answer));
            });
            shunt::send<Go>(self.on([](const Quick&) {}));
        }
        coop.start();
        const shunt::Mchain empty(world.env), full(world.env, shunt::Limit(1).wait(shunt::never));
        shunt::send(full, 1);
        const std::pair<Status, std::string> errors[]{
            error_of([&] { static_cast<void>(shunt::ask<int>(left, shunt::never, Quick{})); }),
            error_of([&] { static_cast<void>(empty.receive()); }),
            error_of([&] { shunt::receive(empty, [](const int&) {}); }),
            error_of([&] { shunt::send(full, 2); }),
            error_of([&] { coop.wait(); }),
            error_of([&] { world.env.run(); }),
            error_of([&] { world.env.run_until([] { return false; }); }),
            error_of([&] { left.sleep(shunt::never); }),
        };
        for (const auto& [status, text] : errors) {
            const std::string shown = text;
            INFO(shown);
            CHECK(status == Status::would_deadlock);
            CHECK(contains(text, R"(cycle: agent "left" -> agent "right" -> agent "left")"));
        }
        CHECK(world.now_ms() == 0);
        world.env.shutdown();
        CHECK(world.now_ms() == 1000);
    }
}

TEST_CASE_FIXTURE(World, "a shutdown moves the clock for a stop guard, and names one that nothing releases") {
    shunt::StopGuard flushing;
    const shunt::Coop coop(env);
    const shunt::Agent agent = coop.agent().on([&](const Go&) { flushing = {}; });
    coop.start();
    flushing = shunt::StopGuard(env, "flush", [agent] { shunt::send_delayed<Go>(agent, 100ms); });
    shunt::StopGuard held(env, "held", [] {});
    env.stop();
    CHECK(env.try_wait(40ms) == Status::timeout);
    CHECK(now_ms() == 40);
    CHECK(env.try_wait() == Status::would_deadlock);
    CHECK(contains(shunt::last_error(), R"(stop guard "held")"));
    CHECK(now_ms() == 100);
    held = {};
    env.wait();
}

TEST_CASE_FIXTURE(World, "a destructor that blocks holds up only its own coop") {
    const shunt::Mchain gate(env);
    const shunt::Coop stuck(env), free(env);
    stuck.agent().on(
        [guard = std::shared_ptr<void>(nullptr, [=](void*) { note(gate.receive(1s) ? "?" : "late"); })](const Go&) {});
    stuck.start();
    free.start();
    stuck.deregister();
    env.run_until_idle();
    free.deregister();
    free.wait();
    note("free");
    env.shutdown();
    CHECK(take() == "free@0 late@1000");
}

TEST_CASE_FIXTURE(World, "agents that keep each other busy for ever do not stop the clock") {
    bool goes_on = true;
    const shunt::Coop coop(env);
    const shunt::Agent agent = coop.agent();
    agent.on([&](const Go&) { goes_on ? shunt::send<Go>(agent) : void(); }).on([&](const Quick&) { goes_on = false; });
    coop.start();
    shunt::send<Go>(agent);
    shunt::send_delayed<Quick>(agent, 3ms);
    env.advance(1s);
    CHECK_FALSE(goes_on);
}

TEST_CASE_FIXTURE(World,
                  "only the first handler to block shares the test's thread, and each keeps its own exceptions") {
    const shunt::Coop coop(env, shunt::active_object(env));
    const auto rethrown = [] {
        try {
            throw;
        } catch (const std::exception& error) {
            return std::string(error.what());
        }
    };
    for (const char* name : {"first", "second"}) {
        const shunt::Agent agent = coop.agent();
        agent.on([=, test = std::this_thread::get_id()](const Go&) {
            try {
                throw std::runtime_error(name);
            } catch (...) {
                agent.sleep(10ms);
                note(rethrown() + (std::this_thread::get_id() == test ? "-here" : "-elsewhere"));
            }
        });
        shunt::send<Go>(agent);
    }
    coop.start();
    env.advance(5ms);
    CHECK(std::current_exception() == nullptr);
    try {
        throw std::runtime_error("test");
    } catch (...) {
        env.advance(5ms);
        note(rethrown());
    }
    CHECK(take() == "first-here@10 second-elsewhere@10 test@10");
}

TEST_CASE_FIXTURE(World,
                  "another thread can take the test's place, but cannot resume what the first has left blocked") {
    const shunt::Coop coop(env, shunt::active_object(env));
    const shunt::Agent first = sleeper(coop, "first", 10ms), second = sleeper(coop, "second", 10ms);
    coop.start();
    shunt::send<Go>(first);
    shunt::send<Go>(first);
    env.run_until_idle();
    std::thread([&] {
        env.advance(20ms);
        CHECK(shunt::ask<int>(second, 1s, Go{}) == 1);
    }).join();
    env.advance(1s);
    CHECK(take() == "first@0 second@20 first@30");
}

TEST_CASE_FIXTURE(World, "a handler's wait on a real environment is real") {
    const shunt::Environment real;
    const shunt::Coop servers(real), clients(env);
    const shunt::Agent server = servers.agent().on([](const Go&, const shunt::Message& request) {
        std::this_thread::sleep_for(2ms);
        shunt::reply(request, 5);
    });
    const shunt::Agent client =
        clients.agent().on([&](const Go&) { note(std::to_string(shunt::ask<int>(server, 60s, Go{}))); });
    servers.start();
    clients.start();
    shunt::send<Go>(client);
    env.run_until_idle();
    CHECK(take() == "5@0");
}

TEST_CASE("a test runs until a condition holds, or until an agent has handled a type") {
    for (const auto clock : both_ways) {
        World world(clock);
        const shunt::Environment& env = world.env;
        const shunt::Mchain feed(env);
        const shunt::Coop coop(env, shunt::active_object(env));
        const shunt::Agent device = world.sleeper(coop, "device", 100ms), other = world.sleeper(coop, "other", 10ms);
        int count = 0;
        device.on([&](const int&) { ++count; }).from(feed).on([&](const Quick&) { world.note("fed"); });
        coop.start();
        for (int number = 0; number < 10; ++number) {
            shunt::send(device, number);
        }
        CHECK(env.run_until([&] { return count == 3; }));
        CHECK(env.run_until_handled<int>(device));
        CHECK(count == 4);

        shunt::send<Go>(device);
        shunt::send<Go>(other);
        CHECK(env.run_until_handled<Go>(device));
        CHECK(world.now_ms() == 100);
        shunt::send<Go>(device);
        env.advance(1ms);
        CHECK_FALSE(env.run_until_handled<Go>(device, 50ms));
        CHECK(env.run_until_handled<Go>(device));
        CHECK(world.now_ms() == 200);

        shunt::send_delayed<Quick>(feed, 1s);
        shunt::send_delayed<Quick>(feed, 2s);
        CHECK(env.run_until_handled<Quick>(device));
        CHECK(world.now_ms() == 1200);
        const auto [status, text] = error_of([&] { env.run_until_handled<Slow>(device); });
        CHECK(status == Status::would_deadlock);
        CHECK(contains(text, R"(agent "device" has not handled)"));
    }
    CHECK(error_of([] { shunt::Environment().run_until([] { return true; }); }).first == Status::wrong_context);
}
