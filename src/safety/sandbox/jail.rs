//! What happens between `fork` and `exec` on Linux. Nothing in `enter` allocates, locks or panics.
//!
//! ```text
//! foxden ── keeper   outside the namespaces: maps ids, watches the lifeline, ends as the shell did
//!           └── init     process 1: builds the file system, reaps; the kernel kills the rest when it ends
//!               └── shell
//! ```
//!
//! Only the keeper is a copy of foxden. Init runs in the keeper's memory, and so does the shell until its `exec`.

use std::convert::Infallible;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use seccompiler::sock_filter;

use super::Loopback;
use super::netns::{Ids, raise_loopback};
use super::view::View;

/// What root keeps, to work on the files of any owner: chown, dac_override, fowner, kill, setgid, setuid and
/// net_bind_service. Other users lose all capabilities at `exec`.
const ROOT_CAPABILITIES: [libc::c_ulong; 7] = [0, 1, 3, 5, 6, 7, 10];
/// Only an error's number gets back to foxden, so the number of the step that failed travels in its high bits.
const STEP_SHIFT: u32 = 12;
const STACK_BYTES: usize = 1 << 20;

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

/// Strings in the form that `execve` takes.
#[derive(Debug)]
struct List {
    /// Ends with null. Unlike plain pointers, these may go to another thread.
    pointers: Vec<AtomicPtr<c_char>>,
    strings: Vec<CString>,
}

impl List {
    fn new(items: impl Iterator<Item = impl AsRef<OsStr>>) -> io::Result<Self> {
        let strings: Vec<_> =
            items.map(|item| Ok(CString::new(item.as_ref().as_bytes())?)).collect::<io::Result<_>>()?;
        let pointers = strings.iter().map(|string| string.as_ptr().cast_mut()).chain([null_mut()]);
        Ok(Self { pointers: pointers.map(AtomicPtr::new).collect(), strings })
    }
}

/// All that the children need, prepared before the fork.
#[derive(Debug)]
pub(super) struct Jail {
    args: List,
    env: List,
    steps: Vec<(Step, bool)>,
    cwd: CString,
    /// Whether it gets a network namespace of its own.
    alone: bool,
    loopback: Loopback,
    landlock: Option<OwnedFd>,
    filter: Option<&'static [sock_filter]>,
    ids: Ids,
}

impl Jail {
    /// The jail of `command`, which gets only the variables that were set on it.
    pub(super) fn new(
        command: &Command,
        steps: Vec<(Step, bool)>,
        cwd: CString,
        view: &View,
        landlock: Option<OwnedFd>,
        filter: Option<&'static [sock_filter]>,
    ) -> io::Result<Self> {
        let args = List::new([command.get_program()].into_iter().chain(command.get_args()))?;
        let env = List::new(command.get_envs().filter_map(|(name, value)| Some([name, value?].join("=".as_ref()))))?;
        let (alone, loopback) = (!view.network && view.loopback.0.is_none(), view.loopback.clone());
        Ok(Self { args, env, steps, cwd, alone, loopback, landlock, filter, ids: Ids::own() })
    }

    /// The step and the cause behind an error from `enter`.
    pub(super) fn failure(&self, code: i32) -> (Option<&Step>, io::Error) {
        let step = ((code >> STEP_SHIFT) as usize).checked_sub(1).and_then(|index| self.steps.get(index));
        (step.map(|(step, _)| step), io::Error::from_raw_os_error(code & ((1 << STEP_SHIFT) - 1)))
    }

    /// Turns this process into the keeper. Returns only if the shell cannot start.
    pub(super) fn enter(&self) -> io::Result<()> {
        // Foxden's signal handlers must not run in the keeper or init.
        mask_signals(libc::SIG_BLOCK);
        process::setsid()?;
        self.loopback.0.iter().try_for_each(|shared| shared.join())?;
        let (keeper_end, init_end) =
            rustix::net::socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        let (theirs, own) = (keeper_end.as_raw_fd(), init_end.as_raw_fd());
        let mut life = || {
            // SAFETY: init has its own copies of the descriptors, which nothing else closes.
            let channel = unsafe {
                rustix::io::close(theirs);
                BorrowedFd::borrow_raw(own)
            };
            let Err(error) = self.init(channel);
            send(channel, error.raw_os_error().unwrap_or(libc::EIO));
        };
        let network = if self.alone { libc::CLONE_NEWNET } else { 0 };
        let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | network;
        // SAFETY: this function does not return while init lives, and it only waits while init builds the jail.
        let init = unsafe { spawn(namespaces, &mut life) }?;
        drop(init_end);
        let started = self.ids.map(init).and_then(|()| {
            send(keeper_end.as_fd(), 0);
            match receive(keeper_end.as_fd()).unwrap_or(libc::ESRCH) {
                0 => Ok(()),
                code => Err(io::Error::from_raw_os_error(code)),
            }
        });
        if started.is_ok() {
            keep(init, keeper_end.as_fd());
        }
        end(init);
        started
    }

