// Select, and receive with handlers.

#include "support.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <random>
#include <string>

using namespace std::chrono_literals;
using namespace support;
using shunt::DropReason;
using shunt::Limit;
using shunt::Mchain;
using shunt::Select;
using shunt::Status;
using shunt::Until;

namespace {

using Counts = std::array<std::uint64_t, 4>;

/// Extracted, handled, sent and closed.
Counts counts(const shunt::SelectResult& result) {
    return {result.extracted, result.handled, result.sent, result.closed};
}

auto into(Ints& seen) {
    return [&seen](const int& value) { seen.push_back(value); };
}

void ignore(const int& /*value*/) {}

} // namespace

TEST_CASE("handlers are chosen by type, and the rest are dead letters") {
    Ints seen;
    const shunt::Environment env;
    const Mchain chain(env);
    shunt::send(chain, 1);
    shunt::send(chain, 'x');
    shunt::send(chain, std::make_unique<int>(2));
    shunt::send(chain, 3);
    Select select;
    select.on(chain, into(seen), [&](std::unique_ptr<int>&& value) { seen.push_back(*value); });
    SUBCASE("which the count skips") {
        CHECK(counts(select.run(Until().count(2))) == Counts{3, 2, 0, 0});
        CHECK(seen == Ints{1, 2});
        CHECK(dropped(env, DropReason::no_handler) == 1);
        CHECK(env.stats().total().handled == 2);
    }
    SUBCASE("unless there is a catch-all") {
        select.on(chain, [&](const shunt::Message& message) { seen.push_back(message.as<char>()); });
        CHECK(counts(select.run(Until().no_wait())) == Counts{4, 4, 0, 0});
        CHECK(seen == Ints{1, 'x', 2, 3});
    }
}

TEST_CASE("a shared message never reaches a handler that owns") {
    const shunt::Environment env;
    const Mchain chain(env);
    const shunt::Message message = shunt::make_message<std::string>("shared");
    message.share();
    shunt::send(chain, message);
    CHECK(counts(shunt::receive(chain, Until().no_wait(), [](std::string&&) {})) == Counts{1, 0, 0, 0});
    CHECK(dropped(env, DropReason::not_mutable) == 1);
}

TEST_CASE("the status says what ended the run, whatever was handled before") {
    Ints seen;
    const shunt::Environment env;
    const Mchain first(env);
    const Mchain second(env);
    fill(first, {1, 2, 3});
    fill(second, {4});
    Select select(shunt::SelectOrder::in_order);
    select.on(first, into(seen)).on(second, into(seen));
    const auto check = [&](const Until& until, Status status, const Ints& expected) {
        CHECK(select.run(until).status == status);
        CHECK(seen == expected);
    };
    SUBCASE("a count") { check(Until().count(2), Status::ok, {1, 2}); }
    SUBCASE("a count of 0") { check(Until().count(0).no_wait(), Status::ok, {}); }
    SUBCASE("no wait drains every chain") { check(Until().no_wait(), Status::empty, {1, 2, 3, 4}); }
    SUBCASE("idle time") { check(Until().idle(1ms), Status::timeout, {1, 2, 3, 4}); }
    SUBCASE("total time still makes one attempt") { check(Until().total(0s), Status::timeout, {1}); }
    SUBCASE("total time ends a wait") {
        check(Until().count(4), Status::ok, {1, 2, 3, 4});
        check(Until().total(1ms), Status::timeout, {1, 2, 3, 4});
    }
    SUBCASE("a condition") {
        select.stop_when([&] { return seen.size() == 3; });
        check(Until(), Status::ok, {1, 2, 3});
    }
    SUBCASE("closes") {
        first.close();
        second.close();
        check(Until(), Status::closed, {1, 2, 3, 4});
    }
}

TEST_CASE("a slow handler does not use up the idle time") {
    const shunt::Environment env;
    const Mchain chain(env);
    fill(chain, {1, 2, 3});
    CHECK(shunt::receive(chain, Until().idle(1us), [](const int&) { std::this_thread::sleep_for(1ms); }).handled == 3);
}

TEST_CASE("busy chains are served fairly across calls") {
    constexpr int each = 300;
    const shunt::Environment env;
    const std::array chains{Mchain(env), Mchain(env), Mchain(env)};
    const auto prepare = [&] {
        Select select;
        for (const Mchain& chain : chains) {
            select.on(chain, &ignore);
        }
        return select;
    };
    for (const Mchain& chain : chains) {
        fill(chain, count_to(each));
    }
    SUBCASE("exactly by one select") {
        const Select select = prepare();
        for (int call = 0; call < each; ++call) {
            select.run(Until().count(1));
        }
        for (const Mchain& chain : chains) {
            CHECK(chain.size() == 200);
        }
    }
    SUBCASE("by chance by new ones") {
        for (int call = 0; call < each; ++call) {
            prepare().run(Until().count(1));
        }
        // Each is served 100 times, give or take 8.
        for (const Mchain& chain : chains) {
            CHECK(chain.size() < each - 30);
        }
    }
}

