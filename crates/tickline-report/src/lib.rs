//! Where the time went, and what the requests of a server saw: statistics over a [`Timeline`].

#![forbid(unsafe_code)]

mod analysis;
mod bubbles;
mod csv_views;
mod devices;
mod diff;
mod distribution;
mod explain;
mod gather;
mod hops;
mod html;
mod names;
mod ranks;
mod requests;
mod rows;
mod scaling;
mod serving;
mod spans;
mod steps;
mod text;

pub use csv_views::{write_csv, write_span_csv};
pub use diff::{Diff, Side};
pub use html::html_page;
pub use rows::{Latencies, RequestRow, RequestRows};
pub use scaling::Scaling;
use serde::Serialize;
pub use serving::Limits;
use tickline_timeline::{Basis, Error, HostClock, Sink, Slice, Summary, Timeline, entry};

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
    findings: Vec<explain::Finding>,
    spans: Vec<spans::Row>,
    events: Vec<spans::EventRow>,
    /// `None` if no request was recorded.
    serving: Option<serving::Serving>,
    bubbles: Vec<bubbles::Row>,
    devices: Vec<devices::DeviceRow>,
    device_steps: Vec<devices::StepRow>,
    clocks: Vec<ClockRow>,
    links: Vec<hops::LinkRow>,
    exposed: Vec<hops::ExposedRow>,
    stragglers: Vec<ranks::StragglerRow>,
    straggler_by_step: Vec<ranks::StepStraggler>,
    steps: Vec<analysis::StepRow>,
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
    #[serde(skip)]
    text: String,
}

#[derive(Serialize)]
struct ClockRow {
    host: String,
    aligned_by: &'static str,
    correction_ms: f64,
    error_us: Option<f64>,
    drift_ppm: Option<f64>,
    drift_error_ppm: Option<f64>,
    text: String,
}

impl From<&HostClock> for ClockRow {
    fn from(clock: &HostClock) -> Self {
        let (drift_ppm, drift_error_ppm) = clock.drift_ppm.map(|[drift, doubt]| (drift, doubt)).unzip();
        let aligned_by = match clock.basis {
            Basis::Reference => "reference",
            Basis::Messages => "transfers",
            Basis::OneWay => "one-way transfers",
            Basis::WallTime => "wall time",
        };
        let (correction_ms, error_us) = (ms(clock.correction_ns as f64), clock.error_ns.map(|ns| ns as f64 / 1e3));
        Self {
            host: clock.name.clone(),
            aligned_by,
            correction_ms,
            error_us,
            drift_ppm,
            drift_error_ppm,
            text: clock.to_string(),
        }
    }
}

/// Turns the numbers of processes and names back into text.
struct Labels<'a> {
    timeline: &'a Timeline,
    names: &'a names::Names,
}

impl Labels<'_> {
    /// With its pid, if another process has its name.
    fn process(&self, index: usize) -> String {
        let processes = || self.timeline.captures().map(|(_, process)| process);
        let Some(own) = processes().nth(index) else { return String::new() };
        let is_shared = processes().any(|other| other.name == own.name && other.pid != own.pid);
        if is_shared { format!("{} (pid {})", own.name, own.pid) } else { own.name.clone() }
    }

    fn pid(&self, index: usize) -> u32 {
        self.timeline.captures().nth(index).map_or(0, |(_, process)| process.pid)
    }

    fn name(&self, number: u32) -> String {
        self.names[number].text.clone()
    }
}

impl Report {
    /// Reads the timeline once, or twice with a warm-up. `progress` is as for [`Timeline::walk`].
    pub fn new(timeline: &Timeline, options: Options, mut progress: impl FnMut(u64)) -> Result<Self, Error> {
        let mut warmup = Warmup { steps: options.warmup_steps, ..Warmup::default() };
        if options.warmup_steps > 0 {
            timeline.walk(&mut warmup, &mut progress)?;
        }
        let mut analysis = analysis::Analysis::new(timeline, options.limits, warmup.ends.clone());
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
        let analysis::Outcomes { totals, stalls } = analysis.requests.finish();
        let analysis::OfSteps { devices, hops, mut ranks, peers, rows: steps } = analysis.of_steps;
        let (serving, labels) = (totals.finish(), Labels { timeline, names: &analysis.names });
        let findings = explain::findings((&peers, &stalls, &mut ranks), (&spans, serving.as_ref()), &labels);
        let ((devices, device_steps), (stragglers, straggler_by_step)) =
            (devices.finish(&labels), ranks.finish(&labels));
        let (links, exposed, unmatched) = hops.finish(&labels);
        notes.extend(
            (unmatched > 0).then(|| format!("{unmatched} transfers were seen at one end only, and are in no link.")),
        );
        let lost_row = |lost: &tickline_timeline::Lost| LostRow {
            cause: lost.to.to_string(),
            events: lost.events,
            details: lost.details,
            text: lost.to_string(),
        };
        Ok(Self {
            findings,
            spans,
            events,
            serving,
            bubbles: analysis.bubbles.finish(),
            devices,
            device_steps,
            clocks: timeline.clocks().iter().map(ClockRow::from).collect(),
            links,
            exposed,
            stragglers,
            straggler_by_step,
            steps,
            warmup_steps: options.warmup_steps,
            lost: lost.iter().map(lost_row).collect(),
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
