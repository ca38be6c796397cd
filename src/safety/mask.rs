//! Swaps secrets in text for placeholders, and back.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use regex::{Captures, Regex};

use crate::config::digest;

/// Anything shorter turns up in ordinary text.
const MIN_SECRET: usize = 8;
const OPENING: &str = "[masked:";
/// The opening, eight hex digits and a bracket.
const PLACEHOLDER_LEN: usize = OPENING.len() + 9;

/// Tokens that their issuers made recognisable.
const TOKENS: [&str; 12] = [
    r"sk-[\w-]{20,}",
    r"[sr]k_(?:live|test)_\w{16,}",
    r"gh[pousr]_\w{30,}",
    r"github_pat_\w{30,}",
    r"glpat-[\w-]{20,}",
    r"xox[abeprs]-[\w-]{20,}",
    r"A[KS]IA[0-9A-Z]{16}\b",
    r"AIza[\w-]{35}",
    r"(?:hf|gsk|npm)_[[:alnum:]]{30,}",
    r"xai-[[:alnum:]]{30,}",
    r"pypi-AgE[\w-]{30,}",
    r"eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,}",
];
/// Secrets that only their surroundings give away. The group is the secret.
const SETTINGS: [&str; 3] = [
    r"://[\w.%+-]*:([\w.%+~!*=-]{8,})@",
    r"Bearer ([\w.~+/=-]{20,})",
    r#"(?i:aws_secret_access_key)["']? *[:=] *["']?([[:alnum:]/+]{40})\b"#,
];

static SHAPES: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"\b({})|{}", TOKENS.join("|"), SETTINGS.join("|"))));
static PRIVATE_KEY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?su:.*?)(?:-----END|\z)"));
static BASE64: LazyLock<Regex> = LazyLock::new(|| pattern(r"[[:alnum:]+/]{40,}=*"));

fn pattern(source: &str) -> Regex {
    Regex::new(&format!("(?-u){source}")).expect("a built-in pattern is valid")
}

/// Hides secrets from the model and from logs. Clones share what they have seen.
#[derive(Clone)]
pub struct Masker {
    /// Longest first, so that a secret that contains another is hidden whole.
    known: Arc<[String]>,
    /// The secret behind each placeholder.
    seen: Arc<Mutex<HashMap<String, String>>>,
}

impl Masker {
    /// Hides `known`, the values of key-like environment variables, and well-known shapes of token.
    pub fn new(known: impl IntoIterator<Item = String>) -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, value)| is_secret(name, value));
        let mut known: Vec<_> = known.into_iter().chain(variables.map(|(_, value)| value)).collect();
        known.retain(|secret| secret.len() >= MIN_SECRET);
        known.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let seen = known.iter().map(|secret| (placeholder(secret), secret.clone())).collect();
        Self { known: known.into(), seen: Arc::new(Mutex::new(seen)) }
    }

    /// Replaces each secret with a placeholder that depends on that secret alone.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for secret in self.known.iter() {
            if text.contains(secret.as_str()) {
                text = text.replace(secret.as_str(), &placeholder(secret)).into();
            }
        }
        // A key is hidden line by line, which keeps the numbers of the lines after it right.
        let lines = |key: &Captures| BASE64.replace_all(&key[0], |line: &Captures| self.hide(&line[0])).into_owned();
        if text.contains("PRIVATE KEY") {
            text = PRIVATE_KEY.replace_all(&text, lines).into_owned().into();
        }
        let shape = |found: &Captures| match found.iter().skip(1).flatten().next() {
            // `sk-learn-compatible-estimator` is prose; real tokens have digits or capitals.
            Some(secret) if secret.as_str().contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase()) => {
                found[0].replace(secret.as_str(), &self.hide(secret.as_str()))
            }
            _ => found[0].to_owned(),
        };
        match SHAPES.replace_all(&text, shape) {
            Cow::Owned(masked) => masked.into(),
            Cow::Borrowed(_) => text,
        }
    }

    /// Puts back the secrets that this masker has hidden. After a restart it knows a token again once it has masked
    /// it again, so mask a file's present text before unmasking an edit of that file.
    pub fn unmask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let (seen, mut plain, mut done) = (self.seen(), String::new(), 0);
        for (at, _) in text.match_indices(OPENING) {
            if let Some(secret) = text.get(at..at + PLACEHOLDER_LEN).and_then(|name| seen.get(name)) {
                plain.extend([&text[done..at], secret]);
                done = at + PLACEHOLDER_LEN;
            }
        }
        if done == 0 { text.into() } else { (plain + &text[done..]).into() }
    }

    fn hide(&self, secret: &str) -> String {
        let name = placeholder(secret);
        self.seen().insert(name.clone(), secret.into());
        name
    }

    fn seen(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Masker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Masker(..)")
    }
}

fn placeholder(secret: &str) -> String {
    format!("{OPENING}{}]", &digest(secret.as_bytes())[..8])
}

/// Whether a variable's name says that it holds a key.
pub(super) fn names_key(name: &str) -> bool {
    const ENDINGS: [&str; 8] = ["KEY", "TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIALS"];
    const WORDS: [&str; 8] = ["PASS", "PAT", "AUTH", "AUTHORIZATION", "CREDENTIAL", "COOKIE", "DSN", "WEBHOOK"];
    let name = name.to_ascii_uppercase();
    let key_like = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    !name.starts_with("GIT_CONFIG_KEY_")
        && (name.split(['_', '-']).any(key_like) || name.ends_with("_PWD") || name.ends_with("API_KEYS"))
}

pub(super) fn secrets_in_dotenv(text: &str) -> Vec<String> {
    let secret = |line: &str| {
        let (name, value) = line.split_once('=')?;
        let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
        is_secret(name.split_whitespace().last()?, value).then(|| value.to_owned())
    };
    text.lines().filter_map(secret).collect()
}

/// Whether a variable is worth masking everywhere. Paths and plain words, such as `postgres`, are ordinary text.
fn is_secret(name: &str, value: &str) -> bool {
    let plain_word = value.len() < 16 && value.chars().all(|c| c.is_ascii_alphabetic());
    names_key(name) && !plain_word && !(value.starts_with('/') && std::path::Path::new(value).exists())
}
