// The library's threads: what they start with, the housekeeper's, and how many there are.

#include "support.hpp"

#include <algorithm>
#include <csignal>
#include <sys/resource.h>

TEST_CASE("end hooks and destructors that block or compute hold up only their own coops") {
    struct Resource {
        std::function<void()> destroy;
        ~Resource() { destroy(); }
    };
    constexpr int blocked = 10;
    Count inside;
    Latch go_on;
    std::atomic<bool> has_computed_enough{false};
    const auto block = [&] {
        inside.add();
        go_on.wait();
    };
    const shunt::Environment env;
    for (int count = 0; count < 2 * blocked; ++count) {
        const shunt::Coop coop(env);
        if (count >= blocked + 5) {
            coop.on_ended([&](auto /*reason*/) {
                for (inside.add(); !has_computed_enough;) {
                    std::this_thread::yield();
                }
            });
        } else if (count % 2 == 0) {
            coop.on_ended([&](auto /*reason*/) { block(); });
        } else {
            coop.own<Resource>().destroy = block;
        }
        coop.start();
        coop.deregister();
    }
    inside.wait(2 * blocked);
    const shunt::Agent agent = spawn(env, shunt::active_object(env));
    agent.coop().deregister();
    CHECK(agent.coop().try_wait(watchdog) == Status::ok);
    has_computed_enough = true;
    go_on.open();
}

TEST_CASE("a shutdown waits for a dispatcher's teardown on another thread, and its timeout holds meanwhile") {
    Latch is_stopping;
    Latch go_on;
    const shunt::Environment env;
    auto dispatcher = shunt::one_thread(env, DispatcherOptions().on_thread_stop([&] {
        is_stopping.open();
        go_on.wait();
    }));
    call(spawn(env, shunt::one_thread(env)), [&] { dispatcher.reset(); });
    is_stopping.wait();
    env.stop();
    CHECK(env.try_wait(20ms) == Status::timeout);
    go_on.open();
    CHECK(env.try_wait(watchdog) == Status::ok);
}

TEST_CASE("threads that are wanted only briefly do not pile up") {
    const shunt::Environment env;
    const shunt::Dispatcher own_thread = shunt::active_object(env, DispatcherOptions().stack_size(1).on_thread_stop([] {
        for (const auto end = std::chrono::steady_clock::now() + 200us; std::chrono::steady_clock::now() < end;) {
        }
    }));
    for (int count = 0; count < 1000; ++count) {
        spawn(env, own_thread).coop().deregister();
    }
    CHECK(env.stats().total().peak_workers < 300);
}

TEST_CASE("a thread that starts after a host dispatcher's maker has ended is not taken for that one") {
    const shunt::Environment env;
    shunt::HostDispatcher host;
    shunt::Agent agent;
    std::thread([&] {
        host = shunt::HostDispatcher(env);
        agent = spawn(env, host);
    }).join();
    std::thread([&] {
        shunt::Message answer;
        CHECK(shunt::try_ask(agent, 1ms, Closure{[] {}}, answer) == Status::timeout);
    }).join();
    host.poll();
}

#ifdef __linux__
namespace {

std::string attributes_of_this_thread() {
    sigset_t mask;
    cpu_set_t cpus;
    pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    sched_getaffinity(0, sizeof cpus, &cpus);
    std::string text = "blocks";
    for (const int signal : {SIGTERM, SIGUSR1, SIGUSR2}) {
        text += sigismember(&mask, signal) == 1 ? " " + std::to_string(signal) : "";
    }
    return text + ", cpus " + std::to_string(CPU_COUNT(&cpus)) + ", policy " + std::to_string(sched_getscheduler(0)) +
           ", nice " + std::to_string(getpriority(PRIO_PROCESS, 0));
}

void block_signal(int signal) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

} // namespace

TEST_CASE("every thread that runs users' code starts as the environment's maker would start one") {
    std::string expected;
    std::unique_ptr<shunt::Environment> made;
    std::thread([&] {
        block_signal(SIGUSR1);
        // Raising it needs no privilege.
        setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + 1);
        expected = attributes_of_this_thread();
        made = std::make_unique<shunt::Environment>();
    }).join();
    const shunt::Environment& env = *made;
    Count checked;
    const auto check = [&] {
        CHECK(attributes_of_this_thread() == expected);
        checked.add();
    };
    const auto cpu = static_cast<std::uint32_t>(sched_getcpu());
    call(spawn(env, shunt::one_thread(env, DispatcherOptions().cpus({cpu}))), [&] {
        block_signal(SIGUSR2);
        const sched_param none{};
        sched_setscheduler(0, SCHED_BATCH, &none);
        for (const Kind& kind : standard_kinds) {
            post(spawn(env, kind.sized(2).create(env, kind.create)), check);
        }
        const shunt::Agent elastic = spawn(env, shunt::pool(env, DispatcherOptions(1).elastic(2)));
        post_safe(elastic, [&] { checked.wait(10); });
        post_safe(elastic, check);

        const shunt::Coop ending(env);
        ending.on_ended([&](auto /*reason*/) { check(); });
        ending.start();
        ending.deregister();

        const shunt::Mbox topic(env);
        const shunt::Coop listener(env);
        listener.agent()
            .from(topic)
            .filter([&](const Number& /*number*/) { return check(), true; })
            .on([](const Number& /*number*/) {});
        listener.start();
        shunt::send_delayed(topic, 1ms, Number{1});
    });
    checked.wait(11);
    env.shutdown();
}
#endif
