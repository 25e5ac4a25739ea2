//! What a finding says.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use tickline_format::{Frame, ThreadState};
use tickline_timeline::{Process, Timeline};

use crate::formatting::{ms, number};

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
    Unknown,
}

impl Cause {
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
            Self::Unknown => "of unknown cause",
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) cause: Cause,
    pub(crate) span: Option<String>,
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
            span: None,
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
        }
    }

    /// Puts down only these parts of it.
    pub(super) fn divided(self, parts: &[(Cause, f64)]) -> Self {
        let causes_ms: BTreeMap<_, _> =
            parts.iter().filter(|(_, ns)| *ns > 0.0).map(|&(cause, ns)| (cause, ms(ns))).collect();
        Self { unexplained_ms: (self.ms - causes_ms.values().sum::<f64>()).max(0.0), causes_ms, ..self }
    }
}

/// Makes one finding of the cases that are alike, each with what it is alike by, and tells of the worst.
pub(super) fn merge<K: Ord>(cases: impl IntoIterator<Item = (K, Finding)>, what: &str) -> Vec<Finding> {
    let mut cases = Vec::from_iter(cases);
    cases.sort_by(|a, b| b.1.ms.total_cmp(&a.1.ms));
    let mut merged = BTreeMap::<K, Finding>::new();
    for (key, case) in cases {
        merged
            .entry(key)
            .and_modify(|worst| {
                worst.count += 1;
                worst.total_ms += case.ms;
            })
            .or_insert(case);
    }
    let mut findings: Vec<_> = merged.into_values().collect();
    for finding in findings.iter_mut().filter(|finding| finding.count > 1) {
        let (count, total) = (finding.count, number(finding.total_ms));
        finding.evidence.push(format!("At least {count} {what} were slow in this way, by {total} ms in all."));
    }
    findings
}

pub(super) fn millis(ns: f64) -> String {
    format!("{} ms", number(ms(ns)))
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
