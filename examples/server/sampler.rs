//! Top-k and top-p sampling.

use serde::Deserialize;
use tickline::{span, then};

#[derive(Clone, Copy, Deserialize)]
#[serde(default)]
pub struct Sampling {
    /// 0 takes the likeliest token.
    temperature: f32,
    /// 0 or less keeps all.
    top_k: i64,
    top_p: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 1.0, top_k: 50, top_p: 0.95 }
    }
}

impl Sampling {
    pub fn sample(self, logits: &[f32], random: &mut fastrand::Rng) -> u32 {
        let keep = if self.temperature <= 0.0 {
            1
        } else {
            usize::try_from(self.top_k).ok().filter(|&k| k > 0).unwrap_or(logits.len())
        };
        let phase = span!(domain: "Sampler", level: Detail, "top_k", keep);
        let likeliest_first = |a: &(f32, u32), b: &(f32, u32)| b.0.total_cmp(&a.0);
        let mut candidates: Vec<(f32, u32)> = logits.iter().copied().zip(0..).collect();
        if keep < candidates.len() {
            candidates.select_nth_unstable_by(keep, likeliest_first);
            candidates.truncate(keep);
        }
        candidates.sort_unstable_by(likeliest_first);

        // `then!` ends one phase and begins the next on a single reading of the clock.
        let phase = then!(phase, domain: "Sampler", level: Detail, "top_p");
        let (best, mut total) = (candidates[0].0, 0.0);
        for (weight, _) in &mut candidates {
            total += ((*weight - best) / self.temperature.max(1e-3)).exp();
            *weight = total;
        }
        let last = candidates.partition_point(|&(sum, _)| sum < self.top_p * total).min(candidates.len() - 1);
        phase.record("nucleus", last + 1);
        let drawn = random.f32() * candidates[last].0;
        candidates[candidates[..last].partition_point(|&(sum, _)| sum < drawn)].1
    }
}
