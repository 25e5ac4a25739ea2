//! The report as one page that needs no network.

mod chart;
mod counters;
mod flames;
mod histogram;
mod phases;
mod prune;
mod stages;
mod timelines;
mod waterfall;

use std::collections::BTreeSet;

use chart::{Bins, seconds};
use serde_json::{Value, json};
use tickline_timeline::{Error, Interval, Sample, Sink, Slice, Timeline};

use crate::explain::Finding;
use crate::labels::Labels;
use crate::report::Report;
use crate::requests::{self, RequestRow, RequestSink};
use crate::scaling::Scaling;

/// Each chart's data is bounded by itself, and all of it with the code to about 4 MB at most. The tables get this much.
const MAX_TABLE_BYTES: usize = 1_000_000;
const MAX_FINDING_BYTES: usize = 200_000;

/// Reads the timeline of `report` again, for the charts.
pub fn html_page(
    timeline: &Timeline,
    report: &Report,
    scaling: Option<&Scaling>,
    progress: impl FnMut(u64),
) -> Result<String, Error> {
    let bins = Bins::new(timeline.end());
    let labels = Labels { timeline, names: &report.names };
    let mut charts = Charts {
        report,
        timelines: timelines::Timelines::new(report, bins),
        phases: phases::Phases::new(report),
        counters: counters::Counters::new(bins),
        waterfall: waterfall::Waterfall::new(report, &labels),
    };
    requests::walk(timeline, &mut charts, progress)?;

    let findings = report.findings.iter().zip(&charts.waterfall.named).map(|(it, &request)| finding(it, request));
    let processes: Vec<_> = timeline.captures().map(|(_, process)| &process.name).collect();
    let tables = json!({"report": tables(report, &labels), "scaling": scaling, "processes": processes});
    let window = timeline.window.unwrap_or(Interval::ALL);
    let range_s = [window.start, window.end].map(|at| seconds(at.min(timeline.end())));
    let data = json!({
        // Apart from the tables, so that long ones cost the findings nothing.
        "findings": prune::to_fit(findings.collect(), MAX_FINDING_BYTES),
        "segments": crate::hops::SEGMENTS,
        "tables": prune::to_fit(tables, MAX_TABLE_BYTES),
        "version": env!("CARGO_PKG_VERSION"),
        "began_unix_ms": timeline.base_ns / 1_000_000,
        "range_s": range_s,
        "process_count": timeline.captures().map(|(_, process)| process.pid).collect::<BTreeSet<_>>().len(),
        "has_one_clock": (1..timeline.process_count()).all(|other| timeline.error_between(0, other) == Some(0)),
        "flames": flames::graphs(&report.stacks),
        "histograms": histogram::of_latencies(report),
        "timelines": charts.timelines.finish(),
        "phases": charts.phases.finish(),
        "counters": charts.counters.finish(&labels),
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
            include_str!("assets/bars.js"),
            include_str!("assets/waterfall.js"),
            include_str!("assets/flames.js"),
            include_str!("assets/findings.js"),
            include_str!("assets/page.js")
        ),
        data = prune::embedded(&data),
    ))
}

/// `request` is the serial number of its bar in the waterfall.
fn finding(finding: &Finding, request: Option<u64>) -> Value {
    json!({
        "cause": finding.cause,
        "text": finding.text,
        "evidence": finding.evidence.iter().cloned().chain(finding.remainder()).collect::<Vec<_>>(),
        "command": finding.command,
        "range_s": finding.interval.map(|time| [time.start, time.end].map(seconds)),
        "request": request,
    })
}

/// The report's JSON without what the page shows in another form, and with the processes of each clock.
fn tables(report: &Report, labels: &Labels<'_>) -> Value {
    let mut tables = json!(report);
    for key in ["findings", "slow_steps", "steps", "straggler_by_step"] {
        tables[key].take();
    }
    for link in tables["links"].as_array_mut().into_iter().flatten() {
        link["steps"].take();
    }
    for (row, clock) in tables["clocks"].as_array_mut().into_iter().flatten().zip(labels.timeline.clocks()) {
        let names: BTreeSet<_> = clock.processes.iter().map(|&process| labels.process(process)).collect();
        row["processes"] = json!(names);
    }
    tables
}

struct Charts<'a> {
    report: &'a Report,
    timelines: timelines::Timelines<'a>,
    phases: phases::Phases<'a>,
    counters: counters::Counters,
    waterfall: waterfall::Waterfall<'a>,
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
    const NEEDS_STATES: bool = true;

    fn row(&mut self, row: RequestRow) {
        if self.report.warmup.is_over(row.run, row.time.start) {
            self.waterfall.add(row);
        }
    }
}
