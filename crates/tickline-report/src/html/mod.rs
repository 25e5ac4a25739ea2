//! The report as one page that needs no network.

mod counters;
mod histogram;
mod phases;
mod prune;
mod timelines;
mod waterfall;

use serde_json::{Value, json};
use tickline_timeline::{Error, Sample, Served, Sink, Slice, Timeline, Tokens};

use crate::gather::Since;
use crate::{Report, RequestRows, Scaling};

/// Each chart's data is bounded by itself, and all of it with the code to about 3 MB at most. The tables get this much.
const MAX_TABLE_BYTES: usize = 1_500_000;
const MAX_FINDING_BYTES: usize = 200_000;
/// How many parts the run is split into. Each keeps its extremes, so no peak is lost.
const BINS: usize = 600;
const MAX_LABEL_CHARS: usize = 80;

/// Reads the timeline of `report` again, for the charts.
pub fn html_page(
    timeline: &Timeline,
    report: &Report,
    scaling: Option<&Scaling>,
    mut progress: impl FnMut(u64),
) -> Result<String, Error> {
    let bins = Bins { width_ns: timeline.end() / BINS as u64 + 1 };
    let mut charts = Charts {
        since: Since::new(timeline, report.warmup_steps, &mut progress)?,
        runs: timeline.captures().map(|(_, process)| process.run).collect(),
        timelines: timelines::Timelines::new(report, bins),
        phases: phases::Phases::new(report),
        counters: counters::Counters::new(bins),
        rows: RequestRows::new(timeline),
        waterfall: waterfall::Waterfall::default(),
    };
    timeline.walk(&mut charts, progress)?;

    let processes: Vec<_> = timeline.captures().map(|(_, process)| &process.name).collect();
    let mut shown = json!(report);
    drop_rows_of_steps(&mut shown);
    // Apart from the tables, so that long ones cost the findings nothing.
    let (findings, _) = prune::to_fit(shown["findings"].take(), MAX_FINDING_BYTES);
    let tables = json!({"report": shown, "scaling": scaling, "processes": processes});
    let (tables, is_pruned) = prune::to_fit(tables, MAX_TABLE_BYTES);
    let data = json!({
        "findings": findings,
        "segments": crate::hops::SEGMENTS,
        "tables": tables,
        "is_pruned": is_pruned,
        "version": env!("CARGO_PKG_VERSION"),
        "began_unix_ms": timeline.base_ns / 1_000_000,
        "seconds": seconds(timeline.end()),
        "process_count": timeline.process_count(),
        "histograms": histogram::of_latencies(report),
        "timelines": charts.timelines.finish(),
        "phases": charts.phases.finish(),
        "counters": charts.counters.finish(timeline.process_count() > 1),
        "waterfall": charts.waterfall.finish(),
    });
    Ok(format!(
        include_str!("assets/page.html"),
        licence = include_str!("vendor/uplot-1.6.32/LICENSE"),
        library_style = include_str!("vendor/uplot-1.6.32/uPlot.min.css"),
        library = include_str!("vendor/uplot-1.6.32/uPlot.iife.min.js"),
        style = include_str!("assets/page.css"),
        script = concat!(
            include_str!("assets/elements.js"),
            include_str!("assets/charts.js"),
            include_str!("assets/page.js")
        ),
        data = prune::embedded(&data),
    ))
}

/// The page shows their sums.
fn drop_rows_of_steps(report: &mut Value) {
    for key in ["steps", "straggler_by_step"] {
        report[key].take();
    }
    report["links"].as_array_mut().into_iter().flatten().for_each(|link| _ = link["steps"].take());
}

#[derive(Clone, Copy)]
struct Bins {
    width_ns: u64,
}

impl Bins {
    fn index(self, at: u64) -> usize {
        (at / self.width_ns).min(BINS as u64) as usize
    }
}

/// To the microsecond.
fn seconds(ns: u64) -> f64 {
    (ns / 1000) as f64 / 1e6
}

fn label(text: &str) -> String {
    prune::shortened(text, MAX_LABEL_CHARS)
}

struct Charts {
    since: Since,
    /// By process.
    runs: Vec<usize>,
    timelines: timelines::Timelines,
    phases: phases::Phases,
    counters: counters::Counters,
    rows: RequestRows,
    waterfall: waterfall::Waterfall,
}

impl Sink for Charts {
    fn slice(&mut self, slice: &Slice<'_>) {
        if self.since.admits(slice) {
            self.timelines.add(slice);
            self.phases.add(slice);
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        self.counters.add(sample);
    }

    fn tokens(&mut self, chunk: &Tokens<'_>) {
        self.rows.tokens(chunk);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.rows.request(request);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.rows.checkpoint(now)?;
        let rows = self.rows.ready().filter(|row| self.since.covers(self.runs[row.process], row.time.start));
        rows.for_each(|row| self.waterfall.add(&row));
        Ok(())
    }
}
