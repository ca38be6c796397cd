//! A running gateway, and the plainest of HTTP clients.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::Value;

use super::{Den, Live, Model};

pub struct Served {
    pub address: String,
    pub live: Live,
}

/// A response.
#[derive(Debug)]
pub struct Heard {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Model {
    /// A `[[backends]]` entry for it, with `more` settings.
    pub fn entry(&self, more: &str) -> String {
        format!("[[backends]]\nendpoint = \"{}\"\n{more}\n", self.url)
    }
}

impl Den {
    /// Starts `foxden serve` with these `settings`.
    pub fn serve(&self, settings: &str, flags: &[&str]) -> Served {
        self.configure(settings);
        let mut live = Live::new(self.command(&["serve", "--port", "0"]).args(flags));
        let Some(started) = live.event() else { panic!("{}", live.finish().text) };
        Served { address: format!("127.0.0.1:{}", started["port"]), live }
    }
}

impl Served {
    /// Sends a request such as `GET /health`, and leaves its response unread.
    pub fn open(&self, route: &str, headers: &[&str], body: &str) -> TcpStream {
        let host = format!("Host: {}", self.address);
        let host = headers.iter().all(|header| !header.starts_with("Host:")).then_some(&*host);
        let headers: String = headers.iter().copied().chain(host).map(|header| format!("{header}\r\n")).collect();
        let mut socket = TcpStream::connect(&self.address).unwrap();
        socket
            .write_all(format!("{route} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes())
            .unwrap();
        socket
    }

    pub fn send(&self, route: &str, headers: &[&str], body: &Value) -> Heard {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        Heard::from(self.open(route, headers, &body))
    }

    pub fn get(&self, path: &str) -> Heard {
        self.send(&format!("GET {path}"), &[], &Value::Null)
    }

    pub fn post(&self, path: &str, body: &Value) -> Heard {
        self.send(&format!("POST {path}"), &[], body)
    }

    pub fn chat(&self, body: &Value) -> Heard {
        self.post("/v1/chat/completions", body)
    }
}

impl From<TcpStream> for Heard {
    fn from(mut socket: TcpStream) -> Self {
        let mut text = String::new();
        socket.read_to_string(&mut text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }
}

impl Heard {
    /// The body of a response with this `status`.
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        serde_json::from_str(&self.body).unwrap()
    }

    /// The text of a chat completion.
    #[track_caller]
    pub fn text(&self) -> String {
        self.json(200)["choices"][0]["message"]["content"].as_str().unwrap().into()
    }

    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    /// The JSON of each event or line of a stream.
    pub fn events(&self) -> Vec<Value> {
        self.body.lines().filter_map(|line| serde_json::from_str(line.trim_start_matches("data: ")).ok()).collect()
    }

    /// What a stream's events have at `pointer`, joined.
    pub fn joined(&self, pointer: &str) -> String {
        self.events().iter().filter_map(|event| event.pointer(pointer)?.as_str()).collect()
    }
}
