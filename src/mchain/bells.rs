//! Lets a select with many cases look only at the chains where something has happened.
//!
//! Invariants:
//! - A case is awake, or has a bell on its chain, or is marked on its select's board.
//! - A store or a close moves a cursor and then looks for bells; a select hangs a bell and then looks at the cursors.
//!   All four are SeqCst, so one of the two sees the other.
//! - Bells are counted until their boards are marked. So once a send has returned, even one that found no bell, every
//!   select will look at its chain.

use std::iter::successors;
use std::sync::Arc;

use super::waiting::Side;
use crate::sync::{AtomicU64, AtomicUsize, Mutex, SeqCst};

const BITS: usize = u64::BITS as usize;

/// The bells on one chain. Each rings once.
#[derive(Default)]
pub struct Bells {
    count: AtomicUsize,
    list: Mutex<Vec<(Arc<Board>, usize)>>,
}

impl Bells {
    pub fn hang(&self, board: &Arc<Board>, case: usize) {
        self.edit(|list| list.push((board.clone(), case)));
    }

    pub fn take_down(&self, board: &Arc<Board>) {
        self.edit(|list| list.retain(|(hung, _)| !Arc::ptr_eq(hung, board)));
    }

    #[inline(always)]
    pub fn ring(&self) {
        if self.count.load(SeqCst) != 0 {
            self.edit(|list| list.drain(..).for_each(|(board, case)| board.mark(case)));
        }
    }

    #[inline(never)]
    fn edit(&self, change: impl FnOnce(&mut Vec<(Arc<Board>, usize)>)) {
        let mut list = self.list.lock();
        change(&mut list);
        self.count.store(list.len(), SeqCst);
    }
}

/// Which of a select's bells have rung.
pub struct Board {
    marks: Box<[AtomicU64]>,
    /// A bit for each word of the marks, modulo 64. SeqCst: it is set after a mark and cleared before, and is the
    /// condition that `side` waits for.
    summary: AtomicU64,
    pub side: Side,
}

impl Board {
    pub fn new(cases: usize) -> Arc<Board> {
        let marks = (0..cases.div_ceil(BITS)).map(|_| AtomicU64::new(0)).collect();
        Arc::new(Board { marks, summary: AtomicU64::new(0), side: Side::default() })
    }

    fn mark(&self, case: usize) {
        self.marks[case / BITS].fetch_or(1 << (case % BITS), SeqCst);
        self.summary.fetch_or(1 << (case / BITS % BITS), SeqCst);
        self.side.wake();
    }

    #[inline(always)]
    pub fn is_marked(&self) -> bool {
        self.summary.load(SeqCst) != 0
    }

    /// Clears the marks, and wakes their cases.
    pub fn collect(&self, awake: &mut Awake) {
        let summary = Some(self.summary.swap(0, SeqCst)).filter(|&bits| bits != 0);
        for bits in successors(summary, |bits| Some(bits & (bits - 1)).filter(|&rest| rest != 0)) {
            for word in (bits.trailing_zeros() as usize..self.marks.len()).step_by(BITS) {
                awake.0[word] |= self.marks[word].swap(0, SeqCst);
            }
        }
    }
}

/// The cases that a select looks at.
#[derive(Default)]
pub struct Awake(Vec<u64>);

impl Awake {
    pub fn all(cases: usize) -> Awake {
        Awake((0..cases).step_by(BITS).map(|first| u64::MAX >> (first + BITS).saturating_sub(cases)).collect())
    }

    pub fn contains(&self, case: usize) -> bool {
        self.0[case / BITS] & 1 << (case % BITS) != 0
    }

    pub fn remove(&mut self, case: usize) {
        self.0[case / BITS] &= !(1 << (case % BITS));
    }

    /// The first from `start` on.
    #[inline(always)]
    pub fn first_from(&self, start: usize) -> Option<usize> {
        let rest = self.0.get(start / BITS)? >> (start % BITS);
        if rest != 0 {
            return Some(start + rest.trailing_zeros() as usize);
        }
        let word = (start / BITS + 1..self.0.len()).find(|&word| self.0[word] != 0)?;
        Some(word * BITS + self.0[word].trailing_zeros() as usize)
    }

    /// All of them, going round from `start`.
    pub fn round_from(&self, start: usize) -> impl Iterator<Item = usize> + Clone {
        let from = |start| successors(self.first_from(start), |case| self.first_from(case + 1));
        from(start).chain(from(0).take_while(move |&case| case < start))
    }
}
