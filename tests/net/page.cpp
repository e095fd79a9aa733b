// The live page's server. test_page.py looks at it in a browser.

#include "support.hpp"

#include <list>

namespace {

std::string converse(const shunt::Page& page, const std::string& request) {
    const Socket socket(static_cast<int>(page.port()));
    socket.write(request);
    return socket.read(1 << 20);
}

std::string get(const shunt::Page& page, const std::string& path, const std::string& host = "localhost") {
    return converse(page, "GET " + path + " HTTP/1.1\r\nHost: " + host + "\r\n\r\n");
}

int code_of(const std::string& response) { return std::stoi(response.substr(response.find(' '))); }

} // namespace

TEST_CASE("the page serves the metrics and the dump, also while a stop is stuck") {
    Gate gate;
    const shunt::Environment env;
    const shunt::Page page(env);
    CHECK(page.url() == "http://127.0.0.1:" + std::to_string(page.port()) + "/");
    const shunt::Coop coop(env);
    const shunt::Agent valve = coop.agent("valve").on([&](Ping) { gate.pass(); });
    coop.start();
    shunt::send<Ping>(valve);
    REQUIRE(gate.is_reached());
    env.stop();

    CHECK(has(get(page, "/"), "content-security-policy: default-src 'none'"));
    CHECK(has(get(page, "/metrics"), "name=\"valve\""));
    CHECK(!has(get(page, "/metrics?kinds=env%2Cdispatcher"), "name=\"valve\""));
    CHECK(has(get(page, "/metrics?kinds=env,dispatcher"), "kind=\"dispatcher\""));
    CHECK(code_of(get(page, "/metrics?kinds=all")) == 400);
    CHECK(has(get(page, "/dump"), "in its handler of \"test.Ping\""));
    CHECK(has(get(page, "/dump.json"), "\"agent_count\":1"));
    CHECK(has(get(page, "/overview.json?sort=%ff&find=val"), "\"found\":1"));
    CHECK(code_of(get(page, "/../Cargo.toml")) == 404);

    gate.open();
    env.wait();
    CHECK(!Socket(static_cast<int>(page.port())).is_open());
    CHECK(status_of([&] { return shunt::Page(env); }) == Status::closed);
}

TEST_CASE("the page answers only to its own names, and only reads") {
    const shunt::Environment env;
    const shunt::Page page(env, shunt::PageOptions().host("plant.test"));
    for (const char* const host : {"localhost", "LOCALHOST:9", "127.0.0.1:80", "[::1]:80", "plant.test"}) {
        CHECK_MESSAGE(code_of(get(page, "/dump", host)) == 200, std::string(host));
    }
    for (const char* const host : {"other.test", "localhost.other.test", "127.0.0.1.other.test", "192.0.2.1", "",
                                   "other.test@localhost", "localhost\r\nHost: other.test"}) {
        CHECK_MESSAGE(code_of(get(page, "/dump", host)) == 403, std::string(host));
    }
    CHECK(code_of(converse(page, "GET /dump HTTP/1.0\r\n\r\n")) == 403);
    CHECK(code_of(converse(page, "POST /dump HTTP/1.1\r\nHost: localhost\r\n\r\n")) == 405);
    CHECK(code_of(converse(page, "\x16\x03 nonsense\r\n\r\n")) == 400);
}

TEST_CASE("clients that say nothing, or leave early, keep nobody out") {
    const shunt::Environment env;
    const shunt::Page page(env);
    std::list<Socket> silent;
    for (int count = 0; count < 100; ++count) {
        silent.emplace_back(static_cast<int>(page.port()));
        Socket(static_cast<int>(page.port())).write("GET /page.js HTTP/1.1\r\nHost: localhost\r\n\r\n");
    }
    CHECK(code_of(get(page, "/")) == 200);
    CHECK(silent.front().read(1).empty());
}

TEST_CASE("a page that cannot be served says why, and a released one frees its port") {
    const shunt::Environment env;
    shunt::Page first(env);
    const auto same_port = shunt::PageOptions().port(first.port());
    CHECK(status_of([&] { return shunt::Page(env, same_port); }) == Status::exists);
    first.reset();
    CHECK(code_of(get(shunt::Page(env, same_port), "/")) == 200);
    CHECK(status_of([&] { return shunt::Page(env, shunt::PageOptions().port(65536)); }) == Status::too_large);
    CHECK(status_of([&] { return shunt::Page(env, shunt::PageOptions().address("localhost")); }) == Status::invalid);
    const shunt::Environment simulated(shunt::Clock::virtual_time);
    CHECK(status_of([&] { return shunt::Page(simulated); }) == Status::wrong_context);
}
