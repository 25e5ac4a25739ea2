//! What the `tickline` command asks of running processes, and what they answer. `store::mailbox` carries it.

#![allow(missing_docs, reason = "shared with the command only")]

use serde::{Deserialize, Serialize};
use tickline_format::{Stall, ThreadStack};

#[derive(Serialize, Deserialize)]
pub enum Command {
    Status,
    /// The same, with the stack of every thread.
    Stacks,
    /// With keys and values that hold until the capture ends.
    Start(Vec<(String, String)>),
    Stop,
    /// With the reason.
    Snapshot(String),
    /// From a process that has had the steps that `Start` asked for. One that has no steps stops with it.
    StepsDone,
    /// From a process that is about to kill this one. It ends its capture as it would at exit, and removes its mailbox.
    Finish,
}

impl Command {
    /// Only the `tickline` command collects answers.
    pub(crate) fn wants_answer(&self) -> bool {
        !matches!(self, Self::StepsDone | Self::Finish)
    }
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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stacks: Vec<ThreadStack>,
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
    /// Causes of incidents that were marked in the recording, and not saved apart.
    pub incidents_not_saved: u64,
    pub unavailable: Vec<String>,
    pub stall: Option<StallStatus>,
    /// The number of the step that ended last.
    pub last_step: Option<u64>,
    pub threads: Vec<ThreadStatus>,
}

#[derive(Serialize, Deserialize)]
pub struct StallStatus {
    /// How long it has lasted.
    pub seconds: f64,
    #[serde(flatten)]
    pub stall: Stall,
}

#[derive(Serialize, Deserialize)]
pub struct ThreadStatus {
    pub name: String,
    /// `None` for the futures and detached spans.
    pub tid: Option<u32>,
    /// Oldest first. Of very many, the oldest and the newest.
    pub open: Vec<SpanStatus>,
    pub open_count: usize,
}

#[derive(Serialize, Deserialize)]
pub struct SpanStatus {
    pub name: String,
    pub location: String,
    pub age_ms: f64,
}
