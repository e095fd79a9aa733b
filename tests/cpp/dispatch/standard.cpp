// The eight standard dispatchers and their options, and the host's thread as a dispatcher.

#include "support.hpp"

#include <poll.h>
#include <pthread.h>

namespace {

std::thread::id thread_of(const shunt::Agent& agent) {
    std::thread::id id;
    call(agent, [&] { id = std::this_thread::get_id(); });
    return id;
}

/// Queues a task for each digit in the agent of that priority, behind a plug, and returns the order in which they ran.
std::string order_of(const Kind& kind, const DispatcherOptions& options, const std::string& digits) {
    std::string order;
    const shunt::Environment env;
    const shunt::Dispatcher dispatcher = options.create(env, kind.create);
    std::vector<shunt::Agent> agents;
    for (std::uint32_t priority = 0; priority <= SHUNT_MAX_PRIORITY; ++priority) {
        call(agents.emplace_back(spawn(env, dispatcher, priority)));
    }
    Count done;
    Plug plug(spawn(env, dispatcher, SHUNT_MAX_PRIORITY));
    for (const char digit : digits) {
        post(agents[digit - '0'], [&, digit] {
            order += digit;
            done.add();
        });
    }
    plug.pull();
    done.wait(static_cast<int>(digits.size()));
    env.shutdown();
    return order;
}

constexpr const Kind& one_thread = standard_kinds[0];
constexpr const Kind& thread_pool = standard_kinds[3];
constexpr const Kind& strict = standard_kinds[5];
constexpr const Kind& round_robin = standard_kinds[6];

bool is_readable(int descriptor, std::chrono::milliseconds timeout = 0ms) {
    pollfd wanted{descriptor, POLLIN, 0};
    return poll(&wanted, 1, static_cast<int>(timeout.count())) == 1;
}

} // namespace

TEST_CASE("every standard dispatcher keeps the contract, with any turn") {
    unsigned seed = 0;
    for (const Kind& kind : standard_kinds) {
        for (const std::uint32_t turn : {1, 0, 1000}) {
            CAPTURE(++seed);
            const shunt::Environment env;
            CHECK(check_contract(env, kind.sized(3).demands_per_turn(turn).create(env, kind.create), seed) == 0);
        }
    }
}

TEST_CASE("each kind starts its number of threads, runs both hooks on each, and joins them at the end") {
    for (const Kind& kind : standard_kinds) {
        INFO(std::string(kind.name));
        static thread_local bool is_hooked = false;
        Count started;
        Count stopped;
        const auto token = std::make_shared<int>();
        const shunt::Environment env;
        const shunt::Dispatcher dispatcher = kind.sized(3)
                                                 .name("counted")
                                                 .on_thread_start([&, token] {
                                                     is_hooked = true;
                                                     started.add();
                                                 })
                                                 .on_thread_stop([&] {
                                                     CHECK(is_hooked);
                                                     stopped.add();
                                                 })
                                                 .create(env, kind.create);
        call(spawn(env, dispatcher, 1), [] { CHECK(is_hooked); });
        call(spawn(env, dispatcher, 2), [] { CHECK(is_hooked); });
        CHECK(env.stats().at(StatsKind::dispatcher, "counted").workers == kind.threads);
        CHECK(stopped.get() == 0);
        // The handle is still held, and must not keep a thread or the hooks' data.
        env.shutdown();
        CHECK(started.get() == kind.threads);
        CHECK(stopped.get() == kind.threads);
        CHECK(token.use_count() == 1);
    }
}

#ifdef __linux__
TEST_CASE("threads get their name, stack size and processors") {
    const auto cpu = static_cast<std::uint32_t>(sched_getcpu());
    for (const Kind& kind : standard_kinds) {
        INFO(std::string(kind.name));
        const shunt::Environment env;
        const auto options = DispatcherOptions("a name of over fifteen bytes").stack_size(3U << 20U).cpus({cpu});
        call(spawn(env, options.create(env, kind.create)), [&] {
            char name[16] = "";
            pthread_getname_np(pthread_self(), name, sizeof name);
            CHECK(std::string(name) == "a name of over ");
            pthread_attr_t attributes;
            std::size_t stack = 0;
            pthread_getattr_np(pthread_self(), &attributes);
            pthread_attr_getstacksize(&attributes, &stack);
            pthread_attr_destroy(&attributes);
            // The C library may reuse a cached stack of up to four times the size.
            CHECK((stack >= 3U << 20U && stack <= 12U << 20U));
            cpu_set_t allowed;
            pthread_getaffinity_np(pthread_self(), sizeof allowed, &allowed);
            CHECK((CPU_COUNT(&allowed) == 1 && CPU_ISSET(cpu, &allowed)));
        });
        CHECK(status_of([&] { spawn(env, DispatcherOptions().cpus({1023}).create(env, kind.create)); }) ==
              Status::invalid);
    }
}

