//! A hash map that needs no allocation for one entry.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

pub struct SmallMap<K, V> {
    inline: Option<(K, V)>,
    /// Its order depends on no hash, so a seed replays in virtual time.
    others: Option<Box<IndexMap<K, V, RandomState>>>,
}

impl<K, V> Default for SmallMap<K, V> {
    fn default() -> Self {
        SmallMap { inline: None, others: None }
    }
}

impl<K: Eq + Hash, V> SmallMap<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        match &self.inline {
            Some((own, value)) if own == key => Some(value),
            _ => self.others.as_ref()?.get(key),
        }
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        match &mut self.inline {
            Some((own, value)) if own == key => Some(value),
            _ => self.others.as_mut()?.get_mut(key),
        }
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if let Some(known) = self.get_mut(&key) {
            return Some(std::mem::replace(known, value));
        }
        if self.inline.is_some() {
            return self.others.get_or_insert_default().insert(key, value);
        }
        self.inline = Some((key, value));
        None
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        match self.inline.take_if(|(own, _)| own == key) {
            Some((_, value)) => Some(value),
            None => self.others.as_mut()?.swap_remove(key),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.inline.iter().map(|(key, value)| (key, value)).chain(self.others.iter().flat_map(|others| others.iter()))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::SmallMap;

    #[test]
    fn agrees_with_a_tree_on_seeded_operations() {
        let (mut map, mut model, mut random) = (SmallMap::default(), BTreeMap::new(), fastrand::Rng::with_seed(1));
        for value in 0..5000 {
            let key = random.u8(..4);
            assert_eq!(map.get(&key), model.get(&key));
            if random.bool() {
                assert_eq!(map.insert(key, value), model.insert(key, value));
            } else {
                assert_eq!(map.remove(&key), model.remove(&key));
            }
            assert_eq!(map.values().count(), model.len());
            assert!(BTreeMap::from_iter(map.iter()).into_iter().eq(&model));
        }
    }
}
