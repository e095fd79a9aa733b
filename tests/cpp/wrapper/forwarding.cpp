// A callback's view of its payload lasts until it returns, whatever it does with the message.

#include "support.hpp"

#include <cstring>
#include <functional>

namespace {

/// Says in `log` when it is destroyed.
struct Parcel {
    Parcel(Log& where, std::string what) : log(where), text(std::move(what)) {}
    Parcel(const Parcel&) = delete;
    Parcel& operator=(const Parcel&) = delete;
    ~Parcel() { log.emplace_back("destroyed"); }

    Log& log;
    std::string text;
};

const char* const long_text = "a text that is too long for the small-string buffer";

using Disposal = std::function<void(const shunt::Message&)>;

/// Each way ends the message's life before it returns.
std::vector<Disposal> disposals(const shunt::EnvironmentRef& env) {
    const shunt::Mchain chain(env);
    const shunt::Mchain full(env, shunt::Limit(1).drop_newest());
    shunt::send(full, 0);
    return {
        [chain](const shunt::Message& message) {
            shunt::forward(chain, message);
            CHECK(chain.receive(0s));
        },
        [full](const shunt::Message& message) { shunt::send(full, message); },
        [unheard = shunt::Mbox(env)](const shunt::Message& message) { shunt::forward(unheard, message); },
        [](const shunt::Message& message) { CHECK(message.take()); },
        [](const shunt::Message& message) { shunt::reply(message, message); },
        [chain](const shunt::Message& message) { shunt::start_timer(chain, 1h, message).cancel(); },
        [chain](const shunt::Message& message) { shunt::Select().send(chain, message); },
    };
}

} // namespace

TEST_CASE("a payload outlives every way of passing its message on, from every kind of callback") {
    enum Via { agent, select, transform, reply };
    for (const Via via : {agent, select, transform, reply}) {
        for (std::size_t way = 0; way < 7; ++way) {
            CAPTURE(via);
            CAPTURE(way);
            Rig rig;
            const auto handler = [&, dispose = disposals(rig.env).at(way)](const Parcel& parcel,
                                                                           const shunt::Message& message) {
                dispose(message);
                rig.log.push_back(parcel.text);
            };
            const shunt::Mchain chain(rig.env);
            const shunt::Mbox topic(rig.env, shunt::MboxKind::unique);
            const auto binding = shunt::bind_transformed(
                topic, chain, [&](const Parcel& parcel, const shunt::Mbox& /*to*/, const shunt::Message& message) {
                    handler(parcel, message);
                });
            rig.agent.on(handler).on([&](const Tick& /*tick*/, const shunt::Message& request) {
                shunt::reply<Parcel>(request, rig.log, long_text);
            });
            rig.start();
            if (via == reply) {
                rig.agent.ask(rig.agent, 1s, Tick{}, handler, [](shunt::Status /*error*/) { FAIL("no answer"); });
            } else {
                const shunt::Mbox targets[] = {rig.agent, chain, topic};
                shunt::send<Parcel>(targets[via], rig.log, long_text);
            }
            shunt::receive(chain, shunt::Until().no_wait(), handler);
            rig.env.run_until_idle();
            rig.env.shutdown();
            CHECK(rig.log == Log{long_text, "destroyed"});
            CHECK(rig.failures.empty());
        }
    }
}

TEST_CASE("a receiver can own a forwarded message while its forwarder still runs") {
    Rig rig;
    const shunt::Mchain chain(rig.env);
    int work = 0;
    rig.agent.on([&](const Job& job, const shunt::Message& message) {
        shunt::forward(chain, message);
        CHECK(!message);
        shunt::receive(chain, shunt::Until().no_wait(), [&](Job&& owned) {
            CHECK(&owned == &job);
            work = *std::exchange(owned.work, nullptr);
        });
    });
    rig.start();
    shunt::send<Job>(rig.agent, std::make_unique<int>(7));
    rig.env.shutdown();
    CHECK(work == 7);
}

