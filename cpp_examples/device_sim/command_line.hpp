// Reads options and their values, whatever they mean.

#pragma once

#include <charconv>
#include <chrono>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

/// A mistake on the command line. Its text names the option.
struct UsageError : std::runtime_error {
    using runtime_error::runtime_error;
};

/// What the user gave for one option.
struct Value {
    std::string option;
    std::string text;

    [[noreturn]] void reject(const std::string& expected) const {
        throw UsageError(option + " takes " + expected + ", not '" + text + "'");
    }

    template <class Number = std::uint32_t>
    Number number(std::uint64_t least, std::uint64_t most, const std::string& what = "a whole number") const {
        std::uint64_t parsed = 0;
        const char* const end = text.data() + text.size();
        const auto [stop, error] = std::from_chars(text.data(), end, parsed);
        if (error != std::errc() || stop != end || parsed < least || parsed > most) {
            reject(what + " from " + std::to_string(least) + " to " + std::to_string(most));
        }
        return static_cast<Number>(parsed);
    }

    /// A time of up to an hour. A bare number is milliseconds.
    std::chrono::milliseconds milliseconds() const;
    /// A time of up to a week. A bare number is seconds.
    std::chrono::duration<double> seconds() const;
};

/// `words` takes what follows too, because the shell splits `--dispatcher fifo, tricky` in two.
enum class Takes { nothing, value, words };

struct Flag {
    const char* name;
    char letter;
    std::function<void(const Value&)> apply;
    Takes takes = Takes::value;
    const char* other_name = nullptr;
};

/// Throws UsageError.
void apply_flags(int argc, char** argv, const std::vector<Flag>& flags);
