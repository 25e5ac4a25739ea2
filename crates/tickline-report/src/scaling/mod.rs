//! How the time of spans and requests grows with a field.

mod fit;
mod groups;
mod text;

use std::borrow::Cow;
use std::collections::BTreeSet;

use fit::Fit;
use groups::{Groups, Key};
use serde::Serialize;
use tickline_format::fields::Value;
use tickline_timeline::{Args, Error, Served, Sink, Slice, Timeline, Tokens};

use crate::gather::{ByName, Since, SpanName, StepJoin};
use crate::{Report, RequestRow, RequestRows};

/// Of the report's rows, the longest in all.
const MAX_SPANS: usize = 100;
/// How many other fields are remembered, to be suggested.
const MAX_FIELDS: usize = 40;
const REQUEST_METRICS: [&str; 3] = ["TTFT", "TPOT", "E2E"];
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
    pub fn new(
        timeline: &Timeline,
        report: &Report,
        field: &str,
        mut progress: impl FnMut(u64),
    ) -> Result<Self, Error> {
        let mut sink = Grouping {
            picker: Picker { field, found: None, seen: BTreeSet::new() },
            since: Since::new(timeline, report.warmup_steps, &mut progress)?,
            runs: timeline.captures().map(|(_, process)| process.run).collect(),
            spans: ByName::new(report.spans.iter().take(MAX_SPANS), Groups::default),
            steps: StepJoin::new(),
            rows: RequestRows::new(timeline),
            requests: Default::default(),
        };
        timeline.walk(&mut sink, progress)?;

        let curve = |(name, groups): (SpanName, Groups)| {
            let groups = groups.rows();
            (!groups.is_empty()).then(|| Curve { name, fit: Fit::new(&groups), groups })
        };
        let metric = |name: &str| SpanName { name: name.to_owned(), domain: String::new(), is_step: false };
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
    since: Since,
    /// By process.
    runs: Vec<usize>,
    spans: ByName<Groups>,
    /// A span's place in `spans` and its length wait for its step's value.
    steps: StepJoin<(usize, u64), Option<Key>>,
    rows: RequestRows,
    requests: [Groups; REQUEST_METRICS.len()],
}

impl Sink for Grouping<'_> {
    fn slice(&mut self, slice: &Slice<'_>) {
        let index = self.since.admits(slice).then(|| self.spans.index(slice)).flatten();
        let is_step = slice.as_step().is_some();
        if slice.has_args() && (is_step || index.is_some()) {
            slice.args(&mut self.picker);
        }
        let (own, item) = (self.picker.found.take(), index.map(|index| (index, slice.time.duration())));
        let mut count = |(index, ns): (usize, u64), key: Option<&Option<Key>>| {
            key.and_then(Option::as_ref).inspect(|key| self.spans.items[index].1.add(key, ns));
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

    fn tokens(&mut self, chunk: &Tokens<'_>) {
        self.rows.tokens(chunk);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.rows.request(request);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.rows.checkpoint(now)?;
        let field = REQUEST_FIELDS.iter().position(|&field| field == self.picker.field);
        for RequestRow { process, time, prompt_tokens, output_tokens, latencies, .. } in self.rows.ready() {
            if let Some(tokens) = field.and_then(|field| [prompt_tokens, Some(output_tokens)][field])
                && let Some(latencies) = latencies.filter(|_| self.since.covers(self.runs[process], time.start))
            {
                let values = [latencies.ttft_ns, latencies.tpot_ns, Some(latencies.e2el_ns)];
                for (groups, ns) in self.requests.iter_mut().zip(values) {
                    ns.inspect(|&ns| groups.add(&Key::Number(tokens as f64), ns));
                }
            }
        }
        Ok(())
    }
}
