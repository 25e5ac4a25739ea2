//! Looks at what the folders of an output directory hold. Only Tickline's own files in them are counted or deleted.

use std::io::{self, ErrorKind};
use std::time::{Duration, SystemTime};

use tickline_files::{AtomicFile, FileInfo, Folder};
use tickline_format::{INCIDENT_FILE, Incident, segment_index, segment_name};
use tickline_timeline::{TRACE_FILE, chrome};

use super::budget::Totals;
use super::folder_names::{INCIDENT_PREFIX, RUN_PREFIX, is_unique_name};

/// A file that nobody has finished for so long was left by a process that died.
const PARTIAL_LIFE: Duration = Duration::from_secs(60);

/// A capture, an incident or the trace of a run.
pub(super) struct Stored {
    pub(super) name: String,
    pub(super) totals: Totals,
    pub(super) written: SystemTime,
    /// `None` also for an incident that has only a trace, as those of format 1 do.
    pub(super) incident: Option<Box<Incident>>,
}

/// What may be deleted from a folder, in the order in which it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Traces,
    /// As many of `Totals::rolled` as make up these bytes.
    Rolled(u64),
    All,
}

#[derive(Default)]
struct Files {
    /// Oldest first.
    segments: Vec<(String, u64)>,
    has_rolled: bool,
    traces: Vec<(String, u64)>,
    notes: Vec<(String, u64)>,
    written: Option<SystemTime>,
}

impl Stored {
    /// Returns `None` for what is not Tickline's, or is closed to this user. `owner` is who owns this process's files.
    pub(super) fn scan(directory: &Folder, name: &str, owner: u32) -> io::Result<Option<Self>> {
        let unique = [INCIDENT_PREFIX, RUN_PREFIX].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        if !is_unique_name(unique) {
            return Ok(None);
        }
        match directory.child(name).and_then(|folder| Self::read(&folder, name, owner)) {
            Ok(stored) => Ok(Some(stored)),
            Err(error) if is_out_of_reach(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn read(folder: &Folder, name: &str, owner: u32) -> io::Result<Self> {
        let own = folder.metadata()?;
        let is_own = std::os::unix::fs::MetadataExt::uid(&own) == owner;
        let files = Files::list(folder, is_own)?;
        let (recording, traces) = (bytes(&files.segments) + bytes(&files.notes), bytes(&files.traces));
        let can_be_remade = !files.segments.is_empty() || name.starts_with(RUN_PREFIX);
        let (traces, kept) = if can_be_remade { (traces, recording) } else { (0, recording + traces) };
        let totals = if !is_own {
            Totals { other_users: traces + kept, ..Totals::default() }
        } else if name.starts_with(INCIDENT_PREFIX) {
            Totals { traces, incidents: kept, ..Totals::default() }
        } else {
            let rolled = bytes(files.older_segments());
            Totals { traces, rolled, captures: kept - rolled, ..Totals::default() }
        };
        let incident = files.notes.first().and_then(|(name, _)| serde_json::from_str(&folder.read(name).ok()?).ok());
        Ok(Self { name: name.to_owned(), totals, written: files.written.unwrap_or(own.modified()?), incident })
    }

    pub(super) fn is_incident(&self) -> bool {
        self.name.starts_with(INCIDENT_PREFIX)
    }

    /// Returns the bytes freed.
    pub(super) fn delete(&mut self, directory: &Folder, part: Part, owner: u32) -> u64 {
        let before = self.totals.bytes();
        if self.totals.other_users > 0 {
            return 0;
        }
        if let Ok(folder) = directory.child(&self.name)
            && let Ok(files) = Files::list(&folder, true)
        {
            for (name, _) in files.part(part) {
                let _ = folder.remove_file(name);
            }
        }
        if part == Part::All {
            let _ = directory.remove_child(&self.name);
        }
        if let Ok(left) = Self::scan(directory, &self.name, owner) {
            self.totals = left.map(|left| left.totals).unwrap_or_default();
        }
        before.saturating_sub(self.totals.bytes())
    }
}

/// Any other failure, such as having no descriptor left, must not pass for an empty folder.
pub(super) fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied | ErrorKind::NotADirectory)
        || [Some(libc::ELOOP), Some(libc::ESTALE)].contains(&error.raw_os_error())
}

fn bytes(files: &[(String, u64)]) -> u64 {
    files.iter().map(|(_, bytes)| bytes).sum()
}

impl Files {
    /// With `may_tidy`, it deletes abandoned files on the way.
    fn list(folder: &Folder, may_tidy: bool) -> io::Result<Self> {
        let (mut files, mut segments) = (Self::default(), Vec::new());
        for name in folder.names()? {
            let info = match folder.info(&name) {
                Ok(info @ FileInfo { is_file: true, .. }) => info,
                Err(error) if !is_out_of_reach(&error) => return Err(error),
                _ => continue,
            };
            if let Some(index) = segment_index(&name).filter(|&index| segment_name(index) == name) {
                segments.push((index, info.bytes));
            } else if name == INCIDENT_FILE {
                files.notes.push((name, info.bytes));
            } else if name.starts_with(TRACE_FILE) && AtomicFile::is_partial(&name) {
                let is_abandoned = info.modified.elapsed().is_ok_and(|age| age > PARTIAL_LIFE);
                if !(is_abandoned && may_tidy && folder.remove_file(&name).is_ok()) {
                    files.traces.push((name, info.bytes));
                }
            } else if name == TRACE_FILE && !chrome::is_export(folder.open_file(&name)?) {
                files.traces.push((name, info.bytes));
            } else {
                continue;
            }
            files.written = files.written.max(Some(info.modified));
        }
        segments.sort_unstable();
        files.has_rolled = segments.first().is_some_and(|&(index, _)| index > 0);
        files.segments = segments.into_iter().map(|(index, bytes)| (segment_name(index), bytes)).collect();
        Ok(files)
    }

    fn older_segments(&self) -> &[(String, u64)] {
        match &self.segments[..] {
            [older @ .., _] if self.has_rolled => older,
            _ => &[],
        }
    }

    fn part(&self, part: Part) -> Vec<&(String, u64)> {
        match part {
            Part::Traces => self.traces.iter().collect(),
            Part::Rolled(wanted) => {
                let mut taken = 0;
                let is_needed = |(_, bytes): &&(String, u64)| {
                    taken += bytes;
                    taken - bytes < wanted
                };
                self.older_segments().iter().take_while(is_needed).collect()
            }
            Part::All => self.traces.iter().chain(&self.segments).chain(&self.notes).collect(),
        }
    }
}
