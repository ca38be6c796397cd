//! A loopback that several commands share, and that foxden can reach into.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpSocket;

/// The ports of the commands that share it. The default is no private one: its sockets are the machine's own.
#[derive(Clone, Debug, Default)]
pub struct Loopback(#[cfg(target_os = "linux")] pub(super) Option<std::sync::Arc<super::netns::Namespaces>>);

impl Loopback {
    pub(super) fn private() -> io::Result<Self> {
        cfg_select! {
            target_os = "linux" => Ok(Self(Some(super::netns::Namespaces::new()?.into()))),
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    /// A socket on it that can connect to or listen at `address`, unless it is the machine's own.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables, reason = "only Linux has a private loopback"))]
    pub fn socket(&self, address: SocketAddr) -> Option<io::Result<TcpSocket>> {
        use rustix::net::AddressFamily;
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        cfg_select! {
            target_os = "linux" => {
                let socket = self.0.as_ref()?.socket(family).map_err(io::Error::from);
                Some(socket.map(|socket| TcpSocket::from_std_stream(socket.into())))
            }
            _ => None,
        }
    }
}
