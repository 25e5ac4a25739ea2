//! Perfetto's protobuf. Each slice is a begin and an end, written together; the trace processor sorts them by time.

mod args;
mod proto;

use std::fs::File;
use std::hash::BuildHasher;
use std::io::Read;
use std::path::Path;
use std::sync::Mutex;

use args::Annotations;
use foldhash::HashMap;
use foldhash::quality::FixedState;
use proto::{annotation, event, interned, legacy_event, packet, process, thread, trace, track};
use tickline_format::SiteKind;
use tickline_timeline::{Anchor, Arrow, AtomicFile, Error, Outcome, Process, Sample, Sink, Slice, entry};

use crate::protobuf::Fields;
use crate::shared::lock;

/// Small enough to stay in the cache until the kernel has copied it.
const BUFFER_BYTES: usize = 256 * 1024;

/// A process's further counters are described again with each sample, and not repeated at its end.
const MAX_COUNTERS: usize = 4096;

/// The one key that is interned.
const LOCATION_IID: u64 = 1;

struct Counter {
    uuid: u64,
    at: u64,
    value: f64,
}

/// Each capture is a sequence of packets, with interned names of its own.
#[derive(Default)]
struct Sequence {
    has_begun: bool,
    /// By site: the fields that all its begins share.
    sites: Vec<Option<Vec<u8>>>,
    /// By index: the serial of the track that was described last.
    tracks: Vec<Option<u64>>,
    counters: HashMap<String, Counter>,
}

/// One of the threads that write a file.
pub(crate) struct Writer<'a> {
    file: &'a Mutex<AtomicFile>,
    buffer: Vec<u8>,
    base_ns: u64,
    sequences: Vec<Sequence>,
    spans: u64,
    /// The writers take the ids in turns.
    next_flow: u64,
    seats: u64,
    failure: Option<Error>,
}

/// Tid 0 is the process itself. Captures that share a thread share its track.
#[inline]
fn track_uuid(process: &Process, tid: u32) -> u64 {
    u64::from(process.pid) << 32 | u64::from(tid)
}

#[inline]
fn packet(out: &mut Vec<u8>, process: &Process, content: impl FnOnce(&mut Vec<u8>)) {
    out.message(trace::PACKET, |out| {
        out.number(packet::SEQUENCE_ID, process.index as u64 + 1);
        content(out);
    });
}

#[inline]
fn track_event(out: &mut Vec<u8>, process: &Process, unix_ns: u64, uuid: u64, content: impl FnOnce(&mut Vec<u8>)) {
    packet(out, process, |out| {
        out.wide_number(packet::TIMESTAMP, unix_ns);
        out.number(packet::SEQUENCE_FLAGS, packet::FLAG_NEEDS_STATE);
        out.message(packet::TRACK_EVENT, |out| {
            out.wide_number(event::TRACK_UUID, uuid);
            content(out);
        });
    });
}

fn describe_track(out: &mut Vec<u8>, process: &Process, uuid: u64, content: impl FnOnce(&mut Vec<u8>)) {
    packet(out, process, |out| {
        out.message(packet::TRACK_DESCRIPTOR, |out| {
            out.number(track::UUID, uuid);
            content(out);
        })
    });
}

fn intern(out: &mut Vec<u8>, table: u32, iid: u64, text: &str) {
    out.message(table, |out| {
        out.number(interned::IID, iid);
        out.text(interned::TEXT, text);
    });
}

/// The fields of the first packet of each sequence, after its id.
fn opening(out: &mut Vec<u8>) {
    out.number(packet::SEQUENCE_FLAGS, packet::FLAG_STATE_CLEARED);
    out.message(packet::INTERNED_DATA, |out| intern(out, interned::ANNOTATION_NAMES, LOCATION_IID, "location"));
}

/// Whether Tickline wrote this Perfetto trace.
pub fn is_perfetto_export(path: &Path) -> bool {
    /// The packet's key and length, and the sequence's id.
    const MAX_HEAD_BYTES: usize = 8;
    let mut expected = Vec::new();
    opening(&mut expected);
    let mut start = vec![0; MAX_HEAD_BYTES + expected.len()];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read && start.windows(expected.len()).any(|bytes| bytes == expected)
}

