// The timeline. It is written with one event on each line; tests/cli/test_observing.py parses it as JSON.

#include "support.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>

#include <unistd.h>

namespace {

class Trace {
public:
    explicit Trace(const shunt::EnvironmentRef& env) {
        const auto path = std::filesystem::temp_directory_path() / ("shunt-timeline-" + std::to_string(getpid()));
        env.write_timeline(path);
        std::ifstream file(path);
        for (std::string line; getline(file, line);) {
            lines_.push_back(line);
        }
        std::filesystem::remove(path);
    }

    [[nodiscard]] std::vector<std::string> with(const std::string& part) const {
        std::vector<std::string> found;
        std::copy_if(lines_.begin(), lines_.end(), std::back_inserter(found),
                     [&](const std::string& line) { return has(line, part); });
        return found;
    }

    [[nodiscard]] std::vector<std::string> named(const std::string& name) const {
        return with(R"("name":")" + name + R"(","cat")");
    }

    [[nodiscard]] std::vector<double> numbers(const std::string& part, const std::string& key) const {
        std::vector<double> found;
        for (const auto& line : with(part)) {
            found.push_back(number_after(line, "\"" + key + "\":"));
        }
        return found;
    }

    [[nodiscard]] std::vector<double> depths(const std::string& queue) const {
        return numbers(R"("ph":"C","name":")" + queue + "\"", "waiting");
    }

    /// Checks that each arrow has both ends.
    [[nodiscard]] std::size_t arrows() const {
        const auto starts = numbers(R"("ph":"s")", "id");
        const auto ends = numbers(R"("ph":"f")", "id");
        CHECK(std::is_permutation(starts.begin(), starts.end(), ends.begin(), ends.end()));
        CHECK(std::set(starts.begin(), starts.end()).size() == starts.size());
        return starts.size();
    }

private:
    std::vector<std::string> lines_;
};

using Depths = std::vector<double>;

} // namespace

TEST_CASE_FIXTURE(Bench, "a timeline has handlers, arrows, depths, drops, states and failures, after the end too") {
    env.start_timeline();
    const auto door = coop.agent(shunt::AgentOptions("door").on_start([] {}));
    const auto locked = door.add_state("locked");
    door.limit<Number>(shunt::Limit(3)).on([&](const Number& number) {
        door.sleep(2ms);
        if (number.value == 1) {
            door.switch_to(locked);
        }
    });
    door.in(locked).on(explode);
    coop.start();
    for (int i = 0; i != 4; ++i) {
        CHECK(shunt::try_send<Number>(door, i) == (i < 3 ? Status::ok : Status::full));
    }
    run(1s);
    shunt::send<Boom>(door);
    env.stop();
    CHECK(env.try_wait() == Status::failed);
    const Trace trace(env);
    REQUIRE(trace.named("door: Number").size() == 2);
    CHECK(number_after(trace.named("door: Number")[1], R"("dur":)") == doctest::Approx(2000).epsilon(0.001));
    CHECK(trace.named("door: start").size() == 1);
    CHECK(trace.named("door: finish").empty());
    CHECK(trace.named("door: enter locked").size() == 1);
    CHECK(trace.named("door: refuse Number").size() == 1);
    CHECK_HAS(trace.named("door: drop Number").at(0), R"("reason":"no_handler")");
    CHECK_HAS(trace.named("door: failure Boom").at(0), R"("text":"boom")");
    CHECK(trace.arrows() == 3);
    CHECK(trace.depths("door") == Depths{1, 2, 3, 2, 1, 0, 1, 0});
}

TEST_CASE_FIXTURE(Bench, "arrows lead through topics, mchains, timers and requests") {
    const shunt::Mbox news(env);
    // A maximum age gives its messages metadata after they have been stamped.
    const shunt::Mchain jobs(env, shunt::MchainOptions("jobs").limit(shunt::Limit(8).max_age(1h)));
    const shunt::Mchain results(env, "results");
    for (const char* name : {"one", "two"}) {
        coop.agent(name).from(news).on([&](const std::string& text) { shunt::send(jobs, text); });
    }
    const auto writer = coop.agent("writer");
    writer.from(jobs).on([&](const std::string&) { shunt::send<Go>(results); });
    writer.on([](const Number&) {});
    coop.start();
    env.start_timeline();
    shunt::send(news, std::string(100, 'x'));
    const auto timer = shunt::start_periodic<Number>(writer, 1s, 1h, 1);
    writer.ask(
        writer, 1s, Number{2}, [](const Number&) {}, [](Status) {});
    run(2s);
    CHECK(results.receive<Go>(0s));
    const Trace trace(env);
    CHECK(trace.arrows() == 2 + 2 + 1 + 1 + 1);
    CHECK(trace.depths("jobs").back() == 0);
    CHECK(trace.depths("results") == Depths{1, 2, 1, 1});
    CHECK(trace.named("results: receive Go").size() == 1);
}

TEST_CASE_FIXTURE(Bench, "a queue that evicts is never deeper than its limit") {
    const shunt::Mchain frames(env, shunt::MchainOptions("frames").limit(shunt::Limit(2).drop_oldest()));
    env.start_timeline();
    for (int i = 0; i != 4; ++i) {
        shunt::send<Number>(frames, i);
    }
    CHECK(Trace(env).depths("frames") == Depths{1, 2, 2, 2, 2});
}

