//! Every server's failures, sorted once into the kinds that call for different remedies.

use std::time::Duration;

use regex::Regex;
use serde_json::Value;

/// A request that brought no reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What would help.
    pub kind: ErrorKind,
    /// What happened and what to do next. Holds no credentials.
    pub message: String,
    /// The HTTP status, if the server answered with one.
    pub status: Option<u16>,
}

/// The kinds of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// No connection could be made.
    Unreachable,
    /// The stream was cut, the server fell silent, or it failed inside. Another try may work.
    Interrupted,
    /// The prompt does not fit the window.
    Overflow {
        /// The window, if the server named it.
        window: Option<u64>,
    },
    /// The requests in flight fit one by one, but not together in the server's KV cache.
    CacheFull,
    /// Too many requests or tokens for now.
    RateLimit {
        /// The wait that the server asked for.
        after: Option<Duration>,
    },
    /// This one request exceeds a limit other than the window, so waiting cannot help.
    TooLarge,
    /// The account is out of credit.
    Quota,
    /// The server is loading or its queue is full.
    Busy {
        /// The wait that the server asked for.
        after: Option<Duration>,
    },
    /// The key is missing or refused.
    Auth,
    /// The same request would fail again.
    Fatal,
}

impl Error {
    pub(super) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), status: None }
    }
}

impl ErrorKind {
    fn advice(self) -> &'static str {
        match self {
            Self::Unreachable | Self::Interrupted => "Check the server's log, and try again.",
            Self::Overflow { .. } => "Shorten the prompt, or give the server a larger context.",
            Self::CacheFull => "Run fewer agents, or give the server a larger context.",
            Self::RateLimit { .. } | Self::Busy { .. } => "Wait, or run fewer agents.",
            Self::TooLarge => "Waiting cannot help: lower `max_tokens` or `context_length`, or use another backend.",
            Self::Quota => "Add credit to the account, or use another backend.",
            Self::Auth => "Set `api_key` or FOXDEN_API_KEY to a key that this server accepts.",
            Self::Fatal => "Check `endpoint`, `model` and the server's log.",
        }
    }
}

/// Phrases that give a failure away, in the order they are tried: limits on an account often talk of tokens too.
#[rustfmt::skip]
const PHRASES: &[(ErrorKind, &[&str])] = &[
    (ErrorKind::Quota, &["insufficient_quota", "credit balance", "insufficient balance", "insufficient credits"]),
    (ErrorKind::TooLarge, &["request too large", "request_too_large"]),
    (ErrorKind::RateLimit { after: None }, &["rate limit", "rate_limit", "too_many_tokens", "too many requests"]),
    (ErrorKind::CacheFull, &["context size has been exceeded", "space in the kv cache", "kv cache is full"]),
    (ErrorKind::Overflow { window: None }, &[
        "context length", "context_length", "context size", "context window", "context limit", "prompt is too long",
        "reduce the length", "tokens to keep", "trying to keep the first", "maximum model length", "`inputs` tokens +",
        "input is too long", "no user query found", "prompt too long", "maximum allowed length", "maximum prompt length",
        "input token count", "`inputs` must have",
    ]),
    (ErrorKind::Busy { after: None }, &["overloaded", "server busy", "queue is full", "loading model"]),
    (ErrorKind::Auth, &["authentication_error", "invalid_api_key", "invalid api key"]),
    (ErrorKind::Fatal, &[
        "template", "jinja", "must alternate", "system message must", "role not supported", "json.exception",
        "not supported", "does not support", "invalid_request_error", "more system memory",
    ]),
];

const WINDOW: [&str; 4] = [
    r"context (?:length|size|window)(?: is| of|:)?(?: only)? \(?(\d+)",
    r"(?:limit is|model length of|must be <=|n_ctx:) (\d+)",
    r"(?:allowed length|tokens allowed|prompt length is|have less than) \(?(\d+)",
    r"\d(?: tokens)? > (\d+)",
];
/// Only exact sizes: in "at least N input tokens", N is just what the window has left after the cap.
const PROMPT: [&str; 2] =
    [r"(\d+) (?:in the messages|tokens from the input|`inputs` tokens|\+ \d+ >)", r"has (\d+) input tokens"];

/// A server's own account of a failure, from an error status or from inside a 200 stream.
#[derive(Debug)]
pub(super) struct Complaint {
    status: u16,
    retry_after: Option<Duration>,
    /// The object that holds the details.
    pub fields: Value,
    message: String,
    /// The message, type and code in lower case.
    words: String,
}

