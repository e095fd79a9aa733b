// The C functions that the package hands to the library. Their user data is a reference to a Python object, and each
// calls the attribute of that object that it is named after. The package's cffi declarations include this file.

#ifndef SHUNT_PYTHON_CALLBACKS_H
#define SHUNT_PYTHON_CALLBACKS_H

#include <shunt.h>

#pragma GCC visibility push(default)

/// Releases user data.
void shunt_python_release(void* user);
/// Destroys a payload that holds an object.
void shunt_python_destroy_payload(void* payload);

/// Calls the object itself with the message's value. A result other than None answers a request.
shunt_status shunt_python_handler(void* user, const void* payload, shunt_message* message);

/// Between these two, a worker keeps the GIL while it has work and the object is true.
shunt_status shunt_python_worker_start(void* user);
shunt_status shunt_python_worker_stop(void* user);

shunt_status shunt_python_on_message(void* user, const void* payload, shunt_message* message);
shunt_status shunt_python_on_start(void* user);
shunt_status shunt_python_on_finish(void* user);
shunt_status shunt_python_on_not_empty(void* user);
shunt_status shunt_python_on_empty(void* user);
shunt_status shunt_python_on_event(void* user, const shunt_event* event);
shunt_status shunt_python_transform(void* user, const void* payload, shunt_message* message, shunt_mbox* to);
shunt_status shunt_python_key(void* user, const void* payload, uint64_t* key);
shunt_status shunt_python_push(void* user, shunt_demand* demand);
shunt_status shunt_python_bind(void* user, shunt_agent* agent);
shunt_status shunt_python_unbind(void* user, shunt_agent* agent);

#pragma GCC visibility pop

#endif
