// The environment of a random program, the handles that its threads share, and what its callbacks do.

#ifndef SHUNT_TESTS_SOAK_STAGE_HPP
#define SHUNT_TESTS_SOAK_STAGE_HPP

#include "witness.hpp"

#include <chrono>
#include <cstring>
#include <string>
#include <utility>

inline constexpr unsigned type_count = 3;
inline constexpr std::size_t sizes[type_count] = {sizeof(Note), 96, 640};
inline constexpr std::uint64_t microsecond = 1000;
/// Past this many payloads the drivers only read, so that memory is bounded however slow the handlers are.
inline constexpr std::int64_t most_payloads = 4000;

inline thread_local bool is_driver = false;
/// How many random steps enclose this one.
inline thread_local unsigned depth = 0;
inline std::atomic<std::uint64_t> streams{0};
inline std::atomic<std::uint32_t> senders{0};

/// Gives each of the library's threads random numbers of its own.
inline void seed_this_thread() {
    if (Dice::state == 0) {
        Dice::state = ++streams << 40U;
    }
}

template <class T>
T zeroed() {
    T options{};
    options.struct_size = sizeof options;
    return options;
}

/// Calls a constructor whose last parameter is the handle, which is empty if a race is lost.
template <class T, class Create, class... Args>
std::shared_ptr<T> make(void (*release)(T*), Create create, Args... args) {
    T* handle = nullptr;
    return attempt(create(args..., &handle)) ? std::shared_ptr<T>(handle, release) : nullptr;
}

using Mbox = std::shared_ptr<shunt_mbox>;

inline Mbox retained(shunt_mbox* mbox) { return {shunt_mbox_retain(mbox), shunt_mbox_release}; }

struct Stage {
    const bool mortal;
    Balance payloads;
    Balance users;
    Balance hooks;
    std::atomic<std::uint64_t> handled{0};
    std::atomic<std::uint64_t> dead_letters{0};
    std::atomic<bool> is_resting{true};
    std::atomic<bool> is_stopping{false};
    const shunt_type* types[type_count] = {};
    std::shared_ptr<shunt_env> env;
    std::shared_ptr<shunt_dispatcher> host;
    shunt_stop_guard* guard = nullptr;
    Shelf<shunt_dispatcher, 6> dispatchers;
    Shelf<shunt_coop, 8> coops;
    Shelf<shunt_mbox, 8> agents;
    Shelf<shunt_mbox, 4> topics;
    Shelf<shunt_mchain, 3> chains;
    Shelf<shunt_timer, 4> timers;
    Shelf<shunt_binding, 2> bindings;

    explicit Stage(bool may_stop) : mortal(may_stop) {
        for (unsigned index = 0; index < type_count; ++index) {
            const std::string name = "soak.note" + std::to_string(index);
            attempt(shunt_type_register(name.c_str(), sizes[index], alignof(Note),
                                        index < 2 ? SHUNT_TYPE_RELOCATABLE : 0, destroy_note, &types[index]));
        }
        env = make(shunt_env_release, shunt_env_create, nullptr);
        host = make(shunt_dispatcher_release, shunt_dispatcher_create_host, env.get(), nullptr);
        attempt(shunt_env_on_dead_letter(env.get(), on_dead_letter, new User{*this, hooks, {}}, User::destroy));
        attempt(shunt_env_on_failure(env.get(), on_failure, new User{*this, hooks, {}}, User::destroy));
        const auto on_stop = [](void* user) {
            Stage& world = User::of(user).world;
            world.is_stopping = true;
            shunt_stop_guard_release(world.guard);
            return SHUNT_OK;
        };
        attempt(shunt_stop_guard_create(env.get(), "", on_stop, new User{*this, hooks, {}}, User::destroy, &guard));
    }

    virtual ~Stage() = default;

    /// Does one random thing.
    virtual void step(Stamp& stamp) = 0;

    User* user(std::shared_ptr<Cell> cell = {}) { return new User{*this, users, std::move(cell)}; }
    const shunt_type* any_type() { return types[below(type_count)]; }
    void count_handled() { handled.fetch_add(1, std::memory_order_relaxed); }

    Mbox any_chain() {
        const auto chain = chains.pick();
        return chain ? retained(shunt_mchain_mbox(chain.get())) : nullptr;
    }
    Mbox any_queue() { return one_in(5) ? any_chain() : agents.pick(); }
    Mbox any_mbox() { return one_in(3) ? topics.pick() : any_queue(); }

