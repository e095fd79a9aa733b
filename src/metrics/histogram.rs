//! A histogram of times that is small enough for each of 100,000 agents to have several.
//!
//! It stores only the buckets that are in use, where the usual ones take tens of KiB for their first value. A bucket is
//! the leading bits of a float: 128 to an octave, and half as many each time that there would be too many.

const FINEST_SHIFT: u32 = 16;

#[derive(Clone, Copy)]
struct Bucket {
    /// The largest value in it, which stands for all.
    value: f32,
    weight: f32,
}

#[derive(Clone, Default)]
pub struct Histogram {
    /// In ascending order.
    buckets: Vec<Bucket>,
    halvings: u32,
    max: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Percentiles {
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

impl Histogram {
    pub const FINE: usize = 2048;
    pub const SMALL: usize = 128;

    pub fn record(&mut self, value: u64, weight: u64, most_buckets: usize) {
        self.max = self.max.max(value);
        self.add(Bucket { value: value as f32, weight: weight as f32 }, most_buckets);
    }

    pub fn merge(&mut self, other: &Histogram, most_buckets: usize) {
        self.max = self.max.max(other.max);
        other.buckets.iter().for_each(|&bucket| self.add(bucket, most_buckets));
    }

    fn add(&mut self, new: Bucket, most_buckets: usize) {
        loop {
            let shift = FINEST_SHIFT + self.halvings;
            let key = |bucket: &Bucket| bucket.value.to_bits() >> shift;
            match self.buckets.binary_search_by_key(&key(&new), key) {
                Ok(at) => return self.buckets[at].absorb(new),
                Err(at) if self.buckets.len() < most_buckets => return self.buckets.insert(at, new),
                Err(_) => {}
            }
            self.halvings += 1;
            self.buckets.dedup_by(|next, kept| {
                let is_same = key(next) / 2 == key(kept) / 2;
                if is_same {
                    kept.absorb(*next);
                }
                is_same
            });
        }
    }

    /// `None` if it is empty.
    pub fn percentiles(&self) -> Option<Percentiles> {
        let total: f64 = self.buckets.iter().map(|bucket| f64::from(bucket.weight)).sum();
        let at = |quantile: f64| {
            let mut below = 0.0;
            let bucket = self.buckets.iter().find(|bucket| {
                below += f64::from(bucket.weight);
                below >= quantile * total
            })?;
            Some((bucket.value as u64).min(self.max))
        };
        Some(Percentiles { p50: at(0.5)?, p99: at(0.99)?, max: self.max })
    }
}

impl Bucket {
    fn absorb(&mut self, other: Bucket) {
        *self = Bucket { value: self.value.max(other.value), weight: self.weight + other.weight };
    }
}

#[cfg(all(test, not(feature = "loom")))]
#[test]
fn percentiles_are_near_those_of_the_sorted_values() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (most, tolerance) = [(Histogram::FINE, 0.008), (Histogram::SMALL, 0.125)][seed as usize % 2];
        let (mut halves, mut values) = ([Histogram::default(), Histogram::default()], Vec::new());
        for _ in 0..random.usize(1..3000) {
            let (value, weight) = (2f64.powf(10.0 + 15.0 * random.f64()) as u64, random.usize(1..4));
            halves[random.usize(..2)].record(value, weight as u64, most);
            values.extend(std::iter::repeat_n(value, weight));
        }
        let [mut histogram, other] = halves;
        histogram.merge(&other, most);
        values.sort_unstable();
        let found = histogram.percentiles().unwrap();
        assert!(histogram.buckets.len() <= most && found.max == values[values.len() - 1], "seed {seed}");
        for (found, quantile) in [(found.p50, 0.5), (found.p99, 0.99)] {
            let exact = values[(values.len() as f64 * quantile).ceil() as usize - 1];
            assert!((-1e-6..=tolerance).contains(&(found as f64 / exact as f64 - 1.0)), "seed {seed}");
        }
    }
}
