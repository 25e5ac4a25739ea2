//! Times in which an engine or an event loop did not get on with its work.

use serde::{Deserialize, Serialize};

/// What stood still.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StallKind {
    /// A step did not end.
    InStep,
    /// No step began, although requests were waiting.
    BetweenSteps,
    /// Steps went on, and no request advanced.
    NoProgress,
    /// An event loop ran one callback, or one poll of a future, for long.
    EventLoop,
}

/// A stall that lasted until its record's time at least. One that goes on is written again each second, with the same `since`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    /// What stood still.
    pub kind: StallKind,
    /// In ticks.
    pub since: u64,
    /// It ended at the record's time.
    pub is_over: bool,
    /// The system's id of the thread, or 0 if that is not known.
    pub tid: u32,
    /// The name of the open step, or else of the last one.
    pub step: String,
    /// The number of that step.
    pub number: u64,
    /// How many requests were waiting.
    pub requests: u64,
    /// The name of the thread's innermost open span. Empty if it had none.
    pub span: String,
    /// The source file of that span.
    pub file: String,
    /// The line in `file`.
    pub line: u32,
}

impl Stall {
    /// To follow the name of a process, for a stall of this `length`.
    pub fn words(&self, length: &str) -> String {
        let Self { step, number, requests, .. } = self;
        let waiting = if *requests == 1 { "1 request waited".into() } else { format!("{requests} requests waited") };
        match self.kind {
            StallKind::InStep => format!("hung for {length} in step `{step}` {number}"),
            StallKind::BetweenSteps => format!("ran no step for {length} after `{step}` {number}, while {waiting}"),
            StallKind::NoProgress => format!("kept stepping for {length} and advanced no request, while {waiting}"),
            StallKind::EventLoop => format!("had its event loop blocked for {length}"),
        }
    }
}
