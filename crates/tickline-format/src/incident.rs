//! What an incident's folder says of it, beside its piece of the recording.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The name of the file. A folder that has one is an incident, whatever it is called.
pub const INCIDENT_FILE: &str = "incident.meta";

/// Why a part of a recording was saved apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Incident {
    /// Its kind.
    pub kind: IncidentKind,
    /// The span's name, or the panic's place. Incidents of one kind and subject are repeats of each other.
    pub subject: String,
    /// In words.
    pub cause: String,
    /// For a slow span, how many times its limit it took. Otherwise 0.
    pub severity: f64,
    /// When the cause began, in nanoseconds since the capture did.
    pub since_ns: u64,
    /// When it ended.
    pub until_ns: u64,
}

impl Incident {
    /// The time of its cause, on a clock by which its capture began at `began_ns`.
    pub fn time(&self, began_ns: u64) -> Range<u64> {
        began_ns.saturating_add(self.since_ns)..began_ns.saturating_add(self.until_ns)
    }
}

/// The kinds of [`Incident`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IncidentKind {
    /// A span ended that had passed its limit.
    Slow,
    /// A span is still open far past its limit.
    Hang,
    /// A thread panicked.
    Panic,
    /// The program or the user asked for it.
    Snapshot,
}
