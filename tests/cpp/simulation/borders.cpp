// Virtual time where it meets hooks, other threads and other environments.

#include "support.hpp"

#include <thread>

TEST_CASE("the slow-handler hook may wait, and holds up no timer meanwhile") {
    for (const auto clock : both_ways) {
        World world(clock);
        const shunt::Coop coop(world.env, shunt::active_object(world.env));
        const shunt::Agent disk = world.sleeper(coop, "disk", 300ms);
        const shunt::Agent modem = world.sleeper(coop, "modem", 1h);
        const shunt::Agent pager = world.sleeper(coop, "pager", 50ms);
        coop.start();
        world.env.on_slow_handler(100ms, [&world, pager](const shunt::Event&) {
            shunt::Message answer;
            world.note(shunt::try_ask(pager, 1s, Go{}, answer) == Status::ok ? "paged" : "failed");
        });
        shunt::send<Go>(disk);
        shunt::send_delayed<Go>(modem, 120ms);
        world.env.advance(1s);
        CHECK(world.take() == "disk@0 pager@100 modem@120 paged@150 pager@220 paged@270");
    }
}

TEST_CASE_FIXTURE(World, "a slow-handler hook is told of a handler that was blocked before it was set") {
    const shunt::Coop coop(env);
    shunt::send<Go>(sleeper(coop, "disk", 1h));
    coop.start();
    env.advance(1s);
    env.on_slow_handler(2s, [this](const shunt::Event&) { note("slow"); });
    env.advance(1min);
    CHECK(take() == "disk@0 slow@2000");
}

TEST_CASE("an environment ends only after a hook that a timer has led to") {
    for (const auto clock : both_ways) {
        const auto test = [clock] {
            World world(clock);
            const shunt::Mchain silent(world.env);
            world.env.on_dead_letter([&world, silent](const shunt::Event&) {
                static_cast<void>(silent.receive(1h));
                world.log += "returned";
            });
            shunt::send_delayed<Go>(shunt::Mbox(world.env), 1s);
            world.env.advance(2s);
            world.env.shutdown();
            return world.log == "returned";
        };
        CHECK_FALSE(shunt::find_failing_seed(test, shunt::ExploreOptions(20)));
    }
}

TEST_CASE("a handler on the test's own stack can ask an agent of the host") {
    World world(static_cast<shunt::Clock>(SHUNT_ENV_VIRTUAL_TIME));
    const shunt::Coop hosted(world.env, shunt::HostDispatcher(world.env));
    const shunt::Agent window = world.sleeper(hosted, "window", 10ms);
    hosted.start();
    const shunt::Coop coop(world.env);
    shunt::send<Go>(coop.agent().on([&world, window](const Go&) {
        shunt::Message answer;
        world.note(shunt::try_ask(window, 1s, Go{}, answer) == Status::ok ? "answered" : "failed");
    }));
    coop.start();
    world.env.advance(1s);
    CHECK(world.take() == "window@0 answered@10");
}

TEST_CASE("a handler's wait on another of the test's environments moves that one's clock") {
    for (const auto clock : both_ways) {
        World server, client(clock);
        const shunt::Coop devices(server.env);
        const shunt::Agent device = server.sleeper(devices, "device", 500ms);
        devices.start();
        const shunt::Coop coop(client.env);
        shunt::send<Go>(coop.agent().on([&client, device](const Go&) {
            for (const auto timeout : {1000ms, 100ms}) {
                shunt::Message answer;
                client.note(shunt::try_ask(device, timeout, Go{}, answer) == Status::ok ? "answered" : "late");
            }
        }));
        coop.start();
        client.env.run_until_idle();
        CHECK(client.take() == "answered@0 late@0");
        CHECK(shunt::ask<int>(device, 2s, Go{}) == 1);
        CHECK(server.take() == "device@0 device@500 device@1000");
    }
}

TEST_CASE_FIXTURE(World, "a wait names a handler that only another thread can resume") {
    const shunt::Coop coop(env);
    shunt::send<Go>(sleeper(coop, "disk", 1s));
    coop.start();
    env.run_until_idle();
    std::pair<Status, std::string> error;
    std::thread([&] { error = error_of([this] { env.shutdown(); }); }).join();
    CHECK(error.first == Status::would_deadlock);
    CHECK(contains(error.second, "SHUNT_ENV_HELPER_THREADS"));
    env.shutdown();
}
