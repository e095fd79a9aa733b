// Types, payloads, sending and time.

#include "support.hpp"

#include <array>
#include <cstdint>
#include <limits>

using shunt::Status;

namespace {

struct Local {
    int value;
};

struct Named {
    static constexpr const char* shunt_name = "wrapper.named";
    int value;
};

struct Clashing {
    static constexpr const char* shunt_name = "wrapper.named";
    std::array<int, 9> values;
};

struct ByTrait {
    int value;
};

struct alignas(256) Aligned {
    int value;
};

struct alignas(4096) AlignedText {
    std::string text;
};

/// Neither copyable nor movable, and it notices if its bytes are moved all the same.
struct Pinned {
    const Pinned* self = this;
    int& destroyed;

    explicit Pinned(int& counter) : destroyed(counter) {}
    Pinned(const Pinned&) = delete;
    ~Pinned() { ++destroyed; }
};

struct Unbuildable {
    std::string text;
    explicit Unbuildable(int /*size*/) { throw std::length_error("too long"); }
};

std::uint64_t ns_of(shunt::Duration time) { return time.ns(); }

template <class T>
bool is_aligned(const T& payload) {
    const void* const volatile address = &payload; // Or the compiler assumes the answer.
    return reinterpret_cast<std::uintptr_t>(address) % alignof(T) == 0;
}

} // namespace

template <>
inline constexpr const char* shunt::message_name<ByTrait> = "wrapper.by_trait";

static_assert(std::is_copy_constructible_v<shunt::Mbox> && std::is_copy_assignable_v<shunt::Agent>);
static_assert(!std::is_copy_constructible_v<shunt::Message> && !std::is_copy_assignable_v<shunt::Demand>);
static_assert(!std::is_copy_constructible_v<shunt::Environment>);
static_assert(std::is_nothrow_move_constructible_v<shunt::Demand> && sizeof(shunt::Mbox) == sizeof(void*));

TEST_CASE("a type is the same in every source file, and two of one name never merge") {
    CHECK(foreign_reading_type() == shunt::type_of<Reading>());
    CHECK(foreign_local_type() != shunt::type_of<Local>());
    CHECK(std::string(foreign_local_type().name()) == shunt::type_of<Local>().name());
    CHECK(std::string(shunt::type_of<Reading>().name()) == "Reading");
    CHECK_FALSE(shunt::Type::find("Reading"));
    CHECK(shunt::type_of<Tick>().size() == 0);
}

TEST_CASE_FIXTURE(Rig, "a public name comes from a member or a trait, and belongs to one layout") {
    const shunt::Type named = shunt::type_of<Named>();
    const shunt::Type by_trait = shunt::type_of<ByTrait>();
    CHECK(named == shunt::Type::find("wrapper.named"));
    CHECK(by_trait == shunt::Type::find("wrapper.by_trait"));
    CHECK(shunt::try_send<Clashing>(agent) == Status::invalid);
    CHECK(contains(error_of([&] { shunt::send<Clashing>(agent); }).what(), "wrapper.named"));
}

TEST_CASE("a label that is too long is cut between characters") {
    const std::string fits(SHUNT_MAX_NAME - 1, 'a');
    CHECK(shunt::detail::label_from("[T = " + fits + "\xc3\xa9]") == fits);
}

TEST_CASE_FIXTURE(Rig, "over-aligned, large, move-only and immovable payloads arrive intact") {
    using Large = std::array<char, 1'000'000>;
    int destroyed = 0;
    std::unique_ptr<int> taken;
    agent.on([&](const Aligned& it) { log.push_back(is_aligned(it) ? std::to_string(it.value) : "misaligned"); })
        .on([&](const AlignedText& it) { log.push_back(is_aligned(it) ? it.text : "misaligned"); })
        .on([&](const Large& it) {
            log.push_back({it.front(), it[1]});
        })
        .on([&](const Pinned& it) { log.emplace_back(it.self == &it ? "in place" : "moved"); })
        .on([&](Job&& job) { taken = std::move(job.work); });
    start();

    shunt::send<Aligned>(agent, 7);
    shunt::send<AlignedText>(agent, "text");
    shunt::send<Large>(agent, 'o', 'k');
    shunt::send<Pinned>(agent, destroyed);
    shunt::send(agent, Job{std::make_unique<int>(42)});
    env.run_until_idle();

    CHECK(log == Log{"7", "text", "ok", "in place"});
    CHECK(destroyed == 1);
    REQUIRE(taken);
    CHECK(*taken == 42);
}

