//! How long a process's steps waited for a core, and how long its cgroup was throttled.

use tickline_timeline::{Interval, Sample};

use crate::series::Series;
use crate::steps::Step;
use crate::usage::SystemSample;

/// The recorder samples about this often, and writes a value only when it changes.
const PERIOD_NS: u64 = 265_000_000;

#[derive(Default)]
pub(crate) struct CpuWaits {
    /// What the steps' own counts show.
    descheduled: Series,
    off_cpu: Series,
    /// Of each thread, by the name of its counter.
    run_queues: Vec<(String, Counter)>,
    throttled: Counter,
}

/// Each sample is the amount since the one before.
#[derive(Default)]
struct Counter {
    series: Series,
    last: Option<(u64, f64)>,
}

impl Counter {
    fn add(&mut self, at: u64, ns: f64) {
        let start = at.saturating_sub(PERIOD_NS);
        if let Some((last_at, last_ns)) = self.last.filter(|&(last_at, _)| last_at + PERIOD_NS / 2 < start) {
            let held = Interval { start: last_at, end: start };
            self.series.add(held, last_ns * held.duration() as f64 / PERIOD_NS as f64);
        }
        self.series.add(Interval { start, end: at }, ns);
        self.last = Some((at, ns));
    }

    fn within(&self, time: Interval) -> f64 {
        let held = self.last.map_or(0.0, |(at, ns)| ns * time.end.saturating_sub(at.max(time.start)) as f64);
        self.series.within(time) + held / PERIOD_NS as f64
    }
}

impl CpuWaits {
    #[inline]
    pub(crate) fn add_step(&mut self, step: &Step) {
        let length = step.time.duration();
        if let Some(ns @ 1..) = step.usage.descheduled_ns(length) {
            self.descheduled.add(step.time, ns as f64);
        }
        if let Some(cpu_ns) = step.usage.cpu_ns {
            self.off_cpu.add(step.time, length.saturating_sub(cpu_ns) as f64);
        }
    }

    pub(crate) fn add_sample(&mut self, sample: &Sample<'_>) {
        match SystemSample::of(sample) {
            Some(SystemSample::Throttled { ns }) => self.throttled.add(sample.at, ns),
            Some(SystemSample::RunQueueWait { ns }) => {
                let known = self.run_queues.iter().position(|(name, _)| name == sample.name);
                let place = known.unwrap_or(self.run_queues.len());
                if known.is_none() {
                    self.run_queues.push((sample.name.to_owned(), Counter::default()));
                }
                self.run_queues[place].1.add(sample.at, ns);
            }
            None => {}
        }
    }

    /// How long the steps in `time` were ready to run and had no core, throttled or not.
    pub(crate) fn within(&self, time: Interval) -> f64 {
        let queued: f64 = self.run_queues.iter().map(|(_, counter)| counter.within(time)).sum();
        // The counters cover the time between steps too, and throttling that of every thread.
        let counted = queued.max(self.throttled.within(time)).min(self.off_cpu.within(time));
        counted.max(self.descheduled.within(time))
    }

    /// Whether the cgroup's limit accounts for half of a wait of `ns` in `time`.
    pub(crate) fn is_throttled(&self, time: Interval, ns: f64) -> bool {
        // A sample does not say when in its period the throttling was.
        let around = Interval { start: time.start.saturating_sub(PERIOD_NS), end: time.end + PERIOD_NS };
        ns > 0.0 && 2.0 * self.throttled.within(around) >= ns
    }
}
