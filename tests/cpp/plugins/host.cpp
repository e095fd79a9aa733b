// Message types across shared objects.

#include "types.hpp"

#include <doctest/doctest.h>

#include <dlfcn.h>

namespace {

struct Loaded {
    std::unique_ptr<void, int (*)(void*)> library{dlopen(PLUGIN, RTLD_NOW | RTLD_LOCAL), dlclose};
    const Plugin* plugin = library ? static_cast<const Plugin*>(dlsym(library.get(), "plugin")) : nullptr;

    Loaded() { REQUIRE(plugin != nullptr); }
};

} // namespace

TEST_CASE_FIXTURE(Loaded, "a type is the same in a plug-in exactly if it has linkage") {
    CHECK(plugin->with_linkage() == types_with_linkage());
    const auto own = types_without_linkage();
    const auto its = plugin->without_linkage();
    for (std::size_t at = 0; at < own.size(); ++at) {
        INFO(std::string(own[at].name()));
        CHECK(own[at] != its[at]);
    }
}

TEST_CASE_FIXTURE(Loaded, "messages and their types outlast the plug-in that first registered them") {
    const auto holder = std::make_shared<int>();
    const shunt::Environment env;
    const shunt::Mchain chain(env);
    plugin->send(chain, holder);
    library.reset();
    CHECK(chain.receive<Words>() == Words{{"one", {"two"}}});
    shunt::send<Lease>(chain, holder);
    CHECK(holder.use_count() == 3);
    chain.close(shunt::Backlog::discard);
    CHECK(holder.use_count() == 1);
}

TEST_CASE("one key with two layouts is two types, and no name finds either") {
    const auto keyed = [](std::size_t size) {
        const shunt_type* type = nullptr;
        REQUIRE(shunt_type_register_keyed("key", "label", size, 0, 0, nullptr, &type) == SHUNT_OK);
        return type;
    };
    CHECK(keyed(4) == keyed(4));
    CHECK(keyed(4) != keyed(8));
    CHECK(shunt_type_find("key") == nullptr);
    CHECK(shunt_type_find("label") == nullptr);
}
