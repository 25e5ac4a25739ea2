//! Places another tool's slices by the rules that ours keep: they nest, and no two edges on a track tie.

use tickline_timeline::{Anchor, Interval, Track};

use super::edges::Edges;

/// The most that an edge is moved to keep its slice on its track.
pub(super) const MAX_NUDGE_NS: u64 = 1000;

/// Perfetto draws no slice deeper than 511, and ours count too.
const MAX_DEPTH: usize = 400;

/// A track, onto which slices come in order of their starts, the longer first.
pub(super) struct Lane {
    pub(super) track: Track,
    /// Ours on the same track.
    edges: Edges,
    /// Each with its real time, outermost first.
    open: Vec<(Interval, Anchor)>,
    last_edge: u64,
}

impl Lane {
    pub(super) fn new(track: Track, edges: Edges) -> Self {
        Self { track, edges, open: Vec::new(), last_edge: 0 }
    }

    /// `None` if it does not fit here.
    pub(super) fn place(&mut self, time: Interval, is_moment: bool, serial: u64) -> Option<Anchor> {
        while let Some((_, ended)) = self.open.pop_if(|(open, _)| open.end <= time.start) {
            self.last_edge = self.last_edge.max(ended.drawn.end);
        }
        let (real_limit, drawn_limit) =
            self.open.last().map_or((u64::MAX, u64::MAX), |(real, it)| (real.end, it.drawn.end));
        let is_free = |at: &u64| !self.edges.has_edge_at(*at);
        let start = (time.start.max(self.last_edge + 1)..=time.start + MAX_NUDGE_NS).find(is_free)?;
        let end = match is_moment {
            true => start,
            false => (start + 1..=time.end.max(start + 1).min(drawn_limit - 1)).rev().find(is_free)?,
        };
        let drawn = Interval { start, end };
        let fits =
            time.end <= real_limit && end < drawn_limit && self.open.len() < MAX_DEPTH && self.edges.nests(drawn);
        let anchor = fits.then_some(Anchor {
            process: 0,
            pid: 0,
            tid: self.track.tid,
            drawn,
            depth: self.open.len() as u32,
            serial,
        })?;
        self.last_edge = start;
        if !is_moment {
            self.open.push((time, anchor));
        }
        Some(anchor)
    }

    /// The innermost slice that is open `at` a time no earlier than the last start, and its real start.
    pub(super) fn around(&self, at: u64) -> Option<(u64, Anchor)> {
        self.open.iter().rev().find(|(time, _)| at <= time.end).map(|&(time, anchor)| (time.start, anchor))
    }
}
