//! A capture's folder and its segment files, kept inside its claim on the disk.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tickline_format::{Header, segment_name, segment_start};

use super::budget::{Grant, Wish};
use super::home::{HomeKeeper, Lease, unique_name};
use super::incidents::Kind;
use super::trace::{Room, export_command};
use crate::control::Folder;
use crate::settings::Settings;
use crate::{clock, os};

const SEGMENT_BYTES: u64 = 2 << 20;
/// With less, a capture is not worth beginning.
const MIN_ROOM_BYTES: u64 = 16 << 10;
/// The least time between two looks at the directory that nothing forces, and between retries after a failure.
const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// A large directory is looked at less often, so that this takes a 500th of a core at most.
const REVIEW_THRIFT: u32 = 500;

pub(super) struct Store {
    home: Rc<RefCell<HomeKeeper>>,
    name: String,
    pub(super) path: PathBuf,
    pub(super) folder: Option<Arc<Folder>>,
    /// `None` after a failure.
    file: Option<File>,
    /// The index and the size of each segment on disk, oldest first.
    segments: VecDeque<(u64, u64)>,
    pub(super) bytes: u64,
    pub(super) bytes_ever: u64,
    next_index: u64,
    /// The part of the current segment that only repeats earlier ones.
    restated_bytes: u64,
    lease: Lease,
    pub(super) grant: Grant,
    reviewed: Instant,
    review_period: Duration,
    pub(super) has_rolled: bool,
    /// When, and why.
    pub(super) failure: Option<(Instant, String)>,
    /// The last one, so that each is said once.
    complaint: String,
}

impl Store {
    pub(super) fn new(home: Rc<RefCell<HomeKeeper>>, settings: &Settings, wall_ns: u64) -> Self {
        let name = unique_name(wall_ns);
        Self {
            home,
            path: settings.dir.join(&name),
            name,
            folder: None,
            file: None,
            segments: VecDeque::new(),
            bytes: 0,
            bytes_ever: 0,
            next_index: 0,
            restated_bytes: 0,
            lease: Lease::default(),
            grant: Grant::default(),
            reviewed: Instant::now(),
            review_period: REVIEW_PERIOD,
            has_rolled: false,
            failure: None,
            complaint: String::new(),
        }
    }

    /// Small enough that rolling one away loses little.
    pub(super) fn segment_bytes(&self) -> u64 {
        (self.grant.ceiling.min(4 * self.grant.bytes) / 16).clamp(1024, SEGMENT_BYTES)
    }

    pub(super) fn wants_segment(&self) -> bool {
        match &self.failure {
            Some((failed_at, _)) => failed_at.elapsed() >= REVIEW_PERIOD,
            // Many open spans make longer segments, so that restating them stays a small part of the work.
            None => {
                self.current_bytes() >= self.segment_bytes().max((4 * self.restated_bytes).min(self.grant.bytes / 2))
            }
        }
    }

    pub(super) fn begin_segment(&mut self, header: &mut Header, settings: &Settings) -> bool {
        (header.index, header.follows_gap) = (self.next_index, self.failure.is_some());
        match self.create(&segment_start(header), settings) {
            Ok(()) if self.next_index == 1 => {
                os::log(format_args!(
                    "recording to {}; if this process is killed, run: {}",
                    self.path.display(),
                    export_command(&self.path)
                ));
            }
            Ok(()) => {}
            Err(error) => self.fail(&error),
        }
        self.file.is_some()
    }

    fn create(&mut self, start: &[u8], settings: &Settings) -> io::Result<()> {
        if self.file.take().is_none() {
            self.review(settings)?;
        }
        if self.grant.bytes < MIN_ROOM_BYTES {
            return Err(no_room());
        }
        self.make_room(start.len() as u64 + self.segment_bytes(), 0, settings)?;
        let folder = match self.folder.take().filter(|folder| folder.is_in_place()) {
            Some(folder) => folder,
            None => {
                (self.segments, self.bytes) = Default::default();
                Arc::new(self.home.borrow_mut().get(&settings.dir)?.directory.make_child(&self.name)?)
            }
        };
        let (folder, name) = (self.folder.insert(folder), segment_name(self.next_index));
        let mut file = folder.create_file(&name, 0o600)?;
        file.write_all(start).inspect_err(|_| _ = folder.remove_file(&name))?;
        self.segments.push_back((self.next_index, start.len() as u64));
        self.bytes += start.len() as u64;
        (self.file, self.failure, self.next_index) = (Some(file), None, self.next_index + 1);
        Ok(())
    }

    /// Writes to a deleted file succeed, so this has to be asked.
    pub(super) fn check_for_deletion(&mut self) {
        if self.file.as_ref().is_some_and(|file| file.metadata().is_ok_and(|file| file.nlink() == 0)) {
            self.fail(&io::Error::other("the recording was deleted"));
        }
    }

