// Loads the library, uses it from a thread, stops it, unloads it, and only then lets that thread end, many times over.

#include "../resources.hpp"

#include <shunt.h>

#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>

namespace {

void expect(bool holds, const char* what) {
    if (!holds) {
        std::fprintf(stderr, "failed: %s\n", what);
        std::exit(1);
    }
}

#define LOADED(function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))
#define CALL(function, ...) expect(LOADED(function)(__VA_ARGS__) == SHUNT_OK, #function)

/// Uses a worker, the timer thread, a descriptor, and this thread's own cache and error text.
void use(const char* path) {
    void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    expect(library != nullptr, path);
    const char payload[200] = {};
    const shunt_type* type = nullptr;
    shunt_env* env = nullptr;
    shunt_coop* coop = nullptr;
    shunt_agent* agent = nullptr;
    shunt_mchain* chain = nullptr;
    shunt_message* message = nullptr;
    shunt_send_options delayed{};
    delayed.delay_ns = 1;
    int descriptor = -1;
    int handled = 0;
    const auto count = [](void* user, const void*, shunt_message*) {
        ++*static_cast<int*>(user);
        return SHUNT_OK;
    };
    CALL(shunt_type_register, "unload.block", sizeof payload, 1, 0, nullptr, &type);
    CALL(shunt_env_create, nullptr, &env);
    CALL(shunt_coop_create, env, nullptr, &coop);
    CALL(shunt_agent_create, coop, nullptr, &agent);
    CALL(shunt_agent_on, agent, type, count, &handled);
    CALL(shunt_coop_register, coop);
    CALL(shunt_send, LOADED(shunt_agent_mbox)(agent), type, payload, sizeof payload);
    CALL(shunt_mchain_create, env, nullptr, &chain);
    CALL(shunt_mchain_descriptor, chain, &descriptor);
    CALL(shunt_send_with, LOADED(shunt_mchain_mbox)(chain), type, payload, sizeof payload, &delayed);
    CALL(shunt_mchain_receive, chain, SHUNT_NEVER, &message);
    expect(LOADED(shunt_env_stop)(nullptr, 0) == SHUNT_INVALID, "an error");
    CALL(shunt_env_stop, env, 0);
    CALL(shunt_env_wait, env, SHUNT_NEVER);
    expect(handled == 1, "the message is handled");
    LOADED(shunt_message_release)(message);
    LOADED(shunt_mchain_release)(chain);
    LOADED(shunt_agent_release)(agent);
    LOADED(shunt_coop_release)(coop);
    LOADED(shunt_env_release)(env);
    expect(dlclose(library) == 0, "dlclose");
}

} // namespace

int main(int count, char** arguments) {
    expect(count == 2, "the one argument is the library's path");
    const std::size_t descriptors = descriptor_count();
    for (int round = 0; round < 2000; ++round) {
        std::thread(use, arguments[1]).join();
    }
    expect(threads_fall_to(1), "no thread is left");
    expect(descriptor_count() == descriptors, "no descriptor is left");
}