TEST_CASE_FIXTURE(Rig, "a broadcast shares what send builds, and refuses an owned mutable message") {
    const shunt::Mbox news(env, "news");
    const auto read = [&](const std::string& text) { log.push_back(text); };
    agent.from(news).on(read);
    coop.agent().from(news).on(read);
    start();
    CHECK(news == shunt::Mbox(env, "news"));
    CHECK(news.name() == "news");
    CHECK(news.subscribers<std::string>() == 2);

    shunt::send<std::string>(news, "built");
    const shunt::Message owned = shunt::make_message<std::string>("owned");
    CHECK(shunt::try_send(news, owned) == Status::invalid);
    owned.share();
    CHECK(error_of([&] { static_cast<void>(owned.as_mutable<std::string>()); }).status() == Status::invalid);
    env.run_until_idle();
    shunt::send(news, owned);
    env.run_until_idle();
    CHECK(log == Log{"built", "built", "owned", "owned"});
}

TEST_CASE_FIXTURE(Rig, "send throws when full but not when closed, and try_send only reports") {
    const shunt::Mchain chain(env, shunt::Limit(1));
    shunt::send<Tick>(chain);
    CHECK(error_of([&] { shunt::send<Tick>(chain); }).status() == Status::full);
    CHECK(shunt::try_send<Tick>(chain) == Status::full);
    CHECK(error_of([] { shunt::send<Tick>(shunt::Mbox()); }).status() == Status::invalid);
    CHECK(shunt::try_send<Tick>(shunt::Agent()) == Status::invalid);
    chain.close();
    CHECK_NOTHROW(shunt::send<Tick>(chain));
    CHECK(shunt::try_send<Tick>(chain) == Status::closed);
}

TEST_CASE_FIXTURE(Rig, "a refused payload is destroyed once, and a refused Message can be sent again") {
    const shunt::Mchain chain(env, shunt::Limit(1));
    shunt::send<Tick>(chain);
    int destroyed = 0;
    CHECK(shunt::try_send<Pinned>(chain, destroyed) == Status::full);
    CHECK(destroyed == 1);

    const shunt::Message job = shunt::make_message<Job>(std::make_unique<int>(5));
    CHECK(shunt::try_send(chain, job) == Status::full);
    CHECK(chain.receive<Tick>(0s));
    CHECK(shunt::try_send(chain, job) == Status::ok);
    CHECK_FALSE(job);
    CHECK(*chain.receive<Job>(0s)->work == 5);
}

TEST_CASE_FIXTURE(Rig, "a payload's constructor throws through send, and is a status for try_send") {
    CHECK_THROWS_AS(shunt::send<Unbuildable>(agent, 1), std::length_error);
    CHECK(shunt::try_send<Unbuildable>(agent, 1) == Status::failed);
    CHECK(shunt::last_error() == "too long");
}

TEST_CASE_FIXTURE(Rig, "a typed receive names both types when another one comes") {
    const shunt::Mchain chain(env);
    shunt::send<Tick>(chain);
    CHECK(std::string(error_of([&] { static_cast<void>(chain.receive<Reading>(0s)); }).what()) ==
          "expected Reading but got Tick");
    CHECK_FALSE(chain.receive<Reading>(0s));
    CHECK_FALSE(chain.receive(0s));
}

TEST_CASE_FIXTURE(Rig, "batches stop at a limit and at another type") {
    const shunt::Mchain chain(env, shunt::MchainOptions(shunt::Limit(3)).preallocate());
    const std::array<int, 4> values{1, 2, 3, 4};
    CHECK(shunt::send_batch(chain, values.data(), values.size()) == 3);
    CHECK(chain.receive<int>() == 1);
    shunt::send<std::string>(chain, "other");

    std::array<int, 4> received{};
    shunt::Message other;
    CHECK(chain.receive_batch(received.data(), received.size(), 0s, &other) == 2);
    CHECK(received == std::array<int, 4>{2, 3, 0, 0});
    CHECK(other.as<std::string>() == "other");
}

