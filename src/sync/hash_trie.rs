//! A map that only grows, and takes no lock: lookups write nothing, and it survives `fork`.

use once_cell::race::OnceBox;

const BITS: u32 = 2;

/// Each node holds one item, and the next bits of the hash choose among its children.
pub struct HashTrie<T>(OnceBox<Node<T>>);

struct Node<T> {
    item: T,
    children: [HashTrie<T>; 1 << BITS],
}

impl<T> HashTrie<T> {
    pub const fn new() -> Self {
        HashTrie(OnceBox::new())
    }

    #[inline]
    pub fn find(&self, hash: u64, is_it: impl Fn(&T) -> bool) -> Option<&T> {
        self.search(hash, is_it).ok()
    }

    /// If another thread wins a race for the place, what `make` made is dropped and the search goes on.
    pub fn find_or_add(&self, hash: u64, is_it: impl Fn(&T) -> bool, make: impl Fn() -> T) -> &T {
        loop {
            let place = match self.search(hash, &is_it) {
                Ok(found) => return found,
                Err(place) => place,
            };
            if place.0.set(Box::new(Node { item: make(), children: [const { HashTrie::new() }; 1 << BITS] })).is_ok() {
                return &place.0.get().expect("it was just set").item;
            }
        }
    }

    /// Fails with the empty place where the item belongs.
    #[inline]
    fn search(&self, mut hash: u64, is_it: impl Fn(&T) -> bool) -> Result<&T, &Self> {
        let mut place = self;
        while let Some(node) = place.0.get() {
            if is_it(&node.item) {
                return Ok(&node.item);
            }
            place = &node.children[hash as usize % node.children.len()];
            hash = hash.rotate_right(BITS);
        }
        Err(place)
    }

    pub fn for_each<'a>(&'a self, visit: &mut impl FnMut(&'a T)) {
        if let Some(node) = self.0.get() {
            visit(&node.item);
            node.children.iter().for_each(|child| child.for_each(visit));
        }
    }
}
