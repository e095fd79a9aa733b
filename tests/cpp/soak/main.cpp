// Runs random programs, and checks that the process does not grow meanwhile.
//
// Each round runs one program in an environment that lasts for the whole soak, and several in environments of their
// own, which may be stopped at any step; then several pipelines and coroutines. All are at rest when the process is
// measured.

#include "../resources.hpp"
#include "program.hpp"

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace {

constexpr std::uint64_t brief_programs = 8;
constexpr double quick_seconds = 3;
/// A shorter run ends before the allocator's and the library's bounded caches are warm.
constexpr double least_seconds_to_judge_memory = 30;
constexpr std::size_t heap_slack_kib = 2048;
constexpr std::size_t resident_slack_kib = 16384;
constexpr unsigned watchdog_seconds = 120;

std::atomic<std::uint64_t> current_seed{0};

struct Memory {
    std::size_t heap_kib = 0;
    std::size_t resident_kib = 0;

    static Memory now() {
#ifdef __GLIBC__
        malloc_trim(0);
        const auto heap = mallinfo2();
        return {(heap.uordblks + heap.hblkhd) / 1024, status_field("VmRSS:")};
#else
        return {0, status_field("VmRSS:")};
#endif
    }

    void raise_to(const Memory& other) {
        heap_kib = std::max(heap_kib, other.heap_kib);
        resident_kib = std::max(resident_kib, other.resident_kib);
    }
};

double argument(char** arguments, int count, int index, double fallback) {
    char* end = nullptr;
    const double value = index < count ? std::strtod(arguments[index], &end) : fallback;
    if (count > 3 || !(value > 0 && value < 1e15) || (end != nullptr && *end != '\0')) {
        std::fputs("usage: soak [SECONDS [FIRST_SEED]], where both are positive numbers\n", stderr);
        std::exit(2);
    }
    return value;
}

} // namespace

void broken(const char* promise, const char* detail) {
    std::fprintf(stderr, "broken with seed %" PRIu64 ": %s\n%s\n", current_seed.load(), promise, detail);
    std::abort();
}

int main(int count, char** arguments) {
    const double seconds = argument(arguments, count, 1, quick_seconds);
    const auto first_seed = static_cast<std::uint64_t>(argument(arguments, count, 2, 1));
    const auto started = std::chrono::steady_clock::now();
    std::signal(SIGALRM, [](int) { broken("nothing hangs"); });
    std::setvbuf(stdout, nullptr, _IOLBF, 0);
    std::puts("seconds     seed      handled  heap KiB  resident KiB  threads  descriptors");

    // A sanitizer starts a thread of its own along with the first one.
    std::thread([] {}).join();
    // The lasting environment keeps its housekeeper, its timer thread and its default dispatcher.
    const std::size_t most_threads = thread_count() + 3;
    const std::size_t descriptors = descriptor_count();
    Program lasting(false);
    std::uint64_t handled = 0;
    Memory first_half;
    Memory second_half;
    double next_report = 0;
    current_seed = first_seed;
    for (double elapsed = 0; elapsed < seconds; ++current_seed) {
        alarm(watchdog_seconds);
        handled += lasting.run(current_seed, 1000);
        for (std::uint64_t brief = 1; brief <= brief_programs; ++brief) {
            handled += Program(true).run(current_seed + (brief << 50U), 100);
            handled += run_pipeline(current_seed + (brief << 50U));
            handled += run_tasks(current_seed + (brief << 50U));
        }
        if (!threads_fall_to(most_threads) || descriptor_count() != descriptors) {
            broken("threads and descriptors stay flat");
        }
        const Memory memory = Memory::now();
        elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count();
        (elapsed < seconds / 2 ? first_half : second_half).raise_to(memory);
        if (elapsed >= next_report || elapsed >= seconds) {
            next_report += seconds / 10;
            std::printf("%7.0f %8" PRIu64 " %12" PRIu64 " %9zu %13zu %8zu %12zu\n", elapsed, current_seed.load(),
                        handled, memory.heap_kib, memory.resident_kib, thread_count(), descriptors);
        }
    }
    if (handled == 0) {
        broken("messages are handled");
    }
    if (seconds >= least_seconds_to_judge_memory) {
        std::printf("peak KiB at rest, first half then second: heap %zu, %zu; resident %zu, %zu\n", first_half.heap_kib,
                    second_half.heap_kib, first_half.resident_kib, second_half.resident_kib);
        if (second_half.heap_kib > first_half.heap_kib + heap_slack_kib ||
            second_half.resident_kib > first_half.resident_kib + resident_slack_kib) {
            broken("memory stays flat");
        }
    }
    std::printf("every promise held for %" PRIu64 " handled messages\n", handled);
}
