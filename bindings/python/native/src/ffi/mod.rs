//! Everything that touches the C ABI or Python's raw one.

mod arguments;
mod callbacks;
mod codecs;
mod handle;
mod interpreter;
mod messages;
mod methods;
mod results;
mod structs;
mod types;

/// What generate.py makes of shunt.h. It is sound by the header's rules, and by those of the traits that it uses.
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod sys {
    use std::ffi::{c_char, c_int, c_void};
    use std::mem::zeroed;

    use pyo3::IntoPyObjectExt;
    use pyo3::prelude::*;
    use pyo3::types::PyDict;

    use super::arguments::*;
    use super::callbacks::*;
    use super::handle::*;
    use super::interpreter::call;
    use super::results::*;

    include!(concat!(env!("OUT_DIR"), "/generated.rs"));
}

use pyo3::prelude::*;
use pyo3::types::PyTuple;

pub use handle::Handle;
pub use interpreter::{attach, call_python, diverts_sends, open_interpreter};
pub use messages::{Mbox, Mchain};
pub use methods::{Arguments, Method, add_method, misuse};
pub use results::error;

type Object<'py> = Bound<'py, PyAny>;
pub type Status = sys::shunt_status;

pub const NEVER: u64 = sys::SHUNT_NEVER;
const OK: Status = sys::SHUNT_OK as Status;
pub const EMPTY: Status = sys::SHUNT_EMPTY as Status;
pub const CLOSED: Status = sys::SHUNT_CLOSED as Status;

/// The Python form of a C function.
#[pyclass(frozen, module = "shunt._native")]
struct Function(arguments::PythonForm);

#[pymethods]
impl Function {
    #[pyo3(signature = (*arguments))]
    fn __call__<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Object<'py>> {
        (self.0)(&mut arguments::Scope::new(arguments.py()), arguments)
    }
}

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    sys::CONSTANTS.iter().try_for_each(|&(name, value)| module.add(name, value))?;
    sys::FUNCTIONS.iter().try_for_each(|&(name, form)| module.add(name, Function(form)))?;
    module.add_class::<Handle>()?;
    module.add_class::<types::MessageType>()?;
    macro_rules! add {
        ($($function:path),*) => { $(module.add_function(wrap_pyfunction!($function, module)?)?;)* };
    }
    add!(callbacks::subscribe, callbacks::run_demand, handle::foreign_mbox, results::read_payload, results::check);
    add!(interpreter::close_interpreter, interpreter::keep_gil_while, interpreter::divert_sends);
    add!(types::register_type, types::encode, types::decode, types::notes);
    add!(codecs::add_codec, codecs::subject_token, messages::expect_keys, interpreter::expect_endless_waits);
    Ok(())
}
