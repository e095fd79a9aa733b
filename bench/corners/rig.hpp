// The setting of most corners: one agent that is not started yet, and a count of what it handles.

#ifndef SHUNT_BENCH_CORNERS_RIG_HPP
#define SHUNT_BENCH_CORNERS_RIG_HPP

#include "../scenarios.hpp"
#include "catalog.hpp"

#include <future>

namespace bench {

struct Rig {
    explicit Rig(const Placement& place = on_one_thread);

    /// A handler that counts each Word.
    auto counter() {
        return [this](const Word& word) { tally.add(word.value); };
    }
    /// The same, for handlers that may overlap.
    auto concurrent_counter() {
        return [this](const Word& /*word*/) { tally.add_concurrently(); };
    }

    /// Starts the coop, and times `put(index)` on this thread until `messages` have been counted.
    template <class Put>
    Figure flood(Count messages, const Put& put) {
        coop.start();
        const Figure figure = time_paced(tally, messages, put);
        finish(messages);
        return figure;
    }
    /// Floods one mbox with Words.
    Figure flood_to(const shunt::Mbox& to, Count messages);
    /// Floods these mboxes in turn.
    Figure flood_each(const std::vector<shunt::Mbox>& targets, Count messages);

    /// Starts the coop, and keeps the agent busy in a handler until the promise is destroyed.
    [[nodiscard]] std::promise<void> start_held();
    /// Shuts down, and checks the count.
    void finish(Count expected) const;

    Tally tally;
    const shunt::Environment env;
    const shunt::Coop coop;
    const shunt::Agent agent;
};

inline Rig::Rig(const Placement& place) : coop(env, place(env)), agent(coop.agent()) {}

inline Figure Rig::flood_to(const shunt::Mbox& to, Count messages) {
    return flood(messages, [&](Count) { shunt::send(to, Word{1}); });
}

inline Figure Rig::flood_each(const std::vector<shunt::Mbox>& targets, Count messages) {
    std::size_t next = 0;
    return flood(messages, [&](Count) {
        shunt::send(targets[next], Word{1});
        next = next + 1 < targets.size() ? next + 1 : 0;
    });
}

inline std::promise<void> Rig::start_held() {
    struct Hold {};
    std::promise<void> hold;
    const auto entered = std::make_shared<Tally>();
    agent.on([entered, released = hold.get_future()](const Hold&) {
        entered->add();
        released.wait();
    });
    coop.start();
    shunt::send<Hold>(agent);
    entered->await(1);
    return hold;
}

inline void Rig::finish(Count expected) const {
    env.shutdown();
    expect(tally.total() == expected, "every message once");
}

/// `count` things that `make(index)` returns.
template <class Make>
auto several(Count count, const Make& make) {
    std::vector<decltype(make(count))> made;
    made.reserve(count);
    for (Count index = 0; index < count; ++index) {
        made.push_back(make(index));
    }
    return made;
}

} // namespace bench

#endif
