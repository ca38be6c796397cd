//! An address as people type it. Trust and the clients read it alike, so what was judged is what is dialled.

use url::{Host, Url};

/// The HTTP address meant by a URL, a host, a `host:port`, a port or `ollama`.
pub fn http_address(typed: &str) -> Option<Url> {
    let typed = if typed.trim().eq_ignore_ascii_case("ollama") { "11434" } else { typed.trim() };
    if typed.contains("://") {
        return Url::parse(typed).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    }
    if let Ok(port) = typed.trim_start_matches(':').parse::<u16>() {
        return Url::parse(&format!("http://127.0.0.1:{port}")).ok();
    }
    let plain = Url::parse(&format!("http://{typed}")).ok()?;
    let secure = plain.port() == Some(443) || has_public_name(&plain) && !typed.contains(":80");
    if secure { Url::parse(&format!("https://{typed}")).ok() } else { Some(plain) }
}

/// Whether `url` looks like a name on the internet.
pub fn has_public_name(url: &Url) -> bool {
    let private = [".localhost", ".local", ".lan", ".internal", ".home.arpa", ".ts.net"];
    let public = |name: &str| name.contains('.') && !private.iter().any(|suffix| name.ends_with(suffix));
    url.port().is_none() && url.domain().is_some_and(public)
}

/// Whether `url` leads to this machine, whatever a name server says.
pub fn is_this_machine(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(ip)) => ip.is_loopback() || ip.is_unspecified(),
        Some(Host::Ipv6(ip)) => ip.to_canonical().is_loopback() || ip.is_unspecified(),
        None => false,
    }
}
