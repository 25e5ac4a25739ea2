//! Decides where each slice is drawn.
//!
//! Viewers drop or misplace slices that overlap on one track without nesting, and those whose edges tie. So what cannot
//! nest goes to a lane, and each edge is put at least a nanosecond after the last one on its track.

use std::collections::{BTreeSet, VecDeque};

use foldhash::HashMap;

use crate::Interval;

/// Above every thread id of Linux.
const FIRST_LANE_TID: u32 = 10_000_000;

/// Viewers sort tracks by id, so each family takes its ids from a range of its own.
const TIDS_IN_RANGE: u32 = 10_000;
/// Together they keep ids below 2^31.
const RANGES: u32 = 20_000;
const MAX_COPIES: u32 = 10;

/// The first lanes of a family are filled from the top, which reads best. Further ones are found by their last edge.
const TOP_LANES: usize = 32;

/// Perfetto draws no slice deeper than 511.
pub(crate) const MAX_DEPTH: usize = 500;

const MAX_RETIRED: usize = 4096;

/// The most that a slice is moved to keep it on its track.
const MAX_NUDGE_NS: u64 = 1000;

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
    stack: Vec<usize>,
    /// Set for a lane that goes to its family's `idle`.
    family: Option<Family>,
    /// A thread that is attached again before its first ring is read out has two.
    owners: u32,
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
    last_tid: u32,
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

#[derive(Default)]
pub(crate) struct Tracks {
    all: Vec<Track>,
    unused: Vec<usize>,
    /// Of threads that have ended, oldest first.
    retired: VecDeque<usize>,
    threads: HashMap<u32, usize>,
    families: HashMap<Family, Lanes>,
    created: u64,
    tid_ranges: u32,
    first_lane_tid: u32,
}

impl Tracks {
    /// The copies of the library in a process share its threads, and each has lanes of its own.
    pub(crate) fn new(copy: u32) -> Self {
        Self { first_lane_tid: FIRST_LANE_TID + copy % MAX_COPIES * RANGES * TIDS_IN_RANGE, ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<&Track> {
        self.all.get(index)
    }

    pub(crate) fn add_thread(&mut self, tid: u32, name: &str) -> usize {
        let tid = if (1..FIRST_LANE_TID).contains(&tid) { tid } else { tid % (FIRST_LANE_TID - 1) + 1 };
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
        if self.retired.len() > MAX_RETIRED
            && let Some(index) = self.retired.pop_front()
            && let track @ Track { owners: 0, .. } = &self.all[index]
            && track.stack.is_empty()
            && self.threads.get(&track.tid) == Some(&index)
        {
            self.threads.remove(&track.tid);
            self.unused.push(index);
        }
    }

    fn create(&mut self, tid: u32, name: String, family: Option<Family>) -> usize {
        self.created += 1;
        let index = self.unused.pop().unwrap_or(self.all.len());
        let track = Track { tid, name, index, serial: self.created, family, ..Track::default() };
        match self.all.get_mut(index) {
            Some(slot) => *slot = track,
            None => self.all.push(track),
        }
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
        if lanes.count.is_multiple_of(TIDS_IN_RANGE) {
            let range = match family {
                Family::Notes if lanes.count == 0 => 0,
                Family::Requests if lanes.count == 0 => 1,
                _ => {
                    self.tid_ranges += 1;
                    2 + (self.tid_ranges - 1) % (RANGES - 2)
                }
            };
            lanes.last_tid = self.first_lane_tid + range * TIDS_IN_RANGE;
        }
        lanes.count += 1;
        lanes.last_tid += 1;
        let (tid, name, is_top) = (lanes.last_tid, format!("{name} #{}", lanes.count), lanes.top.len() < TOP_LANES);
        let lane = self.create(tid, name, (!is_top).then_some(family));
        self.families.entry(family).or_default().top.extend(is_top.then_some(lane));
        lane
    }

    #[inline(always)]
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
        self.all[track].stack.push(span);
        Place { track, start: self.edge(track, at) }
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
        track.stack.last() == Some(&parent) && track.last_edge <= at + MAX_NUDGE_NS
    }

    /// Takes an open span off its track undrawn.
    pub(crate) fn withdraw(&mut self, span: usize, place: Place) {
        let stack = &mut self.all[place.track].stack;
        if let Some(position) = stack.iter().rposition(|&open| open == span) {
            stack.remove(position);
        }
        self.rest_if_empty(place.track);
    }

    #[inline(always)]
    pub(crate) fn close(&mut self, span: usize, place: Place, time: Interval) -> Drawn {
        if self.all[place.track].stack.pop_if(|innermost| *innermost == span).is_none() {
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
        Drawn { track, time: Interval { start: at, end: at }, depth: self.all[track].stack.len() }
    }
}
