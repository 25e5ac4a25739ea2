//! Folders that are held open, so that nobody who can rename things around them can redirect a write or a deletion.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::os;

/// Opens a folder that may be passed through but not listed.
#[cfg(target_os = "linux")]
const PASS_THROUGH: i32 = libc::O_PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: i32 = libc::O_SEARCH;

/// More than any message or lock file holds.
const MAX_READ_BYTES: u64 = 16 << 20;

/// An open folder.
pub struct Folder {
    pub(crate) handle: File,
    /// The path as a user knows it.
    pub shown: PathBuf,
    /// A path that leads to `handle` wherever the folder is moved. Without `/proc` it is `shown`.
    pub(crate) reach: PathBuf,
}

impl Folder {
    /// Opens an output directory. It follows only links that this user or root has made.
    pub fn open(path: &Path, create: bool) -> io::Result<Self> {
        let mut folder = Self::hold(Path::new("/"), "/".into(), PASS_THROUGH)?;
        for name in std::path::absolute(path)?.iter().skip(1) {
            let next = folder.reach.join(name);
            let follow = match next.symlink_metadata() {
                Ok(link) if link.is_symlink() && ![0, os::user()].contains(&link.uid()) => {
                    let message = format!("{} is another user's link", folder.shown.join(name).display());
                    return Err(io::Error::new(ErrorKind::PermissionDenied, message));
                }
                Ok(found) => found.is_symlink(),
                Err(error) if error.kind() == ErrorKind::NotFound && create => make_folder(&next).map(|()| false)?,
                Err(error) => return Err(error),
            };
            folder =
                Self::hold(&next, folder.shown.join(name), PASS_THROUGH | if follow { 0 } else { libc::O_NOFOLLOW })?;
        }
        Self::hold(&folder.reach, path.to_owned(), 0)
    }

    fn hold(path: &Path, shown: PathBuf, flags: i32) -> io::Result<Self> {
        let handle = OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY | flags).open(path)?;
        let by_handle = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
        Ok(Self { reach: if by_handle.is_dir() { by_handle } else { shown.clone() }, handle, shown })
    }

    /// Opens a folder in this one, but not through a link.
    pub fn child(&self, name: &str) -> io::Result<Self> {
        Self::hold(&self.reach.join(name), self.shown.join(name), libc::O_NOFOLLOW)
    }

    pub(crate) fn make_child(&self, name: &str) -> io::Result<Self> {
        make_folder(&self.reach.join(name))?;
        self.child(name)
    }

    pub(crate) fn is_own(&self) -> bool {
        self.handle.metadata().is_ok_and(|found| found.uid() == os::user())
    }

    /// Whether its path still leads to it.
    pub(crate) fn is_in_place(&self) -> bool {
        let identity = |found: fs::Metadata| (found.dev(), found.ino());
        self.handle
            .metadata()
            .map(identity)
            .is_ok_and(|own| self.shown.metadata().map(identity).is_ok_and(|there| there == own))
    }

    /// Its entries whose names are text.
    pub fn entries(&self) -> impl Iterator<Item = (String, fs::DirEntry)> + use<> {
        let entries = self.reach.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry)))
    }

    pub(crate) fn create_file(&self, name: &str, mode: u32) -> io::Result<File> {
        OpenOptions::new().write(true).create_new(true).mode(mode).open(self.reach.join(name))
    }

    /// Never follows a link, or waits for a pipe.
    pub(crate) fn open_file(&self, name: &str) -> io::Result<File> {
        OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(self.reach.join(name))
    }

    /// Reads a small file of text.
    pub fn read(&self, name: &str) -> io::Result<String> {
        io::read_to_string(self.open_file(name)?.take(MAX_READ_BYTES))
    }

    /// Makes a file appear whole. The folder keeps others out, so the file is left readable for its owner's sake: root may
    /// be the one who writes it.
    pub fn post(&self, name: &str, text: &str) -> io::Result<()> {
        let draft = format!("{name}.partial");
        let mut file = self.create_file(&draft, 0o600)?;
        let _ = file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644));
        let posted =
            file.write_all(text.as_bytes()).and_then(|()| fs::rename(self.reach.join(&draft), self.reach.join(name)));
        posted.inspect_err(|_| _ = self.remove_file(&draft))
    }

    /// Returns whether it is gone.
    pub fn remove_file(&self, name: &str) -> bool {
        fs::remove_file(self.reach.join(name)).map_or_else(|error| error.kind() == ErrorKind::NotFound, |()| true)
    }

    /// Only if it is empty.
    pub(crate) fn remove_child(&self, name: &str) {
        let _ = fs::remove_dir(self.reach.join(name));
    }

    /// A message that was made with `reach`, for a user.
    pub(crate) fn show(&self, message: impl ToString) -> String {
        message.to_string().replace(&*self.reach.to_string_lossy(), &self.shown.to_string_lossy())
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new()
        .mode(0o700)
        .create(path)
        .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
