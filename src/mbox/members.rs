//! A topic's subscribers in the order they came, in a tree that is cheap to change while deliveries use older versions.
//!
//! Invariants:
//! - A clone shares every node. A change copies the shared nodes on its path, and edits the others in place.
//! - Members are ordered by their numbers, which rise and are never reused. Only the root can be empty.
//! - Members are added only at the right edge, so all leaves stay at one depth with no rebalancing.

// It has no weak count, so finding that a node is not shared takes no atomic write.
use triomphe::Arc;

const FANOUT: usize = if cfg!(test) { 3 } else { 32 };

#[derive(Clone)]
pub enum Members<T> {
    Leaf(Vec<(u64, T)>),
    Branch(Vec<Child<T>>),
}

#[derive(Clone)]
pub struct Child<T> {
    /// No number in this child is lower, and all those in the children before it are.
    start: u64,
    len: usize,
    node: Arc<Members<T>>,
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        Members::Leaf(Vec::new())
    }
}

impl<T: Clone> Members<T> {
    pub fn len(&self) -> usize {
        match self {
            Members::Leaf(members) => members.len(),
            Members::Branch(children) => children.iter().map(|child| child.len).sum(),
        }
    }

    /// `number` must be higher than any before.
    pub fn push(&mut self, number: u64, member: T) {
        if let Some(sibling) = self.push_or_overflow(number, member) {
            let first = Child { start: 0, len: self.len(), node: Arc::new(std::mem::take(self)) };
            *self = Members::Branch(vec![first, sibling]);
        }
    }

    /// If this node is full, returns a new one of the same height that holds the member.
    fn push_or_overflow(&mut self, number: u64, member: T) -> Option<Child<T>> {
        let sibling = match self {
            Members::Leaf(members) => Members::Leaf(push_if_room(members, (number, member))?),
            Members::Branch(children) => {
                let last = children.last_mut().expect("a branch has children");
                let Some(child) = Arc::make_mut(&mut last.node).push_or_overflow(number, member) else {
                    last.len += 1;
                    return None;
                };
                Members::Branch(push_if_room(children, child)?)
            }
        };
        Some(Child { start: number, len: 1, node: Arc::new(sibling) })
    }

    pub fn remove(&mut self, number: u64) -> Option<T> {
        let removed = self.remove_below(number);
        while let Members::Branch(children) = self
            && children.len() <= 1
        {
            *self = children.pop().map_or_else(Members::default, |only| Arc::unwrap_or_clone(only.node));
        }
        removed
    }

    fn remove_below(&mut self, number: u64) -> Option<T> {
        match self {
            Members::Leaf(members) => {
                let index = members.binary_search_by_key(&number, |member| member.0).ok()?;
                Some(members.remove(index).1)
            }
            Members::Branch(children) => {
                let index = child_for(children, number);
                let removed = Arc::make_mut(&mut children[index].node).remove_below(number)?;
                children[index].len -= 1;
                if children[index].len == 0 {
                    children.remove(index);
                }
                Some(removed)
            }
        }
    }

    pub fn nth(&self, mut index: usize) -> Option<&(u64, T)> {
        match self {
            Members::Leaf(members) => members.get(index),
            Members::Branch(children) => {
                for child in children {
                    if index < child.len {
                        return child.node.nth(index);
                    }
                    index -= child.len;
                }
                None
            }
        }
    }

    /// The first member with this number or a higher one, or else the first of all.
    pub fn next_in_circle(&self, number: u64) -> Option<&(u64, T)> {
        self.first_from(number).or_else(|| self.nth(0))
    }

    /// Every member once, beginning with `next_in_circle`.
    pub fn circle_from(&self, mut number: u64) -> impl Iterator<Item = &(u64, T)> {
        (0..self.len()).map_while(move |_| self.next_in_circle(number).inspect(|member| number = member.0 + 1))
    }

    fn first_from(&self, number: u64) -> Option<&(u64, T)> {
        match self {
            Members::Leaf(members) => members.get(members.partition_point(|member| member.0 < number)),
            Members::Branch(children) => {
                children[child_for(children, number)..].iter().find_map(|child| child.node.first_from(number))
            }
        }
    }

    /// Shows all members, in order, a leaf at a time.
    pub fn for_each_leaf(&self, visit: &mut impl FnMut(&[(u64, T)])) {
        match self {
            Members::Leaf(members) => visit(members),
            Members::Branch(children) => children.iter().for_each(|child| child.node.for_each_leaf(visit)),
        }
    }
}

fn child_for<T>(children: &[Child<T>], number: u64) -> usize {
    children.partition_point(|child| child.start <= number).saturating_sub(1)
}

/// Returns a new list of just that item if there is no room.
fn push_if_room<T>(list: &mut Vec<T>, item: T) -> Option<Vec<T>> {
    if list.len() == FANOUT {
        return Some(vec![item]);
    }
    list.push(item);
    None
}

#[cfg(test)]
mod tests {
    use super::Members;

    fn check(members: &Members<u64>, model: &[u64], probe: u64) {
        let mut all = Vec::new();
        members.for_each_leaf(&mut |leaf| all.extend(leaf.iter().map(|member| member.1)));
        assert_eq!((all.as_slice(), members.len()), (model, model.len()));
        let index = probe as usize % (model.len() + 1);
        assert_eq!(members.nth(index).map(|member| &member.1), model.get(index));
        let next = model.iter().find(|&&number| number >= probe).or(model.first());
        assert_eq!(members.next_in_circle(probe).map(|member| &member.1), next);
    }

    #[test]
    fn agrees_with_a_list_and_leaves_its_clones_alone() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut members, mut model) = (Members::default(), Vec::new());
            let mut earlier = (members.clone(), model.clone());
            for number in 0..600 {
                // It grows and empties by turns.
                if random.u64(..10) < if number / 100 % 2 == 0 { 8 } else { 1 } {
                    members.push(number, number);
                    model.push(number);
                } else if !model.is_empty() {
                    let gone = model.remove(random.usize(..model.len()));
                    assert_eq!((members.remove(gone), members.remove(gone)), (Some(gone), None));
                }
                check(&members, &model, random.u64(..=number));
                if random.u8(..20) == 0 {
                    check(&earlier.0, &earlier.1, random.u64(..=number));
                    earlier = (members.clone(), model.clone());
                }
            }
        }
    }
}
