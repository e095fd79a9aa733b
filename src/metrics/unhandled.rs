//! The line on stderr for a type that its receiver has no handler for at all, which is almost always a mistake.

use foldhash::HashSet;

use crate::message::{AtomicType, Type};
use crate::sync::Mutex;

/// The types that have had their line.
#[derive(Default)]
pub struct Unhandled {
    /// Spares a flood of one type the lock.
    latest: AtomicType,
    all: Mutex<HashSet<&'static Type>>,
}

impl super::EnvShared {
    /// Call it for a dead letter with no handler. If there is no hook to hear of that, and `describe` names a receiver
    /// that never handles the type, the first of the type gets a line.
    #[cold]
    pub fn warn_of_unhandled(&self, ty: &'static Type, describe: impl FnOnce() -> Option<String>) {
        let Unhandled { latest, all } = &self.unhandled;
        if latest.load() == Some(ty) || self.dead_letter_hook.get().is_some() {
            return;
        }
        let Some(receiver) = describe() else { return };
        latest.store(Some(ty));
        if all.lock().insert(ty) {
            super::complain(format_args!(
                "dropped {ty}: {receiver}; more of this type are only counted, unless a dead-letter hook is set"
            ));
        }
    }
}
