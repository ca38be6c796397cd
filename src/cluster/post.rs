//! What one run keeps on the broker: a queue of orders, a log for each order, and objects.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::consumer::{PullConsumer, pull};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{self, RawMessageErrorKind, RetentionPolicy};
use async_nats::jetstream::{self, ErrorCode, object_store};
use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::time::{sleep, timeout};

use super::broker::{Broker, PATIENCE};
use super::wire::{Word, fresh};

/// How long the broker keeps what an abandoned run left.
const LIFETIME: Duration = Duration::from_secs(24 * 3600);
const CONSUMER: &str = "workers";
const MAX_OBJECT_BYTES: usize = 2 << 30;
/// How often a request may fail at a broker that answers others.
const TRIES: u32 = 3;
const RETRY: Duration = Duration::from_millis(200);

/// One run's streams. Its methods wait out a broker that is away.
#[derive(Clone)]
pub struct Post {
    pub broker: Broker,
    pub run: String,
}

/// An order as the queue hands it out. Unless it is acknowledged, it comes again after `redelivery` of silence.
pub struct Delivery {
    pub message: jetstream::Message,
    pub redelivery: Duration,
}

/// A place in an order's log.
#[derive(Clone)]
pub struct Log {
    pub post: Post,
    pub order: String,
    /// The number of the last message that was read or written.
    pub position: u64,
}

impl Post {
    /// Makes the streams, unless they exist.
    pub async fn open(&self, redelivery: Duration) -> Result<()> {
        let (jetstream, max_age) = (&self.broker.jetstream, LIFETIME);
        let stream = |kind: &str, retention| {
            let (name, subjects) = (self.stream(kind), vec![self.subject(kind, "*")]);
            jetstream.get_or_create_stream(stream::Config { name, subjects, retention, max_age, ..Default::default() })
        };
        self.insist(|| async {
            let objects = object_store::Config { bucket: self.stream("objects"), max_age, ..Default::default() };
            jetstream.create_object_store(objects).await?;
            stream("logs", RetentionPolicy::Limits).await?;
            let pull = pull::Config { durable_name: Some(CONSUMER.into()), ack_wait: redelivery, ..Default::default() };
            stream("orders", RetentionPolicy::WorkQueue).await?.get_or_create_consumer(CONSUMER, pull).await?;
            Ok(())
        })
        .await
    }

    /// Deletes the run's streams, and the empty ones of abandoned runs. It does not wait for the broker.
    pub async fn close(&self) -> Result<()> {
        let (jetstream, long_ago) =
            (&self.broker.jetstream, jiff::Timestamp::now().as_second() - LIFETIME.as_secs() as i64);
        let (mut streams, mut spent) = (jetstream.streams(), Vec::new());
        while let Some(stream::Info { config, created, state, .. }) = streams.next().await.transpose()? {
            let run = re!(r"^(?:OBJ_)?foxden-(\w+)-(orders|logs|objects)$").captures(&config.name);
            let is_abandoned = state.messages == 0 && created.max(state.last_timestamp).unix_timestamp() < long_ago;
            if run.is_some_and(|run| run[1] == self.run || is_abandoned) {
                spent.push(config.name);
            }
        }
        let deleted = join_all(spent.iter().map(|name| jetstream.delete_stream(name))).await;
        Ok(deleted.into_iter().try_for_each(|outcome| outcome.map(drop))?)
    }

    /// Opens the log of `order`, and puts the order on the queue.
    pub async fn enqueue(&self, order: &str) -> Result<()> {
        self.log(order, 0).append(&Word::Offered).await?;
        let message = PublishMessage::build().payload(order.to_owned().into()).message_id(order);
        self.publish(self.subject("orders", order), message).await.map(drop)
    }

    /// The next order on the queue, if there is one now.
    pub async fn pull(&self) -> Result<Option<Delivery>> {
        let consumer = self.broker.jetstream.get_consumer_from_stream(CONSUMER, self.stream("orders"));
        let consumer: PullConsumer = consumer.await?;
        let mut batch = consumer.fetch().max_messages(1).messages().await?;
        let message = timeout(PATIENCE, batch.next()).await?.and_then(Result::ok);
        Ok(message.map(|message| Delivery { message, redelivery: consumer.cached_info().config.ack_wait }))
    }

    pub fn log(&self, order: &str, position: u64) -> Log {
        Log { post: self.clone(), order: order.into(), position }
    }

    pub async fn has(&self, name: &str) -> bool {
        async { anyhow::Ok(self.objects().await?.info(name).await?) }.await.is_ok()
    }

