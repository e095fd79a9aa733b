/**
 * @file
 * The C interface of Shunt, an actor and CSP runtime. Generated from src/ffi by scripts/update-header.
 *
 * These rules hold wherever a function does not say otherwise.
 *
 * - **Ownership.** Arguments are borrowed for the call. A handle that comes back through an out-parameter is yours to
 *   release; a returned pointer is borrowed. Releasing NULL does nothing.
 * - **User data.** A `destroy` function runs once, after the last callback that shares its `user`, on any thread. It
 *   also runs when the call that received it fails.
 * - **Callbacks** run under no lock of the library and may call back in. They return SHUNT_OK, or a failure that
 *   shunt_fail() can put into words.
 * - **Threads.** Any thread may call any function, and none blocks.
 * - **Statuses.** Any function that returns a status may return SHUNT_INVALID for a bad argument, SHUNT_TOO_LARGE past
 *   a SHUNT_MAX_ limit, SHUNT_FORKED for a handle from before fork(), and SHUNT_PANIC for a bug in the library.
 *   shunt_last_error() names the cause.
 * - **Options.** NULL or a zeroed field means the default. Set `struct_size` to the size of the struct, or leave it 0
 *   for the fields of version 0.1.
 * - **Times** are nanoseconds on the monotonic clock. SHUNT_NEVER and above mean never.
 */

#ifndef SHUNT_H
#define SHUNT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** The version of this header. */
#define SHUNT_VERSION "0.1.0"

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Returns the version of the library.
 */
const char *shunt_version(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* SHUNT_H */
