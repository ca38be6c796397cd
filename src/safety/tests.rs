//! The guard and the masker.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Access::{Read, Write};
use super::*;
use crate::config::{Dirs, Safety};

/// A project, a home folder and foxden's folders, side by side.
pub(super) struct Place {
    pub(super) base: PathBuf,
    pub(super) root: PathBuf,
    pub(super) dirs: Dirs,
    pub(super) safety: Safety,
    _folder: tempfile::TempDir,
}

impl Place {
    pub(super) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().canonicalize().unwrap();
        let (root, dirs) = (base.join("project"), Dirs::under(&base.join("foxden")));
        fs::create_dir(&root).unwrap();
        Self { base, root, dirs, safety: Safety::default(), _folder: folder }
    }

    pub(super) fn guard(&self) -> Guard {
        Guard::at_home(&self.root, &self.safety, &self.dirs, Some(self.base.join("home"))).unwrap()
    }

    /// Writes a file at a path from the project's root.
    pub(super) fn write(&self, path: &str, text: &str) -> PathBuf {
        let path = guard::real(&self.root.join(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }
}

#[test]
fn paths_inside_resolve_to_their_plain_form() {
    let place = Place::new();
    place.write("src/a.rs", "");
    symlink("src", place.root.join("link")).unwrap();
    for path in ["src/a.rs", "./new/../src//a.rs", "link/a.rs", place.root.join("src/a.rs").to_str().unwrap()] {
        let safe = place.guard().resolve(path, Write).unwrap();
        assert_eq!((safe.relative(), safe.absolute()), ("src/a.rs", &*place.root.join("src/a.rs")));
    }
    assert_eq!(place.guard().resolve("", Read).unwrap().relative(), ".");
}

#[test]
fn no_spelling_or_link_leads_out() {
    let place = Place::new();
    for (target, link) in [("..", "up"), ("../missing", "dangling"), ("loop", "loop")] {
        symlink(target, place.root.join(link)).unwrap();
    }
    for path in ["../x", "../project-2/x", "new/../../x", "up/x", "new/../up/x", "dangling", "loop", "~/x", "/x", "a\0"]
    {
        assert!(place.guard().resolve(path, Write).is_err(), "{path}");
    }
}

#[test]
fn secrets_are_denied_and_their_lookalikes_are_not() {
    let mut place = Place::new();
    place.safety.denied_paths = ["*.pem", "./config/prod/**", "data/*.db"].map(String::from).into();
    symlink(".env", place.root.join("alias")).unwrap();
    symlink("plain", place.root.join(".env.linked")).unwrap();
    let guard = place.guard();
    for path in
        ".env .ENV a/.env.local alias .env.linked secrets/a a/.ssh/config a/b.pem config/prod/a data/a.db".split(' ')
    {
        assert!(guard.resolve(path, Read).unwrap_err().to_string().contains("denied"), "{path}");
    }
    for path in
        ".env.example .env.test.sample .env/bin/python secrets.py node_modules/a/secrets/b data/a/b.db".split(' ')
    {
        assert!(guard.resolve(path, Read).is_ok() && !guard.denies(Path::new(path)), "{path}");
    }
}

#[test]
fn git_folders_are_read_but_not_written() {
    let guard = Place::new().guard();
    assert!(guard.resolve(".git/config", Read).is_ok() && guard.resolve(".gitignore", Write).is_ok());
    for path in [".git/hooks/pre-commit", "sub/.git", ".GIT/config"] {
        assert!(guard.resolve(path, Write).is_err(), "{path}");
    }
}

#[test]
fn allowed_paths_narrow_and_widen_but_never_open_keys() {
    let mut place = Place::new();
    place.safety.allowed_paths = ["src/**", "~", "../foxden/**"].map(String::from).into();
    let guard = place.guard();
    assert!(guard.resolve("src/a", Write).is_ok() && guard.resolve("~/notes", Write).is_ok());
    assert!(guard.resolve(".", Read).is_ok() && !guard.allows(Path::new("docs/a")));
    for path in ["docs/a", "~/.ssh/config", "~/.config/gh/hosts.yml", "../foxden/config.toml", "../foxden/state/x"] {
        assert!(guard.resolve(path, Read).is_err(), "{path}");
    }
}

#[test]
fn a_bad_glob_names_its_setting() {
    let place = Place::new();
    let safety = Safety { denied_paths: vec!["a[".into()], ..Safety::default() };
    assert!(Guard::new(&place.root, &safety, &place.dirs).unwrap_err().to_string().contains("denied_paths"));
}

#[test]
fn a_worker_cannot_reach_the_users_tree_by_absolute_path() {
    let mut place = Place::new();
    place.safety.allowed_paths.push("~/**".into());
    let worktree = place.dirs.state.join("worktrees/a");
    let guard = place.guard().moved_to(&worktree);
    assert_eq!(guard.resolve("src/a.rs", Write).unwrap().absolute(), worktree.join("src/a.rs"));
    let refusal = guard.resolve(place.root.join("src/a.rs").to_str().unwrap(), Write).unwrap_err();
    assert!(refusal.to_string().contains("use the relative path `src/a.rs`"), "{refusal}");
    assert!(guard.resolve("../b/a.rs", Read).is_err() && guard.resolve(".env", Read).is_err());
    assert!(guard.resolve("~/notes", Read).is_ok() && guard.resolve("~/notes", Write).is_err());
}

#[test]
fn secrets_are_masked_and_come_back_byte_for_byte() {
    let masker = Masker::new(["correct horse".to_owned()]);
    let (filler, line) = ("aB3".repeat(12), "aB3+".repeat(16));
    let cases = [
        ("key = '{}'", "correct horse".into()),
        ("é {}\n", format!("sk-{filler}")),
        ("token: {}", format!("ghp_{filler}")),
        ("id={};", format!("AKIA{}", "A7".repeat(8))),
        ("postgres://app:{}@db/app", "hunter2hunter2".into()),
        ("Authorization: Bearer {}", filler),
        ("1\t-----BEGIN PRIVATE KEY-----\n2\t{}\n3\t-----END PRIVATE KEY-----", line),
    ];
    for (template, secret) in cases {
        let text = template.replace("{}", &secret);
        let masked = masker.mask(&text);
        assert!(!masked.contains(&secret) && masked.lines().count() == text.lines().count(), "{masked}");
        assert_eq!(Masker::new(["correct horse".to_owned()]).mask(&text), masked);
        assert_eq!(masker.clone().unmask(&masked), text);
    }
}

#[test]
fn the_keys_in_dotenv_files_are_known() {
    let place = Place::new();
    place.write(".env", "HOST=db.example.com\nexport API_TOKEN = \"a1b2c3d4e5=\" # live\nDB_PASSWORD=postgres\n");
    place.write(".env.example", "API_TOKEN=your-token-here-1\n");
    assert_eq!(place.guard().secrets(), ["a1b2c3d4e5="]);
}

#[test]
fn ordinary_code_is_not_masked() {
    let code = "password = get_password()\napi_key = config.api_key\nid = '123e4567-e89b-12d3-a456-426614174000'\n\
        commit 83e4ec0a1b2c3d4e5f60718293a4b5c6d7e8f901\nclass='task-list-item-checkbox-2-large sk-fading-circle-container'\n\
        f'postgres://{user}:{password}@db'\nBearer ${token}\n[masked:00000000]";
    let masker = Masker::new(["ollama".to_owned(), String::new()]);
    assert_eq!((&*masker.mask(code), &*masker.unmask(code)), (code, code));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn unmasking_undoes_masking(text in r"(sk-[a-cA1]{18,24}|hunter2hunter2|Bearer |://a:|@|\[masked:|[ é\]\n]){0,12}") {
        let masker = Masker::new(["hunter2hunter2".to_owned()]);
        let masked = masker.mask(&text);
        prop_assert!(!masked.contains("hunter2hunter2"));
        prop_assert_eq!(masker.unmask(&masked), &*text);
    }
}
