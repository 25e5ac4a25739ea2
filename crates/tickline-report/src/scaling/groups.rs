//! One span's lengths, grouped by the value of a field.

use std::collections::BTreeMap;

use serde::Serialize;
use tickline_format::fields::Value;

use crate::distribution::Distribution;
use crate::formatting::ms;

/// With more values, numbers are joined into ranges, and further texts count together.
const MAX_GROUPS: usize = 24;
const MAX_TEXTS: usize = 200;
const OTHER_TEXTS: &str = "(others)";
const MAX_TEXT_CHARS: usize = 200;
const MOST_EXACT: usize = 2000;

#[derive(Clone)]
pub(super) enum Key {
    Number(f64),
    Text(String),
}

impl Key {
    pub(super) fn new(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Text(text) => Some(Self::Text(text.chars().take(MAX_TEXT_CHARS).collect())),
            Value::Bool(truth) => Some(Self::Text(truth.to_string())),
            _ => value.as_f64().filter(|number| number.is_finite()).map(Self::Number),
        }
    }
}

#[derive(Serialize)]
pub(super) struct Row {
    /// The text, the number, or a range.
    pub(super) value: String,
    /// The mean of the numbers in it.
    pub(super) mean_value: Option<f64>,
    pub(super) count: u64,
    pub(super) mean_ms: f64,
    pub(super) p50_ms: f64,
    pub(super) p90_ms: f64,
    pub(super) p99_ms: f64,
    pub(super) max_ms: f64,
}

impl Row {
    fn new(value: String, mean_value: Option<f64>, mut lengths: Distribution) -> Self {
        let figures = lengths.figures().unwrap_or_default();
        let [p50_ms, p90_ms, p99_ms, _] = figures.percentiles.map(ms);
        let (count, mean_ms, max_ms) = (lengths.count(), ms(figures.mean), ms(figures.max));
        Self { value, mean_value, count, mean_ms, p50_ms, p90_ms, p99_ms, max_ms }
    }
}

struct Range {
    low: f64,
    high: f64,
    sum: f64,
    lengths: Distribution,
}

#[derive(Default)]
pub(super) struct Groups {
    /// By the bits of their numbers, without the lowest `coarseness`. Ranges so grow with their numbers, and split at
    /// powers of two.
    ranges: BTreeMap<u64, Range>,
    coarseness: u32,
    texts: BTreeMap<String, Distribution>,
}

impl Groups {
    pub(super) fn add(&mut self, key: &Key, ns: u64) {
        match key {
            &Key::Number(number) => {
                let range = self.range_of(number);
                range.low = range.low.min(number);
                range.high = range.high.max(number);
                range.sum += number;
                range.lengths.add(ns, MOST_EXACT);
                while self.ranges.len() > MAX_GROUPS {
                    self.coarsen();
                }
            }
            Key::Text(text) => {
                let has_room = self.texts.len() < MAX_TEXTS || self.texts.contains_key(text);
                let text = if has_room { text } else { OTHER_TEXTS };
                self.texts.entry(text.to_owned()).or_default().add(ns, MOST_EXACT);
            }
        }
    }

    fn range_of(&mut self, number: f64) -> &mut Range {
        let empty = || Range { low: number, high: number, sum: 0.0, lengths: Distribution::default() };
        self.ranges.entry(number.to_bits() >> self.coarseness).or_insert_with(empty)
    }

    fn coarsen(&mut self) {
        self.coarseness += 1;
        for part in std::mem::take(&mut self.ranges).into_values() {
            let range = self.range_of(part.low);
            range.low = range.low.min(part.low);
            range.high = range.high.max(part.high);
            range.sum += part.sum;
            range.lengths.merge(&part.lengths, MOST_EXACT);
        }
    }

    /// Numbers in order, then texts.
    pub(super) fn rows(self) -> Vec<Row> {
        let mut ranges: Vec<_> = self.ranges.into_values().collect();
        ranges.sort_by(|a, b| a.low.total_cmp(&b.low));
        let numbers = ranges.into_iter().map(|Range { low, high, sum, lengths }| {
            let value = if low == high { spell(low) } else { format!("{} to {}", spell(low), spell(high)) };
            Row::new(value, Some(sum / lengths.count() as f64), lengths)
        });
        numbers.chain(self.texts.into_iter().map(|(text, lengths)| Row::new(text, None, lengths))).collect()
    }
}

fn spell(number: f64) -> String {
    if number.fract() == 0.0 && number.abs() < 1e15 { format!("{number}") } else { format!("{:?}", number as f32) }
}
