//! What an interpreter has to tell Tickline of its process, since it starts, forks and ends in ways of its own.

use std::sync::atomic::Ordering::Relaxed;

use super::state::{self, Process, SCRIPT};
use crate::control::config::Config;
use crate::control::environment::PROGRAM_VARIABLE;
use crate::drain::main_loop::Host;
use crate::store::neighbours;
use crate::sys::reentrancy::muted;
use crate::sys::thread::without_signals;

/// Whether a span would be recorded without being the first use, which fixes the settings.
#[inline]
pub fn is_in_use() -> bool {
    Process::existing().is_some_and(|process| !process.is_unused() || process.config().settings.recording)
}

/// The settings, without counting as a use, which would begin a capture.
fn peek<T>(look: impl FnOnce(&Config) -> T) -> T {
    match Process::existing() {
        Some(process) => look(&process.config()),
        None => look(&state::first_config(&mut Vec::new())),
    }
}

/// Whether the settings ask for a capture, or for standby.
pub fn is_wanted() -> bool {
    peek(Config::needs_drain)
}

/// Whether the settings ask for a capture.
pub fn would_record() -> bool {
    peek(|config| config.settings.recording)
}

/// The name and the value of the variable that tells child processes which program they belong to.
pub fn program_variable() -> Option<(&'static str, String)> {
    Some((PROGRAM_VARIABLE, peek(|config| config.environment.program.variable())?))
}

/// Gives the process its default label.
pub fn name_program(name: &str) {
    let name = SCRIPT.get_or_init(|| Box::new(name.to_owned()));
    if let Some(process) = Process::existing() {
        muted(|| process.change_here(|config, _| config.name_program(name.clone())));
    }
}

/// Makes a forked child in standby listen before its first span. A `fork` handler of the C library's may not start a thread.
pub fn listen_if_in_standby() {
    muted(Process::listen_if_in_standby);
}

/// Has records reach the kernel sooner, for a process that will be killed soon after its last.
pub fn drain_often() {
    if let Some(process) = Process::existing() {
        process.has_short_period.store(true, Relaxed);
        process.recorder.wake_drain();
    }
}

/// Has these processes, which are about to be killed, end their captures as they would at exit. This one may be among them.
pub fn finish_before_kill(pids: &[u32]) {
    if let Some(directory) = peek(|config| config.needs_drain().then(|| config.settings.dir.clone())) {
        neighbours::finish(&directory, pids);
    }
}

/// Does what `exit` would, for a process that is about to leave without it, and then runs `leave`. No signal reaches this
/// thread in between, so none can change how it leaves.
pub fn finish_and<T>(leave: impl FnOnce() -> T) -> T {
    without_signals(|| {
        state::finish();
        leave()
    })
}
