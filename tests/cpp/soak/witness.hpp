// The payloads and user data of a random program. Each notices when the library breaks a promise about it.

#ifndef SHUNT_TESTS_SOAK_WITNESS_HPP
#define SHUNT_TESTS_SOAK_WITNESS_HPP

#include "dice.hpp"
#include "program.hpp"

#include <shunt.h>

#include <atomic>
#include <mutex>
#include <thread>
#include <vector>

inline void expect(bool holds, const char* promise) {
    if (!holds) {
        broken(promise);
    }
}

/// Any outcome of a race is fine, but no call of the program is wrong. Returns whether it succeeded.
inline bool attempt(shunt_status status) {
    if (status == SHUNT_INVALID || status == SHUNT_TOO_LARGE || status == SHUNT_NO_RESOURCES ||
        status >= SHUNT_FORKED) {
        char text[512];
        shunt_last_error(text, sizeof text);
        broken("a correct call is not an error", text);
    }
    return status == SHUNT_OK;
}

/// Things that must each be destroyed once. Every one has a random token, so a leak cannot hide a double free.
class Balance {
public:
    std::uint64_t open() {
        const std::uint64_t token = Dice::next() | 1U;
        sum_.fetch_add(token, std::memory_order_relaxed);
        live_.fetch_add(1, std::memory_order_relaxed);
        return token;
    }
    void close(std::uint64_t token) {
        sum_.fetch_sub(token, std::memory_order_relaxed);
        expect(live_.fetch_sub(1, std::memory_order_relaxed) > 0, "a destructor runs once");
    }
    std::int64_t live() const { return live_; }
    bool is_settled() const { return live_ == 0 && sum_ == 0; }

private:
    // Relaxed, so that counting orders nothing, and hides no race from ThreadSanitizer.
    std::atomic<std::uint64_t> sum_{0};
    std::atomic<std::int64_t> live_{0};
};

struct Stage;

/// Who sends, and how much it has sent. The order of sender 0 is not promised.
struct Stamp {
    std::uint32_t sender = 0;
    std::uint32_t number = 0;
};

/// The start of every payload.
struct Note {
    Stage* world;
    std::uint64_t token;
    Stamp stamp;
    /// How often a handler, a reader or the dead-letter hook has seen it.
    mutable std::uint32_t sightings;
    /// How many more messages it may lead to, one after another.
    std::uint8_t offspring;
    /// A timer may be cancelled or stopped before it delivers anything.
    bool is_timed;
    /// The stamp is that of a message which led to this one. So its sender's earlier sends had returned by then.
    bool is_effect = false;

    static const Note& sight(const void* payload) {
        const Note& note = *static_cast<const Note*>(payload);
        expect(note.token != 0, "a payload is alive while it is shown");
        __atomic_fetch_add(&note.sightings, 1, __ATOMIC_RELAXED);
        return note;
    }
};

/// What the agents of a coop share.
struct Team {
    std::atomic<bool> has_ended{false};
    bool has_key = false;
    /// An earlier life had a key, so the backlog that it left may be out of order.
    bool follows_key = false;
    /// Borrowed: they live until the coop ends. Messages between these take the paths that stay on one thread.
    std::vector<shunt_mbox*> members;
};

/// An agent's own data. The plain fields also show ThreadSanitizer any overlap that the counts miss.
struct Cell {
    std::shared_ptr<Team> team;
    shunt_agent* agent = nullptr;
    shunt_state states[3] = {};
    /// Its dispatcher may discard its finish.
    bool is_neglected = false;
    /// It starts out with only exclusive handlers on its direct mbox, as the fastest paths need.
    bool is_plain = false;
    /// A message may take the place of an earlier one, and so pass others.
    bool has_key = false;
    bool has_started = false;
    bool has_finished = false;
    Stamp own;
    /// The latest stamps that its exclusive handlers have seen. Senders that share a place push each other out.
    Stamp latest[32];
    std::atomic<int> readers{0};
    std::atomic<int> writers{0};

    template <class F>
    void enter(bool exclusive, F work) {
        std::atomic<int>& inside = exclusive ? writers : readers;
        inside.fetch_add(1, std::memory_order_relaxed);
        const auto check = [&] {
            const int writing = writers.load(std::memory_order_relaxed);
            expect(exclusive ? writing == 1 && readers.load(std::memory_order_relaxed) == 0 : writing == 0,
                   "an exclusive handler runs alone");
            expect(!team->has_ended.load(std::memory_order_relaxed), "no callback runs after its coop has ended");
        };
        check();
        expect(!has_finished, "finish is last");
        work();
        check();
        inside.fetch_sub(1, std::memory_order_relaxed);
    }

    /// One send may arrive twice, through a topic and a binding.
    void check_order(const Note& note, bool exclusive) {
        Stamp& last = latest[note.stamp.sender % 32];
        const bool is_behind = note.stamp.sender == last.sender && note.stamp.number < last.number;
        expect(!is_behind || note.stamp.sender == 0 || note.is_effect || has_key || team->follows_key,
               "messages are handled in the order of their sends");
        if (exclusive && !is_behind) {
            last = note.stamp;
        }
    }
};

/// The user data of any callback.
struct User {
    Stage& world;
    Balance& balance;
    std::shared_ptr<Cell> cell;
    bool is_exclusive = true;
    /// A retained value and an mchain's message are ordered only from when they enter the mailbox.
    bool is_ordered = true;
    /// For a factory: whether any life that it made had a key.
    bool had_key = false;
    std::uint64_t token = balance.open();

    static User& of(void* user) {
        expect(static_cast<User*>(user)->token != 0, "user data outlives its callbacks");
        return *static_cast<User*>(user);
    }

    static void destroy(void* data) {
        User& user = of(data);
        Balance& balance = user.balance;
        const std::uint64_t token = user.token;
        user.token = 0;
        delete &user;
        balance.close(token);
    }
};

/// Handles that any thread may use or replace. No call of the library is made under the lock.
template <class T, unsigned size>
class Shelf {
public:
    /// May be empty.
    std::shared_ptr<T> pick() {
        const std::lock_guard lock(mutex_);
        return places_[below(size)];
    }

    /// Returns what it displaces.
    std::shared_ptr<T> put(std::shared_ptr<T> handle, unsigned place = below(size)) {
        const std::lock_guard lock(mutex_);
        places_[place].swap(handle);
        return handle;
    }

    void clear() {
        for (unsigned place = 0; place < size; ++place) {
            put(nullptr, place);
        }
    }

private:
    std::mutex mutex_;
    std::shared_ptr<T> places_[size];
};

#endif
