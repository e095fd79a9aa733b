// Let it fail: a link that cannot connect just throws, and its supervisor builds a new one after a growing pause.

#include <shunt.hpp>

#include <iostream>
#include <stdexcept>

using namespace std::chrono_literals;

struct Connected {
    int attempt;
};

/// Connects on the third attempt.
class Link {
public:
    Link(const shunt::Agent& /*self*/, int attempt, shunt::Mbox news) : attempt_(attempt), news_(std::move(news)) {}

    void on_start() const {
        if (attempt_ < 3) {
            throw std::runtime_error("connection refused");
        }
        shunt::send<Connected>(news_, attempt_);
    }

private:
    int attempt_;
    shunt::Mbox news_;
};

int main() {
    shunt::Environment env;
    env.on_failure([](const shunt::Event& failure) { std::cout << shunt::to_string(failure) << '\n'; });
    const shunt::Mchain news(env);

    // The factory fills in a fresh coop each time. A sixth failure would go to the supervisor's parent.
    const auto factory = [news, attempts = 0](shunt::Coop& draft) mutable {
        draft.make_with<Link>("link", ++attempts, news);
    };
    shunt::supervise(env, factory, shunt::RestartOptions().max_restarts(5).backoff(20ms));

    const Connected connected = news.receive<Connected>(60s).value();
    env.shutdown(); // This would throw for a failure that no restart had dealt with.

    std::cout << "connected on attempt " << connected.attempt << '\n';
    return connected.attempt == 3 ? 0 : 1;
}