fn shown(name: &str) -> &str {
    if name.is_empty() { "(unnamed)" } else { name }
}

impl Sequence {
    #[inline]
    fn of<'a>(all: &'a mut Vec<Self>, process: &Process, out: &mut Vec<u8>) -> &'a mut Self {
        let sequence = entry(all, process.index);
        if !std::mem::replace(&mut sequence.has_begun, true) {
            Self::begin(process, out);
        }
        sequence
    }

    #[cold]
    fn begin(process: &Process, out: &mut Vec<u8>) {
        packet(out, process, opening);
        describe_track(out, process, track_uuid(process, 0), |out| {
            out.message(track::PROCESS, |out| {
                out.number(process::PID, process.pid.into());
                out.text(process::NAME, &process.name);
            })
        });
    }
}

/// Interns the texts of a slice's site, and returns the fields that refer to them.
#[cold]
fn describe_site(out: &mut Vec<u8>, slice: &Slice<'_>) -> Vec<u8> {
    let (site, iid, mut fields) = (slice.site, slice.site_index as u64 + 1, Vec::new());
    packet(out, slice.process, |out| {
        out.number(packet::SEQUENCE_FLAGS, packet::FLAG_NEEDS_STATE);
        out.message(packet::INTERNED_DATA, |out| {
            let plain = if site.kind == SiteKind::Step { "step" } else { "span" };
            intern(out, interned::CATEGORIES, iid, if site.domain.is_empty() { plain } else { &site.domain });
            fields.number(event::CATEGORY_IIDS, iid);
            if let Some(name) = &site.name {
                intern(out, interned::NAMES, iid, shown(name));
                fields.number(event::NAME_IID, iid);
            }
            if !site.file.is_empty() {
                intern(out, interned::ANNOTATION_STRINGS, iid, &format!("{}:{}", site.file, site.line));
                fields.message(event::DEBUG_ANNOTATIONS, |fields| {
                    fields.number(annotation::NAME_IID, LOCATION_IID);
                    fields.number(annotation::STRING_IID, iid);
                });
            }
        });
    });
    fields
}

/// A lane is a thread too, as in the JSON, because only there can an arrow find a slice by its time.
#[cold]
fn describe_thread(out: &mut Vec<u8>, slice: &Slice<'_>) {
    describe_track(out, slice.process, track_uuid(slice.process, slice.track.tid), |out| {
        out.message(track::THREAD, |out| {
            out.number(thread::PID, slice.process.pid.into());
            out.number(thread::TID, slice.track.tid.into());
            out.text(thread::NAME, &slice.track.name);
        })
    });
}

#[cold]
fn describe_counter(out: &mut Vec<u8>, sample: &Sample<'_>) -> u64 {
    // The lower half is above every tid.
    let uuid = FixedState::default().hash_one((sample.process.pid, sample.name)) >> 1 | 1 << 31;
    describe_track(out, sample.process, uuid, |out| {
        out.number(track::PARENT_UUID, track_uuid(sample.process, 0));
        out.text(track::NAME, shown(sample.name));
        out.message(track::COUNTER, |_| {});
    });
    uuid
}

impl<'a> Writer<'a> {
    pub(crate) fn new(file: &'a Mutex<AtomicFile>, base_ns: u64, seat: usize, seats: usize) -> Self {
        Self {
            file,
            buffer: Vec::new(),
            base_ns,
            sequences: Vec::new(),
            spans: 0,
            next_flow: seat as u64 + 1,
            seats: seats as u64,
            failure: None,
        }
    }

    /// Returns how many of the program's spans and steps it wrote.
    pub(crate) fn finish(mut self) -> Result<u64, Error> {
        self.spill();
        self.failure.map_or(Ok(self.spans), Err)
    }

    #[inline]
    fn spill_if_due(&mut self) {
        if self.buffer.len() >= BUFFER_BYTES {
            self.spill();
        }
    }

    #[inline(never)]
    fn spill(&mut self) {
        if self.failure.is_none() {
            self.failure = lock(self.file).append(&self.buffer).err().map(Error::from);
        }
        self.buffer.clear();
    }

