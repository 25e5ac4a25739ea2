//! Names what made steps and requests slow, and says nothing that the recording does not support.

mod finding;
mod measures;
mod peers;
mod slow_steps;
mod stacks;
mod stalls;
mod steady;

pub(crate) use finding::Finding;
pub(crate) use peers::Peers;
pub(crate) use stacks::Counts;
pub(crate) use stalls::Stalls;

use crate::labels::Labels;
use crate::ranks::Ranks;
use crate::serving::Serving;
use crate::spans::Row;

const MAX_FINDINGS: usize = 10;

/// The costliest first. It also gives the samples of stacks of all the slow steps, and of typical ones.
pub(crate) fn findings(
    peers: &Peers,
    stalls: &Stalls,
    ranks: &mut Ranks,
    spans: &[Row],
    serving: Option<&Serving>,
    labels: &Labels<'_>,
    has_stacks: bool,
) -> (Vec<Finding>, [Counts; 2]) {
    let slow = peers.slow_steps();
    let samples = if has_stacks { stacks::Gathered::new(labels.timeline, &slow) } else { Default::default() };
    let (mut findings, told) = serving.map(|serving| stalls.findings(serving, &slow, labels)).unwrap_or_default();
    findings.extend(slow_steps::findings(
        &slow,
        &told,
        &slow_steps::Known { peers, stalls, ranks, labels, samples: &samples },
    ));
    findings.extend(steady::device_waits(spans, peers, labels));
    findings.extend(steady::slow_ranks(ranks, peers, labels));
    findings.sort_by(|a, b| b.total_ms.total_cmp(&a.total_ms));
    findings.truncate(MAX_FINDINGS);
    (findings, samples.slow_and_typical())
}
