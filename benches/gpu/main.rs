//! Runs the pool's own admission rules against a simulated GPU. Every figure that it prints is simulated.
//!
//!     cargo bench --bench gpu                     # the tables
//!     cargo bench --bench gpu -- chart FILE       # the same, and a chart
//!     cargo bench --bench gpu -- serve SPEEDUP    # the card alone, for benches/gpu_swarm.py

#[path = "../../src/pool/admission/mod.rs"]
pub mod admission;
mod card;
mod chart;
mod work;

use std::error::Error;
use std::ops::Range;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use card::{Card, H100, RTX_3090, Server, Stream};
use work::{Client, Work};

const AGENTS: usize = 16;
/// The constants of admission were chosen on seeds below 100.
const SEEDS: Range<u64> = 200..212;
/// The conversations' final tokens over the cache's. At 3.2 it holds five of sixteen.
const LOADS: [f64; 6] = [0.5, 1.0, 1.5, 2.0, 3.2, 4.0];
/// What the server publishes, as a share of its real capacity, and whether it reports cached tokens.
const SERVERS: [(&str, Option<f64>, bool); 6] = [
    ("Published", Some(1.0), true),
    ("Published, no counts", Some(1.0), false),
    ("Absent", None, true),
    ("Doubled", Some(2.0), true),
    ("Halved", Some(0.5), true),
    ("Absent, no counts", None, false),
];

/// For each seed, the speed of an uncapped client and then of the pool on each of [`SERVERS`], where that of the best
/// fixed cap for the seed is 1.
fn speeds(card: Card, load: f64, tail: bool) -> Vec<Vec<f64>> {
    let of_seed = |seed| {
        let work = Work::new(seed, AGENTS, card.cache_tokens as f64 * load, tail);
        let capped: Vec<f64> = (1..=AGENTS).map(|cap| work.run(card, Client::capped(cap))).collect();
        let best = capped.iter().copied().fold(f64::INFINITY, f64::min);
        let pooled = SERVERS.iter().map(|(_, share, counts)| {
            work.run(card, Client::pool(share.map(|share| (card.cache_tokens as f64 * share) as u64), *counts))
        });
        [capped[AGENTS - 1]].into_iter().chain(pooled).map(|seconds| best / seconds).collect()
    };
    SEEDS.map(of_seed).collect()
}

/// Prints a table, and gives its rows of geometric means.
fn table(title: &str, card: Card, loads: &[f64], tail: bool) -> Vec<Vec<f64>> {
    let names = SERVERS.map(|(name, ..)| name).join(" | ");
    println!("\n{title}\n\n| Load | Uncapped | {names} | Published: range |\n{}|", "|---".repeat(SERVERS.len() + 3));
    let row = |load: &f64| {
        let seeds = speeds(card, *load, tail);
        let mean = |column| {
            (seeds.iter().map(|seed: &Vec<f64>| f64::ln(seed[column])).sum::<f64>() / seeds.len() as f64).exp()
        };
        let means: Vec<f64> = (0..=SERVERS.len()).map(mean).collect();
        let [low, high] = [f64::min, f64::max].map(|pick| seeds.iter().map(|seed| seed[1]).fold(seeds[0][1], pick));
        let cells: String = means.iter().map(|mean| format!(" {mean:.2} |")).collect();
        println!("| {load} |{cells} {low:.2} to {high:.2} |");
        means
    };
    loads.iter().map(row).collect()
}

fn sweep() -> Vec<chart::Panel> {
    println!("Simulated speed of {AGENTS} agents, where the best fixed cap in hindsight is 1");
    let mut panels = Vec::new();
    for (card, tail) in [(RTX_3090, false), (RTX_3090, true), (H100, false), (H100, true)] {
        let title = format!("{}, {}", card.name, if tail { "long-tailed tool calls" } else { "0.3 s tool calls" });
        panels.push(chart::Panel { rows: table(&title, card, &LOADS, tail), title });
    }
    table("RTX 3090 that slows down beyond three streams", Card { comfortable: 3.0, ..RTX_3090 }, &[1.0, 3.2], false);

    let alone_and_together = |seed| {
        let work = Work::new(seed, 8, RTX_3090.cache_tokens as f64 * 0.5, false);
        let pooled = work.run(RTX_3090, Client::pool(Some(RTX_3090.cache_tokens), true));
        [1, 8].map(|cap| work.run(RTX_3090, Client::capped(cap)) / pooled)
    };
    let [one, limit] =
        [0, 1].map(|at| SEEDS.map(|seed| alone_and_together(seed)[at]).sum::<f64>() / SEEDS.count() as f64);
    println!("\n8 agents, cache to spare, RTX 3090: {one:.2}x one agent, {:.0}% of an uncapped client", limit * 100.0);
    panels
}

/// Follows the real clock. Reads lines of `ID PROMPT COMPLETION PAGE...`, and writes `ID CACHED` as each ends.
fn serve(speedup: f64) {
    let (arrivals, arrived) = mpsc::channel();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            let numbers: Vec<u64> = line.split(' ').filter_map(|number| number.parse().ok()).collect();
            if let [id, prompt, completion, ref pages @ ..] = numbers[..] {
                let _ = arrivals.send(Stream::new(id, pages.to_vec(), prompt, completion));
            }
        }
    });
    let (mut server, started) = (Server::new(RTX_3090), Instant::now());
    println!("{}", RTX_3090.cache_tokens / RTX_3090.page);
    for first in &arrived {
        server.queue.push_back(first);
        server.now = started.elapsed().as_secs_f64() * speedup;
        while !server.is_idle() {
            let done = server.step();
            std::thread::sleep(Duration::from_secs_f64(server.now / speedup).saturating_sub(started.elapsed()));
            done.iter().for_each(|stream| println!("{} {}", stream.id, stream.cached.unwrap_or(0)));
            server.queue.extend(arrived.try_iter());
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match &args[..] {
        [] => drop(sweep()),
        [verb, file] if verb == "chart" => std::fs::write(file, chart::draw(&LOADS, &sweep()))?,
        [verb, speedup] if verb == "serve" => serve(speedup.parse()?),
        _ => return Err("usage: gpu [chart FILE | serve SPEEDUP]".into()),
    }
    Ok(())
}
