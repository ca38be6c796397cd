//! What the tools that go beyond the sandbox, or keep a program running in it, have in common at the gate.

use anyhow::Result;

use super::Call;
use super::site::UNSANDBOXED;
use crate::protocol::Effect;

impl Call<'_> {
    /// Gets consent for an `action` beyond the sandbox, and journals it so that a resumed run does not do it twice.
    /// `rule` covers its like. One that `changes` things needs an agent that may.
    pub(super) async fn venture(&mut self, action: &str, detail: &str, rule: &str, changes: bool) -> Result<()> {
        if changes {
            self.may_change()?;
        }
        self.reach(action, detail, rule).await?;
        self.begin(Effect::Command, changes).await
    }

    /// Gets consent for an `action` that starts a program, if the sandbox cannot confine it fully.
    pub(super) async fn accept_gaps(&self, action: &str, detail: &str) -> Result<()> {
        let Some(gaps) = self.gate.commons.gaps() else { return Ok(()) };
        self.gate.ask(&format!("{action} in an incomplete sandbox ({gaps})"), detail, None, UNSANDBOXED).await
    }
}
