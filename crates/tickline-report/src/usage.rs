//! What the system says of a step's thread, and of its process.

use tickline_format::Usage;
use tickline_timeline::Sample;

/// A [`Usage`], by name. `None` where the system does not keep count.
#[derive(Clone, Copy, Default)]
pub(crate) struct ThreadUsage {
    pub(crate) cpu_ns: Option<u64>,
    pub(crate) voluntary_switches: Option<u64>,
    pub(crate) involuntary_switches: Option<u64>,
    pub(crate) minor_faults: Option<u64>,
    pub(crate) major_faults: Option<u64>,
}

impl From<Option<&Usage>> for ThreadUsage {
    fn from(usage: Option<&Usage>) -> Self {
        let [cpu_ns, voluntary_switches, involuntary_switches, minor_faults, major_faults] =
            usage.copied().unwrap_or_default().0;
        Self { cpu_ns, voluntary_switches, involuntary_switches, minor_faults, major_faults }
    }
}

/// A sample of a counter that the recorder keeps by itself.
#[derive(Clone, Copy)]
pub(crate) enum SystemSample {
    /// How long the cgroup was throttled since the sample before.
    Throttled {
        ns: f64,
    },
    RunQueueWait,
}

impl SystemSample {
    /// A recording tells these from the program's counters only by their names, so the names are part of its format.
    pub(crate) fn of(sample: &Sample<'_>) -> Option<Self> {
        match sample.name {
            "cgroup throttled, ms" => Some(Self::Throttled { ns: sample.value * 1e6 }),
            name if name.starts_with("run-queue wait") => Some(Self::RunQueueWait),
            _ => None,
        }
    }
}
