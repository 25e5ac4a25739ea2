//! What a finding says.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use tickline_format::{Frame, ThreadState};
use tickline_timeline::{Interval, Process, Timeline};

use crate::formatting::{ms, number};
use crate::labels::Labels;
use crate::names::NameId;
use crate::series::Series;

/// Smaller parts of a finding are in its JSON only.
const MIN_SHOWN_SHARE: f64 = 0.2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Cause {
    Compiling,
    Computing,
    Device,
    GarbageCollection,
    Gil,
    OffCpu,
    Throttled,
    Queued,
    Preempted,
    Prefill,
    Rank,
    Hang,
    BetweenSteps,
    EventLoop,
    Starved,
    Slowdown,
    Failures,
    Unknown,
}

/// Why requests waited in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum QueueReason {
    BatchFull,
    KvCacheFull,
    Prefills,
    EngineStalled,
    Unknown,
}

impl Cause {
    /// Those that can be told while a recording grows.
    pub(crate) const LIVE: [Self; 14] = [
        Self::BetweenSteps,
        Self::Computing,
        Self::EventLoop,
        Self::GarbageCollection,
        Self::Gil,
        Self::Hang,
        Self::OffCpu,
        Self::Preempted,
        Self::Prefill,
        Self::Rank,
        Self::Slowdown,
        Self::Starved,
        Self::Throttled,
        Self::Unknown,
    ];

    /// As in the JSON.
    pub(crate) fn key(self) -> String {
        serde_json::to_value(self).ok().and_then(|key| Some(key.as_str()?.to_owned())).unwrap_or_default()
    }

    pub(crate) fn words(self) -> &'static str {
        match self {
            Self::Compiling => "compiling",
            Self::Computing => "computing",
            Self::Device => "waiting for the device",
            Self::GarbageCollection => "garbage collection",
            Self::Gil => "waiting for the GIL",
            Self::OffCpu => "off the CPU",
            Self::Throttled => "throttled",
            Self::Queued => "queued",
            Self::Preempted => "preempted",
            Self::Prefill => "behind a prefill",
            Self::Rank => "waiting for another rank",
            Self::Hang => "hanging",
            Self::BetweenSteps => "between steps",
            Self::EventLoop => "in a blocked event loop",
            Self::Starved => "waiting for a core",
            Self::Slowdown => "in a slowdown",
            Self::Failures => "in failed requests",
            Self::Unknown => "of unknown cause",
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) cause: Cause,
    pub(crate) reason: Option<QueueReason>,
    pub(crate) span: Option<String>,
    /// `FILE:LINE` of the span, or else of the step.
    pub(crate) location: Option<String>,
    pub(crate) process: Option<String>,
    pub(crate) step: Option<u64>,
    pub(crate) request: Option<String>,
    /// When the worst case began, in RFC 3339.
    pub(crate) time: Option<String>,
    /// What the worst case lost, or for what happens all the time a typical one.
    pub(crate) ms: f64,
    /// How `ms` divides, apart from `unexplained_ms`.
    pub(crate) causes_ms: BTreeMap<Cause, f64>,
    pub(crate) unexplained_ms: f64,
    /// How many cases it stands for, and what they lost together.
    pub(crate) count: u64,
    pub(crate) total_ms: f64,
    pub(crate) text: String,
    pub(crate) evidence: Vec<String>,
    pub(crate) command: String,
    /// How many samples of stacks the worst case had, and what they found it waiting for.
    pub(crate) samples: u64,
    pub(crate) wait: Option<ThreadState>,
    /// Innermost first.
    pub(crate) stack: Vec<FrameRow>,
    pub(crate) other_threads: Vec<ThreadRow>,
    /// When the worst case was, on the timeline.
    #[serde(skip)]
    pub(crate) interval: Option<Interval>,
    /// When its cases were, each with the nanoseconds that it lost.
    #[serde(skip)]
    pub(super) covers: Vec<(Interval, f64)>,
    /// The report is of an incident, which was saved for this.
    #[serde(skip)]
    pub(super) is_incident: bool,
}

#[derive(Serialize)]
pub(crate) struct FrameRow {
    function: String,
    /// For native code without debug information, its binary.
    file: String,
    line: Option<u32>,
}

