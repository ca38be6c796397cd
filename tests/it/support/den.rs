//! A scratch project with its own foxden home, and runs of the program in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::Model;

pub struct Den {
    pub root: PathBuf,
    pub home: PathBuf,
    _scratch: TempDir,
}

impl Den {
    /// A plain folder with these files.
    pub fn folder(files: &[(&str, &str)]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let [root, home] = ["project", "home"].map(|name| scratch.path().canonicalize().unwrap().join(name));
        let den = Self { root, home, _scratch: scratch };
        fs::create_dir(&den.root).unwrap();
        den.configure("");
        files.iter().for_each(|(path, text)| den.write(path, text));
        den
    }

    /// A git repository with these files committed.
    pub fn repo(files: &[(&str, &str)]) -> Self {
        let den = Self::folder(files);
        den.git(&["init", "-q", "-b", "main"]);
        den.git(&["add", "-A"]);
        den.git(&["commit", "-q", "--allow-empty", "-m", "Start"]);
        den
    }

    /// Writes the user's config: `toml`, then quick retries and no looking for servers that a test did not start.
    pub fn configure(&self, toml: &str) {
        let defaults =
            [("[retry]", "base_delay_ms = 5"), ("[engine]", "discover = []\nprogram = \"no-such-llama-server\"")];
        let missing = defaults.iter().filter(|(table, _)| !toml.contains(table));
        let text = missing.fold(toml.to_owned(), |text, (table, body)| format!("{text}\n{table}\n{body}\n"));
        save(&self.home.join("config.toml"), text.as_bytes());
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        save(&self.root.join(path), bytes.as_ref());
    }

    /// Writes a file in the foxden home.
    pub fn write_home(&self, path: &str, text: &str) {
        save(&self.home.join(path), text.as_bytes());
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn has(&self, path: &str) -> bool {
        self.root.join(path).exists()
    }

    pub fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]);
        let output = git.args(args).current_dir(&self.root).output().unwrap();
        assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The program, with no terminal and none of the caller's foxden variables.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_foxden"));
        let is_own = |name: &str| ["FOXDEN_", "SELFWARE_", "AGENTWARE_"].iter().any(|prefix| name.starts_with(prefix));
        for (name, _) in std::env::vars().filter(|(name, _)| is_own(name)) {
            command.env_remove(name);
        }
        command.args(args).current_dir(&self.root).env("FOXDEN_HOME", &self.home);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn foxden(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// Runs one tool by hand, with every question answered yes. Its result is `stdout`; a failure exits with 1, and
    /// bad arguments with 2.
    pub fn tool(&self, name: &str, arguments: Value) -> Ran {
        self.foxden(&["-y", "tools", name, &arguments.to_string()])
    }

    /// The program, pointed at `model`.
    pub fn with(&self, model: &Model, args: &[&str]) -> Ran {
        self.foxden(&[&["--endpoint", &model.url], args].concat())
    }

    /// Fails if `secret` is in any file that foxden has kept.
    pub fn assert_not_stored(&self, secret: &str) {
        let files = ignore::WalkBuilder::new(self.home.join("state")).standard_filters(false).build().flatten();
        for file in files.filter(|file| file.path().is_file()) {
            let bytes = fs::read(file.path()).unwrap();
            assert!(!String::from_utf8_lossy(&bytes).contains(secret), "{} holds the secret", file.path().display());
        }
    }

    /// The folders of the worktrees that exist now.
    pub fn worktrees(&self) -> Vec<PathBuf> {
        let children = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        children(self.home.join("state/projects"))
            .flat_map(|project| children(project.join("worktrees")))
            .flat_map(children)
            .collect()
    }
}

fn save(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// A finished run of the program.
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    /// Standard error, then standard output.
    pub text: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), text: stderr + &stdout, stdout }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.text);
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.text.contains(words), "`{words}` is not in:\n{}", self.text);
        self
    }

    /// The `--json` line with this `name`.
    #[track_caller]
    pub fn row(&self, name: &str) -> Value {
        let mut rows = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).expect("every line is JSON"));
        rows.find(|row| row["name"] == name).unwrap_or_else(|| panic!("`{name}` is not in:\n{}", self.text))
    }

    /// The `--json` lines whose `type` is `kind`.
    pub fn events(&self, kind: &str) -> Vec<Value> {
        let lines = self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).expect("every line is JSON"));
        lines.filter(|event| event["type"] == kind).collect()
    }
}
