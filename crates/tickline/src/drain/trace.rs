//! Writes the trace of each ended capture, on a thread of its own so that the drain can serve the next one.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use crossbeam_channel::Sender;
use tickline_timeline::{TRACE_FILE, chrome};

use crate::os;

const MAX_TRACE_BYTES: u64 = 64 << 20;

/// A capture that has ended.
pub(super) struct Ended {
    pub(super) folder: Option<PathBuf>,
    pub(super) json: bool,
    pub(super) lost_events: u64,
    pub(super) unwritten_events: u64,
    pub(super) has_rolled: bool,
}

enum Job {
    Write(Ended),
    /// Dropped when its turn comes.
    Release(#[expect(dead_code, reason = "dropping it is the signal")] Sender<()>),
}

#[derive(Default)]
pub(super) struct TraceWriter {
    jobs: Option<Sender<Job>>,
}

impl TraceWriter {
    pub(super) fn write(&mut self, ended: Ended) {
        if ended.json && self.jobs.is_none() {
            let (jobs, inbox) = crossbeam_channel::unbounded();
            let work = move || {
                for job in inbox {
                    if let Job::Write(ended) = job {
                        ended.conclude();
                    }
                }
            };
            self.jobs = os::spawn(c"tickline-json", work).ok().map(|()| jobs);
        }
        match &self.jobs {
            Some(jobs) => _ = jobs.send(Job::Write(ended)),
            None => Ended { json: false, ..ended }.conclude(),
        }
    }

    /// Drops `done` once the traces asked for so far are written.
    pub(super) fn when_idle(&self, done: Sender<()>) {
        if let Some(jobs) = &self.jobs {
            let _ = jobs.send(Job::Release(done));
        }
    }
}

impl Ended {
    /// Writes the trace if it is wanted, and the capture's last line.
    fn conclude(self) {
        let mut line = match &self.folder {
            None => "the capture ended with nothing written".to_owned(),
            Some(folder) if !self.json => format!("the capture ended; for its trace, run: {}", export_command(folder)),
            Some(folder) => {
                let (path, command) = (folder.join(TRACE_FILE), export_command(folder));
                match chrome::write_newest(folder, &path, MAX_TRACE_BYTES) {
                    Ok(chrome::Extent::Whole) => format!("wrote {}", path.display()),
                    Ok(chrome::Extent::Cut) => {
                        format!("wrote {}, cut to the newest 64 MiB (for all of it, run: {command})", path.display())
                    }
                    Err(error) => format!("cannot write the trace: {error} (to try again, run: {command})"),
                }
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
        os::log(line);
    }
}

pub(super) fn export_command(folder: &Path) -> String {
    let folder = folder.to_string_lossy();
    format!("tickline export {}", shlex::try_quote(&folder).unwrap_or_default())
}
