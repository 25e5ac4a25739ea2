//! Counters over the run: the KV cache, the queues and the rest.

use foldhash::HashMap;
use serde::Serialize;
use tickline_timeline::{Sample, entry};

use super::chart::{Bins, label, seconds};
use crate::labels::Labels;
use crate::usage::SystemSample;

/// Of each group, so that many counters of one kind leave room for the others.
const MAX_CURVES: usize = 8;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Group {
    KvCache,
    Queues,
    CpuWaits,
    Other,
}

impl Group {
    fn of(sample: &Sample<'_>) -> Self {
        let name = sample.name.to_lowercase();
        if name.starts_with("kv") {
            Self::KvCache
        } else if name.starts_with("requests ") || ["queue", "waiting", "running"].iter().any(|it| name.starts_with(it))
        {
            Self::Queues
        } else if matches!(SystemSample::of(sample), Some(SystemSample::RunQueueWait { .. })) {
            Self::CpuWaits
        } else {
            Self::Other
        }
    }
}

/// The lowest, the highest and the last sample, each with its time.
type Bin = Option<[(u64, f64); 3]>;

struct Counter {
    name: String,
    process: usize,
    group: Group,
    bins: Vec<Bin>,
}

#[derive(Serialize)]
pub(super) struct Curve {
    name: String,
    group: Group,
    seconds: Vec<f64>,
    values: Vec<f64>,
}

#[derive(Serialize)]
pub(super) struct Curves {
    curves: Vec<Curve>,
    has_more: bool,
}

pub(super) struct Counters {
    bins: Bins,
    all: Vec<Counter>,
    /// By process and name, the place in `all`.
    places: Vec<HashMap<String, usize>>,
    has_more: bool,
}

impl Counters {
    pub(super) fn new(bins: Bins) -> Self {
        Self { bins, all: Vec::new(), places: Vec::new(), has_more: false }
    }

    pub(super) fn add(&mut self, sample: &Sample<'_>) {
        let Some(place) = self.place_of(sample) else {
            self.has_more = true;
            return;
        };
        let point = (sample.at, sample.value);
        let [lowest, highest, last] =
            entry(&mut self.all[place].bins, self.bins.index(sample.at)).get_or_insert([point; 3]);
        for (is_beaten, kept) in
            [(point.1 < lowest.1, lowest), (point.1 > highest.1, highest), (point.0 >= last.0, last)]
        {
            if is_beaten {
                *kept = point;
            }
        }
    }

    fn place_of(&mut self, sample: &Sample<'_>) -> Option<usize> {
        let places = entry(&mut self.places, sample.process.index);
        if let Some(&place) = places.get(sample.name) {
            return Some(place);
        }
        let group = Group::of(sample);
        if self.all.iter().filter(|counter| counter.group == group).count() == MAX_CURVES {
            return None;
        }
        places.insert(sample.name.to_owned(), self.all.len());
        self.all.push(Counter { name: label(sample.name), process: sample.process.index, group, bins: Vec::new() });
        Some(self.all.len() - 1)
    }

    pub(super) fn finish(self, labels: &Labels<'_>) -> Curves {
        let curve = |Counter { name, process, group, bins }| {
            // The sort is stable, so of the samples at one time the last stays last.
            let mut points: Vec<_> = bins.into_iter().flatten().flatten().collect();
            points.sort_by_key(|point| point.0);
            points.dedup();
            let (seconds, values) = points.into_iter().map(|(at, value)| (seconds(at), value)).unzip();
            Curve { name: format!("{name}{}", label(&labels.of_process(process))), group, seconds, values }
        };
        Curves { curves: self.all.into_iter().map(curve).collect(), has_more: self.has_more }
    }
}
