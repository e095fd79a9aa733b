// The GIL, signals and the interpreter's end.
//
// Invariants:
// - `current` is the call that the library is serving on this thread, and NULL while Python code runs inside it.
// - A worker keeps the GIL only between callbacks, and calls on_wait() before it sleeps.
// - After close_interpreter() no thread starts to take the GIL here. One that is already inside Python never unwinds
//   into the library.

#include "native.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

static const uint64_t signal_period_ns = 50 * 1000 * 1000;
/// A handler that is a built-in function never offers the GIL to other threads, as bytecode does. This must
/// outlast the switch interval of 5 ms: a release hands the GIL over only to a thread that has waited that long.
static const uint64_t longest_keep_ns = 10 * 1000 * 1000;
static const uint64_t longest_handover_ns = 3 * 1000;

static unsigned long main_thread;
static void (*keep_thread_state)(void);
// Sequentially consistent: a thread counts itself and then reads the flag; the closer sets it and then reads the count.
static atomic_bool is_closed;
static atomic_int entering;

/// A hint, so relaxed: the latest thread to send has not been seen to release the GIL since.
static atomic_bool sender_has_gil;

static _Thread_local Call* current;
static _Thread_local bool has_wait_hook;

/// Beside a computing thread, each release of the GIL can cost a whole switch interval. So a busy worker keeps it.
static _Thread_local struct {
    PyObject* flag;
    /// How many callbacks this thread is inside.
    int depth;
    bool has_gil;
    uint64_t since_ns;
} worker;

static bool is_main_thread(void) { return PyThread_get_thread_ident() == main_thread; }

static void reset_in_child(void) {
    main_thread = PyThread_get_thread_ident();
    has_wait_hook = false;
    entering = 0;
}

void open_interpreter(unsigned long thread, void (*keep)(void)) {
    main_thread = thread;
    keep_thread_state = keep;
    pthread_atfork(NULL, NULL, reset_in_child);
}

void close_interpreter(void) {
    is_closed = true;
    PyThreadState* const state = PyEval_SaveThread();
    while (entering != 0) {
        sched_yield();
    }
    PyEval_RestoreThread(state);
}

static PyObject* take_exception(void) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback != NULL) {
        PyException_SetTraceback(exception, traceback);
    }
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
}

bool catch_status(shunt_status status) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyObject* const code = PyLong_FromLong(status);
    PyObject* const error = code != NULL ? PyObject_GetItem(package.errors, code) : NULL;
    const bool matches = error != NULL && PyErr_GivenExceptionMatches(type, error);
    Py_XDECREF(code);
    Py_XDECREF(error);
    PyErr_Restore(type, exception, traceback);
    if (matches) {
        PyErr_Clear();
    }
    return matches;
}

/// Ctrl-C or sys.exit() in a callback on the main thread also has to reach the code that made `call`.
static shunt_status report_exception(Call* call) {
    if (catch_status(SHUNT_CLOSED)) {
        return SHUNT_CLOSED;
    }
    const bool ends_program = !PyErr_ExceptionMatches(PyExc_Exception) && is_main_thread();
    PyObject* const exception = take_exception();
    PyObject* const text = PyObject_CallFunctionObjArgs(package.describe, exception, NULL);
    PyErr_Clear();
    if (ends_program && call != NULL && call->interruption == NULL) {
        call->interruption = Py_NewRef(exception);
    } else if (call == NULL && ends_program && PyErr_GivenExceptionMatches(exception, PyExc_KeyboardInterrupt)) {
        PyErr_SetInterrupt();
    }
    Py_DECREF(exception);
    const shunt_status status = shunt_fail(text != NULL ? PyBytes_AsString(text) : "a Python exception");
    Py_XDECREF(text);
    return status;
}

/// A finalising interpreter ends other threads with pthread_exit(), which would abort in the library's frames.
static void sleep_for_ever(void* unused) {
    (void)unused;
    for (;;) {
        pause();
    }
}

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void hint(bool has_gil) { atomic_store_explicit(&sender_has_gil, has_gil, memory_order_relaxed); }

