//! What happens between `fork` and `exec` on Linux. Nothing in `enter` allocates, locks or panics.
//!
//! ```text
//! foxden ── keeper   outside the namespaces: maps ids, watches the lifeline, ends as the shell did
//!           └── init     process 1: builds the file system, reaps; the kernel kills the rest when it ends
//!               └── shell
//! ```

use std::ffi::{CStr, CString};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use seccompiler::sock_filter;

/// What root keeps, to work on the files of any owner: chown, dac_override, fowner, kill, setgid, setuid and
/// net_bind_service. Other users lose all capabilities at `exec`.
const ROOT_CAPABILITIES: [libc::c_ulong; 7] = [0, 1, 3, 5, 6, 7, 10];
const ALL_IDS: &[u8] = b"0 0 4294967295";
/// Only an error's number gets back to foxden, so the number of the step that failed travels in its high bits.
const STEP_SHIFT: u32 = 12;

/// One step in building the file system. Absolute paths are the host's, and relative ones the jail's.
#[derive(Debug)]
pub(super) enum Step {
    Folder(CString),
    File(CString),
    Link {
        target: CString,
        at: CString,
    },
    Bind {
        from: CString,
        to: CString,
        writable: bool,
    },
    Mount {
        kind: &'static CStr,
        at: CString,
        flags: MountFlags,
        options: CString,
    },
    /// A read-only bind, if there is anything to cover.
    Cover {
        at: CString,
        with: CString,
    },
    /// An empty folder, if there is anything to hide.
    Empty(CString),
    /// Makes what `Empty` mounted read-only, if that is still to be seen.
    Seal(CString),
}

impl Step {
    fn run(&self) -> Result<()> {
        let unless_gone = |result| if matches!(result, Err(Errno::NOENT)) { Ok(()) } else { result };
        match self {
            Self::Folder(at) => rustix::fs::mkdir(at, Mode::from(0o755)),
            Self::File(at) => rustix::fs::mknodat(CWD, at, rustix::fs::FileType::RegularFile, Mode::RUSR, 0),
            Self::Link { target, at } => rustix::fs::symlink(target, at),
            Self::Bind { from, to, writable } => bind(from, to, *writable).map(drop),
            Self::Mount { kind, at, flags, options } => mount::mount(*kind, at, *kind, *flags, options.as_c_str()),
            Self::Cover { at, with } => match rustix::fs::stat(at) {
                Err(Errno::NOENT | Errno::ACCESS) => Ok(()),
                _ => bind(with, at, false).map(drop),
            },
            Self::Empty(at) => unless_gone(mount::mount(c"tmpfs", at, c"tmpfs", MountFlags::NOSUID, c"mode=755")),
            Self::Seal(at) => unless_gone(read_only(CWD, at, 0).or_else(|error| match error {
                Errno::INVAL => Ok(()),
                _ => Err(error),
            })),
        }
    }
}

/// All that the children need, prepared before the fork.
#[derive(Debug)]
pub(super) struct Jail {
    steps: Vec<(Step, bool)>,
    cwd: CString,
    network: bool,
    landlock: Option<OwnedFd>,
    filter: Option<&'static [sock_filter]>,
    /// The user and the group, each mapped to itself.
    ids: [String; 2],
}

impl Jail {
    pub(super) fn new(
        steps: Vec<(Step, bool)>,
        cwd: CString,
        network: bool,
        landlock: Option<OwnedFd>,
        filter: Option<&'static [sock_filter]>,
    ) -> Self {
        let ids = [process::geteuid().as_raw(), process::getegid().as_raw()].map(|id| format!("{id} {id} 1"));
        Self { steps, cwd, network, landlock, filter, ids }
    }

    /// The step and the cause behind an error from `enter`.
    pub(super) fn failure(&self, code: i32) -> (Option<&Step>, io::Error) {
        let step = ((code >> STEP_SHIFT) as usize).checked_sub(1).and_then(|index| self.steps.get(index));
        (step.map(|(step, _)| step), io::Error::from_raw_os_error(code & ((1 << STEP_SHIFT) - 1)))
    }

