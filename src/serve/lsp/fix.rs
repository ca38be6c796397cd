//! "Fix with foxden": a code action whose edit an agent works out.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};

use super::{Fault, Session, field};
use crate::code::lsp::{self, Range};
use crate::code::{brief, decode};
use crate::swarm::{Launch, Proposal};

pub const FIX: &str = "foxden.fix";

impl Session {
    /// A fix for each diagnostic. Editors ask for these at every move of the cursor, so no agent starts yet.
    pub fn actions(&self, params: &Value) -> Result<Value> {
        let context = &params["context"];
        let wanted = field::<Option<Vec<&str>>>(&context["only"])?.is_none_or(|kinds| kinds.contains(&"quickfix"));
        let lazy = self.client["textDocument"]["codeAction"]["resolveSupport"]["properties"].as_array();
        let action = |diagnostic: Value| {
            let title = format!("Fix with foxden: {}", brief(diagnostic["message"].as_str().unwrap_or_default()));
            let data = json!({"uri": params["textDocument"]["uri"], "diagnostic": diagnostic});
            if lazy.is_some_and(|properties| properties.contains(&"edit".into())) {
                json!({"title": title, "kind": "quickfix", "diagnostics": [diagnostic], "data": data})
            } else {
                json!({"title": title, "command": FIX, "arguments": [data]})
            }
        };
        Ok(field::<Vec<Value>>(&context["diagnostics"])?.into_iter().filter(|_| wanted).map(action).collect())
    }

    /// The work on the fix that `request` asks for.
    pub fn fix(&mut self, request: &Value) -> Result<impl Future<Output = Result<Proposal>> + use<>> {
        let data = request["params"].get("data").unwrap_or(&request["params"]["arguments"][0]);
        let path = self.path(&data["uri"]).context(Fault::Parameters)?;
        let Range { start, .. } = field(&data["diagnostic"]["range"])?;
        let (problem, text) =
            (field::<&str>(&data["diagnostic"]["message"])?, self.index.text(&path).unwrap_or_default());
        let goal = format!(
            "Fix this problem in {path}:{} with the smallest change, and change nothing else.\n{problem}\nThe line is: {}",
            start.line.saturating_add(1),
            brief(text.lines().nth(start.line).unwrap_or_default()),
        );
        let stop = self.fixing.entry(request["id"].to_string()).or_default().clone().cancelled_owned();
        let (launch, drafts) = (Launch::new(self.project.clone()), self.index.drafts().clone());
        Ok(async move { launch.propose(&goal, drafts, stop).await })
    }

    /// The workspace edit that makes the change proposed for the request `id`.
    pub fn finish(&mut self, id: &Value, proposal: Result<Proposal>) -> Result<Value> {
        ensure!(!self.fixing.remove(&id.to_string()).is_some_and(|stop| stop.is_cancelled()), Fault::Cancelled);
        let (mut changes, mut steps) = (serde_json::Map::new(), Vec::new());
        for (path, sides) in proposal? {
            let binary = || anyhow!("the fix changes {path}, which is not text");
            let [old, new] = sides.map(|bytes| bytes.map(|bytes| decode(&bytes).ok_or_else(binary)).transpose());
            let (old, new, uri) = (old?, new?, self.uri(&path));
            ensure!(old == self.index.text(&path), Fault::Outdated);
            steps.extend(old.is_none().then(|| json!({"kind": "create", "uri": uri})));
            let Some(new) = new else {
                steps.push(json!({"kind": "delete", "uri": uri}));
                continue;
            };
            let edits = json!(lsp::edits(&old.unwrap_or_default(), &new));
            steps.push(json!({"textDocument": {"uri": uri, "version": null}, "edits": edits}));
            changes.insert(uri, edits);
        }
        match &self.client["workspace"]["workspaceEdit"]["resourceOperations"] {
            _ if steps.len() == changes.len() => Ok(json!({"changes": changes})),
            Value::Array(_) => Ok(json!({"documentChanges": steps})),
            _ => bail!("the fix adds or deletes files, which this editor cannot do; use `foxden run`"),
        }
    }
}

/// The answer to a request for a fix: the action with its `edit`, or for a command the edit alone.
pub fn resolved(request: &Value, edit: Value) -> Value {
    let action = request["params"].as_object().filter(|_| request["method"] == "codeAction/resolve");
    let Some(mut action) = action.cloned() else { return edit };
    action.remove("command");
    action.insert("edit".into(), edit);
    action.into()
}
