// shunt_coroutines: tasks that await replies and sockets. The same workloads for Asio are in peers/asio.cpp.

#include "coroutines.hpp"

#include <shunt/task.hpp>

namespace bench {
namespace {

shunt::Task<> ask(shunt::Agent self, shunt::Mbox server, Figure& figure) {
    Word word{0};
    const Stopwatch watch;
    for (Count left = awaited_requests; left != 0; --left) {
        word = co_await self.ask<Word>(server, shunt::never, word);
    }
    figure = watch.per(awaited_requests);
    expect(word.value == awaited_requests, "every request answered");
    self.env().stop();
}

Figure awaited_request() {
    Figure figure{};
    const shunt::Environment env;
    const shunt::Coop coop(env);
    const shunt::Agent server = coop.agent();
    server.on([](const Word& word, const shunt::Message& request) { shunt::reply<Word>(request, word.value + 1); });
    const shunt::Agent client = coop.agent();
    client.spawn(ask(client, server, figure));
    coop.start();
    env.wait();
    return figure;
}

shunt::Task<> echo(shunt::Agent self, int fd, Count rounds) {
    for (Packet packet{}; rounds != 0; --rounds) {
        co_await self.readable(fd);
        expect(recv(fd, &packet, sizeof packet, 0) == sizeof packet, "a whole packet");
        ++packet.value;
        expect(send(fd, &packet, sizeof packet, 0) == sizeof packet, "room for a packet");
    }
}

shunt::Task<> call(shunt::Agent self, int fd, Count rounds, RoundTrips& trips) {
    Packet packet{};
    for (Count round = 1; round <= rounds; ++round) {
        expect(send(fd, &packet, sizeof packet, 0) == sizeof packet, "room for a packet");
        co_await self.readable(fd);
        expect(recv(fd, &packet, sizeof packet, 0) == sizeof packet, "a whole packet");
        expect(packet.value == round, "its own answer");
        if (trips.add()) {
            self.env().stop();
        }
    }
}

Figure tcp(Count connections, Count threads) {
    RoundTrips trips;
    const shunt::Environment env;
    const shunt::Coop coop(env,
                           threads == 1 ? shunt::one_thread(env) : shunt::pool(env, static_cast<unsigned>(threads)));
    for (const auto [client, server] : connect_on_loopback(connections)) {
        const Count rounds = tcp_round_trips / connections;
        const shunt::Agent answerer = coop.agent();
        const shunt::Agent caller = coop.agent();
        answerer.spawn(echo(answerer, server, rounds));
        caller.spawn(call(caller, client, rounds, trips));
    }
    coop.start();
    env.wait();
    return trips.figure();
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    return bench::run_named(argc, argv, bench::coroutine_workloads<bench::awaited_request, bench::tcp>());
}
