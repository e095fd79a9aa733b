//! Takes a dump: what an environment's agents are doing, and which of them wait for each other.
//!
//! Invariant: it takes only locks under which no user code runs, and waits for no agent. So it works in a stuck program.

mod cycles;
mod json;
mod model;
mod text;

use std::cmp::Reverse;
use std::ffi::CString;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use self::cycles::WaitGraph;
pub use self::model::{AgentEntry, Call, Dump, Suspension, Wait};
use super::{Coop, Env};
use crate::agent::{Agent, Suspended};
use crate::mbox::{Mbox, Subject, Topic};
use crate::mchain::Chain;
use crate::message::Type;
use crate::sync::context::address_of;
use crate::sync::running::{self, Awaited, Running, Waiting, Work};
use crate::sys::thread;

/// An agent, with what only a walk over the coops can tell.
pub(super) struct Found {
    pub agent: Arc<Agent>,
    coop: Arc<Coop>,
    dispatcher: String,
    pub jobs: Vec<Running>,
    /// Its blocking functions that are running, awaited or not.
    pub blocking: Vec<Running>,
    pub suspended: Vec<Suspended>,
}

impl Found {
    /// The address by which waits name the agent.
    fn key(&self) -> usize {
        self.agent.direct_mbox().address()
    }

    pub fn calls(&self) -> impl Iterator<Item = &Running> {
        self.jobs.iter().chain(&self.blocking)
    }

    /// Whether it has work under way that needs no thread of its dispatcher.
    pub fn is_waiting(&self) -> bool {
        !self.suspended.is_empty() || !self.blocking.is_empty()
    }

    fn keeps_turn(&self) -> bool {
        self.suspended.iter().any(|suspended| suspended.keeps_turn)
    }
}

/// The things that are waited for, by address.
#[derive(Default)]
pub(super) struct Targets {
    subjects: HashMap<usize, Subject>,
    agents: Vec<Arc<Agent>>,
    coops: Vec<Arc<Coop>>,
    /// For an mchain or a topic, the agents that take its messages.
    readers: Vec<(usize, Vec<usize>)>,
}

impl Env {
    pub fn dump(&self) -> Dump {
        let has_backlog = |agent: &Agent| agent.depth().0 != 0;
        let (agent_count, mut found) =
            self.find_agents(running::all(), |agent| has_backlog(agent) || agent.has_had_tasks());
        found.retain(|found| !found.jobs.is_empty() || found.is_waiting() || has_backlog(&found.agent));
        let mboxes = self.mboxes.live();
        let targets = self.find_targets(&found, &mboxes);
        let mut cycles = find_cycles(&found, &targets);
        let in_cycle: HashSet<_> = cycles.iter().flatten().map(|agent| agent.id).collect();
        let mut agents: Vec<_> = found.iter().map(|found| self.describe(found, &targets)).collect();
        agents.iter_mut().for_each(|entry| entry.is_in_cycle = in_cycle.contains(&entry.agent.id));
        agents.sort_by_key(|entry| {
            let held = entry.suspended.iter().filter(|wait| wait.keeps_turn).map(|wait| wait.duration);
            Reverse((
                entry.is_in_cycle,
                entry.running.iter().map(|call| call.duration).chain(held).max(),
                entry.waiting,
            ))
        });
        for cycle in &mut cycles {
            let first = (0..cycle.len()).min_by_key(|&at| &cycle[at].name).unwrap_or(0);
            cycle.rotate_left(first);
        }
        let chains = mboxes.iter().filter_map(|mbox| mbox.downcast::<Chain>());
        let mut chains: Vec<_> = chains
            .filter(|chain| !chain.is_empty())
            .map(|chain| (chain.header.subject(), chain.len() as u64))
            .collect();
        chains.sort_by_key(|chain| Reverse(chain.1));
        Dump { agent_count, agents, chains, cycles }
    }

    fn visit_coops(&self, visit: impl FnMut(&Arc<Coop>, &super::coop::Inner)) {
        if let Some(root) = self.root.get() {
            root.visit_coops(visit);
        }
    }

    /// Counts the agents, and lists those that have one of `jobs` or that `is_wanted` picks.
    pub(super) fn find_agents(&self, jobs: Vec<Running>, is_wanted: impl Fn(&Agent) -> bool) -> (usize, Vec<Found>) {
        let mut by_owner = HashMap::<_, Vec<_>>::default();
        jobs.into_iter().for_each(|job| by_owner.entry(job.owner).or_default().push(job));
        let (mut count, mut found) = (0, Vec::new());
        self.visit_coops(|coop, inner| {
            for group in inner.groups.iter() {
                count += group.agents.len();
                for agent in group.agents.ahead_of_use() {
                    let mut jobs = by_owner.remove(&address_of(&**agent)).unwrap_or_default();
                    // A start or a finish is run by a job of the library's own, perhaps another agent's.
                    let is_in_handler = agent.progress.running.load().is_some();
                    jobs.retain(|job| !job.has_inner || job.work != Work::Exclusive || is_in_handler);
                    if !jobs.is_empty() || is_wanted(agent) {
                        let dispatcher = group.binder.dispatcher.name.to_string_lossy().into();
                        let (agent, coop) = (agent.clone(), coop.clone());
                        let (blocking, jobs) = jobs.into_iter().partition(|job| job.work == Work::Blocking);
                        found.push(Found { agent, coop, dispatcher, jobs, blocking, suspended: Vec::new() });
                    }
                }
            }
        });
        found.iter_mut().for_each(|found| found.suspended = found.agent.suspended());
        (count, found)
    }

