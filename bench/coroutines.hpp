// What the benchmarks of coroutines share with their peer: the sizes, and connections on loopback.

#ifndef SHUNT_BENCH_COROUTINES_HPP
#define SHUNT_BENCH_COROUTINES_HPP

#include "harness.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>

namespace bench {

constexpr Count awaited_requests = 1'000'000;
/// Over all connections together. The first are not timed, because they include starting the coroutines.
constexpr Count tcp_round_trips = 110'000;
constexpr Count untimed_round_trips = 10'000;
using Packet = Padded<64>;

/// Counts and times the round trips of all connections.
class alignas(128) RoundTrips {
public:
    /// Whether this one was the last.
    bool add() {
        const Count count = ++count_;
        if (count == untimed_round_trips) {
            began_ = Clock::now();
        } else if (count == tcp_round_trips) {
            ended_ = Clock::now();
        }
        return count == tcp_round_trips;
    }

    [[nodiscard]] Figure figure() const {
        expect(count_ == tcp_round_trips, "every round trip once");
        const std::chrono::duration<double, std::nano> span = ended_ - began_;
        return {span.count() / (tcp_round_trips - untimed_round_trips), "ns/op"};
    }

private:
    std::atomic<Count> count_{0};
    Clock::time_point began_;
    Clock::time_point ended_;
};

/// The two ends of a TCP connection. Neither blocks, and closing one resets it, which leaves no port in TIME_WAIT.
struct Connection {
    int client;
    int server;
};

inline std::vector<Connection> connect_on_loopback(Count count) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = std::max<rlim_t>(limit.rlim_cur, 2 * count + 64);
    expect(setrlimit(RLIMIT_NOFILE, &limit) == 0, "two descriptors for each connection; raise `ulimit -Hn`");

    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* const name = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    expect(bind(listener, name, size) == 0 && listen(listener, 1) == 0 && getsockname(listener, name, &size) == 0,
           "a port to listen on");

    std::vector<Connection> connections(count);
    for (Connection& connection : connections) {
        connection.client = socket(AF_INET, SOCK_STREAM, 0);
        expect(connect(connection.client, name, size) == 0, "a connection");
        connection.server = accept(listener, nullptr, nullptr);
        for (const int fd : {connection.client, connection.server}) {
            const int on = 1;
            const linger reset{1, 0};
            expect(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0 &&
                       setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset) == 0 &&
                       fcntl(fd, F_SETFL, O_NONBLOCK) == 0,
                   "a socket that takes its options");
        }
    }
    close(listener);
    return connections;
}

/// `tcp(connections, threads)` has a coroutine at each end of each connection, all on those threads.
template <Figure (*request)(), Figure (*tcp)(Count, Count)>
std::vector<Workload> coroutine_workloads() {
    return {{"awaited_request", request},
            {"tcp_10", [] { return tcp(10, 1); }},
            {"tcp_5000", [] { return tcp(5000, 1); }},
            {"tcp_10_two_threads", [] { return tcp(10, 2); }},
            {"tcp_5000_two_threads", [] { return tcp(5000, 2); }}};
}

} // namespace bench

#endif
