//! A capture's folder and its segment files, kept inside its claim on the disk.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tickline_files::{Descriptor, Folder};
use tickline_format::{Header, Reading, segment_name, segment_start};

use super::budget::{DiskRequest, Grant, MAX_TRACE_BYTES};
use super::folder_names::unique_name;
use super::output_dir::{CurrentDir, Lease, OutputDir};
use crate::control::settings::Settings;
use crate::sys::clock;
use crate::sys::log::log;

const SEGMENT_BYTES: u64 = 1 << 20;
/// With less, a capture is not worth beginning.
const MIN_ROOM_BYTES: u64 = 16 << 10;
/// Kept back for the chunk that says what could not be written.
const LOSS_CHUNK_BYTES: u64 = 128;
/// The least time between two looks at the other claims that nothing forces, and between retries after a failure.
const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// A look that takes long is repeated only after this many times as long.
const PAUSE_FACTOR: u32 = 500;

/// A segment on disk.
#[derive(Clone, Copy)]
pub(crate) struct Segment {
    pub(crate) index: u64,
    pub(crate) bytes: u64,
    /// As in its header.
    pub(crate) events_before: u64,
    /// The end of the drain's round in which it began.
    pub(crate) began: Reading,
}

pub(crate) struct SegmentStore {
    dir: Rc<RefCell<CurrentDir>>,
    name: String,
    began: SystemTime,
    pub(crate) path: PathBuf,
    pub(crate) folder: Option<Arc<Folder>>,
    /// That of the last segment. It stays open after a failure.
    file: Option<Descriptor>,
    /// Oldest first.
    pub(crate) segments: VecDeque<Segment>,
    pub(crate) bytes: u64,
    pub(crate) bytes_ever: u64,
    next_index: u64,
    /// The part of the current segment that only repeats earlier ones.
    checkpoint_bytes: u64,
    lease: Lease,
    pub(crate) grant: Grant,
    /// When to look at the claims again, to ask for more after a refusal, and to try again for a new segment.
    review_at: Instant,
    ask_at: Instant,
    retry_at: Instant,
    /// Why the last request for more room could not be made.
    refusal: Option<String>,
    pub(crate) has_rolled: bool,
    /// Why nothing is being written.
    pub(crate) failure: Option<String>,
    /// The last one, so that each is said once.
    complaint: String,
}

impl SegmentStore {
    pub(crate) fn new(dir: Rc<RefCell<CurrentDir>>, settings: &Settings, wall_ns: u64) -> Self {
        let (name, now) = (unique_name(wall_ns), Instant::now());
        Self {
            dir,
            path: settings.dir.join(&name),
            name,
            began: SystemTime::UNIX_EPOCH + Duration::from_nanos(wall_ns),
            folder: None,
            file: None,
            segments: VecDeque::new(),
            bytes: 0,
            bytes_ever: 0,
            next_index: 0,
            checkpoint_bytes: 0,
            lease: Lease::default(),
            grant: Grant::default(),
            review_at: now,
            ask_at: now,
            retry_at: now,
            refusal: None,
            has_rolled: false,
            failure: None,
            complaint: String::new(),
        }
    }

    pub(crate) fn output_dir(&self, settings: &Settings) -> io::Result<Arc<OutputDir>> {
        self.dir.borrow_mut().get(&settings.dir)
    }

    /// Small enough that rolling one away loses little, and that an incident can keep a few.
    pub(crate) fn segment_bytes(&self) -> u64 {
        (self.grant.ceiling.min(8 * self.grant.bytes) / 32).clamp(2048, SEGMENT_BYTES)
    }

    pub(crate) fn wants_segment(&self) -> bool {
        // Many open spans make longer segments, so that the checkpoints stay a small part of the work.
        let full_at = self.segment_bytes().max((4 * self.checkpoint_bytes).min(self.grant.bytes / 2));
        (self.failure.is_some() || self.current_bytes() >= full_at) && Instant::now() >= self.retry_at
    }

    /// Returns whether there is a new one. If not, the current one goes on where it can: a process that has dropped its
    /// privileges, or has no descriptor left, can still write to a file that is open.
    pub(crate) fn begin_segment(&mut self, header: &mut Header, now: Reading, settings: &Settings) -> bool {
        (header.index, header.follows_gap) = (self.next_index, self.failure.is_some());
        if let Err(error) = self.create(header, now, settings) {
            self.retry_at = Instant::now() + REVIEW_PERIOD;
            if self.file.is_none() || self.failure.is_some() {
                self.fail(&error);
            }
            return false;
        }
        if self.next_index == 1 {
            let (path, command) = (self.path.display(), export_command(&self.path));
            log(format_args!("recording to {path}; if this process is killed, run: {command}"));
        }
        true
    }

