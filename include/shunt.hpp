/// @file
/// The C++17 interface of Shunt: types and ownership over the C interface in shunt.h.
///
/// These rules hold wherever a declaration does not say otherwise.
///
/// - **Errors.** A call that fails throws shunt::Error; with exceptions off it prints the text and aborts. A `try_`
///   function returns a shunt::Status instead.
/// - **Callbacks** return `void` or a shunt::Status. An exception that leaves one becomes a failure with its text.
/// - **Handles** act like pointers: a copy names the same thing, and `const` does not protect that thing.
/// - **Options** are small builders, such as `shunt::Limit(10).wait(150ms).drop_oldest()`.
/// - **Times** are `std::chrono` durations. Their maxima mean never, a negative timeout polls, and any other negative
///   time is an error.

#ifndef SHUNT_HPP
#define SHUNT_HPP

#if __cplusplus < 201703L
#error "shunt: <shunt.hpp> needs C++17 or newer: compile with -std=c++17, or use <shunt.h>"
#else

#include "shunt/agent.hpp"
#include "shunt/ask.hpp"
#include "shunt/binding.hpp"
#include "shunt/coop.hpp"
#include "shunt/demand.hpp"
#include "shunt/dispatcher.hpp"
#include "shunt/environment.hpp"
#include "shunt/explore.hpp"
#include "shunt/fd_watch.hpp"
#include "shunt/mbox.hpp"
#include "shunt/mchain.hpp"
#include "shunt/select.hpp"
#include "shunt/send.hpp"
#include "shunt/timer.hpp"

#endif

#endif
