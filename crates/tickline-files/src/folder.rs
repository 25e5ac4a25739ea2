//! Folders that are held open, so that nobody who can rename things around them can redirect a write or a deletion.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

use crate::Descriptor;

/// Opens a folder that may be passed through but not listed.
#[cfg(target_os = "linux")]
const PASS_THROUGH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const PASS_THROUGH: OFlags = OFlags::RDONLY;

/// More than any command or answer holds.
const MAX_READ_BYTES: u64 = 16 << 20;

/// It orders nothing.
static GROUP_ACCESS: AtomicBool = AtomicBool::new(false);

/// Says whether the files and folders that this process makes from now on may be read by the group of the folder that they are in.
pub fn set_group_access(is_allowed: bool) {
    GROUP_ACCESS.store(is_allowed, Relaxed);
}

/// An open folder.
#[derive(Debug)]
pub struct Folder {
    handle: Descriptor,
    path: PathBuf,
}

/// What a folder says of one of its entries.
#[derive(Clone, Copy, Debug)]
pub struct FileInfo {
    /// It is a plain file, and not a link to one.
    pub is_file: bool,
    /// Its size.
    pub bytes: u64,
    /// The id of its user.
    pub owner: u32,
    /// By the clock of the machine that keeps it.
    pub modified: SystemTime,
}

impl Folder {
    /// Opens a folder that the user has named.
    pub fn open(path: &Path) -> io::Result<Self> {
        let here = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        Self::hold(CWD, here.as_os_str(), path.to_owned(), OFlags::empty())
    }

    /// Opens an output directory, which is made if `create` is set. It follows only links that this user or root has made.
    pub fn open_output(path: &Path, create: bool) -> io::Result<Self> {
        let mut folder = Self::open(Path::new("/"))?;
        for name in std::path::absolute(path)?.iter().skip(1) {
            let next = folder.path.join(name);
            let flags = match fs::statat(folder.handle.get()?, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(found) if FileType::from_raw_mode(found.st_mode) != FileType::Symlink => OFlags::NOFOLLOW,
                Ok(link) if [0, rustix::process::geteuid().as_raw()].contains(&link.st_uid) => OFlags::empty(),
                Ok(_) => {
                    let message = format!("{} is another user's link", next.display());
                    return Err(io::Error::new(ErrorKind::PermissionDenied, message));
                }
                Err(Errno::NOENT) if create => {
                    folder.make(name)?;
                    OFlags::NOFOLLOW
                }
                Err(error) => return Err(error.into()),
            };
            folder = Self::hold(folder.handle.get()?, name, next, flags)?;
        }
        folder.path = path.to_owned();
        Ok(folder)
    }

