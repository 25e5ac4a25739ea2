//! Divides the excess of a slow step among causes, and finds the span that has most of it.

use tickline_format::ThreadState;

use super::engine::Engine;
use super::finding::Cause;
use super::judged::Slow;
use super::peers::Typical;
use super::stacks::Diagnosis;
use crate::names::NameId;

/// What steps that were slow alike have in common: the process, the name, the cause, whether they blocked, and the span.
pub(super) type Likeness = (usize, NameId, Cause, bool, Option<NameId>);

pub(super) struct Division {
    pub(super) parts: Vec<(Cause, f64)>,
    /// The largest part, with its nanoseconds.
    pub(super) cause: (Cause, f64),
    /// The span with the most excess, and that excess. It is the step's own name for the time outside its spans.
    pub(super) span: Option<(NameId, f64)>,
    /// It had more of these than a typical step.
    pub(super) has_blocked: bool,
    pub(super) was_descheduled: bool,
    pub(super) has_major_faults: bool,
}

impl Division {
    /// Without `has_ranks`, a span's name alone does not show that the step waited for another process.
    pub(super) fn new(
        slow: &Slow,
        typical: &Typical,
        engine: &Engine,
        diagnosis: Option<&Diagnosis>,
        has_ranks: bool,
    ) -> Self {
        let (usage, excess) = (slow.step.usage, slow.excess_ns());
        let parts = divide(slow, typical, engine, diagnosis, has_ranks);
        let largest = parts.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1));
        let has_more = |count: Option<u64>, typical: f64| count.is_some_and(|count| count as f64 > typical);
        Self {
            cause: largest.filter(|&(_, ns)| ns > excess / 3.0).unwrap_or((Cause::Unknown, excess)),
            parts,
            span: culprit(slow, typical).filter(|_| !slow.is_for_prefill),
            has_blocked: has_more(usage.voluntary_switches, typical.voluntary_switches),
            was_descheduled: has_more(usage.involuntary_switches, typical.involuntary_switches),
            has_major_faults: has_more(usage.major_faults, typical.major_faults),
        }
    }

    pub(super) fn likeness(&self, slow: &Slow) -> Likeness {
        (slow.step.process, slow.step.name, self.cause.0, self.has_blocked, self.span.map(|(name, _)| name))
    }
}

/// The step's own time includes its waits for workers, so it gives way.
fn culprit(slow: &Slow, typical: &Typical) -> Option<(NameId, f64)> {
    let excess = |&(name, ns): &(NameId, u64)| Some((name, ns as f64 - typical.part(name)? * slow.expected.ns));
    let weight = |&(name, ns): &(NameId, f64)| if name == slow.step.name { 0.8 * ns } else { ns };
    let largest = slow.step.parts.iter().filter_map(excess).max_by(|a, b| weight(a).total_cmp(&weight(b)));
    largest.filter(|&(_, ns)| slow.step.has_inside && ns > 0.25 * slow.excess_ns())
}

/// Causes that have spans of their own come first, as the thread's CPU time cannot tell them from the rest.
fn divide(
    slow: &Slow,
    typical: &Typical,
    engine: &Engine,
    diagnosis: Option<&Diagnosis>,
    has_ranks: bool,
) -> Vec<(Cause, f64)> {
    let (step, mut left) = (&slow.step, slow.excess_ns());
    let mut take = |cause, ns: Option<f64>| {
        let ns = ns.unwrap_or(0.0).clamp(0.0, left);
        left -= ns;
        (cause, ns)
    };
    if slow.is_for_prefill {
        return vec![take(Cause::Prefill, Some(f64::MAX))];
    }
    if diagnosis.is_some_and(|diagnosis| diagnosis.compiler.is_some()) {
        return vec![take(Cause::Compiling, Some(f64::MAX))];
    }
    let inside = |ns: u64, share: f64| step.has_inside.then_some(ns as f64 - share * slow.expected.ns);
    let collecting = take(Cause::GarbageCollection, Some(engine.collecting.within(step.time)));
    let device = take(Cause::Device, inside(step.device_wait_ns, typical.device_wait));
    let rank = take(Cause::Rank, inside(step.others_wait_ns, typical.others_wait).filter(|_| has_ranks));
    let more_cpu = step.usage.cpu_ns.zip(typical.cpu).map(|(ns, share)| ns as f64 - share * slow.expected.ns);
    let off_cpu = more_cpu.map(|ns| slow.excess_ns() - ns);
    let is_throttled = off_cpu.is_some_and(|ns| engine.cpu_waits.is_throttled(step.time, ns));
    let off_cpu_cause = match diagnosis.and_then(Diagnosis::wait) {
        Some(ThreadState::Gil) => Cause::Gil,
        wait if is_throttled && wait.is_none_or(|wait| !wait.is_blocked()) => Cause::Throttled,
        _ => Cause::OffCpu,
    };
    let off_cpu = take(off_cpu_cause, off_cpu.map(|ns| ns - device.1 - rank.1));
    let computing = take(Cause::Computing, more_cpu.map(|ns| ns - collecting.1));
    vec![collecting, device, rank, off_cpu, computing]
}
