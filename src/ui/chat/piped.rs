//! A chat in plain lines, for pipes and for terminals that cannot be drawn on.

use std::io::{IsTerminal, stdin};

use anyhow::Result;
use serde_json::json;

use super::{Chat, Exit, News};
use crate::config::read_line;
use crate::protocol::{Answer, Command, Event, Rating, Verdict};
use crate::ui::{Narrator, Prompt, Signals};

/// Takes each line when the one before it is done, while the input is `open`, and then works through the queue.
pub async fn attend(chat: &mut Chat, mut open: bool) -> Result<Exit> {
    let (mut signals, mut narrator) = (Signals::catch()?, Narrator::new(chat.output));
    let (mut reading, mut asked) = (chat.reading.take(), None);
    loop {
        for (id, prompt) in show(chat, &mut narrator)? {
            if stdin().is_terminal() {
                prompt.print(chat.output);
                asked = Some((id, prompt));
            } else {
                chat.conversation.send(Command::Answer(id, Answer::Nobody));
            }
        }
        if let Some(exit) = chat.exit.take() {
            chat.reading = reading;
            return Ok(exit);
        }
        if !open && !chat.is_busy() && chat.queue.rows().len() == 0 {
            return Ok(Exit::Quit(chat.code));
        }
        let wants_line = asked.is_some() || open && !chat.is_busy();
        let line = async { reading.get_or_insert_with(|| tokio::task::spawn_blocking(read_line)).await };
        tokio::select! {
            biased;
            () = signals.next() => {
                chat.settle().await;
                chat.code = Verdict::Interrupted.exit_code();
                chat.exit = Some(Exit::Quit(chat.code));
            }
            wake = chat.wait() => chat.take(wake).await,
            line = line, if wants_line => {
                let line = line??;
                (reading, open) = (None, open && line.is_some());
                if let Some((id, prompt)) = asked.take() {
                    chat.conversation.send(Command::Answer(id, line.map_or(Answer::Nobody, |line| prompt.line(&line))));
                } else {
                    chat.submit(&line.unwrap_or_default()).await;
                }
            }
        }
    }
}

/// Prints the news, and gives the questions among it.
fn show(chat: &mut Chat, narrator: &mut Narrator) -> Result<Vec<(u64, Prompt)>> {
    let (output, mut questions) = (chat.output, Vec::new());
    let at = jiff::Timestamp::now().as_millisecond();
    for news in chat.news.drain(..) {
        match news {
            News::Event(entry) => {
                match &entry.event {
                    Event::Asked { id, question } => questions.push((*id, Prompt::new(question.clone()))),
                    Event::Replied { reply, .. } if reply.calls.is_empty() && !output.json => {
                        output.row(&entry, reply.text.trim())?;
                    }
                    _ => {}
                }
                match &entry.event {
                    _ if output.json => output.row(&entry, "")?,
                    Event::Checked { objection: None, .. } | Event::Resumed | Event::Assigned(_) => {}
                    event => narrator.line(event).into_iter().for_each(|line| output.styled_warn(&line)),
                }
            }
            News::Text(text) | News::Diff(text) => {
                output.row(&json!({"at": at, "type": "output", "text": text}), text.trim_end())?;
            }
            News::Fault(text) if output.json => output.row(&json!({"at": at, "type": "error", "text": text}), "")?,
            News::Fault(text) => output.remark(Rating::Wilt, &text),
            News::Verdict(status, text) if !output.json => output.remark(status, &text),
            News::Verdict(..) | News::Line(_) | News::Change(_) => {}
        }
    }
    Ok(questions)
}
