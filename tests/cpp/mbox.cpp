// The kinds of mbox, filters, bindings and custom mboxes.

#include "message_probes.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <random>
#include <thread>

using namespace probes;
using shunt::Binding;
using shunt::Mbox;
using shunt::MboxKind;
using shunt::Mchain;
using shunt::Message;

namespace {

/// A subscriber whose deliveries can be read back.
struct Tap {
    Mchain chain;
    Binding binding;

    Tap(const shunt::EnvironmentRef& env, const Mbox& from, shunt::Type type = shunt::type_of<int>())
        : chain(env), binding(shunt::detail::create<Binding>(shunt_binding_create, from.get(), type.get(),
                                                             chain.mbox().get(), nullptr)) {}

    [[nodiscard]] Ints read() const { return drain(chain); }
};

/// A custom mbox made of two functions.
struct Router {
    std::function<Status(const Message&, const Mbox&)> deliver;
    std::function<void(shunt::Type, std::size_t)> on_subscribers = [](shunt::Type, std::size_t) {};
};

void send_all(const Mbox& to, const Ints& values) {
    for (const int value : values) {
        shunt::send(to, value);
    }
}

bool is_even(const int& value) { return value % 2 == 0; }

} // namespace

TEST_CASE("a broadcast reaches the subscribers of its type, or is one dead letter") {
    const Rig rig;
    const Mbox topic(rig.env);
    CHECK(shunt::try_send(topic, 0) == Status::ok);
    const Tap first(rig.env, topic);
    const Tap second(rig.env, topic);
    CHECK(topic.subscribers<int>() == 2);
    CHECK(topic.subscribers<Signal>() == 0);
    send_all(topic, {1, 2});
    shunt::send<Signal>(topic);
    CHECK(first.read() == Ints{1, 2});
    CHECK(second.read() == Ints{1, 2});
    CHECK(rig.dead == Reasons(2, DropReason::no_subscriber));
}

TEST_CASE("one subscriber's refusal is a dead letter and stops no other") {
    const Rig rig;
    const Mbox topic(rig.env);
    const Mchain small(rig.env, shunt::Limit(1));
    const Binding limited = shunt::bind<int>(topic, small);
    const Tap closed(rig.env, topic);
    const Tap open(rig.env, topic);
    shunt::send(small, 0);
    closed.chain.close();
    CHECK(shunt::try_send(topic, 1) == Status::ok);
    CHECK(open.read() == Ints{1});
    CHECK(rig.dead == Reasons{DropReason::full, DropReason::closed});
}

TEST_CASE("a name stands for one mbox while that is in use") {
    const Rig rig;
    const Rig other;
    Mbox news(rig.env, "news");
    CHECK(news.name() == "news");
    CHECK(Mbox(rig.env, "news") == news);
    CHECK(Mbox(rig.env, "sport") != news);
    CHECK(Mbox(other.env, "news") != news);
    CHECK(Mbox(rig.env).name().empty());
    const auto reopen_as_retained = [&] { static_cast<void>(Mbox(rig.env, "news", MboxKind::retained)); };
    CHECK(thrown_by(reopen_as_retained) == Status::exists);

    Tap tap(rig.env, news);
    news.reset();
    shunt::send(Mbox(rig.env, "news"), 1);
    CHECK(tap.read() == Ints{1});
    tap.binding.reset();
    CHECK(thrown_by(reopen_as_retained) == Status::ok);
}

TEST_CASE("an agent's subscription keeps a named mbox alive") {
    Ints seen;
    const Rig rig;
    rig.spawn(
        [&](const shunt::Agent& self) { self.from(Mbox(rig.env, "news")).on([&](int n) { seen.push_back(n); }); });
    shunt::send(Mbox(rig.env, "news"), 1);
    rig.env.run_until_idle();
    CHECK(seen == Ints{1});
}

TEST_CASE("an unknown kind or a missing callback is refused") {
    const Rig rig;
    CHECK(thrown_by([&] { static_cast<void>(Mbox(rig.env, static_cast<MboxKind>(99))); }) == Status::invalid);
    shunt_mbox_table table{};
    table.destroy = [](void* user) { ++*static_cast<int*>(user); };
    int destroyed = 0;
    shunt_mbox* mbox = nullptr;
    CHECK(shunt_mbox_create_custom(rig.env.get(), nullptr, &table, &destroyed, &mbox) == SHUNT_INVALID);
    CHECK(destroyed == 1);
}

