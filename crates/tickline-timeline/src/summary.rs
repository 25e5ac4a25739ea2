//! What a walk has to say when it is over.

use std::fmt;

/// What a walk found besides slices.
#[derive(Debug, Default)]
pub struct Summary {
    /// One total for each cause.
    pub lost: Vec<Lost>,
    /// Files that are damaged, captures without an end, what a process could not record, and what did not fit into memory.
    pub warnings: Vec<String>,
    /// How many requests were given without an ending because too many were in flight. If any were, others may be
    /// missing, so no figure over all requests is right.
    pub requests_cut_off: u64,
    /// A process could not record some events of its requests, as one of the warnings says.
    pub has_spoilt_requests: bool,
    /// Whether [`Timeline::walk_stacks`](crate::Timeline::walk_stacks) has anything to give.
    pub has_stacks: bool,
    pub(crate) bytes_read: u64,
}

impl Summary {
    pub(crate) fn warn_once(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Adds what the walk of another share found.
    pub fn merge(&mut self, other: Self) {
        for lost in other.lost {
            lost.add_to(&mut self.lost);
        }
        for warning in other.warnings {
            self.warn_once(warning);
        }
        self.has_spoilt_requests |= other.has_spoilt_requests;
        self.requests_cut_off += other.requests_cut_off;
        self.has_stacks |= other.has_stacks;
        self.bytes_read += other.bytes_read;
    }
}

/// Events that were emitted and are not on the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lost {
    /// Why.
    pub to: LostTo,
    /// Whole spans, steps, events, counter samples and request events.
    pub events: u64,
    /// Parts of spans, such as fields.
    pub details: u64,
    /// When the first was lost.
    pub since: u64,
}

/// The cause of a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Display` says it")]
pub enum LostTo {
    RingsFull,
    TooManyOpen,
    WriteFailed,
    ChildCannotWrite,
    Deleted,
    Damage,
    DeviceBehind,
    DeviceCapturing,
    DeviceFailed,
}

impl fmt::Display for LostTo {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::RingsFull => "the rings were full (TICKLINE_MAX_MEMORY)",
            Self::TooManyOpen => "too much was open at once (TICKLINE_MAX_MEMORY)",
            Self::WriteFailed => "the disk had no room or refused writes",
            Self::ChildCannotWrite => "a forked child could not write to the output directory",
            Self::Deleted => "older segments were deleted (TICKLINE_MAX_DISK)",
            Self::Damage => "the recording is damaged",
            Self::DeviceBehind => "a device was too far behind to time more spans",
            Self::DeviceCapturing => "a stream was being captured into a graph, so its spans have no device time",
            Self::DeviceFailed => "a device's driver was missing or gave an error",
        })
    }
}

impl fmt::Display for Lost {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.events, self.details) {
            (0, details) => write!(out, "{details} details were lost: {}", self.to),
            (events, details) => write!(out, "{events} events and {details} details were lost: {}", self.to),
        }
    }
}

impl Lost {
    /// Keeps one total for each cause.
    pub(crate) fn add_to(self, totals: &mut Vec<Self>) {
        match totals.iter_mut().find(|total| total.to == self.to) {
            Some(total) => {
                total.events = total.events.saturating_add(self.events);
                total.since = total.since.min(self.since);
                total.details = total.details.saturating_add(self.details);
            }
            None => totals.push(self),
        }
    }
}
