//! Runs the real code of the concurrent modules under loom, which tries their interleavings and the stale values that
//! their orderings allow. A lost wake-up shows as a deadlock, and a missing ordering as a race on a [`Plain`].

#![forbid(unsafe_code)]

mod lifo_slot;
pub mod mailbox;
mod mchain;
mod task;
mod timer;
mod topic;
mod waiting;

use std::sync::{Arc, LazyLock};

use crate::message::{Envelope, Type, ValueType};
pub use crate::sync::loom::Plain;
use crate::sync::loom::{self as model_checker, SeqCstModel};

/// Tries every schedule in which running threads are interrupted at most `preemptions` times.
pub fn check(preemptions: usize, model: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(preemptions);
    builder.max_branches = 10_000;
    for reading in [SeqCstModel::FencedWrites, SeqCstModel::FreshLoads] {
        builder.check(move || {
            model_checker::begin(reading);
            // Loom gives its first thread too small a stack.
            spawn(&(), move |()| model())();
        });
    }
}

/// Returns a function that joins the thread.
#[must_use]
pub fn spawn<S: Clone + Send + 'static, R: Send + 'static>(
    shared: &S,
    body: impl FnOnce(S) -> R + Send + 'static,
) -> Box<dyn FnOnce() -> R> {
    let shared = shared.clone();
    let thread = loom::thread::Builder::new().stack_size(1 << 16).spawn(move || body(shared)).unwrap();
    Box::new(move || thread.join().unwrap())
}

/// A payload that its sender has written, so that only a receiver that is ordered after the send may read it.
pub type Letter = Arc<Plain<u32>>;

pub fn letter(number: u32) -> Letter {
    let letter = Letter::default();
    letter.edit(|value| *value = number);
    letter
}

static LETTERS: [ValueType<Letter>; 2] = [ValueType::new(c"order"), ValueType::new(c"query")];
pub static ORDER: LazyLock<&Type> = LazyLock::new(|| LETTERS[0].ty());
pub static QUERY: LazyLock<&Type> = LazyLock::new(|| LETTERS[1].ty());

fn seal(ty: &'static Type, letter: Letter) -> Envelope {
    LETTERS[usize::from(ty == *QUERY)].wrap(letter)
}

pub fn open(message: &Envelope) -> u32 {
    LETTERS.iter().find_map(|letters| letters.get(message)).unwrap().get()
}
