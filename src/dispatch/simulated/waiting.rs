//! The demands that wait in one lane of a simulated pool.

use std::collections::BTreeMap;

use crate::agent::Demand;
use crate::dispatch::injector::Injector;
use crate::sync::Rank;

enum Order {
    AsInRealTime(Box<Injector<Demand>>),
    /// As the seed, or the dispatcher's FIFO, has ranked them.
    Ranked(BTreeMap<Rank, Demand>),
}

pub struct Waiting {
    order: Order,
    pub len: usize,
    pub high_water: usize,
}

impl Waiting {
    pub fn new(is_ranked: bool) -> Waiting {
        let order = if is_ranked { Order::Ranked(BTreeMap::new()) } else { Order::AsInRealTime(Box::default()) };
        Waiting { order, len: 0, high_water: 0 }
    }

    pub fn push(&mut self, rank: Rank, demand: Demand) {
        match &mut self.order {
            Order::AsInRealTime(injector) => injector.push(demand),
            Order::Ranked(ranked) => drop(ranked.insert(rank, demand)),
        }
        self.len += 1;
        self.high_water = self.high_water.max(self.len);
    }

    pub fn pop(&mut self) -> Option<Demand> {
        self.len = self.len.checked_sub(1)?;
        match &mut self.order {
            Order::AsInRealTime(injector) => {
                let mut taken = Vec::with_capacity(1);
                injector.take(1, &mut taken);
                taken.pop()
            }
            Order::Ranked(ranked) => ranked.pop_first().map(|(_, demand)| demand),
        }
    }
}
