//! Statistics for each name of span.

use foldhash::HashMap;
use serde::Serialize;
use tickline_format::SiteKind;
use tickline_timeline::{Outcome, Slice};

use crate::distribution::Distribution;
use crate::names::Names;
use crate::{entry, ms};

/// Further names are counted together.
const MAX_NAMES: usize = 20_000;
const MAX_WORK_NAMES: usize = 16;
const OTHER_NAMES: &str = "(other names)";

/// Exact values take up to 16 bytes each as their lists grow. The names share room for so many.
const MOST_EXACT_IN_ALL: usize = 2_000_000;
const MOST_EXACT: usize = 100_000;

#[derive(Serialize)]
pub(crate) struct Row {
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

struct Stats {
    name: String,
    number: u32,
    domain: String,
    kind: SiteKind,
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
enum SiteIndex {
    #[default]
    Unseen,
    Fixed(usize),
    ByName(HashMap<String, usize>),
}

#[derive(Default)]
pub(crate) struct Spans {
    all: Vec<Stats>,
    /// Sites with the same name, domain and kind count together.
    by_name: HashMap<(String, String, u8, bool), usize>,
    /// By process and `slot`.
    by_site: Vec<Vec<SiteIndex>>,
    /// How many steps there were, and how many of them with their inside.
    steps: HashMap<StepSite, (u64, u64)>,
}

#[inline(always)]
fn slot(slice: &Slice<'_>) -> usize {
    2 * slice.site_index + usize::from(is_apart(slice))
}

/// Steps and transfers are all recorded, wherever they are.
#[inline(always)]
fn is_apart(slice: &Slice<'_>) -> bool {
    slice.is_in_kept_step && !matches!(slice.site.kind, SiteKind::Step | SiteKind::Transfer)
}

impl Stats {
    /// Work of further names counts as the last that has room.
    #[inline(never)]
    fn add_device_wait(&mut self, ns: u64, work: &str) {
        let known = self.device_waits.iter().position(|(other, _)| other == work);
        let place = known.unwrap_or(self.device_waits.len().min(MAX_WORK_NAMES));
        self.device_waits.extend((place == self.device_waits.len()).then(|| (work.to_owned(), 0)));
        self.device_waits[place].1 = self.device_waits[place].1.saturating_add(ns);
    }
}

impl Spans {
    /// Returns the number of its name.
    #[inline(always)]
    pub(crate) fn add(&mut self, slice: &Slice<'_>, names: &mut Names) -> u32 {
        let index = match self.by_site.get(slice.process.index).and_then(|sites| sites.get(slot(slice))) {
            Some(&SiteIndex::Fixed(index)) => index,
            _ => self.look_up(slice, names),
        };
        let most_exact = MOST_EXACT.min(MOST_EXACT_IN_ALL >> self.all.len().next_power_of_two().ilog2());
        let stats = &mut self.all[index];
        let (mut step, mut self_ns) = (slice.step.filter(|_| slice.site.kind != SiteKind::Transfer), slice.self_ns);
        if let Some((own, has_inside)) = slice.as_step() {
            let (all, with_inside) = self.steps.entry((slice.process.index, own.site)).or_default();
            (*all, *with_inside) = (*all + 1, *with_inside + u64::from(has_inside));
            // Without its children, all of a step would pass for its own time.
            (step, self_ns) = (Some(own), if has_inside { self_ns } else { 0 });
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
                slice.device_wait.inspect(|&(ns, work)| stats.add_device_wait(ns, work));
                stats.durations.add(slice.time.duration(), most_exact);
                stats.self_ns = stats.self_ns.saturating_add(self_ns);
                if let Some(busy) = slice.busy_ns {
                    stats.busy_ns = Some(busy.saturating_add(stats.busy_ns.unwrap_or(0)));
                }
            }
        }
        stats.number
    }

    #[inline(never)]
    fn look_up(&mut self, slice: &Slice<'_>, names: &mut Names) -> usize {
        let site = entry(entry(&mut self.by_site, slice.process.index), slot(slice));
        let mut name = slice.name();
        if let SiteIndex::ByName(known) = site {
            let is_full = self.all.len() >= MAX_NAMES;
            if let Some(&index) = known.get(name).or_else(|| known.get(OTHER_NAMES).filter(|_| is_full)) {
                return index;
            }
            name = if is_full { OTHER_NAMES } else { name };
        }

        let (domain, kind) = (slice.site.domain.clone(), slice.site.kind);
        let index = *self
            .by_name
            .entry((name.to_owned(), domain.clone(), kind as u8, is_apart(slice)))
            .or_insert(self.all.len());
        if index == self.all.len() {
            let (durations, device_waits, step_sites) = Default::default();
            self.all.push(Stats {
                name: name.to_owned(),
                number: names.number(name, slice.site),
                device_waits,
                domain,
                kind,
                in_slow_steps: is_apart(slice),
                durations,
                self_ns: 0,
                busy_ns: None,
                unfinished: 0,
                cancelled: 0,
                step_sites,
            });
        }
        match site {
            SiteIndex::ByName(known) => _ = known.insert(name.to_owned(), index),
            _ if slice.site.name.is_some() => *site = SiteIndex::Fixed(index),
            _ => *site = SiteIndex::ByName(HashMap::from_iter([(name.to_owned(), index)])),
        }
        index
    }

    /// The longest in all first.
    pub(crate) fn finish(mut self, notes: &mut Vec<String>) -> (Vec<Row>, Vec<EventRow>) {
        if self.all.len() > MAX_NAMES {
            notes.push(format!("Names beyond the first {MAX_NAMES} are counted as {OTHER_NAMES}."));
        }
        self.all.sort_by_key(|stats| std::cmp::Reverse((stats.durations.sum(), stats.durations.count())));
        let (spans, events): (Vec<_>, Vec<_>) = self.all.into_iter().partition(|stats| stats.kind.has_duration());
        let row = |mut stats: Stats| {
            let figures = stats.durations.figures();
            let [p50_ms, p90_ms, p99_ms, p999_ms] =
                [0, 1, 2, 3].map(|index| figures.map(|it| ms(it.percentiles[index])));
            let steps = stats.step_sites.iter().filter_map(|site| self.steps.get(site));
            let (all, with_inside) = steps.fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1));
            Row {
                name: stats.name,
                domain: stats.domain,
                is_step: stats.kind == SiteKind::Step,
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
        let event_row =
            |stats: Stats| EventRow { count: stats.durations.count(), name: stats.name, domain: stats.domain };
        (spans.into_iter().map(row).collect(), events.into_iter().map(event_row).collect())
    }
}
