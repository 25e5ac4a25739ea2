//! The tables of spans and of steps.

use std::borrow::Cow;

use tickline_format::fields::Value;
use tickline_timeline::chrome::JsonArgs;
use tickline_timeline::{Args, Capture, Outcome, Slice, entry};

use super::columns::{Column, Numbers, OptionalNumbers, OptionalTexts};
use super::file::Rows;
use super::labels::Labels;
use super::origin::Origin;

/// What both tables have.
#[derive(Default)]
struct Common {
    origin: Origin,
    tid: Numbers,
    track: Labels,
    name: Labels,
    domain: Labels,
    location: Labels,
    start_ns: Numbers,
    duration_ns: Numbers,
    self_ns: Numbers,
    outcome: Labels,
    args: OptionalTexts,
    /// The process whose sites and tracks the labels' keys stand for, and the serial of each of those tracks.
    process: usize,
    track_serials: Vec<Option<u64>>,
}

impl Common {
    #[inline]
    fn push(&mut self, slice: &Slice<'_>, capture: &Capture, base_ns: u64) {
        if std::mem::replace(&mut self.process, slice.process.index) != slice.process.index {
            for labels in [&mut self.track, &mut self.name, &mut self.domain, &mut self.location] {
                labels.forget_keys();
            }
        }
        let Slice { site, site_index, track, .. } = *slice;
        if entry(&mut self.track_serials, track.index).replace(track.serial).is_some_and(|last| last != track.serial) {
            self.track.forget_keys();
        }
        self.origin.push(slice.process.index, capture);
        self.tid.push(track.tid.into());
        self.track.push_keyed(track.index, || &track.name);
        match &site.name {
            Some(name) => self.name.push_keyed(site_index, || name),
            None => self.name.push(slice.name()),
        }
        self.domain.push_keyed(site_index, || &site.domain);
        let location = || if site.file.is_empty() { String::new() } else { format!("{}:{}", site.file, site.line) };
        self.location.push_keyed(site_index, location);
        self.start_ns.push(base_ns + slice.time.start);
        self.duration_ns.push(slice.time.duration());
        self.self_ns.push(slice.self_ns);
        self.outcome.push_keyed(slice.outcome as usize, || match slice.outcome {
            Outcome::Ended => "ended",
            Outcome::Moment => "event",
            Outcome::Cancelled => "cancelled",
            Outcome::Unfinished => "unfinished",
        });
        self.args.push_with(|out| {
            if slice.has_args() {
                write_args(out, slice.unabridged());
            }
        });
    }

    #[inline]
    fn text_bytes(&self) -> usize {
        self.args.text_bytes() + self.name.text_bytes()
    }

    /// With the table's `own` before the args.
    fn columns<'a>(
        &'a mut self,
        own: Vec<(&'static str, &'a mut dyn Column)>,
    ) -> Vec<(&'static str, &'a mut dyn Column)> {
        let Self { origin, tid, track, name, domain, location, start_ns, duration_ns, self_ns, outcome, args, .. } =
            self;
        let mut columns = origin.columns();
        columns.extend::<[(_, &mut dyn Column); _]>([
            ("tid", tid),
            ("track", track),
            ("name", name),
            ("domain", domain),
            ("location", location),
            ("start_ns", start_ns),
            ("duration_ns", duration_ns),
            ("self_ns", self_ns),
            ("outcome", outcome),
        ]);
        columns.extend(own);
        columns.push(("args", args));
        columns
    }
}

fn write_args(out: &mut Vec<u8>, mut slice: Slice<'_>) {
    // A row has its whole length, and its step in a column.
    slice.is_clipped = false;
    slice.is_away_from_step = false;
    out.push(b'{');
    slice.args(&mut JsonArgs(out));
    if out.pop_if(|last| *last == b'{').is_none() {
        out.push(b'}');
    }
}

#[derive(Default)]
pub(super) struct Spans {
    common: Common,
    step: OptionalNumbers,
    in_slow_step: Vec<bool>,
}

impl Spans {
    #[inline]
    pub(super) fn push(&mut self, slice: &Slice<'_>, capture: &Capture, base_ns: u64) {
        self.common.push(slice, capture, base_ns);
        self.step.push(slice.step.map(|step| step.number));
        self.in_slow_step.push(slice.is_in_kept_step);
    }
}

impl Rows for Spans {
    const TABLE: &str = "spans";

    fn columns(&mut self) -> Vec<(&'static str, &mut dyn Column)> {
        self.common.columns(vec![("step", &mut self.step), ("in_slow_step", &mut self.in_slow_step)])
    }

    #[inline]
    fn len(&self) -> usize {
        self.common.origin.len()
    }

    #[inline]
    fn text_bytes(&self) -> usize {
        self.common.text_bytes()
    }
}

#[derive(Default)]
pub(super) struct Steps {
    common: Common,
    step: Numbers,
    sampled: Vec<bool>,
    slow: Vec<bool>,
    batch_size: OptionalNumbers,
    batch_type: OptionalTexts,
    scheduled_tokens: OptionalNumbers,
    cpu_ns: OptionalNumbers,
}

impl Steps {
    #[inline(never)]
    pub(super) fn push(
        &mut self,
        slice: &Slice<'_>,
        (number, is_sampled): (u64, bool),
        capture: &Capture,
        base_ns: u64,
    ) {
        self.common.push(slice, capture, base_ns);
        self.step.push(number);
        self.sampled.push(is_sampled);
        self.slow.push(slice.is_slow);
        let mut figures = StepFigures::default();
        slice.args(&mut figures);
        self.batch_size.push(figures.batch_size);
        self.batch_type.push(figures.batch_type.as_deref());
        self.scheduled_tokens.push(figures.scheduled_tokens);
        self.cpu_ns.push(figures.cpu_ns);
    }
}

impl Rows for Steps {
    const TABLE: &str = "steps";

    fn columns(&mut self) -> Vec<(&'static str, &mut dyn Column)> {
        self.common.columns(vec![
            ("step", &mut self.step),
            ("sampled", &mut self.sampled),
            ("slow", &mut self.slow),
            ("batch_size", &mut self.batch_size),
            ("batch_type", &mut self.batch_type),
            ("scheduled_tokens", &mut self.scheduled_tokens),
            ("cpu_ns", &mut self.cpu_ns),
        ])
    }

    fn len(&self) -> usize {
        self.common.origin.len()
    }

    fn text_bytes(&self) -> usize {
        self.common.text_bytes()
    }
}

/// The args of a step that have columns of their own.
#[derive(Default)]
struct StepFigures {
    batch_size: Option<u64>,
    batch_type: Option<String>,
    scheduled_tokens: Option<u64>,
    cpu_ns: Option<u64>,
}

impl Args for StepFigures {
    fn field(&mut self, key: &str, value: Value<'_>) {
        match (key, value) {
            ("batch_size", Value::Unsigned(size)) => self.batch_size = Some(size),
            ("batch_type", Value::Text(kind)) => self.batch_type = Some(kind.to_owned()),
            ("scheduled_tokens", Value::Unsigned(tokens)) => self.scheduled_tokens = Some(tokens),
            _ => {}
        }
    }

    fn micros(&mut self, key: &'static str, ns: u64) {
        if key == "cpu_us" {
            self.cpu_ns = Some(ns);
        }
    }

    fn list<'a>(&mut self, _: &'static str, _: impl Iterator<Item = Cow<'a, str>>) {}
}