TEST_CASE("in order, an earlier chain goes first whenever it is ready") {
    Ints seen;
    const shunt::Environment env;
    const Mchain urgent(env);
    const Mchain routine(env);
    fill(routine, {1, 2});
    Select select(shunt::SelectOrder::in_order);
    select.on(urgent, into(seen)).on(routine, [&](const int& value) { fill(urgent, {value, -value}); });
    select.run(Until().no_wait());
    CHECK(seen == Ints{1, -1, 2, -2});
}

TEST_CASE("a close handler runs once a run, after the content") {
    Ints seen;
    const shunt::Environment env;
    const Mchain closed(env);
    const Mchain open(env);
    fill(closed, {1, 2});
    closed.close();
    Select select;
    select.on(closed, into(seen)).on(open, into(seen)).on_close(closed, [&] { seen.push_back(0); });
    CHECK(counts(select.run(Until().count(1))) == Counts{1, 1, 0, 0});
    CHECK(counts(select.run(Until().no_wait())) == Counts{1, 1, 0, 1});
    CHECK(seen == Ints{1, 2, 0});
    open.close();
    CHECK(counts(select.run()) == Counts{0, 0, 0, 2});
    CHECK(seen == Ints{1, 2, 0, 0});
}

TEST_CASE("a send case waits for room, ignores the reaction and fires once") {
    int sent = 0;
    const shunt::Environment env;
    const Mchain chain(env, Limit(1).drop_oldest());
    shunt::send(chain, 1);
    Select select;
    select.send(chain, 2, [&] { ++sent; }).send(chain, 3, [&] { ++sent; });
    CHECK(select.run(Until().no_wait()).status == Status::empty);
    CHECK(sent == 0);
    Ints seen;
    {
        const Threads reader(1, [&](int) { shunt::receive(chain, Until().count(3).idle(watchdog), into(seen)); });
        const shunt::SelectResult result = select.run();
        CHECK(result.status == Status::ok);
        CHECK(counts(result) == Counts{0, 0, 2, 0});
    }
    CHECK(sent == 2);
    CHECK(seen == Ints{1, 2, 3});
    CHECK_THROWS_WITH(select.run(), doctest::Contains("no case"));
}

TEST_CASE("a send case on a closed chain is a dead letter, and is not counted as sent") {
    std::string log;
    const shunt::Environment env;
    const Mchain chain(env);
    chain.close();
    Select select;
    select.send(chain, 1, [&] { log += "sent"; }).on_close(chain, [&] { log += "closed"; });
    const shunt::SelectResult result = select.run(Until().count(1));
    CHECK(result.status == Status::closed);
    CHECK(counts(result) == Counts{0, 0, 0, 1});
    CHECK(log == "closed");
    CHECK(dropped(env, DropReason::closed) == 1);
}

TEST_CASE("a run ends when its sends are done and its other chains are closed") {
    const shunt::Environment env;
    const Mchain out(env);
    const Mchain in(env);
    in.close();
    CHECK(counts(Select().send(out, 1).on(in, &ignore).run()) == Counts{0, 0, 1, 1});
}

TEST_CASE("one select may send to the chain that it reads") {
    Ints seen;
    const shunt::Environment env;
    const Mchain chain(env, Limit(1));
    Select select;
    select.on(chain, into(seen)).send(chain, 1).send(chain, 2);
    CHECK(counts(select.run(Until().no_wait())) == Counts{2, 2, 2, 0});
    CHECK(seen == Ints{1, 2});
}

TEST_CASE("a handler's failure reaches the caller, and the select can run again") {
    const shunt::Environment env;
    const Mchain chain(env);
    fill(chain, {1, 2});
    Select select;
    select.on(chain, [](const int& value) { throw std::runtime_error("bad " + std::to_string(value)); });
    CHECK_THROWS_WITH(select.run(), doctest::Contains("bad 1"));
    shunt_select_result result{};
    CHECK(shunt_select_run(select.get(), SHUNT_NEVER, 0, SHUNT_NEVER, &result) == SHUNT_FAILED);
    CHECK(result.extracted == 1);
    CHECK(chain.size() == 0);
}