TEST_CASE("round robin takes turns and passes over a filter's refusal") {
    const Rig rig;
    const Mbox topic(rig.env, MboxKind::round_robin);
    shunt::send(topic, 0);
    CHECK(rig.dead == Reasons{DropReason::no_subscriber});
    const Tap first(rig.env, topic);
    Tap second(rig.env, topic);
    send_all(topic, {1, 2, 3, 4});
    CHECK(first.read() == Ints{1, 3});
    CHECK(second.read() == Ints{2, 4});

    second.binding = shunt::bind_if(topic, second.chain, [](const int& value) { return is_even(value); });
    send_all(topic, {1, 3, 5, 7});
    CHECK(first.read() == Ints{1, 3, 5, 7});
}

TEST_CASE("round robin and unique mboxes keep a message mutable") {
    for (const auto kind : {MboxKind::round_robin, MboxKind::unique}) {
        int owned = 0;
        Rig rig;
        const Mbox topic(rig.env, kind);
        rig.spawn([&](const shunt::Agent& self) { self.from(topic).on([&](Tracked&&) { ++owned; }); });
        shunt::send(topic, shunt::make_message<Tracked>(rig.census));
        rig.env.run_until_idle();
        CHECK(owned == 1);
    }
}

TEST_CASE("a unique mbox has one subscriber for each type") {
    const Rig rig;
    const Mbox topic(rig.env, MboxKind::unique);
    Tap first(rig.env, topic);
    const Tap signals(rig.env, topic, shunt::type_of<Signal>());
    CHECK(thrown_by([&] { const Tap second(rig.env, topic); }) == Status::exists);
    rig.spawn([&](const shunt::Agent& self) {
        CHECK(thrown_by([&] { self.from(topic).on([](int) {}); }) == Status::exists);
    });
    shunt::send(topic, 1);
    CHECK(first.read() == Ints{1});
    first.binding.reset();
    const Tap successor(rig.env, topic);
    shunt::send(topic, 2);
    CHECK(successor.read() == Ints{2});
}

TEST_CASE("a retained mbox replays its last value to each new subscriber") {
    Ints seen;
    Rig rig;
    const Mbox topic(rig.env, MboxKind::retained);
    const Tap early(rig.env, topic, shunt::type_of<Tracked>());
    shunt::send<Tracked>(topic, rig.census, 1);
    shunt::send<Tracked>(topic, rig.census, 2);
    CHECK(early.read() == Ints{1, 2});
    CHECK(rig.census.alive == 1);

    rig.spawn(
        [&](const shunt::Agent& self) { self.from(topic).on([&](const Tracked& t) { seen.push_back(t.value); }); });
    shunt::send<Tracked>(topic, rig.census, 3);
    rig.env.run_until_idle();
    CHECK(seen == Ints{2, 3});
    CHECK(early.read() == Ints{3});
    CHECK(Tap(rig.env, topic).read().empty());
    rig.env.shutdown();
    CHECK(rig.census.alive == 0);
}

TEST_CASE("a value sent during a replay follows it") {
    const Rig rig;
    const Mbox topic(rig.env, MboxKind::retained);
    const Mchain chain(rig.env);
    shunt::send(topic, 1);
    const Binding binding = shunt::bind_if(topic, chain, [&](const int& value) {
        if (value == 1) {
            std::thread([&] { shunt::send(topic, 2); }).join();
        }
        return true;
    });
    CHECK(drain(chain) == Ints{1, 2});
}

TEST_CASE("subscribers that join a busy retained mbox see rising values and the last") {
    const shunt::Environment env;
    const Mbox topic(env, MboxKind::retained);
    constexpr int last = 20'000;
    std::atomic<bool> done{false};
    shunt::send(topic, 0);
    std::thread sender([&] {
        for (int value = 1; value <= last; ++value) {
            shunt::send(topic, value);
        }
        done = true;
    });
    Ints seen;
    for (bool is_final = false; !is_final;) {
        is_final = done;
        const Tap tap(env, topic);
        seen = tap.read();
        CHECK_FALSE(seen.empty());
        CHECK(std::adjacent_find(seen.begin(), seen.end(), std::greater_equal<>()) == seen.end());
    }
    sender.join();
    CHECK(seen == Ints{last});
}

