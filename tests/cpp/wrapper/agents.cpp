// Each part of the wrapper reaches the feature that it names.

#include "support.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

using shunt::DropReason;
using shunt::Status;

namespace {

class Recorder {
public:
    Recorder(const shunt::Agent& self, Log& log) : log_(log) {
        self.on<&Recorder::on_text>(this).on<&Recorder::on_tick>(this);
    }
    Recorder(const Recorder&) = delete;
    ~Recorder() { log_.emplace_back("destroyed"); }

    void on_start() { log_.emplace_back("start"); }
    void on_finish() { log_.emplace_back("finish"); }

private:
    void on_text(std::string&& text) { log_.push_back(std::move(text)); }
    void on_tick(Tick /*tick*/) const noexcept { log_.emplace_back("tick"); }

    Log& log_;
};

struct Counted {
    Log* log;
};

struct HalfBuilt {
    explicit HalfBuilt(const shunt::Agent& self) {
        self.on([](Tick) {});
        throw std::length_error("half built");
    }
};

/// Gives each message to the last subscriber.
struct LastOnly {
    Log& log;

    Status deliver(const shunt::Message& message, const shunt::Mbox& self) const {
        return self.deliver(message, self.subscribers(message.type()) - 1);
    }
    void on_subscribers(shunt::Type type, std::size_t count) const {
        log.push_back(type.name() + std::to_string(count));
    }
};

/// Runs readings after everything else, on a thread of its own.
class TwoChains {
public:
    TwoChains(const shunt::EnvironmentRef& env, std::atomic<int>& bound) : urgent_(env), rest_(env), bound_(bound) {}
    TwoChains(const TwoChains&) = delete;

    ~TwoChains() {
        urgent_.close();
        rest_.close();
        worker_.join();
    }

    void push(shunt::Demand demand) {
        const shunt::Mchain& chain = demand.is<Reading>() ? rest_ : urgent_;
        shunt::send(chain, std::move(demand));
    }
    void bind(const shunt::Agent& /*agent*/) { bound_ += 10; }
    void unbind(const shunt::Agent& /*agent*/) { bound_ -= 1; }

private:
    void work() const {
        const auto run = [](shunt::Demand demand) { demand.run(); };
        shunt::Select(shunt::SelectOrder::in_order).on(urgent_, run).on(rest_, run).run();
    }

    shunt::Mchain urgent_;
    shunt::Mchain rest_;
    std::atomic<int>& bound_;
    std::thread worker_{[this] { work(); }};
};

Status refuse_negative(const int& value) { return value < 0 ? shunt::fail("negative") : Status::ok; }

} // namespace

TEST_CASE_FIXTURE(Rig, "an agent owns an object, calls its hooks and destroys it last") {
    const shunt::Agent recorder = coop.make_with<Recorder>("recorder", log);
    shunt::send<std::string>(recorder, "early");
    start();
    shunt::send<Tick>(recorder);
    env.shutdown();
    CHECK(log == Log{"start", "early", "tick", "finish", "destroyed"});
}

TEST_CASE_FIXTURE(Rig, "a constructor that throws discards the draft") {
    coop.make<Recorder>(log);
    CHECK_THROWS_AS(coop.make<HalfBuilt>(), std::length_error);
    CHECK(log == Log{"destroyed"});
    CHECK(coop.try_start() != Status::ok);
}

TEST_CASE_FIXTURE(Rig, "a handler may be a function, keep state or own a move-only value") {
    agent.on(refuse_negative)
        .on([count = 0](const Counted& counted) mutable { counted.log->push_back(std::to_string(++count)); })
        .on([this, three = std::make_unique<int>(3)](Tick) { log.push_back(std::to_string(*three)); });
    start();
    shunt::send<Counted>(agent, &log);
    shunt::send<Counted>(agent, &log);
    shunt::send<Tick>(agent);
    shunt::send(agent, -1);
    env.run_until_idle();
    CHECK(log == Log{"1", "2", "3"});
    CHECK(failures == Log{"negative"});
}

TEST_CASE_FIXTURE(Rig, "the catch-all gets what is left, and forwards it without a copy") {
    const shunt::Mchain rest(env);
    agent.on([](Tick) {}).on([rest](const shunt::Message& message) { shunt::forward(rest, message); });
    start();
    const shunt::Message text = shunt::make_message<std::string>("text");
    const std::string* const address = &text.as<std::string>();
    shunt::send<Tick>(agent);
    shunt::send(agent, text);
    env.run_until_idle();
    CHECK(rest.size() == 1);
    const shunt::Message forwarded = rest.receive(0s);
    CHECK(&forwarded.as<std::string>() == address);
}

