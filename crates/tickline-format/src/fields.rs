//! The values that a record carries.
//!
//! ```text
//! fields = (key? value)*
//! value  = tag:u8 bytes       the tag gives the type, and for integers the number of bytes
//! key    = KEY length:u16 text
//! ```
//!
//! A value with no key takes the next key of its site. Serving threads write this form straight into their rings, so it
//! is made to be written without loops.

use crate::Site;

/// Longer text is cut to this many bytes, and marked.
pub const MAX_TEXT_BYTES: usize = 4096;

/// The most bytes that the values of one record can take.
pub const MAX_RECORD_BYTES: usize = 14 * 1024;

/// The most bytes that the fields of one span can grow to.
pub const MAX_SPAN_BYTES: usize = 64 * 1024;

const CUT_MARK: &str = "…";
const TEXT_HEAD_BYTES: usize = 3;
const NUMBER_BYTES: usize = 9;

const UNSIGNED: u8 = 0x00;
const NEGATIVE: u8 = 0x10;
const F32: u8 = 0x20;
const F64: u8 = 0x21;
const FALSE: u8 = 0x22;
const TRUE: u8 = 0x23;
const ABSENT: u8 = 0x24;
const TEXT: u8 = 0x25;
const KEY: u8 = 0x26;

/// A field's value.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variants name their types")]
pub enum Value<'a> {
    Unsigned(u64),
    Signed(i64),
    F32(f32),
    F64(f64),
    Bool(bool),
    Text(&'a str),
    /// The field is left out.
    Absent,
}

impl Value<'_> {
    /// The room that [`write`](Self::write) needs, which may be more than it keeps.
    #[inline(always)]
    pub fn room(&self, text_limit: usize) -> usize {
        match self {
            Self::Text(text) => TEXT_HEAD_BYTES + text.len().min(text_limit),
            _ => NUMBER_BYTES,
        }
    }

    /// Writes the value at the start of `out`, and returns its length.
    #[inline(always)]
    pub fn write(&self, out: &mut [u8], text_limit: usize) -> usize {
        let integer = |tag, bits: u64| {
            let length = (71 - bits.leading_zeros()) / 8;
            (tag + length as u8, bits, length as usize)
        };
        let (tag, bits, length) = match *self {
            Self::Text(text) => return write_text(out, TEXT, text, text_limit),
            Self::Unsigned(number) => integer(UNSIGNED, number),
            Self::Signed(number) if number < 0 => integer(NEGATIVE, !number as u64),
            Self::Signed(number) => integer(UNSIGNED, number as u64),
            Self::F32(number) => (F32, number.to_bits().into(), 4),
            Self::F64(number) => (F64, number.to_bits(), 8),
            Self::Bool(truth) => (FALSE + u8::from(truth), 0, 0),
            Self::Absent => (ABSENT, 0, 0),
        };
        let out = &mut out[..NUMBER_BYTES];
        out[0] = tag;
        out[1..].copy_from_slice(&bits.to_le_bytes());
        1 + length
    }

    /// The value as a number, if it is one. Booleans are 0 and 1.
    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Unsigned(number) => Some(number as f64),
            Self::Signed(number) => Some(number as f64),
            Self::F32(number) => Some(number.into()),
            Self::F64(number) => Some(number),
            Self::Bool(truth) => Some(u8::from(truth).into()),
            Self::Text(_) | Self::Absent => None,
        }
    }
}

/// The length to which each text is cut so that `count` values always fit one record.
#[inline(always)]
pub const fn text_limit(count: usize) -> usize {
    if count <= 3 { MAX_TEXT_BYTES } else { MAX_RECORD_BYTES / count - TEXT_HEAD_BYTES }
}

/// Writes the key of the value that follows. It needs the room of a [`Value::Text`].
#[inline]
pub fn write_key(out: &mut [u8], key: &str) -> usize {
    write_text(out, KEY, key, MAX_TEXT_BYTES)
}

/// Appends a value to a buffer that can grow.
pub fn push(fields: &mut Vec<u8>, value: Value<'_>) {
    let start = fields.len();
    fields.resize(start + value.room(MAX_TEXT_BYTES), 0);
    let length = value.write(&mut fields[start..], MAX_TEXT_BYTES);
    fields.truncate(start + length);
}

/// Appends a value with its key.
pub fn push_keyed(fields: &mut Vec<u8>, key: &str, value: Value<'_>) {
    let start = fields.len();
    push(fields, Value::Text(key));
    fields[start] = KEY;
    push(fields, value);
}

#[inline(always)]
fn write_text(out: &mut [u8], tag: u8, text: &str, limit: usize) -> usize {
    let (head, body) = out.split_at_mut(TEXT_HEAD_BYTES);
    let length = if text.len() <= limit {
        body[..text.len()].copy_from_slice(text.as_bytes());
        text.len()
    } else {
        write_cut(body, text, limit)
    };
    let [low, high] = (length as u16).to_le_bytes();
    head.copy_from_slice(&[tag, low, high]);
    TEXT_HEAD_BYTES + length
}

