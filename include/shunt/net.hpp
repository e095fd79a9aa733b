/// @file
/// Mboxes, requests and durable queues over NATS. It needs a library that was built with `SHUNT_NET`; with any other,
/// connecting throws Status::unsupported.

#ifndef SHUNT_NET_HPP
#define SHUNT_NET_HPP

#include "../shunt.hpp"

// With an older standard, shunt.hpp has given its one error.
#if __cplusplus >= 201703L

#include "page.hpp"

#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace shunt {

namespace detail {

/// C would see only the part before a NUL, which is another subject or another password.
inline const char* whole_text(const std::string& text) {
    if (text.find('\0') != std::string::npos) {
        raise(Status::invalid, "a name, subject or credential has a NUL in it");
    }
    return name_or_null(text);
}

template <class T, class Encode, class Decode>
struct NatsCodec {
    Encode encode;
    Decode decode;

    static shunt_status call_encode(void* user, const void* payload, shunt_nats_bytes* out) noexcept {
        return guard([=] {
            const auto bytes = static_cast<const NatsCodec*>(user)->encode(std::as_const(payload_as<T>(payload)));
            static_assert(sizeof(*bytes.data()) == 1, "shunt: an encoder returns a std::string or a vector of bytes");
            return static_cast<Status>(shunt_nats_append(out, bytes.data(), bytes.size()));
        });
    }

    static shunt_status call_decode(void* user, const void* bytes, std::size_t size, void* payload) noexcept {
        return guard([=] {
            std::optional<T> value =
                static_cast<const NatsCodec*>(user)->decode(std::string_view(static_cast<const char*>(bytes), size));
            if (!value) {
                return fail("the decoder has refused it");
            }
            if constexpr (!is_signal<T>) {
                ::new (payload) T(std::move(*value));
            }
            return Status::ok;
        });
    }
};

} // namespace detail

/// Whether the library was built with `SHUNT_NET`.
inline bool net_is_built() noexcept { return shunt_net_is_built(); }

/// Makes any text one token of a subject: `"plant." + shunt::subject_token(name) + ".level"`.
inline std::string subject_token(std::string_view text) {
    const auto write = [text](char* buf, std::size_t cap) {
        return shunt_nats_token(text.data(), text.size(), buf, cap);
    };
    std::string token = detail::read_text(write);
    if (token.empty()) {
        detail::raise(net_is_built() ? SHUNT_TOO_LARGE : SHUNT_UNSUPPORTED);
    }
    return token;
}

/// The subject that a message was imported from, or "".
inline std::string subject_of(const Message& message) {
    return detail::read_text(
        [&](char* buf, std::size_t cap) { return shunt_nats_subject_of(message.get(), buf, cap); });
}

/// How often an imported message has been delivered, this time included; 0 for any other.
inline std::uint64_t deliveries_of(const Message& message) noexcept { return shunt_nats_deliveries(message.get()); }

/// Has a message from a durable queue come again, as if its handler had failed.
inline void redeliver(const Message& message) { detail::check(shunt_nats_redeliver(message.get())); }

/// The message that tells of a change in a connection.
class NatsEvent {
public:
    /// Its public name.
    static constexpr const char* shunt_name = "shunt.nats_event";

    /// What has changed. Later versions may add kinds.
    enum class Kind : std::uint32_t {
        connected = SHUNT_NATS_CONNECTED,       ///< There is a connection, for the first time or again.
        disconnected = SHUNT_NATS_DISCONNECTED, ///< It has broken.
        error = SHUNT_NATS_ERROR,               ///< An attempt has failed, or the server has complained.
    };

    /// What has changed.
    [[nodiscard]] Kind kind() const noexcept { return static_cast<Kind>(raw_.kind); }
    /// For a broken connection, how many messages were written and not confirmed. Any of them may be lost.
    [[nodiscard]] std::uint64_t unconfirmed() const noexcept { return raw_.unconfirmed; }
    /// The connection's name.
    [[nodiscard]] const char* name() const noexcept { return raw_.name; }
    /// The error, the name of the server that was reached, or "".
    [[nodiscard]] const char* text() const noexcept { return raw_.text; }

private:
    shunt_nats_event raw_{};
};

