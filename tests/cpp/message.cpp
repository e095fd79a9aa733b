// Types, payloads, mutability and message handles.

#include "message_probes.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <random>
#include <thread>

using namespace probes;

namespace {

struct Named {
    static constexpr const char* shunt_name = "test.named";
    std::int32_t value;
};

struct Job {
    std::unique_ptr<int> work;
};

shunt_status register_type(const char* name, std::size_t size, std::size_t align = 0, std::uint32_t flags = 0,
                           shunt_destroy_fn destroy = nullptr) {
    const shunt_type* type = nullptr;
    const shunt_status status = shunt_type_register(name, size, align, flags, destroy, &type);
    CHECK((type != nullptr) == (status == SHUNT_OK));
    return status;
}

const shunt_type* private_type(std::size_t size, std::size_t align, std::uint32_t flags, shunt_destroy_fn destroy) {
    const shunt_type* type = nullptr;
    REQUIRE(shunt_type_register("label", size, align, flags | std::uint32_t{SHUNT_TYPE_PRIVATE}, destroy, &type) ==
            SHUNT_OK);
    return type;
}

/// The destructor of a C payload that begins with the address of a counter.
void count_destruction(void* payload) { ++**static_cast<int**>(payload); }

} // namespace

TEST_CASE("a public name stands for one layout") {
    REQUIRE(register_type("test.layout", 8, 8) == SHUNT_OK);
    const shunt_type* const first = shunt_type_find("test.layout");
    CHECK(register_type("test.layout", 8, 8) == SHUNT_OK);
    CHECK(shunt_type_find("test.layout") == first);
    CHECK(std::string(shunt_type_name(first)) == "test.layout");
    CHECK(shunt_type_size(first) == 8);

    CHECK(register_type("test.layout", 16, 8) == SHUNT_EXISTS);
    CHECK(last_error_has("test.layout"));
    CHECK(register_type("test.layout", 8, 4) == SHUNT_EXISTS);
    CHECK(register_type("test.layout", 8, 8, 0, count_destruction) == SHUNT_EXISTS);
    CHECK(shunt_type_find("test.unknown") == nullptr);
}

TEST_CASE("private types never merge and cannot be found") {
    const shunt_type* const first = private_type(4, 4, 0, nullptr);
    CHECK(private_type(4, 4, 0, nullptr) != first);
    CHECK(shunt_type_find("label") == nullptr);
    CHECK(shunt::type_of<Job>() != shunt::type_of<Tracked>());
}

TEST_CASE("a type reaches the most specific handler among its bases, once") {
    const shunt_type* const wide = private_type(4, 4, 0, nullptr);
    const shunt_type* const narrow = private_type(4, 4, 0, nullptr);
    const shunt_type* const own = private_type(4, 4, 0, nullptr);
    const shunt_type* const larger = private_type(8, 4, 0, nullptr);
    CHECK(shunt_type_set_bases(own, &own, 1) == SHUNT_INVALID);
    CHECK(shunt_type_set_bases(own, &larger, 1) == SHUNT_INVALID);
    CHECK(shunt_type_set_bases(own, nullptr, 1) == SHUNT_INVALID);

    int by_wide = 0;
    int by_narrow = 0;
    const shunt::Environment env;
    const shunt::Mbox topic = shunt::detail::create<shunt::Mbox>(shunt_mbox_create, env.get(), nullptr);
    const shunt::Coop coop(env);
    const shunt::Agent agent = coop.agent();
    for (const shunt_type* const type : {wide, narrow}) {
        shunt_subscription subscription{};
        subscription.from = topic.get();
        subscription.type = type;
        subscription.user = type == wide ? &by_wide : &by_narrow;
        subscription.handler = [](void* count, const void*, shunt_message*) -> shunt_status {
            ++*static_cast<int*>(count);
            return SHUNT_OK;
        };
        REQUIRE(shunt_agent_subscribe(agent.get(), &subscription) == SHUNT_OK);
    }
    coop.start();
    CHECK(shunt_mbox_subscribers(topic.get(), own) == 0);
    const std::vector<const shunt_type*> bases{narrow, wide};
    REQUIRE(shunt_type_set_bases(own, bases.data(), bases.size()) == SHUNT_OK);
    const std::int32_t value = 0;
    CHECK(shunt_send(topic.get(), own, &value, sizeof value) == SHUNT_OK);
    env.stop();
    env.wait();
    CHECK(by_narrow == 1);
    CHECK(by_wide == 0);
}