TEST_CASE("a shared message can be forwarded many times") {
    Rig rig;
    const shunt::Mchain chain(rig.env);
    const shunt::Mbox topic(rig.env), relay(rig.env);
    const auto binding = shunt::bind<std::string>(relay, chain);
    shunt::Message kept;
    rig.agent.from(topic).on([&](const std::string& /*text*/, const shunt::Message& message) {
        shunt::forward(chain, message);
        shunt::send(chain, message);
        kept = message.take();
    });
    // The first forward, which is to a broadcast, makes this one shared.
    rig.agent.on([&](const std::string& /*text*/, const shunt::Message& message) {
        shunt::forward(relay, message);
        shunt::forward(chain, message);
    });
    rig.start();
    shunt::send<std::string>(topic, long_text);
    shunt::send<std::string>(rig.agent, long_text);
    rig.env.run_until_idle();
    shunt::forward(chain, kept);
    shunt::forward(chain, kept);
    shunt::send(chain, kept);
    CHECK(!kept);
    REQUIRE(chain.size() == 7);
    while (const auto text = chain.receive<std::string>(0s)) {
        CHECK(*text == long_text);
    }
}

TEST_CASE("a small C payload keeps what it owns, and a batch can still move it out") {
    struct Name {
        char* text;
    };
    static int freed = 0;
    const auto destroy = [](void* payload) {
        delete[] static_cast<Name*>(payload)->text;
        ++freed;
    };
    struct Scene {
        const shunt_type* type;
        shunt::Mchain chain, full;
        bool shares, moves_out;
    };
    const shunt_handler_fn handler = [](void* user, const void* payload, shunt_message* message) {
        const Scene& scene = *static_cast<Scene*>(user);
        const Name& name = *static_cast<const Name*>(payload);
        CHECK(shunt_message_send(shunt_mchain_mbox(scene.full.get()), message, nullptr) == SHUNT_FULL);
        CHECK(shunt_message_payload(message) == payload);
        CHECK((!scene.shares || shunt_message_share(message) == SHUNT_OK));
        CHECK(shunt_message_send(shunt_mchain_mbox(scene.chain.get()), message, nullptr) == SHUNT_OK);
        Name moved{};
        std::size_t count = 0;
        if (scene.moves_out) {
            shunt_mchain_receive_batch(scene.chain.get(), scene.type, &moved, sizeof moved, 1, 0, &count, nullptr);
            CHECK(count == 1);
        } else {
            CHECK(scene.chain.receive(0s));
        }
        CHECK(freed == 0);
        CHECK(std::strcmp(name.text, "ok") == 0);
        delete[] moved.text;
        return SHUNT_OK;
    };
    for (const auto& [shares, moves_out] : {std::pair(false, false), {true, false}, {false, true}}) {
        freed = 0;
        Rig rig;
        Scene scene{nullptr, shunt::Mchain(rig.env), shunt::Mchain(rig.env, shunt::Limit(1)), shares, moves_out};
        REQUIRE(shunt_type_register("forwarding.name", sizeof(Name), 0, SHUNT_TYPE_RELOCATABLE, destroy, &scene.type) ==
                SHUNT_OK);
        shunt::send(scene.full, 0);
        REQUIRE(shunt_agent_on(rig.agent.get(), scene.type, handler, &scene) == SHUNT_OK);
        rig.start();
        const Name name{new char[3]{'o', 'k', '\0'}};
        REQUIRE(shunt_send(rig.agent.mbox().get(), scene.type, &name, sizeof name) == SHUNT_OK);
        rig.env.shutdown();
        CHECK(freed == (moves_out ? 0 : 1));
    }
}

TEST_CASE("an inline payload is not overwritten by what its handler sends after forwarding it") {
    std::vector<int> seen;
    const shunt::Environment env;
    const shunt::Coop coop(env);
    const shunt::Agent agent = coop.agent();
    agent.on([&](const int& value, const shunt::Message& message) {
        if (seen.empty()) {
            shunt::forward(agent, message);
            for (int other = 0; other < 200; ++other) {
                shunt::send(agent, other);
            }
        }
        seen.push_back(value);
        if (seen.size() == 202) {
            coop.deregister();
        }
    });
    coop.start();
    shunt::send(agent, -1);
    env.run();
    CHECK(seen.at(0) == -1);
    CHECK(seen.at(1) == -1);
}
