//! Decides where each slice is drawn.
//!
//! Viewers drop or misplace slices that overlap on one track without nesting, and those whose edges tie. So what cannot
//! nest goes to a lane, and each edge is put at least a nanosecond after the last one on its track.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use foldhash::HashMap;

use crate::limits::{block_bytes, map_entry_bytes};
use crate::{Interval, table};

/// Above every thread id of Linux.
const FIRST_LANE_TID: u32 = 10_000_000;

/// Viewers sort tracks by id, so each family takes its ids from a range of its own.
const TIDS_IN_RANGE: u32 = 10_000;
/// Together they keep ids below 2^31.
const RANGES: u32 = 20_000;
const MAX_COPIES: u32 = 10;
/// The last ranges are for the lanes of stacks, with room for every thread id of Linux.
const STACK_RANGES: u32 = 500;

/// The first lanes of a family are filled from the top, which reads best. Further ones are found by their last edge.
const TOP_LANES: usize = 32;

/// Perfetto draws no slice deeper than 511.
pub(crate) const MAX_DEPTH: usize = 500;

/// The most that a slice is moved to keep it on its track.
const MAX_NUDGE_NS: u64 = 1000;

/// A track's place in the table, and 32 bytes of a sink's table.
const SLOT_BYTES: usize = table::item_bytes::<Track>() + table::item_bytes::<[u8; 32]>() + table::item_bytes::<usize>();
/// A lane's entry in `Lanes::idle`, whose nodes may be half empty.
const IDLE_BYTES: usize = 40;
/// A family's entries in the maps, and its top lanes.
const FAMILY_BYTES: usize = map_entry_bytes::<Family, Lanes>() + 256 + TOP_LANES * size_of::<usize>();
/// A thread's entries here, and what the process keeps of it.
const THREAD_BYTES: usize = 1024;

/// A row of the picture: a thread, or a lane for what belongs to none.
#[derive(Debug, Default)]
pub struct Track {
    /// The thread's real id, or a made-up one for a lane.
    pub tid: u32,
    /// Never empty.
    pub name: String,
    /// A small number that no other live track of the process has, for caches.
    pub index: usize,
    /// Tells this track from earlier ones that had its index.
    pub serial: u64,
    last_edge: u64,
    /// The open spans, outermost first.
    stack: Vec<u32>,
    /// Set for a lane that goes to its family's `idle`.
    family: Option<Family>,
    /// A thread that is attached again before its first ring is read out has two.
    owners: u32,
}

impl Track {
    /// One that comes from no recording.
    pub fn new(tid: u32, name: String, index: usize, serial: u64) -> Self {
        Self { tid, name, index, serial, ..Self::default() }
    }

    fn heap_bytes(&self) -> usize {
        let entries = if self.tid < FIRST_LANE_TID { THREAD_BYTES } else { IDLE_BYTES };
        entries + block_bytes(self.name.capacity()) + self.stack_bytes()
    }

    /// A thread's own stack of spans grows with this one, and has larger items.
    fn stack_bytes(&self) -> usize {
        let bytes = block_bytes(self.stack.capacity() * size_of::<u32>());
        if self.tid < FIRST_LANE_TID { 3 * bytes } else { bytes }
    }
}

/// Lanes are reused within a family, and named after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    /// Futures and detached spans, by a hash of the name of the outermost.
    Named(u64),
    /// Spans that ended before one that began inside them, that lie too deep, or that came after their place was taken.
    Overflow,
    Requests,
    /// What Tickline has to say, such as losses.
    Notes,
}

#[derive(Default)]
struct Lanes {
    count: u32,
    top: Vec<usize>,
    /// The last edge and the index of each other lane with nothing open.
    idle: BTreeSet<(u64, usize)>,
}

/// Where an open span is drawn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) track: usize,
    pub(crate) start: u64,
}

/// Where an ended slice is drawn.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Drawn {
    pub(crate) track: usize,
    pub(crate) time: Interval,
    pub(crate) depth: usize,
}

/// Gives lanes their tids. A lane with the same family and number has the same tid in each capture that shares this.
#[derive(Clone)]
pub(crate) struct LaneIds {
    first_tid: u32,
    /// By family, and by how many ranges the family had filled before.
    ranges: Rc<RefCell<HashMap<(Family, u32), u32>>>,
}

impl LaneIds {
    /// The copies of the library in a process share its threads, and each has lanes of its own.
    pub(crate) fn new(copy: u32) -> Self {
        Self { first_tid: FIRST_LANE_TID + copy % MAX_COPIES * RANGES * TIDS_IN_RANGE, ranges: Rc::default() }
    }

