// Stands in for ThreadSanitizer's runtime. A library that is built for that sanitizer calls these functions at every
// load, store and atomic operation, so they see what it does to each cache line.

#include "probes.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <iterator>

namespace {

constexpr std::uintptr_t line_size = 64;
constexpr std::size_t table_bits = 20;

struct Line {
    std::atomic<std::uintptr_t> number;
    /// A bit for each thread that has written to it, and for each that has touched it since the last write.
    std::atomic<std::uint64_t> writers, holders;
    std::atomic<std::uint64_t> writes, misses;
};

Line table[std::size_t{1} << table_bits];
std::atomic<bool> is_counting{false};
/// This thread's bit, or 0 if it is not counted.
thread_local std::uint64_t self = 0;

Line& line_at(const volatile void* address) {
    const std::uintptr_t number = reinterpret_cast<std::uintptr_t>(address) / line_size;
    for (std::size_t index = number * 0x9E3779B97F4A7C15U >> (64 - table_bits);;
         index = (index + 1) % std::size(table)) {
        std::uintptr_t found = table[index].number;
        if (found == number ||
            (found == 0 && (table[index].number.compare_exchange_strong(found, number) || found == number))) {
            return table[index];
        }
    }
}

void touch(const volatile void* address, bool is_write) {
    if (self == 0 || !is_counting.load(std::memory_order_relaxed)) {
        return;
    }
    Line& line = line_at(address);
    if (is_write) {
        line.writers |= self;
        line.writes += 1;
        line.misses += (line.holders.exchange(self) & ~self) != 0 ? 1 : 0;
    } else if ((line.holders & self) == 0) {
        line.holders |= self;
    }
}

void touch_all(const void* start, std::size_t size, bool is_write) {
    const auto first = reinterpret_cast<std::uintptr_t>(start);
    for (std::size_t offset = 0; offset < size; offset += line_size - (first + offset) % line_size) {
        touch(static_cast<const char*>(start) + offset, is_write);
    }
}

} // namespace

void count_this_thread() {
    static std::atomic<unsigned> threads{0};
    self = std::uint64_t{1} << (threads++ % 64);
}

void start_counting() { is_counting = true; }

Sharing stop_counting() {
    is_counting = false;
    Sharing total;
    for (const Line& line : table) {
        const std::uint64_t writers = line.writers;
        total.shared_writes += (writers & (writers - 1)) != 0 ? line.writes.load() : 0;
        total.misses += line.misses;
        total.misses_of_busiest_line = std::max(total.misses_of_busiest_line, line.misses.load());
    }
    return total;
}

// NOLINTBEGIN: the compiler chooses these names and signatures.
#define PLAIN(size)                                                                                                    \
    void __tsan_read##size(void* at) { touch(at, false); }                                                             \
    void __tsan_write##size(void* at) { touch(at, true); }                                                             \
    void __tsan_unaligned_read##size(void* at) { touch(at, false); }                                                   \
    void __tsan_unaligned_write##size(void* at) { touch(at, true); }
#define CHANGE(bits, name, builtin)                                                                                    \
    std::uint##bits##_t __tsan_atomic##bits##_##name(std::uint##bits##_t* at, std::uint##bits##_t value, int) {        \
        return touch(at, true), builtin(at, value, __ATOMIC_SEQ_CST);                                                  \
    }
#define ATOMIC(bits)                                                                                                   \
    std::uint##bits##_t __tsan_atomic##bits##_load(std::uint##bits##_t* at, int) {                                     \
        return touch(at, false), __atomic_load_n(at, __ATOMIC_SEQ_CST);                                                \
    }                                                                                                                  \
    std::uint##bits##_t __tsan_atomic##bits##_compare_exchange_val(std::uint##bits##_t* at, std::uint##bits##_t old,   \
                                                                   std::uint##bits##_t value, int, int) {              \
        return touch(at, true), __sync_val_compare_and_swap(at, old, value);                                           \
    }                                                                                                                  \
    CHANGE(bits, store, __atomic_exchange_n)                                                                           \
    CHANGE(bits, exchange, __atomic_exchange_n)                                                                        \
    CHANGE(bits, fetch_add, __atomic_fetch_add)                                                                        \
    CHANGE(bits, fetch_sub, __atomic_fetch_sub)                                                                        \
    CHANGE(bits, fetch_and, __atomic_fetch_and)                                                                        \
    CHANGE(bits, fetch_or, __atomic_fetch_or)                                                                          \
    CHANGE(bits, fetch_xor, __atomic_fetch_xor)

extern "C" {
PLAIN(1)
PLAIN(2)
PLAIN(4)
PLAIN(8)
PLAIN(16)
ATOMIC(8)
ATOMIC(16)
ATOMIC(32)
ATOMIC(64)

void* __tsan_memmove(void* to, const void* from, std::size_t size) {
    touch_all(from, size, false);
    touch_all(to, size, true);
    return std::memmove(to, from, size);
}
void* __tsan_memcpy(void* to, const void* from, std::size_t size) { return __tsan_memmove(to, from, size); }
void* __tsan_memset(void* to, int byte, std::size_t size) {
    return touch_all(to, size, true), std::memset(to, byte, size);
}
void __tsan_atomic_thread_fence(int) { std::atomic_thread_fence(std::memory_order_seq_cst); }
void __tsan_atomic_signal_fence(int) {}
void __tsan_func_entry(void*) {}
void __tsan_func_exit() {}
void __tsan_init() {}
}
// NOLINTEND
