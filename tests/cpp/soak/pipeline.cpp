// Runs a random pipeline beside busy agents, and checks its progress and the fate of every item.
//
// An item that the first stage accepts must pass each stage once, unless the plan itself chose to lose it.

#include "program.hpp"
#include "threads.hpp"

#include <algorithm>
#include <atomic>
#include <deque>

namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using shunt::DropReason;
using shunt::Status;

/// What no correct run comes near, even on a loaded machine under a sanitizer.
constexpr auto watchdog = 30s;
constexpr auto timeout_margin = 5s;
constexpr auto brief = 500us;

struct Item {
    /// How many stages have handled it, which is also the index of the stage that it is on its way to.
    std::atomic<unsigned> passed{0};
    std::atomic<bool> has_ended{false};
    /// It raced a stop in a way that leaves its fate unknown.
    std::atomic<bool> may_have_ended{false};
};

thread_local bool is_outside = false;

class Pipeline {
public:
    Pipeline() {
        env_.on_dead_letter([this](const shunt::Event& event) { on_dead_letter(event); });
        env_.on_failure([this](const shunt::Event& event) {
            require(event.detail().find("planned") != std::string_view::npos, "only planned failures happen",
                    shunt::to_string(event));
        });
        for (const Threads kind : plan_.dispatchers) {
            dispatchers_.push_back(make_threads(env_, kind));
        }
        // The stages are built from the last, so that each has its next one before it can run.
        root_.start();
        const shunt::Coop common = root_.child();
        for (auto stage = static_cast<unsigned>(plan_.stages.size()); stage-- > 0;) {
            add_stage(stage, common);
        }
        common.start();
        for (const NoisePlan& noise : plan_.noises) {
            add_noise(noise);
        }
    }

    /// Returns how many times an item was handled.
    std::uint64_t run() {
        std::vector<std::thread> threads;
        threads.reserve(plan_.senders + 1);
        for (unsigned sender = 0; sender < plan_.senders; ++sender) {
            threads.emplace_back([this, sender] { feed(sender); });
        }
        threads.emplace_back([this] { time_out(); });
        if (plan_.ending == Ending::at_rest) {
            await("every item gets through while other agents are busy", [&] { return ended_ == plan_.items; });
            await("timeouts and timers fire while agents are busy", [&] { return timeout_rounds_ > 0; });
            for (const std::atomic<unsigned>& beats : beats_) {
                await("no busy agent starves another", [&, before = beats.load()] { return beats != before; });
            }
        } else {
            await("senders make progress", [&, some = below(plan_.items + 1)] { return offered_ >= some; });
        }
        stop();
        // Once its readers have ended, an mchain would keep a sender for as long as its limit says.
        for (const shunt::Mchain& chain : chains_) {
            chain.close();
        }
        for (std::thread& thread : threads) {
            thread.join();
        }
        // After the end of coops, what is in an mchain is left to other readers.
        for (const shunt::Mchain& chain : chains_) {
            const auto leave = [&](unsigned item) {
                end(item, plan_.ending == Ending::drain_coops || is_discarding(), "left in an mchain");
            };
            shunt::receive(
                chain, shunt::Until().no_wait(), [&](const Light& light) { leave(light.item); },
                [&](const Heavy& heavy) { leave(heavy.item); });
        }
        env_.stop();
        require_end(env_.try_wait(watchdog));
        const auto has_fate = [](const Item& item) { return item.has_ended || item.may_have_ended; };
        require(std::all_of(items_.begin(), items_.end(), has_fate), "every item has a fate", stragglers());
        return handled_;
    }

private:
    void require(bool holds, const char* promise, const std::string& detail = "") const {
        if (!holds) {
            broken(promise, (detail + "\n" + plan_.describe()).c_str());
        }
    }

    [[nodiscard]] std::string stragglers() const {
        std::vector<unsigned> counts(plan_.stages.size() + 1);
        for (const Item& item : items_) {
            counts[item.passed] += item.has_ended || (item.may_have_ended && item.passed == 0) ? 0 : 1;
        }
        std::string text = "items under way, by the stages that they have passed:";
        for (const unsigned count : counts) {
            text += " " + std::to_string(count);
        }
        return text + "; messages waiting: " + std::to_string(env_.stats().total().waiting);
    }

