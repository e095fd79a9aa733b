// The bytes on the wire, which are a stored format, and all that a stranger might put there.

#include "support.hpp"

#include <random>
#include <set>

using namespace std::string_literals;

namespace {

struct Odd {
    static constexpr const char* shunt_name = "a b;c=d%\r\nShunt: \xc3\xa9::x/y_z-1.2";
};

} // namespace

// Queues hold these bytes. A change here is a new version, and this test then stays as it is for the old one.
TEST_CASE("version 1 is written byte for byte as documented") {
    Server server;
    server.kill();
    const Node node(server, shunt::NatsOptions().in_background());
    node.nats.add_plain<Odd>();
    const auto import = node.nats.import_subject<Ping>("in", node.inbox);
    server.start();
    Peer peer(server);
    peer.subscribe("out");
    node.nats.flush();
    const shunt::Mbox out = node.nats.subject("out", shunt::SubjectOptions().replies<Text>());
    const auto next_is = [&](const std::string& headers, const std::string& payload) {
        const Frame frame = peer.next();
        CHECK(frame.headers == headers);
        CHECK(frame.payload == payload);
    };

    shunt::send<Text>(out, "hello");
    next_is("NATS/1.0\r\nShunt: v=1; type=test.Text\r\n\r\n", "hello");
    shunt::send<Number>(out, 258);
    next_is("NATS/1.0\r\nShunt: v=1; type=test.Number\r\n\r\n", bytes_of(258));
    shunt::send<Odd>(out);
    next_is("NATS/1.0\r\nShunt: v=1; type=a%20b%3Bc%3Dd%25%0D%0AShunt:%20%C3%A9::x/y_z-1.2\r\n\r\n", "");
    shunt::send<Text>(node.nats.subject("out", shunt::SubjectOptions().bare()), "bare");
    next_is("", "bare");

    // A filter runs on the connection's thread, so these are all in the outbox before any is written.
    const shunt::Mbox trigger(node.env);
    const auto burst = shunt::bind_transformed(trigger, node.nats.subject("out", shunt::SubjectOptions().packed()),
                                               [](const Ping&, const shunt::Mbox& to) {
                                                   for (const char* const text : {"ab", "", "c"}) {
                                                       shunt::send<Text>(to, text);
                                                   }
                                               });
    const auto trigger_import = node.nats.import_subject<Ping>("trigger", trigger);
    shunt::send<Ping>(node.nats.subject("trigger"));
    next_is("NATS/1.0\r\nShunt: v=1; type=test.Text; count=3\r\n\r\n", "\2\0\0\0ab\0\0\0\0\1\0\0\0c"s);

    peer.publish({"in", "out", with_header("v=1; type=test.Ping"), ""});
    shunt::reply<Text>(node.inbox.receive(watchdog), "pong");
    next_is("NATS/1.0\r\nShunt: v=1; type=test.Text\r\n\r\n", "pong");
    peer.publish({"in", "out", with_header("v=1; type=test.Ping"), ""});
    node.inbox.receive(watchdog).reset();
    next_is("NATS/1.0\r\nShunt: v=1; error=no_reply\r\n\r\n", "");
    peer.publish({"in", "out", with_header("v=1; type=test.Text"), ""});
    next_is("NATS/1.0\r\nShunt: v=1; error=bad_request\r\n\r\n", "");
    peer.publish({"in", "out", with_header("v=1; type=test.Ping"), ""});
    shunt::reply<Text>(node.inbox.receive(watchdog), "unwritable");
    next_is("NATS/1.0\r\nShunt: v=1; error=bad_reply\r\n\r\n", "");

    std::thread responder([&] {
        const Frame request = peer.next();
        const std::string start = "NATS/1.0\r\nShunt: v=1; type=test.Ping; timeout_us=";
        CHECK(request.headers.substr(0, start.size()) == start);
        const long timeout = std::stol(request.headers.substr(start.size()));
        CHECK((timeout > 60'000'000 && timeout <= 90'000'000));
        peer.publish({request.reply, "", with_header("v=1; type=test.Text"), "by hand"});
    });
    CHECK(shunt::ask<Text>(out, 90s, Ping{}).value == "by hand");
    responder.join();
}

