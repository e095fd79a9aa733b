// What a chain does, seen from one thread.

#include "support.hpp"

#include <array>
#include <deque>
#include <limits>
#include <memory>
#include <random>
#include <string>

using namespace std::chrono_literals;
using namespace support;
using shunt::DropReason;
using shunt::Limit;
using shunt::Mchain;
using shunt::Status;

TEST_CASE("a chain is one FIFO for all types") {
    struct Signal {};
    const shunt::Environment env;
    const Mchain chain(env);
    shunt::send(chain, 1);
    shunt::send<std::string>(chain.mbox(), "two");
    shunt::send<Signal>(chain);
    shunt::send(chain, std::make_unique<int>(4));
    CHECK(chain.size() == 4);
    CHECK(chain.receive<int>() == 1);
    CHECK(chain.receive<std::string>() == "two");
    CHECK(chain.receive().is<Signal>());
    CHECK(*chain.receive().extract<std::unique_ptr<int>>() == 4);
    CHECK(read_status(chain) == Status::empty);
    CHECK(read_status(chain, 1ms) == Status::timeout);
}

TEST_CASE("any timeout returns a message that is ready, and ends at a close") {
    const shunt::Environment env;
    for (const std::uint64_t timeout : {std::uint64_t{0}, std::uint64_t{1} << 62U, std::uint64_t{1} << 63U,
                                        std::numeric_limits<std::uint64_t>::max()}) {
        const Mchain chain(env);
        shunt::send(chain, 7);
        chain.close();
        shunt_message* message = nullptr;
        REQUIRE(shunt_mchain_receive(chain.get(), timeout, &message) == SHUNT_OK);
        CHECK(shunt::Message(shunt::adopt, message).as<int>() == 7);
        CHECK(shunt_mchain_receive(chain.get(), timeout, &message) == SHUNT_CLOSED);
    }
}

TEST_CASE("bad options name their cause") {
    const shunt::Environment env;
    CHECK_THROWS_WITH(Mchain(env, Limit(0)), doctest::Contains("capacity"));
    CHECK(thrown_by([&] { Mchain(env, Limit(SHUNT_MAX_CAPACITY + std::size_t{1})); }) == Status::too_large);
    CHECK_THROWS_WITH(Mchain(env, shunt::MchainOptions().preallocate()), doctest::Contains("needs a limit"));

    shunt_limit limit{};
    limit.capacity = 1;
    limit.key = [](void*, const void*, std::uint64_t*) -> shunt_status { return SHUNT_OK; };
    shunt_mchain_options options{};
    options.limit = &limit;
    shunt_mchain* chain = nullptr;
    CHECK(shunt_mchain_create(env.get(), &options, &chain) == SHUNT_INVALID);
    CHECK(shunt::last_error().find("key") != std::string::npos);
}

TEST_CASE("a refused message stays with its sender") {
    const shunt::Environment env;
    const Mchain chain(env, Limit(1).wait(1ms));
    shunt::send(chain, 1);
    const shunt::Message message = shunt::make_message(std::make_unique<int>(2));
    CHECK(shunt::try_send(chain, message) == Status::full);
    CHECK(drain(chain) == Ints{1});
    CHECK(shunt::try_send(chain, message) == Status::ok);
    CHECK(*chain.receive().extract<std::unique_ptr<int>>() == 2);
}

TEST_CASE("no_wait and timers skip an endless wait for room") {
    const shunt::Environment env(shunt::Clock::virtual_time);
    const Mchain chain(env, Limit(1).wait(shunt::never));
    shunt::send(chain, 1);
    CHECK(shunt::try_send_with(chain, shunt::SendOptions().no_wait(), 2) == Status::full);
    shunt::send_delayed(chain, 1s, 3);
    env.advance(1s);
    CHECK(dropped(env, DropReason::full) == 1);
    CHECK(drain(chain) == Ints{1});
}

TEST_CASE("a redirect passes the overflow on, and a stop lets go of its target") {
    const shunt::Environment env;
    const Mchain spare(env, Limit(1).wait(shunt::never));
    const auto token = std::make_shared<int>(10);
    const Mchain chain(env, Limit(1).redirect(spare, [token](const int& value) { return value * *token; }));
    fill(chain, {1, 2, 3});
    CHECK(dropped(env, DropReason::full) == 1);
    env.shutdown();
    CHECK(token.use_count() == 1);
    CHECK(drain(chain) == Ints{1});
    CHECK(drain(spare) == Ints{20});
}

TEST_CASE("a close retains or discards, and only the first counts") {
    int destroyed = 0;
    const shunt::Environment env;
    const Mchain chain(env);
    shunt::send<Tripwire>(chain, [&] { ++destroyed; });
    SUBCASE("retain") {
        chain.close();
        chain.close(shunt::Backlog::discard);
        CHECK(destroyed == 0);
        CHECK(read_status(chain) == Status::ok);
    }
    SUBCASE("discard") {
        chain.close(shunt::Backlog::discard);
        CHECK(dropped(env, DropReason::discarded) == 1);
    }
    SUBCASE("the environment's end retains") {
        env.shutdown();
        CHECK(read_status(chain) == Status::ok);
    }
    CHECK(destroyed == 1);
    CHECK(chain.is_closed());
    CHECK(read_status(chain, shunt::never) == Status::closed);
    CHECK(shunt::try_send(chain, 1) == Status::closed);
    CHECK(dropped(env, DropReason::closed) == 1);
}

