//! Turns another trace's flows into arrows. One start may have several ends, as a launch may have several kernels.

use tickline_timeline::{Anchor, Arrow, Link, Recent, Sink};

use super::spool::FlowPoint;

/// At least so many of the latest flows are remembered. Kineto writes many that have only one end.
const FLOWS: usize = 100_000;
/// The most ends that wait for one start.
const MAX_EARLY_ENDS: usize = 1024;

#[derive(Default)]
struct Flow {
    start: Option<Anchor>,
    /// A device's clock may put an end before its start.
    early_ends: Vec<Anchor>,
}

/// By their trace and their id.
pub(super) struct Flows(Recent<(usize, u64), Flow>);

impl Flows {
    pub(super) fn new() -> Self {
        Self(Recent::new(FLOWS))
    }

    /// `slice` is the one that the point lies in.
    pub(super) fn add(&mut self, trace: usize, point: FlowPoint, slice: Anchor, sink: &mut impl Sink) {
        let mut draw = |other: Anchor| {
            if other.serial != slice.serial {
                sink.arrow(&Arrow::new(Link::Merged, other, slice));
            }
        };
        let flow = self.0.refresh((trace, point.id));
        if point.is_start {
            for end in std::mem::take(&mut flow.early_ends) {
                draw(end);
            }
        }
        if point.is_end {
            match flow.start {
                Some(start) => draw(start),
                None if flow.early_ends.len() < MAX_EARLY_ENDS => flow.early_ends.push(slice),
                None => {}
            }
        }
        if point.is_start {
            flow.start = Some(slice);
        }
    }
}
