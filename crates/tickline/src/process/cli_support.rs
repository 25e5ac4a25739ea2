//! What the `tickline` command needs to know of the settings, and its own place in an output directory.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use tickline_files::Folder;

use super::load::IS_COMMAND;
use super::state::first_config;
use crate::control::config::Config;
use crate::control::file::Contents;
use crate::store::budget::DiskRequest;
use crate::store::folder_names::{RUN_PREFIX, unique_name};
use crate::store::output_dir::{Lease, OutputDir};
use crate::sys::clock;

fn config() -> Config {
    first_config(&mut Vec::new())
}

/// Keeps this process from listening as a server in standby does. It must be called before `main`.
pub fn declare_command() {
    IS_COMMAND.store(true, Relaxed);
}

/// Where a process with this environment puts its captures.
pub fn output_directory() -> PathBuf {
    config().settings.dir
}

/// Whether the settings say that a process is to wait until it is switched on.
pub fn is_held_in_standby() -> bool {
    let config = config();
    let has_file = config.path.as_deref().is_some_and(|path| Contents::read(path) != Contents::Missing);
    !config.settings.recording && (config.settings.standby || (has_file && config.is_switched_by_file()))
}

/// The name of a run, and of the folder for its trace.
pub fn name_run() -> String {
    format!("{RUN_PREFIX}{}", unique_name(clock::reading().wall_ns))
}

/// A run's folder, with a claim on the disk budget for its trace.
pub struct RunFolder {
    /// In the output directory.
    pub folder: Arc<Folder>,
    /// What the trace may take.
    pub bytes: u64,
    dir: Arc<OutputDir>,
    lease: Option<Lease>,
}

impl RunFolder {
    /// For a run that began at `began`, and whose recordings take `recorded` bytes.
    pub fn claim(
        directory: &std::path::Path,
        name: &str,
        began: SystemTime,
        recorded: u64,
        most: u64,
    ) -> io::Result<Self> {
        let (dir, settings, lease) = (OutputDir::open(directory)?, config().settings, Lease::default());
        let claim = || {
            let _ = dir.settle_claims(Duration::from_secs(1));
            let request = DiskRequest::Trace { held: 0, recorded, most, began };
            let bytes = dir.claim_making_room(name, request, &lease, &settings)?.bytes;
            Ok((Arc::new(dir.folder.make_child(name)?), bytes))
        };
        match claim() {
            Ok((folder, bytes)) => Ok(Self { folder, bytes, dir, lease: Some(lease) }),
            Err(error) => {
                drop(lease);
                dir.close();
                Err(error)
            }
        }
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        self.lease = None;
        self.dir.close();
    }
}
