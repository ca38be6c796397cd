//! `foxden provision`.

use std::io::{IsTerminal, Write, stderr, stdin};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::args::Args;
use crate::config::{Mode, Project};
use crate::pool::Rentals;
use crate::protocol::{Halt, Verdict};
use crate::provision::{self, Ending, Limits, Offer, Owner, RunPod, Tagged};
use crate::ui::{Output, Signals};

#[derive(Debug, clap::Args)]
pub struct Provision {
    /// The kind of GPU, such as A40 or "RTX 4090" [default: the cheapest that holds the model]
    #[arg(long, value_name = "NAME")]
    gpu: Option<String>,
    /// The conversations that the server holds at once [default: swarm.agents]
    #[arg(short = 'n', long, value_name = "N", alias = "agents", value_parser = clap::value_parser!(u8).range(1..=64))]
    slots: Option<u8>,
    /// Destroy it after this long without work; a bare number is minutes
    #[arg(long, value_name = "TIME", default_value = "15m", alias = "idle-timeout", value_parser = time)]
    idle: Duration,
    /// Destroy it once it has cost this much
    #[arg(long, value_name = "DOLLARS", default_value = "5", aliases = ["max-spend", "cap"], value_parser = dollars)]
    max_cost: f64,
    /// Destroy it if its server is not ready after this long
    #[arg(long, value_name = "TIME", default_value = "20m", value_parser = time)]
    start_timeout: Duration,
    /// The container image, whose entry point is llama-server
    #[arg(long, value_name = "IMAGE", default_value = "ghcr.io/ggml-org/llama.cpp:server-cuda")]
    server_image: String,
    /// Destroy what a crash left, and the pods named here that another machine's foxden rented
    #[arg(long, value_name = "POD", num_args = 0..)]
    reconcile: Option<Vec<String>>,
    /// Only show the price, or what --reconcile would destroy
    #[arg(long)]
    dry_run: bool,
    /// The address of the API [default: https://api.runpod.io]
    #[arg(long, value_name = "URL", env = "FOXDEN_RUNPOD_URL")]
    api_url: Option<String>,
    /// The address of a pod's server, with {id} for the pod [default: RunPod's proxy, or an API on loopback itself]
    #[arg(long, value_name = "URL", env = "FOXDEN_RUNPOD_SERVER_URL")]
    server_url: Option<String>,
}

fn time(text: &str) -> Result<Duration> {
    let time = match text.parse::<f64>() {
        Ok(minutes) => Duration::try_from_secs_f64(minutes * 60.0).ok(),
        Err(_) => text.parse::<SignedDuration>().ok().and_then(|time| time.try_into().ok()),
    };
    time.filter(|time| !time.is_zero()).context("write a time such as 90s, 15m or 2h")
}

fn dollars(text: &str) -> Result<f64> {
    let amount = text.trim_start_matches('$').parse::<f64>().ok();
    amount.filter(|amount| amount.is_finite() && *amount > 0.0).context("write an amount above 0, such as 2.50")
}

