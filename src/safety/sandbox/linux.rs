//! Enforces a view with namespaces, or as much of it as Landlock can where those are switched off.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::fs;
use std::io::IsTerminal;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow};
use landlock::{ABI, AccessFs, BitFlags, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, path_beneath_rules};
use rustix::mount::MountFlags;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::SHELL;
use super::jail::{self, Jail, Step};
use super::process::{Running, watched};
use super::scratch::Scratch;
use super::view::{Layer, View};

/// Devices that commands get. Disks are not among them: a read-only mount does not protect a device.
const DEVICES: &str = "null zero full random urandom tty dri kfd dxg nvidiactl nvidia-uvm nvidia0 nvidia1";
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/proc/self/fd", "/dev/fd"),
    ("/proc/self/fd/0", "/dev/stdin"),
    ("/proc/self/fd/1", "/dev/stdout"),
    ("/proc/self/fd/2", "/dev/stderr"),
    ("pts/ptmx", "/dev/ptmx"),
];
/// Often mounted in from another network namespace, where /proc/net/unix does not list them.
const ENGINE_SOCKETS: [&str; 3] = ["/run/docker.sock", "/run/podman/podman.sock", "/run/containerd/containerd.sock"];

/// Refuses what namespaces do not separate: the user's kernel keyring, and sockets to a virtual machine's host.
static FILTER: LazyLock<Option<BpfProgram>> = LazyLock::new(|| {
    let vsock = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, libc::AF_VSOCK as u64).ok()?;
    let mut rules =
        BTreeMap::from([libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key].map(|call| (call, vec![])));
    rules.insert(libc::SYS_socket, vec![SeccompRule::new(vec![vsock]).ok()?]);
    let (refuse, arch) = (SeccompAction::Errno(libc::EPERM as u32), std::env::consts::ARCH.try_into().ok()?);
    SeccompFilter::new(rules, SeccompAction::Allow, refuse, arch).ok()?.try_into().ok()
});

/// What this kernel offers.
#[derive(Debug)]
pub(super) struct Support {
    pub(super) namespaces: bool,
    /// The version of Landlock; zero if there is none.
    pub(super) landlock: i64,
    pub(super) gaps: Vec<String>,
}

impl Support {
    pub(super) fn probe() -> Self {
        // SAFETY: with this flag the call reads no memory and returns a version.
        let landlock = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1usize) };
        Self::new(trial(Vec::new()), landlock.max(0))
    }

    pub(super) fn new(namespaces: anyhow::Result<()>, landlock: i64) -> Self {
        let mut gaps = Vec::new();
        if let Err(error) = &namespaces {
            gaps.push(format!(
                "commands can read denied paths, change git hooks and config, and use the network, because user \
                 namespaces do not work here ({error:#}); docs/safety.md says how to turn them on"
            ));
            gaps.push("a process that starts a session of its own can outlive its command".into());
            gaps.extend((landlock < 2).then(|| "commands can write anywhere, because Landlock is missing too".into()));
        }
        Self { namespaces: namespaces.is_ok(), landlock, gaps }
    }

    pub(super) fn has_mounts(&self) -> bool {
        self.namespaces
    }

    /// Whether overlays work on the file system that holds `temp`.
    pub(super) fn can_mount(&self, temp: &Path) -> bool {
        let overlay = || {
            let scratch = Scratch::new(temp)?;
            let [lower, upper, work] = ["lower", "upper", "work"].map(|name| scratch.path.join(name));
            [&lower, &upper, &work].into_iter().try_for_each(fs::create_dir)?;
            trial(vec![Layer::Overlay { to: lower.clone(), lower, upper, work }])
        };
        self.namespaces && overlay().is_ok()
    }

    /// Starts the shell, with the arguments and environment that `fill` gives it.
    pub(super) fn start(&self, view: &View, fill: impl FnOnce(&mut Command)) -> anyhow::Result<Running> {
        if !self.namespaces {
            let mut command = watched(":");
            fill(command.arg(&*SHELL).current_dir(&view.cwd));
            // The first version forbids all renames between folders, which breaks compilers.
            if self.landlock >= 2 {
                let rules = confine_writes(view)?;
                // SAFETY: `restrict` makes two system calls.
                unsafe { command.pre_exec(move || Ok(jail::restrict(rules.as_ref())?)) };
            }
            return Running::start(command, view).context("cannot start the shell");
        }
        // From its ninth version Landlock keeps a process from the sockets of others. Before that they are hidden.
        let (rules, sockets) = match (view.network, self.landlock) {
            (true, _) => (None, BTreeSet::new()),
            (false, 9..) => {
                (ruleset(AccessFs::Refer | AccessFs::ResolveUnix, AccessFs::Refer.into(), ["/"])?, BTreeSet::new())
            }
            (false, _) => (None, host_sockets()),
        };
        let mut command = Command::new(&*SHELL);
        fill(&mut command);
        let jail = confine(&mut command, view, sockets, rules)?;
        Running::start(command, view).map_err(|error| explain(&jail, &error))
    }
}

