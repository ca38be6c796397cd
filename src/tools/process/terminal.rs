//! `pty_shell`: typing into a program, and reading its screen.

use std::num::NonZero;
use std::time::Duration;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::session::{Session, Sessions};
use super::{Id, find, start, within};
use crate::tools::keys::Key;
use crate::tools::{Call, Tool};

/// Without the user's own start-up files, which could load their keys again, and with `!` as plain text.
const SHELL: &str = "bash --norc +H";
/// How long a screen must stand still to count as drawn.
const STILL: Duration = Duration::from_millis(300);
const ROWS: NonZero<u16> = NonZero::new(40).unwrap();
const COLS: NonZero<u16> = NonZero::new(120).unwrap();
const MAX_SIDE: u16 = 500;

/// Use a persistent interactive terminal (shell, REPL, debugger, TUI): type into it and read its screen
#[derive(Deserialize, JsonSchema)]
pub struct Shell {
    /// Default: send, to the latest terminal or a new shell
    action: Option<Action>,
    /// A line to run, or with start the program
    command: Option<String>,
    /// Text to type. Enter follows, unless it ends in a newline or `keys` is given
    #[serde(alias = "text")]
    input: Option<String>,
    /// Keys to press, such as "Up Enter" or "ctrl+c"
    #[serde(alias = "key")]
    keys: Option<String>,
    #[serde(alias = "session", alias = "session_id")]
    id: Option<Id>,
    /// Wait until this text appears
    wait_for: Option<String>,
    timeout_secs: Option<u64>,
    rows: Option<NonZero<u16>>,
    cols: Option<NonZero<u16>>,
    /// true to allow it, in a new terminal
    #[serde(default)]
    network: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Action {
    #[serde(alias = "open", alias = "new")]
    Start,
    #[serde(alias = "write", alias = "run", alias = "exec")]
    Send,
    #[serde(alias = "screen")]
    Read,
    Resize,
    #[serde(alias = "stop", alias = "kill")]
    Close,
}

impl Tool for Shell {
    async fn run(mut self, call: &mut Call<'_>) -> Result<String> {
        let (action, id) = (self.action.unwrap_or(Action::Send), self.id.as_ref().map(Id::text));
        let keys = Key::list(self.keys.as_deref().unwrap_or_default(), "keys")?;
        let fits = |side: NonZero<u16>| (2..=MAX_SIDE).contains(&side.get());
        ensure!(self.rows.into_iter().chain(self.cols).all(fits), "bad arguments: `rows` and `cols` go from 2 to 500");
        let size = [self.rows.unwrap_or(ROWS), self.cols.unwrap_or(COLS)];
        let sessions = call.kept::<Sessions>().lock().await.clone();
        let meant = |it: &Session| id.as_ref().map_or(it.has_screen() && it.is_running(), |id| *id == it.id);
        let session = match (action, sessions.into_iter().rfind(|session| meant(session))) {
            (Action::Start, _) | (Action::Send, None) => {
                let program = self.command.take_if(|_| action == Action::Start);
                let session =
                    start(call, self.id.as_ref(), program.as_deref().unwrap_or(SHELL), self.network, Some(size))
                        .await?;
                if self.command.is_some() || self.input.is_some() || !keys.is_empty() {
                    settle(&session, 10).await;
                }
                session
            }
            (_, Some(session)) => session,
            (_, None) => find(call, self.id.as_ref()).await?,
        };
        ensure!(session.has_screen(), "process {} has no screen; use process_logs", session.id);
        ensure!(session.network || !self.network, "this terminal has no `network`; start a new one with it");
        match action {
            Action::Close => session.stop().await,
            Action::Resize => session.resize(size).await?,
            _ => {}
        }
        let before = session.state.borrow().printed();
        let lines = [self.command.map(|line| format!("{}\n", line.trim_end_matches('\n'))), self.input];
        let mut text: String = lines.iter().flatten().map(|text| text.replace("\r\n", "\n")).collect();
        if lines[1].is_some() && self.keys.is_none() && !text.ends_with(char::is_control) {
            text.push('\n');
        }
        let types = !text.is_empty() || !keys.is_empty();
        if types {
            enter(call, &session, &text, &keys).await?;
        }
        // The echo of what was typed does not count.
        let news = || text.lines().fold(session.state.borrow().since(before), |news, line| news.replacen(line, "", 1));
        let appeared = |wanted: &String| news().contains(wanted) || !types && screen(&session).contains(wanted);
        let mut note = String::new();
        if let Some(wanted) = &self.wait_for {
            within(self.timeout_secs.unwrap_or(60), || async { appeared(wanted) || !session.is_running() }).await;
            note.extend((!appeared(wanted)).then(|| format!("[{wanted:?} has not appeared]\n")));
        }
        settle(&session, if self.wait_for.is_some() { 1 } else { self.timeout_secs.unwrap_or(5) }).await;
        Ok(format!("{}\n{note}{}", screen(&session).trim_end(), session.status()))
    }
}

/// Types `text` and presses `keys`, once the line that they add to has been judged like any command.
async fn enter(call: &mut Call<'_>, session: &Session, text: &str, keys: &[Key]) -> Result<()> {
    ensure!(session.is_running(), "nothing can be typed: {}", session.status());
    if !session.read_only {
        call.may_change()?;
    }
    let application = session.state.borrow().terminal.as_ref().is_some_and(|it| it.screen().application_cursor());
    let sent = keys.iter().fold(text.to_owned(), |sent, key| sent + &key.for_terminal(application));
    let mut line = session.line.lock().await;
    let typed = format!("{line}{sent}").replace('\r', "\n");
    call.clear(&typed, session.network, !session.read_only).await?;
    *line = typed.rsplit(['\n', '\x03']).next().unwrap_or_default().into();
    session.send(&sent.replace('\n', "\r")).await
}

fn screen(session: &Session) -> String {
    session.state.borrow().terminal.as_ref().map(|terminal| terminal.screen().contents()).unwrap_or_default()
}

/// Waits until the program has ended or seems to want input: it is still, after a prompt or with a full screen.
async fn settle(session: &Session, secs: u64) {
    let settled = || {
        let state = session.state.borrow();
        let screen = state.terminal.as_ref().map(vt100::Parser::screen);
        let prompts = screen.is_some_and(|screen| screen.cursor_position().1 > 0 || screen.alternate_screen());
        state.end.is_some() || prompts && state.stirred.elapsed() > STILL
    };
    within(secs, || async { settled() }).await;
}
