//! C handles as Python objects.
//!
//! Invariant: a `Raw` is dropped with the GIL held, and a call that uses one holds a count of it. So closing a handle
//! never frees what another thread is using.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use super::interpreter::call;
use super::{Object, sys};

pub struct Kind {
    pub name: &'static str,
    pub retain: Option<unsafe fn(*mut c_void)>,
    pub release: Option<unsafe fn(*mut c_void)>,
}

/// An opaque struct of the header.
pub trait Opaque {
    fn kind() -> &'static Kind;
}

macro_rules! handle {
    ($name:ident, $retain:expr, $release:expr) => {
        impl Opaque for $name {
            fn kind() -> &'static Kind {
                static KIND: Kind = unsafe { Kind { name: stringify!($name), retain: $retain, release: $release } };
                &KIND
            }
        }
        handle!(*const $name, $name);
        handle!(*mut $name, $name);
    };
    ($pointer:ty, $name:ident) => {
        impl Argument for $pointer {
            unsafe fn convert<'py>(scope: &mut Scope<'py>, value: &Bound<'py, PyAny>) -> PyResult<Self> {
                Ok(scope.handle::<$name>(value)?)
            }
        }
        impl Shown for $pointer {
            unsafe fn show<'py>(self, loans: &mut Loans<'py>) -> PyResult<Bound<'py, PyAny>> {
                loans.handle(self as *mut $name)
            }
            unsafe fn adopt(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
                Handle::object(py, self as *mut $name, true)
            }
        }
    };
}
pub(super) use handle;

pub struct Raw {
    pointer: *mut c_void,
    kind: &'static Kind,
    is_owned: bool,
}

// SAFETY: any thread may use a handle. The package has a lock for each message, which is for one thread at a time.
unsafe impl Send for Raw {}
// SAFETY: as above.
unsafe impl Sync for Raw {}

impl Raw {
    #[inline]
    pub fn pointer<T>(&self) -> *mut T {
        self.pointer.cast()
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let Some(release) = self.kind.release.filter(|_| self.is_owned) else { return };
        // Any other release may join a thread, which needs the GIL in order to end.
        let keeps_gil = matches!(self.kind.name, "shunt_message" | "shunt_timer" | "shunt_task");
        // SAFETY: the module's invariant.
        let py = unsafe { Python::assume_attached() };
        // SAFETY: this is the one release of a handle of this kind.
        if let Err(interruption) = call(py, keeps_gil, || unsafe { release(self.pointer) }) {
            interruption.write_unraisable(py, None);
        }
    }
}

/// Owns or borrows a C handle. Once it is closed it stands for NULL.
#[pyclass(frozen, weakref, module = "shunt._native")]
pub struct Handle {
    // It is locked only with the GIL held, so never while another thread forks.
    raw: Mutex<Option<Arc<Raw>>>,
    #[pyo3(get)]
    address: usize,
}

impl Handle {
    /// `None` for NULL.
    ///
    /// # Safety
    /// The pointer is the caller's to release if `is_owned`, and otherwise valid until the handle is closed.
    pub unsafe fn object<T: Opaque>(py: Python<'_>, pointer: *mut T, is_owned: bool) -> PyResult<Object<'_>> {
        if pointer.is_null() {
            return Ok(py.None().into_bound(py));
        }
        let raw = Raw { pointer: pointer.cast(), kind: T::kind(), is_owned };
        Ok(Bound::new(py, Handle { raw: Mutex::new(Some(Arc::new(raw))), address: pointer.addr() })?.into_any())
    }

    fn lock(&self) -> MutexGuard<'_, Option<Arc<Raw>>> {
        self.raw.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn raw<T: Opaque>(&self) -> PyResult<Option<Arc<Raw>>> {
        let raw = self.lock().clone();
        match &raw {
            Some(raw) if !std::ptr::eq(raw.kind, T::kind()) => {
                Err(PyTypeError::new_err(format!("expected a {}, not a {}", T::kind().name, raw.kind.name)))
            }
            _ => Ok(raw),
        }
    }

    pub fn open<T: Opaque>(&self) -> PyResult<Arc<Raw>> {
        self.raw::<T>()?.ok_or_else(|| PyValueError::new_err("the handle is closed"))
    }

    /// Closes it, and makes the pointer the caller's.
    pub fn take<T: Opaque>(&self) -> PyResult<Option<*mut T>> {
        self.raw::<T>()?;
        let taken = self.lock().take();
        Ok(taken.and_then(Arc::into_inner).filter(|raw| raw.is_owned).map(|mut raw| {
            raw.is_owned = false;
            raw.pointer()
        }))
    }
}

#[pymethods]
impl Handle {
    pub fn close(&self) {
        let closed = self.lock().take();
        drop(closed);
    }

    /// Has it never be released.
    fn leak(&self) {
        std::mem::forget(self.lock().clone());
    }

    #[getter]
    fn is_closed(&self) -> bool {
        self.lock().is_none()
    }
}

/// Retains a `shunt_mbox*` from C or C++.
#[pyfunction]
pub fn foreign_mbox(py: Python<'_>, address: usize) -> PyResult<Object<'_>> {
    // SAFETY: as with ctypes, whoever gives an address vouches for it.
    unsafe { Handle::object(py, sys::shunt_mbox_retain(std::ptr::with_exposed_provenance_mut(address)), true) }
}