TEST_CASE("a subscriber joins a retained mbox even if each replay is outrun by a send") {
    const shunt::Environment env;
    const Mbox topic(env, MboxKind::retained);
    const Mchain chain(env);
    std::atomic<int> sent{0};
    std::atomic<bool> has_joined{false};
    constexpr int last = -1;
    shunt::send(topic, 0);
    std::thread sender([&] {
        for (int value = 1; !has_joined; sent = value++) {
            shunt::send(topic, value);
            std::this_thread::yield();
        }
        shunt::send(topic, last);
    });
    const auto deadline = std::chrono::steady_clock::now() + watchdog;
    const Binding binding = shunt::bind_if(topic, chain, [&, joiner = std::this_thread::get_id()](const int& value) {
        while (std::this_thread::get_id() == joiner && sent <= value && std::chrono::steady_clock::now() < deadline) {
            std::this_thread::yield();
        }
        return true;
    });
    CHECK(std::chrono::steady_clock::now() < deadline);
    has_joined = true;
    sender.join();
    const Ints seen = drain(chain);
    REQUIRE(seen.back() == last);
    CHECK(std::adjacent_find(seen.begin(), seen.end() - 1, std::greater_equal<>()) == seen.end() - 1);
}

TEST_CASE("an agent's filter can be replaced and removed") {
    Ints seen;
    const Rig rig;
    const Mbox topic(rig.env);
    const shunt::Agent agent = rig.spawn([&](const shunt::Agent& self) {
        self.from(topic).filter([](const int& value) { return is_even(value); }).on([&](int n) { seen.push_back(n); });
        self.on([&](bool odd_only) {
            const shunt::Subscriber source = shunt::Agent::current().from(topic);
            odd_only ? source.filter([](const int& value) { return !is_even(value); }) : source.remove_filter<int>();
        });
    });
    for (const bool odd_only : {true, false, false}) {
        send_all(topic, {1, 2});
        shunt::send(agent, odd_only);
        rig.env.run_until_idle();
    }
    CHECK(seen == Ints{2, 1, 1, 2});
    CHECK(rig.dead == Reasons(2, DropReason::no_subscriber));
}

TEST_CASE("a filter alone delivers nothing, and works on the direct mbox") {
    Ints seen;
    const Rig rig;
    const Mbox topic(rig.env);
    const shunt::Agent agent = rig.spawn([&](const shunt::Agent& self) {
        self.from(topic).filter([](const int&) { return true; });
        self.from(self).filter([](const int& value) { return is_even(value); });
        self.on([&](int n) { seen.push_back(n); });
    });
    shunt::send(topic, 4);
    send_all(agent, {1, 2});
    rig.env.run_until_idle();
    CHECK(seen == Ints{2});
    CHECK(rig.dead.size() == 2);
}

TEST_CASE("an agent leaves an mbox by unsubscribing or by ending") {
    Ints seen;
    const Rig rig;
    const Mbox topic(rig.env);
    rig.spawn([&](const shunt::Agent& self) {
        self.from(topic).on([&](int value) {
            shunt::Agent::current().from(topic).unsubscribe<int>();
            seen.push_back(value);
        });
    });
    const shunt::Agent staying = rig.spawn([&](const shunt::Agent& self) { self.from(topic).on([](int) {}); });
    send_all(topic, {1, 2});
    rig.env.run_until_idle();
    CHECK(seen == Ints{1});
    CHECK(rig.dead == Reasons{DropReason::no_handler});
    CHECK(topic.subscribers<int>() == 1);
    staying.coop().deregister();
    rig.env.run_until_idle();
    CHECK(topic.subscribers<int>() == 0);
}

TEST_CASE("a binding filters, transforms and ends with its handle") {
    const Rig rig;
    const Mbox topic(rig.env);
    const Mchain chain(rig.env);
    const auto token = std::make_shared<int>(10);
    Binding scaled = shunt::bind_if(
        topic, chain, [](const int& value) { return is_even(value); },
        [token](const int& value) { return value * *token; });
    send_all(topic, {1, 2});
    CHECK(drain(chain) == Ints{20});
    scaled.reset();
    CHECK(token.use_count() == 1);

    const Binding repeated = shunt::bind_transformed(topic, chain, [](const int& times, const Mbox& to) {
        send_all(to, Ints(static_cast<std::size_t>(times), times));
    });
    send_all(topic, {0, 2});
    CHECK(drain(chain) == Ints{2, 2});
}

