//! Plain crossbeam-channel. The sizes are those of bench/workloads.hpp, which tests/cli/test_bench.py checks.

use crossbeam_channel::{Receiver, Select, bounded, unbounded};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

const PINGPONG_2T: Ring = Ring { hops: 1_000_000 };
const FAN_IN: Stream = Stream { writers: 4, readers: 1, each: 1_000_000, capacity: 0 };
const CHAIN_SPSC: Stream = Stream { writers: 1, readers: 1, each: 3_000_000, capacity: 1_024 };
const CHAIN_MPMC: Stream = Stream { writers: 4, readers: 4, each: 500_000, capacity: 1_024 };
const CHAIN_TIGHT: Stream = Stream { writers: 40, readers: 1, each: 5_000, capacity: 10 };
const CHAIN_SELECT: Stream = Stream { writers: 1, readers: 1, each: 2_000_000, capacity: 1_024 };

/// As large as Shunt's envelope: 56 bytes.
type Item = [u64; 7];

/// Returns nanoseconds for each message.
type Workload = fn() -> f64;

const WORKLOADS: [(&str, Workload); 6] = [
    ("pingpong_2t", || PINGPONG_2T.time()),
    ("fan_in", || FAN_IN.time::<8, 1>(drain)),
    ("chain_spsc", || CHAIN_SPSC.time::<7, 1>(drain)),
    ("chain_mpmc", || CHAIN_MPMC.time::<7, 1>(drain)),
    ("chain_tight", || CHAIN_TIGHT.time::<7, 1>(drain)),
    ("chain_select", || CHAIN_SELECT.time(drain_both)),
];

fn item<const WORDS: usize>(value: u64) -> [u64; WORDS] {
    std::array::from_fn(|index| if index == 0 { value } else { 0 })
}

fn per_message(span: Duration, messages: u64) -> f64 {
    span.as_secs_f64() * 1e9 / messages as f64
}

struct Ring {
    hops: u64,
}

impl Ring {
    fn time(&self) -> f64 {
        let (serve, served) = unbounded::<Item>();
        let (answer, answered) = unbounded::<Item>();
        let echo = thread::spawn(move || served.iter().try_for_each(|ball| answer.send(item(ball[0] + 1))));
        let started = Instant::now();
        let mut value = 0;
        for _ in 0..self.hops / 2 {
            serve.send(item(value + 1)).unwrap();
            value = answered.recv().unwrap()[0];
        }
        drop(serve);
        echo.join().unwrap().unwrap();
        assert_eq!(value, self.hops, "every hop is made");
        per_message(started.elapsed(), self.hops)
    }
}

/// Each writer sends the values from 1 to `each`. A capacity of 0 means unbounded.
struct Stream {
    writers: u64,
    readers: u64,
    each: u64,
    capacity: usize,
}

impl Stream {
    /// The writers use the channels in turn, and each reader returns the sum of what it got.
    fn time<const WORDS: usize, const CHANNELS: usize>(
        &self,
        read: fn(&[Receiver<[u64; WORDS]>; CHANNELS]) -> u64,
    ) -> f64 {
        let open = |_| if self.capacity == 0 { unbounded() } else { bounded(self.capacity) };
        let channels: [_; CHANNELS] = std::array::from_fn(open);
        let receivers = channels.each_ref().map(|(_, receiver)| receiver.clone());
        let senders = channels.map(|(sender, _)| sender);
        let started = Instant::now();
        let sum: u64 = thread::scope(|scope| {
            let readers: Vec<_> = (0..self.readers).map(|_| scope.spawn(|| read(&receivers))).collect();
            for _ in 0..self.writers {
                let (senders, each) = (senders.clone(), self.each);
                scope.spawn(move || {
                    (1..=each).for_each(|value| senders[value as usize % CHANNELS].send(item(value)).unwrap())
                });
            }
            drop(senders);
            readers.into_iter().map(|reader| reader.join().unwrap()).sum()
        });
        assert_eq!(sum, self.writers * self.each * (self.each + 1) / 2, "every message arrives once");
        per_message(started.elapsed(), self.writers * self.each)
    }
}

fn drain<const WORDS: usize>([receiver]: &[Receiver<[u64; WORDS]>; 1]) -> u64 {
    receiver.iter().map(|item| item[0]).sum()
}

fn drain_both(receivers: &[Receiver<Item>; 2]) -> u64 {
    let mut select = Select::new();
    for receiver in receivers {
        select.recv(receiver);
    }
    let (mut sum, mut open) = (0, receivers.len());
    while open > 0 {
        let ready = select.select();
        let index = ready.index();
        match ready.recv(&receivers[index]) {
            Ok(item) => sum += item[0],
            Err(_) => {
                select.remove(index);
                open -= 1;
            }
        }
    }
    sum
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if arguments.is_empty() {
        WORKLOADS.iter().for_each(|(name, _)| println!("{name}"));
    } else if let Some((name, run)) = WORKLOADS.iter().find(|(name, _)| arguments == [*name]) {
        println!("{name} {:.1} ns/op", run());
    } else {
        eprintln!("usage: peer_crossbeam [WORKLOAD]\nWith no argument it lists the workloads.");
        return ExitCode::from(2);
    }
    ExitCode::SUCCESS
}
