// A restart keeps the address and the mailbox.

#include "placements.hpp"

#include <algorithm>
#include <random>

namespace {

/// A supervised worker in virtual time, which notes numbers and fails on a Boom. Its first pause is 10 ms.
struct Supervised : Bench {
    int lives = 0;
    shunt::Agent life;
    /// The direct mbox of the first life.
    shunt::Mbox worker;
    shunt::Coop supervisor;

    Supervised() = default;
    ~Supervised() { env = shunt::Environment(shunt::Clock::virtual_time); }

    void supervise(const std::function<void(const shunt::Coop&)>& define = {}) {
        supervisor = shunt::supervise(env, [this, define](shunt::Coop& draft) {
            ++lives;
            life = draft.agent("worker").on(noting_numbers()).on(&explode);
            if (define) {
                define(draft);
            }
        });
        worker = life;
    }

    std::string fail() {
        shunt::send<Boom>(worker);
        return run();
    }
};

shunt::RestartOptions at_once() {
    return shunt::RestartOptions().max_restarts(1'000'000).backoff(1ns).max_backoff(1ns);
}

} // namespace

TEST_CASE_FIXTURE(Supervised,
                  "the backlog and what comes in the pause reach the next life in order, at the same mbox") {
    const shunt::Mbox topic(env);
    supervise([&](const shunt::Coop&) { life.from(topic).on(noting_numbers()); });
    shunt::send<Number>(worker, 1);
    shunt::send<Boom>(worker);
    shunt::send<Number>(topic, 2);
    shunt::send<Number>(worker, 3);
    CHECK(run() == "1");
    shunt::send<Number>(topic, 4);
    shunt::send<Number>(worker, 5);
    CHECK(topic.subscribers<Number>() == 1);
    CHECK(run(10ms) == "2 3 4 5");
    CHECK(life.mbox().get() == worker.get());
    shunt::send<Number>(topic, 6);
    CHECK(run() == "6");
}

TEST_CASE_FIXTURE(Supervised, "thread-safe messages that were out at a failure reach the next life in order") {
    std::vector<shunt::Demand> held;
    bool holds = false;
    const shunt::Dispatcher holder = shunt::custom_dispatcher(env, "holder", [&](shunt::Demand demand) {
        if (holds) {
            held.push_back(std::move(demand));
        } else {
            demand.run();
        }
    });
    shunt::Agent reader;
    supervise([&](const shunt::Coop& draft) {
        reader = draft.agent(holder);
        if (lives == 1) {
            reader.thread_safe().on([](const Number&) { throw std::runtime_error("boom"); });
        } else {
            reader.on(noting_numbers());
        }
    });
    holds = true;
    for (int number = 0; number < 5; ++number) {
        shunt::send<Number>(reader, number);
    }
    holds = false;
    for (const std::size_t index : {2, 4, 0, 3, 1}) {
        held.at(index).run();
    }
    CHECK(run(10ms) == "0 1 3 4");
    supervisor.deregister();
    run();
}

TEST_CASE_FIXTURE(Supervised, "the first life's agent handle still reaches the address, also from C") {
    supervise();
    const shunt::Agent first = life;
    fail();
    run(10ms);
    const Number number{2};
    shunt::send<Number>(first, 1);
    CHECK(shunt_send(shunt_agent_mbox(first.get()), shunt::type_of<Number>().get(), &number, sizeof number) ==
          SHUNT_OK);
    CHECK(run() == "1 2");
}

