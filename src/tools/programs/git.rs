//! Git. It runs in the sandbox, hooks included. Only signing and pushing, which need the user's keys, happen outside.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::Kind::{Choice, Count, Like, Switch, Text};
use super::{Field, Kind, Line, Row, Way, installed, printed, words};
use crate::protocol::{Effect, covers};
use crate::safety::{Outside, Ruling, judge};
use crate::tools::{Call, Class};

/// With no colon, a revision cannot name a file behind the back of the path rules.
const REVISION: Kind = Like(r"^[^:\s]+$");
const NAME: Kind = Like(r"^[^:\s*?\[\\~^+@][^:\s*?\[\\~^]*$");
const REV: Field = Field::new("rev revision ref commit", REVISION, "", "A commit, branch or tag");
const PATHS: Field = Field::new("paths path files file", Kind::Path, "", "Only these files or folders").many().or(".");
const MESSAGE: Field = Field::new("message msg", Text, "--message=", "What changed, and why");

/// Lists the files that differ between HEAD, the index and the tree.
const CHANGED: &str = "git ls-files -zmo --exclude-standard && git diff --cached {names}";
/// Commits the tree through an index of its own.
const CHECKPOINT: &str = r#"(index=$(git rev-parse --git-path index) && export GIT_INDEX_FILE=$(mktemp -u) || exit
head=$(git rev-parse -q --verify HEAD) && { cp -p "$index" "$GIT_INDEX_FILE"; git read-tree --reset "$head"; }
git add -A -- . {hidden} && tree=$(git write-tree) && rm -f "$GIT_INDEX_FILE" &&
id=$(git -c user.name=foxden -c user.email=foxden@localhost commit-tree --no-gpg-sign ${head:+-p $head} {message} $tree) &&
id=$(git rev-parse --short $id) && git update-ref refs/checkpoints/$id $id &&
echo "Saved checkpoint $id. git_diff and git_restore take it as their rev.")"#;
/// Compares the tree with a checkpoint. Its untracked files would seem deleted if the index did not list them.
const SINCE_CHECKPOINT: &str = r#"(index=$(git rev-parse --git-path index) && export GIT_INDEX_FILE=$(mktemp -u) || exit
cp -p "$index" "$GIT_INDEX_FILE" 2>/dev/null
git ls-tree -rz --full-tree {rev} | git update-index -z --index-info &&
git diff --no-color --no-ext-diff --relative {stat} {rev} -- {paths} {hidden}
code=$?; rm -f "$GIT_INDEX_FILE"; exit $code)"#;
/// Replaces HEAD with a signed twin. Unlike an amendment, this runs no filter on the project's files.
const SIGN: &str = r#"old=$(git rev-parse HEAD) && parents=$(git rev-parse HEAD^@ | sed 's/^/-p /') &&
new=$(git log -1 --no-show-signature --pretty=format:%B | git commit-tree -S $parents $old^{tree}) &&
git update-ref -m sign HEAD $new $old"#;

const READ: Way = (Class::Reads, |line, call| Box::pin(async move { read(&line, call, "Nothing.").await }));