    /// For a lane that so many of its family come before.
    fn tid(&self, family: Family, earlier: u32) -> u32 {
        let range = match (family, earlier / TIDS_IN_RANGE) {
            (Family::Notes, 0) => 0,
            (Family::Requests, 0) => 1,
            key => {
                let mut ranges = self.ranges.borrow_mut();
                let next = 2 + ranges.len() as u32 % (RANGES - STACK_RANGES - 2);
                *ranges.entry(key).or_insert(next)
            }
        };
        self.first_tid + range * TIDS_IN_RANGE + earlier % TIDS_IN_RANGE + 1
    }
}

pub(crate) struct Tracks {
    all: Vec<Track>,
    unused: Vec<usize>,
    /// Of threads that have ended, oldest first.
    retired: VecDeque<usize>,
    most_retired: usize,
    threads: HashMap<u32, usize>,
    families: HashMap<Family, Lanes>,
    created: u64,
    lane_ids: LaneIds,
    /// Up to here, an earlier capture of the process may have drawn on any track.
    taken_until: u64,
    /// What the tracks hold outside `all`.
    heap_bytes: usize,
}

impl Tracks {
    /// `stopped` is when an earlier capture of the process ended, if there is one.
    pub(crate) fn new(lane_ids: LaneIds, stopped: Option<u64>, most_retired: usize) -> Self {
        Self {
            all: Vec::new(),
            unused: Vec::new(),
            retired: VecDeque::new(),
            most_retired,
            threads: HashMap::default(),
            families: HashMap::default(),
            created: 0,
            lane_ids,
            // What that left open ends a nanosecond later at each depth.
            taken_until: stopped.map_or(0, |stopped| stopped + MAX_DEPTH as u64 + 1),
            heap_bytes: 0,
        }
    }

