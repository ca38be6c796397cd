//! Tells from its metadata whether a file or folder has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Changes whenever a file does. The time of the last status change is in it, as no program can set that back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stamp(u64, u64, u32, [i64; 4]);

impl Stamp {
    /// That of a file as it is now.
    pub fn of(meta: &Metadata) -> Self {
        Self(meta.ino(), meta.len(), meta.mode(), [meta.mtime(), meta.mtime_nsec(), meta.ctime(), meta.ctime_nsec()])
    }

    /// Whether a write after `now` must change it. One within the same tick of the disk's clock would not.
    pub fn is_settled(self, now: SystemTime) -> bool {
        let Self(.., [.., secs, nanos]) = self;
        let tick = Duration::from_millis(if nanos == 0 { 2500 } else { 50 });
        now.duration_since(UNIX_EPOCH).is_ok_and(|now| Duration::new(secs.unsigned_abs(), nanos as u32) + tick < now)
    }
}
