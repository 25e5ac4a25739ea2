//! `kvcache.csv` and `request_status.csv`.

use tickline_timeline::{Error, Sample, entry};

use super::folder::{Folder, Origin};
use super::sheet::{Cells, Sheet};

pub(super) const KV_COLUMNS: &str =
    "total_blocks,used_blocks,free_blocks,blocks_allocated,blocks_freed,kvcache_usage_rate";
const STATUS_HEADER: &str = "hostuid,pid,start_datetime,relative_timestamp(ms),waiting,running,swapped,timestamp(ms)";

/// The states of requests, each with its column. A preempted request is back in the queue.
const STATES: [(&str, usize); 6] =
    [("WAITING", 0), ("PENDING", 0), ("PREEMPTED", 0), ("RECOMPUTE", 0), ("RUNNING", 1), ("SWAPPED", 2)];

#[derive(Clone, Copy, Default)]
pub(super) struct KvCache {
    total: Option<f64>,
    free: Option<f64>,
    /// Since the last row.
    allocated: f64,
    freed: f64,
}

impl KvCache {
    fn set_free(&mut self, free: f64) {
        let change = free - self.free.replace(free).or(self.total).unwrap_or(free);
        if change < 0.0 {
            self.allocated -= change;
        } else {
            self.freed += change;
        }
    }

    /// What a row shows. The next row counts its changes from here.
    pub(super) fn take_changes(&mut self) -> Self {
        std::mem::replace(self, Self { allocated: 0.0, freed: 0.0, ..*self })
    }

    /// The cells of `KV_COLUMNS`.
    pub(super) fn fill(self, cells: &mut Cells) {
        let used = self.total.zip(self.free).map(|(total, free)| total - free);
        let rate = used.zip(self.total).map(|(used, total)| used / total).filter(|rate| rate.is_finite());
        cells.number(self.total).number(used).number(self.free);
        cells.number(self.free.and(Some(self.allocated))).number(self.free.and(Some(self.freed))).rounded(rate);
    }
}

#[derive(Default)]
struct Process {
    /// For `kvcache.csv` and for `batch.csv`.
    kv_caches: [KvCache; 2],
    /// By `STATES`.
    requests: [f64; STATES.len()],
    /// When they changed, if that has no row yet. A request leaves one state and enters the next at the same time.
    changed: Option<u64>,
}

pub(super) struct Counters<'a> {
    origins: &'a [Origin],
    processes: Vec<Process>,
    kv_cache: Sheet,
    status: Sheet,
}

impl<'a> Counters<'a> {
    pub(super) fn new(folder: &Folder<'_>, origins: &'a [Origin]) -> Result<Self, Error> {
        let kv_cache = folder.sheet("kvcache.csv", &format!("name,start_time,{KV_COLUMNS}"))?;
        Ok(Self {
            origins,
            processes: Vec::new(),
            kv_cache,
            status: folder.sheet("request_status.csv", STATUS_HEADER)?,
        })
    }

    /// For the rows of `batch.csv`.
    pub(super) fn kv_cache(&mut self, process: usize) -> &mut KvCache {
        &mut entry(&mut self.processes, process).kv_caches[1]
    }

    pub(super) fn add(&mut self, &Sample { process, name, at, value, .. }: &Sample<'_>) {
        let known = entry(&mut self.processes, process.index);
        let state = name.strip_prefix("requests ").unwrap_or_default();
        if name == "kv_total_blocks" {
            for cache in &mut known.kv_caches {
                cache.total = Some(value);
            }
        } else if name == "kv_free_blocks" {
            for cache in &mut known.kv_caches {
                cache.set_free(value);
            }
            self.kv_cache
                .add(at, |cells| known.kv_caches[0].take_changes().fill(cells.text("KVCacheStatus").datetime(at)));
        } else if let Some(state) = STATES.iter().position(|(other, _)| other.eq_ignore_ascii_case(state)) {
            if known.changed != Some(at) {
                self.write_status(process.index);
            }
            let known = &mut self.processes[process.index];
            known.requests[state] = value;
            known.changed = Some(at);
        }
    }

    fn write_status(&mut self, process: usize) {
        let (known, origin) = (&mut self.processes[process], &self.origins[process]);
        let Some(at) = known.changed.take() else { return };
        let mut columns = [0.0; 3];
        for (&(_, column), count) in STATES.iter().zip(known.requests) {
            columns[column] += count;
        }
        self.status.add(at, |cells| {
            cells.text(&origin.host).number(Some(origin.pid)).datetime(at).ms(Some(at));
            for count in columns {
                cells.number(Some(count));
            }
            cells.unix_ms(at);
        });
    }

    pub(super) fn check(&mut self) -> Result<(), Error> {
        self.kv_cache.check().and(self.status.check())
    }

    pub(super) fn finish(mut self) -> [Sheet; 2] {
        for process in 0..self.processes.len() {
            self.write_status(process);
        }
        [self.kv_cache, self.status]
    }
}
