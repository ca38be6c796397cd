//! Docker and Podman. An engine is beyond the sandbox, so all that it is given has been through the path rules here.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Kind::{Choice, Count, Like, Switch, Text};
use super::mounts::{Bind, NOTHING};
use super::{Field, Kind, Line, Row, Way, compose, installed, printed, words};
use crate::config::Runtime;
use crate::safety::Outside;
use crate::tools::{Call, Class};

/// No path can pass for an image, as Podman's `dir:/etc` would.
pub(super) const IMAGE: &str = r"^[a-z0-9][\w.-]*(:\d+)?(/[\w.-]+)*(:\w[\w.-]*)?(@sha256:\w+)?$";
const NAME: Kind = Like(r"^\w[\w.-]*$");
const CONTAINER: Field = Field::new("container name id", NAME, "", "Its name or id").required();
const COMMAND: Field = Field::new("command cmd", Text, "sh -c ", "A shell command");
const WORKDIR: Field = Field::new("workdir", Text, "--workdir=", "The folder to start in");
const TAIL: Field =
    Field::new("tail lines", Count, "--tail=", "How many lines of logs; 200 unless given").or("--tail=200");
const ACTIONS: &[(&str, &str)] =
    &[("up", "up --detach --build"), ("down", "down"), ("ps", "ps"), ("logs", "logs --no-color --tail=200")];

const PLAIN: Way = (Class::Reaches, |line, call| Box::pin(async move { call.engine(&line, "", false).await }));

pub(super) const ROWS: &[Row] = &[
    Row {
        name: "container_build",
        about: "Build a container image from a Dockerfile, with Docker or Podman",
        fields: &[
            Field::new("tag image name", Like(IMAGE), "--tag=", "The image's name, such as app:dev"),
            Field::new("context path", Kind::Path, "", "The folder to build; the root unless given"),
            Field::new("dockerfile file", Kind::Path, "--file=", "If it is not the folder's own"),
        ],
        command: "build {tag} {dockerfile} {context}",
        way: (Class::Reaches, |line, call| Box::pin(build(line, call))),
    },
    Row {
        name: "container_run",
        about: "Start a new Docker or Podman container from an image",
        fields: &[
            Field::new("image", Like(IMAGE), "", "Such as postgres:17").required(),
            COMMAND,
            Field::new("name", NAME, "--name=", "A name of letters, digits, - and _"),
            Field::new("detach background", Switch, "--detach", "Leave it running").or("--rm"),
            Field::new("ports", Like(r"^\d+:\d+(/udp)?$"), "--publish=127.0.0.1:", "Each as HOST:CONTAINER").many(),
            // A bare name would hand over the value of the user's own variable.
            Field::new("env", Like(r"^\w+="), "--env=", "Each as NAME=value").many(),
            Field::new("volumes mounts", Text, "", "Each as PATH:/target, or PATH:/target:ro, within the project")
                .many(),
            WORKDIR,
        ],
        command: "run --security-opt=no-new-privileges {detach} {name} {ports} {env} {volumes} {workdir} {image} {command}",
        way: (Class::Reaches, |line, call| Box::pin(start(line, call))),
    },
    Row {
        name: "container_exec",
        about: "Execute a command inside a Docker or Podman container that is running",
        fields: &[CONTAINER, COMMAND.required(), WORKDIR],
        command: "exec {workdir} {container} {command}",
        way: (Class::Reaches, |line, call| Box::pin(exec(line, call))),
    },
    Row {
        name: "container_logs",
        about: "Show the logs of a Docker or Podman container",
        fields: &[CONTAINER, TAIL],
        command: "logs {tail} {container}",
        way: PLAIN,
    },
    Row {
        name: "container_list",
        about: "List the Docker or Podman containers, running or not",
        fields: &[],
        command: "ps --all --format='{{.Names}} {{.Image}} {{.Status}} {{.Ports}}'",
        way: PLAIN,
    },
    Row {
        name: "container_stop",
        about: "Stop a Docker or Podman container",
        fields: &[CONTAINER],
        command: "stop {container}",
        way: (Class::Reaches, |line, call| Box::pin(async move { call.engine(&line, "", true).await })),
    },
    Row {
        name: "container_compose",
        about: "Bring the services of a Docker Compose file up or down, or show their state or logs",
        fields: &[
            Field::new("action command", Choice(ACTIONS), "", "What to do").required(),
            Field::new("services service", NAME, "", "Only these services").many(),
            Field::new("file path", Kind::Path, "", "If it is not compose.yaml or docker-compose.yml"),
        ],
        command: "compose {file} {action} {services}",
        way: (Class::Reaches, |line, call| Box::pin(compose::run(line, call))),
    },
];