TEST_CASE("a binding needs a source that takes subscribers") {
    const Rig rig;
    const Mchain chain(rig.env);
    const shunt::Agent agent = rig.spawn([](const shunt::Agent&) {});
    CHECK(thrown_by([&] { static_cast<void>(shunt::bind<int>(chain, agent)); }) == Status::invalid);
    CHECK(thrown_by([&] { static_cast<void>(shunt::bind<int>(agent, chain)); }) == Status::invalid);
}

TEST_CASE("a binding may lead into another environment") {
    const Rig here;
    const Rig there;
    const Mbox topic(here.env);
    const Tap tap(there.env, topic);
    shunt::send(topic, 1);
    there.env.shutdown();
    shunt::send(topic, 2);
    CHECK(tap.read() == Ints{1});
}

TEST_CASE("a filter or transform that throws is reported, and the others are served") {
    const Rig rig;
    const Mbox topic(rig.env);
    const Mchain chain(rig.env);
    const auto broken = [](const int&) -> bool { throw std::runtime_error("broken"); };
    Binding binding;
    SUBCASE("a binding's filter") { binding = shunt::bind_if(topic, chain, broken); }
    SUBCASE("a transform") { binding = shunt::bind_transformed(topic, chain, broken); }
    SUBCASE("an agent's filter") {
        rig.spawn([&](const shunt::Agent& self) { self.from(topic).filter(broken).on([](int) {}); });
    }
    const Tap tap(rig.env, topic);
    CHECK(shunt::try_send(topic, 1) == Status::ok);
    CHECK(tap.read() == Ints{1});
    CHECK(rig.dead == Reasons{DropReason::failed});
    CHECK(rig.failed_once_with("broken"));
}

TEST_CASE("a filter may bind, unbind, send and stop") {
    const Rig rig;
    const Mbox topic(rig.env);
    const Mchain chain(rig.env);
    Binding successor;
    Binding binding;
    binding = shunt::bind_if(topic, chain, [&](const int&) {
        binding.reset();
        successor = shunt::bind<int>(topic, chain);
        shunt::send(topic, 2);
        rig.env.stop();
        return true;
    });
    shunt::send(topic, 1);
    CHECK(drain(chain) == Ints{2, 1});
}

TEST_CASE("a forwarding loop ends with one dead letter") {
    Rig rig;
    const Mbox ping(rig.env);
    const Mbox pong(rig.env);
    const Binding there = shunt::bind<Tracked>(ping, pong);
    const Binding back = shunt::bind<Tracked>(pong, ping);
    shunt::send<Tracked>(ping, rig.census);
    CHECK(rig.dead == Reasons{DropReason::too_many_hops});
    CHECK(rig.env.stats().total().forwarded == SHUNT_MAX_HOPS);
    CHECK(rig.census.alive == 0);
}

TEST_CASE("so does a loop through a custom mbox, a filter or a replay") {
    const Rig rig;
    const Mchain chain(rig.env);
    const Mbox topic(rig.env, MboxKind::retained);
    Binding binding;
    SUBCASE("a custom mbox") {
        const auto to_itself = [](const Message& message, const Mbox& self) { return shunt::try_send(self, message); };
        shunt::send(shunt::make_mbox<Router>(rig.env, "", to_itself), 1);
    }
    SUBCASE("a filter") {
        binding = shunt::bind_if(topic, chain, [&](const int& n) { return shunt::try_send(topic, n) == Status::ok; });
        shunt::send(topic, 1);
    }
    SUBCASE("a replay") {
        shunt::send(topic, 1);
        binding = shunt::bind<int>(topic, topic);
    }
    CHECK(std::count(rig.dead.begin(), rig.dead.end(), DropReason::too_many_hops) == 1);
}

