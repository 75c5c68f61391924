//! Files and folders that only their owner can read, and that are on the disk once a call returns.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::Path,
};

/// With any parents that are missing. A folder that exists keeps its mode.
pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    // One that we may not open is not one that we made.
    path.ancestors().for_each(|folder| drop(sync_parent(folder)));
    Ok(())
}

/// Creates the file if it is new, and leaves what it holds.
pub fn open(path: &Path) -> io::Result<File> {
    let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?;
    // As on a Windows drive under WSL.
    if file.metadata()?.permissions().mode() & 0o077 != 0 {
        return Err(io::Error::other("other users can read the files there"));
    }
    Ok(file)
}

/// Writes over the file's beginning, in space that it may have already.
pub fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = open(path)?;
    file.write_all(content)?;
    file.sync_all()?;
    sync_parent(path)
}

/// At one stroke. A folder takes the place only of an empty one.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_parent(to)
}

pub fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")))?.sync_all()
}