TEST_CASE("a stack is as large as asked for, and a tiny one is raised to what the library needs") {
    const shunt::Environment env;
    call(spawn(env, shunt::one_thread(env, DispatcherOptions().stack_size(64U << 20U))), [] {
        volatile char deep[32U << 20U];
        deep[0] = 1;
        CHECK(deep[0] == 1);
    });
    // The library's deepest path is a forwarding loop.
    const shunt::Mbox loop(env);
    const shunt::Binding binding = shunt::bind<Go>(loop, loop);
    call(spawn(env, shunt::one_thread(env, DispatcherOptions().stack_size(1))), [&] { shunt::send<Go>(loop); });
    CHECK(env.stats().total().dropped_for(DropReason::too_many_hops) == 1);
}
#endif

TEST_CASE("agents share a thread by dispatcher, group or priority, and active objects share none") {
    const shunt::Environment env;
    const auto share = [&](const shunt::Dispatcher& first, const shunt::Dispatcher& second, std::uint32_t priority) {
        return thread_of(spawn(env, first)) == thread_of(spawn(env, second, priority));
    };
    const shunt::Dispatcher single = shunt::one_thread(env);
    const shunt::Dispatcher active = shunt::active_object(env);
    const shunt::Dispatcher ranked = shunt::thread_per_priority(env);
    CHECK(share({}, {}, 1));
    CHECK(share(single, single, 1));
    CHECK_FALSE(share(single, shunt::one_thread(env), 0));
    CHECK_FALSE(share(active, active, 0));
    CHECK(share(shunt::active_group(env, "red"), shunt::active_group(env, "red"), 1));
    CHECK_FALSE(share(shunt::active_group(env, "red"), shunt::active_group(env, "blue"), 0));
    CHECK(share(ranked, ranked, 0));
    CHECK_FALSE(share(ranked, ranked, 7));
}

TEST_CASE("a thread ends with its active object, or with the last handle and agent of its dispatcher") {
    Count stopped;
    const shunt::Environment env;
    const auto options = DispatcherOptions("group").on_thread_stop([&] { stopped.add(); });
    const shunt::Dispatcher active = shunt::active_object(env, options);
    const shunt::Coop coop = spawn(env, active).coop();
    coop.deregister();
    coop.wait(watchdog);
    CHECK(stopped.get() == 1);

    shunt::pool(env, DispatcherOptions(options).threads(2)).reset();
    CHECK(stopped.get() == 3);

    shunt::Dispatcher group = shunt::active_group(env, options);
    const shunt::Agent member = spawn(env, group);
    call(member, [&] { group.reset(); });
    call(member, [&] { member.coop().deregister(); });
    stopped.wait(4);
    call(spawn(env, shunt::active_group(env, "group")));
}

TEST_CASE("an agent gets its demands per turn, and then the next one does") {
    CHECK(order_of(one_thread, DispatcherOptions().demands_per_turn(1), "000111") == "010101");
    // A turn also ends after a millisecond, which a thread that loses its processor may take for one demand.
    const std::string order = order_of(thread_pool, DispatcherOptions(1).demands_per_turn(2), "0000011112");
    CHECK(order.find('2') <= 4);
    CHECK(order.substr(0, order.find_last_of('1')).find("000") == std::string::npos);
    CHECK(order.find("00") != std::string::npos);
}

TEST_CASE("strict priority always takes the highest, also one that has just come") {
    CHECK(order_of(strict, DispatcherOptions().demands_per_turn(100), "0307733505") == "7755333000");

    Log log;
    const shunt::Environment env;
    const shunt::Dispatcher dispatcher = shunt::strict_priority(env);
    const shunt::Agent low = spawn(env, dispatcher, 0);
    const shunt::Agent high = spawn(env, dispatcher, 7);
    call(low, [&] {
        post(low, log.noting("low"));
        post(high, log.noting("high"));
    });
    call(low);
    CHECK(log.take() == "high low");
}

TEST_CASE("round robin gives each priority its quota, from the top down") {
    const std::string backlog = "000000333333666666";
    CHECK(order_of(round_robin, DispatcherOptions().demands_per_turn(2), backlog) == "663300663300663300");
    CHECK(order_of(round_robin, DispatcherOptions().demands_per_turn(2).quotas({1, 0, 0, 0, 0, 0, 3, 0}), backlog) ==
          "666330666330330000");
}