    static void destroy_note(void* payload) {
        Note& note = *static_cast<Note*>(payload);
        Stage& world = *note.world;
        // The hook goes with the environment, and only a driver can drop a message after that.
        expect(note.sightings != 0 || note.is_timed || (is_driver && world.is_stopping),
               "what is accepted is handled, or shown as a dead letter");
        world.meddle(20000);
        world.payloads.close(std::exchange(note.token, 0));
    }

    static shunt_status on_dead_letter(void* user, const shunt_event* event) {
        Stage& world = User::of(user).world;
        if (shunt_type_size(event->type) >= sizeof(Note)) {
            Note::sight(shunt_message_payload(event->message));
        }
        world.dead_letters.fetch_add(1, std::memory_order_relaxed);
        world.meddle(20000);
        return SHUNT_OK;
    }

    static shunt_status on_failure(void* /*user*/, const shunt_event* event) {
        for (const char* planned : {"planned", "discarded the agent's start", "the factory"}) {
            if (std::strstr(event->detail, planned) != nullptr) {
                return SHUNT_OK;
            }
        }
        broken("only planned failures happen", event->detail);
    }

    static shunt_status perhaps_fail(unsigned odds) { return one_in(odds) ? shunt_fail("planned") : SHUNT_OK; }

    static shunt_status on_anything(void* user) {
        User::of(user).world.meddle(200);
        return SHUNT_OK;
    }

    static shunt_status filter(void* user, const void* payload, bool* pass) {
        User::of(user).world.meddle(20000);
        *pass = static_cast<const Note*>(payload)->token % 8 != 1;
        return perhaps_fail(20000);
    }

    static shunt_status on_start(void* data) {
        seed_this_thread();
        Cell& cell = *User::of(data).cell;
        cell.enter(true, [&] {
            expect(!std::exchange(cell.has_started, true), "start runs once");
            User::of(data).world.meddle(20);
        });
        return perhaps_fail(100);
    }

    static shunt_status on_finish(void* data) {
        Cell& cell = *User::of(data).cell;
        cell.enter(true, [&] {
            expect(cell.has_started, "start is first");
            cell.has_finished = true;
            User::of(data).world.meddle(20);
        });
        return perhaps_fail(100);
    }

    static void destroy_agent(void* data) {
        const Cell& cell = *User::of(data).cell;
        expect(cell.has_finished == cell.has_started || cell.is_neglected, "an agent that starts also finishes");
        expect(cell.readers == 0 && cell.writers == 0, "an agent's data outlives its handlers");
        User::destroy(data);
    }

    static shunt_status on_message(void* data, const void* payload, shunt_message* message) {
        seed_this_thread();
        // The subscription lives until this returns, even if it is dropped meanwhile.
        const User& user = User::of(data);
        Cell& cell = *user.cell;
        user.world.count_handled();
        cell.enter(user.is_exclusive, [&] {
            const Note& note = Note::sight(payload);
            expect(cell.has_started, "start is first");
            expect(shunt_agent_current() == cell.agent, "a handler knows its agent");
            if (user.is_ordered) {
                cell.check_order(note, user.is_exclusive);
            }
            user.world.react(user, note.stamp, note.offspring, message);
        });
        User::of(data);
        return perhaps_fail(5000);
    }

    static shunt_status on_reply(void* data, shunt_status outcome, const void* payload, shunt_message* /*reply*/) {
        const User& user = User::of(data);
        user.cell->enter(true, [&] {
            if (attempt(outcome)) {
                user.world.count_handled();
                Note::sight(payload);
            }
        });
        return SHUNT_OK;
    }

    void react(const User& user, Stamp cause, unsigned offspring, shunt_message* message) {
        Cell& cell = *user.cell;
        const unsigned dice = below(4000);
        if (dice < 900 && offspring > 0 && payloads.live() < 2 * most_payloads) {
            const auto& members = cell.team->members;
            const Mbox to = one_in(2) ? any_mbox() : retained(members[below(static_cast<unsigned>(members.size()))]);
            const bool is_effect = !user.is_exclusive || one_in(2);
            send(to, is_effect ? cause : cell.own, 1 + dice % 2, offspring - 1, is_effect);
        } else if (dice < 920 && offspring > 0 && !shunt_message_is_shared(message)) {
            auto* note = static_cast<Note*>(shunt_message_payload_mut(message));
            note->stamp = {};
            --note->offspring;
            if (const Mbox to = any_queue()) {
                attempt(shunt_message_send(to.get(), message, nullptr));
            }
        } else if (dice == 920) {
            attempt(shunt_agent_sleep(cell.agent, below(300) * microsecond));
        } else if (dice == 921 && one_in(10)) {
            // Blocks where the library cannot see it.
            std::this_thread::sleep_for(std::chrono::milliseconds(2));
        } else if (dice > 3970 && user.is_exclusive) {
            change(user.cell);
        } else if (dice > 3500 && shunt_message_type(message) == types[2]) {
            // Most messages are no requests, and refuse this.
            const auto reply = timed_message();
            shunt_message_reply(message, reply.get());
        }
        meddle(2000);
    }

