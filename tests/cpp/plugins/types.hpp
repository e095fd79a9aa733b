// What a host and its plug-in both compile.

#ifndef SHUNT_TESTS_PLUGINS_TYPES_HPP
#define SHUNT_TESTS_PLUGINS_TYPES_HPP

#include <shunt.hpp>

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

/// Its name has the letters that mark local and unnamed types in a mangled one.
namespace Zone9 {

struct Unit {
    int number;
};

} // namespace Zone9

/// The compiler's own name for a type may leave these parts out, and they have those letters too.
inline namespace Zulu {

template <class T, class Policy = Zone9::Unit>
struct Box {};

struct [[gnu::abi_tag("Update")]] Revised{};

} // namespace Zulu

struct Lease {
    std::shared_ptr<int> holder;
};

template <const int* Address>
struct Tagged {};

namespace {

struct Anonymous {};

inline std::vector<shunt::Type> types_with_linkage() {
    return {shunt::type_of<int>(),
            shunt::type_of<Zone9::Unit>(),
            shunt::type_of<std::array<Zone9::Unit, 12>>(),
            shunt::type_of<std::pair<Zone9::Unit*, long>>(),
            shunt::type_of<Box<int>>(),
            shunt::type_of<Revised>()};
}

} // namespace

static const int tag = 0;

static std::vector<shunt::Type> types_without_linkage() {
    struct Local {};
    const auto lambda = [] {};
    return {shunt::type_of<Anonymous>(), shunt::type_of<Local>(), shunt::type_of<std::array<Local, 3>>(),
            shunt::type_of<std::decay_t<decltype(lambda)>>(), shunt::type_of<Tagged<&tag>>()};
}

using Words = std::map<std::string, std::vector<std::string>>;

struct Plugin {
    std::vector<shunt::Type> (*with_linkage)();
    std::vector<shunt::Type> (*without_linkage)();
    void (*send)(const shunt::Mchain& to, const std::shared_ptr<int>& holder);
};

#endif
