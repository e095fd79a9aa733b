#include "native.h"

#include "callbacks.h"

static bool release_object(void* object) {
    Py_DECREF((PyObject*)object);
    return true;
}

void shunt_python_release(void* user) {
    if (user != NULL) {
        with_gil(release_object, user);
    }
}

void shunt_python_destroy_payload(void* payload) { shunt_python_release(*(void**)payload); }

/// Drops the result of a call, and returns whether there was one.
static bool succeeded(PyObject* result) {
    Py_XDECREF(result);
    return result != NULL;
}

typedef struct Handling {
    PyObject* handler;
    shunt_message* message;
    shunt_message* reply;
} Handling;

static bool handle(void* argument) {
    Handling* const handling = argument;
    PyObject* const value = decode(handling->message);
    PyObject* const result = value != NULL ? PyObject_CallFunctionObjArgs(handling->handler, value, NULL) : NULL;
    if (result != NULL) {
        empty_out(handling->message);
    }
    const bool has_reply = result != NULL && result != Py_None;
    handling->reply = has_reply ? encode(result) : NULL;
    Py_XDECREF(value);
    return succeeded(result) && (!has_reply || handling->reply != NULL);
}

shunt_status shunt_python_handler(void* user, const void* payload, shunt_message* message) {
    (void)payload;
    Handling handling = {user, message, NULL};
    const shunt_status status = with_gil(handle, &handling);
    // It is no failure if nobody asked, or the asker has gone. One that waits wants the GIL next.
    if (handling.reply != NULL) {
        if (shunt_message_reply(message, handling.reply) == SHUNT_OK) {
            release_kept_gil();
        }
        shunt_message_release(handling.reply);
    }
    return status;
}

shunt_status shunt_python_worker_start(void* user) {
    keep_gil_while(user);
    return SHUNT_OK;
}

shunt_status shunt_python_worker_stop(void* user) { return shunt_python_worker_start(NULL); }

/// A call of an attribute with the first `count` addresses.
typedef struct Invocation {
    PyObject* object;
    const char* name;
    int count;
    const void* addresses[2];
} Invocation;

static bool invoke(void* argument) {
    static const char* const formats[] = {"", "K", "KK"};
    const Invocation* const call = argument;
    const unsigned long long first = (uintptr_t)call->addresses[0], second = (uintptr_t)call->addresses[1];
    return succeeded(PyObject_CallMethod(call->object, call->name, formats[call->count], first, second));
}

static shunt_status call_attribute(void* user, const char* name, int count, const void* first, const void* second) {
    return with_gil(invoke, &(Invocation){user, name, count, {first, second}});
}

shunt_status shunt_python_on_start(void* user) { return call_attribute(user, "on_start", 0, NULL, NULL); }
shunt_status shunt_python_on_finish(void* user) { return call_attribute(user, "on_finish", 0, NULL, NULL); }
shunt_status shunt_python_on_not_empty(void* user) { return call_attribute(user, "on_not_empty", 0, NULL, NULL); }
shunt_status shunt_python_on_empty(void* user) { return call_attribute(user, "on_empty", 0, NULL, NULL); }
shunt_status shunt_python_bind(void* user, shunt_agent* agent) { return call_attribute(user, "bind", 1, agent, NULL); }

shunt_status shunt_python_unbind(void* user, shunt_agent* agent) {
    return call_attribute(user, "unbind", 1, agent, NULL);
}

shunt_status shunt_python_on_event(void* user, const shunt_event* event) {
    return call_attribute(user, "on_event", 1, event, NULL);
}

shunt_status shunt_python_on_message(void* user, const void* payload, shunt_message* message) {
    (void)payload;
    return call_attribute(user, "on_message", 1, message, NULL);
}

typedef struct Transforming {
    Invocation call;
    bool is_refused;
} Transforming;

static bool transform(void* argument) {
    Transforming* const transforming = argument;
    if (invoke(&transforming->call)) {
        return true;
    }
    transforming->is_refused = catch_status(SHUNT_FULL);
    return transforming->is_refused;
}

shunt_status shunt_python_transform(void* user, const void* payload, shunt_message* message, shunt_mbox* to) {
    (void)payload;
    Transforming transforming = {{user, "transform", 2, {message, to}}, false};
    const shunt_status status = with_gil(transform, &transforming);
    return transforming.is_refused ? SHUNT_FULL : status;
}

shunt_status shunt_python_key(void* user, const void* payload, uint64_t* key) {
    return call_attribute(user, "key", 2, payload, key);
}

// A lost demand would hold up its agent for ever, so a capsule owns it before any Python code can fail.

static const char demand_capsule[] = "shunt_demand";

shunt_demand* take_demand(PyObject* capsule) {
    shunt_demand* const demand = PyCapsule_IsValid(capsule, demand_capsule) ? PyCapsule_GetContext(capsule) : NULL;
    if (demand != NULL) {
        PyCapsule_SetContext(capsule, NULL);
    }
    return demand;
}

static void discard_demand(PyObject* capsule) { shunt_demand_release(take_demand(capsule)); }

typedef struct Pushing {
    PyObject* dispatcher;
    shunt_demand* demand;
} Pushing;

static bool push(void* argument) {
    Pushing* const pushing = argument;
    shunt_demand* const demand = pushing->demand;
    PyObject* const capsule = PyCapsule_New(demand, demand_capsule, discard_demand);
    if (capsule == NULL) {
        return false;
    }
    PyCapsule_SetContext(capsule, demand);
    pushing->demand = NULL;
    PyObject* const result = PyObject_CallMethod(
        pushing->dispatcher, "push", "OINNIi", capsule, shunt_demand_kind(demand),
        PyLong_FromVoidPtr((void*)shunt_demand_message_type(demand)), PyLong_FromVoidPtr(shunt_demand_agent(demand)),
        shunt_agent_priority(shunt_demand_agent(demand)), shunt_demand_is_thread_safe(demand));
    // The traceback holds the capsule, perhaps for long.
    if (result == NULL) {
        discard_demand(capsule);
    }
    Py_DECREF(capsule);
    return succeeded(result);
}

shunt_status shunt_python_push(void* user, shunt_demand* demand) {
    Pushing pushing = {user, demand};
    const shunt_status status = with_gil(push, &pushing);
    shunt_demand_release(pushing.demand);
    return status;
}
