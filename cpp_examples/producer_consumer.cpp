// Back-pressure: 40 producers share one slow consumer.
//
// What the producers take for a plain mbox is the consumer's mchain of 10. When that is full a send waits for 150 ms,
// then fails, and the producer tries again. The consumer never blocks on the chain: a signal tells it of work.

#include <shunt.hpp>

#include <iostream>
#include <random>
#include <thread>

using namespace std::chrono_literals;

constexpr int producer_count = 40;
constexpr int replies_each = 10;

struct Request {
    shunt::Mbox reply_to;
};
struct Reply {};
struct TryAgain {};
struct HasWork {};

struct Tally {
    int replies = 0;
    int rejected = 0;
};

class Producer {
public:
    Producer(shunt::Agent self, shunt::Mbox consumer, shunt::Mbox when_done)
        : self_(std::move(self)), consumer_(std::move(consumer)), when_done_(std::move(when_done)) {
        self_.on([this](const TryAgain&) { request(); });
        self_.on([this](const Reply&) {
            if (++tally_.replies < replies_each) {
                request();
            } else {
                shunt::send(when_done_, tally_);
            }
        });
    }

    void on_start() { request(); }

private:
    void request() {
        if (shunt::try_send<Request>(consumer_, self_.mbox()) == shunt::Status::full) {
            ++tally_.rejected;
            shunt::send<TryAgain>(self_);
        }
    }

    shunt::Agent self_;
    shunt::Mbox consumer_;
    shunt::Mbox when_done_;
    Tally tally_;
};

void serve(const Request& request) {
    thread_local std::minstd_rand random(std::random_device{}());
    std::this_thread::sleep_for(std::uniform_int_distribution(2, 25)(random) * 1ms);
    shunt::send<Reply>(request.reply_to);
}

/// Returns the mbox that takes its requests.
shunt::Mbox add_consumer(const shunt::Coop& coop) {
    const shunt::Agent consumer = coop.agent({"consumer", shunt::one_thread(coop.env())});
    const auto signal = [consumer] { shunt::send<HasWork>(consumer); };
    const shunt::Mchain requests(coop.env(),
                                 shunt::MchainOptions(shunt::Limit(10).wait(150ms)).preallocate().on_not_empty(signal));

    consumer.limit<HasWork>(shunt::Limit(1).drop_newest()); // One waiting signal says it all.
    consumer.on([requests, signal](const HasWork&) {
        // Five at a time, so that the agent's other messages, and a stop, get their turn.
        shunt::receive(requests, shunt::Until().count(5).no_wait(), serve);
        if (requests.size() > 0) {
            signal();
        }
    });
    return requests;
}

int main() {
    shunt::Environment env;
    const shunt::Mchain tallies(env);

    // With a thread each, so many producers wait for room at once that some run out of time.
    const shunt::Coop coop(env, shunt::pool(env, producer_count));
    const shunt::Mbox consumer = add_consumer(coop);
    for (int count = 0; count < producer_count; ++count) {
        coop.make<Producer>(consumer, tallies);
    }
    coop.start();

    Tally total;
    shunt::receive(tallies, shunt::Until().count(producer_count).idle(60s), [&](const Tally& tally) {
        total.replies += tally.replies;
        total.rejected += tally.rejected;
    });
    env.shutdown();

    std::cout << "replies=" << total.replies << " rejected=" << total.rejected << '\n';
    return total.replies == producer_count * replies_each ? 0 : 1;
}