    template <class Condition>
    void await(const char* promise, const Condition& holds) const {
        for (const auto deadline = Clock::now() + watchdog; !holds(); std::this_thread::sleep_for(100us)) {
            if (Clock::now() > deadline) {
                require(false, promise, stragglers());
            }
        }
    }

    void require_end(Status waited) const {
        if (waited != Status::ok) {
            const std::string cause = shunt::last_error();
            require(false, "a stop ends, and is no failure", cause + "\n" + stragglers());
        }
    }

    void stop() {
        is_stopping_ = true;
        if (plan_.ending == Ending::drain_coops) {
            root_.deregister();
            require_end(root_.try_wait(watchdog));
        } else {
            env_.stop(plan_.ending == Ending::discard ? shunt::Backlog::discard : shunt::Backlog::drain);
            require_end(env_.try_wait(watchdog));
        }
    }

    // The fates of items.

    void end(unsigned item, bool is_allowed, const std::string& fate) {
        const auto where = [&] {
            return fate + " at stage " + std::to_string(items_[item].passed) + (is_stopping_ ? ", in" : ", before") +
                   " the stop";
        };
        if (!is_allowed) {
            require(false, "what is accepted is handled, unless the program chose otherwise", where());
        }
        if (items_[item].has_ended.exchange(true)) {
            require(false, "an item has one fate", where());
        }
        ++ended_;
    }

    [[nodiscard]] const StagePlan& stage_ahead_of(unsigned item) const { return plan_.stages.at(items_[item].passed); }

    [[nodiscard]] bool is_discarding() const { return is_stopping_ && plan_.ending == Ending::discard; }

    [[nodiscard]] bool may_be_full(unsigned item) const {
        const Bound bound = stage_ahead_of(item).bound;
        const unsigned stage = items_[item].passed;
        // A stop or a restart interrupts the waits in the handlers that it must end.
        const bool is_interrupted =
            is_discarding() || (stage > 0 && has_failed_[stage - 1]) || (is_stopping_ && is_outside);
        return bound == Bound::refuse || bound == Bound::drop_newest || bound == Bound::wait_briefly ||
               (bound == Bound::wait_long && is_interrupted);
    }

    /// A subscriber that has ended has no filter any more, so it also drops the items of the others.
    [[nodiscard]] bool may_meet_ended_filter(unsigned item) const {
        for (unsigned stage = 0; stage <= items_[item].passed && stage < plan_.stages.size(); ++stage) {
            const bool may_be_closed = plan_.ending == Ending::discard || (stage == 0 && is_outside);
            if (is_stopping_ && may_be_closed && plan_.stages[stage].inlet == Inlet::filtered_broadcast) {
                return true;
            }
        }
        return false;
    }

    void on_dead_letter(const shunt::Event& event) {
        const auto* const light = event.payload<Light>();
        const auto* const heavy = event.payload<Heavy>();
        if (light == nullptr && heavy == nullptr) {
            const bool is_allowed = is_stopping_ || event.reason() == DropReason::coalesced;
            return require(is_allowed, "nothing else is lost before the stop", shunt::to_string(event));
        }
        const unsigned item = light != nullptr ? light->item : heavy->item;
        if (event.reason() == DropReason::closed && may_meet_ended_filter(item)) {
            items_[item].may_have_ended = true;
            return;
        }
        bool is_allowed = false;
        switch (event.reason()) {
        case DropReason::full:
            is_allowed = may_be_full(item);
            break;
        case DropReason::evicted:
            is_allowed = stage_ahead_of(item).bound == Bound::drop_oldest;
            break;
        case DropReason::closed:
        case DropReason::no_subscriber:
            is_allowed = is_discarding() || (is_stopping_ && is_outside && items_[item].passed == 0);
            break;
        case DropReason::discarded:
            is_allowed = is_discarding();
            break;
        default:
            break;
        }
        end(item, is_allowed, shunt::to_string(event));
    }

