//! Reads a capture's records ahead of the walk, or before it. It passes over members and tokens, and over damage, which the walk reports.

use tickline_files::Descriptor;
use tickline_format::{Chunk, Segment};

use crate::capture::SegmentFile;

pub(crate) struct Lookahead {
    unread: std::vec::IntoIter<SegmentFile>,
    segment: Option<Segment<Descriptor>>,
}

impl Lookahead {
    pub(crate) fn new(segments: &[SegmentFile]) -> Self {
        Self { unread: Vec::from(segments).into_iter(), segment: None }
    }

    /// Hands `read` the next chunk, and whether that is the first of its segment. Returns `None` at the end.
    pub(crate) fn next<T>(&mut self, read: impl FnOnce(Chunk<'_>, bool) -> T) -> Option<T> {
        let mut is_first = false;
        loop {
            if let Some(chunk) = self.segment.as_mut().and_then(Segment::next_whole_chunk) {
                return Some(read(chunk.without_batches(), is_first));
            }
            let file = self.unread.next()?;
            // The last buffer goes before the next is made.
            self.segment = None;
            self.segment = file.open().ok().map(|(segment, _)| segment);
            is_first = true;
        }
    }
}
