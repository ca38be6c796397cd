//! The chat command, and the other views that a chat lends the terminal to.

use anyhow::Result;
use futures_util::FutureExt;

use super::args::Args;
use super::work;
use crate::config::Project;
use crate::protocol::{Shape, Verdict};
use crate::ui::chat::{Chat, Exit};
use crate::ui::{Output, Signals, views};

/// Chats until the user leaves.
pub async fn talk(project: Project, first: Option<&str>, args: &Args, output: Output) -> Result<u8> {
    let mut chat = open(project, args, output).await?;
    first.into_iter().try_for_each(|line| chat.begin_with(line))?;
    loop {
        let result = match chat.attend().await? {
            Exit::Quit(code) => return Ok(code),
            Exit::Swarm(task) => {
                // A signal is meant for the whole chat, unlike the key that stops only the swarm.
                let mut signals = Signals::catch()?;
                let result = swarm(&mut chat, &task).await;
                if signals.next().now_or_never().is_some() {
                    return Ok(Verdict::Interrupted.exit_code());
                }
                result
            }
            Exit::Interview => interview(&mut chat, args),
        };
        chat.tell(result);
    }
}

/// Takes one turn of a named conversation.
pub async fn once(project: Project, task: &str, args: &Args, output: Output) -> Result<u8> {
    open(project, args, output).await?.once(&work::task(task)?).await
}

async fn open(project: Project, args: &Args, output: Output) -> Result<Chat> {
    let mut chat = Chat::open(project, args.resume_session.as_deref(), output).await?;
    chat.images = work::images(&args.image)?;
    if args.interview.is_wanted() {
        interview(&mut chat, args)?;
    }
    Ok(chat)
}

fn interview(chat: &mut Chat, args: &Args) -> Result<String> {
    let choices = args.interview.hold(&chat.conversation.project().root, chat.output)?;
    chat.conversation.aside(choices.clone());
    Ok(format!("This goes with your next request.\n{choices}"))
}

async fn swarm(chat: &mut Chat, task: &str) -> Result<String> {
    let (mut launch, shown) = (chat.conversation.beside(), views::fits(chat.output));
    launch.reviews_plans = shown;
    let run = launch.start(Shape::Swarm, task).await?;
    let id = run.commons().charter.run.clone();
    let code = work::attend(run, shown, chat.output).await?;
    chat.ended(code);
    chat.conversation.aside(format!("Other agents have since worked on this, so files may have changed: {task}"));
    Ok(format!("`foxden undo {id}` takes back what the swarm changed."))
}
