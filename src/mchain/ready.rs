//! Lets a select with many cases look only at the chains where something has happened.
//!
//! Invariants:
//! - A case with work is a candidate, or is registered with its chain, or is marked in its select's ready set.
//! - A store, a take or a close moves a cursor and then looks for selectors; a select registers and then looks at the
//!   cursors. All four are SeqCst, so one of the two sees the other.
//! - Selectors count as registered until they have been marked. So once a send has returned, even one that found none,
//!   every select will look at its chain.

use std::iter::successors;
use std::sync::Arc;

use foldhash::HashMap;

use crate::sync::context::address_of;
use crate::sync::{AtomicBool, Event, Mutex, SeqCst};

const BITS: usize = u64::BITS as usize;

/// A case's ready set and index.
type Selector = (Arc<ReadySet>, usize);

#[derive(Default)]
struct Registrations {
    /// Most chains have one select, which so needs no allocation.
    first: Option<Selector>,
    /// Under their sets' addresses.
    others: HashMap<usize, Selector>,
}

/// The selects that have stopped looking at one side of a chain. Each is told once.
#[derive(Default)]
pub struct Selectors {
    is_any_registered: AtomicBool,
    registrations: Mutex<Registrations>,
}

impl Selectors {
    pub fn register(&self, set: &Arc<ReadySet>, case: usize) {
        self.edit(|all| match &all.first {
            Some((first, _)) if !Arc::ptr_eq(first, set) => {
                drop(all.others.insert(address_of(&**set), (set.clone(), case)))
            }
            _ => all.first = Some((set.clone(), case)),
        });
    }

    pub fn unregister(&self, set: &ReadySet) {
        self.edit(|all| {
            all.first.take_if(|(first, _)| std::ptr::eq(&**first, set));
            all.others.remove(&address_of(set));
        });
    }

    #[inline(always)]
    pub fn notify(&self) {
        if self.is_any_registered.load(SeqCst) {
            self.edit(|all| {
                for (set, case) in all.first.take().into_iter().chain(all.others.drain().map(|(_, other)| other)) {
                    set.mark(case);
                }
            });
        }
    }

    #[inline(never)]
    fn edit(&self, change: impl FnOnce(&mut Registrations)) {
        let mut all = self.registrations.lock();
        change(&mut all);
        if all.others.is_empty() && all.others.capacity() != 0 {
            all.others = HashMap::default();
        }
        self.is_any_registered.store(all.first.is_some() || !all.others.is_empty(), SeqCst);
    }
}

/// The cases of one select whose chains have notified it.
#[derive(Default)]
pub struct ReadySet {
    marked: Mutex<Vec<usize>>,
    /// Changes under the lock. SeqCst: it is the condition of `event`.
    is_any_marked: AtomicBool,
    pub event: Event,
}

impl ReadySet {
    pub fn mark(&self, case: usize) {
        let mut marked = self.marked.lock();
        marked.push(case);
        self.is_any_marked.store(true, SeqCst);
        drop(marked);
        self.event.notify_one();
    }

    #[inline(always)]
    pub fn is_any_marked(&self) -> bool {
        self.is_any_marked.load(SeqCst)
    }

    pub fn drain(&self, each: impl FnMut(usize)) {
        let mut marked = self.marked.lock();
        self.is_any_marked.store(false, SeqCst);
        marked.drain(..).for_each(each);
    }
}

/// The cases that a select looks at, as a bit set in which finding the next is quick however few there are.
#[derive(Default)]
pub struct Candidates {
    words: Vec<u64>,
    /// A bit for each word that is not 0.
    summary: Vec<u64>,
    pub len: usize,
}

impl Candidates {
    pub fn insert(&mut self, case: usize) {
        let word = case / BITS;
        if word >= self.words.len() {
            self.words.resize(word + 1, 0);
            self.summary.resize(word / BITS + 1, 0);
        }
        self.len += usize::from(self.words[word] & bit(case) == 0);
        self.words[word] |= bit(case);
        self.summary[word / BITS] |= bit(word);
    }

    /// The case must have been inserted at some time.
    pub fn remove(&mut self, case: usize) {
        let word = case / BITS;
        self.len -= usize::from(self.words[word] & bit(case) != 0);
        self.words[word] &= !bit(case);
        if self.words[word] == 0 {
            self.summary[word / BITS] &= !bit(word);
        }
    }

    /// The first from `start` on.
    #[inline(always)]
    pub fn first_from(&self, start: usize) -> Option<usize> {
        if let Some(case) = first_in_word(&self.words, start) {
            return Some(case);
        }
        let next = start / BITS + 1;
        let word =
            (next / BITS..self.summary.len()).find_map(|at| first_in_word(&self.summary, next.max(at * BITS)))?;
        first_in_word(&self.words, word * BITS)
    }

    /// All of them, going round from `start`.
    pub fn round_from(&self, start: usize) -> impl Iterator<Item = usize> {
        let from = |start| successors(self.first_from(start), |case| self.first_from(case + 1));
        from(start).chain(from(0).take_while(move |&case| case < start))
    }
}

fn bit(index: usize) -> u64 {
    1 << (index % BITS)
}

/// The first set bit from `start` to the end of its word.
#[inline(always)]
fn first_in_word(words: &[u64], start: usize) -> Option<usize> {
    let rest = words.get(start / BITS)? >> (start % BITS);
    (rest != 0).then(|| start + rest.trailing_zeros() as usize)
}

#[cfg(all(test, not(feature = "loom")))]
#[test]
fn candidates_agree_with_an_ordered_set() {
    for seed in 0..30 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut candidates, mut model) = (Candidates::default(), std::collections::BTreeSet::new());
        let range = [10, 300, 20_000][seed as usize % 3];
        for _ in 0..300 {
            let (case, start) = (random.usize(..range), random.usize(..range + 100));
            match model.range(case..).next().copied() {
                Some(member) if random.bool() => (candidates.remove(member), model.remove(&member)),
                _ => (candidates.insert(case), model.insert(case)),
            };
            let expected = model.range(start..).chain(model.range(..start)).copied();
            assert!(candidates.round_from(start).eq(expected), "seed {seed}");
            assert_eq!(candidates.len, model.len(), "seed {seed}");
        }
    }
}
