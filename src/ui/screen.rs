//! The terminal while foxden holds it: its keys, two ways to draw on it, and its return on every way out.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Stdout, Write, stdin, stdout};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use crossterm::terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::text::Line;
use ratatui::{Frame, Terminal};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::mpsc;

use super::text::{Rows, ansi, cut};
use crate::supervise::failpoint;

/// How long the reader of keys may take to notice that it is no longer wanted.
const POLL: Duration = Duration::from_millis(50);

/// Whether the alternate screen is showing, for the panic hook.
static ALTERNATE: AtomicBool = AtomicBool::new(false);

/// Something that the user did.
#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// A key was pressed. Ctrl-C is one.
    Key(KeyEvent),
    /// Text was pasted.
    Paste(String),
    /// The screen must be drawn again.
    Resize,
    /// A signal came, or the terminal is gone.
    Quit,
}

impl Input {
    /// Its key, and whether that came with Ctrl alone.
    pub(super) fn chord(&self) -> (KeyCode, bool) {
        match self {
            Self::Key(key) => (key.code, key.modifiers == KeyModifiers::CONTROL),
            _ => (KeyCode::Null, false),
        }
    }

    /// Its key, unless that came with Ctrl or Alt.
    pub(super) fn key(&self) -> Option<KeyCode> {
        let Self::Key(key) = self else { return None };
        (key.modifiers - KeyModifiers::SHIFT).is_empty().then_some(key.code)
    }
}

/// The signals that ask a program to stop.
pub struct Signals([Signal; 4]);

impl Signals {
    /// From now on they no longer kill the process.
    pub fn catch() -> io::Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()];
        let [interrupt, terminate, hang_up, quit] = kinds.map(signal);
        Ok(Self([interrupt?, terminate?, hang_up?, quit?]))
    }

    /// Waits for one.
    pub async fn next(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// Rows that are drawn again and again, and the column and row of the cursor among them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Live {
    /// The rows.
    pub rows: Rows,
    /// The cursor, unless it is hidden.
    pub cursor: Option<(usize, usize)>,
}

impl Live {
    /// Adds `other` at the bottom.
    pub fn append(&mut self, other: Self) {
        self.cursor = other.cursor.map(|(column, row)| (column, row + self.rows.len())).or(self.cursor);
        self.rows.extend(other.rows);
    }

    /// At most `height` rows: the last ones, unless that would lose the cursor.
    pub fn within(mut self, height: usize) -> Self {
        let first = self.rows.len().saturating_sub(height).min(self.cursor.map_or(usize::MAX, |(_, row)| row));
        self.rows = self.rows.into_iter().skip(first).take(height).collect();
        Self { cursor: self.cursor.map(|(column, row)| (column, row - first)), ..self }
    }
}

/// The terminal in raw mode, until this is dropped. There can be one at a time.
pub struct Screen {
    inputs: mpsc::UnboundedReceiver<Event>,
    reader: std::sync::mpsc::Receiver<()>,
    signals: Signals,
    full: Option<Terminal<CrosstermBackend<Stdout>>>,
    /// What [`Self::paint`] last left at the bottom, and on how wide a screen.
    painted: (Live, usize),
}

impl Screen {
    /// Whether there is a terminal that can be drawn on.
    pub fn is_available() -> bool {
        stdin().is_terminal() && stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
    }

    /// The columns and rows. A terminal that does not say counts as 80 by 24.
    pub fn size() -> (usize, usize) {
        let size = terminal::window_size().ok().filter(|size| size.columns > 0 && size.rows > 0);
        size.map_or((80, 24), |size| (size.columns.into(), size.rows.into()))
    }

