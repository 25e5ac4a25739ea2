//! Follows each transfer through its legs, which come from two processes.

mod exposed;
mod hop;
mod links;

use std::collections::VecDeque;

use exposed::{Bearing, Segment, Timelines};
pub(crate) use exposed::{Exposed, ExposedRow, SEGMENTS, Shares};
use foldhash::HashMap;
use hop::Hop;
pub(crate) use links::LinkRow;
use links::Links;
use tickline_format::{Leg, Passage};
use tickline_timeline::{Outcome, Slice};

use crate::labels::Labels;
use crate::steps::Step;

/// How long after its first leg a transfer's others may come, and the most transfers that wait for theirs.
const PATIENCE_NS: u64 = 60_000_000_000;
const MAX_WAITING: usize = 100_000;

#[derive(Default)]
pub(crate) struct Hops {
    waiting: HashMap<u64, Hop>,
    order: VecDeque<(u64, u64)>,
    links: Links,
    timelines: Timelines,
}

impl Hops {
    #[inline(never)]
    pub(crate) fn add(&mut self, slice: &Slice<'_>, Passage { leg, token, bytes }: Passage) {
        let process = slice.process.index;
        let hop = self.waiting.entry(token).or_insert_with(|| {
            self.order.push_back((slice.time.end, token));
            Hop::default()
        });
        let bearing = if matches!(leg, Leg::DeviceToHost | Leg::Serialize) {
            Bearing::Outward(slice.thread)
        } else {
            Bearing::Always
        };
        if let Some(segment) = Segment::of(leg) {
            self.timelines.add(process, segment, slice.time, bearing);
        }
        if leg == Leg::Acknowledged {
            hop.waiting_thread = slice.thread;
        }
        if slice.outcome != Outcome::Ended || hop.legs.len() >= Hop::MAX_LEGS {
            return;
        }
        hop.legs.push((leg, process, slice.time));
        if leg == Leg::Send {
            hop.bytes = bytes;
            hop.step = slice.step.map(|step| step.number);
        }
        if matches!(leg, Leg::Send | Leg::Receive)
            && let Some(((receiver, _), wire)) = hop.find(Leg::Receive).zip(hop.between(Leg::Send, Leg::Receive))
        {
            self.timelines.add(receiver, Segment::Wire, wire, Bearing::Always);
            for &(leg, _, time) in hop.legs.iter().filter(|&&(_, process, _)| process != receiver) {
                if let Some(segment) = Segment::of(leg).filter(|&it| it != Segment::Compute) {
                    self.timelines.add(receiver, segment, time, Bearing::Always);
                }
            }
        }
        if matches!(leg, Leg::Send | Leg::Receive | Leg::Reply | Leg::Acknowledged)
            && let Some(((sender, _), push)) = hop.find(Leg::Send).zip(hop.between(Leg::Send, Leg::Acknowledged))
            && let Some(processing) = hop.between(Leg::Receive, Leg::Reply)
        {
            self.timelines.add_push((sender, hop.waiting_thread), push, processing);
        }
    }

    /// Counts the transfers of which no more will come.
    pub(crate) fn settle(&mut self, now: u64) {
        let is_due = |waiting: usize, first: u64| waiting > MAX_WAITING || first.saturating_add(PATIENCE_NS) <= now;
        while let Some((_, token)) = self.order.pop_front_if(|&mut (first, _)| is_due(self.waiting.len(), first)) {
            if let Some(hop) = self.waiting.remove(&token) {
                self.links.add(&hop);
            }
        }
        self.timelines.forget_before(now.saturating_sub(PATIENCE_NS));
    }

    /// For a step of which all is known. Returns `None` if no transfer touches it.
    pub(crate) fn expose(&mut self, step: &Step) -> Option<Exposed> {
        let exposed = self.timelines.expose(step)?;
        self.links.add_step(step);
        Some(exposed)
    }

    /// With how many transfers were seen at one end only.
    pub(crate) fn finish(self, labels: &Labels<'_>) -> (Vec<LinkRow>, Vec<ExposedRow>, u64) {
        let unmatched = self.links.unmatched;
        (self.links.finish(labels), self.timelines.finish(labels), unmatched)
    }
}
