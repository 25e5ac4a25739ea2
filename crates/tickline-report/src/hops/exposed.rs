//! Splits a step exactly into the segments that it had to wait for.
//!
//! Each moment goes to the first segment, in the order of `Segment`, that was under way then: the process's own computing
//! hides everything, and its own copying hides what happens elsewhere.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::ser::SerializeMap;
use tickline_format::Leg;
use tickline_timeline::{Interval, entry};

use crate::formatting::ms;
use crate::labels::Labels;
use crate::names::NameId;
use crate::steps::Step;

/// The most segments that a process keeps for the steps that are still to be split.
const MAX_KEPT: usize = 200_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Segment {
    Compute,
    ToDevice,
    Deserialize,
    ToHost,
    Serialize,
    Wire,
    /// These two are the wait for an acknowledgement.
    Receiver,
    Push,
}

/// By `Segment`, the key and the title of each share. `Push` counts as wire, and the last is what no segment covers.
pub(crate) const SEGMENTS: [(&str, &str); 8] = [
    ("T_GPU_Compute_ms", "compute"),
    ("T_CPU_to_GPU_ms", "to device"),
    ("T_NIC_to_CPU_ms", "deserialise"),
    ("T_GPU_to_CPU_ms", "to host"),
    ("T_CPU_to_NIC_ms", "serialise"),
    ("T_NIC_to_NIC_ms", "wire"),
    ("recv_proc_ms", "receiver"),
    ("idle_ms", "idle"),
];
const IDLE: usize = 7;

impl Segment {
    pub(super) fn of(leg: Leg) -> Option<Self> {
        Some(match leg {
            Leg::Compute => Self::Compute,
            Leg::DeviceToHost => Self::ToHost,
            Leg::Serialize => Self::Serialize,
            Leg::Deserialize => Self::Deserialize,
            Leg::HostToDevice => Self::ToDevice,
            _ => return None,
        })
    }

    fn share(self) -> usize {
        (if self == Self::Push { Self::Wire } else { self }) as usize
    }
}

/// Nanoseconds, by `SEGMENTS`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shares(pub(crate) [f64; SEGMENTS.len()]);

impl Serialize for Shares {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(SEGMENTS.len()))?;
        SEGMENTS.iter().zip(self.0).try_for_each(|((key, _), ns)| map.serialize_entry(key, &ms(ns)))?;
        map.end()
    }
}

#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Exposed {
    /// They add up to the step.
    pub(crate) exposed: Shares,
    /// Each segment's own time within the step. They overlap, and must not be added up.
    pub(crate) raw: Shares,
}

impl Exposed {
    /// The time in which the process did none of the segments, if it marks its computing at all.
    pub(crate) fn waiting_ns(&self) -> u64 {
        let (own, waits) = self.exposed.0.split_at(Segment::Wire as usize);
        let idle = if own[Segment::Compute as usize] > 0.0 { 0.0 } else { self.exposed.0[IDLE] };
        (waits.iter().sum::<f64>() - idle) as u64
    }
}

/// Means for a step.
#[derive(Serialize)]
pub(crate) struct ExposedRow {
    pub(crate) process: String,
    pub(crate) step: String,
    pub(crate) count: u64,
    pub(crate) step_ms: f64,
    #[serde(flatten)]
    pub(crate) mean: Exposed,
}

/// When a segment can hold a step up.
#[derive(Clone, Copy)]
pub(super) enum Bearing {
    Always,
    /// It sends something off, on this thread. Another thread's step waits for that only once it has nothing left to compute.
    Outward(u32),
    /// The same, and only for a step that holds all of this wait for an acknowledgement.
    Acknowledging(u32, Interval),
}

#[derive(Default)]
struct Kept {
    /// By end and a serial, each with its start.
    by_end: BTreeMap<(u64, u64), (u64, Segment, Bearing)>,
    serial: u64,
    longest: u64,
}

#[derive(Default)]
pub(super) struct Timelines {
    /// By process.
    kept: Vec<Kept>,
    /// By process and name.
    sums: BTreeMap<(usize, NameId), (u64, Exposed)>,
}

