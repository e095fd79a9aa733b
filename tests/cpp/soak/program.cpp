// The steps of a random program, and the checks at its end.

#include "stage.hpp"

#include <cinttypes>
#include <cstdio>
#include <vector>

struct Program::World final : Stage {
    using Stage::Stage;

    shunt_limit any_limit(const Mbox& redirect) {
        auto limit = zeroed<shunt_limit>();
        limit.capacity = 1 + below(one_in(2) ? 4 : 200);
        limit.wait_ns = one_in(8) ? 20 * microsecond : 0;
        limit.overflow = below(redirect ? 4 : 3);
        limit.redirect = limit.overflow == SHUNT_OVERFLOW_REDIRECT ? redirect.get() : nullptr;
        limit.user = user();
        limit.destroy = User::destroy;
        return limit;
    }

    /// An agent's limit redirects to an mchain, and an mchain's to an agent, so there are loops but none that fans out.
    void limit(Cell& cell) {
        shunt_agent* const agent = cell.agent;
        const Mbox redirect = any_chain();
        shunt_limit limit = any_limit(redirect);
        if (one_in(3)) {
            cell.has_key = cell.team->has_key = true;
            limit.key = [](void* data, const void* payload, std::uint64_t* key) {
                User::of(data);
                *key = static_cast<const Note*>(payload)->token % 64;
                return SHUNT_OK;
            };
        }
        attempt(one_in(3) ? shunt_agent_default_limit(agent, &limit)
                          : shunt_agent_limit(agent, one_in(2) ? any_type() : nullptr, &limit));
    }

    void elaborate(const std::shared_ptr<Cell>& cell) {
        for (const unsigned index : {1, 2}) {
            auto state = zeroed<shunt_state_options>();
            state.on_enter = state.on_exit = on_anything;
            state.user = user();
            state.destroy = User::destroy;
            attempt(shunt_state_create(cell->agent, &state, &cell->states[index]));
        }
        attempt(shunt_state_time_limit(cell->agent, cell->states[2], 200 * microsecond, cell->states[1]));
        const Mbox topic = topics.pick();
        for (const shunt_type* type : types) {
            subscribe(cell, topic, type, !is_retained(topic));
        }
        while (one_in(3)) {
            limit(*cell);
        }
    }

    void add_agent(shunt_coop* coop, const std::shared_ptr<Team>& team, shunt_dispatcher* dispatcher) {
        const auto cell = std::make_shared<Cell>();
        cell->team = team;
        cell->own.sender = ++senders;
        const auto careless = one_in(12) ? Careless::create(*this) : nullptr;
        cell->is_neglected = careless != nullptr;
        auto options = zeroed<shunt_agent_options>();
        options.name = one_in(4) ? "named" : nullptr;
        options.dispatcher = careless ? careless.get() : dispatcher;
        options.priority = below(SHUNT_MAX_PRIORITY + 1);
        options.on_start = on_start;
        options.on_finish = on_finish;
        options.user = user(cell);
        options.destroy = destroy_agent;
        const auto agent = make(shunt_agent_release, shunt_agent_create, coop, &options);
        if (!agent) {
            return;
        }
        cell->agent = agent.get();
        team->members.push_back(shunt_agent_mbox(cell->agent));
        cell->is_plain = one_in(2);
        if (!cell->is_plain) {
            elaborate(cell);
        }
        for (const shunt_type* type : types) {
            subscribe(cell, nullptr, type, true);
        }
        agents.put(retained(shunt_agent_mbox(cell->agent)));
    }

    static shunt_status fill(void* data, shunt_coop* draft) {
        seed_this_thread();
        auto& world = static_cast<World&>(User::of(data).world);
        const auto ending = std::make_shared<Cell>();
        ending->team = std::make_shared<Team>();
        ending->team->follows_key = User::of(data).had_key;
        const auto on_ended = [](void* user, std::uint32_t /*reason*/) {
            expect(!User::of(user).cell->team->has_ended.exchange(true), "a coop ends once");
            return on_anything(user);
        };
        attempt(shunt_coop_attach(draft, on_anything, on_ended, world.user(ending), User::destroy));
        auto dispatcher = world.dispatchers.pick();
        for (unsigned count = 1 + below(3); count > 0; --count) {
            dispatcher = one_in(16) ? world.host : one_in(4) ? world.dispatchers.pick() : dispatcher;
            world.add_agent(draft, ending->team, dispatcher.get());
        }
        User::of(data).had_key |= ending->team->has_key;
        return SHUNT_OK;
    }

