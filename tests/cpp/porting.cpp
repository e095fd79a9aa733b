// What programs from SObjectizer rely on: one FIFO, names, queries, and selects that change.

#include "wrapper/support.hpp"

#include <algorithm>
#include <future>
#include <numeric>
#include <random>

namespace {

using shunt::Status;
using Ints = std::vector<int>;

shunt::DispatcherOptions fifo() { return shunt::DispatcherOptions().fifo(); }

/// Agents in several coops, which note the numbers that they get.
std::vector<shunt::Agent> noting_agents(const shunt::EnvironmentRef& env, const shunt::Dispatcher& dispatcher,
                                        Ints& seen) {
    std::vector<shunt::Agent> agents;
    for (int coops = 0; coops < 3; ++coops) {
        const shunt::Coop coop(env, dispatcher);
        agents.push_back(coop.agent());
        agents.push_back(coop.agent().limit(shunt::Limit(1000000)));
        std::for_each(agents.end() - 2, agents.end(),
                      [&](const shunt::Agent& agent) { agent.on([&](int number) { seen.push_back(number); }); });
        coop.start();
    }
    return agents;
}

void scatter(const std::vector<shunt::Agent>& agents, int first, int count) {
    std::minstd_rand random(static_cast<unsigned>(first) + 1);
    for (int number = first; number < first + count; ++number) {
        shunt::send(agents[random() % agents.size()], number);
    }
}

Ints counting_to(int count) {
    Ints numbers(static_cast<std::size_t>(count));
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
}

} // namespace

TEST_CASE("one FIFO keeps a sender's order across agents and coops, also through a stop") {
    for (const auto clock : {shunt::Clock::real, shunt::Clock::virtual_time}) {
        for (int kind = 0; kind < 8; ++kind) {
            CAPTURE(kind);
            Ints seen;
            const shunt::Environment env(clock);
            const shunt::Dispatcher dispatcher = kind / 2 == 0   ? shunt::one_thread(env, fifo())
                                                 : kind / 2 == 1 ? shunt::one_thread(env, fifo().coop_fifo())
                                                 : kind / 2 == 2 ? shunt::active_group(env, fifo().name("group"))
                                                                 : shunt::HostDispatcher(env, fifo());
            const auto agents = noting_agents(env, dispatcher, seen);
            const shunt::Coop coop(env, dispatcher);
            const shunt::Agent sender = coop.agent().on([&](Tick) { scatter(agents, 0, 3000); });
            coop.start();
            if (kind % 2 == 0) {
                scatter(agents, 0, 3000);
            } else {
                shunt::send<Tick>(sender);
            }
            env.shutdown();
            CHECK(seen == counting_to(3000));
        }
    }
}

TEST_CASE("one FIFO keeps the order of each of several senders") {
    constexpr int each = 20000;
    Ints seen;
    const shunt::Environment env;
    const auto agents = noting_agents(env, shunt::one_thread(env, fifo()), seen);
    std::vector<std::future<void>> senders;
    for (const int first : {0, each, 2 * each}) {
        senders.push_back(std::async(std::launch::async, [&, first] { scatter(agents, first, each); }));
    }
    senders.clear();
    env.shutdown();
    std::vector<int> by_sender;
    for (const int sender : {0, 1, 2}) {
        std::copy_if(seen.begin(), seen.end(), std::back_inserter(by_sender),
                     [=](int value) { return value / each == sender; });
    }
    CHECK(by_sender == counting_to(3 * each));
}

TEST_CASE("in one FIFO, a reply delays no message behind it, and a busy feed starves nobody") {
    Ints seen;
    const shunt::Environment env;
    const shunt::HostDispatcher host(env, fifo());
    const auto agents = noting_agents(env, host, seen);
    const shunt::Mchain chain(env);
    const shunt::Coop coop(env, host);
    const shunt::Agent asker = coop.agent().on([&](int number) { seen.push_back(number); });
    asker.on([&](Tick) {
        asker.ask(
            chain, shunt::never, Tick{}, [](const Tick&) {}, [](Status) {});
        shunt::reply<Tick>(chain.receive());
        shunt::send(asker, 0);
        scatter(agents, 1, 99);
    });
    const shunt::Mchain endless(env);
    coop.agent().from(endless).on([&](Tick) { shunt::send<Tick>(endless); });
    coop.start();
    shunt::send<Tick>(endless);
    shunt::send<Tick>(asker);
    host.poll();
    endless.close(shunt::Backlog::discard);
    CHECK(seen == counting_to(100));
}

TEST_CASE("only a dispatcher with one queue and one thread takes one FIFO") {
    const shunt::Environment env;
    CHECK(error_of([&] { static_cast<void>(shunt::pool(env, fifo())); }).status() == Status::invalid);
    CHECK(error_of([&] { static_cast<void>(shunt::strict_priority(env, fifo())); }).status() == Status::invalid);
    CHECK(error_of([&] { static_cast<void>(shunt::one_thread(env, fifo().demands_per_turn(4))); }).status() ==
          Status::invalid);
}

