//! Unified diffs as programs and models write them. A hunk is placed by its text; its numbers only break ties.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

const NO_FILE: &str = "/dev/null";

/// One file's part of a patch.
#[derive(Debug, Default)]
pub struct File {
    /// The file that it applies to.
    pub path: String,
    /// Whether that is new.
    pub creates: bool,
    /// The permissions that it gets.
    pub mode: Option<u32>,
    /// The name on its `---` line.
    old: String,
    deletes: bool,
    renamed: Option<String>,
    hunks: Vec<Hunk>,
}

#[derive(Debug, Default)]
struct Hunk {
    /// The lines before it, as its header has it.
    after: Option<usize>,
    /// Each line's mark and text. The mark `\` says that the line before has no ending.
    lines: Vec<(char, String)>,
}

/// The files of a patch, in order. Prose and fences around it are skipped.
pub fn parse(patch: &str) -> Result<Vec<File>> {
    let (lines, mut files) = (Vec::from_iter(patch.trim_start_matches('\u{feff}').lines()), Vec::<File>::new());
    let (mut at, mut in_hunk, mut in_header, mut by_git) = (0, false, false, false);
    while let Some(&line) = lines.get(at) {
        at += 1;
        let next = |ahead: usize| lines.get(at + ahead).copied().unwrap_or_default();
        if let Some(names) = re!(r#"^diff --git "?\w/.* ("?\w/.*)$"#).captures(line) {
            files.push(File { path: name(&names[1], true), ..File::default() });
            (in_hunk, in_header, by_git) = (false, true, true);
        } else if let (Some(old), Some(new)) = (line.strip_prefix("--- "), next(0).strip_prefix("+++ "))
            && next(1).starts_with("@@")
            // Else they are lines that start with `--` and `++`.
            && (!by_git || in_header || old.starts_with("a/") || new.starts_with("b/"))
        {
            let prefixed = [(old, "a/"), (new, "b/")].map(|(it, side)| it.trim_matches('"').starts_with(side));
            let prefixed = prefixed == [!old.starts_with(NO_FILE), !new.starts_with(NO_FILE)];
            let [old, new] = [old, new].map(|text| name(text, prefixed));
            let mut file = files.pop_if(|_| in_header).unwrap_or_default();
            (file.creates, file.deletes) = (old == NO_FILE, new == NO_FILE);
            file.path = if file.deletes || file.renamed.is_some() { old.clone() } else { new };
            file.old = old;
            files.push(file);
            (at, in_header) = (at + 1, false);
        } else if let Some(file) = files.last_mut() {
            match (line.chars().next(), file.hunks.last_mut().filter(|_| in_hunk)) {
                _ if line.starts_with("@@") => {
                    let numbers = re!(r"^@@ -(\d+)(,0 )?").captures(line);
                    let start =
                        |it: regex::Captures| it[1].parse::<usize>().ok()?.checked_sub(it.get(2).is_none().into());
                    file.hunks.push(Hunk { after: numbers.and_then(start), lines: Vec::new() });
                    (in_hunk, in_header) = (true, false);
                }
                // The signature that `git format-patch` adds.
                _ if line == "-- " && next(0).starts_with(char::is_numeric) => break,
                // A blank line is an unchanged one that has lost its space, unless it only sets the hunk apart.
                (None, _) => {}
                (Some(mark @ (' ' | '-' | '+' | '\\')), Some(hunk)) => {
                    let blanks = lines[..at - 1].iter().rev().take_while(|line| line.is_empty());
                    hunk.lines.extend(blanks.map(|_| (' ', String::new())));
                    hunk.lines.push((mark, line[1..].trim_start_matches('\u{feff}').into()));
                }
                (Some('-' | '+'), None) => bail!("line {at} is in no hunk; start each unchanged line with a space"),
                _ if in_header => file.read_header(line)?,
                _ => in_hunk = false,
            }
        }
    }
    ensure!(
        !files.is_empty(),
        "bad arguments: `patch` is no unified diff, with `--- a/FILE`, `+++ b/FILE` and `@@` lines"
    );
    Ok(files)
}