TEST_CASE("version 1 is read as documented") {
    const Server server;
    const Node node(server);
    node.nats.add_plain<Odd>();
    const auto import = node.nats.import_subject<Text, Odd>("in", node.inbox);
    const auto bare_import = node.nats.import_subject<Text>("bare", node.inbox, shunt::ImportOptions().bare());
    const Peer peer(server);
    peer.publish({"in", "", "NATS/1.0\r\nOther: 1\r\nShunt:v=1;later=field;type=test%2EText\r\n\r\n", "one"});
    peer.publish({"in", "", with_header("v=1; type=test.Text; count=2"), "\3\0\0\0two\5\0\0\0three"s});
    for (const char* const expected : {"one", "two", "three"}) {
        CHECK(node.inbox.receive<Text>(watchdog).value().value == expected);
    }
    peer.publish({"in", "", with_header("v=1; type=a%20b%3Bc%3Dd%25%0D%0AShunt:%20%C3%A9::x/y_z-1.2"), ""});
    CHECK(node.inbox.receive(watchdog).is<Odd>());
    peer.publish({"bare", "", "", "four"});
    CHECK(node.inbox.receive<Text>(watchdog).value().value == "four");
    CHECK(node.has_no_dead_letters());
}

TEST_CASE("a wrong size, name or header is a dead letter that says so, and reaches no handler") {
    const Server server;
    const Node node(server);
    const auto import = node.nats.import_subject<Number, Ping, Text>("in", node.inbox);
    const std::string number = bytes_of(1);
    const std::pair<Frame, const char*> cases[] = {
        {{"in", "", "", number}, "no Shunt header"},
        {{"in", "", "NATS/1.0\r\nshunt: v=1; type=test.Number\r\n\r\n", number}, "no Shunt header"},
        {{"in", "", with_header("v=1; type=test.Number\r\nShunt: v=1; type=test.Text"), number}, "several"},
        {{"in", "", with_header("v=2; type=test.Number"), number}, "version"},
        {{"in", "", with_header(""), number}, "version"},
        {{"in", "", with_header("v=1"), number}, "names no type"},
        {{"in", "", with_header("v=1; type"), number}, "malformed"},
        {{"in", "", with_header("v=1; type=test.Text; type=test.Number"), number}, "malformed"},
        {{"in", "", with_header("v=1; type=test.Answer"), number}, "test.Answer"},
        {{"in", "", with_header("v=1; type=shunt.coop_end"), number}, "not accepted"},
        {{"in", "", with_header("v=1; type=test.Number%00%0A"), number}, "test.Number\\x00\\n"},
        {{"in", "", with_header("v=1; type=test.Number"), "123"}, "3 bytes"},
        {{"in", "", with_header("v=1; type=test.Number"), "12345"}, "5 bytes"},
        {{"in", "", with_header("v=1; type=test.Ping"), "x"}, "1 bytes"},
        {{"in", "", with_header("v=1; type=test.Text"), "unreadable"}, "refused"},
        {{"in", "", with_header("v=1; type=test.Number; timeout_us=-1"), number}, "malformed"},
        {{"in", "", with_header("v=1; type=test.Number; count=99999999999999999999"), number}, "malformed"},
        {{"in", "", with_header("v=1; type=test.Number; count=0"), ""}, "pack"},
        {{"in", "", with_header("v=1; type=test.Ping; count=4000000000"), "\0\0\0\0"s}, "pack"},
        {{"in", "", with_header("v=1; type=test.Number; count=2"), "\4\0\0\0"s + number + "\xff\xff\xff\xff"}, "pack"},
        {{"in", "", "NATS/1.0 503\r\nShunt: v=1; type=test.Number\r\n\r\n", number}, "status"},
        {{"in", "$JS.API.STREAM.DELETE.jobs", with_header("v=1; type=test.Number"), number}, "reply subject"},
    };
    const Peer peer(server);
    for (const auto& [frame, words] : cases) {
        INFO(frame.headers, frame.payload);
        const std::size_t before = node.dead(DropReason::undecodable).size();
        peer.publish(frame);
        peer.publish({"in", "", with_header("v=1; type=test.Number"), bytes_of(2)});
        REQUIRE(node.next_number() == 2);
        REQUIRE(node.dead(DropReason::undecodable).size() == before + 1);
        CHECK(has(node.dead(DropReason::undecodable).back(), words));
    }
    CHECK(node.env.stats().at(shunt::StatsKind::mchain, "nats").dropped_for(DropReason::undecodable) ==
          std::size(cases));
}

