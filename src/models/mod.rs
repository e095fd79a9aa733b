//! Runs the real code of the concurrent modules under loom, which tries their interleavings and the stale values that
//! their orderings allow. A lost wake-up shows as a deadlock, and a missing ordering as a race on a [`Plain`].

mod lifo_slot;
mod mailbox;
mod mchain;
mod timer;
mod waiting;

use std::ffi::{CStr, c_void};
use std::mem::ManuallyDrop;
use std::sync::{Arc, LazyLock};

use crate::message::{Envelope, Type, TypeSpec};
use crate::sync::loom::{self as model_checker, SeqCstModel};

/// Tries every schedule in which running threads are interrupted at most `preemptions` times.
pub fn check(preemptions: usize, model: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    for reading in [SeqCstModel::FencedWrites, SeqCstModel::FreshLoads] {
        builder.check(move || {
            model_checker::begin(reading);
            model();
        });
    }
}

/// Returns a function that joins the thread.
#[must_use]
pub fn spawn<S: Clone + 'static, R: 'static>(
    shared: &S,
    body: impl FnOnce(S) -> R + 'static,
) -> Box<dyn FnOnce() -> R> {
    let shared = shared.clone();
    let thread = loom::thread::spawn(move || body(shared));
    Box::new(move || thread.join().unwrap())
}

/// Memory with no synchronisation of its own.
#[derive(Default)]
pub struct Plain<T>(loom::cell::UnsafeCell<T>);

// SAFETY: loom fails the model before an access that races.
unsafe impl<T: Send> Sync for Plain<T> {}

impl<T: Clone> Plain<T> {
    pub fn get(&self) -> T {
        // SAFETY: as above.
        self.0.with(|value| unsafe { (*value).clone() })
    }

    pub fn edit(&self, change: impl FnOnce(&mut T)) {
        // SAFETY: as above.
        self.0.with_mut(|value| change(unsafe { &mut *value }));
    }
}

/// A payload that its sender has written, so that only a receiver that is ordered after the send may read it.
pub type Letter = Arc<Plain<u32>>;

pub fn letter(number: u32) -> Letter {
    let letter = Letter::default();
    letter.edit(|value| *value = number);
    letter
}

fn letter_type(name: &CStr) -> &'static Type {
    unsafe extern "C" fn destroy(payload: *mut c_void) {
        // SAFETY: the payload is a letter.
        unsafe { payload.cast::<Letter>().drop_in_place() };
    }
    let (size, align) = (size_of::<Letter>(), align_of::<Letter>());
    Type::register(TypeSpec { name, size, align, destructor: Some(destroy), relocatable: true, private: true }).unwrap()
}

static ORDER: LazyLock<&Type> = LazyLock::new(|| letter_type(c"order"));
static QUERY: LazyLock<&Type> = LazyLock::new(|| letter_type(c"query"));

fn seal(ty: &'static Type, letter: Letter) -> Envelope {
    let (mut message, letter) = (Envelope::default(), ManuallyDrop::new(letter));
    // SAFETY: the type is a letter's, and the message takes this one over.
    unsafe { message.fill(ty, (&raw const letter).cast()) }.unwrap();
    message
}

fn open(message: &Envelope) -> u32 {
    // SAFETY: every message here is a letter.
    unsafe { &*message.payload().cast::<Letter>() }.get()
}
