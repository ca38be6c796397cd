//! `foxden serve`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::net::{TcpListener, TcpSocket};

use crate::config::{Mode, Project, Secret};
use crate::pool::Pool;
use crate::protocol::{Event, Halt};
use crate::serve::gateway::{Gateway, Rules};
use crate::ui::{Narrator, Output, Signals};

#[derive(Debug, clap::Args)]
pub struct Serve {
    /// The address to listen on; any but loopback needs a key
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = address)]
    host: IpAddr,
    /// The port to listen on; 0 takes a free one
    #[arg(long, default_value_t = 8001)]
    port: u16,
    /// The key that clients must send
    #[arg(long, alias = "api-key", env = "FOXDEN_GATEWAY_KEY", hide_env_values = true)]
    key: Option<String>,
    /// Another name that clients reach loopback by, such as host.docker.internal (repeatable)
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// The largest request, in MiB
    #[arg(long, value_name = "MIB", default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..=2048))]
    max_body: u16,
    /// The most requests in hand at once, waiting or running
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = clap::value_parser!(u16).range(1..))]
    max_queue: u16,
    /// Leave nothing out of prompts, even to fit the window
    #[arg(long)]
    keep_prompts: bool,
}

fn address(text: &str) -> Result<IpAddr, std::net::AddrParseError> {
    if text == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { text.trim_matches(['[', ']']).parse() }
}

impl Serve {
    /// Serves until a signal comes.
    pub async fn run(self, mut project: Project, output: Output) -> Result<()> {
        let (host, mut signals) = (self.host, Signals::catch()?);
        let (key, loopback) =
            (self.key.filter(|key| !key.trim().is_empty()).map(Secret), host.to_canonical().is_loopback());
        ensure!(
            loopback || key.is_some(),
            "others could reach {host}, so it needs a key: set FOXDEN_GATEWAY_KEY or pass --key"
        );
        let address = SocketAddr::new(host, self.port);
        let listener = listen(address).with_context(|| format!("cannot listen on {address}; choose another --port"))?;
        project.warnings.iter().for_each(|warning| output.warn(warning));
        // A gateway outlasts its servers.
        project.config.mode = Mode::Daemon;
        let scratch = tempfile::tempdir()?;
        let (pool, mut events) = Pool::alone(project.clone(), scratch.path()).await?;
        let rules = Rules {
            key,
            loopback,
            hosts: self.allow_host,
            body: usize::from(self.max_body) << 20,
            queue: self.max_queue.into(),
        };
        let gateway = Gateway::new(&project, pool.clone(), rules, !self.keep_prompts);

        let address = listener.local_addr()?;
        let url = format!("http://{address}");
        let text = format!("Listening on {url}\nOpenAI clients: {url}/v1    Ollama clients: {url}    Model: foxden");
        output.row(&json!({"url": url, "port": address.port()}), &text)?;
        // On a thread of its own, so that a terminal or a pipe that is not being read holds no request up.
        let narrating = tokio::task::spawn_blocking(move || {
            let mut narrator = Narrator::new(output);
            std::iter::from_fn(|| events.blocking_recv()).find_map(|entry| {
                if let Event::Halted { verdict, reason } = entry.event.clone() {
                    return Some(Halt { verdict, reason });
                }
                narrator.line(&entry.event).inspect(|line| output.warn(&console::strip_ansi_codes(line)));
                None
            })
        });
        let outcome = tokio::select! {
            served = tokio::spawn(gateway.serve(listener)) => Ok(served??),
            halt = narrating => halt?.map_or(Ok(()), |halt| Err(halt.into())),
            () = signals.next() => Ok(()),
        };
        pool.ledger.save();
        outcome
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    // Each request takes two sockets, and the usual allowance is for a thousand or fewer.
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(10_240);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|now| now.max(wanted)), maximum });
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(4096)
}
