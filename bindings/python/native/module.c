// The functions of shunt._native, which shunt/_native.pyi describes. Only the package calls them, so the number of
// arguments is trusted. Handles are addresses.

#include "native.h"

Package package;

#define FUNCTION(name) static PyObject* name(PyObject* module, PyObject* const* arguments, Py_ssize_t count)
#define ADDRESS(index) PyLong_AsVoidPtr(arguments[index])
#define NANOSECONDS(index) PyLong_AsUnsignedLongLong(arguments[index])

/// The most references that cross in one call.
enum { batch_size = 256 };

/// Counts the value in `*sent` if it is accepted. A receiver that has stopped is no failure.
static bool send_value(shunt_mbox* to, PyObject* value, uint64_t delay_ns, uint64_t max_age_ns, Py_ssize_t* sent) {
    shunt_message* const message = encode(value);
    if (message == NULL) {
        return false;
    }
    const shunt_send_options options = {sizeof options, delay_ns, max_age_ns, SHUNT_SEND_MAY_SHARE, 0};
    Call call;
    begin_call(&call, true);
    const shunt_status status = shunt_message_send(to, message, &options);
    const bool ok = end_call(&call, status == SHUNT_CLOSED ? SHUNT_OK : status);
    shunt_message_release(message);
    *sent += status == SHUNT_OK;
    return ok;
}

FUNCTION(native_send) {
    Py_ssize_t sent = 0;
    const bool is_timed = count > 2;
    const uint64_t delay_ns = is_timed ? NANOSECONDS(2) : 0, max_age_ns = is_timed ? NANOSECONDS(3) : 0;
    return send_value(ADDRESS(0), arguments[1], delay_ns, max_age_ns, &sent) ? PyBool_FromLong(sent) : NULL;
}

/// Like send_value() for the values from `*next` on that share a class, and moves `*next` past those that are done.
static bool send_run(shunt_mbox* to, PyObject* values, Py_ssize_t* next, Py_ssize_t* sent) {
    PyObject* const first = PyTuple_GetItem(values, *next);
    bool is_struct;
    const shunt_type* const type = type_of(first, &is_struct);
    if (type == NULL || is_struct) {
        ++*next;
        return type != NULL && send_value(to, first, 0, 0, sent);
    }
    PyObject* run[batch_size];
    size_t length = 0, accepted = 0;
    for (Py_ssize_t index = *next, size = PyTuple_Size(values); index < size && length < batch_size; ++index) {
        PyObject* const value = PyTuple_GetItem(values, index);
        if (Py_TYPE(value) != Py_TYPE(first)) {
            break;
        }
        run[length++] = Py_NewRef(value);
    }
    Call call;
    begin_call(&call, true);
    const shunt_status status = shunt_send_batch(to, type, (const void*)run, sizeof *run, length, &accepted);
    const bool ok = end_call(&call, status == SHUNT_CLOSED ? SHUNT_OK : status);
    for (size_t index = accepted; index < length; ++index) {
        Py_DECREF(run[index]);
    }
    *sent += (Py_ssize_t)accepted;
    *next += (Py_ssize_t)accepted + (status == SHUNT_CLOSED);
    return ok;
}

/// Tells the exception that is set how far a batch got.
static void note_sent(Py_ssize_t sent) {
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    PyObject* const number = PyLong_FromSsize_t(sent);
    if (number != NULL) {
        PyObject_SetAttrString(exception, "sent", number);
        Py_DECREF(number);
    }
    PyErr_Restore(type, exception, traceback);
}

FUNCTION(native_send_many) {
    shunt_mbox* const to = ADDRESS(0);
    Py_ssize_t sent = 0;
    for (Py_ssize_t next = 0; next < PyTuple_Size(arguments[1]);) {
        if (!send_run(to, arguments[1], &next, &sent)) {
            note_sent(sent);
            return NULL;
        }
    }
    return PyLong_FromSsize_t(sent);
}

/// Releases the message and returns its value, or NULL if the call that produced it failed.
static PyObject* unwrap(shunt_message* message, bool ok) {
    PyObject* const value = ok && message != NULL ? decode(message) : NULL;
    if (value != NULL) {
        empty_out(message);
    }
    shunt_message_release(message);
    return value;
}

/// Returns false with an exception set if there is no message.
static bool receive(shunt_mchain* chain, uint64_t timeout_ns, shunt_message** message) {
    Call call;
    begin_call(&call, true);
    return end_call(&call, shunt_mchain_receive(chain, timeout_ns, message));
}

FUNCTION(native_receive) {
    shunt_message* message = NULL;
    const bool ok = receive(ADDRESS(0), NANOSECONDS(1), &message);
    return unwrap(message, ok);
}

/// Gives up the reference to `value`, which may be NULL after a failure.
static bool append(PyObject* values, PyObject* value) {
    const bool ok = value != NULL && PyList_Append(values, value) == 0;
    Py_XDECREF(value);
    return ok;
}

