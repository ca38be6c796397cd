//! The cost of the views: a frame with 16 streaming agents, and the CPU that an idle screen takes.
//!
//! `cargo bench --bench frame [-- PROGRAM]`. The agents' events are made up.

#[path = "../tests/it/support/crowd.rs"]
mod crowd;

use std::io::{Read, Write, sink};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use foxden::ui::Output;
use foxden::ui::views::{Page, View};
use pty_process::{Size, blocking};
use ratatui::backend::CrosstermBackend;
use ratatui::layout::Rect;
use ratatui::{Terminal, TerminalOptions, Viewport};

const FRAMES: usize = 2_000;
const IDLE: Duration = Duration::from_secs(15);

fn main() -> Result<()> {
    console::set_colors_enabled(true);
    for (page, columns, rows) in [(Page::Swarm, 80, 24), (Page::Swarm, 200, 60), (Page::Transcript, 200, 60)] {
        let [median, slow] = frames(page, columns, rows)?.map(|time| time.as_secs_f64() * 1e3);
        println!("{page:?} at {columns}x{rows}: median {median:.2} ms, 99th percentile {slow:.2} ms");
    }
    let program = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    for command in ["multi-chat", "dashboard"] {
        let share = idle(program.as_deref().unwrap_or(env!("CARGO_BIN_EXE_foxden")), command)?;
        println!("{command}, idle for {IDLE:?}: {:.2}% of a core, start-up included", share * 100.0);
    }
    Ok(())
}

/// Each frame takes in a word from every agent, lays the page out, and spells what changed for a terminal.
fn frames(page: Page, columns: u16, rows: u16) -> Result<[Duration; 2]> {
    let viewport = Viewport::Fixed(Rect::new(0, 0, columns, rows));
    let mut terminal = Terminal::with_options(CrosstermBackend::new(sink()), TerminalOptions { viewport })?;
    let (mut view, mut times) = (View::new(page, Output::default()), Vec::new());
    crowd::opening(16).iter().for_each(|entry| view.apply(entry));
    for frame in 0..FRAMES {
        let seconds = 5.0 + frame as f64 / 30.0;
        let mut events: Vec<_> =
            (0..16).map(|agent| crowd::streamed(seconds, agent, &format!("word{frame} "))).collect();
        events.extend((frame % 5 == 0).then(|| crowd::step(seconds, frame / 5 % 16)).into_iter().flatten());
        let start = Instant::now();
        events.iter().for_each(|entry| view.apply(entry));
        terminal.draw(|frame| view.draw(frame))?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok([times[FRAMES / 2], times[FRAMES * 99 / 100]])
}

/// The share of a core that `command` takes in a terminal where nothing happens.
fn idle(program: &str, command: &str) -> Result<f64> {
    let (scratch, (pty, pts), before) = (tempfile::tempdir()?, blocking::open()?, children_cpu());
    pty.resize(Size::new(24, 80))?;
    // With `-y`, a first run asks nothing.
    let foxden = blocking::Command::new(program).args(["-y", command]).current_dir(scratch.path());
    let mut child = foxden.env("FOXDEN_HOME", scratch.path().join(".home")).env("TERM", "xterm").spawn(pts)?;
    let status = std::thread::scope(|scope| {
        scope.spawn(|| (&pty).read_to_end(&mut Vec::new()));
        std::thread::sleep(IDLE);
        (&pty).write_all(b"\x03").and_then(|()| child.wait())
    })?;
    ensure!(status.success(), "`foxden {command}` ended with {status}");
    Ok((children_cpu() - before) / IDLE.as_secs_f64())
}

/// The seconds that ended children have used.
fn children_cpu() -> f64 {
    // SAFETY: all zeroes are a valid `rusage`, and the call only writes to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime].iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum()
}
