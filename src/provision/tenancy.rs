//! One rental, from the intent to the proof that its pod is gone.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::FutureExt;
use reqwest::{Client, StatusCode};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::runpod::{BRIEFLY, PATIENCE, Pod, refusal, retried};
use super::{Offer, RunPod, leftovers};
use crate::config::Secret;
use crate::llm::client_for;
use crate::pool::{Rental, Rentals};

/// What a pod may cost against its GPU's price, which leaves the disk out.
const MARKUP: f64 = 1.1;
/// How long a server that was ready may fail to answer.
const SILENCE: Duration = Duration::from_secs(120);

/// When a rental ends by itself.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The time that its server may take to start.
    pub start: Duration,
    /// The time that its server may be without work.
    pub idle: Duration,
    /// The dollars that it may cost.
    pub cost: f64,
}

/// Why a rental ended, if nothing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It had no work.
    Idle,
    /// It reached its spending cap.
    Capped,
    /// The user stopped it.
    Stopped,
}

/// Hears how far a rental has come, as data and in words.
type Tell = dyn Fn(Value, String);

/// What is known of the pod.
enum Holding {
    /// It was asked for, and may or may not exist.
    Unknown,
    Refused,
    Pod(String),
}

struct Tenancy<'a> {
    runpod: &'a RunPod,
    rentals: &'a Rentals,
    offer: &'a Offer,
    limits: Limits,
    tell: &'a Tell,
    record: Rental,
    holding: Holding,
    meter: Meter,
}

/// Counts the cost on the wall clock, which unlike `Instant` runs on while a laptop sleeps.
#[derive(Clone, Copy)]
struct Meter {
    began: SystemTime,
    hourly: f64,
}

/// Rents `offer` until a limit is reached, something fails or `stop` is ready. In each case the pod is destroyed.
pub async fn rent(
    runpod: &RunPod,
    rentals: &Rentals,
    offer: &Offer,
    limits: Limits,
    stop: impl Future<Output = ()>,
    tell: &Tell,
) -> Result<Ending> {
    let record = Rental { tag: leftovers::new_tag(), terms: offer.to_string(), key: Secret::random()?.0, url: None };
    let lock = rentals.claim(&record.tag)?;
    rentals.save(&record)?;

    let meter = Meter { began: SystemTime::now(), hourly: offer.hourly };
    let mut tenancy = Tenancy { runpod, rentals, offer, limits, tell, record, holding: Holding::Unknown, meter };
    let ending = tokio::select! {
        biased;
        ending = AssertUnwindSafe(tenancy.hold()).catch_unwind() => ending.unwrap_or_else(|_| bail!("foxden panicked")),
        () = stop => Ok(Ending::Stopped),
    };
    match (tenancy.release().await, ending) {
        (Ok(()), ending) => rentals.forget(&tenancy.record.tag, lock).and(ending),
        (Err(error), Err(cause)) => bail!("{cause:#}\n{error:#}"),
        (Err(error), Ok(_)) => Err(error),
    }
}