/// Appends up to `room` ready references of one type, and puts a message that ends the run in `*other`.
static bool receive_run(shunt_mchain* chain, const shunt_type* type, Py_ssize_t room, PyObject* values,
                        shunt_message** other) {
    PyObject* run[batch_size];
    size_t length = 0;
    const bool can_move = holds_reference(type);
    Call call;
    begin_call(&call, true);
    if (can_move) {
        const size_t capacity = room < batch_size ? (size_t)room : batch_size;
        shunt_mchain_receive_batch(chain, type, (void*)run, sizeof *run, capacity, 0, &length, other);
    } else {
        shunt_mchain_receive(chain, 0, other);
    }
    // An empty or closed chain only ends the batch.
    bool ok = end_call(&call, SHUNT_OK);
    for (size_t index = 0; index < length; ++index) {
        ok = ok && PyList_Append(values, run[index]) == 0;
        Py_DECREF(run[index]);
    }
    return ok;
}

FUNCTION(native_receive_many) {
    shunt_mchain* const chain = ADDRESS(0);
    const Py_ssize_t most = PyLong_AsSsize_t(arguments[2]);
    PyObject* values = PyErr_Occurred() ? NULL : PyList_New(0);
    shunt_message* message = NULL;
    const shunt_type* type = NULL;
    bool ok = values != NULL && receive(chain, NANOSECONDS(1), &message);
    for (Py_ssize_t before = -1; ok && (message != NULL || PyList_Size(values) != before);) {
        if (message != NULL) {
            type = shunt_message_type(message);
            ok = append(values, unwrap(message, true));
            message = NULL;
        }
        before = PyList_Size(values);
        ok = ok && (before == most || receive_run(chain, type, most - before, values, &message));
    }
    shunt_message_release(message);
    if (!ok) {
        Py_CLEAR(values);
    }
    return values;
}

FUNCTION(native_ask) {
    shunt_message *const request = encode(arguments[1]), *reply = NULL;
    if (request == NULL) {
        return NULL;
    }
    shunt_mbox* const to = ADDRESS(0);
    const uint64_t timeout_ns = NANOSECONDS(2);
    Call call;
    begin_call(&call, true);
    const bool ok = end_call(&call, shunt_ask(to, request, timeout_ns, &reply));
    shunt_message_release(request);
    return unwrap(reply, ok);
}

FUNCTION(native_encode) {
    shunt_message* const message = encode(arguments[0]);
    return message != NULL ? PyLong_FromVoidPtr(message) : NULL;
}

FUNCTION(native_decode) { return count == 1 ? decode(ADDRESS(0)) : decode_payload(ADDRESS(1), ADDRESS(0)); }

FUNCTION(native_run_demand) {
    shunt_demand* const demand = take_demand(arguments[0]);
    if (demand == NULL) {
        Py_RETURN_FALSE;
    }
    Call call;
    const bool keeps_gil = arguments[1] == Py_True;
    begin_call(&call, keeps_gil);
    call.released = keeps_gil ? NULL : PyEval_SaveThread();
    return end_call(&call, shunt_demand_run(demand)) ? Py_NewRef(Py_True) : NULL;
}

FUNCTION(native_discard_demand) {
    shunt_demand_release(take_demand(arguments[0]));
    Py_RETURN_NONE;
}

FUNCTION(native_call) {
    Call call;
    begin_call(&call, false);
    PyObject* const status = PyObject_CallObject(arguments[0], arguments[1]);
    const bool ok = end_call(&call, status != NULL ? (shunt_status)PyLong_AsLong(status) : SHUNT_OK) && status != NULL;
    Py_XDECREF(status);
    return ok ? Py_NewRef(Py_None) : NULL;
}

FUNCTION(native_lend) { return PyLong_FromVoidPtr(Py_NewRef(arguments[0])); }

FUNCTION(native_start) {
    package = (Package){Py_NewRef(arguments[0]), Py_NewRef(arguments[1]), NULL, NULL};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): ISO C has no direct cast to a function pointer.
    open_interpreter(PyLong_AsUnsignedLong(arguments[2]), (void (*)(void))(uintptr_t)ADDRESS(3));
    Py_RETURN_NONE;
}

FUNCTION(native_set_types) {
    package.types = Py_NewRef(arguments[0]);
    package.readers = Py_NewRef(arguments[1]);
    Py_RETURN_NONE;
}

FUNCTION(native_close) {
    close_interpreter();
    Py_RETURN_NONE;
}

#define METHOD(name)                                                                                                   \
    { #name, (PyCFunction)(void (*)(void))native_##name, METH_FASTCALL, NULL }

static PyMethodDef methods[] = {
    METHOD(send),   METHOD(send_many), METHOD(receive),    METHOD(receive_many),   METHOD(ask),
    METHOD(encode), METHOD(decode),    METHOD(run_demand), METHOD(discard_demand), METHOD(call),
    METHOD(lend),   METHOD(start),     METHOD(set_types),  METHOD(close),          {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "shunt._native", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&definition); }
