//! Keeps the settings and their file in step.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::os;
use crate::process::Process;
use crate::settings::file::{self, Contents};

/// Other ranks read the same file, and get this long to reach their own limits.
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct FileWatch {
    process: &'static Process,
    path: Option<PathBuf>,
    /// When to set `enable` back to 0, if the file still holds these contents.
    switch_off: Option<(Instant, Contents)>,
}

impl FileWatch {
    pub(super) fn new(process: &'static Process) -> Self {
        let path = process.config().path.clone();
        if let Some(path) = &path
            && Contents::read(path) == Contents::Missing
            && let Err(error) = file::create(path)
        {
            os::log(format_args!("{} is missing and cannot be created ({error}); watching for it", path.display()));
        }
        Self { process, path, switch_off: None }
    }

    pub(super) fn limit_reached(&mut self) {
        self.switch_off = Some((Instant::now() + GRACE, self.process.config().file_seen.clone()));
    }

    pub(super) fn capture_began(&mut self) {
        self.switch_off = None;
    }

    pub(super) fn poll(&mut self) {
        if self.switch_off.as_ref().is_some_and(|(due, _)| *due <= Instant::now()) {
            self.finish();
        }
        let Some(path) = &self.path else { return };
        let contents = Contents::read(path);
        if contents != Contents::Missing && contents != self.process.config().file_seen {
            self.process.change(|config, complaints| config.follow_file(contents, complaints));
        }
    }

    /// Does now what a limit has left to do.
    pub(super) fn finish(&mut self) {
        if let (Some(path), Some((_, seen))) = (&self.path, self.switch_off.take())
            && let Contents::Bytes(bytes) = &seen
            && Contents::read(path) == seen
            && let Err(error) = file::switch_off(path, bytes)
        {
            let path = path.display();
            os::log(format_args!("cannot set enable to 0 in {path} ({error}); recording stays off until it changes"));
        }
    }
}