/// Runs an empty command under `layers`.
fn trial(layers: Vec<Layer>) -> anyhow::Result<()> {
    let mut view = View::default();
    (view.cwd, view.layers) = ("/".into(), layers);
    let mut command = Command::new(&*SHELL);
    command.args(["-c", ":"]).env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    let jail = confine(&mut command, &view, BTreeSet::new(), None)?;
    let mut child = command.spawn().map_err(|error| explain(&jail, &error))?;
    let _lifeline = child.stdin.take();
    child.wait()?.success().then_some(()).context("a trial command failed")
}

fn explain(jail: &Jail, error: &std::io::Error) -> anyhow::Error {
    match error.raw_os_error().map(|code| jail.failure(code)) {
        Some((Some(step), error)) => anyhow!("the sandbox could not do {step:?}: {error}"),
        _ => anyhow!("the sandbox could not start: {error}"),
    }
}

fn ruleset(
    handled: BitFlags<AccessFs>,
    allowed: BitFlags<AccessFs>,
    beneath: impl IntoIterator<Item = impl AsRef<Path>>,
) -> anyhow::Result<Option<OwnedFd>> {
    let rules = Ruleset::default().handle_access(handled)?.scope(Scope::Signal)?.create()?;
    Ok(rules.add_rules(path_beneath_rules(beneath, allowed))?.into())
}

fn confine_writes(view: &View) -> anyhow::Result<Option<OwnedFd>> {
    let writable = view.layers.iter().filter_map(|layer| match layer {
        Layer::Show { from, writable: true, .. } => Some(from.clone()),
        _ => None,
    });
    let devices = DEVICES.split(' ').chain(["shm", "ptmx", "pts"]).map(|name| Path::new("/dev").join(name));
    let write = AccessFs::from_write(ABI::V3);
    ruleset(write, write, writable.chain(devices))
}

fn host_sockets() -> BTreeSet<PathBuf> {
    let table = fs::read("/proc/net/unix").unwrap_or_default();
    let table = String::from_utf8_lossy(&table);
    let paths: BTreeSet<_> =
        table.lines().filter_map(|line| Some(&line[line.find(" /")? + 1..])).chain(ENGINE_SOCKETS).collect();
    let paths = paths.into_iter().flat_map(fs::canonicalize);
    paths.filter(|path| path.metadata().is_ok_and(|meta| meta.file_type().is_socket())).collect()
}

/// Sets `command`, whose arguments and environment are final, to start in a jail that shows `view`.
fn confine(
    command: &mut Command,
    view: &View,
    sockets: BTreeSet<PathBuf>,
    landlock: Option<OwnedFd>,
) -> anyhow::Result<Arc<Jail>> {
    let mut plan = Plan::default();
    plan.devices()?;
    // The jail has pseudo-terminals of its own, so the command's needs another name there for `tty` to find.
    if let Some(terminal) = view.io.as_ref().filter(|io| io.is_terminal()) {
        let from = fs::read_link(format!("/proc/self/fd/{}", terminal.as_raw_fd()))?;
        plan.add(Layer::Show { from, to: "/dev/console".into(), writable: true })?;
    }
    view.layers.iter().cloned().chain(sockets.into_iter().map(Layer::Hide)).try_for_each(|layer| plan.add(layer))?;
    let Plan { mut steps, last, .. } = plan;
    steps.extend(last);
    let jail = Arc::new(Jail::new(command, steps, outside(&view.cwd)?, view, landlock, FILTER.as_deref())?);
    let entered = jail.clone();
    // SAFETY: `enter` makes only async-signal-safe calls.
    unsafe { command.pre_exec(move || entered.enter()) };
    Ok(jail)
}

