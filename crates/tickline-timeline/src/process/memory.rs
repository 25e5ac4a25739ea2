//! Keeps a walk within a limit of memory. Before each record, requests make way for whatever else needs room.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use tickline_format::Record;

use super::state::{State, Tally};
use crate::Sink;
use crate::limits::{block_bytes, map_entry_bytes};
use crate::tracks::Family;

/// More than a record adds besides its own bytes: a span or a request, and a thread or a lane of a new family.
const RECORD_BYTES: usize = 4096;

/// The text of an event is longer than its fields, and the buffer that takes it may double.
const BYTES_PER_FIELD_BYTE: usize = 4;
/// A member of 9 bytes becomes an id in such a buffer, an arrow that waits, and a key in two lists.
const BYTES_PER_MEMBER_BYTE: usize = 24;

impl State {
    /// Called before each chunk, in which the decoder's tables may move to ones of twice the size.
    pub(crate) fn count_decoder(&mut self, bytes: usize) {
        self.tally.decoder_bytes = 3 * bytes;
    }

    fn bytes(&self, next_task: u32) -> usize {
        let tally = &self.tally;
        let passing = BYTES_PER_FIELD_BYTE * tally.longest_fields + BYTES_PER_MEMBER_BYTE * tally.longest_members;
        let spans = self.open.bytes() + self.tasks.bytes_with(next_task) + self.builder.bytes();
        let set_aside = tally.reserved_bytes + tally.decoder_bytes + tally.launch_bytes + tally.counter_bytes;
        set_aside + passing + spans + self.requests.bytes() + self.batches.bytes() + self.stacks.bytes()
    }

    /// Returns `None` if there is no room for the record, whatever is given up.
    pub(super) fn make_room_for(&mut self, record: &Record<'_>, at: u64, sink: &mut impl Sink) -> Option<()> {
        let Some(limit) = self.limits.bytes else { return Some(()) };
        let (own_bytes, task) = self.expect(record);
        let fits = |state: &Self| state.bytes(task) + own_bytes + RECORD_BYTES <= limit;
        while !fits(self) && !self.requests.is_empty() {
            self.requests.make_room(at, &mut self.builder, sink);
        }
        if !fits(self) {
            self.builder.tracks.remove_idle_lanes(Family::Requests);
            self.batches.forget();
        }
        if !fits(self) {
            self.exceeded_limit = Some(limit);
            return None;
        }
        Some(())
    }

    /// Notes what a record will make necessary from now on. Returns what it takes itself, and its task number or 0.
    fn expect(&mut self, record: &Record<'_>) -> (usize, u32) {
        let (field_bytes, task) = match *record {
            Record::Begin { fields, .. } => (fields.len(), 0),
            Record::Create { task, fields, .. } | Record::BeginPolled { task, fields, .. } => (fields.len(), task),
            Record::Detach { task, .. } | Record::Suspend { task, .. } => (0, task),
            Record::Fields(span, more) => {
                (more.len() + self.find(span).map_or(0, |it| self.open[it].fields().len()), 0)
            }
            Record::RequestField(key, more) => (more.len() + self.requests.field_bytes(key), 0),
            Record::Members(span, more) => {
                let details = self.find(span).and_then(|span| self.open[span].details());
                let bytes = more.len() + details.map_or(0, |it| it.members().len());
                if bytes > self.limits.member_bytes {
                    return (0, 0);
                }
                self.tally.longest_members = self.tally.longest_members.max(bytes);
                return (2 * bytes, 0);
            }
            Record::Site(number, ref site) => return (self.builder.bytes_to_describe(number, site), 0),
            Record::Launch { .. } => {
                self.tally.launch_bytes = self.limits.launch_bytes();
                (0, 0)
            }
            _ => (0, 0),
        };
        self.tally.longest_fields = self.tally.longest_fields.max(field_bytes);
        (2 * field_bytes, task)
    }
}

impl Tally {
    /// Whether a counter's samples may be given. A cut and the writer each keep the last value of every counter.
    pub(super) fn admits_counter(&mut self, name: &str, most_bytes: usize) -> bool {
        let hash = FixedState::default().hash_one(name);
        if self.counters.contains(&hash) {
            return true;
        }
        let kept = block_bytes(name.len()) + map_entry_bytes::<String, (u64, f64)>();
        let bytes = self.counter_bytes + 2 * kept + map_entry_bytes::<u64, ()>();
        if bytes <= most_bytes {
            self.counter_bytes = bytes;
            self.counters.insert(hash);
        }
        bytes <= most_bytes
    }
}
