//! The fast way through a ring.
//!
//! Nearly all of a ring is runs of spans and events that nest in order, on sites that need no thought. A run is read without
//! keeping any of its spans: only those that are still open where it stops are handed on, to be kept as usual.

use tickline_format::Encoder;

use super::open_spans::OPEN_SPAN_BYTES;
use crate::record::entry::{self, Entry, HEAD_BYTES, Kind, padded, payload_bytes, take_words};
use crate::record::ring::{BLOCK_BYTES, WORD_BYTES, prefetch};

/// The entries were last in another core's cache.
const READ_AHEAD_BYTES: usize = 3072;
const MAX_DEPTH: usize = u8::MAX as usize;

/// The sites whose entries a run may take. A site is added once one of its entries has gone the usual way.
#[derive(Default)]
pub(super) struct PlainSites {
    is_plain: Vec<bool>,
    /// As in `Limits`.
    limits_version: u64,
}

impl PlainSites {
    pub(super) fn add(&mut self, site: u32) {
        *tickline_timeline::entry(&mut self.is_plain, site as usize) = true;
    }

    pub(super) fn clear(&mut self) {
        self.is_plain.clear();
    }

    pub(super) fn follow_limits(&mut self, version: u64) {
        if std::mem::replace(&mut self.limits_version, version) != version {
            self.clear();
        }
    }

    #[inline]
    pub(super) fn contains(&self, site: u32) -> bool {
        self.is_plain.get(site as usize) == Some(&true)
    }
}

/// Unread entries of one block of a ring.
#[derive(Clone, Copy)]
pub(super) struct Unread<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) position: u64,
    /// Entries after these ticks belong to a later round.
    pub(super) until: u64,
}

pub(super) struct Run {
    pub(super) bytes: usize,
    /// Spans and events.
    pub(super) events: u64,
    /// How many spans are still open.
    depth: usize,
}

pub(super) struct RunReader {
    /// For each open span of the run, the head of the entry that will end it. They follow one that no entry has.
    ends: [u64; MAX_DEPTH + 1],
}

impl Default for RunReader {
    fn default() -> Self {
        Self { ends: [u64::MAX; MAX_DEPTH + 1] }
    }
}

impl RunReader {
    /// Finds how far the run goes. The spans that it leaves open are sure to fit `room`.
    #[inline(never)]
    pub(super) fn read(&mut self, unread: Unread<'_>, sites: &PlainSites, room: usize) -> Run {
        let max_depth = (room.saturating_sub(2 * BLOCK_BYTES) / OPEN_SPAN_BYTES).min(MAX_DEPTH) as u8;
        let (mut at, mut depth, mut events, mut next_end) = (0, 0_u8, 0, self.ends[0]);
        while let Some(([head, ticks], after)) = unread.bytes.get(at..).and_then(take_words)
            && ticks <= unread.until
        {
            if head == next_end {
                (at, depth) = (at + HEAD_BYTES, depth - 1);
                next_end = self.ends[usize::from(depth)];
                continue;
            }
            prefetch(after.as_ptr().wrapping_add(READ_AHEAD_BYTES), false);
            let (is_span, site, length) = (head as u8 == Kind::Begin as u8, (head >> 32) as u32, payload_bytes(head));
            let is_plain = (is_span || head as u8 == Kind::Moment as u8) && sites.contains(site);
            if !is_plain || depth >= max_depth || padded(length) > after.len() {
                break;
            }
            if is_span {
                (depth, next_end) = (depth + 1, entry::end_head(unread.position + (at / WORD_BYTES) as u64));
                self.ends[usize::from(depth)] = next_end;
            }
            (at, events) = (at + HEAD_BYTES + padded(length), events + 1);
        }
        Run { bytes: at, events, depth: depth.into() }
    }

    /// The begins of the spans that the last run left open, outermost first.
    pub(super) fn open<'a>(&self, run: &Run, unread: Unread<'a>) -> impl Iterator<Item = Entry<'a>> {
        self.ends[1..=run.depth].iter().filter_map(move |&end| {
            let position = end >> 8;
            let offset = (position - unread.position) as usize * WORD_BYTES;
            Entry::parse(&unread.bytes[offset..], position).map(|(begin, _)| begin)
        })
    }
}

/// Writes the entries of a run as records.
#[inline(never)]
pub(super) fn encode(mut run: &[u8], encoder: &mut Encoder) {
    encoder.spans(|writer| {
        while let Some(([head, ticks], after)) = take_words(run) {
            run = after;
            if head as u8 == Kind::End as u8 {
                writer.end(ticks);
            } else if payload_bytes(head) == 0 {
                // On a branch of its own, the next entry can be fetched before this one's length is known.
                writer.begin(ticks, (head >> 32) as u32, &[], 0);
            } else {
                writer.begin(ticks, (head >> 32) as u32, after, payload_bytes(head));
                run = &after[padded(payload_bytes(head))..];
            }
        }
    });
}
