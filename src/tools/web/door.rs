//! The address rules. Every connection of the web tools and the browser is made here, to the address that was checked.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::net::TcpStream;
use url::{Host, Url};

use crate::tools::Call;
use crate::tools::process::Ports;

/// The networks that are not the internet, by first address and length of prefix.
const PRIVATE: [([u8; 4], u32); 14] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's platform address.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

fn is_public(ip: IpAddr) -> bool {
    let v4 = |high: u16, low: u16| is_public(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into());
    match ip {
        IpAddr::V4(ip) => {
            PRIVATE.iter().all(|(net, bits)| (ip.to_bits() ^ u32::from_be_bytes(*net)) >> (32 - bits) != 0)
        }
        IpAddr::V6(ip) => match ip.segments() {
            // An IPv4 address that is mapped, or reached through NAT64 or 6to4.
            [0, 0, 0, 0, 0, 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                v4(high, low)
            }
            [0x2001, ..0x200 | 0xdb8, ..] => false,
            [first, ..] => (0x2000..0x3fff).contains(&first),
        },
    }
}

/// A URL as people write one: without a scheme, this machine is `http` and any other `https`.
pub fn parse(text: &str) -> Result<Url> {
    let url = |text: &str| Url::parse(text).with_context(|| format!("bad arguments: `url` is {text:?}"));
    if text.contains("://") {
        return url(text);
    }
    let plain = url(&format!("http://{}", text.trim()))?;
    if Place::of(&plain)?.is_local() { Ok(plain) } else { url(&format!("https://{}", text.trim())) }
}

/// A host, with an address in its one canonical spelling, and a port.
#[derive(Clone, Debug, PartialEq)]
pub struct Place(pub Host, pub u16);

impl Place {
    pub fn of(url: &Url) -> Result<Self> {
        let place = url.host().zip(url.port_or_known_default()).filter(|_| ["http", "https"].contains(&url.scheme()));
        let (host, port) = place.with_context(|| format!("refused: `url` must be http or https, and is {url}"))?;
        Ok(Self(host.to_owned(), port))
    }

    pub fn is_local(&self) -> bool {
        match &self.0 {
            Host::Domain(name) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
            Host::Ipv4(ip) => ip.is_loopback() || ip.is_unspecified(),
            Host::Ipv6(ip) => ip.is_loopback() || ip.is_unspecified(),
        }
    }

    /// Whether `entry`, a host with or without a port or a URL, means this place.
    fn matches(&self, entry: &str) -> bool {
        let (host, entry) = (self.0.to_string(), entry.trim().to_lowercase());
        let bare = [self.to_string(), host.trim_matches(['[', ']']).into(), host];
        bare.contains(&entry) || Url::parse(&entry).is_ok_and(|url| Self::of(&url).is_ok_and(|place| place == *self))
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}

/// The way out.
pub struct Door {
    /// The places that may have a private address.
    pub allowed: Vec<String>,
    ports: Arc<Ports>,
}

impl Door {
    pub fn of(call: &Call<'_>) -> Self {
        Self { allowed: call.gate.commons.config().web.allowed_hosts.clone(), ports: call.kept() }
    }

    fn allows(&self, place: &Place) -> bool {
        self.allowed.iter().any(|entry| place.matches(entry))
    }

    /// A connection to `place` if it is a server of the agent's, which needs no consent.
    pub async fn own(&self, place: &Place) -> Result<Option<TcpStream>> {
        if !place.is_local() || !self.ports.in_use() {
            return Ok(None);
        }
        let stream = self.ports.connect(place.1).await;
        // A server that is down is no reason to ask the user.
        ensure!(stream.is_some() || self.allows(place), "no process of yours listens there; {}", refusal(place));
        Ok(stream)
    }

    /// A connection to any other place. Even looking its name up needs consent first.
    pub async fn outside(&self, place: &Place) -> Result<TcpStream> {
        let found = tokio::net::lookup_host(place.to_string()).await;
        let addresses: Vec<SocketAddr> = found.with_context(|| format!("cannot find {}", place.0))?.collect();
        let allowed = self.allows(place);
        ensure!(allowed || addresses.iter().all(|address| is_public(address.ip())), refusal(place));
        let stream = TcpStream::connect(&addresses[..]).await.with_context(|| format!("cannot connect to {place}"))?;
        // A public address can be this machine's own.
        ensure!(allowed || stream.local_addr()?.ip() != stream.peer_addr()?.ip(), refusal(place));
        Ok(stream)
    }
}

fn refusal(place: &Place) -> String {
    format!("refused: {place} is a private or local address; the user can add it to `web.allowed_hosts`")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn public(host: &str) -> bool {
        match Place::of(&parse(&format!("http://{host}/")).unwrap()).unwrap().0 {
            Host::Ipv4(ip) => is_public(ip.into()),
            Host::Ipv6(ip) => is_public(ip.into()),
            Host::Domain(name) => panic!("{name} was taken for a name"),
        }
    }

    #[test]
    fn private_addresses_are_known_in_every_spelling() {
        let private = "127.0.0.1 127.1 2130706433 0x7f.1 0177.0.0.1 0 %31%32%37.0.0.1 ①②⑦.0.0.1 a@10.0.0.1 \
            172.31.255.255 192.168.1.1 169.254.169.254 169.254.169.254. 0xa9fea9fe 100.100.100.200 168.63.129.16 \
            192.0.0.192 224.0.0.1 255.255.255.255 [::] [::1] [::127.0.0.1] [::ffff:169.254.169.254] [fe80::1] \
            [fd00:ec2::254] [64:ff9b::a00:1] [64:ff9b:1::1] [2002:7f00:1::] [2001::1] [ff02::1]";
        private.split_whitespace().for_each(|host| assert!(!public(host), "{host}"));
        let open = "1.1.1.1 172.15.255.255 172.32.0.0 100.128.0.0 223.255.255.255 [2606:4700::1] [::ffff:8.8.8.8]";
        open.split(' ').for_each(|host| assert!(public(host), "{host}"));
    }

    #[test]
    fn an_allowed_host_means_that_host_and_port_only() {
        let place = Place::of(&parse("http://Wiki.internal:8080/a").unwrap()).unwrap();
        assert!(
            ["wiki.internal", "WIKI.internal:8080", "http://wiki.internal:8080/"].iter().all(|it| place.matches(it))
        );
        assert!(!["internal", "wiki.internal:80", "http://wiki.internal", "", "*"].iter().any(|it| place.matches(it)));
    }
}
