// One FIFO across a dispatcher, beside all that lets a message leave its place.

#include "support.hpp"

#include <algorithm>
#include <random>

namespace {

using shunt::Agent;
using shunt::Coop;
using shunt::Limit;
using Ints = std::vector<int>;

enum class Sort { plain, evicting, keyed, urgent, deferred, batched, fed };

template <Sort>
struct Item {
    int value;
};

using Plain = Item<Sort::plain>;
using Urgent = Item<Sort::urgent>;

struct Toggle {};
struct Question {};

DispatcherOptions fifo() { return DispatcherOptions().fifo(); }

/// Agents that have every feature. Those of the last coop also fail and keep their turn, and so may fall behind.
class Scene {
public:
    Scene(unsigned seed, shunt::Clock clock, bool is_host) : random_(seed), env_(clock) {
        env_.on_failure([](const shunt::Event&) {});
        env_.on_dead_letter([this](const shunt::Event& event) {
            lost_ += std::string_view(event.type().name()).find("Item") != std::string_view::npos ? 1 : 0;
        });
        const DispatcherOptions options = random_() % 3 == 0 ? fifo().coop_fifo() : fifo();
        dispatcher_ = is_host ? shunt::HostDispatcher(env_, options) : shunt::one_thread(env_, options);
        for (int count = 0; count < 2; ++count) {
            const Coop coop(env_, dispatcher_);
            agents_.push_back(add_agent(coop, in_order_));
            agents_.push_back(add_agent(coop, in_order_));
            coop.start();
        }
        const auto fill = [this](const Coop& draft) {
            const Agent agent = add_agent(draft, behind_).on(explode);
            if (!unsteady_) {
                unsteady_ = agent;
            }
        };
        shunt::supervise(env_, fill, shunt::RestartOptions().unlimited().backoff(1us).max_backoff(1us), dispatcher_);
    }

    void send_one() {
        const bool is_steady = random_() % 5 != 0;
        const shunt::Mbox to = is_steady ? agents_[random_() % agents_.size()].mbox() : unsteady_;
        switch (random_() % 20) {
        case 0:
        case 1:
            return send<Sort::evicting>(to);
        case 2:
            return send<Sort::keyed>(to);
        case 3:
            return send<Sort::urgent>(to);
        case 4:
            return send<Sort::deferred>(to);
        case 5:
            return send<Sort::batched>(to);
        case 6:
            return send<Sort::fed>(chain_);
        case 7:
            return shunt::send<Toggle>(to);
        case 8:
            return post(to, [] { Agent::current().spawn([] { Agent::current().after(1us).then([] {}); }); });
        case 9:
            return post(to, [this] { ask(Agent::current()); });
        case 10:
            if (random_() % 4 == 0) {
                return shunt::send<Boom>(unsteady_);
            }
            return post(unsteady_, [] { Agent::current().keep_turn([] { Agent::current().after(1us).then([] {}); }); });
        default:
            plain_ += is_steady ? 1 : 0;
            return send<Sort::plain>(to);
        }
    }

    void run_a_little() {
        if (random_() % 40 == 0) {
            static_cast<void>(env_.try_wait(0s));
        }
    }

    void stop_and_check(shunt::Backlog backlog) {
        env_.stop(backlog);
        CHECK(env_.try_wait(watchdog) != shunt::Status::timeout);
        CHECK(std::is_sorted(in_order_.begin(), in_order_.end()));
        CHECK(std::is_sorted(behind_.begin(), behind_.end()));
        CHECK(handled_ + lost_ + static_cast<int>(chain_.size()) == sent_);
        CHECK((backlog == shunt::Backlog::discard || in_order_.size() == plain_));
    }

private:
    template <Sort sort>
    void send(shunt::Destination to) {
        shunt::send<Item<sort>>(to, sent_++);
    }

    template <Sort sort>
    auto counting() {
        return [this](const Item<sort>&) { ++handled_; };
    }

    void ask(const Agent& asker) const {
        asker.ask(
            agents_.front(), shunt::never, Question{}, [](const Question&) {}, [](shunt::Status) {});
    }

