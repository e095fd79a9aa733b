//! The bases of `Mbox` and `Mchain`, so that no Python code runs in a send or a receive.

use std::ffi::CStr;
use std::sync::OnceLock;
use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyTuple, PyType};

use crate::duration::{nanoseconds, optional_nanoseconds};
use crate::ffi::{self, Arguments, Handle, Mbox, Mchain, Method, NEVER};
use crate::package;

type Object<'py> = Bound<'py, PyAny>;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Sender>()?;
    module.add_class::<Receiver>()?;
    with_own_methods(module.py().get_type::<Sender>())?;
    with_own_methods(module.py().get_type::<Receiver>())?;
    module.add_function(wrap_pyfunction!(with_own_methods, module)?)
}

/// A class decorator. The interpreter takes its shortcut to a compiled method only if that is the class's own.
#[pyfunction]
fn with_own_methods(class: Bound<'_, PyType>) -> PyResult<Bound<'_, PyType>> {
    ffi::add_method::<3, SendMethod>(&class)?;
    ffi::add_method::<1, ReceiveMethod>(&class)?;
    Ok(class)
}

/// `otherwise` for a duration that is left out or None.
#[inline(always)]
fn duration_or(
    otherwise: u64,
    duration: Option<Borrowed<PyAny>>,
    convert: fn(Option<&Object>) -> PyResult<u64>,
) -> PyResult<u64> {
    match duration {
        Some(duration) if !duration.is_none() => ffi::attach(|_| convert(Some(&duration))),
        _ => Ok(otherwise),
    }
}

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

    #[inline(always)]
    fn _send(&self, message: &Object, delay_ns: u64, max_age_ns: u64) -> PyResult<bool> {
        self.mbox()?.send(message, delay_ns, max_age_ns)
    }

    fn _send_many(this: &Bound<'_, Self>, messages: &Bound<'_, PyTuple>) -> PyResult<usize> {
        let (messages, mut done, mut sent) = (Vec::from_iter(messages.iter_borrowed()), 0, 0);
        while done < messages.len() {
            let outcome = if ffi::diverts_sends(this.py()) {
                divert(this, &messages[done], 0, 0).inspect(|&is_sent| sent += usize::from(is_sent)).map(|_| 1)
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

#[cold]
fn divert(to: &Bound<'_, Sender>, message: &Object, delay_ns: u64, max_age_ns: u64) -> PyResult<bool> {
    package::call(to.py(), "divert", (to, message, delay_ns, max_age_ns))?.extract()
}

struct SendMethod;

impl Method<3> for SendMethod {
    type Class = Sender;
    const NAME: &CStr = c"send";
    const DOC: &CStr = c"send($self, message, *, delay=None, max_age=None)\n--\n\n\
        Raises Full if a limit refuses it. Returns False if the receiver has stopped, which makes a dead letter.";
    const PARAMETERS: [&str; 3] = ["message", "delay", "max_age"];
    const POSITIONAL: usize = 1;

    #[inline(always)]
    fn call<'py>(this: &Bound<'py, Sender>, [message, delay, max_age]: Arguments<'_, 'py, 3>) -> PyResult<Object<'py>> {
        let message = message.ok_or_else(|| ffi::misuse(Self::NAME, "is missing the argument 'message'"))?;
        let (delay, max_age) = (duration_or(0, delay, nanoseconds)?, duration_or(0, max_age, optional_nanoseconds)?);
        let is_sent = if ffi::diverts_sends(this.py()) {
            divert(this, &message, delay, max_age)?
        } else {
            this.get()._send(&message, delay, max_age)?
        };
        Ok(PyBool::new(this.py(), is_sent).to_owned().into_any())
    }
}

#[pyclass(frozen, subclass, extends = Sender, module = "shunt._native")]
pub struct Receiver(OnceLock<Mchain>);

impl Receiver {
    #[inline]
    fn mchain(&self) -> PyResult<&Mchain> {
        self.0.get().ok_or_else(uninitialised)
    }

    #[inline(always)]
    fn receive<'py>(&self, py: Python<'py>, timeout_ns: u64) -> PyResult<Object<'py>> {
        self.mchain()?.receive(py, timeout_ns)?.map_err(|status| ffi::error(py, status))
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
        let mut values = vec![self.receive(py, nanoseconds(timeout)?)?];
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

    /// Whether a receive would not wait.
    fn _is_readable(&self) -> PyResult<bool> {
        Ok(self.mchain()?.is_readable())
    }

    /// Looks for that without the GIL, and never sleeps.
    fn _spin(&self, py: Python<'_>, duration_ns: u64) -> PyResult<bool> {
        self.mchain()?.spin(py, Duration::from_nanos(duration_ns))
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Object<'py>>> {
        match self.mchain()?.receive(py, NEVER)? {
            Err(ffi::CLOSED) => Ok(None),
            outcome => outcome.map(Some).map_err(|status| ffi::error(py, status)),
        }
    }
}

struct ReceiveMethod;

impl Method<1> for ReceiveMethod {
    type Class = Receiver;
    const NAME: &CStr = c"receive";
    const DOC: &CStr = c"receive($self, timeout=None)\n--\n\n\
        Takes the next message. Raises Closed, Timeout, or Empty if the timeout is 0.";
    const PARAMETERS: [&str; 1] = ["timeout"];
    const POSITIONAL: usize = 1;

    #[inline(always)]
    fn call<'py>(this: &Bound<'py, Receiver>, [timeout]: Arguments<'_, 'py, 1>) -> PyResult<Object<'py>> {
        this.get().receive(this.py(), duration_or(NEVER, timeout, nanoseconds)?)
    }
}
