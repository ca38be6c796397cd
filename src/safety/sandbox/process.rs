//! Runs one process to its end and keeps the head and tail of its output.
//!
//! The process's standard input is its lifeline: when that closes, it kills all that it started. A timeout, a
//! dropped future and the death of foxden all close it, so they need no code of their own.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::view::View;
use super::{Exit, Output};

/// More than a pipe holds. A survivor that keeps writing cannot hold up the result.
const LAST_READS: usize = 32;
/// The longest wait for a process that has been told to end.
const DYING: Duration = Duration::from_secs(1);

/// A command that runs the arguments added to it in a session of their own, with a watcher on the lifeline. When
/// that closes, the watcher runs the shell text `cleanup` and kills the process group.
pub fn watched(cleanup: &str) -> Command {
    let script =
        format!(r#"exec 3<&0 </dev/null; ( (read _ <&3; {cleanup}; kill -9 0) >/dev/null 2>&1 & ); exec "$@" 3<&-"#);
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script, "sh"]);
    // SAFETY: `lead_session` is async-signal-safe.
    unsafe { command.pre_exec(|| Ok(lead_session()?)) };
    command
}

/// Starts a session. If standard output is a terminal, it controls the session, so that Ctrl-C works there.
pub(super) fn lead_session() -> rustix::io::Result<()> {
    rustix::process::setsid()?;
    // SAFETY: the request takes no pointer.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCSCTTY as _, 0) };
    Ok(())
}

/// A process that has started.
pub(super) struct Running {
    child: tokio::process::Child,
    output: pipe::Receiver,
}

impl Running {
    pub(super) fn start(mut command: Command, view: &View) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let stdout = view.io.as_ref().map_or(writer.as_fd(), AsFd::as_fd).try_clone_to_owned()?;
        command.stdin(Stdio::piped()).stdout(stdout).stderr(writer);
        let output = pipe::Receiver::from_owned_fd(reader.into())?;
        Ok(Self { child: tokio::process::Command::from(command).spawn()?, output })
    }

    pub(super) async fn finish(mut self, timeout: Duration, keep: usize) -> io::Result<Output> {
        let mut lifeline = self.child.stdin.take();
        let (mut kept, mut buffer, mut open) = (Kept::new(keep), Vec::with_capacity(1 << 16), true);
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
        let status = loop {
            tokio::select! {
                status = self.child.wait() => break status?,
                () = &mut deadline, if lifeline.is_some() => lifeline = None,
                read = self.output.read_buf(&mut buffer), if open => open = read? > 0,
            }
            kept.push(&buffer);
            buffer.clear();
        };
        // Straight from the pipe: tokio may not have heard yet that it is readable.
        for _ in 0..LAST_READS {
            let Ok(1..) = rustix::io::read(&self.output, spare_capacity(&mut buffer)) else { break };
            kept.push(&buffer);
            buffer.clear();
        }
        let exit = match (lifeline, status.code()) {
            (None, _) => Exit::TimedOut,
            (_, Some(code)) => Exit::Code(code),
            (_, None) => Exit::Signal(status.signal().unwrap_or_default()),
        };
        Ok(Output { text: kept.into_text(), exit })
    }
}

impl Drop for Running {
    /// Waits for a command that was cut off to die, so that the next snapshot has all that it wrote. Of a command in a
    /// container, this waits only for the client.
    fn drop(&mut self) {
        let began = Instant::now();
        drop(self.child.stdin.take());
        while matches!(self.child.try_wait(), Ok(None)) && began.elapsed() < DYING {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// The first and last bytes of a stream.
pub(super) struct Kept {
    keep: usize,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: usize,
}

impl Kept {
    pub(super) fn new(keep: usize) -> Self {
        Self { keep, head: Vec::new(), tail: VecDeque::new(), cut: 0 }
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(self.keep / 2 - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        let excess = (self.head.len() + self.tail.len()).saturating_sub(self.keep);
        self.tail.drain(..excess);
        self.cut += excess;
    }

    pub(super) fn into_text(mut self) -> String {
        if self.cut > 0 {
            // Cutting between lines leaves no half of a secret or of a character. A very long line is cut anyway.
            let near = self.keep / 8;
            let from_head = self.head.iter().rev().take(near).position(|&byte| byte == b'\n').unwrap_or(0);
            let from_tail = self.tail.iter().take(near).position(|&byte| byte == b'\n').map_or(0, |at| at + 1);
            self.head.truncate(self.head.len() - from_head);
            self.tail.drain(..from_tail);
            let gap = if self.head.ends_with(b"\n") { "" } else { "\n" };
            self.head.extend(format!("{gap}[... {} bytes cut ...]\n", self.cut + from_head + from_tail).bytes());
        }
        self.head.extend(self.tail);
        String::from_utf8_lossy(&self.head).into_owned()
    }
}
