// The functions of shunt._native, which shunt/_native.pyi describes. Only the package calls them, so the number of
// arguments is trusted. Handles are addresses.

#include "native.h"

Package package;

#define FUNCTION(name) static PyObject* name(PyObject* module, PyObject* const* arguments, Py_ssize_t count)
#define ADDRESS(index) PyLong_AsVoidPtr(arguments[index])
#define NANOSECONDS(index) PyLong_AsUnsignedLongLong(arguments[index])

/// Returns 1 if the value was accepted, 0 if the receiver has stopped, and -1 with an exception set.
static int send_value(shunt_mbox* to, PyObject* value, uint64_t delay_ns, uint64_t max_age_ns, Py_ssize_t* sent) {
    shunt_message* const message = encode(value);
    if (message == NULL) {
        return -1;
    }
    const shunt_send_options options = {sizeof options, delay_ns, max_age_ns, SHUNT_SEND_MAY_SHARE, 0};
    Call call;
    begin_call(&call, true);
    const shunt_status status = shunt_message_send(to, message, &options);
    const bool ok = end_call(&call, status == SHUNT_CLOSED ? SHUNT_OK : status);
    shunt_message_release(message);
    *sent += status == SHUNT_OK;
    return ok ? status == SHUNT_OK : -1;
}

FUNCTION(native_send) {
    Py_ssize_t sent = 0;
    const bool is_timed = count > 2;
    const uint64_t delay_ns = is_timed ? NANOSECONDS(2) : 0, max_age_ns = is_timed ? NANOSECONDS(3) : 0;
    return send_value(ADDRESS(0), arguments[1], delay_ns, max_age_ns, &sent) < 0 ? NULL : PyBool_FromLong(sent);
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
    const Py_ssize_t size = PyTuple_Size(arguments[1]);
    Py_ssize_t sent = 0;
    int outcome = 1;
    for (Py_ssize_t index = 0; index < size && outcome >= 0; ++index) {
        outcome = send_value(to, PyTuple_GetItem(arguments[1], index), 0, 0, &sent);
    }
    if (outcome < 0) {
        note_sent(sent);
        return NULL;
    }
    return PyLong_FromSsize_t(sent);
}

/// Releases the message and returns its value, or NULL if the call that produced it failed.
static PyObject* unwrap(shunt_message* message, bool ok) {
    PyObject* const value = ok && message != NULL ? decode(message) : NULL;
    if (value != NULL) {
        empty_out(message, value);
    }
    shunt_message_release(message);
    return value;
}

/// With `must_have` false, returns NULL with no exception if the chain has nothing.
static PyObject* receive_value(shunt_mchain* chain, uint64_t timeout_ns, bool must_have) {
    shunt_message* message = NULL;
    Call call;
    begin_call(&call, true);
    const shunt_status status = shunt_mchain_receive(chain, timeout_ns, &message);
    return unwrap(message, end_call(&call, must_have ? status : SHUNT_OK));
}

FUNCTION(native_receive) { return receive_value(ADDRESS(0), NANOSECONDS(1), true); }

FUNCTION(native_receive_many) {
    shunt_mchain* const chain = ADDRESS(0);
    const Py_ssize_t most = PyLong_AsSsize_t(arguments[2]);
    PyObject* values = PyErr_Occurred() ? NULL : PyList_New(0);
    for (Py_ssize_t index = 0; values != NULL && index < most; ++index) {
        PyObject* const value = receive_value(chain, index == 0 ? NANOSECONDS(1) : 0, index == 0);
        if (value == NULL && !PyErr_Occurred()) {
            break;
        }
        if (value == NULL || PyList_Append(values, value) != 0) {
            Py_CLEAR(values);
        }
        Py_XDECREF(value);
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
    begin_call(&call, false);
    // The handler may be in another language, and take long.
    call.released = PyEval_SaveThread();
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