pub(super) const ROWS: &[Row] = &[
    Row {
        name: "git_status",
        about: "Show if the git working tree is clean: the branch, and the files that are changed, staged or untracked",
        fields: &[PATHS],
        command: "git -c color.status=never status --short --branch --untracked-files=all -- {paths} {hidden}",
        way: (Class::Reads, |line, call| Box::pin(status(line, call))),
    },
    Row {
        name: "git_diff",
        about: "Show the uncommitted changes as a diff, or compare git commits or branches",
        fields: &[
            Field::new(
                "rev revision ref commit base",
                REVISION,
                "",
                "What to compare with, or a range like main..HEAD",
            ),
            Field::new("staged cached", Switch, "--cached", "Only what is staged"),
            Field::new("stat", Switch, "--stat", "Only the number of lines changed in each file"),
            PATHS,
        ],
        command: "git diff --no-color --no-ext-diff --relative {staged} {stat} {rev} -- {paths} {hidden}",
        way: (Class::Reads, |line, call| Box::pin(diff(line, call))),
    },
    Row {
        name: "git_log",
        about: "List recent commits: the git history of the project or of a file",
        fields: &[
            REV,
            Field::new("count limit max_count n", Count, "-n", "How many; 20 unless given").or("-n20"),
            Field::new("grep", Text, "--grep=", "Only those whose message matches"),
            Field::new("author", Text, "--author=", "Only this author's"),
            PATHS.or(""),
        ],
        command: "git log --no-color --date=short --format='%h %ad %an: %s' {count} {grep} {author} {rev} -- {paths}",
        way: READ,
    },
    Row {
        name: "git_show",
        about: "Show what one git commit changed, with its message, or an old version of a file",
        fields: &[REV.or("HEAD"), Field::new("file path", Kind::Path, "", "Show this file as that commit has it")],
        command: "git show --no-color --no-ext-diff --relative --stat --patch {rev} -- {hidden}",
        way: (Class::Reads, |line, call| Box::pin(show(line, call))),
    },
    Row {
        name: "git_blame",
        about: "Show the author of each line of a file: who last changed it, when, and in which git commit",
        fields: &[
            Field::new("path file", Kind::Path, "", "The file").required(),
            Field::new("start_line", Count, "", "The first line").or("1"),
            Field::new("end_line", Count, "", "The last line"),
            REV,
        ],
        command: "git blame --date=short -L{start_line},{end_line} {rev} -- {path}",
        way: READ,
    },
    Row {
        name: "git_branch",
        about: "List git branches, create one, switch to (check out) another, or delete a merged one",
        fields: &[
            Field::new("name branch", NAME, "", "The branch"),
            Field::new("action", Choice(BRANCHING), "", "Creating also switches. With only a name, either happens"),
            Field::new("from start_point base", REVISION, "", "Where a new branch starts"),
        ],
        command: "git {action} {name} {from}",
        way: (Class::Changes, |line, call| Box::pin(branch(line, call))),
    },
    Row {
        name: "git_commit",
        about: "Stage and commit all changes, or those to some files, to git",
        fields: &[MESSAGE.required(), PATHS],
        command: "git add -A -- {paths} {hidden} && git commit --quiet --no-gpg-sign {message} {only}",
        way: (Class::Changes, |line, call| Box::pin(commit(line, call))),
    },
    Row {
        name: "git_checkpoint",
        about: "Save a snapshot of the work so far to go back to, leaving the branch and the index as they are",
        fields: &[Field { option: "-m ", ..MESSAGE }.or("-m Checkpoint")],
        command: CHECKPOINT,
        way: (Class::Changes, |line, call| Box::pin(checkpoint(line, call))),
    },
    Row {
        name: "git_restore",
        about: "Revert files to how a git commit or a checkpoint has them, which throws away later edits",
        fields: &[PATHS.required(), REV.or("HEAD")],
        command: "git restore --source={rev} -- {paths} {hidden}",
        way: (Class::Changes, |line, call| Box::pin(restore(line, call))),
    },
    Row {
        name: "git_push",
        about: "Push commits to a git remote, with the user's login. Never forced, and never to a protected branch",
        fields: &[
            Field::new("remote", NAME, "", "The name of a configured remote; origin unless given").or("origin"),
            Field::new("branch", NAME, "", "The branch; a name that none has here gets the current one's commits"),
        ],
        command: "git push --no-follow-tags --recurse-submodules=no {remote} {source}:{target}",
        way: (Class::Reaches, |line, call| Box::pin(push(line, call))),
    },
];

const BRANCHING: &[(&str, &str)] = &[
    ("list", "branch --no-color --all -vv --list"),
    ("create", "switch --no-track --create"),
    ("switch", "switch"),
    ("delete", "branch --delete"),
];

/// Fills `{hidden}` with pathspecs that leave out what the path rules hide of the files that `lister` names.
/// Gives the others.
async fn hide(line: &mut Line, call: &mut Call<'_>, lister: &str) -> Result<Vec<String>> {
    let lister = line.set("names", "--name-only -z --relative --no-renames").fill(lister);
    let names = printed(call.peek(&lister).await?, "")?;
    let guard = &call.gate.site().await?.guard;
    // A warning can come before a name.
    let names = names.split(['\0', '\n']).filter(|name| !name.is_empty()).map(String::from);
    let (hidden, shown): (Vec<_>, _) =
        BTreeSet::from_iter(names).into_iter().partition(|it| !guard.allows(Path::new(it)));
    // With its first character escaped too, `git add` does not take an ignored file for one that it was asked to add.
    let hidden = hidden.iter().map(|name| re!(r"^.|[*?\[\\]").replace_all(name, r"\$0"));
    line.set("hidden", words("':!'", hidden));
    Ok(shown)
}

