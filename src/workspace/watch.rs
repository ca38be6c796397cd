//! Has the kernel name the paths of a tree that changed, so that a snapshot need not look at the others.

pub use platform::Watch;

#[cfg(target_os = "linux")]
mod platform {
    use std::collections::HashMap;
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use crate::workspace::store::Paths;

    /// File systems that only this kernel writes to: ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs and overlays.
    const LOCAL: [u32; 8] =
        [0xef53, 0x58465342, 0x9123683e, 0x01021994, 0xf2f52010, 0x2fc12fc1, 0xca451a4e, 0x794c7630];

    /// The watched folders of one tree.
    pub struct Watch {
        /// `None` once a folder could not be watched.
        events: Option<OwnedFd>,
        folders: HashMap<i32, PathBuf>,
    }

    impl Watch {
        pub fn new() -> Self {
            Self { events: inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok(), folders: HashMap::new() }
        }

        /// Watches a folder, which is to be listed afterwards.
        pub fn add(&mut self, root: &Path, folder: &Path) {
            let Some(events) = &self.events else { return };
            // A write through a memory map shows only when its file is closed.
            let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE | WatchFlags::ATTRIB;
            let names = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::MOVE_SELF;
            let path = root.join(folder);
            let is_local = || rustix::fs::statfs(&path).is_ok_and(|disk| LOCAL.contains(&(disk.f_type as u32)));
            match inotify::add_watch(events, &path, writes | names | WatchFlags::DONT_FOLLOW) {
                Ok(id) if is_local() => drop(self.folders.insert(id, folder.into())),
                // It cannot be listed either, and its parent tells when that changes.
                Err(Errno::ACCESS | Errno::NOENT) => {}
                _ => self.events = None,
            }
        }

        /// The paths that changed since the last call, or `None` if any may have.
        pub fn changed(&mut self) -> Option<Paths> {
            let (mut buffer, mut paths, mut lost) = ([MaybeUninit::uninit(); 16 << 10], Paths::new(), false);
            let mut events = inotify::Reader::new(self.events.as_ref()?, &mut buffer);
            loop {
                let event = match events.next() {
                    Ok(event) => event,
                    Err(end) => return (end == Errno::AGAIN && !lost).then_some(paths),
                };
                lost |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                let Some(folder) = self.folders.get(&event.wd()) else { continue };
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                paths.insert(name.map_or(folder.clone(), |name| folder.join(name)).into());
                if event.events().contains(ReadFlags::IGNORED) {
                    self.folders.remove(&event.wd());
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::path::Path;

    use crate::workspace::store::Paths;

    /// No other kernel reports a change before the call that made it returns.
    pub struct Watch;

    impl Watch {
        pub fn new() -> Self {
            Self
        }

        pub fn add(&mut self, _: &Path, _: &Path) {}

        pub fn changed(&mut self) -> Option<Paths> {
            None
        }
    }
}