TEST_CASE("under coop FIFO a coop's agents run one at a time and in order, and other coops run beside them") {
    for (const auto create : {shunt_dispatcher_create_thread_pool, shunt_dispatcher_create_pool}) {
        Crowd crowd;
        Count together;
        int next = 0;
        const shunt::Environment env;
        const shunt::Dispatcher dispatcher = DispatcherOptions(4).coop_fifo().create(env, create);
        const shunt::Coop coop(env, dispatcher);
        const shunt::Agent agents[] = {add_runner(coop), add_runner(coop), add_runner(coop)};
        for (int number = 0; number < 900; ++number) {
            if (number == 10) {
                coop.start();
            }
            post(agents[number % 3], [&, number] { crowd.visit([&] { next += next == number ? 1 : 0; }); });
        }
        post(agents[1], [&] { together.meet(2); });
        call(spawn(env, dispatcher), [&] { together.meet(2); });
        env.shutdown();
        CHECK(next == 900);
        CHECK(crowd.peak() == 1);
    }
}

TEST_CASE("coop FIFO is refused where it would move an agent off its own thread") {
    const shunt::Environment env;
    for (const auto create : {shunt_dispatcher_create_active_object, shunt_dispatcher_create_thread_per_priority}) {
        CHECK(status_of([&] { DispatcherOptions().coop_fifo().create(env, create).reset(); }) == Status::invalid);
    }
}

TEST_CASE("two agents in endless ping-pong hold up neither a third nor the timers") {
    for (const Kind& kind : standard_kinds) {
        for (const std::uint32_t threads : {1, 2}) {
            INFO(std::string(kind.name), " with ", threads);
            Latch ticked;
            const shunt::Environment env;
            const shunt::Dispatcher dispatcher = kind.sized(threads).create(env, kind.create);
            const shunt::Coop players(env, dispatcher);
            for (std::uint32_t table = 0; table < threads; ++table) {
                const shunt::Agent ping = players.agent();
                const shunt::Agent pong = players.agent();
                ping.on([pong](const Go&) { shunt::send<Go>(pong); });
                pong.on([ping](const Go&) { shunt::send<Go>(ping); });
                shunt::send<Go>(ping);
            }
            players.start();
            const shunt::Agent third = spawn(env, dispatcher);
            call(third, [&] { shunt::send_delayed<Closure>(third, 2ms, [&] { ticked.open(); }); });
            ticked.wait();
        }
    }
}

TEST_CASE("a host dispatcher runs its demands only on the thread that asks, and counts them") {
    Log log;
    const shunt::Environment env;
    const shunt::HostDispatcher host(env);
    const shunt::Agent agent = spawn(env, host);
    // Whether an empty start takes a demand is not promised.
    host.poll();
    post(agent, [&, here = std::this_thread::get_id()] {
        CHECK((std::this_thread::get_id() == here));
        CHECK(status_of([&] { host.poll(); }) == Status::wrong_context);
        post(agent, log.noting("second"));
    });
    CHECK(host.poll() == 2);
    CHECK(host.poll() == 0);
    CHECK(log.take() == "second");

    const auto before = env.now();
    CHECK(host.run(5ms) == 0);
    CHECK(env.now() - before >= 5ms);

    shunt::send_delayed<Closure>(agent, 1ms, [&] { env.stop(); });
    CHECK(host.run() >= 1);
    CHECK(shunt_dispatcher_run(host.get(), 0, nullptr) == SHUNT_CLOSED);
}

TEST_CASE("an agent that keeps itself busy cannot hold the host's loop") {
    const shunt::Environment env;
    const shunt::HostDispatcher host(env);
    const shunt::Coop coop(env, host);
    const shunt::Agent agent = coop.agent();
    agent.on([agent](const Go&) { shunt::send<Go>(agent); });
    coop.start();
    shunt::send<Go>(agent);
    CHECK(host.poll() > 0);
    CHECK(is_readable(host.descriptor()));
    CHECK(host.run(1ms) > 0);
}

TEST_CASE("the host's descriptor is readable while there is work, and once the environment has ended") {
    int handled = 0;
    const shunt::Environment env;
    const shunt::HostDispatcher host(env);
    const shunt::Agent agent = spawn(env, host);
    post(agent, [] {});
    const int descriptor = host.descriptor();
    CHECK(is_readable(descriptor));
    CHECK(is_readable(descriptor));
    host.poll();
    CHECK_FALSE(is_readable(descriptor));

    const auto feed = [&] {
        for (int count = 0; count < 3000; ++count) {
            post(agent, [&] { ++handled; });
            std::this_thread::sleep_for(count % 100 == 0 ? 50us : 0us);
        }
    };
    std::thread first(feed);
    std::thread second(feed);
    while (handled < 6000 && is_readable(descriptor, watchdog)) {
        host.poll();
    }
    first.join();
    second.join();
    CHECK(handled == 6000);
    CHECK_FALSE(is_readable(descriptor));
    env.shutdown();
    CHECK(is_readable(descriptor));
}

TEST_CASE("a host's thread that waits for the end runs its own agents meanwhile") {
    const shunt::Environment env;
    CHECK(check_contract(env, shunt::HostDispatcher(env), 1) == 0);
}
