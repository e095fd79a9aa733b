// Corners of size: coops and their trees, processors, and memory.

#include "../queues.hpp"
#include "rig.hpp"

#include <unistd.h>

#ifdef __linux__
#include <sched.h>
#endif

namespace bench {
namespace {

using namespace std::chrono_literals;

/// Builds `root` and the coops that `grow(root, add)` puts under it, ends the root, and waits. `add(parent)` starts a
/// child with one agent.
template <class Grow>
Figure time_family(Count coops, Count operations, const Grow& grow) {
    Rig rig(on_thread_pool);
    const shunt::Dispatcher workers = on_thread_pool(rig.env);
    const auto options = shunt::AgentOptions().on_finish([&rig] { rig.tally.add_concurrently(); });
    const auto add = [&](const shunt::Coop& parent) {
        shunt::Coop child = parent.child(workers);
        child.agent(options);
        child.start();
        return child;
    };
    rig.coop.start();
    Count ended = 0;
    return time_rounds(coops, operations, [&] {
        const shunt::Coop root = add(rig.coop);
        grow(root, add);
        root.deregister();
        root.wait();
        expect(rig.tally.total() == (ended += coops), "every agent to have finished");
    });
}

Figure deep_tree(Count depth, Count operations) {
    return time_family(depth, operations, [depth](shunt::Coop tip, const auto& add) {
        for (Count level = 1; level < depth; ++level) {
            tip = add(tip);
        }
    });
}

Figure wide_tree(Count width, Count operations) {
    return time_family(width, operations, [width](const shunt::Coop& root, const auto& add) {
        for (Count child = 1; child < width; ++child) {
            add(root);
        }
    });
}

/// An agent that starts ten like it in a child coop, and reports the sum of the numbers on its leaves.
class Branch {
public:
    Branch(const shunt::Agent& self, const shunt::Dispatcher& workers, shunt::Mbox parent, Count first, Count leaves)
        : workers_(workers), parent_(std::move(parent)), first_(first), leaves_(leaves) {
        self.on<&Branch::on_sum>(this);
    }

    void on_start() const {
        if (leaves_ == 1) {
            return shunt::send<Word>(parent_, first_);
        }
        const shunt::Agent self = shunt::Agent::current();
        const shunt::Coop children = self.coop().child(workers_);
        for (Count child = 0; child < fan_out; ++child) {
            children.make<Branch>(workers_, self, first_ + child * leaves_ / fan_out, leaves_ / fan_out);
        }
        children.start();
    }

private:
    static constexpr Count fan_out = 10;

    void on_sum(const Word& part) {
        sum_ += part.value;
        if (++reports_ == fan_out) {
            shunt::send<Word>(parent_, sum_);
        }
    }

