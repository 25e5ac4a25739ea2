//! A capture's folder and its segment files.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use tickline_format::{Header, segment_name, segment_start};

use super::random_part;
use super::trace::export_command;
use crate::os;
use crate::settings::Settings;

const SEGMENT_BYTES: u64 = 2 << 20;
const RETRY_PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Store {
    folder: PathBuf,
    /// `None` after a failure.
    file: Option<File>,
    /// The index and the size of each segment on disk, oldest first.
    segments: VecDeque<(u64, u64)>,
    next_index: u64,
    /// The part of the current segment that only repeats earlier ones.
    restated_bytes: u64,
    failed_at: Option<Instant>,
    has_complained: bool,
}

impl Store {
    pub(super) fn new(dir: &Path, header: &Header) -> Self {
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(header.origin.wall_ns);
        let time = humantime::format_rfc3339_seconds(time).to_string().replace(['-', ':'], "");
        let host = header.host.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
        let folder = dir.join(format!("{time}-{host}-{}-{}", header.pid, random_part()));
        let segments = VecDeque::new();
        Self { folder, file: None, segments, next_index: 0, restated_bytes: 0, failed_at: None, has_complained: false }
    }

    pub(super) fn is_failing(&self) -> bool {
        self.file.is_none()
    }

    pub(super) fn has_rolled(&self) -> bool {
        self.segments.front().is_some_and(|&(index, _)| index > 0)
    }

    /// `None` if nothing could be written.
    pub(super) fn into_folder(self) -> Option<PathBuf> {
        (self.next_index > 0).then_some(self.folder)
    }

    pub(super) fn wants_segment(&self, settings: &Settings) -> bool {
        match self.failed_at {
            Some(failed_at) => failed_at.elapsed() >= RETRY_PERIOD,
            // Many open spans make longer segments, so that restating them stays a small part of the work.
            None => self.current_bytes() >= SEGMENT_BYTES.min(settings.max_disk / 16).max(4 * self.restated_bytes),
        }
    }

    pub(super) fn begin_segment(&mut self, header: &mut Header, settings: &Settings) -> bool {
        (header.index, header.follows_gap) = (self.next_index, self.failed_at.is_some());
        self.roll(settings.max_disk - settings.max_disk / 4);
        let start = segment_start(header);
        match self.create(&start) {
            Ok(file) => {
                if self.next_index == 0 {
                    let (folder, command) = (self.folder.display(), export_command(&self.folder));
                    os::log(format_args!("recording to {folder}; if this process is killed, run: {command}"));
                }
                self.segments.push_back((self.next_index, start.len() as u64));
                self.next_index += 1;
                (self.file, self.failed_at) = (Some(file), None);
            }
            Err(error) => self.fail(&error),
        }
        self.file.is_some()
    }

    pub(super) fn mark_restated(&mut self) {
        self.restated_bytes = self.current_bytes();
    }

    /// Returns whether the system has the bytes.
    pub(super) fn append(&mut self, bytes: &[u8]) -> bool {
        if let (Some(file), Some((_, size))) = (&mut self.file, self.segments.back_mut()) {
            *size += bytes.len() as u64;
            if let Err(error) = file.write_all(bytes) {
                self.fail(&error);
            }
        }
        self.file.is_some()
    }

    fn current_bytes(&self) -> u64 {
        self.segments.back().map_or(0, |&(_, size)| size)
    }

    fn create(&self, start: &[u8]) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let path = self.folder.join(segment_name(self.next_index));
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(start).inspect_err(|_| _ = fs::remove_file(&path))?;
        Ok(file)
    }

    /// Deletes the oldest segments until the rest fit.
    fn roll(&mut self, most_bytes: u64) {
        let mut total: u64 = self.segments.iter().map(|&(_, size)| size).sum();
        while let Some((index, size)) = self.segments.pop_front_if(|_| total > most_bytes) {
            let _ = fs::remove_file(self.folder.join(segment_name(index)));
            total -= size;
        }
    }

    fn fail(&mut self, error: &io::Error) {
        (self.file, self.failed_at) = (None, Some(Instant::now()));
        if !std::mem::replace(&mut self.has_complained, true) {
            let folder = self.folder.display();
            os::log(format_args!("cannot write to {folder}: {error}; events are dropped and counted until that works"));
        }
    }
}
