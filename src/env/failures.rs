//! The failures that make an environment end in an error, unless a watcher hears of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::sync::Mutex;

/// Only the first unheard failure is reported. So none is kept behind one that nobody can hear any more.
#[derive(Default)]
pub(super) struct Failures(Mutex<Unheard>);

#[derive(Default)]
struct Unheard {
    /// In the order in which they happened.
    texts: BTreeMap<u64, Arc<str>>,
    count: u64,
    /// The last of `texts` can no longer be heard.
    is_final: bool,
}

/// Why a coop failed. It is shared by the coop and by what tells its watchers.
pub struct Failure {
    pub text: Arc<str>,
    /// `None` if it does not count against the environment, as when a restart makes it good.
    record: Option<(Arc<Failures>, u64)>,
}

impl Failures {
    /// The failure counts for good once the result is dropped unheard.
    pub fn record(self: &Arc<Self>, text: &str) -> Failure {
        let (text, mut unheard) = (Arc::<str>::from(text), self.0.lock());
        unheard.count += 1;
        let number = unheard.count;
        if !unheard.is_final {
            unheard.texts.insert(number, text.clone());
        }
        Failure { text, record: Some((self.clone(), number)) }
    }

    pub fn first_unheard(&self) -> Option<Arc<str>> {
        self.0.lock().texts.values().next().cloned()
    }
}

impl Failure {
    pub(super) fn unrecorded(text: &str) -> Failure {
        Failure { text: text.into(), record: None }
    }

    pub(super) fn is_recorded(&self) -> bool {
        self.record.is_some()
    }

    pub fn mark_heard(&self) {
        if let Some((failures, number)) = &self.record {
            failures.0.lock().texts.remove(number);
        }
    }
}

impl Drop for Failure {
    fn drop(&mut self) {
        let Some((failures, number)) = &self.record else { return };
        let mut unheard = failures.0.lock();
        if unheard.texts.contains_key(number) {
            unheard.texts.split_off(&(number + 1));
            unheard.is_final = true;
        }
    }
}

#[cfg(all(test, not(feature = "loom")))]
mod tests {
    use super::*;

    /// The reference keeps every failure, and whether it was heard.
    #[test]
    fn reports_the_first_that_nobody_has_heard() {
        for seed in 0..500 {
            let (mut random, failures) = (fastrand::Rng::with_seed(seed), Arc::<Failures>::default());
            let (mut open, mut was_heard) = (Vec::<(usize, Failure)>::new(), Vec::new());
            for _ in 0..30 {
                if open.is_empty() || random.bool() {
                    open.push((was_heard.len(), failures.record(&was_heard.len().to_string())));
                    was_heard.push(false);
                } else {
                    let (index, failure) = open.swap_remove(random.usize(..open.len()));
                    if random.u8(..8) != 0 {
                        failure.mark_heard();
                        was_heard[index] = true;
                    }
                }
                let expected = was_heard.iter().position(|heard| !heard).map(|index| index.to_string());
                assert_eq!(failures.first_unheard().as_deref(), expected.as_deref(), "seed {seed}");
            }
        }
    }
}
