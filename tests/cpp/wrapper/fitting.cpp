// A number that does not fit its field is an error, and every other one arrives as it was given.

#include "support.hpp"

#include <any>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <random>
#include <tuple>
#include <variant>

namespace {

using shunt::Status;

struct Write {
    std::uint16_t address;
    int value;
};

template <class T>
struct Only {
    T value;
};

struct Constructed {
    Constructed(std::uint8_t given, std::string text) : unit(given), name(std::move(text)) {}
    std::uint8_t unit;
    std::string name;
};

struct Nested {
    Write write;
    std::uint8_t bytes[2];
};

struct Meters {
    Meters(int given) : count(given) {}
    int count;
};

struct Anything {
    Anything(bool given) : value(given ? 1 : 0) {}
    template <class Integer, std::enable_if_t<std::is_integral_v<Integer>, int> = 0>
    Anything(Integer given) : value(given) {}
    long value;
};

struct Mixed {
    std::any first;
    unsigned second;
    std::optional<std::uint8_t> third;
    std::variant<bool, long> fourth;
};

enum Code : std::uint16_t { small_code = 1, large_code = 300 };

enum class Colour : std::uint8_t { red };

struct Listener {
    Listener(const shunt::Agent& /*self*/, std::uint16_t /*port*/, std::atomic<int>& made) { ++made; }
};

struct Fitting {
    shunt::Environment env{shunt::Clock::virtual_time};
    shunt::Mchain chain{env};

    /// What arrives, if the send is accepted.
    template <class T, class... Args>
    std::optional<T> sent(Args... args) const {
        const Status status = shunt::try_send<T>(chain, args...);
        CHECK(status == (chain.size() == 1 ? Status::ok : Status::invalid));
        return chain.receive<T>(0s);
    }
};

} // namespace

TEST_CASE_FIXTURE(Fitting, "every way to build a message refuses a value that does not fit, and names it") {
    const shunt::Error error = error_of([&] { shunt::send<Write>(chain, 70000, 21); });
    CHECK(error.status() == Status::invalid);
    CHECK(contains(error.what(), "argument 1 of "));
    CHECK(contains(error.what(), "Write is 70000, which does not fit"));
    CHECK(contains(error_of([&] { shunt::send<Write>(chain, 7, 21.9); }).what(), "Write is 21.9,"));
    CHECK(error_of([&] { shunt::send_delayed<Write>(chain, 1s, -1, 0); }).status() == Status::invalid);
    CHECK(error_of([&] { static_cast<void>(shunt::make_message<Write>(-1, 0)); }).status() == Status::invalid);
    CHECK(error_of([&] { shunt::Coop(env).own<Write>(-1, 0); }).status() == Status::invalid);
    CHECK(error_of([&] { static_cast<void>(shunt::start_timer<Write>(chain, 0s, -1, 0)); }).status() ==
          Status::invalid);
    CHECK(chain.size() == 0);
}

TEST_CASE_FIXTURE(Fitting, "an agent is not made from a value that does not fit, and its draft stays whole") {
    std::atomic<int> made{0};
    const shunt::Coop coop(env);
    CHECK(error_of([&] { coop.make<Listener>(70000, made); }).status() == Status::invalid);
    coop.make<Listener>(8080, made);
    coop.start();
    CHECK(made == 1);
}

TEST_CASE_FIXTURE(Fitting, "the check reaches enums, the standard library's holders, and atomic arguments") {
    CHECK(sent<Colour>(255) == Colour{255});
    CHECK_FALSE(sent<Colour>(256));
    CHECK(sent<std::pair<std::uint8_t, std::string>>(255, "pump"));
    CHECK_FALSE(sent<std::pair<std::uint8_t, std::string>>(256, "pump"));
    CHECK_FALSE(sent<std::tuple<int, int>>(1, 2.5));
    CHECK_FALSE(sent<std::optional<std::uint8_t>>(256));
    CHECK_FALSE(sent<std::chrono::duration<std::int16_t>>(70000));
    std::atomic<int> address{70000};
    CHECK(shunt::try_send<Write>(chain, address, 21) == Status::invalid);
    address = 7;
    CHECK(shunt::try_send<Write>(chain, address, 21.9) == Status::invalid);
    CHECK(shunt::try_send<Write>(chain, address, 21) == Status::ok);
}

