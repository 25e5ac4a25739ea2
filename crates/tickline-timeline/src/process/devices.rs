//! Draws the work of devices.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::fast::FixedState;
use tickline_format::fields::Value;
use tickline_format::{SpanRef, StepRef};

use super::launches::Fate;
use super::omissions::Omitted;
use super::open::Launched;
use super::slice_builder::{Derived, SliceBuilder, encode};
use super::state::State;
use crate::tracks::{Drawn, Family, Place};
use crate::{Anchor, Arrow, Interval, Link, OnDevice, Outcome, Sink, Slice};

/// How many spans outward it looks for one on the same stream.
const MAX_LOOK: usize = 64;

/// What a device's work has in common with the slice that launched it.
pub(super) struct Launcher {
    pub(super) anchor: Anchor,
    step: Option<StepRef>,
    step_process: usize,
    is_in_kept_step: bool,
}

impl Launcher {
    pub(super) fn of(slice: &Slice<'_>) -> Self {
        let Slice { step, step_process, is_in_kept_step, .. } = *slice;
        Self { anchor: slice.anchor(), step, step_process, is_in_kept_step }
    }
}

impl State {
    pub(super) fn launch<S: Sink>(&mut self, span: SpanRef, stream: u32, ticket: u64, at: u64) -> Option<()> {
        let (span, site) = (self.find(span)?, self.builder.site(SliceBuilder::site_index(stream))?);
        let (device, lane): (Rc<str>, _) =
            (site.domain.as_str().into(), format!("{} {}", site.domain, site.name.as_deref()?));
        self.is_plain = false;
        if self.open[span].launched().is_some() {
            return Some(());
        }
        let last_end = self.stream_ends.entry(stream).or_default();
        let (mut time, outcome, facts) = match self.launches.find(ticket, Rc::clone(&device), at, self.clock.host()) {
            Fate::Unknown => return Some(()),
            Fate::LeftOut => {
                self.builder.omissions.add(Omitted::DeviceSpans, 1, Interval::moment(at));
                return Some(());
            }
            Fate::Ran(time, facts) => {
                (time, if facts.flag.is_some() { Outcome::Moment } else { Outcome::Ended }, facts)
            }
            Fate::Unfinished(until) => {
                let start = at.max(*last_end);
                let facts =
                    OnDevice { device, launch_delay_ns: 0, error_ns: 0, offset_ns: 0, drift_ppm: None, flag: None };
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
        self.open.details_mut(span).launched = Some(Launched { stream, time, outcome, facts, place });
        Some(())
    }

    fn place_on_stream(&mut self, span: usize, stream: u32, name: &str, start: u64) -> Place {
        let stack = self.current.iter().flat_map(|(_, thread)| thread.stack.iter().rev().take(MAX_LOOK));
        let mut outer = stack
            .filter_map(|&outer| Some((outer, self.open[outer].launched().filter(|it| it.stream == stream)?.place?)));
        match outer.next().filter(|&(outer, place)| self.builder.tracks.fits_under(outer, place, start)) {
            Some((_, place)) => self.builder.tracks.open(place.track, span, start),
            None => {
                self.builder.tracks.open_on_lane(Family::Named(FixedState::default().hash_one(name)), name, span, start)
            }
        }
    }

    /// Gives the work of a span that has ended `at`. Without a `launcher`, the span is left out and so is its work.
    pub(super) fn give_launched<S: Sink>(&mut self, span: usize, at: u64, launcher: Option<Launcher>, sink: &mut S) {
        let Some(Launched { stream, time, outcome, facts, place }) = self.open[span].take_launched() else { return };
        let Some(site) = self.builder.site(self.open[span].site) else { return };
        let name = site.split_name(self.open[span].fields()).0;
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
            Some(place) => self.builder.tracks.close(span, place, time),
            None if S::DRAWS => self.builder.tracks.whole(Family::Notes, "tickline", time),
            None => Drawn { track: 0, time, depth: 0 },
        };
        let Some(Launcher { anchor, step, step_process, is_in_kept_step }) = launcher else { return };
        let Some(plain) = self.builder.slice(Derived::Device as usize, &values, time, drawn) else { return };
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
        if place.is_some() {
            sink.arrow(&Arrow::new(Link::Launched, anchor, slice.anchor()));
        }
    }
}
