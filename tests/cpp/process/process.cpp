// The library as a guest in someone's process. Each case runs in a child of its own.

#include "../dispatch/support.hpp"
#include "../resources.hpp"

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <dlfcn.h>
#ifdef __linux__
#include <malloc.h>
#endif
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

/// How many more threads the system will start; negative for any number.
std::atomic<int> threads_left{-1};

std::atomic<void (*)()> before_registering{nullptr};
const auto real_register = reinterpret_cast<decltype(&shunt_type_register)>(dlsym(RTLD_NEXT, "shunt_type_register"));

/// doctest cannot count a child's assertions, so a failed one goes to stderr.
#define EXPECT(...) ((__VA_ARGS__) ? void() : void(std::fprintf(stderr, "line %d: %s\n", __LINE__, #__VA_ARGS__)))

int wait_status(pid_t child) {
    int status = -1;
    return waitpid(child, &status, 0) == child ? status : -1;
}

/// Checks that the child ends by `signal`, or else with 0, and writes to stderr only a line with `complaint` in it.
void in_child(void (*body)(), const std::string& complaint = "", int signal = 0) {
    int errors[2];
    REQUIRE(pipe(errors) == 0);
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
        dup2(errors[1], STDERR_FILENO);
        // doctest has installed handlers of its own.
        for (const int caught : {SIGINT, SIGTERM, SIGSEGV, SIGABRT}) {
            std::signal(caught, SIG_DFL);
        }
        const rlimit no_core{0, 0};
        setrlimit(RLIMIT_CORE, &no_core);
        alarm(static_cast<unsigned>(watchdog.count()));
        [body]() noexcept { body(); }();
        std::exit(0);
    }
    close(errors[1]);
    std::string text;
    for (char byte = 0; read(errors[0], &byte, 1) == 1;) {
        text += byte;
    }
    close(errors[0]);
    INFO(text);
    CHECK(text.find(complaint) != std::string::npos);
    CHECK(std::count(text.begin(), text.end(), '\n') == (complaint.empty() ? 0 : 1));
    const int status = wait_status(child);
    CHECK((signal == 0 ? status == 0 : WIFSIGNALED(status) && WTERMSIG(status) == signal));
}

/// How often the threads other than the main one have gone to sleep, or been put there.
std::size_t switches() {
    std::size_t total = 0;
    for (const std::string& thread : entries_of("/proc/self/task")) {
        const std::string file = "/proc/self/task/" + thread + "/status";
        if (thread != std::to_string(getpid())) {
            total += status_field("voluntary_ctxt_switches:", file) + status_field("nonvoluntary_ctxt_switches:", file);
        }
    }
    return total;
}

std::chrono::microseconds processor_time() { return std::chrono::microseconds(std::clock()); }

/// An environment with work in progress, on the heap so that only `end` ends it.
struct Busy {
    std::atomic<int> handled{0};
    shunt::Environment env;
    shunt::Agent agent = spawn(env, shunt::pool(env, 2));
    shunt::Timer timer = shunt::start_periodic<Closure>(agent, 0s, 100us, [] {});

    static void end(void* data) {
        const std::unique_ptr<Busy> busy(static_cast<Busy*>(data));
        for (int count = 0; count < 100; ++count) {
            post(busy->agent, [&handled = busy->handled] { ++handled; });
        }
        EXPECT(shunt_env_stop(nullptr, 0) == SHUNT_INVALID && shunt::last_error() == "`env` is NULL");
        busy->env.shutdown();
        EXPECT(busy->handled == 100);
    }
};

struct Ender {
    Busy* busy = nullptr;
    ~Ender() { Busy::end(busy); }
};

void cap_memory(std::size_t more) {
    const rlimit cap{status_field("VmSize:") * 1024 + more, RLIM_INFINITY};
    EXPECT(setrlimit(RLIMIT_AS, &cap) == 0);
}

} // namespace

