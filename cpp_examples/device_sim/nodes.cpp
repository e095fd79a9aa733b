#include "nodes.hpp"

#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <random>
#include <thread>

extern char** environ; // NOLINT(readability-redundant-declaration): only some systems' headers have it.

namespace {

using namespace std::chrono_literals;

/// After this long without a word, the other side is taken to be dead.
constexpr auto patience = 20s;

struct Greet {
    static constexpr const char* shunt_name = "device_sim.Greet";
};

struct Begin {
    static constexpr const char* shunt_name = "device_sim.Begin";
};

struct Measure {
    static constexpr const char* shunt_name = "device_sim.Measure";
    std::uint8_t is_last;
};

/// The reply to all three.
struct Loads {
    static constexpr const char* shunt_name = "device_sim.Loads";
    std::array<Load, contenders.size()> by_run;
};

/// The dashboard indexes arrays by what these hold, so not any bytes will do. Their times are on the monotonic clock,
/// which the processes of one machine share.
template <class T, class Check>
void add_checked(const shunt::Nats& nats, Check is_sound) {
    nats.add_codec<T>([](const T& value) { return std::string_view(reinterpret_cast<const char*>(&value), sizeof(T)); },
                      [is_sound](std::string_view bytes) {
                          T value{};
                          bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
                          return bytes.size() == sizeof(T) && is_sound(value) ? std::optional(value) : std::nullopt;
                      });
}

shunt::Nats connect(const shunt::EnvironmentRef& env, const Options& options) {
    shunt::Nats nats(env, options.nats);
    nats.add_plain<Greet, Begin, Measure, Loads, DeviceUp>();
    add_checked<Scheduled>(nats, [](const Scheduled& it) { return it.work <= Work::io && it.due >= 0s; });
    add_checked<Started>(nats,
                         [](const Started& it) { return it.work <= Work::io && it.due >= 0s && it.at >= it.due; });
    return nats;
}

/// The session keeps simulations that share a server apart.
std::string subject(const std::string& session, const char* kind, std::size_t number) {
    return "device_sim." + shunt::subject_token(session) + "." + kind + "." + std::to_string(number);
}

template <class Request>
Loads ask(const shunt::Mbox& node, Request request) try {
    return shunt::ask<Loads>(node, patience, request);
} catch (const shunt::Error& error) {
    throw std::runtime_error(std::string("a node does not answer: ") + error.what());
}

} // namespace

OtherNodes::Process::Process(std::vector<std::string> arguments) {
    std::vector<char*> words(arguments.size() + 1);
    std::transform(arguments.begin(), arguments.end(), words.begin(), [](std::string& word) { return word.data(); });
    if (const int error = posix_spawnp(&id_, words[0], nullptr, nullptr, words.data(), environ)) {
        throw std::runtime_error(std::string("cannot start a node: ") + std::strerror(error));
    }
}

OtherNodes::Process::~Process() {
    if (!has_ended()) {
        kill(id_, SIGKILL);
        waitpid(id_, nullptr, 0);
    }
}

bool OtherNodes::Process::has_ended() {
    id_ = id_ != 0 && waitpid(id_, nullptr, WNOHANG) == 0 ? id_ : 0;
    return id_ == 0;
}

OtherNodes::OtherNodes(const Options& options, std::list<Run>& runs, std::vector<std::string> arguments)
    : options_(options) {
    if (options.nodes == 1) {
        return;
    }
    session_ = std::to_string(std::random_device()());
    for (const Run& run : runs) {
        connections_.push_back(connect(run.env(), options));
    }
    arguments.insert(arguments.begin() + 1, {"--join", ""});
    for (std::uint32_t node = 1; node < options.nodes; ++node) {
        arguments[2] = std::to_string(node) + ":" + session_;
        processes_.emplace_back(arguments);
        nodes_.push_back(
            connections_[0].subject(subject(session_, "node", node), shunt::SubjectOptions().replies<Loads>()));
    }
    auto process = processes_.begin();
    for (const shunt::Mbox& node : nodes_) {
        shunt::Message reply;
        while (shunt::try_ask(node, patience, Greet{}, reply) == shunt::Status::no_reply && !process->has_ended()) {
            std::this_thread::sleep_for(10ms);
        }
        if (!reply) {
            throw std::runtime_error("a node has not started");
        }
        ++process;
    }
}

void OtherNodes::start(std::list<Run>& runs) {
    auto run = runs.begin();
    for (const shunt::Nats& nats : connections_) {
        const std::string reports = subject(session_, "dashboard", imports_.size());
        // A node announces all its devices at once.
        const auto room = shunt::ImportOptions().capacity(SHUNT_MAX_CAPACITY).max_bytes(std::size_t{1} << 30U);
        imports_.push_back(nats.import_subject<Scheduled, Started, DeviceUp>(reports, run++->dashboard(), room));
    }
    for (const shunt::Mbox& node : nodes_) {
        ask(node, Begin{});
    }
}

std::vector<Load> OtherNodes::measure(bool is_last) {
    std::vector<Load> sums(options_.dispatchers.size());
    for (const shunt::Mbox& node : nodes_) {
        const Loads loads = ask(node, Measure{is_last});
        std::transform(sums.begin(), sums.end(), loads.by_run.begin(), sums.begin(), std::plus());
    }
    for (const shunt::Nats& nats : connections_) {
        nats.flush(patience);
    }
    return sums;
}

void serve_first_node(const Options& options, std::list<Run>& runs) {
    // It outlasts those of the runs, whose last counts it sends.
    const shunt::Environment env;
    const shunt::Mchain requests(env);
    const shunt::Import import =
        connect(env, options)
            .import_subject<Greet, Begin, Measure>(subject(options.session, "node", options.node), requests);
    std::vector<shunt::Mbox> dashboards;
    for (const Run& run : runs) {
        const std::string reports = subject(options.session, "dashboard", dashboards.size());
        dashboards.push_back(connect(run.env(), options).subject(reports, shunt::SubjectOptions().packed()));
    }
    for (bool is_last = false; !is_last;) {
        const shunt::Message request = requests.receive(patience);
        if (!request) {
            throw std::runtime_error("the first node has fallen silent");
        }
        is_last = request.is<Measure>() && request.as<Measure>().is_last != 0;
        Loads loads{};
        std::size_t index = 0;
        for (Run& run : runs) {
            if (request.is<Begin>()) {
                run.start_devices(dashboards[index]);
            } else if (request.is<Measure>()) {
                Load& load = loads.by_run[index] = run.measure(is_last);
                if (is_last) {
                    // The stop flushes the reports.
                    const Result result = run.finish();
                    load.devices_created = result.devices_created;
                    load.devices_destroyed = result.devices_destroyed;
                }
            }
            ++index;
        }
        shunt::reply(request, loads);
    }
}
