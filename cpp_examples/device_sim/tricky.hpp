// A custom dispatcher that keeps a quarter of its threads away from the message types `Slow`.
//
// It only places demands. The library hands one over when it is safe to run, so start, finish and exclusive handlers
// need no care here, however many agents there are.

#pragma once

#include <shunt.hpp>

#include <stdexcept>
#include <thread>
#include <vector>

template <class... Slow>
class Tricky {
public:
    Tricky(const shunt::EnvironmentRef& env, unsigned threads) : Tricky(env) {
        if (threads < 2) {
            throw std::invalid_argument("the tricky dispatcher needs a thread of each kind");
        }
        for (unsigned index = 0; index < threads; ++index) {
            shunt::Select select(shunt::SelectOrder::in_order);
            if (index < threads * 3 / 4) {
                select.on(slow_, run);
            }
            select.on(quick_, run);
            workers_.emplace_back([select = std::move(select)] { select.run(); });
        }
    }

    ~Tricky() {
        slow_.close();
        quick_.close();
        for (std::thread& worker : workers_) {
            worker.join();
        }
    }

    void push(shunt::Demand demand) const {
        const shunt::Mchain& chain = demand.is<Slow...>() ? slow_ : quick_;
        shunt::send(chain, std::move(demand));
    }

private:
    // Once this has returned the object exists, so its destructor also runs if a thread then fails to start.
    explicit Tricky(const shunt::EnvironmentRef& env) : slow_(env, "slow"), quick_(env, "quick") {}

    static void run(shunt::Demand&& demand) { demand.run(); }

    shunt::Mchain slow_;
    shunt::Mchain quick_;
    std::vector<std::thread> workers_;
};
