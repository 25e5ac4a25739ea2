//! A file that only its owner can read, and that appears under its name only when it is complete.

use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Error;

const STRETCH_BYTES: u64 = 32 << 20;

/// Is told of a file and a count of bytes, whenever some tens of MiB have been appended to it, and of the rest at its end.
pub type Watcher = Arc<dyn Fn(&File, u64) + Send + Sync>;

/// A file that is being written. If it is dropped before [`publish`](Self::publish), it is deleted.
pub struct AtomicFile {
    file: File,
    path: PathBuf,
    /// `None` if it is written in place.
    partial: Option<PathBuf>,
    watcher: Option<Watcher>,
    untold_bytes: u64,
}

impl AtomicFile {
    /// A link, a device or a pipe at `path` is written through.
    pub fn create(path: &Path, watcher: Option<Watcher>) -> Result<Self, Error> {
        Self::open(path, Self::is_stream(path), watcher)
    }

    pub(crate) fn is_stream(path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|found| !found.is_file())
    }

    pub(crate) fn open(path: &Path, is_stream: bool, watcher: Option<Watcher>) -> Result<Self, Error> {
        let unique = RandomState::new().hash_one(std::process::id()) as u32;
        let partial = (!is_stream).then(|| path.with_added_extension(format!("{unique:08x}.partial")));
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .create_new(!is_stream)
            .mode(0o600)
            .open(partial.as_deref().unwrap_or(path))
            .map_err(Error::io(path))?;
        Ok(Self { file, path: path.to_owned(), partial, watcher, untold_bytes: 0 })
    }

    /// Writes all of `bytes`.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.file.write_all(bytes).map_err(|cause| Error::io(&self.path)(cause))?;
        self.untold_bytes += bytes.len() as u64;
        if self.untold_bytes >= STRETCH_BYTES {
            self.tell();
        }
        Ok(())
    }

    fn tell(&mut self) {
        let bytes = std::mem::take(&mut self.untold_bytes);
        if let Some(watcher) = &self.watcher {
            watcher(&self.file, bytes);
        }
    }

    /// Gives it its name, and returns that.
    pub fn publish(mut self) -> Result<PathBuf, Error> {
        if let Some(partial) = &self.partial {
            fs::rename(partial, &self.path).map_err(Error::io(&self.path))?;
        }
        self.partial = None;
        self.tell();
        Ok(std::mem::take(&mut self.path))
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Drop for AtomicFile {
    fn drop(&mut self) {
        if let Some(partial) = &self.partial {
            let _ = fs::remove_file(partial);
        }
    }
}
