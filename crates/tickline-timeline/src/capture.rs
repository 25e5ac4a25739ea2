//! A capture's folder, before its records are read.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tickline_files::{Descriptor, Folder};
use tickline_format::{Header, INCIDENT_FILE, Incident, Reading, Record, Segment, segment_index, segment_name};

use crate::clock::Clock;
use crate::mapping::Mapping;
use crate::{Error, Resolver};

/// The segments of one capture.
#[derive(Clone, Debug)]
pub struct Capture {
    /// Its folder, or the one segment that was asked for.
    pub path: PathBuf,
    /// That of its last readable segment, with the process's last name.
    pub header: Header,
    /// Set if it is an incident, and so a piece of another capture.
    pub incident: Option<Incident>,
    /// It ended in good order.
    pub has_ended: bool,
    /// The size of its segments.
    pub bytes: u64,
    /// Set it to add what debug information says to the native frames of its stacks.
    pub resolver: Option<Resolver>,
    pub(crate) segments: Vec<SegmentFile>,
    /// Its earlier segments are left out on purpose, and are no loss.
    pub(crate) is_excerpt: bool,
    /// The same for its later ones.
    pub(crate) stops_early: bool,
    pub(crate) last: Reading,
    /// Set by its timeline.
    pub(crate) placement: Placement,
}

/// Where a segment is.
#[derive(Clone, Debug)]
pub(crate) struct SegmentFile {
    pub(crate) path: PathBuf,
    /// Set if it is reached through its open folder, and the path is only for messages.
    folder: Option<Arc<Folder>>,
}

impl SegmentFile {
    pub(crate) fn open(&self) -> Result<(Segment<Descriptor>, Header), tickline_format::Error> {
        Segment::open(match (&self.folder, self.path.file_name()) {
            (Some(folder), Some(name)) => folder.open_file(name)?,
            _ => Descriptor::new(File::open(&self.path)?)?,
        })
    }

    /// In Unix nanoseconds. One that began in the middle of a round of the drain has the time of the round's end.
    fn began(&self) -> Option<u64> {
        let (mut segment, header) = self.open().ok()?;
        let since_origin =
            segment.next_whole_chunk()?.head.reading.monotonic_ns.saturating_sub(header.origin.monotonic_ns);
        Some(header.origin.wall_ns.saturating_add(since_origin))
    }

    /// Its header, brought up to date, its last reading, and whether it ends the capture. Damage is passed over here, and reported by the walk.
    fn read_to_end(&self) -> Result<(Header, Reading, bool), tickline_format::Error> {
        let (mut segment, mut header) = self.open()?;
        let (mut last, mut has_ended) = (header.origin, false);
        while let Some(chunk) = segment.next_whole_chunk() {
            last = chunk.head.reading;
            // These come at the start of their chunk.
            let _ = chunk.without_batches().for_each(|_, record| {
                match record {
                    Record::Label(label) => label.clone_into(&mut header.label),
                    Record::HasTransfers => header.has_transfers = true,
                    Record::CaptureEnd => has_ended = true,
                    Record::Loss(_) => {}
                    _ => return None,
                }
                Some(())
            });
        }
        Ok((header, last, has_ended))
    }
}

/// Where a capture lies on its timeline, and beside the other captures of its process.
#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    /// As in `Clock`.
    pub(crate) host: Arc<Mapping>,
    pub(crate) shared: Option<Arc<Mapping>>,
    /// How many of the captures that ran together with it in its process come before it.
    pub(crate) copy: u32,
    /// The index and the segments of each of the others.
    pub(crate) other_copies: Vec<(usize, Vec<SegmentFile>)>,
    /// If its process had recorded and stopped before: for how long it had been stopped.
    pub(crate) pause_ns: Option<u64>,
}

