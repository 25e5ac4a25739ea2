//! Holds each step of one name against its baseline.

use crate::slowdown::{Detector, MIN_RATIO};
use crate::{Baseline, Moment, Slowdown, Work, median};

/// The level and the noise are those of so many of the latest steps, and are worked out anew after each `RENEW`.
const WINDOW: usize = 64;
const RENEW: usize = 16;
/// A step is slow if it exceeds its time by this share, by so many standard deviations, and by so much.
const MIN_MARGIN: f64 = 0.1;
const DEVIATIONS: f64 = 3.5;
const MIN_EXCESS_NS: f64 = 500e3;
/// The noise that is assumed until it has been measured.
const FIRST_NOISE: f64 = 0.3;
/// How much wider the margin is where the baseline rests on few values.
const DOUBT: f64 = 1.4;
/// Work that is unlike any before it is slow at this multiple of its ceiling.
const CEILING_FACTOR: f64 = 4.0;

/// A step has stalled at this multiple of its time, but no sooner and no later than these.
const STALL_FACTOR: f64 = 10.0;
/// The least time without progress that counts as a stall.
pub const MIN_STALL_NS: f64 = 2e9;
const MAX_STALL_NS: f64 = 300e9;

/// What a step should take.
#[derive(Clone, Copy, Debug)]
pub struct Expected {
    /// As the steps just before it have done.
    pub ns: f64,
    /// Beyond this it is slow.
    pub limit_ns: f64,
    /// The standard deviation of healthy steps.
    pub noise_ns: f64,
}

/// The judge of the steps of one name.
pub struct Judge {
    baseline: Baseline,
    /// Of the latest steps, to the baseline.
    ratios: [f32; WINDOW],
    count: usize,
    /// Their median, and their standard deviation relative to that.
    level: f64,
    noise: f64,
    /// For how many steps the level has been well below the baseline.
    faster_for: usize,
    detector: Detector,
    longest_ns: f64,
}

impl Judge {
    /// `max_classes` is as for a [`Baseline`].
    pub fn new(max_classes: usize) -> Self {
        Self {
            baseline: Baseline::new(max_classes),
            ratios: [1.0; WINDOW],
            count: 0,
            level: 1.0,
            noise: FIRST_NOISE,
            faster_for: 0,
            detector: Detector::default(),
            longest_ns: 0.0,
        }
    }

    /// `None` for work unlike any that it has seen.
    #[inline]
    pub fn expected(&self, work: Work) -> Option<Expected> {
        let estimate = self.baseline.estimate(work)?;
        // The level is that of other work, which an estimate from few values may not share.
        let ns = estimate.ns * if estimate.is_sure { self.level } else { self.level.max(1.0) };
        let margin = MIN_MARGIN.max(DEVIATIONS * self.noise) * if estimate.is_sure { 1.0 } else { DOUBT };
        Some(Expected { ns, limit_ns: ns + MIN_EXCESS_NS.max(margin * ns), noise_ns: self.noise * ns })
    }

    /// The time beyond which a step is slow, also for work unlike any before it. `None` for the first few steps.
    #[inline]
    pub fn limit_ns(&self, work: Work) -> Option<f64> {
        let from_ceiling = || Some(MIN_EXCESS_NS + CEILING_FACTOR * self.level * self.baseline.ceiling_ns(work)?);
        self.expected(work).map(|expected| expected.limit_ns).or_else(from_ceiling)
    }

    /// The time beyond which a step has stalled. The first few may take minutes, to load a model.
    pub fn stall_ns(&self, work: Work) -> f64 {
        let ns = match self.expected(work) {
            // Where steps do not give their work, a long one may have had much to do.
            Some(expected) if work == Work::default() => (STALL_FACTOR * expected.ns).max(3.0 * self.longest_ns),
            Some(expected) => STALL_FACTOR * expected.ns,
            None => self.baseline.ceiling_ns(work).map_or(MAX_STALL_NS, |ns| 2.0 * self.level * ns),
        };
        ns.clamp(MIN_STALL_NS, MAX_STALL_NS)
    }

    /// Learns from a step that has ended, with the moments of its start and end. Returns a slowdown that has just ended.
    #[inline]
    pub fn add(&mut self, work: Work, ns: f64, step: [Moment; 2]) -> Option<Slowdown> {
        let estimate = self.baseline.estimate(work);
        // New kinds of work that come in a slowdown are learnt as they would be without it.
        let is_raised = self.detector.current().is_some() || (self.count >= WINDOW && self.level >= MIN_RATIO);
        self.baseline.learn(work, if is_raised { ns / self.level } else { ns });
        let estimate = estimate?;
        if estimate.is_measured {
            self.longest_ns = self.longest_ns.max(ns);
            self.ratios[self.count % WINDOW] = (ns / estimate.ns) as f32;
            self.count += 1;
            if self.count.is_multiple_of(RENEW) {
                self.renew();
            }
        }
        self.detector.add(step, ns, estimate.ns, self.level, self.noise)
    }

    /// The slowdown that is going on.
    #[inline]
    pub fn slowdown(&self) -> Option<Slowdown> {
        self.detector.current()
    }

    #[inline(never)]
    fn renew(&mut self) {
        let mut ratios = self.ratios;
        let ratios = &mut ratios[..self.count.min(WINDOW)];
        let level = median(ratios).max(f32::MIN_POSITIVE);
        for ratio in ratios.iter_mut() {
            *ratio = (*ratio / level - 1.0).abs();
        }
        // For a normal distribution, this many median deviations are one standard deviation.
        self.noise = 1.48 * f64::from(median(ratios));
        self.level = level.into();

        // A speed that has held for a third of all steps is the usual one, and what came before was warm-up.
        self.faster_for = if self.level * MIN_RATIO < 1.0 { self.faster_for + RENEW } else { 0 };
        if self.faster_for >= WINDOW.max(self.count / 3) {
            self.baseline.scale(self.level);
            for ratio in &mut self.ratios {
                *ratio /= level;
            }
            (self.level, self.faster_for) = (1.0, 0);
        }
    }
}
