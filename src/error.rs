//! Statuses, and errors that name their cause.

#![forbid(unsafe_code)]

use std::ffi::CStr;
use std::fmt;

/// Why a call did not succeed. The numbers are part of the ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Status {
    Full = 1,
    Empty,
    Timeout,
    Closed,
    Invalid,
    TooLarge,
    NoResources,
    WouldDeadlock,
    Interrupted,
    Failed,
    WrongContext,
    Exists,
    NoReply,
    Forked,
    Panic,
    Unsupported,
    Network,
}

impl Status {
    const TEXTS: [(Status, &'static CStr); 17] = [
        (Status::Full, c"the destination is full"),
        (Status::Empty, c"no message is ready"),
        (Status::Timeout, c"the time ran out"),
        (Status::Closed, c"closed or stopped"),
        (Status::Invalid, c"invalid argument"),
        (Status::TooLarge, c"past a stated limit"),
        (Status::NoResources, c"the system refused a resource"),
        (Status::WouldDeadlock, c"the wait would deadlock"),
        (Status::Interrupted, c"interrupted by a stop"),
        (Status::Failed, c"a callback failed"),
        (Status::WrongContext, c"not allowed from here or at this time"),
        (Status::Exists, c"it exists already"),
        (Status::NoReply, c"the request was destroyed without a reply"),
        (Status::Forked, c"the handle was made before fork()"),
        (Status::Panic, c"internal error"),
        (Status::Unsupported, c"left out of this build"),
        (Status::Network, c"the network or the other side failed"),
    ];

    pub fn from_code(code: i32) -> Option<Status> {
        Self::TEXTS.iter().map(|entry| entry.0).find(|status| *status as i32 == code)
    }

    pub fn text(self) -> &'static CStr {
        Self::TEXTS[self as usize - 1].1
    }

    /// An error with this status and its own words. The routine statuses use `into()`, which allocates nothing.
    #[cold]
    pub fn because(self, cause: impl fmt::Display) -> Error {
        Error { status: self, cause: Some(Box::new(cause.to_string())) }
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub status: Status,
    #[allow(clippy::box_collection, reason = "a thin pointer lets Result<()> return in registers")]
    cause: Option<Box<String>>,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

impl Error {
    /// Gives an error that has only its status's text words of its own.
    pub fn or_because(self, cause: impl FnOnce(&str) -> String) -> Error {
        if self.cause.is_some() { self } else { self.status.because(cause(self.text())) }
    }

    /// Says which callback has failed with this.
    #[cold]
    pub fn within(self, callback: impl fmt::Display) -> Error {
        self.status.because(format_args!("{callback}: {self}"))
    }

    pub fn text(&self) -> &str {
        self.cause.as_deref().map_or_else(|| self.status.text().to_str().unwrap_or_default(), String::as_str)
    }
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Error { status, cause: None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.text())
    }
}

/// Refuses a `value` above `max`.
pub fn at_most(what: &str, value: usize, max: usize) -> Result {
    if value > max {
        Err(Status::TooLarge.because(format_args!("{what} is {value}; the limit is {max}")))
    } else {
        Ok(())
    }
}
