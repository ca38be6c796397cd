//! What is known of single programs.

use std::path::{Component, Path, PathBuf};

use globset::Glob;

use super::{Args, Ruling, Shell, UNKNOWN, WRAPPER_DEPTH, listed};
use crate::safety::guard::real;

/// Programs that only read, whatever their arguments.
const READERS: &str = ": [ basename cat cksum cmp column comm cut df diff dirname du echo egrep expand expr false fgrep \
    fold free grep groups head hexdump id jq ls md5sum nl nproc od paste printenv ps pwd readlink realpath rev seq \
    sha1sum sha256sum sha512sum sleep stat strings tac tail test tr true type uname uptime wc whereis which whoami";
/// Programs that only read, unless given one of these flags.
const READERS_UNLESS: [(&str, &str); 8] = [
    ("rg", "--pre --hostname-bin"),
    ("sort", "-o --output --compress-program"),
    ("fd", "-x -X --exec --exec-batch"),
    ("tree", "-o -R"),
    ("date", "-s --set"),
    ("file", "-C --compile"),
    ("printf", "-v"),
    ("base64", "-o"),
];
/// Programs that only read when `--version` is their one argument.
const VERSIONED: &str = "cargo rustc python python3 pip pip3 node npm gcc g++ clang make cmake java ruby git";
/// Programs that run another: the flags that take a value, the operands to skip, and whether they add no effect.
const WRAPPERS: [(&str, &str, usize, bool); 17] = [
    ("env", "-u -C --unset --chdir", 0, true),
    ("xargs", "-a -d -E -I -L -n -P -s", 0, true),
    ("timeout", "-k -s --kill-after --signal", 1, true),
    ("nice", "-n", 0, true),
    ("stdbuf", "-i -o -e", 0, true),
    ("command", "", 0, true),
    ("builtin", "", 0, true),
    ("time", "-f -o", 0, true),
    ("busybox", "", 0, true),
    ("exec", "-a", 0, false),
    ("sudo", "-u -g -h -p -C -D -R -T -U --user --group", 0, false),
    ("doas", "-u -C", 0, false),
    ("nohup", "", 0, false),
    ("setsid", "", 0, false),
    ("ionice", "-c -n", 0, false),
    ("flock", "-w -E", 1, false),
    ("watch", "-n", 0, false),
];
/// Programs with no place in work on a project.
const WRECKERS: &str = "mkfs mke2fs mkswap wipefs fdisk sfdisk parted blkdiscard shutdown reboot halt poweroff";
const SYSTEM_FOLDERS: &str =
    "/bin /boot /dev /etc /home /lib /lib64 /opt /root /sbin /srv /sys /usr /var /Users /System";
const DISKS: &str = "sd hd vd xvd nvme mmcblk disk rdisk mapper/ dm- md loop mem kmem";

