//! Runs the user's command for each event, at least once.
//!
//! The state folder has `pending/NAME` with the evidence of each event that has not been delivered, and an empty file `seen/NAME`
//! for each whose evidence has been made. Both outlast a restart.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rustix::process::{Pid, Signal, kill_process_group};
use tickline_files::Folder;
use tickline_format::IncidentKind;

use super::directory::Event;
use super::evidence;
use crate::terminal::note;
use crate::window::now_ns;

const PERIOD: Duration = Duration::from_millis(100);
/// Further events wait where they are, so that a command that keeps failing does not fill the disk.
const MAX_PENDING: usize = 16;
/// An incident waits so long for what the other processes have to say of it.
const SETTLING_NS: u64 = 1_000_000_000;
/// Events of one kind that are no further apart are one, as seen by several processes.
const TOGETHER_NS: u64 = 500_000_000;
const REMEMBERED_EVENTS: usize = 64;
/// A command is ended after so long. The pause before the next try doubles from the first to the last.
const TIME_LIMIT: Duration = Duration::from_secs(300);
const PAUSES: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(300);
/// How long it goes on after it has been told to stop.
const GRACE: Duration = Duration::from_secs(10);
const PARTIAL: &str = ".partial";

pub(super) struct Delivery {
    events: Sender<Event>,
    thread: JoinHandle<()>,
}

impl Delivery {
    pub(super) fn start(command: String, directory: PathBuf, state: PathBuf) -> Self {
        let (events, inbox) = channel();
        let (waiting, jobs, recent) = Default::default();
        let courier = Courier { command, directory, state, waiting, jobs, recent, complaint: String::new() };
        Self { events, thread: std::thread::spawn(move || courier.run(&inbox)) }
    }

    pub(super) fn add(&self, event: Event) {
        let _ = self.events.send(event);
    }

    pub(super) fn finish(self) -> Result<()> {
        drop(self.events);
        self.thread.join().map_err(|_| anyhow!("the delivery of incidents failed"))
    }
}

struct Job {
    running: Option<Child>,
    /// When it is to be started or, while it runs, ended.
    due: Instant,
    pause: Duration,
}

struct Courier {
    command: String,
    directory: PathBuf,
    state: PathBuf,
    waiting: VecDeque<Event>,
    /// By the name of their folder.
    jobs: BTreeMap<String, Job>,
    /// The kind, the time and the process of the latest events that have evidence.
    recent: VecDeque<(Option<IncidentKind>, Range<u64>, u64)>,
    complaint: String,
}

impl Courier {
    fn run(mut self, inbox: &Receiver<Event>) {
        self.resume();
        let mut deadline = None;
        loop {
            match inbox.recv_timeout(PERIOD) {
                Ok(event) => {
                    self.waiting.extend([event].into_iter().chain(inbox.try_iter()));
                    self.waiting.retain(is_still_there);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    let is_idle = self.waiting.is_empty() && self.jobs.values().all(|job| job.running.is_none());
                    if is_idle || Instant::now() > *deadline.get_or_insert(Instant::now() + GRACE) {
                        return self.jobs.values_mut().filter_map(|job| job.running.as_mut()).for_each(kill);
                    }
                    std::thread::sleep(PERIOD);
                }
            }
            if let Err(error) = self.prepare() {
                let complaint =
                    format!("warning: cannot keep evidence in {}: {error:#}; see --state-dir", self.state.display());
                if std::mem::replace(&mut self.complaint, complaint) != self.complaint {
                    note(&self.complaint);
                }
                std::thread::sleep(PAUSES.start);
            }
            self.jobs.retain(|name, job| !job.advance(&self.command, &self.state.join("pending").join(name)));
        }
    }

    /// Takes up what an earlier run has left.
    fn resume(&mut self) {
        for name in names_in(&self.state.join("pending")) {
            if name.ends_with(PARTIAL) {
                let _ = std::fs::remove_dir_all(self.state.join("pending").join(name));
            } else {
                self.jobs.insert(name, Job::new());
            }
        }
    }

