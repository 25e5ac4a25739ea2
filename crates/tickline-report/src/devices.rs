//! What the devices did: how well their clocks are known, and how busy they were in each kind of step.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;
use tickline_timeline::{OnDevice, Outcome, Slice, entry};

use crate::distribution::Distribution;
use crate::formatting::ms;
use crate::labels::Labels;
use crate::names::NameId;
use crate::steps::Step;

const MOST_EXACT: usize = 20_000;

#[derive(Default, Serialize)]
pub(crate) struct DeviceRow {
    pub(crate) process: String,
    pub(crate) device: String,
    pub(crate) spans: u64,
    pub(crate) unfinished: u64,
    /// By what is wrong with their timestamps.
    pub(crate) flagged: BTreeMap<&'static str, u64>,
    /// The most that any of its times is off by.
    pub(crate) error_us: Option<f64>,
    pub(crate) median_error_us: Option<f64>,
    /// At its last span.
    pub(crate) offset_ns: Option<i64>,
    pub(crate) drift_ppm: Option<f64>,
    pub(crate) drift_error_ppm: Option<f64>,
}

/// A step's work on devices.
#[derive(Clone, Copy, Default, Serialize)]
pub(crate) struct Use {
    pub(crate) busy_ms: f64,
    pub(crate) idle_ms: f64,
    pub(crate) longest_gap_ms: f64,
    pub(crate) launch_delay_ms: f64,
}

#[derive(Serialize)]
pub(crate) struct StepRow {
    pub(crate) process: String,
    pub(crate) step: String,
    pub(crate) count: u64,
    /// Means over the steps, apart from the longest gap.
    #[serde(flatten)]
    pub(crate) each: Use,
}

#[derive(Default)]
pub(crate) struct Devices {
    /// Each with its errors.
    by_device: BTreeMap<(usize, Rc<str>), (DeviceRow, Distribution)>,
    by_step: BTreeMap<(usize, NameId), (u64, Use)>,
    /// By process, when the work of its steps so far has ended.
    ends: Vec<u64>,
}

impl Devices {
    #[inline(never)]
    pub(crate) fn add(&mut self, slice: &Slice<'_>, facts: &OnDevice) {
        let (row, errors) = self.by_device.entry((slice.process.index, Rc::clone(&facts.device))).or_default();
        match facts.flag {
            Some(flag) => *row.flagged.entry(flag).or_default() += 1,
            None if slice.outcome == Outcome::Unfinished => row.unfinished += 1,
            None => {
                errors.add(facts.error_ns, MOST_EXACT);
                row.spans += 1;
                row.offset_ns = Some(facts.offset_ns);
                row.drift_ppm = facts.drift_ppm.map(|[drift, _]| drift);
                row.drift_error_ppm = facts.drift_ppm.map(|[_, doubt]| doubt);
            }
        }
    }

    /// A gap counts from the step's start, or from the end of earlier steps' work if that is later.
    pub(crate) fn add_step(&mut self, step: &Step) -> Option<Use> {
        let mut work = Some(&step.work).filter(|work| !work.is_empty())?.clone();
        work.sort_unstable_by_key(|(time, _)| time.start);
        let earlier_end = entry(&mut self.ends, step.process);
        let (mut used, mut reached) = (Use::default(), work[0].0.start);
        let mut gap = reached.saturating_sub(step.time.start.max(*earlier_end));
        for &(time, delay) in &work {
            gap += time.start.saturating_sub(reached);
            used.idle_ms += ms(gap as f64);
            used.longest_gap_ms = used.longest_gap_ms.max(ms(gap as f64));
            used.busy_ms += ms(time.end.saturating_sub(time.start.max(reached)) as f64);
            used.launch_delay_ms += ms(delay as f64) / work.len() as f64;
            gap = 0;
            reached = reached.max(time.end);
        }
        *earlier_end = reached.max(*earlier_end);
        let (count, sums) = self.by_step.entry((step.process, step.name)).or_default();
        *count += 1;
        *sums = Use {
            busy_ms: sums.busy_ms + used.busy_ms,
            idle_ms: sums.idle_ms + used.idle_ms,
            longest_gap_ms: sums.longest_gap_ms.max(used.longest_gap_ms),
            launch_delay_ms: sums.launch_delay_ms + used.launch_delay_ms,
        };
        Some(used)
    }

    pub(crate) fn finish(self, labels: &Labels<'_>) -> (Vec<DeviceRow>, Vec<StepRow>) {
        let device = |((process, device), (row, mut errors)): ((usize, Rc<str>), (DeviceRow, Distribution))| {
            let (error_us, median_error_us) =
                errors.figures().map(|it| (it.max / 1e3, it.percentiles[0] / 1e3)).unzip();
            DeviceRow { process: labels.process(process), device: device.to_string(), error_us, median_error_us, ..row }
        };
        let step = |((process, name), (count, sums)): ((usize, NameId), (u64, Use))| {
            let [busy_ms, idle_ms, launch_delay_ms] =
                [sums.busy_ms, sums.idle_ms, sums.launch_delay_ms].map(|sum| sum / count as f64);
            let each = Use { busy_ms, idle_ms, launch_delay_ms, ..sums };
            StepRow { process: labels.process(process), step: labels.name(name), count, each }
        };
        (self.by_device.into_iter().map(device).collect(), self.by_step.into_iter().map(step).collect())
    }
}
