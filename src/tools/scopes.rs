//! Which running task may write which files.

use parking_lot::Mutex;

use crate::protocol::Task;

/// The running tasks, with the files that each has been given or has claimed.
#[derive(Default)]
pub struct Scopes(Mutex<Vec<Task>>);

impl Scopes {
    /// Makes `running` the tasks that own files. One that was already running keeps its claims.
    pub fn update<'a>(&self, running: impl Iterator<Item = &'a Task>) {
        let mut tasks = self.0.lock();
        *tasks = running.map(|task| tasks.iter().find(|known| known.id == task.id).unwrap_or(task).clone()).collect();
    }

    /// The tasks that own files, each with its claims.
    pub fn running(&self) -> Vec<Task> {
        self.0.lock().clone()
    }

    /// Gives `path` to `task` and says whether that widened its scope, or else names the task that owns it.
    pub fn claim(&self, task: &str, path: &str) -> Result<bool, String> {
        let mut tasks = self.0.lock();
        if tasks.iter().all(|known| known.id != task || known.owns(path)) {
            return Ok(false);
        }
        if let Some(owner) = tasks.iter().find(|other| other.owns(path)) {
            return Err(owner.id.clone());
        }
        tasks.iter_mut().filter(|known| known.id == task).for_each(|known| known.files.push(path.into()));
        Ok(true)
    }
}
