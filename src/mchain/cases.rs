//! A select's cases, and which of them it looks at. Every change costs the same however many there are.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use foldhash::HashMap;

use super::Chain;
use super::case::{Action, Case};
use super::ready::{Candidates, ReadySet};
use crate::mbox::SourceId;

/// Looking at this many chains is cheaper than being told by them. A larger select also keeps this many contested chains
/// as candidates. It waits for those directly, so selects that share a busy chain are woken one at a time, and in turn.
const FEW: usize = if cfg!(feature = "loom") { 1 } else { 8 };

#[derive(Default)]
pub struct Cases {
    /// In the order in which they were added. `None` where one was removed, or had only sends and has finished them.
    all: Vec<Option<Case>>,
    by_chain: HashMap<SourceId, usize>,
    /// The cases whose chains are closed, and the run that last found that.
    retired: BTreeMap<usize, u64>,
    runs: u64,
    pub candidates: Candidates,
    /// Made when the first case is registered.
    pub ready: Option<Arc<ReadySet>>,
}

impl Cases {
    pub fn iter(&self) -> impl Iterator<Item = &Case> {
        self.all.iter().flatten()
    }

    pub fn len(&self) -> usize {
        self.by_chain.len()
    }

    #[inline(always)]
    pub fn is_any_live(&self) -> bool {
        self.retired.len() < self.len()
    }

    #[inline(always)]
    pub fn after(&self, index: usize) -> usize {
        if index + 1 >= self.all.len() { 0 } else { index + 1 }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, index: usize) -> Option<&mut Case> {
        self.all.get_mut(index)?.as_mut()
    }

    /// Finds or adds a chain's case, to be changed, and says whether it is new. `None` if there is no memory.
    pub fn edit(&mut self, chain: Arc<Chain>) -> Option<(&mut Case, bool)> {
        self.all.try_reserve(1).ok()?;
        self.by_chain.try_reserve(1).ok()?;
        let index = *self.by_chain.entry(chain.id).or_insert(self.all.len());
        let is_new = index == self.all.len();
        if is_new {
            self.all.push(Some(Case::new(chain)));
        }
        self.retired.remove(&index);
        self.look_at(index);
        Some((&mut self[index], is_new))
    }

    fn look_at(&mut self, index: usize) {
        (self[index].is_retired, self[index].was_idle) = (false, false);
        self.candidates.insert(index);
    }

    /// Makes candidates of the cases that have been marked.
    #[inline(always)]
    pub fn collect_ready(&mut self) {
        if let Some(ready) = self.ready.as_ref().filter(|ready| ready.is_any_marked()) {
            ready.drain(|index| {
                if let Some(case) = self.all[index].as_mut().filter(|case| !case.is_retired) {
                    (case.was_idle, case.is_contested) = (false, true);
                    self.candidates.insert(index);
                }
            });
        }
    }

    /// A candidate had nothing to do.
    #[inline(always)]
    pub fn note_idle(&mut self, index: usize) {
        let count = if self[index].is_contested { self.candidates.len } else { self.len() };
        if std::mem::replace(&mut self[index].was_idle, true) && count > FEW {
            self.register(index);
        }
    }

    #[cold]
    fn register(&mut self, index: usize) {
        self.candidates.remove(index);
        let (ready, Some(case)) = (self.ready.get_or_insert_default(), &self.all[index]) else { return };
        for action in case.actions() {
            case.side(action).selectors.register(ready, index);
            if case.is_ready(action) {
                ready.mark(index);
            }
        }
    }

    fn unregister(&self, case: &Case) {
        if let Some(ready) = &self.ready {
            case.side(Action::Send).selectors.unregister(ready);
            case.side(Action::Receive).selectors.unregister(ready);
        }
    }

    /// Stops looking at a case that has retired, or removes one that has no work left.
    #[cold]
    pub fn put_away(&mut self, index: usize) {
        self.candidates.remove(index);
        if self[index].has_work() {
            self.retired.insert(index, self.runs);
        } else {
            self.take(index);
        }
    }

    pub fn remove(&mut self, chain: &Chain) -> Option<Case> {
        let index = *self.by_chain.get(&chain.id)?;
        self.candidates.remove(index);
        self.retired.remove(&index);
        self.take(index)
    }

    fn take(&mut self, index: usize) -> Option<Case> {
        let case = self.all[index].take()?;
        self.by_chain.remove(&case.chain.id);
        self.unregister(&case);
        Some(case)
    }

    /// Between runs: closes the gaps once they are the majority. Returns the new index of what was at `turn`.
    #[inline]
    pub fn compact(&mut self, turn: usize) -> usize {
        if self.all.len() <= 2 * self.len() + FEW {
            return turn;
        }
        let turn = self.all.iter().take(turn).flatten().count();
        self.iter().for_each(|case| self.unregister(case));
        (self.by_chain, self.retired, self.candidates, self.ready) = Default::default();
        for case in std::mem::take(&mut self.all).into_iter().flatten() {
            let index = self.all.len();
            self.by_chain.insert(case.chain.id, index);
            self.all.push(Some(case));
            self.look_at(index);
        }
        turn
    }

    /// Each run finds closed chains anew. If they are many, that waits until no other is left.
    #[inline(always)]
    pub fn begin_run(&mut self) {
        self.runs += 1;
        if !self.retired.is_empty() && (self.retired.len() <= FEW || !self.is_any_live()) {
            self.revive();
        }
    }

    /// Looks again at the chains that earlier runs found closed. Returns whether there are any.
    #[cold]
    pub fn revive(&mut self) -> bool {
        for (index, run) in std::mem::take(&mut self.retired) {
            if run == self.runs {
                self.retired.insert(index, run);
            } else {
                self.look_at(index);
            }
        }
        self.is_any_live()
    }
}

impl Index<usize> for Cases {
    type Output = Case;

    #[inline(always)]
    fn index(&self, index: usize) -> &Case {
        self.all[index].as_ref().expect("a removed case is no candidate")
    }
}

impl IndexMut<usize> for Cases {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut Case {
        self.all[index].as_mut().expect("a removed case is no candidate")
    }
}

impl Drop for Cases {
    fn drop(&mut self) {
        self.iter().for_each(|case| self.unregister(case));
    }
}
