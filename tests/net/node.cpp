// One process of the tests in Python: net_node ROLE SERVERS [OPTION=VALUE...]. It prints what they check, line by line.

#include <shunt/net.hpp>

#include <atomic>
#include <iostream>
#include <map>
#include <sys/resource.h>
#include <thread>

using namespace std::chrono_literals;

namespace {

struct Job {
    static constexpr const char* shunt_name = "test.Job";
    std::int32_t number;
    char ballast[1020];
};

using Options = std::map<std::string, std::string>;

void say(const std::string& line) { std::cout << line + "\n" << std::flush; }

/// Connects as the options say, and shows all that the library would tell of the connection.
void log_in(const shunt::Environment& env, const shunt::Nats& nats, const shunt::Mchain& events) {
    const shunt::Mchain inbox(env);
    const shunt::Import import = nats.import_subject<Job>("echo", inbox);
    shunt::send<Job>(nats.subject("echo"));
    say(inbox.receive(30s) ? "echoed" : "lost");
    say(events.receive<shunt::NatsEvent>().value().text() + env.stats().prometheus() + env.dump().json());
}

/// Prints each number once it is stored.
void produce(const shunt::Nats& nats, Options& options) {
    const shunt::Mbox jobs = nats.subject("jobs", shunt::SubjectOptions().durable());
    for (int number = 0; number < std::stoi(options["count"]);) {
        shunt::Message answer;
        if (shunt::try_ask(jobs, 60s, Job{number, {}}, answer) == shunt::Status::ok) {
            say(std::to_string(number++));
        }
    }
}

/// Prints each number at the end of its handler, until it is killed.
void consume(const shunt::Environment& env, const shunt::Nats& nats) {
    const shunt::Coop coop(env);
    const shunt::Agent worker = coop.agent().limit(shunt::Limit(8)).on([](const Job& job) {
        std::this_thread::sleep_for(2ms);
        say(std::to_string(job.number));
    });
    coop.start();
    const shunt::Import import = nats.import_queue<Job>("jobs", worker, shunt::ImportOptions().ack_wait(1s));
    say("ready");
    env.run();
}

void flood(const shunt::Nats& nats, Options& options) {
    const shunt::Mbox jobs = nats.subject("jobs", options.count("durable") != 0 ? shunt::SubjectOptions().durable()
                                                                                : shunt::SubjectOptions());
    for (int number = 0; number < std::stoi(options["count"]); ++number) {
        shunt::send<Job>(jobs, number);
        // The server cuts off a client that is far behind, and a busy machine might let ours fall that far.
        if (number % 10000 == 0) {
            nats.flush();
        }
    }
    nats.flush();
}

/// Has no limit of its own. For each line of input it prints its messages, its dead letters and its peak memory in KiB.
void dawdle(const shunt::Environment& env, const shunt::Nats& nats, Options& options) {
    const shunt::Coop coop(env);
    const shunt::Agent slow = coop.agent().on([](const Job&) { std::this_thread::sleep_for(5ms); });
    coop.start();
    const shunt::Import import = options.count("durable") != 0
                                     ? nats.import_queue<Job>("jobs", slow)
                                     : nats.import_subject<Job>("jobs", slow, shunt::ImportOptions().capacity(1000));
    say("ready");
    for (std::string line; std::getline(std::cin, line);) {
        nats.flush();
        rusage usage{};
        getrusage(RUSAGE_SELF, &usage);
        const shunt::Stats stats = env.stats();
        say(std::to_string(stats.total().handled) + " " + std::to_string(stats.total().waiting) + " " +
            std::to_string(stats.total().dropped_for(shunt::DropReason::slow_consumer)) + " " +
            std::to_string(usage.ru_maxrss));
    }
    env.shutdown(shunt::Backlog::discard);
}

} // namespace

int main(int argc, char** argv) try {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    const std::string& role = arguments.at(0);
    Options options;
    for (std::size_t index = 2; index < arguments.size(); ++index) {
        const std::size_t equals = arguments[index].find('=');
        options[arguments[index].substr(0, equals)] = arguments[index].substr(equals + 1);
    }
    const shunt::Environment env;
    const shunt::Mchain events(env);
    shunt::NatsOptions how;
    how.token(options["token"]).user(options["user"], options["password"]).credentials_file(options["credentials"]);
    how.ca_file(options["ca"]).certificate(options["certificate"], options["key"]);
    if (role == "log-in") {
        how.events(events);
    }
    if (options.count("timeout_ms") != 0) {
        how.timeout(std::chrono::milliseconds(std::stoi(options["timeout_ms"])));
    }
    const shunt::Nats nats(env, arguments.at(1), how);
    nats.add_plain<Job>();
    if (role == "log-in") {
        log_in(env, nats, events);
    } else if (role == "create") {
        nats.create_queue("jobs", shunt::QueueOptions().replicas(std::stoul(options["replicas"])));
    } else if (role == "produce") {
        produce(nats, options);
    } else if (role == "consume") {
        consume(env, nats);
    } else if (role == "flood") {
        flood(nats, options);
    } else {
        dawdle(env, nats, options);
    }
} catch (const std::exception& error) {
    say(std::string("error: ") + error.what());
    return 1;
}