/// Stands between the library and the system, because a real limit on threads does not bind root.
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                              void* argument) noexcept {
    static const auto real = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
    if (threads_left == 0) {
        return EAGAIN;
    }
    --threads_left;
    return real(thread, attributes, body, argument);
}

/// Lets a test act in the middle of a type's first use.
extern "C" shunt_status shunt_type_register(const char* name, size_t size, size_t align, uint32_t flags,
                                            shunt_destroy_fn destructor, const shunt_type** out) {
    if (const auto act = before_registering.exchange(nullptr)) {
        act();
    }
    return real_register(name, size, align, flags, destructor, out);
}

TEST_CASE("a 1 ms timer costs little, and with no work at all no thread wakes") {
    in_child([] {
        const shunt::Environment env;
        for (const Kind& kind : standard_kinds) {
            const shunt::Dispatcher dispatcher = kind.sized(3).create(env, kind.create);
            const shunt::Agent first = spawn(env, dispatcher);
            const shunt::Agent second = spawn(env, dispatcher, 1);
            Count ticks;
            post(first, [&] { post(second, [&] { ticks.add(); }); });
            ticks.wait(1);
        }
        const shunt::Agent elastic = spawn(env, shunt::pool(env, DispatcherOptions(2).elastic(8)));
        const shunt::Timer distant = shunt::start_timer<Go>(elastic, 1h);
        {
            const shunt::Timer timer = shunt::start_periodic<Closure>(elastic, 0s, 1ms, [] {});
            const auto used = processor_time();
            const auto started = env.now();
            std::this_thread::sleep_for(300ms);
            // A thread that spins from tick to tick would use all of the time.
            EXPECT((processor_time() - used) * 4 < env.now() - started);
        }
        await([] {
            const std::size_t before = switches();
            std::this_thread::sleep_for(500ms);
            return switches() == before;
        });
    });
}

