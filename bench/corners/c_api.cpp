// The send, receive, timer and spawn paths with nothing but shunt.h, to set beside the wrapper's figures.

#include "catalog.hpp"

#include <shunt.h>

namespace bench {
namespace {

void must(shunt_status status) {
    if (status != SHUNT_OK) {
        std::array<char, 256> cause{};
        shunt_last_error(cause.data(), cause.size());
        expect(false, ("success, but got: " + std::string(cause.data())).c_str());
    }
}

const shunt_type* plain_type(const std::string& name, Count size) {
    const shunt_type* type = nullptr;
    must(shunt_type_register(name.c_str(), size, size == 0 ? 0 : 8, SHUNT_TYPE_RELOCATABLE, nullptr, &type));
    return type;
}

/// An environment with an agent that is not started yet, a chain, and a payload whose first byte is 1.
struct Setting {
    explicit Setting(Count payload_size = 8)
        : size(payload_size), bytes(size, 1), payload(size == 0 ? nullptr : bytes.data()),
          type(plain_type("bench.Bytes" + std::to_string(size), size)) {
        must(shunt_env_create(nullptr, &env));
        must(shunt_coop_create(env, nullptr, &coop));
        must(shunt_agent_create(coop, nullptr, &agent));
        must(shunt_mchain_create(env, nullptr, &chain));
        inbox = shunt_agent_mbox(agent);
    }

    ~Setting() {
        shunt_mchain_release(chain);
        shunt_agent_release(agent);
        shunt_coop_release(coop);
        shunt_env_release(env);
    }

    void send(shunt_mbox* to) const { must(shunt_send(to, type, payload, size)); }
    void count(const void* received) { tally.add(size == 0 ? 1 : *static_cast<const unsigned char*>(received)); }

    void finish(Count expected) const {
        must(shunt_env_run(env));
        expect(tally.total() == expected, "every message once");
    }

    /// Starts the coop, and times `put(index)` until `messages` have been counted.
    template <class Put>
    Figure flood(Count messages, const Put& put) {
        must(shunt_coop_register(coop));
        const Figure figure = time_paced(tally, messages, put);
        must(shunt_env_stop(env, 0));
        finish(messages);
        return figure;
    }

