// A good value for each kind of parameter in the C ABI, and the other values that a caller might pass instead.

#ifndef SHUNT_TESTS_MISUSE_ARGUMENTS_HPP
#define SHUNT_TESTS_MISUSE_ARGUMENTS_HPP

#include <doctest/doctest.h>
#include <shunt.h>

#include <cstring>
#include <functional>
#include <string>
#include <utility>
#include <vector>

/// Any argument or result.
using Word = std::uint64_t;

template <class T>
Word to_word(T value) {
    Word word = 0;
    std::memcpy(&word, static_cast<const void*>(&value), sizeof(T)); // NOLINT(bugprone-sizeof-expression)
    return word;
}

template <class T>
T from_word(Word word) {
    T value{};
    std::memcpy(static_cast<void*>(&value), &word, sizeof(T)); // NOLINT(bugprone-sizeof-expression)
    return value;
}

/// A callback of any kind that succeeds.
template <class... Args>
shunt_status succeed(Args... /*arguments*/) {
    return SHUNT_OK;
}

inline void count_destruction(void* count) { ++*static_cast<int*>(count); }

/// One of everything, made anew for each call. Time is virtual, so there are no threads.
struct Scene {
    shunt_env* env = nullptr;
    /// Has no coop, so it can be run.
    shunt_env* empty_env = nullptr;
    /// Has the stop guard and the demand, either of which would keep `env` from ending.
    shunt_env* held_env = nullptr;
    const shunt_type* type = nullptr;
    shunt_mchain* mchain = nullptr;
    shunt_mbox* topic = nullptr;
    shunt_message* message = nullptr;
    shunt_message* request = nullptr;
    shunt_coop* draft = nullptr;
    shunt_agent* agent = nullptr;
    shunt_state state = 0;
    shunt_dispatcher* host = nullptr;
    shunt_timer* timer = nullptr;
    shunt_fd_watch* fd_watch = nullptr;
    shunt_task* task = nullptr;
    shunt_select* select = nullptr;
    shunt_binding* binding = nullptr;
    shunt_stop_guard* guard = nullptr;
    shunt_stats* stats = nullptr;
    shunt_dump* dump = nullptr;
    shunt_demand* demand = nullptr;
    Word structs[2][64] = {};
    std::size_t structs_used = 0;
    Word outs[2] = {~Word{0}, ~Word{0}};
    Word payload[8] = {};
    int& destructions;

    explicit Scene(int& counter);
    Scene(const Scene&) = delete;
    Scene& operator=(const Scene&) = delete;
    ~Scene();

    void stop() const;
};

/// In place of a status: the call goes as it does with the good value.
inline constexpr shunt_status harmless = -1;

struct Variant {
    std::string what;
    shunt_status expected;
    std::function<Word(Word good)> make;
    /// The library cannot see the user data, and so cannot destroy it.
    bool hides_user_data = false;
};

struct Parameter {
    std::function<Word(Scene&)> good;
    std::vector<Variant> variants = {};
    /// It leads to an environment, and so does not survive fork().
    bool is_bound = false;
    bool brings_user_data = false;
    /// For a handle that comes back in `outs[0]`.
    std::function<void(Word)> release = nullptr;
    /// Takes a handle that the call has used up out of the scene.
    std::function<void(Scene&)> use_up = nullptr;

    [[nodiscard]] Parameter or_else(Word value, shunt_status expected) const {
        Parameter more = *this;
        more.variants.push_back({std::to_string(value), expected, [value](Word) { return value; }});
        return more;
    }

    /// A variant with one field of the struct changed.
    [[nodiscard]] Parameter or_field(const char* name, std::size_t offset, std::size_t size, Word value,
                                     shunt_status expected) const {
        Parameter more = *this;
        more.variants.push_back({name + (" = " + std::to_string(value)), expected, [=](Word good) {
                                     std::memcpy(from_word<char*>(good) + offset, &value, size);
                                     return good;
                                 }});
        return more;
    }

