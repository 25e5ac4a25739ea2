//! One event of a Chrome trace.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Event {
    pub(super) ph: String,
    pub(super) name: String,
    pub(super) cat: String,
    pub(super) pid: Id,
    pub(super) tid: Id,
    pub(super) id: Id,
    pub(super) ts: Option<Micros>,
    pub(super) dur: Option<Micros>,
    pub(super) args: Option<Map<String, Value>>,
}

/// A number or a text. Some versions of torch put numbers in quotes.
#[derive(Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Value")]
pub(super) struct Id(pub(super) String);

impl From<Value> for Id {
    fn from(value: Value) -> Self {
        Self(if let Value::String(text) = value { text } else { value.to_string() })
    }
}

impl Id {
    /// If it can be a pid or a tid of the system.
    pub(super) fn number(&self) -> Option<u32> {
        self.0.parse().ok().filter(|number| (1..=1 << 22).contains(number))
    }
}

/// Read from its digits, since a double does not hold the nanoseconds of a large time.
#[derive(Deserialize)]
pub(super) struct Micros(Box<RawValue>);

impl Micros {
    pub(super) fn ns(&self) -> Option<i64> {
        let text = self.0.get().trim_matches('"');
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let ns = if text.contains(['e', 'E']) {
            (text.parse::<f64>().ok()? * 1000.0).round() as i64
        } else {
            format!("{whole}{fraction:0<3.3}").parse().ok()?
        };
        // Sums of a few must not overflow.
        (ns.unsigned_abs() < 1 << 61).then_some(ns)
    }
}