    pub(super) fn find_targets(&self, found: &[Found], mboxes: &[Mbox]) -> Targets {
        let blocking = found.iter().flat_map(Found::calls).filter_map(|job| job.waiting);
        let awaited = found.iter().flat_map(|found| &found.suspended).map(|suspended| suspended.waiting);
        let (mut wanted, mut asked) = (HashSet::default(), HashMap::<_, HashMap<_, _>>::default());
        for wait in blocking.chain(awaited).filter(|wait| wait.target != 0 && wait.what != Awaited::Descriptor) {
            wanted.insert(wait.target);
            if let Some(ty) = wait.ty.filter(|_| wait.what == Awaited::Reply) {
                asked.entry(wait.target).or_default().insert(address_of(ty), ty);
            }
        }
        let mut targets = Targets::default();
        if wanted.is_empty() {
            return targets;
        }
        for mbox in mboxes {
            let address = mbox.header().address();
            if wanted.contains(&address) {
                let readers = readers_of(mbox, asked.remove(&address).unwrap_or_default());
                wanted.extend(&readers);
                targets.subjects.insert(address, mbox.header().subject());
                targets.readers.push((address, readers));
            }
        }
        self.visit_coops(|coop, inner| {
            if wanted.contains(&address_of(&**coop)) {
                targets.coops.push(coop.clone());
            }
            let is_wanted = |agent: &&Arc<Agent>| {
                wanted.contains(&agent.direct_mbox().address()) || wanted.contains(&agent.header.address())
            };
            targets.agents.extend(inner.agents().filter(is_wanted).cloned());
        });
        targets.subjects.extend(targets.coops.iter().map(|coop| (address_of(&**coop), coop.subject())));
        for agent in &targets.agents {
            let subject = agent.direct_mbox().subject();
            targets.subjects.insert(agent.header.address(), subject.clone());
            targets.subjects.insert(agent.direct_mbox().address(), subject);
        }
        targets
    }

    pub(super) fn describe(&self, found: &Found, targets: &Targets) -> AgentEntry {
        let (agent, now) = (&found.agent, self.shared.coarse_now());
        let wait = |Waiting { what, target, ty }| {
            let descriptor = (what == Awaited::Descriptor).then_some(target);
            Wait { what, ty, target: targets.subjects.get(&target).cloned(), descriptor }
        };
        let suspension = |suspended: &Suspended| Suspension {
            keeps_turn: suspended.keeps_turn,
            ty: agent.turn_type().filter(|_| suspended.keeps_turn).map(|ty| &ty.name),
            duration: now.saturating_sub(suspended.since),
            wait: wait(suspended.waiting),
        };
        let call = |job: &Running| Call {
            work: job.work,
            ty: if job.work == Work::Exclusive { agent.progress.running.load().map(|ty| &ty.name) } else { job.ty },
            duration: now.saturating_sub(job.since),
            thread_id: job.thread,
            thread_name: thread::name_of(job.thread),
            wait: job.waiting.map(wait),
        };
        AgentEntry {
            agent: agent.direct_mbox().subject(),
            coop: found.coop.subject(),
            dispatcher: found.dispatcher.clone(),
            state: agent.state_name(),
            is_stopping: agent.is_stopping(),
            is_in_cycle: false,
            waiting: agent.depth().0,
            deferred: agent
                .deferred()
                .into_iter()
                .map(|(ty, count)| (ty.name.to_string_lossy().into(), count))
                .collect(),
            running: found.calls().map(call).collect(),
            suspended: found.suspended.iter().map(suspension).collect(),
        }
    }
}

/// Empty if anything but those agents may take a message. `asked` has the names of the requests' types.
fn readers_of(mbox: &Mbox, asked: HashMap<usize, &CString>) -> Vec<usize> {
    if let Some(chain) = mbox.downcast::<Chain>() {
        return chain.only_readers();
    }
    let Some(topic) = mbox.downcast::<Topic>() else { return Vec::new() };
    asked.into_values().filter_map(Type::owning).flat_map(|ty| topic.subscribers_of(ty)).collect()
}

fn other_party(wait: Waiting) -> Option<usize> {
    matches!(wait.what, Awaited::Reply | Awaited::Room | Awaited::CoopEnd).then_some(wait.target)
}

fn awaited_party(suspended: &Suspended) -> Option<usize> {
    Some(suspended.awaited_task).filter(|&task| task != 0).or(other_party(suspended.waiting))
}

