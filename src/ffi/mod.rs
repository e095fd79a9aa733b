//! The C ABI.

/// Returns the version of the library.
#[unsafe(no_mangle)]
pub extern "C" fn shunt_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
