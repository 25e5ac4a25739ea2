//! A smooth curve of time against work, for the work between that which has been seen.

use crate::Work;

const TERMS: usize = 6;
const SWEEPS: usize = 40;

/// Attention makes a prefill's time grow with the square of its tokens.
fn terms(work: Work) -> [f64; TERMS] {
    let prefill = f64::from(work.prefill_tokens);
    [1.0, work.batch_size.into(), work.decode_tokens.into(), prefill, prefill.min(1.0), prefill * prefill]
}

/// No coefficient is negative, so more work never takes less time.
#[derive(Clone, Default)]
pub(crate) struct Fit([f64; TERMS]);

impl Fit {
    #[inline]
    pub(crate) fn ns(&self, work: Work) -> f64 {
        self.0.iter().zip(terms(work)).map(|(coefficient, term)| coefficient * term).sum::<f64>().max(1.0)
    }

    /// Lessens the squares of the relative errors, by coordinate descent. Each point has its nanoseconds and a weight.
    pub(crate) fn improve(&mut self, points: impl Iterator<Item = (Work, f64, f64)>) {
        let (mut products, mut targets) = ([[0.0; TERMS]; TERMS], [0.0; TERMS]);
        for (work, ns, weight) in points {
            let scaled = terms(work).map(|term| term / ns);
            for ((row, target), one) in products.iter_mut().zip(&mut targets).zip(scaled) {
                *target += weight * one;
                for (product, other) in row.iter_mut().zip(scaled) {
                    *product += weight * one * other;
                }
            }
        }
        for term in (0..TERMS).cycle().take(SWEEPS * TERMS).filter(|&term| products[term][term] > 0.0) {
            let reached: f64 =
                products[term].iter().zip(self.0).map(|(product, coefficient)| product * coefficient).sum();
            self.0[term] = (self.0[term] + (targets[term] - reached) / products[term][term]).max(0.0);
        }
    }
}
