// Mboxes under races, closed subscribers, loops that branch, and long chains of handles.

#include "message_probes.hpp"

#include <algorithm>
#include <array>
#include <future>
#include <memory>
#include <thread>

using namespace probes;
using shunt::Agent;
using shunt::Binding;
using shunt::Mbox;
using shunt::MboxKind;
using shunt::Mchain;
using shunt::Message;

namespace {

struct Router {
    std::function<Status(const Message&, const Mbox&)> deliver;
};

Status to_first(const Message& message, const Mbox& self) { return self.deliver(message, 0); }

/// A payload that keeps a handle of any kind.
struct Holder {
    std::shared_ptr<void> held;
};

template <class T>
Holder holding(T handle) {
    return {std::make_shared<T>(std::move(handle))};
}

} // namespace

TEST_CASE("racing senders leave every subscriber on the retained value, and lose or repeat none") {
    constexpr int senders = 3;
    constexpr int each = 200;
    const shunt::Environment env;
    const Mbox topic(env, MboxKind::retained);
    const std::array<Mchain, 3> chains{Mchain(env), Mchain(env), Mchain(env)};
    const Binding plain = shunt::bind<int>(topic, chains[0]);
    const Binding slow = shunt::bind_if(topic, chains[1], [](const int&) { return std::this_thread::yield(), true; });
    for (int round = 0; round != 20; ++round) {
        std::vector<std::thread> threads;
        threads.reserve(senders);
        for (int sender = 0; sender != senders; ++sender) {
            threads.emplace_back([&, sender] {
                for (int value = 0; value != each; ++value) {
                    shunt::send(topic, sender * each + value);
                }
            });
        }
        std::for_each(threads.begin(), threads.end(), [](std::thread& thread) { thread.join(); });
        const Binding late = shunt::bind<int>(topic, chains[2]);
        const Ints seen = drain(chains[0]);
        REQUIRE(seen.size() == senders * each);
        REQUIRE(drain(chains[1]) == seen);
        REQUIRE(drain(chains[2]) == Ints{seen.back()});
    }
}

TEST_CASE("a value that is sent during the delivery of another follows it everywhere") {
    const Rig rig;
    const Mbox topic(rig.env, MboxKind::retained);
    const Mchain first(rig.env);
    const Mchain second(rig.env);
    std::function<void()> send_next = [&] { shunt::send(topic, 2); };
    SUBCASE("by the same thread") {}
    SUBCASE("by a thread that the delivery waits for") {
        send_next = [&] { std::thread([&] { shunt::send(topic, 2); }).join(); };
    }
    const Binding sending = shunt::bind_if(topic, first, [&](const int& value) {
        if (value == 1) {
            send_next();
        }
        return true;
    });
    const Binding plain = shunt::bind<int>(topic, second);
    shunt::send(topic, 1);
    CHECK(drain(first) == Ints{1, 2});
    CHECK(drain(second) == Ints{1, 2});
}

TEST_CASE("a closed subscriber's share goes to the others, evenly") {
    const Rig rig;
    const Mbox jobs(rig.env, MboxKind::round_robin);
    const std::array<Mchain, 3> chains{Mchain(rig.env), Mchain(rig.env), Mchain(rig.env)};
    Binding closed;
    SUBCASE("a plain binding") { closed = shunt::bind<int>(jobs, chains[0]); }
    SUBCASE("a transform") {
        closed = shunt::bind_transformed(jobs, chains[0], [](const int& value) { return -value; });
    }
    const std::array<Binding, 2> open{shunt::bind<int>(jobs, chains[1]), shunt::bind<int>(jobs, chains[2])};
    chains[0].close();
    for (int job = 1; job <= 6; ++job) {
        shunt::send(jobs, job);
    }
    CHECK(drain(chains[1]) == Ints{1, 3, 5});
    CHECK(drain(chains[2]) == Ints{2, 4, 6});
    CHECK(rig.dead.empty());
    chains[1].close();
    chains[2].close();
    shunt::send(jobs, 7);
    CHECK(rig.dead == Reasons{DropReason::closed});
}

