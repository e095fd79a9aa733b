//! What an mbox adds to its environment's timeline.

use std::ffi::CStr;
use std::sync::Arc;

use super::MboxHeader;
use crate::message::{Envelope, Type};
use crate::metrics::Reason;
use crate::metrics::timeline::{Event, Mark, NameNumber, Slice, Timeline};
use crate::sync::context::address_of;

impl MboxHeader {
    #[inline(always)]
    fn timeline_event(&self, timeline: &Arc<Timeline>, mark: Mark, ty: Option<&'static Type>, link: u64) -> Event {
        let name = timeline.name(&self.metrics().name_number, self.name());
        Event::new(mark, address_of(self), name, ty, link)
    }

    /// Stamps the message, so that its end can be linked to this.
    #[inline(always)]
    pub fn record_send(&self, message: &mut Envelope) {
        if let Some(timeline) = self.env.active_timeline() {
            message.set_stamp(timeline.record(self.timeline_event(timeline, Mark::Sent, message.ty(), 0)));
        }
    }

    /// For what becomes of a message, other than a handler.
    pub(super) fn record_end(&self, mark: Mark, reason: Reason, message: &Envelope) {
        if let Some(timeline) = self.env.active_timeline() {
            timeline.record(Event { reason, ..self.timeline_event(timeline, mark, message.ty(), message.stamp()) });
        }
    }

    #[inline]
    pub fn record_state(&self, known: &NameNumber, name: &CStr) {
        if let Some(timeline) = self.env.active_timeline() {
            timeline.record(self.timeline_event(timeline, Mark::StateChanged, None, timeline.name(known, name)));
        }
    }

    /// Keep the result for as long as the callback runs.
    #[inline(always)]
    pub fn begin_slice(&self, mark: Mark, message: Option<&Envelope>) -> Option<Slice<'_>> {
        let timeline = self.env.active_timeline()?;
        let (ty, stamp) = message.map_or((None, 0), |message| (message.ty(), message.stamp()));
        Some(timeline.begin(self.timeline_event(timeline, mark, ty, stamp)))
    }
}
