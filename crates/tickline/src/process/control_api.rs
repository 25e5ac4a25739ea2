//! What the API's control functions do.

use tickline_format::IncidentKind;

use super::state::{Flushed, Process};
use crate::sys::reentrancy::muted;

pub(crate) fn set(key: &str, text: &str) {
    muted(|| Process::get_while_muted().set(key, text));
}

pub(crate) fn snapshot(why: &str) {
    muted(|| Process::get_while_muted().raise(IncidentKind::Snapshot, format!("snapshot: {why}")));
}

pub(crate) fn flush() -> bool {
    Process::existing().is_none_or(|process| process.flush(false) == Flushed::All)
}
