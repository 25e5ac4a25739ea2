//! Small things that all the writers use.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tickline_timeline::Error;

/// A thread's panic ends the export when it is joined, so poison has nothing to add.
pub(crate) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn unshare<T>(shared: Mutex<T>) -> T {
    shared.into_inner().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn failure<E: Into<std::io::Error>>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Io { path: path.to_owned(), cause: cause.into() }
}
