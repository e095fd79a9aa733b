// A real nats-server on loopback, a client that shows the bytes on the wire, and the types that the tests send.

#ifndef SHUNT_TESTS_NET_SUPPORT_HPP
#define SHUNT_TESTS_NET_SUPPORT_HPP

#include <doctest/doctest.h>
#include <shunt/net.hpp>

#include <arpa/inet.h>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <mutex>
#include <sstream>
#include <sys/socket.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#endif

using namespace std::chrono_literals;
using shunt::DropReason;
using shunt::Status;

inline constexpr auto watchdog = 30s;

template <class Condition>
bool eventually(Condition condition) {
    const auto deadline = std::chrono::steady_clock::now() + watchdog;
    while (!condition()) {
        if (std::chrono::steady_clock::now() > deadline) {
            return false;
        }
        std::this_thread::sleep_for(1ms);
    }
    return true;
}

inline bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

template <class Body>
Status status_of(Body body) {
    try {
        body();
    } catch (const shunt::Error& error) {
        return error.status();
    }
    return Status::ok;
}

/// Speaks the protocol by hand, so that a test decides or sees every byte.
class Socket {
public:
    explicit Socket(int port) : fd_(socket(AF_INET, SOCK_STREAM, 0)) {
        sockaddr_in address{};
        address.sin_family = AF_INET;
        address.sin_port = htons(static_cast<std::uint16_t>(port));
        address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        is_open_ = connect(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
        const timeval patience{watchdog.count(), 0};
        setsockopt(fd_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    }
    Socket(const Socket&) = delete;
    Socket& operator=(const Socket&) = delete;
    ~Socket() { close(fd_); }

    [[nodiscard]] bool is_open() const { return is_open_; }

    void write(const std::string& bytes) const {
        REQUIRE(send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL) == static_cast<ssize_t>(bytes.size()));
    }

    /// Less only at the end of the stream.
    [[nodiscard]] std::string read(std::size_t size) const {
        std::string bytes(size, '\0');
        const ssize_t count = size == 0 ? 0 : recv(fd_, bytes.data(), size, MSG_WAITALL);
        bytes.resize(count < 0 ? 0 : static_cast<std::size_t>(count));
        return bytes;
    }

    [[nodiscard]] std::string read_line() const {
        std::string line;
        while (line.empty() || line.back() != '\n') {
            const std::string next = read(1);
            REQUIRE(!next.empty());
            line += next;
        }
        return line.substr(0, line.size() - 2);
    }

private:
    int fd_;
    bool is_open_;
};

class Server {
public:
    /// `settings` are lines of the server's configuration file.
    explicit Server(std::string settings = "") : settings_(std::move(settings)) {
        std::string pattern = (std::filesystem::temp_directory_path() / "shunt-nats-XXXXXX").string();
        REQUIRE(mkdtemp(pattern.data()) != nullptr);
        folder_ = pattern;
        start();
    }
    Server(const Server&) = delete;
    Server& operator=(const Server&) = delete;
    ~Server() {
        kill();
        std::error_code ignored;
        std::filesystem::remove_all(folder_, ignored);
    }

    /// The first start lets the server choose a port, and later ones use that again.
    void start() {
        const std::string config = folder_ / "server.conf";
        std::ofstream(config) << "host: 127.0.0.1\nport: " << port_ << "\nports_file_dir: " << folder_
                              << "\nlog_file: " << folder_ / "log"
                              << "\njetstream { store_dir: " << folder_ << " }\n"
                              << settings_;
        pid_ = fork();
        if (pid_ == 0) {
#ifdef __linux__
            prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
            execl(SHUNT_NATS_SERVER, "nats-server", "-c", config.c_str(), nullptr);
            _exit(127);
        }
        REQUIRE(eventually([this] {
            std::string ports;
            std::getline(std::ifstream(folder_ / ("nats-server_" + std::to_string(pid_) + ".ports")), ports);
            const bool is_whole = !ports.empty() && ports.back() == '}';
            port_ = is_whole ? std::stoi(ports.substr(ports.find("127.0.0.1:") + 10)) : port_;
            return is_whole;
        }));
    }

    void kill(int signal = SIGKILL) {
        if (pid_ > 0) {
            ::kill(pid_, signal);
            waitpid(std::exchange(pid_, 0), nullptr, 0);
        }
    }

    /// For a server that is not running: it loses its queues.
    void wipe() const { std::filesystem::remove_all(folder_ / "jetstream"); }

    /// It reads nothing from now on.
    void freeze() const {
        ::kill(pid_, SIGSTOP);
        waitpid(pid_, nullptr, WUNTRACED);
    }
    void thaw() const { ::kill(pid_, SIGCONT); }

    [[nodiscard]] int port() const { return port_; }
    [[nodiscard]] std::string url() const { return "nats://127.0.0.1:" + std::to_string(port_); }

private:
    std::string settings_;
    std::filesystem::path folder_;
    int port_ = -1;
    pid_t pid_ = 0;
};

struct Frame {
    std::string subject;
    std::string reply;
    /// Whole, from "NATS/1.0" to the empty line.
    std::string headers;
    std::string payload;
};

inline std::string with_header(const std::string& value) { return "NATS/1.0\r\nShunt: " + value + "\r\n\r\n"; }

class Peer {
public:
    explicit Peer(const Server& server) : socket_(server.port()) {
        socket_.write("CONNECT {\"headers\":true,\"verbose\":false,\"echo\":false,\"protocol\":1}\r\n");
    }

