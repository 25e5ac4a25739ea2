//! Names what made steps and requests slow, and says nothing that the recording does not support.

mod finding;
mod measures;
mod peers;
mod slow_steps;
mod stalls;
mod steady;

pub(crate) use finding::Finding;
pub(crate) use peers::Peers;
pub(crate) use stalls::Stalls;

use crate::labels::Labels;
use crate::ranks::Ranks;
use crate::serving::Serving;
use crate::spans::Row;

const MAX_FINDINGS: usize = 10;

/// The costliest first.
pub(crate) fn findings(
    peers: &Peers,
    stalls: &Stalls,
    ranks: &mut Ranks,
    spans: &[Row],
    serving: Option<&Serving>,
    labels: &Labels<'_>,
) -> Vec<Finding> {
    let slow = peers.slow_steps();
    let (mut findings, told) = serving.map(|serving| stalls.findings(serving, &slow, labels)).unwrap_or_default();
    findings.extend(slow_steps::findings(&slow, &told, &slow_steps::Known { peers, stalls, ranks, labels }));
    findings.extend(steady::device_waits(spans, peers, labels));
    findings.extend(steady::slow_ranks(ranks, peers, labels));
    findings.sort_by(|a, b| b.total_ms.total_cmp(&a.total_ms));
    findings.truncate(MAX_FINDINGS);
    findings
}
