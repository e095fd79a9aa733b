//! The chain of causes behind a message that is sent during a draining stop. It is what lets a pipeline of any length
//! drain while a loop is cut.

use std::sync::Arc;

use super::Scope;

/// How often the chain has visited each receiver. It is a trie that shares all but one path with the chain that it
/// extends, so a step costs little however long the chain is.
#[derive(Clone, Default)]
pub struct Cause(Option<Arc<Node>>);

#[derive(Clone, Default)]
struct Node {
    receiver: [usize; 2],
    visits: u32,
    children: [Cause; 4],
}

impl Cause {
    /// Adds a visit, and returns how many that makes. A receiver is named by two addresses.
    pub fn visit(&mut self, receiver: [usize; 2]) -> u32 {
        let mut hash = ((receiver[0] ^ receiver[1].rotate_left(17)) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut link = self;
        loop {
            let node = Arc::make_mut(link.0.get_or_insert_with(|| Arc::new(Node { receiver, ..Node::default() })));
            if node.receiver == receiver {
                node.visits += 1;
                return node.visits;
            }
            hash = hash.rotate_left(2);
            link = &mut node.children[hash as usize % 4];
        }
    }
}

/// A handler runs in the scope of its message's cause.
impl Scope for Cause {
    fn holds_up(&self, _: usize) -> bool {
        false
    }

    fn cause(&self) -> Option<&Cause> {
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_count_like_lists_of_their_visits() {
        let (mut random, mut chains) = (fastrand::Rng::with_seed(1), vec![(Cause::default(), Vec::new())]);
        for _ in 0..3000 {
            let (mut cause, mut visited) = chains[chains.len() - 1 - random.usize(..chains.len().min(4))].clone();
            let receiver = [16 * random.usize(..100), 16 * random.usize(..3)];
            visited.push(receiver);
            assert_eq!(cause.visit(receiver) as usize, visited.iter().filter(|&&seen| seen == receiver).count());
            chains.push((cause, visited));
        }
    }
}