    /// A coop that leaves the shelf is deregistered.
    static void end_coop(shunt_coop* coop) {
        attempt(shunt_coop_deregister(coop, SHUNT_END_NORMAL, one_in(4) ? SHUNT_STOP_DISCARD : 0));
        shunt_coop_release(coop);
    }

    void add_coop() {
        const auto parent = one_in(5) ? coops.pick() : nullptr;
        auto options = zeroed<shunt_coop_options>();
        options.parent = parent.get();
        options.reaction = mortal && one_in(20) ? SHUNT_REACTION_STOP : below(3);
        if (one_in(6)) {
            auto restart = zeroed<shunt_restart_options>();
            restart.backoff_ns = 50 * microsecond;
            coops.put(make(end_coop, shunt_coop_supervise, env.get(), &options, &restart, fill, user(), User::destroy));
        } else if (const auto coop = make(end_coop, shunt_coop_create, env.get(), &options)) {
            if (one_in(8)) {
                // Other threads may now deregister the draft, or make it a parent, while it is being filled.
                coops.put(coop);
            }
            User* const data = user();
            fill(data, coop.get());
            User::destroy(data);
            if (!one_in(20) && attempt(shunt_coop_register(coop.get()))) {
                coops.put(coop);
            }
        }
    }

    /// A custom dispatcher that runs some demands inline, discards a few, and sends the rest through an mchain.
    struct Careless {
        User* user;
        std::shared_ptr<shunt_mchain> chain;
        std::thread worker;

        static shunt_status push(void* self, shunt_demand* demand) {
            seed_this_thread();
            shunt_mbox* const chain = shunt_mchain_mbox(static_cast<Careless*>(self)->chain.get());
            if (one_in(3)) {
                attempt(shunt_demand_run(demand));
            } else if (one_in(100) ||
                       !attempt(shunt_send(chain, shunt_demand_type(), static_cast<void*>(&demand), sizeof(void*)))) {
                shunt_demand_release(demand);
            }
            return SHUNT_OK;
        }

        void serve() {
            shunt_demand* demand = nullptr;
            std::size_t count = 0;
            while (attempt(shunt_mchain_receive_batch(chain.get(), shunt_demand_type(), static_cast<void*>(&demand),
                                                      sizeof(void*), 1, SHUNT_NEVER, &count, nullptr))) {
                user->world.count_handled();
                attempt(shunt_demand_run(demand));
            }
        }

        static std::shared_ptr<shunt_dispatcher> create(World& world) {
            auto chain = make(shunt_mchain_release, shunt_mchain_create, world.env.get(), nullptr);
            if (!chain) {
                return nullptr;
            }
            auto* const self = new Careless{world.user(), std::move(chain), {}};
            self->worker = std::thread([self] { self->serve(); });
            auto table = zeroed<shunt_dispatcher_table>();
            table.push = push;
            table.destroy = [](void* data) {
                const std::unique_ptr<Careless> careless(static_cast<Careless*>(data));
                attempt(shunt_mchain_close(careless->chain.get(), 0));
                careless->worker.join();
                User::destroy(careless->user);
            };
            return make(shunt_dispatcher_release, shunt_dispatcher_create_custom, world.env.get(), "", &table, self);
        }
    };

    void add_dispatcher() {
        constexpr decltype(&shunt_dispatcher_create_pool) kinds[] = {shunt_dispatcher_create_pool,
                                                                     shunt_dispatcher_create_thread_pool,
                                                                     shunt_dispatcher_create_one_thread,
                                                                     shunt_dispatcher_create_active_group,
                                                                     shunt_dispatcher_create_strict_priority,
                                                                     shunt_dispatcher_create_round_robin_priority,
                                                                     shunt_dispatcher_create_active_object,
                                                                     shunt_dispatcher_create_thread_per_priority};
        const unsigned kind = below(one_in(3) ? 2 : 8);
        auto lane = zeroed<shunt_lane>();
        lane.types = &types[below(type_count)];
        lane.type_count = 1;
        lane.priority = static_cast<std::int32_t>(below(3)) - 1;
        lane.max_workers = below(3);
        const shunt_lane* const lanes[] = {&lane};
        auto options = zeroed<shunt_dispatcher_options>();
        options.name = one_in(2) ? "group" : nullptr;
        options.demands_per_turn = below(4);
        options.flags = kind < 6 && one_in(3) ? SHUNT_DISPATCHER_COOP_FIFO : 0;
        if (kind < 2) {
            options.threads = 1 + below(3);
            options.max_threads = one_in(2) ? 5 : 0;
            options.idle_ns = 200 * microsecond;
            options.lanes = lanes;
            options.lane_count = below(2);
        }
        options.on_thread_start = options.on_thread_stop = on_anything;
        options.user = user();
        options.destroy = User::destroy;
        dispatchers.put(make(shunt_dispatcher_release, kinds[kind], env.get(), &options));
    }

