//! Decides whether an incident is worth its room, beside those that the directory holds already.
//!
//! The bar rises as their share of the disk fills, so that a new worst case still fits after a month of lesser ones.

use tickline_format::{Incident, IncidentKind};

use super::budget::incident_limit;
use super::scan::Stored;
use crate::control::settings::Settings;

/// So many count as a full share, however small they are.
pub(super) const MAX_INCIDENTS: usize = 1000;

pub(super) fn is_worth_saving(incident: &Incident, stored: &[Stored], settings: &Settings) -> bool {
    // Somebody has asked for a snapshot, and with `reclaim` a new slow span takes the place of an old one.
    if incident.kind == IncidentKind::Snapshot || (incident.kind == IncidentKind::Slow && settings.reclaim) {
        return true;
    }
    let bytes: u64 = stored.iter().map(|stored| stored.totals.incidents).sum();
    let count = stored.iter().filter(|stored| stored.is_incident()).count();
    let fill = (bytes as f64 / incident_limit(settings, false) as f64).max(count as f64 / MAX_INCIDENTS as f64);

    let saved = stored.iter().filter_map(|stored| stored.incident.as_deref());
    let mut repeats: Vec<f64> = saved.filter(|saved| is_repeat(saved, incident)).map(|saved| saved.severity).collect();
    repeats.sort_by(f64::total_cmp);
    let Some(&worst) = repeats.last() else { return true };
    match fill {
        ..0.25 => true,
        ..0.375 => incident.severity > 1.1 * repeats[repeats.len() / 2],
        ..0.625 => incident.severity > 1.25 * worst,
        _ => incident.severity > 2.0 * worst,
    }
}

pub(super) fn is_repeat(one: &Incident, other: &Incident) -> bool {
    one.kind == other.kind && one.subject == other.subject
}
