//! The flame graphs of slow and of typical steps.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::explain::Counts;

/// A call with a smaller share of its graph is too narrow to see.
const MIN_SHARE: f64 = 0.002;
const MAX_CALLS: usize = 1000;
const MAX_TEXT_BYTES: usize = 160;

/// One box. They are listed with each caller before its calls.
#[derive(Serialize)]
pub(super) struct Call {
    name: String,
    location: String,
    depth: usize,
    /// The samples to its left, and its own.
    start: u64,
    samples: u64,
    /// Its share of the other graph.
    other_share: f64,
}

#[derive(Serialize)]
pub(super) struct Graph {
    samples: u64,
    calls: Vec<Call>,
}

/// By the names and locations of a path's frames, which sorts callers first.
type Paths = BTreeMap<Vec<(String, String)>, u64>;

fn paths(counts: &Counts) -> Paths {
    let cut = |text: &str| text[text.ceil_char_boundary(text.len().saturating_sub(MAX_TEXT_BYTES))..].to_owned();
    let mut paths = Paths::new();
    for (stack, count) in counts.iter() {
        let frames = stack.frames.iter().map(|frame| (cut(&frame.function), cut(&frame.location())));
        *paths.entry(frames.chain(stack.remark().map(|remark| (remark, String::new()))).collect()).or_default() +=
            count;
    }
    paths
}

/// `None` if no slow step has samples.
pub(super) fn graphs(counts: &[Counts; 2]) -> Option<[Graph; 2]> {
    let [slow, typical] = counts.each_ref().map(paths);
    (!slow.is_empty()).then(|| [graph(&slow, &typical), graph(&typical, &slow)])
}

fn graph(paths: &Paths, other: &Paths) -> Graph {
    let (total, other_total) = (paths.values().sum::<u64>(), other.values().sum::<u64>());
    let under = |paths: &Paths, prefix: &[(String, String)]| -> u64 {
        paths.range(prefix.to_vec()..).take_while(|(path, _)| path.starts_with(prefix)).map(|(_, count)| count).sum()
    };
    let (mut calls, mut start, mut before) = (Vec::new(), 0, &[][..]);
    for (path, count) in paths {
        let shared = path.iter().zip(before).take_while(|(one, other)| one == other).count();
        for (depth, (name, location)) in path.iter().cloned().enumerate().skip(shared) {
            let samples = under(paths, &path[..=depth]);
            if (samples as f64) < MIN_SHARE * total as f64 {
                break;
            }
            let other_share = under(other, &path[..=depth]) as f64 / other_total.max(1) as f64;
            calls.push(Call { name, location, depth, start, samples, other_share });
        }
        (start, before) = (start + count, path);
    }
    // A caller is at least as wide as its calls, so it stays if they do.
    calls.sort_by_key(|call| (std::cmp::Reverse(call.samples), call.depth));
    calls.truncate(MAX_CALLS);
    calls.sort_by_key(|call| (call.start, call.depth));
    Graph { samples: total, calls }
}
