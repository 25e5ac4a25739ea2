//! Draws the work of devices, and works out how long each thread ran beside the work that it had enqueued.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::FixedState;
use tickline_format::fields::Value;
use tickline_format::{SpanRef, StepRef};

use super::State;
use super::canvas::{Canvas, Derived, encode};
use super::launches::Fate;
use crate::tracks::{Drawn, Family, Place};
use crate::{Anchor, Arrow, Interval, Link, OnDevice, Outcome, Sink, Slice};

/// How many spans outward it looks for one on the same stream, and how many pieces of a thread's work it remembers.
const MAX_LOOK: usize = 64;

/// The work of an open span.
pub(super) struct Launched {
    stream: u32,
    time: Interval,
    outcome: Outcome,
    facts: OnDevice,
    place: Option<Place>,
}

/// The work that a thread has enqueued in spans that have ended.
#[derive(Default)]
pub(super) struct Enqueued {
    /// How long some was unfinished before `running`.
    total_ns: u64,
    /// From the end of the last such span until all is finished. The end may be the earlier.
    running: (u64, u64),
    latest: VecDeque<(Interval, Rc<str>)>,
}

impl Enqueued {
    /// How long, up to `at`, some was unfinished.
    pub(super) fn total_by(&self, at: u64) -> u64 {
        self.total_ns + at.min(self.running.1).saturating_sub(self.running.0)
    }

    /// The name of what ran longest in `time`.
    pub(super) fn longest_in(&self, time: Interval) -> Option<Rc<str>> {
        let pieces = self.latest.iter().filter(|(ran, _)| ran.end > time.start);
        pieces
            .max_by_key(|(ran, _)| ran.end.min(time.end).saturating_sub(ran.start.max(time.start)))
            .map(|(_, name)| Rc::clone(name))
    }

    fn add(&mut self, at: u64, ran: Interval, name: &str) {
        (self.total_ns, self.running) = (self.total_by(at), (at, ran.end.max(self.running.1)));
        self.latest.truncate(MAX_LOOK - 1);
        self.latest.push_front((ran, name.into()));
    }
}

impl State {
    pub(super) fn launch<S: Sink>(&mut self, span: SpanRef, stream: u32, ticket: u64, at: u64) -> Option<()> {
        let (span, site) = (self.find(span)?, self.canvas.site(Canvas::site_index(stream))?);
        let (device, lane): (Rc<str>, _) =
            (site.domain.as_str().into(), format!("{} {}", site.domain, site.name.as_deref()?));
        self.is_plain = false;
        if self.open[span].launched.is_some() {
            return Some(());
        }
        let last_end = self.stream_ends.entry(stream).or_default();
        let (mut time, outcome, facts) = match self.launches.find(ticket, Rc::clone(&device), at, self.clock.host()) {
            Fate::Unknown => return Some(()),
            Fate::Ran(time, facts) => {
                (time, if facts.flag.is_some() { Outcome::Moment } else { Outcome::Ended }, facts)
            }
            Fate::Unfinished(until) => {
                let (start, (launch_delay_ns, error_ns, offset_ns, drift_ppm, flag)) =
                    (at.max(*last_end), Default::default());
                let facts = OnDevice { device, launch_delay_ns, error_ns, offset_ns, drift_ppm, flag };
                (Interval { start, end: until.max(start) }, Outcome::Unfinished, facts)
            }
        };
        // What waits behind stuck work has no time to be drawn in.
        if S::DRAWS && outcome == Outcome::Unfinished && time.duration() == 0 && time.start > at {
            return Some(());
        }
        // Work that follows on can seem, by the rounding of its length, to begin before the last has ended.
        if (time.start..=time.end.min(time.start + facts.error_ns)).contains(last_end) {
            time.start = *last_end;
        }
        let place =
            (S::DRAWS && outcome != Outcome::Moment).then(|| self.place_on_stream(span, stream, &lane, time.start));
        self.open[span].launched = Some(Box::new(Launched { stream, time, outcome, facts, place }));
        Some(())
    }

    fn place_on_stream(&mut self, span: usize, stream: u32, name: &str, start: u64) -> Place {
        let stack = self.current.iter().flat_map(|(_, thread)| thread.stack.iter().rev().take(MAX_LOOK));
        let mut outer = stack.filter_map(|&outer| {
            Some((outer, self.open[outer].launched.as_ref().filter(|it| it.stream == stream)?.place?))
        });
        match outer.next().filter(|&(outer, place)| self.canvas.tracks.fits_under(outer, place, start)) {
            Some((_, place)) => self.canvas.tracks.open(place.track, span, start),
            None => {
                self.canvas.tracks.open_on_lane(Family::Named(FixedState::default().hash_one(name)), name, span, start)
            }
        }
    }

    /// Gives the work of a span that has just been given as `host`, and has ended `at`.
    #[inline(never)]
    pub(super) fn give_launched<S: Sink>(
        &mut self,
        span: usize,
        (host, at): (Anchor, u64),
        step: (Option<StepRef>, usize, bool),
        sink: &mut S,
    ) -> Option<()> {
        let Launched { stream, time, outcome, facts, place } = *self.open[span].launched.take()?;
        let name = self.canvas.site(self.open[span].site)?.split_name(&self.open[span].fields).0;
        let micros = |ns: u64| if outcome == Outcome::Ended { Value::F64(ns as f64 / 1e3) } else { Value::Absent };
        let flag = facts.flag.map_or(Value::Absent, Value::Text);
        let values = encode(&[Value::Text(name), micros(facts.launch_delay_ns), micros(facts.error_ns), flag]);
        if let Some((_, thread)) = self.current.as_mut().filter(|_| outcome == Outcome::Ended) {
            thread.enqueued.add(at, time, name);
        }
        if outcome != Outcome::Moment {
            self.stream_ends.insert(stream, time.end);
        }
        let drawn = match place {
            Some(place) => self.canvas.tracks.close(span, place, time),
            None if S::DRAWS => self.canvas.tracks.whole(Family::Notes, "tickline", time),
            None => Drawn { track: 0, time, depth: 0 },
        };
        let (step, step_process, is_in_kept_step) = step;
        let plain = self.canvas.slice(Derived::Device as usize, &values, time, drawn)?;
        let on_device = Some(&facts);
        let slice = Slice {
            outcome,
            step,
            step_process,
            is_in_kept_step,
            is_away_from_step: step.is_some(),
            on_device,
            ..plain
        };
        sink.slice(&slice);
        place.inspect(|_| sink.arrow(&Arrow::new(Link::Launched, host, slice.anchor())));
        Some(())
    }
}