    /// `send()` offers the item to the stage ahead of it.
    template <class Send>
    void offer(unsigned item, const Send& send) {
        const Bound bound = stage_ahead_of(item).bound;
        const auto began = Clock::now();
        const Status status = send();
        require(bound != Bound::wait_briefly || Clock::now() - began < timeout_margin, "a wait for room ends in time");
        if (status == Status::closed) {
            // That has made a dead letter, unless the hook has gone with the environment.
            if (!items_[item].has_ended && !items_[item].may_have_ended) {
                end(item, is_stopping_ && is_outside, "closed");
            }
        } else if (status != Status::ok) {
            const bool is_refusal =
                status == Status::full || status == Status::would_deadlock || status == Status::interrupted;
            end(item, is_refusal && may_be_full(item), shunt::to_string(status));
        }
    }

    void send_anew(unsigned item, const shunt::SendOptions& options = {}) {
        const shunt::Mbox& to = inlets_[items_[item].passed];
        offer(item, [&] {
            return item % 3 == 0 ? shunt::try_send_with<Heavy>(to, options, item)
                                 : shunt::try_send_with<Light>(to, options, item);
        });
    }

    // The stages.

    void feed(unsigned sender) {
        is_outside = true;
        for (unsigned item = sender; item < plan_.items; item += plan_.senders) {
            send_anew(item);
            // An mbox with subscribers accepts what they refuse, and the hook that would show it goes with the
            // environment.
            const Inlet inlet = plan_.stages[0].inlet;
            if (is_stopping_ && inlet != Inlet::direct && inlet != Inlet::fed_chain) {
                items_[item].may_have_ended = true;
            }
            ++offered_;
        }
    }

    Status work(unsigned stage, unsigned item, const shunt::Message& message, const shunt::Mbox& adviser) {
        const StagePlan& plan = plan_.stages[stage];
        if (items_[item].has_ended || items_[item].passed++ != stage) {
            require(false, "an item passes each stage once", "at stage " + std::to_string(stage));
        }
        require(!has_finished_ || plan_.ending == Ending::discard, "finish hooks run when nothing is left");
        ++handled_;
        if (item % 97 == 5) {
            std::this_thread::sleep_for(200us);
        }
        if (plan.is_supervised && item % 29 == stage) {
            has_failed_[stage] = true;
            end(item, true, "failed");
            return shunt::fail("planned");
        }
        if (stage + 1 == plan_.stages.size()) {
            end(item, true, "done");
        } else if (plan.exit == Exit::forward) {
            offer(item,
                  [&] { return shunt::try_send_with(inlets_[stage + 1], shunt::SendOptions().may_share(), message); });
        } else if (plan.exit == Exit::after_asking) {
            ask(item, adviser);
        } else {
            send_anew(item, shunt::SendOptions().delay(plan.exit == Exit::delayed ? brief : 0us));
        }
        return Status::ok;
    }

    void ask(unsigned item, const shunt::Mbox& adviser) {
        // A discarding stop drops the outcome, so the item's fate is tied to the callback's life.
        const std::shared_ptr<bool> is_answered(new bool(false), [this, item](const bool* answered) {
            if (!*answered) {
                end(item, plan_.ending == Ending::discard, "asked in vain");
            }
            delete answered;
        });
        const auto on_reply = [this, is_answered](const unsigned& answer) {
            *is_answered = true;
            send_anew(answer);
        };
        shunt::Agent::current().ask(adviser, 2 * watchdog, item, on_reply, [](Status /*error*/) {});
    }

    [[nodiscard]] shunt::Limit limit_of(const StagePlan& plan, const shunt::Mbox& spare) const {
        shunt::Limit limit(plan.capacity);
        switch (plan.bound) {
        case Bound::drop_newest:
            return limit.drop_newest();
        case Bound::drop_oldest:
            return limit.drop_oldest();
        case Bound::wait_briefly:
            return limit.wait(brief);
        case Bound::wait_long:
            return limit.wait(2 * watchdog);
        case Bound::redirect:
            return limit.redirect(spare);
        default:
            return limit;
        }
    }

    shunt::Agent add_agent(const shunt::Coop& coop, unsigned stage) {
        const StagePlan& plan = plan_.stages[stage];
        shunt::AgentOptions options(dispatchers_[plan.dispatcher]);
        options.priority(stage % 3);
        if (!plan.is_supervised && stage % 2 == 0) {
            options.on_finish([this] { has_finished_ = true; });
        }
        return coop.agent(options);
    }

