//! Runs a test once for each of many seeds. The environments that it makes in virtual time take the seed, and each seed
//! gives another of the orders that the guarantees allow.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::Env;
use super::failures::Failures;
use crate::error::{Result, Status};
use crate::sync::SimulationOptions;

/// One run of the test.
#[derive(Default)]
struct Trial {
    seed: u64,
    preempts: bool,
    /// An environment that has ended may be gone, but its failures are not.
    made: Vec<(Weak<Env>, Arc<Failures>)>,
}

std::thread_local! {
    static TRIAL: RefCell<Option<Trial>> = const { RefCell::new(None) };
}

/// A thread that is exiting has no trial.
fn with_trial<R>(body: impl FnOnce(&mut Trial) -> R) -> Option<R> {
    TRIAL.try_with(|trial| trial.borrow_mut().as_mut().map(body)).ok().flatten()
}

/// Gives the options of a new environment the seed of the trial that the calling thread is in, if there is one.
pub(super) fn with_seed(options: SimulationOptions) -> SimulationOptions {
    SimulationOptions { seed: with_trial(|trial| trial.seed).unwrap_or(0), ..options }
}

/// For a new environment in virtual time.
pub(super) fn join_trial(env: &Arc<Env>) {
    with_trial(|trial| {
        trial.made.push((Arc::downgrade(env), env.failures.clone()));
        if trial.preempts && trial.seed != 0 {
            env.shared.preempt_sends();
        }
    });
}

impl Trial {
    fn run(self, test: impl FnOnce() -> Result) -> Result<(Trial, Result)> {
        let replace = |trial| TRIAL.try_with(|current| current.replace(trial));
        let outer = replace(Some(self)).map_err(|_| Status::WrongContext.because("the thread is exiting"))?;
        let outcome = test();
        Ok((replace(outer).ok().flatten().unwrap_or_default(), outcome))
    }

    /// What went wrong that the test itself may not have noticed.
    fn fault(&self) -> Option<String> {
        self.made.iter().find_map(|(env, failures)| {
            if let Some(text) = failures.first_unheard() {
                return Some(text.to_string());
            }
            let env = env.upgrade().filter(|env| !env.ended.is_set())?;
            Some(format!("an environment has not ended: {}", env.describe_end()))
        })
    }
}

/// Stops at the first seed that fails, with `Failed`.
pub fn explore(seeds: impl Iterator<Item = u64>, preempts: bool, mut test: impl FnMut(u64) -> Result) -> Result {
    for seed in seeds {
        let (trial, outcome) = Trial { seed, preempts, made: Vec::new() }.run(|| test(seed))?;
        // A handler's failure is often the cause of the test's.
        let fault = match (trial.fault(), outcome) {
            (Some(fault), Err(error)) if !error.text().contains(&fault) => Some(format!("{error}; {fault}")),
            (_, Err(error)) => Some(error.to_string()),
            (fault, Ok(())) => fault,
        };
        if let Some(fault) = fault {
            return Err(Status::Failed.because(format_args!("seed {seed}: {fault}")));
        }
        if trial.made.is_empty() {
            return Err(Status::Invalid.because("the test made no environment in virtual time on this thread"));
        }
    }
    Ok(())
}