TEST_CASE("a custom mbox chooses among its subscribers and hears of them") {
    std::vector<std::size_t> counts;
    const Rig rig;
    const Mbox router = shunt::make_mbox<Router>(
        rig.env, "router",
        [](const Message& message, const Mbox& self) {
            const int index = message.as<int>();
            return index < 0 ? self.deliver(message) : self.deliver(message, static_cast<std::size_t>(index));
        },
        [&](shunt::Type type, std::size_t count) { counts.push_back(type.is<int>() ? count : 99); });
    const Tap first(rig.env, router);
    Tap second(rig.env, router);
    send_all(router, {0, 1, -1, 2});
    CHECK(first.read() == Ints{0, -1});
    CHECK(second.read() == Ints{1, -1});
    CHECK(rig.dead == Reasons{DropReason::no_subscriber});
    second.binding.reset();
    CHECK(counts == std::vector<std::size_t>{1, 2, 1});
}

TEST_CASE("a custom mbox's failure goes to the sender while the message is intact") {
    Rig rig;
    const Mchain chain(rig.env, shunt::Limit(1));
    const Mbox proxy = shunt::make_mbox<Router>(rig.env, "", [&](const Message& message, const Mbox&) {
        const Status status = shunt::try_send(chain, message);
        return status == Status::ok ? shunt::fail("too late") : status;
    });
    shunt::send(chain, 0);
    const auto message = shunt::make_message<Tracked>(rig.census, 1);
    CHECK(shunt::try_send(proxy, message) == Status::full);
    CHECK(drain(chain) == Ints{0});
    CHECK(rig.failures.empty());

    CHECK(shunt::try_send(proxy, message) == Status::ok);
    CHECK(drain(chain) == Ints{1});
    CHECK(rig.failed_once_with("too late"));
}

TEST_CASE("the end of the environment closes mboxes and lets go of their callbacks") {
    const auto token = std::make_shared<int>();
    const Rig rig;
    const Mbox topic(rig.env);
    const Mbox custom = shunt::make_mbox<Router>(rig.env, "", [token](auto&, auto&) { return Status::ok; });
    const Binding binding = shunt::bind_if(topic, custom, [token](const int&) { return true; });
    rig.env.shutdown();
    CHECK(token.use_count() == 1);
    CHECK(shunt::try_send(topic, 1) == Status::closed);
    CHECK(shunt::try_send(custom, 1) == Status::closed);
    CHECK(topic.subscribers<int>() == 0);
    CHECK(thrown_by([&] { static_cast<void>(shunt::bind<int>(topic, custom)); }) == Status::closed);
    CHECK(thrown_by([&] { static_cast<void>(Mbox(rig.env)); }) == Status::closed);
}

TEST_CASE("random subscriptions and sends agree with a model") {
    for (unsigned seed = 0; seed < 10; ++seed) {
        CAPTURE(seed);
        Rig rig;
        const bool retains = seed % 2 == 0;
        const Mbox topic(rig.env, retains ? MboxKind::retained : MboxKind::broadcast);
        std::mt19937 random(seed);
        std::map<unsigned, Tap> taps;
        std::map<unsigned, Ints> expected;
        Ints last;
        std::size_t unheard = 0;
        for (int step = 0; step < 500; ++step) {
            const unsigned choice = random() % 8;
            if (choice >= 5) {
                shunt::send<Tracked>(topic, rig.census, step);
                last.assign(retains ? 1 : 0, step);
                unheard += taps.empty() ? 1 : 0;
                for (const auto& tap : taps) {
                    expected[tap.first].push_back(step);
                }
            } else if (taps.try_emplace(choice, rig.env, topic, shunt::type_of<Tracked>()).second) {
                expected[choice] = last;
            } else {
                CHECK(taps.at(choice).read() == expected[choice]);
                taps.erase(choice);
            }
            CHECK(topic.subscribers<Tracked>() == taps.size());
        }
        CHECK(rig.dead == Reasons(unheard, DropReason::no_subscriber));
    }
}

TEST_CASE("a steady subscriber misses nothing while others come and go") {
    constexpr int count = 20'000;
    Census census;
    const shunt::Environment env;
    const Mbox topic(env);
    const Tap steady(env, topic, shunt::type_of<Tracked>());
    std::atomic<bool> done{false};
    std::thread visitor([&] {
        while (!done) {
            const Tap passing(env, topic, shunt::type_of<Tracked>());
        }
    });
    Ints sent;
    for (int value = 0; value < count; ++value) {
        shunt::send<Tracked>(topic, census, value);
        sent.push_back(value);
    }
    done = true;
    visitor.join();
    CHECK(steady.read() == sent);
}
