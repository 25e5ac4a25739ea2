//! Decides which incidents are saved, and when.

use tickline_timeline::Interval;

use super::budget::INCIDENT_PREFIX;
use super::home::unique_name;
use crate::pace::Pace;

/// After a burst, one of each kind a minute.
const BURST: u64 = 5;
const INTERVAL_NS: u64 = 60_000_000_000;
/// How long one waits for what follows its cause.
const AFTERMATH_NS: u64 = 1_000_000_000;

/// The kinds are limited apart, so that a run of slow steps cannot crowd out a panic.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Slow,
    Hang,
    Panic,
    Snapshot,
}

pub(crate) struct Cause {
    pub(crate) kind: Kind,
    pub(crate) text: String,
    /// In ticks.
    pub(crate) since: u64,
    pub(crate) until: u64,
    /// Of two that wait for the same turn, the higher is saved, and of equals the first.
    pub(crate) severity: f64,
}

pub(super) struct Pending {
    pub(super) kind: Kind,
    /// How much the capture had written by then.
    bytes: u64,
    /// Of its folder.
    pub(super) name: String,
    pub(super) text: String,
    /// In nanoseconds since the capture began, as all times here are.
    pub(super) time: Interval,
    severity: f64,
    due: u64,
}

#[derive(Default)]
pub(super) struct Incidents {
    /// By `Kind`.
    kinds: [(Option<Pending>, Pace); 4],
}

impl Incidents {
    /// Returns whether the cause is now the one to be saved.
    pub(super) fn offer(&mut self, cause: &Cause, time: Interval, wall_ns: u64, bytes: u64) -> bool {
        let pending = &mut self.kinds[cause.kind as usize].0;
        if pending.as_ref().is_some_and(|worst| worst.severity >= cause.severity) {
            return false;
        }
        // A worse one does not put the saving off.
        let due = pending
            .as_ref()
            .map_or(time.end + if cause.kind == Kind::Hang { 0 } else { AFTERMATH_NS }, |earlier| earlier.due);
        let name = format!("{INCIDENT_PREFIX}{}", unique_name(wall_ns));
        *pending = Some(Pending {
            kind: cause.kind,
            bytes,
            name,
            text: cause.text.clone(),
            time,
            severity: cause.severity,
            due,
        });
        true
    }

    /// One whose turn has come. With `is_urgent`, a kind does not wait for its aftermath, and neither does a cause that
    /// will soon roll away: the capture has written `bytes` in all, and keeps the last `kept_bytes`.
    pub(super) fn take_due(
        &mut self,
        now: u64,
        bytes: u64,
        kept_bytes: u64,
        is_urgent: impl Fn(Kind) -> bool,
    ) -> Option<Pending> {
        self.kinds.iter_mut().find_map(|(pending, pace)| {
            // Its turn came too late. A milder one can still be saved.
            pending.take_if(|pending| bytes - pending.bytes > kept_bytes);
            let is_ripe = |pending: &Pending| {
                pending.due <= now || is_urgent(pending.kind) || bytes - pending.bytes > kept_bytes / 4
            };
            pending
                .take_if(|pending| is_ripe(pending) && pace.allows(now, INTERVAL_NS, BURST))
                .inspect(|_| pace.spend(now, INTERVAL_NS))
        })
    }

    /// When the capture ends.
    pub(super) fn take_any(&mut self) -> Option<Pending> {
        self.kinds.iter_mut().find_map(|(pending, _)| pending.take())
    }
}
