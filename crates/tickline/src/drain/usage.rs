//! Tracks of CPU and memory use, and of waiting for the CPU. What the system does not offer gets no track.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::HashMap;
use tickline_format::Reading;

use super::thread::Thread;
use crate::sys::{clock, host, thread};

const MIB: f64 = 1024.0 * 1024.0;

#[derive(Default)]
pub(super) struct UsageTracks {
    due_ns: Option<u64>,
    /// For each CPU track, how much was busy of how much in all, at its last sample.
    cpu_before: [Option<(f64, f64)>; 3],
    cgroup: Option<Cgroup>,
}

impl UsageTracks {
    /// How long the drain may sleep.
    pub(super) fn next_in(&self) -> Duration {
        let left = |due_ns: u64| due_ns.checked_sub(clock::monotonic_ns());
        self.due_ns.and_then(left).map_or(Duration::MAX, Duration::from_nanos)
    }

    /// Gives `record` a value for each track, if one is due.
    pub(super) fn sample(&mut self, period: Duration, now: Reading, mut record: impl FnMut(&str, f64)) {
        let (now_ns, period_ns) = (now.monotonic_ns, period.as_nanos() as u64);
        let due_ns = self.due_ns.unwrap_or(now_ns);
        if now_ns < due_ns {
            return;
        }
        self.due_ns = Some((due_ns + period_ns).max(now_ns + period_ns / 2));
        let cgroup = self.cgroup.get_or_insert_with(Cgroup::find);

        let wall_ns = clock::monotonic_ns() as f64;
        let cpu = [
            ("process CPU, % of a core", Some((clock::process_cpu_ns() as f64, wall_ns))),
            ("cgroup CPU, % of a core", cgroup.cpu_ns().map(|busy| (busy, wall_ns))),
            ("host CPU, % of all cores", host_cpu()),
        ];
        for ((name, now), before) in cpu.into_iter().zip(&mut self.cpu_before) {
            match (*before, now) {
                // The host's figures move in steps of 10 ms.
                (Some(before), Some(now)) if now.1 <= before.1 => continue,
                (Some(before), Some(now)) => {
                    record(name, rounded(100.0 * (now.0 - before.0).max(0.0) / (now.1 - before.1)))
                }
                _ => {}
            }
            *before = now;
        }
        let resident = numbers("/proc/self/statm").and_then(|pages| Some(pages.get(1)? * host::page_bytes() as f64));
        for (name, bytes) in [
            ("process memory, MiB", resident),
            ("cgroup memory, MiB", cgroup.memory()),
            ("host memory, MiB", host_memory()),
        ] {
            if let Some(bytes) = bytes {
                record(name, rounded(bytes / MIB));
            }
        }
    }
}

/// How long the threads that run steps waited for a core, and how long the cgroup was throttled. Each sample is the
/// milliseconds since the one before.
pub(super) struct Waits {
    due_ns: u64,
    has_run_queue: bool,
    /// `None` if it does not count throttling.
    cgroup: Option<Cgroup>,
    /// By thread number, and 0 for the cgroup: the last total and the last sample.
    before: HashMap<u32, (f64, Option<f64>)>,
}

impl Waits {
    const PERIOD_NS: u64 = 250_000_000;
    const MAX_THREADS: usize = 16;

    pub(super) fn new() -> Self {
        let cgroup = Some(Cgroup::find()).filter(|cgroup| cgroup.throttled_ns().is_some());
        Self { due_ns: 0, has_run_queue: run_queue_ns(thread::id()).is_some(), cgroup, before: HashMap::default() }
    }

    pub(super) fn unavailable(&self) -> impl Iterator<Item = &'static str> {
        [(!self.has_run_queue).then_some("run-queue wait"), self.cgroup.is_none().then_some("cgroup throttling")]
            .into_iter()
            .flatten()
    }

    pub(super) fn sample(&mut self, now: Reading, threads: &[Thread], mut record: impl FnMut(&str, f64)) {
        if now.monotonic_ns < self.due_ns {
            return;
        }
        let mut totals = Vec::new();
        for thread in threads.iter().filter(|thread| thread.runs_steps).take(Self::MAX_THREADS) {
            self.due_ns = now.monotonic_ns + Self::PERIOD_NS;
            let name = format!("run-queue wait, ms: {} {}", thread.name, thread.tid);
            totals.extend(
                self.has_run_queue.then(|| run_queue_ns(thread.tid)).flatten().map(|ns| (thread.number, name, ns)),
            );
        }
        let throttled = self.cgroup.as_ref().filter(|_| self.due_ns > now.monotonic_ns).and_then(Cgroup::throttled_ns);
        totals.extend(throttled.map(|ns| (0, "cgroup throttled, ms".to_owned(), ns)));
        let earlier = std::mem::take(&mut self.before);
        for (key, name, total) in totals {
            let sample = earlier.get(&key).map(|(before, _)| rounded((total - before).max(0.0) / 1e6));
            // A counter holds its value until the next.
            if let Some(changed) = sample.filter(|_| sample != earlier[&key].1) {
                record(&name, changed);
            }
            self.before.insert(key, (total, sample));
        }
    }
}

