//! How dumps and errors name an agent, a queue or a coop.

use std::ffi::CStr;
use std::fmt;

use super::MboxHeader;
use crate::sync::context::address_of;

#[derive(Clone)]
pub struct Subject {
    /// Such as "agent".
    pub kind: &'static str,
    /// The address of its C handle, which stands in for an empty name.
    pub id: usize,
    pub name: String,
}

impl Subject {
    pub fn new(kind: &'static str, id: usize, name: &CStr) -> Subject {
        Subject { kind, id, name: name.to_string_lossy().into() }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_empty() {
            write!(out, "{} {:#x}", self.kind, self.id)
        } else {
            write!(out, "{} {:?}", self.kind, self.name)
        }
    }
}

impl MboxHeader {
    pub fn subject(&self) -> Subject {
        Subject::new(self.this.upgrade().map_or("mbox", |mbox| mbox.kind()), address_of(self), self.name())
    }
}