impl Capture {
    /// Opens a capture's folder, or a single segment.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if !path.is_dir() {
            let bytes = path.metadata().map_or(0, |file| file.len());
            return Self::of_segments(path, vec![SegmentFile { path: path.to_owned(), folder: None }], bytes);
        }
        let mut capture = Self::open_in(&Arc::new(Folder::open(path).map_err(Error::io(path))?), false)?;
        path.clone_into(&mut capture.path);
        Ok(capture)
    }

    /// Opens a capture that stays within reach wherever its folder is moved.
    pub fn open_held(folder: &Arc<Folder>) -> Result<Self, Error> {
        Self::open_in(folder, true)
    }

    /// A command may read more captures than it can hold open.
    fn open_in(folder: &Arc<Folder>, is_held: bool) -> Result<Self, Error> {
        let names = folder.names().map_err(Error::io(folder.path()))?;
        let mut names: Vec<_> = names.into_iter().filter_map(|name| Some((segment_index(&name)?, name))).collect();
        names.sort();
        let bytes = names.iter().filter_map(|(_, name)| folder.info(name).ok()).map(|file| file.bytes).sum();
        let file = |(_, name): (u64, String)| SegmentFile {
            path: folder.path().join(name),
            folder: is_held.then(|| Arc::clone(folder)),
        };
        let mut capture = Self::of_segments(folder.path(), names.into_iter().map(file).collect(), bytes)?;
        capture.incident = folder.read(INCIDENT_FILE).ok().and_then(|note| serde_json::from_str(&note).ok());
        capture.is_excerpt = capture.incident.is_some();
        Ok(capture)
    }

    fn of_segments(path: &Path, segments: Vec<SegmentFile>, bytes: u64) -> Result<Self, Error> {
        let mut failure = Error::io(path)(io::Error::other("no recording in this folder"));
        for segment in segments.iter().rev() {
            match segment.read_to_end() {
                Ok((header, last, has_ended)) => {
                    let (path, placement) = (path.to_owned(), Placement::default());
                    return Ok(Self {
                        path,
                        header,
                        incident: None,
                        bytes,
                        resolver: None,
                        segments,
                        has_ended,
                        is_excerpt: false,
                        stops_early: false,
                        last,
                        placement,
                    });
                }
                Err(cause) => failure = Error::Recording { path: segment.path.clone(), cause },
            }
        }
        Err(failure)
    }

    /// Whether a file of this name makes its folder a capture.
    pub fn is_segment(file_name: &std::ffi::OsStr) -> bool {
        file_name.to_str().and_then(segment_index).is_some()
    }

    /// When its last `count` segments began, in Unix nanoseconds. `None` if it has no others.
    pub(crate) fn wall_ns_of_last(&self, count: usize) -> Option<u64> {
        self.segments[1..].iter().rev().skip(count - 1).find_map(SegmentFile::began)
    }

    /// How many of its segments began before a time in Unix nanoseconds.
    fn begun_before(&self, wall_ns: u64) -> usize {
        self.segments.partition_point(|segment| segment.began().is_none_or(|began| began < wall_ns))
    }

    /// Whether it ran during any part of a time in Unix nanoseconds.
    pub fn touches(&self, wall_ns: &Range<u64>) -> bool {
        self.wall_ns().end >= wall_ns.start && self.wall_ns().start <= wall_ns.end
    }

    /// The segments that reach past a time in Unix nanoseconds, if any do.
    pub(crate) fn since(&self, wall_ns: u64) -> Option<Self> {
        let first = self.begun_before(wall_ns);
        let is_at_edge = self.segments.get(first).and_then(SegmentFile::began) == Some(wall_ns);
        let first = if is_at_edge { first } else { first.saturating_sub(1) };
        let is_excerpt = self.is_excerpt || first > 0;
        (self.wall_ns().end >= wall_ns).then(|| Self {
            segments: self.segments[first..].to_vec(),
            is_excerpt,
            ..self.clone()
        })
    }

    /// Keeps the segments that hold a time in Unix nanoseconds, and so many more on each side.
    pub fn narrow(&mut self, wall_ns: Range<u64>, beside: usize) {
        let end = (self.begun_before(wall_ns.end) + beside).max(1).min(self.segments.len());
        let first = self.begun_before(wall_ns.start).saturating_sub(1 + beside).min(end);
        self.stops_early |= end < self.segments.len();
        self.is_excerpt |= first > 0;
        self.bytes = self.bytes / self.segments.len().max(1) as u64 * (end - first) as u64;
        self.segments = self.segments[first..end].to_vec();
    }

    /// The files of its segments, oldest first.
    pub fn files(&self) -> impl DoubleEndedIterator<Item = &Path> {
        self.segments.iter().map(|segment| &*segment.path)
    }

    /// Keeps only its last segment, and adds those that have been begun since. Returns whether there are any.
    pub(crate) fn take_later_segments(&mut self) -> bool {
        let (Some(last), Ok(entries)) = (self.last_index(), self.path.read_dir()) else { return false };
        let index_of = |entry: std::fs::DirEntry| segment_index(entry.file_name().to_str()?);
        let mut later: Vec<_> = entries.flatten().filter_map(index_of).filter(|&index| index > last).collect();
        later.sort_unstable();
        let file = |index| SegmentFile { path: self.path.join(segment_name(index)), folder: None };
        let mut later: Vec<_> = later.into_iter().map(file).collect();
        // The newest may not have its header yet.
        later.pop_if(|newest| newest.open().is_err());
        if later.is_empty() {
            return false;
        }
        self.segments.drain(..self.segments.len() - 1);
        self.segments.append(&mut later);
        true
    }

    pub(crate) fn last_index(&self) -> Option<u64> {
        segment_index(self.segments.last()?.path.file_name()?.to_str()?)
    }

    pub(crate) fn clock(&self) -> Clock {
        Clock::new(self.header.origin, Arc::clone(&self.placement.host), self.placement.shared.clone())
    }

    /// When it ran, on its timeline.
    pub fn time(&self) -> Range<u64> {
        self.placement.host.at(self.header.origin.monotonic_ns)..self.placement.host.at(self.last.monotonic_ns)
    }

    /// When it ran, in Unix nanoseconds.
    pub fn wall_ns(&self) -> Range<u64> {
        let origin = self.header.origin;
        origin.wall_ns..origin.wall_ns.saturating_add(self.last.monotonic_ns.saturating_sub(origin.monotonic_ns))
    }
}
