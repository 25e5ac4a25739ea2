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

/// Tickline's own args, then the fields. A field whose key is taken gets a `_` after it.
fn write_all(out: &mut Vec<u8>, slice: &Slice<'_>) {
    let micros = |ns: u64| Value::F64(ns as f64 / 1000.0);
    let own = [
        (slice.outcome == Outcome::Unfinished).then_some(("unfinished", Value::Bool(true))),
        (slice.outcome == Outcome::Cancelled).then_some(("cancelled", Value::Bool(true))),
        slice.is_slow.then_some(("slow", Value::Bool(true))),
        slice.is_kept.then_some(("kept", Value::Bool(true))),
        slice.busy_ns.map(|ns| ("busy_us", micros(ns))),
        slice.is_clipped.then(|| ("unclipped_us", micros(slice.time.duration()))),
        slice.step.filter(|_| slice.is_away_from_step).map(|step| ("in_step", Value::Unsigned(step.number))),
    ];
    own.iter().flatten().for_each(|&(name, value)| pair(out, name, value));
    for (name, figure) in slice.usage.into_iter().flat_map(|usage| Usage::NAMES.into_iter().zip(usage.0)) {
        // The readings lie just outside the step.
        let value = |figure: u64| {
            if name == "cpu_us" { micros(figure.min(slice.time.duration())) } else { Value::Unsigned(figure) }
        };
        pair(out, name, figure.map_or(Value::Text("unavailable"), value));
    }
    for (name, value) in slice.fields() {
        let is_taken = (slice.usage.is_some() && Usage::NAMES.contains(&name))
            || own.iter().flatten().any(|&(taken, _)| taken == name)
            || (name == "requests" && !slice.members.is_empty());
        if is_taken || matches!(name, "ph" | "location" | "") {
            pair(out, &format!("{name}_"), value);
        } else {
            pair(out, name, value);
        }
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
        value.filter(|_| slice.fields().all(|(key, _)| key != name)).inspect(|&value| pair(out, name, value));
    }

    key(out, "requests");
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

fn key(out: &mut Vec<u8>, name: &str) {
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    text::string(out, name);
    out.push(b':');
}

#[inline]
fn pair(out: &mut Vec<u8>, name: &str, value: Value<'_>) {
    key(out, name);
    text::value(out, value);
}
