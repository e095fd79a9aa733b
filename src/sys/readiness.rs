//! Whether descriptors are ready: one of ours for outside event loops, and the user's.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::error::{Result, Status};

/// Readable while a condition holds, provided that `update` follows every change of the condition, and the first call
/// of `descriptor`. Until that call it is nothing but a flag.
#[derive(Default)]
pub struct ReadinessFd(OnceLock<Open>);

struct Open {
    reader: OwnedFd,
    /// `None` where the reader serves as both ends.
    writer: Option<OwnedFd>,
    is_readable: Mutex<bool>,
}

#[cfg(target_os = "linux")]
fn open() -> std::io::Result<(OwnedFd, Option<OwnedFd>)> {
    use rustix::event::{EventfdFlags, eventfd};
    Ok((eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?, None))
}

#[cfg(not(target_os = "linux"))]
fn open() -> std::io::Result<(OwnedFd, Option<OwnedFd>)> {
    let (reader, writer) = std::os::unix::net::UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    Ok((reader.into(), Some(writer.into())))
}

impl ReadinessFd {
    pub fn descriptor(&self) -> Result<RawFd> {
        if let Some(open) = self.0.get() {
            return Ok(open.reader.as_raw_fd());
        }
        let (reader, writer) =
            open().map_err(|error| Status::NoResources.because(format_args!("no descriptor: {error}")))?;
        Ok(self.0.get_or_init(|| Open { reader, writer, is_readable: Mutex::new(false) }).reader.as_raw_fd())
    }

    /// Reads the condition under a lock, so that the last of several racing updates sees the last change.
    pub fn update(&self, condition: impl FnOnce() -> bool) {
        let Some(Open { reader, writer, is_readable }) = self.0.get() else { return };
        let mut is_readable = is_readable.lock().unwrap_or_else(PoisonError::into_inner);
        let mut count = 1_u64.to_ne_bytes();
        match (*is_readable, condition()) {
            (false, true) => *is_readable = rustix::io::write(writer.as_ref().unwrap_or(reader), &count).is_ok(),
            (true, false) => {
                // This fails only if the host has read the count itself, which leaves the same state.
                let _ = rustix::io::read(reader, &mut count);
                *is_readable = false;
            }
            _ => {}
        }
    }
}

/// Whether `fd` is ready now, has an error or has been hung up.
pub fn is_ready(fd: RawFd, for_reading: bool, for_writing: bool) -> bool {
    let events = if for_reading { libc::POLLIN } else { 0 } | if for_writing { libc::POLLOUT } else { 0 };
    let mut request = libc::pollfd { fd, events, revents: 0 };
    // SAFETY: the call writes only to the one request, and takes any number for a descriptor.
    unsafe { libc::poll(&mut request, 1, 0) == 1 && request.revents & libc::POLLNVAL == 0 }
}
