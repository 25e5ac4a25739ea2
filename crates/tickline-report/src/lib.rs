//! Where the time went, and what the requests of a server saw: statistics over a [`Timeline`].

#![forbid(unsafe_code)]

mod bubbles;
mod csv_views;
mod diff;
mod distribution;
mod gather;
mod html;
mod requests;
mod rows;
mod scaling;
mod serving;
mod spans;
mod text;

pub use csv_views::{write_csv, write_span_csv};
pub use diff::{Diff, Side};
pub use html::html_page;
pub use rows::{Latencies, RequestRow, RequestRows};
pub use scaling::Scaling;
use serde::Serialize;
pub use serving::Limits;
use tickline_timeline::{Chunk, Error, Served, Sink, Slice, Summary, Timeline, entry};

/// What to leave out, and what counts as good.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Leaves out all that begins before each process with steps has ended so many.
    pub warmup_steps: u64,
    /// For goodput.
    pub limits: Limits,
}

/// Serializes to the JSON of `docs/report.md`, and displays as tables.
#[derive(Serialize)]
pub struct Report {
    spans: Vec<spans::Row>,
    events: Vec<spans::EventRow>,
    /// `None` if no request was recorded.
    serving: Option<serving::Serving>,
    bubbles: Vec<bubbles::Row>,
    warmup_steps: u64,
    lost: Vec<LostRow>,
    notes: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct LostRow {
    cause: String,
    events: u64,
    details: u64,
}

impl Report {
    /// Reads the timeline once, or twice with a warm-up. `progress` is as for [`Timeline::walk`].
    pub fn new(timeline: &Timeline, options: Options, mut progress: impl FnMut(u64)) -> Result<Self, Error> {
        let mut warmup = Warmup { steps: options.warmup_steps, ..Warmup::default() };
        if options.warmup_steps > 0 {
            timeline.walk(&mut warmup, &mut progress)?;
        }
        let requests = requests::Requests::new(
            timeline.process_count(),
            serving::Totals::new(options.limits, warmup.ends.clone()),
        );
        let mut analysis = Analysis {
            from: warmup.ends.clone(),
            spans: spans::Spans::default(),
            bubbles: Default::default(),
            requests,
        };
        let Summary { lost, warnings, .. } = timeline.walk(&mut analysis, progress)?;

        let mut notes = Vec::new();
        match warmup.ended.iter().max() {
            None if options.warmup_steps > 0 => {
                notes.push("No step was recorded, so no warm-up was left out.".to_owned())
            }
            Some(&most) if most <= options.warmup_steps => notes.push(format!("The warm-up takes all {most} steps.")),
            _ => {}
        }
        if let names @ [_, ..] = &timeline.unavailable()[..] {
            notes.push(format!("Unavailable on this system: {}.", names.join(", ")));
        }
        let (spans, events) = analysis.spans.finish(&mut notes);
        let serving = analysis.requests.finish().finish();
        let lost =
            lost.iter().map(|lost| LostRow { cause: lost.to.to_string(), events: lost.events, details: lost.details });
        Ok(Self {
            spans,
            events,
            serving,
            bubbles: analysis.bubbles.finish(),
            warmup_steps: options.warmup_steps,
            lost: lost.collect(),
            notes,
            warnings,
        })
    }

    /// Files that are damaged, and captures without an end.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

fn ms(ns: f64) -> f64 {
    ns / 1e6
}

/// Finds when the warm-up ends.
#[derive(Default)]
struct Warmup {
    steps: u64,
    /// By process.
    ended: Vec<u64>,
    /// By run.
    ends: Vec<u64>,
}

impl Sink for Warmup {
    const DRAWS: bool = false;

    fn slice(&mut self, slice: &Slice<'_>) {
        if slice.as_step().is_some() {
            let ended = entry(&mut self.ended, slice.process.index);
            *ended += 1;
            if *ended <= self.steps {
                let end = entry(&mut self.ends, slice.process.run);
                *end = slice.time.end.max(*end);
            }
        }
    }
}

struct Analysis {
    /// By run, the end of the warm-up.
    from: Vec<u64>,
    spans: spans::Spans,
    bubbles: bubbles::Bubbles,
    requests: requests::Requests,
}

impl Sink for Analysis {
    const DRAWS: bool = false;

    #[inline(always)]
    fn slice(&mut self, slice: &Slice<'_>) {
        if self.from.get(slice.process.run).is_none_or(|&from| slice.time.start >= from) {
            self.spans.add(slice);
            self.bubbles.add(slice);
        }
    }

    fn chunk(&mut self, chunk: &Chunk<'_>) {
        self.requests.add_chunk(chunk);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.requests.add(request);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.requests.settle(now);
        Ok(())
    }
}
