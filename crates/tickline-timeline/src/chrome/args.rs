//! The args of a slice.

use tickline_format::fields::Value;
use tickline_format::{Phase, Usage};

use super::text;
use crate::{Outcome, Slice};

/// A batch's ids are listed up to this many bytes, and then `…`.
const MAX_LIST_BYTES: usize = 128 * 1024;

#[inline(always)]
pub(super) fn write(out: &mut Vec<u8>, slice: &Slice<'_>) {
    let is_special = slice.outcome != Outcome::Ended
        || slice.busy_ns.is_some()
        || slice.is_away_from_step
        || slice.is_clipped
        || slice.is_slow;
    if is_special || !slice.fields.is_empty() || !slice.members.is_empty() {
        write_all(out, slice);
    }
}

/// Tickline's own args, then the fields. A field with a key of Tickline's gets a `_` after it.
fn write_all(out: &mut Vec<u8>, slice: &Slice<'_>) {
    let flags = [
        ("unfinished", slice.outcome == Outcome::Unfinished),
        ("cancelled", slice.outcome == Outcome::Cancelled),
        ("slow", slice.is_slow),
        ("kept", slice.is_kept),
    ];
    for (name, is_set) in flags {
        if is_set {
            own_key(out, name).extend_from_slice(b"true");
        }
    }
    let (clipped, step) =
        (slice.is_clipped.then(|| slice.time.duration()), slice.step.filter(|_| slice.is_away_from_step));
    slice.busy_ns.inspect(|&ns| text::micros(own_key(out, "busy_us"), ns));
    clipped.inspect(|&ns| text::micros(own_key(out, "unclipped_us"), ns));
    step.inspect(|step| text::value(own_key(out, "in_step"), Value::Unsigned(step.number)));
    for (name, figure) in slice.usage.into_iter().flat_map(|usage| Usage::NAMES.into_iter().zip(usage.0)) {
        match figure {
            // The readings lie just outside the step.
            Some(ns) if name == "cpu_us" => text::micros(own_key(out, name), ns.min(slice.time.duration())),
            _ => text::value(own_key(out, name), figure.map_or(Value::Text("unavailable"), Value::Unsigned)),
        }
    }

    let is_taken = |name: &str| match name {
        "ph" | "location" | "" => true,
        "unfinished" | "cancelled" | "slow" | "kept" => flags.contains(&(name, true)),
        "busy_us" => slice.busy_ns.is_some(),
        "unclipped_us" => clipped.is_some(),
        "in_step" => step.is_some(),
        "requests" => !slice.members.is_empty(),
        _ => slice.usage.is_some() && Usage::NAMES.contains(&name),
    };
    for (name, value) in slice.fields() {
        separate(out);
        if is_taken(name) {
            text::string(out, &format!("{name}_"))
        } else {
            text::string(out, name)
        }
        out.push(b':');
        text::value(out, value);
    }
    if !slice.members.is_empty() {
        batch(out, slice);
    }
}

/// What follows from the members, unless the program has given it as a field itself.
fn batch(out: &mut Vec<u8>, slice: &Slice<'_>) {
    let has = |phase| slice.members().any(|member| member.phase == phase);
    let kind = match (has(Phase::Prefill), has(Phase::Decode)) {
        (true, true) => Some("mixed"),
        (true, false) => Some("prefill"),
        (false, true) => Some("decode"),
        (false, false) => None,
    };
    let tokens = kind.map(|_| Value::Unsigned(slice.members().map(|member| u64::from(member.tokens)).sum()));
    let size = Value::Unsigned(slice.members().count() as u64);
    for (name, value) in
        [("batch_size", Some(size)), ("batch_type", kind.map(Value::Text)), ("scheduled_tokens", tokens)]
    {
        value
            .filter(|_| slice.fields().all(|(key, _)| key != name))
            .inspect(|&value| text::value(own_key(out, name), value));
    }

    own_key(out, "requests");
    let start = out.len();
    for member in slice.members() {
        out.push(if out.len() == start { b'[' } else { b',' });
        if out.len() - start > MAX_LIST_BYTES {
            text::string(out, "…");
            break;
        }
        text::string(out, &slice.id_of(member));
    }
    out.extend_from_slice(if out.len() == start { b"[]" } else { b"]" });
}

#[inline(always)]
fn separate(out: &mut Vec<u8>) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
}

/// For a key that needs no escaping.
#[inline(always)]
fn own_key<'a>(out: &'a mut Vec<u8>, name: &str) -> &'a mut Vec<u8> {
    separate(out);
    out.push(b'"');
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b"\":");
    out
}
