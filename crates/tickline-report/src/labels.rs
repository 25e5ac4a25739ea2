//! Text for the numbers that stand for processes and names.

use std::time::{Duration, SystemTime};

use tickline_timeline::Timeline;

use crate::names::{NameId, Names};

pub(crate) struct Labels<'a> {
    pub(crate) timeline: &'a Timeline,
    pub(crate) names: &'a Names,
}

impl Labels<'_> {
    /// With its pid, if another process has its name.
    pub(crate) fn process(&self, index: usize) -> String {
        let processes = || self.timeline.captures().map(|(_, process)| process);
        let Some(own) = processes().nth(index) else { return String::new() };
        let is_shared = processes().any(|other| other.name == own.name && other.pid != own.pid);
        if is_shared { format!("{} (pid {})", own.name, own.pid) } else { own.name.clone() }
    }

    pub(crate) fn pid(&self, index: usize) -> u32 {
        self.timeline.captures().nth(index).map_or(0, |(_, process)| process.pid)
    }

    /// A time on the timeline, in RFC 3339.
    pub(crate) fn time(&self, at: u64) -> String {
        let since_epoch = Duration::from_nanos(self.timeline.base_ns.saturating_add(at));
        humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since_epoch).to_string()
    }

    pub(crate) fn name(&self, id: NameId) -> String {
        self.names[id].text.clone()
    }
}
