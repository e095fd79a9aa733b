// Corners in finding a message's way: subscriptions, topics, names, filters, select, feeds and dispatchers.

#include "rig.hpp"

namespace bench {
namespace {

using namespace std::chrono_literals;

struct Go {};

std::vector<shunt::Mbox> topics(const shunt::EnvironmentRef& env, Count count) {
    return several(count, [&](Count) { return shunt::Mbox(env); });
}

/// One agent listens to `count` mboxes.
Figure deliver_from_many(Count count, Count messages) {
    Rig rig;
    const auto sources = topics(rig.env, count);
    for (const shunt::Mbox& source : sources) {
        rig.agent.from(source).on(rig.counter());
    }
    return rig.flood_each(sources, messages);
}

/// A running agent subscribes to `count` mboxes, and then leaves them.
Figure subscribe_to_many(Count count, Count operations) {
    Rig rig;
    const auto sources = topics(rig.env, count);
    Figure figure{};
    rig.agent.on([&](const Go&) {
        figure = time_rounds(count, operations, [&] {
            for (const shunt::Mbox& source : sources) {
                rig.agent.from(source).on(rig.counter());
            }
            expect(sources.back().subscribers<Word>() == 1, "a subscription");
            for (const shunt::Mbox& source : sources) {
                rig.agent.from(source).unsubscribe<Word>();
            }
        });
        rig.tally.add(1 + sources.back().subscribers<Word>());
    });
    rig.flood(1, [&](Count) { shunt::send<Go>(rig.agent); });
    return figure;
}

void add_listeners(Rig& rig, const shunt::Coop& coop, const shunt::Mbox& source, Count count) {
    several(count, [&](Count) { return coop.agent().from(source).on(rig.counter()); });
}

/// Coops of `per_coop` subscribers come and go, while `standing` others stay. The figure is for each that comes.
Figure join_topic(Count standing, Count per_coop, Count operations) {
    Rig rig;
    const shunt::Mbox topic(rig.env);
    add_listeners(rig, rig.coop, topic, standing);
    rig.coop.start();
    const Figure figure = time_rounds(per_coop, operations, [&] {
        const shunt::Coop visitors(rig.env);
        add_listeners(rig, visitors, topic, per_coop);
        visitors.start();
        expect(topic.subscribers<Word>() == standing + per_coop, "the visitors to have subscribed");
        visitors.deregister();
        visitors.wait();
    });
    expect(topic.subscribers<Word>() == standing, "the visitors to have left");
    return figure;
}

Figure round_robin(Count subscribers, Count messages) {
    Rig rig;
    const shunt::Mbox topic(rig.env, shunt::MboxKind::round_robin);
    add_listeners(rig, rig.coop, topic, subscribers);
    return rig.flood_to(topic, messages);
}

/// With `exist`, looks each of `count` names up; else creates them all, and lets them go.
Figure named_mboxes(bool exist, Count count, Count operations) {
    const shunt::Environment env;
    const auto names = several(count, [](Count index) { return "sensors/" + std::to_string(index); });
    const auto open_all = [&] { return several(count, [&](Count index) { return shunt::Mbox(env, names[index]); }); };
    const auto kept = exist ? open_all() : std::vector<shunt::Mbox>();
    return time_rounds(count, operations, [&] {
        const auto opened = open_all();
        expect(exist ? opened.back().get() == kept.back().get() : opened.back().name() == names.back(), "that mbox");
    });
}

/// Each message passes the filter of one subscriber in `count`. The figure is for each filter that is asked.
Figure filters(Count count, Count operations) {
    Rig rig;
    const shunt::Mbox topic(rig.env);
    for (Count index = 0; index < count; ++index) {
        const auto is_mine = [index](const Word& word) { return word.value == index; };
        rig.coop.agent().from(topic).filter(is_mine).on([&rig](const Word&) { rig.tally.add(); });
    }
    Figure figure =
        rig.flood(rounds_of(count, operations), [&](Count index) { shunt::send<Word>(topic, index % count); });
    figure.value /= static_cast<double>(count);
    return figure;
}

Figure through_binding(bool transformed, Count messages) {
    Rig rig;
    const shunt::Mbox topic(rig.env);
    rig.agent.on(rig.counter());
    const shunt::Binding binding =
        transformed ? shunt::bind_transformed(topic, rig.agent, [](const Word& word) { return word; })
                    : shunt::bind<Word>(topic, rig.agent);
    return rig.flood_to(topic, messages);
}

struct SelectRig : Rig {
    explicit SelectRig(Count cases) : chains(several(cases, [&](Count) { return shunt::Mchain(env); })) {}