/// The reply to a request that was sent to a durable subject.
struct Stored {
    /// Its public name.
    static constexpr const char* shunt_name = "shunt.nats_stored";
    /// The message's number in its queue.
    std::uint64_t sequence;
};

/// How to connect: `shunt::NatsOptions().credentials_file("plant.creds").events(monitor)`.
class NatsOptions {
public:
    /// Names it in statistics and for the server.
    NatsOptions& name(std::string text) { return set(name_, std::move(text)); }

    /// Bounds the messages that wait to be written.
    NatsOptions& limit(Limit bound) {
        limit_ = std::move(bound);
        return *this;
    }

    /// Has a NatsEvent sent there for each change.
    NatsOptions& events(Destination to) {
        events_ = Mbox(retain, to.get());
        return *this;
    }

    /// How long the server may take to answer.
    NatsOptions& timeout(Duration time) {
        raw_.timeout_ns = time.option_ns();
        return *this;
    }

    /// Does not wait for the first connection, and keeps trying to make it.
    NatsOptions& in_background() noexcept {
        raw_.flags |= std::uint32_t{SHUNT_NATS_IN_BACKGROUND};
        return *this;
    }

    /// Does not reconnect to the other servers that a cluster names.
    NatsOptions& only_given_servers() noexcept {
        raw_.flags |= std::uint32_t{SHUNT_NATS_ONLY_GIVEN_SERVERS};
        return *this;
    }

    /// Logs in with a token.
    NatsOptions& token(std::string text) { return set(token_, std::move(text)); }
    /// Logs in with a password.
    NatsOptions& user(std::string name, std::string password) {
        return set(username_, std::move(name)).set(password_, std::move(password));
    }
    /// Logs in with the JWT and seed in a file.
    NatsOptions& credentials_file(std::string path) { return set(credentials_file_, std::move(path)); }
    /// Requires TLS, and trusts the PEM certificates in a file in place of the system's.
    NatsOptions& ca_file(std::string path) { return set(ca_file_, std::move(path)); }
    /// Requires TLS, and shows the server a certificate. Both are paths of PEM files.
    NatsOptions& certificate(std::string certificate_file, std::string key_file) {
        return set(certificate_file_, std::move(certificate_file)).set(key_file_, std::move(key_file));
    }

private:
    friend class Nats;

    NatsOptions& set(std::string& field, std::string text) {
        field = std::move(text);
        return *this;
    }

    shunt_nats_options raw_ = detail::defaults<shunt_nats_options>();
    std::optional<Limit> limit_;
    Mbox events_;
    std::string name_, token_, username_, password_, credentials_file_, ca_file_, certificate_file_, key_file_;
};

/// How to send to a subject: `shunt::SubjectOptions().replies<Level>()`.
class SubjectOptions {
public:
    /// Accepts these types as replies, and no others.
    template <class... Ts>
    SubjectOptions& replies() {
        (replies_.push_back(type_of<Ts>().get()), ...);
        return *this;
    }

    /// Lets messages of one type that wait next to each other go as one.
    SubjectOptions& packed() noexcept { return with(SHUNT_NATS_PACKED); }
    /// Sends no header, and takes a reply without one for the only reply type.
    SubjectOptions& bare() noexcept { return with(SHUNT_NATS_BARE); }
    /// Keeps each message until a durable queue has stored it. A request is answered then, with Stored.
    SubjectOptions& durable() noexcept { return with(SHUNT_NATS_DURABLE); }

private:
    friend class Nats;

    SubjectOptions& with(std::uint32_t flag) noexcept {
        flags_ |= flag;
        return *this;
    }

