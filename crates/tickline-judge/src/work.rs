//! How much a step has to do.

use tickline_format::fields::Value;
use tickline_timeline::Batch;

/// The fields that stand in for members.
const SIZE_KEYS: [&str; 2] = ["batch_size", "batch"];
const PREFILL_KEYS: [&str; 2] = ["prefill_tokens", "prompt_tokens"];
const TOKEN_KEYS: [&str; 4] = ["scheduled_tokens", "num_tokens", "tokens", "decode_tokens"];

/// How much a step has to do. Each figure is 0 if the program does not give it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// The requests in its batch.
    pub batch_size: u32,
    /// The tokens of prompts that it takes in.
    pub prefill_tokens: u32,
    /// All its other tokens.
    pub decode_tokens: u32,
}

/// Whether a step or a span calls itself a prefill.
pub fn is_prefill_name(name: &str) -> bool {
    name.as_bytes().windows(7).any(|letters| letters.eq_ignore_ascii_case(b"prefill"))
}

impl Work {
    /// From a step's members. Its fields give what those do not.
    #[inline]
    pub fn new<'a>(batch: Batch, is_named_prefill: bool, fields: impl Iterator<Item = (&'a str, Value<'a>)>) -> Self {
        let tokens = u32::try_from(batch.tokens).unwrap_or(u32::MAX);
        let mut work = Self {
            batch_size: batch.size,
            prefill_tokens: batch.prefill_tokens,
            decode_tokens: tokens.saturating_sub(batch.prefill_tokens),
        };
        if tokens > 0 {
            return work;
        }
        for (key, value) in fields {
            let count = value.as_f64().unwrap_or(0.0) as u32;
            if SIZE_KEYS.contains(&key) && work.batch_size == 0 {
                work.batch_size = count;
            } else if PREFILL_KEYS.contains(&key) || (is_named_prefill && TOKEN_KEYS.contains(&key)) {
                work.prefill_tokens = count;
            } else if TOKEN_KEYS.contains(&key) {
                work.decode_tokens = count;
            }
        }
        work
    }

    /// Amounts of work that take about as long have the same class.
    pub fn class(self) -> u32 {
        // Beside a prefill, the size of the batch matters less.
        let (size_bits, decode_bits) = if self.prefill_tokens > 0 { (0, 0) } else { (3, 1) };
        class(self.prefill_tokens, 1) << 20
            | class(self.batch_size, size_bits) << 10
            | class(self.decode_tokens, decode_bits)
    }

    pub(crate) fn tokens(self) -> f64 {
        (f64::from(self.prefill_tokens) + f64::from(self.decode_tokens)).max(self.batch_size.into()).max(1.0)
    }

    pub(crate) fn combine(self, other: Self, pick: fn(u32, u32) -> u32) -> Self {
        Self {
            batch_size: pick(self.batch_size, other.batch_size),
            prefill_tokens: pick(self.prefill_tokens, other.prefill_tokens),
            decode_tokens: pick(self.decode_tokens, other.decode_tokens),
        }
    }
}

/// Numbers that agree in so many bits after their highest one share a class.
fn class(number: u32, bits: u32) -> u32 {
    let shift = (number | 1 << bits).ilog2() - bits;
    (shift << bits) + (number >> shift)
}