/// A path in the host's file system.
fn outside(path: &Path) -> anyhow::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// A path in the file system being built, which is the working directory meanwhile.
fn inside(path: &Path) -> anyhow::Result<CString> {
    outside(&Path::new(".").join(path.strip_prefix("/")?))
}

/// The steps that build a view. Each has a flag that says whether the jail fails if it does.
#[derive(Default)]
struct Plan {
    steps: Vec<(Step, bool)>,
    /// Steps that would get in the way of others.
    last: Vec<(Step, bool)>,
    /// Folders that start empty, so that mount points must be made in them.
    blank: Vec<PathBuf>,
}

impl Plan {
    fn mount(
        &mut self,
        kind: &'static std::ffi::CStr,
        at: &Path,
        options: CString,
        required: bool,
    ) -> anyhow::Result<()> {
        self.steps.push((Step::Mount { kind, at: inside(at)?, flags: MountFlags::NOSUID, options }, required));
        Ok(())
    }

    fn devices(&mut self) -> anyhow::Result<()> {
        // Inside some containers a new /proc is refused. The old one gives away no environment or memory either.
        let flags = MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        self.steps.push((Step::Mount { kind: c"proc", at: c"proc".into(), flags, options: c"".into() }, false));
        self.add(Layer::Hide("/dev".into()))?;
        for path in DEVICES.split(' ').map(|name| Path::new("/dev").join(name)).filter(|path| path.exists()) {
            self.add(Layer::Show { from: path.clone(), to: path, writable: false })?;
        }
        for (kind, at, options) in [(c"tmpfs", "/dev/shm", c"mode=1777"), (c"devpts", "/dev/pts", c"ptmxmode=0666")] {
            self.steps.push((Step::Folder(inside(at.as_ref())?), true));
            self.mount(kind, at.as_ref(), options.into(), true)?;
        }
        for (target, at) in DEVICE_LINKS {
            self.steps.push((Step::Link { target: outside(target.as_ref())?, at: inside(at.as_ref())? }, true));
        }
        self.blank.push("/tmp".into());
        Ok(())
    }

    fn mount_point(&mut self, at: &Path, is_dir: bool) -> anyhow::Result<()> {
        let missing = at.ancestors().take_while(|path| self.blank.iter().any(|blank| path.starts_with(blank)));
        for path in missing.collect::<Vec<_>>().into_iter().rev() {
            let make = if is_dir || path != at { Step::Folder } else { Step::File };
            self.steps.push((make(inside(path)?), false));
        }
        Ok(())
    }

    fn add(&mut self, layer: Layer) -> anyhow::Result<()> {
        match layer {
            Layer::Show { from, to, writable } => {
                self.mount_point(&to, from.is_dir())?;
                self.steps.push((Step::Bind { from: outside(&from)?, to: inside(&to)?, writable }, true));
            }
            Layer::Overlay { lower, upper, work, to } => {
                // `volatile` spares a flush of the whole disk after every command.
                let mut options = b"userxattr,volatile".to_vec();
                for (key, path) in [(",lowerdir=", lower), (",upperdir=", upper), (",workdir=", work)] {
                    options.extend(key.bytes());
                    for &byte in path.as_os_str().as_bytes() {
                        options.extend(b"\\,:".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
                    }
                }
                self.mount(c"overlay", &to, CString::new(options)?, true)?;
            }
            Layer::Hide(at) if at.is_dir() => {
                self.steps.push((Step::Empty(inside(&at)?), true));
                self.last.push((Step::Seal(inside(&at)?), true));
                self.blank.push(at);
            }
            Layer::Hide(at) => self.steps.push((Step::Cover { at: inside(&at)?, with: c"/dev/null".into() }, true)),
            Layer::Cover { at, with } => {
                self.steps.push((Step::Cover { at: inside(&at)?, with: outside(&with)? }, true))
            }
            Layer::Lock(at) => self.steps.push((Step::Cover { at: inside(&at)?, with: inside(&at)? }, true)),
            // A mount point cannot be renamed, even if it is one only in the host's tree underneath. Pinned there, the
            // folder stays on one mount with its neighbours, and files can be renamed in and out of it.
            Layer::Pin(at) => self.last.push((Step::Cover { at: outside(&at)?, with: outside(&at)? }, true)),
        }
        Ok(())
    }
}