impl Provision {
    pub async fn run(mut self, project: &Project, args: &Args, output: Output) -> Result<u8> {
        self.dry_run |= project.config.mode == Mode::Plan;
        let runpod = RunPod::new(self.api_url.as_deref(), self.server_url.as_deref())?;
        let rentals = Rentals::of(&project.dirs);
        let tagged = provision::tagged(&runpod, &rentals).await.map_err(failed)?;
        if let Some(named) = &self.reconcile {
            return self.reconcile(&tagged, named, &runpod, &rentals, output).await;
        }
        for Tagged { pod, hourly, .. } in tagged.iter().filter(|tagged| tagged.owner == Owner::Gone) {
            let advice = "`foxden provision --reconcile` destroys it";
            output.warn(&format!("Pod {pod} is left over from a crash, and costs ${hourly:.2} an hour. {advice}."));
        }

        let slots = self.slots.map_or(project.config.swarm.agents, usize::from);
        let offer = Offer::find(&runpod, self.gpu.as_deref(), args.model.as_deref(), slots, &self.server_image).await?;
        let limits = Limits { start: self.start_timeout, idle: self.idle, cost: self.max_cost };
        let (idle, cap) = (SignedDuration::try_from(limits.idle)?, limits.cost);
        let row = json!({"type": "offer", "offer": offer, "idle_secs": idle.as_secs_f64(), "max_cost": cap});
        output
            .row(&row, &format!("{offer}\nIt is destroyed after {idle:#} without work, at ${cap:.2}, or on Ctrl-C."))?;
        if self.dry_run {
            return Ok(0);
        }
        if !args.agrees() {
            ask()?;
        }

        // Kept to the end, so that a second signal cannot cut the destruction short.
        let mut signals = Signals::catch()?;
        // Nor may a terminal that has closed.
        let tell = move |row: Value, text: String| drop(output.row(&row, &text));
        let ending = provision::rent(&runpod, &rentals, &offer, limits, signals.next(), &tell).await.map_err(failed)?;
        let (reason, text, code) = match ending {
            Ending::Idle => ("idle", "It had no work for the time that --idle allows.", 0),
            Ending::Capped => ("max_cost", "It reached --max-cost.", 0),
            Ending::Stopped => ("interrupted", "Stopped at your request.", Verdict::Interrupted.exit_code()),
        };
        tell(json!({"type": "ended", "reason": reason}), text.into());
        Ok(code)
    }

    async fn reconcile(
        &self,
        tagged: &[Tagged],
        named: &[String],
        runpod: &RunPod,
        rentals: &Rentals,
        output: Output,
    ) -> Result<u8> {
        let names = |name: &String, pod: &Tagged| [&pod.pod, &pod.tag].contains(&name);
        for name in named {
            ensure!(tagged.iter().any(|pod| names(name, pod)), "the account has no pod `{name}` that foxden tagged");
        }
        let mut code = 0;
        for pod in tagged {
            let is_named = named.iter().any(|name| names(name, pod));
            let (kind, fate) = match pod.owner {
                Owner::Live => ("kept", "is in use by a running `foxden provision`".into()),
                Owner::Elsewhere if !is_named => {
                    ("kept", "was rented by another user or machine; name it after --reconcile to destroy it".into())
                }
                _ if self.dry_run => ("leftover", "would be destroyed".into()),
                _ => match pod.destroy(runpod, rentals).await {
                    Ok(()) => ("destroyed", "is destroyed".into()),
                    Err(error) => {
                        code = Verdict::Failed.exit_code();
                        ("failed", format!("is left: {error:#}"))
                    }
                },
            };
            let row = json!({"type": kind, "pod": pod.pod, "tag": pod.tag, "hourly": pod.hourly, "owner": pod.owner});
            output.row(&row, &format!("Pod {} (${:.2} an hour) {fate}.", pod.pod, pod.hourly)).ok();
        }
        if tagged.is_empty() {
            output.warn("The account has no pod that foxden tagged.");
        }
        Ok(code)
    }
}

fn ask() -> Result<(), Halt> {
    if !stdin().is_terminal() {
        let reason = "renting costs money, and there is no terminal to ask at; pass -y to agree".into();
        return Err(Halt { verdict: Verdict::NeedsConsent, reason });
    }
    let mut answer = String::new();
    let asked = write!(stderr(), "Rent it? [y/N] ").and_then(|()| stdin().read_line(&mut answer));
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" if asked.is_ok() => Ok(()),
        _ => Err(Halt { verdict: Verdict::Failed, reason: "nothing was rented, as you did not agree".into() }),
    }
}

fn failed(error: anyhow::Error) -> anyhow::Error {
    Halt { verdict: Verdict::Failed, reason: format!("{error:#}") }.into()
}