/// Writes as much of a `text` longer than `limit` as fits with a mark after it, and returns the length.
#[cold]
pub fn write_cut(out: &mut [u8], text: &str, limit: usize) -> usize {
    let kept = text.floor_char_boundary(limit - CUT_MARK.len());
    out[..kept].copy_from_slice(&text.as_bytes()[..kept]);
    out[kept..][..CUT_MARK.len()].copy_from_slice(CUT_MARK.as_bytes());
    kept + CUT_MARK.len()
}

/// Reads values with the keys that they bring themselves. It stops at the first byte that makes no sense.
#[derive(Clone)]
pub struct Values<'a>(pub &'a [u8]);

impl<'a> Values<'a> {
    /// A record's name, which is `fixed` or else its first value, and its other values.
    #[inline]
    pub fn after_name(fixed: Option<&'a str>, fields: &'a [u8]) -> (&'a str, Self) {
        let mut values = Self(fields);
        let name = fixed.unwrap_or_else(|| match values.next() {
            Some((_, Value::Text(name))) => name,
            _ => "",
        });
        (name, values)
    }

    /// For the values of a step: its number, and whether sampling chose it.
    #[inline]
    pub fn step(mut self) -> Option<(u64, bool)> {
        match (self.next()?.1, self.next()?.1) {
            (Value::Unsigned(number), Value::Bool(is_sampled)) => Some((number, is_sampled)),
            _ => None,
        }
    }

    /// Gives the values that bring no key those of their site, in order.
    #[inline]
    pub fn keyed<K: Iterator<Item = &'a str> + Clone>(
        self,
        mut keys: K,
    ) -> impl Iterator<Item = (&'a str, Value<'a>)> + Clone {
        self.filter_map(move |(key, value)| Some((key.or_else(|| keys.next())?, value)))
    }

    #[inline(always)]
    fn bits(&mut self, length: u8) -> Option<u64> {
        let bytes = self.0.split_off(..usize::from(length))?;
        Some(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    fn text(&mut self) -> Option<&'a str> {
        let length = self.bits(2)?;
        str::from_utf8(self.0.split_off(..length as usize)?).ok()
    }

    #[inline(always)]
    fn entry(&mut self) -> Option<(Option<&'a str>, Value<'a>)> {
        let mut tag = *self.0.split_off_first()?;
        let mut key = None;
        if tag == KEY {
            key = Some(self.text()?);
            tag = *self.0.split_off_first()?;
        }
        let value = match tag {
            UNSIGNED..=0x08 => Value::Unsigned(self.bits(tag)?),
            NEGATIVE..=0x18 => Value::Signed(!self.bits(tag - NEGATIVE)? as i64),
            F32 => Value::F32(f32::from_bits(self.bits(4)? as u32)),
            F64 => Value::F64(f64::from_bits(self.bits(8)?)),
            FALSE | TRUE => Value::Bool(tag == TRUE),
            ABSENT => Value::Absent,
            TEXT => Value::Text(self.text()?),
            _ => return None,
        };
        Some((key, value))
    }
}

impl<'a> Iterator for Values<'a> {
    type Item = (Option<&'a str>, Value<'a>);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        self.entry().or_else(|| {
            self.0 = &[];
            None
        })
    }
}

/// Adds one keyed value to a span's fields in place of an earlier one with that key, so that a field that is recorded
/// again and again takes no more room. Returns `false`, and changes nothing, past [`MAX_SPAN_BYTES`].
pub fn update(fields: &mut Vec<u8>, entry: &[u8]) -> bool {
    let Some((key @ Some(_), _)) = Values(entry).next() else { return false };
    let mut replaced = fields.len()..fields.len();
    let mut rest = Values(fields);
    let mut start = 0;
    while let Some((other, _)) = rest.next() {
        let end = fields.len() - rest.0.len();
        if other == key {
            replaced = start..end;
            break;
        }
        start = end;
    }
    let fits = fields.len() - replaced.len() + entry.len() <= MAX_SPAN_BYTES;
    if fits {
        fields.drain(replaced);
        fields.extend_from_slice(entry);
    }
    fits
}

impl Site {
    /// The name of a record of this site, and its other values.
    #[inline]
    pub fn split_name<'a>(&'a self, fields: &'a [u8]) -> (&'a str, Values<'a>) {
        Values::after_name(self.name.as_deref(), fields)
    }

    /// A record's fields in order. A key may come twice, and then the later value holds.
    pub fn keyed<'a>(&'a self, fields: &'a [u8]) -> impl Iterator<Item = (&'a str, Value<'a>)> + Clone {
        self.split_name(fields).1.keyed(self.keys.iter().map(String::as_str))
    }
}