TEST_CASE_FIXTURE(Rig, "states switch, transfer, suppress and time out") {
    const shunt::State on = agent.add_state(shunt::StateOptions("on").on_exit([&] { log.emplace_back("exit"); }));
    const shunt::State dim = agent.add_state(shunt::StateOptions("dim").initial_of(on));
    const shunt::State off = agent.add_state("off");
    agent.on_state_change([&](shunt::State, const char* name) { log.emplace_back(name); });
    agent.in(shunt::default_state).switch_on<Tick>(on);
    agent.in(on).on([&](int value) { log.push_back(std::to_string(value)); });
    agent.in(dim).suppress<int>().on([&](Tick) { CHECK((agent.is_in(on) && agent.current_state() == dim)); });
    agent.in(off).transfer<Tick>(on);
    agent.in(shunt::any_state).on([&](const std::string& text) { log.push_back(text); });
    agent.time_limit(on, 1s, off);
    start();

    shunt::send<Tick>(agent);
    shunt::send(agent, 1);
    shunt::send<std::string>(agent, "anywhere");
    env.advance(1s);
    shunt::send<Tick>(agent);
    env.run_until_idle();
    CHECK(log == Log{"dim", "anywhere", "exit", "off", "dim"});
    CHECK(failures.empty());
}

TEST_CASE_FIXTURE(Rig, "filters and subscriptions can be removed") {
    const shunt::Mbox news(env);
    agent.from(news).filter([](int value) { return value > 0; }).on([&](int value) {
        log.push_back(std::to_string(value));
        agent.from(news).remove_filter<int>();
        if (value < 0) {
            agent.from(news).unsubscribe<int>();
        }
    });
    start();
    for (const int value : {-1, 2, -3, 4}) {
        shunt::send(news, value);
        env.run_until_idle();
    }
    CHECK(log == Log{"2", "-3"});
}

TEST_CASE_FIXTURE(Rig, "limits keep the latest by key, evict, and redirect through a transform") {
    const shunt::Mchain spill(env);
    const auto by_device = shunt::Limit(8).latest_by([](const Reading& reading) { return reading.device; });
    CHECK(error_of([&] { agent.limit(by_device); }).status() == Status::invalid);
    agent.limit<Reading>(by_device)
        .limit<int>(shunt::Limit(1).redirect(spill, [](int value) { return std::to_string(value); }))
        .default_limit(shunt::Limit(1).drop_oldest())
        .on([&](const Reading& reading) { log.push_back(std::to_string(static_cast<int>(reading.value))); })
        .on([](int) {})
        .on([&](const std::string& text) { log.push_back(text); });
    start();
    for (const int value : {1, 2}) {
        shunt::send<Reading>(agent, 7, value);
        shunt::send(agent, value);
        shunt::send<std::string>(agent, value, 'x');
    }
    env.run_until_idle();
    CHECK(log == Log{"2", "xx"});
    CHECK(spill.receive<std::string>(0s) == "2");
    CHECK(dropped == std::vector{DropReason::replaced, DropReason::evicted});

    const shunt::Stats stats = env.stats();
    CHECK(stats.at(shunt::StatsKind::agent, "subject").handled == 3);
    CHECK(stats.total().dropped_for(DropReason::evicted) == 1);
    CHECK(contains(stats.prometheus(), "subject"));
}

TEST_CASE_FIXTURE(Rig, "a transform is given only its own type, and a full destination is not its failure") {
    const shunt::Mchain spill(env, shunt::Limit(2));
    const shunt::Mchain chain(env, shunt::Limit(1).redirect(spill, [](int value) { return -value; }));
    shunt::send(chain, 1);
    shunt::send<std::string>(chain, "as it is");
    shunt::send(chain, 2);
    shunt::send(chain, 3);
    CHECK(spill.receive<std::string>(0s) == "as it is");
    CHECK(spill.receive<int>(0s) == -2);
    CHECK(failures.empty());
}

TEST_CASE_FIXTURE(Rig, "bindings filter and transform until they are released") {
    const shunt::Mbox source(env);
    const shunt::Mchain sink(env);
    const auto is_even = [](int value) { return value % 2 == 0; };
    shunt::Binding binding;
    std::vector<int> expected;
    SUBCASE("plain") {
        binding = shunt::bind<int>(source, sink);
        expected = {1, 2};
    }
    SUBCASE("filtered") {
        binding = shunt::bind_if(source, sink, is_even);
        expected = {2};
    }
    SUBCASE("transformed") {
        binding = shunt::bind_transformed(source, sink, [](int value, const shunt::Mbox& to) { send(to, -value); });
        expected = {-1, -2};
    }
    SUBCASE("both") {
        binding = shunt::bind_if(source, sink, is_even, [](int value) { return value * 10; });
        expected = {20};
    }
    shunt::send(source, 1);
    shunt::send(source, 2);
    binding.reset();
    shunt::send(source, 4);
    std::vector<int> received;
    shunt::receive(sink, shunt::Until().no_wait(), [&](int value) { received.push_back(value); });
    CHECK(received == expected);
}

