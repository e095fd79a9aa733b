//! What the exports of the optional network part share. They exist in every build.

#![cfg_attr(not(feature = "net"), allow(unused, reason = "only the declarations are left"))]

use std::ffi::{CStr, c_char};

use crate::error::{Result, Status};

/// Returns whether the library was built with `SHUNT_NET`. Without it, the functions whose names start with
/// `shunt_nats_` or `shunt_page_` return SHUNT_UNSUPPORTED.
#[unsafe(no_mangle)]
pub extern "C" fn shunt_net_is_built() -> bool {
    cfg!(feature = "net")
}

/// The part of an export that needs the network part.
macro_rules! with_net {
    ($($body:tt)*) => {{
        #[cfg(feature = "net")]
        { $($body)* }
        #[cfg(not(feature = "net"))]
        { Err(super::net::left_out()) }
    }};
}

pub(super) use with_net;

/// `None` for NULL or an empty text. An error does not quote it.
pub(super) unsafe fn optional_text(text: *const c_char, name: &str) -> Result<Option<String>> {
    if text.is_null() {
        return Ok(None);
    }
    let text =
        CStr::from_ptr(text).to_str().map_err(|_| Status::Invalid.because(format_args!("`{name}` is not UTF-8")))?;
    Ok((!text.is_empty()).then(|| text.into()))
}

#[cfg(not(feature = "net"))]
pub(super) fn left_out() -> crate::error::Error {
    Status::Unsupported.because("this libshunt has no network part: build it with the CMake option -DSHUNT_NET=ON")
}
