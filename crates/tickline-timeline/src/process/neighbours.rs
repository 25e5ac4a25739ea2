//! What the other copies of the library in a process were doing on each thread, read ahead of this copy's records.
//!
//! Their spans are taken out of the self time of this copy's, and their steps cover this copy's spans.

use std::cell::Cell;
use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;

use foldhash::HashMap;
use tickline_format::{Record, Site, SiteKind, SpanRef, StepRef};

use crate::clock::Clock;
use crate::scout::Scout;

/// How far they are read ahead, to learn whether a step turns out slow. The inside of a step that is longer is kept.
const AHEAD_NS: u64 = 1_000_000_000;
const MAX_EDGES_AHEAD: usize = 200_000;

/// A step of another copy.
pub(super) struct Step {
    pub(super) step: StepRef,
    /// The index of its capture.
    pub(super) process: usize,
    pub(super) is_sampled: bool,
    is_kept: Cell<bool>,
    has_ended: Cell<bool>,
}

impl Step {
    /// Whether its own copy has left its inside out.
    pub(super) fn is_thinned(&self) -> bool {
        !self.is_sampled && self.has_ended.get() && !self.is_kept.get()
    }
}

/// A copy's innermost span on a thread. Its start is 0 for none.
#[derive(Clone, Default)]
struct Innermost {
    start: u64,
    step: Option<Rc<Step>>,
}

/// One other copy on one thread.
#[derive(Default)]
struct Lane {
    /// As far as it has been read, each with whether it is a step.
    stack: Vec<(Innermost, bool)>,
    /// When its innermost span changes, from `Strip::since` on.
    edges: VecDeque<(u64, Innermost)>,
    now: Innermost,
}

/// One thread.
#[derive(Default)]
struct Strip {
    /// By neighbour.
    lanes: Vec<Lane>,
    since: u64,
    /// The start of this copy's innermost span.
    own: Option<u64>,
    /// How long a span of another copy was inside that.
    covered: u64,
}

impl Strip {
    fn advance(&mut self, until: u64) {
        loop {
            let edges = self.lanes.iter().enumerate().filter_map(|(index, lane)| Some((lane.edges.front()?.0, index)));
            let next = edges.min().filter(|&(at, _)| at <= until);
            let at = next.map_or(until, |(at, _)| at).max(self.since);
            if self.own.is_some_and(|own| self.lanes.iter().any(|lane| lane.now.start > own)) {
                self.covered += at - self.since;
            }
            self.since = at;
            let Some(lane) = next.map(|(_, index)| &mut self.lanes[index]) else { return };
            lane.now = lane.edges.pop_front().unwrap_or_default().1;
        }
    }
}

struct Neighbour {
    process: usize,
    scout: Scout,
    /// How far it has been read.
    now: u64,
    sites: HashMap<u32, Site>,
    /// By thread number.
    tids: HashMap<u32, u32>,
}

pub(super) struct Neighbours {
    all: Vec<Neighbour>,
    clock: Clock,
    /// By thread id.
    strips: HashMap<u32, Strip>,
    /// The time of this copy's last round, and of the one that it is reading.
    rounds: [u64; 2],
}

impl Neighbours {
    pub(super) fn new(captures: &[(usize, Vec<PathBuf>)], clock: Clock) -> Self {
        let neighbour = |(process, segments): &(usize, Vec<PathBuf>)| {
            let (sites, tids) = Default::default();
            Neighbour { process: *process, scout: Scout::new(segments), now: 0, sites, tids }
        };
        Self {
            all: captures.iter().map(neighbour).collect(),
            rounds: [clock.now(); 2],
            clock,
            strips: HashMap::default(),
        }
    }