TEST_CASE("misuse of a select is an error") {
    const shunt::Environment env;
    const Mchain chain(env);
    Select select;
    SUBCASE("no case") {
        CHECK(thrown_by([&] { select.run(); }) == Status::invalid);
    }
    SUBCASE("only a close handler") {
        CHECK(thrown_by([&] { select.on_close(chain, [] {}).run(); }) == Status::invalid);
    }
    SUBCASE("two handlers for one type") {
        CHECK(thrown_by([&] { select.on(chain, &ignore, &ignore); }) == Status::exists);
    }
    SUBCASE("running or changing one that runs") {
        shunt::send(chain, 1);
        select.on(chain, [&](const int&) {
            CHECK(thrown_by([&] { select.run(); }) == Status::wrong_context);
            CHECK(thrown_by([&] { select.send(chain, 2); }) == Status::wrong_context);
        });
        CHECK(select.run(Until().count(1)).handled == 1);
    }
}

TEST_CASE("a handler may release its own select") {
    const shunt::Environment env;
    const Mchain chain(env);
    fill(chain, {1, 2});
    auto select = std::make_unique<Select>();
    select->on(chain, [&](const int&) { select.reset(); });
    shunt_select_result result{};
    CHECK(shunt_select_run(select->get(), SHUNT_NEVER, 0, SHUNT_NEVER, &result) == SHUNT_EMPTY);
    CHECK(result.handled == 2);
}

TEST_CASE("a select sleeps on many chains, of several environments") {
    constexpr int chain_count = 200;
    const std::array<shunt::Environment, 2> envs;
    std::vector<Mchain> chains;
    const Mchain answers(envs[0]);
    Select select;
    for (std::size_t index = 0; index < chain_count; ++index) {
        select.on(chains.emplace_back(envs.at(index % 2)), [&](const int& value) { shunt::send(answers, value); });
    }
    const Threads asker(1, [&](int) {
        for (const int index : count_to(chain_count)) {
            shunt::send(chains.at(static_cast<std::size_t>(index)), index);
            CHECK(answers.receive<int>(watchdog) == index);
            chains.at(static_cast<std::size_t>(index)).close();
        }
    });
    CHECK(counts(select.run(Until().idle(watchdog))) == Counts{chain_count, chain_count, 0, chain_count});
}

TEST_CASE("a large select agrees with a model, however long its chains have been idle") {
    constexpr std::size_t chain_count = 150;
    const shunt::Environment env;
    for (const bool in_order : {false, true}) {
        CAPTURE(in_order);
        std::mt19937 random(static_cast<unsigned>(in_order));
        Ints seen;
        std::vector<Mchain> chains;
        std::vector<std::deque<int>> model;
        Select select = in_order ? Select(shunt::SelectOrder::in_order) : Select();
        const auto add_chain = [&] {
            select.on(chains.emplace_back(env, named(Limit(64), model.size() % 2 == 0)), into(seen));
            model.emplace_back();
        };
        while (chains.size() < chain_count) {
            add_chain();
        }
        std::vector<std::size_t> sent_to;
        for (int step = 0; step < 3000; ++step) {
            if (step % 500 == 499) {
                add_chain();
            }
            if (random() % 5 < 2) {
                const std::size_t index = sent_to.emplace_back(random() % chains.size());
                shunt::send(chains.at(index), model.at(index).emplace_back(static_cast<int>(sent_to.size() - 1)));
                continue;
            }
            const auto first = std::find_if(model.begin(), model.end(), [](const auto& held) { return !held.empty(); });
            REQUIRE(select.run(Until().count(1).no_wait()).status ==
                    (first == model.end() ? Status::empty : Status::ok));
            if (first != model.end()) {
                std::deque<int>& source =
                    in_order ? *first : model.at(sent_to.at(static_cast<std::size_t>(seen.back())));
                REQUIRE(seen.back() == source.at(0));
                source.pop_front();
            }
        }
        std::for_each(chains.begin(), chains.end(), [](const Mchain& chain) { chain.close(); });
        CHECK(select.run(Until().no_wait()).closed == chains.size());
        CHECK(seen.size() == sent_to.size());
    }
}

TEST_CASE("large selects that share their chains strand no message") {
    constexpr int senders = 3;
    const shunt::Environment env;
    std::vector<Mchain> chains;
    std::vector<Mchain> answers;
    std::generate_n(std::back_inserter(chains), 20, [&] { return Mchain(env); });
    std::generate_n(std::back_inserter(answers), senders, [&] { return Mchain(env); });
    const Threads readers(2, [&](int) {
        Select select;
        for (const Mchain& chain : chains) {
            select.on(chain, [&](const int& sender) { shunt::send(answers.at(static_cast<std::size_t>(sender)), 1); });
        }
        CHECK(select.run().closed == chains.size());
    });
    run_threads(senders, [&](int sender) {
        std::mt19937 random(static_cast<unsigned>(sender));
        for (int round = 0; round < 2000; ++round) {
            shunt::send(chains.at(random() % chains.size()), sender);
            REQUIRE(answers.at(static_cast<std::size_t>(sender)).receive<int>(watchdog) == 1);
        }
    });
    std::for_each(chains.begin(), chains.end(), [](const Mchain& chain) { chain.close(); });
}
