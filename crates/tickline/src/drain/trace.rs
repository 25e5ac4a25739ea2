//! Writes the traces of ended captures and of incidents, on a thread of its own so that the drain can go on.

use std::fmt::Write;
use std::io;
use std::path::Path;
use std::sync::Arc;

use crossbeam_channel::Sender;
use tickline_timeline::{Interval, TRACE_FILE, chrome};

use super::budget::MAX_TRACE_BYTES;
use super::home::Lease;
use crate::control::Folder;
use crate::os;

/// Where a trace may be written, and how much of it.
pub(super) struct Room {
    pub(super) folder: Folder,
    pub(super) bytes: u64,
    pub(super) _lease: Lease,
}

/// A capture that has ended.
pub(super) struct Ended {
    /// `None` if nothing could be written.
    pub(super) folder: Option<Arc<Folder>>,
    /// `None` if no trace is wanted.
    pub(super) room: Option<io::Result<Room>>,
    pub(super) lost_events: u64,
    pub(super) unwritten_events: u64,
    pub(super) has_rolled: bool,
    /// Names with a limit that no span had.
    pub(super) unmatched: Vec<String>,
}

pub(super) struct Incident {
    pub(super) capture: Arc<Folder>,
    pub(super) room: Room,
    pub(super) cause: String,
    /// In nanoseconds since the capture began.
    pub(super) time: Interval,
}

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct TraceWriter {
    jobs: Option<Sender<Job>>,
}

impl TraceWriter {
    pub(super) fn conclude(&mut self, ended: Ended) {
        self.run(matches!(ended.room, Some(Ok(_))), Box::new(|| ended.conclude()));
    }

    pub(super) fn save(&mut self, incident: Incident) {
        self.run(true, Box::new(|| incident.save()));
    }

    /// Drops `held` once the traces asked for so far are written.
    pub(super) fn drop_when_idle(&mut self, held: impl Send + 'static) {
        self.run(false, Box::new(|| drop(held)));
    }

    fn run(&mut self, is_long: bool, job: Job) {
        if is_long && self.jobs.is_none() {
            let (jobs, inbox) = crossbeam_channel::unbounded::<Job>();
            self.jobs = os::spawn(c"tickline-json", || inbox.into_iter().for_each(|job| job())).ok().map(|()| jobs);
        }
        match &self.jobs {
            Some(jobs) => _ = jobs.send(job),
            None => job(),
        }
    }
}

impl Ended {
    /// Writes the trace if it is wanted, and the capture's last line.
    fn conclude(self) {
        let mut line = match (&self.folder, self.room) {
            (None, _) => "the capture ended with nothing written".to_owned(),
            (Some(folder), None) => format!("the capture ended; for its trace, run: {}", export_command(&folder.shown)),
            (Some(folder), Some(room)) => {
                let command = export_command(&folder.shown);
                room.map_err(|error| error.to_string())
                    .and_then(|room| write_trace(&room, &command))
                    .unwrap_or_else(|cause| format!("cannot write the trace: {cause}; to try again, run: {command}"))
            }
        };
        if self.lost_events > 0 {
            let _ = write!(line, "; lost {} events to the memory budget (TICKLINE_MAX_MEMORY)", self.lost_events);
        }
        if self.unwritten_events > 0 {
            let _ = write!(line, "; lost {} events that could not be written", self.unwritten_events);
        }
        if self.has_rolled {
            line.push_str("; lost the oldest events to the disk budget (TICKLINE_MAX_DISK)");
        }
        if !self.unmatched.is_empty() {
            let _ = write!(line, "; TICKLINE_SLOW names {}, which no recorded span had", self.unmatched.join(", "));
        }
        os::log(line);
    }
}

fn write_trace(Room { folder, bytes, .. }: &Room, command: &str) -> Result<String, String> {
    let extent = chrome::write_newest(&folder.reach, &folder.reach.join(TRACE_FILE), *bytes)
        .map_err(|error| folder.show(error))?;
    let size = if *bytes == MAX_TRACE_BYTES {
        "64 MiB".to_owned()
    } else {
        format!("{} KiB that the disk budget allows", bytes >> 10)
    };
    let cut = if extent == chrome::Extent::Cut {
        format!(", cut to the newest {size} (for all of it, run: {command})")
    } else {
        String::new()
    };
    Ok(format!("wrote {}{cut}", folder.shown.join(TRACE_FILE).display()))
}

impl Incident {
    fn save(self) {
        let Self { capture, room: Room { folder, bytes, .. }, cause, time } = &self;
        match chrome::write_around(&capture.reach, &folder.reach.join(TRACE_FILE), *time, *bytes) {
            Ok(()) => os::log(format_args!("incident: {cause}; saved {}", folder.shown.join(TRACE_FILE).display())),
            Err(error) => {
                os::log(format_args!("incident: {cause}; cannot save it: {}", folder.show(capture.show(error))))
            }
        }
    }
}

pub(super) fn export_command(folder: &Path) -> String {
    format!("tickline export {}", shlex::try_quote(&folder.to_string_lossy()).unwrap_or_default())
}
