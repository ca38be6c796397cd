//! Replaces a file all at once or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

/// What a new file asks for; the umask takes its share.
const NEW_MODE: u32 = 0o666;

/// Writes `bytes` to `path` durably, creating its parents. An existing file keeps its mode, and a symlink its target.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let existing = fs::metadata(&path).ok();
    let Some(folder) = path.parent().filter(|_| existing.as_ref().is_none_or(fs::Metadata::is_file)) else {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is a folder or a device, not a file"));
    };
    let new_folders = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(folder)?;
    let fill = |mut file: &File| {
        if let Some(existing) = &existing {
            // Only root may give a file away, and anyone else's write should still succeed.
            fchown(file, Some(existing.uid()), Some(existing.gid())).ok();
            file.set_permissions(existing.permissions())?;
        }
        file.write_all(bytes)?;
        file.sync_all()
    };
    let mut names = tempfile::Builder::new();
    names.prefix(".foxden-").permissions(Permissions::from_mode(NEW_MODE));
    let staged = stage_unnamed(&names, folder, fill).or_else(|_| {
        let file = names.tempfile_in(folder)?;
        fill(file.as_file()).map(|()| file.into_temp_path())
    })?;
    staged.persist(&path)?;
    // The file is in place by now, so a file system that cannot sync folders is no failure.
    for folder in folder.ancestors().take(new_folders + 1) {
        File::open(folder).and_then(|folder| folder.sync_all()).ok();
    }
    Ok(())
}

/// Fills a file that has no name, and so vanishes with the process, and names it only when it is whole.
#[cfg(target_os = "linux")]
fn stage_unnamed(
    names: &tempfile::Builder,
    folder: &Path,
    fill: impl Fn(&File) -> io::Result<()>,
) -> io::Result<tempfile::TempPath> {
    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};
    use std::os::fd::AsRawFd;

    let file = File::from(open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from(NEW_MODE))?);
    fill(&file)?;
    let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(names.make_in(folder, |name| Ok(linkat(CWD, &handle, CWD, name, AtFlags::SYMLINK_FOLLOW)?))?.into_temp_path())
}

#[cfg(not(target_os = "linux"))]
fn stage_unnamed(
    _: &tempfile::Builder,
    _: &Path,
    _: impl Fn(&File) -> io::Result<()>,
) -> io::Result<tempfile::TempPath> {
    Err(io::ErrorKind::Unsupported.into())
}
