// What Prometheus relies on.

#include "support.hpp"

#include <cmath>
#include <random>
#include <sstream>

namespace {

using shunt::StatsKind;

/// Scrapes, and fails if a series is there twice or a counter has fallen.
class Scraper {
public:
    std::map<std::string, double> scrape(const shunt::EnvironmentRef& env) {
        std::map<std::string, double> values;
        std::istringstream text(env.stats().prometheus());
        for (std::string line; getline(text, line);) {
            if (line[0] == '#') {
                continue;
            }
            const std::string series = line.substr(0, line.rfind(' '));
            const double value = std::stod(line.substr(series.size()));
            if (!values.emplace(series, value).second) {
                FAIL_CHECK("twice: ", series);
            }
            const bool is_counter = has(series, "_total{") || has(series, "_sum{") || has(series, "_count{");
            if (is_counter && value < std::exchange(last_[series], value)) {
                FAIL_CHECK("fell: ", line);
            }
        }
        return values;
    }

private:
    std::map<std::string, double> last_;
};

std::string series(const std::string& metric, const std::string& kind, const std::string& name,
                   const std::string& dispatcher = "", const std::string& more = "") {
    return "shunt_" + metric + "{kind=\"" + kind + "\",name=\"" + name + "\",dispatcher=\"" + dispatcher + "\"" + more +
           "}";
}

} // namespace

TEST_CASE("a series has the sum of its members, as they come and go between scrapes") {
    for (unsigned seed = 0; seed != 4; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        Scraper scraper;
        const shunt::Environment env(shunt::Clock::virtual_time);
        std::vector<shunt::Agent> agents(3);
        std::vector<shunt::Mchain> chains(3);
        const auto replace = [&](std::size_t at) {
            if (agents[at]) {
                agents[at].coop().deregister();
            }
            const shunt::Coop coop(env, shunt::one_thread(env, "bus"));
            agents[at] = coop.agent("device").on([](const Number&) {});
            coop.start();
            chains[at] = shunt::Mchain(env);
        };
        for (std::size_t at = 0; at != agents.size(); ++at) {
            replace(at);
        }
        scraper.scrape(env);
        double sent = 0;
        for (int step = 0; step != 100; ++step) {
            const std::size_t at = random() % agents.size();
            shunt::send<Number>(agents[at], step);
            shunt::send<Number>(chains[at], step);
            ++sent;
            if (random() % 3 == 0) {
                replace(at);
            }
            if (random() % 3 == 0) {
                env.run_until_idle();
            }
            if (random() % 4 == 0) {
                scraper.scrape(env);
            }
        }
        env.run_until_idle();
        const auto values = scraper.scrape(env);
        CHECK(values.at(series("handled_total", "agent", "device", "bus")) == sent);
        CHECK(values.at(series("offered_total", "agent", "device", "bus")) == sent);
        CHECK(values.at(series("handled_total", "dispatcher", "bus")) == sent);
        CHECK(values.at(series("offered_total", "mchain", "")) == sent);
        CHECK(values.at(series("offered_total", "env", "")) == 2 * sent);
    }
}

TEST_CASE("counters neither fall nor overshoot while messages move and agents restart") {
    constexpr int count = 20'000;
    std::atomic<int> seen{0};
    Scraper scraper;
    const shunt::Environment env;
    env.on_failure([](const shunt::Event&) {});
    const shunt::Mchain jobs(env, "jobs");
    const auto factory = [&](const shunt::Coop& life) {
        life.agent("worker").from(jobs).on([&](const Number& number) {
            ++seen;
            return number.value % 4000 == 2000 ? shunt::fail("planned") : Status::ok;
        });
    };
    shunt::supervise(env, factory, shunt::RestartOptions().max_restarts(100).backoff(1ms).max_backoff(1ms));
    scraper.scrape(env);
    std::thread sender([&] {
        for (int i = 0; i != count; ++i) {
            shunt::send<Number>(jobs, i);
        }
    });
    const auto end = std::chrono::steady_clock::now() + watchdog;
    while (seen != count && std::chrono::steady_clock::now() < end) {
        scraper.scrape(env);
    }
    sender.join();
    env.shutdown();
    const auto values = scraper.scrape(env);
    for (const char* metric : {"offered_total", "handled_total"}) {
        CHECK(values.at(series(metric, "agent", "worker", "default")) == count);
        CHECK(values.at(series(metric, "env", "")) == count);
    }
    CHECK(values.at(series("handled_total", "mchain", "jobs")) == count);
}

