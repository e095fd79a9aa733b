// The device simulation with ever more devices, whose operations take no time, so that only Shunt's share is left.

#include "catalog.hpp"

#include <sys/wait.h>
#include <unistd.h>

namespace bench {
namespace {

std::string output_of(std::vector<std::string> command) {
    std::vector<char*> arguments(command.size() + 1);
    std::transform(command.begin(), command.end(), arguments.begin(), [](std::string& word) { return word.data(); });
    std::FILE* const output = std::tmpfile();
    expect(output != nullptr, "a temporary file");
    const pid_t child = fork();
    if (child == 0) {
        dup2(fileno(output), STDOUT_FILENO);
        if (std::freopen("/dev/null", "w", stderr) != nullptr) {
            execv(arguments.front(), arguments.data());
        }
        std::_Exit(1);
    }
    int status = 0;
    expect(child > 0 && waitpid(child, &status, 0) == child && status == 0, "device_sim to succeed");
    std::string text(4'096, '\0');
    const ssize_t length = pread(fileno(output), text.data(), text.size(), 0);
    std::fclose(output);
    text.resize(static_cast<std::size_t>(std::max<ssize_t>(length, 0)));
    return text;
}

double number_after(const std::string& text, const std::string& label) {
    const std::size_t at = text.find(label);
    expect(at != std::string::npos, label.c_str());
    return std::strtod(text.c_str() + at + label.size(), nullptr);
}

double microseconds(timeval time) { return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_usec); }

/// Processor time for each I/O operation.
Figure simulate(const std::string& program, Count devices) {
    const std::string totals =
        output_of({program, "--device-count", std::to_string(devices), "--init-time", "0", "--io-op-time", "0",
                   "--dispatcher", "lanes", "--duration", "1", "--json", "-"});
    const double operations = number_after(totals, R"("io": {"count":)");
    expect(operations >= static_cast<double>(devices), "as many operations as devices");
    rusage used{};
    getrusage(RUSAGE_CHILDREN, &used);
    return {(microseconds(used.ru_utime) + microseconds(used.ru_stime)) / operations, "cpu-us/op"};
}

} // namespace

void add_device_sim_corners(Catalog& catalog, const std::string& own_path) {
    const std::string program = own_path.substr(0, own_path.rfind('/') + 1) + "device_sim";
    if (access(program.c_str(), X_OK) == 0) {
        catalog.sweep("device_sim", tenfold(100, 10'000),
                      [=](Count devices, Count) { return simulate(program, devices); });
    }
}

} // namespace bench