    [[nodiscard]] Parameter or_name_at(std::size_t offset) const;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FIELD(type, field) #field, offsetof(type, field), sizeof(decltype(type::field))

inline std::vector<std::pair<const char*, shunt_status>> odd_names() {
    static const std::string overlong(SHUNT_MAX_NAME + 1, 'n');
    return {{overlong.c_str() + 1, harmless},
            {"\xe2\x82\xac\"\n%s", harmless},
            {overlong.c_str(), SHUNT_TOO_LARGE},
            {"\xff", SHUNT_INVALID},
            {"cut \xe2\x82", SHUNT_INVALID}};
}

inline Parameter Parameter::or_name_at(std::size_t offset) const {
    Parameter more = *this;
    for (const auto& [name, expected] : odd_names()) {
        more = more.or_field("name", offset, sizeof(void*), to_word(name), expected);
    }
    return more;
}

template <class T>
Parameter value(T good) {
    return {[good](Scene&) { return to_word(good); }};
}

inline Parameter required(const Parameter& parameter) { return parameter.or_else(0, SHUNT_INVALID); }
inline Parameter optional(const Parameter& parameter) { return parameter.or_else(0, harmless); }

inline Parameter name_like(const char* good) {
    Parameter name = value(good);
    for (const auto& [text, expected] : odd_names()) {
        name = name.or_else(to_word(text), expected);
    }
    return name;
}

template <class T>
Parameter member(T Scene::*which, bool is_bound = true) {
    return {[which](Scene& scene) { return to_word(scene.*which); }, {}, is_bound};
}

/// A handle that the call uses up.
template <class T>
Parameter consumed(T Scene::*which) {
    Parameter handle = member(which);
    handle.use_up = [which](Scene& scene) { scene.*which = nullptr; };
    return handle;
}

template <class T>
Parameter out_handle(void (*release)(T*)) {
    Parameter out = required({[](Scene& scene) { return to_word(&scene.outs[0]); }});
    out.release = [release](Word handle) { release(from_word<T*>(handle)); };
    return out;
}

/// An options struct that `fill` completes, as an older, a newer and a broken caller would pass it.
template <class T>
Parameter options(void (*fill)(T&, Scene&), bool brings_user_data, shunt_status if_absent = harmless) {
    Parameter parameter{[fill](Scene& scene) {
        T made{};
        made.struct_size = sizeof made;
        fill(made, scene);
        return to_word(std::memcpy(scene.structs[scene.structs_used++], &made, sizeof made));
    }};
    parameter.brings_user_data = brings_user_data;
    const auto cut_to = [](Word size) {
        return [size](Word good) {
            std::memset(from_word<void*>(good), 0xa5, sizeof(T));
            *from_word<std::size_t*>(good) = size;
            return good;
        };
    };
    const auto with_unknown_field = [](Word good) {
        *from_word<std::size_t*>(good) = sizeof(T) + 16;
        from_word<char*>(good)[sizeof(T) + 15] = 1;
        return good;
    };
    parameter.variants = {{"NULL", if_absent, [](Word) { return Word{0}; }, true},
                          {"only its size", SHUNT_INVALID, cut_to(sizeof(std::size_t)), true},
                          {"half a field", SHUNT_INVALID, cut_to(sizeof(std::size_t) + 4), true},
                          {"a field that is set past the end", SHUNT_INVALID, with_unknown_field}};
    return parameter.or_field(FIELD(T, struct_size), 0, harmless)
        .or_field(FIELD(T, struct_size), sizeof(T) + 16, harmless)
        .or_field(FIELD(T, struct_size), SIZE_MAX - 7, SHUNT_TOO_LARGE);
}

template <class T>
void give_user_data(T& options, Scene& scene) {
    options.user = &scene.destructions;
    options.destroy = count_destruction;
}

template <class T>
void leave_zeroed(T& /*options*/, Scene& /*scene*/) {}

struct Export {
    std::string name;
    std::function<Word(const Word*)> call;
    std::size_t arity = 0;
    bool returns_status = false;
    std::vector<Parameter> parameters;
    /// With good arguments; the same once the environment has ended; and, in place of a status, with a bad argument.
    shunt_status usual = SHUNT_OK;
    shunt_status when_stopped = SHUNT_OK;
    Word fallback = 0;
    /// For a handle that is returned.
    std::function<void(Word)> release;

    template <class R, class... P>
    Export(const char* text, R (*function)(P...), std::vector<Parameter> all)
        : name(text), call(caller(function, std::index_sequence_for<P...>())), arity(sizeof...(P)),
          returns_status(std::is_same_v<R, shunt_status>), parameters(std::move(all)) {}

    Export& closes() { return gives(SHUNT_OK, SHUNT_CLOSED); }
    Export& gives(shunt_status running, shunt_status stopped) {
        usual = running;
        when_stopped = stopped;
        return *this;
    }
    Export& falls_back_to(Word answer) {
        fallback = answer;
        return *this;
    }
    template <class T>
    Export& retains(void (*function)(T*)) {
        release = out_handle(function).release;
        return *this;
    }

private:
    template <class R, class... P, std::size_t... index>
    static std::function<Word(const Word*)> caller(R (*function)(P...), std::index_sequence<index...> /*indexes*/) {
        return [function]([[maybe_unused]] const Word* words) {
            if constexpr (std::is_void_v<R>) {
                function(from_word<P>(words[index])...);
                return Word{0};
            } else {
                return to_word(function(from_word<P>(words[index])...));
            }
        };
    }
};

#endif
