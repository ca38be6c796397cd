//! Swaps secrets in text for placeholders, and back.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use regex::{Captures, Regex};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Guard;
use crate::config::{Project, digest};

/// Anything shorter turns up in ordinary text.
const MIN_SECRET: usize = 8;
const OPENING: &str = "[masked:";
/// The opening, eight hex digits and a bracket.
const PLACEHOLDER_LEN: usize = OPENING.len() + 9;

/// The most secrets taken from one file. Each is looked for in every result.
const PER_FILE: usize = 500;

/// Secrets that their issuers or their surroundings give away: texts of which one must occur, and a pattern whose
/// group is the secret. A pattern is compiled only once its text turns up, so most runs compile none.
const SHAPES: [(&str, &str); 15] = [
    ("sk-", r"\b(sk-[\w-]{20,})"),
    ("k_live_ k_test_", r"\b([sr]k_(?:live|test)_\w{16,})"),
    ("ghp_ gho_ ghu_ ghs_ ghr_", r"\b(gh[pousr]_\w{30,})"),
    ("github_pat_", r"\b(github_pat_\w{30,})"),
    ("glpat-", r"\b(glpat-[\w-]{20,})"),
    ("xox", r"\b(xox[abeprs]-[\w-]{20,})"),
    ("AKIA ASIA", r"\b(A[KS]IA[0-9A-Z]{16})\b"),
    ("AIza", r"\b(AIza[\w-]{35})"),
    ("hf_ gsk_ npm_", r"\b((?:hf|gsk|npm)_[[:alnum:]]{30,})"),
    ("xai-", r"\b(xai-[[:alnum:]]{30,})"),
    ("pypi-AgE", r"\b(pypi-AgE[\w-]{30,})"),
    (".eyJ", r"\b(eyJ[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{10,})"),
    ("@", r"://[\w.%+-]*:([\w.%+~!*=-]{8,})@"),
    ("Bearer", r"Bearer ([\w.~+/=-]{20,})"),
    ("_secret_access_ _SECRET_ACCESS_", r#"(?i:aws_secret_access_key)["']? *[:=] *["']?([[:alnum:]/+]{40})\b"#),
];

static COMPILED: [OnceLock<Regex>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];

/// Hides secrets from the model and from logs. Clones share what they have seen.
#[derive(Clone)]
pub struct Masker {
    /// Longest first, so that a secret that contains another is hidden whole.
    known: Arc<RwLock<Vec<String>>>,
    /// The secret behind each placeholder.
    seen: Arc<Mutex<HashMap<String, String>>>,
}

impl Masker {
    /// Hides `known`, the values of key-like environment variables, and well-known shapes of token.
    pub fn new(known: impl IntoIterator<Item = String>) -> Self {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, value)| is_secret(name, value));
        let masker = Self { known: Arc::default(), seen: Arc::default() };
        masker.learn(known.into_iter().chain(variables.map(|(_, value)| value)));
        masker
    }

    /// Also hides the key in the project's settings, and the secrets in the files that its `guard` denies.
    pub fn of(project: &Project, guard: Option<&Guard>) -> Self {
        let key = project.config.api_key.iter().map(|key| key.0.clone());
        Self::new(key.chain(guard.into_iter().flat_map(Guard::secrets)))
    }

    /// Hides `secrets` too from now on.
    pub fn learn(&self, secrets: impl IntoIterator<Item = String>) {
        let mut known = self.known.write();
        known.extend(secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET).inspect(|it| drop(self.hide(it))));
        known.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        known.dedup();
    }

    /// Hides from now on the secrets in a shell command, among them the values of key-like variables and flags.
    pub fn learn_command(&self, command: &str) {
        let words = shlex::split(command).unwrap_or_default();
        let pairs = words.iter().flat_map(|word| word.split(['?', '&', ';'])).filter_map(|word| word.split_once('='));
        // What follows a flag such as `--no-auth` is no value of that flag's.
        let is_random = |word: &str| word.contains(char::is_numeric) && !word.contains(['/', '.']);
        let flags = words.windows(2).map(|pair| (&*pair[0], &*pair[1]));
        let flags = flags.filter(|(flag, value)| flag.starts_with("--") && !flag.contains('=') && is_random(value));
        let is_literal = |value: &str| !value.starts_with(['$', '-']) && !value.contains(OPENING);
        let secrets = pairs.chain(flags).filter(|(name, value)| is_literal(value) && is_secret(name, value));
        self.learn(secrets.map(|(_, value)| value.into()));
        self.mask(command);
    }

    /// Replaces each secret with a placeholder that depends on that secret alone.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(text);
        for secret in self.known.read().iter() {
            if text.contains(secret.as_str()) {
                text = text.replace(secret.as_str(), &placeholder(secret)).into();
            }
        }
        // A key is hidden line by line, which keeps the numbers of the lines after it right.
        if text.contains("PRIVATE KEY") {
            let keys = re!(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?s:.*?)(?:-----END|\z)");
            let base64 = re!(r"[[:alnum:]+/]{40,}=*");
            let lines =
                |key: &Captures| base64.replace_all(&key[0], |line: &Captures| self.hide(&line[0])).into_owned();
            text = keys.replace_all(&text, lines).into_owned().into();
        }
        // A search or `tail` shows the lines of a key without its heading.
        if text.lines().any(is_key_line) {
            let hidden = |line: &str| match line.trim_end() {
                body if is_key_line(body) => self.hide(body) + &line[body.len()..],
                _ => line.into(),
            };
            text = text.split_inclusive('\n').map(hidden).collect::<String>().into();
        }
        // `sk-learn-compatible-estimator` is prose; real tokens have digits or capitals.
        let shape = |found: &Captures| match found[1].contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase()) {
            true => found[0].replace(&found[1], &self.hide(&found[1])),
            false => found[0].to_owned(),
        };
        for ((signs, source), compiled) in SHAPES.iter().zip(&COMPILED) {
            let compile = || Regex::new(&format!("(?-u){source}")).expect("a built-in pattern is valid");
            if signs.split(' ').any(|sign| text.contains(sign))
                && let Cow::Owned(masked) = compiled.get_or_init(compile).replace_all(&text, shape)
            {
                text = masked.into();
            }
        }
        text
    }

    /// `value` with each of its strings masked.
    pub fn mask_within<T: Serialize + DeserializeOwned>(&self, value: &T) -> serde_json::Result<T> {
        let mut value = serde_json::to_value(value)?;
        each_string(&mut value, &|text| self.mask(text).into());
        serde_json::from_value(value)
    }

    /// What has the form of a placeholder in `text`, whether or not its secret is known.
    pub fn placeholders(text: &str) -> impl Iterator<Item = &str> {
        let found = text.match_indices(OPENING).filter_map(|(at, _)| text.get(at..at + PLACEHOLDER_LEN));
        found.filter(|name| {
            name.ends_with(']') && name.bytes().skip(OPENING.len()).take(8).all(|b| b.is_ascii_hexdigit())
        })
    }

    /// Puts back the secrets that this masker has hidden. After a restart it knows a token again once it has masked
    /// it again, so mask a file's present text before unmasking an edit of that file.
    pub fn unmask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let (seen, mut plain, mut done) = (self.seen.lock(), String::new(), 0);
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
        self.seen.lock().insert(name.clone(), secret.into());
        name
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

