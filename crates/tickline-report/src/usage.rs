//! What the system says of a step's thread, and of its process.

use tickline_format::Usage;
use tickline_timeline::Sample;

/// A [`Usage`], by name. `None` where the system does not keep count.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadUsage {
    pub(crate) cpu_ns: Option<u64>,
    pub(crate) voluntary_switches: Option<u64>,
    pub(crate) involuntary_switches: Option<u64>,
    pub(crate) major_faults: Option<u64>,
}

impl From<Option<&Usage>> for ThreadUsage {
    fn from(usage: Option<&Usage>) -> Self {
        let [cpu_ns, voluntary_switches, involuntary_switches, _, major_faults] = usage.copied().unwrap_or_default().0;
        Self { cpu_ns, voluntary_switches, involuntary_switches, major_faults }
    }
}

impl ThreadUsage {
    /// How long a step of this length waited for a core, if its own counts tell. One that slept as well may have been off the
    /// CPU by its own choice.
    pub(crate) fn descheduled_ns(self, length: u64) -> Option<u64> {
        let lost = length.saturating_sub(self.cpu_ns?);
        (self.voluntary_switches? == 0).then_some(if self.involuntary_switches? > 0 { lost } else { 0 })
    }
}

/// A sample of a counter that the recorder keeps by itself.
#[derive(Clone, Copy)]
pub(crate) enum SystemSample {
    /// How long the cgroup was throttled since the sample before.
    Throttled { ns: f64 },
    /// The same, of how long a thread that runs steps waited for a core.
    RunQueueWait { ns: f64 },
}

impl SystemSample {
    /// A recording tells these from the program's counters only by their names, so the names are part of its format.
    pub(crate) fn of(sample: &Sample<'_>) -> Option<Self> {
        match sample.name {
            "cgroup throttled, ms" => Some(Self::Throttled { ns: sample.value * 1e6 }),
            name if name.starts_with("run-queue wait") => Some(Self::RunQueueWait { ns: sample.value * 1e6 }),
            _ => None,
        }
    }
}