/// Whoever ended a wait often begins its own a moment later. Asking for the GIL before then would mean sleeping.
static void let_sender_finish(void) {
    const uint64_t end = now_ns() + longest_handover_ns;
    while (atomic_load_explicit(&sender_has_gil, memory_order_relaxed) && now_ns() < end) {
    }
}

void release_kept_gil(void) {
    if (worker.has_gil && worker.depth == 0) {
        worker.has_gil = false;
        PyGILState_Release(PyGILState_UNLOCKED);
        hint(false);
    }
}

static void leave_python(PyGILState_STATE state) {
    if (--worker.depth != 0 || worker.flag == NULL) {
        PyGILState_Release(state);
        return;
    }
    const uint64_t now = now_ns();
    if (worker.has_gil) {
        PyGILState_Release(state);
    } else {
        worker.has_gil = true;
        worker.since_ns = now;
    }
    if (!PyObject_IsTrue(worker.flag) || now - worker.since_ns > longest_keep_ns) {
        release_kept_gil();
    }
}

static shunt_status work_with_gil(Work* work, void* argument) {
    if (PyGILState_GetThisThreadState() == NULL) {
        keep_thread_state();
    }
    const PyGILState_STATE state = PyGILState_Ensure();
    --entering;
    ++worker.depth;
    Call* const call = current;
    current = NULL;
    // A destructor may run while an exception is on its way.
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    const shunt_status status = work(argument) ? SHUNT_OK : report_exception(call);
    PyErr_Restore(type, exception, traceback);
    current = call;
    leave_python(state);
    return status;
}

shunt_status with_gil(Work* work, void* argument) {
    ++entering;
    if (is_closed) {
        --entering;
        release_kept_gil();
        return shunt_fail("the Python interpreter is exiting");
    }
    shunt_status status;
    pthread_cleanup_push(sleep_for_ever, NULL);
    status = work_with_gil(work, argument);
    pthread_cleanup_pop(false);
    return status;
}

static bool run_signal_handlers(void* argument) {
    Call* const call = argument;
    if (PyErr_CheckSignals() != 0) {
        call->interruption = take_exception();
    }
    return true;
}

static shunt_status on_wait(void* unused) {
    (void)unused;
    Call* const call = current;
    if (call == NULL) {
        release_kept_gil();
        return SHUNT_OK;
    }
    if (call->holds_gil) {
        call->holds_gil = false;
        call->released = PyEval_SaveThread();
        hint(false);
    } else if (call->interruption == NULL && is_main_thread()) {
        with_gil(run_signal_handlers, call);
    }
    return call->interruption == NULL ? SHUNT_OK : SHUNT_INTERRUPTED;
}

static void install_wait_hook(void) {
    if (!has_wait_hook) {
        has_wait_hook = true;
        shunt_thread_on_wait(on_wait, NULL, is_main_thread() ? signal_period_ns : SHUNT_NEVER);
    }
}

void keep_gil_while(PyObject* flag) {
    install_wait_hook();
    release_kept_gil();
    worker.flag = flag;
}

void begin_call(Call* call, bool holds_gil) {
    install_wait_hook();
    *call = (Call){.outer = current, .holds_gil = holds_gil};
    current = call;
    hint(holds_gil);
}

bool end_call(Call* call, shunt_status status) {
    current = call->outer;
    if (call->released != NULL) {
        let_sender_finish();
        PyEval_RestoreThread(call->released);
    }
    PyObject* const exception = call->interruption;
    if (exception == NULL) {
        return check(status);
    }
    PyErr_Restore(Py_NewRef((PyObject*)Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
    return false;
}

bool check(shunt_status status) {
    if (status == SHUNT_OK) {
        return true;
    }
    char text[2049];
    shunt_last_error(text, sizeof text);
    PyObject* const code = PyLong_FromLong(status);
    PyObject* const error = code != NULL ? PyObject_GetItem(package.errors, code) : NULL;
    if (error != NULL) {
        PyErr_SetString(error, text);
    }
    Py_XDECREF(code);
    Py_XDECREF(error);
    return false;
}