    shunt::Select select() {
        shunt::Select all;
        for (const shunt::Mchain& chain : chains) {
            all.on(chain, counter());
        }
        return all;
    }

    void send_to_any(Count index) const {
        shunt::send(chains[scatter(index, static_cast<std::uint32_t>(chains.size()))], Word{1});
    }

    std::vector<shunt::Mchain> chains;
};

/// One thread sends `at_once` messages and then selects them.
Figure select_ready(Count cases, Count at_once, Count messages) {
    SelectRig rig(cases);
    const shunt::Select select = rig.select();
    Count sent = 0;
    const Figure figure = time_rounds(at_once, messages, [&] {
        for (const Count last = sent + at_once; sent < last; ++sent) {
            rig.send_to_any(sent);
        }
        select.run(shunt::Until().count(at_once));
    });
    rig.finish(sent);
    return figure;
}

/// Another thread waits in the select, and gets one message at a time.
Figure select_waiting(Count cases, Count messages) {
    SelectRig rig(cases);
    Threads reader(1, [&rig](Count) { rig.select().run(); });
    const Figure figure = rig.flood(messages, [&](Count index) {
        rig.send_to_any(index);
        rig.tally.await(index + 1);
    });
    reader.join();
    return figure;
}

/// The figure is for each case.
Figure select_prepare(Count cases, Count operations) {
    SelectRig rig(cases);
    return time_rounds(cases, operations, [&] {
        rig.send_to_any(0);
        expect(rig.select().run(shunt::Until().count(1)).handled == 1, "the message");
    });
}

/// Agents on a pool take their work from one chain.
Figure fed_agents(Count agents, Count messages) {
    Rig rig(on_thread_pool);
    const shunt::Mchain jobs(rig.env);
    several(agents, [&](Count) { return rig.coop.agent().from(jobs).on(rig.concurrent_counter()); });
    return rig.flood_to(jobs, messages);
}

/// A plain thread sends in turn to agents of every priority.
Figure spread_over(const Placement& place, Count agents, Count messages) {
    Rig rig(place);
    const auto inboxes = several(agents, [&](Count index) {
        const auto priority = static_cast<std::uint32_t>(index % (SHUNT_MAX_PRIORITY + 1));
        return rig.coop.agent(shunt::AgentOptions().priority(priority)).on(rig.concurrent_counter()).mbox();
    });
    return rig.flood_each(inboxes, messages);
}

Figure host_loop(Count messages) {
    shunt::HostDispatcher host;
    Rig rig([&](const shunt::EnvironmentRef& env) { return host = shunt::HostDispatcher(env); });
    rig.agent.on(rig.counter());
    rig.coop.start();
    const Figure figure = time_rounds(1, messages, [&] {
        shunt::send(rig.agent, Word{1});
        host.poll();
    });
    rig.env.stop();
    host.run();
    rig.finish(messages);
    return figure;
}

Placement built_in(decltype(&shunt::pool) kind, const shunt::DispatcherOptions& options = {}) {
    return [=](const shunt::EnvironmentRef& env) { return kind(env, options); };
}

/// A stateless agent gets two types of message in turn. With `lanes`, one type is urgent and the other capped.
Figure two_kinds(bool lanes, Count messages) {
    shunt::DispatcherOptions options(size::pool_workers);
    if (lanes) {
        options.lanes({shunt::lane<Go>("urgent").priority(1), shunt::lane<Word>("capped").max_workers(1)});
    }
    Rig rig(built_in(shunt::pool, options));
    rig.agent.thread_safe().on(rig.concurrent_counter()).on([&rig](const Go&) { rig.tally.add_concurrently(); });
    return rig.flood(
        messages, [&](Count index) { index % 2 == 0 ? shunt::send(rig.agent, Word{1}) : shunt::send<Go>(rig.agent); });
}

/// Handlers that each block for a millisecond. At best the figure is that, divided by the most workers.
Figure elastic_blocking(Count most_workers, Count messages) {
    Rig rig(built_in(shunt::pool, shunt::DispatcherOptions(1).elastic(static_cast<std::uint32_t>(most_workers))));
    rig.agent.thread_safe().on([&rig](const Word&) {
        std::this_thread::sleep_for(1ms);
        rig.tally.add_concurrently();
    });
    return rig.flood_to(rig.agent, messages);
}

void add_dispatchers(Catalog& catalog) {
    using Options = shunt::DispatcherOptions;
    const std::vector<std::pair<std::string, Placement>> kinds{
        {"one_thread", on_one_thread},
        {"fifo", built_in(shunt::one_thread, Options().fifo())},
        {"active_object", on_own_threads},
        {"active_group", built_in(shunt::active_group, "group")},
        {"thread_pool", on_thread_pool},
        {"coop_fifo", built_in(shunt::thread_pool, Options(size::pool_workers).coop_fifo())},
        {"pool", built_in(shunt::pool, size::pool_workers)},
        {"elastic", built_in(shunt::pool, Options(size::pool_workers).elastic(64))},
        {"strict_priority", built_in(shunt::strict_priority)},
        {"round_robin_priority", built_in(shunt::round_robin_priority)},
        {"thread_per_priority", built_in(shunt::thread_per_priority)},
    };
    for (const auto& [name, place] : kinds) {
        catalog.add("dispatcher/" + name + "/pingpong", [place = place](Count hops) {
            return time_ring(place, {2, 1, hops});
        });
        catalog.add("dispatcher/" + name + "/spread", [place = place](Count n) { return spread_over(place, 8, n); });
    }
    catalog.add("dispatcher/host", host_loop);
    catalog.sweep("priority/agents", tenfold(10, 10'000),
                  [](Count agents, Count n) { return spread_over(built_in(shunt::strict_priority), agents, n); });
    catalog.add("lanes/none", [](Count n) { return two_kinds(false, n); });
    catalog.add("lanes/two", [](Count n) { return two_kinds(true, n); });
    catalog.sweep("elastic/blocking", {10, 100}, elastic_blocking);
    for (const Count workers : {2, 8, 64}) {
        const Placement place = built_in(shunt::thread_pool, workers);
        const std::string suffix = '/' + std::to_string(workers);
        catalog.add("workers/ring" + suffix, [place](Count hops) { return time_ring(place, {1'000, 1, hops}); });
        catalog.add("workers/busy_ring" + suffix, [place](Count hops) {
            return time_ring(place, {1'000, 100, rounds_of(100, hops)});
        });
        catalog.add("workers/spread" + suffix, [place](Count n) { return spread_over(place, 1'000, n); });
    }
}

} // namespace

void add_routing_corners(Catalog& catalog) {
    const std::vector<Count> counts = tenfold(1, 10'000);
    catalog.sweep("subscriptions/deliver", counts, deliver_from_many);
    catalog.sweep("subscriptions/change", counts, subscribe_to_many);
    catalog.sweep("subscribers/broadcast", counts, [](Count readers, Count n) {
        return time_broadcast({1, readers, rounds_of(readers, n), 0});
    });
    catalog.sweep("subscribers/round_robin", counts, round_robin);
    catalog.sweep("subscribers/join_together", counts,
                  [](Count joining, Count n) { return join_topic(0, joining, n); });
    catalog.sweep("subscribers/join_among", counts, [](Count standing, Count n) { return join_topic(standing, 1, n); });
    catalog.sweep("named/create", counts, [](Count names, Count n) { return named_mboxes(false, names, n); });
    catalog.sweep("named/find", counts, [](Count names, Count n) { return named_mboxes(true, names, n); });
    catalog.sweep("filter", tenfold(1, 1'000), filters);
    catalog.add("binding/plain", [](Count n) { return through_binding(false, n); });
    catalog.add("binding/transformed", [](Count n) { return through_binding(true, n); });

    const std::vector<Count> cases{2, 10, 100, 1'000};
    catalog.sweep("select/all_ready", cases, [](Count chains, Count n) { return select_ready(chains, 1'000, n); });
    catalog.sweep("select/one_ready", cases, [](Count chains, Count n) { return select_ready(chains, 1, n); });
    catalog.sweep("select/waiting", cases, select_waiting);
    catalog.sweep("select/prepare", cases, select_prepare);
    catalog.sweep("feed", tenfold(1, 1'000), fed_agents);
    add_dispatchers(catalog);
}

} // namespace bench
