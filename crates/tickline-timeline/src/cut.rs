//! A part of a timeline: a stretch of time, some steps, or one request.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};
use tickline_format::fields::Value;
use tickline_format::{RequestKey, StepRef};

use crate::tracks::MAX_DEPTH;
use crate::{Anchor, Arrow, Error, Interval, Link, Process, Sample, Served, Sink, Slice, Timeline, Tokens};

/// The most counters whose value from before the window is carried into it.
const MAX_CARRIED: usize = 4096;

/// Which part.
#[derive(Clone, Debug)]
pub struct Cut {
    window: Interval,
    request: Option<Focus>,
    /// It was asked for to look at certain steps, so each of them lists all its members.
    is_unabridged: bool,
}

#[derive(Clone, Debug, Default)]
struct Focus {
    keys: HashSet<RequestKey>,
    /// By process.
    steps: HashSet<(usize, StepRef)>,
    /// The serials of the slices that name the request.
    batches: HashSet<(usize, u64)>,
    /// The tokens of the transfers that name it.
    transfers: HashSet<u64>,
}

/// Finds where the slices lie that a function picks.
struct Search<F> {
    picks: F,
    found: Option<Interval>,
}

impl<F: FnMut(&Slice<'_>) -> bool> Sink for Search<F> {
    fn slice(&mut self, slice: &Slice<'_>) {
        if (self.picks)(slice) {
            self.found = Some(slice.drawn.and(self.found.unwrap_or(slice.drawn)));
        }
    }
}

fn search(timeline: &Timeline, picks: impl FnMut(&Slice<'_>) -> bool) -> Result<Option<Interval>, Error> {
    let mut search = Search { picks, found: None };
    timeline.walk(&mut search, drop)?;
    Ok(search.found)
}

impl Cut {
    /// What overlaps `window`.
    pub fn time(window: Interval) -> Self {
        Self { window, request: None, is_unabridged: false }
    }

    /// The time of the steps with these numbers, if there are any.
    pub fn steps(timeline: &Timeline, numbers: RangeInclusive<u64>) -> Result<Option<Self>, Error> {
        let picks = |slice: &Slice<'_>| slice.as_step().is_some_and(|(step, _)| numbers.contains(&step.number));
        Ok(search(timeline, picks)?.map(|window| Self { window, request: None, is_unabridged: true }))
    }

    /// The request with this id, and the steps and spans that name it with all that they cover. If there is none, those that
    /// have it in their field `id` or `trace_id`.
    pub fn request(timeline: &Timeline, id: &str) -> Result<Option<Self>, Error> {
        let own_keys = HashSet::from_iter([true, false].map(|is_text| RequestKey::new(id, is_text)));
        if let Some(cut) = Self::requests(timeline, own_keys)? {
            return Ok(Some(cut));
        }
        let is_id = |value: Value<'_>| match value {
            Value::Text(text) => text == id,
            Value::Unsigned(number) => id.parse() == Ok(number),
            Value::Signed(number) => id.parse() == Ok(number),
            _ => false,
        };
        let mut keys = HashSet::default();
        let found = search(timeline, |slice| {
            let has_id = || slice.fields().any(|(key, value)| matches!(key, "id" | "trace_id") && is_id(value));
            slice.request.is_some_and(|key| has_id() && keys.insert(key))
        })?;
        if found.is_some() { Self::requests(timeline, keys) } else { Ok(None) }
    }

    fn requests(timeline: &Timeline, keys: HashSet<RequestKey>) -> Result<Option<Self>, Error> {
        let mut focus = Focus { keys, ..Focus::default() };
        let picks = |slice: &Slice<'_>| {
            let serves = slice.members().any(|member| focus.keys.contains(&member.key));
            if serves {
                focus.batches.insert((slice.process.index, slice.serial));
                focus.transfers.extend(slice.passage().map(|passage| passage.token));
                focus.steps.extend(slice.as_step().map(|(step, _)| (slice.process.index, step)));
            }
            serves || slice.request.is_some_and(|key| focus.keys.contains(&key))
        };
        let Some(mut window) = search(timeline, picks)? else { return Ok(None) };
        if !focus.transfers.is_empty() {
            let is_its =
                |slice: &Slice<'_>| slice.passage().is_some_and(|passage| focus.transfers.contains(&passage.token));
            window = search(timeline, is_its)?.map_or(window, |legs| legs.and(window));
        }
        Ok(Some(Self { window, request: Some(focus), is_unabridged: true }))
    }

    /// What is left of it in `window`, if anything.
    pub fn narrowed(self, window: Interval) -> Option<Self> {
        let window = Interval { start: self.window.start.max(window.start), end: self.window.end.min(window.end) };
        (window.start <= window.end).then_some(Self { window, ..self })
    }

    /// The time that it covers.
    pub fn window(&self) -> Interval {
        self.window
    }

    /// Whether it holds any of a request that lived in this time.
    pub fn holds_request(&self, key: RequestKey, time: Interval) -> bool {
        self.clip(time, 0).is_some() && self.request.as_ref().is_none_or(|focus| focus.keys.contains(&key))
    }

    /// A sink that hands this part on to `sink`. Tokens and requests all pass, since their figures need the whole.
    pub fn apply<S: Sink>(self, sink: &mut S) -> impl Sink {
        Within { cut: self, sink, carried: HashMap::default(), given: HashSet::default() }
    }

    /// What is left of a slice, if anything. A long one would stretch the picture. Outer ones are clipped further out, so
    /// that they still nest.
    fn clip(&self, drawn: Interval, depth: usize) -> Option<Interval> {
        let (Interval { start, end }, margin) = (self.window, (MAX_DEPTH + 1).saturating_sub(depth) as u64);
        let clipped = Interval {
            start: drawn.start.max(start.saturating_sub(margin)),
            end: drawn.end.min(end.saturating_add(margin)),
        };
        (drawn.end >= start && drawn.start <= end).then_some(clipped)
    }
}