    pub async fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        ensure!(bytes.len() <= MAX_OBJECT_BYTES, "a bundle may have at most {} GiB", MAX_OBJECT_BYTES >> 30);
        self.insist(|| async { Ok(self.objects().await?.put(name, &mut &*bytes).await.map(drop)?) }).await
    }

    pub async fn get(&self, name: &str) -> Result<Vec<u8>> {
        let got = self.insist(|| async {
            let (mut object, mut bytes) = (self.objects().await?.get(name).await?, Vec::new());
            while timeout(4 * PATIENCE, object.read_buf(&mut bytes)).await?? > 0 {
                ensure!(bytes.len() <= MAX_OBJECT_BYTES, "it is too large");
            }
            Ok(bytes)
        });
        got.await.with_context(|| format!("cannot get the object {name}"))
    }

    async fn objects(&self) -> Result<object_store::ObjectStore> {
        Ok(self.broker.jetstream.get_object_store(self.stream("objects")).await?)
    }

    /// Stores `message` and gives its number. By its id, the broker knows one that comes again after a lost answer.
    async fn publish(&self, subject: String, message: PublishMessage) -> Result<u64> {
        let send = || self.broker.jetstream.send_publish(subject.clone(), message.clone());
        self.insist(|| async { Ok(send().await?.await?.sequence) }).await
    }

    /// Makes a request until it works, or until it is plain that no outage is to blame.
    async fn insist<T, F: Future<Output = Result<T>>>(&self, request: impl Fn() -> F) -> Result<T> {
        for _ in 1..TRIES {
            if let Ok(answer) = request().await {
                return Ok(answer);
            }
            sleep(RETRY).await;
            while !self.broker.answers().await {
                sleep(RETRY).await;
            }
        }
        // The client's errors repeat their causes.
        request().await.map_err(|error| anyhow::anyhow!("{error}"))
    }

    fn stream(&self, kind: &str) -> String {
        format!("foxden-{}-{kind}", self.run)
    }

    fn subject(&self, kind: &str, order: &str) -> String {
        format!("foxden.{}.{kind}.{order}", self.run)
    }
}

impl Log {
    /// Adds `word`, if nobody else has added any since this position.
    pub async fn append(&mut self, word: &Word) -> Result<()> {
        let (post, id, mut bytes) = (&self.post, fresh(), serde_json::to_vec(word)?);
        if bytes.len() > post.broker.client.max_payload() / 2 {
            post.put(&id, &bytes).await?;
            bytes = serde_json::to_vec(&Word::Stored(id.clone()))?;
        }
        let message = PublishMessage::build().payload(bytes.into()).message_id(id);
        self.position =
            post.publish(self.subject("logs"), message.expected_last_subject_sequence(self.position)).await?;
        self.whisper("live", Vec::new()).await;
        Ok(())
    }

    /// Ends the log whatever its position, which shuts its writer out.
    pub async fn withdraw(&self) -> Result<()> {
        let message = PublishMessage::build().payload(serde_json::to_vec(&Word::Withdrawn)?.into());
        self.post.publish(self.subject("logs"), message).await.map(drop)
    }

    /// The word after this position, if there is one yet.
    pub async fn next(&mut self) -> Result<Option<Word>> {
        let Some(message) = self.find(Some(self.position + 1)).await? else { return Ok(None) };
        self.position = message.sequence;
        let word = match serde_json::from_slice(&message.payload) {
            Ok(Word::Stored(name)) => serde_json::from_slice(&self.post.get(&name).await?),
            word => word,
        };
        word.map(Some).context("its log holds what this version of foxden cannot read")
    }

    /// The number of the last message, unless the broker no longer has the log.
    pub async fn end(&self) -> Result<Option<u64>> {
        Ok(self.find(None).await?.map(|message| message.sequence))
    }

    /// Sends `bytes` to whoever listens on the order's `channel` now. The broker does not keep them.
    pub async fn whisper(&self, channel: &str, bytes: Vec<u8>) {
        let _ = self.post.broker.client.publish(self.subject(channel), bytes.into()).await;
    }

    pub async fn listen(&self, channel: &str) -> Result<async_nats::Subscriber> {
        Ok(self.post.broker.client.subscribe(self.subject(channel)).await?)
    }

    /// The first message `from` that number on, or else the last.
    async fn find(&self, from: Option<u64>) -> Result<Option<StreamMessage>> {
        let stream = self.post.broker.jetstream.get_stream_no_info(self.post.stream("logs")).await?;
        let ask = || match from {
            Some(from) => stream.raw_message_builder().sequence(from).next_by_subject(self.subject("logs")),
            None => stream.raw_message_builder().last_by_subject(self.subject("logs")),
        };
        let is_absent = |kind| match kind {
            RawMessageErrorKind::JetStream(error) => error.error_code() == ErrorCode::STREAM_NOT_FOUND,
            kind => kind == RawMessageErrorKind::NoMessageFound,
        };
        let found = self.post.insist(|| async {
            match ask().send().await {
                Err(error) if is_absent(error.kind()) => Ok(None),
                found => Ok(Some(found?)),
            }
        });
        found.await
    }

    fn subject(&self, kind: &str) -> String {
        self.post.subject(kind, &self.order)
    }
}