TEST_CASE("an impossible type is refused") {
    CHECK(register_type(nullptr, 4) == SHUNT_INVALID);
    CHECK(register_type("test.odd", 4, 3) == SHUNT_INVALID);
    CHECK(register_type("test.flags", 4, 4, 1U << 30U) == SHUNT_INVALID);
    CHECK(register_type("test.huge", std::size_t{SHUNT_MAX_PAYLOAD} + 1) == SHUNT_TOO_LARGE);
    CHECK(register_type("test.huge", SIZE_MAX) == SHUNT_TOO_LARGE);
    CHECK(register_type("test.aligned", 4, std::size_t{SHUNT_MAX_ALIGN} * 2) == SHUNT_TOO_LARGE);
    CHECK(register_type(std::string(SHUNT_MAX_NAME + 1, 'x').c_str(), 4) == SHUNT_TOO_LARGE);
}

TEST_CASE("threads that register one name at once get one type") {
    std::vector<const shunt_type*> types(8);
    std::vector<std::thread> threads;
    threads.reserve(types.size());
    for (const shunt_type*& type : types) {
        threads.emplace_back([&type] { shunt_type_register("test.raced", 8, 8, 0, nullptr, &type); });
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
    REQUIRE(types.front() != nullptr);
    CHECK(std::count(types.begin(), types.end(), types.front()) == 8);
}

TEST_CASE("C sends a named C++ type") {
    const Rig rig;
    const shunt::Mchain chain(rig.env);
    const shunt::Type known = shunt::type_of<Named>();
    REQUIRE(shunt::Type::find("test.named") == known);
    const std::int32_t value = 7;
    REQUIRE(shunt_send(chain.mbox().get(), shunt_type_find("test.named"), &value, sizeof value) == SHUNT_OK);
    CHECK(chain.receive<Named>(0s).value().value == 7);
}

TEST_CASE("a wrong send names its cause and delivers nothing") {
    const Rig rig;
    const shunt::Mchain chain(rig.env);
    const shunt::Mbox to = chain;
    const shunt_type* const type = shunt::type_of<int>().get();
    const int value = 1;
    CHECK(shunt_send(nullptr, type, &value, sizeof value) == SHUNT_INVALID);
    CHECK(shunt_send(to.get(), nullptr, &value, sizeof value) == SHUNT_INVALID);
    CHECK(shunt_send(to.get(), type, nullptr, sizeof value) == SHUNT_INVALID);
    CHECK(shunt_send(to.get(), type, &value, 1) == SHUNT_INVALID);
    CHECK(last_error_has("size"));
    CHECK(shunt_message_send(to.get(), nullptr, nullptr) == SHUNT_INVALID);
    CHECK(chain.size() == 0);
}

TEST_CASE("payloads of any size and alignment arrive whole and aligned") {
    const Rig rig;
    const shunt::Mbox topic(rig.env);
    const shunt::Mchain chain(rig.env);
    std::mt19937 random(1);
    for (std::size_t round = 1; round <= 200; ++round) {
        const std::size_t size = round <= 70 ? round : 1 + random() % (std::size_t{1} << (1 + random() % 20));
        const std::size_t align = std::size_t{1} << (random() % (round % 2 == 0 ? 5 : 17));
        CAPTURE(size);
        CAPTURE(align);
        const shunt_type* const type = private_type(size, align, round % 3 != 0 ? SHUNT_TYPE_RELOCATABLE : 0, nullptr);
        const auto binding =
            shunt::detail::create<shunt::Binding>(shunt_binding_create, topic.get(), type, chain.mbox().get(), nullptr);
        // One byte in, so that the source is never aligned.
        std::vector<unsigned char> bytes(size + 1);
        std::generate(bytes.begin(), bytes.end(), std::minstd_rand(random()));
        for (const shunt::Mbox& to : {topic, chain.mbox()}) {
            REQUIRE(shunt_send(to.get(), type, &bytes[1], size) == SHUNT_OK);
            const shunt::Message message = chain.receive(0s);
            const void* const payload = shunt_message_payload(message.get());
            CHECK(reinterpret_cast<std::uintptr_t>(payload) % align == 0);
            CHECK(std::memcmp(payload, &bytes[1], size) == 0);
        }
    }
}

TEST_CASE("what a C payload owns passes to the library only on success") {
    for (const std::uint32_t flags : {std::uint32_t{0}, std::uint32_t{SHUNT_TYPE_RELOCATABLE}}) {
        const Rig rig;
        const shunt::Mchain chain(rig.env, shunt::Limit(1));
        const shunt_type* const type = private_type(sizeof(int*), 0, flags, count_destruction);
        int destroyed = 0;
        int* const payload = &destroyed;
        const auto send = [&] {
            return shunt_send(chain.mbox().get(), type, static_cast<const void*>(&payload), sizeof payload);
        };
        CHECK(send() == SHUNT_OK);
        CHECK(send() == SHUNT_FULL);
        chain.close();
        CHECK(send() == SHUNT_CLOSED);
        CHECK(destroyed == 0);

        shunt::Message first = chain.receive(0s);
        first.share();
        shunt::Message second = first.take();
        first.reset();
        CHECK(destroyed == 0);
        second.reset();
        CHECK(destroyed == 1);
    }
}

TEST_CASE("a signal has no payload") {
    const Rig rig;
    const shunt::Mchain chain(rig.env);
    shunt::send<Signal>(chain);
    const shunt::Message message = chain.receive(0s);
    CHECK(message.is<Signal>());
    CHECK(message.type().size() == 0);
    CHECK(shunt_message_payload(message.get()) == nullptr);
}

TEST_CASE("a mutable message moves to its one receiver") {
    std::unique_ptr<int> received;
    const Rig rig;
    const shunt::Agent agent =
        rig.spawn([&](auto& self) { self.on([&](Job&& job) { received = std::move(job.work); }); });
    auto work = std::make_unique<int>(7);
    const int* const address = work.get();
    shunt::send<Job>(agent, std::move(work));
    rig.env.run_until_idle();
    CHECK(received.get() == address);
}

TEST_CASE("an owned message is emptied only by a send that succeeds") {
    Rig rig;
    const shunt::Mchain chain(rig.env, shunt::Limit(1));
    shunt::send(chain, 1);
    const auto message = shunt::make_message<Tracked>(rig.census, 2);
    CHECK(shunt::try_send(chain, message) == Status::full);
    CHECK(message.as_mutable<Tracked>().value == 2);
    CHECK(drain(chain) == Ints{1});
    CHECK(shunt::try_send(chain, message) == Status::ok);

    CHECK_FALSE(message);
    CHECK(shunt::try_send(chain, message) == Status::invalid);
    CHECK(last_error_has("empty"));
    CHECK(thrown_by([&] { message.share(); }) == Status::invalid);
    CHECK(thrown_by([&] { static_cast<void>(message.take()); }) == Status::invalid);
    CHECK(drain(chain) == Ints{2});
}

TEST_CASE("a broadcast refuses a mutable message until it is shared") {
    Rig rig;
    for (const auto kind : {shunt::MboxKind::broadcast, shunt::MboxKind::retained}) {
        const shunt::Mbox topic(rig.env, kind);
        const auto message = shunt::make_message<Tracked>(rig.census);
        CHECK(shunt::try_send(topic, message) == Status::invalid);
        CHECK(shunt::try_send_with(topic, shunt::SendOptions().delay(1s), message) == Status::invalid);
        CHECK(thrown_by([&] { static_cast<void>(shunt::start_timer(topic, 1s, message)); }) == Status::invalid);
        CHECK_FALSE(message.is_shared());
        message.share();
        CHECK(shunt_message_payload_mut(message.get()) == nullptr);
        CHECK(shunt::try_send(topic, message) == Status::ok);
    }
}

TEST_CASE("a shared message never reaches a handler as writable") {
    int handled = 0;
    Rig rig;
    const shunt::Mbox topic(rig.env);
    const shunt::Agent agent = rig.spawn([&](const shunt::Agent& self) {
        const auto owning = [&](Tracked&&) { ++handled; };
        CHECK(thrown_by([&] { self.from(topic).on(owning); }) == Status::invalid);
        self.on(owning);
    });
    const auto message = shunt::make_message<Tracked>(rig.census);
    message.share();
    shunt::send(agent, message);
    rig.env.run_until_idle();
    CHECK(handled == 0);
    CHECK(rig.dead == Reasons{DropReason::not_mutable});
}

TEST_CASE("a payload keeps its address when it is forwarded, broadcast and kept") {
    Rig rig;
    std::vector<shunt::Message> kept;
    const shunt::Mbox topic(rig.env);
    for (int reader = 0; reader < 3; ++reader) {
        rig.spawn([&](const shunt::Agent& self) {
            self.from(topic).on([&](const Tracked&, const shunt::Message& message) { kept.push_back(message.take()); });
        });
    }
    const shunt::Agent relay = rig.spawn([&](const shunt::Agent& self) {
        self.on([&](const Tracked&, const shunt::Message& message) {
            CHECK_FALSE(message.is_shared());
            shunt::forward(topic, message);
        });
    });
    const auto message = shunt::make_message<Tracked>(rig.census);
    const Tracked* const address = &message.as<Tracked>();
    shunt::send(relay, message);
    rig.env.run_until_idle();
    rig.env.shutdown();

    REQUIRE(kept.size() == 3);
    for (; !kept.empty(); kept.pop_back()) {
        CHECK(rig.census.alive == 1);
        CHECK(&kept.back().as<Tracked>() == address);
    }
    CHECK(rig.census.alive == 0);
}

TEST_CASE("a handler may forward a shared message twice and still read it") {
    Rig rig;
    const shunt::Mbox topic(rig.env);
    const shunt::Mchain chain(rig.env);
    rig.spawn([&](const shunt::Agent& self) {
        self.from(topic).on([&](const Tracked& payload, const shunt::Message& message) {
            shunt::send(chain, message.take());
            shunt::send(chain, message.take());
            CHECK(drain(chain) == Ints{5, 5});
            shunt::send(chain, payload.value + 1);
        });
    });
    shunt::send<Tracked>(topic, rig.census, 5);
    rig.env.run_until_idle();
    CHECK(drain(chain) == Ints{6});
}

TEST_CASE("a constructor that throws sends nothing") {
    struct Unbuildable {
        explicit Unbuildable(int /*unused*/) { throw std::out_of_range("no"); }
        ~Unbuildable() { FAIL_CHECK("destroyed, but never built"); }
    };
    const Rig rig;
    const shunt::Mchain chain(rig.env);
    CHECK_THROWS_AS(shunt::send<Unbuildable>(chain, 1), std::out_of_range);
    CHECK(shunt::try_send<Unbuildable>(chain, 1) == Status::failed);
    CHECK(chain.size() == 0);
}

TEST_CASE("a message's age counts from its delivery") {
    Rig rig;
    const shunt::Mchain chain(rig.env);
    shunt::send_with<Tracked>(chain, shunt::SendOptions().max_age(5ms), rig.census, 1);
    shunt::send_with<Tracked>(chain, shunt::SendOptions().delay(8ms).max_age(5ms), rig.census, 2);
    shunt::send_with<Tracked>(chain, shunt::SendOptions().max_age(shunt::never), rig.census, 3);
    rig.env.advance(10ms);
    CHECK(drain(chain) == Ints{3, 2});
    CHECK(rig.dead == Reasons{DropReason::expired});
}

TEST_CASE("a batch stops at the first refusal") {
    const Rig rig;
    const shunt::Mchain chain(rig.env, shunt::Limit(3));
    const shunt::Mbox topic(rig.env);
    const shunt::Binding binding = shunt::bind<int>(topic, chain);
    const Ints values{1, 2, 3, 4, 5};
    CHECK(shunt::send_batch(chain, values.data(), 0) == 0);
    CHECK(shunt::send_batch(chain, values.data(), 5) == 3);
    CHECK(drain(chain) == Ints{1, 2, 3});
    CHECK(shunt::send_batch(topic, values.data(), 2) == 2);
    CHECK(drain(chain) == Ints{1, 2});
}

TEST_CASE("a payload's destructor may send to the mbox that dropped it") {
    const Rig rig;
    const shunt::Mchain chain(rig.env);
    const shunt::Mbox topic(rig.env);
    const shunt::Binding binding = shunt::bind<int>(topic, chain);
    shunt::send<LastWords>(topic, [&] { shunt::send(topic, 1); });
    CHECK(drain(chain) == Ints{1});
}