TEST_CASE_FIXTURE(Bench, "a series with no member lasts five minutes") {
    const auto agent = coop.agent("brief").on(noting_numbers());
    coop.start();
    const std::string handled = series("handled_total", "agent", "brief", "default");
    CHECK_HAS(env.stats().prometheus(), handled + " 0\n");
    shunt::send<Number>(agent, 1);
    coop.deregister();
    run();
    CHECK_HAS(env.stats().prometheus(), handled + " 1\n");
    run(299s);
    CHECK_HAS(env.stats().prometheus(), handled + " 1\n");
    run(2s);
    CHECK(!has(env.stats().prometheus(), "brief"));
}

TEST_CASE_FIXTURE(Bench, "a summary has a sum, a count, and quantiles of the last minutes only") {
    const auto agent = coop.agent("disk");
    agent.on([&](const Number& seconds) { agent.sleep(seconds.value * 1s); });
    coop.start();
    env.set_timing(true);
    Scraper scraper;
    const std::string longest = series("run_seconds", "agent", "disk", "default", ",quantile=\"1\"");
    shunt::send(agent, Number{8});
    run(70s);
    CHECK(scraper.scrape(env).at(longest) == 8);
    run(60s);
    CHECK(std::isnan(scraper.scrape(env).at(longest)));
    shunt::send(agent, Number{2});
    run(3s);
    const auto values = scraper.scrape(env);
    CHECK(values.at(longest) == 2);
    CHECK(values.at(series("run_seconds_sum", "agent", "disk", "default")) == 10);
    CHECK(values.at(series("run_seconds_count", "agent", "disk", "default")) == 2);
    CHECK(env.stats().at(StatsKind::agent, "disk").run_max_ns == 8'000'000'000);
}

TEST_CASE_FIXTURE(Bench, "namesakes add no series, names are escaped, and the caller chooses the kinds") {
    const char* const name = "a\"} 1\n\\";
    coop.agent({name});
    coop.start();
    const std::size_t lines = count_of(env.stats().prometheus(), "\n");
    const shunt::Coop more(env);
    for (int i = 0; i != 500; ++i) {
        shunt::send<Number>(more.agent({name}).on([](const Number&) {}), i);
    }
    more.start();
    const auto stats = env.stats();
    CHECK(count_of(stats.prometheus(), "\n") == lines);
    CHECK_HAS(stats.prometheus({StatsKind::agent}), series("waiting", "agent", R"(a\"} 1\n\\)", "default") + " 500\n");
    const std::string some = stats.prometheus({StatsKind::environment, StatsKind::dispatcher});
    CHECK((has(some, R"(kind="env")") && has(some, R"(kind="dispatcher")") && !has(some, R"(kind="agent")")));
}

TEST_CASE_FIXTURE(Bench, "work from an mchain shows on the mchain, the agent and its dispatcher, and once in all") {
    shunt::Mchain jobs(env, "jobs");
    const auto agent = coop.agent({"writer", shunt::one_thread(env, "disk")});
    agent.from(jobs).on([&](const Go&) { agent.sleep(1s); });
    coop.start();
    env.set_timing(true);
    shunt::send(jobs, Go{});
    shunt::send(jobs, Go{});
    run(3s);
    const auto stats = env.stats();
    for (const auto& row : stats) {
        CAPTURE(std::string(row.name));
        CHECK(std::vector{row.offered, row.handled, row.wait_max_ns, row.run_max_ns} ==
              std::vector<std::uint64_t>{2, 2, 1'000'000'000, 1'000'000'000});
    }
    CHECK_HAS(stats.prometheus(), series("run_seconds_count", "env", "") + " 2\n");
    env.shutdown();
    jobs.reset();
    CHECK(env.stats().total().handled == 2);
}
