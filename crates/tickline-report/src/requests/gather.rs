//! Gathers each request's output, and holds what a process saw of it until no other process can add to that.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;
use tickline_format::RequestKey;
use tickline_timeline::{Process, Served, Slice, Timeline, Tokens, entry};

use super::join::{HANDOVER_NS, Joined};
use super::output::Output;
use super::row::RequestRow;
use super::states::{State, States};

/// Two processes that record the same moment, as ranks do, may be this far apart beyond the error of their clocks.
const SLACK_NS: u64 = 2_000_000;
/// An event may come this long after the walk has passed its time.
const LATENESS_NS: u64 = 200_000_000;
/// How many of the latest requests with its id a view is compared with.
const MAX_CANDIDATES: usize = 64;

/// What the processes have said of one text id.
#[derive(Default)]
struct Sightings {
    /// The processes in which it is in flight, each with a time before it began there.
    open: Vec<(usize, u64)>,
    /// The views that have ended, in the order that they began. They wait for those that began earlier.
    views: VecDeque<RequestRow>,
    requests: Vec<Joined>,
}

impl Sightings {
    /// Every view that begins before `known_until` has begun by now.
    fn settle(&mut self, known_until: u64, timeline: Option<&Timeline>, give: &mut impl FnMut(RequestRow)) {
        let horizon = self.open.iter().map(|&(_, since)| since).fold(known_until, u64::min);
        while let Some(view) = self.views.pop_front_if(|view| view.time.start < horizon) {
            let found = self.requests.iter_mut().rev().take(MAX_CANDIDATES).find_map(|request| {
                let clock_error =
                    timeline.and_then(|it| it.error_between(request.first_process(), view.process)).unwrap_or(0);
                Some((request.role_of(&view, SLACK_NS + clock_error)?, request))
            });
            match found {
                Some((role, request)) => request.add(view, role),
                None => self.requests.push(Joined::new(view)),
            }
        }
        // They began in this order, so the first that may go on keeps the others for a while.
        let over = self.requests.iter().take_while(|request| request.row.time.end + HANDOVER_NS < horizon).count();
        for request in self.requests.drain(..over) {
            give(request.row);
        }
    }
}

/// Takes what a walk says of requests, and gives each [`RequestRow`] to a function once it is complete.
pub struct Requests<'a> {
    /// `None` for captures that are followed as they grow.
    timeline: Option<&'a Timeline>,
    keeps_chunks: bool,
    /// By process and slot.
    outputs: Vec<Vec<Output>>,
    /// By process and request.
    states: HashMap<(usize, RequestKey), States>,
    sightings: HashMap<RequestKey, Sightings>,
    /// When each view ended.
    ends: VecDeque<(u64, RequestKey)>,
    known_until: u64,
    /// How many rows were duplicates, and the id of the first.
    duplicates: Option<(u64, String)>,
}

impl<'a> Requests<'a> {
    /// For a walk of all of `timeline`.
    pub fn new(timeline: &'a Timeline) -> Self {
        Self::keeping_chunks(Some(timeline), false)
    }

    pub(crate) fn keeping_chunks(timeline: Option<&'a Timeline>, keeps_chunks: bool) -> Self {
        Self {
            timeline,
            keeps_chunks,
            outputs: Vec::new(),
            states: HashMap::default(),
            sightings: HashMap::default(),
            ends: VecDeque::new(),
            known_until: 0,
            duplicates: None,
        }
    }

    fn may_be_shared(&self, key: RequestKey) -> bool {
        key.is_text() && self.timeline.is_none_or(|timeline| timeline.process_count() > 1)
    }

    /// For [`Sink::request_began`](tickline_timeline::Sink::request_began).
    pub fn begin(&mut self, process: &Process, key: RequestKey) {
        if self.may_be_shared(key) {
            self.sightings.entry(key).or_default().open.push((process.index, self.known_until));
        }
    }

    /// For [`Sink::tokens`](tickline_timeline::Sink::tokens).
    #[inline(always)]
    pub fn add_tokens(&mut self, tokens: &Tokens<'_>) {
        let output = entry(entry(&mut self.outputs, tokens.process.index), tokens.slot);
        output.add(tokens.at, tokens.count, self.keeps_chunks);
    }

    /// Keeps the slice for its request's row, if it is a state.
    pub(super) fn add_state(&mut self, slice: &Slice<'_>) {
        if let Some(key) = slice.as_state() {
            let state = State { name: slice.name().into(), time: slice.time };
            self.states.entry((slice.process.index, key)).or_default().add(state);
        }
    }

    /// For [`Sink::request`](tickline_timeline::Sink::request).
    pub fn end(&mut self, served: &Served<'_>, mut give: impl FnMut(RequestRow)) {
        let output = self.outputs.get_mut(served.process.index).and_then(|outputs| outputs.get_mut(served.slot));
        let states = self.states.remove(&(served.process.index, served.key)).unwrap_or_default();
        let view = RequestRow::new(served, output.map(std::mem::take).unwrap_or_default(), states);
        if !self.may_be_shared(view.key) {
            count_duplicate(&mut self.duplicates, &view);
            give(view);
            return;
        }
        self.ends.push_back((view.time.end, view.key));
        let Sightings { open, views, .. } = self.sightings.entry(view.key).or_default();
        if let Some(place) = open.iter().position(|&(process, _)| process == view.process) {
            open.swap_remove(place);
        }
        if views.is_empty() {
            // Most ids have one view, and it would make room for four.
            views.reserve_exact(1);
        }
        // Of two that begin together, the longer contains the other.
        let order = |view: &RequestRow| (view.time.start, std::cmp::Reverse(view.time.end));
        views.insert(views.partition_point(|other| order(other) <= order(&view)), view);
    }

    pub(super) fn forget_process(&mut self, process: &Process) {
        *entry(&mut self.outputs, process.index) = Vec::new();
    }

    /// For [`Sink::checkpoint`](tickline_timeline::Sink::checkpoint). After the last, every row has been given.
    pub fn settle(&mut self, now: u64, mut give: impl FnMut(RequestRow)) {
        self.known_until = now.saturating_sub(LATENESS_NS);
        let mut count_and_give = |row| {
            count_duplicate(&mut self.duplicates, &row);
            give(row);
        };
        while let Some((_, key)) = self.ends.pop_front_if(|&mut (end, _)| end + HANDOVER_NS < self.known_until) {
            if let Entry::Occupied(mut entry) = self.sightings.entry(key) {
                let sightings = entry.get_mut();
                sightings.settle(self.known_until, self.timeline, &mut count_and_give);
                if sightings.open.is_empty() && sightings.views.is_empty() && sightings.requests.is_empty() {
                    entry.remove();
                }
            }
        }
    }

    /// What the user should know of the rows so far.
    pub fn warning(&self) -> Option<String> {
        let (count, id) = self.duplicates.as_ref()?;
        Some(format!(
            "{count} requests are left out of the latencies, because each had the same id as another that was in flight in its \
             process (the first was {id:?}); give every request an id of its own, and record its end"
        ))
    }
}

fn count_duplicate(duplicates: &mut Option<(u64, String)>, row: &RequestRow) {
    if row.is_duplicate {
        duplicates.get_or_insert_with(|| (0, row.id.clone())).0 += 1;
    }
}
