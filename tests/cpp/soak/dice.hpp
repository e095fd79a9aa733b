// Random choices, which a seed fixes for each thread.

#ifndef SHUNT_TESTS_SOAK_DICE_HPP
#define SHUNT_TESTS_SOAK_DICE_HPP

#include <cstdint>

/// The calling thread's random numbers, by SplitMix64.
struct Dice {
    static inline thread_local std::uint64_t state = 0;

    static std::uint64_t next() {
        std::uint64_t bits = state += 0x9e3779b97f4a7c15;
        bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9;
        bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111eb;
        return bits ^ (bits >> 31U);
    }
};

inline unsigned below(unsigned bound) { return static_cast<unsigned>(Dice::next() % bound); }
inline bool one_in(unsigned odds) { return below(odds) == 0; }

#endif
