//! Where each of a run's tasks stands, and who is at work: a fold over its events.

use std::collections::BTreeMap;

use super::{Assignment, Event, Task};

/// How far a task has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// No agent has begun it.
    Waiting,
    /// It is being written or judged.
    Running,
    /// It is in the merge queue.
    Queued,
    /// Its change is merged.
    Landed,
    /// It failed for good.
    Failed,
}

/// A run's tasks and agents.
#[derive(Debug, Default)]
pub struct Roster {
    /// The tasks, in the order that they were planned.
    pub tasks: Vec<(Task, Standing)>,
    /// Each agent's work by its id, and whether it is at it now.
    pub agents: BTreeMap<String, (Assignment, bool)>,
}

impl Roster {
    /// Takes in the next event.
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Planned { tasks } => {
                self.tasks.retain(|(task, at)| *at != Standing::Waiting && tasks.iter().all(|new| new.id != task.id));
                self.tasks.extend(tasks.iter().map(|task| (task.clone(), Standing::Waiting)));
            }
            Event::Assigned(work) => {
                self.agents.insert(work.agent.clone(), ((**work).clone(), true));
                self.set(&work.task.id, Standing::Running);
            }
            Event::Approved { task, .. } => self.set(task, Standing::Queued),
            Event::Landed { landings, .. } => landings.iter().for_each(|(task, _)| self.set(task, Standing::Landed)),
            Event::Failed { task, .. } => self.set(task, Standing::Failed),
            Event::Ended(_) => self.agents.values_mut().for_each(|(_, busy)| *busy = false),
            Event::Finished { agent, .. } | Event::Returned { agent, .. } | Event::Heard { agent } => {
                let Some((work, busy)) = self.agents.get_mut(agent) else { return };
                *busy = !matches!(event, Event::Finished { .. });
                let (task, busy) = (work.task.id.clone(), *busy);
                if busy {
                    self.set(&task, Standing::Running);
                }
            }
            _ => {}
        }
    }

    fn set(&mut self, id: &str, standing: Standing) {
        self.tasks.iter_mut().filter(|(task, _)| task.id == id).for_each(|(_, at)| *at = standing);
        // An attempt that loses a race is stopped without a word.
        let losers = self.agents.values_mut().filter(|(work, _)| work.task.id == id && standing != Standing::Running);
        losers.for_each(|(_, busy)| *busy = false);
    }
}