    fn create(&mut self, header: &Header, now: Reading, settings: &Settings) -> io::Result<()> {
        if self.folder.as_ref().is_none_or(|folder| !folder.is_in_place() && self.failure.is_some()) {
            self.start_afresh(settings)?;
        }
        let start = segment_start(header);
        let least = if self.file.is_none() { MIN_ROOM_BYTES } else { 0 };
        let keep = usize::from(self.failure.is_none());
        self.make_room(least.max(start.len() as u64 + self.segment_bytes()), keep, settings)?;
        let folder = match &self.folder {
            Some(folder) => Arc::clone(folder),
            None => Arc::new(self.output_dir(settings)?.folder.make_child(&self.name)?),
        };
        let name = segment_name(self.next_index);
        let mut file = self.folder.insert(Arc::clone(&folder)).create_file(&name)?;
        if let Err(error) = file.write_all(&start) {
            let _ = folder.remove_file(&name);
            return Err(error);
        }
        let bytes = start.len() as u64;
        self.segments.push_back(Segment {
            index: self.next_index,
            bytes,
            events_before: header.events_before,
            began: now,
        });
        self.bytes += bytes;
        (self.file, self.failure, self.next_index) = (Some(file), None, self.next_index + 1);
        Ok(())
    }

    /// For the first segment, and after the folder was deleted or the host closed it.
    fn start_afresh(&mut self, settings: &Settings) -> io::Result<()> {
        let dir = self.output_dir(settings)?;
        self.folder = dir.folder.child(&self.name).ok().map(Arc::new);
        if self.folder.is_none() {
            (self.file, self.segments, self.bytes) = Default::default();
        }
        if self.next_index == 0 && self.failure.is_none() {
            dir.scan_if_small(&self.name, self.request(0), settings);
        }
        self.review(0, settings)
    }

    /// Writes to a deleted file succeed, so this has to be asked.
    pub(crate) fn check_for_deletion(&mut self) {
        let links = self.file.as_ref().and_then(|file| file.get().ok()?.metadata().ok()).map(|file| file.nlink());
        if links == Some(0) {
            self.file = None;
            self.fail(&io::Error::other("the recording was deleted"));
        }
    }

    /// A host can close the file where the drain has no descriptors of its own.
    fn reopen_if_closed(&mut self) {
        if self.failure.is_some() || self.file.as_ref().is_none_or(|file| file.get().is_ok()) {
            return;
        }
        let folder = Folder::open_output(&self.path, false).map(Arc::new);
        let name = segment_name(self.next_index - 1);
        self.file = folder.as_ref().ok().and_then(|folder| folder.edit_file(&name).ok());
        match folder {
            Ok(folder) if self.file.is_some() => self.folder = Some(folder),
            _ => self.fail(&io::Error::other("the program closed Tickline's files")),
        }
    }

    pub(crate) fn mark_checkpoint(&mut self) {
        self.checkpoint_bytes = self.current_bytes();
    }

    /// Returns whether the system has the bytes.
    pub(crate) fn append(&mut self, bytes: &[u8], settings: &Settings) -> bool {
        self.reopen_if_closed();
        if self.failure.is_none()
            && let Err(error) = self.try_append(bytes, settings)
        {
            self.fail(&error);
        }
        self.failure.is_none()
    }

    fn try_append(&mut self, bytes: &[u8], settings: &Settings) -> io::Result<()> {
        self.make_room(bytes.len() as u64, 1, settings)?;
        if let (Some(file), Some(segment)) = (&self.file, self.segments.back_mut()) {
            if let Err(error) = file.get()?.write_all_at(bytes, segment.bytes) {
                // A part of it may have been written.
                let _ = file.get()?.set_len(segment.bytes);
                return Err(error);
            }
            segment.bytes += bytes.len() as u64;
            self.bytes += bytes.len() as u64;
            self.bytes_ever += bytes.len() as u64;
        }
        if Instant::now() >= self.review_at && self.review(0, settings).is_ok() && self.bytes > self.grant.bytes {
            // A newcomer has made the share smaller, and is waiting for the room. The bytes are written whatever comes of it.
            let _ = self.make_room(0, 1, settings).and_then(|()| self.review(0, settings));
        }
        Ok(())
    }

    /// After a failure, ends the last segment with a small chunk that says what was lost, in place of an earlier such chunk.
    pub(crate) fn write_loss_chunk(&mut self, chunk: &[u8]) {
        if let (Some(Ok(file)), Some(segment)) = (self.file.as_ref().map(Descriptor::get), self.segments.back()) {
            let _ =
                file.write_all_at(chunk, segment.bytes).and_then(|()| file.set_len(segment.bytes + chunk.len() as u64));
        }
    }

    fn current_bytes(&self) -> u64 {
        self.segments.back().map_or(0, |segment| segment.bytes)
    }

    fn request(&self, more: u64) -> DiskRequest {
        DiskRequest::Recording { held: self.bytes, more: more + LOSS_CHUNK_BYTES, began: self.began }
    }

    fn has_room(&self, more: u64) -> bool {
        self.bytes + more + LOSS_CHUNK_BYTES <= self.grant.bytes
    }

