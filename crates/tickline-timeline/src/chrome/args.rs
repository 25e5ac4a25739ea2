//! Args as JSON.

use std::borrow::Cow;

use tickline_format::fields::Value;

use super::text;
use crate::args::{Args, MAX_LIST_BYTES};

/// Appends args to a JSON object that has been opened, and leaves it open.
pub struct JsonArgs<'a>(pub &'a mut Vec<u8>);

impl JsonArgs<'_> {
    #[inline]
    fn separate(&mut self) {
        if self.0.last() != Some(&b'{') {
            self.0.push(b',');
        }
    }

    #[inline]
    fn own_key(&mut self, key: &'static str) -> &mut Vec<u8> {
        self.separate();
        self.0.push(b'"');
        self.0.extend_from_slice(key.as_bytes());
        self.0.extend_from_slice(b"\":");
        self.0
    }
}

impl Args for JsonArgs<'_> {
    #[inline]
    fn field(&mut self, key: &str, value: Value<'_>) {
        self.separate();
        text::string(self.0, key);
        self.0.push(b':');
        text::value(self.0, value);
    }

    #[inline]
    fn own(&mut self, key: &'static str, value: Value<'_>) {
        text::value(self.own_key(key), value);
    }

    #[inline]
    fn micros(&mut self, key: &'static str, ns: u64) {
        text::micros(self.own_key(key), ns);
    }

    fn list<'a>(&mut self, key: &'static str, items: impl Iterator<Item = Cow<'a, str>>) {
        let out = self.own_key(key);
        let start = out.len();
        for item in items {
            out.push(if out.len() == start { b'[' } else { b',' });
            // Escapes make it longer than its texts.
            if out.len() - start > MAX_LIST_BYTES {
                text::string(out, "…");
                break;
            }
            text::string(out, &item);
        }
        out.extend_from_slice(if out.len() == start { b"[]" } else { b"]" });
    }
}
