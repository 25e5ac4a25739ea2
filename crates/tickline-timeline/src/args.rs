//! The args of a slice, which are the same in every format.

use std::borrow::Cow;

use tickline_format::fields::Value;
use tickline_format::{RequestKey, Usage};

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
    #[inline]
    pub fn has_args(&self) -> bool {
        let is_special = !matches!(self.outcome, Outcome::Ended | Outcome::Moment)
            || self.busy_ns.is_some()
            || self.is_away_from_step
            || self.is_clipped
            || self.device_wait.is_some()
            || self.is_slow;
        is_special || !self.fields.is_empty() || self.batch.size > 0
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
        let clipped = self.is_clipped.then(|| self.time.duration());
        let step = self.step.filter(|_| self.is_away_from_step);
        if let Some(ns) = self.busy_ns {
            out.micros("busy_us", ns);
        }
        if let Some((ns, _)) = self.device_wait {
            out.micros("device_wait_us", ns);
        }
        if let Some(ns) = clipped {
            out.micros("unclipped_us", ns);
        }
        if let Some(step) = step {
            out.own("in_step", Value::Unsigned(step.number));
        }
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
            "requests" | "requests_joined" | "requests_left" => self.batch.size > 0,
            _ => self.usage.is_some() && Usage::NAMES.contains(&name),
        };
        for (name, value) in self.fields() {
            let renamed = is_taken(name).then(|| format!("{name}_"));
            out.field(renamed.as_deref().unwrap_or(name), value);
        }
        if self.batch.size > 0 {
            self.batch_args(out);
        }
    }

    /// What follows from the members, unless the program has given it as a field itself.
    fn batch_args(&self, out: &mut impl Args) {
        let kind = match (self.batch.prefilling > 0, self.batch.decoding > 0) {
            (true, true) => Some("mixed"),
            (true, false) => Some("prefill"),
            (false, true) => Some("decode"),
            (false, false) => None,
        };
        for (name, value) in [
            ("batch_size", Some(Value::Unsigned(self.batch.size.into()))),
            ("batch_type", kind.map(Value::Text)),
            ("scheduled_tokens", kind.and(Some(Value::Unsigned(self.batch.tokens)))),
        ] {
            if let Some(value) = value
                && self.fields().all(|(key, _)| key != name)
            {
                out.own(name, value);
            }
        }
        if let Some(change) = self.batch_change {
            out.list("requests_joined", self.ids_of(change.joined.iter().copied(), change.joined.len()));
            out.list("requests_left", self.ids_of(change.left.iter().copied(), change.left.len()));
        } else {
            out.list("requests", self.ids_of(self.members().map(|member| member.key), self.batch.size as usize));
        }
    }

    /// The ids of `count` requests. If `keys` has fewer, or the list is too long, it ends in `…`.
    fn ids_of(&self, mut keys: impl Iterator<Item = RequestKey>, count: usize) -> impl Iterator<Item = Cow<'_, str>> {
        let mut room = MAX_LIST_BYTES;
        let mut is_cut = false;
        (0..count).map_while(move |_| {
            if is_cut {
                return None;
            }
            if let Some(id) = keys.next().map(|key| self.id_of(key))
                && let Some(rest) = room.checked_sub(id.len() + r#""","#.len())
            {
                room = rest;
                return Some(id);
            }
            is_cut = true;
            Some("…".into())
        })
    }
}