TEST_CASE("releasing a chain makes dead letters of its content and keeps its counts") {
    const shunt::Environment env;
    {
        const Mchain chain(env);
        fill(chain, {1, 2, 3});
        CHECK(chain.receive<int>() == 1);
    }
    const shunt::Stats stats = env.stats();
    CHECK(stats.total().handled == 1);
    CHECK(stats.total().dropped_for(DropReason::closed) == 2);
    CHECK(stats.total().offered == 3);
}

TEST_CASE("notificators fire on the edges only") {
    std::string log;
    const shunt::Environment env;
    const Mchain chain(env,
                       named(Limit(2).drop_oldest()).on_not_empty([&] { log += '+'; }).on_empty([&] { log += '-'; }));
    fill(chain, {1, 2, 3});
    CHECK(log == "+");
    shunt::receive(chain, shunt::Until().no_wait(), [&](const int& value) { log += std::to_string(value); });
    CHECK(log == "+2-3");
    shunt::send(chain, 4);
    chain.close(shunt::Backlog::discard);
    CHECK(log == "+2-3+");
}

TEST_CASE("a failing notificator is reported, and the send succeeds") {
    std::string failure;
    const shunt::Environment env(shunt::Reaction::ignore);
    env.on_failure([&](const shunt::Event& event) { failure = event.detail(); });
    const Mchain chain(env, shunt::MchainOptions().on_not_empty([] { throw std::runtime_error("no bell"); }));
    CHECK(shunt::try_send(chain, 1) == Status::ok);
    CHECK(failure.find("no bell") != std::string::npos);
    CHECK(drain(chain) == Ints{1});
}

TEST_CASE("user code may call back into the chain") {
    Mchain chain;
    Ints seen;
    const shunt::Environment env;
    SUBCASE("a notificator") {
        chain = Mchain(
            env, shunt::MchainOptions().on_not_empty([&] { seen = drain(chain); }).on_empty([&] { chain.close(); }));
        shunt::send(chain, 1);
        CHECK(chain.is_closed());
    }
    SUBCASE("the destructor of an evicted message") {
        chain = Mchain(env, named(Limit(1).drop_oldest(), true));
        shunt::send<Tripwire>(chain, [&] { shunt::send(chain, 1); });
        shunt::send(chain, 2);
        seen = drain(chain);
    }
    SUBCASE("the destructor of a discarded message") {
        chain = Mchain(env);
        shunt::send<Tripwire>(chain, [&] {
            chain.close();
            seen = drain(chain);
        });
        shunt::send(chain, 1);
        chain.close(shunt::Backlog::discard);
    }
    CHECK(seen == Ints{1});
}

TEST_CASE("the descriptor is readable while there is a message or a close to see") {
    const shunt::Environment env;
    const Mchain chain(env);
    fill(chain, {1, 2});
    const int descriptor = chain.descriptor();
    CHECK(chain.descriptor() == descriptor);
    CHECK(is_readable(descriptor));
    CHECK(chain.receive<int>() == 1);
    CHECK(is_readable(descriptor));
    CHECK(chain.receive<int>() == 2);
    CHECK_FALSE(is_readable(descriptor));
    shunt::send(chain, 3);
    CHECK(is_readable(descriptor));
    CHECK(drain(chain) == Ints{3});
    CHECK_FALSE(is_readable(descriptor));
    chain.close();
    CHECK(is_readable(descriptor));
}

TEST_CASE("stale messages and cancelled ticks never reach a reader") {
    const shunt::Environment env(shunt::Clock::virtual_time);
    const Mchain chain(env, Limit(10).max_age(10s));
    const Ints old{1, 2};
    CHECK(shunt::send_batch(chain, old.data(), old.size()) == 2);
    env.advance(11s);
    const shunt::Timer timer = shunt::start_periodic(chain, 1s, 1s, 3);
    env.advance(5s);
    CHECK(chain.size() == 3);
    timer.cancel();
    shunt::send(chain, 4);
    SUBCASE("receive") { CHECK(chain.receive(now).as<int>() == 4); }
    SUBCASE("a batch") { CHECK(drain(chain) == Ints{4}); }
    SUBCASE("select") {
        CHECK(shunt::receive(chain, shunt::Until().no_wait(), [](const int& value) { CHECK(value == 4); }).extracted ==
              1);
    }
    CHECK(dropped(env, DropReason::expired) == 2);
    CHECK(dropped(env, DropReason::cancelled) == 1);
    CHECK(env.stats().total().handled == 1);
}

