//! A scripted inference server, with exact times and seeded noise.

use std::ops::Range;

use tickline_format::fields::{self, Value};
use tickline_format::*;

use super::script::Script;

pub(crate) const US: u64 = 1000;

/// A span's name and its length in nanoseconds.
pub(crate) type Part<'a> = (&'a str, u64);

/// Runs steps one after another, on one thread.
pub(crate) struct Engine {
    pub(crate) script: Script,
    pub(crate) now: u64,
    pub(crate) steps: u64,
    /// Sampling keeps the inside of one step in so many.
    pub(crate) every: u64,
    /// Of each step, how long other threads had its CPU.
    pub(crate) preempted_ns: Option<u64>,
    sites: std::collections::HashMap<String, u32>,
}

impl Engine {
    pub(crate) fn new() -> Self {
        Self { script: Script::new(), now: 0, steps: 0, every: 1, preempted_ns: None, sites: Default::default() }
    }

    fn site(&mut self, kind: SiteKind, name: &str) -> u32 {
        *self.sites.entry(name.to_owned()).or_insert_with(|| self.script.site(kind, name))
    }

    /// Outside any step.
    pub(crate) fn span(&mut self, (name, ns): Part<'_>) {
        let site = self.site(SiteKind::Span, name);
        self.script.span(site, self.now..self.now + ns, &[]);
        self.now += ns;
    }

    /// Each member is an id and its tokens in this step: more than one is a prefill. Each gets a token at the step's end.
    pub(crate) fn step(&mut self, name: &str, members: &[(&str, u32)], parts: &[Part<'_>]) -> Range<u64> {
        let (site, start, is_sampled) =
            (self.site(SiteKind::Step, name), self.now, self.steps.is_multiple_of(self.every));
        let (mut values, mut list) = (Vec::new(), Vec::new());
        [Value::Unsigned(self.steps), Value::Bool(is_sampled)].into_iter().for_each(|it| fields::push(&mut values, it));
        for &(id, tokens) in members {
            let (mut bytes, phase) = ([0; Member::ROOM], if tokens > 1 { Phase::Prefill } else { Phase::Decode });
            let length = Member { key: RequestKey::new(id, true), phase, tokens }.write(&mut bytes);
            list.extend(&bytes[..length]);
        }
        self.script.at(start, Record::Begin { site, fields: values.leak() });
        self.script.at(start, Record::Members(SpanRef::Depth(0), list.leak()));
        let step = Some(StepRef { site, number: self.steps });
        self.script.at(start, Record::Context(Context { step, ..Context::default() }));
        for &part in parts {
            if is_sampled { self.span(part) } else { self.now += part.1 }
        }
        if let Some(lost) = self.preempted_ns {
            let figure = |name| match name {
                "cpu_us" => Some(self.now - start),
                "involuntary_switches" => Some(lost.min(1)),
                _ => Some(0),
            };
            let usage = Usage(Usage::NAMES.map(figure));
            self.now += lost;
            self.script.at(self.now, Record::Usage(SpanRef::Depth(0), usage));
        }
        members.iter().for_each(|&(id, _)| self.tell(id, RequestEvent::Tokens(1)));
        self.script.at(self.now, Record::Context(Context::default()));
        self.script.at(self.now, Record::End { depth: 0 });
        self.steps += 1;
        start..self.now
    }

    pub(crate) fn arrive(&mut self, id: &str, prompt_tokens: u64) {
        self.tell(id, RequestEvent::Named(id.to_owned().leak()));
        self.tell(id, RequestEvent::Arrived(prompt_tokens));
    }

    pub(crate) fn finish(&mut self, id: &str) {
        self.tell(id, RequestEvent::Ended(Ending::Finished));
    }

    pub(crate) fn tell(&mut self, id: &str, event: RequestEvent<'static>) {
        self.script.at(self.now, Record::Request(RequestKey::new(id, true), event));
    }

    pub(crate) fn counter(&mut self, name: &str, value: f64) {
        let (site, mut bytes) = (self.site(SiteKind::Counter, name), Vec::new());
        fields::push(&mut bytes, Value::F64(value));
        self.script.at(self.now, Record::Begin { site, fields: bytes.leak() });
    }

    /// A home with the recording in its usual place.
    pub(crate) fn save(self) -> tempfile::TempDir {
        let home = tempfile::tempdir().unwrap();
        self.script.save(home.path(), 1);
        home
    }
}