    /// Before a chunk of this copy's that reaches to `now`.
    pub(super) fn read_ahead(&mut self, now: u64) {
        if now > self.rounds[1] {
            self.rounds = [self.rounds[1], now];
        }
        loop {
            self.strips.values_mut().for_each(|strip| strip.advance(self.rounds[0]));
            let edges: usize = self.strips.values().flat_map(|strip| &strip.lanes).map(|lane| lane.edges.len()).sum();
            let until = now + if edges < MAX_EDGES_AHEAD { AHEAD_NS } else { 0 };
            let Some(index) = self.all.iter().position(|neighbour| neighbour.now <= until) else { return };
            self.read_chunk(index);
        }
    }

    fn read_chunk(&mut self, index: usize) {
        let (Neighbour { process, scout, sites, tids, .. }, strips) = (&mut self.all[index], &mut self.strips);
        let reached = scout.next(|chunk, is_first| {
            if is_first {
                // The segment restates what is open.
                strips.values_mut().filter_map(|strip| strip.lanes.get_mut(index)).for_each(|lane| lane.stack.clear());
            }
            let (reached, mut tid) = (chunk.head.reading.ticks, 0);
            let _ = chunk.for_each(|ticks, record| {
                match record {
                    Record::Site(number, site) => _ = sites.insert(number, *site),
                    Record::Thread { number, tid: new, .. } => tid = *tids.entry(number).insert_entry(new).get(),
                    Record::Switch(number) => tid = *tids.get(&number)?,
                    record => {
                        let lane = crate::entry(&mut strips.entry(tid).or_default().lanes, index);
                        lane.apply(self.clock.at(ticks), &record, sites, *process);
                    }
                }
                Some(())
            });
            self.clock.at(reached)
        });
        self.all[index].now = reached.unwrap_or(u64::MAX);
    }

    /// Called before this copy's innermost span on a thread changes. Returns how much of that span the others have covered
    /// since the last change, and the step that one of them is in.
    pub(super) fn reach(&mut self, tid: u32, at: u64) -> (u64, Option<Rc<Step>>) {
        let strip = self.strips.entry(tid).or_default();
        strip.advance(at);
        let in_step = strip.lanes.iter().map(|lane| &lane.now).filter(|now| now.step.is_some());
        (std::mem::take(&mut strip.covered), in_step.max_by_key(|now| now.start).and_then(|now| now.step.clone()))
    }

    /// Called after it has changed.
    pub(super) fn set_innermost(&mut self, tid: u32, start: Option<u64>) {
        self.strips.entry(tid).or_default().own = start;
    }
}

impl Lane {
    fn apply(&mut self, at: u64, record: &Record<'_>, sites: &HashMap<u32, Site>, process: usize) -> Option<()> {
        let place = |depth: u32| self.stack.len().checked_sub(depth as usize + 1);
        match *record {
            Record::Begin { site: number, fields } => {
                let site = sites.get(&number).filter(|site| site.kind.has_duration())?;
                let own = (site.kind == SiteKind::Step).then(|| site.split_name(fields).1.step()).flatten();
                let (is_kept, has_ended) = Default::default();
                let step = match own {
                    Some((step, is_sampled)) => Some(Rc::new(Step {
                        step: StepRef { site: number, number: step },
                        process,
                        is_sampled,
                        is_kept,
                        has_ended,
                    })),
                    None => self.stack.last().and_then(|(outer, _)| outer.step.clone()),
                };
                self.stack.push((Innermost { start: at, step }, own.is_some()));
            }
            Record::Verdict { span: SpanRef::Depth(depth), is_kept: true, .. } => {
                return self.stack[place(depth)?].0.step.as_ref().map(|step| step.is_kept.set(true));
            }
            Record::End { depth } | Record::Detach { depth, .. } | Record::Suspend { depth, .. } => {
                let (span, is_step) = self.stack.remove(place(depth)?);
                span.step
                    .filter(|_| is_step && matches!(record, Record::End { .. }))
                    .inspect(|step| step.has_ended.set(true));
            }
            Record::ThreadExit => self.stack.clear(),
            _ => return None,
        }
        let at = self.edges.back().map_or(at, |&(last, _)| at.max(last));
        self.edges.push_back((at, self.stack.last().map(|(span, _)| span.clone()).unwrap_or_default()));
        Some(())
    }
}