impl Complaint {
    /// Takes `error` as an object, a string or flat fields.
    pub fn new(status: u16, retry_after: Option<&str>, body: &Value) -> Self {
        let body = body.get(0).unwrap_or(body);
        let fields = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
        let said = [&fields["message"], &fields["detail"], fields].into_iter().find_map(Value::as_str);
        let message = said.map_or_else(|| fields.to_string(), str::to_owned);
        let words = format!("{message} {} {}", fields["type"], fields["code"]).to_lowercase();
        let inner = fields["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        let status = inner.filter(|code| status == 200 && (400..600).contains(code)).unwrap_or(status);
        Self { status, retry_after: retry_after.and_then(wait), fields: fields.clone(), message, words }
    }

    /// The complaint in one event of a stream, if it is one.
    pub fn within(event: &Value) -> Option<Self> {
        (!event["error"].is_null() || event["object"] == "error").then(|| Self::new(200, None, event))
    }

    pub fn mentions(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.words.contains(phrase))
    }

    pub fn kind(&self) -> ErrorKind {
        use ErrorKind::*;
        let phrase = PHRASES.iter().find(|(_, phrases)| self.mentions(phrases)).map(|(kind, _)| *kind);
        match (self.status, phrase) {
            (402, _) | (_, Some(Quota)) => Quota,
            (401 | 403, _) => Auth,
            (_, Some(TooLarge)) | (413, None | Some(RateLimit { .. } | Fatal)) => TooLarge,
            (429, _) | (_, Some(RateLimit { .. })) => RateLimit { after: self.after() },
            (_, Some(Overflow { .. })) => {
                Overflow { window: self.number("n_ctx", re!(&WINDOW.join("|"))).filter(|n| *n >= 128) }
            }
            (503 | 529, _) | (_, Some(Busy { .. })) => Busy { after: self.after() },
            (_, Some(kind)) => kind,
            (200 | 408 | 500 | 502.., None) => Interrupted,
            _ => Fatal,
        }
    }

    /// The prompt's exact size, if the server gave it.
    pub fn prompt_tokens(&self) -> Option<u64> {
        self.number("n_prompt_tokens", re!(&PROMPT.join("|")))
    }

    /// The most that the model can write at once, if the complaint is that more was asked for.
    pub fn longest_reply(&self) -> Option<u64> {
        self.number("max_output_tokens", re!(r"max_(?:completion_)?tokens.*?(?:at most|equal to|\d >|\[1,) `?(\d+)"))
    }

    /// The most tokens, prompt and cap together, that the account may ask for at once.
    pub fn token_limit(&self) -> Option<u64> {
        self.number("limit", re!(r"\blimit:? (\d+)"))
    }

    fn number(&self, field: &str, pattern: &Regex) -> Option<u64> {
        let in_words = || pattern.captures(&self.words)?.iter().skip(1).flatten().next()?.as_str().parse().ok();
        self.fields[field].as_u64().or_else(in_words)
    }

    fn after(&self) -> Option<Duration> {
        self.retry_after.or_else(|| {
            let found = re!(r"try again in (?:(\d+)m)??([\d.]+)(ms|s)").captures(&self.words)?;
            let part = |group| found.get(group).and_then(|digits| digits.as_str().parse().ok()).unwrap_or(0.0);
            let unit = if &found[3] == "ms" { 0.001 } else { 1.0 };
            Duration::try_from_secs_f64(part(1) * 60.0 + part(2) * unit).ok()
        })
    }

    /// The error to report. `scrub` removes credentials, before a long message is cut through one.
    pub fn error(&self, server: &str, scrub: impl Fn(&str) -> String) -> Error {
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let said: String = scrub(&self.message).chars().take(600).map(printable).collect();
        let (kind, said) = (self.kind(), said.trim().trim_end_matches('.'));
        let status = if self.status == 200 { "with an error".into() } else { self.status.to_string() };
        let message = format!("{server} answered {status}: {said}. {}", kind.advice());
        Error { kind, message, status: Some(self.status) }
    }
}

/// A `Retry-After` value: seconds or a date.
fn wait(header: &str) -> Option<Duration> {
    if let Ok(seconds) = header.trim().parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let then = jiff::fmt::rfc2822::parse(header).ok()?.timestamp();
    Some(then.duration_since(jiff::Timestamp::now()).try_into().unwrap_or_default())
}