TEST_CASE_FIXTURE(Fitting, "a number fits if its field holds that value, rounding only a fraction to a fraction") {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    CHECK(sent<Write>(65535, 21.0).value_or(Write{}).address == 65535);
    CHECK(sent<Only<float>>(21.9).value_or(Only<float>{}).value == 21.9F);
    CHECK(sent<Only<float>>(-infinity));
    CHECK(sent<Only<float>>(std::nan("")));
    CHECK_FALSE(sent<Only<float>>(1e39));
    CHECK(sent<Only<float>>(16777216));
    CHECK_FALSE(sent<Only<float>>(16777217));
    CHECK_FALSE(sent<Only<double>>(UINT64_MAX));
    CHECK_FALSE(sent<Only<std::int64_t>>(UINT64_MAX));
    CHECK_FALSE(sent<Only<std::uint64_t>>(-1));
    CHECK_FALSE(sent<Only<std::int64_t>>(0x1p63));
    CHECK(sent<Only<std::int64_t>>(-0x1p63));
    CHECK_FALSE(sent<Only<int>>(std::nan("")));
    CHECK_FALSE(sent<Only<int>>(infinity));
    CHECK(sent<Only<bool>>(1));
    CHECK_FALSE(sent<Only<bool>>(2));
    CHECK(sent<Only<std::uint8_t>>(small_code));
    CHECK_FALSE(sent<Only<std::uint8_t>>(large_code));
    CHECK(sent<Only<Code>>(large_code));
    CHECK_FALSE(sent<std::uint8_t>(256));
}

TEST_CASE_FIXTURE(Fitting, "the check reaches constructors, nested fields and wrappers, and changes no overload") {
    CHECK(sent<Constructed>(255, "pump"));
    CHECK_FALSE(sent<Constructed>(256, "pump"));
    CHECK(sent<Nested>(1, 2, 3, 255));
    CHECK_FALSE(sent<Nested>(1, 2, 3, 256));
    CHECK(sent<Only<Meters>>(70000L));
    CHECK_FALSE(sent<Only<Meters>>(21.9));
    CHECK(sent<Anything>(5));
    CHECK(sent<Only<Anything>>(5));
    CHECK(std::any_cast<int>(sent<Mixed>(-1, 7, 255, 5).value_or(Mixed{}).first) == -1);
    CHECK_FALSE(sent<Mixed>(-1, 7, 256, 5));
    CHECK(sent<std::vector<std::uint8_t>>(1000, 7) == std::vector<std::uint8_t>(1000, 7));
    CHECK(sent<std::string>(300, 'x') == std::string(300, 'x'));
}

TEST_CASE_FIXTURE(Fitting, "whatever is accepted is unchanged, and whatever is in range is accepted") {
    std::mt19937_64 random(1); // NOLINT(bugprone-random-generator-seed)
    for (int round = 0; round < 2000; ++round) {
        const auto whole = static_cast<std::int64_t>(random()) / static_cast<std::int64_t>(1ULL << (random() % 63));
        const auto as_short = sent<Only<std::int16_t>>(whole);
        CHECK((as_short ? as_short->value == whole : whole < INT16_MIN || whole > INT16_MAX));
        const double half = static_cast<double>(whole) / 2;
        const auto as_unsigned = sent<Only<std::uint32_t>>(half);
        CHECK((as_unsigned ? as_unsigned->value == half : half < 0 || half > UINT32_MAX || whole % 2 != 0));
    }
}