impl Shell<'_> {
    /// Judges one simple command. `input` is a here-document given to it.
    pub(super) fn program(&mut self, words: &[&str], input: Option<&str>) -> Ruling {
        let Some((path, args)) = words.split_first() else { return Ruling::ReadOnly };
        let (folder, name) = path.rsplit_once('/').unwrap_or(("/bin", path));
        // `./ls` could be anything.
        let usual = Ruling::reads_if(listed("/bin /usr/bin", folder));
        usual.max(self.deeper(WRAPPER_DEPTH, |shell| shell.named(name, Args(args), input)))
    }

    fn named(&mut self, name: &str, args: Args, input: Option<&str>) -> Ruling {
        if let Some(&(_, valued, skipped, neutral)) = WRAPPERS.iter().find(|wrapper| wrapper.0 == name) {
            let (flags, rest) = args.split_flags(valued);
            if name == "command" && flags.has("-v -V") {
                return Ruling::ReadOnly;
            }
            let rest = rest.get(skipped..).unwrap_or_default();
            let (variables, inner) = rest.split_at(rest.iter().take_while(|word| word.contains('=')).count());
            let harmless = variables.iter().flat_map(|word| word.split('=').next()).all(is_harmless_variable);
            let plain =
                flags.are_known() && !flags.has("-S --split-string") && !(name == "time" && flags.has("-o --output"));
            let unknown = UNKNOWN.to_string();
            let inner: Vec<_> = inner.iter().copied().chain((name == "xargs").then_some(&*unknown)).collect();
            return Ruling::reads_if(neutral && harmless && plain).max(self.program(&inner, input));
        }
        let operands = args.operands("");
        match name {
            _ if args.0 == ["--version"] && listed(VERSIONED, name) => Ruling::ReadOnly,
            "git" => self.git(args),
            "cd" | "pushd" => {
                self.cwd = operands.first().map(|to| self.path(to)).or(self.home.map(Into::into)).unwrap_or_default();
                Ruling::ReadOnly
            }
            "eval" => self.script(&args.0.join(" ")).max(Ruling::Changes),
            "sh" | "bash" | "dash" | "zsh" | "ksh" | "su" => match args.split_flags("-o -O -eo -euo") {
                (flags, [script, ..]) if flags.has("-c") => {
                    Ruling::reads_if(flags.0 == ["-c"] && name != "su").max(self.clone().script(script))
                }
                _ => self.clone().script(input.unwrap_or_default()).max(Ruling::Changes),
            },
            "rm" if args.has("-r -R --recursive") => self.destroy("delete", &operands),
            "mv" => self.destroy("move", operands.split_last().map_or(&[], |(_, sources)| sources)),
            "chmod" | "chown" | "chgrp" if args.has("-R --recursive") => {
                let outside: Vec<_> =
                    operands.into_iter().filter(|path| !self.path(path).starts_with(self.root)).collect();
                self.destroy("change", &outside)
            }
            "dd" => {
                args.0.iter().filter_map(|arg| arg.strip_prefix("of=")).map(write_to).fold(Ruling::Changes, Ruling::max)
            }
            "shred" | "tee" => operands.into_iter().map(write_to).fold(Ruling::Changes, Ruling::max),
            "cp" => operands.last().map_or(Ruling::Changes, |to| write_to(to)),
            _ if listed(WRECKERS, name.split('.').next().unwrap_or(name)) => Ruling::Refused(format!(
                "`{name}` acts on the whole machine; if that is needed, ask the user to run it"
            )),
            "find" => self.find(args),
            _ => Ruling::reads_if(listed(READERS, name) || args.are_known() && only_reads(name, args)),
        }
    }

    fn find(&mut self, args: Args) -> Ruling {
        let (starts, rest) = args.0.split_at(args.0.iter().take_while(|arg| !arg.starts_with(['-', '(', '!'])).count());
        let runs = |arg: &&str| listed("-exec -execdir -ok -okdir", arg);
        let mut ruling =
            Ruling::reads_if(args.are_known() && !Args(rest).has("-delete -fls -fprint -fprint0 -fprintf"));
        for inner in rest.split(runs).skip(1) {
            let inner: Vec<_> = inner.iter().copied().take_while(|word| !matches!(*word, ";" | "+")).collect();
            ruling = ruling.max(self.clone().program(&inner, None));
        }
        let deletes = rest.contains(&"-delete") || rest.windows(2).any(|pair| runs(&pair[0]) && pair[1] == "rm");
        let everything = "-delete -depth -mindepth -maxdepth -xdev -type -exec -execdir -print";
        let own = rest.split(runs).next().unwrap_or_default();
        let picky = own.iter().any(|arg| arg.starts_with('-') && !listed(everything, arg)) || own.contains(&"l");
        let is_history = |test: &[&str]| listed("-name -iname", test[0]) && reaches(test[1], ".git");
        let spares = own.iter().any(|arg| listed("! -not -empty f l", arg))
            || own.windows(2).any(|test| test == ["-prune", "-o"] || test[0] == "-mindepth" && !listed("0 1", test[1]));
        if deletes && (!picky || own.windows(2).any(is_history) && !spares) {
            self.destroy("delete", if starts.is_empty() { &["."] } else { starts })
        } else {
            ruling
        }
    }

    /// Refuses if any of `targets` is, or holds, something that cannot be made again.
    fn destroy(&self, verb: &str, targets: &[&str]) -> Ruling {
        let precious = |target: &&&str| {
            let mut path = self.path(if self.lists_hidden && target.chars().eq([UNKNOWN]) { ".git" } else { target });
            let glob = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            if ["*", "**", ".*", "{*,.*}", ".[!.]*"].contains(&&*glob) {
                path.pop();
            } else if let Some(name) = [".git", "objects", "refs"].into_iter().find(|name| reaches(&glob, name)) {
                path.set_file_name(name);
            }
            // A link is deleted itself, unless a slash follows it.
            let path = if path.is_symlink() && !target.ends_with(['/', '*']) { path } else { real(&path) };
            let system = path.to_str().is_some_and(|path| listed(SYSTEM_FOLDERS, path));
            let history = path.strip_prefix(self.root).ok().and_then(Path::to_str);
            let history = history.is_some_and(|path| listed(".git .git/objects .git/refs", path));
            system || history || self.root.starts_with(&path) || self.home.is_some_and(|home| home.starts_with(&path))
        };
        targets.iter().filter(|target| !target.is_empty()).find(precious).map_or(Ruling::Changes, |target| {
            Ruling::Refused(format!(
                "this would {verb} `{target}`, which is the project, its history, or a home or system folder; \
                 name the files or subfolders that you mean"
            ))
        })
    }

    /// `word` as an absolute path with no `.` or `..`.
    pub(super) fn path(&self, word: &str) -> PathBuf {
        let mut path = PathBuf::new();
        for part in self.cwd.join(word).components() {
            match part {
                Component::ParentDir => _ = path.pop(),
                _ => path.push(part),
            }
        }
        path
    }
}

