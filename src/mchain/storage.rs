//! Where a chain's messages lie, and how storing and taking go with moving the cursors.
//!
//! Invariants:
//! - A writer reserves and then stores. A ring's reader claims, then takes and finishes; a channel's takes and then
//!   releases.
//! - Between the two steps a thread runs no user code, and waits at most for another's second step. So whoever finds
//!   the storage behind the cursors need only try again.

use crossbeam_channel::{Receiver, Sender};

use super::cursors::{Cursors, Exit, Reservation};
use super::ring::{Label, Ring};
use crate::error::{Result, Status};
use crate::message::Envelope;

/// How many messages ahead a writer fetches a ring's slot from the readers' cache.
const LOOK_AHEAD: u64 = 6;

pub enum Storage {
    Ring(Ring),
    Channel(Sender<Envelope>, Receiver<Envelope>),
}

impl Storage {
    pub fn on_demand() -> Storage {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Storage::Channel(sender, receiver)
    }

    pub fn preallocated(capacity: Option<usize>) -> Result<Storage> {
        let capacity = capacity.ok_or_else(|| Status::Invalid.because("a preallocated mchain needs a limit"))?;
        let no_memory = || Status::NoResources.because(format_args!("no memory to preallocate {capacity} messages"));
        Ring::new(capacity).map(Storage::Ring).ok_or_else(no_memory)
    }

    /// Has `fill` put each message into an empty envelope.
    #[inline(always)]
    pub fn put(&self, cursors: &Cursors, reservation: Reservation, mut fill: impl FnMut(&mut Envelope)) {
        let positions = reservation.positions();
        match self {
            Storage::Ring(ring) => {
                reservation.ahead(LOOK_AHEAD).for_each(|position| ring.prepare_to_put(position));
                cursors.make_sure_copied(positions.end.saturating_sub(ring.lap()));
                // SAFETY: the reservation is used up here.
                positions.for_each(|position| unsafe { ring.put(position, &mut fill) });
            }
            Storage::Channel(sender, _) => positions.for_each(|_| {
                let mut message = Envelope::default();
                fill(&mut message);
                assert!(sender.send(message).is_ok(), "a chain keeps its own receiver");
            }),
        }
    }

    /// Moves the next message into the empty `out`. `exit_for` may also be asked about messages that others then get;
    /// its last answer counts.
    #[inline(always)]
    pub fn take(&self, cursors: &Cursors, out: &mut Envelope, mut exit_for: impl FnMut(Label) -> Exit) -> Option<Exit> {
        match self {
            Storage::Ring(ring) => {
                let mut exit = Exit::Handled;
                let (first, _) = cursors.claim(|head| {
                    exit = exit_for(ring.peek(head)?);
                    Some((1, exit))
                })?;
                // SAFETY: it has been seen and claimed.
                unsafe { ring.take(first, out) };
                cursors.finish(first + 1);
                Some(exit)
            }
            Storage::Channel(_, receiver) => {
                *out = receiver.try_recv().ok()?;
                Some(exit_for(Label::of(out))).inspect(|&exit| cursors.release(1, exit))
            }
        }
    }

    /// Counts up to `most` messages as handled while they `fit`, and has `consume` empty each. Returns how many. One
    /// that ends the run is set aside into the empty `odd`.
    #[inline(always)]
    pub fn take_run(
        &self,
        cursors: &Cursors,
        most: u64,
        fits: impl Fn(Label) -> bool,
        mut consume: impl FnMut(&mut Envelope),
        odd: &mut Envelope,
    ) -> u64 {
        match self {
            Storage::Ring(ring) => {
                let mut meets_odd = false;
                let run = cursors.claim(|head| {
                    let labels = (head..).take(most as usize).map_while(|position| ring.peek(position));
                    let count = labels.map(&fits).inspect(|fit| meets_odd = !fit).take_while(|&fit| fit).count();
                    (count != 0).then_some((count as u64, Exit::Handled))
                });
                let (first, count) = run.unwrap_or_default();
                for position in first..first + count {
                    // SAFETY: they have been seen and claimed.
                    unsafe { ring.take(position, odd) };
                    consume(odd);
                }
                if count != 0 {
                    cursors.finish(first + count);
                }
                if meets_odd && count < most {
                    self.take(cursors, odd, |_| Exit::SetAside);
                }
                count
            }
            Storage::Channel(_, receiver) => {
                let mut count = 0;
                while count < most && receiver.try_recv().map(|next| *odd = next).is_ok() && fits(Label::of(odd)) {
                    consume(odd);
                    count += 1;
                }
                if count != 0 {
                    cursors.release(count, Exit::Handled);
                }
                if !odd.is_empty() {
                    cursors.release(1, Exit::SetAside);
                }
                count
            }
        }
    }
}