    fn counter(&mut self, process: &Process, Counter { uuid, at, value }: Counter) {
        track_event(&mut self.buffer, process, self.base_ns + at, uuid, |out| {
            out.number(event::TYPE, event::TYPE_COUNTER);
            out.double(event::DOUBLE_COUNTER_VALUE, value);
        });
        self.spill_if_due();
    }

    /// Ties one end of an arrow to a slice that is written already. `flow_ids` would have to be in the slice's own packet;
    /// this older form finds the slice that is open at its time. Ends pair by category, name and id.
    fn flow_end(&mut self, anchor: Anchor, [category, name]: [&str; 2], id: u64, is_start: bool) {
        let process = &Process { index: anchor.process as usize, pid: anchor.pid, run: 0, name: String::new() };
        let uuid = track_uuid(process, anchor.tid);
        track_event(&mut self.buffer, process, self.base_ns + anchor.drawn.start, uuid, |out| {
            out.text(event::CATEGORIES, category);
            out.text(event::NAME, name);
            out.message(event::LEGACY_EVENT, |out| {
                out.number(legacy_event::PHASE, if is_start { b's' } else { b'f' }.into());
                out.number(legacy_event::UNSCOPED_ID, id);
                out.number(legacy_event::BIND_TO_ENCLOSING, 1);
            });
        });
        self.spill_if_due();
    }
}

impl Sink for Writer<'_> {
    #[inline]
    fn slice(&mut self, slice: &Slice<'_>) {
        let (out, process) = (&mut self.buffer, slice.process);
        let sequence = Sequence::of(&mut self.sequences, process, out);
        let site = entry(&mut sequence.sites, slice.site_index).get_or_insert_with(|| describe_site(out, slice));
        if entry(&mut sequence.tracks, slice.track.index).replace(slice.track.serial) != Some(slice.track.serial) {
            describe_thread(out, slice);
        }

        let (uuid, is_moment) = (track_uuid(process, slice.track.tid), slice.outcome == Outcome::Moment);
        track_event(out, process, self.base_ns + slice.drawn.start, uuid, |out| {
            out.number(event::TYPE, if is_moment { event::TYPE_INSTANT } else { event::TYPE_BEGIN });
            out.extend_from_slice(site);
            if slice.site.name.is_none() {
                out.text(event::NAME, shown(slice.name()));
            }
            if slice.has_args() {
                slice.args(&mut Annotations(out));
            }
        });
        if !is_moment {
            track_event(out, process, self.base_ns + slice.drawn.end, uuid, |out| {
                out.number(event::TYPE, event::TYPE_END)
            });
            self.spans += u64::from(!slice.is_derived());
        }
        self.spill_if_due();
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        let Sample { process, name, at, value } = *sample;
        let counters = &mut Sequence::of(&mut self.sequences, process, &mut self.buffer).counters;
        let has_room = counters.len() < MAX_COUNTERS;
        let uuid = match counters.get_mut(name) {
            Some(latest) => {
                if latest.at <= at {
                    latest.at = at;
                    latest.value = value;
                }
                latest.uuid
            }
            None => {
                let uuid = describe_counter(&mut self.buffer, sample);
                if has_room {
                    counters.insert(name.to_owned(), Counter { uuid, at, value });
                }
                uuid
            }
        };
        self.counter(process, Counter { uuid, at, value });
    }

    fn arrow(&mut self, arrow: &Arrow) {
        let id = self.next_flow;
        self.next_flow += self.seats;
        for (end, is_start) in arrow.ends.into_iter().zip([true, false]) {
            self.flow_end(end, arrow.names(), id, is_start);
        }
    }

    /// Each counter is repeated at the end, as in the JSON.
    fn process_ended(&mut self, process: &Process, end: u64) {
        let mut counters: Vec<_> =
            std::mem::take(entry(&mut self.sequences, process.index)).counters.into_values().collect();
        counters.sort_unstable_by_key(|counter| counter.uuid);
        for latest in counters {
            self.counter(process, Counter { at: end.max(latest.at + 1), ..latest });
        }
    }

    fn checkpoint(&mut self, _: u64) -> Result<(), Error> {
        self.failure.take().map_or(Ok(()), Err)
    }
}
