//! Decides which of a capture's incidents are offered to the store, and when.

use tickline_format::{Incident, IncidentKind};

use super::watchdog::STEPS_BESIDE;
use crate::store::incidents::Place;
use crate::sys::rate_limit::RateLimit;

/// After a burst, one of each kind a minute.
const BURST: u64 = 5;
const INTERVAL_NS: u64 = 60_000_000_000;
/// A slow span need not wait for its turn if it is this many times worse than all before it.
const MUCH_WORSE: f64 = 2.0;
/// How long one waits for what follows its cause, and how long at most for a few more steps.
pub(super) const AFTERMATH_NS: u64 = 1_000_000_000;
const MAX_AFTERMATH_NS: u64 = 10_000_000_000;

pub(super) struct Pending {
    pub(super) incident: Incident,
    pub(super) place: Place,
    /// As in `Cause`.
    pub(super) severity: f64,
    /// It leaves the burst to worse ones.
    pub(super) is_mild: bool,
    /// How far the capture had come at its cause.
    pub(super) progress: CaptureProgress,
}

#[derive(Clone, Copy)]
pub(super) struct CaptureProgress {
    /// Since the capture began.
    pub(super) ns: u64,
    /// All that it has written.
    pub(super) bytes: u64,
    pub(super) steps: u64,
}

/// The kinds are limited apart, so that a run of slow steps cannot crowd out a panic.
#[derive(Default)]
pub(super) struct IncidentQueue {
    by_kind: [Queue; 4],
}

#[derive(Default)]
struct Queue {
    pending: Option<Pending>,
    /// When the first of those that wait for this turn came. A worse one does not put the saving off for ever.
    since_ns: u64,
    rate_limit: RateLimit,
    worst_saved: f64,
}

impl IncidentQueue {
    /// Returns whether it is now the one to be saved, and whether that leaves out another.
    pub(super) fn offer(&mut self, offered: Pending) -> (bool, bool) {
        let queue = &mut self.by_kind[offered.incident.kind as usize];
        match &queue.pending {
            Some(worst) if worst.severity >= offered.severity => return (false, true),
            Some(_) => {}
            None => queue.since_ns = offered.progress.ns,
        }
        (true, queue.pending.replace(offered).is_some())
    }

    /// One whose turn has come. A kind that `is_urgent` does not wait for its aftermath, and neither does a cause that will soon
    /// roll away: the capture keeps only its last `kept_bytes`.
    pub(super) fn take_due(
        &mut self,
        now: CaptureProgress,
        kept_bytes: u64,
        is_urgent: impl Fn(IncidentKind) -> bool,
    ) -> Option<Pending> {
        for queue in &mut self.by_kind {
            let Some(Pending { incident, is_mild, progress: then, .. }) = &queue.pending else { continue };
            let waited_ns = now.ns.saturating_sub(queue.since_ns);
            let has_steps_after = then.steps == 0 || now.steps > then.steps + STEPS_BESIDE;
            let is_ripe = incident.kind == IncidentKind::Hang
                || is_urgent(incident.kind)
                || (waited_ns >= AFTERMATH_NS && (has_steps_after || incident.kind != IncidentKind::Slow))
                || now.ns.saturating_sub(then.ns) >= MAX_AFTERMATH_NS
                || now.bytes - then.bytes > kept_bytes / 4;
            let is_much_worse = incident.severity > MUCH_WORSE * queue.worst_saved;
            let burst = if *is_mild { 1 } else { BURST };
            if is_ripe && (is_much_worse || queue.rate_limit.allows(now.ns, INTERVAL_NS, burst)) {
                queue.rate_limit.spend(now.ns, INTERVAL_NS);
                queue.worst_saved = queue.worst_saved.max(incident.severity);
                return queue.pending.take();
            }
        }
        None
    }

    /// One whose turn came too late, as its cause has rolled away. A milder one can then still be saved.
    pub(super) fn take_rolled(&mut self, bytes: u64, kept_bytes: u64) -> Option<Pending> {
        self.by_kind.iter_mut().find_map(|queue| queue.pending.take_if(|it| bytes - it.progress.bytes > kept_bytes))
    }

    /// When the capture ends.
    pub(super) fn take_any(&mut self) -> Option<Pending> {
        self.by_kind.iter_mut().find_map(|queue| queue.pending.take())
    }
}
