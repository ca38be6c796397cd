//! The chat command, and the other views that a chat lends the terminal to.

use anyhow::Result;

use super::args::Args;
use super::work;
use crate::config::Project;
use crate::protocol::Shape;
use crate::ui::Output;
use crate::ui::chat::{Chat, Exit};

/// Chats until the user leaves, or with a `task` for that one turn.
pub async fn talk(project: Project, task: Option<&str>, args: &Args, output: Output) -> Result<u8> {
    let mut chat = Chat::open(project, args.resume_session.as_deref(), output).await?;
    chat.images = work::images(&args.image)?;
    if let Some(task) = task {
        return chat.once(&work::task(task)?).await;
    }
    loop {
        let result = match chat.attend().await? {
            Exit::Quit(code) => return Ok(code),
            Exit::Swarm(task) => swarm(&mut chat, &task).await,
            Exit::Interview => Ok(String::new()),
        };
        chat.tell(result);
    }
}

async fn swarm(chat: &mut Chat, task: &str) -> Result<String> {
    let run = chat.conversation.beside().start(Shape::Swarm, task).await?;
    let id = run.commons().charter.run.clone();
    let code = work::attend(run, false, chat.output).await?;
    chat.ended(code);
    chat.conversation.aside(format!("Other agents have since worked on this, so files may have changed: {task}"));
    Ok(format!("`foxden undo {id}` takes back what the swarm changed."))
}