impl Timelines {
    pub(super) fn add_push(&mut self, (sender, thread): (usize, u32), push: Interval, processing: Interval) {
        let [start, end] = [processing.start, processing.end].map(|at| at.clamp(push.start, push.end));
        self.add(sender, Segment::Push, push, Bearing::Acknowledging(thread, push));
        self.add(sender, Segment::Receiver, Interval { start, end }, Bearing::Acknowledging(thread, push));
    }

    pub(super) fn add(&mut self, process: usize, segment: Segment, time: Interval, bearing: Bearing) {
        let kept = entry(&mut self.kept, process);
        if kept.by_end.len() >= MAX_KEPT {
            kept.by_end.pop_first();
        }
        kept.serial += 1;
        kept.longest = kept.longest.max(time.duration());
        kept.by_end.insert((time.end, kept.serial), (time.start, segment, bearing));
    }

    pub(super) fn forget_before(&mut self, at: u64) {
        for kept in &mut self.kept {
            while let Some(first) = kept.by_end.first_entry()
                && first.key().0 < at
            {
                first.remove();
            }
        }
    }

    pub(super) fn expose(&mut self, step: &Step) -> Option<Exposed> {
        let (kept, time) = (self.kept.get(step.process)?, step.time);
        let (mut edges, mut split) = (Vec::new(), Exposed::default());
        let near = kept.by_end.range((time.start, 0)..(time.end + kept.longest + 1, 0));
        let clipped = near.map(|(&(end, _), &(start, segment, bearing))| {
            (start.max(time.start), end.min(time.end), segment, bearing)
        });
        let inside = clipped.filter(|&(start, end, ..)| start < end);
        let computed = inside.clone().filter(|it| it.2 == Segment::Compute).map(|it| it.1).max().unwrap_or(0);
        for (start, end, segment, bearing) in inside {
            let from = match bearing {
                Bearing::Acknowledging(_, whole) if whole.and(time) != time => continue,
                Bearing::Outward(thread) | Bearing::Acknowledging(thread, _) if thread != step.thread => {
                    computed.clamp(start, end)
                }
                _ => start,
            };
            edges.extend([(from, segment, 1), (end, segment, -1)]);
            split.raw.0[segment.share()] += (end - start) as f64;
            // It lies inside its push, and is no time on the wire.
            split.raw.0[Segment::Wire as usize] -=
                if segment == Segment::Receiver { (end - start) as f64 } else { 0.0 };
        }
        edges.sort_unstable();
        let last = (time.end, edges.last()?.1, 0);
        let (mut under_way, mut since) = (BTreeMap::<Segment, i32>::new(), time.start);
        for (at, segment, change) in edges.into_iter().chain([last]) {
            let first = under_way.iter().find(|&(_, &count)| count > 0).map_or(IDLE, |(segment, _)| segment.share());
            split.exposed.0[first] += (at - std::mem::replace(&mut since, at)) as f64;
            *under_way.entry(segment).or_default() += change;
        }
        split.raw.0[IDLE] = split.exposed.0[IDLE];
        let (count, sums) = self.sums.entry((step.process, step.name)).or_default();
        *count += 1;
        for (sums, shares) in [(&mut sums.exposed, split.exposed), (&mut sums.raw, split.raw)] {
            for (sum, ns) in sums.0.iter_mut().zip(shares.0) {
                *sum += ns;
            }
        }
        Some(split)
    }

    pub(super) fn finish(self, labels: &Labels<'_>) -> Vec<ExposedRow> {
        let row = |((process, name), (count, sums)): ((usize, NameId), (u64, Exposed))| {
            let [exposed, raw] = [sums.exposed, sums.raw].map(|sums| Shares(sums.0.map(|sum| sum / count as f64)));
            let (process, step, step_ms) = (labels.process(process), labels.name(name), ms(exposed.0.iter().sum()));
            ExposedRow { process, step, count, step_ms, mean: Exposed { exposed, raw } }
        };
        self.sums.into_iter().map(row).collect()
    }
}