TEST_CASE_FIXTURE(Bench, "each resumption is a slice, and a reply has an arrow") {
    const auto server = coop.agent("server");
    const auto self = coop.agent("client");
    server.on([](const Go&, const shunt::Message& request) { shunt::reply<Number>(request, 1); });
    self.on([&](const Go&) {
        self.keep_turn([&] { self.after(1s).then([&] { self.ask<Number>(server, 1s, Go{}).then([](Number) {}); }); });
        self.ask(
            server, 1s, Go{}, [](const Number&) {}, [](Status) {});
    });
    coop.start();
    env.start_timeline();
    shunt::send<Go>(self);
    run(2s);
    const Trace trace(env);
    CHECK(trace.named("client: resume").size() == 1);
    CHECK(trace.named("client: resume Number").size() == 2);
    CHECK(trace.arrows() == 5);
}

TEST_CASE_FIXTURE(Bench, "handlers that overlap in virtual time are on different tracks, each with its sends") {
    const shunt::Mchain out(env);
    for (const char* name : {"one", "two"}) {
        const auto agent = coop.agent({name, shunt::one_thread(env)});
        shunt::send<Go>(agent.on([agent, out](const Go&) {
            agent.sleep(1s);
            shunt::send<Number>(out, 1);
        }));
    }
    env.start_timeline();
    coop.start();
    run(2s);
    const Trace trace(env);
    const auto tracks = trace.numbers(R"("cat":"handler")", "tid");
    CHECK(tracks.at(0) != tracks.at(1));
    CHECK(trace.numbers("send Number", "tid") == tracks);
}

TEST_CASE_FIXTURE(Bench, "the ring keeps the latest events, a stop keeps them, and a start forgets them") {
    CHECK(status_of([&] { Trace{env}; }) == Status::wrong_context);
    const auto agent = coop.agent("sink");
    agent.on([](const Number&) {}).on([](const Go&) {}).on([](const Other&) {});
    coop.start();
    env.start_timeline(256);
    shunt::send<Go>(agent);
    for (int i = 0; i != 2000; ++i) {
        shunt::send<Number>(agent, i);
        run();
    }
    shunt::send<Other>(agent, 1);
    run();
    env.stop_timeline();
    shunt::send<Other>(agent, 2);
    run();
    const Trace trace(env);
    CHECK(trace.named("sink: Go").empty());
    CHECK(trace.named("sink: Other").size() == 1);
    CHECK((trace.arrows() >= 127 && trace.arrows() <= 192));
    env.start_timeline();
    shunt::send<Go>(agent);
    run();
    CHECK(Trace(env).with(R"("cat":"handler")") == Trace(env).named("sink: Go"));
    CHECK(status_of([&] { env.write_timeline("/dev/null/trace.json"); }) == Status::no_resources);
    CHECK_HAS(shunt::last_error(), "/dev/null/trace.json");
}

TEST_CASE_FIXTURE(Bench, "a handler keeps its one slice however much it sends") {
    const shunt::Mchain out(env);
    const auto agent = coop.agent("source").on([&](const Number& count) {
        for (int i = 0; i != count.value; ++i) {
            shunt::send<Go>(out);
        }
    });
    coop.start();
    for (const int count : {200, 2000}) {
        env.start_timeline(512);
        shunt::send<Number>(agent, count);
        run();
        const auto slices = Trace(env).named("source: Number");
        REQUIRE(slices.size() == 1);
        CHECK(!has(slices[0], "still_running"));
    }
}

TEST_CASE("a stuck handler and its backlog are in a timeline whose ring has gone round since") {
    Latch entered;
    Latch go;
    const shunt::Environment env;
    env.start_timeline(256);
    const shunt::Coop coop(env);
    const auto stuck = coop.agent({"stuck", shunt::one_thread(env, "bus")}).on([&](const Go&) {
        entered.open();
        go.wait();
    });
    coop.start();
    shunt::send<Go>(stuck);
    entered.wait();
    for (int i = 0; i != 1000; ++i) {
        shunt::send<Go>(stuck);
    }
    const Trace trace(env);
    go.open();
    CHECK_HAS(trace.named("stuck: Go").at(0), R"("still_running":true)");
    CHECK(trace.depths("stuck").front() > 500);
    CHECK(trace.depths("stuck").back() == 1000);
#ifdef __linux__
    CHECK(trace.with(R"("args":{"name":"bus)").size() == 1);
#endif
}

TEST_CASE("threads record into two timelines and exit, while those are written and started again") {
    const shunt::Environment first;
    const shunt::Environment second;
    first.start_timeline(256);
    second.start_timeline();
    const shunt::Coop coop(first, shunt::pool(first, 2));
    const auto agent = coop.agent("sink");
    agent.thread_safe().on([](const Number&) {});
    coop.start();
    const shunt::Mchain chain(second, "chain");
    for (int round = 0; round != 10; ++round) {
        std::thread sender([&] {
            for (int i = 0; i != 300; ++i) {
                shunt::send<Number>(agent, i);
                shunt::send<Number>(chain, i);
            }
        });
        CHECK(Trace(first).arrows() < 1000);
        first.start_timeline(256);
        sender.join();
    }
    CHECK(Trace(second).named("send Number").size() == 3000);
}
