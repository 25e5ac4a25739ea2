//! How the `tickline` command talks to running processes.
//!
//! Each process keeps a mailbox in the output directory: a folder that only its user can enter, with a lock that it holds
//! while it lives. The command posts `ID.ask` there, and the process replaces it with `ID.answer`. A new process makes a new
//! mailbox, so it never sees an old command.

#![allow(missing_docs, reason = "shared with the command only")]

use serde::{Deserialize, Serialize};

pub use crate::folder::Folder;

pub(crate) const MAILBOX_PREFIX: &str = ".live-";
pub(crate) const LOCK_FILE: &str = "lock";
pub const ASK_SUFFIX: &str = ".ask";
pub const ANSWER_SUFFIX: &str = ".answer";

#[derive(Serialize, Deserialize)]
pub enum Ask {
    Status,
    /// With keys and values that hold until the capture ends.
    Start(Vec<(String, String)>),
    Stop,
    /// With the reason.
    Snapshot(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    pub label: String,
    pub host: String,
    pub pid: u32,
    /// Why it did not obey.
    pub refusal: Option<String>,
    /// Where a snapshot is being written.
    pub snapshot: Option<String>,
    pub settings: Vec<SettingStatus>,
    pub capture: Option<CaptureStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct SettingStatus {
    pub key: String,
    pub value: String,
    pub source: String,
}

#[derive(Serialize, Deserialize)]
pub struct CaptureStatus {
    pub folder: String,
    pub seconds: f64,
    pub events: u64,
    pub events_per_second: f64,
    pub lost_events: u64,
    pub disk_bytes: u64,
    pub disk_share_bytes: u64,
    /// Why nothing is being written.
    pub failure: Option<String>,
    pub unavailable: Vec<String>,
    pub threads: Vec<ThreadStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct ThreadStatus {
    pub name: String,
    /// `None` for the futures and detached spans.
    pub tid: Option<u32>,
    /// Oldest first. Of very many, the oldest and the newest.
    pub open: Vec<OpenSpan>,
    pub open_count: usize,
}

#[derive(Serialize, Deserialize)]
pub struct OpenSpan {
    pub name: String,
    pub location: String,
    pub age_ms: f64,
}

/// Each mailbox in an output directory that can be entered, with its name and whether its process lives.
pub fn mailboxes(directory: &Folder) -> impl Iterator<Item = (String, Folder, bool)> {
    directory.entries().filter(|(name, _)| name.starts_with(MAILBOX_PREFIX)).filter_map(|(name, _)| {
        let mailbox = directory.child(&name).ok()?;
        let is_live = is_live(&mailbox);
        Some((name, mailbox, is_live))
    })
}

pub(crate) fn is_live(mailbox: &Folder) -> bool {
    mailbox.open_file(LOCK_FILE).is_ok_and(|lock| lock.try_lock_shared().is_err())
}
