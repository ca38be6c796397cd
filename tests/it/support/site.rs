//! A web server on the machine's own loopback, which records what it is asked.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub struct Site {
    pub port: u16,
    /// Without a slash at the end.
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// `answer` is given the path, and gives the status with any headers, and the body.
    pub fn new(answer: impl Fn(&str) -> (String, Vec<u8>) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, requests) = (listener.local_addr().unwrap().port(), Arc::new(Mutex::new(Vec::new())));
        let log = requests.clone();
        let serve = Arc::new(move |mut stream: TcpStream| {
            let (mut reader, mut request) = (BufReader::new(&stream), String::new());
            while reader.read_line(&mut request).ok()? > 2 {}
            let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            reader.take(length.unwrap_or(0)).read_to_string(&mut request).ok()?;
            log.lock().unwrap().push(request.clone());
            let (head, body) = answer(request.split(' ').nth(1)?);
            stream.write_all(&[format!("HTTP/1.1 {head}\r\nconnection: close\r\n\r\n").as_bytes(), &body].concat()).ok()
        });
        std::thread::spawn(move || {
            for (stream, serve) in listener.incoming().flatten().zip(std::iter::repeat(serve)) {
                std::thread::spawn(move || serve(stream));
            }
        });
        Self { port, url: format!("http://127.0.0.1:{port}"), requests }
    }

    /// A site with one page at every path.
    pub fn page(html: &str) -> Self {
        let html = html.to_owned();
        Self::new(move |_| ("200 OK\r\ncontent-type: text/html".into(), html.clone().into()))
    }

    /// One for each connection, even if it sent nothing.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }

    /// The config that lets tools reach it.
    pub fn allowed(&self) -> String {
        format!("[web]\nallowed_hosts = [\"127.0.0.1:{}\"]\n", self.port)
    }
}
