/// @file
/// The live page. It needs a library that was built with `SHUNT_NET`; with any other, serving throws
/// Status::unsupported.

#ifndef SHUNT_PAGE_HPP
#define SHUNT_PAGE_HPP

#include "../shunt.hpp"

// With an older standard, shunt.hpp has given its one error.
#if __cplusplus >= 201703L

#include <cstdint>
#include <string>
#include <utility>

namespace shunt {

/// Where to serve the live page: `shunt::PageOptions().port(8080)`.
class PageOptions {
public:
    /// Listens on this port, and not on any free one.
    PageOptions& port(std::uint32_t number) noexcept {
        port_ = number;
        return *this;
    }

    /// Listens on this IP address, and not on 127.0.0.1. Whoever can reach it can read the page.
    PageOptions& address(std::string text) {
        address_ = std::move(text);
        return *this;
    }

    /// Answers to this host name too, besides `localhost` and numeric addresses.
    PageOptions& host(const std::string& name) {
        hosts_ += name + ",";
        return *this;
    }

private:
    friend class Page;

    std::uint32_t port_ = 0;
    std::string address_;
    std::string hosts_;
};

/// Serves a live view of an environment, its metrics and its dump over HTTP, until it is destroyed or that has ended.
class Page : public Handle<shunt_page, shunt_page_release> {
public:
    using Handle::Handle;

    /// Begins to serve.
    explicit Page(const EnvironmentRef& env, const PageOptions& options = {}) {
        auto raw = detail::defaults<shunt_page_options>();
        raw.address = detail::name_or_null(options.address_);
        raw.hosts = detail::name_or_null(options.hosts_);
        raw.port = options.port_;
        *this = detail::create<Page>(shunt_page_serve, env.get(), &raw);
    }

    /// Where a browser on this machine finds it.
    [[nodiscard]] std::string url() const {
        const char* const text = shunt_page_url(get());
        return text != nullptr ? text : "";
    }

    /// The port that it listens on.
    [[nodiscard]] std::uint32_t port() const noexcept { return shunt_page_port(get()); }
};

} // namespace shunt

#endif

#endif
