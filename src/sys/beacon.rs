//! A level-triggered descriptor for outside event loops.

use std::io::{Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use super::sync::Mutex;
use crate::error::{Result, Status};

/// Readable while a condition holds, provided that `update` follows every change of the condition.
pub struct Beacon {
    reader: UnixStream,
    writer: UnixStream,
    lit: Mutex<bool>,
}

impl Beacon {
    pub fn new() -> Result<Beacon> {
        let pair = UnixStream::pair().and_then(|pair| pair.0.set_nonblocking(true).map(|()| pair));
        let (reader, writer) =
            pair.map_err(|error| Status::NoResources.because(format_args!("no descriptor: {error}")))?;
        Ok(Beacon { reader, writer, lit: Mutex::new(false) })
    }

    pub fn descriptor(&self) -> RawFd {
        self.reader.as_raw_fd()
    }

    /// Reads the condition under a lock, so that the last of several racing updates sees the last change.
    pub fn update(&self, condition: impl FnOnce() -> bool) {
        let mut lit = self.lit.lock();
        match (*lit, condition()) {
            (false, true) => *lit = (&self.writer).write_all(&[1]).is_ok(),
            (true, false) => {
                // This fails only if the host has read the byte itself, which leaves the same state.
                let _ = (&self.reader).read(&mut [0]);
                *lit = false;
            }
            _ => {}
        }
    }
}