/// A file's name without its date, git's quoting and, if `prefixed`, its first folder.
fn name(text: &str, prefixed: bool) -> String {
    let text = text.split('\t').next().unwrap_or_default().trim_end();
    let unescape = |found: &regex::bytes::Captures| match &found[1] {
        [byte] => [*byte],
        digits => [digits.iter().fold(0, |byte: u8, digit| byte << 3 | (digit - b'0'))],
    };
    let quoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
    let unquoted = quoted.zip(regex::bytes::Regex::new(r#"\\([0-7]{3}|["\\])"#).ok());
    let unquoted = unquoted.map(|(text, escape)| escape.replace_all(text.as_bytes(), unescape));
    let text = unquoted.as_deref().map_or(text.into(), String::from_utf8_lossy);
    text.split_once('/').filter(|_| prefixed && text != NO_FILE).map_or(&*text, |(_, rest)| rest).into()
}

impl File {
    fn read_header(&mut self, line: &str) -> Result<()> {
        let unfit = re!(r"^(Binary files|GIT binary|copy from)|(mode|^index \S+) 1[26]0000$").is_match(line);
        ensure!(!unfit, "`{line}`: binary files, copies, links and submodules need `git apply` in shell_exec");
        self.creates |= line.starts_with("new file mode");
        self.deletes |= line.starts_with("deleted file mode");
        match line {
            "new mode 100755" | "new file mode 100755" => self.mode = Some(0o755),
            "new mode 100644" => self.mode = Some(0o644),
            _ if let Some(old) = line.strip_prefix("rename from ") => self.path = name(old, false),
            _ if let Some(new) = line.strip_prefix("rename to ") => self.renamed = Some(name(new, false)),
            _ => {}
        }
        Ok(())
    }

    /// Works out which file under `root` is meant by `diff -u f f.new` or `diff -ru old new`, or by a `git diff` that
    /// starts above the `project`.
    pub fn find(&mut self, root: &Path, project: &Path) {
        let (old, new) = (&*self.old, &*self.path);
        let is_copy =
            old.starts_with('/') || Path::new(old).ends_with(new) || re!(r"(\.(orig|bak|old)|~)$").is_match(old);
        let twins = old.split_once('/').zip(new.split_once('/')).filter(|(old, new)| old.0 != new.0 && old.1 == new.1);
        let above = new.match_indices('/').map(|(at, _)| at).find(|at| *at > 0 && project.ends_with(&new[..*at]));
        let names = [(!is_copy).then_some(old), Some(new), twins.map(|(_, new)| new.1), above.map(|at| &new[at + 1..])];
        let found = names.into_iter().flatten().find(|name| root.join(name).is_file());
        if let Some(name) = found.filter(|_| !self.creates && self.renamed.is_none()) {
            self.path = name.into();
        }
    }

    /// Where the file is afterwards, unless it is deleted.
    pub fn target(&self) -> Option<&str> {
        (!self.deletes).then(|| self.renamed.as_deref().unwrap_or(&self.path))
    }

    /// Whether its one hunk is for a file with no lines, which is how some write a new file.
    pub fn starts_empty(&self) -> bool {
        matches!(&self.hunks[..], [hunk] if hunk.after == Some(0) && hunk.lines.iter().all(|(mark, _)| !" -".contains(*mark)))
    }

    /// Whether it changes any text.
    pub fn has_hunks(&self) -> bool {
        !self.hunks.is_empty()
    }

    /// What becomes of `text`, whose lines end in LF.
    pub fn apply(&self, text: &str) -> Result<String> {
        let (old, mut new) = (Vec::from_iter(text.split_terminator('\n')), Vec::new());
        let (mut done, mut drift, mut ended) = (0, 0, text.is_empty() || text.ends_with('\n'));
        for (number, hunk) in (1..).zip(&self.hunks) {
            let expected = hunk.after.map(|after| after.saturating_add_signed(drift));
            let start = hunk.place(&old, done, expected).with_context(|| format!("hunk {number}"))?;
            drift = hunk.after.map_or(drift, |after| start.wrapping_sub(after).cast_signed());
            new.extend(&old[done..start]);
            done = start;
            for (at, (mark, line)) in hunk.lines.iter().enumerate() {
                match mark {
                    ' ' => new.push(old[done]),
                    '+' => new.push(line),
                    '\\' => ended = hunk.lines[..at].last().is_some_and(|(mark, _)| *mark == '-'),
                    _ => {}
                }
                done += usize::from(matches!(mark, ' ' | '-'));
            }
        }
        new.extend(&old[done..]);
        Ok(new.join("\n") + if ended && !new.is_empty() { "\n" } else { "" })
    }
}

impl Hunk {
    /// Where in `file` it starts, from line `from` on.
    fn place(&self, file: &[&str], from: usize, expected: Option<usize>) -> Result<usize> {
        let old = Vec::from_iter(self.lines.iter().filter(|(mark, _)| " -".contains(*mark)).map(|it| it.1.trim_end()));
        let fits = |start: &usize| old.iter().zip(&file[*start..]).all(|(old, line)| *old == line.trim_end());
        let places = from..(file.len() + 1).saturating_sub(old.len());
        if let Some(start) = expected.filter(|start| places.contains(start) && fits(start)) {
            return Ok(start);
        }
        let present = HashSet::<&str>::from_iter(file.iter().map(|line| line.trim_end()));
        if let Some(line) = old.iter().find(|line| !present.contains(*line)) {
            bail!("the file has no line `{line}`; read it again");
        }
        let starts: Vec<usize> = places.filter(fits).collect();
        ensure!(starts.len() < 2 || expected.is_some(), "it fits in {} places; give more context", starts.len());
        let nearest = starts.into_iter().min_by_key(|start| start.abs_diff(expected.unwrap_or(0)));
        nearest.context("the file does not have its lines in that order; read it again")
    }
}
