//! Sending, asking and receiving. They keep the GIL unless they wait.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyList;

use super::handle::{Handle, Raw};
use super::interpreter::call;
use super::results::{check, error};
use super::structs::with_bytes;
use super::types::{self, Entry, Message, Payload};
use super::{CLOSED, OK, Object, Status, sys};
use crate::package;

/// The most objects that cross in one call.
const BATCH: usize = 256;

/// The room of a single receive. A struct that does not fit comes in a handle, which saves it a copy.
const PLACES_FOR_ONE: usize = 16;

/// Relaxed, as the GIL guards it.
static HAS_KEYS: AtomicBool = AtomicBool::new(false);

/// From now on a key function may give a message notes while it is sent. A refused copy would leak them.
#[pyfunction]
pub fn expect_keys() {
    HAS_KEYS.store(true, Relaxed);
}

pub struct Mbox(Arc<Raw>);

impl Mbox {
    pub fn of(handle: &Handle) -> PyResult<Mbox> {
        handle.open::<sys::shunt_mbox>().map(Mbox)
    }

    /// Returns false if the receiver has stopped.
    #[inline(always)]
    pub fn send(&self, value: &Object, delay_ns: u64, max_age_ns: u64) -> PyResult<bool> {
        let (py, entry) = (value.py(), types::entry_of_value(value)?);
        let status = if entry.holds_object() && delay_ns == 0 && max_age_ns == 0 && !HAS_KEYS.load(Relaxed) {
            let (payload, size) = (Payload::of(value), size_of::<Payload>());
            let mut status = OK;
            // SAFETY: the arguments are alive, and the type has a `Payload`.
            let outcome = call(py, true, || unsafe {
                status = sys::shunt_send(self.0.pointer(), entry.raw(), (&raw const payload).cast(), size);
            });
            if status != OK {
                drop(payload.into_value(py));
            }
            outcome.map(|()| status)?
        } else {
            self.send_with(value, entry, delay_ns, max_age_ns)?
        };
        if status == CLOSED { Ok(false) } else { check(py, status).map(|()| true) }
    }

    fn send_with(&self, value: &Object, entry: &Entry, delay_ns: u64, max_age_ns: u64) -> PyResult<Status> {
        // The library destroys what it has had built, also if the send fails, and with any notes that it has got.
        unsafe extern "C" fn construct(value: *mut c_void, payload: *mut c_void) -> Status {
            // SAFETY: the library calls this before it waits, so with the GIL held, and with room for a payload.
            unsafe { payload.cast::<Payload>().write(Payload::of(&*value.cast::<Object>())) };
            OK
        }
        let (py, to) = (value.py(), self.0.pointer());
        let timing = sys::shunt_send_options { struct_size: 0, delay_ns, max_age_ns, flags: 0, reserved: 0 };
        let options = if delay_ns == 0 && max_age_ns == 0 { std::ptr::null() } else { &raw const timing };
        if entry.holds_object() {
            let user = std::ptr::from_ref(value).cast_mut().cast();
            // SAFETY: the arguments are alive, and the type has a `Payload`.
            call(py, true, || unsafe { sys::shunt_send_construct(to, entry.raw(), Some(construct), user, options) })
        } else {
            // SAFETY: the arguments are alive.
            let send = |bytes, size| unsafe { sys::shunt_send_with(to, entry.raw(), bytes, size, options) };
            with_bytes(value, |bytes, size| call(py, true, || send(bytes, size)))?
        }
    }

    /// Sends the first of `values`, and those after it that share its class, in one call if that can be done. Counts
    /// the accepted ones in `sent`, and returns how many are done with.
    pub fn send_run(&self, values: &[Borrowed<PyAny>], sent: &mut usize) -> PyResult<usize> {
        let (py, first) = (values[0].py(), &values[0]);
        let entry = types::entry_of_value(first)?;
        let is_alike = |value: &&Borrowed<PyAny>| value.get_type_ptr() == first.get_type_ptr();
        let run = &values[..values.iter().take(BATCH).take_while(is_alike).count()];
        if run.len() == 1 || !entry.holds_object() || HAS_KEYS.load(Relaxed) {
            *sent += usize::from(self.send(first, 0, 0)?);
            return Ok(1);
        }
        let (run, mut accepted) = (Vec::from_iter(run.iter().map(|value| Payload::of(value))), 0);
        let (to, size) = (self.0.pointer(), size_of::<Payload>());
        // SAFETY: the arguments are alive, and the type has a `Payload`.
        let send =
            || unsafe { sys::shunt_send_batch(to, entry.raw(), run.as_ptr().cast(), size, run.len(), &mut accepted) };
        let outcome = call(py, true, send).and_then(|status| match status {
            CLOSED => Ok(accepted + 1),
            status => check(py, status).map(|()| accepted),
        });
        run.into_iter().skip(accepted).for_each(|payload| drop(payload.into_value(py)));
        *sent += accepted;
        outcome
    }

