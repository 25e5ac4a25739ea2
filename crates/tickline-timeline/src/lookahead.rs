//! Reads a capture's records ahead of the walk, or before it. It passes over damage, which the walk reports.

use std::fs::File;
use std::path::PathBuf;

use tickline_format::{Chunk, Segment};

pub(crate) struct Lookahead {
    unread: std::vec::IntoIter<PathBuf>,
    segment: Option<Segment<File>>,
}

impl Lookahead {
    pub(crate) fn new(segments: &[PathBuf]) -> Self {
        Self { unread: Vec::from(segments).into_iter(), segment: None }
    }

    /// Hands `read` the next chunk, and whether that is the first of its segment. Returns `None` at the end.
    pub(crate) fn next<T>(&mut self, read: impl FnOnce(Chunk<'_>, bool) -> T) -> Option<T> {
        let mut is_first = false;
        loop {
            if let Some(Ok(Some(chunk))) = self.segment.as_mut().map(Segment::next_chunk) {
                return Some(read(chunk, is_first));
            }
            let file = File::open(self.unread.next()?).ok();
            // The last buffer goes before the next is made.
            self.segment = None;
            self.segment = file.and_then(|file| Some(Segment::open(file).ok()?.0));
            is_first = true;
        }
    }
}