TEST_CASE("an agent that is finishing its last job gets no more from a round robin or a custom mbox") {
    constexpr std::size_t count = 100;
    std::promise<void> inside;
    std::promise<void> go;
    const shunt::Environment env;
    Mbox jobs(env, MboxKind::round_robin);
    SUBCASE("round robin") {}
    SUBCASE("custom") { jobs = shunt::make_mbox<Router>(env, "", to_first); }
    const Mchain done(env);
    const shunt::Coop leaving(env, shunt::active_object(env));
    leaving.agent().from(jobs).on([&](const int&) {
        inside.set_value();
        go.get_future().wait();
    });
    leaving.start();
    shunt::send(jobs, -1);
    inside.get_future().wait();
    const Binding staying = shunt::bind<int>(jobs, done);
    leaving.deregister();
    for (std::size_t job = 0; job != count; ++job) {
        shunt::send(jobs, 1);
    }
    go.set_value();
    CHECK(done.size() == count);
    env.shutdown();
}

TEST_CASE("a refusal behind a transform is a dead letter, and no failure") {
    const Rig rig;
    const Mbox topic(rig.env);
    const Agent sink = rig.spawn([](const Agent& self) { self.limit(shunt::Limit(1).wait(1h)).on([](const int&) {}); });
    const Binding binding = shunt::bind_transformed(topic, sink, [](const int& value) { return value + 1; });
    const Agent source = rig.spawn([&](const Agent& self) {
        self.on([&](Signal) {
            shunt::send(topic, 1);
            shunt::send(topic, 2);
        });
    });
    shunt::send<Signal>(source);
    rig.env.run_until_idle();
    CHECK(rig.failures.empty());
    CHECK(rig.dead == Reasons{DropReason::full});
}

