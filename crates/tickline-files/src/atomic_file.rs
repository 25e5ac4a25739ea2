//! A file that appears under its name only when it is complete.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;

use crate::{Descriptor, Folder};

const WATCHED_BYTES: u64 = 32 << 20;
const PARTIAL_SUFFIX: &str = ".partial";

/// Is told of a file and a count of bytes, whenever some tens of MiB have been appended to it, and of the rest at its end.
pub type Watcher = Arc<dyn Fn(&File, u64) + Send + Sync>;

/// What the system said of a file.
#[derive(Debug)]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What it said.
    pub cause: io::Error,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {}", self.path.display(), self.cause)
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        error.cause
    }
}

/// A file that is being written. If it is dropped before [`publish`](Self::publish), it is deleted.
pub struct AtomicFile {
    folder: Arc<Folder>,
    name: OsString,
    file: Descriptor,
    /// Its name for now. `None` if it is written in place.
    partial: Option<OsString>,
    watcher: Option<Watcher>,
    unwatched_bytes: u64,
}

impl AtomicFile {
    /// For a path that the user has given. A link, a device or a pipe there is written through.
    pub fn create(path: &Path, watcher: Option<Watcher>) -> Result<Self, Error> {
        let open = || {
            let name = path.file_name().ok_or(ErrorKind::IsADirectory)?;
            let folder = Arc::new(Folder::open(&path.with_file_name(""))?);
            if !Self::is_stream(path) {
                return Ok(Self::create_in(&folder, name)?);
            }
            let file = folder.open_with(name, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
            Ok(Self { folder, name: name.to_owned(), file, partial: None, watcher: None, unwatched_bytes: 0 })
        };
        let mut file = open().map_err(|cause| Error { path: path.to_owned(), cause })?;
        file.watcher = watcher;
        Ok(file)
    }

    /// Whether [`create`](Self::create) writes through what is at `path`.
    pub fn is_stream(path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|found| !found.is_file())
    }

    /// It will take the place of whatever has this name, a link too.
    pub fn create_in(folder: &Arc<Folder>, name: impl AsRef<OsStr>) -> Result<Self, Error> {
        let name = name.as_ref().to_owned();
        let mut partial = name.clone();
        partial.push(format!(".{:08x}{PARTIAL_SUFFIX}", RandomState::new().hash_one(std::process::id()) as u32));
        let file = folder.create_file(&partial).map_err(|cause| Error { path: folder.path().join(&name), cause })?;
        Ok(Self { folder: Arc::clone(folder), name, file, partial: Some(partial), watcher: None, unwatched_bytes: 0 })
    }

    /// Whether this is the name of one that is being written, or whose writer died.
    pub fn is_partial(name: &str) -> bool {
        name.ends_with(PARTIAL_SUFFIX)
    }

    /// The file, to give it another owner or other permissions.
    pub fn file(&self) -> io::Result<&File> {
        self.file.get()
    }

    /// Writes all of `bytes`.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file.write_all(bytes).map_err(|cause| self.error(cause))?;
        self.unwatched_bytes += bytes.len() as u64;
        if self.unwatched_bytes >= WATCHED_BYTES {
            self.tell_watcher();
        }
        Ok(())
    }

    /// Gives it its name, and returns its path.
    pub fn publish(mut self) -> Result<PathBuf, Error> {
        if let Some(partial) = &self.partial {
            self.folder.rename(partial, &self.name).map_err(|cause| self.error(cause))?;
        }
        self.partial = None;
        self.tell_watcher();
        Ok(self.folder.path().join(&self.name))
    }

    /// As [`publish`](Self::publish), unless another process has made the file meanwhile.
    pub fn publish_if_missing(self) -> Result<(), Error> {
        match self.partial.as_ref().map(|partial| self.folder.link(partial, &self.name)) {
            // Some file systems have no hard links.
            Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists => self.publish().map(drop),
            _ => Ok(()),
        }
    }

    fn tell_watcher(&mut self) {
        let bytes = std::mem::take(&mut self.unwatched_bytes);
        if let (Some(watcher), Ok(file)) = (&self.watcher, self.file.get()) {
            watcher(file, bytes);
        }
    }

    fn error(&self, cause: io::Error) -> Error {
        Error { path: self.folder.path().join(&self.name), cause }
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        if let Some(partial) = &self.partial {
            let _ = self.folder.remove_file(partial);
        }
    }
}
