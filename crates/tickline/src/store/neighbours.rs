//! Commands from one process to others that share its output directory. Nothing answers them.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tickline_files::Folder;

use super::folder_names::is_made_by;
use super::mailbox::{COMMAND_SUFFIX, listening, post};
use crate::control::commands::Command;
use crate::sys::clock;

/// A process looks into its mailbox four times a second, and then has the two seconds of an exit.
const PATIENCE: Duration = Duration::from_millis(2250);

fn is_of(mailbox: &Folder, pid: u32) -> bool {
    mailbox.path().file_name().and_then(|name| name.to_str()).is_some_and(|name| is_made_by(name, pid))
}

fn mailboxes(directory: &Path, is_wanted: impl Fn(&Folder) -> bool) -> impl Iterator<Item = Arc<Folder>> {
    listening(directory).unwrap_or_default().into_iter().filter(move |mailbox| is_wanted(mailbox))
}

fn tell(mailboxes: impl Iterator<Item = Arc<Folder>>, command: &Command) {
    let name = format!("{}-{}{COMMAND_SUFFIX}", clock::reading().wall_ns, std::process::id());
    let Ok(text) = serde_json::to_string(command) else { return };
    for mailbox in mailboxes {
        let _ = post(&mailbox, &name, &text);
    }
}

pub(crate) fn tell_steps_done(directory: &Path) {
    tell(mailboxes(directory, |mailbox| !is_of(mailbox, std::process::id())), &Command::StepsDone);
}

/// Has these processes of this host end their captures and write their traces, and waits for that.
pub(crate) fn finish(directory: &Path, pids: &[u32]) {
    let theirs = || mailboxes(directory, |mailbox| pids.iter().any(|&pid| is_of(mailbox, pid)));
    tell(theirs(), &Command::Finish);
    let deadline = Instant::now() + PATIENCE;
    while theirs().next().is_some() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
}