TEST_CASE_FIXTURE(Supervised,
                  "agents are matched by name, else by order, and one that is left out has its mbox closed") {
    std::vector<std::map<std::string, shunt::Mbox>> mboxes;
    supervise([&](const shunt::Coop& draft) {
        auto& made = mboxes.emplace_back();
        using Names = std::vector<std::string>;
        for (const std::string& name : lives == 1 ? Names{"a", "1", "b", "2", "gone"} : Names{"1", "2", "b", "a"}) {
            made[name] = draft.agent(name < "a" ? "" : name.c_str()).on([this, name](const Go&) { log.note(name); });
        }
    });
    fail();
    shunt::send<Number>(mboxes[0]["gone"], 7);
    CHECK(run(10ms) == "discarded:7");
    CHECK(shunt::try_send<Go>(mboxes[0]["gone"]) == Status::closed);
    log.take();
    for (const auto& [name, mbox] : mboxes[1]) {
        CHECK(mbox.get() == mboxes[0][name].get());
        shunt::send<Go>(mbox);
        CHECK(run() == name);
    }
}

TEST_CASE_FIXTURE(Supervised, "a subscription made in start keeps its place, and one that is not renewed ends") {
    const shunt::Mbox kept(env, shunt::MboxKind::unique), dropped(env);
    supervise([&](const shunt::Coop& draft) {
        draft.agent(shunt::AgentOptions().on_start([&](const shunt::Agent& self) {
            self.from(kept).on(noting_numbers());
            if (lives == 1) {
                self.from(dropped).on(noting_numbers());
            }
        }));
    });
    run();
    fail();
    shunt::send<Number>(kept, 1);
    CHECK(run(10ms) == "1");
    CHECK(dropped.subscribers<Number>() == 0);
    supervisor.deregister();
    run();
    CHECK(kept.subscribers<Number>() == 0);
}

TEST_CASE_FIXTURE(Supervised, "a life that fails in its start does not give up the place that the next one renews") {
    const shunt::Mbox topic(env);
    supervise([&](const shunt::Coop& draft) {
        draft.on_registered([this, topic] { shunt::send<Number>(topic, lives); });
        draft.agent(shunt::AgentOptions().on_start([&](const shunt::Agent& self) {
            self.from(topic).on(noting_numbers());
            return lives == 2 ? Status::failed : Status::ok;
        }));
    });
    run();
    fail();
    CHECK(run(1s) == "2 3");
}

TEST_CASE_FIXTURE(Supervised, "another's periodic timer goes on, with its ticks of the pause merged") {
    supervise();
    env.on_dead_letter(nullptr);
    const shunt::Timer timer = shunt::start_periodic<Number>(worker, 3ms, 3ms, 1);
    fail();
    CHECK(run(10ms) == "1");
    CHECK(run(5ms) == "1 1");
}

TEST_CASE_FIXTURE(Supervised, "the next life is left on a retained mbox's value") {
    const shunt::Mbox level(env, shunt::MboxKind::retained);
    supervise([&](const shunt::Coop&) { life.from(level).on(noting_numbers()); });
    shunt::send<Number>(level, 1);
    CHECK(fail() == "1");
    CHECK(run(10ms) == "1");
    fail();
    send_range(level, 2, 4);
    CHECK(run(20ms).back() == '3');
}

TEST_CASE_FIXTURE(Supervised, "limits apply to what comes in the pause") {
    const shunt::Mchain spare(env);
    shunt::Limit limit(2);
    std::string expected = "1 2";
    std::size_t redirected = 0;
    Status third = Status::ok;
    SUBCASE("refuse") { third = Status::full; }
    SUBCASE("drop oldest") {
        limit.drop_oldest();
        expected = "evicted:1 2 3";
    }
    SUBCASE("redirect") {
        limit.redirect(spare);
        redirected = 1;
    }
    SUBCASE("a transform has ended with its life, so the message waits for the next") {
        limit.redirect(spare, [](const Number& number) { return Other{number.value}; });
        expected = "1 2 3";
    }
    SUBCASE("the next life's key applies") {
        limit.latest_by([](const Number& number) { return number.value % 2; });
        expected = "replaced:1 2 3";
    }
    supervise([&](const shunt::Coop&) { life.limit<Number>(limit); });
    fail();
    send_range(worker, 1, 3);
    CHECK(shunt::try_send<Number>(worker, 3) == third);
    CHECK(run(10ms) == expected);
    CHECK(spare.size() == redirected);
    send_range(worker, 4, 6);
    CHECK(run() == "4 5");
}

