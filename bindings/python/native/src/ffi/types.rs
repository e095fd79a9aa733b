//! Python objects in messages.
//!
//! Invariant: a type whose entry has `Form::Object` was made by `register_type`, and so has a `Payload`.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self as python, PyObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyType};

use super::handle::Handle;
use super::interpreter::{attach, call_python, enter_passing};
use super::results::{BarePayload, check};
use super::structs::{Allocator, with_bytes};
use super::{CLOSED, Object, sys};
use crate::package;

/// Two references, either of which may be null. They change only with the GIL held.
#[repr(C)]
pub struct Payload {
    value: *mut PyObject,
    /// A list of what travels with the value: the exceptions that a request has met, and the message's keys.
    notes: *mut PyObject,
}

impl Payload {
    #[inline]
    pub fn of(value: &Object) -> Payload {
        Payload { value: value.clone().into_ptr(), notes: null_mut() }
    }

    #[inline]
    pub fn value<'py>(&self, py: Python<'py>) -> Object<'py> {
        // SAFETY: the payload owns the reference.
        unsafe { Bound::from_borrowed_ptr_or_opt(py, self.value) }.unwrap_or_else(|| py.None().into_bound(py))
    }

    #[inline]
    pub fn into_value(self, py: Python<'_>) -> Object<'_> {
        // SAFETY: the payload owns both references.
        let (value, _notes) =
            unsafe { (Bound::from_owned_ptr_or_opt(py, self.value), Bound::from_owned_ptr_or_opt(py, self.notes)) };
        value.unwrap_or_else(|| py.None().into_bound(py))
    }
}

unsafe extern "C" fn destroy_payload(payload: *mut c_void) {
    // SAFETY: it is the destructor of types that have a `Payload`.
    let payload = unsafe { payload.cast::<Payload>().read() };
    if !payload.value.is_null() {
        enter_passing(CLOSED, |py| {
            drop(payload.into_value(py));
            Ok(())
        });
    }
}

/// Registers a type that holds an object, or with a `layout` of size and alignment one that holds plain bytes.
#[pyfunction]
pub fn register_type(py: Python<'_>, name: String, flags: u32, layout: Option<(usize, usize)>) -> PyResult<Object<'_>> {
    let (size, align) = layout.unwrap_or((size_of::<Payload>(), align_of::<Payload>()));
    let destroy: sys::shunt_destroy_fn = if layout.is_none() { Some(destroy_payload) } else { None };
    let (name, flags, mut made) = (CString::new(name)?, flags | sys::SHUNT_TYPE_RELOCATABLE as u32, null());
    // SAFETY: the arguments are alive, and a type lasts for good.
    unsafe {
        check(py, sys::shunt_type_register(name.as_ptr(), size, align, flags, destroy, &mut made))?;
        Handle::object(py, made.cast_mut(), false)
    }
}

/// How a payload becomes a value.
enum Form {
    /// It is a `Payload`.
    Object,
    /// It is copied into a new instance of the class, which is a `ctypes.Structure`.
    Struct(Allocator),
    /// This function is given a view of it.
    Converted(Py<PyAny>),
}

pub struct Entry {
    class: Py<PyType>,
    raw: usize,
    pub size: usize,
    form: Form,
}

impl Entry {
    #[inline]
    pub fn raw(&self) -> *const sys::shunt_type {
        std::ptr::with_exposed_provenance(self.raw)
    }

    #[inline]
    pub fn holds_object(&self) -> bool {
        matches!(self.form, Form::Object)
    }

    /// Whether `take_value` disposes of all that a payload owns.
    #[inline]
    pub fn is_movable(&self) -> bool {
        !matches!(self.form, Form::Converted(_))
    }

    /// # Safety
    /// `payload` is one of this type.
    #[inline(always)]
    pub unsafe fn value<'py>(&self, py: Python<'py>, payload: *const c_void) -> PyResult<Object<'py>> {
        // SAFETY: the caller's promise and the module's invariant. The package's functions copy the view, and drop it.
        unsafe {
            let bytes = || if self.size == 0 { &[] } else { std::slice::from_raw_parts(payload.cast(), self.size) };
            match &self.form {
                Form::Object => Ok((*payload.cast::<Payload>()).value(py)),
                Form::Struct(allocator) => allocator.copy(self.class.bind(py), bytes()),
                Form::Converted(convert) => {
                    let (start, flags) = (bytes().as_ptr().cast_mut().cast(), python::PyBUF_READ);
                    let view = python::PyMemoryView_FromMemory(start, self.size as _, flags);
                    call_python(convert.bind(py), &[Bound::from_owned_ptr_or_err(py, view)?])
                }
            }
        }
    }

    /// # Safety
    /// `payload` is one of this type, which `is_movable`, and is not used again.
    #[inline(always)]
    pub unsafe fn take_value<'py>(&self, py: Python<'py>, payload: *const c_void) -> PyResult<Object<'py>> {
        // SAFETY: the caller's promise and the module's invariant.
        unsafe {
            if self.holds_object() {
                return Ok(payload.cast::<Payload>().read().into_value(py));
            }
            // The class may have been replaced since.
            entry_of_type(py, self.raw())?.value(py, payload)
        }
    }

    /// Takes the object out of a message that nobody shares, which spares its destructor from taking the GIL.
    ///
    /// # Safety
    /// The message is this thread's, and is empty or of this type.
    #[inline(always)]
    pub unsafe fn empty_out<'py>(&self, py: Python<'py>, message: *mut sys::shunt_message) -> Option<Object<'py>> {
        // SAFETY: the caller's promise and the module's invariant.
        let payload = self
            .holds_object()
            .then(|| unsafe { sys::shunt_message_payload_mut(message).cast::<Payload>().as_mut() })??;
        Some(std::mem::replace(payload, Payload { value: null_mut(), notes: null_mut() }).into_value(py))
    }
}

