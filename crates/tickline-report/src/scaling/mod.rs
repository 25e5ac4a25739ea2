//! How the time of spans and requests grows with a field.

mod fit;
mod groups;
mod text;

use std::borrow::Cow;
use std::collections::BTreeSet;

use fit::Fit;
use groups::{Groups, Key};
use serde::Serialize;
use tickline_format::RequestKey;
use tickline_format::fields::{Value, Values};
use tickline_timeline::{Args, Error, Process, Sink, Slice, Timeline};

use crate::by_name::{ByName, SpanName};
use crate::report::Report;
use crate::requests::{self, RequestRow, RequestSink};
use crate::serving::Metric;
use crate::step_join::WaitingSpans;

/// Of the report's rows, the longest in all.
const MAX_SPANS: usize = 100;
/// How many other fields are remembered, to be suggested.
const MAX_FIELDS: usize = 40;
const REQUEST_METRICS: [Metric; 5] = [Metric::Ttft, Metric::Tpot, Metric::E2el, Metric::Itl, Metric::Queue];
/// The lengths of requests are held against the first few only.
const LENGTH_METRICS: usize = 3;
const REQUEST_FIELDS: [&str; 2] = ["prompt_tokens", "output_tokens"];

/// Serializes to the JSON of `docs/html.md`, and displays as tables.
#[derive(Serialize)]
pub struct Scaling {
    field: String,
    requests: Vec<Curve>,
    spans: Vec<Curve>,
    #[serde(skip)]
    fields: BTreeSet<String>,
}

#[derive(Serialize)]
struct Curve {
    #[serde(flatten)]
    name: SpanName,
    groups: Vec<groups::Row>,
    fit: Option<Fit>,
}

impl Scaling {
    /// Reads the timeline of `report` again. A span without the field takes that of its step.
    pub fn new(timeline: &Timeline, report: &Report, field: &str, progress: impl FnMut(u64)) -> Result<Self, Error> {
        let mut sink = Grouping {
            picker: Picker { field, found: None, seen: BTreeSet::new() },
            report,
            spans: ByName::new(&report.names, report.spans.iter().take(MAX_SPANS)),
            steps: WaitingSpans::new(),
            requests: Default::default(),
            of_requests: Default::default(),
        };
        requests::walk(timeline, &mut sink, progress)?;

        let curve = |(name, groups): (SpanName, Groups)| {
            let groups = groups.rows();
            (!groups.is_empty()).then(|| Curve { name, fit: Fit::new(&groups), groups })
        };
        let metric = |metric: Metric| SpanName::plain(metric.title());
        let mut fields = sink.picker.seen;
        fields.extend(report.serving.iter().flat_map(|_| REQUEST_FIELDS).map(String::from));
        Ok(Self {
            field: field.to_owned(),
            requests: REQUEST_METRICS.map(metric).into_iter().zip(sink.requests).filter_map(curve).collect(),
            spans: sink.spans.items.into_iter().filter_map(curve).collect(),
            fields,
        })
    }

    /// If nothing has the field: some that were recorded.
    pub fn other_fields(&self) -> Option<Vec<&str>> {
        (self.spans.is_empty() && self.requests.is_empty()).then(|| self.fields.iter().map(String::as_str).collect())
    }
}

/// Finds the field among a slice's args, so that it has the name and the value that the trace shows.
struct Picker<'a> {
    field: &'a str,
    found: Option<Key>,
    seen: BTreeSet<String>,
}

impl Args for Picker<'_> {
    fn field(&mut self, key: &str, value: Value<'_>) {
        if key == self.field {
            self.found = Key::new(value);
        } else if self.seen.len() < MAX_FIELDS && !self.seen.contains(key) {
            self.seen.insert(key.to_owned());
        }
    }

    fn micros(&mut self, key: &'static str, ns: u64) {
        self.field(key, Value::F64(ns as f64 / 1e3));
    }

    fn list<'a>(&mut self, _: &'static str, _: impl Iterator<Item = Cow<'a, str>>) {}
}

struct Grouping<'a> {
    picker: Picker<'a>,
    report: &'a Report,
    spans: ByName<'a, Groups>,
    /// A span's place in `spans` and its length wait for its step's value.
    steps: WaitingSpans<(usize, u64), Option<Key>>,
    requests: [Groups; REQUEST_METRICS.len()],
    /// The field's value for each request in flight that has it.
    of_requests: foldhash::HashMap<(RequestKey, Option<usize>), Key>,
}

/// An integer id names a request only in its own process.
fn identity(key: RequestKey, process: usize) -> (RequestKey, Option<usize>) {
    (key, (!key.is_text()).then_some(process))
}

impl Sink for Grouping<'_> {
    fn slice(&mut self, slice: &Slice<'_>) {
        let index = self.report.warmup.admits(slice).then(|| self.spans.index(slice)).flatten();
        let is_step = slice.as_step().is_some();
        if slice.has_args() && (is_step || index.is_some()) {
            slice.args(&mut self.picker);
        }
        let (own, item) = (self.picker.found.take(), index.map(|index| (index, slice.time.duration())));
        let mut count = |(index, ns): (usize, u64), key: Option<&Option<Key>>| {
            if let Some(Some(key)) = key {
                self.spans.items[index].1.add(key, ns);
            }
        };
        match item {
            Some(item) if own.is_none() && !is_step => self.steps.add_span(slice, item, &mut count),
            Some(item) => count(item, Some(&own)),
            None => {}
        }
        if is_step {
            self.steps.add_step(slice, own, count);
        }
    }

    fn request_field(&mut self, process: &Process, request: RequestKey, field: &[u8]) {
        if let Some((Some(key), value)) = Values(field).next() {
            self.picker.field(key, value);
            self.of_requests.extend(self.picker.found.take().map(|key| (identity(request, process.index), key)));
        }
    }
}

impl RequestSink for Grouping<'_> {
    const NEEDS_CHUNKS: bool = true;

    fn row(&mut self, row: RequestRow) {
        let recorded = self.of_requests.remove(&identity(row.key, row.process));
        let (Some(arrival), Some(latencies)) = (row.arrival, self.report.latencies_of(&row)) else { return };
        let length = REQUEST_FIELDS.iter().position(|&field| field == self.picker.field);
        let (key, metrics) = match (recorded, length) {
            (Some(key), _) => (key, REQUEST_METRICS.len()),
            (None, Some(length)) => {
                (Key::Number([arrival.prompt_tokens, row.output_tokens()][length] as f64), LENGTH_METRICS)
            }
            (None, None) => return,
        };
        for (groups, metric) in self.requests.iter_mut().zip(REQUEST_METRICS).take(metrics) {
            for ns in metric.values(&row, latencies) {
                groups.add(&key, ns);
            }
        }
    }
}