impl Tenancy<'_> {
    async fn hold(&mut self) -> Result<Ending> {
        let pod = match self.runpod.create(&self.record.tag, self.offer, &self.record.key).await {
            Ok(pod) => pod,
            Err(error) if refusal(&error).is_some() => {
                self.holding = Holding::Refused;
                return Err(error.context("nothing was rented"));
            }
            Err(error) => self.find().await.map_err(|_| error)?,
        };
        self.holding = Holding::Pod(pod.id.clone());
        self.meter.hourly = self.meter.hourly.max(pod.cost);
        let text = format!("Pod {} ({}) is rented. Its server is fetching the model.", pod.id, self.record.tag);
        (self.tell)(json!({"type": "created", "pod": pod.id, "tag": self.record.tag}), text);
        let (meter, cap) = (self.meter, self.limits.cost);
        tokio::select! {
            () = meter.reaches(cap) => Ok(Ending::Capped),
            ending = self.serve(&pod.id) => ending,
        }
    }

    /// The pod of a request whose answer was lost.
    async fn find(&self) -> Result<Pod> {
        let look = async || {
            let pods = self.runpod.pods().await?;
            pods.into_iter().find(|pod| pod.name == self.record.tag).context("it is not on the list")
        };
        retried(BRIEFLY, look).await
    }

    async fn serve(&mut self, pod: &str) -> Result<Ending> {
        let url = self.runpod.server(pod)?;
        let client = client_for(&url.parse()?).timeout(PATIENCE).build()?;
        let (server, Limits { start, idle, .. }) = (Server { client, url, key: self.record.key.clone() }, self.limits);
        while !server.is_ready().await? {
            ensure!(since(self.meter.began) < start, "the server did not start within --start-timeout");
            self.check(pod).await?;
        }
        let url = format!("{}/v1", server.url);
        self.record.url = Some(url.clone());
        self.rentals.save(&self.record)?;
        let text = format!("{url} is in the pool of every foxden command, for as long as this one runs.");
        (self.tell)(json!({"type": "ready", "url": url}), text);

        let (mut work, mut worked, mut answered) = (Vec::new(), SystemTime::now(), SystemTime::now());
        loop {
            self.check(pod).await?;
            match server.work().await {
                Ok(done) if done != work => (work, worked, answered) = (done, SystemTime::now(), SystemTime::now()),
                Ok(_) if since(worked) >= idle => return Ok(Ending::Idle),
                Ok(_) => answered = SystemTime::now(),
                Err(error) if since(answered) >= SILENCE.min(idle) => bail!("the server stopped answering: {error}"),
                Err(_) => {}
            }
        }
    }

    /// Pauses, for longer as the pod ages, then fails if RunPod says that it has stopped or costs more than was agreed.
    async fn check(&self, id: &str) -> Result<()> {
        sleep((since(self.meter.began) / 10).clamp(Duration::from_millis(100), Duration::from_secs(10))).await;
        // An outage of the API does no harm to a pod.
        let Ok(pod) = self.runpod.pod(id).await else { return Ok(()) };
        let Pod { status, cost, .. } = pod.context("the pod was terminated from outside")?;
        ensure!(!matches!(&*status, "EXITED" | "ERROR"), "the pod stopped, with the status {status}");
        let agreed = self.offer.hourly;
        ensure!(cost <= agreed * MARKUP, "RunPod charges ${cost:.2} an hour, not the ${agreed:.2} that it quoted");
        Ok(())
    }

    async fn release(&mut self) -> Result<()> {
        if self.record.url.take().is_some() {
            // This only sends the pools away a little sooner, so a full disk must not stop what follows.
            self.rentals.save(&self.record).ok();
        }
        let pod = match &self.holding {
            Holding::Refused => return Ok(()),
            Holding::Pod(id) => id.clone(),
            Holding::Unknown => self.find().await.map(|pod| pod.id).map_err(|error| {
                let advice = "In case it turns up, run `foxden provision --reconcile` in a few minutes";
                anyhow!("the pod {} was asked for, but {error:#}. {advice}", self.record.tag)
            })?,
        };
        self.runpod.destroy(&pod).await?;
        let cost = self.meter.cost();
        let text = format!("Pod {pod} is destroyed. It cost about ${cost:.2}.");
        (self.tell)(json!({"type": "destroyed", "pod": pod, "cost": cost}), text);
        Ok(())
    }
}

impl Meter {
    fn cost(self) -> f64 {
        self.hourly * since(self.began).as_secs_f64() / 3600.0
    }

    async fn reaches(self, dollars: f64) {
        while self.cost() < dollars {
            sleep(Duration::from_millis(500)).await;
        }
    }
}

fn since(time: SystemTime) -> Duration {
    time.elapsed().unwrap_or_default()
}

/// The `llama-server` in a pod.
struct Server {
    client: Client,
    url: String,
    key: String,
}

impl Server {
    async fn get(&self, path: &str) -> reqwest::Result<String> {
        let request = self.client.get(format!("{}{path}", self.url)).bearer_auth(&self.key);
        request.send().await?.error_for_status()?.text().await
    }

    /// Whether it has loaded its model. One that works for strangers is an error.
    async fn is_ready(&self) -> Result<bool> {
        if self.get("/v1/models").await.is_err() {
            return Ok(false);
        }
        let keyless = self.client.post(format!("{}/v1/chat/completions", self.url)).json(&json!({}));
        match keyless.send().await.map(|response| response.status()) {
            Ok(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Ok(true),
            Ok(status) if !status.is_server_error() => bail!("the server does not ask for its key"),
            _ => Ok(false),
        }
    }

    /// Its counters, which move with each step of any request. A server that has none looks idle.
    async fn work(&self) -> reqwest::Result<Vec<String>> {
        self.get("/v1/models").await?;
        let metrics = self.get("/metrics").await.unwrap_or_default();
        Ok(metrics.lines().filter(|line| line.contains("_total")).map(String::from).collect())
    }
}
