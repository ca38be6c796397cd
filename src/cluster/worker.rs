//! A worker: answers the runs that call, and pulls their orders while it has room and its model answers.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::connection::State;
use dashmap::DashMap;
use futures_util::StreamExt;
use tokio::sync::{Mutex, OnceCell, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::broker::{Broker, PATIENCE};
use super::errand::Errand;
use super::post::Post;
use super::wire::{CALLS, Hello, VERSION, fresh, plain};
use crate::config::{Mode, Project};
use crate::llm::Request;
use crate::pool::Pool;
use crate::protocol::{Entry, Event, Message};

/// A run that has not called for this long is forgotten, with its files.
const SILENCE: Duration = Duration::from_secs(20);
/// The pause after handing an order back, which lets others take it.
const REST: Duration = Duration::from_secs(3);
/// How long a worker holds back for each turn that it has, so that idler ones pull first.
const COURTESY: Duration = Duration::from_millis(25);
/// The orders of one run that a worker may fail at, though its model answers, before it leaves the run to others.
const STRIKES: u32 = 3;

/// When each run last called.
type Callers = HashMap<String, Instant>;

/// A machine's model, sandbox and cores, lent to the runs on a broker.
pub struct Worker {
    pub(super) name: String,
    pub(super) pool: Pool,
    pub(super) stopping: CancellationToken,
    /// Set from when it fails at an order until it has rested.
    resting: AtomicBool,
    /// Set while its model does not answer.
    unwell: AtomicBool,
    /// How often it has failed at each run, and why it last did.
    strikes: DashMap<String, (u32, String)>,
    pub(super) front_end: mpsc::UnboundedSender<Arc<Entry>>,
    project: Project,
    broker: Broker,
    _home: Scratch,
}

/// An empty repository that stands in for one run's project. The run's snapshots are in its state folder.
pub(super) struct Scratch {
    pub project: Project,
    /// Held while bundles are fetched, so that each is fetched once.
    pub fetching: Mutex<()>,
    /// What the checks show here, on files that no agent has touched, unlike on the coordinator.
    pub mismatch: OnceCell<Vec<String>>,
    /// Tells other workers on the machine that the folder is in use.
    _lock: File,
}

impl Worker {
    /// A worker with the settings of `project`, once its model answers. It tells `front_end` what it does.
    pub async fn new(
        mut project: Project,
        broker: Broker,
        name: Option<&str>,
        front_end: mpsc::UnboundedSender<Arc<Entry>>,
    ) -> Result<Self> {
        ensure!(project.config.mode != Mode::Plan, "a worker writes code, so it cannot run in plan mode");
        // A daemon would sit out its model's outage on a task that another worker could do.
        project.config.mode = project.config.mode.min(Mode::Yolo);
        for text in project.warnings.drain(..).chain(broker.exposure()) {
            let _ = front_end.send(Arc::new(Event::Note { text }.into()));
        }
        let name = plain(&name.map_or_else(default_name, Into::into));
        ensure!(!name.is_empty(), "a worker's name needs a letter or a digit");
        let home = Scratch::new(&project)?;
        let (pool, mut news) = Pool::alone(home.project.clone(), &home.project.state()).await?;
        let relay = front_end.clone();
        tokio::spawn(async move { while news.recv().await.is_some_and(|entry| relay.send(entry).is_ok()) {} });
        pool.ready().await?;
        let (stopping, resting, unwell, strikes) = Default::default();
        Ok(Self { name, pool, stopping, resting, unwell, strikes, front_end, project, broker, _home: home })
    }

    /// Works until `stop` ends, and then hands back the turns that it has.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (worker, callers, mut errands) = (Arc::new(self), watch::Sender::default(), JoinSet::new());
        let served = tokio::select! {
            ended = worker.answer(&callers) => ended,
            ended = worker.pull(callers.subscribe(), &mut errands) => ended,
            () = stop => Ok(()),
        };
        worker.stopping.cancel();
        let _ = timeout(PATIENCE, async { while errands.join_next().await.is_some() {} }).await;
        errands.shutdown().await;
        served
    }

    async fn answer(&self, callers: &watch::Sender<Callers>) -> Result<()> {
        let (Broker { client, address, .. }, mut refused) = (&self.broker, HashSet::new());
        let mut calls = client.subscribe(CALLS).await?;
        self.say(format!("worker {} is ready at {address}, with room for {}", self.name, self.room()));
        while let Some(call) = calls.next().await {
            let Some(Hello { name: run, version, .. }) = Hello::decode(&call.payload) else { continue };
            if let Some(inbox) = call.reply.filter(|_| !self.unwell.load(Relaxed)) {
                client.publish(inbox, Hello::encode(&self.name, self.refusal(&run)).into()).await?;
            }
            if version == VERSION {
                callers.send_modify(|callers| {
                    callers.retain(|_, called| called.elapsed() < SILENCE);
                    self.strikes.retain(|run, _| callers.contains_key(run));
                    callers.insert(run, Instant::now());
                });
            } else if refused.insert(run.clone()) {
                self.say(format!("cannot work for run {run}: it is foxden {version}, and this worker is {VERSION}"));
            }
        }
        anyhow::bail!("the connection to {address} has closed for good")
    }

    async fn pull(self: &Arc<Self>, mut callers: watch::Receiver<Callers>, errands: &mut JoinSet<()>) -> Result<()> {
        let mut scratches = HashMap::<String, Arc<Scratch>>::new();
        let mut was_connected = true;
        loop {
            self.recover().await;
            let is_connected = self.broker.client.connection_state() == State::Connected;
            if is_connected != std::mem::replace(&mut was_connected, is_connected) {
                self.say(if is_connected { "the NATS server is back" } else { "lost the NATS server; waiting for it" });
            }
            let mut runs: Vec<_> = callers.borrow_and_update().clone().into_iter().collect();
            runs.retain(|(run, called)| called.elapsed() < SILENCE && self.refusal(run).is_none());
            scratches.retain(|run, _| runs.iter().any(|(caller, _)| caller == run));
            // No run keeps the worker to itself.
            fastrand::shuffle(&mut runs);
            let had = errands.len();
            for (run, _) in runs {
                if errands.len() >= self.room() {
                    break;
                }
                sleep(COURTESY * errands.len() as u32).await;
                let post = Post { broker: self.broker.clone(), run: run.clone() };
                match post.pull().await {
                    Ok(Some(delivery)) => {
                        let scratch =
                            scratches.remove(&run).map_or_else(|| Scratch::new(&self.project).map(Arc::new), Ok)?;
                        scratches.insert(run, scratch.clone());
                        errands.spawn(Errand::run(self.clone(), scratch, post, delivery));
                    }
                    Ok(None) => {}
                    // It has not offered anything yet, or it has ended.
                    Err(_) => drop(scratches.remove(&run)),
                }
            }
            if errands.len() == had {
                tokio::select! {
                    Some(_) = errands.join_next() => {}
                    _ = timeout(REST, callers.changed()) => {}
                }
            }
        }
    }

    /// Notes that an order of `run` could not be seen through. One that is `hopeless` is not tried again.
    pub(super) fn strike(&self, run: &str, why: String, hopeless: bool) {
        let count = if hopeless { STRIKES } else { 1 + self.strikes.get(run).map_or(0, |strikes| strikes.0) };
        self.strikes.insert(run.into(), (count, why));
        self.resting.store(true, Relaxed);
    }

    fn refusal(&self, run: &str) -> Option<String> {
        self.strikes.get(run).filter(|strikes| strikes.0 >= STRIKES).map(|strikes| strikes.1.clone())
    }

    async fn recover(&self) {
        if !self.resting.swap(false, Relaxed) {
            return;
        }
        sleep(REST).await;
        while !self.model_answers().await {
            // No run is to blame for that.
            self.strikes.clear();
            self.unwell.store(true, Relaxed);
            sleep(REST).await;
        }
        if self.unwell.swap(false, Relaxed) {
            self.say("the model answers; taking tasks again");
        }
    }

    pub(super) async fn model_answers(&self) -> bool {
        let mut probe = Request { messages: vec![Message::user("Hello")], max_tokens: Some(1), ..Request::default() };
        self.pool.ready().await.is_ok() && self.pool.lease(0).ask(&mut probe, &mut |_| {}).await.is_ok()
    }

    pub(super) fn say(&self, text: impl Into<String>) {
        let _ = self.front_end.send(Arc::new(Event::Note { text: text.into() }.into()));
    }

    fn room(&self) -> usize {
        self.project.config.swarm.agents
    }
}