async fn build(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    let (context, shown) = (call.folder(line.get("context").unwrap_or(".")).await?, line.text());
    let copy = call.stage(&context).await?;
    call.engine(line.set("context", words("", [copy.path().to_string_lossy()])), &shown, true).await
}

async fn start(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    let (mut binds, shown) = (Vec::new(), line.text());
    for volume in line.all("volumes") {
        binds.extend(call.binds(volume, Path::new("")).await.context("bad arguments: `volumes`")?);
    }
    // The value is a line of CSV.
    let field = |key: &str, path: &Path| format!("\"{key}={}\"", path.to_string_lossy().replace('"', "\"\""));
    let mounts = binds.iter().map(|Bind { source, target, read_only }| {
        let mode = if *read_only { ",readonly" } else { "" };
        format!("type=bind,{},{}{mode}", field("source", source), field("target", target))
    });
    let mut volumes = words("--mount=", mounts);
    // Docker's root would leave files in the project that the user cannot change.
    if binds.iter().any(|bind| !bind.read_only) && call.runtime() == "docker" {
        volumes += &format!(" --user={}:{}", rustix::process::geteuid(), rustix::process::getegid());
    }
    if line.get("name").is_none() {
        let name = format!("foxden-{:08x}", fastrand::u32(..));
        line.set("name", format!("--name={name}"));
        // Killing the client at a timeout would leave the container running.
        line.values.insert("stray", Vec::from_iter(line.get("detach").is_none().then_some(name)));
    }
    call.engine(line.set("volumes", volumes), &shown, true).await
}

/// Anyone may have started the container, so it must have no more of the host than `container_run` would give it.
async fn exec(line: Line, call: &mut Call<'_>) -> Result<String> {
    const FACTS: &str = "inspect --type=container --format='{{if .HostConfig.Privileged}}privileged{{end}}{{range .Mounts}}\
        {{if eq .Type \"bind\"}}{{println}}bind\t{{.Source}}\t{{.Destination}}\t{{.RW}}{{end}}{{end}}' {container}";
    call.may_use_engine(&line.text(), true).await?;
    let facts = call.run_engine(&line.fill(FACTS), ":").await?;
    ensure!(!facts.starts_with("privileged"), "refused: that container is privileged, so it can read any file");
    let bind = |line: &str| match line.split('\t').collect::<Vec<_>>()[..] {
        ["bind", source, target, writable] => {
            Some(Bind { source: source.into(), target: target.into(), read_only: writable != "true" })
        }
        _ => None,
    };
    let (present, blanks) = (Vec::from_iter(facts.lines().filter_map(bind)), [NOTHING.into(), call.empty_folder()?]);
    for bind in present.iter().filter(|bind| !blanks.contains(&bind.source)) {
        let safe = call.confine(&bind.source, &bind.target, bind.read_only).await;
        let is_safe = safe.is_ok_and(|binds| binds.iter().skip(1).all(|cover| present.contains(cover)));
        ensure!(is_safe, "refused: through {}, that container reaches what the path rules deny", bind.target.display());
    }
    call.run_engine(&line.text(), ":").await
}

impl Call<'_> {
    fn runtime(&self) -> &'static str {
        let only_podman = || which::which_global("docker").is_err() && which::which_global("podman").is_ok();
        let chosen = self.gate.commons.config().safety.container.as_ref();
        if chosen.map_or_else(only_podman, |it| it.runtime == Runtime::Podman) { "podman" } else { "docker" }
    }

    /// Runs `line` after consent. The user is `shown` that, if it is not empty, in place of paths that foxden made up.
    pub(super) async fn engine(&mut self, line: &Line, shown: &str, changes: bool) -> Result<String> {
        let command = line.text();
        self.may_use_engine(if shown.is_empty() { &command } else { shown }, changes).await?;
        let cleanup = line.get("stray").map_or(":".into(), |name| format!("{} rm --force {name}", self.runtime()));
        self.run_engine(&command, &cleanup).await
    }

    async fn may_use_engine(&mut self, arguments: &str, changes: bool) -> Result<()> {
        let command = format!("{} {arguments}", self.runtime());
        let action = format!("use {}, outside the sandbox", self.runtime());
        self.venture(&action, &command, &format!("run `{command}`"), changes).await?;
        if changes {
            self.gate.site().await?.stirred.store(true, std::sync::atomic::Ordering::Relaxed);
        }
        Ok(())
    }

    async fn run_engine(&self, arguments: &str, cleanup: &str) -> Result<String> {
        let script = &format!("{} {arguments}", self.runtime());
        let job = Outside { script, cleanup, keys: false, timeout: self.patience(), keep: self.room() };
        printed(installed(self.gate.site().await?.sandbox.run_outside(job).await?)?, "Done, with no output.")
    }
}
