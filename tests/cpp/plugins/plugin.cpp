// Built with hidden visibility, so that it shares no variable with its host.

#include "types.hpp"

namespace {

void send(const shunt::Mchain& to, const std::shared_ptr<int>& holder) {
    shunt::send(to, Words{{"one", {"two"}}});
    shunt::send<Lease>(to, holder);
}

} // namespace

extern "C" [[gnu::visibility("default")]] const Plugin plugin{types_with_linkage, types_without_linkage, send};
