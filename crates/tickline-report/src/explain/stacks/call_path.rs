//! Finds the call path that has more samples than it usually does.

use std::hash::BuildHasher;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use tickline_format::{Frame, ThreadStack};

use super::origin::{Origin, interest};
use super::{Counts, MIN_SAMPLES};

/// A path goes as deep as it keeps this share of the largest excess that any has.
const KEPT_SHARE: f64 = 0.6;
/// A call is part of the usual work if it is expected to have this share of its samples.
const USUAL_SHARE: f64 = 0.25;

pub(in crate::explain) struct CallPath {
    /// The commonest of the stacks that start with it.
    pub(super) example: Rc<ThreadStack>,
    /// How many of that one's frames it has.
    length: usize,
    /// The first of them that is no part of the usual work, or `length`.
    first_unusual: usize,
    pub(super) samples: u64,
    pub(super) expected: f64,
}

#[derive(Default)]
struct Node {
    samples: u64,
    expected: f64,
    /// Twice its frames, less one if the last frame's line is left open.
    precision: usize,
}

/// For each frame, the keys of two paths that end in it: on any of its lines, and on its own.
fn keys(stack: &ThreadStack) -> impl Iterator<Item = u64> {
    let step = |before: &mut u64, frame: &Arc<Frame>| {
        let function = FixedState::default().hash_one((*before, &frame.function));
        *before = FixedState::default().hash_one((function, &frame.file, frame.line));
        Some([function, *before])
    };
    stack.frames.iter().scan(0, step).flatten()
}

impl CallPath {
    /// `usual` times `scale` is what `samples` would be with no excess. The path has an excess of at least `least`.
    pub(super) fn find(samples: &Counts, usual: &Counts, scale: f64, least: f64) -> Option<Self> {
        let mut nodes = HashMap::<u64, Node>::default();
        for (stack, count) in samples.iter() {
            for (key, precision) in keys(stack).zip(1..) {
                nodes.entry(key).or_insert(Node { precision, ..Node::default() }).samples += count;
            }
        }
        for (stack, count) in usual.iter() {
            for key in keys(stack) {
                let Some(node) = nodes.get_mut(&key) else { break };
                node.expected += scale * count as f64;
            }
        }
        let excess = |node: &Node| node.samples as f64 - node.expected;
        let bar = least.max(KEPT_SHARE * nodes.values().map(excess).fold(0.0, f64::max));
        let candidates = nodes.iter().filter(|(_, node)| node.samples >= MIN_SAMPLES && excess(node) >= bar);
        let (&key, node) = candidates.max_by_key(|&(key, node)| (node.precision, node.samples, key))?;

        let example =
            Rc::clone(samples.filtered(|stack| keys(stack).nth(node.precision - 1) == Some(key)).commonest()?);
        let length = node.precision.div_ceil(2);
        let is_unusual = |key: u64| nodes[&key].expected < USUAL_SHARE * nodes[&key].samples as f64;
        let first_unusual = keys(&example).step_by(2).take(length).position(is_unusual).unwrap_or(length);
        Some(Self { example, length, first_unusual, samples: node.samples, expected: node.expected })
    }

    pub(super) fn excess(&self) -> f64 {
        self.samples as f64 - self.expected
    }

    /// Outermost first.
    pub(in crate::explain) fn frames(&self) -> &[Arc<Frame>] {
        &self.example.frames[..self.length]
    }

    /// The place of the frame to name first: the user's own innermost, from the call on that leaves the usual work. A
    /// frame of Python comes before the native ones that it has called.
    pub(super) fn lead(&self) -> usize {
        let frames = self.frames();
        let best = |from: usize| (from..frames.len()).max_by_key(|&index| interest(&frames[index]));
        let near =
            best(self.first_unusual.saturating_sub(1)).filter(|&index| Origin::of(&frames[index]) != Origin::Runtime);
        let outer = || frames.iter().rposition(|frame| Origin::of(frame) != Origin::Runtime);
        near.or_else(outer).unwrap_or(frames.len() - 1)
    }

    pub(in crate::explain) fn lead_frame(&self) -> &Frame {
        &self.frames()[self.lead()]
    }
}
