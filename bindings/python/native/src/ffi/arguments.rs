//! Python values as the arguments of one C call.

use std::any::Any;
use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use super::callbacks::destroy_user;
use super::handle::{Handle, Opaque};
use super::{Object, sys};

pub type PythonForm = for<'py> fn(&mut Scope<'py>, &Bound<'py, PyTuple>) -> PyResult<Object<'py>>;

/// A C type for which all zeros is the default.
pub trait Argument: Copy + 'static {
    /// # Safety
    /// What the result points to lasts only as long as the scope.
    unsafe fn convert<'py>(scope: &mut Scope<'py>, value: &Object<'py>) -> PyResult<Self>;
}

/// A struct that is made from a dict.
pub trait Options: Sized + 'static {
    /// # Safety
    /// As for `Argument::convert`.
    unsafe fn read<'py>(scope: &mut Scope<'py>, fields: &Bound<'py, PyDict>) -> PyResult<Self>;
}

macro_rules! options {
    ($name:ident) => {
        impl Argument for *const $name {
            unsafe fn convert<'py>(scope: &mut Scope<'py>, value: &Bound<'py, PyAny>) -> PyResult<Self> {
                Ok(scope.options::<$name>(value)?)
            }
        }
    };
}
pub(super) use options;

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Argument for $number {
            unsafe fn convert<'py>(_: &mut Scope<'py>, value: &Object<'py>) -> PyResult<Self> {
                value.extract()
            }
        }
    )*};
}
numbers!(bool, i32, i64, u8, u16, u32, u64, usize, f64);

impl Argument for *const c_char {
    unsafe fn convert<'py>(scope: &mut Scope<'py>, value: &Object<'py>) -> PyResult<Self> {
        let Ok(text) = value.cast::<PyString>() else {
            return Err(PyTypeError::new_err(format!("a name is a str, not {}", value.get_type().name()?)));
        };
        let has_nul = |_| PyValueError::new_err(format!("the name {value:?} contains a NUL"));
        let text = CString::new(text.to_str()?).map_err(has_nul)?;
        let pointer = text.as_ptr();
        scope.kept.push(Box::new(text));
        Ok(pointer)
    }
}

/// Keeps alive whatever the arguments point to.
pub struct Scope<'py> {
    pub py: Python<'py>,
    kept: Vec<Box<dyn Any>>,
    /// The user data of the latest struct, or else of the function: a dict of its callbacks by name.
    user: Option<Bound<'py, PyDict>>,
    /// The user data that the library will destroy.
    given: Vec<Bound<'py, PyDict>>,
}

impl<'py> Scope<'py> {
    pub fn new(py: Python<'py>) -> Scope<'py> {
        Scope { py, kept: Vec::new(), user: None, given: Vec::new() }
    }

    /// What is missing or None is the default.
    ///
    /// # Safety
    /// As for `Argument::convert`.
    pub unsafe fn convert<T: Argument>(&mut self, value: Option<Object<'py>>) -> PyResult<T> {
        match value.filter(|value| !value.is_none()) {
            // SAFETY: the caller's promise.
            Some(value) => unsafe { T::convert(self, &value) },
            // SAFETY: the trait's rule.
            None => Ok(unsafe { std::mem::zeroed() }),
        }
    }

    pub fn handle<T: Opaque>(&mut self, value: &Object<'py>) -> PyResult<*mut T> {
        let Some(raw) = value.cast::<Handle>()?.get().raw::<T>()? else { return Ok(null_mut()) };
        let pointer = raw.pointer();
        self.kept.push(Box::new(raw));
        Ok(pointer)
    }

    /// # Safety
    /// As for `Argument::convert`.
    pub unsafe fn options<T: Options>(&mut self, value: &Object<'py>) -> PyResult<*mut T> {
        // A struct adds its own callbacks last, after any struct inside it has been read.
        // SAFETY: the caller's promise.
        let mut options = vec![unsafe { T::read(self, value.cast()?)? }];
        let pointer = options.as_mut_ptr();
        self.kept.push(Box::new(options));
        Ok(pointer)
    }

    /// # Safety
    /// As for `Argument::convert`.
    pub unsafe fn array<T: Argument>(&mut self, value: Option<Object<'py>>) -> PyResult<(*const T, usize)> {
        let Some(value) = value.filter(|value| !value.is_none()) else { return Ok((std::ptr::null(), 0)) };
        // SAFETY: the caller's promise.
        let items = value.try_iter()?.map(|item| unsafe { self.convert(Some(item?)) });
        let mut items = items.collect::<PyResult<Vec<T>>>()?;
        let length = items.len();
        // The quotas come with no count.
        // SAFETY: the trait's rule.
        items.resize(length.max(sys::SHUNT_MAX_PRIORITY as usize + 1), unsafe { std::mem::zeroed() });
        let pointer = items.as_ptr();
        self.kept.push(Box::new(items));
        Ok((pointer, length))
    }

    /// Begins the user data of a struct or a function.
    pub fn new_user(&mut self) {
        self.user = Some(PyDict::new(self.py));
    }

    fn callbacks(&self) -> &Bound<'py, PyDict> {
        self.user.as_ref().expect("generate.py begins the user data first")
    }

    /// Returns whether there is a callback.
    pub fn add_callback(&mut self, name: &str, callback: Option<Object<'py>>) -> PyResult<bool> {
        let Some(callback) = callback.filter(|callback| !callback.is_none()) else { return Ok(false) };
        if !callback.is_callable() {
            return Err(PyTypeError::new_err(format!("{name} must be callable, not {callback:?}")));
        }
        self.callbacks().set_item(name, callback).map(|()| true)
    }

    pub fn user(&self) -> *mut c_void {
        self.callbacks().as_ptr().cast()
    }

    /// Has the library own the user data. `on_destroy` is called when it is done with that.
    pub fn destructor(&mut self, on_destroy: Option<Object<'py>>) -> PyResult<sys::shunt_destroy_fn> {
        self.add_callback("destroy", on_destroy)?;
        self.given.push(self.callbacks().clone());
        Ok(Some(destroy_user))
    }

    /// Nothing may fail between this and the call.
    pub fn hand_over(&mut self) {
        self.given.drain(..).for_each(std::mem::forget);
    }
}
