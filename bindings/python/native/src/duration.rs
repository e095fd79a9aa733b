//! Seconds and timedeltas as nanoseconds.

use std::time::Duration;

use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDelta;

use crate::ffi::NEVER;

/// `None` is never. It rounds to the nearest, except that only 0 gives 0, which often means not to wait.
#[pyfunction]
#[inline]
pub fn nanoseconds(duration: Option<&Bound<'_, PyAny>>) -> PyResult<u64> {
    duration.map_or(Ok(NEVER), convert)
}

/// For a field of options, where 0 stands for the default.
#[pyfunction]
#[inline]
pub fn optional_nanoseconds(duration: Option<&Bound<'_, PyAny>>) -> PyResult<u64> {
    duration.map_or(Ok(0), |duration| Ok(convert(duration)?.max(1)))
}

fn convert(duration: &Bound<'_, PyAny>) -> PyResult<u64> {
    let negative = || PyValueError::new_err(format!("a duration must be 0 or more, not {duration:?}"));
    let exact = match duration.extract::<f64>() {
        Ok(0.0) => return Ok(0),
        Ok(seconds) if seconds > 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
        Ok(_) => return Err(negative()),
        Err(error) if error.is_instance_of::<PyOverflowError>(duration.py()) => {
            return if duration.gt(0)? { Ok(NEVER) } else { Err(negative()) };
        }
        Err(_) if duration.is_instance_of::<PyDelta>() => match duration.extract().map_err(|_| negative())? {
            Duration::ZERO => return Ok(0),
            exact => exact,
        },
        Err(_) => return Err(PyTypeError::new_err(format!("a duration is seconds or a timedelta, not {duration:?}"))),
    };
    Ok(exact.as_nanos().clamp(1, NEVER.into()) as u64)
}