impl From<&Frame> for FrameRow {
    fn from(frame: &Frame) -> Self {
        let file = frame.binary.as_ref().filter(|_| frame.file.is_empty()).map_or(&frame.file, |binary| &binary.path);
        Self {
            function: frame.function.to_string(),
            file: file.to_string(),
            line: Some(frame.line).filter(|&line| line > 0),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct ThreadRow {
    pub(super) thread: String,
    pub(super) stack: Vec<FrameRow>,
}

impl Finding {
    /// One case, with all of its `ns` put down to `cause`.
    pub(super) fn new(cause: Cause, ns: f64, text: String, command: String) -> Self {
        let ms = ms(ns);
        let causes_ms = [(cause, ms)].into();
        Self {
            cause,
            reason: None,
            span: None,
            location: None,
            process: None,
            step: None,
            request: None,
            time: None,
            ms,
            causes_ms,
            unexplained_ms: 0.0,
            count: 1,
            total_ms: ms,
            text,
            evidence: Vec::new(),
            command,
            samples: 0,
            wait: None,
            stack: Vec::new(),
            other_threads: Vec::new(),
            interval: None,
            is_incident: false,
            covers: Vec::new(),
        }
    }

    /// Puts down only these parts of it.
    pub(super) fn divided(self, parts: &[(Cause, f64)]) -> Self {
        let causes_ms: BTreeMap<_, _> =
            parts.iter().filter(|(_, ns)| *ns > 0.0).map(|&(cause, ns)| (cause, ms(ns))).collect();
        Self { unexplained_ms: (self.ms - causes_ms.values().sum::<f64>()).max(0.0), causes_ms, ..self }
    }

    /// Says where and when its one case was.
    pub(super) fn at(self, process: usize, time: Interval, labels: &Labels<'_>) -> Self {
        let covers = vec![(time, 1e6 * self.ms)];
        Self { process: Some(labels.process(process)), covers, ..self.during(time, labels) }
    }

    pub(super) fn during(self, time: Interval, labels: &Labels<'_>) -> Self {
        Self { time: Some(labels.time(time.start)), interval: Some(time), ..self }
    }

    /// A sentence on the large parts of its time that have another cause, or none that is known.
    pub(crate) fn remainder(&self) -> Option<String> {
        let others = self.causes_ms.iter().filter(|&(&cause, _)| cause != self.cause);
        let rest = others.map(|(cause, &ms)| (cause.words(), ms)).chain([("unexplained", self.unexplained_ms)]);
        let rest = rest.filter(|&(_, ms)| ms > MIN_SHOWN_SHARE * self.ms && ms < self.ms);
        let rest: Vec<_> = rest.map(|(words, ms)| format!("{} ms is {words}", number(ms))).collect();
        (!rest.is_empty()).then(|| format!("Of the {} ms, {}.", number(self.ms), rest.join(" and ")))
    }

    pub(super) fn set_span(&mut self, span: Option<NameId>, step: NameId, labels: &Labels<'_>) {
        self.span = span.map(|span| labels.name(span));
        self.location = Some(labels.names[span.unwrap_or(step)].location.clone()).filter(|it| !it.is_empty());
    }

    pub(super) fn is_wait_for_cpu(&self) -> bool {
        let is_blocked = self.wait.is_some_and(ThreadState::is_blocked);
        matches!(self.cause, Cause::OffCpu | Cause::Throttled | Cause::BetweenSteps | Cause::Unknown) && !is_blocked
    }

    /// What it has lost, over time.
    pub(super) fn covered(&self) -> Series {
        let (mut covers, mut series) = (self.covers.clone(), Series::default());
        covers.sort_by_key(|(time, _)| time.end);
        for (time, ns) in covers {
            series.add(time, ns);
        }
        series
    }
}

/// Makes one finding of cases that are alike, which tells of the worst, or of an incident's own. `what` follows their count.
pub(super) fn merge(cases: impl IntoIterator<Item = Finding>, what: &str) -> Option<Finding> {
    let mut cases = Vec::from_iter(cases);
    // One that names code tells more than one that is a little worse.
    let weight = |case: &Finding| {
        (if case.cause == Cause::Slowdown { case.total_ms } else { case.ms })
            * if case.stack.is_empty() { 1.0 } else { 2.0 }
    };
    let worst = (0..cases.len()).max_by(|&a, &b| {
        let (a, b) = (&cases[a], &cases[b]);
        a.is_incident.cmp(&b.is_incident).then(weight(a).total_cmp(&weight(b)))
    })?;
    let mut merged = cases.swap_remove(worst);
    for case in cases {
        merged.count += case.count;
        merged.total_ms += case.total_ms;
        merged.covers.extend(case.covers);
    }
    if merged.count > 1 {
        merged
            .evidence
            .insert(0, format!("{} {what}, which cost {} in all.", merged.count, millis(1e6 * merged.total_ms)));
    }
    Some(merged)
}

pub(super) fn millis(ns: f64) -> String {
    if ns < 2e9 { format!("{} ms", number(ms(ns))) } else { format!("{} s", number(ns / 1e9)) }
}

pub(super) fn count_of(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The command that exports `cut` of the processes that `picks` takes.
pub(super) fn command(timeline: &Timeline, picks: impl Fn(&Process) -> bool, cut: &str) -> String {
    let paths: Vec<&Path> =
        timeline.captures().filter(|(_, process)| picks(process)).map(|(capture, _)| &*capture.path).collect();
    let folder = paths
        .first()
        .and_then(|first| first.parent())
        .filter(|&folder| paths.len() > 2 && paths.iter().all(|it| it.parent() == Some(folder)));
    let here = std::env::current_dir().unwrap_or_default();
    let word = |path: &Path| {
        quoted(&path.strip_prefix(&here).ok().filter(|it| !it.as_os_str().is_empty()).unwrap_or(path).to_string_lossy())
    };
    format!(
        "tickline export {} {cut}",
        folder.map_or_else(|| paths.iter().map(|path| word(path)).collect::<Vec<_>>().join(" "), word)
    )
}

pub(super) fn quoted(word: &str) -> String {
    shlex::try_quote(word).unwrap_or_default().into_owned()
}
