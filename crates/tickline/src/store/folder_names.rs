//! The names of the folders that Tickline makes in an output directory.

use std::time::{Duration, SystemTime};

use crate::sys::host;

pub(super) const INCIDENT_PREFIX: &str = "incident-";
/// The folder for the trace of `tickline run`.
pub(crate) const RUN_PREFIX: &str = "run-";

/// `20270102T153000Z-host-pid-random`.
pub(crate) fn unique_name(wall_ns: u64) -> String {
    let time = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_nanos(wall_ns));
    format!("{}-{}-{}", time.to_string().replace(['-', ':'], ""), process_part(std::process::id()), host::random_part())
}

fn process_part(pid: u32) -> String {
    format!("{}-{pid}", host::name().replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-"))
}

/// Whether the process of this host that has `pid` made the name.
pub(super) fn is_made_by(name: &str, pid: u32) -> bool {
    let middle = name.split_once('-').and_then(|(_, rest)| rest.rsplit_once('-'));
    middle.is_some_and(|(middle, _)| middle == process_part(pid))
}

/// A folder that someone has renamed is theirs.
pub(super) fn is_unique_name(name: &str) -> bool {
    let is_all =
        |text: &str, length, is_right: fn(&u8) -> bool| text.len() == length && text.as_bytes().iter().all(is_right);
    let parts =
        name.split_once('T').and_then(|(date, rest)| Some((date, rest.split_once("Z-")?.0, rest.rsplit_once('-')?)));
    parts.is_some_and(|(date, time, (before, random))| {
        let has_pid = before.rsplit_once('-').is_some_and(|(_, pid)| pid.parse::<u32>().is_ok());
        is_all(date, 8, u8::is_ascii_digit)
            && is_all(time, 6, u8::is_ascii_digit)
            && has_pid
            && is_all(random, 6, u8::is_ascii_hexdigit)
    })
}