TEST_CASE_FIXTURE(Rig, "a custom mbox routes by its object") {
    const shunt::Mbox mbox = shunt::make_mbox<LastOnly>(env, "last", log);
    agent.from(mbox).on([&](Tick) { log.emplace_back("first"); });
    coop.agent().from(mbox).on([&](Tick) { log.emplace_back("last"); });
    start();
    shunt::send<Tick>(mbox);
    env.run_until_idle();
    CHECK(log == Log{"Tick1", "Tick2", "last"});
}

TEST_CASE_FIXTURE(Rig, "a select sends, hears of a close and stops on a condition") {
    const shunt::Mchain in(env);
    const shunt::Mchain out(env, shunt::MchainOptions("out").on_not_empty([&] { log.emplace_back("not empty"); }));
    CHECK(shunt::Select().send(out, std::string("text"), [&] { log.emplace_back("sent"); }).run().sent == 1);

    shunt::Select select;
    int last = 0;
    select.on(in, [&](int value) { last = value; }).on_close(in, [&] { log.emplace_back("closed"); }).stop_when([&] {
        return last == 2;
    });
    for (const int value : {1, 2, 3}) {
        shunt::send(in, value);
    }
    in.close();
    CHECK(select.run().handled == 2);
    last = 0;
    CHECK(select.run().status == Status::closed);
    CHECK(log == Log{"not empty", "sent", "closed"});
}

TEST_CASE_FIXTURE(Rig, "an agent's question ends in its answer or in the reason for none") {
    agent.on([](int value, const shunt::Message& request) { shunt::reply<std::string>(request, value, 'x'); })
        .on([](double value, const shunt::Message& request) { shunt::reply(request, value); })
        .on([](Tick) {});
    std::vector<Status> errors;
    coop.agent(shunt::AgentOptions().on_start([&](const shunt::Agent& self) {
        const auto on_reply = [&](std::string&& text) { log.push_back(std::move(text)); };
        const auto on_error = [&](Status status) { errors.push_back(status); };
        self.ask(agent, 1s, 3, on_reply, on_error);
        self.ask(agent, 1s, 0.5, on_reply, on_error);
        self.ask(agent, 1s, Tick{}, on_reply, on_error);
    }));
    start();
    CHECK(log == Log{"xxx"});
    CHECK(errors == std::vector{Status::invalid, Status::no_reply});
}

TEST_CASE_FIXTURE(Rig, "a trace is filtered, shows payloads and can be switched off") {
    agent.on([](int) {}).on([](Tick) {});
    start();
    env.on_trace([](const shunt::Event& event) { return event.kind() == shunt::EventKind::handled && event.is<int>(); },
                 [&](const shunt::Event& event) { log.push_back(to_string(event)); });
    shunt::send(agent, 1);
    shunt::send<Tick>(agent);
    env.run_until_idle();
    env.on_trace(nullptr);
    int lost = 0;
    env.on_dead_letter([&](const shunt::Event& event) { lost = *event.payload<int>(); });
    shunt::send(agent, 2);
    shunt::send(shunt::Mbox(env), 3);
    env.run_until_idle();
    REQUIRE(log.size() == 1);
    CHECK(contains(log[0], "subject"));
    CHECK(lost == 3);
}

TEST_CASE_FIXTURE(Rig, "a coop notifies, ends its children first and frees what it owns") {
    const std::weak_ptr<int> owned = coop.own<std::shared_ptr<int>>(std::make_shared<int>());
    coop.on_registered([&] { log.emplace_back("registered"); }).on_ended([&](shunt::EndReason reason) {
        log.emplace_back(reason == shunt::EndReason::user ? "parent ended" : "wrong reason");
    });
    start();
    coop.child().on_ended([&](shunt::EndReason) { log.emplace_back("child ended"); }).start();
    CHECK_FALSE(owned.expired());
    agent.coop().deregister(shunt::Backlog::drain, shunt::EndReason::user);
    coop.wait();
    CHECK(log == Log{"registered", "child ended", "parent ended"});
    CHECK(owned.expired());
}

TEST_CASE_FIXTURE(Rig, "a supervisor restarts up to its limit") {
    const auto factory = [&](shunt::Coop& draft) {
        log.emplace_back("built");
        draft.agent(shunt::AgentOptions().on_start([] { return shunt::fail("again"); }));
    };
    shunt::supervise(env, factory, shunt::RestartOptions().max_restarts(2).backoff(1s));
    env.advance(500ms);
    CHECK(log.size() == 1);
    env.advance(1h);
    CHECK(log.size() == 3);
}