async fn read(line: &Line, call: &mut Call<'_>, silence: &str) -> Result<String> {
    printed(call.peek(&line.text()).await?, silence)
}

async fn change(line: &Line, call: &mut Call<'_>, silence: &str) -> Result<String> {
    call.may_change()?;
    printed(call.launch(&line.text(), false).await?, silence)
}

async fn status(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    hide(&mut line, call, CHANGED).await?;
    let text = read(&line, call, "").await?;
    Ok(if text.contains('\n') { text } else { text + "\nThe tree is clean." })
}

async fn diff(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    // Elsewhere, git would answer with its whole usage.
    ensure!(call.ask_git("rev-parse --git-dir").await?.is_some(), "this folder is no git repository");
    let mut lister = "git diff {names} {staged} {rev} --";
    if line.get("rev").or(line.get("staged")).is_none() {
        line.set("rev", call.ask_git("rev-parse -q --verify HEAD").await?.unwrap_or("--cached".into()));
    } else if line.get("staged").is_none() {
        let checkpoint = line.fill("show-ref --verify refs/checkpoints/{rev}");
        if call.ask_git(&checkpoint).await?.is_some() {
            line.command = SINCE_CHECKPOINT;
            // That index lacks marks such as skip-worktree, so any file in the checkpoint may differ.
            lister = "git ls-tree -rz --name-only {rev} && git diff {names} {rev} --";
        }
    }
    hide(&mut line, call, lister).await?;
    read(&line, call, "No changes. git_status lists untracked files.").await
}

async fn show(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    if line.get("file").is_some() {
        line.command = "git cat-file blob {rev}:./{file}";
        return read(&line, call, "[the file is empty]").await;
    }
    line.set("rev", line.fill("{rev}'^{commit}'"));
    hide(&mut line, call, "git show --format= -m {names} {rev} --").await?;
    read(&line, call, "That commit changes only denied files.").await
}

async fn branch(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    match (line.get("action"), line.get("name")) {
        (None | Some("list"), None) | (Some("list"), _) => {
            return read(line.set("action", BRANCHING[0].1), call, "There are no branches.").await;
        }
        (None, Some(_)) => {
            let known = line.fill("for-each-ref --count=1 refs/heads/{name} 'refs/remotes/*/'{name}");
            line.set("action", BRANCHING[1 + usize::from(call.ask_git(&known).await?.is_some())].1);
        }
        (Some("delete"), Some(name)) => {
            let protected = &call.gate.commons.config().safety.protected_branches;
            ensure!(!protected.iter().any(|glob| covers(glob, name)), "refused: {name} is a protected branch");
        }
        (Some(_), name) => ensure!(name.is_some(), "bad arguments: `name` is missing"),
    }
    change(&line, call, "Done.").await
}

async fn checkpoint(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    hide(&mut line, call, CHANGED).await?;
    change(&line, call, "").await
}

async fn restore(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    hide(&mut line, call, "git diff {names} {rev} --").await?;
    change(&line, call, "Restored.").await
}

async fn commit(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    call.may_change()?;
    ensure!(!hide(&mut line, call, CHANGED).await?.is_empty(), "there is nothing to commit");
    // Naming the paths keeps out whatever else is staged, but git takes none for the commit that ends a merge.
    let is_merge = line.gaps["hidden"].is_empty()
        && (call.ask_git("rev-parse -q --verify MERGE_HEAD").await?.is_some()
            || call.ask_git("rev-parse -q --verify CHERRY_PICK_HEAD").await?.is_some());
    // Staging a file in conflict tells git that it is resolved.
    let suspects = if is_merge { "HEAD" } else { "--diff-filter=U" };
    for path in call
        .ask_git(&format!("-c core.quotePath=false diff --name-only --relative {suspects}"))
        .await?
        .unwrap_or_default()
        .lines()
    {
        let bytes = std::fs::read(call.gate.site().await?.guard.root().join(path)).unwrap_or_default();
        let is_marked = re!(r"(?ms)^<{7} .*^>{7} ").is_match(&String::from_utf8_lossy(&bytes));
        ensure!(!is_marked, "{path} still has conflict markers");
    }
    let only = if is_merge && line.get("paths").is_none() { String::new() } else { line.fill("-- {paths} {hidden}") };
    let signs = call.gate.assignment.start.is_none()
        && call.ask_git("config --get --type=bool commit.gpgsign").await?.is_some_and(|value| value == "true");
    if signs {
        call.reach("sign a commit with your key", line.get("message").unwrap_or_default(), "sign commits").await?;
    }
    // `git add` fails on a path whose deletion is staged already, which `git commit` takes.
    let (root, mut addable) = (call.gate.site().await?.guard.root(), Vec::<String>::new());
    for path in line.all("paths").to_vec() {
        let listed = format!("ls-files -co --exclude-standard -- {}", words("", [&path]));
        if root.join(&path).exists() || call.ask_git(&listed).await?.is_some() {
            addable.push(path);
        }
    }
    if !addable.is_empty() {
        line.set("paths", words("", addable));
    } else if line.get("paths").is_some() {
        line.command = "git commit --quiet --no-gpg-sign {message} {only}";
    }
    change(line.set("only", only), call, "").await?;
    if signs {
        call.git_outside(SIGN).await.context("the commit was made, but could not be signed")?;
    }
    let summary = call.ask_git("log -1 --no-color --no-show-signature --stat --format='Committed %h: %s'").await?;
    Ok(summary.unwrap_or_default())
}

