//! The fast way through a ring.
//!
//! Nearly all of a ring is runs of spans and events that nest in order, on sites that need no thought. A run is read without
//! keeping any of its spans: only those that are still open where it stops are handed on, to be kept as usual.

use super::open_spans::OPEN_SPAN_BYTES;
use crate::record::entry::{self, Entry, Kind, split_payload, take_words};
use crate::record::ring::{BLOCK_BYTES, PREFETCH_BYTES, WORD_BYTES, prefetch};

const MAX_DEPTH: usize = 256;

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

/// What is done with the entries of a run.
pub(super) trait Visitor {
    /// A span begins, or an event happens. Returns `false`, having done nothing, to stop before it.
    fn begin(&mut self, ticks: u64, site: u32, fields: &[u8]) -> bool;

    /// The innermost span ends.
    fn end(&mut self, ticks: u64);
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
    /// For each open span of the run, the head of the entry that will end it.
    ends: [u64; MAX_DEPTH],
}

impl Default for RunReader {
    fn default() -> Self {
        Self { ends: [0; MAX_DEPTH] }
    }
}

impl RunReader {
    /// Reads as far as it can. The spans that it leaves open are sure to fit `room`. Always inlined, so that the visitor's
    /// state stays in registers.
    #[inline(always)]
    pub(super) fn read(&mut self, unread: Unread<'_>, sites: &PlainSites, room: usize, visitor: &mut impl Visitor) -> Run {
        let ends = &mut self.ends[..(room.saturating_sub(2 * BLOCK_BYTES) / OPEN_SPAN_BYTES).min(MAX_DEPTH)];
        let (mut rest, mut depth, mut events) = (unread.bytes, 0_usize, 0);
        while let Some(([head, ticks], after)) = take_words(rest)
            && ticks <= unread.until
        {
            if ends.get(depth.wrapping_sub(1)) == Some(&head) {
                visitor.end(ticks);
                (rest, depth) = (after, depth - 1);
                continue;
            }
            prefetch(rest.as_ptr().wrapping_add(PREFETCH_BYTES), false);
            let (is_span, site) = (head as u8 == Kind::Begin as u8, (head >> 32) as u32);
            if !(is_span || head as u8 == Kind::Moment as u8) || !sites.contains(site) {
                break;
            }
            let (Some(end), Some((fields, after))) = (ends.get_mut(depth), split_payload(head, after)) else { break };
            if !visitor.begin(ticks, site, fields) {
                break;
            }
            *end = entry::end_head(unread.position + ((unread.bytes.len() - rest.len()) / WORD_BYTES) as u64);
            (rest, depth, events) = (after, depth + usize::from(is_span), events + 1);
        }
        Run { bytes: unread.bytes.len() - rest.len(), events, depth }
    }

    /// The begins of the spans that the last run left open, outermost first.
    pub(super) fn open<'a>(&self, run: &Run, unread: Unread<'a>) -> impl Iterator<Item = Entry<'a>> {
        self.ends[..run.depth].iter().filter_map(move |&end| {
            let position = end >> 8;
            let offset = (position - unread.position) as usize * WORD_BYTES;
            Entry::parse(&unread.bytes[offset..], position).map(|(begin, _)| begin)
        })
    }
}
