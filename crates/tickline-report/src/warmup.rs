//! The start of each run, which the figures leave out.

use tickline_timeline::{Error, Outcome, Sink, Slice, Timeline, entry};

#[derive(Default)]
pub(crate) struct Warmup {
    /// How many steps it lasts in each process.
    pub(crate) steps: u64,
    /// By process, how many steps there are in all.
    counts: Vec<u64>,
    /// By run.
    ends: Vec<u64>,
}

impl Warmup {
    /// Reads the timeline, unless `steps` is 0.
    pub(crate) fn find(timeline: &Timeline, steps: u64, progress: impl FnMut(u64)) -> Result<Self, Error> {
        let mut warmup = Self { steps, ..Self::default() };
        if steps > 0 {
            timeline.walk(&mut warmup, progress)?;
        }
        Ok(warmup)
    }

    #[inline]
    pub(crate) fn is_over(&self, run: usize, at: u64) -> bool {
        self.ends.get(run).is_none_or(|&end| at >= end)
    }

    /// Whether it is a whole span after the warm-up, and a fair sample of its kind.
    pub(crate) fn admits(&self, slice: &Slice<'_>) -> bool {
        slice.outcome == Outcome::Ended
            && (!slice.is_derived() || slice.on_device.is_some())
            && (!slice.is_in_kept_step || slice.as_step().is_some())
            && self.is_over(slice.process.run, slice.time.start)
    }

    /// If it leaves out nothing or everything.
    pub(crate) fn note(&self) -> Option<String> {
        match self.counts.iter().max() {
            None if self.steps > 0 => Some("No step was recorded, so no warm-up was left out.".to_owned()),
            Some(&most) if most <= self.steps => Some(format!("The warm-up takes all {most} steps.")),
            _ => None,
        }
    }
}

impl Sink for Warmup {
    const DRAWS: bool = false;

    fn slice(&mut self, slice: &Slice<'_>) {
        if slice.as_step().is_some() {
            let count = entry(&mut self.counts, slice.process.index);
            *count += 1;
            if *count <= self.steps {
                let end = entry(&mut self.ends, slice.process.run);
                *end = slice.time.end.max(*end);
            }
        }
    }
}
