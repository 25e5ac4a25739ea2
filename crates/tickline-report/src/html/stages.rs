//! What a request was doing at each time: the states that the server recorded, and between those what its tokens tell.

use serde::Serialize;
use tickline_timeline::{Interval, StateKind};

use super::chart::label;
use crate::requests::RequestRow;

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind", content = "name")]
pub(super) enum Stage {
    Queued,
    BeforeOutput,
    Decoding,
    /// Of a request that did not finish.
    AfterOutput,
    /// Events are missing, or may be another request's.
    Unknown,
    /// These two have the name of the state.
    Preempted(String),
    Other(String),
}

/// The stages that fill `time`, in order, each with its end.
pub(super) fn stages(row: &RequestRow, time: Interval) -> Vec<(Stage, u64)> {
    let recorded = row.states.iter().map(|state| state.time).chain(row.output_time());
    let edges = recorded.flat_map(|time| [time.start, time.end]).chain(row.scheduled);
    let mut edges: Vec<_> =
        edges.filter(|&at| time.start < at && at < time.end).chain([time.start, time.end]).collect();
    edges.sort_unstable();
    let mut stages = Vec::new();
    for &[start, end] in edges.array_windows().filter(|[start, end]| start < end) {
        let stage = stage_at(row, start);
        stages.pop_if(|(before, _)| *before == stage);
        stages.push((stage, end));
    }
    stages
}

fn stage_at(row: &RequestRow, at: u64) -> Stage {
    if row.is_duplicate {
        return Stage::Unknown;
    }
    let output = row.output_time();
    let has_output = |at| output.is_some_and(|output| output.start <= at);
    // Where processes differ, a preemption says the most, and after that the latest news.
    let state = (row.states.iter())
        .filter(|state| (state.time.start..state.time.end).contains(&at))
        .map(|state| (StateKind::of(&state.name, has_output(state.time.start)), state))
        .max_by_key(|&(kind, state)| (kind == StateKind::Preempted, state.time.start));
    let is_scheduled = row.scheduled.map(|scheduled| scheduled <= at);
    match state {
        Some((StateKind::Preempted, state)) => Stage::Preempted(label(&state.name)),
        Some((StateKind::Other, state)) => Stage::Other(label(&state.name)),
        _ if output.is_some_and(|output| output.end <= at) => Stage::AfterOutput,
        _ if has_output(at) => Stage::Decoding,
        Some((StateKind::Queued, state)) if row.scheduled.is_none_or(|it| at < it || it < state.time.start) => {
            Stage::Queued
        }
        _ if row.arrival.is_none() => Stage::Unknown,
        _ if is_scheduled == Some(false) => Stage::Queued,
        _ => Stage::BeforeOutput,
    }
}
