//! How an output directory's disk budget is shared out.
//!
//! Before it writes, a process claims room, and the others count the claim as used. What no process claims any more is summed
//! up in one small file. So the budget holds without a look at each folder, however many there are.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::folder_names::INCIDENT_PREFIX;
use crate::control::settings::Settings;

/// The most that a process writes as the trace of its own capture.
pub(crate) const MAX_TRACE_BYTES: u64 = 64 << 20;
/// The most for an incident's piece of the recording and its trace together.
const MAX_INCIDENT_BYTES: u64 = 16 << 20;
/// Kept back for the mailboxes.
const MAILBOX_BYTES: u64 = 32 << 10;
/// No trace is more than this many times the size of its recording, unless that is tiny.
const TRACE_GROWTH: u64 = 64;

/// The bytes of the folders that nobody claims, by what may become of them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    /// Those that `tickline export` can make again.
    pub(super) traces: u64,
    /// All but the last segment of each capture that has lost its start already.
    pub(super) rolled: u64,
    pub(super) captures: u64,
    pub(super) incidents: u64,
    /// Another user's.
    pub(super) other_users: u64,
    /// When every folder was last looked at, in Unix milliseconds, and how long that took.
    pub(super) scanned: Option<(u64, u64)>,
}

impl Totals {
    pub(super) fn add(&mut self, other: &Self) {
        self.traces += other.traces;
        self.rolled += other.rolled;
        self.captures += other.captures;
        self.incidents += other.incidents;
        self.other_users += other.other_users;
    }

    pub(super) fn bytes(&self) -> u64 {
        self.traces + self.rolled + self.captures + self.incidents + self.other_users
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    /// Of a folder in the directory.
    pub(super) name: String,
    /// All that the folder may come to hold.
    pub(super) bytes: u64,
    /// The part of that which is for a trace.
    pub(super) trace_bytes: u64,
    /// It is a running capture, with a right to a share.
    pub(super) is_recording: bool,
}

/// What room is wanted for. Each `began` is when the capture did.
#[derive(Clone, Copy)]
pub(crate) enum DiskRequest {
    /// A running capture that holds `held` bytes, and is about to write `more`.
    Recording { held: u64, more: u64, began: SystemTime },
    /// The trace of `recorded` bytes, up to `most`, in a folder that holds `held`.
    Trace { held: u64, recorded: u64, most: u64, began: SystemTime },
    /// Slow spans may recur for ever, and must leave room for the other causes.
    Incident { is_slow: bool },
}

impl DiskRequest {
    pub(super) fn held(self) -> u64 {
        match self {
            Self::Recording { held, .. } | Self::Trace { held, .. } => held,
            Self::Incident { .. } => 0,
        }
    }

    pub(super) fn began(self) -> Option<SystemTime> {
        match self {
            Self::Recording { began, .. } | Self::Trace { began, .. } => Some(began),
            Self::Incident { .. } => None,
        }
    }

    /// How long it waits for others. The rings hold a recording's entries meanwhile, but an exit waits for a trace.
    pub(super) fn patience(self) -> Duration {
        Duration::from_secs(if matches!(self, Self::Recording { .. }) { 3 } else { 1 })
    }
}

/// What a request can get. Each size is that of the whole folder.
#[derive(Clone, Copy, Default)]
pub(crate) struct Grant {
    pub(crate) bytes: u64,
    /// The most that it can get while the directory stays as it is.
    pub(crate) ceiling: u64,
    /// What it is likely to need. Traces are deleted for this much.
    pub(super) needed: u64,
    /// Recordings are deleted for no more than this.
    pub(super) essential: u64,
    /// What is neither stored nor claimed by others.
    pub(super) free: u64,
    /// It has too little to go on, while others have claims for traces.
    pub(super) is_held_up: bool,
}

impl Grant {
    /// Something has to be deleted first, or others hold more than their share for now.
    pub(super) fn is_short(&self) -> bool {
        self.bytes < self.needed
    }
}

pub(super) fn usable_bytes(settings: &Settings) -> u64 {
    settings.max_disk - MAILBOX_BYTES
}

/// How much all incidents together may take.
pub(super) fn incident_limit(settings: &Settings, is_slow: bool) -> u64 {
    let quarter = usable_bytes(settings) / 4;
    if is_slow { quarter - quarter / 8 } else { quarter }
}

pub(super) fn claimed_by_incidents(claims: &[Claim]) -> u64 {
    claims.iter().filter(|claim| claim.name.starts_with(INCIDENT_PREFIX)).map(|claim| claim.bytes).sum()
}

/// `claims` are all the others.
pub(super) fn grant(totals: &Totals, claims: &[Claim], request: DiskRequest, settings: &Settings) -> Grant {
    let budget = usable_bytes(settings);
    // Until a large directory has been scanned, nothing says that it has more room than this.
    let unknown = if totals.scanned.is_some() { 0 } else { budget - budget / 64 };
    let claimed = claims.iter().map(|claim| claim.bytes).fold(0, u64::saturating_add);
    let free = budget.saturating_sub(claimed.saturating_add(totals.bytes() + unknown));

    let share = share(totals, claims, request, settings);
    let (for_trace, for_incident) = (MAX_TRACE_BYTES.min(share / 8), MAX_INCIDENT_BYTES.min(share / 8));
    let (ceiling, wanted, needed, essential) = match request {
        DiskRequest::Recording { held, more, .. } => {
            let ceiling = share - for_trace - for_incident;
            let wanted = ceiling.min(held + more + (ceiling / 32).max(256 << 10));
            (ceiling, wanted, wanted, wanted)
        }
        DiskRequest::Trace { held, recorded, most, .. } => {
            let room = most.min(share.saturating_sub(held).max(for_trace));
            let likely = room.min(recorded.saturating_mul(TRACE_GROWTH) + (64 << 10));
            // More than is likely to be needed is taken only as far as it leaves as much to each of the others.
            let wanted = (free / (claims.len() as u64 + 1)).clamp(likely, room);
            (held + room, held + wanted, held + likely, held + likely.min(for_trace))
        }
        DiskRequest::Incident { is_slow } => {
            let taken = totals.incidents + claimed_by_incidents(claims);
            let room = for_incident.min(incident_limit(settings, is_slow).saturating_sub(taken));
            (for_incident, room, room, room)
        }
    };
    let least = if let DiskRequest::Recording { held, more, .. } = request { needed.min(held + more) } else { needed };
    let is_held_up = free < least && claims.iter().any(|claim| claim.trace_bytes > 0);
    Grant { bytes: wanted.min(free), ceiling, needed, essential, free, is_held_up }
}

/// Running captures share equally all that is free or may be deleted.
fn share(totals: &Totals, claims: &[Claim], request: DiskRequest, settings: &Settings) -> u64 {
    let (running, ending): (Vec<_>, Vec<_>) = claims.iter().partition(|claim| claim.is_recording);
    let staying = if settings.reclaim {
        totals.incidents.min(incident_limit(settings, false))
    } else {
        let ending = ending.iter().map(|claim| claim.bytes.saturating_sub(claim.trace_bytes));
        ending.fold(totals.incidents + totals.captures, u64::saturating_add)
    };
    let sharers = running.len() as u64 + u64::from(!matches!(request, DiskRequest::Incident { .. }));
    usable_bytes(settings).saturating_sub(staying.saturating_add(totals.other_users)) / sharers.max(1)
}
