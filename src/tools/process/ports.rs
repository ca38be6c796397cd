//! The ports of the servers that an agent has started, and the only way to them from outside the sandbox.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use tokio::net::TcpStream;

use crate::safety::{Loopback, Sandbox};
use crate::supervise::blocking;

/// The variable by which a process on the machine's own network is known as the agent's.
const MARK: &str = "FOXDEN_PROCESS";

/// One tree's loopback and mark. Until its first process starts it has neither, and commands pay nothing for them.
#[derive(Default)]
pub struct Ports(OnceLock<(Loopback, String)>);

impl Ports {
    /// Makes them, and gives the variable that a process must have.
    pub(super) fn open(&self, sandbox: &Sandbox) -> Result<(&'static str, String)> {
        if !self.in_use() {
            let _ = self.0.set((blocking(|| sandbox.loopback())?, format!("{:032x}", fastrand::u128(..))));
        }
        Ok((MARK, self.0.wait().1.clone()))
    }

    /// Whether the agent has started a process.
    pub fn in_use(&self) -> bool {
        self.0.get().is_some()
    }

    /// `sandbox`, with its commands able to reach the agent's servers.
    pub fn share(&self, sandbox: &Sandbox) -> Sandbox {
        self.0.get().map_or_else(|| sandbox.clone(), |(loopback, _)| sandbox.sharing(loopback))
    }

    /// A connection to `port`, if a process of the agent's listens there.
    pub async fn connect(&self, port: u16) -> Option<TcpStream> {
        let (loopback, mark) = self.0.get()?;
        let addresses = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].map(|ip| (ip, port).into());
        let addresses: &[SocketAddr] = &addresses;
        for &address in addresses {
            if let Some(Ok(socket)) = loopback.socket(address)
                && let Ok(stream) = socket.connect(address).await
            {
                return Some(stream);
            }
        }
        if blocking(|| is_marked(port, mark)) { TcpStream::connect(addresses).await.ok() } else { None }
    }
}

/// The sockets that listen at `port` on the machine's own network, as `/proc` names them.
pub(super) fn listeners(port: u16) -> Vec<PathBuf> {
    let table = ["tcp", "tcp6"].map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default());
    let listener = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, "0A", _, _, _, _, _, inode, ..] if local.ends_with(&format!(":{port:04X}")) => {
            Some(format!("socket:[{inode}]").into())
        }
        _ => None,
    };
    table.concat().lines().filter_map(listener).collect()
}

/// Whether `port` has listeners on the machine's own network, and processes with `mark` hold them all.
fn is_marked(port: u16, mark: &str) -> bool {
    let children = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let has_mark = |env: Vec<u8>| String::from_utf8_lossy(&env).contains(mark);
    let marked = children("/proc".into()).filter(|process| fs::read(process.join("environ")).is_ok_and(has_mark));
    let mut strangers = listeners(port);
    !strangers.is_empty()
        && marked.flat_map(|process| children(process.join("fd"))).flat_map(fs::read_link).any(|held| {
            strangers.retain(|socket| *socket != held);
            strangers.is_empty()
        })
}
