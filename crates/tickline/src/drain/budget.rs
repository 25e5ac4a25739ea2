//! The disk budget of an output directory, which all its processes share.
//!
//! Before it writes, a process claims room, and the others count the claim as used. So the sum holds without anyone
//! looking at the directory for each write.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tickline_format::{segment_index, segment_name};
use tickline_timeline::{TRACE_FILE, chrome};

use super::home::is_unique_name;
use crate::control::{ANSWER_SUFFIX, ASK_SUFFIX, Folder, LOCK_FILE, is_live, mailboxes};
use crate::settings::Settings;

pub(super) const INCIDENT_PREFIX: &str = "incident-";
pub(super) const MAX_TRACE_BYTES: u64 = 64 << 20;
const MAX_INCIDENT_BYTES: u64 = 8 << 20;
/// A draft of a trace, or a half-made mailbox, that nobody has written to for so long was left by a process that died.
const DRAFT_LIFE: Duration = Duration::from_secs(60);
/// Kept back for the mailboxes.
const MAILBOX_BYTES: u64 = 32 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Claim {
    /// Of a folder in the directory.
    pub(super) name: String,
    /// All that the folder may come to hold.
    pub(super) bytes: u64,
    /// It is a running capture, with a right to a share.
    pub(super) is_recording: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Wish {
    /// Room for a capture that holds this much to go on.
    Recording { bytes: u64 },
    /// Room for the trace beside an ended capture.
    Trace { recording_bytes: u64, has_rolled: bool },
    /// Room for an incident. Slow spans may recur for ever, and must leave room for the other causes.
    Incident { is_slow: bool },
}

#[derive(Clone, Copy, Default)]
pub(super) struct Grant {
    pub(super) bytes: u64,
    /// The most that this wish can get while the directory stays as it is.
    pub(super) ceiling: u64,
    /// Others hold more than their share for now.
    pub(super) is_short: bool,
}

/// A capture or an incident on disk. Only Tickline's own files in it are counted.
struct Stored {
    name: String,
    /// Their indexes and sizes, oldest first.
    segments: Vec<(u64, u64)>,
    /// The trace, and drafts of it.
    traces: Vec<(String, u64)>,
    written: SystemTime,
    is_own: bool,
}

impl Stored {
    fn survey(directory: &Folder, name: String) -> Option<Self> {
        let folder = directory
            .child(is_unique_name(name.strip_prefix(INCIDENT_PREFIX).unwrap_or(&name)).then_some(&name)?)
            .ok()?;
        let mut stored = Self {
            name,
            segments: Vec::new(),
            traces: Vec::new(),
            written: SystemTime::UNIX_EPOCH,
            is_own: folder.is_own(),
        };
        for (name, file) in
            folder.entries().filter_map(|(name, entry)| Some((name, entry.metadata().ok().filter(|it| it.is_file())?)))
        {
            match segment_index(&name).filter(|&index| segment_name(index) == name) {
                Some(index) => stored.segments.push((index, file.len())),
                None if name == TRACE_FILE && !chrome::is_export(&folder.reach.join(&name)) => {
                    stored.traces.push((name, file.len()))
                }
                None if name.starts_with(TRACE_FILE) && name.ends_with(".partial") => {
                    let is_abandoned =
                        file.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age > DRAFT_LIFE));
                    if !(is_abandoned && stored.is_own && folder.remove_file(&name)) {
                        stored.traces.push((name, file.len()));
                    }
                }
                None => continue,
            }
            stored.written = stored.written.max(file.modified().unwrap_or(SystemTime::UNIX_EPOCH));
        }
        stored.segments.sort_unstable();
        Some(stored)
    }

    fn bytes(&self) -> u64 {
        self.segments.iter().map(|(_, bytes)| bytes).chain(self.traces.iter().map(|(_, bytes)| bytes)).sum()
    }

    /// If it has rolled: all its segments but the last.
    fn older_segments(&self) -> &[(u64, u64)] {
        match &self.segments[..] {
            [older @ .., _] if self.is_own && self.segments[0].0 > 0 => older,
            _ => &[],
        }
    }

    /// Returns the bytes freed, which are `wanted` or more if it can.
    fn roll(&mut self, directory: &Folder, wanted: u64) -> u64 {
        let Some(folder) = directory.child(&self.name).ok().filter(Folder::is_own) else { return 0 };
        let mut freed = 0;
        while let Some(&(index, bytes)) = self.older_segments().first().filter(|_| freed < wanted)
            && folder.remove_file(&segment_name(index))
        {
            self.segments.remove(0);
            freed += bytes;
        }
        freed
    }

    /// Returns the bytes freed.
    fn remove(&self, directory: &Folder) -> u64 {
        let Some(folder) = directory.child(&self.name).ok().filter(Folder::is_own) else { return 0 };
        let files =
            self.segments.iter().map(|&(index, bytes)| (segment_name(index), bytes)).chain(self.traces.iter().cloned());
        let freed = files.filter(|(name, _)| folder.remove_file(name)).map(|(_, bytes)| bytes).sum();
        directory.remove_child(&self.name);
        freed
    }
}