    const shunt::Dispatcher& workers_;
    shunt::Mbox parent_;
    Count first_, leaves_, sum_ = 0, reports_ = 0;
};

Figure tree_of_tens(Count leaves, Count operations) {
    const shunt::Environment env;
    const shunt::Dispatcher workers = on_thread_pool(env);
    const shunt::Mchain result(env);
    return time_rounds(leaves, operations, [&] {
        const shunt::Coop root(env, workers);
        root.make<Branch>(workers, result, 1, leaves);
        root.start();
        expect(result.receive<Word>().value().value == sum_to(leaves), "the sum of all leaves");
        root.deregister();
        root.wait();
    });
}

Figure environments(Count count) {
    return time_rounds(1, count, [] {
        Rig rig;
        rig.flood_to(rig.agent.on(rig.counter()), 1);
    });
}

/// Pairs of agents play ping-pong, each pair on its own thread of one environment. The figure is for a hop of one pair,
/// so it stays level as long as pairs share nothing and have a processor each.
Figure independent_pairs(Count pairs, Count hops) {
    const Ring ring{2, 1, hops};
    Debt debt(pairs * ring.checksum());
    const shunt::Environment env;
    const auto servers = several(pairs, [&](Count) { return start_ring(env, on_one_thread, ring, debt).front(); });
    const Stopwatch watch;
    for (const shunt::Mbox& server : servers) {
        shunt::send<Word>(server, hops);
    }
    env.wait();
    debt.expect_settled();
    return watch.per(hops);
}

#ifdef __linux__

/// The shape of Queue in queues.hpp, so that an mchain runs exactly what the locked queue does.
template <class T>
class ChainQueue {
public:
    explicit ChainQueue(Count capacity)
        : chain_(capacity == 0 ? shunt::Mchain(env_) : blocking_chain(env_, capacity)) {}
    void push(const T& item) const { shunt::send<Word>(chain_, item.value); }
    [[nodiscard]] T pop() const { return {chain_.receive<Word>().value().value}; }

private:
    shunt::Environment env_;
    shunt::Mchain chain_;
};

void add_one_core(Catalog& catalog) {
    const auto add = [&](const std::string& name, Figure (*run)(Count)) {
        catalog.add("one_core/" + name, [run](Count operations) {
            cpu_set_t only;
            CPU_ZERO(&only);
            CPU_SET(sched_getcpu(), &only);
            expect(sched_setaffinity(0, sizeof only, &only) == 0, "to be pinned");
            return run(operations);
        });
    };
    add("pingpong/mutex", queue_pingpong<LockedQueue>);
    add("pingpong/chains", queue_pingpong<ChainQueue>);
    add("pingpong/agents", [](Count hops) { return time_ring(on_own_threads, {2, 1, hops}); });
    add("stream/mutex", [](Count n) { return queue_stream<LockedQueue>({1, 1, n, 1'024}); });
    add("stream/chain", [](Count n) { return queue_stream<ChainQueue>({1, 1, n, 1'024}); });
    add("tight/mutex", [](Count n) { return queue_stream<LockedQueue>({40, 1, rounds_of(40, n), 10}); });
    add("tight/chain", [](Count n) { return queue_stream<ChainQueue>({40, 1, rounds_of(40, n), 10}); });
    add("busy_ring", [](Count hops) { return time_ring(on_thread_pool, {1'000, 100, rounds_of(100, hops)}); });
    add("fan_in", [](Count n) {
        return time_fan_in<Word>(on_one_thread, Handler::exclusive, {4, 1, rounds_of(4, n), 0});
    });
}

double resident_bytes() {
    std::FILE* const file = std::fopen("/proc/self/statm", "r");
    std::array<char, 128> line{};
    expect(file != nullptr && std::fgets(line.data(), line.size(), file) != nullptr, "to read /proc/self/statm");
    std::fclose(file);
    return std::strtod(std::strchr(line.data(), ' '), nullptr) * static_cast<double>(sysconf(_SC_PAGESIZE));
}

/// Builds a backlog of `count` things in a running environment, calls `at_peak()`, and gets rid of them.
using Burst = void (*)(Rig& rig, Count count, const std::function<void()>& at_peak);

template <class Message>
void mailbox_burst(Rig& rig, Count count, const std::function<void()>& at_peak) {
    rig.agent.on([&rig](const Message& message) { rig.tally.add(message.value); });
    {
        const auto hold = rig.start_held();
        time_rounds(1, count, [&] { shunt::send(rig.agent, Message{1}); });
        at_peak();
    }
    rig.tally.await(count);
}

void chain_burst(Rig& rig, Count count, const std::function<void()>& at_peak) {
    const shunt::Mchain& chain = rig.coop.own<shunt::Mchain>(rig.env);
    time_rounds(1, count, [&] { shunt::send(chain, Word{1}); });
    at_peak();
    shunt::receive(chain, shunt::Until().no_wait(), rig.counter());
}

void timer_burst(Rig& rig, Count count, const std::function<void()>& at_peak) {
    const auto timers =
        several(count, [&](Count index) { return shunt::start_timer<Word>(rig.agent, distant_delay(index), index); });
    at_peak();
    for (const shunt::Timer& timer : timers) {
        rig.tally.add(timer.is_active() ? 1 : 0);
    }
}

void agent_burst(Rig& rig, Count count, const std::function<void()>& at_peak) {
    const shunt::Coop crowd(rig.env);
    time_rounds(1, count, [&] { shunt::send(crowd.agent().on(rig.counter()), Word{1}); });
    crowd.start();
    rig.tally.await(count);
    at_peak();
    crowd.deregister();
    crowd.wait();
}

enum class Moment { peak, afterwards };

/// Resident memory for each thing in a burst.
Figure burst_memory(Burst burst, Moment moment, Count count) {
    Rig rig;
    const double before = resident_bytes();
    double resident = 0;
    burst(rig, count, [&] { resident = resident_bytes(); });
    if (moment != Moment::peak) {
        std::this_thread::sleep_for(500ms); // Memory goes back once the burst has been over for a while.
        resident = resident_bytes();
    }
    rig.finish(count);
    return {(resident - before) / static_cast<double>(count), "bytes/op"};
}

void add_burst(Catalog& catalog, const std::string& name, Burst burst) {
    const auto add = [&](const std::string& when, Moment moment, const std::vector<Count>& sizes) {
        catalog.sweep("memory/" + name + when, sizes,
                      [=](Count count, Count) { return burst_memory(burst, moment, count); });
    };
    add("/peak", Moment::peak, {20'000, 200'000});
    add("/afterwards", Moment::afterwards, {200'000});
}

#endif

} // namespace

void add_scale_corners(Catalog& catalog) {
    catalog.add("environment", environments);
    catalog.sweep("coops/size", tenfold(1, 100'000),
                  [](Count agents, Count n) { return time_spawn(rounds_of(agents, n) * agents, agents); });
    catalog.sweep("coops/depth", tenfold(1, 10'000), deep_tree);
    catalog.sweep("coops/width", tenfold(10, 100'000), wide_tree);
    catalog.sweep("coops/tree_of_tens", tenfold(1'000, 1'000'000), tree_of_tens);
    catalog.sweep("pairs", {1, 2}, independent_pairs);
    catalog.sweep("memory/tree_of_tens/peak", tenfold(10'000, 1'000'000), [](Count leaves, Count) {
        const double before = peak_memory_bytes();
        tree_of_tens(leaves, 1);
        return Figure{(peak_memory_bytes() - before) / static_cast<double>(leaves), "bytes/op"};
    });
#ifdef __linux__
    add_burst(catalog, "mailbox", mailbox_burst<Word>);
    add_burst(catalog, "mailbox_256_bytes", mailbox_burst<Padded<256>>);
    add_burst(catalog, "chain", chain_burst);
    add_burst(catalog, "timers", timer_burst);
    add_burst(catalog, "agents", agent_burst);
    add_one_core(catalog);
#endif
}

} // namespace bench