    /// Takes a random step from inside a callback, now and then.
    void meddle(unsigned odds) {
        seed_this_thread();
        if (one_in(odds) && depth < 3 && !is_resting) {
            Stamp unordered;
            step(unordered);
        }
    }

    struct Bytes {
        Note note;
        char rest[sizes[type_count - 1] - sizeof(Note)];
    };

    void send(const Mbox& to, Stamp& stamp, unsigned count, unsigned offspring, bool is_effect = false) {
        auto options = zeroed<shunt_send_options>();
        options.delay_ns = one_in(40) ? below(500) * microsecond + 1 : 0;
        options.max_age_ns = one_in(20) ? 100 * microsecond : 0;
        options.flags = one_in(2) ? SHUNT_SEND_NO_WAIT : 0;
        Bytes bytes{};
        for (unsigned sent = 0; to && sent < count; ++sent) {
            const bool is_timed = options.delay_ns != 0;
            const unsigned type = one_in(2) ? 0 : below(type_count);
            stamp.number += is_effect ? 0 : 1;
            bytes.note = {this,     payloads.open(), is_timed ? Stamp{} : stamp, 0, std::uint8_t(offspring),
                          is_timed, is_effect};
            if (!attempt(shunt_send_with(to.get(), types[type], &bytes, sizes[type], &options))) {
                return payloads.close(bytes.note.token);
            }
        }
    }

    void send_batch(const Mbox& to, Stamp& stamp) {
        Note notes[16];
        for (Note& note : notes) {
            ++stamp.number;
            note = {this, payloads.open(), stamp, 0, 0, false};
        }
        std::size_t sent = 0;
        attempt(to ? shunt_send_batch(to.get(), types[0], notes, sizeof(Note), std::size(notes), &sent) : SHUNT_OK);
        for (; sent < std::size(notes); ++sent) {
            payloads.close(notes[sent].token);
        }
    }

    /// For a timer, a select, a request or a reply, any of which may come to nothing.
    std::shared_ptr<shunt_message> timed_message() {
        const Bytes bytes{{this, payloads.open(), {}, 0, 1, true}, {}};
        return make(shunt_message_release, shunt_message_create, types[2], &bytes, sizes[2]);
    }

    void subscribe(const std::shared_ptr<Cell>& cell, const Mbox& from, const shunt_type* type, bool is_ordered) {
        User* const data = user(cell);
        data->is_exclusive = (cell->is_plain && !cell->has_started) || !one_in(3);
        data->is_ordered = is_ordered;
        auto subscription = zeroed<shunt_subscription>();
        subscription.from = from.get();
        subscription.type = type;
        subscription.state = cell->is_plain || one_in(8) ? cell->states[below(3)] : SHUNT_STATE_ANY;
        subscription.flags = data->is_exclusive ? 0 : SHUNT_HANDLER_THREAD_SAFE;
        subscription.handler = on_message;
        subscription.user = data;
        subscription.destroy = User::destroy;
        attempt(shunt_agent_subscribe(cell->agent, &subscription));
    }

    static bool is_retained(const Mbox& topic) { return topic && std::strcmp(shunt_mbox_name(topic.get()), "2") == 0; }

    /// For an agent's exclusive handlers.
    void change(const std::shared_ptr<Cell>& cell) {
        const Mbox topic = topics.pick();
        const Mbox chain = any_chain();
        switch (below(8)) {
        case 0:
            return subscribe(cell, chain, any_type(), !chain);
        case 1:
        case 2:
            return subscribe(cell, topic, any_type(), !is_retained(topic));
        case 3:
            attempt(shunt_agent_unsubscribe(cell->agent, topic.get(), any_type(), SHUNT_STATE_ALL));
            return;
        case 4:
            attempt(shunt_agent_filter(cell->agent, topic.get(), any_type(), filter, user(), User::destroy));
            return;
        case 5:
            if (const Mbox to = any_queue()) {
                attempt(shunt_agent_ask(cell->agent, to.get(), timed_message().get(), 500 * microsecond, on_reply,
                                        user(cell), User::destroy));
            }
            return;
        default:
            attempt(shunt_state_switch(cell->agent, cell->states[below(3)]));
        }
    }
};

#endif
