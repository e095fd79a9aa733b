// What the wrapper itself allocates. The library's own memory comes from malloc and is not counted.

#include "support.hpp"

#include <cstdlib>

namespace {

thread_local std::size_t allocated = 0;

struct Local {
    int value;
};

template <class F>
std::size_t allocations_of(F action) {
    const std::size_t before = allocated;
    action();
    return allocated - before;
}

struct Meter {
    double total = 0;
    void on_reading(const Reading& reading) { total += reading.value; }
};

} // namespace

void* operator new(std::size_t size) {
    ++allocated;
    if (void* const block = std::malloc(size)) {
        return block;
    }
    throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }

shunt::Type foreign_local_type() { return shunt::type_of<Local>(); }
shunt::Type foreign_reading_type() { return shunt::type_of<Reading>(); }

TEST_CASE_FIXTURE(Rig, "an agent allocates only a closure that does not fit in a pointer") {
    static_cast<void>(shunt::type_of<Reading>());
    Meter meter;
    int other = 0;
    CHECK(allocations_of([&] { coop.agent().on([&meter](const Reading&) { meter.total += 1; }); }) == 0);
    CHECK(allocations_of([&] { coop.agent().thread_safe().on<&Meter::on_reading>(&meter); }) == 0);
    CHECK(allocations_of([&] { coop.agent().on([&](const Reading&) { meter.total += other; }); }) == 1);
}

TEST_CASE_FIXTURE(Rig, "sending, handling and a demand's trip through an mchain allocate nothing") {
    Meter meter;
    const shunt::Mchain queue(env);
    const auto queued = shunt::custom_dispatcher(
        env, "queued", [queue](shunt::Demand demand) { shunt::send(queue, std::move(demand)); });
    const auto drain = [&] {
        while (auto demand = queue.receive<shunt::Demand>(0s)) {
            demand->run();
        }
    };
    const shunt::Agent reader = coop.agent(queued).on<&Meter::on_reading>(&meter);
    start();
    drain();

    CHECK(allocations_of([&] {
              shunt::send<Reading>(reader, 1, 2.5);
              drain();
          }) == 0);
    CHECK(meter.total == 2.5);
    env.stop();
    drain();
}
