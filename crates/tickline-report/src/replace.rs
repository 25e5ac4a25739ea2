//! Keeps a file whose name Tickline has chosen from taking the place of someone else's.

use std::io;
use std::path::Path;

use tickline_timeline::Error;

/// Fails if something is at `path`, unless it is an empty file or `is_own` knows it for one that Tickline wrote.
pub fn check_replaceable(path: &Path, is_own: impl FnOnce(&Path) -> bool) -> Result<(), Error> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    if (found.is_file() && found.len() == 0) || (path.is_file() && is_own(path)) {
        return Ok(());
    }
    let cause = "Tickline did not write this, and will not replace it; move it, or choose another output";
    Err(Error::Io { path: path.to_owned(), cause: io::Error::new(io::ErrorKind::AlreadyExists, cause) })
}