    /// Claims the share that the directory has for this capture now, and has room made for what it will need next.
    fn review(&mut self, more: u64, settings: &Settings) -> io::Result<()> {
        self.review_at = Instant::now() + REVIEW_PERIOD;
        let (before, dir, request) = (clock::thread_cpu_ns(), self.output_dir(settings)?, self.request(more));
        if self.file.is_some() {
            let _ = dir.settle_claims(Duration::ZERO);
        }
        (self.grant, self.refusal) = (dir.claim(&self.name, request, &self.lease, settings)?, None);
        dir.sweep_if_due(&self.name, request, self.grant.is_short(), settings);
        // Near its ceiling it may be holding what a newcomer is waiting for.
        let is_pressed = self.grant.is_short() || self.grant.bytes > self.grant.ceiling / 2;
        let period = REVIEW_PERIOD.max(Duration::from_nanos(clock::thread_cpu_ns() - before) * PAUSE_FACTOR);
        self.review_at = Instant::now() + if is_pressed { period } else { 8 * period };
        Ok(())
    }

    /// Claims more if it can, and otherwise deletes its oldest segments, down to `keep`.
    fn make_room(&mut self, more: u64, keep: usize, settings: &Settings) -> io::Result<()> {
        // One that has its whole share can only roll on. After a failure that share may be long out of date.
        let is_rolling = self.has_rolled && self.grant.bytes == self.grant.ceiling && self.failure.is_none();
        if !self.has_room(more) && !is_rolling && Instant::now() >= self.ask_at {
            let before = clock::thread_cpu_ns();
            self.refusal = self.ask_for_room(more, settings).err().map(|error| error.to_string());
            if !self.has_room(more) {
                let took = Duration::from_nanos(clock::thread_cpu_ns() - before);
                self.ask_at = Instant::now() + (REVIEW_PERIOD / 10).max(took * 50);
            }
        }
        // There may well be room that it could not ask for, so nothing is deleted then.
        if let Some(cause) = self.refusal.as_deref().filter(|_| !self.has_room(more)) {
            return Err(io::Error::other(cause));
        }
        while !self.has_room(more) {
            let is_possible = self.segments.len() > keep && self.grant.bytes >= MIN_ROOM_BYTES;
            let (Some(folder), Some(oldest), true) = (&self.folder, self.segments.front(), is_possible) else {
                return Err(no_room());
            };
            folder.remove_file(segment_name(oldest.index))?;
            (self.bytes, self.has_rolled) = (self.bytes - oldest.bytes, true);
            self.segments.pop_front();
        }
        Ok(())
    }

    /// The totals may be out of date, so nothing is cut or refused without a scan. The rings hold the records meanwhile.
    fn ask_for_room(&mut self, more: u64, settings: &Settings) -> io::Result<()> {
        self.review(more, settings)?;
        if !self.has_room(more) {
            let (dir, request) = (self.output_dir(settings)?, self.request(more));
            let _ = dir.sweep(&self.name, request, None, settings);
            self.grant = dir.claim_making_room(&self.name, request, &self.lease, settings)?;
        }
        Ok(())
    }

    fn fail(&mut self, error: &io::Error) {
        let cause = error.to_string();
        if self.complaint != cause {
            let directory = self.path.parent().unwrap_or(&self.path).display();
            log(format_args!("cannot write to {directory}: {cause}; events are dropped and counted until that works"));
            self.complaint.clone_from(&cause);
        }
        (self.failure, self.retry_at) = (Some(cause), Instant::now() + REVIEW_PERIOD);
    }

    /// Ends the recording, and hands its claim on to whoever writes its trace.
    pub(crate) fn into_ended(self, settings: &Settings) -> Option<EndedRecording> {
        let held = self.bytes + LOSS_CHUNK_BYTES;
        Some(EndedRecording {
            dir: self.output_dir(settings),
            folder: self.folder?,
            request: DiskRequest::Trace { held, recorded: self.bytes, most: MAX_TRACE_BYTES, began: self.began },
            name: self.name,
            lease: self.lease,
        })
    }
}

pub(crate) struct EndedRecording {
    dir: io::Result<Arc<OutputDir>>,
    pub(super) folder: Arc<Folder>,
    name: String,
    request: DiskRequest,
    lease: Lease,
}

impl EndedRecording {
    /// Returns how many bytes the trace may have.
    pub(super) fn claim_trace(&self, settings: &Settings) -> io::Result<u64> {
        let dir = self.dir.as_ref().map_err(|error| io::Error::other(error.to_string()))?;
        let grant = dir.claim_making_room(&self.name, self.request, &self.lease, settings)?;
        Some(grant.bytes.saturating_sub(self.request.held()))
            .filter(|&bytes| bytes >= MIN_ROOM_BYTES / 4)
            .ok_or_else(no_room)
    }
}

pub(super) fn no_room() -> io::Error {
    io::Error::other(
        "the disk budget is used up by recordings (delete old captures, raise TICKLINE_MAX_DISK, or set TICKLINE_RECLAIM=1)",
    )
}

/// For a shell.
pub fn export_command(folder: &std::path::Path) -> String {
    let path = folder.to_string_lossy();
    if path.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-".contains(letter)) {
        format!("tickline export {path}")
    } else {
        format!("tickline export '{}'", path.replace('\'', r"'\''"))
    }
}