TEST_CASE_FIXTURE(Supervised, "a newer message replaces the one with its key that the last life had accepted") {
    supervise([&](const shunt::Coop& draft) {
        life.limit<Number>(shunt::Limit(2).latest_by([](const Number& number) { return number.value % 2; }));
        if (lives == 2) {
            draft.on_registered([this] { shunt::send<Number>(worker, 3); });
        }
    });
    shunt::send<Boom>(worker);
    send_range(worker, 1, 3);
    CHECK(run(10ms) == "replaced:1 3 2");
}

TEST_CASE_FIXTURE(Supervised, "the next life's filter judges what came in the pause") {
    supervise([&](const shunt::Coop&) { life.from(life).filter([](const Number& n) { return n.value != 2; }); });
    fail();
    send_range(worker, 1, 4);
    CHECK(run(10ms) == "1 no_subscriber:2 3");
}

TEST_CASE_FIXTURE(Supervised, "the old life's timers, sends to itself and outcomes are gone, and others' are not") {
    const shunt::Mchain server(env);
    env.on_dead_letter(nullptr);
    std::vector<shunt::Timer> timers;
    shunt::Message kept;
    supervise([&](const shunt::Coop&) {
        life.on([&](const Go&) {
            shunt::send<Number>(life, -1);
            shunt::send_delayed<Number>(life, 5ms, -2);
            shunt::send_delayed<Number>(life, 15ms, -3);
            timers.push_back(shunt::start_periodic<Number>(life, 1ms, 1ms, -4));
            life.ask(server, 30ms, Go{}, noting_numbers(), [this](Status) { log.note("error"); });
            life.ask(server, 30ms, Go{}, noting_numbers(), [this](Status) { log.note("error"); });
            kept = server.receive(0s);
            throw std::runtime_error("boom");
        });
    });
    shunt::send<Go>(worker);
    shunt::send_delayed<Number>(worker, 5ms, 1);
    shunt::send_delayed<Number>(worker, 15ms, 2);
    CHECK(run(20ms) == "1 2");
    shunt::reply<Number>(kept, -5);
    CHECK(!server.receive(0s));
    CHECK(run(1s).empty());
    CHECK(!timers[0].is_active());
}

TEST_CASE_FIXTURE(Supervised, "a timer or a message that each life sets off in its factory does not multiply") {
    env.on_dead_letter(nullptr);
    supervise([&](const shunt::Coop&) {
        life.on([this](const Go&) {
            log.note("tick");
            shunt::send_delayed<Go>(life, 100ms);
        });
        shunt::send<Go>(life);
    });
    CHECK(fail() == "tick");
    CHECK(run(10ms) == "tick");
    CHECK(run(100ms) == "tick");
}

TEST_CASE_FIXTURE(Supervised,
                  "a request in the backlog is answered by the next life, and the one that failed hears so") {
    supervise([&](const shunt::Coop&) {
        life.on([this](const Go&, const shunt::Message& request) { shunt::reply<Number>(request, lives); });
    });
    const shunt::Agent asker = coop.agent();
    const auto on_error = [this](Status status) { log.note(status == Status::no_reply ? "unanswered" : "error"); };
    asker.on([&](const Go&) {
        asker.ask(worker, shunt::never, Boom{}, noting_numbers(), on_error);
        asker.ask(worker, shunt::never, Go{}, noting_numbers(), on_error);
    });
    coop.start();
    shunt::send<Go>(asker);
    CHECK(run(10ms) == "unanswered 2");
}

