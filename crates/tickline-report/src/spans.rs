//! Statistics for each name of span.

use foldhash::HashMap;
use serde::Serialize;
use tickline_format::SiteKind;
use tickline_timeline::{Outcome, Slice, entry};

use crate::distribution::Distribution;
use crate::formatting::ms;
use crate::names::{NameId, Names};

const MAX_WORK_NAMES: usize = 16;

/// Exact values take up to 16 bytes each as their lists grow. The names share room for so many.
const MOST_EXACT_IN_ALL: usize = 2_000_000;
const MOST_EXACT: usize = 100_000;

#[derive(Serialize)]
pub(crate) struct Row {
    #[serde(skip)]
    pub(crate) id: NameId,
    #[serde(skip)]
    pub(crate) is_on_device: bool,
    pub(crate) name: String,
    pub(crate) domain: String,
    pub(crate) is_step: bool,
    /// These ran in slow steps that sampling had left out. Among the others they would skew every figure.
    pub(crate) in_slow_steps: bool,
    pub(crate) count: u64,
    pub(crate) total_ms: f64,
    pub(crate) self_ms: f64,
    pub(crate) mean_ms: Option<f64>,
    pub(crate) p50_ms: Option<f64>,
    pub(crate) p90_ms: Option<f64>,
    pub(crate) p99_ms: Option<f64>,
    #[serde(rename = "p99.9_ms")]
    pub(crate) p999_ms: Option<f64>,
    pub(crate) max_ms: Option<f64>,
    pub(crate) exact: bool,
    pub(crate) busy_ms: Option<f64>,
    /// The part of the total in which work that its thread had enqueued was still running, and what that mostly was.
    pub(crate) device_wait_ms: Option<f64>,
    pub(crate) waits_for: Option<String>,
    pub(crate) unfinished: u64,
    pub(crate) cancelled: u64,
    /// Of the kinds of step that it runs in, the share that sampling chose.
    pub(crate) share_of_steps: Option<f64>,
}

#[derive(Serialize)]
pub(crate) struct EventRow {
    pub(crate) name: String,
    pub(crate) domain: String,
    pub(crate) count: u64,
}

/// A process and the number of a site in it.
type StepSite = (usize, u32);

#[derive(Default)]
struct Stats {
    name: NameId,
    in_slow_steps: bool,
    durations: Distribution,
    self_ns: u64,
    busy_ns: Option<u64>,
    /// By the name of the work.
    device_waits: Vec<(String, u64)>,
    unfinished: u64,
    cancelled: u64,
    /// Where it was seen, the latest last.
    step_sites: Vec<StepSite>,
}

#[derive(Default)]
pub(crate) struct Spans {
    /// By name: those outside slow steps that sampling had left out, and those inside.
    all: Vec<[Option<Box<Stats>>; 2]>,
    /// How many `Stats` there are.
    count: usize,
    /// How many steps there were, and how many of them with their inside.
    steps: HashMap<StepSite, (u64, u64)>,
}

/// Steps and transfers are all recorded, wherever they are.
#[inline]
fn is_apart(slice: &Slice<'_>) -> bool {
    slice.is_in_kept_step && !matches!(slice.site.kind, SiteKind::Step | SiteKind::Transfer)
}

impl Stats {
    /// Work of further names counts as the last that has room.
    #[inline(never)]
    fn add_device_wait(&mut self, ns: u64, work: &str) {
        let known = self.device_waits.iter().position(|(other, _)| other == work);
        let place = known.unwrap_or(self.device_waits.len().min(MAX_WORK_NAMES));
        if place == self.device_waits.len() {
            self.device_waits.push((work.to_owned(), 0));
        }
        self.device_waits[place].1 = self.device_waits[place].1.saturating_add(ns);
    }
}

