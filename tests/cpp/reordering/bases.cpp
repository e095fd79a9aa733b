// Types that have bases, where those meet deferral, urgency and limits.

#include "support.hpp"

namespace {

/// Bases are for the whole process, so each case has types of its own.
template <int Case, char Letter>
struct Kin {
    int value;
};

template <class T, class... Bases>
void set_bases() {
    const shunt_type* const bases[] = {shunt::type_of<Bases>().get()...};
    REQUIRE(shunt_type_set_bases(shunt::type_of<T>().get(), bases, sizeof...(Bases)) == SHUNT_OK);
}

struct Kinship : Single {
    /// Subscribes through C, as a C++ handler takes only its own type.
    template <class T>
    void note_each(shunt_mbox* from = nullptr) {
        shunt_subscription subscription{};
        subscription.from = from;
        subscription.type = shunt::type_of<T>().get();
        subscription.user = &log;
        subscription.handler = [](void* words, const void* payload, shunt_message*) -> shunt_status {
            static_cast<Log*>(words)->note(*static_cast<const int*>(payload));
            return SHUNT_OK;
        };
        REQUIRE(shunt_agent_subscribe(agent.get(), &subscription) == SHUNT_OK);
    }
};

} // namespace

TEST_CASE_FIXTURE(Kinship, "a type that a task has awaited still reaches the handler of its base") {
    using Base = Kin<1, 'b'>;
    using Derived = Kin<1, 'd'>;
    set_bases<Derived, Base>();
    note_each<Base>();
    agent.spawn([this] { agent.next<Derived>().then([this](const Derived&) { agent.after(1h).then([] {}); }); });
    coop.start();
    for (int value = 0; value < 3; ++value) {
        run();
        shunt::send<Derived>(agent, value);
    }
    CHECK(run() == "2");
}

TEST_CASE_FIXTURE(Kinship, "the handler of a nearer base wins over the deferral of an unrelated one") {
    using Far = Kin<2, 'f'>;
    using Near = Kin<2, 'n'>;
    using Derived = Kin<2, 'd'>;
    set_bases<Derived, Near, Far>();
    note_each<Near>();
    agent.in(shunt::any_state).defer<Far>();
    coop.start();
    shunt::send<Derived>(agent, 1);
    CHECK(run() == "1");
}

TEST_CASE_FIXTURE(Kinship, "a base's limit is refused once a derived type counts under the default one") {
    using Base = Kin<3, 'b'>;
    using Derived = Kin<3, 'd'>;
    set_bases<Derived, Base>();
    agent.default_limit(Limit(100));
    shunt::send<Derived>(agent, 1);
    CHECK(status_of([&] { agent.limit<Base>(Limit(1)); }) == Status::wrong_context);
    CHECK(status_of([&] { agent.limit<Number>(Limit(1)); }) == Status::ok);
}

TEST_CASE_FIXTURE(Kinship, "deferred messages from an mchain share the capacity of their limit") {
    using Base = Kin<4, 'b'>;
    using Derived = Kin<4, 'd'>;
    set_bases<Derived, Base>();
    const shunt::Mchain chain(env);
    note_each<Base>(chain.mbox().get());
    const State busy = agent.add_state("busy");
    agent.in(busy).defer<Base>().from(chain).on([](const Go&) {});
    agent.switch_to(busy);
    SUBCASE("on the base") { agent.limit<Base>(Limit(2)); }
    SUBCASE("on the mailbox") { agent.limit(Limit(2)); }
    coop.start();
    for (int value = 0; value < 3; ++value) {
        shunt::send<Base>(chain, value);
        shunt::send<Derived>(chain, value);
    }
    run();
    CHECK(chain.size() == 4);
}

TEST_CASE_FIXTURE(Kinship, "an ordinary type is evicted under the limit of an urgent base") {
    using Urgent = Kin<5, 'u'>;
    using Limited = Kin<5, 'l'>;
    using Ordinary = Kin<5, 'o'>;
    set_bases<Limited, Urgent>();
    set_bases<Ordinary, Limited>();
    note_each<Limited>();
    agent.urgent<Urgent>().limit<Limited>(Limit(1).drop_oldest());
    coop.start();
    for (int value = 1; value <= 3; ++value) {
        shunt::send<Ordinary>(agent, value);
    }
    CHECK(run() == "evicted evicted 3");
}
