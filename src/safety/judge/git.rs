//! What git's commands do, and which of them would lose the user's work.

use globset::Glob;

use super::{Args, Ruling, Shell, UNKNOWN, listed};
use crate::safety::repo::Repo;

const READERS: &str = "status log diff show blame annotate grep shortlog describe rev-parse rev-list ls-files ls-tree \
    cat-file merge-base name-rev show-ref for-each-ref diff-tree diff-files diff-index check-ignore check-attr \
    count-objects cherry range-diff whatchanged version";
/// Flags with which a reader writes a file or runs a program.
const NOT_READING: &str = "--output --ext-diff --open-files-in-pager -O";
const LISTING: &str = "-a -r -v -vv -l -n --all --remotes --verbose --list --show-current --no-color";
const FILTERS: &str = "--contains --merged --no-merged --points-at --sort --format";

impl Shell<'_> {
    pub(super) fn git(&mut self, args: Args) -> Ruling {
        let (globals, rest) = args.split_flags("-C -c --git-dir --work-tree --namespace --config-env");
        let Some((&name, args)) = rest.split_first() else { return Ruling::Changes };
        let outer = self.cwd.clone();
        for pair in globals.0.windows(2).filter(|pair| pair[0] == "-C") {
            self.cwd = self.path(pair[1]);
        }
        let ruling = self.git_command(name, Args(args));
        self.cwd = outer;
        // `-c` and its like can make any command run any program.
        let plain =
            globals.0.iter().all(|arg| !arg.starts_with('-') || listed("-C -P --no-pager --no-optional-locks", arg));
        ruling.max(Ruling::reads_if(plain && Args(rest).are_known()))
    }

    fn git_command(&mut self, name: &str, args: Args) -> Ruling {
        let operands = args.operands("-s --source");
        let first = operands.first().copied().unwrap_or_default();
        let whole_tree = operands.iter().any(|path| {
            let folder = self.path(path.trim_end_matches('*'));
            listed(":/ :/. :/* :(top)", path) || self.root.starts_with(folder)
        });
        let refuse = |what: &str, instead: &str| Ruling::Refused(format!("`git {name}` {what}; {instead}"));
        let discards =
            || refuse("would discard uncommitted work, which may be the user's", "undo your own edits file by file");
        match name {
            "push" => self.push(args),
            "reset" if args.has("--hard") => discards(),
            "checkout" | "switch" if args.has("-f --force --discard-changes") => discards(),
            "checkout" if whole_tree => discards(),
            "restore" if whole_tree && (args.has("-W --worktree") || !args.has("-S --staged")) => discards(),
            "rm" if whole_tree && args.has("-f --force") && !args.has("--cached") => discards(),
            "clean" if args.has("-n --dry-run") => Ruling::reads_if(!args.has("-e --exclude --no-dry-run")),
            "clean" => refuse("would delete untracked files for good", "delete the ones you made by name"),
            "stash" if listed("list show", first) && args.0.first() == Some(&first) => {
                Ruling::reads_if(!args.has(NOT_READING))
            }
            "stash" => refuse(
                "moves the user's work to a stack that all worktrees share",
                "see the committed version with `git diff` or `git show HEAD:FILE`",
            ),
            "branch" if args.has("-D") || args.has("-d --delete") && args.has("-f --force") => {
                refuse("-D would drop commits that are on no other branch", "use `git branch -d`")
            }
            "reflog" if listed("expire delete drop", first) => {
                refuse("would erase the way back to lost commits", "leave the log")
            }
            "filter-branch" | "filter-repo" => refuse("rewrites all history", "ask the user to run it"),
            "checkout" | "switch" => {
                if !args.0.contains(&"--") && !first.is_empty() && !self.path(first).exists() {
                    self.branch = Some(first.into());
                }
                Ruling::Changes
            }
            "branch" | "tag" => {
                let lists = |arg: &&str| {
                    listed(LISTING, arg) || arg.split('=').next().is_some_and(|flag| listed(FILTERS, flag))
                };
                let only_lists = args.0.iter().filter(|arg| arg.starts_with('-')).all(lists);
                Ruling::reads_if(only_lists && (args.operands(FILTERS).is_empty() || args.has("-l --list")))
            }
            "remote" => Ruling::reads_if(matches!(first, "" | "get-url")),
            "reflog" => Ruling::reads_if(matches!(first, "" | "show") && !args.has(NOT_READING)),
            "worktree" => Ruling::reads_if(first == "list"),
            "config" => Ruling::reads_if(
                args.0.first().is_some_and(|arg| listed("--get --get-all --get-regexp --list -l get list", arg)),
            ),
            _ => Ruling::reads_if(listed(READERS, name) && !args.has(NOT_READING)),
        }
    }

    fn push(&self, args: Args) -> Ruling {
        let operands = args.operands("-o --push-option --repo --receive-pack --exec");
        let mut targets: Vec<_> = operands.iter().skip(1).map(|spec| spec.trim_start_matches('+')).collect();
        if args.has("--all --branches --mirror") {
            targets.push("*");
        } else if targets.is_empty() && !args.has("--tags") {
            targets.push("HEAD");
        }
        let current = self.branch.clone().or_else(|| self.cwd.ancestors().find_map(Repo::at)?.branch());
        for target in targets {
            let branch = match target.rsplit(':').next().unwrap_or(target) {
                "HEAD" | "@" => current.as_deref().unwrap_or("HEAD"),
                "" => "*",
                named => named.trim_start_matches("refs/").trim_start_matches("heads/"),
            };
            let matches =
                |pattern: &String| Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(branch));
            let protected = &self.safety.protected_branches;
            let why = match branch {
                _ if branch.contains(['*', UNKNOWN]) && !protected.is_empty() => {
                    "this push could reach a protected branch".into()
                }
                _ if protected.iter().any(matches) => format!("`{branch}` is a protected branch"),
                _ => continue,
            };
            return Ruling::Refused(format!("{why}; push to another by name, as in `git push origin HEAD:my-change`"));
        }
        Ruling::Pushes
    }
}