/// The columns are the time run, the time waited and the number of turns. A kernel that does not count gives zeros.
fn run_queue_ns(tid: u32) -> Option<f64> {
    let columns = numbers(format!("/proc/self/task/{tid}/schedstat"))?;
    (*columns.get(2)? > 0.0).then(|| columns[1])
}

fn rounded(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// The numbers in a file's first line.
fn numbers(path: impl AsRef<Path>) -> Option<Vec<f64>> {
    Some(read_to_string(path).ok()?.lines().next()?.split_whitespace().filter_map(|word| word.parse().ok()).collect())
}

/// The number after `key`, in a text with one such pair a line.
fn value_of(text: &str, key: &str) -> Option<f64> {
    text.lines()
        .map(str::split_whitespace)
        .find_map(|mut words| (words.next()? == key).then(|| words.next()?.parse().ok())?)
}

/// The columns are user, nice, system, idle, iowait, irq, softirq and steal. Sandboxes give zeros.
fn host_cpu() -> Option<(f64, f64)> {
    let columns = numbers("/proc/stat")?;
    let all: f64 = columns.get(..8)?.iter().sum();
    (all > 0.0).then_some((all - columns[3] - columns[4], all))
}

fn host_memory() -> Option<f64> {
    let text = read_to_string("/proc/meminfo").ok()?;
    Some((value_of(&text, "MemTotal:")? - value_of(&text, "MemAvailable:")?) * 1024.0)
}

/// The files of this process's control group, which in a pod is its container. Each is `(version 2, path)`.
struct Cgroup {
    throttling: Option<(bool, PathBuf)>,
    cpu: Option<(bool, PathBuf)>,
    memory: Option<(bool, PathBuf)>,
}

impl Cgroup {
    fn find() -> Self {
        let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
        // Lines are `id:controllers:path`. Version 2 lists no controllers.
        let groups: Vec<_> = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")).collect();
        let file = |controller: &str, old_name: &str, new_name: &str| {
            let old = groups.iter().find(|(controllers, _)| controllers.split(',').any(|name| name == controller));
            let (controllers, path) = old.or(groups.iter().find(|(controllers, _)| controllers.is_empty()))?;
            // In version 1 a mount need not be named as its controllers are listed, but each of them has a link to it.
            let (mounts, name) =
                if old.is_some() { ([controller, controllers], old_name) } else { (["", ""], new_name) };
            let roots = mounts.map(|mount| Path::new("/sys/fs/cgroup").join(mount));
            // A container may have its own group mounted as the root.
            let found = roots
                .iter()
                .flat_map(|root| [root.join(path).join(name), root.join(name)])
                .find(|path| path.exists())?;
            Some((old.is_none(), found))
        };
        Self {
            throttling: file("cpu", "cpu.stat", "cpu.stat"),
            cpu: file("cpuacct", "cpuacct.usage", "cpu.stat"),
            memory: file("memory", "memory.usage_in_bytes", "memory.current"),
        }
    }

    fn cpu_ns(&self) -> Option<f64> {
        let used = match self.cpu.as_ref()? {
            (true, path) => value_of(&read_to_string(path).ok()?, "usage_usec")? * 1000.0,
            (false, path) => *numbers(path)?.first()?,
        };
        (used > 0.0).then_some(used)
    }

    /// A group with no limit on its CPU has no periods, and neither has a sandbox that gives only zeros.
    fn throttled_ns(&self) -> Option<f64> {
        let (is_version_2, path) = self.throttling.as_ref()?;
        let text = read_to_string(path).ok().filter(|text| value_of(text, "nr_periods") > Some(0.0))?;
        if *is_version_2 {
            Some(value_of(&text, "throttled_usec")? * 1000.0)
        } else {
            value_of(&text, "throttled_time")
        }
    }

    fn memory(&self) -> Option<f64> {
        numbers(&self.memory.as_ref()?.1)?.first().copied().filter(|&bytes| bytes > 0.0)
    }
}
