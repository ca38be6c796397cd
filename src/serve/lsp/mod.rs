//! `foxden lsp`: the code index as a language server, with a quick fix that an agent works out.

mod fix;
mod session;

use std::path::Path;

use anyhow::{Context, Result};
use fix::resolved;
use serde::Deserialize;
use serde_json::{Value, json};
use session::Session;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::code::lsp::Peer;
use crate::config::Project;
use crate::supervise::blocking;
use crate::swarm::Proposal;

/// The protocol's errors, with their codes.
#[derive(Debug, thiserror::Error)]
#[repr(i32)]
enum Fault {
    #[error("cannot read the message")]
    Garbage = -32700,
    #[error("that is not a valid request now")]
    Invalid = -32600,
    #[error("foxden has no such method")]
    Unknown = -32601,
    #[error("bad parameters")]
    Parameters = -32602,
    #[error("send `initialize` first")]
    Early = -32002,
    #[error("cancelled")]
    Cancelled = -32800,
    #[error("the file changed while the agent worked; ask again")]
    Outdated = -32801,
    #[error("the request failed")]
    Failed = -32803,
}

/// Serves an editor on standard input and output, and gives the exit code. `open` is given the editor's folder.
pub async fn serve(open: impl Fn(Option<&Path>) -> Result<Project>) -> Result<u8> {
    let mut peer = Peer::new(tokio::io::stdin(), tokio::io::stdout());
    let (mut session, mut fixes, mut closing) = (None::<Session>, JoinSet::<(Value, Result<Proposal>)>::new(), false);
    loop {
        let message = tokio::select! {
            message = peer.next() => message,
            Some(done) = fixes.join_next() => {
                let (request, proposal) = done?;
                let edit = session.as_mut().context(Fault::Early)?.finish(&request["id"], proposal);
                if let (Ok(edit), Some("workspace/executeCommand")) = (&edit, request["method"].as_str()) {
                    let (id, params) = (format!("fix-{}", request["id"]), json!({"label": "foxden", "edit": edit}));
                    peer.send(json!({"id": id, "method": "workspace/applyEdit", "params": params})).await?;
                }
                peer.send(response(&request["id"], edit.map(|edit| resolved(&request, edit)))).await?;
                continue;
            }
        };
        let message = match message {
            None => break,
            Some(Ok(message)) => message,
            Some(Err(error)) => {
                peer.send(response(&Value::Null, Err(error.context(Fault::Garbage)))).await?;
                continue;
            }
        };
        let (id, params) = (&message["id"], &message["params"]);
        let result = match (message["method"].as_str(), &mut session) {
            (Some("exit"), _) => break,
            (None, _) if message.get("result").or(message.get("error")).is_some() => continue,
            (Some("initialize"), None) => Session::open(params, &open).map(|opened| session.insert(opened).greeting()),
            (None | Some("initialize"), _) => Err(Fault::Invalid.into()),
            (_, None) => Err(Fault::Early.into()),
            _ if closing => Err(Fault::Invalid.into()),
            (Some("shutdown"), _) => {
                closing = true;
                Ok(Value::Null)
            }
            (Some("codeAction/resolve" | "workspace/executeCommand"), Some(session)) => match session.fix(&message) {
                Ok(work) => {
                    fixes.spawn(async { (message, work.await) });
                    continue;
                }
                Err(error) => Err(error),
            },
            (Some(method), Some(session)) => blocking(|| session.handle(method, params)),
        };
        if !id.is_null() || !message["method"].is_string() {
            peer.send(response(id, result)).await?;
        }
    }
    session.iter().flat_map(|session| session.fixing.values()).for_each(CancellationToken::cancel);
    fixes.join_all().await;
    Ok((!closing).into())
}

fn response(id: &Value, result: Result<Value>) -> Value {
    match result.map_err(|error| (format!("{error:#}"), error.downcast().unwrap_or(Fault::Failed))) {
        Ok(result) => json!({"id": id, "result": result}),
        Err((message, fault)) => json!({"id": id, "error": {"code": fault as i32, "message": message}}),
    }
}

fn field<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T> {
    T::deserialize(value).context(Fault::Parameters)
}