#ifdef __GLIBC__
TEST_CASE("a burst's payloads are freed, and its queue storage goes back to the system") {
    in_child([] {
        const shunt::Environment env(shunt::Clock::virtual_time);
        const shunt::Mchain chain(env);
        const shunt::Coop coop(env);
        const shunt::Agent agent = coop.agent().on([](const shunt::Message&) {});
        coop.start();
        const auto empty_both = [&] {
            // It lies above the burst on the heap, which so cannot simply shrink.
            auto survivor = shunt::make_message<std::array<char, 8000>>();
            while (chain.receive(0s)) {
            }
            env.run_until_idle();
            return survivor;
        };
        const std::size_t resident = status_field("VmRSS:");
        for (int count = 0; count != 1'000'000; ++count) {
            shunt::send(chain, count);
            shunt::send(agent, count);
        }
        const std::size_t burst = status_field("VmRSS:") - resident;
        const auto survivor = empty_both();
        EXPECT(burst > 100'000 && status_field("VmRSS:") < resident + burst / 10);

        const std::size_t allocated = mallinfo2().uordblks;
        for (int count = 0; count != 100'000; ++count) {
            shunt::send<std::array<char, 400>>(chain);
            shunt::send<std::array<char, 400>>(agent);
        }
        const std::size_t payloads = mallinfo2().uordblks - allocated;
        empty_both();
        EXPECT(payloads > 80'000'000 && mallinfo2().uordblks < allocated + payloads / 10);
    });
}
#endif

TEST_CASE("sending, stopping and releasing work from atexit and from a static destructor") {
    in_child([] {
        // Both are registered before the library is first used, so they run after whatever it has registered.
        static Busy* for_atexit = nullptr;
        static Ender ender;
        std::atexit([] { Busy::end(for_atexit); });
        for_atexit = new Busy;
        ender.busy = new Busy;
    });
}

TEST_CASE("sending, stopping and releasing work from the destructors of a thread that exits") {
    in_child([] {
        pthread_key_t key{};
        pthread_key_create(&key, Busy::end);
        std::thread([key] {
            static thread_local Ender ender;
            ender.busy = new Busy;
            pthread_setspecific(key, new Busy);
        }).join();
        // This thread meets the library for the first time as it exits.
        std::thread([key, busy = new Busy] { pthread_setspecific(key, busy); }).join();
        EXPECT(threads_fall_to(1));
    });
}

TEST_CASE("a process may exit with an environment running, also from inside a handler") {
    in_child([] {
        static const Busy* const busy = new Busy;
        call(busy->agent);
    });
    in_child([] {
        static const Busy busy;
        post(busy.agent, [] { std::exit(0); });
        pause();
    });
}

TEST_CASE("the library writes only a failure that no hook takes, and aborts only where that was chosen") {
    in_child(
        [] {
            const shunt::Environment env;
            post(spawn(env, {}), [] { explode({}); });
            EXPECT(status_of([&] { env.run(); }) == Status::failed);
        },
        "boom");
    in_child(
        [] {
            const shunt::Environment env(shunt::Reaction::abort);
            env.on_failure([](const shunt::Event&) {});
            post(spawn(env, {}), [] { explode({}); });
        },
        "boom", SIGABRT);
    in_child(
        [] {
            const shunt::Environment env;
            const shunt::Mchain chain(env, shunt::Limit(1).abort());
            shunt::send<Go>(chain);
            shunt::send<Go>(chain);
        },
        "the limit of 1 is reached", SIGABRT);
}

TEST_CASE("after fork, inherited handles are refused, a new environment works, and the parent carries on") {
    in_child([] {
        auto* const busy = new Busy;
        // These keep the library's locks and process-wide tables in use at the moment of each fork.
        std::atomic<bool> is_over{false};
        std::thread churn([&] {
            for (const shunt_type* type = nullptr; !is_over;) {
                shunt_type_register("process.churn", 1, 1, 0, nullptr, &type);
                shunt_type_find("process.churn");
                shunt::start_timer<Go>(busy->agent, 1h).cancel();
            }
        });
        for (int round = 0; round < 100; ++round) {
            const pid_t child = fork();
            if (child == 0) {
                alarm(static_cast<unsigned>(watchdog.count()));
                const shunt_type* type = nullptr;
                EXPECT(shunt_type_register("process.child", 1, 1, 0, nullptr, &type) == SHUNT_OK);
                EXPECT(shunt::try_send<Go>(busy->agent) == Status::forked);
                EXPECT(busy->env.try_wait() == Status::forked);
                EXPECT(!busy->timer.is_active());
                delete busy;
                Busy::end(new Busy);
                _exit(0);
            }
            EXPECT(wait_status(child) == 0);
        }
        is_over = true;
        churn.join();
        Busy::end(busy);
    });
}

TEST_CASE("a child can use a type that another thread was using for the first time") {
    struct Fresh {};
    before_registering = [] { std::thread([] { in_child([] { EXPECT(shunt::type_of<Fresh>()); }); }).join(); };
    CHECK(shunt::type_of<Fresh>());
    CHECK(before_registering == nullptr);
}

TEST_CASE("after fork, releasing a select or a request runs nothing of the parent's") {
    in_child([] {
        int calls = 0;
        const shunt::Environment env;
        const shunt::Mchain server(env);
        env.on_dead_letter([&](const shunt::Event&) { ++calls; });
        shunt_select* select = nullptr;
        {
            const shunt::Mchain chain(env);
            shunt::send<Go>(chain);
            EXPECT(shunt_select_create(0, &select) == SHUNT_OK);
            const auto ignore = [](void*, const void*, shunt_message*) -> shunt_status { return SHUNT_OK; };
            EXPECT(shunt_select_on(select, chain.get(), nullptr, 0, ignore, nullptr, nullptr) == SHUNT_OK);
        }
        const shunt::Agent asker = spawn(env, {});
        const auto hear = [](void*, shunt_status, const void*, shunt_message*) -> shunt_status { return SHUNT_OK; };
        EXPECT(shunt_agent_ask(asker.get(), server.mbox().get(), shunt::make_message(1).get(), SHUNT_NEVER, hear,
                               nullptr, nullptr) == SHUNT_OK);
        shunt_message* request = nullptr;
        EXPECT(shunt_mchain_receive(server.get(), 0, &request) == SHUNT_OK);
        const pid_t child = fork();
        const bool is_child = child == 0;
        EXPECT(shunt_message_reply(request, shunt::make_message(2).get()) == (is_child ? SHUNT_FORKED : SHUNT_OK));
        shunt_message_release(request);
        shunt_select_release(select);
        EXPECT(calls == (is_child ? 0 : 1));
        if (is_child) {
            _exit(0);
        }
        EXPECT(wait_status(child) == 0);
        call(asker);
    });
}

TEST_CASE("a signal that the host blocks before the start reaches the host, and no worker") {
    in_child([] {
        sigset_t signals;
        sigemptyset(&signals);
        sigaddset(&signals, SIGTERM);
        pthread_sigmask(SIG_BLOCK, &signals, nullptr);
        const Busy busy;
        for (const Kind& kind : standard_kinds) {
            call(spawn(busy.env, kind.sized(2).create(busy.env, kind.create)));
        }
        sigset_t own;
        pthread_sigmask(SIG_SETMASK, nullptr, &own);
        EXPECT(sigismember(&own, SIGINT) == 0);
        for (const int signal : {SIGTERM, SIGINT, SIGSEGV, SIGBUS, SIGPIPE}) {
            struct sigaction action {};
            sigaction(signal, nullptr, &action);
            EXPECT(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
        }
        // A thread that took it would end the process.
        kill(getpid(), SIGTERM);
        call(busy.agent);
        int received = 0;
        EXPECT(sigwait(&signals, &received) == 0 && received == SIGTERM);
    });
}

TEST_CASE("when the system refuses the third of eight threads, the first two are joined and all else works") {
    in_child([] {
        const shunt::Environment env;
        const shunt::Agent bystander = spawn(env, {});
        const std::size_t before = thread_count();
        std::atomic<int> alive{0};
        const auto options = DispatcherOptions().on_thread_start([&] { ++alive; }).on_thread_stop([&] { --alive; });
        const auto check_refused = [&](int granted, const std::function<void()>& start) {
            threads_left = granted;
            EXPECT(status_of(std::cref(start)) == Status::no_resources);
            EXPECT(shunt::last_error().find("cannot start thread") == 0);
            EXPECT(threads_left == 0 && alive == 0 && threads_fall_to(before));
            threads_left = -1;
            call(bystander);
        };
        check_refused(2, [&] { shunt::pool(env, DispatcherOptions(options).threads(8)).reset(); });
        check_refused(8, [&] { shunt::pool(env, DispatcherOptions(options).threads(8)).reset(); });
        check_refused(2, [&] { shunt::thread_per_priority(env, options).reset(); });
        check_refused(2, [&] {
            const shunt::Coop coop(env, shunt::active_object(env, options));
            for (int count = 0; count < 8; ++count) {
                coop.agent(shunt::AgentOptions().on_start([] { EXPECT(!"an agent of a refused coop starts"); }));
            }
            coop.start();
        });
        check_refused(0, [&] { shunt::send_delayed<Go>(bystander, 1ns); });
        check_refused(0, [] { shunt::Environment().reset(); });

        Count ran;
        shunt::send_delayed<Closure>(spawn(env, shunt::pool(env, options)), 1ns, [&] { ran.add(); });
        ran.wait(1);
        env.shutdown();
    });
}

TEST_CASE("an elastic pool that is refused a thread carries on, and grows when it can") {
    in_child([] {
        Count together;
        const shunt::Environment env;
        const shunt::Agent agent = spawn(env, shunt::pool(env, DispatcherOptions(1).elastic(3)));
        threads_left = 0;
        for (int count = 0; count < 3; ++count) {
            post_safe(agent, [&] { together.meet(3); });
        }
        std::this_thread::sleep_for(20ms);
        threads_left = -1;
        together.wait(3);
    });
}

TEST_CASE("under a memory cap, what is too large is refused and nothing aborts") {
    in_child([] {
        const shunt::Environment env;
        const shunt::Agent agent = spawn(env, {});
        call(agent);
        const shunt_type* giant = nullptr;
        EXPECT(shunt_type_register("process.giant", SHUNT_MAX_PAYLOAD, 1, 0, nullptr, &giant) == SHUNT_OK);
        // Never read: there is no room to copy it to.
        const std::unique_ptr<char[]> bytes(new char[SHUNT_MAX_PAYLOAD]);
        cap_memory(100U << 20U);

        const auto chain_of = [&](std::size_t capacity) {
            return status_of([&] { shunt::Mchain(env, shunt::MchainOptions(shunt::Limit(capacity)).preallocate()); });
        };
        EXPECT(chain_of(std::size_t{SHUNT_MAX_CAPACITY} + 1) == Status::too_large);
        EXPECT(chain_of(SHUNT_MAX_CAPACITY) == Status::no_resources);
        EXPECT(chain_of(4U << 20U) == Status::no_resources);
        EXPECT(chain_of(1000) == Status::ok);
        shunt::send<Go>(shunt::Mchain(env, shunt::Limit(SHUNT_MAX_CAPACITY)));

        shunt_message* message = nullptr;
        shunt_mbox* const to = shunt_agent_mbox(agent.get());
        EXPECT(shunt_message_create(giant, bytes.get(), SHUNT_MAX_PAYLOAD, &message) == SHUNT_NO_RESOURCES);
        EXPECT(shunt_send(to, giant, bytes.get(), SHUNT_MAX_PAYLOAD) == SHUNT_NO_RESOURCES);
        EXPECT(shunt_send_batch(to, giant, bytes.get(), SHUNT_MAX_PAYLOAD, 1, nullptr) == SHUNT_NO_RESOURCES);

        const auto pool_of = [&](const DispatcherOptions& options) {
            return status_of([&] { shunt::pool(env, options).reset(); });
        };
        EXPECT(pool_of(SHUNT_MAX_THREADS + 1) == Status::too_large);
        EXPECT(pool_of(DispatcherOptions(1).stack_size(1U << 30U)) == Status::no_resources);
        EXPECT(pool_of(SHUNT_MAX_THREADS) == Status::no_resources);
        call(agent);
    });
}

TEST_CASE("with no descriptor left, an elastic pool grows for blocked handlers, and not for those that compute") {
    in_child([] {
        Count inside;
        const shunt::Environment env;
        const shunt::Agent agent = spawn(env, shunt::pool(env, DispatcherOptions(1).elastic(64)));
        rlimit before{};
        getrlimit(RLIMIT_NOFILE, &before);
        const rlimit none{0, before.rlim_max};
        setrlimit(RLIMIT_NOFILE, &none);
        for (int count = 0; count < 100; ++count) {
            post_safe(agent, [&] {
                for (const auto end = env.now() + 1ms; env.now() < end;) {
                }
            });
        }
        call(agent);
        EXPECT(env.stats().total().peak_workers < 8);
        for (int count = 0; count < 8; ++count) {
            post_safe(agent, [&] { inside.meet(8); });
        }
        call(agent);
        setrlimit(RLIMIT_NOFILE, &before);
    });
}

TEST_CASE("with no descriptor left, asking for one is an error that passes") {
    in_child([] {
        const shunt::Environment env;
        const shunt::Mchain chain(env);
        const shunt::HostDispatcher host(env);
        rlimit limit{};
        getrlimit(RLIMIT_NOFILE, &limit);
        const rlimit none{0, limit.rlim_max};
        setrlimit(RLIMIT_NOFILE, &none);
        EXPECT(status_of([&] { static_cast<void>(chain.descriptor()); }) == Status::no_resources);
        EXPECT(status_of([&] { static_cast<void>(host.descriptor()); }) == Status::no_resources);
        setrlimit(RLIMIT_NOFILE, &limit);
        EXPECT(chain.descriptor() >= 0 && host.descriptor() >= 0);
    });
}
