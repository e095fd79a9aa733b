// Agents that come and go, each in a coop of its own. Each figure is for one agent's whole life.

#include "program.hpp"

#include <memory>
#include <utility>

namespace bench {
namespace {

struct Compute {
    Count rank;
};
struct Result {
    Count value;
};

constexpr Count fibonacci(Count rank) {
    Count before = 0, current = 1;
    for (Count step = 1; step < rank; ++step) {
        const Count next = before + current;
        before = current;
        current = next;
    }
    return current;
}

/// Starts an agent that sends the Fibonacci number of `rank` to `parent`, with the help of two more, and ends.
void start_fibonacci(PoolRig& rig, const runtime::Mbox& parent, Count rank) {
    runtime::Coop coop(rig.env, rig.pool);
    const runtime::Agent self = coop.agent();
    const auto finish = [self, parent](Count value) {
        runtime::send(parent, Result{value});
        self.coop().deregister();
    };
    self.on([&rig, self, finish](const Compute& task) {
        if (task.rank > 2) {
            start_fibonacci(rig, self.mbox(), task.rank - 1);
            start_fibonacci(rig, self.mbox(), task.rank - 2);
        } else {
            finish(1);
        }
    });
    // On the heap, because SObjectizer calls a copy of the handler.
    self.on([finish, earlier = std::make_shared<Count>(0)](const Result& part) {
        if (const Count other = std::exchange(*earlier, part.value); other != 0) {
            finish(other + part.value);
        }
    });
    const runtime::Mbox inbox = self.mbox();
    coop.start();
    runtime::send(inbox, Compute{rank});
}

Figure fib_tree(const Sizes& sizes) {
    const Count rank = sizes.at("rank");
    Count total = 0;
    PoolRig rig(sizes);
    const runtime::Agent root = rig.coop.agent();
    root.on([&](const Result& result) {
        total = result.value;
        rig.env.stop();
    });
    const Figure figure =
        rig.time(2 * fibonacci(rank) - 1, [&, top = root.mbox()] { start_fibonacci(rig, top, rank); });
    expect(total == fibonacci(rank), "the Fibonacci number");
    return figure;
}

/// A plain thread opens `total` connections, which all subscribe to one broadcast mbox, and keeps `open` of them.
Figure connections(const Sizes& sizes) {
    struct HangUp {
        Count number;
    };
    const Count total = sizes.at("total"), open = sizes.at("open");
    Debt debt(sum_to(total));
    PoolRig rig(sizes);
    const runtime::Mbox news(rig.env);
    std::vector<runtime::Mbox> recent(open);
    const auto connect = [&] {
        runtime::Coop coop(rig.env, rig.pool);
        const runtime::Agent self = coop.agent();
        self.from(news).on([](const Word& /*news*/) {});
        self.on([&rig, &debt, self](const HangUp& hang_up) {
            self.coop().deregister();
            rig.pay(debt, hang_up.number);
        });
        runtime::Mbox inbox = self.mbox();
        coop.start();
        return inbox;
    };
    const Figure figure = rig.time(total, [&] {
        for (Count opened = 0, closed = 0; closed < total;) {
            if (opened < total && opened - closed < open) {
                recent[opened++ % open] = connect();
            } else {
                runtime::send(recent[closed % open], HangUp{closed + 1});
                ++closed;
            }
        }
    });
    debt.expect_settled();
    return figure;
}

} // namespace

std::vector<Program> lifetime_programs() {
    return {
        {"fib_tree", fib_tree, {{"workers", 2}, {"rank", 25}}},
        {"connections", connections, {{"workers", 2}, {"total", 50'000}, {"open", 10'000}}},
    };
}

} // namespace bench
