// The peer for coroutines: Asio's awaitables, with its channels and its sockets.

// Asio 1.22 does not detect the coroutines of Clang, and uses std::exchange without including its header.
#define ASIO_HAS_CO_AWAIT 1
#define ASIO_HAS_STD_COROUTINE 1
#include <utility>

#include "../coroutines.hpp"

#include <asio.hpp>
#include <asio/experimental/channel.hpp>

namespace bench {
namespace {

using asio::awaitable;
using asio::use_awaitable;
using Channel = asio::experimental::channel<void(asio::error_code, Count)>;
using Socket = asio::ip::tcp::socket;

void rethrow(const std::exception_ptr& failure) {
    if (failure) {
        std::rethrow_exception(failure);
    }
}

awaitable<void> answer(Channel& requests, Channel& replies) {
    for (Count left = awaited_requests; left != 0; --left) {
        const Count value = co_await requests.async_receive(use_awaitable);
        co_await replies.async_send(asio::error_code(), value + 1, use_awaitable);
    }
}

awaitable<void> ask(Channel& requests, Channel& replies, Count& value) {
    for (Count left = awaited_requests; left != 0; --left) {
        co_await requests.async_send(asio::error_code(), value, use_awaitable);
        value = co_await replies.async_receive(use_awaitable);
    }
}

Figure awaited_request() {
    asio::io_context context(1);
    Channel requests(context, 1);
    Channel replies(context, 1);
    Count value = 0;
    asio::co_spawn(context, answer(requests, replies), rethrow);
    asio::co_spawn(context, ask(requests, replies, value), rethrow);
    const Stopwatch watch;
    context.run();
    expect(value == awaited_requests, "every request answered");
    return watch.per(awaited_requests);
}

awaitable<void> echo(Socket& socket, Count rounds) {
    for (Packet packet{}; rounds != 0; --rounds) {
        const auto buffer = asio::buffer(&packet, sizeof packet);
        expect(co_await socket.async_read_some(buffer, use_awaitable) == sizeof packet, "a whole packet");
        ++packet.value;
        expect(co_await socket.async_write_some(buffer, use_awaitable) == sizeof packet, "room for a packet");
    }
}

awaitable<void> call(Socket& socket, Count rounds, RoundTrips& trips) {
    Packet packet{};
    for (Count round = 1; round <= rounds; ++round) {
        const auto buffer = asio::buffer(&packet, sizeof packet);
        expect(co_await socket.async_write_some(buffer, use_awaitable) == sizeof packet, "room for a packet");
        expect(co_await socket.async_read_some(buffer, use_awaitable) == sizeof packet, "a whole packet");
        expect(packet.value == round, "its own answer");
        trips.add();
    }
}

Figure tcp(Count connections, Count threads) {
    asio::io_context context(static_cast<int>(threads));
    RoundTrips trips;
    std::vector<Socket> sockets;
    sockets.reserve(2 * connections);
    for (const auto [client, server] : connect_on_loopback(connections)) {
        const Count rounds = tcp_round_trips / connections;
        asio::co_spawn(context, echo(sockets.emplace_back(context, asio::ip::tcp::v4(), server), rounds), rethrow);
        asio::co_spawn(context, call(sockets.emplace_back(context, asio::ip::tcp::v4(), client), rounds, trips),
                       rethrow);
    }
    Threads(threads, [&](Count) { context.run(); }).join();
    return trips.figure();
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    return bench::run_named(argc, argv, bench::coroutine_workloads<bench::awaited_request, bench::tcp>());
}