    std::vector<const shunt_type*> replies_;
    std::uint32_t flags_ = 0;
};

/// How to make a durable queue: `shunt::QueueOptions().replicas(3)`.
class QueueOptions {
public:
    /// Stores this subject, which may have wildcards, and not the one with the queue's name.
    QueueOptions& subject(std::string text) {
        subject_ = std::move(text);
        return *this;
    }

    /// Has this many servers keep a copy.
    QueueOptions& replicas(std::size_t count) noexcept {
        raw_.replicas = count;
        return *this;
    }

    /// Refuses a message while it holds this many.
    QueueOptions& max_messages(std::uint64_t count) noexcept {
        raw_.max_messages = count;
        return *this;
    }

    /// Refuses a message while it holds this many bytes.
    QueueOptions& max_bytes(std::uint64_t count) noexcept {
        raw_.max_bytes = count;
        return *this;
    }

private:
    friend class Nats;

    shunt_nats_queue_options raw_ = detail::defaults<shunt_nats_queue_options>();
    std::string subject_;
};

/// How to import: `shunt::ImportOptions().group("workers")`.
class ImportOptions {
public:
    /// Each message goes to only one of the imports in this group.
    ImportOptions& group(std::string name) {
        group_ = std::move(name);
        return *this;
    }

    /// At most this many of its messages exist in the process at once.
    ImportOptions& capacity(std::size_t count) noexcept {
        raw_.capacity = count;
        return *this;
    }

    /// The same in bytes.
    ImportOptions& max_bytes(std::size_t count) noexcept {
        raw_.max_bytes = count;
        return *this;
    }

    /// Takes a message that has no header for the only type.
    ImportOptions& bare() noexcept {
        raw_.flags |= std::uint32_t{SHUNT_NATS_BARE};
        return *this;
    }

    /// For a queue: a message is delivered at most this often.
    ImportOptions& max_deliveries(std::uint32_t count) noexcept {
        raw_.max_deliveries = count;
        return *this;
    }

    /// For a queue: a message comes again this long after its importer's death.
    ImportOptions& ack_wait(Duration time) {
        raw_.ack_wait_ns = time.option_ns();
        return *this;
    }

    /// For a queue: a message comes again this long after a failure.
    ImportOptions& retry_delay(Duration time) {
        raw_.retry_delay_ns = time.option_ns();
        return *this;
    }

private:
    friend class Nats;

    shunt_nats_import_options raw_ = detail::defaults<shunt_nats_import_options>();
    std::string group_;
};

/// Brings messages from the network to an mbox. Resetting or destroying it ends that, after what is on its way.
using Import = Handle<shunt_nats_import, shunt_nats_import_release>;

/// A connection to a NATS server or cluster. Its subjects and imports keep it open, until its environment ends.
class Nats : public Handle<shunt_nats, shunt_nats_release, shunt_nats_retain> {
public:
    using Handle::Handle;

    /// Blocks until it is connected to one of `servers`, which are URLs with commas between them.
    Nats(const EnvironmentRef& env, const std::string& servers, const NatsOptions& options = {}) {
        const char* const urls = detail::whole_text(servers);
        shunt_nats_options raw = options.raw_;
        raw.name = detail::whole_text(options.name_);
        raw.token = detail::whole_text(options.token_);
        raw.username = detail::whole_text(options.username_);
        raw.password = detail::whole_text(options.password_);
        raw.credentials_file = detail::whole_text(options.credentials_file_);
        raw.ca_file = detail::whole_text(options.ca_file_);
        raw.certificate_file = detail::whole_text(options.certificate_file_);
        raw.key_file = detail::whole_text(options.key_file_);
        raw.events = options.events_.get();
        const shunt_limit limit = options.limit_ ? options.limit_->to_c() : shunt_limit{};
        raw.limit = options.limit_ ? &limit : nullptr;
        *this = detail::create<Nats>(shunt_nats_connect, env.get(), urls, &raw);
    }

