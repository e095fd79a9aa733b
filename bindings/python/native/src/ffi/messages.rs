//! Sending, asking and receiving. They keep the GIL unless they wait.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr};

use pyo3::prelude::*;
use pyo3::types::PyList;

use super::handle::{Handle, Raw};
use super::interpreter::call;
use super::results::{check, error};
use super::types::{self, Message, Payload};
use super::{CLOSED, OK, Object, Status, sys};
use crate::package;

/// The most objects that cross in one call.
const BATCH: usize = 256;

/// Relaxed, as the GIL guards it.
static HAS_KEYS: AtomicBool = AtomicBool::new(false);

/// From now on a key function may give a message notes while it is sent. A batch would lose those of a refused one.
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
    #[inline]
    pub fn send(&self, value: &Object, delay_ns: u64, max_age_ns: u64) -> PyResult<bool> {
        // The library destroys what it has had built, also if the send fails, and with any notes that it has got.
        unsafe extern "C" fn construct(value: *mut c_void, payload: *mut c_void) -> Status {
            // SAFETY: the library calls this before it waits, so with the GIL held, and with room for a payload.
            unsafe { payload.cast::<Payload>().write(Payload::of(&*value.cast::<Object>())) };
            OK
        }
        let (py, entry, to) = (value.py(), types::entry_of_value(value)?, self.0.pointer());
        let timing = sys::shunt_send_options { struct_size: 0, delay_ns, max_age_ns, flags: 0, reserved: 0 };
        let options = if delay_ns == 0 && max_age_ns == 0 { std::ptr::null() } else { &raw const timing };
        let status = if entry.holds_object() {
            let user = std::ptr::from_ref(value).cast_mut().cast();
            // SAFETY: the arguments are alive, and the type has a `Payload`.
            call(py, true, || unsafe { sys::shunt_send_construct(to, entry.raw(), Some(construct), user, options) })?
        } else {
            // SAFETY: the arguments are alive.
            let send = |bytes, size| unsafe { sys::shunt_send_with(to, entry.raw(), bytes, size, options) };
            types::with_bytes(value, |bytes, size| call(py, true, || send(bytes, size)))??
        };
        if status == CLOSED { Ok(false) } else { check(py, status).map(|()| true) }
    }

    /// Sends the first of `values`, and those after it that share its class, in one call if that can be done. Counts
    /// the accepted ones in `sent`, and returns how many are done with.
    pub fn send_run(&self, values: &[Object], sent: &mut usize) -> PyResult<usize> {
        let (py, first) = (values[0].py(), &values[0]);
        let entry = types::entry_of_value(first)?;
        if !entry.holds_object() || HAS_KEYS.load(Relaxed) {
            *sent += usize::from(self.send(first, 0, 0)?);
            return Ok(1);
        }
        let run = values.iter().take(BATCH).take_while(|value| value.get_type_ptr() == first.get_type_ptr());
        let (run, mut accepted): (Vec<_>, _) = (run.map(Payload::of).collect(), 0);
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
            OK => reply.into_value(py),
            status => {
                let error = error(py, status).into_value(py);
                Err(PyErr::from_value(package::call(py, "explain", (error, notes))?))
            }
        }
    }
}

pub struct Mchain {
    raw: Arc<Raw>,
    /// The type of the latest message if that held an object, and otherwise null. Relaxed, as the GIL guards it.
    expected: AtomicPtr<sys::shunt_type>,
}

impl Mchain {
    pub fn of(handle: &Handle) -> PyResult<Mchain> {
        Ok(Mchain { raw: handle.open::<sys::shunt_mchain>()?, expected: AtomicPtr::default() })
    }

    /// Gives `sink` up to as many values as `room` has places. Those of the expected type need no handle.
    #[inline(always)]
    fn take<'py>(
        &self,
        py: Python<'py>,
        room: &mut [MaybeUninit<Payload>],
        timeout_ns: u64,
        mut sink: impl FnMut(Object<'py>),
    ) -> PyResult<Status> {
        let (chain, expected) = (self.raw.pointer(), self.expected.load(Relaxed));
        let (mut count, mut other) = (0, Message(null_mut()));
        let (payloads, size, most) = (room.as_mut_ptr().cast(), size_of::<Payload>(), room.len());
        // SAFETY: the arguments are alive, and the expected type has a `Payload`.
        let status = call(py, true, || unsafe {
            if expected.is_null() {
                return sys::shunt_mchain_receive(chain, timeout_ns, &mut other.0);
            }
            sys::shunt_mchain_receive_batch(chain, expected, payloads, size, most, timeout_ns, &mut count, &mut other.0)
        });
        // SAFETY: the library has moved that many there.
        room[..count].iter().for_each(|payload| sink(unsafe { payload.assume_init_read() }.into_value(py)));
        if !other.0.is_null() {
            // SAFETY: the message is ours.
            let entry = types::entry_of_type(py, unsafe { sys::shunt_message_type(other.0) })?;
            self.expected.store(if entry.holds_object() { entry.raw().cast_mut() } else { null_mut() }, Relaxed);
            sink(other.into_value(py)?);
        }
        status
    }

    /// The inner error is the library's.
    #[inline(always)]
    pub fn receive<'py>(&self, py: Python<'py>, timeout_ns: u64) -> PyResult<Result<Object<'py>, Status>> {
        loop {
            let mut value = None;
            let status = self.take(py, &mut [MaybeUninit::uninit()], timeout_ns, |taken| value = Some(taken))?;
            if value.is_some() || status != OK {
                return Ok(value.ok_or(status));
            }
        }
    }

    /// Adds those that are ready, until there are `most`.
    pub fn receive_ready<'py>(&self, py: Python<'py>, most: usize, values: &mut Vec<Object<'py>>) -> PyResult<()> {
        let mut room = [const { MaybeUninit::uninit() }; BATCH];
        while values.len() < most {
            let room = &mut room[..BATCH.min(most - values.len())];
            if self.take(py, room, 0, |value| values.push(value))? != OK {
                break;
            }
        }
        Ok(())
    }
}
