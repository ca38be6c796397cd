//! Starts Chromium in the sandbox, where its only way out is a proxy that keeps the address rules.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixStream};
use tokio::task::JoinSet;
use url::Host;

use super::cdp::{Cdp, PATIENCE};
use crate::safety::Job;
use crate::supervise::blocking;
use crate::tools::Call;
use crate::tools::web::door::{Door, Place};

const PROGRAMS: [&str; 5] = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
];
/// Only the pages get the proxy. Whatever else Chromium would fetch for itself finds no host.
const FLAGS: &str = "--headless --remote-debugging-pipe --no-startup-window --no-first-run --no-pings --no-proxy-server \
    --disable-background-networking --disable-component-update --disable-sync --disable-extensions --disable-gpu \
    --disable-domain-reliability --disable-breakpad --disable-popup-blocking --mute-audio --password-store=basic \
    --use-mock-keychain --force-webrtc-ip-handling-policy=disable_non_proxied_udp \
    --disable-features=AutofillServerCommunication,OptimizationHints,Translate,HttpsUpgrades,BackForwardCache \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'";

/// A running browser. Dropping it kills it.
pub struct Chromium {
    pub cdp: Arc<Cdp>,
    /// The browser context that holds the tabs.
    pub context: Value,
    _tasks: JoinSet<()>,
}

impl Chromium {
    pub async fn start(call: &Call<'_>) -> Result<Self> {
        let (commons, site) = (&call.gate.commons, call.gate.site().await?);
        let program = match &commons.config().web.browser {
            Some(program) => which::which_global(program).ok(),
            None => PROGRAMS.iter().find_map(|name| which::which_global(name).ok()),
        };
        let program = program.context("no browser was found; install Chromium, or give its path as `web.browser`")?;
        call.accept_gaps("start a browser", "").await?;
        // Not the loopback of the agent's commands, which could use the proxy.
        let (loopback, address) = (blocking(|| site.sandbox.loopback())?, SocketAddr::from((Ipv4Addr::LOCALHOST, 0)));
        let socket = loopback.socket(address).unwrap_or_else(TcpSocket::new_v4)?;
        socket.bind(address)?;
        let listener = socket.listen(128)?;
        let proxy = format!("socks5://{}", listener.local_addr()?);

        // Chromium's own sandbox does not work as root, and is not needed inside a whole one.
        let confined = site.sandbox.gaps().is_empty() || rustix::process::geteuid().is_root();
        let command = format!(
            r#"export HOME=$(mktemp -d); unset DISPLAY XDG_CONFIG_HOME XDG_CACHE_HOME; exec {} {FLAGS} {} --user-data-dir="$HOME" 3<&0 4>&1 </dev/null >&2"#,
            shlex::try_quote(&program.to_string_lossy())?,
            if confined { "--no-sandbox" } else { "" },
        );
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let (from_browser, to_browser) = UnixStream::from_std(ours)?.into_split();
        let cdp = Arc::new(Cdp::new(to_browser, site.guard.clone(), site.sandbox.visible_root().into()));
        let mut tasks = JoinSet::new();
        tasks.spawn(cdp.clone().listen(from_browser));
        tasks.spawn(serve(listener, Arc::new(Door::of(call)), cdp.clone()));
        let sandbox = site.sandbox.sharing(&loopback);
        let mut life = Box::pin(async move {
            let timeout = Duration::MAX;
            let job = Job { command: &command, timeout, network: false, read_only: true, keep: 600, env: &[] };
            sandbox.run_on(job, theirs.into()).await
        });
        let prepare = async {
            cdp.call(None, "Fetch.enable", json!({"patterns": [{"urlPattern": "file:*"}]})).await?;
            let filter = [json!({"type": "page"})];
            let attach = json!({"autoAttach": true, "waitForDebuggerOnStart": true, "flatten": true, "filter": filter});
            cdp.call(None, "Target.setAutoAttach", attach).await?;
            let options = json!({"proxyServer": proxy, "proxyBypassList": "<-loopback>"});
            let context = cdp.call(None, "Target.createBrowserContext", options).await?["browserContextId"].take();
            let downloads = json!({"behavior": "deny", "browserContextId": context});
            cdp.call(None, "Browser.setDownloadBehavior", downloads).await.map(|_| context)
        };
        let context = tokio::select! {
            // A browser that dies breaks the pipe first, but its last words say more.
            Ok(context) = prepare => context,
            ended = tokio::time::timeout(PATIENCE, &mut life) => {
                let output = ended.context("the browser does not answer")??;
                bail!("the browser did not start ({}): {}", output.exit, output.text.trim());
            }
        };
        tasks.spawn(async { drop(life.await) });
        Ok(Self { cdp, context, _tasks: tasks })
    }
}

async fn serve(listener: TcpListener, door: Arc<Door>, cdp: Arc<Cdp>) {
    let mut tunnels = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while tunnels.try_join_next().is_some() {}
        tunnels.spawn(tunnel(client, door.clone(), cdp.clone()));
    }
}

/// One SOCKS 5 connection. Chromium leaves every name to the proxy, and sends an address as a name too.
async fn tunnel(mut client: TcpStream, door: Arc<Door>, cdp: Arc<Cdp>) -> Result<()> {
    client.read_exact(&mut [0; 3]).await?;
    client.write_all(&[5, 0]).await?;
    let mut head = [0; 5];
    client.read_exact(&mut head).await?;
    ensure!(head[..4] == [5, 1, 0, 3], "not a request to connect to a name");
    let mut name = vec![0; head[4].into()];
    client.read_exact(&mut name).await?;
    let name = String::from_utf8(name)?;
    let place = Place(name.parse().map(Host::Ipv6).or_else(|_| Host::parse(&name))?, client.read_u16().await?);
    let connect = async {
        match door.own(&place).await? {
            Some(stream) => Ok(stream),
            None if cdp.online.load(Relaxed) => door.outside(&place).await,
            None => Err(anyhow!("blocked {place}: the browser has no network; pass `network: true`")),
        }
    };
    let server = connect.await.inspect_err(|error| cdp.note(format!("{error:#}")));
    client.write_all(&[5, if server.is_ok() { 0 } else { 2 }, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server?).await?;
    Ok(())
}
