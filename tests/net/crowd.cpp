// A program for test_page.py to look at: net_crowd AGENTS. It prints the page's URL, and runs until its input ends.

#include <shunt/net.hpp>

#include <iostream>
#include <limits>

using namespace std::chrono_literals;

struct Tick {};
struct Question {};

int main(int argc, char** argv) try {
    const std::string markup = "<img src=x onerror=document.title='run'>\"&amp;";
    const shunt::Environment env;
    env.set_timing(true);
    const shunt::Mchain chain(env, shunt::MchainOptions().name(markup));
    const shunt::Coop coop(env, shunt::thread_pool(env, shunt::DispatcherOptions().name(markup).threads(4)));
    for (int number = 0; number < (argc == 2 ? std::stoi(argv[1]) : 0); ++number) {
        coop.agent("device " + std::to_string(number));
    }
    const shunt::Agent busy = coop.agent("busy").on([](Tick) {});
    const shunt::Agent left = coop.agent("stuck " + markup);
    const shunt::Agent right = coop.agent("stuck too");
    left.on([right](Question) { shunt::ask<Question>(right, shunt::never, Question{}); });
    right.on([left](Question) { shunt::ask<Question>(left, shunt::never, Question{}); });
    env.on_failure([](const shunt::Event&) {});
    coop.start();
    shunt::send<Question>(left);
    const shunt::Timer ticks = shunt::start_periodic<Tick>(busy, 0ms, 10ms);
    const shunt::Timer unheard = shunt::start_periodic<Tick>(shunt::Mbox(env), 0ms, 100ms);

    const shunt::Page page(env);
    std::cout << page.url() << '\n' << std::flush;
    std::cin.ignore(std::numeric_limits<std::streamsize>::max());
    env.stop(shunt::Backlog::discard);
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