TEST_CASE_FIXTURE(Rig, "an agent tells its name, its dispatcher and its states' full names") {
    const shunt::Dispatcher own = shunt::one_thread(env);
    const shunt::Agent other = coop.agent(own);
    CHECK(agent.name() == "subject");
    CHECK(other.name().empty());
    CHECK(other.dispatcher() == own);
    CHECK(agent.dispatcher() != own);
    CHECK(coop.agent().dispatcher() == agent.dispatcher());
    CHECK(agent.full_name(shunt::default_state) == "default");
    const shunt::State on = agent.add_state("on");
    const shunt::State heating = agent.add_state(shunt::StateOptions("heating").initial_of(on));
    CHECK(error_of([&] { static_cast<void>(other.full_name(on)); }).status() == Status::invalid);
    agent.switch_to(on);
    agent.in(on).thread_safe().on([&](Tick) { log.push_back(agent.full_name(agent.current_state())); });
    char cut[4];
    std::size_t length = 0;
    CHECK(shunt_state_full_name(agent.get(), static_cast<shunt_state>(heating), cut, sizeof cut, &length) == SHUNT_OK);
    CHECK(std::string(cut) + std::to_string(length) == "on.10");
    shunt::send<Tick>(agent);
    start();
    CHECK(log == Log{"on.heating"});
    env.shutdown();
    CHECK(agent.name() == "subject");
    CHECK(error_of([&] { static_cast<void>(agent.dispatcher()); }).status() == Status::closed);
}

TEST_CASE_FIXTURE(Rig, "a subscription is seen for its own mbox, type and state, as soon as it changes") {
    const shunt::Mbox topic(env, "topic");
    const shunt::State idle = agent.add_state("idle");
    agent.in(idle).from(topic).on([](const Reading&) {});
    CHECK(agent.in(idle).from(topic).is_subscribed<Reading>());
    CHECK(agent.in(shunt::all_states).from(topic).is_subscribed<Reading>());
    CHECK_FALSE(agent.from(topic).is_subscribed<Reading>());
    CHECK_FALSE(agent.is_subscribed<Reading>());
    Ints answers;
    agent.on([&](Tick) {
        agent.unsubscribe<Tick>();
        agent.thread_safe().on([&](int) { answers.push_back(agent.is_subscribed<int>() ? 1 : 0); });
        answers = {agent.is_subscribed<Tick>() ? 1 : 0, agent.is_subscribed<int>() ? 1 : 0};
    });
    shunt::send<Tick>(agent);
    shunt::send(agent, 1);
    start();
    CHECK(answers == Ints{0, 1, 1});
    CHECK(error_of([&] { static_cast<void>(agent.is_subscribed<int>()); }).status() == Status::wrong_context);
}

TEST_CASE_FIXTURE(Rig, "a receive with no handlers extracts, and waits for the close") {
    const shunt::Mchain chain(env);
    shunt::send(chain, 1);
    shunt::send<Tick>(chain);
    const shunt::SelectResult result = shunt::receive(chain, shunt::Until().no_wait());
    CHECK(result.status == Status::empty);
    CHECK(result.extracted == 2);
    CHECK(result.handled == 0);
    CHECK(dropped == std::vector(2, shunt::DropReason::no_handler));
    chain.close();
    CHECK(shunt::receive(chain).status == Status::closed);
}

TEST_CASE_FIXTURE(Rig, "an exception from a receive keeps its type, and is thrown once") {
    const shunt::Mchain chain(env);
    shunt::send(chain, 7);
    // NOLINTNEXTLINE(bugprone-std-exception-baseclass): any type must get through.
    CHECK_THROWS_AS(shunt::receive(chain, [](int number) { throw number; }), int);
    shunt::send(chain, 7);
    shunt::send<Tick>(chain);
    shunt::Select select;
    select.on(
        chain, [](int) { throw std::out_of_range("range"); }, [](Tick) { return shunt::fail("returned"); });
    CHECK(shunt_select_run(select.get(), 1, 0, 0, nullptr) == SHUNT_FAILED);
    CHECK(contains(error_of([&] { select.run(); }).what(), "returned"));
}

TEST_CASE_FIXTURE(Rig, "removing a chain's cases destroys them, and its sends become dead letters") {
    const auto kept = std::make_shared<int>();
    const shunt::Mchain chain(env);
    const shunt::Mchain closed(env);
    closed.close();
    shunt::Select select;
    select.on(closed).on_close(chain, [] {}).remove(chain).remove(chain);
    CHECK(select.run().status == Status::closed);
    select.on(chain, [kept](int) {}).send(chain, 1).remove(chain).remove(closed);
    CHECK(kept.use_count() == 1);
    CHECK(dropped == std::vector{shunt::DropReason::discarded});
    CHECK(contains(error_of([&] { select.run(); }).what(), "no case"));
}

TEST_CASE_FIXTURE(Rig, "a select whose cases come and go reads exactly the chains that it has") {
    std::minstd_rand random(1); // NOLINT(bugprone-random-generator-seed)
    std::vector<shunt::Mchain> chains;
    std::generate_n(std::back_inserter(chains), 40, [&] { return shunt::Mchain(env); });
    std::vector<bool> is_read(chains.size());
    std::vector<std::size_t> waiting(chains.size());
    shunt::Select select;
    select.on(shunt::Mchain(env));
    for (int round = 0; round < 3000; ++round) {
        const std::size_t changed = random() % chains.size();
        if (is_read[changed]) {
            select.remove(chains[changed]);
        } else {
            select.on(chains[changed], [&, changed](Tick) { --waiting[changed]; });
        }
        is_read[changed] = !is_read[changed];
        const std::size_t filled = random() % chains.size();
        shunt::send<Tick>(chains[filled]);
        ++waiting[filled];
        if (random() % 3 == 0) {
            auto expected = waiting;
            for (std::size_t at = 0; at < chains.size(); ++at) {
                expected[at] = is_read[at] ? 0 : waiting[at];
            }
            REQUIRE(select.run(shunt::Until().no_wait()).status == Status::empty);
            REQUIRE(waiting == expected);
        }
    }
}
