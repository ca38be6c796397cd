//! The presets that format and lint what a tool wrote.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use dashmap::{DashMap, DashSet};

use super::Call;
use super::gate::IN_VIRTUALENV;
use super::hooks::MAX_OUTPUT;
use crate::config::Preset::{self, AutoFormat, LintOnEdit};
use crate::config::digest;
use crate::protocol::clip;
use crate::safety::{Access, Exit, Job};

/// Given a path, rustfmt would also rewrite every module that the file declares.
const RUSTFMT: &str = r#"rustfmt --edition "$(grep -sm1 '^edition *= *"' Cargo.toml | tr -dc 0-9 | grep . || echo 2021)" \
    <"$FILE" >"$OUT" && [ -s "$OUT" ] && cp "$OUT" "$FILE""#;
const SCRIPTS: &str = "js jsx mjs cjs ts tsx";
/// A preset's commands, with the endings that they are for. The first whose program is installed runs.
const COMMANDS: &[(Preset, &str, &str)] = &[
    (AutoFormat, "rs", RUSTFMT),
    (AutoFormat, "py pyi", r#"ruff format -q --no-cache --force-exclude "$FILE""#),
    (AutoFormat, "py pyi", r#"black -q "$FILE""#),
    (AutoFormat, "go", r#"gofmt -w "$FILE""#),
    (AutoFormat, SCRIPTS, r#"biome format --write "$FILE""#),
    (AutoFormat, "js jsx mjs cjs ts tsx css scss vue json", r#"prettier --write "$FILE""#),
    (AutoFormat, "c h cc cpp hpp", r#"clang-format -i "$FILE""#),
    (AutoFormat, "sh bash", r#"shfmt -w "$FILE""#),
    (LintOnEdit, "rs", "cargo clippy -q --offline --message-format short"),
    (LintOnEdit, "py pyi", r#"ruff check -q --no-cache --no-fix --output-format concise "$FILE""#),
    (LintOnEdit, "py", r#"flake8 "$FILE""#),
    (LintOnEdit, "py", r#"pyflakes "$FILE""#),
    (LintOnEdit, "go", r#"go vet "${FILE%/*}""#),
    (LintOnEdit, SCRIPTS, r#"eslint "$FILE""#),
    (LintOnEdit, "sh bash", r#"shellcheck -f gcc "$FILE""#),
];
const PRELUDE: &str = r#"PATH="$PWD/node_modules/.bin:$PATH"; OUT=$(mktemp); trap 'rm -f "$OUT"' EXIT"#;
const NOT_INSTALLED: i32 = 127;

#[derive(Default)]
struct Memory {
    /// By the digest of a file that a hook rewrote, what a tool had written.
    drafts: DashMap<String, Vec<u8>>,
    /// What the user has been told is not installed.
    missing: DashSet<String>,
}

impl Call<'_> {
    /// Formats and lints the files that the call wrote, and gives the linters' findings.
    pub(super) async fn polish(&self) -> Result<String> {
        let mut findings = String::new();
        for preset in [AutoFormat, LintOnEdit].into_iter().filter(|preset| self.gate.commons.hooks.has(*preset)) {
            for (file, _) in &self.written {
                findings.extend(self.apply(preset, file).await?.map(|text| format!("\n{preset}:\n{text}")));
            }
        }
        Ok(findings)
    }

    /// Runs the command that `preset` has for `file`, and gives its complaint.
    async fn apply(&self, preset: Preset, file: &str) -> Result<Option<String>> {
        let (commons, ending) = (&self.gate.commons, Path::new(file).extension().unwrap_or_default());
        let rows = COMMANDS.iter().filter(|row| row.0 == preset && row.1.split(' ').any(|known| known == ending));
        let (programs, commands): (Vec<_>, Vec<_>) = rows.filter_map(|row| row.2.split_once(' ')).unzip();
        if programs.is_empty() {
            return Ok(None);
        }
        let try_one = |(name, rest)| format!("if command -v {name} >/dev/null; then {name} {rest}; exit; fi\n");
        let tries: String = programs.iter().zip(commands).map(try_one).collect();
        let command = &format!("{IN_VIRTUALENV}; {PRELUDE}\n{tries}exit {NOT_INSTALLED}");
        let timeout = Duration::from_secs(commons.config().agent.command_timeout_secs);
        let path = Path::new(".").join(file);
        let env = &[("FILE", &*path.to_string_lossy())];
        commons.allow_own_commands().await?;
        let job = Job { command, timeout, network: false, read_only: false, keep: MAX_OUTPUT, env };
        let output = self.gate.site().await?.sandbox.run(job).await?;
        if output.exit == Exit::Code(NOT_INSTALLED) {
            let text = format!("{preset} needs {}, which is not installed", programs.join(" or "));
            if commons.shelf.get::<Memory>().missing.insert(text.clone()) {
                commons.journal.note(text).await;
            }
        }
        let complains = preset == LintOnEdit || !output.ok();
        Ok(Some(output.text.trim().to_owned()).filter(|text| complains && !text.is_empty()))
    }

    /// Tells the model how hooks changed the files that it wrote, so that it still knows them.
    pub(super) async fn catch_up(&mut self) -> Result<String> {
        let mut news = String::new();
        for (file, draft) in std::mem::take(&mut self.written) {
            // A hook may have left a link in its place.
            let path = self.gate.site().await?.guard.resolve(&file, Access::Read).ok();
            let Some(now) = path.and_then(|it| std::fs::read(it.absolute()).ok()).filter(|now| *now != draft) else {
                continue;
            };
            let [old, new] = [&draft, &now].map(|bytes| String::from_utf8_lossy(bytes));
            let diff = similar::TextDiff::from_lines(&*old, &*new).unified_diff().context_radius(0).to_string();
            news += &format!("\nA hook then rewrote {file}:\n{}", clip(&self.gate.commons.masker.mask(&diff), 1_500));
            self.seen.entry(file).and_modify(|seen| *seen = digest(&now));
            self.kept::<Memory>().drafts.insert(digest(&now), draft);
        }
        Ok(news)
    }

    /// What a tool had written before a hook made `bytes` of it. A model may well quote that in its next edit.
    pub(super) fn draft_of(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.kept::<Memory>().drafts.get(&digest(bytes)).map(|draft| draft.clone())
    }
}