    void subscribe(shunt::Subscriber worker, unsigned stage, const shunt::Mbox& adviser) {
        if (plan_.stages[stage].is_thread_safe) {
            worker = worker.thread_safe();
        }
        worker.on([this, stage, adviser](const Light& light, const shunt::Message& message) {
            return work(stage, light.item, message, adviser);
        });
        worker.on([this, stage, adviser](const Heavy& heavy, const shunt::Message& message) {
            const Status status = work(stage, heavy.item, message, adviser);
            require(heavy.text == Heavy{}.text, "a payload outlives a forward");
            return status;
        });
    }

    /// Adds a stage's agents to a draft. After a restart the new ones take over the mboxes of the first.
    void fill(const shunt::Coop& draft, unsigned stage) {
        const StagePlan& plan = plan_.stages[stage];
        shunt::Mbox& inlet = inlets_[stage];
        const bool is_first_life = inlet.get() == nullptr;
        const shunt::Agent adviser = add_agent(draft, stage), spare = add_agent(draft, stage);
        adviser.on([](const unsigned& item, const shunt::Message& request) { shunt::reply(request, item); });
        subscribe(shunt::Subscriber(spare), stage, adviser);
        const shunt::Limit limit = limit_of(plan, spare);
        if (is_first_life && plan.inlet == Inlet::fed_chain) {
            inlet = chains_.emplace_back(env_, plan.bound == Bound::none ? shunt::MchainOptions() : limit);
        } else if (is_first_life && plan.inlet != Inlet::direct) {
            inlet = shunt::Mbox(env_, plan.inlet == Inlet::round_robin ? shunt::MboxKind::round_robin
                                                                       : shunt::MboxKind::broadcast);
        }
        for (unsigned index = 0; index < plan.workers; ++index) {
            const shunt::Agent worker = add_agent(draft, stage);
            if (plan.bound != Bound::none && plan.inlet != Inlet::fed_chain) {
                worker.limit(limit);
            }
            const bool uses_direct_mbox =
                plan.inlet == Inlet::direct || plan.inlet == Inlet::binding || plan.inlet == Inlet::transform;
            if (is_first_life && uses_direct_mbox) {
                connect(stage, worker);
            }
            const shunt::Subscriber source = uses_direct_mbox ? shunt::Subscriber(worker) : worker.from(inlet);
            if (plan.inlet == Inlet::filtered_broadcast) {
                source.filter(
                    [index, count = plan.workers](const Light& light) { return light.item % count == index; });
                source.filter(
                    [index, count = plan.workers](const Heavy& heavy) { return heavy.item % count == index; });
            }
            if (plan.states == States::none) {
                subscribe(source, stage, adviser);
                continue;
            }
            const shunt::State other = worker.add_state("other");
            worker.time_limit(other, 20us, shunt::default_state);
            subscribe(source.then(other), stage, adviser);
            if (plan.states == States::alternating) {
                subscribe(source.in(other).then(shunt::default_state), stage, adviser);
            }
        }
    }

    void connect(unsigned stage, const shunt::Agent& worker) {
        shunt::Mbox& inlet = inlets_[stage];
        if (plan_.stages[stage].inlet == Inlet::direct) {
            inlet = worker;
            return;
        }
        bindings_.push_back(shunt::bind<Light>(inlet, worker));
        const auto pass = [](const Heavy& /*heavy*/, const shunt::Mbox& to, const shunt::Message& message) {
            shunt::forward(to, message);
        };
        bindings_.push_back(plan_.stages[stage].inlet == Inlet::binding ? shunt::bind<Heavy>(inlet, worker)
                                                                        : shunt::bind_transformed(inlet, worker, pass));
    }