    Tally tally;
    Count size, goal = 0;
    std::vector<unsigned char> bytes;
    const void* payload;
    const shunt_type* type;
    shunt_env* env = nullptr;
    shunt_coop* coop = nullptr;
    shunt_agent* agent = nullptr;
    shunt_mchain* chain = nullptr;
    shunt_mbox* inbox = nullptr;
};

shunt_status count(void* user, const void* payload, shunt_message* /*message*/) {
    static_cast<Setting*>(user)->count(payload);
    return SHUNT_OK;
}

shunt_status count_and_repeat(void* user, const void* payload, shunt_message* /*message*/) {
    Setting& setting = *static_cast<Setting*>(user);
    setting.count(payload);
    return setting.tally.total() < setting.goal ? shunt_send(setting.inbox, setting.type, payload, setting.size)
                                                : shunt_env_stop(setting.env, 0);
}

Figure to_self(Count size, Count messages) {
    Setting setting(size);
    setting.goal = messages;
    must(shunt_agent_on(setting.agent, setting.type, count_and_repeat, &setting));
    must(shunt_coop_register(setting.coop));
    const Stopwatch watch;
    setting.send(setting.inbox);
    setting.finish(messages);
    return watch.per(messages);
}

Figure to_agent(Count size, Count messages) {
    Setting setting(size);
    must(shunt_agent_on(setting.agent, setting.type, count, &setting));
    return setting.flood(messages, [&](Count) { setting.send(setting.inbox); });
}

/// One agent has a handler for each of `count` types.
Figure to_many_types(Count types, Count messages) {
    Setting setting;
    std::vector<const shunt_type*> all(types);
    for (Count index = 0; index < types; ++index) {
        all[index] = plain_type("bench.Kind" + std::to_string(index), setting.size);
        must(shunt_agent_on(setting.agent, all[index], count, &setting));
    }
    return setting.flood(messages, [&](Count index) {
        must(shunt_send(setting.inbox, all[index % types], setting.payload, setting.size));
    });
}

/// Another thread calls `read` until the chain is closed.
Figure to_chain(void (*read)(Setting&), Count size, Count messages) {
    Setting setting(size);
    Threads reader(1, [&](Count) { read(setting); });
    shunt_mbox* const to = shunt_mchain_mbox(setting.chain);
    const Figure figure = setting.flood(messages, [&](Count) { setting.send(to); });
    reader.join();
    return figure;
}

void read_messages(Setting& setting) {
    shunt_message* message = nullptr;
    while (shunt_mchain_receive(setting.chain, SHUNT_NEVER, &message) == SHUNT_OK) {
        setting.count(shunt_message_payload(message));
        shunt_message_release(message);
    }
}

void read_values(Setting& setting) {
    Count value = 0;
    std::size_t received = 0;
    while (shunt_mchain_receive_batch(setting.chain, setting.type, &value, sizeof value, 1, SHUNT_NEVER, &received,
                                      nullptr) == SHUNT_OK) {
        setting.count(&value);
    }
}

void read_by_select(Setting& setting) {
    shunt_select* select = nullptr;
    shunt_select_result result{};
    must(shunt_select_create(0, &select));
    must(shunt_select_on(select, setting.chain, setting.type, 0, count, &setting, nullptr));
    shunt_select_run(select, SHUNT_NEVER, SHUNT_NEVER, SHUNT_NEVER, &result);
    expect(result.closed == 1, "the select to end with its chain");
    shunt_select_release(select);
}

Figure timer_churn(Count pending, Count operations) {
    Setting setting;
    std::vector<shunt_timer*> timers(pending);
    const Figure figure = time_rounds(pending, operations, [&] {
        for (Count index = 0; index < pending; ++index) {
            shunt_message* message = nullptr;
            must(shunt_message_create(setting.type, setting.payload, setting.size, &message));
            const auto delay = static_cast<Count>(std::chrono::nanoseconds(distant_delay(index)).count());
            must(shunt_timer_start(shunt_mchain_mbox(setting.chain), message, delay, 0, 0, &timers[index]));
            shunt_message_release(message);
        }
        expect(shunt_timer_is_active(timers.front()), "the timers to be armed");
        std::for_each(timers.begin(), timers.end(), shunt_timer_release);
    });
    setting.finish(shunt_mchain_size(setting.chain));
    return figure;
}

Figure delayed(Count messages) {
    Setting setting;
    must(shunt_agent_on(setting.agent, setting.type, count, &setting));
    shunt_send_options soon{};
    soon.delay_ns = 10'000;
    return setting.flood(messages, [&](Count) {
        must(shunt_send_with(setting.inbox, setting.type, setting.payload, setting.size, &soon));
    });
}

/// Agents on the default dispatcher are started, sent one message and stopped.
Figure spawn(Count per_coop, Count agents) {
    Setting setting;
    const Count coops = rounds_of(per_coop, agents);
    std::vector<shunt_agent*> members(per_coop);
    const Stopwatch watch;
    time_rounds(1, coops, [&] {
        shunt_coop* coop = nullptr;
        must(shunt_coop_create(setting.env, nullptr, &coop));
        for (shunt_agent*& member : members) {
            must(shunt_agent_create(coop, nullptr, &member));
            must(shunt_agent_on(member, setting.type, count, &setting));
        }
        must(shunt_coop_register(coop));
        for (shunt_agent* member : members) {
            setting.send(shunt_agent_mbox(member));
            shunt_agent_release(member);
        }
        shunt_coop_release(coop);
    });
    must(shunt_env_stop(setting.env, 0));
    setting.finish(coops * per_coop);
    return watch.per(coops * per_coop);
}

} // namespace

void add_c_corners(Catalog& catalog) {
    const std::vector<Count> sizes{0, 8, 64, 1'024, 65'536};
    catalog.sweep("c/to_self", sizes, to_self);
    catalog.sweep("c/to_agent", sizes, to_agent);
    catalog.sweep("c/to_chain", sizes, [](Count size, Count n) { return to_chain(read_messages, size, n); });
    catalog.add("c/receive_value", [](Count n) { return to_chain(read_values, 8, n); });
    catalog.add("c/select", [](Count n) { return to_chain(read_by_select, 8, n); });
    catalog.sweep("c/types", tenfold(1, 10'000), to_many_types);
    catalog.sweep("c/timer_churn", tenfold(1'000, 100'000), timer_churn);
    catalog.add("c/delayed", delayed);
    catalog.sweep("c/spawn", {1, 100, 10'000}, spawn);
}

} // namespace bench
