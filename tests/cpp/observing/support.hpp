// What the tests of dumps, timelines, metrics and error texts share.

#ifndef SHUNT_TESTS_OBSERVING_SUPPORT_HPP
#define SHUNT_TESTS_OBSERVING_SUPPORT_HPP

#include "../agent/support.hpp"

#include <string_view>

inline bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

inline std::size_t count_of(std::string_view text, std::string_view part) {
    std::size_t count = 0;
    for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) {
        ++count;
    }
    return count;
}

/// The number that follows the first `key`.
inline double number_after(const std::string& text, const std::string& key) {
    const auto at = text.find(key);
    REQUIRE_MESSAGE(at != std::string::npos, key, " is not in ", text);
    return std::stod(text.substr(at + key.size(), 32));
}

/// Takes dumps until one has `part` that many `times`.
inline shunt::Dump dump_with(const shunt::EnvironmentRef& env, const std::string& part, std::size_t times = 1) {
    const auto end = std::chrono::steady_clock::now() + watchdog;
    for (;;) {
        shunt::Dump dump = env.dump();
        if (count_of(dump.text(), part) == times) {
            return dump;
        }
        if (std::chrono::steady_clock::now() > end) {
            FAIL(part, " is not in ", dump.text());
        }
        std::this_thread::sleep_for(1ms);
    }
}

#define CHECK_HAS(text, part) CHECK_MESSAGE(has(text, part), std::string(text))

#endif
