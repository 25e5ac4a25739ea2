//! The gaps between one forward pass and the next.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;
use tickline_format::StepRef;
use tickline_timeline::{Outcome, Slice, entry};

use crate::distribution::Distribution;
use crate::formatting::{ms, number};
use crate::names::FORWARD_NAMES;

const MOST_EXACT: usize = 100_000;
/// A pass without requests, by which an idle replica keeps in step with the others. The gap that holds one is no bubble.
const DUMMY_PASS: &str = "dummy_forward";

#[derive(Serialize)]
pub(crate) struct Row {
    span: &'static str,
    on_device: bool,
    count: u64,
    total_ms: f64,
    mean_ms: f64,
    p50_ms: f64,
    p90_ms: f64,
    p99_ms: f64,
    max_ms: f64,
    /// Of medians, so that the waits of an idle server do not count.
    typical_share: f64,
}

/// Follows one process's passes of one kind.
#[derive(Clone, Copy, Default)]
pub(crate) struct LastPass {
    end: Option<u64>,
    step: Option<StepRef>,
}

impl LastPass {
    /// The gap before `pass`. There is none across a step that may have had a pass which sampling left out.
    pub(crate) fn gap_before(&mut self, pass: &Slice<'_>, is_sampling: bool) -> Option<u64> {
        let is_whole = pass.outcome == Outcome::Ended && !pass.is_in_kept_step;
        let end = self.end.max(Some(pass.time.end)).filter(|_| is_whole);
        let last = std::mem::replace(self, Self { end, step: pass.step });
        let skips = is_sampling && last.step.zip(pass.step).is_some_and(|(a, b)| a.number.abs_diff(b.number) > 1);
        last.end.filter(|_| is_whole && !skips).map(|end| pass.time.start.saturating_sub(end))
    }
}

/// Whether it is a step that sampling left out.
#[inline]
pub(crate) fn shows_sampling(slice: &Slice<'_>) -> bool {
    slice.as_step().is_some_and(|(_, is_sampled)| !is_sampled)
}

#[derive(Default)]
struct Passes {
    lengths: Distribution,
    gaps: Distribution,
    /// By process.
    last: Vec<LastPass>,
}

#[derive(Default)]
pub(crate) struct Bubbles {
    /// On the host and on the device, by `FORWARD_NAMES`.
    passes: [[Passes; FORWARD_NAMES.len()]; 2],
    is_sampling: bool,
}

impl Bubbles {
    /// `forward` is the place of its name in `FORWARD_NAMES`.
    #[inline]
    pub(crate) fn add(&mut self, slice: &Slice<'_>, forward: Option<usize>) {
        if let Some(kind) = forward {
            self.add_pass(kind, slice);
        } else if slice.site.name.as_deref() == Some(DUMMY_PASS) {
            self.skip_gap(slice);
        } else if shows_sampling(slice) {
            self.is_sampling = true;
        }
    }

    #[cold]
    fn skip_gap(&mut self, slice: &Slice<'_>) {
        for passes in &mut self.passes[usize::from(slice.on_device.is_some())] {
            *entry(&mut passes.last, slice.process.index) = LastPass::default();
        }
    }

    #[inline(never)]
    fn add_pass(&mut self, kind: usize, slice: &Slice<'_>) {
        if slice.outcome == Outcome::Moment {
            return;
        }
        let passes = &mut self.passes[usize::from(slice.on_device.is_some())][kind];
        if let Some(gap) = entry(&mut passes.last, slice.process.index).gap_before(slice, self.is_sampling) {
            passes.gaps.add(gap, MOST_EXACT);
            passes.lengths.add(slice.time.duration(), MOST_EXACT);
        }
    }

    pub(crate) fn finish(self) -> Vec<Row> {
        let row = |(span, mut passes): (&'static str, Passes), on_device| {
            let (gaps, length) = (passes.gaps.figures()?, passes.lengths.figures()?.percentiles[0]);
            let [p50_ms, p90_ms, p99_ms, _] = gaps.percentiles.map(ms);
            Some(Row {
                span,
                on_device,
                count: passes.gaps.count(),
                total_ms: ms(passes.gaps.sum() as f64),
                mean_ms: ms(gaps.mean),
                p50_ms,
                p90_ms,
                p99_ms,
                max_ms: ms(gaps.max),
                typical_share: gaps.percentiles[0] / (gaps.percentiles[0] + length).max(1.0),
            })
        };
        let innermost = |(kinds, on_device)| FORWARD_NAMES.into_iter().zip(kinds).find_map(|it| row(it, on_device));
        self.passes.into_iter().zip([false, true]).filter_map(innermost).collect()
    }
}

impl Display for Row {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let [p50, p99, max] = [self.p50_ms, self.p99_ms, self.max_ms].map(number);
        write!(
            out,
            "Bubbles between {} passes{}: P50 {p50} ms, which is {:.1}% of a typical cycle; P99 {p99} ms, max {max} ms",
            self.span,
            if self.on_device { " on the device" } else { "" },
            100.0 * self.typical_share,
        )
    }
}