async fn push(mut line: Line, call: &mut Call<'_>) -> Result<String> {
    call.may_change()?;
    ensure!(call.gate.assignment.start.is_none(), "refused: a worktree has no remote; its work lands when you finish");
    // Git would take any other name for an address.
    let is_known = call.ask_git(&line.fill("config --get remote.{remote}.url")).await?.is_some();
    let url = call.ask_git(&line.fill("remote get-url --push --all {remote}")).await?.filter(|_| is_known);
    let url = url.with_context(|| line.fill("bad arguments: `remote`: this repository has no remote {remote}"))?;
    let current = call.ask_git("branch --show-current").await?;
    let name = line.get("branch").map(|name| name.trim_start_matches("refs/heads/")).filter(|name| *name != "HEAD");
    let name = name.or(current.as_deref()).context("bad arguments: no branch is checked out, so give `branch`")?;
    let (name, target) = (words("", [name]), words("refs/heads/", [name]));
    let is_local = call.ask_git(&format!("rev-parse -q --verify {target}")).await?.is_some();
    line.set("source", if is_local { &target } else { "HEAD" }).set("target", target).set("name", &name);

    let (commons, command) = (&call.gate.commons, line.text());
    if let Ruling::Refused(why) = judge(&command, &commons.config().safety, &commons.project.root) {
        bail!("refused: {why}");
    }
    call.reach(&format!("push {name} to {url}, with your login"), &command, &format!("push {name} to {url}")).await?;
    pre_push(line.set("url", words("", url.lines().take(1))), call).await?;
    call.begin(Effect::Command, false).await?;
    call.git_outside(&command).await
}

/// Runs the user's pre-push hook, in the sandbox, since it is likely to run the project's code.
async fn pre_push(line: &mut Line, call: &mut Call<'_>) -> Result<()> {
    let hook = call.ask_git("rev-parse --path-format=absolute --git-path hooks/pre-push").await?.unwrap_or_default();
    if which::which(&hook).is_err() {
        return Ok(());
    }
    let new = call.ask_git(&line.fill("rev-parse {source}")).await?.unwrap_or_default();
    let old = call.ask_git(&line.fill("rev-parse -q --verify refs/remotes/{remote}/{name}")).await?;
    line.set("old", old.unwrap_or_else(|| "0".repeat(new.len()))).set("new", new).set("hook", words("", [hook]));
    let script =
        r#"cd "$(git rev-parse --show-toplevel)" && echo {source} {new} {target} {old} | {hook} {remote} {url}"#;
    printed(call.launch(&line.fill(script), false).await?, "").map(drop).context("the pre-push hook says no")
}

impl Call<'_> {
    /// Git's answer to a question that changes nothing, if it has one.
    async fn ask_git(&mut self, arguments: &str) -> Result<Option<String>> {
        let output = self.peek(&format!("git {arguments} 2>/dev/null")).await?;
        Ok(Some(output.text.trim().to_owned()).filter(|text| output.ok() && !text.is_empty()))
    }

    async fn git_outside(&self, script: &str) -> Result<String> {
        let job = Outside { script, cleanup: ":", keys: true, timeout: self.patience(), keep: self.room() };
        printed(installed(self.gate.site().await?.sandbox.run_outside(job).await?)?, "Done.")
    }
}
