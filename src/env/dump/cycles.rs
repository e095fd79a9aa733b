//! Finds the cycles in a graph of who waits for whom, in linear time.

use foldhash::{HashMap, HashSet};

/// A node is an address. One that waits for nothing can go on.
#[derive(Default)]
pub struct WaitGraph {
    /// In the order of their first edges, so that the result does not depend on hashing.
    waiters: Vec<usize>,
    nodes: HashMap<usize, Node>,
}

struct Node {
    targets: Vec<usize>,
    /// How many more of them must be able to go on before this one can.
    missing: usize,
}

impl WaitGraph {
    /// `waiter` can go on if any of `targets` can, or if there are none.
    pub fn wait_for_any(&mut self, waiter: usize, targets: Vec<usize>) {
        self.add(waiter, Node { targets, missing: 1 });
    }

    pub fn wait_for_all(&mut self, waiter: usize, targets: Vec<usize>) {
        self.add(waiter, Node { missing: targets.len(), targets });
    }

    fn add(&mut self, waiter: usize, node: Node) {
        if !node.targets.is_empty() && self.nodes.insert(waiter, node).is_none() {
            self.waiters.push(waiter);
        }
    }

    /// Cycles of nodes that cannot go on. Each such node is on one of them, or waits for one.
    pub fn cycles(mut self) -> Vec<Vec<usize>> {
        self.remove_those_that_can_go_on();
        let (mut seen, mut cycles) = (HashSet::default(), Vec::new());
        for &start in self.waiters.iter().filter(|waiter| self.nodes.contains_key(waiter)) {
            let (mut path, mut at) = (Vec::new(), start);
            while seen.insert(at) {
                path.push(at);
                let next = self.nodes[&at].targets.iter().find(|target| self.nodes.contains_key(target));
                at = *next.expect("a node that cannot go on waits for another");
            }
            if let Some(first) = path.iter().position(|&node| node == at) {
                cycles.push(path.split_off(first));
            }
        }
        cycles
    }

    fn remove_those_that_can_go_on(&mut self) {
        let mut waiters_of = HashMap::<usize, Vec<usize>>::default();
        for (&waiter, node) in &self.nodes {
            node.targets.iter().for_each(|&target| waiters_of.entry(target).or_default().push(waiter));
        }
        let mut free: Vec<_> = waiters_of.keys().copied().filter(|target| !self.nodes.contains_key(target)).collect();
        while let Some(target) = free.pop() {
            for waiter in waiters_of.remove(&target).unwrap_or_default() {
                let Some(node) = self.nodes.get_mut(&waiter) else { continue };
                node.missing -= 1;
                if node.missing == 0 {
                    self.nodes.remove(&waiter);
                    free.push(waiter);
                }
            }
        }
    }
}

#[cfg(all(test, not(feature = "loom")))]
#[test]
fn there_is_a_cycle_exactly_where_repeated_passes_leave_a_node_stuck() {
    for seed in 0..2000 {
        let (mut random, mut graph) = (fastrand::Rng::with_seed(seed), WaitGraph::default());
        let count = random.usize(1..9);
        let mut random_wait = |_| (random.bool(), (0..random.usize(..3)).map(|_| random.usize(..count)).collect());
        let waits: Vec<(bool, Vec<usize>)> = (0..count).map(&mut random_wait).collect();
        let mut is_free = vec![false; count];
        for (node, (needs_all, targets)) in waits.iter().enumerate().cycle().take(count * count) {
            let free = targets.iter().filter(|&&target| is_free[target]).count();
            is_free[node] = free == targets.len() || (!needs_all && free != 0);
        }
        for (node, (needs_all, targets)) in waits.iter().cloned().enumerate() {
            if needs_all { graph.wait_for_all(node, targets) } else { graph.wait_for_any(node, targets) }
        }
        let cycles = graph.cycles();
        assert_eq!(cycles.is_empty(), !is_free.contains(&false), "seed {seed}");
        for cycle in cycles {
            for (at, &node) in cycle.iter().enumerate() {
                assert!(!is_free[node] && waits[node].1.contains(&cycle[(at + 1) % cycle.len()]), "seed {seed}");
            }
        }
    }
}
