//! The dynamic loader.

use std::ffi::{c_char, c_int, c_void};

/// Keeps the shared object that holds this code mapped for the rest of the process, whoever closes it.
pub fn keep_loaded(code: *const c_void) {
    let Some(object) = object_at(code).filter(|object| !is_program(object)) else { return };
    // Looked up, because naming it makes the linker warn in every static program.
    // SAFETY: the name is a C string.
    let open = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"dlopen".as_ptr()) };
    if open.is_null() {
        return;
    }
    // SAFETY: this is dlopen's signature. The name lasts while the object is loaded, which it is while its code may be
    // handed to us. With RTLD_NOLOAD no constructor runs.
    unsafe {
        let open = std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*const c_char, c_int) -> *mut c_void>(open);
        if open(object.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE).is_null() {
            libc::dlerror();
        }
    }
}

/// `None` for generated code, and in a static program.
fn object_at(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: the struct is pointers that may be null, and dladdr only compares the address.
    unsafe {
        let mut object: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut object) != 0 && !object.dli_fname.is_null()).then_some(object)
    }
}

#[cfg(target_os = "linux")]
fn is_program(object: &libc::Dl_info) -> bool {
    // SAFETY: it only reads what the kernel passed to the process.
    let headers = unsafe { libc::getauxval(libc::AT_PHDR) };
    object_at(std::ptr::without_provenance(headers as usize)).is_some_and(|own| own.dli_fbase == object.dli_fbase)
}

#[cfg(not(target_os = "linux"))]
fn is_program(_: &libc::Dl_info) -> bool {
    false
}