/// Whether `line` is base64 at the width of a PEM or an OpenSSH key. A hex digest has only one case.
fn is_key_line(line: &str) -> bool {
    matches!(line.len(), 64 | 70)
        && line.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/'))
        && [u8::is_ascii_lowercase, u8::is_ascii_uppercase].iter().all(|case| line.as_bytes().iter().any(case))
}

/// Whether a variable's name says that it holds a key.
pub fn names_key(name: &str) -> bool {
    const ENDINGS: [&str; 8] = ["KEY", "TOKEN", "SECRET", "SECRETS", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIALS"];
    const WORDS: [&str; 8] = ["PASS", "PAT", "AUTH", "AUTHORIZATION", "CREDENTIAL", "COOKIE", "DSN", "WEBHOOK"];
    let name = name.to_ascii_uppercase();
    let key_like = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    !name.starts_with("GIT_CONFIG_KEY_")
        && (name.split(['_', '-']).any(key_like) || name.ends_with("_PWD") || name.ends_with("API_KEYS"))
        || name.starts_with("OTEL_") && name.ends_with("_HEADERS")
}

pub(super) fn secrets_in_dotenv(text: &str) -> Vec<String> {
    let secret = |line: &str| {
        let (name, value) = line.split_once('=')?;
        let value = value.split(" #").next()?.trim().trim_matches(['"', '\'']);
        is_secret(name.split_whitespace().last()?, value).then(|| value.to_owned())
    };
    text.lines().filter_map(secret).take(PER_FILE).collect()
}

/// The same for a file of keys in any format, where every long word of letters and digits counts too.
pub(super) fn secrets_in_file(text: &str) -> Vec<String> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'=,".contains(c));
    let mixed = |word: &&str| word.contains(char::is_numeric) && word.contains(char::is_alphabetic);
    let random = words.filter(|word| word.len() >= 12).filter(mixed).take(PER_FILE);
    random.map(String::from).chain(secrets_in_dotenv(text)).collect()
}

/// Whether a variable is worth masking everywhere. Paths and plain words, such as `postgres`, are ordinary text.
fn is_secret(name: &str, value: &str) -> bool {
    let plain_word = value.len() < 16 && value.chars().all(|c| c.is_ascii_alphabetic());
    names_key(name) && !plain_word && !(value.starts_with('/') && std::path::Path::new(value).exists())
}

/// Replaces every string in `value` by what `change` makes of it.
pub fn each_string(value: &mut Value, change: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) => *text = change(text),
        Value::Array(items) => items.iter_mut().for_each(|item| each_string(item, change)),
        Value::Object(fields) => fields.values_mut().for_each(|field| each_string(field, change)),
        _ => {}
    }
}
