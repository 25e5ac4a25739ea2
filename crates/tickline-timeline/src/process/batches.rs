//! Compares each batch with the one before it, since most members stay for hundreds of steps.

use foldhash::HashMap;
use tickline_format::{Member, RequestKey};

use crate::limits::{block_bytes, map_entry_bytes};
use crate::slice::BatchChange;

/// A batch of up to this size always lists all its members. Larger lists would be most of a trace.
const MAX_ALWAYS_WHOLE: usize = 64;
/// Of so many larger ones in a row, one lists all, so that no part of a trace is far from a whole list.
const WHOLE_EVERY: u32 = 16;

/// Batches follow each other if they have the same site and the same track. Both are given by their indexes.
pub(super) type Series = (usize, usize);

#[derive(Default)]
struct Last {
    /// In order.
    members: Vec<RequestKey>,
    abridged_in_a_row: u32,
}

impl Last {
    fn bytes(&self) -> usize {
        map_entry_bytes::<Series, Self>() + block_bytes(self.members.capacity() * size_of::<RequestKey>())
    }
}

pub(super) struct Batches {
    last: HashMap<Series, Last>,
    bytes: usize,
    most_bytes: usize,
}

impl Batches {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { last: HashMap::default(), bytes: 0, most_bytes }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// All members of the next batches will count as new.
    pub(super) fn forget(&mut self) {
        *self = Self::new(self.most_bytes);
    }

    /// Returns what has changed, and whether to list that in place of all the members, which needs `may_abridge`.
    pub(super) fn add(&mut self, series: Series, members: &[u8], may_abridge: bool) -> (BatchChange, bool) {
        let mut keys: Vec<_> = Member::list(members).map(|member| member.key).collect();
        keys.sort_unstable();
        keys.dedup();
        let before = self.last.remove(&series);
        self.bytes -= before.as_ref().map_or(0, Last::bytes);
        let before = before.unwrap_or_default();

        let change = BatchChange { joined: without(&keys, &before.members), left: without(&before.members, &keys) };
        let is_abridged = may_abridge
            && keys.len() > MAX_ALWAYS_WHOLE
            && 2 * (change.joined.len() + change.left.len()) < keys.len()
            && before.abridged_in_a_row + 1 < WHOLE_EVERY;
        let last =
            Last { members: keys, abridged_in_a_row: if is_abridged { before.abridged_in_a_row + 1 } else { 0 } };
        if self.bytes + last.bytes() > self.most_bytes {
            self.forget();
        }
        self.bytes += last.bytes();
        self.last.insert(series, last);
        (change, is_abridged)
    }
}

/// Both lists are in order.
fn without(keys: &[RequestKey], others: &[RequestKey]) -> Vec<RequestKey> {
    let mut others = others.iter().peekable();
    let is_missing = |key: &&RequestKey| {
        while others.next_if(|other| other < key).is_some() {}
        others.peek() != Some(key)
    };
    keys.iter().filter(is_missing).copied().collect()
}