TEST_CASE("the owner of an environment drains it, and other handles do not") {
    Log log;
    shunt::EnvironmentRef kept;
    {
        shunt::Environment env;
        kept = env;
        const shunt::Coop coop(env);
        const shunt::Agent recorder = coop.make<Recorder>(log);
        coop.start();
        recorder.env().reset();
        shunt::send<Tick>(recorder);
        SUBCASE("when it is destroyed") {}
        SUBCASE("when it is assigned to") {
            env = shunt::Environment();
            CHECK(log.size() == 4);
        }
    }
    CHECK(log == Log{"start", "tick", "finish", "destroyed"});
    CHECK(kept.try_wait(0s) == Status::ok);
}

TEST_CASE("a stop guard holds a shutdown up and is named for it") {
    const shunt::Environment env;
    shunt::StopGuard guard(env, "flusher", [] {});
    const shunt::Error error = error_of([&] { env.shutdown(shunt::Backlog::drain, 1ms); });
    CHECK(error.status() == Status::timeout);
    CHECK(contains(error.what(), "flusher"));
    guard.reset();
    env.wait();
}

TEST_CASE("every built-in dispatcher answers a blocking question") {
    std::atomic<int> threads{0};
    const shunt::Environment env;
    const auto laned = shunt::DispatcherOptions(2)
                           .name("laned")
                           .elastic(4)
                           .lanes({shunt::lane<Reading, Job>("slow").priority(-1).max_workers(1)})
                           .on_thread_start([&] { ++threads; });
    const shunt::Coop coop(env);
    std::vector<shunt::Agent> agents;
    for (const shunt::Dispatcher& dispatcher :
         {shunt::one_thread(env), shunt::active_object(env), shunt::active_group(env, "group"),
          shunt::thread_pool(env, 2), shunt::pool(env, laned), shunt::strict_priority(env),
          shunt::round_robin_priority(env, shunt::DispatcherOptions().quotas({1, 1, 1, 1, 2, 2, 2, 2})),
          shunt::thread_per_priority(env)}) {
        agents.push_back(coop.agent(shunt::AgentOptions(dispatcher).priority(3)));
        agents.back().on([](Job&& job, const shunt::Message& request) {
            shunt::reply(request, *job.work + static_cast<int>(shunt::Agent::current().priority()));
        });
    }
    coop.start();
    for (const shunt::Agent& agent : agents) {
        CHECK(shunt::ask<int>(agent, 60s, Job{std::make_unique<int>(4)}) == 7);
    }
    CHECK(error_of([&] { shunt::ask<int>(agents[0], 60s, Tick{}); }).status() == Status::no_reply);
    CHECK(env.stats().at(shunt::StatsKind::lane, "slow").offered == 1);
    env.shutdown();
    CHECK(threads >= 2);
}

TEST_CASE("a host dispatcher runs handlers only when polled") {
    Log log;
    const shunt::Environment env;
    const shunt::HostDispatcher host(env);
    const shunt::Coop coop(env, host);
    const shunt::Agent recorder = coop.make_with<Recorder>({"recorder", host}, log);
    coop.start();
    shunt::send<Tick>(recorder);
    CHECK(log.empty());
    CHECK(host.descriptor() >= 0);
    while (host.poll() > 0) {
    }
    CHECK(log == Log{"start", "tick"});
}

TEST_CASE("a dispatcher made of two mchains runs an agent from start to finish") {
    Log log;
    std::atomic<int> bound{0};
    const shunt::Environment env;
    const shunt::Coop coop(env, shunt::make_dispatcher<TwoChains>(env, "two chains", env, bound));
    const shunt::Agent recorder = coop.make<Recorder>(log).on([&](const Reading&) { log.emplace_back("reading"); });
    coop.start();
    shunt::send<Reading>(recorder);
    shunt::send<Tick>(recorder);
    env.shutdown();
    CHECK(log == Log{"start", "reading", "tick", "finish", "destroyed"});
    CHECK(bound == 9);
}

TEST_CASE_FIXTURE(Rig, "a demand that an mchain refuses is discarded once") {
    const shunt::Mchain closed(env);
    closed.close();
    const shunt::Agent placed = coop.agent(shunt::custom_dispatcher(env, "lossy", [&](shunt::Demand demand) {
        if (demand.kind() == shunt::DemandKind::message) {
            CHECK(shunt::try_send(closed, std::move(demand)) == Status::closed);
        } else {
            demand.run();
        }
    }));
    placed.on([&](Tick) { log.emplace_back("ran"); });
    start();
    shunt::send<Tick>(placed);
    CHECK(log.empty());
    CHECK(std::count(dropped.begin(), dropped.end(), DropReason::discarded) == 1);
}
