/// @file
/// What an environment's agents are doing now.

#ifndef SHUNT_DUMP_HPP
#define SHUNT_DUMP_HPP

#include "handle.hpp"

#include <cstddef>
#include <string>

namespace shunt {

/// From EnvironmentRef::dump(): the agents that were busy, suspended or had a backlog.
class Dump : public Handle<shunt_dump, shunt_dump_release> {
public:
    using Handle::Handle;

    /// The dump as lines for people to read.
    [[nodiscard]] std::string text() const { return copy(shunt_dump_text(get())); }
    /// The dump as a JSON object.
    [[nodiscard]] std::string json() const { return copy(shunt_dump_json(get())); }
    /// How many cycles of waiting agents it names.
    [[nodiscard]] std::size_t cycles() const noexcept { return shunt_dump_cycles(get()); }

private:
    static std::string copy(const char* text) {
        if (text == nullptr) {
            detail::raise(SHUNT_INVALID);
        }
        return text;
    }
};

} // namespace shunt

#endif
