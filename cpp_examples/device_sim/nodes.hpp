// Several processes that each run the whole simulation, and report to the dashboards of the first through NATS.
//
// The manager does not change: on the other nodes, the mbox that it knows as the dashboard is a subject.

#pragma once

#include "run.hpp"

#include <shunt/net.hpp>

#include <sys/types.h>

#include <list>
#include <vector>

/// The first node's view of the others. With one node there are none, and nothing connects.
class OtherNodes {
public:
    /// Starts this program again for each, with the same `arguments`, and waits until they are ready.
    OtherNodes(const Options& options, std::list<Run>& runs, std::vector<std::string> arguments);

    /// The dashboards of `runs` must have started.
    void start(std::list<Run>& runs);

    /// For each run, the sum over the nodes. With `is_last` they stop, and all that they have reported has arrived.
    std::vector<Load> measure(bool is_last);

private:
    /// Is ended with its owner, if it has not ended by itself.
    class Process {
    public:
        explicit Process(std::vector<std::string> arguments);
        Process(const Process&) = delete;
        Process& operator=(const Process&) = delete;
        ~Process();

        bool has_ended();

    private:
        pid_t id_ = 0;
    };

    const Options& options_;
    std::string session_;
    std::list<Process> processes_;
    /// One for each run, since each has an environment of its own.
    std::vector<shunt::Nats> connections_;
    std::vector<shunt::Import> imports_;
    std::vector<shunt::Mbox> nodes_;
};

/// The life of any node but the first.
void serve_first_node(const Options& options, std::list<Run>& runs);
