//! Of the processes that ran a step of one name and number, the straggler: the one with the most work of its own.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use serde::Serialize;
use tickline_timeline::Batch;

use crate::distribution::Distribution;
use crate::formatting::ms;
use crate::labels::Labels;
use crate::names::NameId;
use crate::steps::Step;

/// How long after one rank has ended a step the others may, and the most steps that wait for that.
const PATIENCE_NS: u64 = 10_000_000_000;
const MAX_WAITING: usize = 20_000;
const MOST_EXACT: usize = 10_000;
/// How many steps are listed from the start, and how many of those with the longest leads are kept.
const MAX_LISTED: usize = 10_000;
const MAX_WORST: usize = 256;

/// A run, a replica, a name and a number.
type Key = (usize, Option<u64>, NameId, u64);

#[derive(Clone, Copy)]
struct Share {
    process: usize,
    own_ns: u64,
    wait_ns: u64,
    batch: Batch,
}

#[derive(Clone, Copy)]
pub(crate) struct Straggle {
    pub(crate) name: NameId,
    pub(crate) number: u64,
    pub(crate) process: usize,
    /// Over the median of the others.
    pub(crate) lead_ns: u64,
}

/// Of one process and name of step.
#[derive(Default)]
pub(crate) struct Standing {
    /// The steps that it ran with others.
    pub(crate) steps: u64,
    /// Over those in which it was the straggler: its leads, and the medians of the others' own times and waits.
    pub(crate) leads: Distribution,
    pub(crate) others_ns: Distribution,
    pub(crate) others_wait_ns: Distribution,
    pub(crate) last_number: u64,
}

#[derive(Serialize)]
pub(crate) struct StragglerRow {
    pub(crate) step: String,
    pub(crate) process: String,
    pub(crate) steps: u64,
    pub(crate) straggled: u64,
    pub(crate) median_lead_ms: f64,
    pub(crate) max_lead_ms: f64,
}

#[derive(Serialize)]
pub(crate) struct StepStraggler {
    step: String,
    number: u64,
    straggler: String,
    lead_ms: f64,
}

#[derive(Default)]
pub(crate) struct Ranks {
    waiting: HashMap<Key, Vec<Share>>,
    order: VecDeque<(u64, Key)>,
    pub(crate) standings: BTreeMap<(NameId, usize), Standing>,
    listed: Vec<Straggle>,
    pub(crate) worst: Vec<Straggle>,
}

impl Ranks {
    pub(crate) fn add(&mut self, step: &Step) {
        let key = (step.run, step.replica, step.name, step.number);
        // A process that comes a second time has used the number again.
        if self.waiting.get(&key).is_some_and(|shares| shares.iter().any(|share| share.process == step.process)) {
            self.decide(key);
        }
        let shares = self.waiting.entry(key).or_insert_with(|| {
            self.order.push_back((step.time.end, key));
            Vec::new()
        });
        shares.push(Share {
            process: step.process,
            own_ns: step.own_ns(),
            wait_ns: step.others_wait_ns,
            batch: step.batch,
        });
    }

    pub(crate) fn settle(&mut self, now: u64) {
        loop {
            let is_full = self.order.len() > MAX_WAITING;
            let Some((_, key)) =
                self.order.pop_front_if(|&mut (end, _)| is_full || end.saturating_add(PATIENCE_NS) <= now)
            else {
                return;
            };
            self.decide(key);
        }
    }

    fn decide(&mut self, key @ (_, _, name, number): Key) {
        // Replicas that do not say so count their steps alike too, but have batches of their own and wait for nobody.
        let are_ranks = |shares: &Vec<Share>| {
            shares.iter().any(|it| it.wait_ns > 0) || shares.iter().all(|it| it.batch == shares[0].batch)
        };
        let Some(mut shares) = self.waiting.remove(&key).filter(|shares| shares.len() > 1 && are_ranks(shares)) else {
            return;
        };
        for share in &shares {
            self.standings.entry((name, share.process)).or_default().steps += 1;
        }
        shares.sort_unstable_by_key(|share| share.own_ns);
        let Some(last) = shares.pop() else { return };
        let middle = shares[shares.len() / 2];
        let straggle = Straggle { name, number, process: last.process, lead_ns: last.own_ns - middle.own_ns };
        let standing = self.standings.entry((name, last.process)).or_default();
        standing.leads.add(straggle.lead_ns, MOST_EXACT);
        standing.others_ns.add(middle.own_ns, MOST_EXACT);
        standing.others_wait_ns.add(middle.wait_ns, MOST_EXACT);
        standing.last_number = number;
        if self.listed.len() < MAX_LISTED {
            self.listed.push(straggle);
        }
        if self.worst.len() >= 2 * MAX_WORST {
            self.worst.sort_unstable_by_key(|it| std::cmp::Reverse(it.lead_ns));
            self.worst.truncate(MAX_WORST);
        }
        self.worst.push(straggle);
    }

    /// The most often first.
    pub(crate) fn finish(self, labels: &Labels<'_>) -> (Vec<StragglerRow>, Vec<StepStraggler>) {
        let row = |((name, process), mut standing): ((NameId, usize), Standing)| {
            let leads = standing.leads.figures()?;
            let (step, process, straggled) = (labels.name(name), labels.process(process), standing.leads.count());
            let (median_lead_ms, max_lead_ms) = (ms(leads.percentiles[0]), ms(leads.max));
            Some(StragglerRow { step, process, steps: standing.steps, straggled, median_lead_ms, max_lead_ms })
        };
        let mut rows: Vec<_> = self.standings.into_iter().filter_map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.straggled));
        let listed = |it: Straggle| {
            let (step, straggler) = (labels.name(it.name), labels.process(it.process));
            StepStraggler { step, number: it.number, straggler, lead_ms: ms(it.lead_ns as f64) }
        };
        (rows, self.listed.into_iter().map(listed).collect())
    }
}
