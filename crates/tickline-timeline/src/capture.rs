//! A capture's folder, before its records are read.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tickline_format::{Header, Reading, Record, Segment, segment_index};

use crate::Error;
use crate::clock::Clock;
use crate::mapping::Mapping;

/// The segments of one capture.
#[derive(Clone, Debug)]
pub struct Capture {
    /// Its folder, or the one segment that was asked for.
    pub path: PathBuf,
    /// That of its last readable segment, with the process's last name.
    pub header: Header,
    /// The size of its segments.
    pub bytes: u64,
    pub(crate) segments: Vec<PathBuf>,
    pub(crate) last: Reading,
    /// Set by its timeline.
    pub(crate) placement: Placement,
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
    pub(crate) other_copies: Vec<(usize, Vec<PathBuf>)>,
    /// If its process had recorded and stopped before: for how long it had been stopped.
    pub(crate) pause_ns: Option<u64>,
}

impl Capture {
    /// Opens a capture's folder, or a single segment.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let segments = if path.is_dir() { segments_in(path).map_err(Error::io(path))? } else { vec![path.to_owned()] };
        let mut failure = Error::io(path)(std::io::Error::other("no recording in this folder"));
        for segment in segments.iter().rev() {
            match read_to_end(segment) {
                Ok((header, last)) => {
                    let bytes = segments.iter().filter_map(|segment| segment.metadata().ok()).map(|it| it.len()).sum();
                    return Ok(Self {
                        path: path.to_owned(),
                        header,
                        bytes,
                        segments,
                        last,
                        placement: Placement::default(),
                    });
                }
                Err(cause) => failure = Error::Recording { path: segment.clone(), cause },
            }
        }
        Err(failure)
    }

    /// Whether a file of this name makes its folder a capture.
    pub fn is_segment(file_name: &std::ffi::OsStr) -> bool {
        file_name.to_str().and_then(segment_index).is_some()
    }

    /// How many nanoseconds into the capture the segment at this place began. One that began in the middle of a round has
    /// the time of the round's end.
    pub(crate) fn began(&self, place: usize) -> Option<u64> {
        let (mut segment, header) = Segment::open(File::open(self.segments.get(place)?).ok()?).ok()?;
        Some(segment.next_chunk().ok()??.head.reading.monotonic_ns.saturating_sub(header.origin.monotonic_ns))
    }

    /// The place of the segment that was being written so many nanoseconds into the capture.
    pub(crate) fn segment_at(&self, ns: u64) -> usize {
        let places: Vec<usize> = (0..self.segments.len()).collect();
        places.partition_point(|&place| self.began(place).is_none_or(|began| began < ns)).saturating_sub(1)
    }

    pub(crate) fn clock(&self) -> Clock {
        Clock::new(self.header.origin, Arc::clone(&self.placement.host), self.placement.shared.clone())
    }

    /// When it ran, on its timeline.
    pub(crate) fn time(&self) -> Range<u64> {
        self.placement.host.at(self.header.origin.monotonic_ns)..self.placement.host.at(self.last.monotonic_ns)
    }

    /// When it ran, in Unix nanoseconds.
    pub fn wall_ns(&self) -> Range<u64> {
        let origin = self.header.origin;
        origin.wall_ns..origin.wall_ns.saturating_add(self.last.monotonic_ns.saturating_sub(origin.monotonic_ns))
    }
}

fn segments_in(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut segments = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        segments.extend(entry.file_name().to_str().and_then(segment_index).map(|index| (index, entry.path())));
    }
    segments.sort();
    Ok(segments.into_iter().map(|(_, path)| path).collect())
}

/// Damage is passed over here, and reported by the walk.
fn read_to_end(path: &Path) -> Result<(Header, Reading), tickline_format::Error> {
    let (mut segment, mut header) = Segment::open(File::open(path)?)?;
    let mut last = header.origin;
    while let Ok(Some(chunk)) = segment.next_chunk() {
        last = chunk.head.reading;
        // Both come at the start of their chunk.
        let _ = chunk.for_each(|_, record| match record {
            Record::Label(label) => {
                label.clone_into(&mut header.label);
                Some(())
            }
            Record::HasTransfers => {
                header.has_transfers = true;
                Some(())
            }
            _ => None,
        });
    }
    Ok((header, last))
}