    /// Takes the terminal.
    pub fn open() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                // A panic on any other thread is an actor's, and its supervisor deals with it.
                if std::thread::current().name() == Some("main") {
                    restore();
                }
                report(panic);
            }));
        });
        let (signals, (sender, inputs)) = (Signals::catch()?, mpsc::unbounded_channel());
        let (alive, reader) = std::sync::mpsc::channel();
        take()?;
        // Reading from a terminal that has hung up can spin for ever, so that never happens on the drawing thread.
        std::thread::spawn(move || {
            let _alive = alive;
            while !sender.is_closed()
                && let Ok(event) = read()
            {
                let _ = event.map(|event| sender.send(event));
            }
        });
        Ok(Self { inputs, reader, signals, full: None, painted: Default::default() })
    }

    /// The next input. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Input {
        loop {
            let event = tokio::select! { event = self.inputs.recv() => event, () = self.signals.next() => None };
            return match event {
                Some(Event::Key(KeyEvent { code: KeyCode::Char('z'), modifiers: KeyModifiers::CONTROL, .. })) => {
                    self.release();
                    let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
                    take().map_or(Input::Quit, |()| Input::Resize)
                }
                Some(Event::Key(key)) if key.is_press() => Input::Key(key),
                Some(Event::Paste(text)) => Input::Paste(text.replace("\r\n", "\n").replace('\r', "\n")),
                Some(Event::Resize(..)) => Input::Resize,
                Some(_) => continue,
                None => Input::Quit,
            };
        }
    }

    /// Draws a frame that fills the alternate screen.
    pub fn draw(&mut self, view: impl FnOnce(&mut Frame)) -> io::Result<()> {
        let terminal = match &mut self.full {
            Some(terminal) => terminal,
            None => {
                ALTERNATE.store(true, Ordering::Relaxed);
                crossterm::execute!(
                    stdout(),
                    terminal::EnterAlternateScreen,
                    terminal::Clear(terminal::ClearType::All)
                )?;
                self.full.insert(Terminal::new(CrosstermBackend::new(stdout()))?)
            }
        };
        terminal.draw(view).map(drop)
    }

    /// Adds `finished` rows to the normal scrollback, and shows `live` under them in place of the last.
    ///
    /// It moves the cursor only relatively, so the terminal is never asked where that is.
    pub fn paint(&mut self, finished: &[Line], live: Live) -> io::Result<()> {
        failpoint("screen");
        let (width, height) = Self::size();
        let mut live = live.within(height);
        live.rows.iter_mut().for_each(|row| *row = cut(row, width));
        let (old, old_width) = &self.painted;
        if finished.is_empty() && *old == live && *old_width == width {
            return Ok(());
        }
        // A terminal that has become narrower has folded the old rows.
        let (column, row) = old.cursor.unwrap_or((0, old.rows.len().saturating_sub(1)));
        let above =
            old.rows[..row].iter().map(|row| row.width().div_ceil(width).max(1)).sum::<usize>() + column / width;
        let mut out = format!("\x1b[?2026h\x1b[?25l\r{}", "\x1b[A".repeat(above));
        // Each row overwrites an old one, and only the rest is erased, so nothing blinks.
        for (index, row) in finished.iter().chain(&live.rows).enumerate() {
            let erase = if row.width() == width { "" } else { "\x1b[K" };
            let is_last = index + 1 == finished.len() + live.rows.len() && !live.rows.is_empty();
            let _ = if is_last { write!(out, "\x1b[J{}", ansi(row)) } else { write!(out, "{}{erase}\r\n", ansi(row)) };
        }
        out += if live.rows.is_empty() { "\x1b[J" } else { "\r" };
        if let Some((column, row)) = live.cursor {
            let _ = write!(out, "{}\x1b[{}G\x1b[?25h", "\x1b[A".repeat(live.rows.len() - 1 - row), column + 1);
        }
        self.painted = (live, width);
        write(&(out + "\x1b[?2026l"))
    }

    /// Empties the normal screen.
    pub fn clear(&mut self) -> io::Result<()> {
        self.painted = Default::default();
        write("\x1b[H\x1b[2J")
    }

    fn release(&mut self) {
        if self.full.take().is_none() {
            let _ = self.paint(&[], Live::default());
        }
        restore();
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // The reader must be gone before someone else reads the keys.
        self.inputs.close();
        let _ = self.reader.recv_timeout(POLL * 10);
        if !std::thread::panicking() {
            self.release();
        }
    }
}

/// The next event, if one comes soon.
fn read() -> io::Result<Option<Event>> {
    // Each time that it is woken, crossterm takes 1 KiB of keys or one resize, and leaves the rest until the next key.
    // Setting the terminal's modes to what they are wakes it again.
    if !event::poll(Duration::ZERO)? && rustix::io::ioctl_fionread(stdin()).is_ok_and(|unread| unread > 0) {
        let _ = tcgetattr(stdin()).and_then(|modes| tcsetattr(stdin(), OptionalActions::Now, &modes));
    }
    event::poll(POLL)?.then(event::read).transpose()
}

fn take() -> io::Result<()> {
    terminal::enable_raw_mode().and_then(|()| write("\x1b[?2004h"))
}

fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        let leave = if ALTERNATE.swap(false, Ordering::Relaxed) { "\x1b[?1049l" } else { "" };
        let _ = write(&format!("{leave}\x1b[?2004l\x1b[?25h"));
        let _ = terminal::disable_raw_mode();
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut out = stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}