/// Pairs a class with a type.
#[pyclass(frozen, module = "shunt._native")]
pub struct MessageType {
    pub(super) entry: &'static Entry,
    #[pyo3(get)]
    handle: Py<Handle>,
}

impl MessageType {
    fn of(class: Py<PyType>, handle: Py<Handle>, form: Form) -> PyResult<MessageType> {
        let raw = handle.get().open::<sys::shunt_type>()?.pointer::<sys::shunt_type>();
        // SAFETY: a type lasts for good.
        let (raw, size) = (raw.expose_provenance(), unsafe { sys::shunt_type_size(raw) });
        // It may be about to replace another in the tables.
        BY_CLASS.forget();
        BY_TYPE.forget();
        Ok(MessageType { entry: Box::leak(Box::new(Entry { class, raw, size, form })), handle })
    }
}

#[pymethods]
impl MessageType {
    /// The type holds an object, unless `convert` makes values from views of its bytes.
    #[new]
    fn new(class: Py<PyType>, handle: Py<Handle>, convert: Option<Py<PyAny>>) -> PyResult<MessageType> {
        MessageType::of(class, handle, convert.map_or(Form::Object, Form::Converted))
    }

    #[staticmethod]
    fn of_struct(class: Bound<'_, PyType>, handle: Py<Handle>) -> PyResult<MessageType> {
        let form = Form::Struct(Allocator::of(&class)?);
        MessageType::of(class.unbind(), handle, form)
    }

    #[getter]
    fn cls(&self, py: Python<'_>) -> Py<PyType> {
        self.entry.class.clone_ref(py)
    }

    #[getter]
    fn holds_object(&self) -> bool {
        self.entry.holds_object()
    }
}

const CACHE_SLOTS: usize = 1024;

/// One of the package's dicts of `MessageType`s, behind a cache.
struct Table {
    name: &'static str,
    dict: PyOnceLock<Py<PyAny>>,
    /// A hash table with linear probing, which is at most half full. Relaxed, as the GIL guards them and their count.
    slots: [AtomicPtr<Entry>; CACHE_SLOTS],
    used: AtomicUsize,
}

static BY_CLASS: Table = Table::named("types_by_class");
static BY_TYPE: Table = Table::named("types_by_address");

impl Table {
    const fn named(name: &'static str) -> Table {
        let slots = [const { AtomicPtr::new(null_mut()) }; CACHE_SLOTS];
        Table { name, dict: PyOnceLock::new(), slots, used: AtomicUsize::new(0) }
    }

