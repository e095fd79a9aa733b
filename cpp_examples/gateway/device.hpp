// One device's protocol, as straight-line code. No wait here holds a thread.

#pragma once

#include "socket.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <random>
#include <thread>

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

struct Sample {
    Word device;
    Word reading;
    /// From the question to the answer.
    Clock::duration latency;
};

/// What the devices' agents share.
struct Site {
    std::uint16_t port = 0;
    shunt::Mbox writer;
    std::atomic<bool> is_closing{false};
    std::atomic<Word> ever_online{0};
    std::atomic<Word> reconnects{0};
    std::atomic<Word> samples_read{0};
};

/// Stands for a call into a vendor's library, which blocks.
inline Word vendor_sign(Word challenge) {
    std::this_thread::sleep_for(20us);
    return signature_of(challenge);
}

/// Connects, shakes hands and polls. Whatever goes wrong, it backs off and begins again.
inline shunt::Task<> run_device(shunt::Agent self, Site& site, Word device) {
    constexpr auto patience = 2s;
    constexpr auto first_backoff = 100ms;
    constexpr auto longest_backoff = 3200ms;
    std::minstd_rand random(static_cast<unsigned>(device));
    std::uniform_real_distribution jitter(0.5, 1.0);
    bool has_been_online = false;

    for (auto backoff = first_backoff;; backoff = std::min(2 * backoff, longest_backoff)) {
        try {
            const Socket socket = Socket::connect(site.port);
            const Word challenge = co_await socket.read(self, patience);
            const Word signature = co_await self.blocking([challenge] { return vendor_sign(challenge); });
            socket.write(device);
            socket.write(signature);
            const std::chrono::milliseconds period(co_await socket.read(self, patience));
            site.ever_online += std::exchange(has_been_online, true) ? 0 : 1;
            backoff = first_backoff;

            Clock::time_point due = Clock::now();
            for (Word sequence = 1; !site.is_closing; ++sequence) {
                const Clock::time_point asked = Clock::now();
                socket.write(sequence);
                const Word reading = co_await socket.read(self, patience);
                if (site.is_closing) {
                    break;
                }
                ++site.samples_read;
                // While the writer is behind, this waits for room, and so the device is not polled.
                co_await self.send(site.writer, Sample{device, reading, Clock::now() - asked});

                const Clock::time_point now = Clock::now();
                due = std::max(due + period, now);
                co_await self.after(due - now);
            }
            co_return;
        } catch (const std::exception&) {
            ++site.reconnects;
        }
        co_await self.after(backoff * jitter(random));
    }
}
