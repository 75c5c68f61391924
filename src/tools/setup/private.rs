//! Files and directories that only their owner can read, synced to disk before each call returns.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

/// Also creates missing parents. An existing directory keeps its mode.
pub fn create_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    // Sync errors are ignored, because we did not create a directory that we cannot open.
    path.ancestors().for_each(|dir| drop(sync_parent(dir)));
    Ok(())
}

/// Opens the file for writing, creating it if needed, without truncating it.
pub fn open(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    // Some file systems ignore the mode, such as a Windows drive under WSL.
    if file.metadata()?.permissions().mode() & 0o077 != 0 {
        return Err(io::Error::other("other users can read the files there"));
    }
    Ok(file)
}

/// Overwrites the start of the file without truncating it, so that reserved space is reused.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = open(path)?;
    file.write_all(content)?;
    file.sync_all()?;
    sync_parent(path)
}

/// Renames atomically. A directory can replace only an empty directory.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_parent(to)
}

pub fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")))?.sync_all()
}
