//! Saves incidents and writes traces, on a thread of its own so that the drain can go on.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crossbeam_channel::{Receiver, Sender};
use tickline_files::Folder;
use tickline_timeline::chrome::{self, Bounds, Extent, Fitted};
use tickline_timeline::{Capture, Error, TRACE_FILE};

use super::budget::MAX_TRACE_BYTES;
use super::incidents::Unsaved;
use super::segments::{EndedRecording, export_command};
use crate::control::settings::Settings;
use crate::record::recorder::Rings;
use crate::sys::log::log;
use crate::sys::{scheduling, thread};

/// What the last line of a capture says besides where its trace is.
pub(crate) struct Losses {
    pub(crate) lost_events: u64,
    pub(crate) unwritten_events: u64,
    pub(crate) has_rolled: bool,
    pub(crate) incidents: Arc<UnsavedIncidents>,
    /// Names with a limit that no span had.
    pub(crate) unmatched: Vec<String>,
}

/// How many of a capture's incidents were only counted. Neither field orders anything.
#[derive(Default)]
pub(crate) struct UnsavedIncidents {
    pub(crate) count: AtomicU64,
    has_complained: AtomicBool,
}

impl UnsavedIncidents {
    pub(crate) fn add(&self, cause: &str, why: &str) {
        self.count.fetch_add(1, Relaxed);
        if !self.has_complained.swap(true, Relaxed) {
            log(format_args!("incident: {cause}; it is only counted, as later ones may be, because {why}"));
        }
    }
}

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(crate) struct ExportWorker {
    jobs: Option<Sender<Job>>,
    /// How many of the host's calls are waiting for the jobs. It is only a hint, and orders nothing.
    waiting: Arc<AtomicUsize>,
}

impl ExportWorker {
    /// Writes the trace of a capture if it is wanted, and its last line. `recording` is `None` if nothing could be written.
    pub(crate) fn end_capture(
        &mut self,
        recording: Option<EndedRecording>,
        losses: Losses,
        rings: &'static Rings,
        settings: &Settings,
    ) {
        let (waiting, settings) = (Arc::clone(&self.waiting), settings.clone());
        let is_long = settings.json && recording.is_some();
        let job = move || {
            let line = match recording {
                None => "the capture ended with nothing written".to_owned(),
                Some(recording) => {
                    let command = export_command(recording.folder.path());
                    match settings.json.then(|| write_trace(&recording, rings, &waiting, &settings)) {
                        None => format!("the capture ended; for its trace, run: {command}"),
                        Some(Ok(line)) => line,
                        Some(Err(cause)) => format!("cannot write the trace: {cause}; to try again, run: {command}"),
                    }
                }
            };
            log(losses.append_to(line));
        };
        self.run(is_long, Box::new(job));
    }

    /// What it returns gives the path of the trace once the incident's recording is saved, or why it is not.
    pub(crate) fn save_incident(
        &mut self,
        unsaved: Unsaved,
        counted: Arc<UnsavedIncidents>,
        rings: &'static Rings,
        settings: &Settings,
    ) -> Receiver<Result<PathBuf, String>> {
        let (waiting, settings) = (Arc::clone(&self.waiting), settings.clone());
        let (tell, outcome) = crossbeam_channel::bounded(1);
        let job = move || {
            let cause = unsaved.incident.cause.clone();
            let saved = unsaved.save(&settings).map_err(|error| error.to_string());
            let saved = match saved.and_then(|saved| saved.ok_or_else(|| "enough like it are saved".to_owned())) {
                Ok(saved) => saved,
                Err(why) => {
                    counted.add(&cause, &why);
                    let _ = tell.send(Err(why));
                    return;
                }
            };
            let path = saved.folder.path().join(TRACE_FILE);
            let _ = tell.send(Ok(path.clone()));
            match in_background(chrome::write_incident, &saved.folder, saved.trace_bytes, rings, &waiting) {
                Ok(_) => log(format_args!("incident: {cause}; saved {}", path.display())),
                Err(error) => log(format_args!(
                    "incident: {cause}; its recording is saved, but not its trace ({error}); for that, run: {}",
                    export_command(saved.folder.path())
                )),
            }
        };
        self.run(true, Box::new(job));
        outcome
    }

    /// Has the jobs written at the process's own priority, until `stop_hurrying` is reached after them.
    pub(crate) fn hurry(&self) {
        self.waiting.fetch_add(1, Relaxed);
    }

