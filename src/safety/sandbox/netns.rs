//! User and network namespaces: their ids, their loopback, and a pair that outlives any one command.
//!
//! A process with threads cannot enter a user namespace, so foxden itself never does. It holds the pair by two
//! descriptors, and has a short-lived child make the sockets that it wants there.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{self, Pid};
use rustix::thread::{self, UnshareFlags};

use super::jail::{self, checked};

const ALL_IDS: &[u8] = b"0 0 4294967295";

/// The user and the group, each mapped to itself.
#[derive(Debug)]
pub(super) struct Ids([String; 2]);

impl Ids {
    pub(super) fn own() -> Self {
        Self([process::geteuid().as_raw(), process::getegid().as_raw()].map(|id| format!("{id} {id} 1")))
    }

    /// Root maps every id, so that it can still work on a project that another user owns.
    pub(super) fn map(&self, process: Pid) -> io::Result<()> {
        let write = |file: &str, text: &[u8]| -> io::Result<usize> {
            let mut path = [0; 64];
            write!(&mut path[..], "/proc/{}/{file}", process.as_raw_nonzero())?;
            let path = CStr::from_bytes_until_nul(&path).map_err(|_| Errno::INVAL)?;
            Ok(write_to(path, text)?)
        };
        let [user, group] = self.0.each_ref().map(String::as_bytes);
        write("uid_map", ALL_IDS).or_else(|_| write("uid_map", user))?;
        write("gid_map", ALL_IDS).or_else(|_| write("setgroups", b"deny").and_then(|_| write("gid_map", group)))?;
        Ok(())
    }
}

fn write_to(path: &CStr, text: &[u8]) -> Result<usize> {
    rustix::io::write(rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, text)
}

pub(super) fn raise_loopback() -> Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: an `ifreq` of zeros is valid, and it outlives the call that reads it.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        [request.ifr_name[0], request.ifr_name[1]] = [b'l' as _, b'o' as _];
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request))
    }
}

/// A user namespace, and a network namespace that it owns.
#[derive(Debug)]
pub(super) struct Namespaces([File; 2]);

impl Namespaces {
    pub(super) fn new() -> io::Result<Self> {
        let prepare = || {
            // SAFETY: the child has one thread, and keeps its descriptors.
            unsafe { thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNET) }?;
            // Commands have no privileges over a namespace that they only join.
            let _ = write_to(c"/proc/sys/net/ipv4/ip_unprivileged_port_start", b"0");
            Ok(raise_loopback()?)
        };
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "read _"]).env_clear().stdin(Stdio::piped()).stdout(Stdio::null());
        // SAFETY: `prepare` makes only system calls.
        let mut maker = unsafe { command.pre_exec(prepare) }.spawn()?;
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", maker.id()));
        let made = Ids::own().map(Pid::from_child(&maker)).and_then(|()| Ok(Self([open("user")?, open("net")?])));
        maker.wait().and(made)
    }

    /// Moves the calling process, which must have one thread, into both.
    pub(super) fn join(&self) -> Result<()> {
        self.0.iter().try_for_each(|namespace| thread::move_into_link_name_space(namespace.as_fd(), None))
    }

    /// A TCP socket that belongs to the network namespace.
    pub(super) fn socket(&self, family: AddressFamily) -> Result<OwnedFd> {
        let mut socket = Err(Errno::SRCH);
        let mut make = || {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            jail::mask_signals(libc::SIG_BLOCK);
            socket = self.join().and_then(|()| rustix::net::socket_with(family, SocketType::STREAM, flags, None));
        };
        // SAFETY: this thread sleeps until the child, which shares its descriptors, has ended.
        jail::end(unsafe { jail::spawn(libc::CLONE_VFORK | libc::CLONE_FILES, &mut make) }?);
        socket
    }
}
