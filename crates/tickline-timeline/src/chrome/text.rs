//! Names, numbers and times as JSON that no viewer trips over.

use foldhash::HashSet;
use tickline_format::fields::Value;

/// Doubles hold no larger integer exactly.
const MAX_EXACT: u64 = 1 << 53;

#[inline]
pub(super) fn string(out: &mut Vec<u8>, text: &str) {
    let is_plain = text.bytes().fold(true, |plain, byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\'));
    if is_plain && text != "ph" {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    } else {
        escaped(out, text);
    }
}

#[cold]
fn escaped(out: &mut Vec<u8>, text: &str) {
    let _ = serde_json::to_writer(&mut *out, text);
    // Perfetto before v53 rejects the file if a string ends in `\\`. MindStudio Insight cuts large files at `"ph"`.
    for (ending, instead) in [(r#"\\""#, r#"\u005c""#), (r#""ph""#, r#""\u0070h""#)] {
        if out.ends_with(ending.as_bytes()) {
            out.truncate(out.len() - ending.len());
            out.extend_from_slice(instead.as_bytes());
            return;
        }
    }
}

/// The names of Chrome's own events, as the DevTools of Chromium 156 know them. DevTools takes a slice with such a name
/// for that event, and may crash on its args.
pub(super) struct ReservedNames(HashSet<&'static str>);

impl ReservedNames {
    pub(super) fn new() -> Self {
        Self(include_str!("devtools_names.txt").lines().collect())
    }

    pub(super) fn write_slice_name(&self, out: &mut Vec<u8>, name: &str) {
        match name {
            "" => string(out, "(unnamed)"),
            _ if self.0.contains(name) => string(out, &format!("{name} ")),
            _ => string(out, name),
        }
    }
}

#[inline]
fn integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// As [`integer`], and faster for what fits eight digits: they are found all at once, and copied at a fixed length.
#[inline]
pub(super) fn unsigned(out: &mut Vec<u8>, number: u64) {
    if number >= 100_000_000 {
        return long(out, number);
    }
    let halves = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = ((halves * 10_486) >> 20) & 0x7f_0000_007f;
    let pairs = hundreds | (halves - 100 * hundreds) << 16;
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = tens | (pairs - 10 * tens) << 8;
    let leading_zeros = (digits.trailing_zeros() / 8).min(7);
    let text = ((digits | 0x3030_3030_3030_3030) >> (8 * leading_zeros)).to_le_bytes();
    prefix(out, &text, 8 - leading_zeros as usize);
}

/// Appends the first `length` bytes. Copying all and taking some back is faster, since it needs no call.
#[inline]
pub(super) fn prefix<const N: usize>(out: &mut Vec<u8>, bytes: &[u8; N], length: usize) {
    let end = out.len() + length;
    out.extend_from_slice(bytes);
    out.truncate(end);
}

#[inline(never)]
fn long(out: &mut Vec<u8>, number: u64) {
    integer(out, number);
}

/// Nanoseconds as microseconds, without passing through a float.
#[inline(always)]
pub(super) fn micros(out: &mut Vec<u8>, ns: u64) {
    unsigned(out, ns / 1000);
    let fraction = (ns % 1000) as u32;
    let digit = |place: u32| b'0' + (fraction / place % 10) as u8;
    out.extend_from_slice(&[b'.', digit(100), digit(10), digit(1)]);
}

#[inline]
pub(super) fn place(out: &mut Vec<u8>, pid: u32, tid: u32, at: u64) {
    out.extend_from_slice(b",\"pid\":");
    unsigned(out, pid.into());
    out.extend_from_slice(b",\"tid\":");
    unsigned(out, tid.into());
    out.extend_from_slice(b",\"ts\":");
    micros(out, at);
}

/// Numbers that JSON or a double cannot hold become strings.
#[inline]
pub(super) fn value(out: &mut Vec<u8>, value: Value<'_>) {
    match value {
        Value::Unsigned(number @ ..=MAX_EXACT) => unsigned(out, number),
        Value::Signed(number) if number.unsigned_abs() <= MAX_EXACT => integer(out, number),
        Value::F32(number) if number.is_finite() => {
            let _ = serde_json::to_writer(out, &number);
        }
        Value::F64(number) if number.is_finite() => {
            let _ = serde_json::to_writer(out, &number);
        }
        Value::Unsigned(number) => string(out, &number.to_string()),
        Value::Signed(number) => string(out, &number.to_string()),
        Value::F32(number) => string(out, &number.to_string()),
        Value::F64(number) => string(out, &number.to_string()),
        Value::Bool(truth) => out.extend_from_slice(if truth { b"true" } else { b"false" }),
        Value::Text(text) => string(out, text),
        Value::Absent => out.extend_from_slice(b"null"),
    }
}

#[test]
fn every_group_of_four_digits_is_right_in_both_halves() {
    for number in (0..10_000).flat_map(|group| [group, group * 10_000, group * 10_001, 99_995_000 + group]) {
        let mut out = b"x".to_vec();
        unsigned(&mut out, number);
        assert_eq!(out, format!("x{number}").as_bytes());
    }
}