    /// The entry that is wanted, or else the free slot for it.
    #[inline(always)]
    fn probe(&self, address: usize, is_wanted: impl Fn(&Entry) -> bool) -> Result<&'static Entry, &AtomicPtr<Entry>> {
        // Fibonacci hashing.
        let mut index = ((address as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - CACHE_SLOTS.ilog2())) as usize;
        // SAFETY: entries are never freed.
        while let Some(entry) = unsafe { self.slots[index].load(Relaxed).as_ref() } {
            if is_wanted(entry) {
                return Ok(entry);
            }
            index = (index + 1) % CACHE_SLOTS;
        }
        Err(&self.slots[index])
    }

    fn forget(&self) {
        if self.used.swap(0, Relaxed) != 0 {
            self.slots.iter().for_each(|slot| slot.store(null_mut(), Relaxed));
        }
    }

    #[cold]
    fn look_up(&self, address: usize, key: &Object) -> PyResult<&'static Entry> {
        let dict = self.dict.get_or_try_init(key.py(), || package::get(key.py(), self.name).map(Bound::unbind))?;
        let entry = call_python(&dict.bind(key.py()).getattr("__getitem__")?, std::slice::from_ref(key))?
            .cast::<MessageType>()?
            .get()
            .entry;
        if self.used.load(Relaxed) == CACHE_SLOTS / 2 {
            self.forget();
        }
        if let Err(slot) = self.probe(address, |other| std::ptr::eq(other, entry)) {
            slot.store(std::ptr::from_ref(entry).cast_mut(), Relaxed);
            self.used.fetch_add(1, Relaxed);
        }
        Ok(entry)
    }
}

#[inline(always)]
pub fn entry_of_value(value: &Object) -> PyResult<&'static Entry> {
    let class = value.get_type_ptr().addr();
    let cached = BY_CLASS.probe(class, |entry| entry.class.as_ptr().addr() == class);
    cached.or_else(|_| BY_CLASS.look_up(class, &value.get_type()))
}

#[inline(always)]
pub fn entry_of_type(py: Python<'_>, raw: *const sys::shunt_type) -> PyResult<&'static Entry> {
    #[cold]
    fn meet(py: Python<'_>, raw: *const sys::shunt_type) -> PyResult<&'static Entry> {
        // SAFETY: a type lasts for good.
        let handle = unsafe { Handle::object(py, raw.cast_mut(), false)? };
        package::call(py, "meet_type", (handle,))?;
        BY_TYPE.look_up(raw.addr(), &raw.addr().into_pyobject(py)?.into_any())
    }
    BY_TYPE.probe(raw.addr(), |entry| entry.raw == raw.addr()).or_else(|_| meet(py, raw))
}

/// Owns a C message, or null.
pub struct Message(pub(super) *mut sys::shunt_message);

impl Message {
    /// A struct has no place for `notes`.
    pub fn of(value: &Object, notes: Option<&Bound<PyList>>) -> PyResult<Message> {
        let (py, entry, mut message) = (value.py(), entry_of_value(value)?, Message(null_mut()));
        // SAFETY: the bytes have that size, which the library checks against the type's.
        let mut create = |bytes, size| unsafe { sys::shunt_message_create(entry.raw(), bytes, size, &mut message.0) };
        if entry.holds_object() {
            let notes = notes.map_or(null_mut(), |notes| notes.clone().into_ptr());
            let payload = Payload { notes, ..Payload::of(value) };
            let status = create((&raw const payload).cast(), size_of::<Payload>());
            check(py, status).inspect_err(|_| drop(payload.into_value(py)))?;
        } else {
            check(py, with_bytes(value, create)?)?;
        }
        Ok(message)
    }

    pub fn raw(&self) -> *mut sys::shunt_message {
        self.0
    }

    /// Also returns its type. It must not be empty.
    #[inline(always)]
    pub fn into_value(self, py: Python<'_>) -> PyResult<(Object<'_>, &'static Entry)> {
        // SAFETY: the message is ours, and the entry is that of its type.
        unsafe {
            let entry = entry_of_type(py, sys::shunt_message_type(self.0))?;
            let own = entry.empty_out(py, self.0);
            Ok((own.map_or_else(|| entry.value(py, sys::shunt_message_payload(self.0)), Ok)?, entry))
        }
    }
}

impl Drop for Message {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the message is ours.
            unsafe { sys::shunt_message_release(self.0) };
        }
    }
}

