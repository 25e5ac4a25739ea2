//! Args as debug annotations.

use std::borrow::Cow;

use tickline_format::fields::Value;
use tickline_timeline::Args;

use super::proto::{annotation, event};
use crate::protobuf::Fields;

/// Appends args to a track event.
pub(super) struct Annotations<'a>(pub(super) &'a mut Vec<u8>);

impl Args for Annotations<'_> {
    #[inline]
    fn field(&mut self, key: &str, value: Value<'_>) {
        self.0.message(event::DEBUG_ANNOTATIONS, |out| {
            out.text(annotation::NAME, key);
            match value {
                Value::Unsigned(number) if i64::try_from(number).is_ok() => out.number(annotation::INT, number),
                Value::Signed(number) => out.number(annotation::INT, number as u64),
                Value::F32(number) if number.is_finite() => out.double(annotation::DOUBLE, widen(number)),
                Value::F64(number) if number.is_finite() => out.double(annotation::DOUBLE, number),
                // The trace processor would show these as negative, or as NULL.
                Value::Unsigned(number) => out.text(annotation::STRING, &number.to_string()),
                Value::F32(number) => out.text(annotation::STRING, &number.to_string()),
                Value::F64(number) => out.text(annotation::STRING, &number.to_string()),
                Value::Bool(truth) => out.number(annotation::BOOL, truth.into()),
                Value::Text(text) => out.text(annotation::STRING, text),
                Value::Absent => {}
            }
        });
    }

    fn micros(&mut self, key: &'static str, ns: u64) {
        self.field(key, Value::F64(ns as f64 / 1000.0));
    }

    fn list<'a>(&mut self, key: &'static str, items: impl Iterator<Item = Cow<'a, str>>) {
        self.0.message(event::DEBUG_ANNOTATIONS, |out| {
            out.text(annotation::NAME, key);
            for item in items {
                out.message(annotation::ARRAY_VALUES, |out| out.text(annotation::STRING, &item));
            }
        });
    }
}

/// Through its shortest decimal, so that 0.7 does not show as 0.699999988.
fn widen(number: f32) -> f64 {
    zmij::Buffer::new().format_finite(number).parse().unwrap_or(number.into())
}