    /// Returns, with success, only in the process that is to become the shell.
    pub(super) fn enter(&self) -> io::Result<()> {
        // The keeper and init are copies of foxden, whose signal handlers must not run in them.
        mask_signals(libc::SIG_BLOCK);
        process::setsid()?;
        let (keeper_end, init_end) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let network = if self.network { 0 } else { libc::CLONE_NEWNET };
        if let Some(init) =
            fork(libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | network)?
        {
            self.map_ids(init)?;
            rustix::io::write(&keeper_end, b"!")?;
            keep(init, keeper_end.as_fd());
        }

        drop(keeper_end);
        // Closed early, it would have the keeper kill init before a failure is reported.
        let init_end = std::mem::ManuallyDrop::new(init_end);
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::io::read(&*init_end, &mut [0])? == 0 {
            exit(1);
        }
        // Init's memory and environment are foxden's. This closes them to every process in the jail.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        self.build()?;
        if let Some(shell) = fork(0)? {
            reap(shell, init_end.as_fd());
        }

        process::setsid()?;
        let null = rustix::fs::open(c"/dev/null", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        // SAFETY: none of these calls takes a pointer.
        unsafe {
            checked(libc::dup2(null.as_raw_fd(), 0))?;
            // A descriptor that foxden inherited could lead out of the jail.
            checked(libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            for capability in (0..64).filter(|capability| !ROOT_CAPABILITIES.contains(capability)) {
                checked(libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0)).or_else(past_the_last)?;
            }
        }
        restrict(self.landlock.as_ref())?;
        if self.filter.is_some_and(|filter| seccompiler::apply_filter(filter).is_err()) {
            return Err(io::Error::last_os_error());
        }
        mask_signals(libc::SIG_UNBLOCK);
        Ok(())
    }

    /// Root maps every id, so that it can still work on a project that another user owns.
    fn map_ids(&self, init: Pid) -> io::Result<()> {
        let write = |file: &str, text: &[u8]| -> io::Result<usize> {
            let mut path = [0; 64];
            write!(&mut path[..], "/proc/{}/{file}", init.as_raw_nonzero())?;
            let path = CStr::from_bytes_until_nul(&path).map_err(|_| Errno::INVAL)?;
            Ok(rustix::io::write(rustix::fs::open(path, OFlags::WRONLY, Mode::empty())?, text)?)
        };
        let [user, group] = self.ids.each_ref().map(String::as_bytes);
        write("uid_map", ALL_IDS).or_else(|_| write("uid_map", user))?;
        write("gid_map", ALL_IDS).or_else(|_| write("setgroups", b"deny").and_then(|_| write("gid_map", group)))?;
        Ok(())
    }

    /// Stacks a read-only copy of the host's tree on `/`, works on it, then moves in.
    fn build(&self) -> io::Result<()> {
        mount::mount_change(c"/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
        process::fchdir(bind(c"/", c"/", false)?)?;
        for (number, (step, required)) in (1..).zip(&self.steps) {
            if let (Err(error), true) = (step.run(), required) {
                return Err(io::Error::from_raw_os_error(number << STEP_SHIFT | error.raw_os_error()));
            }
        }
        process::chroot(c".")?;
        process::chdir(&self.cwd)?;
        if !self.network {
            raise_loopback()?;
        }
        Ok(())
    }
}

/// Takes on the Landlock rules, and gives up gaining privileges.
pub(super) fn restrict(rules: Option<&OwnedFd>) -> Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    let Some(rules) = rules else { return Ok(()) };
    // SAFETY: the call takes a descriptor and flags.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) })
}

/// The keeper's life: waits for the shell's status or the end of the lifeline, ends the jail, and passes the status on.
fn keep(init: Pid, channel: BorrowedFd<'_>) -> ! {
    close_all_but(channel);
    // SAFETY: standard input stays open until this process ends.
    let lifeline = unsafe { BorrowedFd::borrow_raw(0) };
    let mut ends = [channel, lifeline].map(|end| PollFd::from_borrowed_fd(end, PollFlags::IN));
    let _ = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ends, None));
    let _ = process::kill_process(init, Signal::KILL);
    // Init can be reaped only once every other process in the jail is gone.
    let _ = process::waitpid(Some(init), WaitOptions::empty());
    let mut status = libc::SIGKILL.to_ne_bytes();
    let _ = rustix::io::read(channel, &mut status);
    let status = i32::from_ne_bytes(status);
    if libc::WIFSIGNALED(status) {
        let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        // SAFETY: both calls are async-signal-safe.
        unsafe {
            libc::signal(libc::WTERMSIG(status), libc::SIG_DFL);
            libc::kill(libc::getpid(), libc::WTERMSIG(status));
        }
        mask_signals(libc::SIG_UNBLOCK);
    }
    exit(libc::WEXITSTATUS(status))
}

