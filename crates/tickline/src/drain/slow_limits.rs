//! How long each span may take before it is slow.

use std::time::Duration;

use foldhash::HashMap;
use tickline_format::SiteKind;
use tickline_timeline::entry;

use crate::control::settings::SlowRules;
use crate::record::site::Site;

/// In place of a limit.
pub(super) const NO_LIMIT: u64 = u64::MAX;

/// `auto` looks at so many of the latest steps of a name, and works its limit out anew after each `RENEW`.
const HISTORY: usize = 128;
const RENEW: usize = 32;
/// A step is not slow by less than this, which a timer tick or a busy neighbour can cost.
const MIN_EXCESS: Duration = Duration::from_millis(1);
/// The most names of steps that `auto` follows.
const MAX_NAMES: usize = 1024;

#[derive(Clone, Copy, Default)]
enum Rule {
    #[default]
    Unseen,
    Never,
    Fixed(Duration),
    /// With its index in `histories`.
    Auto(usize),
}

struct History {
    /// In ticks.
    latest: [u64; HISTORY],
    count: usize,
    limit: u64,
}

#[derive(Default)]
pub(super) struct Limits {
    rules: SlowRules,
    /// Rises when the rules change.
    pub(super) version: u64,
    pub(super) ticks_in_ns: f64,
    /// For the sites with a fixed name.
    by_site: Vec<Rule>,
    by_step_name: HashMap<String, usize>,
    histories: Vec<History>,
    /// By rule, whether any span has had its name.
    has_matched: Vec<bool>,
}

impl Limits {
    pub(super) fn follow(&mut self, rules: &SlowRules) {
        if self.rules != *rules {
            let (ticks_in_ns, version) = (self.ticks_in_ns, self.version + 1);
            *self = Self { rules: rules.clone(), ticks_in_ns, version, ..Self::default() };
        }
    }

    #[inline]
    pub(super) fn any(&self) -> bool {
        self.rules.any()
    }

    /// The names in the rules that no span has had, which may be mistyped.
    pub(super) fn unmatched(&self) -> Vec<String> {
        let is_unmatched =
            |name: &&String| self.rules.find(name).and_then(|index| self.has_matched.get(index)) != Some(&true);
        self.rules.named.iter().map(|(name, _)| name).filter(is_unmatched).cloned().collect()
    }

    pub(super) fn ticks(&self, time: Duration) -> u64 {
        (time.as_nanos() as f64 * self.ticks_in_ns) as u64
    }

    pub(super) fn ms(&self, ticks: u64) -> f64 {
        ticks as f64 / self.ticks_in_ns / 1e6
    }

    /// Whether no span of a site, other than a step's, can have a limit. `of` must have been asked for it.
    pub(super) fn spares(&self, site: u32) -> bool {
        self.rules.named.is_empty() || matches!(self.by_site.get(site as usize), Some(Rule::Never))
    }

    /// In ticks.
    #[inline]
    pub(super) fn of(&mut self, site: u32, fields: &[u8]) -> u64 {
        match self.rule(site, fields) {
            Rule::Fixed(limit) => self.ticks(limit),
            Rule::Auto(index) => self.histories[index].limit,
            _ => NO_LIMIT,
        }
    }

    /// The limit lies well above the usual: beyond P90 by three times the spread from P10 to P90, and by a quarter of the
    /// median. A rare slow step moves none of these.
    pub(super) fn learn(&mut self, site: u32, fields: &[u8], ticks: u64) {
        let Rule::Auto(index) = self.rule(site, fields) else { return };
        let (min_excess, history) = (self.ticks(MIN_EXCESS), &mut self.histories[index]);
        history.latest[history.count % HISTORY] = ticks;
        history.count += 1;
        if history.count.is_multiple_of(RENEW) {
            let mut sorted = history.latest;
            let sorted = &mut sorted[..history.count.min(HISTORY)];
            sorted.sort_unstable();
            let [p10, median, p90] = [1, 5, 9].map(|tenths| sorted[sorted.len() * tenths / 10]);
            history.limit = p90 + (3 * (p90 - p10)).max(median / 4).max(min_excess);
        }
    }

    #[inline]
    fn rule(&mut self, site: u32, fields: &[u8]) -> Rule {
        match self.by_site.get(site as usize) {
            _ if !self.any() => Rule::Never,
            None | Some(Rule::Unseen) => self.look_up(site, fields),
            Some(&rule) => rule,
        }
    }

    fn look_up(&mut self, number: u32, fields: &[u8]) -> Rule {
        let Some(site) = Site::numbered(number) else { return Rule::Never };
        let name = site.split_name(fields).0;
        let rule = match (self.rules.find(name), self.by_step_name.get(name)) {
            (Some(index), _) => {
                *entry(&mut self.has_matched, index) = true;
                Rule::Fixed(self.rules.named[index].1)
            }
            _ if !self.rules.auto || site.kind != SiteKind::Step => Rule::Never,
            (_, Some(&index)) => Rule::Auto(index),
            _ if self.histories.len() >= MAX_NAMES => Rule::Never,
            _ => {
                self.by_step_name.insert(name.to_owned(), self.histories.len());
                self.histories.push(History { latest: [0; HISTORY], count: 0, limit: NO_LIMIT });
                Rule::Auto(self.histories.len() - 1)
            }
        };
        if site.fixed_name().is_some() {
            *entry(&mut self.by_site, number as usize) = rule;
        }
        rule
    }
}
