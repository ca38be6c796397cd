//! The program in a real pseudo-terminal, which never answers a query, and the screen that it draws there.

use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::fd::{AsFd, AsRawFd};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use pty_process::{Size, blocking};
use rustix::process::{Pid, Signal, kill_process};

use super::{Den, Model, eventually};

/// A terminal with the program in it. The program is killed if the test fails first.
pub struct Pty {
    child: Child,
    pty: Arc<blocking::Pty>,
    parser: Arc<Mutex<vt100::Parser>>,
}

impl Den {
    /// The program in a terminal of 80 by 24, pointed at `model`.
    pub fn terminal(&self, model: &Model, args: &[&str]) -> Pty {
        Pty::new(self.command(args).args(["--endpoint", &model.url]), 80, 24)
    }
}

impl Pty {
    pub fn new(command: &Command, columns: u16, rows: u16) -> Self {
        let (pty, pts) = blocking::open().unwrap();
        pty.resize(Size::new(rows, columns)).unwrap();
        let program = blocking::Command::new(command.get_program()).args(command.get_args());
        let program = program.current_dir(command.get_current_dir().unwrap());
        let program = program.env("TERM", "xterm-256color").env_remove("NO_COLOR");
        let program = command.get_envs().fold(program, |program, (name, value)| match value {
            Some(value) => program.env(name, value),
            None => program.env_remove(name),
        });
        let parser = Arc::new(Mutex::new(vt100::Parser::new(cells(rows), cells(columns), 10_000)));
        let (child, pty) = (program.spawn(pts).unwrap(), Arc::new(pty));
        let (source, sink) = (pty.clone(), parser.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 8192];
            while let Ok(count @ 1..) = (&*source).read(&mut bytes) {
                sink.lock().unwrap().process(&bytes[..count]);
            }
        });
        Self { child, pty, parser }
    }

    /// Types `keys`: `\r` is Enter and `\x1b` is Esc.
    pub fn press(&self, keys: &str) -> &Self {
        (&*self.pty).write_all(keys.as_bytes()).unwrap();
        self
    }

    /// The screen as it is now, with its cells and modes.
    pub fn screen(&self) -> vt100::Screen {
        self.parser.lock().unwrap().screen().clone()
    }

    /// The scrollback, then the screen.
    pub fn text(&self) -> String {
        let (mut screen, mut rows) = (self.screen(), Vec::new());
        for back in (0..=screen.scrollback_len()).rev() {
            screen.set_scrollback(back);
            rows.extend(screen.rows(0, u16::MAX).take(if back == 0 { usize::MAX } else { 1 }));
        }
        rows.iter().map(|row| row.trim_end()).collect::<Vec<_>>().join("\n").trim_end().into()
    }

    /// Waits until `words` are on the screen or in its scrollback.
    #[track_caller]
    pub fn sees(&self, words: &str) -> &Self {
        self.until(words, |text| text.contains(words))
    }

    /// Waits until [`Self::text`] is as `wanted`.
    #[track_caller]
    pub fn until(&self, what: &str, wanted: impl Fn(&str) -> bool) -> &Self {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !wanted(&self.text()) {
            assert!(Instant::now() < deadline, "gave up waiting for `{what}` in:\n{}", self.text());
            std::thread::sleep(Duration::from_millis(20));
        }
        self
    }

    pub fn resize(&self, columns: u16, rows: u16) -> &Self {
        self.parser.lock().unwrap().set_size(cells(rows), cells(columns));
        self.pty.resize(Size::new(rows, columns)).unwrap();
        self
    }

    pub fn signal(&self, signal: Signal) -> &Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    /// Waits for the program to exit with `code`, and to have left the terminal as it found it.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> &Self {
        eventually("the program exits", || self.child.try_wait().unwrap().is_some());
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.text());
        // SAFETY: all zeroes are a valid `termios`, and the descriptor is open.
        let modes = unsafe {
            let mut modes: libc::termios = std::mem::zeroed();
            assert_eq!(libc::tcgetattr(self.pty.as_fd().as_raw_fd(), &mut modes), 0);
            modes.c_lflag
        };
        assert_eq!(modes & (libc::ICANON | libc::ECHO), libc::ICANON | libc::ECHO, "the terminal is still raw");
        self.until("the usual modes", |_| {
            let screen = self.screen();
            !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste()
        })
    }
}

impl Drop for Pty {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn cells(count: u16) -> NonZeroU16 {
    count.try_into().unwrap()
}
