//! The report as one page that needs no network.

mod chart;
mod counters;
mod flames;
mod histogram;
mod phases;
mod prune;
mod timelines;
mod waterfall;

use chart::{Bins, seconds};
use serde_json::{Value, json};
use tickline_timeline::{Error, Sample, Sink, Slice, Timeline};

use crate::report::Report;
use crate::requests::{self, RequestRow, RequestSink};
use crate::scaling::Scaling;

/// Each chart's data is bounded by itself, and all of it with the code to about 3 MB at most. The tables get this much.
const MAX_TABLE_BYTES: usize = 1_500_000;
const MAX_FINDING_BYTES: usize = 200_000;

/// Reads the timeline of `report` again, for the charts.
pub fn html_page(
    timeline: &Timeline,
    report: &Report,
    scaling: Option<&Scaling>,
    progress: impl FnMut(u64),
) -> Result<String, Error> {
    let bins = Bins::new(timeline.end());
    let mut charts = Charts {
        report,
        timelines: timelines::Timelines::new(report, bins),
        phases: phases::Phases::new(report),
        counters: counters::Counters::new(bins),
        waterfall: waterfall::Waterfall::default(),
    };
    requests::walk(timeline, &mut charts, progress)?;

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
        "flames": flames::graphs(&report.stacks),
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
            include_str!("assets/flames.js"),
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
    for link in report["links"].as_array_mut().into_iter().flatten() {
        link["steps"].take();
    }
}

struct Charts<'a> {
    report: &'a Report,
    timelines: timelines::Timelines<'a>,
    phases: phases::Phases<'a>,
    counters: counters::Counters,
    waterfall: waterfall::Waterfall,
}

impl Sink for Charts<'_> {
    fn slice(&mut self, slice: &Slice<'_>) {
        if self.report.warmup.admits(slice) {
            self.timelines.add(slice);
            self.phases.add(slice);
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        self.counters.add(sample);
    }
}

impl RequestSink for Charts<'_> {
    fn row(&mut self, row: RequestRow) {
        if let Some(latencies) = self.report.latencies_of(&row) {
            self.waterfall.add(&row, latencies);
        }
    }
}
