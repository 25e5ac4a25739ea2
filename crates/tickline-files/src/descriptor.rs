//! A file that stays open while the host runs.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// The drain sets it before it opens its files or starts its other threads, so it orders nothing.
static SHARES_TABLE: AtomicBool = AtomicBool::new(false);

/// An open file that is used and closed only while its number still stands for it.
///
/// Tickline's threads have a table of descriptors to themselves where the system allows that. Where it does not, a host that
/// closes all its descriptors closes this one too, and may then open a file of its own under the same number.
#[derive(Debug)]
pub struct Descriptor {
    /// `None` only while it is dropped.
    file: Option<File>,
    identity: (u64, u64),
}

impl Descriptor {
    /// For a file that has just been opened.
    pub fn new(file: impl Into<File>) -> io::Result<Self> {
        let file = file.into();
        let found = file.metadata()?;
        Ok(Self { file: Some(file), identity: (found.dev(), found.ino()) })
    }

    /// Says that a host can close these descriptors, so that each is checked before every use from here on.
    pub fn share_table_with_host() {
        SHARES_TABLE.store(true, Relaxed);
    }

    /// Whether [`share_table_with_host`](Self::share_table_with_host) has been called.
    pub fn is_table_shared() -> bool {
        SHARES_TABLE.load(Relaxed)
    }

    /// Its device and its inode.
    pub fn identity(&self) -> (u64, u64) {
        self.identity
    }

    /// The file, for one call.
    pub fn get(&self) -> io::Result<&File> {
        let is_same = |file: &&File| {
            !SHARES_TABLE.load(Relaxed)
                || file.metadata().is_ok_and(|found| (found.dev(), found.ino()) == self.identity)
        };
        self.file.as_ref().filter(is_same).ok_or_else(|| io::Error::other("the program closed Tickline's files"))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if self.get().is_err() {
            std::mem::forget(self.file.take());
        }
    }
}

impl Read for Descriptor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.get()?.read(buffer)
    }
}

impl Write for Descriptor {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.get()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