impl Spans {
    #[inline(always)]
    pub(crate) fn add(&mut self, slice: &Slice<'_>, name: NameId) {
        let in_slow_steps = is_apart(slice);
        let stats = entry(&mut self.all, name.index())[usize::from(in_slow_steps)].get_or_insert_with(|| {
            self.count += 1;
            Box::new(Stats { name, in_slow_steps, ..Stats::default() })
        });
        let most_exact = MOST_EXACT.min(MOST_EXACT_IN_ALL >> self.count.next_power_of_two().ilog2());
        let (mut step, mut self_ns) = (slice.step.filter(|_| slice.site.kind != SiteKind::Transfer), slice.self_ns);
        if let Some((own, has_inside)) = slice.as_step() {
            let (all, with_inside) = self.steps.entry((slice.process.index, own.site)).or_default();
            *all += 1;
            *with_inside += u64::from(has_inside);
            step = Some(own);
            // Without its children, all of a step would pass for its own time.
            if !has_inside {
                self_ns = 0;
            }
        }
        if let Some(site) = step.map(|step| (slice.step_process, step.site))
            && stats.step_sites.last() != Some(&site)
        {
            stats.step_sites.retain(|&other| other != site);
            stats.step_sites.push(site);
        }
        match slice.outcome {
            Outcome::Unfinished => stats.unfinished += 1,
            Outcome::Cancelled => stats.cancelled += 1,
            // Its timestamps are flagged.
            Outcome::Moment if slice.on_device.is_some() => {}
            Outcome::Ended | Outcome::Moment => {
                if let Some((ns, work)) = slice.device_wait {
                    stats.add_device_wait(ns, work);
                }
                stats.durations.add(slice.time.duration(), most_exact);
                stats.self_ns = stats.self_ns.saturating_add(self_ns);
                if let Some(busy) = slice.busy_ns {
                    stats.busy_ns = Some(busy.saturating_add(stats.busy_ns.unwrap_or(0)));
                }
            }
        }
    }

    /// The longest in all first.
    pub(crate) fn finish(self, names: &Names) -> (Vec<Row>, Vec<EventRow>) {
        let mut all: Vec<Stats> = self.all.into_iter().flatten().flatten().map(|stats| *stats).collect();
        all.sort_by_key(|stats| std::cmp::Reverse((stats.durations.sum(), stats.durations.count())));
        let (spans, events): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|stats| names[stats.name].kind.has_duration());
        let row = |mut stats: Stats| {
            let figures = stats.durations.figures();
            let [p50_ms, p90_ms, p99_ms, p999_ms] =
                [0, 1, 2, 3].map(|index| figures.map(|it| ms(it.percentiles[index])));
            let steps = stats.step_sites.iter().filter_map(|site| self.steps.get(site));
            let (all, with_inside) = steps.fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1));
            let name = &names[stats.name];
            Row {
                id: stats.name,
                is_on_device: name.is_on_device,
                name: name.text.clone(),
                domain: name.domain.clone(),
                is_step: name.kind == SiteKind::Step,
                in_slow_steps: stats.in_slow_steps,
                count: stats.durations.count(),
                total_ms: ms(stats.durations.sum() as f64),
                self_ms: ms(stats.self_ns as f64),
                mean_ms: figures.map(|figures| ms(figures.mean)),
                p50_ms,
                p90_ms,
                p99_ms,
                p999_ms,
                max_ms: figures.map(|figures| ms(figures.max)),
                exact: figures.is_none_or(|figures| figures.is_exact),
                busy_ms: stats.busy_ns.map(|ns| ms(ns as f64)),
                device_wait_ms: stats.device_waits.iter().map(|&(_, ns)| ms(ns as f64)).reduce(|a, b| a + b),
                waits_for: stats.device_waits.into_iter().max_by_key(|&(_, ns)| ns).map(|(work, _)| work),
                unfinished: stats.unfinished,
                cancelled: stats.cancelled,
                share_of_steps: (all > 0 && !stats.in_slow_steps).then(|| with_inside as f64 / all as f64),
            }
        };
        let event_row = |stats: Stats| EventRow {
            count: stats.durations.count(),
            name: names[stats.name].text.clone(),
            domain: names[stats.name].domain.clone(),
        };
        (spans.into_iter().map(row).collect(), events.into_iter().map(event_row).collect())
    }
}