    void add_topic() {
        if (one_in(6)) {
            auto table = zeroed<shunt_mbox_table>();
            table.deliver = [](void* data, const void* /*payload*/, shunt_message* message, shunt_mbox* self) {
                User::of(data);
                return shunt_mbox_deliver(self, message, one_in(2) ? below(3) : SHUNT_ALL_SUBSCRIBERS);
            };
            table.on_subscribers = [](void* data, const shunt_type*, std::size_t) { return on_anything(data); };
            table.destroy = User::destroy;
            topics.put(make(shunt_mbox_release, shunt_mbox_create_custom, env.get(), "", &table, user()));
            return;
        }
        auto options = zeroed<shunt_mbox_options>();
        options.kind = one_in(2) ? SHUNT_MBOX_BROADCAST : below(4);
        const std::string name = std::to_string(options.kind);
        options.name = options.kind == SHUNT_MBOX_RETAINED || one_in(2) ? name.c_str() : nullptr;
        topics.put(make(shunt_mbox_release, shunt_mbox_create, env.get(), &options));
    }

    void add_chain() {
        const Mbox redirect = agents.pick();
        const bool is_bounded = !one_in(4);
        const shunt_limit limit = is_bounded ? any_limit(redirect) : shunt_limit{};
        auto options = zeroed<shunt_mchain_options>();
        options.limit = is_bounded ? &limit : nullptr;
        options.flags = is_bounded && one_in(2) ? SHUNT_MCHAIN_PREALLOCATE : 0;
        options.on_not_empty = options.on_empty = one_in(2) ? on_anything : nullptr;
        options.user = user();
        options.destroy = User::destroy;
        const auto chain = make(shunt_mchain_release, shunt_mchain_create, env.get(), &options);
        int descriptor = -1;
        if (chain && one_in(4)) {
            attempt(shunt_mchain_descriptor(chain.get(), &descriptor));
        }
        if (const auto old = chains.put(chain); old && !one_in(4)) {
            attempt(shunt_mchain_close(old.get(), below(2)));
        }
    }

    void read() {
        const auto on_read = [](void* data, const void* payload, shunt_message* /*message*/) {
            User::of(data).world.count_handled();
            Note::sight(payload);
            return SHUNT_OK;
        };
        const auto select = make(shunt_select_release, shunt_select_create, below(2));
        if (const auto chain = chains.pick(); chain && one_in(4)) {
            attempt(shunt_select_send(select.get(), chain.get(), timed_message().get(), on_anything, user(),
                                      User::destroy));
        }
        if (const auto chain = chains.pick()) {
            attempt(shunt_select_on(select.get(), chain.get(), nullptr, 0, on_read, user(), User::destroy));
            attempt(
                shunt_select_run(select.get(), 200, one_in(10) ? 20 * microsecond : 0, 1000 * microsecond, nullptr));
        }
        attempt(shunt_dispatcher_run(host.get(), 0, nullptr));
    }

    void step_aside(unsigned dice) {
        const Mbox to = any_queue();
        const Mbox topic = topics.pick();
        if (dice < 3 && to) {
            const auto message = timed_message();
            attempt(shunt_message_share(message.get()));
            const auto old = timers.put(make(shunt_timer_release, shunt_timer_start, to.get(), message.get(),
                                             below(300) * microsecond, below(2) * 300 * microsecond, 0U));
            shunt_timer_cancel(one_in(2) ? old.get() : nullptr);
        } else if (dice == 3 && to && topic && !is_retained(topic)) {
            auto options = zeroed<shunt_binding_options>();
            options.filter = one_in(2) ? filter : nullptr;
            options.user = user();
            options.destroy = User::destroy;
            bindings.put(
                make(shunt_binding_release, shunt_binding_create, topic.get(), any_type(), to.get(), &options));
        } else if (dice == 4 && to) {
            if (make(shunt_message_release, shunt_ask, to.get(), timed_message().get(), 100 * microsecond)) {
                count_handled();
            }
        } else if (const auto coop = coops.pick(); dice == 5 && coop) {
            attempt(shunt_coop_deregister(coop.get(), SHUNT_END_USER, below(2)));
            attempt(shunt_coop_wait(coop.get(), 100 * microsecond));
        } else if (dice == 6) {
            attempt(shunt_env_set_timing(env.get(), one_in(4)));
            const shunt_event_fn tracer = [](void* data, const shunt_event* /*event*/) {
                User::of(data).world.meddle(20000);
                return SHUNT_OK;
            };
            attempt(shunt_env_on_trace(env.get(), one_in(4) ? tracer : nullptr, user(), User::destroy));
            shunt_stats_prometheus(make(shunt_stats_release, shunt_env_stats, env.get()).get());
        } else if (dice == 7 && mortal) {
            attempt(shunt_env_stop(env.get(), below(2)));
            attempt(shunt_env_wait(env.get(), 100 * microsecond));
        }
    }

