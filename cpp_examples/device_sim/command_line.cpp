#include "command_line.hpp"

#include <getopt.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <string_view>
#include <utility>

namespace {

/// Not a number if `text` is no time.
double to_milliseconds(const std::string& text, double bare_unit_ms) {
    const std::pair<std::string_view, double> units[]{{"", bare_unit_ms}, {"ms", 1},    {"s", 1e3},
                                                      {"m", 6e4},         {"min", 6e4}, {"h", 3.6e6}};
    char* stop = nullptr;
    const double number = std::strtod(text.c_str(), &stop);
    for (const auto& [unit, ms] : units) {
        if (stop != text.c_str() && unit == stop) {
            return number * ms;
        }
    }
    return NAN;
}

/// How many letters must be added, removed or replaced to make one word of the other.
std::size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<std::size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const char letter : from) {
        std::size_t diagonal = row[0]++;
        for (std::size_t at = 1; at < row.size(); ++at) {
            const std::size_t replaced = diagonal + (letter == to[at - 1] ? 0 : 1);
            diagonal = std::exchange(row[at], std::min({replaced, row[at] + 1, row[at - 1] + 1}));
        }
    }
    return row.back();
}

/// Names the options that `given` is the start of, or else the nearest one if that is near enough to be meant.
std::string complain_of(const std::string& given, const std::vector<option>& known) {
    const std::string word = given.substr(2, given.find('=') - 2);
    std::string completions;
    std::string nearest;
    std::size_t least = (word.size() + 3) / 2;
    for (auto entry = known.begin(); entry->name != nullptr; ++entry) {
        const std::string name = entry->name;
        if (!word.empty() && name.rfind(word, 0) == 0) {
            completions += (completions.empty() ? "--" : ", --") + name;
        }
        const bool is_part = word.size() > 3 && name.find(word) != std::string::npos;
        const std::size_t distance = is_part ? 2 : edit_distance(word, name);
        if (distance < std::min(least, name.size())) {
            least = distance;
            nearest = name;
        }
    }
    if (!completions.empty()) {
        return "ambiguous option --" + word + ": it may be " + completions;
    }
    return "unknown option --" + word + (nearest.empty() ? "" : "; did you mean --" + nearest + "?");
}

/// Such as "-d/--devices/--device-count".
std::string spellings_of(const Flag& flag) {
    return (flag.letter != 0 ? std::string{'-', flag.letter, '/'} : "") + "--" + flag.name +
           (flag.other_name != nullptr ? std::string("/--") + flag.other_name : "");
}

} // namespace

std::chrono::milliseconds Value::milliseconds() const {
    const double ms = to_milliseconds(text, 1);
    if (!(ms >= 0 && ms <= 3.6e6 && std::abs(ms - std::round(ms)) < 1e-6)) {
        reject("a time in whole milliseconds from 0 to 1h, such as 500ms or 1.5s");
    }
    return std::chrono::milliseconds(std::llround(ms));
}

std::chrono::duration<double> Value::seconds() const {
    const double ms = to_milliseconds(text, 1e3);
    if (!(ms >= 1 && ms <= 168 * 3.6e6)) {
        reject("a time from 1ms to 168h, such as 30s or 1m");
    }
    return std::chrono::duration<double>(ms / 1e3);
}

void apply_flags(int argc, char** argv, const std::vector<Flag>& flags) {
    // getopt_long answers with a flag's letter, or for a flag with none, with a code past all letters.
    const auto code_of = [&](const Flag& flag) {
        return flag.letter != 0 ? flag.letter : 256 + static_cast<int>(&flag - flags.data());
    };
    std::vector<option> long_options;
    std::string letters = ":";
    for (const Flag& flag : flags) {
        const int argument = flag.takes == Takes::nothing ? no_argument : required_argument;
        for (const char* name : {flag.name, flag.other_name}) {
            if (name != nullptr) {
                long_options.push_back({name, argument, nullptr, code_of(flag)});
            }
        }
        if (flag.letter != 0) {
            letters += {flag.letter};
            letters += argument == required_argument ? ":" : "";
        }
    }
    long_options.push_back({});

    for (int code = 0; (code = getopt_long(argc, argv, letters.c_str(), long_options.data(), nullptr)) != -1;) {
        const int wanted = code == ':' || code == '?' ? optopt : code;
        const auto flag =
            std::find_if(flags.begin(), flags.end(), [&](auto& known) { return code_of(known) == wanted; });
        if (flag == flags.end()) {
            throw UsageError(optopt != 0 ? std::string("unknown option -") + static_cast<char>(optopt)
                                         : complain_of(argv[optind - 1], long_options));
        }
        Value value{spellings_of(*flag), optarg != nullptr ? optarg : ""};
        if (code != wanted) {
            throw UsageError(value.option + (code == ':' ? " needs a value" : " takes no value"));
        }
        while (flag->takes == Takes::words && optind < argc && argv[optind][0] != '-') {
            value.text.append(" ").append(argv[optind++]);
        }
        flag->apply(value);
    }
    if (optind < argc) {
        throw UsageError(std::string("unexpected argument '") + argv[optind] + "'");
    }
}
