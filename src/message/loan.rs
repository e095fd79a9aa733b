//! A message on loan to a callback.
//!
//! The callback has the payload's address from its first line to its last, and may pass the message on in between. So
//! the loan keeps the payload alive at that address, and a shared message stays with it to be passed on again.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr::NonNull;

use super::Envelope;
use crate::sys::blocks;

pub struct Loan<'a> {
    lent: &'a mut Envelope,
    /// Most callbacks only read. For them a loan costs two stores and one test, as `settle` does the dropping.
    state: ManuallyDrop<State>,
}

enum State {
    /// The lender's envelope is all there is.
    Plain,
    /// A mutable message has gone, and this holds its payload.
    Gone { _hold: Envelope },
    /// Sharing may move a payload, which must not overwrite the bytes in the lender's envelope. So it moves here.
    Shared { message: Envelope, was_passed_on: bool },
}

impl<'a> Loan<'a> {
    #[inline(always)]
    pub fn new(lent: &'a mut Envelope) -> Loan<'a> {
        Loan { lent, state: ManuallyDrop::new(State::Plain) }
    }

    /// The message, which is empty once a mutable one has been passed on.
    #[inline]
    pub fn message(&mut self) -> &mut Envelope {
        match &mut *self.state {
            State::Shared { message, .. } => message,
            State::Plain | State::Gone { .. } => self.lent,
        }
    }

    pub fn share(&mut self) {
        if !self.message().is_shared() {
            self.pass_on(Envelope::share);
        }
    }

    /// Offers the message to `taker`, which may take it, share it or leave it.
    #[inline]
    pub fn pass_on<R>(&mut self, taker: impl FnOnce(&mut Envelope) -> R) -> R {
        if self.lent.is_shared() {
            *self.state = State::Shared { message: self.lent.take(), was_passed_on: false };
        }
        if let State::Shared { message, was_passed_on } = &mut *self.state {
            let mut copy = message.duplicate();
            let result = taker(&mut copy);
            *was_passed_on |= copy.is_empty();
            return result;
        }
        if !self.lent.has_outside_parts() {
            // Taking leaves the bytes where they are, and there is nothing else to keep.
            return taker(self.lent);
        }
        let mut offered = self.lent.take();
        let hold = offered.hold_payload();
        let result = taker(&mut offered);
        if offered.is_empty() {
            *self.state = State::Gone { _hold: hold };
        } else if offered.is_shared() {
            *self.state = State::Shared { message: offered, was_passed_on: false };
        } else {
            offered.end_hold(hold);
            *self.lent = offered;
        }
        result
    }

    #[cold]
    #[inline(never)]
    fn settle(&mut self) {
        if let State::Shared { message, was_passed_on: false } = std::mem::replace(&mut *self.state, State::Plain) {
            *self.lent = message;
        }
    }
}

/// The lender finds its envelope empty if the message was passed on, and otherwise full.
impl Drop for Loan<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(*self.state, State::Plain) {
            self.settle();
        }
    }
}

/// A loan that outlasts the call that made it, and owns its message.
pub struct KeptLoan {
    block: NonNull<(Envelope, MaybeUninit<Loan<'static>>)>,
    payload: *const u8,
}

// SAFETY: it owns an envelope, which is Send, and the loan refers only to that.
unsafe impl Send for KeptLoan {}
// SAFETY: `&KeptLoan` gives out only addresses.
unsafe impl Sync for KeptLoan {}

impl KeptLoan {
    pub fn new(message: Envelope) -> KeptLoan {
        let block = blocks::boxed((message, MaybeUninit::uninit()));
        // SAFETY: the block is fresh. It stays where it is until the loan has been dropped, and from here on only the
        // loan refers to the envelope.
        unsafe {
            let message = &mut (*block.as_ptr()).0;
            let payload = message.payload();
            (*block.as_ptr()).1.write(Loan::new(message));
            KeptLoan { block, payload }
        }
    }

    /// Both addresses last as long as this does.
    pub fn parts(&self) -> (*const u8, *mut Loan<'static>) {
        // SAFETY: the block is alive.
        (self.payload, unsafe { &raw mut (*self.block.as_ptr()).1 }.cast())
    }
}

impl Drop for KeptLoan {
    fn drop(&mut self) {
        // SAFETY: `new` has made the loan, which goes before the envelope that it refers to.
        unsafe {
            (*self.block.as_ptr()).1.assume_init_drop();
            blocks::destroy(self.block);
        }
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use std::cell::Cell;
    use std::ffi::c_void;

    use super::*;
    use crate::message::{Type, TypeSpec};

    const VALUE: u64 = 0x5eed_5eed_5eed_5eed;

    thread_local! {
        static DESTROYED: Cell<u32> = const { Cell::new(0) };
    }

    extern "C" fn destroy(_payload: *mut c_void) {
        DESTROYED.set(DESTROYED.get() + 1);
    }

    /// The model: a payload is destroyed once, after the loan and every receiver, unless one of those moved it out.
    #[test]
    fn a_payload_outlives_its_loan_whatever_is_done_with_the_message() {
        let types = [(8, true), (8, false), (64, true), (64, false)].map(|(size, relocatable)| {
            let spec =
                TypeSpec { name: c"loan", size, align: 8, destructor: Some(destroy), relocatable, private: true };
            Type::register(spec).unwrap()
        });
        for seed in 0..4000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut message, mut received) = (Envelope::default(), Vec::<Envelope>::new());
            // SAFETY: the array is as large as the largest of the types, whose destructor reads nothing.
            unsafe { message.fill(types[random.usize(..4)], [VALUE; 8].as_ptr().cast()).unwrap() };
            DESTROYED.set(0);
            let (mut is_shared, mut was_passed_on, mut was_moved_out) = (false, false, false);
            let mut loan = Loan::new(&mut message);
            let payload = loan.message().payload().cast::<u64>();
            for _ in 0..random.usize(..8) {
                let is_empty = was_passed_on && !is_shared;
                assert_eq!(loan.message().is_empty(), is_empty, "seed {seed}");
                match random.u8(..5) {
                    0 => received.clear(),
                    1 if !received.is_empty() => {
                        // SAFETY: the array is as large as the largest of the types.
                        was_moved_out |= unsafe { received[0].move_payload_to([0u64; 8].as_mut_ptr().cast()) };
                        received.remove(0);
                    }
                    _ if is_empty => {}
                    2 => loan.pass_on(|_refused| ()),
                    3 => {
                        loan.share();
                        is_shared = true;
                    }
                    _ => {
                        received.push(loan.pass_on(Envelope::take));
                        was_passed_on = true;
                    }
                }
                // SAFETY: that the payload is still there is the promise under test.
                assert_eq!((unsafe { payload.read() }, DESTROYED.get()), (VALUE, 0), "seed {seed}");
            }
            drop(loan);
            assert_eq!((message.is_empty(), message.is_shared()), (was_passed_on, is_shared && !was_passed_on));
            drop((message, received));
            assert_eq!(DESTROYED.get(), u32::from(!was_moved_out), "seed {seed}");
        }
    }
}
