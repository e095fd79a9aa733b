// The kinds of seeded random program, which check what the library promises.

#ifndef SHUNT_TESTS_SOAK_PROGRAM_HPP
#define SHUNT_TESTS_SOAK_PROGRAM_HPP

#include <cstdint>
#include <memory>

/// Ends the process, naming the promise that is broken and the seed.
[[noreturn]] void broken(const char* promise, const char* detail = "");

/// Checks progress and outcomes: runs a pipeline of random features to its end, in an environment of its own. Returns
/// how many messages were handled.
std::uint64_t run_pipeline(std::uint64_t seed);

/// Checks coroutines: their order, their outcomes and their ends. Returns how many messages were handled.
std::uint64_t run_tasks(std::uint64_t seed);

/// Checks safety: uses one environment through the C ABI, in any way that a race allows.
class Program {
public:
    /// A `mortal` program may stop its environment at any step.
    explicit Program(bool mortal);
    /// Stops the environment, and checks that nothing is left.
    ~Program();

    /// Has several threads take this many steps each, then ends all that they made and checks the counts. Returns how
    /// many messages were handled. The seed fixes each thread's choices, but not how the threads interleave.
    std::uint64_t run(std::uint64_t seed, unsigned steps);

private:
    struct World;
    std::unique_ptr<World> world_;
};

#endif
