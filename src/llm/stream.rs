//! Cuts a response into JSON events, whether it comes as server-sent events, as JSON lines or in one piece.

use reqwest::Response;
use serde_json::{Value, json};

use super::error::{Error, ErrorKind};

/// The most that one event, or the answer to a probe, may hold.
pub(super) const MAX_BYTES: usize = 16 << 20;

#[derive(Debug, PartialEq)]
pub(super) enum Event {
    Json(Value),
    /// The `[DONE]` that ends an OpenAI stream.
    Done,
}

#[derive(Default)]
pub(super) struct Framer {
    line: Vec<u8>,
    /// The lines so far of an event that spans several.
    partial: String,
    /// Whether blank lines end events.
    sse: bool,
}

impl Framer {
    /// The events that these bytes complete.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if self.line.len() + self.partial.len() > MAX_BYTES {
                return Err(too_long());
            }
            if piece.ends_with(b"\n") {
                events.extend(self.take_line()?);
            }
        }
        Ok(events)
    }

    /// The event that the end of the response completes.
    pub fn finish(&mut self) -> Result<Option<Event>, Error> {
        self.take_line()?.map_or_else(|| self.take_partial(), |event| Ok(Some(event)))
    }

    fn take_line(&mut self) -> Result<Option<Event>, Error> {
        let bytes = std::mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_start_matches('\u{feff}').trim();
        let data = match line.split_once(':') {
            None if line.is_empty() && self.sse => return self.take_partial(),
            Some(("" | "event" | "id" | "retry", _)) => return Ok(None),
            Some(("data", data)) if self.partial.is_empty() && ["ping", "keep-alive"].contains(&data.trim()) => {
                return Ok(None);
            }
            Some(("error", error)) => return Ok(Some(Event::Json(json!({ "error": parse(error) })))),
            Some(("data", data)) => {
                self.sse = true;
                data.trim_start()
            }
            _ => line,
        };
        if data == "[DONE]" {
            return self.take_partial().map(|_| Some(Event::Done));
        }
        if self.partial.is_empty()
            && let Ok(event) = serde_json::from_str(data)
        {
            return Ok(Some(Event::Json(event)));
        }
        self.partial += data;
        Ok(None)
    }

    fn take_partial(&mut self) -> Result<Option<Event>, Error> {
        if self.partial.is_empty() {
            return Ok(None);
        }
        // Skipping a garbled event would leave a hole in the reply.
        let event = serde_json::from_str(&std::mem::take(&mut self.partial)).map_err(|_| {
            let message = "The server sent something other than a chat stream. Check `endpoint` and the server's log.";
            Error::new(ErrorKind::Interrupted, message)
        })?;
        Ok(Some(Event::Json(event)))
    }
}

pub(super) fn too_long() -> Error {
    let message = format!("The server's reply is larger than {} MiB. Set `max_tokens`.", MAX_BYTES >> 20);
    Error::new(ErrorKind::Fatal, message)
}

/// A body that is not a stream: its JSON, or else its text as a string.
pub(super) async fn read_whole(mut response: Response) -> reqwest::Result<Value> {
    if response.status().is_redirection() {
        return Ok(json!("a redirect to another address, which is not followed; make that address the endpoint"));
    }
    let mut body = Vec::new();
    while body.len() < MAX_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        body.extend(chunk);
    }
    Ok(parse(&String::from_utf8_lossy(&body)))
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|_| text.into())
}
