//! Where the files go, and where their rows come from.

use std::path::Path;

use tickline_timeline::{Error, Timeline};

use super::sheet::Sheet;

pub(super) struct Folder<'a> {
    pub(super) path: &'a Path,
    pub(super) base_ns: u64,
}

impl Folder<'_> {
    pub(super) fn sheet(&self, name: &str, header: &str) -> Result<Sheet, Error> {
        Sheet::create(&self.path.join(name), header, self.base_ns)
    }
}

/// Where a process's rows come from.
pub(super) struct Origin {
    pub(super) capture: String,
    pub(super) host: String,
    pub(super) pid: u32,
}

impl Origin {
    /// By process.
    pub(super) fn all(timeline: &Timeline) -> Vec<Self> {
        let origins = timeline.captures().map(|(capture, _)| Self {
            capture: capture.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            host: capture.header.host.clone(),
            pid: capture.header.pid,
        });
        origins.collect()
    }
}