TEST_CASE_FIXTURE(Supervised, "giving up makes dead letters of the backlog, and closes the address") {
    supervise();
    for (int count = 0; count != 4; ++count) {
        shunt::send<Boom>(worker);
    }
    send_range(worker, 1, 3);
    CHECK(run(1s) == "discarded:1 discarded:2");
    CHECK(lives == 4);
    CHECK(shunt::try_send<Number>(worker, 3) == Status::closed);
    CHECK(env.try_wait(0s) == Status::timeout);
    CHECK(supervisor.try_wait(0s) == Status::ok);
}

TEST_CASE_FIXTURE(Supervised, "the backlog outlasts a factory and a start that fail") {
    const shunt::Mbox topic(env);
    supervise([&](const shunt::Coop& draft) {
        life.from(topic).on(noting_numbers());
        if (lives == 2) {
            explode({});
        }
        draft.agent(shunt::AgentOptions().on_start([this] { return lives == 3 ? Status::failed : Status::ok; }));
    });
    fail();
    shunt::send<Number>(worker, 1);
    CHECK(run(10ms).empty());
    shunt::send<Number>(topic, 2);
    CHECK(run(20ms).empty());
    shunt::send<Number>(topic, 3);
    CHECK(run(40ms) == "1 2 3");
    CHECK(lives == 4);
}

TEST_CASE_FIXTURE(Supervised, "a stop in the pause restarts for the work that is left, wherever that is") {
    const shunt::Mchain jobs(env), unread(env);
    supervise([&](const shunt::Coop&) { life.from(jobs).on(noting_numbers()); });
    const shunt::Agent upstream = coop.agent();
    coop.start();
    fail();
    std::string expected = "1 2";
    SUBCASE("in the mailbox") { send_range(worker, 1, 3); }
    SUBCASE("in an mchain") { send_range(jobs, 1, 3); }
    SUBCASE("upstream") {
        // The outcome comes only once the drain has run out of all other work.
        upstream.ask(
            unread, shunt::never, Go{}, [](const Go&) {}, [this](Status) { send_range(worker, 1, 3); });
    }
    SUBCASE("nowhere") { expected = ""; }
    env.stop();
    CHECK(shunt::try_send<Number>(worker, 3) == Status::closed);
    CHECK(log.take() == "closed:3");
    env.wait();
    CHECK(log.take() == expected);
    CHECK(lives == (expected.empty() ? 1 : 2));
}

TEST_CASE_FIXTURE(Bench, "a stop gives up on restarts that get nothing done, however many are allowed") {
    int lives = 0;
    shunt::Mbox worker;
    const auto factory = [&](shunt::Coop& draft) {
        worker = draft.agent(shunt::AgentOptions().on_start([] { return Status::failed; }));
        ++lives;
    };
    shunt::supervise(env, factory, at_once());
    run();
    shunt::send<Number>(worker, 1);
    CHECK(status_of([&] { env.shutdown(); }) == Status::failed);
    CHECK(log.take() == "discarded:1");
    CHECK(lives == 4);
}

TEST_CASE_FIXTURE(Supervised, "a discarding stop in the pause makes dead letters") {
    supervise();
    fail();
    send_range(worker, 1, 3);
    env.shutdown(shunt::Backlog::discard);
    CHECK(log.take() == "discarded:1 discarded:2");
    CHECK(lives == 1);
}

TEST_CASE_FIXTURE(Supervised, "a failure in a child restarts the parent, which keeps its backlog") {
    shunt::Mbox child;
    supervise([&](const shunt::Coop& draft) {
        draft.agent(shunt::AgentOptions().on_start([&](const shunt::Agent& self) {
            const shunt::Coop below = self.coop().child();
            child = below.agent().on(&explode);
            below.start();
        }));
    });
    run();
    shunt::send<Boom>(child);
    run();
    send_range(worker, 1, 3);
    CHECK(run(10ms) == "1 2");
    CHECK(lives == 2);
}