/// Works out how much the folder `name` may hold, and deletes what may go to make that room. `claims` are all the others.
pub(super) fn grant(directory: &Folder, claims: &[Claim], name: &str, wish: Wish, settings: &Settings) -> Grant {
    let stored = directory
        .entries()
        .filter(|(other, _)| other != name)
        .filter_map(|(other, _)| Stored::survey(directory, other));
    let (claimed, mut resting): (Vec<_>, Vec<_>) =
        stored.partition(|stored| claims.iter().any(|claim| claim.name == stored.name));
    resting.sort_by_key(|stored| stored.written);
    let taken = |claim: &Claim| {
        claimed.iter().find(|stored| stored.name == claim.name).map_or(0, Stored::bytes).max(claim.bytes)
    };
    let removable = |stored: &Stored| match settings.reclaim && stored.is_own {
        true => stored.bytes(),
        false => stored.older_segments().iter().map(|(_, bytes)| bytes).sum(),
    };
    let sum = |bytes: &mut dyn Iterator<Item = u64>| bytes.fold(0, u64::saturating_add);

    let budget = settings.max_disk - MAILBOX_BYTES;
    let staying = claims
        .iter()
        .filter(|claim| !claim.is_recording)
        .map(taken)
        .chain(resting.iter().map(|it| it.bytes() - removable(it)));
    let recorders = claims.iter().filter(|claim| claim.is_recording).count() as u64
        + u64::from(!matches!(wish, Wish::Incident { .. }));
    let share = budget.saturating_sub(sum(&mut { staying })) / recorders.max(1);
    let (for_trace, for_incident) = (MAX_TRACE_BYTES.min(share / 8), MAX_INCIDENT_BYTES.min(share / 8));
    let (ceiling, wanted) = match wish {
        Wish::Recording { bytes } => {
            let ceiling = share - for_trace - for_incident;
            (ceiling, ceiling.min(bytes + (ceiling / 32).max(256 << 10)))
        }
        // Traces stay for good, so one may not take the room that later runs need.
        Wish::Trace { recording_bytes, has_rolled } => {
            let room =
                if has_rolled { for_trace } else { MAX_TRACE_BYTES.min(share.saturating_sub(recording_bytes) / 2) };
            (recording_bytes + room, recording_bytes + room)
        }
        Wish::Incident { is_slow } => {
            let incidents =
                resting.iter().filter(|stored| stored.name.starts_with(INCIDENT_PREFIX) && !settings.reclaim);
            let room = for_incident
                .min((budget / if is_slow { 8 } else { 4 }).saturating_sub(sum(&mut incidents.map(Stored::bytes))));
            (room, room)
        }
    };

    let mut used = sum(&mut claims.iter().map(taken).chain(resting.iter().map(Stored::bytes)));
    // A trace takes all the room that is free, but nothing is deleted for more than it is likely to need.
    let needed = match wish {
        Wish::Trace { recording_bytes, .. } => wanted.min(recording_bytes.saturating_mul(64) + (64 << 10)),
        _ => wanted,
    };
    let missing = |used: u64| used.saturating_add(needed).saturating_sub(budget);
    for stored in resting.iter_mut().filter(|stored| !stored.older_segments().is_empty()) {
        used -= if missing(used) > 0 { stored.roll(directory, missing(used)) } else { 0 };
    }
    for stored in resting.iter().filter(|_| settings.reclaim) {
        used -= if missing(used) > 0 { stored.remove(directory) } else { 0 };
    }
    Grant { bytes: wanted.min(budget.saturating_sub(used)), ceiling, is_short: missing(used) > 0 }
}

/// Other users' processes have budgets of their own.
pub(super) fn claims_of_others(directory: &Folder, own_mailbox: &str) -> impl Iterator<Item = Claim> {
    let others = mailboxes(directory)
        .filter(move |(name, mailbox, is_live)| *is_live && name != own_mailbox && mailbox.is_own());
    others.flat_map(|(_, mailbox, _)| serde_json::from_str::<Vec<Claim>>(&mailbox.read(LOCK_FILE).ok()?).ok()).flatten()
}

pub(super) fn remove_dead_mailboxes(directory: &Folder) {
    for (name, mailbox, _) in mailboxes(directory).filter(|(_, mailbox, is_live)| !is_live && mailbox.is_own()) {
        // Its process takes the lock before it writes to it, so the lock is tried again once the text is seen.
        let was_made = mailbox.read(LOCK_FILE).is_ok_and(|text| !text.is_empty());
        let age =
            mailbox.handle.metadata().and_then(|folder| folder.modified()).ok().and_then(|time| time.elapsed().ok());
        if (was_made || age > Some(DRAFT_LIFE)) && !is_live(&mailbox) {
            remove_mailbox(directory, &name, &mailbox);
        }
    }
}

pub(super) fn remove_mailbox(directory: &Folder, name: &str, mailbox: &Folder) {
    let is_mail = |name: &str| {
        name == LOCK_FILE
            || [ASK_SUFFIX, ANSWER_SUFFIX].iter().any(|suffix| name.trim_end_matches(".partial").ends_with(suffix))
    };
    mailbox.entries().filter(|(name, _)| is_mail(name)).for_each(|(name, _)| _ = mailbox.remove_file(&name));
    directory.remove_child(name);
}
