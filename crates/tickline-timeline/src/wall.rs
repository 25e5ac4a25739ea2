//! Unix times from outside the recordings, such as those of another profiler.

use std::sync::Arc;

use crate::{Capture, Timeline};

impl Capture {
    /// Where a reading of its host's wall clock lies on its timeline, or 0 if that is before the base.
    pub fn place_wall(&self, wall_ns: u64) -> u64 {
        let origin = self.header.origin;
        let since_origin =
            self.placement.host.at(origin.monotonic_ns.saturating_add(wall_ns.saturating_sub(origin.wall_ns)));
        since_origin.saturating_sub(origin.wall_ns.saturating_sub(wall_ns))
    }
}

impl Timeline {
    /// Makes room before its first capture: every time on it grows by as much as the base moves.
    pub fn move_base_back(&mut self, ns: u64) {
        let ns = ns.min(self.base_ns);
        self.base_ns -= ns;
        for (Capture { placement, .. }, _) in &mut self.captures {
            placement.host = Arc::new(placement.host.delayed(ns));
        }
    }
}
