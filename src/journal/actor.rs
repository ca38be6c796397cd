//! The one writer of a run's entries, and the handle through which every other actor reaches it.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use tokio::sync::{mpsc, watch};

use super::{RunLock, Store};
use crate::protocol::{Entry, Event};
use crate::supervise::{Link, blocking, failpoint};

/// A run's journal.
#[derive(Clone)]
pub struct Journal {
    link: Link<Request>,
    /// Everything recorded so far. Readers keep a position in it, so none can miss an entry.
    log: watch::Sender<Vec<Arc<Entry>>>,
    front_end: mpsc::UnboundedSender<Arc<Entry>>,
}

impl Journal {
    /// A journal that already holds `past`, and shows each new event to `front_end`. It works once its actor runs.
    pub fn new(past: Vec<Entry>, front_end: mpsc::UnboundedSender<Arc<Entry>>) -> Self {
        Self { link: Link::default(), log: watch::Sender::new(past.into_iter().map(Arc::new).collect()), front_end }
    }

    /// Makes `event` durable, exactly once, even if the journal's actor crashes on the way.
    pub async fn record(&self, event: Event) {
        let (ticket, entry) = (fastrand::i64(..), Arc::new(Entry::from(event)));
        self.link.call(|done| Request::Append(ticket, entry.clone(), done)).await;
    }

    /// Records `event` without waiting for it.
    pub fn post(&self, event: Event) {
        let journal = self.clone();
        tokio::spawn(async move { journal.record(event).await });
    }

    /// Records something that the user should know.
    pub async fn note(&self, text: impl Into<String>) {
        self.record(Event::Note { text: text.into() }).await;
    }

    /// Shows `event` to the front end without recording it.
    pub fn show(&self, event: Event) {
        let _ = self.front_end.send(Arc::new(event.into()));
    }

    /// Waits for the entries that are on their way, such as the last words of a killed actor.
    pub async fn settle(&self) {
        self.link.call(Request::Settle).await;
    }

    /// The entries from `position` on, which is moved past them.
    pub fn read(&self, position: &mut usize) -> Vec<Arc<Entry>> {
        let log = self.log.borrow();
        log[std::mem::replace(position, log.len())..].to_vec()
    }

    /// Waits until there are more entries than `length`, and gives their number.
    pub async fn longer_than(&self, length: usize) -> usize {
        self.log.subscribe().wait_for(|log| log.len() > length).await.map_or(length, |log| log.len())
    }

    fn publish(&self, entry: Arc<Entry>) {
        let _ = self.front_end.send(entry.clone());
        self.log.send_modify(|log| log.push(entry));
    }
}

/// What the journal's actor can be asked.
pub enum Request {
    Append(i64, Arc<Entry>, RpcReplyPort<()>),
    Settle(RpcReplyPort<()>),
}

/// The actor behind a [`Journal`].
#[derive(Clone)]
pub struct JournalActor {
    /// The handle that it serves.
    pub journal: Journal,
    /// Held for as long as it can write.
    pub lock: Arc<RunLock>,
}

impl Actor for JournalActor {
    type Msg = Request;
    type State = Store;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Request>, (): ()) -> Result<Store, ActorProcessingErr> {
        let known = self.journal.log.borrow().len();
        let open =
            || Store::open(&self.lock.state).and_then(|store| Ok((store.entries(&self.lock.run, known)?, store)));
        // This finds the run's opening, and an entry that a predecessor wrote and died before publishing.
        let (unpublished, store) = blocking(open).map_err(|error| format!("{error:#}"))?;
        unpublished.into_iter().for_each(|entry| self.journal.publish(Arc::new(entry)));
        self.journal.link.set(myself);
        Ok(store)
    }

    async fn handle(
        &self,
        _: ActorRef<Request>,
        request: Request,
        store: &mut Store,
    ) -> Result<(), ActorProcessingErr> {
        let done = match request {
            Request::Settle(done) => done,
            Request::Append(ticket, entry, done) => {
                // Not `blocking`: moving to another thread costs as much CPU as the commit, and only this actor
                // holds a worker so.
                let added = store.append(&self.lock, ticket, &entry).map_err(|error| format!("{error:#}"))?;
                failpoint("journal");
                if added {
                    self.journal.publish(entry);
                }
                done
            }
        };
        let _ = done.send(());
        Ok(())
    }
}
