//! Runs commands in Docker or Podman.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};

use super::process::{Running, watched};
use super::view::{Layer, View};
use crate::config::{Container, Runtime};

/// Runs its argument in bash if the image has it.
const BEST_SHELL: &str = r#"command -v bash >/dev/null && exec bash -c "$0"; exec sh -c "$0""#;

/// Refuses a `[safety.container]` table that the engine would misread or reject.
pub fn validate(container: &Container) -> anyhow::Result<()> {
    let Container { image, memory, cpus, .. } = container;
    ensure!(
        image.starts_with(|c: char| c.is_ascii_alphanumeric())
            && image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c)),
        "safety.container.image is {image:?}; write an image name such as \"rust:1\""
    );
    if let Some(memory) = memory {
        let number = memory.strip_suffix(|c| "bkmgBKMG".contains(c)).unwrap_or(memory);
        ensure!(
            number.starts_with(|c: char| c.is_ascii_digit()) && number.parse::<u64>().is_ok_and(|number| number > 0),
            "safety.container.memory is {memory:?}; write a size such as \"512m\" or \"4g\""
        );
    }
    ensure!(cpus.is_none_or(|cpus| cpus.is_finite() && cpus > 0.0), "safety.container.cpus must be above zero");
    Ok(())
}

pub(super) fn start(container: &Container, view: &View, script: &str) -> anyhow::Result<Running> {
    validate(container)?;
    let engine = match container.runtime {
        Runtime::Docker => "docker",
        Runtime::Podman => "podman",
    };
    let program = which::which_global(engine).with_context(|| {
        format!("{engine} is not on PATH; install it, or remove [safety.container] from the config")
    })?;
    let name = format!("foxden-{:016x}", fastrand::u64(..));
    // The client goes first, so that it cannot create the container after its removal.
    let mut command = watched(&format!(r#"kill -9 $$; "$1" rm --force {name}"#));
    command.arg(program).args(arguments(container, view, &name)).args(["sh", "-c", BEST_SHELL, script]);
    Running::start(command, view).with_context(|| format!("cannot start {engine}"))
}

fn arguments(container: &Container, view: &View, name: &str) -> Vec<String> {
    let fixed = ["run", "--rm", "--init", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--entrypoint="];
    let mut args = Vec::from(fixed.map(String::from));
    args.extend([format!("--name={name}"), format!("--workdir={}", view.cwd.display()), "--env=HOME=/tmp".into()]);
    args.push(match container.runtime {
        Runtime::Docker => format!("--user={}:{}", rustix::process::geteuid(), rustix::process::getegid()),
        Runtime::Podman => "--userns=keep-id".into(),
    });
    args.extend((!view.network).then(|| "--network=none".into()));
    args.extend(container.memory.iter().map(|memory| format!("--memory={memory}")));
    args.extend(container.cpus.iter().map(|cpus| format!("--cpus={cpus}")));
    args.extend(view.env.iter().map(|(name, value)| format!("--env={}={}", name.display(), value.display())));

    // An engine takes one mount for each target.
    let mut mounts = BTreeMap::<&Path, (&Path, bool)>::new();
    for layer in &view.layers {
        let around = |at: &Path| at.ancestors().find_map(|above| mounts.get(above)).copied();
        let (to, mount) = match layer {
            Layer::Show { from, to, writable } => (to, Some((&**from, *writable))),
            Layer::Cover { at, with } => (at, around(at).map(|_| (&**with, false))),
            Layer::Lock(at) => (at, around(at).map(|_| (&**at, false))),
            Layer::Pin(at) => (at, around(at).filter(|(_, writable)| *writable).map(|_| (&**at, true))),
            // These concern the host's files, which a container does not see, or need `can_mount`.
            Layer::Hide(_) | Layer::Overlay { .. } => continue,
        };
        mounts.extend(mount.map(|mount| (&**to, mount)));
    }
    // The value is a line of CSV.
    let field = |key: &str, path: &Path| format!("\"{key}={}\"", path.to_string_lossy().replace('"', "\"\""));
    args.extend(mounts.into_iter().map(|(to, (from, writable))| {
        let mode = if writable { "" } else { ",readonly" };
        format!("--mount=type=bind,{},{}{mode}", field("source", from), field("target", to))
    }));
    args.push(container.image.clone());
    args
}
