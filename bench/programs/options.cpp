// What an option costs: the same traffic with and without it. Each figure is for one message.

#include "program.hpp"

namespace bench {
namespace {

struct Urgent {
    Count hops_left;
};
struct Routine {
    Count hops_left;
};

enum class Feature { none, lanes, thread_safe };

/// Tokens of two types hop between agents that are picked at random. One type has a priority and the other a cap.
template <Feature Used>
Figure hopping_tokens(const Sizes& sizes) {
    const Count count = sizes.at("agents"), tokens = sizes.at("tokens"), hops = sizes.at("hops");
    const auto workers = static_cast<std::uint32_t>(sizes.at("workers"));
    Debt debt(tokens);
    const shunt::Environment env;
    shunt::DispatcherOptions options(workers);
    if (Used == Feature::lanes) {
        options.lanes({shunt::lane<Urgent>("urgent").priority(1),
                       shunt::lane<Routine>("routine").max_workers(workers - workers / 2)});
    }
    const shunt::Coop coop(env, shunt::pool(env, options));
    std::vector<shunt::Mbox> mboxes(count);
    const auto pass_on = [&](auto token, Count from) {
        if (token.hops_left-- > 1) {
            shunt::send(mboxes[pick(token.hops_left * count + from, count)], token);
        } else if (debt.pay(1)) {
            env.stop();
        }
    };
    for (Count index = 0; index < count; ++index) {
        const shunt::Agent agent = coop.agent();
        (Used == Feature::thread_safe ? agent.thread_safe() : shunt::Subscriber(agent))
            .on([&pass_on, index](const Urgent& token) { pass_on(token, index); })
            .on([&pass_on, index](const Routine& token) { pass_on(token, index); });
        mboxes[index] = agent;
    }
    coop.start();
    const Stopwatch watch;
    for (Count token = 0; token < tokens; ++token) {
        // Lengths differ, so that two tokens which meet do not travel together from there on.
        const shunt::Mbox& first = mboxes[token % count];
        token % 2 == 0 ? shunt::send<Urgent>(first, hops + token) : shunt::send<Routine>(first, hops + token);
    }
    env.wait();
    debt.expect_settled();
    return watch.per(tokens * hops + sum_to(tokens - 1));
}

/// A plain thread sends to an agent on another, and holds back so that the mailbox's limit is never reached.
template <bool Evicts>
Figure under_limit(const Sizes& sizes) {
    const Count messages = sizes.at("messages"), capacity = sizes.at("capacity"), burst = (capacity + 3) / 4;
    struct alignas(128) {
        std::atomic<Count> value{0};
    } handled;
    const shunt::Environment env;
    const shunt::Coop coop(env, shunt::one_thread(env));
    const shunt::Agent agent = coop.agent();
    shunt::Limit limit(capacity);
    agent.limit<Word>(Evicts ? limit.drop_oldest() : limit);
    // Relaxed: the count only paces the sender, and the shutdown orders its last reading.
    agent.on([&](const Word& word) {
        expect(word.value == handled.value.load(std::memory_order_relaxed), "every message, in order");
        handled.value.store(word.value + 1, std::memory_order_relaxed);
    });
    coop.start();
    const Stopwatch watch;
    for (Count sent = 0; sent < messages; ++sent) {
        while (sent % burst == 0 && sent + burst > handled.value.load(std::memory_order_relaxed) + capacity) {
            std::this_thread::yield();
        }
        shunt::send<Word>(agent, sent);
    }
    env.shutdown();
    expect(handled.value == messages, "every message once");
    return watch.per(messages);
}

} // namespace

std::vector<Program> option_programs() {
    const Sizes hopping{{"workers", 2}, {"agents", 120}, {"tokens", 120}, {"hops", 20'000}};
    const Sizes limited{{"messages", 2'000'000}, {"capacity", 2'048}};
    return {
        {"plain_pool", hopping_tokens<Feature::none>, hopping},
        {"lanes", hopping_tokens<Feature::lanes>, hopping},
        {"thread_safe_handlers", hopping_tokens<Feature::thread_safe>, hopping},
        {"plain_limit", under_limit<false>, limited},
        {"evicting_limit", under_limit<true>, limited},
    };
}

} // namespace bench
