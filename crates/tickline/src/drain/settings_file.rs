//! Keeps the settings file in step with the capture: it makes a missing one, and sets `enable` back to 0 after a limit.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::control::config::Config;
use crate::control::file::{self, Contents};
use crate::store::output_dir::OutputDir;
use crate::sys::log::log;

/// Other ranks read the same file, and get this long to begin.
const GRACE: Duration = Duration::from_secs(1);
/// It tells a later process that the file's 0 is not the user's.
const SWITCHED_OFF_NOTE: &str = "switched-off";
/// After so long, a process that starts is no longer a late rank of the same server.
const LATE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct SettingsFile {
    /// When to set `enable` back to 0, if the file still holds these contents.
    switch_off: Option<(Instant, Contents)>,
    has_looked: bool,
}

impl SettingsFile {
    pub(super) fn limit_reached(&mut self, config: &Config) {
        self.switch_off = Some((Instant::now() + GRACE, config.file_seen.clone()));
    }

    pub(super) fn capture_began(&mut self) {
        self.switch_off = None;
    }

    /// Returns the file's contents if they have changed.
    pub(super) fn poll(&mut self, config: &Config, dir: Option<&OutputDir>) -> Option<Contents> {
        let path = config.path.as_ref()?;
        if !std::mem::replace(&mut self.has_looked, true) {
            first_look(config, path, dir);
        }
        if self.switch_off.as_ref().is_some_and(|(due, _)| *due <= Instant::now()) {
            self.switch_off(config, dir);
        }
        Some(Contents::read(path)).filter(|contents| *contents != Contents::Missing && *contents != config.file_seen)
    }

    /// Does what a limit has left to do, unless a rank that began later is still recording. That one would be cut short, and
    /// does this in its turn.
    pub(super) fn switch_off(&mut self, config: &Config, dir: Option<&OutputDir>) {
        let (Some(path), Some(_)) = (&config.path, &self.switch_off) else { return };
        if dir.is_some_and(|dir| dir.is_another_limited_by(path)) {
            return;
        }
        let Some((_, seen @ Contents::Bytes(bytes))) = &self.switch_off.take() else { return };
        if Contents::read(path) != *seen {
            return;
        }
        if let Err(error) = file::switch_off(path, bytes) {
            let path = path.display();
            log(format_args!("cannot set enable to 0 in {path} ({error}); recording stays off until it changes"));
        } else if let (Some(dir), Some(version)) = (dir, recent_version(path)) {
            let _ = dir.leave_note(SWITCHED_OFF_NOTE, &version);
        }
    }
}

fn first_look(config: &Config, path: &Path, dir: Option<&OutputDir>) {
    if Contents::read(path) == Contents::Missing {
        if let Err(error) = config.create_file() {
            log(format_args!("{} is missing and cannot be created ({error}); watching for it", path.display()));
        }
    } else if let Some(note) = dir.and_then(|dir| dir.read_note(SWITCHED_OFF_NOTE))
        && !config.settings.recording
        && recent_version(path) == Some(note)
    {
        log(format_args!(
            "not recording: another process reached its limit and set enable to 0 in {} before this one began",
            path.display()
        ));
    }
}

/// Tells one state of a file from every other, unless that is old.
fn recent_version(path: &Path) -> Option<String> {
    let modified = path.metadata().ok()?.modified().ok()?;
    (modified.elapsed().unwrap_or_default() < LATE).then(|| format!("{modified:?} {}", path.display()))
}
