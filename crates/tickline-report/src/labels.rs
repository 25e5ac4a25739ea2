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

    /// The same, as a time of day.
    pub(crate) fn clock(&self, at: u64) -> String {
        format!("{} UTC", &self.time(at)["2000-01-01T".len()..][.."00:00:00".len()])
    }

    /// To follow a step's name. Empty if there is only one process.
    pub(crate) fn of_process(&self, index: usize) -> String {
        if self.timeline.process_count() > 1 { format!(" of {}", self.process(index)) } else { String::new() }
    }

    pub(crate) fn span(&self, id: NameId) -> String {
        place(&self.names[id].text, &self.names[id].location)
    }

    pub(crate) fn name(&self, id: NameId) -> String {
        self.names[id].text.clone()
    }
}

/// A span or a function, with its location if it has one. The file is cut to its name, and the JSON has all of it.
pub(crate) fn place(name: &str, location: &str) -> String {
    match std::path::Path::new(location).file_name() {
        Some(file) => format!("`{name}` ({})", file.display()),
        None => format!("`{name}`"),
    }
}
