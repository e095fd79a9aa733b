// Python values as messages. A struct travels as its bytes. Any other object travels as one counted reference, which
// the payload owns until it is set to NULL.

#include "native.h"

/// The tables are dicts that fill themselves through `__missing__`. Returns a reference that the table owns.
static PyObject* look_up(PyObject* table, PyObject* key) {
    PyObject* const known = PyDict_GetItemWithError(table, key);
    if (known != NULL || PyErr_Occurred()) {
        return known;
    }
    PyObject* const added = PyObject_GetItem(table, key);
    Py_XDECREF(added);
    return added;
}

static shunt_message* encode_struct(const shunt_type* type, PyObject* value) {
    Py_buffer bytes;
    shunt_message* message = NULL;
    if (PyObject_GetBuffer(value, &bytes, PyBUF_SIMPLE) == 0) {
        check(shunt_message_create(type, bytes.buf, (size_t)bytes.len, &message));
        PyBuffer_Release(&bytes);
    }
    return message;
}

const shunt_type* type_of(PyObject* value, bool* is_struct) {
    PyObject* const entry = look_up(package.types, (PyObject*)Py_TYPE(value));
    *is_struct = entry != NULL && PyTuple_GetItem(entry, 1) == Py_True;
    return entry != NULL ? PyLong_AsVoidPtr(PyTuple_GetItem(entry, 0)) : NULL;
}

shunt_message* encode(PyObject* value) {
    bool is_struct;
    const shunt_type* const type = type_of(value, &is_struct);
    if (is_struct) {
        return encode_struct(type, value);
    }
    shunt_message* message = NULL;
    if (type != NULL && check(shunt_message_create(type, (const void*)&value, sizeof(PyObject*), &message))) {
        Py_INCREF(value);
    }
    return message;
}

/// The latest type found to hold references, which it then does for good. The GIL guards this.
static const shunt_type* known_reference_type;

static PyObject* reader_of(const shunt_type* type) {
    if (type == known_reference_type && type != NULL) {
        return Py_None;
    }
    PyObject* const address = PyLong_FromVoidPtr((void*)type);
    PyObject* const reader = address != NULL ? look_up(package.readers, address) : NULL;
    Py_XDECREF(address);
    if (reader == Py_None) {
        known_reference_type = type;
    }
    return reader;
}

bool holds_reference(const shunt_type* type) {
    PyObject* const reader = reader_of(type);
    if (reader == NULL) {
        PyErr_Clear();
    }
    return reader == Py_None;
}

PyObject* decode_payload(const shunt_type* type, const void* payload) {
    PyObject* const reader = reader_of(type);
    if (reader == NULL) {
        return NULL;
    }
    if (reader == Py_None) {
        PyObject* const value = *(PyObject* const*)payload;
        return Py_NewRef(value != NULL ? value : Py_None);
    }
    // Making the view may collect garbage, and so run code that replaces the table's entry.
    Py_INCREF(reader);
    char* const start = payload != NULL ? (char*)payload : "";
    PyObject* const value = PyObject_CallFunction(
        reader, "N", PyMemoryView_FromMemory(start, (Py_ssize_t)shunt_type_size(type), PyBUF_READ));
    Py_DECREF(reader);
    return value;
}

PyObject* decode(const shunt_message* message) {
    return decode_payload(shunt_message_type(message), shunt_message_payload(message));
}

void empty_out(shunt_message* message) {
    PyObject** const slot = (PyObject**)shunt_message_payload_mut(message);
    if (slot != NULL && holds_reference(shunt_message_type(message))) {
        Py_CLEAR(*slot);
    }
}
