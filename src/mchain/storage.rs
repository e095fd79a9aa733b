//! Where a chain's messages lie, and how storing and taking go with moving the cursors.
//!
//! Invariants:
//! - A writer reserves and then stores. A reader claims, then takes and finishes.
//! - Between the two steps a thread runs no user code, and waits at most for another's second step. So whoever finds
//!   the storage behind the cursors need only try again.

use super::channel::Channel;
use super::cursors::{Cursors, Exit, Reservation};
use super::ring::{Label, Ring};
use crate::error::{Result, Status};
use crate::message::Envelope;

/// How many messages ahead a writer fetches a ring's slot from the readers' cache.
const LOOK_AHEAD: u64 = 6;

pub enum Storage {
    Ring(Ring),
    Channel(Box<Channel>),
}

impl Storage {
    pub fn on_demand() -> Storage {
        Storage::Channel(Box::new(Channel::new()))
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
            Storage::Channel(channel) => {
                let is_first = cursors.seems_all_copied(&reservation);
                if is_first {
                    // SAFETY: the reservation is the caller's.
                    unsafe { channel.put_first(&mut fill) };
                }
                positions.skip(is_first.into()).for_each(|_| channel.put(&mut fill));
            }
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
            Storage::Channel(channel) => {
                let first = cursors.claim_reserved()?;
                // SAFETY: the claim is for a reserved message.
                unsafe { channel.take(out) };
                let exit = exit_for(Label::of(out));
                cursors.finish_run(first, 1, exit);
                Some(exit)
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
            Storage::Channel(channel) => {
                let Some(first) = (most != 0).then(|| cursors.claim_reserved()).flatten() else { return 0 };
                let mut count = 0;
                // SAFETY: the claim is for a reserved message, and is finished only below.
                unsafe {
                    channel.take(odd);
                    while fits(Label::of(odd)) {
                        consume(odd);
                        count += 1;
                        if count == most || !channel.try_take(odd) {
                            break;
                        }
                    }
                }
                let last = if odd.is_empty() { Exit::Handled } else { Exit::SetAside };
                cursors.finish_run(first, count + u64::from(last == Exit::SetAside), last);
                count
            }
        }
    }
}
