// shunt_programs: workloads whose handlers work, block and come and go. Each checks its own result.

#include "program.hpp"

#include <charconv>
#include <string_view>

namespace bench {
namespace {

std::vector<Program> all_programs() {
    std::vector<Program> all;
    const auto add = [&](const std::vector<Program>& some) { all.insert(all.end(), some.begin(), some.end()); };
    add(traffic_programs());
    add(lifetime_programs());
    add(latency_programs());
#ifndef BENCH_SOBJECTIZER
    add(option_programs());
#endif
    return all;
}

/// Applies `name=number`. Returns false unless `sizes` has that name and the number is positive.
bool set_size(std::string_view setting, Sizes& sizes) {
    const std::size_t equals = setting.find('=');
    const auto size = sizes.find(std::string(setting.substr(0, equals)));
    if (equals == std::string_view::npos || size == sizes.end()) {
        return false;
    }
    const char* const end = setting.data() + setting.size();
    const auto [rest, error] = std::from_chars(setting.data() + equals + 1, end, size->second);
    return error == std::errc() && rest == end && size->second > 0;
}

int usage(const char* self, const std::vector<Program>& programs) {
    std::fprintf(stderr, "usage: %s [WORKLOAD [SIZE=NUMBER...]]\nWith no argument it lists the workloads.\n", self);
    std::fprintf(stderr, "Numbers are positive. The sizes and their defaults:\n");
    for (const Program& program : programs) {
        std::string line = program.name;
        for (const auto& [name, value] : program.defaults) {
            line += ' ' + name + '=' + std::to_string(value);
        }
        std::fprintf(stderr, "  %s\n", line.c_str());
    }
    return 2;
}

} // namespace
} // namespace bench

int main(int argc, char** argv) {
    using namespace bench;
    const std::vector<Program> programs = all_programs();
    for (const Program& program : programs) {
        if (argc == 1) {
            std::puts(program.name);
        } else if (std::strcmp(argv[1], program.name) == 0) {
            Sizes sizes = program.defaults;
            for (int index = 2; index < argc; ++index) {
                if (!set_size(argv[index], sizes)) {
                    return usage(argv[0], {program});
                }
            }
            print(program.name, program.run(sizes));
            return 0;
        }
    }
    return argc == 1 ? 0 : usage(argv[0], programs);
}
