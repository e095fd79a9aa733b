#ifndef SHUNT_TESTS_MCHAIN_SUPPORT_HPP
#define SHUNT_TESTS_MCHAIN_SUPPORT_HPP

#include <doctest/doctest.h>
#include <poll.h>
#include <shunt.hpp>

#include <chrono>
#include <functional>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

namespace support {

using Ints = std::vector<int>;

inline constexpr std::chrono::seconds watchdog{60};
inline constexpr std::chrono::seconds now{0};

/// Runs its function when the message that holds it is destroyed.
class Tripwire {
public:
    explicit Tripwire(std::function<void()> on_destroy) : on_destroy_(std::move(on_destroy)) {}
    Tripwire(const Tripwire&) = delete;
    Tripwire& operator=(const Tripwire&) = delete;
    ~Tripwire() { on_destroy_(); }

private:
    std::function<void()> on_destroy_;
};

/// Threads that each run `body(index)`, and are joined at the end of the scope.
class Threads {
public:
    template <class F>
    Threads(int count, const F& body) {
        for (int index = 0; index < count; ++index) {
            threads_.emplace_back(body, index);
        }
    }
    Threads(const Threads&) = delete;
    Threads& operator=(const Threads&) = delete;
    ~Threads() {
        for (std::thread& thread : threads_) {
            thread.join();
        }
    }

private:
    std::vector<std::thread> threads_;
};

template <class F>
void run_threads(int count, const F& body) {
    const Threads threads(count, body);
}

/// A named chain, so that statistics can be looked up.
inline shunt::MchainOptions named(shunt::Limit limit, bool preallocate = false) {
    shunt::MchainOptions options("chain");
    options.limit(std::move(limit));
    return preallocate ? options.preallocate() : options;
}

inline std::uint64_t dropped(const shunt::EnvironmentRef& env, shunt::DropReason reason) {
    return env.stats().total().dropped_for(reason);
}

inline void fill(const shunt::Mchain& chain, const Ints& values) {
    for (const int value : values) {
        shunt::send(chain, value);
    }
}

inline Ints drain(const shunt::Mchain& chain) {
    Ints values;
    while (const auto value = chain.receive<int>(now)) {
        values.push_back(*value);
    }
    return values;
}

inline Ints count_to(int end) {
    Ints values(static_cast<std::size_t>(end));
    std::iota(values.begin(), values.end(), 0);
    return values;
}

inline shunt::Status read_status(const shunt::Mchain& chain, shunt::Duration timeout = now) {
    shunt::Message message;
    return chain.try_receive(message, timeout);
}

inline bool is_readable(int descriptor, std::chrono::milliseconds timeout = now) {
    pollfd entry{descriptor, POLLIN, 0};
    return poll(&entry, 1, static_cast<int>(timeout.count())) == 1;
}

template <class F>
shunt::Status thrown_by(F action) {
    try {
        action();
    } catch (const shunt::Error& error) {
        return error.status();
    }
    return shunt::Status::ok;
}

} // namespace support

#endif
