//! Enforces a view with `sandbox-exec`.

use std::path::Path;

use super::view::{Layer, View};

/// What macOS offers.
#[cfg(target_os = "macos")]
#[derive(Debug)]
pub(super) struct Support {
    pub(super) gaps: Vec<String>,
}

#[cfg(target_os = "macos")]
impl Support {
    pub(super) fn probe() -> Self {
        let gaps = [
            "commands can reach this machine's own ports, because macOS has one loopback for all",
            "a process that starts a session of its own can outlive its command",
        ];
        Self { gaps: gaps.map(String::from).into() }
    }

    pub(super) fn has_mounts(&self) -> bool {
        false
    }

    pub(super) fn can_mount(&self, _temp: &Path) -> bool {
        false
    }

    pub(super) fn start(
        &self,
        view: &View,
        fill: impl FnOnce(&mut std::process::Command),
    ) -> anyhow::Result<super::process::Running> {
        let mut command = super::process::watched(":");
        command.args(["/usr/bin/sandbox-exec", "-p", &profile(view)]).arg(&*super::SHELL).current_dir(&view.cwd);
        fill(&mut command);
        anyhow::Context::context(super::process::Running::start(command, view), "cannot start sandbox-exec")
    }
}

const BASE: &str = r#"(version 1)
(allow default)
(deny file-write* appleevent-send lsopen job-creation)
(deny signal process-info*)
(allow signal process-info* (target same-sandbox))
(allow file-write* (regex #"^/dev/(null|zero|ptmx|dtracehelper|fd/[0-9]+)$"))
"#;
const OFFLINE: &str = r#"(deny network*)
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
"#;

/// The view as a Seatbelt profile, in which the last rule that matches wins.
pub(super) fn profile(view: &View) -> String {
    let rule = |action: &str, filter: &str, path: &Path| {
        let path = path.to_string_lossy().replace('\\', r"\\").replace('"', r#"\""#);
        format!("({action} ({filter} \"{path}\"))\n")
    };
    let rules = view.layers.iter().map(|layer| match layer {
        Layer::Show { from, writable: true, .. } => rule("allow file-read-data file-write* network*", "subpath", from),
        Layer::Show { from, .. } => rule("allow file-read-data", "subpath", from),
        Layer::Hide(at) | Layer::Cover { at, .. } => rule("deny file-read-data file-write*", "subpath", at),
        Layer::Lock(at) => rule("deny file-write*", "subpath", at),
        Layer::Pin(at) => rule("deny file-write-unlink", "literal", at),
        Layer::Overlay { .. } => String::new(),
    });
    [BASE, if view.network { "" } else { OFFLINE }].map(String::from).into_iter().chain(rules).collect()
}