TEST_CASE("a loop that branches ends after little work, and spares the subscribers beside it") {
    const Rig rig;
    const Mchain honest(rig.env);
    std::vector<Mbox> topics;
    std::vector<Binding> bindings;
    const auto connect_all = [&](std::size_t count, MboxKind kind) {
        std::generate_n(std::back_inserter(topics), count, [&] { return Mbox(rig.env, kind); });
        for (const Mbox& from : topics) {
            for (const Mbox& to : topics) {
                bindings.push_back(shunt::bind<int>(from, to));
                bindings.push_back(shunt::bind<int>(from, to));
            }
        }
    };
    SUBCASE("one broadcast") { connect_all(1, MboxKind::broadcast); }
    SUBCASE("several") { connect_all(5, MboxKind::broadcast); }
    SUBCASE("one retained mbox") { connect_all(1, MboxKind::retained); }
    SUBCASE("several retained ones") { connect_all(4, MboxKind::retained); }
    SUBCASE("a filter") {
        topics.emplace_back(rig.env);
        bindings.push_back(shunt::bind_if(topics[0], honest, [&](const int& value) {
            shunt::send(topics[0], value);
            shunt::send(topics[0], value);
            return false;
        }));
    }
    SUBCASE("an agent's filter") {
        topics.emplace_back(rig.env);
        const auto twice = [&](const int& value) {
            shunt::send(topics[0], value);
            shunt::send(topics[0], value);
            return false;
        };
        rig.spawn([&](const Agent& self) { self.from(topics[0]).filter(twice).on([](const int&) {}); });
    }
    SUBCASE("a custom mbox") {
        topics.push_back(shunt::make_mbox<Router>(rig.env, "", [](const Message& message, const Mbox& self) {
            shunt::send(self, 1);
            shunt::send(self, 1);
            return self.deliver(message);
        }));
    }
    bindings.push_back(shunt::bind<int>(topics[0], honest));
    for (int round = 0; round != 2; ++round) {
        shunt::send(topics[0], 1);
        CHECK_FALSE(drain(honest).empty());
    }
    CHECK(std::count(rig.dead.begin(), rig.dead.end(), DropReason::too_many_hops) > 0);
    CHECK(rig.env.stats().total().forwarded < 100'000);
}

TEST_CASE("redirects that lead to each other and branch end after little work") {
    const Rig rig;
    const Mbox overflow(rig.env);
    const Mchain full(rig.env, shunt::Limit(1).redirect(overflow));
    const std::array<Binding, 2> back{shunt::bind<int>(overflow, full), shunt::bind<int>(overflow, full)};
    shunt::send(full, 1);
    shunt::send(full, 2);
    CHECK(rig.env.stats().total().forwarded < 1000);
    CHECK(drain(full) == Ints{1});
}

TEST_CASE("a large fan-out through many hops is no loop") {
    constexpr std::size_t levels = 16;
    const Rig rig;
    const Mchain end(rig.env);
    Mbox next = end.mbox();
    std::vector<Binding> bindings;
    for (std::size_t level = 0; level != levels; ++level) {
        const Mbox topic(rig.env);
        bindings.push_back(shunt::bind<int>(topic, next));
        bindings.push_back(shunt::bind<int>(topic, next));
        next = topic;
    }
    shunt::send(next, 1);
    CHECK(end.size() == std::size_t{1} << levels);
}

TEST_CASE("a dead-letter hook that causes two more each time is called only so often") {
    int calls = 0;
    const shunt::Environment env(shunt::Clock::virtual_time);
    const Mbox nobody(env);
    const shunt::Coop coop(env);
    const std::array<Agent, 2> deaf{coop.agent(), coop.agent()};
    coop.start();
    std::array<Mbox, 2> targets{nobody, nobody};
    SUBCASE("at once") {}
    SUBCASE("after a wait in a mailbox") { targets = {deaf[0].mbox(), deaf[1].mbox()}; }
    env.on_dead_letter([&](const shunt::Event&) {
        if (++calls < 100'000) {
            shunt::send<Signal>(targets[0]);
            shunt::send<Signal>(targets[1]);
        }
    });
    for (int round = 0; round != 2; ++round) {
        calls = 0;
        shunt::send(nobody, 1);
        env.run_until_idle();
        CHECK(calls > 1);
        CHECK(calls < 200);
    }
}

TEST_CASE("the hook hears of every dead letter of a large broadcast") {
    constexpr std::size_t count = 1000;
    const Rig rig;
    const Mbox topic(rig.env);
    const Mchain closed(rig.env);
    closed.close();
    std::vector<Binding> bindings;
    std::generate_n(std::back_inserter(bindings), count, [&] { return shunt::bind<int>(topic, closed); });
    shunt::send(topic, 1);
    CHECK(rig.dead == Reasons(count, DropReason::closed));

    // That goes for one that the hook has sent itself, too.
    std::size_t calls = 0;
    rig.env.on_dead_letter([&](const shunt::Event&) {
        if (++calls == 1) {
            shunt::send(topic, 2);
        }
    });
    static_cast<void>(shunt::try_send(closed, 1));
    CHECK(calls == 1 + count);
}

TEST_CASE("a filter goes with its mbox, or with its agent if that ends first") {
    const auto captured = std::make_shared<int>();
    const Rig rig;
    Mbox topic(rig.env);
    const Agent agent = rig.spawn([&](const Agent& self) {
        self.from(topic).filter([captured](const int&) { return true; }).on([](const int&) {});
        self.from(topic).unsubscribe<int>();
    });
    rig.env.run_until_idle();
    CHECK(captured.use_count() == 2);
    SUBCASE("the mbox") { topic = {}; }
    SUBCASE("the agent") {
        agent.coop().deregister();
        rig.env.run_until_idle();
    }
    CHECK(captured.use_count() == 1);
}

TEST_CASE("releasing a long chain of handles needs no deep stack") {
    const shunt::Environment env(shunt::Clock::virtual_time);
    const Mchain sink(env);
    std::function<Holder(Holder)> wrap;
    SUBCASE("messages") {
        wrap = [](Holder inner) { return holding(shunt::make_message<Holder>(std::move(inner))); };
    }
    SUBCASE("timers") {
        wrap = [&](Holder inner) { return holding(shunt::start_timer(sink, 1h, std::move(inner))); };
    }
    SUBCASE("bindings") {
        wrap = [&](const Holder& inner) {
            return holding(shunt::bind_if(Mbox(env), sink, [inner](const int&) { return true; }));
        };
    }
    SUBCASE("custom mboxes") {
        wrap = [&](const Holder& inner) {
            return holding(shunt::make_mbox<Router>(env, "", [inner](auto&, auto&) { return Status::ok; }));
        };
    }
    SUBCASE("retained values") {
        wrap = [&](Holder inner) {
            const Mbox topic(env, MboxKind::retained);
            shunt::send(topic, std::move(inner));
            return holding(topic);
        };
    }
    SUBCASE("mchains") {
        wrap = [&](Holder inner) {
            const Mchain chain(env);
            shunt::send(chain, std::move(inner));
            return holding(chain);
        };
    }
    Holder chain = holding(0);
    const std::weak_ptr<void> innermost = chain.held;
    for (int count = 0; count != 50'000; ++count) {
        chain = wrap(std::move(chain));
    }
    chain = {};
    CHECK(innermost.expired());
}
