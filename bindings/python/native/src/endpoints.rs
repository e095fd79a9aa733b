//! The bases of `Mbox` and `Mchain`, so that no Python code runs in a send or a receive.

use std::sync::OnceLock;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::duration::{nanoseconds, optional_nanoseconds};
use crate::ffi::{self, Handle, Mbox, Mchain, NEVER};
use crate::package;

type Object<'py> = Bound<'py, PyAny>;

#[cold]
fn uninitialised() -> PyErr {
    PyTypeError::new_err("the mbox's __init__() has not run")
}

#[pyclass(frozen, subclass, generic, module = "shunt._native")]
pub struct Sender(OnceLock<Mbox>);

impl Sender {
    #[inline]
    fn mbox(&self) -> PyResult<&Mbox> {
        self.0.get().ok_or_else(uninitialised)
    }
}

#[pymethods]
impl Sender {
    #[new]
    #[pyo3(signature = (*_arguments, **_options))]
    fn new(_arguments: &Bound<'_, PyTuple>, _options: Option<&Bound<'_, PyDict>>) -> Sender {
        Sender(OnceLock::new())
    }

    fn _set_mbox(&self, handle: &Handle) -> PyResult<()> {
        self.0.set(Mbox::of(handle)?).map_err(|_| PyTypeError::new_err("an mbox is initialised once"))
    }

    /// Raises Full if a limit refuses it. Returns False if the receiver has stopped, which makes a dead letter.
    #[pyo3(signature = (message, *, delay=None, max_age=None))]
    fn send(
        this: &Bound<'_, Self>,
        message: &Object,
        delay: Option<&Object>,
        max_age: Option<&Object>,
    ) -> PyResult<bool> {
        let delay = if delay.is_some() { nanoseconds(delay)? } else { 0 };
        let max_age = optional_nanoseconds(max_age)?;
        if ffi::diverts_sends() {
            return package::call(this.py(), "divert", (this, message, delay, max_age))?.extract();
        }
        this.get()._send(message, delay, max_age)
    }

    #[inline]
    fn _send(&self, message: &Object, delay_ns: u64, max_age_ns: u64) -> PyResult<bool> {
        self.mbox()?.send(message, delay_ns, max_age_ns)
    }

    fn _send_many(this: &Bound<'_, Self>, messages: &Bound<'_, PyTuple>) -> PyResult<usize> {
        let (messages, mut done, mut sent) = (Vec::from_iter(messages), 0, 0);
        while done < messages.len() {
            let outcome = if ffi::diverts_sends() {
                Sender::send(this, &messages[done], None, None)
                    .inspect(|&is_sent| sent += usize::from(is_sent))
                    .map(|_| 1)
            } else {
                this.get().mbox()?.send_run(&messages[done..], &mut sent)
            };
            done += outcome.inspect_err(|error| drop(error.value(this.py()).setattr("sent", sent)))?;
        }
        Ok(sent)
    }

    /// Sends a request and waits for the reply. Raises NoReply as soon as there can be none.
    #[pyo3(signature = (request, timeout=None))]
    fn ask<'py>(&self, request: &Object<'py>, timeout: Option<&Object>) -> PyResult<Object<'py>> {
        self.mbox()?.ask(request, nanoseconds(timeout)?)
    }
}

#[pyclass(frozen, subclass, extends = Sender, module = "shunt._native")]
pub struct Receiver(OnceLock<Mchain>);

impl Receiver {
    #[inline]
    fn mchain(&self) -> PyResult<&Mchain> {
        self.0.get().ok_or_else(uninitialised)
    }
}

#[pymethods]
impl Receiver {
    #[new]
    #[pyo3(signature = (*arguments, **options))]
    fn new(arguments: &Bound<'_, PyTuple>, options: Option<&Bound<'_, PyDict>>) -> PyClassInitializer<Receiver> {
        PyClassInitializer::from(Sender::new(arguments, options)).add_subclass(Receiver(OnceLock::new()))
    }

    fn _set_mchain(&self, handle: &Handle) -> PyResult<()> {
        self.0.set(Mchain::of(handle)?).map_err(|_| PyTypeError::new_err("an mchain is initialised once"))
    }

    /// Takes the next message. Raises Closed, Timeout, or Empty if the timeout is 0.
    #[pyo3(signature = (timeout=None))]
    fn receive<'py>(&self, py: Python<'py>, timeout: Option<&Object>) -> PyResult<Object<'py>> {
        self.mchain()?.receive(py, nanoseconds(timeout)?)?.map_err(|status| ffi::error(py, status))
    }

    /// Waits like receive() for one message, and adds those that are ready, up to `most` in all.
    #[pyo3(signature = (most, timeout=None))]
    fn receive_many<'py>(
        &self,
        py: Python<'py>,
        most: isize,
        timeout: Option<&Object>,
    ) -> PyResult<Bound<'py, PyList>> {
        if most < 1 {
            return Err(PyValueError::new_err(format!("a batch must hold at least 1 message, not {most}")));
        }
        let mut values = vec![self.receive(py, timeout)?];
        self.mchain()?.receive_ready(py, most as usize, &mut values)?;
        PyList::new(py, values)
    }

    /// The next message, or `otherwise` if the chain is empty and open.
    fn _poll<'py>(&self, otherwise: Object<'py>) -> PyResult<Object<'py>> {
        let py = otherwise.py();
        match self.mchain()?.receive(py, 0)? {
            Err(ffi::EMPTY) => Ok(otherwise),
            outcome => outcome.map_err(|status| ffi::error(py, status)),
        }
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Object<'py>>> {
        match self.mchain()?.receive(py, NEVER)? {
            Err(ffi::CLOSED) => Ok(None),
            outcome => outcome.map(Some).map_err(|status| ffi::error(py, status)),
        }
    }
}