TEST_CASE("damaged packs give only whole messages of the imported type, and each is accounted for") {
    const Server server;
    const Node node(server);
    const auto import = node.nats.import_subject<Number, Ping>("in", node.inbox);
    const Peer peer(server);
    std::mt19937 random(2); // NOLINT(bugprone-random-generator-seed)
    const std::string alphabet = "v=1; %type.count02";
    for (int round = 0; round < 1000; ++round) {
        std::string header = "v=1; type=test.Number; count=2";
        std::string payload = "\4\0\0\0abcd\4\0\0\0abcd"s;
        header[random() % header.size()] = alphabet[random() % alphabet.size()];
        payload[random() % 2 * 8 + random() % 4] = static_cast<char>(random() % 2 * 4);
        peer.publish({"in", "", with_header(header), payload.substr(0, payload.size() - random() % 2)});
    }
    peer.publish({"in", "", with_header("v=1; type=test.Ping"), ""});
    std::size_t whole = 0;
    for (shunt::Message next = node.inbox.receive(watchdog); !next.is<Ping>(); next = node.inbox.receive(watchdog)) {
        REQUIRE(bytes_of(next.as<Number>().value) == "abcd");
        ++whole;
    }
    CHECK(whole != 0);
    CHECK(whole / 2 + node.dead(DropReason::undecodable).size() >= 1000);
}

TEST_CASE("a header block that the client cannot parse costs the connection, which comes back") {
    const Server server;
    const Node node(server);
    const auto import = node.nats.import_subject<Number>("in", node.inbox);
    Peer(server).publish({"in", "", "NATS/1.0\r\nShunt: v=1; type=\xff\r\n\r\n", bytes_of(1)});
    node.await(shunt::NatsEvent::Kind::disconnected);
    node.await(shunt::NatsEvent::Kind::connected);
    shunt::send<Number>(node.nats.subject("in"), 2);
    CHECK(node.next_number() == 2);
}

TEST_CASE("text in a subject adds no token, wildcard or line") {
    const Server server;
    const Node node(server);
    for (const std::string& subject :
         {""s, "a b"s, "a\r\nPUB b 0"s, "a\tb"s, "a..b"s, ".a"s, "a."s, "a\0b"s, "a\xc2\xa0z"s, "\xff"s, "a.>.b"s}) {
        INFO(subject);
        CHECK(status_of([&] { return node.nats.subject(subject); }) == Status::invalid);
        CHECK(status_of([&] { return node.nats.import_subject<Ping>(subject, node.inbox); }) == Status::invalid);
    }
    CHECK(status_of([&] { return node.nats.subject("a.*"); }) == Status::invalid);
    CHECK(status_of([&] { return node.nats.subject(">"); }) == Status::invalid);
    CHECK(status_of([&] { node.nats.create_queue("a.b"); }) == Status::invalid);
    CHECK(status_of([&] { return node.nats.import_queue<Ping>("../a", node.inbox); }) == Status::invalid);
    const auto two_lines = shunt::ImportOptions().group("a 1\r\nSUB >");
    CHECK(status_of([&] { return node.nats.import_subject<Ping>("a", node.inbox, two_lines); }) == Status::invalid);

    const std::string names[] = {"", "%", "*", ">", "%3E", "a.b", "a b\r\n", "\0"s, "\xff", "$SYS", "pump-1_a"};
    std::vector<shunt::Import> imports;
    for (const std::string& name : names) {
        imports.push_back(node.nats.import_subject<Ping>("plant." + shunt::subject_token(name), node.inbox));
    }
    for (const std::string& name : names) {
        shunt::send<Ping>(node.nats.subject("plant." + shunt::subject_token(name)));
    }
    node.nats.flush();
    node.nats.flush();
    CHECK(node.inbox.size() == std::size(names));
    CHECK(shunt::subject_token("pump-1_a.>") == "pump-1_a%2E%3E");
}

TEST_CASE("what the server does not permit is an error or a dead letter") {
    const Server server("authorization { users = [{user: a, password: b, permissions: "
                        "{publish: [open], subscribe: [open, \"_INBOX.>\"]}}] }\n");
    const Node node(server, shunt::NatsOptions().user("a", "b"));
    CHECK(status_of([&] { return node.nats.import_subject<Ping>("closed", node.inbox); }) == Status::network);
    const auto import = node.nats.import_subject<Ping>("open", node.inbox);
    shunt::send<Ping>(node.nats.subject("open"));
    CHECK(node.nats.try_flush(watchdog) == Status::ok);
    shunt::send<Ping>(node.nats.subject("closed"));
    CHECK(node.nats.try_flush(watchdog) == Status::network);
    REQUIRE(node.dead(DropReason::rejected).size() == 1);
    CHECK(has(node.dead(DropReason::rejected)[0], "closed"));
}