TEST_CASE_FIXTURE(Supervised, "a supervisor that gives up restarts the one above, whose agents keep their backlog") {
    shunt::Mbox inner;
    supervise([&](const shunt::Coop& draft) {
        draft.agent(shunt::AgentOptions().on_start([&](const shunt::Agent& self) {
            shunt::supervise(
                env, [&](shunt::Coop& below) { inner = below.agent().on(&explode); },
                shunt::RestartOptions().max_restarts(1), shunt::CoopOptions().parent(self.coop()));
        }));
    });
    run();
    shunt::send<Boom>(inner);
    shunt::send<Boom>(inner);
    run(10ms);
    send_range(worker, 1, 3);
    CHECK(run().empty());
    CHECK(run(10ms) == "1 2");
    CHECK(shunt::try_send<Boom>(inner) == Status::ok);
}

TEST_CASE_FIXTURE(Supervised, "an ended life is freed while its address is still in use") {
    std::weak_ptr<int> state;
    supervise([&](const shunt::Coop&) {
        const auto owned = std::make_shared<int>();
        state = owned;
        life.on([owned, self = life](const Go&) {}).from(life).filter([owned](const Go&) { return true; });
    });
    const std::weak_ptr<int> first = state;
    fail();
    CHECK(first.expired());
    run(10ms);
    const auto payload = std::make_shared<int>();
    fail();
    shunt::send(worker, payload);
    env.shutdown(shunt::Backlog::discard);
    CHECK(state.expired());
    CHECK(payload.use_count() == 1);
}

TEST_CASE("failures in a drain lose only the messages that failed") {
    for_each_placement([](Placement placement) {
        for (const bool is_fed : {false, true}) {
            CAPTURE(is_fed);
            std::vector<int> handled;
            shunt::Mbox worker;
            Stage stage(placement);
            const shunt::Mchain jobs(stage.env);
            const shunt::Coop coop(stage.env, stage.dispatcher);
            const shunt::Agent sink = coop.agent().on([&](const Number& n) { handled.push_back(n.value); });
            const auto factory = [&](shunt::Coop& draft) {
                const shunt::Agent agent = draft.agent();
                if (worker.get() == nullptr) {
                    worker = is_fed ? jobs.mbox() : agent.mbox();
                }
                agent.from(worker).on([sink](const Number& number) { shunt::send(sink, number); }).on(&explode);
            };
            shunt::supervise(stage.env, factory, {}, stage.dispatcher);
            const shunt::Agent source = add_runner(coop);
            coop.start();
            post(source, [&] { await([&] { return source.is_stopping(); }); });
            for (const int first : {0, 10, 20}) {
                post(source, [&, first] {
                    send_range(worker, first, first + 10);
                    shunt::send<Boom>(worker);
                });
            }
            stage.shutdown();
            CHECK(handled == range(0, 30));
            CHECK(stage.dead_letters == 0);
        }
    });
}

TEST_CASE("a failure that races a stop loses nothing, and keeps the order among agents that share a mailbox") {
    for (int round = 0; round != 100; ++round) {
        std::vector<int> handled;
        std::vector<shunt::Mbox> agents;
        const Stage stage(Placement::coop_fifo);
        const auto factory = [&](shunt::Coop& draft) {
            for (std::size_t index = 0; index != 20; ++index) {
                const shunt::Agent agent = draft.agent().on(&explode);
                agent.on([&](const Number& number) { handled.push_back(number.value); });
                if (agents.size() == index) {
                    agents.push_back(agent);
                }
            }
        };
        shunt::supervise(stage.env, factory, {}, stage.dispatcher);
        shunt::send<Boom>(agents[0]);
        for (int value = 0; value != round; ++value) {
            shunt::send<Number>(agents[static_cast<std::size_t>(value) % agents.size()], value);
        }
        stage.shutdown();
        CHECK(handled == range(0, round));
    }
}

