// Mock devices, in a child process.

#pragma once

#include <sys/types.h>

#include <cstdint>

/// Of every hundred devices, number 3 is slow, 7 hangs up after a few polls, and 9 falls silent. A device's reading is
/// the sequence number that it was asked with. They end with this object, or with this process.
class MockDevices {
public:
    /// Forks, so make it before any thread.
    MockDevices();
    MockDevices(const MockDevices&) = delete;
    MockDevices& operator=(const MockDevices&) = delete;
    ~MockDevices();

    [[nodiscard]] std::uint16_t port() const { return port_; }

private:
    std::uint16_t port_ = 0;
    pid_t child_ = -1;
    /// The child ends when this end of a pipe is closed.
    int lifeline_ = -1;
};
