//! The live page.

#![cfg_attr(not(feature = "net"), allow(unused, reason = "only the declarations are left"))]

use std::ffi::c_char;
use std::net::{IpAddr, Ipv4Addr};
use std::ptr::null;

use super::arguments::{Options, checked_options, output};
use super::boundary::{guard, guard_or};
use super::env::shunt_env;
use super::handle::{Boxed, Handle, borrow, borrow_counted, boxed, release_boxed};
use super::net::{optional_text, with_net};
use super::status::shunt_status;
use crate::error::{Status, at_most};
#[cfg(feature = "net")]
use crate::net::page::Page;

/// An HTTP server with one thread that shows an environment, until it is released or that has ended.
pub struct shunt_page;

#[cfg(feature = "net")]
impl Handle for shunt_page {
    type Core = Page;
    type Kind = Boxed;

    fn env(page: &Page) -> Option<&crate::metrics::EnvShared> {
        Some(&page.env)
    }
}

/// Where to serve the live page.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct shunt_page_options {
    /// The size of this struct, or 0.
    pub struct_size: usize,
    /// The IPv4 or IPv6 address to listen on. The default is 127.0.0.1. Whoever can reach it can read the page.
    pub address: *const c_char,
    /// The host names that it answers to, with commas between them, besides `localhost` and numeric addresses.
    pub hosts: *const c_char,
    /// The default is any free one.
    pub port: u32,
    /// Must be 0.
    pub reserved: u32,
}

// SAFETY: integers and pointers.
unsafe impl Options for shunt_page_options {
    fn reserved(&self) -> u32 {
        self.reserved
    }
}

/// Serves a page that updates itself at `/`, Prometheus's metrics at `/metrics`, and the dump at `/dump` and
/// `/dump.json`. No request changes anything.
///
/// Returns SHUNT_EXISTS if the port is taken, SHUNT_NETWORK if it cannot listen for another reason, SHUNT_CLOSED if the
/// environment is stopping, and SHUNT_WRONG_CONTEXT in virtual time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_page_serve(
    env: *mut shunt_env,
    options: *const shunt_page_options,
    out: *mut *mut shunt_page,
) -> shunt_status {
    guard(|| {
        let out = output(out, "out")?;
        let (env, given) = (borrow_counted(env, "env")?, checked_options(options)?);
        with_net! {
            at_most("`port`", given.port as usize, u16::MAX.into())?;
            let address = match optional_text(given.address, "address")? {
                Some(text) => text.parse().map_err(|_| Status::Invalid.because("`address` is not an IP address"))?,
                None => IpAddr::V4(Ipv4Addr::LOCALHOST),
            };
            let hosts = optional_text(given.hosts, "hosts")?.unwrap_or_default();
            *out = boxed(Page::serve(&env, address, given.port as u16, &hosts)?);
            Ok(())
        }
    })
}

/// Returns where a browser on this machine finds the page, such as "http://127.0.0.1:40123/". It lasts as long as `page`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_page_url(page: *const shunt_page) -> *const c_char {
    guard_or(null(), || with_net!(Ok(borrow(page, "page")?.url.as_ptr())))
}

/// Returns the port that it listens on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_page_port(page: *const shunt_page) -> u32 {
    guard_or(0, || with_net!(Ok(borrow(page, "page")?.port.into())))
}

/// Stops serving. Blocks until the port is closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn shunt_page_release(page: *mut shunt_page) {
    #[cfg(feature = "net")]
    release_boxed(page);
}
