//! What a built-in dispatcher is made from.

use std::ffi::CString;

use crate::error::{Result, Status, at_most};
use crate::message::Type;
use crate::metrics::{Callback, MAX_NAME};
use crate::sys::clock::SECOND;
use crate::sys::thread::processors;

pub const MAX_THREADS: usize = 4096;
pub const MAX_LANES: usize = 64;
/// The number of agent priorities.
pub const PRIORITIES: usize = 8;

/// Holds the library's own deepest path, a forwarding loop, with room to spare.
const MIN_STACK: usize = 256 << 10;
const MAX_STACK: usize = 1 << 30;
const DEFAULT_TURN: u32 = 16;
const DEFAULT_IDLE: u64 = 5 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    OneThread,
    ActiveObject,
    ActiveGroup,
    ThreadPool,
    Pool,
    StrictPriority,
    RoundRobinPriority,
    ThreadPerPriority,
    Host,
}

impl Kind {
    /// How many pools it has, besides those of single agents.
    pub(super) fn pools(self) -> usize {
        match self {
            Kind::ActiveObject => 0,
            Kind::ThreadPerPriority => PRIORITIES,
            _ => 1,
        }
    }
}

#[derive(Default)]
pub struct Lane {
    pub name: CString,
    pub types: Vec<&'static Type>,
    /// Higher goes first.
    pub priority: i32,
    /// 0 is all.
    pub max_workers: u32,
}

/// Zero or empty means the default, in every field.
#[derive(Default)]
pub struct Options {
    pub name: CString,
    pub threads: u32,
    pub max_threads: u32,
    pub demands_per_turn: u32,
    pub coop_fifo: bool,
    pub fifo: bool,
    pub idle_ns: u64,
    pub spin_ns: u64,
    pub lanes: Vec<Lane>,
    pub quotas: Option<[u32; PRIORITIES]>,
    pub stack_size: usize,
    pub cpus: Vec<u32>,
    pub on_thread_start: Option<Callback>,
    pub on_thread_stop: Option<Callback>,
}

impl Options {
    /// Checks the options against `kind`, and fills in the defaults.
    pub(super) fn settle(mut self, kind: Kind) -> Result<Options> {
        at_most("the length of a dispatcher's name", self.name.count_bytes(), MAX_NAME)?;
        at_most("threads", self.threads as usize, MAX_THREADS)?;
        at_most("max_threads", self.max_threads as usize, MAX_THREADS)?;
        at_most("the number of lanes", self.lanes.len(), MAX_LANES)?;
        at_most("a thread's stack size", self.stack_size, MAX_STACK)?;
        if self.coop_fifo && matches!(kind, Kind::ActiveObject | Kind::ThreadPerPriority) {
            return Err(Status::Invalid.because("agents that have threads of their own cannot share a coop's FIFO"));
        }
        if self.fifo && !matches!(kind, Kind::OneThread | Kind::ActiveGroup | Kind::Host) {
            return Err(
                Status::Invalid.because("only one_thread, active_group and a host dispatcher can keep one FIFO")
            );
        }
        if self.fifo && self.demands_per_turn > 1 {
            return Err(
                Status::Invalid.because("in one FIFO the agents take no turns, so it takes no demands_per_turn")
            );
        }
        if self.quotas.is_some() && kind != Kind::RoundRobinPriority {
            return Err(Status::Invalid.because("only round_robin_priority takes quotas"));
        }
        let has_hook = self.on_thread_start.is_some() || self.on_thread_stop.is_some();
        if kind == Kind::Host && (has_hook || self.stack_size != 0 || !self.cpus.is_empty()) {
            return Err(Status::Invalid.because("a host dispatcher has no thread for a stack size, cpus or hooks"));
        }
        if !matches!(kind, Kind::ThreadPool | Kind::Pool) {
            if !self.lanes.is_empty() || self.threads > 1 || self.max_threads > 1 || self.idle_ns != 0 {
                return Err(Status::Invalid.because("only a pool takes lanes, a number of threads or a time to retire"));
            }
            self.threads = 1;
        } else if self.threads == 0 {
            let ceiling = if self.max_threads == 0 { MAX_THREADS } else { self.max_threads as usize };
            self.threads = processors().min(ceiling) as u32;
        }
        if self.max_threads == 0 {
            self.max_threads = self.threads;
        } else if self.max_threads < self.threads {
            let (most, least) = (self.max_threads, self.threads);
            return Err(Status::Invalid.because(format_args!("max_threads is {most}, below threads, which is {least}")));
        }
        if self.stack_size != 0 {
            self.stack_size = self.stack_size.max(MIN_STACK);
        }
        if self.idle_ns == 0 {
            self.idle_ns = DEFAULT_IDLE;
        }
        Ok(self)
    }

    pub(super) fn turn(&self) -> u32 {
        if self.demands_per_turn == 0 { DEFAULT_TURN } else { self.demands_per_turn }
    }

    /// How many demands in a row round robin gives to a priority.
    pub(super) fn quota(&self, priority: usize) -> u32 {
        self.quotas.map(|quotas| quotas[priority]).filter(|&quota| quota != 0).unwrap_or(self.turn())
    }
}