/// Whether the shell's `glob` gives `name`. Only one that says so gives a hidden name.
fn reaches(glob: &str, name: &str) -> bool {
    (glob.starts_with(['.', '{']) || !name.starts_with('.'))
        && glob.contains(['*', '?', '[', '{'])
        && Glob::new(glob).is_ok_and(|glob| glob.compile_matcher().is_match(name))
        || glob == name
}

fn only_reads(name: &str, args: Args) -> bool {
    match name {
        "uniq" | "xxd" => args.operands("").len() < 2,
        "sed" => {
            let plain = args.0.iter().all(|arg| !arg.starts_with('-') || listed("-n -E -r", arg));
            plain && args.operands("").first().is_some_and(|script| is_plain_sed(script))
        }
        "awk" => {
            let plain = args.0.iter().all(|arg| !arg.starts_with('-') || arg.starts_with("-F"));
            plain && !args.0.iter().any(|arg| arg.contains(['>', '|', '@']) || arg.contains("system"))
        }
        _ => READERS_UNLESS.iter().any(|&(reader, flags)| reader == name && !args.has(flags)),
    }
}

/// Whether a sed script only prints, deletes or substitutes: no `w`, no `e`.
fn is_plain_sed(script: &str) -> bool {
    const TEXT: &str = r"(?:[^/\\\[\n]|\\[^\n]|\[[^/\]\n]+\])*";
    const SCRIPT: &str = r"^(?: *(?:PLACE(?:,PLACE)?)? *(?:[pdq=]|s/TEXT/TEXT/[gpi0-9]*) *(?:;|$))+$";
    re!(&SCRIPT.replace("PLACE", "(?:[0-9$+]+|/TEXT/)").replace("TEXT", TEXT)).is_match(script)
}

/// The ruling on writing to `path`.
pub(super) fn write_to(path: &str) -> Ruling {
    match path.strip_prefix("/dev/") {
        Some(device) if DISKS.split(' ').any(|disk| device.starts_with(disk)) => {
            Ruling::Refused(format!("this would overwrite the device {path}; write to a file in the project instead"))
        }
        _ => Ruling::Changes,
    }
}

/// Programs take their settings from upper-case variables.
pub(super) fn is_harmless_variable(name: &str) -> bool {
    !name.contains(|c: char| c.is_ascii_uppercase())
        || name.starts_with("LC_")
        || listed("LANG TZ NO_COLOR COLUMNS", name)
}
