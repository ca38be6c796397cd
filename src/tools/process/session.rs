//! A sandboxed program on a pseudo-terminal, which outlives the call that started it.

use std::num::NonZero;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pty_process::{OwnedReadPty, OwnedWritePty, Size};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::safety::Job;
use crate::tools::gate::Cleared;

/// The least output that is kept. The most is twice that.
const LOG_BYTES: usize = 1 << 20;
/// How long a program gets to take input, to end by itself, or to be read to its end.
const GRACE: Duration = Duration::from_secs(3);
const ATTENDED: &str = "export TERM=xterm-256color PS1='$ ' HISTFILE=/dev/null";
/// A command that ends in `&` would otherwise end at once, and take its server with it.
const UNATTENDED: &str = "trap wait EXIT";

/// What a program has printed, and how it ended.
pub struct State {
    /// Only a program that is typed into has one.
    pub terminal: Option<vt100::Parser>,
    pub end: Option<String>,
    /// When it last printed or was typed into.
    pub stirred: Instant,
    log: Vec<u8>,
    dropped: usize,
}

impl State {
    /// The number of bytes that it has printed.
    pub fn printed(&self) -> usize {
        self.dropped + self.log.len()
    }

    /// What it has printed after the first `from` bytes, without escape codes or lines that were drawn over.
    pub fn since(&self, from: usize) -> String {
        let raw = String::from_utf8_lossy(&self.log[from.saturating_sub(self.dropped)..]);
        let plain = re!(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[ -/]*[0-~])").replace_all(&raw, "");
        let lines = plain.lines().map(|line| line.rsplit('\r').find(|part| !part.is_empty()).unwrap_or_default());
        lines.collect::<Vec<_>>().join("\n")
    }

    fn push(&mut self, bytes: &[u8]) {
        self.terminal.iter_mut().for_each(|terminal| terminal.process(bytes));
        self.log.extend(bytes);
        self.stirred = Instant::now();
        if self.log.len() > 2 * LOG_BYTES {
            self.dropped += self.log.drain(..LOG_BYTES).len();
        }
    }
}

/// Dropping it kills the program and all that it started.
pub struct Session {
    pub id: String,
    pub command: String,
    pub network: bool,
    pub read_only: bool,
    pub state: watch::Sender<State>,
    /// What has been typed since the last Enter.
    pub line: Mutex<String>,
    keyboard: Arc<Mutex<OwnedWritePty>>,
    kill: CancellationToken,
    _life: AbortOnDropHandle<()>,
}

impl Session {
    /// Starts a command. With a `screen` of rows and columns, it is told that a person is there.
    pub fn start(
        id: String,
        command: String,
        cleared: Cleared,
        screen: Option<[NonZero<u16>; 2]>,
        mark: (&'static str, String),
    ) -> Result<Self> {
        let (pty, pts) = pty_process::open().context("cannot open a pseudo-terminal")?;
        let [rows, cols] = screen.map_or([50, 200], |size| size.map(NonZero::get));
        pty.resize(Size::new(rows, cols))?;
        let io = pts.as_fd().try_clone_to_owned()?;
        let terminal = screen.map(|[rows, cols]| vt100::Parser::new(rows, cols, 0));
        let state = State { terminal, end: None, stirred: Instant::now(), log: Vec::new(), dropped: 0 };
        let (state, kill, (display, keyboard)) =
            (watch::Sender::new(state), CancellationToken::new(), pty.into_split());
        let Cleared { network, read_only, .. } = cleared;
        let keyboard = Arc::new(Mutex::new(keyboard));
        let (reading, shared, killed) = (read(display, keyboard.clone(), state.clone()), state.clone(), kill.clone());
        let life = async move {
            let job = cleared.job(Duration::MAX, 2_000);
            let command =
                &format!("exec 2>&1; {}; {}", if screen.is_some() { ATTENDED } else { UNATTENDED }, job.command);
            let env = &[job.env, &[(mark.0, &mark.1)]].concat();
            let reader = AbortOnDropHandle::new(tokio::spawn(reading));
            let end = match killed.run_until_cancelled(cleared.sandbox.run_on(Job { command, env, ..job }, io)).await {
                Some(Ok(output)) => format!("{} {}", output.exit, output.text).trim_end().into(),
                Some(Err(error)) => format!("could not start: {error:#}"),
                None => "stopped".into(),
            };
            // The terminal closes when its last process is gone, and by then their ports are free.
            let _ = timeout(GRACE, reader).await;
            shared.send_modify(|state| state.end = Some(end));
        };
        let _life = AbortOnDropHandle::new(tokio::spawn(life));
        Ok(Self { id, command, network, read_only, state, line: Mutex::default(), keyboard, kill, _life })
    }

    pub fn is_running(&self) -> bool {
        self.state.borrow().end.is_none()
    }

    pub fn has_failed(&self) -> bool {
        self.state.borrow().end.as_ref().is_some_and(|end| !end.starts_with("exit 0"))
    }

    pub fn has_screen(&self) -> bool {
        self.state.borrow().terminal.is_some()
    }

    /// Its id and whether it runs, as a result's last line.
    pub fn status(&self) -> String {
        format!("[process {}: {}]", self.id, self.state.borrow().end.as_deref().unwrap_or("running"))
    }

    pub async fn send(&self, input: &str) -> Result<()> {
        self.state.send_modify(|state| state.stirred = Instant::now());
        let written = timeout(GRACE, async { self.keyboard.lock().await.write_all(input.as_bytes()).await }).await;
        Ok(written.context("the program is not reading its input")??)
    }

    pub async fn resize(&self, [rows, cols]: [NonZero<u16>; 2]) -> Result<()> {
        self.state.send_modify(|state| {
            state.stirred = Instant::now();
            state.terminal.iter_mut().for_each(|terminal| terminal.set_size(rows, cols));
        });
        Ok(self.keyboard.lock().await.resize(Size::new(rows.get(), cols.get()))?)
    }

    /// Presses Ctrl-C for a background process, and kills what is left.
    pub async fn stop(&self) {
        let ended = async || drop(self.state.subscribe().wait_for(|state| state.end.is_some()).await);
        if !self.has_screen() && self.send("\x03").await.is_ok() {
            let _ = timeout(GRACE, ended()).await;
        }
        self.kill.cancel();
        ended().await;
    }
}

async fn read(mut display: OwnedReadPty, keyboard: Arc<Mutex<OwnedWritePty>>, state: watch::Sender<State>) {
    let mut buffer = vec![0; 1 << 14];
    while let Ok(count @ 1..) = display.read(&mut buffer).await {
        state.send_modify(|state| state.push(&buffer[..count]));
        // Line editors ask where the cursor is, and wait for the answer.
        let cursor = state.borrow().terminal.as_ref().map(|terminal| terminal.screen().cursor_position());
        if let Some((row, col)) = cursor.filter(|_| buffer[..count].windows(4).any(|bytes| bytes == b"\x1b[6n")) {
            let _ = keyboard.lock().await.write_all(format!("\x1b[{};{}R", row + 1, col + 1).as_bytes()).await;
        }
    }
}

/// The sessions of one tree, oldest first.
pub type Sessions = Mutex<Vec<Arc<Session>>>;
