//! Waiting for the next message of an mchain. The task competes for it as an agent does that the mchain feeds.

use std::sync::Arc;

use crate::agent::{Agent, Exclusive, Outcome, Poll, Purpose, Source, Tap, WaitKind, Waiter, back_up};
use crate::error::{Error, Status};
use crate::mbox::{MboxImpl, Offer, SourceId, Subscriber};
use crate::mchain::Chain;
use crate::message::Envelope;
use crate::metrics::Reason;
use crate::sync::Wake;

pub struct Receive {
    tap: Tap,
    has_listened: bool,
    _membership: Arc<dyn Send + Sync>,
}

impl Receive {
    pub fn new(access: &Exclusive, chain: Arc<Chain>) -> Receive {
        let membership = access.join_mchain(chain.id, || {
            let reader = Arc::new(Reader(access.mailbox().retain()));
            chain.feeds.add(reader.clone(), None);
            Arc::new(Membership { chain: chain.clone(), reader })
        });
        Receive { tap: Tap::new(access.mailbox(), &chain), has_listened: false, _membership: membership }
    }
}

impl Source for Receive {
    fn purpose(&self) -> Purpose {
        Purpose { other: self.tap.chain.header.address(), ..Purpose::of(WaitKind::Mchain) }
    }

    fn poll(&mut self, waiter: &Arc<Waiter>) -> Poll {
        let (tap, chain, mut message) = (&self.tap, &self.tap.chain, Envelope::default());
        loop {
            if self.has_listened {
                tap.stop_listening();
            }
            let was_closed = chain.is_closed();
            if tap.has_message() && chain.try_pull(&mut message) {
                chain.feeds.pulled.add_one(false);
                chain.count_handled_by_agent();
                chain.header.on_read(&message);
                return Poll::Ready(Outcome { result: Ok(()), message });
            }
            if was_closed && chain.is_empty() {
                let name = chain.header.subject();
                return Poll::Ready(Status::Closed.because(format_args!("{name} is closed and empty")).into());
            }
            self.has_listened = true;
            tap.listen(Arc::new(Listener { waiter: waiter.clone(), chain: chain.clone() }));
            let is_over = chain.is_closed() && chain.is_empty();
            if !is_over && !tap.has_message() {
                return Poll::Pending;
            }
        }
    }

    fn time_out(&mut self, _: &Arc<Waiter>) -> Poll {
        let name = self.tap.chain.header.subject();
        let error: Error = Status::Timeout.because(format_args!("no message came from {name} in time"));
        Poll::Ready(error.into())
    }
}

impl Drop for Receive {
    fn drop(&mut self) {
        if self.has_listened {
            self.tap.stop_listening();
            self.tap.pass_wake_on();
        }
    }
}

struct Listener {
    waiter: Arc<Waiter>,
    chain: Arc<Chain>,
}

impl Wake for Listener {
    fn wake(&self) {
        self.waiter.notify();
        back_up(&self.chain);
    }
}

/// Counts a task among those whom the mchain feeds, so that a stop of the environment drains that.
struct Membership {
    chain: Arc<Chain>,
    reader: Arc<Reader>,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.chain.feeds.remove(&*self.reader);
    }
}

/// It subscribes to no type, so no other reader passes it a message.
struct Reader(Arc<Agent>);

impl Subscriber for Reader {
    fn offer(&self, _: SourceId, _: &mut Envelope) -> Offer {
        Offer::Closed
    }

    fn drop_as_closed(&self, message: &mut Envelope) {
        self.0.header.drop_message(message, Reason::Closed);
    }

    fn needs_this_thread(&self) -> bool {
        MboxImpl::needs_this_thread(&*self.0)
    }
}
