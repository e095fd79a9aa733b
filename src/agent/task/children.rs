//! Waiting for the children of one group, which makes "all" and "any" of several.

use crate::agent::data::Exclusive;
use crate::agent::task_table::{Awaited, Continuation, TaskEnd, TaskTable};
use crate::agent::waiter::{Outcome, Poll, Purpose, WaitKind};
use crate::error::{Result, Status};

impl TaskTable {
    fn children_in(&mut self, parent: u32, group: u32) -> Vec<u32> {
        let children = self.tasks[parent as usize].children().iter().copied();
        children.filter(|&child| self.tasks[child as usize].group == group).collect()
    }
}

impl Exclusive<'_> {
    /// Waits until the running task has no child left in a group. A timeout cancels those.
    pub fn wait_for_children(&self, group: u32, timeout: u64, then: Continuation) -> Result {
        if self.tasks(|table| table.current.is_none()) {
            return Err(Status::WrongContext.because("only a task has children to wait for"));
        }
        let awaited = Awaited::Children { group, has_timed_out: false };
        self.await_in_current(awaited, Purpose::of(WaitKind::Children), timeout, then);
        Ok(())
    }

    /// Cancels the other children in the running task's group.
    pub fn cancel_siblings(&self) -> Result {
        self.prepare_for_tasks()?;
        let family = self.tasks(|table| table.current.and_then(|own| Some((own, table.task(own).parent?.0))));
        let (own, parent) = family.ok_or_else(|| Status::WrongContext.because("only a child task has siblings"))?;
        self.unwind(TaskEnd::Cancelled, |table| {
            let group = table.task(own).group;
            table.task(parent).extras().group(group).has_lost_one = false;
            table.children_in(parent, group).into_iter().filter(|&child| child != own).collect()
        });
        Ok(())
    }

    pub(super) fn outcome_of_children(&self, key: u32, task: u32) -> Poll {
        self.tasks(|table| {
            let Awaited::Children { group, has_timed_out } = table.wait(key).awaited else { return Poll::Pending };
            let groups = &mut table.task(task).extras().groups;
            let ended = match groups.iter().position(|known| known.number == group) {
                Some(place) if groups[place].size != 0 => return Poll::Pending,
                place => place.map(|place| groups.swap_remove(place)),
            };
            if has_timed_out {
                // It also stands for a timeout on a single task, whose user knows of no children.
                let agent = self.mailbox().subject();
                Poll::Ready(
                    Status::Timeout.because(format_args!("{agent} awaited a task that did not end in time")).into(),
                )
            } else if ended.is_some_and(|group| group.has_lost_one) {
                Poll::Void
            } else {
                Poll::Ready(Outcome::default())
            }
        })
    }

    pub(super) fn time_children_out(&self, key: u32, task: u32) -> Poll {
        self.unwind(TaskEnd::Cancelled, |table| {
            let Awaited::Children { group, has_timed_out } = &mut table.wait(key).awaited else { return Vec::new() };
            *has_timed_out = true;
            let group = *group;
            table.children_in(task, group)
        });
        self.outcome_of_children(key, task)
    }

    pub(super) fn on_child_ended(&self, parent: u32, number: u32, end: TaskEnd) {
        self.tasks(|table| {
            let task = table.task(parent);
            let (in_turn, waits, extras) = (task.in_turn, task.waits.clone(), task.extras());
            let group = extras.group(number);
            group.size -= 1;
            group.has_lost_one |= end == TaskEnd::Stopped;
            if group.size != 0 {
                return;
            }
            extras.groups.retain(|group| group.size != 0 || group.has_lost_one);
            for key in waits {
                if table.wait(key).unbegun.is_none() && table.wait(key).kind == WaitKind::Children {
                    table.ready[usize::from(in_turn)].push_back(key);
                }
            }
        });
    }
}
