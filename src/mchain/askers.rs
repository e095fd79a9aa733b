//! The requests that wait in a chain. It keeps its content when its environment ends, but nobody need ever read that, so
//! their askers are told then.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use crate::error::Status;
use crate::message::{Envelope, Request};
use crate::sync::Mutex;
use crate::sync::context::address_of;

/// Each request by its address, and how many of its envelopes are in the chain.
#[derive(Default)]
pub struct Askers(Mutex<BTreeMap<usize, (Weak<Request>, usize)>>);

impl Askers {
    /// Before the message is stored, so that whoever closes the chain afterwards finds it here.
    #[inline(always)]
    pub fn enter(&self, message: &Envelope) {
        if let Some(request) = message.request() {
            self.count(request, 1);
        }
    }

    /// The message has been taken, or was not stored after all.
    #[inline(always)]
    pub fn leave(&self, message: &Envelope) {
        if let Some(request) = message.request() {
            self.count(request, -1);
        }
    }

    #[inline(never)]
    fn count(&self, request: &Arc<Request>, change: isize) {
        let (mut all, key) = (self.0.lock(), address_of(&**request));
        let (_, count) = all.entry(key).or_insert_with(|| (Arc::downgrade(request), 0));
        *count = count.saturating_add_signed(change);
        if *count == 0 {
            all.remove(&key);
        }
    }

    pub fn fail_all(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        for request in all.into_values().filter_map(|(request, _)| request.upgrade()) {
            request.fail(Status::Closed.because("the environment has ended with the request still in an mchain"));
        }
    }
}
