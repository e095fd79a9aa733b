// Urgent, deferred and batched types together: against a plain list, and under races on every dispatcher.

#include "support.hpp"

#include <algorithm>
#include <deque>
#include <future>
#include <random>

namespace {

/// Switches between the two states.
struct Toggle {
    int value;
};

enum class Sort { number, other, alarm, toggle };

/// What the agent of the test below must do. Busy, it defers Number. Idle, it defers Alarm, which is urgent. It takes
/// Other in batches of three.
class Model {
public:
    enum class Reaction { refuse, evict, replace };

    Model(Reaction reaction, std::size_t capacity) : reaction_(reaction), capacity_(capacity) {}

    bool send(Sort kind, int value) {
        const auto is_number = [](const Entry& entry) { return entry.kind == Sort::number; };
        const auto same_key = [&](const Entry& entry) { return is_number(entry) && entry.value % 10 == value % 10; };
        if (kind == Sort::number) {
            const auto same = std::find_if(waiting_.begin(), waiting_.end(), same_key);
            if (reaction_ == Reaction::replace && same != waiting_.end()) {
                same->value = value;
                return true;
            }
            if (static_cast<std::size_t>(std::count_if(waiting_.begin(), waiting_.end(), is_number)) == capacity_) {
                if (reaction_ != Reaction::evict) {
                    return false;
                }
                waiting_.erase(std::find_if(waiting_.begin(), waiting_.end(), is_number));
            }
        }
        waiting_.push_back({kind, value});
        return true;
    }

    /// With `ends_batch`, as if the batch's age passed too.
    std::string run(bool ends_batch) {
        for (auto next = choose(); next != waiting_.end(); next = choose()) {
            const Entry entry = *next;
            waiting_.erase(next);
            if (entry.kind == Sort::other) {
                batch_.push_back(entry.value);
            }
            if (entry.kind != Sort::other || batch_.size() == 3) {
                end_batch();
            }
            if (entry.kind != Sort::other) {
                log_.note(entry.value);
            }
            is_busy_ = is_busy_ != (entry.kind == Sort::toggle);
        }
        if (ends_batch) {
            end_batch();
        }
        return log_.take();
    }

    /// The place of an evicted message ends a batch as the message would have, which the list does not show.
    static void note_batch(Log& log, const std::vector<int>& values, Reaction reaction) {
        for (const int value : values) {
            log.note(value);
        }
        if (!values.empty() && reaction != Reaction::evict) {
            log.note("|");
        }
    }

private:
    struct Entry {
        Sort kind;
        int value;
    };

    std::deque<Entry>::iterator choose() {
        const auto is_urgent = [&](const Entry& entry) { return is_busy_ && entry.kind == Sort::alarm; };
        const auto is_wanted = [&](const Entry& entry) {
            return entry.kind != (is_busy_ ? Sort::number : Sort::alarm);
        };
        const auto urgent = std::find_if(waiting_.begin(), waiting_.end(), is_urgent);
        return urgent != waiting_.end() ? urgent : std::find_if(waiting_.begin(), waiting_.end(), is_wanted);
    }

    void end_batch() { note_batch(log_, std::exchange(batch_, {}), reaction_); }

    Reaction reaction_;
    std::size_t capacity_;
    std::deque<Entry> waiting_;
    std::vector<int> batch_;
    bool is_busy_ = true;
    Log log_;
};

Status send_kind(shunt::Destination to, Sort kind, int value) {
    switch (kind) {
    case Sort::number:
        return shunt::try_send<Number>(to, value);
    case Sort::other:
        return shunt::try_send<Other>(to, value);
    case Sort::alarm:
        return shunt::try_send<Alarm>(to, value);
    case Sort::toggle:
        break;
    }
    return shunt::try_send<Toggle>(to, value);
}

/// What one type's handlers have seen, for senders that each count up.
struct Seen {
    std::atomic<int> count{0};
    int last[2] = {-1, -1};
    bool is_in_order = true;

    void note(int value) {
        is_in_order = is_in_order && value > last[value % 2];
        last[value % 2] = value;
        ++count;
    }
};

} // namespace

TEST_CASE("an agent with urgent, deferred and batched types agrees with a plain list") {
    for (unsigned seed = 0; seed != 150; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        const auto reaction = static_cast<Model::Reaction>(seed % 3);
        const std::size_t capacity = 1 + (random() % 5);
        Model model(reaction, capacity);
        Single single;
        single.env.on_dead_letter(nullptr);
        const Agent& agent = single.agent;
        Limit limit(capacity);
        if (reaction != Model::Reaction::refuse) {
            reaction == Model::Reaction::evict ? limit.drop_oldest() : limit.latest_by(last_digit);
        }
        const State idle = agent.add_state("idle");
        const auto busy = agent.urgent<Alarm>().limit<Number>(limit).in(shunt::default_state);
        busy.defer<Number>().on(single.noting<Alarm>("")).then(idle).on(single.noting<Toggle>(""));
        agent.in(idle).defer<Alarm>().on(single.noting_numbers());
        agent.in(idle).then(shunt::default_state).on(single.noting<Toggle>(""));
        agent.in(shunt::any_state).on_batch(3, 1s, [&](const Batch<Other>& batch) {
            std::vector<int> values;
            for (const Other& other : batch) {
                values.push_back(other.value);
            }
            Model::note_batch(single.log, values, reaction);
        });
        single.coop.start();
        // Some seeds seldom switch, so that void tickets pile up.
        std::discrete_distribution<int> kinds({8, 6, 2, seed % 4 == 0 ? 0.05 : 2});
        for (int value = 0; value != 400; ++value) {
            const auto kind = static_cast<Sort>(kinds(random));
            REQUIRE((send_kind(agent, kind, value) == Status::ok) == model.send(kind, value));
            if (random() % 6 == 0) {
                const bool waits = random() % 4 == 0;
                REQUIRE(single.run(waits ? 1s : 0s) == model.run(waits));
            }
        }
        single.env.shutdown();
        REQUIRE(single.log.take() == model.run(true));
    }
}

