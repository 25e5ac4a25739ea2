//! The chunks in which a request's tokens went out.

use tickline_timeline::Interval;

use super::chunks::Chunks;
use crate::distribution::Distribution;

/// A request keeps so many chunks one by one, and beyond that only how they are distributed.
const MAX_CHUNKS: usize = 8192;

/// It is small, since millions of requests may be in flight.
#[derive(Default)]
pub(crate) struct Output {
    /// From the first chunk to the last.
    pub(crate) time: Option<Interval>,
    pub(crate) tokens: u64,
    pub(crate) longest_gap: Interval,
    /// The latest chunks, if they are wanted.
    chunks: Chunks,
    earlier: Option<Box<ChunkStatistics>>,
}

#[derive(Default)]
pub(crate) struct ChunkStatistics {
    pub(crate) sizes: Distribution,
    pub(crate) gaps: Distribution,
    /// How much each gap differs from the one before.
    pub(crate) jitter: Distribution,
    last_at: Option<u64>,
    last_gap: Option<u64>,
}

impl ChunkStatistics {
    fn add_chunks(&mut self, chunks: &Chunks, most_exact: usize) {
        // Most chunks have the size of the one before.
        let (mut size, mut repeats) = (0, 0);
        let (mut last_at, mut last_gap) = (self.last_at, self.last_gap);
        for (at, tokens) in chunks.iter() {
            if tokens != size && repeats > 0 {
                self.sizes.add_repeated(size, std::mem::take(&mut repeats), most_exact);
            }
            (size, repeats) = (tokens, repeats + 1);
            let Some(last_at) = last_at.replace(at) else { continue };
            let gap = at.saturating_sub(last_at);
            self.gaps.add(gap, most_exact);
            if let Some(last_gap) = last_gap.replace(gap) {
                self.jitter.add(gap.abs_diff(last_gap), most_exact);
            }
        }
        if repeats > 0 {
            self.sizes.add_repeated(size, repeats, most_exact);
        }
        (self.last_at, self.last_gap) = (last_at, last_gap);
    }

    /// Goes on from where `other` has come to.
    fn merge(&mut self, other: &Self, most_exact: usize) {
        self.sizes.merge(&other.sizes, most_exact);
        self.gaps.merge(&other.gaps, most_exact);
        self.jitter.merge(&other.jitter, most_exact);
        self.last_at = other.last_at;
        self.last_gap = other.last_gap;
    }

    /// Adds the chunks of one more request.
    pub(crate) fn add(&mut self, output: &Output, most_exact: usize) {
        self.last_at = None;
        self.last_gap = None;
        if let Some(earlier) = &output.earlier {
            self.merge(earlier, most_exact);
        }
        self.add_chunks(&output.chunks, most_exact);
    }
}

impl Output {
    #[inline(always)]
    pub(super) fn add(&mut self, at: u64, tokens: u64, keeps_chunks: bool) {
        self.extend(Interval::moment(at), tokens);
        if keeps_chunks {
            if self.chunks.len() >= MAX_CHUNKS {
                self.summarise_chunks();
            }
            self.chunks.push(at, tokens);
        }
    }

    #[inline]
    fn extend(&mut self, more: Interval, tokens: u64) {
        self.tokens = self.tokens.saturating_add(tokens);
        let time = self.time.get_or_insert(Interval::moment(more.start));
        if more.start.saturating_sub(time.end) > self.longest_gap.duration() {
            self.longest_gap = Interval { start: time.end, end: more.start };
        }
        time.end = time.end.max(more.end);
    }

    #[cold]
    fn summarise_chunks(&mut self) -> &mut ChunkStatistics {
        let earlier = self.earlier.get_or_insert_default();
        earlier.add_chunks(&self.chunks, MAX_CHUNKS);
        self.chunks = Chunks::default();
        earlier
    }

    /// Adds the output that followed in another process.
    pub(super) fn append(&mut self, later: Self) {
        let Some(time) = later.time else { return };
        if let Some(summarised) = later.earlier {
            let earlier = self.summarise_chunks();
            if let Some(last_at) = earlier.last_at {
                earlier.gaps.add(time.start.saturating_sub(last_at), MAX_CHUNKS);
            }
            earlier.merge(&summarised, MAX_CHUNKS);
        }
        for (at, tokens) in later.chunks.iter() {
            self.chunks.push(at, tokens);
        }
        self.extend(time, later.tokens);
        if later.longest_gap.duration() > self.longest_gap.duration() {
            self.longest_gap = later.longest_gap;
        }
    }

    /// The gaps between its chunks, in order. Of a very long output, only the latest.
    pub(crate) fn gaps(&self) -> impl Iterator<Item = u64> {
        let mut last = None;
        self.chunks.iter().filter_map(move |(at, _)| Some(at.saturating_sub(last.replace(at)?)))
    }
}
