//! What the other copies of the library in a process were doing on each thread, read ahead of this copy's records.
//!
//! Their spans are taken out of the self time of this copy's, and their steps cover this copy's spans.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use tickline_format::{Record, Site, SiteKind, SpanRef, StepRef};

use crate::capture::SegmentFile;
use crate::clock::Clock;
use crate::lookahead::Lookahead;

/// How far they are read ahead, to learn whether a step turns out slow. The inside of a step that is longer is kept.
const AHEAD_NS: u64 = 1_000_000_000;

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
struct CopyOnThread {
    /// As far as it has been read, each with whether it is a step.
    stack: Vec<(Innermost, bool)>,
    /// When its innermost span changes, from `Thread::since` on.
    edges: VecDeque<(u64, Innermost)>,
    now: Innermost,
}

/// One thread.
#[derive(Default)]
struct Thread {
    /// By copy.
    copies: Vec<CopyOnThread>,
    since: u64,
    /// The start of this copy's innermost span.
    own: Option<u64>,
    /// How long a span of another copy was inside that.
    covered: u64,
}

impl Thread {
    fn advance(&mut self, until: u64) {
        loop {
            let edges = self.copies.iter().enumerate().filter_map(|(index, copy)| Some((copy.edges.front()?.0, index)));
            let next = edges.min().filter(|&(at, _)| at <= until);
            let at = next.map_or(until, |(at, _)| at).max(self.since);
            if self.own.is_some_and(|own| self.copies.iter().any(|copy| copy.now.start > own)) {
                self.covered += at - self.since;
            }
            self.since = at;
            let Some(copy) = next.map(|(_, index)| &mut self.copies[index]) else { return };
            copy.now = copy.edges.pop_front().unwrap_or_default().1;
        }
    }
}

struct OtherCopy {
    process: usize,
    lookahead: Lookahead,
    /// How far it has been read.
    now: u64,
    sites: HashMap<u32, Site>,
    /// By thread number.
    tids: HashMap<u32, u32>,
}

pub(super) struct OtherCopies {
    all: Vec<OtherCopy>,
    clock: Clock,
    /// By thread id.
    threads: HashMap<u32, Thread>,
    /// The time of this copy's last round, and of the one that it is reading.
    rounds: [u64; 2],
    /// With so many edges ahead, it reads only as far as it must.
    most_edges: usize,
}

impl OtherCopies {
    pub(super) fn new(captures: &[(usize, Vec<SegmentFile>)], clock: Clock, most_edges: usize) -> Self {
        let copy = |(process, segments): &(usize, Vec<SegmentFile>)| OtherCopy {
            process: *process,
            lookahead: Lookahead::new(segments),
            now: 0,
            sites: HashMap::default(),
            tids: HashMap::default(),
        };
        Self {
            all: captures.iter().map(copy).collect(),
            rounds: [clock.now(); 2],
            clock,
            most_edges,
            threads: HashMap::default(),
        }
    }

    /// Before a chunk of this copy's that reaches to `now`.
    pub(super) fn read_ahead(&mut self, now: u64) {
        if now > self.rounds[1] {
            self.rounds = [self.rounds[1], now];
        }
        loop {
            for thread in self.threads.values_mut() {
                thread.advance(self.rounds[0]);
            }
            let edges: usize =
                self.threads.values().flat_map(|thread| &thread.copies).map(|copy| copy.edges.len()).sum();
            let until = now + if edges < self.most_edges { AHEAD_NS } else { 0 };
            let Some(index) = self.all.iter().position(|copy| copy.now <= until) else { return };
            self.read_chunk(index);
        }
    }

    fn read_chunk(&mut self, index: usize) {
        let (OtherCopy { process, lookahead, sites, tids, .. }, threads) = (&mut self.all[index], &mut self.threads);
        let reached = lookahead.next(|chunk, is_first| {
            if is_first {
                // The segment restates what is open.
                for copy in threads.values_mut().filter_map(|thread| thread.copies.get_mut(index)) {
                    copy.stack.clear();
                }
            }
            let (reached, mut tid) = (chunk.head.reading.ticks, 0);
            let _ = chunk.for_each(|ticks, record| {
                match record {
                    Record::Site(number, site) => {
                        sites.insert(number, *site);
                    }
                    Record::Thread { number, tid: new, .. } => {
                        tids.insert(number, new);
                        tid = new;
                    }
                    Record::Switch(number) => tid = *tids.get(&number)?,
                    record => {
                        let copy = crate::entry(&mut threads.entry(tid).or_default().copies, index);
                        copy.apply(self.clock.at(ticks), &record, sites, *process);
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
        let thread = self.threads.entry(tid).or_default();
        thread.advance(at);
        let in_step = thread.copies.iter().map(|copy| &copy.now).filter(|now| now.step.is_some());
        (std::mem::take(&mut thread.covered), in_step.max_by_key(|now| now.start).and_then(|now| now.step.clone()))
    }

    /// Called after it has changed.
    pub(super) fn set_innermost(&mut self, tid: u32, start: Option<u64>) {
        self.threads.entry(tid).or_default().own = start;
    }
}

impl CopyOnThread {
    fn apply(&mut self, at: u64, record: &Record<'_>, sites: &HashMap<u32, Site>, process: usize) {
        let place = |depth: u32| self.stack.len().checked_sub(depth as usize + 1);
        match *record {
            Record::Begin { site: number, fields } => {
                let Some(site) = sites.get(&number).filter(|site| site.kind.has_duration()) else { return };
                let own = (site.kind == SiteKind::Step).then(|| site.split_name(fields).1.step()).flatten();
                let step = match own {
                    Some((step, is_sampled)) => Some(Rc::new(Step {
                        step: StepRef { site: number, number: step },
                        process,
                        is_sampled,
                        is_kept: Cell::new(false),
                        has_ended: Cell::new(false),
                    })),
                    None => self.stack.last().and_then(|(outer, _)| outer.step.clone()),
                };
                self.stack.push((Innermost { start: at, step }, own.is_some()));
            }
            Record::Verdict { span: SpanRef::Depth(depth), is_kept: true, .. } => {
                if let Some(step) = place(depth).and_then(|place| self.stack[place].0.step.as_ref()) {
                    step.is_kept.set(true);
                }
                return;
            }
            Record::End { depth } | Record::Detach { depth, .. } | Record::Suspend { depth, .. } => {
                let Some(place) = place(depth) else { return };
                let (span, is_step) = self.stack.remove(place);
                if let Some(step) = span.step
                    && is_step
                    && matches!(record, Record::End { .. })
                {
                    step.has_ended.set(true);
                }
            }
            Record::ThreadExit => self.stack.clear(),
            _ => return,
        }
        let at = self.edges.back().map_or(at, |&(last, _)| at.max(last));
        self.edges.push_back((at, self.stack.last().map(|(span, _)| span.clone()).unwrap_or_default()));
    }
}