    pub(super) fn mark_restated(&mut self) {
        self.restated_bytes = self.current_bytes();
    }

    /// Returns whether the system has the bytes.
    pub(super) fn append(&mut self, bytes: &[u8], settings: &Settings) -> bool {
        if self.file.is_some()
            && let Err(error) = self.try_append(bytes, settings)
        {
            self.fail(&error);
        }
        self.file.is_some()
    }

    fn try_append(&mut self, bytes: &[u8], settings: &Settings) -> io::Result<()> {
        self.make_room(bytes.len() as u64, 1, settings)?;
        if let (Some(file), Some((_, size))) = (&mut self.file, self.segments.back_mut()) {
            *size += bytes.len() as u64;
            self.bytes += bytes.len() as u64;
            self.bytes_ever += bytes.len() as u64;
            file.write_all(bytes)?;
        }
        if self.reviewed.elapsed() >= self.review_period {
            // The bytes are written, whatever comes of this.
            let _ = self.review(settings);
        }
        Ok(())
    }

    fn current_bytes(&self) -> u64 {
        self.segments.back().map_or(0, |&(_, size)| size)
    }

    /// Claims the share that the directory has for this capture now.
    fn review(&mut self, settings: &Settings) -> io::Result<()> {
        let cpu_ns = || clock::system_ns(libc::CLOCK_THREAD_CPUTIME_ID);
        let (before, wish) = (cpu_ns(), Wish::Recording { bytes: self.bytes });
        self.grant = self.home.borrow_mut().get(&settings.dir)?.claim(&self.name, wish, &self.lease, settings)?;
        // Near its ceiling it may be holding what a newcomer is waiting for.
        let is_pressed = self.grant.is_short || self.grant.bytes > self.grant.ceiling / 2;
        let period = REVIEW_PERIOD.max(Duration::from_nanos(cpu_ns() - before) * REVIEW_THRIFT);
        (self.reviewed, self.review_period) = (Instant::now(), if is_pressed { period } else { 8 * period });
        Ok(())
    }

    /// Claims more if it can, and otherwise deletes its oldest segments, down to `keep`.
    fn make_room(&mut self, more: u64, keep: usize, settings: &Settings) -> io::Result<()> {
        let can_grow = self.grant.bytes < self.grant.ceiling
            && (!self.grant.is_short || self.reviewed.elapsed() >= REVIEW_PERIOD / 10);
        if self.bytes + more > self.grant.bytes && can_grow {
            self.bytes += more;
            let reviewed = self.review(settings);
            self.bytes -= more;
            reviewed?;
        }
        while self.bytes + more > self.grant.bytes {
            let is_possible = self.segments.len() > keep && self.grant.bytes >= MIN_ROOM_BYTES;
            let (index, size) = self.segments.pop_front_if(|_| is_possible).ok_or_else(no_room)?;
            self.folder.as_ref().map(|folder| folder.remove_file(&segment_name(index)));
            (self.bytes, self.has_rolled) = (self.bytes - size, true);
        }
        Ok(())
    }

    fn fail(&mut self, error: &io::Error) {
        let cause = error.to_string();
        if self.complaint != cause {
            let directory = self.path.parent().unwrap_or(&self.path).display();
            os::log(format_args!(
                "cannot write to {directory}: {cause}; events are dropped and counted until that works"
            ));
            self.complaint.clone_from(&cause);
        }
        (self.file, self.failure) = (None, Some((Instant::now(), cause)));
    }

    /// Claims room for the trace of an incident with this name, or else of this capture, which ends its recording.
    pub(super) fn room_for_trace(&mut self, incident: Option<(&str, Kind)>, settings: &Settings) -> io::Result<Room> {
        let (mut home, lease) = (self.home.borrow_mut(), Lease::default());
        let home = home.get(&settings.dir)?;
        let name = incident.map(|(name, _)| name);
        let (wish, taken) = match incident {
            Some((_, kind)) => (Wish::Incident { is_slow: kind == Kind::Slow }, 0),
            None => (Wish::Trace { recording_bytes: self.bytes, has_rolled: self.has_rolled }, self.bytes),
        };
        let bytes = home.claim(name.unwrap_or(&self.name), wish, &lease, settings)?.bytes.saturating_sub(taken);
        if bytes < MIN_ROOM_BYTES / 4 {
            return Err(no_room());
        }
        Ok(Room { folder: home.directory.make_child(name.unwrap_or(&self.name))?, bytes, _lease: lease })
    }
}

fn no_room() -> io::Error {
    io::Error::other(
        "the disk budget is used up (delete old captures, raise TICKLINE_MAX_DISK, or set TICKLINE_RECLAIM=1)",
    )
}
