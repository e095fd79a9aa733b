// Throughput among the agents of a pool. Each figure is for one message.

#include "program.hpp"

#include <algorithm>

namespace bench {
namespace {

struct Begin {
    Count unused = 0;
};

/// One call of one handler sends `each` messages to every one of `receivers` agents, in turn.
Figure fan_out(const Sizes& sizes) {
    const Count receivers = sizes.at("receivers"), each = sizes.at("each");
    std::vector<Counter> sums(receivers);
    Debt debt(receivers * sum_to(each));
    PoolRig rig(sizes);
    const auto agents = rig.add_agents(receivers);
    for (Count index = 0; index < receivers; ++index) {
        agents[index].on([&, each, &sum = sums[index].value](const Word& word) {
            sum += word.value;
            if (word.value == each) {
                rig.pay(debt, sum);
            }
        });
    }
    const runtime::Agent sender = rig.coop.agent();
    sender.on([each, targets = mboxes_of(agents)](const Begin& /*begin*/) {
        for (Count value = 1; value <= each; ++value) {
            for (const runtime::Mbox& target : targets) {
                runtime::send(target, Word{value});
            }
        }
    });
    const Figure figure = rig.time(receivers * each, [first = sender.mbox()] { runtime::send(first, Begin{}); });
    debt.expect_settled();
    return figure;
}

/// Every agent puts `questions` questions, one at a time, to agents that it picks at random.
Figure all_to_all(const Sizes& sizes) {
    struct Question {
        Count asker, number;
    };
    struct Answer {
        Count number;
    };
    const Count count = sizes.at("agents"), questions = sizes.at("questions");
    std::vector<Counter> sums(count);
    Debt debt(count * sum_to(questions));
    PoolRig rig(sizes);
    const auto agents = rig.add_agents(count);
    const auto mboxes = mboxes_of(agents);
    for (Count index = 0; index < count; ++index) {
        agents[index].on(
            [&](const Question& question) { runtime::send(mboxes[question.asker], Answer{question.number}); });
        agents[index].on([&, index, &sum = sums[index].value](const Answer& answer) {
            sum += answer.number;
            if (answer.number == questions) {
                rig.pay(debt, sum);
            } else {
                runtime::send(mboxes[pick(answer.number * count + index, count)], Question{index, answer.number + 1});
            }
        });
    }
    const Figure figure = rig.time(2 * count * questions, [&] {
        for (const runtime::Mbox& mbox : mboxes) {
            runtime::send(mbox, Answer{0});
        }
    });
    debt.expect_settled();
    return figure;
}

/// Lines of `bytes` bytes go through `stages` agents, each of which copies them. Two batches are under way at a time.
Figure text_pipeline(const Sizes& sizes) {
    struct Line {
        std::string text;
    };
    const Count stages = sizes.at("stages"), lines = sizes.at("lines");
    const Count bytes = sizes.at("bytes"), batch = sizes.at("batch");
    Counter written, read;
    PoolRig rig(sizes);
    const runtime::Agent source = rig.coop.agent(), sink = rig.coop.agent();
    const runtime::Mbox credit = source.mbox();
    sink.on([&](const Line& line) {
        expect(line.text.size() == bytes, "whole lines");
        if (++read.value == lines) {
            rig.env.stop();
        } else if (read.value % batch == 0) {
            runtime::send(credit, Begin{});
        }
    });
    runtime::Mbox next = sink.mbox();
    for (const runtime::Agent& stage : rig.add_agents(stages)) {
        stage.on([next](const Line& line) { runtime::send(next, Line{line.text}); });
        next = stage.mbox();
    }
    source.on([&, next](const Begin& /*begin*/) {
        for (const Count last = std::min(written.value + batch, lines); written.value < last; ++written.value) {
            runtime::send(next, Line{std::string(bytes, '-')});
        }
    });
    const Figure figure = rig.time(lines * (stages + 1), [&] {
        runtime::send(credit, Begin{});
        runtime::send(credit, Begin{});
    });
    expect(read.value == lines, "every line once");
    return figure;
}

/// Each of `agents` agents gets `each` messages, and restarts a timer of its own for every one.
Figure watchdogs(const Sizes& sizes) {
    struct Expired {
        Count unused = 0;
    };
    const Count count = sizes.at("agents"), each = sizes.at("each");
    Debt debt(count);
    PoolRig rig(sizes);
    std::vector<runtime::Timer> timers(count);
    const auto agents = rig.add_agents(count);
    const auto mboxes = mboxes_of(agents);
    for (Count index = 0; index < count; ++index) {
        agents[index].on([](const Expired& /*expired*/) { expect(false, "no watchdog to fire"); });
        agents[index].on([&, &self = mboxes[index], &timer = timers[index]](const Word& left) {
            timer = runtime::start_timer(self, std::chrono::seconds(30), Expired{});
            if (left.value > 1) {
                runtime::send(self, Word{left.value - 1});
            } else {
                timer = {};
                rig.pay(debt, 1);
            }
        });
    }
    const Figure figure = rig.time(count * each, [&] {
        for (const runtime::Mbox& mbox : mboxes) {
            runtime::send(mbox, Word{each});
        }
    });
    debt.expect_settled();
    return figure;
}

} // namespace

std::vector<Program> traffic_programs() {
    return {
        {"stream", fan_out, {{"workers", 2}, {"receivers", 1}, {"each", 3'000'000}}},
        {"fan_out", fan_out, {{"workers", 2}, {"receivers", 60}, {"each", 50'000}}},
        {"all_to_all", all_to_all, {{"workers", 2}, {"agents", 120}, {"questions", 10'000}}},
        {"text_pipeline",
         text_pipeline,
         {{"workers", 2}, {"stages", 4}, {"lines", 500'000}, {"bytes", 100}, {"batch", 500}}},
        {"watchdogs", watchdogs, {{"workers", 2}, {"agents", 10'000}, {"each", 100}}},
    };
}

} // namespace bench
