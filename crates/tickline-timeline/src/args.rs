//! The args of a slice, which are the same in every format.

use std::borrow::Cow;

use tickline_format::fields::Value;
use tickline_format::{Phase, Usage};

use crate::{Outcome, Slice};

/// A batch's ids are listed up to this many bytes, and then `…`.
pub(crate) const MAX_LIST_BYTES: usize = 128 * 1024;

/// Takes the args of a slice. No key comes twice.
pub trait Args {
    /// One of the program's fields.
    fn field(&mut self, key: &str, value: Value<'_>);

    /// One of Tickline's own, whose key needs no escaping.
    fn own(&mut self, key: &'static str, value: Value<'_>) {
        self.field(key, value);
    }

    /// A length of time, to be shown in microseconds.
    fn micros(&mut self, key: &'static str, ns: u64);

    /// A list of texts.
    fn list<'a>(&mut self, key: &'static str, items: impl Iterator<Item = Cow<'a, str>>);
}

impl Slice<'_> {
    /// Whether [`args`](Self::args) may give any.
    #[inline(always)]
    pub fn has_args(&self) -> bool {
        let is_special = !matches!(self.outcome, Outcome::Ended | Outcome::Moment)
            || self.busy_ns.is_some()
            || self.is_away_from_step
            || self.is_clipped
            || self.device_wait.is_some()
            || self.is_slow;
        is_special || !self.fields.is_empty() || !self.members.is_empty()
    }

    /// Gives Tickline's own args, then the fields. A field with a key of Tickline's gets a `_` after it. The location is
    /// left to the caller, since it is the same for all of a site's slices.
    #[inline(never)]
    pub fn args(&self, out: &mut impl Args) {
        let flags = [
            ("unfinished", self.outcome == Outcome::Unfinished),
            ("cancelled", self.outcome == Outcome::Cancelled),
            ("slow", self.is_slow),
            ("kept", self.is_kept),
        ];
        for (name, is_set) in flags {
            if is_set {
                out.own(name, Value::Bool(true));
            }
        }
        let (clipped, step) =
            (self.is_clipped.then(|| self.time.duration()), self.step.filter(|_| self.is_away_from_step));
        self.busy_ns.inspect(|&ns| out.micros("busy_us", ns));
        self.device_wait.inspect(|&(ns, _)| out.micros("device_wait_us", ns));
        clipped.inspect(|&ns| out.micros("unclipped_us", ns));
        step.inspect(|step| out.own("in_step", Value::Unsigned(step.number)));
        for (name, figure) in self.usage.into_iter().flat_map(|usage| Usage::NAMES.into_iter().zip(usage.0)) {
            match figure {
                // The readings lie just outside the step.
                Some(ns) if name == "cpu_us" => out.micros(name, ns.min(self.time.duration())),
                _ => out.own(name, figure.map_or(Value::Text("unavailable"), Value::Unsigned)),
            }
        }

        let is_taken = |name: &str| match name {
            "ph" | "location" | "" => true,
            "unfinished" | "cancelled" | "slow" | "kept" => flags.contains(&(name, true)),
            "busy_us" => self.busy_ns.is_some(),
            "device_wait_us" => self.device_wait.is_some(),
            "unclipped_us" => clipped.is_some(),
            "in_step" => step.is_some(),
            "requests" => !self.members.is_empty(),
            _ => self.usage.is_some() && Usage::NAMES.contains(&name),
        };
        for (name, value) in self.fields() {
            let renamed = is_taken(name).then(|| format!("{name}_"));
            out.field(renamed.as_deref().unwrap_or(name), value);
        }
        if !self.members.is_empty() {
            self.batch_args(out);
        }
    }

    /// What follows from the members, unless the program has given it as a field itself.
    fn batch_args(&self, out: &mut impl Args) {
        let (mut size, mut tokens, mut has_prefill, mut has_decode) = (0, 0, false, false);
        for member in self.members() {
            (size, tokens) = (size + 1, tokens + u64::from(member.tokens));
            has_prefill |= member.phase == Phase::Prefill;
            has_decode |= member.phase == Phase::Decode;
        }
        let kind = match (has_prefill, has_decode) {
            (true, true) => Some("mixed"),
            (true, false) => Some("prefill"),
            (false, true) => Some("decode"),
            (false, false) => None,
        };
        for (name, value) in [
            ("batch_size", Some(Value::Unsigned(size))),
            ("batch_type", kind.map(Value::Text)),
            ("scheduled_tokens", kind.and(Some(Value::Unsigned(tokens)))),
        ] {
            value.filter(|_| self.fields().all(|(key, _)| key != name)).inspect(|&value| out.own(name, value));
        }

        let mut room = Some(MAX_LIST_BYTES);
        let ids = self.members().map_while(|member| {
            let id = self.id_of(member);
            room = room?.checked_sub(id.len() + r#""","#.len());
            Some(if room.is_some() { id } else { "…".into() })
        });
        out.list("requests", ids);
    }
}