    pub fn ask<'py>(&self, value: &Object<'py>, timeout_ns: u64) -> PyResult<Object<'py>> {
        let (py, mut reply) = (value.py(), Message(null_mut()));
        let notes = PyList::empty(py);
        let request = Message::of(value, Some(&notes))?;
        // SAFETY: the arguments are alive.
        let ask = || unsafe { sys::shunt_ask(self.0.pointer(), request.raw(), timeout_ns, &mut reply.0) };
        match call(py, true, ask)? {
            OK => Ok(reply.into_value(py)?.0),
            status => {
                let error = error(py, status).into_value(py);
                Err(PyErr::from_value(package::call(py, "explain", (error, notes))?))
            }
        }
    }
}

/// A message of the type that a reader expects needs no handle. A wrong guess costs more than none.
pub struct Mchain {
    raw: Arc<Raw>,
    /// The type of the latest message. Relaxed, as the GIL guards both.
    latest: AtomicPtr<Entry>,
    /// The same if the one before had it too, and its payloads can be taken out. Otherwise null.
    expected: AtomicPtr<Entry>,
}

impl Mchain {
    pub fn of(handle: &Handle) -> PyResult<Mchain> {
        let (latest, expected) = Default::default();
        Ok(Mchain { raw: handle.open::<sys::shunt_mchain>()?, latest, expected })
    }

    /// Gives `sink` up to `most` values, by way of `room`.
    #[inline(always)]
    fn take<'py>(
        &self,
        py: Python<'py>,
        room: &mut [MaybeUninit<Payload>],
        most: usize,
        timeout_ns: u64,
        mut sink: impl FnMut(Object<'py>),
    ) -> PyResult<Status> {
        // SAFETY: entries are never freed.
        let (chain, expected) = (self.raw.pointer(), unsafe { self.expected.load(Relaxed).as_ref() });
        let (mut count, mut other) = (0, null_mut());
        let payloads: *mut c_void = room.as_mut_ptr().cast();
        // SAFETY: the arguments are alive, and the room has a place for one payload of an expected type, at least.
        let status = call(py, true, || unsafe {
            let Some(entry) = expected else { return sys::shunt_mchain_receive(chain, timeout_ns, &mut other) };
            let (raw, size) = (entry.raw(), entry.size);
            let most = if most == 1 { 1 } else { most.min(size_of_val(room) / size.max(1)) };
            sys::shunt_mchain_receive_batch(chain, raw, payloads, size, most, timeout_ns, &mut count, &mut other)
        });
        let other = Message(other);
        if let Some(entry) = expected {
            for index in 0..count {
                // SAFETY: the library has moved that many there.
                sink(unsafe { entry.take_value(py, payloads.byte_add(index * entry.size))? });
            }
        }
        if !other.0.is_null() {
            sink(self.open(py, other)?);
        }
        status
    }

    fn open<'py>(&self, py: Python<'py>, message: Message) -> PyResult<Object<'py>> {
        let (value, entry) = message.into_value(py)?;
        let pointer = std::ptr::from_ref(entry).cast_mut();
        let fits = entry.is_movable() && entry.size <= PLACES_FOR_ONE * size_of::<Payload>();
        self.expected.store(if fits && self.latest.load(Relaxed) == pointer { pointer } else { null_mut() }, Relaxed);
        self.latest.store(pointer, Relaxed);
        Ok(value)
    }

    /// The inner error is the library's.
    #[inline(always)]
    pub fn receive<'py>(&self, py: Python<'py>, timeout_ns: u64) -> PyResult<Result<Object<'py>, Status>> {
        let mut room = [const { MaybeUninit::uninit() }; PLACES_FOR_ONE];
        loop {
            let mut value = None;
            let status = self.take(py, &mut room, 1, timeout_ns, |taken| value = Some(taken))?;
            if value.is_some() || status != OK {
                return Ok(value.ok_or(status));
            }
        }
    }

    pub fn is_readable(&self) -> bool {
        // SAFETY: the chain is alive.
        unsafe { sys::shunt_mchain_size(self.raw.pointer()) != 0 || sys::shunt_mchain_is_closed(self.raw.pointer()) }
    }

    /// Returns whether it has become readable. A receive with a timeout might sleep, or advance virtual time.
    pub fn spin(&self, py: Python<'_>, duration: Duration) -> PyResult<bool> {
        call(py, false, || {
            let start = Instant::now();
            while !self.is_readable() {
                if start.elapsed() >= duration {
                    return false;
                }
                std::hint::spin_loop();
            }
            true
        })
    }

    /// Adds those that are ready, until there are `most`.
    pub fn receive_ready<'py>(&self, py: Python<'py>, most: usize, values: &mut Vec<Object<'py>>) -> PyResult<()> {
        let mut room = [const { MaybeUninit::uninit() }; BATCH];
        values.reserve(most.min(BATCH));
        while values.len() < most {
            if self.take(py, &mut room, most - values.len(), 0, |value| values.push(value))? != OK {
                break;
            }
        }
        Ok(())
    }
}
