//! Finds where steps became slower for good, with Page's cumulative sum.

/// A step adds what its ratio to the baseline exceeds this by, or half the noise if that is more. It is halved once a slowdown
/// has been found, so that one does not fall into several.
const SLACK: f64 = 0.05;
/// No step counts as more than this much beyond the slack, so a few very slow ones make no slowdown.
const MAX_GAIN: f64 = 0.1;
/// A slowdown is lasting once the sum, the steps and the median ratio have all reached these.
const MIN_SUM: f64 = 3.0;
const MIN_STEPS: u64 = 64;
pub(crate) const MIN_RATIO: f64 = 1.07;
/// It is over when the sum has fallen so far below its peak, which takes 120 usual steps.
const RECOVERY: f64 = 3.0;

/// A step's number, and a time on the caller's clock.
#[derive(Clone, Copy, Debug, Default)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Moment {
    pub number: u64,
    pub at: u64,
}

/// A stretch of steps that are all slower than their baseline.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slowdown {
    /// The start of its first step.
    pub first: Moment,
    /// The end of its last one so far.
    pub last: Moment,
    /// How many steps it has.
    pub steps: u64,
    /// What they should have taken together.
    pub usual_ns: f64,
    /// What they took beyond that.
    pub excess_ns: f64,
    /// The median ratio of steps to their baseline when it was found.
    pub first_ratio: f64,
    /// The highest since.
    pub worst_ratio: f64,
}

#[derive(Default)]
pub(crate) struct Detector {
    sum: f64,
    /// Since the sum was last 0.
    so_far: Slowdown,
    /// The highest sum since then, and how things stood at it.
    peak: (f64, Slowdown),
}

impl Detector {
    /// `level` is the median ratio of the latest steps, and `noise` their spread. Returns a slowdown that has just ended.
    #[inline]
    pub(crate) fn add(
        &mut self,
        step: [Moment; 2],
        ns: f64,
        usual_ns: f64,
        level: f64,
        noise: f64,
    ) -> Option<Slowdown> {
        let full_slack = SLACK.max(noise / 2.0);
        let slack = if self.current().is_some() { full_slack / 2.0 } else { full_slack };
        let clip = full_slack + MAX_GAIN;
        let gain = (ns / usual_ns - 1.0).clamp(-clip, clip) - slack;
        if self.sum == 0.0 {
            if gain <= 0.0 {
                return None;
            }
            self.so_far = Slowdown { first: step[0], ..Slowdown::default() };
        }
        self.sum += gain;
        let so_far = &mut self.so_far;
        so_far.last = step[1];
        so_far.steps += 1;
        so_far.usual_ns += usual_ns;
        so_far.excess_ns += ns - usual_ns;
        if self.sum > self.peak.0 {
            if so_far.first_ratio == 0.0 && self.sum >= MIN_SUM && so_far.steps >= MIN_STEPS && level >= MIN_RATIO {
                so_far.first_ratio = level;
            }
            so_far.worst_ratio = so_far.worst_ratio.max(level);
            self.peak = (self.sum, *so_far);
        } else if self.sum <= (self.peak.0 - RECOVERY).max(0.0) {
            let ended = self.current();
            (self.sum, self.peak) = Default::default();
            return ended;
        }
        None
    }

    #[inline]
    pub(crate) fn current(&self) -> Option<Slowdown> {
        Some(self.peak.1).filter(|slowdown| slowdown.first_ratio > 0.0)
    }
}
