//! The report: what one walk finds, in the form of its JSON.

use serde::Serialize;
use tickline_timeline::{Basis, Error, HostClock, Lost, Timeline};

use crate::analysis::{self, Analysis, OfSteps};
use crate::formatting::ms;
use crate::labels::Labels;
use crate::names::Names;
use crate::requests::{self, Latencies, RequestRow};
use crate::serving::{self, Limits};
use crate::warmup::Warmup;
use crate::{bubbles, devices, explain, hops, ranks, spans};

const TOO_MANY_REQUESTS: &str = "There are no serving figures, because more requests were in flight than can be followed. \
    A request whose end is never recorded stays in flight.";
const SPOILT_REQUESTS: &str =
    "There are no serving figures, because the server's requests could not be followed. A warning says why.";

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
    pub(crate) findings: Vec<explain::Finding>,
    pub(crate) slow_steps: Vec<explain::SlowStepRow>,
    pub(crate) spans: Vec<spans::Row>,
    pub(crate) events: Vec<spans::EventRow>,
    /// `None` if no request was recorded, or if the figures would be wrong.
    pub(crate) serving: Option<serving::Serving>,
    /// In that case, why.
    pub(crate) serving_withheld: Option<&'static str>,
    pub(crate) bubbles: Vec<bubbles::Row>,
    pub(crate) devices: Vec<devices::DeviceRow>,
    pub(crate) device_steps: Vec<devices::StepRow>,
    pub(crate) clocks: Vec<ClockRow>,
    pub(crate) links: Vec<hops::LinkRow>,
    pub(crate) exposed: Vec<hops::ExposedRow>,
    pub(crate) stragglers: Vec<ranks::StragglerRow>,
    pub(crate) straggler_by_step: Vec<ranks::StepStraggler>,
    pub(crate) steps: Vec<analysis::StepRow>,
    pub(crate) warmup_steps: u64,
    pub(crate) lost: Vec<LostRow>,
    pub(crate) notes: Vec<String>,
    pub(crate) warnings: Vec<String>,
    /// The samples of the slow steps and of typical ones, for the page.
    #[serde(skip)]
    pub(crate) stacks: [explain::Counts; 2],
    /// Why the recording was saved, if it is an incident.
    #[serde(skip)]
    pub(crate) incident: Option<String>,
    /// These three are for the later walks of the same timeline.
    #[serde(skip)]
    pub(crate) cpu_waits: Vec<crate::cpu_waits::CpuWaits>,
    #[serde(skip)]
    pub(crate) warmup: Warmup,
    #[serde(skip)]
    pub(crate) names: Names,
}

#[derive(Serialize)]
pub(crate) struct LostRow {
    pub(crate) cause: String,
    pub(crate) events: u64,
    pub(crate) details: u64,
    #[serde(skip)]
    pub(crate) text: String,
}

#[derive(Serialize)]
pub(crate) struct ClockRow {
    pub(crate) host: String,
    pub(crate) aligned_by: &'static str,
    pub(crate) correction_ms: f64,
    pub(crate) error_us: Option<f64>,
    pub(crate) drift_ppm: Option<f64>,
    pub(crate) drift_error_ppm: Option<f64>,
    pub(crate) text: String,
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

impl Report {
    /// Reads the timeline once, again for a warm-up, and again for the stacks of slow steps. `progress` is as for [`Timeline::walk`].
    pub fn new(timeline: &Timeline, options: Options, mut progress: impl FnMut(u64)) -> Result<Self, Error> {
        let warmup = Warmup::find(timeline, options.warmup_steps, &mut progress)?;
        let mut analysis = Analysis::new(timeline, options.limits, &warmup);
        let summary = requests::walk(timeline, &mut analysis, progress)?;
        let Analysis { names, spans, bubbles, totals, of_steps, .. } = analysis;
        let OfSteps { devices, hops, mut ranks, explain, rows: steps } = of_steps;
        let labels = Labels { timeline, names: &names };

        let mut notes = Vec::from_iter(warmup.note());
        if let unavailable @ [_, ..] = &timeline.unavailable()[..] {
            notes.push(format!("Unavailable on this system: {}.", unavailable.join(", ")));
        }
        notes.extend(names.note());
        let (spans, events) = spans.finish(&names);
        let serving_withheld = (summary.has_spoilt_requests.then_some(SPOILT_REQUESTS))
            .or((summary.requests_cut_off > 0).then_some(TOO_MANY_REQUESTS));
        let serving = if serving_withheld.is_some() { None } else { totals.finish() };
        let explain::Explanation { findings, slow_steps, stacks, cpu_waits } =
            explain.explain(&mut ranks, &spans, serving.as_ref(), &labels, &summary);
        let (devices, device_steps) = devices.finish(&labels);
        let (stragglers, straggler_by_step) = ranks.finish(&labels);
        let (links, exposed, unmatched) = hops.finish(&labels);
        if unmatched > 0 {
            notes.push(format!("{unmatched} transfers were seen at one end only, and are in no link."));
        }
        let lost_row = |lost: &Lost| LostRow {
            cause: lost.to.to_string(),
            events: lost.events,
            details: lost.details,
            text: lost.to_string(),
        };
        Ok(Self {
            findings,
            slow_steps,
            spans,
            events,
            serving,
            serving_withheld,
            bubbles: bubbles.finish(),
            devices,
            device_steps,
            clocks: timeline.clocks().iter().map(ClockRow::from).collect(),
            links,
            exposed,
            stragglers,
            straggler_by_step,
            steps,
            warmup_steps: options.warmup_steps,
            lost: summary.lost.iter().map(lost_row).collect(),
            notes,
            warnings: summary.warnings,
            stacks,
            incident: timeline.incident().map(|(_, incident, _)| incident.cause.clone()),
            cpu_waits,
            warmup,
            names,
        })
    }

    /// The latencies of a request, if they are among those of this report.
    pub(crate) fn latencies_of(&self, row: &RequestRow) -> Option<Latencies> {
        row.latencies().filter(|_| self.serving.is_some() && self.warmup.is_over(row.run, row.time.start))
    }

    /// The first sentences of each finding, in their order.
    pub fn headlines(&self) -> impl Iterator<Item = &str> {
        self.findings.iter().map(|finding| &*finding.text)
    }

    /// Files that are damaged, captures without an end, hooks that failed, and requests that are left out of the figures.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