    /// Runs `then` once the jobs so far are done.
    pub(crate) fn stop_hurrying(&mut self, then: impl FnOnce() + Send + 'static) {
        let waiting = Arc::clone(&self.waiting);
        let job = move || {
            waiting.fetch_sub(1, Relaxed);
            then();
        };
        self.run(false, Box::new(job));
    }

    fn run(&mut self, is_long: bool, job: Job) {
        if is_long && self.jobs.is_none() {
            let (jobs, inbox) = crossbeam_channel::unbounded::<Job>();
            let work = || {
                for job in inbox {
                    if let Err(cause) = thread::catch_panic(job) {
                        log(format_args!("writing a trace failed: {cause}"));
                    }
                }
            };
            self.jobs = thread::spawn(c"tickline-write", work).ok().map(|_| jobs);
        }
        match &self.jobs {
            Some(jobs) => drop(jobs.send(job)),
            None => job(),
        }
    }
}

type WriteTrace = fn(Capture, &Arc<Folder>, &Bounds) -> Result<Fitted, Error>;

/// Writes the trace of the recording in `folder`, at low priority, in memory that the rings lend.
///
/// A thread cannot raise its priority again. So when the host begins to wait, that thread gives up, and this one starts over.
fn in_background(
    write: WriteTrace,
    folder: &Arc<Folder>,
    bytes: u64,
    rings: &'static Rings,
    waiting: &Arc<AtomicUsize>,
) -> Result<Extent, Error> {
    let loan = rings.pool.lend();
    let bounds = Bounds { bytes, memory: Some(loan.bytes() + rings.spare_bytes / 2), is_stopped: Arc::new(|| false) };
    let capture = Capture::open_held(folder)?;
    if waiting.load(Relaxed) == 0 {
        let (waiting, folder, capture) = (Arc::clone(waiting), Arc::clone(folder), capture.clone());
        let bounds = Bounds { is_stopped: Arc::new(move || waiting.load(Relaxed) > 0), ..bounds };
        let (tell, outcome) = crossbeam_channel::bounded(1);
        let work = move || {
            scheduling::lower_priority();
            let _ = tell.send(write(capture, &folder, &bounds).map(|fitted| fitted.extent));
        };
        if let Ok(thread) = thread::spawn(c"tickline-json", work) {
            thread.join();
        }
        match outcome.try_recv() {
            Ok(Err(Error::Stopped)) | Err(_) => {}
            Ok(outcome) => return outcome,
        }
    }
    Ok(write(capture, folder, &bounds)?.extent)
}

/// Returns the line for the log.
fn write_trace(
    recording: &EndedRecording,
    rings: &'static Rings,
    waiting: &Arc<AtomicUsize>,
    settings: &Settings,
) -> Result<String, Box<dyn std::error::Error>> {
    let (folder, bytes) = (&recording.folder, recording.claim_trace(settings)?);
    let write: WriteTrace = |capture, folder, bounds| chrome::write_newest(vec![capture], folder, bounds);
    let mut line = format!("wrote {}", folder.path().join(TRACE_FILE).display());
    if let extent @ (Extent::Newest(_) | Extent::FewerRequests) = in_background(write, folder, bytes, rings, waiting)? {
        let why = if bytes < MAX_TRACE_BYTES && extent != Extent::FewerRequests { " for the disk budget" } else { "" };
        write!(line, ", {extent}{why} (for all of it, run: {})", export_command(folder.path()))?;
    }
    Ok(line)
}

impl Losses {
    fn append_to(&self, mut line: String) -> String {
        if self.lost_events > 0 {
            let _ = write!(line, "; lost {} events to the memory budget (TICKLINE_MAX_MEMORY)", self.lost_events);
        }
        if self.unwritten_events > 0 {
            let _ = write!(line, "; lost {} events that could not be written", self.unwritten_events);
        }
        if self.has_rolled {
            line.push_str("; lost the oldest events to the disk budget (TICKLINE_MAX_DISK)");
        }
        if let count @ 1.. = self.incidents.count.load(Relaxed) {
            let _ = write!(line, "; {count} more incidents were counted and not saved");
        }
        if !self.unmatched.is_empty() {
            let _ = write!(line, "; TICKLINE_SLOW names {}, which no recorded span had", self.unmatched.join(", "));
        }
        line
    }
}
