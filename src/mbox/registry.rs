//! The topics and mchains of an environment, so that names can be looked up and all can be closed at the end.
//!
//! Invariant: an mbox takes itself out when it is destroyed, so none is dropped under the lock.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::{Mbox, MboxImpl};
use crate::error::{Result, Status};
use crate::sync::Mutex;

#[derive(Default)]
struct Lists {
    /// In the order of their creation.
    all: BTreeMap<u64, Weak<dyn MboxImpl>>,
    named: HashMap<CString, (u64, Weak<dyn MboxImpl>)>,
    keys_given: u64,
    is_closed: bool,
}

#[derive(Default)]
pub struct Registry(Arc<Mutex<Lists>>);

/// An mbox's place in the registry, which the mbox keeps.
pub struct Registration {
    lists: Arc<Mutex<Lists>>,
    key: u64,
    name: Option<CString>,
}

impl Registry {
    /// Adds the mbox that `make` returns, unless a live one has the name and that is not empty. `make` runs under the
    /// lock, so it must drop no mbox and run no user code.
    pub fn find_or_add(&self, name: &CStr, make: impl FnOnce() -> Mbox) -> Result<Mbox> {
        let mut lists = self.0.lock();
        if lists.is_closed {
            return Err(Status::Closed.because("the environment has ended"));
        }
        if let Some(known) = lists.named.get(name).and_then(|(_, mbox)| mbox.upgrade()) {
            return Ok(known);
        }
        lists.keys_given += 1;
        let (mbox, key, name) = (make(), lists.keys_given, (!name.is_empty()).then(|| name.to_owned()));
        lists.all.insert(key, Arc::downgrade(&mbox));
        if let Some(name) = &name {
            lists.named.insert(name.clone(), (key, Arc::downgrade(&mbox)));
        }
        if let Some(place) = mbox.registration() {
            place.get_or_init(|| Registration { lists: self.0.clone(), key, name });
        }
        Ok(mbox)
    }

    pub fn live(&self) -> Vec<Mbox> {
        self.0.lock().all.values().filter_map(Weak::upgrade).collect()
    }

    pub fn shut_down(&self) {
        self.0.lock().is_closed = true;
        self.live().into_iter().for_each(|mbox| mbox.shut_down());
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut lists = self.lists.lock();
        lists.all.remove(&self.key);
        // A new mbox may have taken the name since the last handle was released.
        if let Some(name) = &self.name
            && lists.named.get(name).is_some_and(|(key, _)| *key == self.key)
        {
            lists.named.remove(name);
            let len = lists.named.len();
            if lists.named.capacity() / 4 > len {
                lists.named.shrink_to(2 * len);
            }
        }
    }
}

#[cfg(all(test, not(feature = "loom")))]
#[test]
fn a_released_mbox_leaves_nothing_behind() {
    use super::{Topic, TopicKind};

    let (env, registry) = (crate::metrics::EnvShared::new(true), Registry::default());
    let add = |name: &CStr| registry.find_or_add(name, || Topic::new(&env, name.into(), TopicKind::Broadcast)).unwrap();
    let name = |number: u32| CString::new(number.to_string()).unwrap();
    let all: Vec<_> = (0..1000).flat_map(|number| [add(&name(number)), add(c"")]).collect();
    assert!(Arc::ptr_eq(&add(c"0"), &all[0]) && registry.live().len() == 2000);
    drop(all);
    let lists = registry.0.lock();
    assert!(lists.all.is_empty() && lists.named.is_empty() && lists.named.capacity() < 16);
}