    /// The memory that the tracks take, here and in a sink.
    pub(crate) fn bytes(&self) -> usize {
        self.all.len() * SLOT_BYTES + self.families.len() * FAMILY_BYTES + self.heap_bytes
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<&Track> {
        self.all.get(index)
    }

    pub(crate) fn add_thread(&mut self, tid: u32, name: &str) -> usize {
        let tid = if (1..FIRST_LANE_TID).contains(&tid) { tid } else { tid % (FIRST_LANE_TID - 1) + 1 };
        self.share(tid, name)
    }

    /// For the sampled stacks of a thread. It is given up as a thread's track is.
    pub(crate) fn add_stack_lane(&mut self, tid: u32, name: &str) -> usize {
        // Those of the first copy of the library come right after the threads, before any other lane.
        let (room, first_lane) = (STACK_RANGES * TIDS_IN_RANGE, self.lane_ids.first_tid);
        let end = if first_lane == FIRST_LANE_TID { first_lane } else { first_lane + RANGES * TIDS_IN_RANGE };
        self.share(end - room + tid % room, name)
    }

    pub(crate) fn last_edge(&self, track: usize) -> u64 {
        self.all[track].last_edge
    }

    fn share(&mut self, tid: u32, name: &str) -> usize {
        let index = self
            .threads
            .get(&tid)
            .copied()
            .unwrap_or_else(|| self.create(tid, if name.is_empty() { "thread" } else { name }.to_owned(), None));
        self.threads.insert(tid, index);
        self.all[index].owners += 1;
        index
    }

    /// Its track is kept for a while, since a span of `tracing` is drawn when it is left and given only when it is closed.
    pub(crate) fn remove_thread(&mut self, index: usize) {
        self.all[index].owners -= 1;
        self.retired.push_back(index);
        if self.retired.len() > self.most_retired
            && let Some(index) = self.retired.pop_front()
            && let track @ Track { owners: 0, .. } = &self.all[index]
            && track.stack.is_empty()
            && self.threads.get(&track.tid) == Some(&index)
        {
            self.threads.remove(&track.tid);
            self.remove(index);
        }
    }

    /// Gives up the family's lanes that have nothing open, other than the top ones, so that others can have their memory.
    pub(crate) fn remove_idle_lanes(&mut self, family: Family) {
        let Some(lanes) = self.families.get_mut(&family) else { return };
        for (_, index) in std::mem::take(&mut lanes.idle) {
            self.remove(index);
        }
    }

    fn remove(&mut self, index: usize) {
        self.heap_bytes -= std::mem::take(&mut self.all[index]).heap_bytes();
        table::push(&mut self.unused, index);
    }

    fn create(&mut self, tid: u32, mut name: String, family: Option<Family>) -> usize {
        self.created += 1;
        let index = self.unused.pop().unwrap_or(self.all.len());
        name.shrink_to_fit();
        let track = Track { family, last_edge: self.taken_until, ..Track::new(tid, name, index, self.created) };
        self.heap_bytes += track.heap_bytes();
        *table::entry(&mut self.all, index) = track;
        index
    }

    /// A lane with nothing on it from `start` on.
    fn take_lane(&mut self, family: Family, name: &str, start: u64) -> usize {
        self.idle_lane(family, start).unwrap_or_else(|| self.new_lane(family, name))
    }

    pub(crate) fn idle_lane(&mut self, family: Family, start: u64) -> Option<usize> {
        let lanes = self.families.get_mut(&family)?;
        let is_free = |&lane: &usize| self.all[lane].stack.is_empty() && self.all[lane].last_edge <= start;
        if let Some(lane) = lanes.top.iter().copied().find(is_free) {
            return Some(lane);
        }
        // The one that was used last fits best, and leaves older ones for slices that began earlier.
        let lane = *lanes.idle.range(..=(start, usize::MAX)).next_back()?;
        lanes.idle.remove(&lane);
        Some(lane.1)
    }

    pub(crate) fn new_lane(&mut self, family: Family, name: &str) -> usize {
        let lanes = self.families.entry(family).or_default();
        let tid = self.lane_ids.tid(family, lanes.count);
        lanes.count += 1;
        let name = format!("{name} #{}", lanes.count);
        if lanes.top.len() >= TOP_LANES {
            return self.create(tid, name, Some(family));
        }
        let lane = self.create(tid, name, None);
        self.families.entry(family).or_default().top.push(lane);
        lane
    }

    #[inline]
    fn edge(&mut self, track: usize, at: u64) -> u64 {
        let track = &mut self.all[track];
        track.last_edge = at.max(track.last_edge + 1);
        track.last_edge
    }

    #[inline(always)]
    fn rest_if_empty(&mut self, track: usize) {
        if let Track { family: Some(family), stack, last_edge, .. } = &self.all[track]
            && stack.is_empty()
        {
            self.families.entry(*family).or_default().idle.insert((*last_edge, track));
        }
    }

    /// Opens `span` inside what is open on `track`.
    #[inline(always)]
    pub(crate) fn open(&mut self, mut track: usize, span: usize, at: u64) -> Place {
        if self.all[track].stack.len() >= MAX_DEPTH || self.all[track].last_edge > at + MAX_NUDGE_NS {
            track = self.overflow_lane(at);
        }
        if self.all[track].stack.len() == self.all[track].stack.capacity() {
            self.grow_stack(track);
        }
        self.all[track].stack.push(span as u32);
        Place { track, start: self.edge(track, at) }
    }

    #[cold]
    fn grow_stack(&mut self, track: usize) {
        let track = &mut self.all[track];
        self.heap_bytes -= track.stack_bytes();
        track.stack.reserve(1);
        self.heap_bytes += track.stack_bytes();
    }

    #[cold]
    fn overflow_lane(&mut self, at: u64) -> usize {
        self.take_lane(Family::Overflow, "overlapping", at)
    }

    pub(crate) fn open_on_lane(&mut self, family: Family, name: &str, span: usize, at: u64) -> Place {
        let lane = self.take_lane(family, name, at);
        self.open(lane, span, at)
    }

    /// Whether a span that begins `at` can go right under `parent`.
    pub(crate) fn fits_under(&self, parent: usize, place: Place, at: u64) -> bool {
        let track = &self.all[place.track];
        track.stack.last() == Some(&(parent as u32)) && track.last_edge <= at + MAX_NUDGE_NS
    }

    /// Takes an open span off its track undrawn.
    pub(crate) fn withdraw(&mut self, span: usize, place: Place) {
        let stack = &mut self.all[place.track].stack;
        if let Some(position) = stack.iter().rposition(|&open| open == span as u32) {
            stack.remove(position);
        }
        self.rest_if_empty(place.track);
    }

    #[inline(always)]
    pub(crate) fn close(&mut self, span: usize, place: Place, time: Interval) -> Drawn {
        if self.all[place.track].stack.pop_if(|innermost| *innermost == span as u32).is_none() {
            self.withdraw(span, place);
            return self.whole(Family::Overflow, "overlapping", time);
        }
        let end = self.edge(place.track, time.end);
        self.rest_if_empty(place.track);
        Drawn {
            track: place.track,
            time: Interval { start: place.start, end },
            depth: self.all[place.track].stack.len(),
        }
    }

    /// Places a slice whose end is known already.
    #[inline(never)]
    pub(crate) fn whole(&mut self, family: Family, name: &str, time: Interval) -> Drawn {
        let lane = self.take_lane(family, name, time.start);
        let drawn = Interval { start: self.edge(lane, time.start), end: self.edge(lane, time.end) };
        self.rest_if_empty(lane);
        Drawn { track: lane, time: drawn, depth: 0 }
    }

    /// Places an event on a track that is a thread's, or has something open.
    pub(crate) fn moment(&mut self, track: usize, at: u64) -> Drawn {
        let is_late = self.all[track].last_edge > at + MAX_NUDGE_NS;
        let track = if is_late { self.overflow_lane(at) } else { track };
        let at = self.edge(track, at);
        self.rest_if_empty(track);
        Drawn { track, time: Interval::moment(at), depth: self.all[track].stack.len() }
    }
}