/// Init's life: reaps orphans until the shell ends, and reports how it did.
fn reap(shell: Pid, channel: BorrowedFd<'_>) -> ! {
    close_all_but(channel);
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::empty()) {
        if pid == shell {
            let _ = rustix::io::write(channel, &status.as_raw().to_ne_bytes());
            break;
        }
    }
    exit(0)
}

/// Mounts `from` and all below it at `to`, and returns the new mount.
fn bind(from: &CStr, to: &CStr, writable: bool) -> Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = mount::open_tree(CWD, from, flags)?;
    if !writable {
        read_only(tree.as_fd(), c"", libc::AT_EMPTY_PATH | libc::AT_RECURSIVE)?;
    }
    mount::move_mount(&tree, c"", CWD, to, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
    Ok(tree)
}

fn read_only(base: BorrowedFd<'_>, path: &CStr, flags: libc::c_int) -> Result<()> {
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (base, size) = (base.as_raw_fd(), size_of_val(&change));
    // SAFETY: both pointers outlive the call, and `size` is that of the second's target.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, base, path.as_ptr(), flags, &raw const change, size) })
}

fn raise_loopback() -> Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: an `ifreq` of zeros is valid, and it outlives the call that reads it.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        [request.ifr_name[0], request.ifr_name[1]] = [b'l' as _, b'o' as _];
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request))
    }
}

/// Like `fork`, into new `namespaces`, and without the C library's handlers. The parent gets the child's id.
fn fork(namespaces: libc::c_int) -> Result<Option<Pid>> {
    // SAFETY: with no stack and no sharing flags, `clone` copies this process, which has one thread.
    let pid = unsafe {
        libc::syscall(libc::SYS_clone, (namespaces | libc::SIGCHLD) as usize, 0usize, 0usize, 0usize, 0usize)
    };
    checked(pid).map(|()| Pid::from_raw(pid as i32))
}

/// Lets go of foxden's descriptors, which include the lifelines of other commands.
fn close_all_but(kept: BorrowedFd<'_>) {
    // SAFETY: the callers never return, so nothing uses the closed descriptors again.
    unsafe {
        libc::syscall(libc::SYS_close_range, 1, kept.as_raw_fd() - 1, 0);
        libc::syscall(libc::SYS_close_range, kept.as_raw_fd() + 1, u32::MAX, 0);
    }
}

fn mask_signals(how: libc::c_int) {
    // SAFETY: `sigfillset` initialises the set, and both calls are async-signal-safe.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(how, &all, std::ptr::null_mut());
    }
}

fn exit(code: i32) -> ! {
    // SAFETY: `_exit` is async-signal-safe.
    unsafe { libc::_exit(code) }
}

fn checked(result: impl Into<i64>) -> Result<()> {
    if result.into() < 0 { Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)) } else { Ok(()) }
}

/// The kernel has fewer than 64 capabilities.
fn past_the_last(error: Errno) -> Result<()> {
    if error == Errno::INVAL { Ok(()) } else { Err(error) }
}
