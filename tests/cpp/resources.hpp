// What this process holds, as Linux tells it. Elsewhere every figure is 0.

#ifndef SHUNT_TESTS_RESOURCES_HPP
#define SHUNT_TESTS_RESOURCES_HPP

#include <chrono>
#include <dirent.h>
#include <fstream>
#include <string>
#include <thread>
#include <vector>

inline std::vector<std::string> entries_of(const char* folder) {
    std::vector<std::string> names;
    if (DIR* const listing = opendir(folder)) {
        while (const dirent* const entry = readdir(listing)) {
            if (entry->d_name[0] != '.') {
                names.emplace_back(entry->d_name);
            }
        }
        closedir(listing);
    }
    return names;
}

inline std::size_t thread_count() { return entries_of("/proc/self/task").size(); }
inline std::size_t descriptor_count() { return entries_of("/proc/self/fd").size(); }

/// The kernel lists a thread for a moment after it has been joined, so this waits for the count to come down.
inline bool threads_fall_to(std::size_t count) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(60);
    while (thread_count() > count && std::chrono::steady_clock::now() < deadline) {
        std::this_thread::sleep_for(std::chrono::microseconds(100));
    }
    return thread_count() <= count;
}

/// The number after `key` in a status file, such as "VmRSS:", which is in KiB.
inline std::size_t status_field(const std::string& key, const std::string& file = "/proc/self/status") {
    std::ifstream status(file);
    std::size_t value = 0;
    for (std::string word; status >> word && !(word == key && status >> value);) {
    }
    return value;
}

#endif
