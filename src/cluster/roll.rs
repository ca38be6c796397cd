//! A run's roll call: it lets workers know of the run, and the user know of the workers.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use async_nats::connection::State;
use futures_util::StreamExt;
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval};

use super::post::Post;
use super::wire::{CALLS, Hello, VERSION};
use crate::protocol::clip;
use crate::tools::Commons;

const MAX_REMARK: usize = 2_000;
const ROUND: Duration = Duration::from_secs(1);
/// After this long without an answer, there are taken to be no workers.
const SILENCE: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, PartialEq)]
enum Attendance {
    Some,
    None,
    NoBroker,
}

/// Calls for workers every second and whenever there is `news`, and notes who answers.
pub async fn call(Post { broker, run }: &Post, news: &Notify, commons: &Commons) -> Result<()> {
    let (client, address) = (&broker.client, &broker.address);
    let (inbox, mut rounds) = (client.new_inbox(), interval(ROUND));
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut answers = client.subscribe(inbox.clone()).await?;
    let (mut known, mut heard, mut was) = (HashSet::new(), Instant::now(), Attendance::Some);
    loop {
        tokio::select! {
            biased;
            Some(answer) = answers.next() => {
                let Some(Hello { name, version, refusal }) = Hello::decode(&answer.payload) else { continue };
                let text = if version != VERSION {
                    format!("refused the worker {name}: it is foxden {version}, and this run needs {VERSION}")
                } else if let Some(why) = refusal {
                    format!("worker {name} takes no more of this run: {why}")
                } else {
                    heard = Instant::now();
                    format!("worker {name} is here")
                };
                if known.insert(text.clone()) {
                    remark(commons, &text).await;
                }
                continue;
            }
            _ = rounds.tick() => {}
            () = news.notified() => {}
        }
        let now = if client.connection_state() == State::Connected {
            client.publish_with_reply(CALLS, inbox.clone(), Hello::encode(run, None).into()).await?;
            if heard.elapsed() < SILENCE { Attendance::Some } else { Attendance::None }
        } else {
            // The workers need a moment to come back too.
            heard = Instant::now();
            Attendance::NoBroker
        };
        let text = match (std::mem::replace(&mut was, now), now) {
            (before, now) if before == now => continue,
            (_, Attendance::NoBroker) => format!("lost the NATS server at {address}; waiting for it"),
            (_, Attendance::None) => {
                known.retain(|text| !text.ends_with(" is here"));
                format!("no workers are there; waiting for one. `foxden worker --nats {address}` starts one")
            }
            (Attendance::NoBroker, Attendance::Some) => "the NATS server is back".into(),
            (_, Attendance::Some) => continue,
        };
        commons.journal.note(text).await;
    }
}

/// Notes something that holds a worker's words.
pub async fn remark(commons: &Commons, text: &str) {
    commons.journal.note(clip(&commons.masker.mask(text), MAX_REMARK)).await;
}
