//! What both ends of the Language Server Protocol need: its frames, its positions and its edits.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

const MAX_MESSAGE: usize = 64 << 20;
const MAX_HEADER: u64 = 64 << 10;

/// A place in a text, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// Its line.
    pub line: usize,
    /// The UTF-16 units before it on that line.
    pub character: usize,
}

impl Position {
    /// The place on `line` after the text `before`.
    pub fn after(line: usize, before: &str) -> Self {
        Self { line, character: before.encode_utf16().count() }
    }

    /// The bytes that come before it in the text of its `line`. Past the end of that, it means the end.
    pub fn column(self, line: &str) -> usize {
        let mut units = 0;
        let before = line.trim_end_matches(['\r', '\n']).chars().take_while(|c| {
            units += c.len_utf16();
            units <= self.character
        });
        before.map(char::len_utf8).sum()
    }
}

/// From one position up to another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    /// The first.
    pub start: Position,
    /// The one after the last.
    pub end: Position,
}

/// New text for a range.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Edit {
    /// What goes.
    pub range: Range,
    /// What comes.
    pub new_text: String,
}

/// `text` after `edits`, whose ranges all refer to it as it is.
pub fn apply(text: &str, mut edits: Vec<Edit>) -> Result<String> {
    let starts = Vec::from_iter([0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1)));
    let offset = |at: Position| match starts.get(at.line) {
        Some(&start) => start + at.column(text[start..].lines().next().unwrap_or_default()),
        None => text.len(),
    };
    edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
    let (mut edited, mut copied) = (String::new(), 0);
    for Edit { range, new_text } in edits {
        ensure!(range.start <= range.end, "an edit ends before it starts");
        edited.extend([text.get(copied..offset(range.start)).context("two edits overlap")?, &new_text]);
        copied = offset(range.end);
    }
    Ok(edited + &text[copied..])
}

/// The edits that turn `old` into `new`, line by line.
pub fn edits(old: &str, new: &str) -> Vec<Edit> {
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive('\n')));
    let start_of = |line: usize| match old.last().filter(|last| line == old.len() && !last.ends_with('\n')) {
        Some(last) => Position::after(line - 1, last),
        None => Position::after(line, ""),
    };
    let (mut edits, mut line) = (Vec::new(), 0);
    for op in similar::capture_diff_slices(similar::Algorithm::Myers, &old, &new) {
        // Lines are counted here, since the diff gives an empty side no reliable place.
        let range = Range { start: start_of(line), end: start_of(line + op.old_range().len()) };
        line += op.old_range().len();
        edits.extend(
            (op.tag() != similar::DiffTag::Equal).then(|| Edit { range, new_text: new[op.new_range()].concat() }),
        );
    }
    edits
}

/// The name that `at` is in or just after.
pub fn name_at(text: &str, at: Position) -> Option<&str> {
    let line = text.lines().nth(at.line)?;
    let column = at.column(line);
    re!(r"[\w$]+").find_iter(line).find(|name| (name.start()..=name.end()).contains(&column)).map(|name| name.as_str())
}

/// The URI of an absolute path.
pub fn uri(path: &Path) -> String {
    Url::from_file_path(path).map(String::from).unwrap_or_default()
}

/// The path of a `file:` URI.
pub fn path(uri: &Value) -> Option<PathBuf> {
    Url::parse(uri.as_str()?).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

/// One end of a conversation. It reads all the time, so that two ends that both write never wait for each other.
pub struct Peer {
    inbox: mpsc::UnboundedReceiver<Result<Value>>,
    output: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    _reader: AbortOnDropHandle<()>,
}

impl Peer {
    /// The peer at the far end of these streams.
    pub fn new(
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Sync + Unpin + 'static,
    ) -> Self {
        let ((sender, inbox), mut input) = (mpsc::unbounded_channel(), BufReader::new(input));
        let reader = tokio::spawn(async move {
            while let Ok(body) = frame(&mut input).await {
                let message = body.context("a message has no valid Content-Length, or is over 64 MiB");
                let _ = sender
                    .send(message.and_then(|body| serde_json::from_slice(&body).context("a message is not JSON")));
            }
        });
        Self { inbox, output: Box::new(output), _reader: AbortOnDropHandle::new(reader) }
    }

    /// Its next message, or why that cannot be read. `None` once it has hung up. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Option<Result<Value>> {
        self.inbox.recv().await
    }

    /// Sends it a JSON object.
    pub async fn send(&mut self, mut message: Value) -> io::Result<()> {
        message["jsonrpc"] = "2.0".into();
        let body = message.to_string();
        self.output.write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).await?;
        self.output.flush().await
    }
}

/// The next message's bytes. Whatever comes before its length is passed over, which finds the way back after garbage.
async fn frame(input: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Option<Vec<u8>>> {
    let (mut length, mut lines) = (None, 0);
    loop {
        let mut line = Vec::new();
        if input.take(MAX_HEADER).read_until(b'\n', &mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let line = String::from_utf8_lossy(&line).to_lowercase();
        match (line.trim(), line.rsplit_once("content-length:")) {
            ("", _) if lines > 0 => break,
            ("", _) => continue,
            (_, Some((_, number))) => length = number.trim().parse().ok().filter(|length| *length <= MAX_MESSAGE),
            _ => {}
        }
        lines += 1;
    }
    let Some(mut body) = length.map(|length| vec![0; length]) else { return Ok(None) };
    input.read_exact(&mut body).await?;
    Ok(Some(body))
}