    Agent add_agent(const Coop& coop, Ints& seen) {
        Agent agent = coop.agent(shunt::AgentOptions().on_start([] {}));
        const shunt::State busy = agent.add_state("busy");
        agent.time_limit(busy, 50us, shunt::default_state);
        agent.limit<Item<Sort::evicting>>(Limit(1 + (random_for_agents_() % 3)).drop_oldest());
        agent.limit<Item<Sort::keyed>>(Limit(1000).latest_by([](Item<Sort::keyed> item) { return item.value % 3; }));
        agent.limit<Plain>(Limit(1000)).urgent<Urgent>();
        agent.in(busy).defer<Item<Sort::deferred>>().switch_on<Toggle>(shunt::default_state);
        agent.in(shunt::default_state).switch_on<Toggle>(busy).on(counting<Sort::deferred>());
        const shunt::Subscriber always = agent.in(shunt::any_state);
        always.on(counting<Sort::evicting>()).on(counting<Sort::keyed>()).on(counting<Sort::urgent>());
        always.from(chain_).on(counting<Sort::fed>());
        always.on([](const Closure& closure) { closure.run(); });
        always.on([](Question, const shunt::Message& request) { shunt::reply<Question>(request); });
        always.on_batch(3, 20us, [this](const shunt::Batch<Item<Sort::batched>>& batch) {
            handled_ += static_cast<int>(batch.size());
        });
        always.on([this, &seen](Plain item) {
            ++handled_;
            seen.push_back(item.value);
        });
        return agent;
    }

    std::minstd_rand random_;
    std::minstd_rand random_for_agents_{random_()};
    Ints in_order_;
    Ints behind_;
    std::size_t plain_ = 0;
    int sent_ = 0;
    int handled_ = 0;
    std::atomic<int> lost_{0};
    std::vector<Agent> agents_;
    shunt::Mbox unsteady_;
    shunt::Environment env_;
    shunt::Mchain chain_{env_};
    shunt::Dispatcher dispatcher_;
};

/// Two agents on a host with one FIFO. They note what they get.
struct Pair {
    Ints seen;
    bool is_over = false;
    shunt::Environment env;
    shunt::HostDispatcher host{env, fifo()};
    Coop coop{env, host};
    Agent first = add_runner(coop).urgent<Urgent>().on([this](Plain item) { seen.push_back(item.value); });
    Agent second = add_runner(coop).on([this](Plain item) { seen.push_back(item.value); });

    ~Pair() {
        is_over = true;
        env.shutdown();
    }

    void step_for_ever() {
        if (!is_over) {
            first.after(0s).then([this] { step_for_ever(); });
        }
    }

    void start_coops_for_ever() {
        const Coop next(env, host);
        next.agent(shunt::AgentOptions().on_start([this] {
            if (!is_over) {
                start_coops_for_ever();
            }
        }));
        next.start();
    }
};

} // namespace

TEST_CASE("one FIFO keeps plain messages in order and loses nothing, whatever else the agents use") {
    for (unsigned seed = 1; seed <= 120; ++seed) {
        CAPTURE(seed);
        Scene scene(seed * 7919, seed % 3 == 0 ? shunt::Clock::virtual_time : shunt::Clock::real, seed % 3 == 1);
        for (int step = 0; step < 400; ++step) {
            scene.send_one();
            scene.run_a_little();
        }
        scene.stop_and_check(seed % 4 == 0 ? shunt::Backlog::discard : shunt::Backlog::drain);
    }
}

TEST_CASE_FIXTURE(Pair, "in one FIFO an urgent message takes the place of its agent's next") {
    first.on([this](Urgent item) { seen.push_back(item.value); });
    coop.start();
    shunt::send<Plain>(second, 1);
    shunt::send<Plain>(first, 3);
    shunt::send<Plain>(second, 4);
    shunt::send<Urgent>(first, 2);
    host.poll();
    CHECK(seen == Ints{1, 2, 3, 4});
}

TEST_CASE_FIXTURE(Pair, "in one FIFO nothing that goes on for ever starves another agent") {
    first.on([this](Urgent) {
        if (!is_over) {
            shunt::send<Urgent>(first, 0);
        }
    });
    coop.start();
    SUBCASE("urgent messages") { shunt::send<Urgent>(first, 0); }
    SUBCASE("starts") { start_coops_for_ever(); }
    SUBCASE("a task") {
        post(first, [&] { first.spawn([this] { step_for_ever(); }); });
    }
    SUBCASE("a task that keeps its turn") {
        post(first, [&] { first.keep_turn([this] { step_for_ever(); }); });
    }
    shunt::send<Plain>(second, 1);
    host.poll();
    CHECK(seen == Ints{1});
}

TEST_CASE_FIXTURE(Pair, "in one FIFO a reply keeps its place from one poll to the next") {
    const shunt::Mchain chain(env);
    second.on([this](Toggle) { shunt::send<Toggle>(second); });
    coop.start();
    for (int count = 0; count < 1500; ++count) {
        shunt::send<Toggle>(second);
    }
    first.ask(
        chain, shunt::never, Question{}, [this](const Question&) { seen.push_back(1); }, [](shunt::Status) {});
    shunt::reply<Question>(chain.receive());
    host.poll();
    host.poll();
    CHECK(seen == Ints{1});
}