struct Within<'a, S> {
    cut: Cut,
    sink: &'a mut S,
    /// By process, the time and value of each counter's last sample before the window.
    carried: HashMap<usize, HashMap<String, (u64, f64)>>,
    /// In the cut of a request, the process and the serial of each slice that has passed.
    given: HashSet<(usize, u64)>,
}

impl<S: Sink> Sink for Within<'_, S> {
    fn slice(&mut self, slice: &Slice<'_>) {
        let process = slice.process.index;
        let is_wanted = |focus: &Focus| match slice.request {
            Some(key) => focus.keys.contains(&key),
            None if slice.passage().is_some_and(|passage| focus.transfers.contains(&passage.token)) => true,
            None if (slice.is_derived() && slice.on_device.is_none())
                || focus.batches.contains(&(process, slice.serial)) =>
            {
                true
            }
            None => slice.step.is_some_and(|step| focus.steps.contains(&(slice.step_process, step))),
        };
        if let Some(drawn) =
            self.cut.clip(slice.drawn, slice.depth).filter(|_| self.cut.request.as_ref().is_none_or(is_wanted))
        {
            if self.cut.request.is_some() {
                self.given.insert((process, slice.serial));
            }
            let batch_change = slice.batch_change.filter(|_| !self.cut.is_unabridged);
            self.sink.slice(&Slice { drawn, is_clipped: drawn != slice.drawn, batch_change, ..*slice });
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        if (self.cut.window.start..=self.cut.window.end).contains(&sample.at) {
            self.sink.sample(sample);
        } else if sample.at < self.cut.window.start {
            let carried = self.carried.entry(sample.process.index).or_default();
            sample.keep_if_latest(carried, MAX_CARRIED);
        }
    }

    fn arrow(&mut self, arrow: &Arrow) {
        let is_wanted = |focus: &Focus| match arrow.link {
            Link::Served(key) => focus.keys.contains(&key),
            _ => arrow.ends.iter().all(|end| self.given.contains(&(end.process as usize, end.serial))),
        };
        let clip =
            |anchor: Anchor| Some(Anchor { drawn: self.cut.clip(anchor.drawn, anchor.depth as usize)?, ..anchor });
        if let [Some(one), Some(other)] = arrow.ends.map(clip)
            && self.cut.request.as_ref().is_none_or(is_wanted)
        {
            self.sink.arrow(&Arrow::new(arrow.link, one, other));
        }
    }

    fn wants_every_arrow(&self, request: RequestKey) -> bool {
        self.cut.request.as_ref().is_some_and(|focus| focus.keys.contains(&request))
    }

    fn request_began(&mut self, process: &Process, request: RequestKey) {
        self.sink.request_began(process, request);
    }

    fn tokens(&mut self, tokens: &Tokens<'_>) {
        self.sink.tokens(tokens);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.sink.request(request);
    }

    fn process_ended(&mut self, process: &Process, end: u64) {
        let mut carried: Vec<_> = self.carried.remove(&process.index).into_iter().flatten().collect();
        carried.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        for (name, (_, value)) in carried.into_iter().filter(|_| self.cut.window.start <= end) {
            self.sink.sample(&Sample { process, name: &name, at: self.cut.window.start, value });
        }
        self.sink.process_ended(process, end.min(self.cut.window.end));
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.sink.checkpoint(now)
    }
}
