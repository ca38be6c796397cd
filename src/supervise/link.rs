//! The address of whichever actor currently fills a place in the tree.

use ractor::{ActorRef, Message, RpcReplyPort};
use tokio::sync::{oneshot, watch};

/// An address that survives its actor's restarts.
pub struct Link<M>(watch::Sender<Option<ActorRef<M>>>);

impl<M> Clone for Link<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M> Default for Link<M> {
    fn default() -> Self {
        Self(watch::Sender::new(None))
    }
}

impl<M: Message> Link<M> {
    /// Points the link at a newly started actor.
    pub fn set(&self, actor: ActorRef<M>) {
        self.0.send_replace(Some(actor));
    }

    /// Sends a message that does not matter to the actor's successor.
    pub fn cast(&self, message: M) {
        if let Some(actor) = &*self.0.borrow() {
            let _ = actor.cast(message);
        }
    }

    /// Asks until one of the actor's lives answers. If none ever does, the root is about to kill the caller too.
    pub async fn call<R>(&self, message: impl Fn(RpcReplyPort<R>) -> M) -> R {
        let mut lives = self.0.subscribe();
        loop {
            lives.mark_unchanged();
            let (port, reply) = oneshot::channel();
            self.cast(message(port.into()));
            tokio::select! {
                biased;
                Ok(reply) = reply => return reply,
                _ = lives.changed() => {}
            }
        }
    }
}