TEST_CASE_TEMPLATE("a batch stops at a message that it cannot move out", Preallocate, std::false_type, std::true_type) {
    const shunt::Environment env;
    const Mchain chain(env, named(Limit(4), Preallocate::value));
    fill(chain, {1, 2});
    shunt::send<std::string>(chain, "stranger");
    fill(chain, {3});
    std::array<int, 8> values{};
    SUBCASE("and hands it over") {
        shunt::Message other;
        CHECK(chain.receive_batch(values.data(), values.size(), now, &other) == 2);
        CHECK(other.as<std::string>() == "stranger");
        CHECK(env.stats().total().handled == 3);
    }
    SUBCASE("or makes it a dead letter") {
        CHECK(chain.receive_batch(values.data(), values.size(), now) == 2);
        CHECK(dropped(env, DropReason::no_handler) == 1);
        CHECK(env.stats().total().handled == 2);
    }
    CHECK(values == std::array<int, 8>{1, 2});
    CHECK(drain(chain) == Ints{3});
    CHECK_THROWS_WITH(static_cast<void>(chain.receive_batch(values.data(), 0, now)), doctest::Contains("capacity"));
}

TEST_CASE("every way of reading is traced once") {
    std::string log;
    const shunt::Environment env;
    const Mchain chain(env);
    env.on_trace([&](const shunt::Event& event) {
        const char* const verb = event.kind() == shunt::EventKind::offered ? "q" : "h";
        log += verb + std::to_string(event.payload<int>() != nullptr ? *event.payload<int>() : -1);
    });
    const Ints values{1, 2, 3};
    CHECK(shunt::send_batch(chain, values.data(), values.size()) == 3);
    CHECK(read_status(chain) == Status::ok);
    shunt::receive(chain, shunt::Until().count(1), [](const int&) {});
    CHECK(drain(chain) == Ints{3});
    CHECK(log == "q1q2q3h1h2h3");
}

namespace {

enum class Policy { refuse, drop_newest, drop_oldest };

/// What a bounded chain should do.
struct Model {
    std::size_t capacity;
    Policy policy;
    std::deque<int> content{};
    std::uint64_t handled = 0, dropped = 0, refused = 0, high_water = 0, filled = 0, emptied = 0;

    [[nodiscard]] Limit limit() const {
        Limit bound(capacity);
        if (policy == Policy::refuse) {
            return bound;
        }
        return policy == Policy::drop_newest ? bound.drop_newest() : bound.drop_oldest();
    }

    std::size_t send(const Ints& values) {
        for (std::size_t index = 0; index < values.size(); ++index) {
            if (content.size() == capacity && policy == Policy::refuse) {
                ++refused;
                return index;
            }
            if (content.size() == capacity) {
                ++dropped;
                if (policy == Policy::drop_newest) {
                    continue;
                }
                content.pop_front();
            }
            filled += content.empty() ? 1U : 0U;
            content.push_back(values[index]);
            high_water = std::max<std::uint64_t>(high_water, content.size());
        }
        return values.size();
    }

    Ints receive(std::size_t most) {
        Ints values;
        for (; values.size() < most && !content.empty(); ++handled) {
            values.push_back(content.front());
            content.pop_front();
            emptied += content.empty() ? 1U : 0U;
        }
        return values;
    }
};

} // namespace

TEST_CASE("random sends and receives agree with a model") {
    for (unsigned seed = 0; seed < 120; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        Model model{1 + (random() % 40), static_cast<Policy>(seed % 3)};
        std::uint64_t filled = 0;
        std::uint64_t emptied = 0;
        const shunt::Environment env(shunt::Clock::virtual_time);
        env.set_timing(seed % 5 == 0);
        const Mchain chain(
            env, named(model.limit(), seed % 2 == 0).on_not_empty([&] { ++filled; }).on_empty([&] { ++emptied; }));
        for (int step = 0; step < 300; ++step) {
            Ints values(1 + (random() % 12));
            std::iota(values.begin(), values.end(), step * 100);
            switch (random() % 4) {
            case 0:
                REQUIRE((shunt::try_send(chain, step) == Status::ok) == (model.send({step}) == 1));
                break;
            case 1:
                REQUIRE(shunt::send_batch(chain, values.data(), values.size()) == model.send(values));
                break;
            case 2: {
                const shunt::Message message = chain.receive(now);
                REQUIRE((message ? Ints{message.as<int>()} : Ints{}) == model.receive(1));
                break;
            }
            default: {
                const Ints expected = model.receive(values.size());
                values.resize(chain.receive_batch(values.data(), values.size(), now));
                REQUIRE(values == expected);
            }
            }
            REQUIRE(chain.size() == model.content.size());
        }
        const shunt::Stats stats = env.stats();
        const shunt::StatsRow& row = stats.at(shunt::StatsKind::mchain, "chain");
        CHECK(row.handled == model.handled);
        CHECK(row.dropped == model.dropped);
        CHECK(row.refused == model.refused);
        CHECK(row.waiting == model.content.size());
        CHECK(row.high_water == model.high_water);
        CHECK(filled == model.filled);
        CHECK(emptied == model.emptied);
    }
}