TEST_CASE("a stop interrupts a factory that waits, and a restart a sibling's waits") {
    Count waiting;
    const Stage stage(Placement::active_object);
    const shunt::Mchain silent(stage.env);
    const auto wait = [&] {
        shunt::Message message;
        waiting.add();
        return silent.try_receive(message);
    };
    shunt::Mbox worker;
    const auto factory = [&](shunt::Coop& draft) {
        if (worker.get() != nullptr) {
            return wait();
        }
        draft.agent(shunt::AgentOptions().on_start([wait] { CHECK(wait() == Status::interrupted); }));
        worker = draft.agent().on(&explode);
        return Status::ok;
    };
    shunt::supervise(stage.env, factory, {}, stage.dispatcher);
    waiting.wait(1);
    shunt::send<Boom>(worker);
    waiting.wait(2);
    stage.shutdown();
    CHECK(waiting.get() == 2);
}

TEST_CASE("a sender that waits for room is let in by the next life") {
    for_each_placement([](Placement placement) {
        std::vector<int> handled;
        shunt::Mbox worker;
        Stage stage(placement);
        const auto factory = [&](shunt::Coop& draft) {
            const shunt::Agent agent = draft.agent().limit(shunt::Limit(2).wait(watchdog)).on(&explode);
            agent.on([&](const Number& number) { handled.push_back(number.value); });
            if (worker.get() == nullptr) {
                worker = agent;
            }
        };
        shunt::supervise(stage.env, factory, at_once(), stage.dispatcher);
        for (int first = 0; first != 100; first += 5) {
            shunt::send<Boom>(worker);
            send_range(worker, first, first + 5);
        }
        stage.shutdown();
        CHECK(handled == range(0, 100));
    });
}

TEST_CASE("seeded senders that race restarts have each message handled once, and in order") {
    struct Job {
        int sender;
        int index;
        bool fails;
    };
    constexpr int per_sender = 300;
    for (unsigned seed = 0; seed != 48; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        const bool is_thread_safe = random() % 3 == 0;
        const auto limit = random() % 3;
        const auto source = random() % 3;
        CAPTURE(is_thread_safe);
        CAPTURE(limit);
        CAPTURE(source);
        std::mutex mutex;
        std::vector<int> handled[2];
        std::vector<shunt::Mbox> entries;
        Stage stage(placements[seed % std::size(placements)]);
        const auto factory = [&](shunt::Coop& draft) {
            for (std::size_t index = 0; index != 2; ++index) {
                const shunt::Agent agent = draft.agent();
                if (entries.size() == index) {
                    entries.push_back(source == 0   ? agent.mbox()
                                      : source == 1 ? shunt::Mbox(stage.env)
                                                    : shunt::Mchain(stage.env).mbox());
                }
                if (limit != 0) {
                    agent.limit<Job>(limit == 1 ? shunt::Limit(8).wait(watchdog) : shunt::Limit(1000).drop_oldest());
                }
                const shunt::Subscriber from = agent.from(entries[index]);
                (is_thread_safe ? from.thread_safe() : from).on([&](const Job& job) {
                    const std::lock_guard lock(mutex);
                    handled[job.sender].push_back(job.index);
                    return job.fails ? Status::failed : Status::ok;
                });
            }
        };
        shunt::supervise(stage.env, factory, at_once(), stage.dispatcher);
        const auto send_jobs = [&](int sender, std::mt19937 own) {
            for (int index = 0; index != per_sender; ++index) {
                CHECK(shunt::try_send<Job>(entries[sender], sender, index, own() % 30 == 0) == Status::ok);
            }
        };
        std::thread second(send_jobs, 1, std::mt19937(random()));
        send_jobs(0, random);
        second.join();
        stage.shutdown();
        for (std::vector<int>& indices : handled) {
            if (is_thread_safe) {
                std::sort(indices.begin(), indices.end());
            }
            CHECK(indices.size() == per_sender);
            CHECK(std::is_sorted(indices.begin(), indices.end()));
            CHECK(std::adjacent_find(indices.begin(), indices.end()) == indices.end());
        }
        CHECK(stage.dead_letters == 0);
        const shunt::Stats stats = stage.env.stats();
        CHECK(stats.total().waiting == 0);
    }
}