impl Scratch {
    /// Makes one, after removing those that killed workers left.
    fn new(settings: &Project) -> Result<Self> {
        let shelf = settings.dirs.cache.join("worker");
        let make = || {
            fs::create_dir_all(&shelf)?;
            let turn = File::open(&shelf)?;
            turn.lock()?;
            let left = fs::read_dir(&shelf)?.flatten();
            left.for_each(|folder| drop(Self::take(settings, folder.path())));
            let root = shelf.join(fresh());
            // Without a repository of its own, one further up would lend it ignore rules.
            git2::Repository::init(&root)?;
            Self::take(settings, root)
        };
        make().with_context(|| format!("cannot write to {}; set FOXDEN_HOME", shelf.display()))
    }

    fn take(settings: &Project, root: PathBuf) -> Result<Self> {
        let (lock, mut project) = (File::open(&root)?, settings.clone());
        lock.try_lock()?;
        (project.root, project.trusted) = (root.canonicalize()?, false);
        Ok(Self { project, fetching: Mutex::default(), mismatch: OnceCell::new(), _lock: lock })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.project.state());
        let _ = fs::remove_dir_all(&self.project.root);
    }
}

/// The machine's name and the process's id.
fn default_name() -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("{:.16}-{}", host.split('.').next().unwrap_or_default(), std::process::id())
}
