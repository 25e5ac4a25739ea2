//! The values of `tracing`'s fields: numbers always, and text only by name.

use std::borrow::Cow;
use std::fmt::{self, Write};

use tickline_format::fields::{self, MAX_RECORD_BYTES, MAX_TEXT_BYTES, Value};
use tracing::field::{Field, Visit};

/// Further fields are written with their keys, as text is.
pub(super) const MAX_FIELDS: usize = 16;

pub(super) struct Visitor<'a, F> {
    pub(super) text_fields: &'a [Cow<'static, str>],
    pub(super) take: F,
}

macro_rules! numbers {
    ($($method:ident: $number:ty),*) => {$(
        fn $method(&mut self, field: &Field, number: $number) {
            (self.take)(field, crate::Field::value(&number));
        }
    )*};
}

impl<F: FnMut(&Field, Value<'_>)> Visit for Visitor<'_, F> {
    numbers!(record_f64: f64, record_i64: i64, record_u64: u64, record_u128: u128, record_bool: bool);

    fn record_i128(&mut self, field: &Field, number: i128) {
        (self.take)(field, number.try_into().map_or(Value::F64(number as f64), Value::Signed));
    }

    fn record_str(&mut self, field: &Field, text: &str) {
        self.record_debug(field, &format_args!("{text}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if self.text_fields.iter().any(|allowed| allowed == field.name()) {
            let mut text = Bounded(String::new());
            let _ = write!(text, "{value:?}");
            (self.take)(field, Value::Text(&text.0));
        }
    }
}

/// Stops formatting just past the length at which text is cut.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(&text[..text.ceil_char_boundary((MAX_TEXT_BYTES + 1).saturating_sub(self.0.len()))]);
        if self.0.len() > MAX_TEXT_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// Hands `write` the values that `visit` gives. Numbers stand in the order of the site's keys, and text after them with
/// its key, so that only text allocates.
pub(super) fn encode<T>(
    text_fields: &[Cow<'static, str>],
    visit: impl FnOnce(&mut dyn Visit),
    write: impl FnOnce(&[u8]) -> T,
) -> T {
    let (mut numbers, mut length, mut count) = ([0; 9 * MAX_FIELDS], 0, 0);
    let mut texts = Vec::new();
    let take = |field: &Field, value: Value<'_>| {
        if matches!(value, Value::Text(_)) || !(count..MAX_FIELDS).contains(&field.index()) {
            let before = texts.len();
            fields::push_keyed(&mut texts, field.name(), value);
            if texts.len() + numbers.len() > MAX_RECORD_BYTES {
                texts.truncate(before);
            }
            return;
        }
        for value in std::iter::repeat_n(Value::Absent, field.index() - count).chain([value]) {
            length += value.write(&mut numbers[length..], 0);
        }
        count = field.index() + 1;
    };
    visit(&mut Visitor { text_fields, take });
    if texts.is_empty() { write(&numbers[..length]) } else { write(&[&numbers[..length], &texts].concat()) }
}
