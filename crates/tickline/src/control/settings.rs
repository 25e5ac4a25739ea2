//! The settings in force, and which sites they switch on. The most specific gate wins: span, then domain, then `enable`.

use std::path::PathBuf;
use std::time::Duration;

use super::Level;

/// The values in force.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// A capture is running.
    pub(crate) recording: bool,
    /// What no narrower gate names is on.
    pub(super) everything: bool,
    pub(crate) standby: bool,
    pub(crate) dir: PathBuf,
    /// If it has any, other domains are off.
    pub(super) listed_domains: Vec<String>,
    pub(super) domain_gates: Vec<Gate>,
    pub(super) span_gates: Vec<Gate>,
    pub(super) level: Level,
    pub(super) op_detail: bool,
    pub(crate) verbose: bool,
    pub(crate) every_steps: u64,
    pub(crate) timelimit: Option<Duration>,
    pub(crate) steps: Option<u64>,
    /// The time between samples of CPU and memory use.
    pub(crate) usage_period: Option<Duration>,
    /// The same, of accelerators.
    pub(crate) device_usage_period: Option<Duration>,
    pub(crate) stacks: Stacks,
    /// The time between samples of stacks.
    pub(crate) stacks_period: Duration,
    pub(crate) nvtx: bool,
    pub(crate) max_memory: u64,
    pub(crate) max_disk: u64,
    pub(crate) reclaim: bool,
    pub(crate) group_access: bool,
    pub(crate) slow: SlowRules,
    pub(crate) json: bool,
    pub(crate) label: String,
    pub(crate) cpu_counter: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Source {
    Environment,
    File,
    Api,
    /// `tickline start` or `tickline stop`.
    Command,
    /// A limit ended the capture. This holds until the file changes.
    Limit,
}

/// Which stacks are sampled. Each includes those before it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Stacks {
    #[default]
    Off,
    /// Python's, and those of blocked threads.
    On,
    /// Those of running native code too, where that is known to be safe.
    All,
    Force,
}

#[derive(Clone)]
pub(super) struct Gate {
    pub(super) name: String,
    pub(super) on: bool,
}

/// What makes a span slow.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct SlowRules {
    pub(crate) named: Vec<(String, Duration)>,
    /// Steps with no rule of their own get a limit from how long they usually take.
    pub(crate) auto: bool,
}

impl SlowRules {
    /// The names that stand for a request's time to its first chunk, and between two chunks.
    pub(crate) const LATENCIES: [&str; 2] = ["ttft", "itl"];

    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.auto || !self.named.is_empty()
    }

    /// The index in `named` of the rule for a name.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.named.iter().rposition(|(written, _)| is_same_name(written, name))
    }
}

impl Settings {
    pub(crate) fn has_span_gates(&self) -> bool {
        self.recording && !self.span_gates.is_empty()
    }

    pub(crate) fn admits(&self, name: Option<&str>, domain: &str, level: Level) -> bool {
        let by_span = || name.and_then(|name| verdict(&self.span_gates, name));
        self.recording && by_span().unwrap_or_else(|| level <= self.highest_level() && self.admits_domain(domain))
    }

    pub(crate) fn highest_level(&self) -> Level {
        match (self.verbose, self.op_detail) {
            (true, _) => Level::Verbose,
            (_, true) => self.level.max(Level::Detail),
            _ => self.level,
        }
    }

    fn admits_domain(&self, domain: &str) -> bool {
        // `a::b::c`, then `a::b`, then `a`.
        let mut prefixes = std::iter::successors(Some(domain), |path| Some(path.rsplit_once("::")?.0));
        prefixes.clone().find_map(|prefix| verdict(&self.domain_gates, prefix)).unwrap_or_else(|| {
            let is_listed = |prefix| self.listed_domains.iter().any(|listed| is_same_name(listed, prefix));
            self.everything && (domain.is_empty() || self.listed_domains.is_empty() || prefixes.any(is_listed))
        })
    }
}

fn verdict(gates: &[Gate], name: &str) -> Option<bool> {
    gates.iter().rev().find(|gate| is_same_name(&gate.name, name)).map(|gate| gate.on)
}

/// Case does not count, and `_` stands for any character that the name of a variable cannot hold.
fn is_same_name(gate: &str, name: &str) -> bool {
    let is_same = |(written, real): (char, char)| {
        written.to_lowercase().eq(real.to_lowercase())
            || (written == '_' && !real.is_ascii_alphanumeric())
            || (!written.is_alphanumeric() && !real.is_alphanumeric())
    };
    gate.chars().count() == name.chars().count() && gate.chars().zip(name.chars()).all(is_same)
}
