//! The columns that say which process a row is from.

use tickline_timeline::Capture;

use super::columns::{Column, Numbers};
use super::labels::Labels;

#[derive(Default)]
pub(super) struct Origin {
    host: Labels,
    process: Labels,
    pid: Numbers,
    capture: Labels,
}

impl Origin {
    /// `index` is that of the capture's process.
    #[inline]
    pub(super) fn push(&mut self, index: usize, capture: &Capture) {
        self.host.push_keyed(index, || &capture.header.host);
        self.process.push_keyed(index, || &capture.header.label);
        self.pid.push(capture.header.pid.into());
        self.capture.push_keyed(index, || folder_name(capture));
    }

    pub(super) fn len(&self) -> usize {
        self.pid.len()
    }

    pub(super) fn columns(&mut self) -> Vec<(&'static str, &mut dyn Column)> {
        let Self { host, process, pid, capture } = self;
        vec![("host", host), ("process", process), ("pid", pid), ("capture", capture)]
    }
}

/// Its path may be `.`, or that of one segment.
fn folder_name(capture: &Capture) -> String {
    let path = capture.path.canonicalize().unwrap_or_else(|_| capture.path.clone());
    let folder = if path.is_file() { path.with_file_name("") } else { path };
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