TEST_CASE("nothing is lost or out of order when senders, restarts and a stop race with them") {
    unsigned seed = 0;
    for_each_placement([&](Placement placement) {
        for (const bool evicts : {false, true}) {
            CAPTURE(evicts);
            Seen numbers;
            Seen others;
            Seen alarms;
            std::atomic<int> others_handled{0};
            std::atomic<int> accepted{0};
            const Stage stage(placement);
            shunt::Mbox to;
            shunt::Mbox sibling;
            const auto factory = [&](Coop& draft) {
                const Agent failing = draft.agent().on(explode);
                const Agent agent = draft.agent().urgent<Alarm>();
                if (!to) {
                    to = agent;
                    sibling = failing;
                }
                agent.limit<Other>(Limit(8).wait(shunt::never));
                if (evicts) {
                    agent.limit<Number>(Limit(8).drop_oldest()).limit<Go>(Limit(8).drop_oldest());
                }
                const State busy = agent.add_state("busy");
                const auto always = agent.in(shunt::any_state);
                always.on([&](const Number& number) { numbers.note(number.value); });
                always.on([&](const Alarm& alarm) { alarms.note(alarm.value); });
                always.thread_safe().on([&](const Go&) { ++others_handled; });
                always.on_batch(5, 100us, [&](const Batch<Other>& batch) {
                    std::for_each(batch.begin(), batch.end(), [&](const Other& other) { others.note(other.value); });
                });
                agent.in(busy).defer<Number>().defer<Go>();
                always.on([&, agent, busy](const Toggle& toggle) {
                    agent.switch_to(toggle.value % 3 == 0 ? busy : shunt::default_state);
                    ++others_handled;
                });
            };
            const auto restarts = shunt::RestartOptions().unlimited().backoff(1us).max_backoff(1us);
            shunt::supervise(stage.env, factory, restarts, stage.dispatcher);
            const auto send_many = [&](int first, unsigned own_seed) {
                std::mt19937 random(own_seed);
                for (int value = first; value < 6000; value += 2) {
                    const auto pick = random() % 400;
                    if (pick == 0) {
                        shunt::send<Boom>(sibling);
                    } else {
                        const Status status =
                            pick % 5 == 4 ? shunt::try_send<Go>(to) : send_kind(to, static_cast<Sort>(pick % 5), value);
                        accepted += status == Status::ok ? 1 : 0;
                    }
                }
            };
            std::atomic<int> dropped{0};
            stage.env.on_dead_letter([&](const shunt::Event& event) {
                const bool may_be_lost = event.is<Number, Go>() && (evicts || event.reason() == DropReason::discarded);
                CHECK((may_be_lost || event.is<Boom>()));
                dropped += event.is<Boom>() ? 0 : 1;
            });
            auto second = std::async(std::launch::async, send_many, 1, ++seed);
            send_many(0, ++seed);
            second.get();
            stage.shutdown();
            CHECK(numbers.count + others.count + alarms.count + others_handled + dropped == accepted);
            CHECK(numbers.is_in_order);
            CHECK(others.is_in_order);
            CHECK(alarms.is_in_order);
        }
    });
}

TEST_CASE("a dispatcher that discards any demand leaves nothing unaccounted for, and no stop hanging") {
    struct Careless {
        std::mt19937& random;
        std::deque<shunt::Demand>& demands;

        void push(shunt::Demand demand) const {
            if (demand.kind() == shunt::DemandKind::start || random() % 4 != 0) {
                demands.push_back(std::move(demand));
            }
        }
    };
    for (unsigned seed = 0; seed != 60; ++seed) {
        CAPTURE(seed);
        std::mt19937 random(seed);
        std::deque<shunt::Demand> demands;
        int ended = 0;
        const Bench bench;
        bench.env.on_dead_letter([&](const shunt::Event&) { ++ended; });
        const Coop coop(bench.env, shunt::make_dispatcher<Careless>(bench.env, "careless", Careless{random, demands}));
        const Agent agent = coop.agent().urgent<Alarm>().limit<Number>(Limit(3).drop_oldest());
        const State busy = agent.add_state("busy");
        const auto always = agent.in(shunt::any_state);
        always.thread_safe().on([&](const Number&) { ++ended; });
        always.on_batch(3, 1s, [&](const Batch<Other>& batch) { ended += static_cast<int>(batch.size()); });
        always.on([&](const Alarm&) { ++ended; }).on([&](const Toggle& toggle) {
            agent.switch_to(toggle.value % 2 == 0 ? busy : shunt::default_state);
            ++ended;
        });
        agent.in(busy).defer<Number>();
        coop.start();
        const auto run_one = [&] {
            std::swap(demands.front(), demands[random() % demands.size()]);
            shunt::Demand demand = std::move(demands.front());
            demands.pop_front();
            demand.run();
        };
        for (int value = 0; value != 300; ++value) {
            REQUIRE(send_kind(agent, static_cast<Sort>(random() % 4), value) == Status::ok);
            while (!demands.empty() && random() % 3 != 0) {
                run_one();
            }
        }
        coop.deregister();
        while (!demands.empty()) {
            run_one();
        }
        bench.env.run_until_idle();
        REQUIRE(coop.try_wait(0s) == Status::ok);
        REQUIRE(ended == 300);
    }
}
