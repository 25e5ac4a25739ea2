//! An amount that is spread over time, such as the time spent in prefills, and how much of it lies in any interval.

use tickline_timeline::Interval;

/// Past so many, neighbours are merged.
const MAX_PIECES: usize = 1 << 14;

/// Each piece has the sum up to its end. They are in order, and do not overlap.
#[derive(Default)]
pub(crate) struct Series(Vec<(Interval, f64)>);

impl Series {
    /// Pieces come in about the order of their ends. One that overlaps those before it counts from where they end.
    #[inline]
    pub(crate) fn add(&mut self, time: Interval, amount: f64) {
        let (last, sum) = self.0.last().copied().unwrap_or_default();
        self.0.push((Interval { start: time.start.max(last.end), end: time.end.max(last.end) }, sum + amount));
        if self.0.len() >= MAX_PIECES {
            self.halve();
        }
    }

    #[cold]
    fn halve(&mut self) {
        self.0 = self.0.as_chunks().0.iter().map(|&[(first, _), (second, sum)]| (first.and(second), sum)).collect();
    }

    pub(crate) fn total(&self) -> f64 {
        self.0.last().map_or(0.0, |&(_, sum)| sum)
    }

    /// From the start of its first piece to the end of its last.
    pub(crate) fn time(&self) -> Option<Interval> {
        Some(self.0.first()?.0.and(self.0.last()?.0))
    }

    pub(crate) fn within(&self, time: Interval) -> f64 {
        self.until(time.end) - self.until(time.start)
    }

    fn until(&self, at: u64) -> f64 {
        let place = self.0.partition_point(|(piece, _)| piece.end <= at);
        let before = place.checked_sub(1).map_or(0.0, |last| self.0[last].1);
        match self.0.get(place) {
            Some(&(piece, sum)) if piece.start < at => {
                before + (sum - before) * (at - piece.start) as f64 / piece.duration() as f64
            }
            _ => before,
        }
    }
}
