//! What each process is doing in a short window of time, for `tickline top`.

use std::collections::BTreeMap;

use tickline_format::{SiteKind, ThreadStack, ThreadState};
use tickline_timeline::{Error, Interval, Sample, Sink, Slice, Timeline};

use crate::distribution::Distribution;
use crate::explain::functions_of;
use crate::formatting::ms;
use crate::labels::{Labels, place};
use crate::names::{NameId, Names};
use crate::requests::{self, RequestRow, RequestSink};
use crate::steps::Steps;

const MOST_EXACT: usize = 10_000;
const MAX_LISTED: usize = 20;

/// One process. Times are in milliseconds, and what it has not recorded is `None`.
#[expect(missing_docs, reason = "the names say it")]
pub struct Overview {
    pub name: String,
    pub steps_per_second: f64,
    /// The median and P99.
    pub step_ms: Option<[f64; 2]>,
    pub mean_batch: Option<f64>,
    /// The requests that have not been scheduled at the window's end.
    pub queued: Option<u64>,
    /// The share of the KV cache that is in use then.
    pub kv_use: Option<f64>,
    /// Medians.
    pub ttft_ms: Option<f64>,
    pub itl_ms: Option<f64>,
    /// Spans with their share of the steps' time, the largest first.
    pub phases: Vec<(String, f64)>,
    /// Functions with their share of the samples of threads that ran, or that run steps.
    pub functions: Vec<(String, f64)>,
}

#[derive(Default)]
struct Totals {
    steps: Distribution,
    members: u64,
    step_threads: Vec<u32>,
    parts: BTreeMap<NameId, u64>,
    queued: Option<u64>,
    /// The total and the free blocks.
    blocks: [Option<f64>; 2],
    ttft: Distribution,
    itl: Distribution,
    stacks: foldhash::HashMap<ThreadStack, u64>,
}

struct Gathering {
    window: Interval,
    names: Names,
    steps: Steps,
    processes: Vec<Totals>,
}

impl Overview {
    /// One for each capture that reaches into the timeline's window.
    pub fn of_each(timeline: &Timeline) -> Result<Vec<Self>, Error> {
        let window = timeline.window.unwrap_or(Interval::ALL);
        let processes = timeline.captures().map(|_| Totals::default()).collect();
        let mut sink = Gathering { window, names: Names::default(), steps: Steps::new(), processes };
        requests::walk(timeline, &mut sink, drop)?;
        timeline.walk_stacks(|samples| {
            let totals = &mut sink.processes[samples.process.index];
            let is_busy =
                |stack: &ThreadStack| stack.state == ThreadState::Running || totals.step_threads.contains(&stack.tid);
            if samples.is_summary
                && window.touches(samples.time)
                && let Some(stack) = samples.stack().filter(is_busy)
            {
                *totals.stacks.entry(stack).or_default() += samples.count;
            }
        });
        let labels = Labels { timeline, names: &sink.names };
        let overview =
            |((capture, process), totals): ((&tickline_timeline::Capture, &tickline_timeline::Process), Totals)| {
                let time = capture.time();
                let seconds = time.end.min(window.end).checked_sub(time.start.max(window.start))? as f64 / 1e9;
                Some(totals.finish(labels.process(process.index), seconds, &labels))
            };
        Ok(timeline.captures().zip(sink.processes).filter_map(overview).collect())
    }
}

/// The largest first, each as a share of all.
fn shares(amounts: impl Iterator<Item = (String, u64)>) -> Vec<(String, f64)> {
    let mut by_name = BTreeMap::<String, u64>::new();
    for (name, amount) in amounts {
        *by_name.entry(name).or_default() += amount;
    }
    let mut amounts = Vec::from_iter(by_name);
    amounts.sort_by_key(|&(_, amount)| std::cmp::Reverse(amount));
    let total = amounts.iter().map(|&(_, amount)| amount).sum::<u64>().max(1) as f64;
    amounts.into_iter().take(MAX_LISTED).map(|(name, amount)| (name, amount as f64 / total)).collect()
}

impl Totals {
    fn finish(mut self, name: String, seconds: f64, labels: &Labels<'_>) -> Overview {
        let median = |values: &mut Distribution| values.figures().map(|figures| ms(figures.percentiles[0]));
        let phase = |id: NameId| {
            if labels.names[id].kind == SiteKind::Step { "(outside its spans)".to_owned() } else { labels.name(id) }
        };
        let functions = functions_of(self.stacks.iter().map(|(stack, &count)| (stack, count)));
        Overview {
            name,
            steps_per_second: self.steps.count() as f64 / seconds.max(1e-3),
            step_ms: self.steps.figures().map(|figures| [figures.percentiles[0], figures.percentiles[2]].map(ms)),
            mean_batch: (self.members > 0).then(|| self.members as f64 / self.steps.count() as f64),
            queued: self.queued,
            kv_use: self.blocks[0]
                .filter(|&total| total > 0.0)
                .zip(self.blocks[1])
                .map(|(total, free)| 1.0 - free / total),
            ttft_ms: median(&mut self.ttft),
            itl_ms: median(&mut self.itl),
            phases: shares(self.parts.into_iter().map(|(id, ns)| (phase(id), ns))),
            functions: shares(
                functions.into_iter().map(|(name, (frame, count))| (place(&name, &frame.location()), count)),
            ),
        }
    }
}

impl Sink for Gathering {
    const DRAWS: bool = false;

    fn slice(&mut self, slice: &Slice<'_>) {
        let name = self.names.add(slice);
        let Some(step) = self.steps.add(slice, name, &self.names).filter(|step| step.is_whole) else { return };
        let totals = &mut self.processes[step.process];
        totals.steps.add(step.time.duration(), MOST_EXACT);
        totals.members += u64::from(step.amount.batch_size);
        if !totals.step_threads.contains(&step.thread) {
            totals.step_threads.push(step.thread);
        }
        for &(part, ns) in step.parts.iter().filter(|_| step.is_sampled) {
            *totals.parts.entry(part).or_default() += ns;
        }
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        if let Some(index) = ["kv_total_blocks", "kv_free_blocks"].iter().position(|&name| name == sample.name) {
            self.processes[sample.process.index].blocks[index] = Some(sample.value);
        }
    }
}

impl RequestSink for Gathering {
    const NEEDS_CHUNKS: bool = true;

    fn row(&mut self, row: RequestRow) {
        let totals = &mut self.processes[row.process];
        let is_queued = row.ending.is_none() && row.scheduled.is_none() && row.output.time.is_none();
        *totals.queued.get_or_insert(0) += u64::from(is_queued);
        if let Some((arrival, output)) =
            row.arrival.zip(row.output_time()).filter(|(_, output)| output.start >= self.window.start)
        {
            totals.ttft.add(output.start.saturating_sub(arrival.at), MOST_EXACT);
        }
        for gap in row.output.gaps() {
            totals.itl.add(gap, MOST_EXACT);
        }
    }
}