    /// Builds the jail once the keeper has mapped the ids, and starts the shell in it.
    fn init(&self, channel: BorrowedFd<'_>) -> io::Result<Infallible> {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        receive(channel).ok_or(Errno::SRCH)?;
        // Init's memory and environment are foxden's. This closes them to every process in the jail.
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        self.build()?;
        let mut failure = None;
        // SAFETY: with this flag, init sleeps until the shell has left its memory.
        let shell = unsafe { spawn(libc::CLONE_VFORK, &mut || failure = self.exec().err()) }?;
        failure.map_or(Ok(()), Err)?;
        send(channel, 0);
        reap(shell, channel)
    }

    /// Gives up all that a command must not have, and becomes the shell.
    fn exec(&self) -> io::Result<Infallible> {
        super::process::lead_session()?;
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
        // A foxden that was started in the background ignores these, and Ctrl-C in a command's terminal must still work.
        for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
            // SAFETY: the default action is no pointer, and this process has a table of handlers of its own.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        mask_signals(libc::SIG_UNBLOCK);
        let [args, env] = [&self.args, &self.env].map(|list| list.pointers.as_ptr().cast());
        // SAFETY: both lists end with null, and own their strings.
        unsafe { libc::execve(self.args.strings[0].as_ptr(), args, env) };
        Err(io::Error::last_os_error())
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
        if self.alone {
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
    end(init);
    let status = receive(channel).unwrap_or(libc::SIGKILL);
    if libc::WIFSIGNALED(status) {
        // SAFETY: both calls are async-signal-safe.
        unsafe {
            libc::signal(libc::WTERMSIG(status), libc::SIG_DFL);
            libc::kill(libc::getpid(), libc::WTERMSIG(status));
        }
        mask_signals(libc::SIG_UNBLOCK);
    }
    exit(libc::WEXITSTATUS(status))
}

/// Ends the jail. Init can be reaped only once every other process in it is gone.
pub(super) fn end(init: Pid) {
    let _ = process::kill_process(init, Signal::KILL);
    let _ = process::waitpid(Some(init), WaitOptions::empty());
}

fn send(channel: BorrowedFd<'_>, number: i32) {
    let _ = rustix::io::write(channel, &number.to_ne_bytes());
}

/// The next number, or `None` if the other side is gone.
fn receive(channel: BorrowedFd<'_>) -> Option<i32> {
    let mut bytes = [0; 4];
    (rustix::io::read(channel, &mut bytes) == Ok(bytes.len())).then(|| i32::from_ne_bytes(bytes))
}

/// Init's life: reaps orphans until the shell ends, and reports how it did.
fn reap(shell: Pid, channel: BorrowedFd<'_>) -> ! {
    close_all_but(channel);
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::empty()) {
        if pid == shell {
            send(channel, status.as_raw());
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

fn read_only(base: BorrowedFd<'_>, path: &CStr, flags: c_int) -> Result<()> {
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (base, size) = (base.as_raw_fd(), size_of_val(&change));
    // SAFETY: both pointers outlive the call, and `size` is that of the second's target.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, base, path.as_ptr(), flags, &raw const change, size) })
}

/// Runs `life` in a new process that shares this one's memory, which costs far less than a copy of it.
///
/// # Safety
///
/// `life` and all that it borrows must last while the process uses them. The two processes also share `errno`.
pub(super) unsafe fn spawn<F: FnMut()>(flags: c_int, life: &mut F) -> Result<Pid> {
    extern "C" fn run<F: FnMut()>(life: *mut c_void) -> c_int {
        // SAFETY: it is the reference that `spawn` was given.
        unsafe { (*life.cast::<F>())() };
        exit(1)
    }
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK);
    // SAFETY: the stack is the new process's alone, and is unmapped only once that has left this memory.
    let pid = unsafe {
        let stack = libc::mmap(null_mut(), STACK_BYTES, access, kind, -1, 0);
        if stack == libc::MAP_FAILED {
            return Err(Errno::NOMEM);
        }
        let flags = flags | libc::CLONE_VM | libc::SIGCHLD;
        let pid = libc::clone(run::<F>, stack.byte_add(STACK_BYTES), flags, std::ptr::from_mut(life).cast());
        if flags & libc::CLONE_VFORK != 0 {
            libc::munmap(stack, STACK_BYTES);
        }
        pid
    };
    checked(pid).and_then(|()| Pid::from_raw(pid).ok_or(Errno::SRCH))
}

/// Lets go of foxden's descriptors, which include the lifelines of other commands.
fn close_all_but(kept: BorrowedFd<'_>) {
    // SAFETY: the callers never return, so nothing uses the closed descriptors again.
    unsafe {
        libc::syscall(libc::SYS_close_range, 1, kept.as_raw_fd() - 1, 0);
        libc::syscall(libc::SYS_close_range, kept.as_raw_fd() + 1, u32::MAX, 0);
    }
}

pub(super) fn mask_signals(how: c_int) {
    // SAFETY: `sigfillset` initialises the set, and both calls are async-signal-safe.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(how, &all, null_mut());
    }
}

fn exit(code: i32) -> ! {
    // SAFETY: `_exit` is async-signal-safe.
    unsafe { libc::_exit(code) }
}

pub(super) fn checked(result: impl Into<i64>) -> Result<()> {
    if result.into() < 0 { Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)) } else { Ok(()) }
}

/// The kernel has fewer than 64 capabilities.
fn past_the_last(error: Errno) -> Result<()> {
    if error == Errno::INVAL { Ok(()) } else { Err(error) }
}