/// None for an empty message, whose type is null.
///
/// # Safety
/// `payload` is one of that type.
unsafe fn value_of(py: Python<'_>, raw: *const sys::shunt_type, payload: *const c_void) -> PyResult<Object<'_>> {
    if raw.is_null() {
        return Ok(py.None().into_bound(py));
    }
    // SAFETY: the caller's promise.
    unsafe { entry_of_type(py, raw)?.value(py, payload) }
}

/// # Safety
/// As for `value_of`.
unsafe fn notes_of(
    py: Python<'_>,
    raw: *const sys::shunt_type,
    payload: *const c_void,
) -> PyResult<Option<Object<'_>>> {
    if raw.is_null() || !entry_of_type(py, raw)?.holds_object() {
        return Ok(None);
    }
    let (payload, fresh) = (payload.cast::<Payload>().cast_mut(), PyList::empty(py));
    // SAFETY: the caller's promise. Even a shared payload may change, as all who read it hold the GIL.
    unsafe {
        if (*payload).notes.is_null() {
            (*payload).notes = fresh.into_ptr();
        }
        Ok(Some(Bound::from_borrowed_ptr(py, (*payload).notes)))
    }
}

/// Leaves a handler's exception where its asker finds it.
///
/// # Safety
/// The message is this thread's.
#[cold]
pub unsafe fn note_failure(py: Python<'_>, message: *mut sys::shunt_message, error: &PyErr) {
    // SAFETY: the caller's promise.
    unsafe {
        let (raw, payload) = (sys::shunt_message_type(message), sys::shunt_message_payload(message));
        if sys::shunt_message_is_request(message)
            && let (Ok(request), Ok(notes)) = (value_of(py, raw, payload), notes_of(py, raw, payload))
        {
            let exception = || error.clone_ref(py).into_value(py);
            attach(|_| drop(package::call(py, "note_failure", (request, notes, exception()))));
        }
    }
}

/// Makes a message.
#[pyfunction]
pub fn encode<'py>(value: &Object<'py>) -> PyResult<Object<'py>> {
    let mut message = Message::of(value, None)?;
    // SAFETY: the handle takes the message over.
    unsafe { Handle::object(value.py(), std::mem::replace(&mut message.0, null_mut()), true) }
}

/// Gives `work` the type and the payload of a message, or of a bare payload that has the type `of`.
fn with_payload<R>(
    handle: Option<&Handle>,
    of: Option<&MessageType>,
    work: impl FnOnce(*const sys::shunt_type, *const c_void) -> PyResult<R>,
) -> PyResult<R> {
    match (handle, of) {
        (Some(payload), Some(of)) => work(of.entry.raw(), payload.open::<BarePayload>()?.pointer()),
        (Some(message), None) => {
            let message = message.open::<sys::shunt_message>()?;
            // SAFETY: the handle is open.
            unsafe { work(sys::shunt_message_type(message.pointer()), sys::shunt_message_payload(message.pointer())) }
        }
        (None, Some(signal)) if !signal.entry.holds_object() => work(signal.entry.raw(), null()),
        (None, _) => Err(PyTypeError::new_err("there is no payload")),
    }
}

/// The value of a message, or of a payload.
#[pyfunction]
#[pyo3(signature = (handle, of=None))]
pub fn decode<'py>(py: Python<'py>, handle: Option<&Handle>, of: Option<&MessageType>) -> PyResult<Object<'py>> {
    // SAFETY: the package names the type for which it gave the callback.
    with_payload(handle, of, |raw, payload| unsafe { value_of(py, raw, payload) })
}

/// The list of what travels with a message or a payload, or None for a struct.
#[pyfunction]
#[pyo3(signature = (handle, of=None))]
pub fn notes<'py>(py: Python<'py>, handle: Option<&Handle>, of: Option<&MessageType>) -> PyResult<Option<Object<'py>>> {
    // SAFETY: as in `decode`.
    with_payload(handle, of, |raw, payload| unsafe { notes_of(py, raw, payload) })
}