    void step(Stamp& stamp) override {
        ++depth;
        const unsigned dice = below(400);
        if (dice < 8) {
            step_aside(dice);
        } else if (dice < 18) {
            add_coop();
        } else if (dice < 21) {
            (this->*(dice == 18 ? &World::add_dispatcher : dice == 19 ? &World::add_topic : &World::add_chain))();
        } else if (dice < 60 || payloads.live() > most_payloads) {
            read();
            std::this_thread::yield();
        } else if (dice < 80) {
            send_batch(any_mbox(), stamp);
        } else {
            send(any_mbox(), stamp, 1 + below(depth == 1 ? 100 : 4), depth == 1 ? 3 : 0);
        }
        --depth;
    }

    /// Lets go of everything but the environment. A callback that is still in a step may put more on the shelves.
    void rest() {
        is_resting = true;
        const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
        for (const char* promise = nullptr; (promise = tidy()) != nullptr;) {
            if (std::chrono::steady_clock::now() > deadline) {
                const auto stats = make(shunt_stats_release, shunt_env_stats, env.get());
                std::fprintf(stderr,
                             "%s\nuser data %" PRId64 ", payloads %" PRId64 ", handled %" PRIu64 ", dead %" PRIu64 "\n",
                             shunt_stats_prometheus(stats.get()), users.live(), payloads.live(), handled.load(),
                             dead_letters.load());
                broken(promise);
            }
            attempt(shunt_dispatcher_run(host.get(), 0, nullptr));
            std::this_thread::sleep_for(std::chrono::microseconds(200));
        }
    }

    /// Returns the promise that is not kept yet, if there is one.
    const char* tidy() {
        attempt(shunt_env_on_trace(env.get(), nullptr, nullptr, nullptr));
        timers.clear(), bindings.clear(), coops.clear(), agents.clear();
        topics.clear(), chains.clear(), dispatchers.clear();
        if (!users.is_settled()) {
            return "all user data is destroyed, once";
        }
        if (!payloads.is_settled()) {
            return "every payload is destroyed, once";
        }
        const auto stats = make(shunt_stats_release, shunt_env_stats, env.get());
        const shunt_stats_row& total = *shunt_stats_at(stats.get(), 0);
        const bool drops_agree = is_stopping ? total.dropped >= dead_letters : total.dropped == dead_letters;
        return total.waiting != 0         ? "nothing waits at rest"
               : total.handled != handled ? "the count of handled messages is exact"
               : !drops_agree             ? "the count of dead letters is exact"
                                          : nullptr;
    }
};

Program::Program(bool mortal) {
    is_driver = true;
    seed_this_thread();
    world_ = std::make_unique<World>(mortal);
}

Program::~Program() {
    attempt(shunt_env_stop(world_->env.get(), 0));
    attempt(shunt_env_wait(world_->env.get(), SHUNT_NEVER));
    expect(world_->hooks.is_settled(), "an environment that has ended holds no hook");
}

std::uint64_t Program::run(std::uint64_t seed, unsigned steps) {
    World& world = *world_;
    constexpr unsigned drivers = 4;
    const std::uint64_t before = world.handled;
    world.is_resting = false;
    std::vector<std::thread> threads;
    threads.reserve(drivers);
    for (unsigned driver = 0; driver < drivers; ++driver) {
        threads.emplace_back([&, driver] {
            is_driver = true;
            Dice::state = seed * drivers + driver;
            Dice::state = Dice::next();
            Stamp stamp{++senders, 0};
            world.add_dispatcher(), world.add_topic(), world.add_chain(), world.add_coop();
            for (unsigned step = 0; step < steps; ++step) {
                world.step(stamp);
            }
        });
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
    world.rest();
    return world.handled - before;
}