    void subscribe(const std::string& subject) {
        socket_.write("SUB " + subject + " " + std::to_string(++subscriptions_) + "\r\nPING\r\n");
        while (socket_.read_line() != "PONG") {
        }
    }

    void publish(const Frame& frame) const {
        const std::string sizes = frame.headers.empty() ? "" : std::to_string(frame.headers.size()) + " ";
        socket_.write((frame.headers.empty() ? "PUB " : "HPUB ") + frame.subject + " " + frame.reply + " " + sizes +
                      std::to_string(frame.headers.size() + frame.payload.size()) + "\r\n" + frame.headers +
                      frame.payload + "\r\n");
    }

    [[nodiscard]] Frame next() const {
        std::vector<std::string> words;
        while (words.empty() || (words[0] != "MSG" && words[0] != "HMSG")) {
            std::istringstream line(socket_.read_line());
            words.assign(std::istream_iterator<std::string>(line), {});
        }
        const bool has_headers = words[0] == "HMSG";
        const std::size_t header_size = has_headers ? std::stoul(words[words.size() - 2]) : 0;
        const std::string bytes = socket_.read(std::stoul(words.back()));
        return {words[1], words.size() == (has_headers ? 6U : 5U) ? words[3] : "", bytes.substr(0, header_size),
                bytes.substr(header_size)};
    }

    /// A number in what JetStream says at `api`, such as "STREAM.INFO.jobs".
    long jetstream_number(const std::string& api, const std::string& field) {
        if (subscriptions_ == 0) {
            subscribe("info");
        }
        publish({"$JS.API." + api, "info", "", ""});
        const std::string json = next().payload;
        const std::size_t at = json.find("\"" + field + "\":");
        REQUIRE_MESSAGE(at != std::string::npos, json);
        return std::stol(json.substr(at + field.size() + 3));
    }

private:
    Socket socket_;
    int subscriptions_ = 0;
};

struct Number {
    static constexpr const char* shunt_name = "test.Number";
    std::int32_t value;
};
struct Answer {
    static constexpr const char* shunt_name = "test.Answer";
    std::int32_t value;
};
struct Ping {
    static constexpr const char* shunt_name = "test.Ping";
};
/// Its codec refuses to write "unwritable" and to read "unreadable".
struct Text {
    static constexpr const char* shunt_name = "test.Text";
    std::string value;
};

inline std::string bytes_of(std::int32_t value) { return {reinterpret_cast<const char*>(&value), sizeof value}; }

/// What stands for one process: an environment with a connection.
class Node {
    mutable std::mutex mutex_;
    std::map<DropReason, std::vector<std::string>> dead_;

public:
    // Handlers refer to these two, so they outlive the environment.
    shunt::Mchain inbox;
    shunt::Mchain events;
    const shunt::Environment env{shunt::Reaction::ignore};
    shunt::Nats nats;

    explicit Node(const Server& server, shunt::NatsOptions options = {}) {
        inbox = shunt::Mchain(env);
        events = shunt::Mchain(env);
        nats = shunt::Nats(env, server.url(), options.events(events));
        env.on_failure([](const shunt::Event&) {});
        env.on_dead_letter([this](const shunt::Event& event) {
            const std::scoped_lock lock(mutex_);
            if (!event.is<shunt::NatsEvent>()) {
                dead_[event.reason()].emplace_back(event.detail());
            }
        });
        nats.add_plain<Number, Answer, Ping>();
        nats.add_codec<Text>(
            [](const Text& text) { return text.value != "unwritable" ? text.value : throw std::runtime_error("no"); },
            [](std::string_view bytes) {
                return bytes == "unreadable" ? std::nullopt : std::optional(Text{std::string(bytes)});
            });
    }

    /// The details of the dead letters with a reason.
    [[nodiscard]] std::vector<std::string> dead(DropReason reason) const {
        const std::scoped_lock lock(mutex_);
        return dead_.count(reason) != 0 ? dead_.at(reason) : std::vector<std::string>();
    }

    [[nodiscard]] bool has_no_dead_letters() const {
        const std::scoped_lock lock(mutex_);
        return dead_.empty();
    }

    [[nodiscard]] int next_number() const { return inbox.receive<Number>(watchdog).value().value; }

    shunt::NatsEvent await(shunt::NatsEvent::Kind kind) const { // NOLINT(modernize-use-nodiscard)
        for (;;) {
            const shunt::NatsEvent event = events.receive<shunt::NatsEvent>(watchdog).value();
            if (event.kind() == kind) {
                return event;
            }
        }
    }

    /// Starts an agent that `define` sets up.
    template <class F>
    shunt::Agent agent(F define) const {
        shunt::Coop coop(env);
        shunt::Agent made = coop.agent();
        define(made);
        coop.start();
        return made;
    }
};

/// Holds handlers up until the test lets them go.
class Gate {
public:
    void pass() {
        ++arrivals_;
        eventually([this] { return is_open_.load(); });
    }
    void open() { is_open_ = true; }
    [[nodiscard]] bool is_reached() const {
        return eventually([this] { return arrivals_ != 0; });
    }

private:
    std::atomic<int> arrivals_{0};
    std::atomic<bool> is_open_{false};
};

#endif
