#include "mock_devices.hpp"

#include "socket.hpp"

#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <cstdio>

namespace {

using namespace std::chrono_literals;

constexpr Word period_ms = 100;

shunt::Task<> act_as_device(shunt::Agent self, Socket socket, Word challenge) {
    try {
        socket.write(challenge);
        const Word kind = co_await socket.read(self, shunt::never) % 100;
        const Word signature = co_await socket.read(self, shunt::never);
        if (signature != signature_of(challenge)) {
            co_return;
        }
        socket.write(period_ms);
        for (;;) {
            const Word sequence = co_await socket.read(self, shunt::never);
            if (kind == 3) {
                co_await self.after(250ms);
            } else if (kind == 7 && sequence > 3) {
                co_return;
            } else if (kind == 9 && sequence > 5) {
                continue;
            }
            socket.write(sequence);
        }
    } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): the gateway has hung up.
    }
}

shunt::Task<> accept_connections(shunt::Agent self, const Socket& listener) {
    for (Word challenge = 1;;) {
        co_await self.readable(listener.fd());
        for (int fd = 0; (fd = accept(listener.fd(), nullptr, nullptr)) >= 0;) {
            self.spawn(act_as_device(self, Socket(fd), challenge++));
        }
    }
}

[[noreturn]] void serve(const Socket& listener, int lifeline) try {
    // Ctrl-C reaches the whole group of processes, and the gateway must be the one to end first.
    std::signal(SIGINT, SIG_IGN);
    std::signal(SIGTERM, SIG_IGN);
    const shunt::Environment env;
    const shunt::Coop coop(env);
    const shunt::Agent agent = coop.agent();
    agent.spawn(accept_connections(agent, listener));
    coop.start();
    for (char byte = 0; read(lifeline, &byte, 1) < 0 && errno == EINTR;) {
    }
    _exit(0);
} catch (const std::exception& error) {
    std::fprintf(stderr, "gateway: the mock devices failed: %s\n", error.what());
    _exit(1);
}

} // namespace

MockDevices::MockDevices() {
    const Socket listener = Socket::listen();
    port_ = listener.port();
    int ends[2];
    checked(pipe(ends), "pipe");
    child_ = checked(fork(), "fork");
    if (child_ == 0) {
        close(ends[1]);
        serve(listener, ends[0]);
    }
    close(ends[0]);
    lifeline_ = ends[1];
}

MockDevices::~MockDevices() {
    close(lifeline_);
    while (waitpid(child_, nullptr, 0) < 0 && errno == EINTR) {
    }
}