/// Adds the tasks whose ends are awaited, and returns their agents' keys. A task needs its agent, and one of its waits
/// to end.
fn add_tasks(graph: &mut WaitGraph, found: &[Found]) -> HashMap<usize, usize> {
    let mut agents = HashMap::default();
    for join in found.iter().flat_map(|found| &found.suspended).filter(|wait| wait.awaited_task != 0) {
        if agents.insert(join.awaited_task, join.waiting.target).is_none() {
            // The next address stands for its waits.
            graph.wait_for_all(join.awaited_task, vec![join.waiting.target, join.awaited_task + 1]);
        }
    }
    let of_awaited =
        |all: &[Suspended]| Vec::from_iter(all.iter().copied().filter(|wait| agents.contains_key(&wait.task)));
    for found in found.iter().filter(|found| found.jobs.is_empty()) {
        let mut waits = of_awaited(&found.suspended);
        if waits.is_empty() || waits != of_awaited(&found.agent.suspended()) {
            continue;
        }
        waits.sort_by_key(|wait| wait.task);
        for of_one in waits.chunk_by(|one, next| one.task == next.task) {
            let parties = of_one.iter().map(awaited_party).collect::<Option<_>>();
            graph.wait_for_any(of_one[0].task + 1, parties.unwrap_or_default());
        }
    }
    agents
}

/// Besides agents, the graph has nodes for what leads from one to the next: mboxes, coops, tasks and dispatchers.
fn find_cycles(found: &[Found], targets: &Targets) -> Vec<Vec<Subject>> {
    // The jobs were read one by one. Only waits that are still the same were all under way at one moment.
    let still: HashMap<_, _> = running::all().into_iter().map(|job| (job.id, job.waiting)).collect();
    let holds_up = |job: &Running| other_party(job.waiting.filter(|_| still.get(&job.id) == Some(&job.waiting))?);
    let mut graph = WaitGraph::default();
    let (mut gate_holders, mut on_threads) = (HashMap::default(), HashMap::<_, Vec<_>>::default());
    let mut busy = HashSet::default();
    for found in found.iter().filter(|found| !found.jobs.is_empty()) {
        busy.insert(found.key());
        graph.wait_for_any(found.key(), found.jobs.iter().map(holds_up).collect::<Option<_>>().unwrap_or_default());
        if found.jobs.iter().any(|job| job.work != Work::Shared) {
            gate_holders.insert(found.agent.mailbox_address(), found.key());
        }
        if let Some(threads) = found.agent.threads() {
            on_threads.entry(threads).or_default().extend(found.jobs.iter().map(|_| found.key()));
        }
    }
    for found in found.iter().filter(|found| found.jobs.is_empty() && found.keeps_turn()) {
        busy.insert(found.key());
        gate_holders.insert(found.agent.mailbox_address(), found.key());
        let in_turn = |all: &[Suspended]| Vec::from_iter(all.iter().copied().filter(|wait| wait.keeps_turn));
        let waits = in_turn(&found.suspended);
        if waits == in_turn(&found.agent.suspended()) {
            let parties = waits.iter().map(awaited_party);
            graph.wait_for_any(found.key(), parties.collect::<Option<_>>().unwrap_or_default());
        }
    }
    for ((executor, most_threads), agents) in on_threads {
        if agents.len() >= most_threads {
            graph.wait_for_any(executor, agents);
        }
    }
    let mut agents: HashMap<_, _> = found.iter().map(|found| (found.key(), &found.agent)).collect();
    for agent in &targets.agents {
        let key = agent.direct_mbox().address();
        agents.insert(key, agent);
        if key != agent.header.address() {
            graph.wait_for_any(agent.header.address(), vec![key]);
        }
    }
    for (&key, agent) in agents.iter().filter(|(key, _)| !busy.contains(key)) {
        let ahead = gate_holders.get(&agent.mailbox_address()).copied();
        graph.wait_for_any(key, Vec::from_iter(ahead.or(agent.threads().map(|(executor, _)| executor))));
    }
    targets.readers.iter().for_each(|(mbox, readers)| graph.wait_for_any(*mbox, readers.clone()));
    for coop in &targets.coops {
        let mut members = Vec::new();
        coop.visit_agents(|agent, _| members.push(agent.direct_mbox().address()));
        graph.wait_for_all(address_of(&**coop), members);
    }
    let task_owners = add_tasks(&mut graph, found);
    let subjects = |cycle: Vec<usize>| {
        let keys = cycle.iter().map(|node| task_owners.get(node).unwrap_or(node));
        let mut members: Vec<_> = keys.filter_map(|key| agents.get(key)).map(|agent| agent.subject()).collect();
        // An agent and its task are named once.
        members.dedup_by_key(|agent| agent.id);
        if members.len() > 1 && members[0].id == members[members.len() - 1].id {
            members.pop();
        }
        members
    };
    graph.cycles().into_iter().map(subjects).collect()
}
