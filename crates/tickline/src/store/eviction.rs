//! What is deleted to make room, and in which order.
//!
//! Traces go first, since `tickline export` makes them again. Then go the older segments of captures that have lost their
//! start already. Whole captures and incidents go only with `reclaim`.

use std::time::SystemTime;

use tickline_files::Folder;
use tickline_format::IncidentKind;

use super::budget::{self, Claim, DiskRequest, Totals};
use super::incident_admission::{MAX_INCIDENTS, is_repeat};
use super::scan::{Part, Stored};
use crate::control::settings::Settings;

pub(super) struct Eviction<'a> {
    pub(super) directory: &'a Folder,
    /// Who owns this process's files.
    pub(super) owner: u32,
    /// The folders that nobody claims, oldest first.
    pub(super) stored: Vec<Stored>,
    /// What other users' processes have claimed.
    pub(super) other_users_claims: u64,
    pub(super) claims: &'a [Claim],
    pub(super) settings: &'a Settings,
}

impl Eviction<'_> {
    pub(super) fn totals(&self) -> Totals {
        let mut totals = Totals { other_users: self.other_users_claims, scanned: Some((0, 0)), ..Totals::default() };
        for stored in &self.stored {
            totals.add(&stored.totals);
        }
        totals
    }

    pub(super) fn make_room(&mut self, request: DiskRequest) {
        if self.settings.reclaim {
            self.reclaim_incidents(request);
        }
        let grant = budget::grant(&self.totals(), self.claims, request, self.settings);
        let claimed = self.claims.iter().map(|claim| claim.bytes).fold(0, u64::saturating_add);
        let excess = |totals: Totals, bytes: u64| {
            claimed.saturating_add(totals.bytes() + bytes).saturating_sub(budget::usable_bytes(self.settings))
        };
        let mut recordings_before = None;
        match request {
            DiskRequest::Recording { held, more, began } if held + more > grant.ceiling => {
                // It is about to be cut.
                self.delete_traces(u64::MAX, |stored| !stored.is_incident() && stored.written < began);
            }
            DiskRequest::Recording { .. } => {}
            DiskRequest::Trace { began, .. } => {
                // The ranks that end together must not take each other's.
                self.delete_traces(excess(self.totals(), grant.needed), |stored| stored.written < began);
                recordings_before = Some(began);
            }
            DiskRequest::Incident { .. } => {
                let taken = self.incident_bytes() + grant.needed;
                self.delete_traces(
                    taken.saturating_sub(budget::incident_limit(self.settings, false)),
                    Stored::is_incident,
                );
            }
        }
        let is_older = |stored: &Stored| request.began().is_none_or(|began| stored.written < began);
        self.delete_traces(excess(self.totals(), grant.essential), is_older);
        self.delete_recordings(excess(self.totals(), grant.essential), recordings_before);
        // Those of captures that ran beside this one are as new as its own.
        self.delete_traces(excess(self.totals(), grant.essential), |_| true);
    }

    fn delete_traces(&mut self, mut missing: u64, may_go: impl Fn(&Stored) -> bool) {
        for stored in self.stored.iter_mut().filter(|stored| stored.totals.traces > 0 && may_go(stored)) {
            if missing > 0 {
                missing = missing.saturating_sub(stored.delete(self.directory, Part::Traces, self.owner));
            }
        }
    }

    fn delete_recordings(&mut self, mut missing: u64, before: Option<SystemTime>) {
        let may_go = |stored: &Stored| !stored.is_incident() && before.is_none_or(|before| stored.written < before);
        for stored in self.stored.iter_mut().filter(|stored| stored.totals.rolled > 0 && may_go(stored)) {
            if missing > 0 {
                missing = missing.saturating_sub(stored.delete(self.directory, Part::Rolled(missing), self.owner));
            }
        }
        for stored in self.stored.iter_mut().filter(|stored| self.settings.reclaim && may_go(stored)) {
            if missing > 0 {
                missing = missing.saturating_sub(stored.delete(self.directory, Part::All, self.owner));
            }
        }
    }

    /// With their traces.
    fn incident_bytes(&self) -> u64 {
        let stored = self.stored.iter().filter(|stored| stored.is_incident());
        stored.map(|stored| stored.totals.incidents + stored.totals.traces).sum::<u64>()
            + budget::claimed_by_incidents(self.claims)
    }

    /// Keeps the incidents to their share, with room for the one that is asked for.
    fn reclaim_incidents(&mut self, request: DiskRequest) {
        let (is_slow, room) = match request {
            DiskRequest::Incident { is_slow } => {
                (is_slow, budget::grant(&self.totals(), self.claims, request, self.settings).ceiling)
            }
            _ => (false, 0),
        };
        let taken = self.totals().incidents + budget::claimed_by_incidents(self.claims) + room;
        let mut missing = taken.saturating_sub(budget::incident_limit(self.settings, is_slow));
        let mut order: Vec<usize> = (0..self.stored.len()).filter(|&it| self.stored[it].totals.incidents > 0).collect();
        let mut surplus = order.len().saturating_sub(MAX_INCIDENTS);
        if missing == 0 && surplus == 0 {
            return;
        }
        let incidents = order.clone();
        order.sort_by_cached_key(|&index| self.worth(index, &incidents));
        order.retain(|&index| !is_slow || self.worth(index, &incidents) < Worth::Worst);
        for index in order {
            if missing == 0 && surplus == 0 {
                break;
            }
            let stored = &mut self.stored[index];
            missing = missing.saturating_sub(stored.totals.incidents);
            surplus = surplus.saturating_sub(1);
            stored.delete(self.directory, Part::All, self.owner);
        }
    }

    /// `incidents` are the indexes of them all.
    fn worth(&self, index: usize, incidents: &[usize]) -> Worth {
        let Some(incident) = self.stored[index].incident.as_deref() else { return Worth::Other };
        let is_outdone = incidents.iter().any(|&other| {
            let saved = self.stored[other].incident.as_deref().filter(|saved| is_repeat(saved, incident));
            saved.is_some_and(|saved| (saved.severity, other) > (incident.severity, index))
        });
        match (incident.kind, is_outdone) {
            (IncidentKind::Slow, true) => Worth::Slow,
            (IncidentKind::Slow, false) => Worth::Worst,
            (IncidentKind::Snapshot, _) => Worth::Other,
            (IncidentKind::Hang | IncidentKind::Panic, true) => Worth::RepeatedFailure,
            (IncidentKind::Hang | IncidentKind::Panic, false) => Worth::Failure,
        }
    }
}

/// The order in which `reclaim` takes incidents, each class from its oldest. A slow span displaces only the first two.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Worth {
    Slow,
    /// A snapshot, or one that does not say.
    Other,
    /// The slowest of its name.
    Worst,
    RepeatedFailure,
    /// The latest hang or panic of its place.
    Failure,
}
