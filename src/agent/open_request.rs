//! A request that has been sent, as the task that awaits its reply sees it.

use std::sync::{Arc, Weak};

use super::waiter::{Outcome, Poll, Purpose, Source, WaitKind, Waiter};
use crate::error::Status;
use crate::mbox::Mbox;
use crate::message::{Request, Type};
use crate::request;

/// Dropping it cancels the request.
pub struct OpenRequest {
    pub request: Weak<Request>,
    pub ty: Option<&'static Type>,
    pub to: Mbox,
    pub has_timeout: bool,
}

impl Source for OpenRequest {
    fn purpose(&self) -> Purpose {
        Purpose { ty: self.ty, ..Purpose::of(WaitKind::Reply) }
    }

    fn poll(&mut self, waiter: &Arc<Waiter>) -> Poll {
        let error = match waiter.take_outcome() {
            Poll::Ready(Outcome { result: Err(error), .. }) => error,
            poll => return poll,
        };
        let (asked, ty) = (self.to.header().subject(), self.ty.map(ToString::to_string).unwrap_or_default());
        if error.status == Status::Timeout {
            return Poll::Ready(Status::Timeout.because(format_args!("{asked} did not answer {ty} in time")).into());
        }
        Poll::Ready(error.or_because(|text| format!("{text} ({asked}, type {ty})")).into())
    }

    fn time_out(&mut self, waiter: &Arc<Waiter>) -> Poll {
        request::fail(&self.request, Status::Timeout.into());
        // If a reply has won the race, it is a few instructions away.
        self.poll(waiter)
    }

    /// With no timeout, two handlers that keep their turns may be asking each other.
    fn check_progress(&mut self, waiter: &Arc<Waiter>) -> Poll {
        let may_wait = self.has_timeout || !waiter.in_turn;
        if may_wait && request::is_attended(&self.request) { Poll::Pending } else { Poll::Void }
    }
}

impl Drop for OpenRequest {
    #[inline]
    fn drop(&mut self) {
        if self.request.strong_count() != 0 {
            request::cancel(&self.request);
        }
    }
}
