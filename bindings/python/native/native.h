// The compiled part of the package. It does what cffi cannot: it holds Python objects in messages, keeps the GIL until
// a call really waits, and lets the library's threads in only while the interpreter is alive.

#ifndef SHUNT_PYTHON_NATIVE_H
#define SHUNT_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <shunt.h>

/// What the Python modules lend to this one.
typedef struct Package {
    /// Maps a status to its exception class.
    PyObject* errors;
    /// Maps an exception to the bytes of a failure's text.
    PyObject* describe;
    /// Maps a class to the address of its type, and whether it is a struct.
    PyObject* types;
    /// Maps the address of a type to the function that reads its bytes, or to None if it holds an object.
    PyObject* readers;
} Package;

extern Package package;

// interpreter.c

/// One call from Python into the library.
typedef struct Call {
    struct Call* outer;
    bool holds_gil;
    /// Set if a wait has released the GIL.
    PyThreadState* released;
    /// What a signal handler raised meanwhile.
    PyObject* interruption;
} Call;

/// Work that needs the GIL. Returns false with an exception set.
typedef bool Work(void* argument);

void open_interpreter(unsigned long main_thread, void (*keep_thread_state)(void));
void close_interpreter(void);
/// Clears the pending exception and returns true, if it is the one for `status`.
bool catch_status(shunt_status status);
/// Does `work` from any thread. Its exception becomes a failure, except that Closed becomes SHUNT_CLOSED.
shunt_status with_gil(Work* work, void* argument);
/// Lets this worker keep the GIL from one callback to the next while `flag` is true. NULL ends that.
void keep_gil_while(PyObject* flag);
/// Releases the GIL if this worker has kept it.
void release_kept_gil(void);
/// `holds_gil` is false if the caller releases the GIL by itself.
void begin_call(Call* call, bool holds_gil);
/// Takes the GIL back, and returns false with an exception set if the call was interrupted or `status` is a failure.
bool end_call(Call* call, shunt_status status);
/// Returns false with an exception set if `status` is a failure.
bool check(shunt_status status);

// messages.c

/// Returns a message to release, or NULL with an exception set.
shunt_message* encode(PyObject* value);
/// Returns NULL with an exception set if the value's class cannot be registered.
const shunt_type* type_of(PyObject* value, bool* is_struct);
bool holds_reference(const shunt_type* type);
PyObject* decode_payload(const shunt_type* type, const void* payload);
PyObject* decode(const shunt_message* message);
/// Lets go of a used message's object now, which spares its destructor from taking the GIL.
void empty_out(shunt_message* message);

// callbacks.c

/// Takes the demand out of a capsule that `push` made, or returns NULL if it has been taken.
shunt_demand* take_demand(PyObject* capsule);

#endif
