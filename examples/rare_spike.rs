//! One step in a thousand takes a slow branch. Sampling keeps the inside of only one step in 16, and still every spike is
//! in the trace with the span that caused it, because `TICKLINE_SLOW` says what is slow. Once it takes another branch,
//! which nobody has marked, and which its stacks name.

#[path = "recording.rs"]
mod recording;

use std::hint::black_box;

use tickline::{profile_span, span, step, then};

const STEPS: u64 = 5000;
const LAYERS: usize = 32;

/// In production these are set on the pod.
const SETTINGS: [(&str, &str); 3] =
    [("TICKLINE_EVERY_STEPS", "16"), ("TICKLINE_SLOW", "decode>3ms"), ("TICKLINE_STACKS", "all")];

fn main() {
    for (name, value) in SETTINGS.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()) {
        // SAFETY: the process has one thread so far.
        unsafe { std::env::set_var(name, value) };
    }
    recording::start_unless_configured();

    let mut state = vec![0.5; 2048];
    let mut prefix_cache: Vec<u64> = (0..400_000).collect();
    for number in 0..STEPS {
        let _step = step!("decode", number);
        forward(&mut state);
        // Never on a step that sampling keeps.
        if number % 1000 == 777 {
            compact_prefix_cache(&mut prefix_cache);
            println!("step {number} took the slow branch");
        }
        if number == 2500 {
            rehash_prefixes(&mut prefix_cache);
        }
    }
}

#[profile_span]
fn forward(state: &mut [f32]) {
    for _ in 0..LAYERS {
        let phase = span!("attention");
        let mean = state.iter().sum::<f32>() / state.len() as f32;
        let _phase = then!(phase, "mlp");
        state.iter_mut().for_each(|value| *value = (*value - 0.5 * mean).mul_add(0.9, 0.1));
    }
    black_box(state);
}

#[profile_span(fields(entries = cache.len()))]
fn compact_prefix_cache(cache: &mut [u64]) {
    cache.iter_mut().for_each(|key| *key = key.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(17));
    cache.sort_unstable();
}

#[inline(never)]
fn rehash_prefixes(cache: &mut [u64]) {
    for key in cache {
        for _ in 0..100 {
            *key = key.wrapping_mul(0xd6e8_feb8_6659_fd93) ^ *key >> 32;
        }
    }
}
