//! Replicas whose steps are slower than those of the rest, for the same work.

use std::collections::BTreeMap;

use tickline_judge::Baseline;

use super::Known;
use super::finding::{Cause, Finding, command, count_of, millis};
use super::judged::{Kind, MAX_CLASSES};
use super::measures::median;
use super::peers::Typical;
use super::slowdowns::{grown_span, why};
use super::stacks::{Diagnosis, Subject};
use crate::names::NameId;
use crate::steps::Step;

/// A replica is slower if its steps take this much longer, and so many times what the replicas differ by as a rule.
const MIN_SHARE: f64 = 0.1;
const MIN_DEVIATIONS: f64 = 5.0;
const MIN_EXCESS_NS: f64 = 500e3;
/// It needs so many steps with work that the others have had too.
const MIN_STEPS: usize = 12;
/// So many of the others' steps, and of their times with samples, stand for them all.
const MAX_OTHERS: usize = 1024;

pub(super) struct SlowReplica<'a> {
    pub(super) process: usize,
    name: NameId,
    kind: &'a Kind,
    others: Vec<&'a Kind>,
    /// The median of its steps' times, over what the others take for the same work.
    ratio: f64,
    /// The median share of the others' steps in which they waited for a core.
    others_waited: f64,
}

/// A few of each one's items, so that all count alike.
fn from_each<'a, T>(kinds: &[&'a Kind], items: impl Fn(&'a Kind) -> Vec<T>) -> Vec<T> {
    let each = MAX_OTHERS.div_ceil(kinds.len().max(1));
    let mut lists: Vec<_> = kinds
        .iter()
        .map(|kind| {
            let all = items(kind);
            let stride = all.len().div_ceil(each).max(1);
            all.into_iter().step_by(stride)
        })
        .collect();
    (0..each).flat_map(|_| lists.iter_mut().filter_map(Iterator::next).collect::<Vec<_>>()).collect()
}

fn steps_of<'a>(kinds: &[&'a Kind]) -> Vec<&'a Step> {
    from_each(kinds, |kind| kind.peers.steps().collect())
}

/// Replicas are processes of one name, with steps of one name.
pub(super) fn slow_replicas<'a>(known: &Known<'a>) -> Vec<SlowReplica<'a>> {
    let labels: Vec<_> = known.labels.timeline.captures().map(|(capture, _)| &capture.header.label).collect();
    let mut fleets = BTreeMap::<_, Vec<(usize, &Kind)>>::new();
    for (&(process, name), kind) in &known.gathered.judged.kinds {
        fleets.entry((labels[process], name, known.gathered.engines[process].run)).or_default().push((process, kind));
    }
    let mut slow = Vec::new();
    for ((_, name, _), fleet) in fleets.into_iter().filter(|(_, fleet)| fleet.len() > 1) {
        let waited = |&(process, kind): &(usize, &Kind)| {
            let engine = &known.gathered.engines[process];
            Some((process, engine.cpu_waits.within(engine.in_steps.time()?) / kind.total_ns.max(1.0)))
        };
        let waits: Vec<_> = fleet.iter().filter_map(waited).collect();
        let compare = |&(process, kind): &(usize, &'a Kind)| {
            let others: Vec<_> = fleet.iter().filter(|other| other.0 != process).map(|other| other.1).collect();
            let mut baseline = Baseline::new(MAX_CLASSES);
            for step in steps_of(&others) {
                baseline.learn(step.amount, step.time.duration() as f64);
            }
            let ratio = |step: &Step| Some(step.time.duration() as f64 / baseline.usual_ns(step.amount)?);
            let ratios: Vec<_> = kind.peers.steps().filter_map(ratio).collect();
            let ratio = (ratios.len() >= MIN_STEPS).then(|| median(ratios))??;
            let others_waited = median(waits.iter().filter(|other| other.0 != process).map(|other| other.1))?;
            Some(SlowReplica { process, name, kind, others, ratio, others_waited })
        };
        let replicas: Vec<_> = fleet.iter().filter_map(compare).collect();
        // Few replicas do not tell what they differ by as a rule.
        let spread = median(replicas.iter().map(|it| (it.ratio - 1.0).abs())).filter(|_| replicas.len() > 4);
        let least = 1.0 + MIN_SHARE.max(MIN_DEVIATIONS * spread.unwrap_or(0.0));
        slow.extend(replicas.into_iter().filter(|replica| replica.ratio >= least));
    }
    slow
}

impl SlowReplica<'_> {
    pub(super) fn subject(&self) -> Subject {
        let peers = from_each(&self.others, |kind| kind.windows.items.clone());
        Subject { windows: self.kind.windows.items.clone(), usual_share: 1.0 / self.ratio, peers }
    }

    pub(super) fn finding(&self, known @ Known { labels, .. }: &Known<'_>) -> Option<Finding> {
        let engine = &known.gathered.engines[self.process];
        let (time, own) = (engine.in_steps.time()?, steps_of(&[self.kind]));
        let took = median(own.iter().map(|step| step.time.duration() as f64))?;
        let (usual, total) = (took / self.ratio, self.kind.total_ns * (1.0 - 1.0 / self.ratio));
        if took - usual < MIN_EXCESS_NS {
            return None;
        }
        let waited = engine.cpu_waits.within(time);
        let waited_more = waited - self.others_waited * self.kind.total_ns;
        let cause = if 2.0 * waited_more > total { engine.starvation(time, waited) } else { Cause::Slowdown };
        let diagnosis = Diagnosis::new(&[&self.subject()], known.samples).filter(|_| cause == Cause::Slowdown);
        let grown =
            grown_span(&Typical::of(&steps_of(&self.others)), &Typical::of(&own), [usual, took - usual], self.name);
        let text = format!(
            "{} is slower than {}: its `{}` steps take {:.0}% longer for the same work, {} instead of {}.{}",
            labels.process(self.process),
            count_of(self.others.len() as u64, "other replica"),
            labels.name(self.name),
            100.0 * (self.ratio - 1.0),
            millis(took),
            millis(usual),
            why(cause, diagnosis.as_ref(), grown, labels),
        );
        let (pid, number) = (labels.pid(self.process), own.first()?.number);
        let command =
            command(labels.timeline, |it| it.pid == pid, &format!("--steps {number}-{}", number.saturating_add(10)));
        let mut finding = Finding::new(cause, took - usual, text, command).at(self.process, time, labels);
        finding.set_span(grown.map(|(name, _)| name).filter(|_| cause == Cause::Slowdown), self.name, labels);
        (finding.count, finding.total_ms, finding.covers) = (engine.steps.total() as u64, total / 1e6, Vec::new());
        if let Some(diagnosis) = diagnosis.filter(|it| it.culprit().is_some()) {
            diagnosis.add_to(&mut finding, true);
        }
        Some(finding)
    }
}
