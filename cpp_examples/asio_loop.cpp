// Agents that share an Asio io_context. The dispatcher is one line: it posts each demand.
//
// Handlers and Asio's completions all run on the thread that calls io.run(), so an agent can own a socket and needs no
// lock. Here one agent writes lines to a socket, and another reads them from the other end.

#include <shunt.hpp>

#include <asio/io_context.hpp>
#include <asio/local/connect_pair.hpp>
#include <asio/local/stream_protocol.hpp>
#include <asio/post.hpp>
#include <asio/read_until.hpp>
#include <asio/write.hpp>

#include <iostream>
#include <string>

using Socket = asio::local::stream_protocol::socket;

struct Line {
    std::string text;
};

/// Sends each line that arrives on the socket to `to`, until the other end closes.
void read_lines(Socket& socket, std::string& buffer, const shunt::Mbox& to) {
    asio::async_read_until(socket, asio::dynamic_buffer(buffer), '\n', [&, to](auto error, std::size_t size) {
        if (!error) {
            shunt::send<Line>(to, buffer.substr(0, size - 1));
            buffer.erase(0, size);
            read_lines(socket, buffer, to);
        }
    });
}

int main() {
    asio::io_context io;
    Socket near(io);
    Socket far(io);
    asio::local::connect_pair(near, far);
    std::string buffer;
    std::string heard;

    shunt::Environment env;
    const shunt::Dispatcher on_asio = shunt::custom_dispatcher(env, "asio", [&io](shunt::Demand demand) {
        asio::post(io, [demand = std::move(demand)]() mutable { demand.run(); });
    });
    const shunt::Coop coop(env, on_asio);
    // Keeps io.run() going for as long as the agents need it.
    coop.on_ended([work = asio::make_work_guard(io)](shunt::EndReason) mutable { work.reset(); });

    const shunt::Agent writer = coop.agent(shunt::AgentOptions("writer").on_finish([&] { near.close(); }));
    writer.on([&](const Line& line) { asio::write(near, asio::buffer(line.text + '\n')); });

    const shunt::Agent reader = coop.agent("reader");
    reader.on([&](const Line& line) {
        std::cout << "read: " << line.text << '\n';
        heard += line.text;
        if (line.text == "go") {
            env.stop();
        }
    });
    read_lines(far, buffer, reader);
    coop.start();

    for (const char* word : {"ready", "steady", "go"}) {
        shunt::send<Line>(writer, word);
    }
    io.run();
    env.wait();
    return heard == "readysteadygo" ? 0 : 1;
}