    fn hold(parent: impl AsFd, name: &OsStr, path: PathBuf, flags: OFlags) -> io::Result<Self> {
        let flags = flags | PASS_THROUGH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self { handle: Descriptor::new(fs::openat(parent, name, flags, Mode::empty())?)?, path })
    }

    /// The path as a user knows it.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens a folder in this one, but not through a link.
    pub fn child(&self, name: &str) -> io::Result<Self> {
        Self::hold(self.handle.get()?, name.as_ref(), self.path.join(name), OFlags::NOFOLLOW)
    }

    /// As [`child`](Self::child), but one that is missing is made, for its owner alone unless [`set_group_access`] says otherwise.
    pub fn make_child(&self, name: &str) -> io::Result<Self> {
        self.make(name.as_ref())?;
        self.child(name)
    }

    fn make(&self, name: &OsStr) -> io::Result<()> {
        match fs::mkdirat(self.handle.get()?, name, Mode::RWXU) {
            Ok(()) if GROUP_ACCESS.load(Relaxed) => {
                let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
                self.share(
                    fs::openat(self.handle.get()?, name, flags, Mode::empty())?,
                    Mode::RWXU | Mode::RGRP | Mode::XGRP,
                )
            }
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Lets this folder's group read something new in it. What cannot be given to that group stays its owner's alone.
    fn share(&self, new: impl AsFd, mode: Mode) -> io::Result<()> {
        let group = fs::Gid::from_raw(self.metadata()?.gid());
        if fs::fstat(&new)?.st_gid == group.as_raw() || fs::fchown(&new, None, Some(group)).is_ok() {
            // A folder that passes its group on must go on doing so.
            let _ = fs::fchmod(&new, mode | (Mode::from_raw_mode(fs::fstat(&new)?.st_mode) & Mode::SGID));
        }
        Ok(())
    }

    /// Its owner, its times and its count of links.
    pub fn metadata(&self) -> io::Result<std::fs::Metadata> {
        self.handle.get()?.metadata()
    }

    /// Whether it is still open, and its path still leads to it.
    pub fn is_in_place(&self) -> bool {
        let is_there = self.path.metadata().is_ok_and(|found| (found.dev(), found.ino()) == self.handle.identity());
        is_there && self.handle.get().is_ok()
    }

    /// The names of its entries that are text.
    pub fn names(&self) -> io::Result<Vec<String>> {
        self.first_names(usize::MAX)
    }

    /// As [`names`](Self::names), but no more than `most`.
    pub fn first_names(&self, most: usize) -> io::Result<Vec<String>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let mut names = Vec::new();
        for entry in Dir::new(fs::openat(self.handle.get()?, ".", flags, Mode::empty())?)? {
            match entry?.file_name().to_str() {
                _ if names.len() >= most => break,
                Ok("." | "..") | Err(_) => {}
                Ok(name) => names.push(name.to_owned()),
            }
        }
        Ok(names)
    }

    /// Does not follow a link.
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    pub fn info(&self, name: impl AsRef<OsStr>) -> io::Result<FileInfo> {
        let found = fs::statat(self.handle.get()?, name.as_ref(), AtFlags::SYMLINK_NOFOLLOW)?;
        let since_epoch = Duration::new(found.st_mtime.try_into().unwrap_or(0), found.st_mtime_nsec as u32);
        Ok(FileInfo {
            is_file: FileType::from_raw_mode(found.st_mode) == FileType::RegularFile,
            bytes: found.st_size as u64,
            owner: found.st_uid,
            modified: SystemTime::UNIX_EPOCH + since_epoch,
        })
    }

    /// Makes a file that was not there, for its owner alone unless [`set_group_access`] says otherwise.
    pub fn create_file(&self, name: impl AsRef<OsStr>) -> io::Result<Descriptor> {
        self.open_with(name.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
    }

    /// Opens a file to write over its bytes, and makes it if it is missing.
    pub fn edit_file(&self, name: &str) -> io::Result<Descriptor> {
        self.open_with(name.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK)
    }

    /// Opens a file to read. It never follows a link, or waits for a pipe.
    pub fn open_file(&self, name: impl AsRef<OsStr>) -> io::Result<Descriptor> {
        self.open_with(name.as_ref(), OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK)
    }

    pub(crate) fn open_with(&self, name: &OsStr, flags: OFlags) -> io::Result<Descriptor> {
        let file = fs::openat(self.handle.get()?, name, flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR)?;
        if flags.contains(OFlags::CREATE) && GROUP_ACCESS.load(Relaxed) {
            self.share(&file, Mode::RUSR | Mode::WUSR | Mode::RGRP)?;
        }
        Descriptor::new(file)
    }

    /// Reads a small file of text.
    pub fn read(&self, name: &str) -> io::Result<String> {
        io::read_to_string(self.open_file(name)?.take(MAX_READ_BYTES))
    }

    /// It is no failure that the file is gone already.
    pub fn remove_file(&self, name: impl AsRef<OsStr>) -> io::Result<()> {
        match fs::unlinkat(self.handle.get()?, name.as_ref(), AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Fails unless it is empty.
    pub fn remove_child(&self, name: &str) -> io::Result<()> {
        Ok(fs::unlinkat(self.handle.get()?, name, AtFlags::REMOVEDIR)?)
    }

    pub(crate) fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        let handle = self.handle.get()?;
        Ok(fs::renameat(handle, from, handle, to)?)
    }

    pub(crate) fn link(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        let handle = self.handle.get()?;
        Ok(fs::linkat(handle, from, handle, to, AtFlags::empty())?)
    }
}