    void add_stage(unsigned stage, const shunt::Coop& common) {
        if (plan_.stages[stage].is_supervised) {
            const auto restart = shunt::RestartOptions().max_restarts(plan_.items).backoff(50us).max_backoff(brief);
            shunt::supervise(
                env_, [this, stage](shunt::Coop& draft) { fill(draft, stage); }, restart,
                shunt::CoopOptions().parent(root_));
        } else if (plan_.stages[stage].has_own_coop) {
            const shunt::Coop coop = root_.child();
            fill(coop, stage);
            coop.start();
        } else {
            fill(common, stage);
        }
    }

    // What goes on beside the stages.

    /// These loops have no end of their own: the stop has to cut them.
    void add_noise(const NoisePlan& noise) {
        const shunt::Coop coop = root_.child(dispatchers_[noise.dispatcher]);
        const shunt::Agent first = coop.agent(), second = noise.kind == Noise::ping_pong ? coop.agent() : first;
        const auto beat = [&beats = beats_.emplace_back(0), noise](const shunt::Mbox& next) {
            return [&beats, next, sends = noise.kind != Noise::periodic](const Beat& /*beat*/) {
                ++beats;
                if (sends) {
                    shunt::send<Beat>(next);
                }
            };
        };
        (noise.kind == Noise::flood ? first.thread_safe() : shunt::Subscriber(first)).on(beat(second));
        if (noise.kind == Noise::ping_pong) {
            second.on(beat(first));
        }
        coop.start();
        if (noise.kind == Noise::periodic) {
            timers_.push_back(shunt::start_periodic<Beat>(first, 0us, 100us));
        }
        for (unsigned count = noise.kind == Noise::flood ? 200 : 1; count > 0; --count) {
            shunt::send<Beat>(first);
        }
    }

    template <class Call>
    void expect_timeout(const char* what, Status expected, const Call& call) const {
        const auto began = Clock::now();
        const Status status = call();
        const auto waited = Clock::now() - began;
        require(waited < timeout_margin, "no call waits past its timeout", what);
        require(is_stopping_ || (status == expected && waited >= brief), "a wait lasts its time, and says so",
                std::string(what) + ": " + shunt::to_string(status));
    }

    /// Makes calls that can only time out, and has a timer fire, until the stop.
    void time_out() {
        shunt::Message message;
        while (!is_stopping_) {
            expect_timeout("receive", Status::timeout, [&] { return empty_.try_receive(message, brief); });
            expect_timeout("send", Status::full, [&] { return shunt::try_send(full_, 0); });
            expect_timeout("coop", Status::timeout, [&] { return root_.try_wait(brief); });
            expect_timeout("ask", Status::timeout, [&] { return shunt::try_ask(unread_, brief, 0, message); });
            expect_timeout("timer", Status::ok, [&] {
                const Status status = shunt::try_send_with(empty_, shunt::SendOptions().delay(brief), 0);
                while (!is_stopping_ && empty_.try_receive(message, brief) == Status::timeout) {
                }
                return status;
            });
            ++timeout_rounds_;
        }
    }

    static shunt::Mchain full_chain(const shunt::EnvironmentRef& env) {
        shunt::Mchain chain(env, shunt::Limit(1).wait(brief));
        shunt::send(chain, 0);
        return chain;
    }

    const Plan plan_;
    std::vector<Item> items_ = std::vector<Item>(plan_.items);
    std::vector<std::atomic<bool>> has_failed_ = std::vector<std::atomic<bool>>(plan_.stages.size());
    std::deque<std::atomic<unsigned>> beats_;
    std::atomic<unsigned> offered_{0}, timeout_rounds_{0}, ended_{0};
    std::atomic<std::uint64_t> handled_{0};
    std::atomic<bool> is_stopping_{false}, has_finished_{false};

    const shunt::Environment env_;
    const shunt::Coop root_{env_};
    const shunt::Mchain empty_{env_}, unread_{env_}, full_ = full_chain(env_);
    std::vector<shunt::Dispatcher> dispatchers_;
    std::vector<shunt::Mbox> inlets_ = std::vector<shunt::Mbox>(plan_.stages.size());
    std::vector<shunt::Mchain> chains_;
    std::vector<shunt::Binding> bindings_;
    std::vector<shunt::Timer> timers_;
};

} // namespace

std::uint64_t run_pipeline(std::uint64_t seed) {
    Dice::state = seed;
    Dice::state = Dice::next();
    return Pipeline().run();
}
