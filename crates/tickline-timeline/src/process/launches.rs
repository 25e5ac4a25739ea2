//! Finds out when the work of a launch ran. That is recorded later than the launch is, so it reads ahead.

use std::collections::VecDeque;
use std::rc::Rc;

use foldhash::HashMap;
use tickline_format::{Record, SiteKind};

use crate::capture::SegmentFile;
use crate::lookahead::Lookahead;
use crate::mapping::{Knot, Mapping};
use crate::{Interval, OnDevice};

/// How long after a result it looks for a clock pair that is later than the work.
const PAIR_PATIENCE_NS: u64 = 2_000_000_000;
/// The pairs so far beyond the work can still replace a poor one near it.
const BEYOND_NS: u64 = 100_000_000;
/// How long results and pairs are kept, for the inside of a slow step, which is written late.
const MEMORY_NS: u64 = 10_000_000_000;
/// Work cannot run before it is enqueued or after it is reported. It is far off if it misses by this, beyond its error.
const SLACK_NS: u64 = 1_000_000;
/// What turning the host's ticks into time may add to an error.
const HOST_ERROR_NS: u64 = 100;

/// What became of a launch.
pub(super) enum Fate {
    Ran(Interval, OnDevice),
    /// It had not by this time.
    Unfinished(u64),
    /// The recorder has counted it as lost.
    Unknown,
    /// There was no room for its result.
    LeftOut,
}

#[derive(Default)]
struct DeviceClock {
    /// To the host's monotonic time.
    mapping: Mapping,
    /// The last pair, if it did not fit. If the next agrees with it, the device's clock was reset.
    stray: Option<Knot>,
}

impl DeviceClock {
    fn learn(&mut self, pair: Knot) {
        let follows = |earlier: Knot| {
            let (device, host) = (pair.from as f64 - earlier.from as f64, pair.to as f64 - earlier.to as f64);
            (device - host).abs() <= host.abs() / 100.0 + pair.error as f64 + earlier.error as f64 + SLACK_NS as f64
        };
        if self.mapping.last().is_none_or(follows) {
            self.mapping.refine(pair);
            self.stray = None;
        } else if let Some(stray) = self.stray.replace(pair).filter(|&stray| stray != pair && follows(stray)) {
            self.mapping = [stray, pair].into_iter().collect();
        }
    }
}

pub(super) struct Launches {
    lookahead: Lookahead,
    /// How far it has read, in monotonic time.
    reached: u64,
    /// By stream, its device's name.
    devices: HashMap<u32, Rc<str>>,
    clocks: HashMap<Rc<str>, DeviceClock>,
    /// By ticket, with a monotonic time by which each was reported.
    results: HashMap<u64, (Option<(u64, u64)>, u64)>,
    order: VecDeque<(u64, u64)>,
    /// The most results that it holds. It begins no further chunk at half as many, and work whose result lies further
    /// ahead shows as unfinished.
    most: usize,
    has_dropped: bool,
}

impl Launches {
    pub(super) fn new(segments: &[SegmentFile], most: usize) -> Self {
        Self {
            lookahead: Lookahead::new(segments),
            reached: 0,
            devices: HashMap::default(),
            clocks: HashMap::default(),
            results: HashMap::default(),
            order: VecDeque::new(),
            most,
            has_dropped: most == 0,
        }
    }

    /// Returns `false` if it cannot read further.
    fn read_chunk(&mut self) -> bool {
        let has_room = self.order.len() < self.most / 2;
        let read = |chunk: tickline_format::Chunk<'_>, _| {
            self.reached = chunk.head.reading.monotonic_ns;
            chunk.for_each(|_, record| {
                match record {
                    Record::Site(number, site) if site.kind == SiteKind::Stream => {
                        self.devices.insert(number, site.domain.into());
                    }
                    Record::Ran { .. } if self.order.len() >= self.most => self.has_dropped = true,
                    Record::Ran { ticket, time } => {
                        self.results.insert(ticket, (time, self.reached));
                        self.order.push_back((self.reached, ticket));
                    }
                    Record::DeviceClock { stream, device_ns: from @ 1.., monotonic_ns: to, error_ns: error } => {
                        let device = Rc::clone(self.devices.get(&stream)?);
                        self.clocks.entry(device).or_default().learn(Knot { from, to, error });
                    }
                    _ => {}
                }
                Some(())
            })
        };
        has_room && self.lookahead.next(read).is_some()
    }

    /// `host` gives the timeline's time for a monotonic one, and `at` is that of the launch.
    pub(super) fn find(&mut self, ticket: u64, device: Rc<str>, at: u64, host: &Mapping) -> Fate {
        let memory = if self.order.len() < self.most / 4 { MEMORY_NS } else { 0 };
        while let Some((_, old)) = self.order.pop_front_if(|&mut (reported, _)| host.at(reported) + memory < at) {
            self.results.remove(&old);
        }
        while !self.results.contains_key(&ticket) && self.read_chunk() {}
        let ((start, end), reported) = match self.results.remove(&ticket) {
            None if self.has_dropped => return Fate::LeftOut,
            None => return Fate::Unfinished(host.at(self.reached)),
            Some((None, _)) => return Fate::Unknown,
            Some((Some(time), reported)) => (time, reported),
        };
        let has_later_pair = |this: &Self| {
            this.clocks
                .get(&device)
                .and_then(|it| it.mapping.last())
                .is_some_and(|it| it.from >= end.saturating_add(BEYOND_NS))
        };
        while !has_later_pair(self) && self.reached < reported.saturating_add(PAIR_PATIENCE_NS) && self.read_chunk() {}

        let mapping = &mut self.clocks.entry(Rc::clone(&device)).or_default().mapping;
        let (first, last) = (mapping.read(start), mapping.read(end));
        // A length may have been an `f32`.
        let error_ns = first.error.max(last.error).saturating_add(HOST_ERROR_NS + (end.saturating_sub(start) >> 23));
        let (time, slack) =
            (Interval { start: host.at(first.to), end: host.at(last.to) }, error_ns.saturating_add(SLACK_NS));
        let is_far_off = host.at(first.to.saturating_add(slack)) < at
            || last.to > reported.saturating_add(slack)
            || error_ns > MEMORY_NS;
        let flags = [
            (start == 0 || end == 0, "zero timestamp"),
            (end < start, "reversed timestamps"),
            (mapping.last().is_none(), "no clock pair"),
            (is_far_off, "far-off timestamps"),
        ];
        let flag = flags.into_iter().find_map(|(applies, flag)| applies.then_some(flag));
        let (start, end_at) = if flag.is_some() { (at, at) } else { (time.start.max(at), time.end.max(at)) };
        let drift_ppm = mapping.rate().map(|[rate, doubt]| [(1.0 / rate - 1.0) * 1e6, doubt * 1e6]);
        if flag.is_none() {
            mapping.forget_before(first.to.saturating_sub(MEMORY_NS));
        }
        let offset_ns = end.wrapping_sub(last.to) as i64;
        Fate::Ran(
            Interval { start, end: end_at },
            OnDevice { device, launch_delay_ns: start - at, error_ns, offset_ns, drift_ppm, flag },
        )
    }
}
