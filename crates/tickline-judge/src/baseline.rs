//! The usual time for each amount of work.

use crate::fit::Fit;
use crate::{Work, median};

/// A class learns from so many of its first values, and then no more. That is why no slowdown becomes usual.
const MAX_SAMPLES: usize = 32;
/// With fewer, its median may be a slow one.
const MIN_SAMPLES: usize = 3;
/// From here on, a class counts fully in the fit and is as sure as it will get.
const SURE_SAMPLES: usize = 8;
/// The fit holds up to this factor beyond the most work that has been seen.
const REACH: f64 = 1.25;

struct Class {
    id: u32,
    samples: Vec<(Work, f32)>,
    /// The sample whose time is the median one, relative to the fit.
    middle: (Work, f32),
    /// What the fit is off by here.
    correction: f64,
}

/// The usual time for each amount of work: the median of a class's first values, with a fitted curve between the classes.
pub struct Baseline {
    /// In the order of their ids.
    classes: Vec<Class>,
    max_classes: usize,
    fit: Fit,
    /// The least and the most of each figure, in the classes that are known.
    known: Option<(Work, Work)>,
    learnt: usize,
    fitted_at: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Estimate {
    pub(crate) ns: f64,
    /// It rests on values of its own class.
    pub(crate) is_measured: bool,
    pub(crate) is_sure: bool,
}

impl Baseline {
    /// Each class of work takes up to 600 bytes. Work of further classes is estimated from those.
    pub fn new(max_classes: usize) -> Self {
        Self { classes: Vec::new(), max_classes, fit: Fit::default(), known: None, learnt: 0, fitted_at: 0 }
    }

    #[inline]
    fn find(&self, work: Work) -> Result<usize, usize> {
        self.classes.binary_search_by_key(&work.class(), |class| class.id)
    }

    /// `None` for work that is much more, or any less, than it has learnt from.
    pub fn usual_ns(&self, work: Work) -> Option<f64> {
        let is_within = self.known.is_some_and(|(least, _)| work.combine(least, u32::max) == work);
        self.estimate(work).filter(|estimate| estimate.is_measured || is_within).map(|estimate| estimate.ns)
    }

    #[inline]
    pub(crate) fn estimate(&self, work: Work) -> Option<Estimate> {
        let class = self.find(work).ok().map(|place| &self.classes[place]);
        if let Some(class) = class.filter(|class| class.samples.len() >= MIN_SAMPLES) {
            let is_sure = class.samples.len() >= SURE_SAMPLES;
            return Some(Estimate { ns: class.correction * self.fit.ns(work), is_measured: true, is_sure });
        }
        let (least, most) = self.known?;
        let is_near =
            work.combine(most, |own, most| u32::from(f64::from(own) > REACH * f64::from(most))) == Work::default();
        // Less work than has been seen may take no less time.
        is_near.then(|| Estimate { ns: self.fit.ns(work.combine(least, u32::max)), is_measured: false, is_sure: false })
    }

    /// About the most that any work should take, however unlike the known work it is.
    pub(crate) fn ceiling_ns(&self, work: Work) -> Option<f64> {
        let (least, most) = self.known?;
        let nearest = work.combine(least, u32::max).combine(most, u32::min);
        let factor = (work.tokens() / nearest.tokens()).max(1.0);
        // A token of a prompt costs far less than one that is decoded, which leaves room for attention.
        Some(self.fit.ns(nearest) * if most.prefill_tokens == 0 { factor } else { factor.powf(1.5) })
    }

    /// It takes nothing in once the work's class has enough values.
    #[inline]
    pub fn learn(&mut self, work: Work, ns: f64) {
        match self.find(work) {
            Ok(place) if self.classes[place].samples.len() < MAX_SAMPLES => self.add(place, work, ns),
            Err(place) if self.classes.len() < self.max_classes => {
                let class = Class { id: work.class(), samples: Vec::new(), middle: (work, 1.0), correction: 1.0 };
                self.classes.insert(place, class);
                self.add(place, work, ns);
            }
            _ => {}
        }
    }

    #[cold]
    fn add(&mut self, place: usize, work: Work, ns: f64) {
        let class = &mut self.classes[place];
        class.samples.push((work, ns.max(1.0) as f32));
        class.follow(&self.fit);
        self.learnt += 1;
        // Each fit rests on an eighth more values than the last, so there are few.
        if 8 * self.learnt >= 9 * self.fitted_at || class.samples.len() == MIN_SAMPLES {
            self.refit();
        }
    }

    fn refit(&mut self) {
        self.fitted_at = self.learnt;
        self.fit.improve(self.classes.iter().map(|class| {
            let (work, ns) = class.middle;
            (work, ns.into(), class.samples.len().min(SURE_SAMPLES).pow(2) as f64)
        }));
        for class in &mut self.classes {
            class.follow(&self.fit);
        }
        // Of each figure, the range that has enough values within it.
        let works = || self.classes.iter().flat_map(|class| &class.samples).map(|&(work, _)| work);
        let range = |figure: fn(Work) -> u32| {
            let mut values: Vec<_> = works().map(figure).collect();
            let last = values.len().checked_sub(MIN_SAMPLES)?;
            Some((*values.iter().min()?, *values.select_nth_unstable(last).1))
        };
        let ranges = [range(|it| it.batch_size), range(|it| it.prefill_tokens), range(|it| it.decode_tokens)];
        if let [Some(size), Some(prefill), Some(decode)] = ranges {
            let least = Work { batch_size: size.0, prefill_tokens: prefill.0, decode_tokens: decode.0 };
            self.known = Some((least, Work { batch_size: size.1, prefill_tokens: prefill.1, decode_tokens: decode.1 }));
        }
    }

    /// For when the first values turn out to have been warm-up.
    pub(crate) fn scale(&mut self, factor: f64) {
        for (_, ns) in self.classes.iter_mut().flat_map(|class| &mut class.samples) {
            *ns *= factor as f32;
        }
        for class in &mut self.classes {
            class.follow(&self.fit);
        }
        self.refit();
    }
}

impl Class {
    fn follow(&mut self, fit: &Fit) {
        let ratio = |&(work, ns): &(Work, f32)| ns / fit.ns(work) as f32;
        let middle = median(&mut self.samples.iter().map(ratio).collect::<Vec<_>>());
        self.correction = middle.into();
        self.middle = self.samples.iter().copied().find(|sample| ratio(sample) == middle).unwrap_or(self.middle);
    }
}