    /// Lets types cross as their own bytes. Any bytes must make a valid one, so it has no pointer, `bool` or `enum`.
    template <class... Ts>
    void add_plain() const {
        static_assert((std::is_trivially_copyable_v<Ts> && ...), "shunt: a type that owns something needs a codec");
        static_assert(((message_name<Ts> != nullptr) && ...), "shunt: a type needs a shunt_name to cross the network");
        (detail::check(shunt_nats_add_plain(get(), type_of<Ts>().get())), ...);
    }

    /// Lets a type cross through `encode(const T&)`, which returns a `std::string` or a vector of bytes, and
    /// `decode(std::string_view)`, which returns a `T` or a `std::optional<T>`. To refuse, either may throw.
    template <class T, class Encode, class Decode>
    void add_codec(Encode encode, Decode decode) const {
        static_assert(message_name<T> != nullptr, "shunt: a type needs a shunt_name to cross the network");
        using Codec = detail::NatsCodec<T, Encode, Decode>;
        const Type type = type_of<T>();
        detail::check(shunt_nats_add_codec(get(), type.get(), &Codec::call_encode, &Codec::call_decode,
                                           new Codec{std::move(encode), std::move(decode)},
                                           &detail::delete_object<Codec>));
    }

    /// An mbox that publishes to a subject.
    [[nodiscard]] Mbox subject(const std::string& name, const SubjectOptions& options = {}) const {
        auto raw = detail::defaults<shunt_nats_subject_options>();
        raw.reply_types = options.replies_.data();
        raw.reply_type_count = options.replies_.size();
        raw.flags = options.flags_;
        return detail::create<Mbox>(shunt_nats_subject, get(), detail::whole_text(name), &raw);
    }

    /// Sends each of `Ts` that arrives on a subject, which may have wildcards, to `to`.
    template <class... Ts>
    [[nodiscard]] Import import_subject(const std::string& subject, Destination to,
                                        const ImportOptions& options = {}) const {
        return make_import<Ts...>(shunt_nats_import_subject, subject, to, options);
    }

    /// Makes a durable queue, unless there is one with that name.
    void create_queue(const std::string& name, const QueueOptions& options = {}) const {
        shunt_nats_queue_options raw = options.raw_;
        raw.subject = detail::whole_text(options.subject_);
        detail::check(shunt_nats_create_queue(get(), detail::whole_text(name), &raw));
    }

    /// Sends each of `Ts` in a durable queue to `to`, as that has room, and again until its handler succeeds.
    template <class... Ts>
    [[nodiscard]] Import import_queue(const std::string& queue, Destination to,
                                      const ImportOptions& options = {}) const {
        return make_import<Ts...>(shunt_nats_import_queue, queue, to, options);
    }

    /// Blocks until the server has all that was sent before. Throws if any of it may be lost.
    void flush(Duration timeout = never) const { detail::check(shunt_nats_flush(get(), timeout.timeout_ns())); }

    /// Like flush(), with the text in last_error().
    Status try_flush(Duration timeout = never) const noexcept {
        return static_cast<Status>(shunt_nats_flush(get(), timeout.timeout_ns()));
    }

    /// Whether there is a connection now.
    [[nodiscard]] bool is_connected() const noexcept { return shunt_nats_is_connected(get()); }

private:
    template <class... Ts, class Create>
    Import make_import(Create create, const std::string& from, Destination to, const ImportOptions& options) const {
        static_assert(sizeof...(Ts) != 0, "shunt: name the types to import, as in import_subject<Reading>(...)");
        const shunt_type* const types[] = {type_of<Ts>().get()...};
        shunt_nats_import_options raw = options.raw_;
        raw.group = detail::whole_text(options.group_);
        return detail::create<Import>(create, get(), detail::whole_text(from), types, sizeof...(Ts), to.get(), &raw);
    }
};

} // namespace shunt

#endif

#endif
