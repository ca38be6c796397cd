//! The container tools, against a stand-in for `docker` that prints what it is given.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::{Den, Ran};

const DOCKER: &str = r#"#!/bin/sh
[ $1 = inspect ] && exec cat "$(dirname "$0")/facts"
printf '<%s>' "$@" "$LOGIN_TOKEN"
for last; do case $1$last in compose--file=*) cat "${last#*=}"; file=${last#*=};; esac; done
[ $1 = compose ] && last=$(sed -n 's/.*"context":"\([^"]*\)".*/\1/p' "$file")
[ -d "$last" ] && cd "$last" && echo files: $(find . ! -type d | LC_ALL=C sort)
exit 0
"#;

fn project() -> Den {
    let den = Den::repo(&[("Dockerfile", "FROM scratch\n"), ("app/main.py", ""), (".dockerignore", "big\n")]);
    [".env", "secrets/key", "big/file"].iter().for_each(|path| den.write(path, "x"));
    symlink("/etc", den.root.join("link")).unwrap();
    den.write_home("bin/docker", DOCKER);
    std::fs::set_permissions(den.home.join("bin/docker"), PermissionsExt::from_mode(0o755)).unwrap();
    den
}

fn run(den: &Den, words: &[&str]) -> Ran {
    let path = format!("{}:/usr/bin:/bin", den.home.join("bin").display());
    let mut command = den.command(&[&["tools", "run"], words].concat());
    command.env("PATH", path).env("LOGIN_TOKEN", "mine").output().unwrap().into()
}

#[test]
fn a_build_sees_no_denied_file() {
    let den = project();
    run(&den, &["container_build", "-m", "auto-edit"]).exits(6);
    let built = run(&den, &["container_build", "tag=app:dev", "-y"]).exits(0).says("<build><--tag=app:dev>");
    built.says("<>files: ./.dockerignore ./Dockerfile ./app/main.py ./link\n");
    for word in ["context=link", "context=..", "dockerfile=.env", "tag=-x"] {
        run(&den, &["container_build", word, "-y"]).exits(2);
    }
}

#[test]
fn a_container_mounts_only_what_the_path_rules_allow() {
    let den = project();
    let start = |word: &str| run(&den, &["container_run", "alpine", word, "-y"]);
    let mounted = start("volumes=.:/src").exits(0).says(r#""source=/dev/null","target=/src/.env",readonly"#);
    mounted.says(r#"empty","target=/src/secrets",readonly"#).says(r#".git","target=/src/.git",readonly"#);
    for volume in ["/:/host", "link:/etc", ".env:/e", "secrets:/s", "~/.ssh:/s", "../home:/h", "app:/a:Z", "app"] {
        start(&format!("volumes={volume}")).exits(2).says("`volumes`");
    }
    start("env=LOGIN_TOKEN").exits(2);
    start("image=dir:/etc").exits(2);
    let words =
        ["container_run", "alpine", "command=echo '$HOME'; id", "ports=8080:80", "name=web", "detach=true", "-y"];
    run(&den, &words)
        .exits(0)
        .says("<--detach><--name=web><--publish=127.0.0.1:8080:80><alpine><sh><-c><echo '$HOME'; id><>");
}

#[test]
fn a_command_runs_only_in_a_container_that_holds_nothing_denied() {
    let den = project();
    let exec = |facts: String| {
        den.write_home("bin/facts", &facts);
        run(&den, &["container_exec", "web", "ls /", "-y"])
    };
    let bind = |path: &str| format!("\nbind\t{}\t/src\ttrue", den.root.join(path).display());
    exec(bind("app")).exits(0).says("<exec><web><sh><-c><ls />");
    for facts in [bind(""), bind(".env"), bind("/"), "privileged".into()] {
        exec(facts).exits(1).says("refused");
    }
    run(&den, &["container_logs", "web", "tail=5", "-y"]).exits(0).says("<logs><--tail=5><web>");
    run(&den, &["container_list", "-y"]).exits(0).says("<ps><--all><--format={{.Names}} ");
    run(&den, &["container_stop", "web", "-y"]).exits(0).says("<stop><web>");
    run(&den, &["container_stop", "web", "--plan"]).exits(1);
}

#[test]
fn compose_gets_a_copy_of_the_file_with_its_paths_confined() {
    let den = project();
    let up = |service: &str| {
        den.write(
            "compose.yaml",
            format!(
                "\u{feff}x-base: &base\r\n  init: true\r\nservices:\r\n  web:\r\n    <<: *base\r\n    {service}\r\n"
            ),
        );
        run(&den, &["container_compose", "up", "-y"])
    };
    up("build: .")
        .exits(0)
        .says("<up><--detach>")
        .says("<--env-file=")
        .says("files: ./.dockerignore ./Dockerfile ./app/");
    let mounted = up("volumes: ['.:/src', 'data:/data']").exits(0).says(r#""data:/data""#);
    mounted.says(r#"{"type":"bind","source":"/dev/null","target":"/src/.env","read_only":true}"#);
    for service in [
        "privileged: true",
        "env_file: .env",
        "volumes: ['/:/host']",
        "volumes: ['${HOME}:/host']",
        "volumes: [{type: bind, source: link, target: /host}]",
        "build: {context: ., dockerfile: .env}",
        "extends: {file: other.yaml, service: web}",
        "image: a\r\nvolumes: {data: {driver_opts: {o: bind, device: /}}}",
    ] {
        up(service).exits(1).says("refused");
    }
}
