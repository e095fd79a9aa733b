//! Ends loops of calls that nest on one thread, such as forwarding steps or hooks that cause their own events.
//!
//! A limit on the depth alone would let a loop that branches take 2^32 steps. So once paths keep being cut, a step that
//! has led to a cut is not taken again until the outermost one returns. Steps that lead to none are never refused,
//! however many there are.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;

use super::context::{MAX_HOPS, with_value};

/// Up to this many cuts may be separate messages that went astray, beside others that take the same steps and arrive.
const TOLERATED_CUTS: u64 = 32;

pub struct Nesting {
    depth: Cell<u32>,
    /// The refusals inside the outermost step.
    cuts: Cell<u64>,
    /// The steps that have led to one. It is empty outside all steps, so it needs no destructor.
    looping: RefCell<ManuallyDrop<BTreeSet<usize>>>,
}

impl Nesting {
    pub(super) const fn new() -> Nesting {
        Nesting { depth: Cell::new(0), cuts: Cell::new(0), looping: RefCell::new(ManuallyDrop::new(BTreeSet::new())) }
    }

    pub fn depth(&self) -> u32 {
        self.depth.get()
    }

    /// Runs `body` one level deeper, or returns `None` to end a loop. `step` is the address of what takes the step.
    #[inline]
    pub fn step<R>(&self, step: usize, body: impl FnOnce() -> R) -> Option<R> {
        let (depth, cuts) = (self.depth.get(), self.cuts.get());
        if depth >= MAX_HOPS || (cuts > TOLERATED_CUTS && depth != 0 && self.looping.borrow().contains(&step)) {
            self.cut();
            return None;
        }
        let result = with_value(&self.depth, depth + 1, body);
        if self.cuts.get() != cuts {
            self.note_looping(step);
        }
        Some(result)
    }

    /// Notes that the enclosing steps have led into a loop.
    pub fn cut(&self) {
        self.cuts.set(self.cuts.get() + 1);
    }

    /// Goes on with a path that was put off at that depth. Call `finish` after the last of them.
    pub fn resume<R>(&self, depth: u32, body: impl FnOnce() -> R) -> R {
        with_value(&self.depth, depth, body)
    }

    pub fn finish(&self) {
        if self.depth.get() == 0 && self.cuts.get() != 0 {
            self.take_loops();
        }
    }

    /// Starts a new path, which knows of no loop.
    #[inline]
    pub fn restart<R>(&self, body: impl FnOnce() -> R) -> R {
        let outer = (self.cuts.get() != 0).then(|| self.take_loops());
        let result = self.resume(0, body);
        if let Some((cuts, looping)) = outer {
            self.cuts.set(cuts);
            **self.looping.borrow_mut() = looping;
        }
        result
    }

    #[cold]
    fn note_looping(&self, step: usize) {
        if self.depth.get() == 0 {
            self.take_loops();
        } else {
            self.looping.borrow_mut().insert(step);
        }
    }

    #[cold]
    fn take_loops(&self) -> (u64, BTreeSet<usize>) {
        (self.cuts.take(), std::mem::take(&mut **self.looping.borrow_mut()))
    }
}
