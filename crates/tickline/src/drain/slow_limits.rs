//! How long each span may take before it is slow.

use std::time::Duration;

use foldhash::HashMap;
use tickline_judge::{Judge, Work, is_prefill_name};
use tickline_timeline::entry;

use super::open_spans::OpenSpan;
use crate::control::settings::SlowRules;
use crate::record::site::Site;

/// In place of a limit.
pub(super) const NO_LIMIT: u64 = u64::MAX;

/// The most names of steps that are judged. Only the first few tell many classes of work apart, which bounds their memory.
const MAX_NAMES: usize = 1024;
const MAX_DETAILED_NAMES: usize = 8;
const MAX_CLASSES: usize = 192;

/// The steps of one name.
pub(super) struct StepKind {
    pub(super) name: String,
    pub(super) judge: Judge,
    is_named_prefill: bool,
}

#[derive(Default)]
pub(super) struct Limits {
    rules: SlowRules,
    /// Rises when the rules change.
    pub(super) version: u64,
    pub(super) ticks_in_ns: f64,
    /// Of the sites with a fixed name that have been looked up, the limit in their rule.
    by_site: Vec<Option<Option<Duration>>>,
    /// By rule, whether any span has had its name.
    has_matched: Vec<bool>,
    pub(super) steps: Vec<StepKind>,
    /// Places in `steps`.
    steps_by_name: HashMap<String, usize>,
    steps_by_site: Vec<Option<usize>>,
}

impl Limits {
    pub(super) fn follow(&mut self, rules: &SlowRules) {
        if self.rules != *rules {
            self.rules = rules.clone();
            self.version += 1;
            self.by_site.clear();
            self.has_matched.clear();
        }
    }

    #[inline]
    pub(super) fn any(&self) -> bool {
        self.rules.any()
    }

    #[inline]
    pub(super) fn is_auto(&self) -> bool {
        self.rules.auto
    }

    /// The names in the rules that no span has had, which may be mistyped.
    pub(super) fn unmatched(&self) -> Vec<String> {
        let is_unmatched = |name: &&String| {
            let has_matched = self.rules.find(name).and_then(|index| self.has_matched.get(index)) == Some(&true);
            !has_matched && !SlowRules::LATENCIES.iter().any(|latency| name.eq_ignore_ascii_case(latency))
        };
        self.rules.named.iter().map(|(name, _)| name).filter(is_unmatched).cloned().collect()
    }

    pub(super) fn ticks(&self, time: Duration) -> u64 {
        self.ticks_of_ns(time.as_nanos() as f64)
    }

    #[inline]
    pub(super) fn ticks_of_ns(&self, ns: f64) -> u64 {
        (ns * self.ticks_in_ns) as u64
    }

    pub(super) fn ms(&self, ticks: u64) -> f64 {
        ticks as f64 / self.ticks_in_ns / 1e6
    }

    /// Whether no span of a site, other than a step's, can have a limit. `of` must have been asked for it.
    pub(super) fn spares(&self, site: u32) -> bool {
        self.rules.named.is_empty() || self.by_site.get(site as usize) == Some(&Some(None))
    }

    /// The limit that a rule gives a span by its name, in ticks.
    #[inline]
    pub(super) fn of(&mut self, site: u32, fields: &[u8]) -> u64 {
        let limit = match self.by_site.get(site as usize) {
            _ if self.rules.named.is_empty() => None,
            Some(&Some(limit)) => limit,
            _ => self.look_up(site, fields),
        };
        limit.map_or(NO_LIMIT, |limit| self.ticks(limit))
    }

    /// The limits on a request's time to its first chunk and between two chunks, in ticks.
    pub(super) fn of_latencies(&self) -> [u64; 2] {
        SlowRules::LATENCIES
            .map(|name| self.rules.find(name).map_or(NO_LIMIT, |index| self.ticks(self.rules.named[index].1)))
    }

    /// That of its rule or, for a step that has none, what `auto` makes of its work so far.
    #[inline]
    pub(super) fn of_open(&mut self, span: &OpenSpan) -> u64 {
        if span.limit != NO_LIMIT || !span.is_step() || !self.rules.auto {
            return span.limit;
        }
        let limit_ns = self.kind_of(span).and_then(|(kind, work)| self.steps[kind].judge.limit_ns(work));
        limit_ns.map_or(NO_LIMIT, |ns| self.ticks_of_ns(ns))
    }

    /// A step's place in `steps`, and its work.
    #[inline]
    pub(super) fn kind_of(&mut self, step: &OpenSpan) -> Option<(usize, Work)> {
        let site = Site::numbered(step.site)?;
        let kind = match self.steps_by_site.get(step.site as usize) {
            Some(&Some(kind)) => kind,
            _ => self.look_up_step(site, step)?,
        };
        let fields = site.keyed(&step.fields).skip(2);
        Some((kind, Work::new(step.as_step.as_ref()?.batch, self.steps[kind].is_named_prefill, fields)))
    }

    fn look_up_step(&mut self, site: &Site, step: &OpenSpan) -> Option<usize> {
        let name = site.split_name(&step.fields).0;
        let kind = match self.steps_by_name.get(name) {
            Some(&kind) => kind,
            None if self.steps.len() >= MAX_NAMES => return None,
            None => {
                let judge = Judge::new(if self.steps.len() < MAX_DETAILED_NAMES { MAX_CLASSES } else { 2 });
                self.steps.push(StepKind { name: name.to_owned(), judge, is_named_prefill: is_prefill_name(name) });
                self.steps_by_name.insert(name.to_owned(), self.steps.len() - 1);
                self.steps.len() - 1
            }
        };
        if site.fixed_name().is_some() {
            *entry(&mut self.steps_by_site, step.site as usize) = Some(kind);
        }
        Some(kind)
    }

    fn look_up(&mut self, number: u32, fields: &[u8]) -> Option<Duration> {
        let site = Site::numbered(number)?;
        let limit = self.rules.find(site.split_name(fields).0).map(|index| {
            *entry(&mut self.has_matched, index) = true;
            self.rules.named[index].1
        });
        if site.fixed_name().is_some() {
            *entry(&mut self.by_site, number as usize) = Some(limit);
        }
        limit
    }
}
