//! Starts the agents of a coop. For a restarted one, it first moves the last lives' backlog over.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::address::{Address, AddressBook};
use super::code::{Code, Kind};
use super::data::{Agent, HAS_START, Job, PAUSING, Paused, REORDERS, Supervised, TAKING_OVER};
use super::demand::ExecutorRef;
use super::execute;
use super::job::{system_job, take_message};
use super::pause::restore_order;
use crate::mbox::SourceId;
use crate::message::Envelope;
use crate::metrics::Reason;
use crate::sync::Mutex;
use crate::sync::context::address_of;

/// Where the first start on a thread expects the pauses of the other agents there, and their indices.
type Team = (Arc<Mutex<Vec<Paused>>>, Vec<usize>);

/// A coop that is bound and about to start.
pub struct Launch<'a> {
    /// Each agent, with the index of its mailbox's pause.
    agents: SmallVec<[(&'a Arc<Agent>, usize); 1]>,
    pauses: SmallVec<[Option<Paused>; 1]>,
}

impl<'a> Launch<'a> {
    /// An agent that shares a mailbox comes after its leader, and the pauses are in the order of the leaders.
    pub fn new(
        bound: impl Iterator<Item = (&'a Arc<Agent>, Arc<ExecutorRef>)>,
        pauses: impl IntoIterator<Item = Paused>,
    ) -> Launch<'a> {
        let mut launch = Launch { agents: SmallVec::new(), pauses: pauses.into_iter().map(Some).collect() };
        launch.agents.reserve_exact(launch.pauses.len());
        let mut leaders = 0;
        for (agent, executor) in bound {
            agent.bind(executor);
            agent.heed_urgent_types_of_mailbox();
            leaders += usize::from(agent.is_leader());
            launch.agents.push((agent, leaders - 1));
        }
        launch
    }

    /// `addresses` are those of the coop's supervisor, if it has one.
    pub fn start(mut self, addresses: Option<&AddressBook>) {
        if self.agents.iter().any(|(agent, _)| agent.is(HAS_START)) {
            self.agents.sort_by_key(|(agent, _)| Reverse(agent.priority));
        }
        let teams = self.queue_starts();
        if let Some(addresses) = addresses {
            self.agents.iter().for_each(|(agent, _)| agent.set(TAKING_OVER));
            self.take_over(&addresses.all());
            self.agents.iter().for_each(|(agent, _)| agent.unset(TAKING_OVER));
        }
        for (leading, others) in teams {
            let others: Vec<_> = others.into_iter().filter_map(|index| self.pauses[index].take()).collect();
            *leading.lock() = others;
        }
        self.agents.iter().filter_map(|&(_, index)| self.pauses[index].take()).for_each(Paused::resume);
    }

    /// Puts each start ahead of the early messages. Where several agents share one thread, the first one's start does
    /// the others' too, so that no message comes between them.
    fn queue_starts(&mut self) -> Vec<Team> {
        let executor_of = |agent: &'a Agent| &*agent.executor_ref().expect("it is bound").executor;
        let (mut teams, mut team_of_executor) = (Vec::<(_, Vec<usize>)>::new(), HashMap::<usize, usize>::default());
        let forms_teams = self.pauses.len() > 1 && self.agents.iter().any(|(agent, _)| agent.is(HAS_START));
        let mut members = vec![0; if forms_teams { self.pauses.len() } else { 0 }];
        self.agents.iter().filter(|_| forms_teams).for_each(|&(_, index)| members[index] += 1);
        for &(agent, index) in &self.agents {
            let (executor, mut carried) = (executor_of(agent), Envelope::default());
            if forms_teams && members[index] == 1 && executor.has_one_thread() {
                if let Some(&team) = team_of_executor.get(&address_of(executor)) {
                    teams[team].1.push(index);
                    continue;
                }
                let others = Arc::<Mutex<Vec<Paused>>>::default();
                team_of_executor.insert(address_of(executor), teams.len());
                teams.push((others.clone(), Vec::new()));
                carried = system_job(move |_, _| start_together(std::mem::take(&mut *others.lock())));
            } else if !(agent.is(HAS_START) || executor.sees_every_demand()) {
                continue;
            }
            let paused = self.pauses[index].as_mut().expect("none has been resumed");
            agent.number_last(&mut carried);
            paused.push_ahead(agent, Code::of(Kind::Start).0, &mut carried, false);
        }
        teams
    }

    fn take_over(&mut self, addresses: &[Arc<Address>]) {
        let places: HashMap<usize, usize> =
            self.agents.iter().map(|&(agent, index)| (address_of(&**agent), index)).collect();
        let mut backlog = end_last_lives(addresses, |life| places.contains_key(&address_of(life)));
        // Each message that can be evicted goes in front of those that have come since, so the last goes in first.
        let jobs: Vec<_> = backlog
            .iter_mut()
            .enumerate()
            .rev()
            .map(|(place, (life, source, message))| {
                let (code, carried) = life.admit_carried(*source, place as u64, message)?;
                if code.goes_first() {
                    life.carry_urgent(code, carried);
                    return None;
                }
                Some((code, carried))
            })
            .collect();
        let mut push_ahead = |life: &Agent, code: Code, carried: &mut Envelope, is_message| {
            let paused = self.pauses[places[&address_of(life)]].as_mut().expect("none has been resumed");
            paused.push_ahead(life, code.0, carried, is_message);
        };
        for &(life, _) in &self.agents {
            // Start may still subscribe to a topic of the last life's.
            let mut cut = system_job(|life, access| {
                // A life that fails before this leaves the places to the next.
                if let (Some(address), Some(_)) = (life.supervised(), access) {
                    address.cut_inherited_links();
                }
            });
            push_ahead(life, Code::of(Kind::System), &mut cut, false);
        }
        for ((life, ..), job) in backlog.iter().zip(jobs.into_iter().rev()) {
            if let Some((code, mut carried)) = job {
                push_ahead(life, code, &mut carried, true);
            }
        }
    }
}

fn start_together(mut pauses: Vec<Paused>) {
    for paused in &mut pauses {
        let agent = paused.leader().clone();
        paused.open(&agent, |access| access.start());
    }
    pauses.into_iter().for_each(Paused::resume);
}

impl AddressBook {
    /// For when there will be no next life. The backlog becomes dead letters.
    pub fn close(&self) {
        end_last_lives(&self.all(), |_| false);
    }
}

/// Moves each address to its newest life if that `is_starting`, and otherwise closes it. Returns the messages that
/// carry over, in order, each with the life that gets it.
fn end_last_lives(
    addresses: &[Arc<Address>],
    is_starting: impl Fn(&Agent) -> bool,
) -> Vec<(Arc<Agent>, SourceId, Envelope)> {
    let (mut ended, mut successors) = (Vec::new(), HashMap::default());
    for address in addresses {
        let last =
            address.current.get().map(|last| Arc::clone(&last)).filter(|last| last.is(PAUSING) && !is_starting(last));
        let next = address.newest.lock().upgrade().filter(|newest| is_starting(newest));
        address.current.set(next.clone());
        match (&last, next) {
            (Some(last), Some(next)) => drop(successors.insert(address_of(&**last), next)),
            (_, None) => address.cut_inherited_links(),
            (None, Some(_)) => {}
        }
        ended.extend(last);
    }
    ended.iter().for_each(|last| last.close_after_pause());
    let mut backlog = Vec::new();
    let reordering = || ended.iter().filter(|last| last.is(REORDERS));
    let of = |last: &Arc<Agent>| {
        let last = last.clone();
        move |(source, message)| (last.clone(), source, message)
    };
    reordering().for_each(|last| backlog.extend(last.take_batched_messages().map(of(last))));
    let mut pauses = Vec::new();
    for last in &ended {
        let mut pausing = std::mem::take(&mut *last.cold().pausing.lock());
        if last.is(REORDERS) {
            last.set_passed_aside(&mut pausing.set_aside);
        }
        restore_order(&mut pausing.set_aside);
        backlog.extend(pausing.set_aside.into_iter().map(|kept| (kept.life, kept.source, kept.message)));
        pauses.extend(pausing.paused);
    }
    reordering().for_each(|last| backlog.extend(last.take_kept_messages().into_iter().map(of(last))));
    for paused in pauses {
        paused.drain(|job: Job| match Code(job.code).kind() {
            Kind::Message | Kind::Ticket => {
                let last = job.target.retain();
                backlog.extend(take_message(job).map(|(code, message)| (last, code.source(), message)));
            }
            _ => execute::discard(job),
        });
    }
    let carry = |(last, source, mut message): (Arc<Agent>, SourceId, Envelope)| {
        let next: Option<&Arc<Agent>> = successors.get(&address_of(&*last));
        let life = message.metadata().and_then(|metadata| metadata.life);
        match next {
            Some(next) if life.is_none() || life == next.life_number() => return Some((next.clone(), source, message)),
            Some(_) => last.header.drop_message(&mut message, Reason::Cancelled),
            None => last.header.drop_message(&mut message, Reason::Discarded),
        }
        None
    };
    backlog.into_iter().filter_map(carry).collect()
}
