//! Finds the captures and incidents that appear in an output directory, and the processes that die.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use tickline::__private::command::claimed_folders;
use tickline_format::IncidentKind;
use tickline_report::Monitor;
use tickline_timeline::Capture;

use crate::terminal::note;
use crate::window::now_ns;

/// What was recorded so long before the start counts too, since a sidecar may come up after its server.
const LOOK_BACK_NS: u64 = 60_000_000_000;
/// A process that records writes four times a second. After so long a silence, its lock is looked at.
const SILENT_NS: u64 = 1_000_000_000;
/// A folder that has held no whole recording for so long never will.
const PATIENCE: Duration = Duration::from_secs(600);
/// File times are coarse, so a recent one does not show that nothing has changed since.
const COARSE: Duration = Duration::from_secs(2);

/// An incident, or the death of a process.
pub(super) struct Event {
    pub(super) capture: Capture,
    /// `None` for a death.
    pub(super) kind: Option<IncidentKind>,
    /// In Unix nanoseconds.
    pub(super) time: Range<u64>,
    /// It did not happen long before the start.
    pub(super) is_new: bool,
}

pub(super) struct Directory {
    path: PathBuf,
    since_ns: u64,
    wants_old_events: bool,
    /// The folders that have been dealt with, and whether any other was not ready.
    known: BTreeSet<OsString>,
    has_unready: bool,
    changed_at: Option<SystemTime>,
    has_complained: bool,
}

impl Directory {
    pub(super) fn new(path: PathBuf, wants_old_events: bool) -> Self {
        let (since_ns, known) = (now_ns().saturating_sub(LOOK_BACK_NS), BTreeSet::new());
        Self { path, since_ns, wants_old_events, known, has_unready: false, changed_at: None, has_complained: false }
    }

    /// Has `monitor` follow the new captures, and returns the incidents that have been finished.
    pub(super) fn scan(&mut self, monitor: &mut Monitor) -> Vec<Event> {
        let changed_at = self.path.metadata().and_then(|folder| folder.modified()).ok();
        let is_settled = changed_at.is_some_and(|at| at.elapsed().is_ok_and(|age| age > COARSE));
        if is_settled && self.changed_at == changed_at && !self.has_unready {
            return Vec::new();
        }
        self.changed_at = changed_at.filter(|_| is_settled);
        let names: BTreeSet<_> = match self.path.read_dir() {
            Ok(entries) => entries.flatten().map(|entry| entry.file_name()).collect(),
            // The server makes it.
            Err(error) if error.kind() == ErrorKind::NotFound => BTreeSet::new(),
            Err(error) => {
                self.complain(&format!("{}: {error}", self.path.display()));
                return Vec::new();
            }
        };
        self.known.retain(|name| names.contains(name));
        self.has_unready = false;
        let mut events = Vec::new();
        for name in &names - &self.known {
            match self.take(&name, monitor) {
                Some(event) => {
                    events.extend(event);
                    self.known.insert(name);
                }
                None => self.has_unready = true,
            }
        }
        events
    }

    /// `None` if the folder is not ready yet.
    fn take(&mut self, name: &OsString, monitor: &mut Monitor) -> Option<Option<Event>> {
        let path = self.path.join(name);
        let age = path.metadata().ok().filter(|found| found.is_dir()).and_then(|found| found.modified().ok());
        let Some(age) = age.map(|at| at.elapsed().unwrap_or_default()) else { return Some(None) };
        if [".", "run-"].iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            return Some(None);
        }
        let mut capture = match Capture::open(&path) {
            Ok(capture) if capture.incident.is_none() || capture.has_ended => capture,
            Err(error @ tickline_timeline::Error::Io { .. }) if path.read_dir().is_err() => {
                self.complain(&error.to_string());
                return (age > PATIENCE).then_some(None);
            }
            _ => return (age > PATIENCE).then_some(None),
        };
        if let Some(incident) = &capture.incident {
            let (kind, time) = (Some(incident.kind), incident.time(capture.wall_ns().start));
            return Some(Some(Event { is_new: time.end >= self.since_ns, capture, kind, time }));
        }
        if capture.wall_ns().end >= self.since_ns || !capture.has_ended {
            capture.narrow(self.since_ns..u64::MAX, 0);
            // Of a process that died long ago, only that matters.
            if capture.wall_ns().end < self.since_ns && self.is_dead(&capture.path) {
                return Some(self.wants_old_events.then(|| self.death(capture)));
            }
            monitor.follow(capture);
        }
        Some(None)
    }

    /// Has `monitor` give up on the captures whose processes have died. The last round cannot wait for a silence.
    pub(super) fn find_deaths(&self, monitor: &mut Monitor, is_last: bool) -> Vec<Event> {
        let mut silent = monitor.silent_since(if is_last { u64::MAX } else { now_ns().saturating_sub(SILENT_NS) });
        silent.retain(|path| self.is_dead(path));
        for path in &silent {
            monitor.give_up(path);
        }
        // It may have ended in good order just now.
        let captures = silent.iter().filter_map(|path| Capture::open(path).ok()).filter(|capture| !capture.has_ended);
        captures.map(|capture| self.death(capture)).collect()
    }

    fn is_dead(&self, capture: &std::path::Path) -> bool {
        claimed_folders(&self.path).is_ok_and(|claimed| !claimed.iter().any(|name| capture.ends_with(name)))
    }

    fn death(&self, capture: Capture) -> Event {
        let end = capture.wall_ns().end;
        Event { capture, kind: None, time: end..end, is_new: end >= self.since_ns }
    }

    fn complain(&mut self, what: &str) {
        if !std::mem::replace(&mut self.has_complained, true) {
            note(format_args!(
                "warning: cannot read {what}; a server under another user needs TICKLINE_GROUP_ACCESS=1"
            ));
        }
    }
}