TEST_CASE("durations round up and saturate") {
    using namespace std::chrono;
    const std::uint64_t endless = SHUNT_NEVER;
    CHECK(ns_of(0s) == 0);
    CHECK(ns_of(3ms) == 3'000'000);
    CHECK(ns_of(1.5s) == 1'500'000'000);
    CHECK(ns_of(duration<int, std::pico>(1)) == 1);
    CHECK(ns_of(duration<std::int64_t, std::ratio<1, 3>>(12'000'000'000)) == 4'000'000'000'000'000'000);
    CHECK(ns_of(1ns * (endless - 1)) == endless - 1);
    CHECK(ns_of(1ns * (endless * 2)) == endless);
    CHECK(ns_of(hours::max() - 1h) == endless);
    CHECK(ns_of(duration<int, std::milli>::max()) == endless);
    CHECK(ns_of(duration<double>(std::numeric_limits<double>::infinity())) == endless);
    CHECK(shunt::Duration(hours::min()).timeout_ns() == 0);
    const duration<double> not_a_number(std::numeric_limits<double>::quiet_NaN());
    CHECK(error_of([&] { ns_of(not_a_number); }).status() == Status::invalid);
}

TEST_CASE_TEMPLATE("the largest duration means never as a delay, a period and a wait", Time, std::chrono::nanoseconds,
                   std::chrono::seconds, std::chrono::hours, std::chrono::duration<double>) {
    const shunt::Environment env(shunt::Clock::virtual_time);
    const shunt::Mchain chain(env);
    shunt::send_delayed<int>(chain, Time::max(), 1);
    const shunt::Timer idle = shunt::start_timer<int>(chain, Time::max(), 2);
    const shunt::Timer once = shunt::start_periodic<int>(chain, 0s, Time::max(), 3);
    env.advance(24h * 365 * 100);
    CHECK(chain.receive<int>(Time::max()) == 3);
    env.advance(24h);
    CHECK(chain.size() == 0);
}

TEST_CASE_FIXTURE(Rig, "a negative delay is an error, and a negative timeout polls") {
    const shunt::Mchain chain(env);
    CHECK(error_of([&] { shunt::send_delayed<Tick>(chain, -1ns); }).status() == Status::invalid);
    CHECK(error_of([&] { static_cast<void>(shunt::start_periodic<Tick>(chain, 0s, -1s)); }).status() ==
          Status::invalid);
    shunt::Message message;
    CHECK(chain.try_receive(message, -1s) == Status::empty);
    shunt::send<Tick>(chain);
    CHECK(chain.try_receive(message, -1s) == Status::ok);
}

TEST_CASE("zero means zero, though in C it stands for the default") {
    const shunt::Environment env(shunt::Clock::virtual_time);
    const shunt::Mchain chain(env);
    const shunt::Mchain impatient(env, shunt::Limit(1).max_age(0s));
    shunt::send_with<Tick>(chain, shunt::SendOptions().max_age(0s));
    shunt::send<Tick>(impatient);
    env.advance(1us);
    CHECK(!chain.receive<Tick>(0s));
    CHECK(!impatient.receive<Tick>(0s));
    CHECK(error_of([&] { static_cast<void>(shunt::start_periodic<Tick>(chain, 1s, 0s)); }).status() == Status::invalid);
    CHECK(error_of([] { shunt::RestartOptions().max_restarts(0); }).status() == Status::invalid);
}

TEST_CASE_FIXTURE(Rig, "timers keep a message mutable where they can, and end with their handle") {
    const shunt::Mbox news(env);
    agent.on([&](Job&& job) { log.push_back(std::to_string(*job.work)); });
    agent.from(news).on([&](const std::string& text) { log.push_back(text); });
    start();
    const shunt::Timer job = shunt::start_timer<Job>(agent, 1s, std::make_unique<int>(1));
    const shunt::Timer once = shunt::start_timer<std::string>(news, 2s, "once");
    shunt::Timer again = shunt::start_periodic<std::string>(news, 3s, 1s, "again");
    env.advance(4s);
    CHECK(again.is_active());
    again.reset();
    env.advance(1h);
    CHECK(log == Log{"1", "once", "again", "again"});
}

TEST_CASE_FIXTURE(Rig, "a handler reads how many ticks it missed") {
    const shunt::Mchain chain(env);
    const shunt::Timer timer = shunt::start_periodic<Tick>(chain, 1s, 1s);
    env.advance(5s);
    std::uint64_t missed = 0;
    const auto result = shunt::receive(chain, shunt::Until().no_wait(),
                                       [&](Tick, const shunt::Message& message) { missed = message.missed_ticks(); });
    CHECK(result.handled == 1);
    CHECK(missed == 4);
}