    /// Makes the evidence of the next event, if it is time for that.
    fn prepare(&mut self) -> Result<()> {
        let name_of = |event: &Event| event.capture.path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        while self.waiting.pop_front_if(|event| self.state.join("seen").join(name_of(event)).exists()).is_some() {}
        let is_due = |event: &&Event| event.kind.is_none() || event.time.end + SETTLING_NS < now_ns();
        let Some(event) = self.waiting.front().filter(is_due).filter(|_| self.jobs.len() < MAX_PENDING) else {
            return Ok(());
        };

        let state = Folder::open_output(&self.state, true)?;
        let (pending, seen, name) = (state.make_child("pending")?, state.make_child("seen")?, name_of(event));
        let process = event.capture.header.origin.monotonic_ns;
        let covers = |(kind, time, other): &(Option<IncidentKind>, Range<u64>, u64)| {
            let is_near = time.start <= event.time.end + TOGETHER_NS && event.time.start <= time.end + TOGETHER_NS;
            *kind == event.kind && *other != process && is_near && event.time.end <= time.end + evidence::AFTER_NS
        };
        if !self.recent.iter().any(covers) && !self.jobs.contains_key(&name) && is_still_there(event) {
            let partial = pending.path().join(format!("{name}{PARTIAL}"));
            let _ = std::fs::remove_dir_all(&partial);
            let folder = Arc::new(pending.make_child(&format!("{name}{PARTIAL}"))?);
            evidence::collect(event, &self.directory, &folder)?;
            std::fs::rename(partial, pending.path().join(&name))?;
            self.jobs.insert(name.clone(), Job::new());
            self.recent.truncate(REMEMBERED_EVENTS - 1);
            self.recent.push_front((event.kind, event.time.clone(), process));
        }
        seen.edit_file(&name)?;
        self.waiting.pop_front();
        for gone in seen.names()?.into_iter().filter(|name| !self.directory.join(name).exists()) {
            seen.remove_file(gone)?;
        }
        Ok(())
    }
}

impl Job {
    fn new() -> Self {
        Self { running: None, due: Instant::now(), pause: PAUSES.start }
    }

    /// Returns whether `folder` has been delivered.
    fn advance(&mut self, command: &str, folder: &Path) -> bool {
        let is_due = Instant::now() >= self.due;
        let failure = match &mut self.running {
            None if !is_due => return false,
            // The folder's name reaches the shell only as the value of a variable.
            None => match shell(command).env("TICKLINE_INCIDENT", folder).spawn() {
                Ok(child) => {
                    (self.running, self.due) = (Some(child), Instant::now() + TIME_LIMIT);
                    return false;
                }
                Err(error) => format!("could not start ({error})"),
            },
            Some(child) => match child.try_wait() {
                Ok(Some(status)) if status.success() => {
                    note(format_args!("delivered {}", folder.file_name().unwrap_or_default().display()));
                    let _ = std::fs::remove_dir_all(folder);
                    return true;
                }
                Ok(Some(status)) => format!("failed ({status})"),
                Ok(None) if !is_due => return false,
                _ => {
                    kill(child);
                    "took too long".to_owned()
                }
            },
        };
        note(format_args!(
            "warning: the command for {} {failure}; trying again in {} s",
            folder.display(),
            self.pause.as_secs()
        ));
        *self = Self { running: None, due: Instant::now() + self.pause, pause: (2 * self.pause).min(PAUSES.end) };
        false
    }
}

/// Warns if the disk budget has taken it.
fn is_still_there(event: &Event) -> bool {
    let exists = event.capture.path.exists();
    if !exists {
        note(format_args!("warning: {} was deleted before it could be delivered", event.capture.path.display()));
    }
    exists
}

/// It has a process group of its own, so that all of it can be ended.
fn shell(command: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).stdin(Stdio::null()).process_group(0);
    shell
}

fn kill(child: &mut Child) {
    let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
    let _ = child.wait();
}

fn names_in(folder: &Path) -> Vec<String> {
    Folder::open(folder).and_then(|folder| folder.names()).unwrap_or_default()
}
