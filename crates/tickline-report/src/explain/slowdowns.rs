//! Steps that became slower for good, and steps that are short of a core all along.

use tickline_judge::Slowdown;
use tickline_timeline::Interval;

use super::Known;
use super::finding::{Cause, Finding, command, merge, millis};
use super::judged::{Examples, Judged, Kind};
use super::measures::lies_in;
use super::peers::Typical;
use super::stacks::{Diagnosis, Subject};
use crate::labels::Labels;
use crate::names::NameId;

/// A slowdown counts if it lasts so long, or costs this share of the time of all its kind's steps. And it must cost so much.
const MIN_LENGTH_NS: u64 = 1_000_000_000;
const MIN_SHARE: f64 = 0.02;
const MIN_EXCESS_NS: f64 = 20e6;
/// Steps are starved if waits for a core take this share of their time, in most of so many equal stretches of the run.
pub(super) const STARVED_SHARE: f64 = 0.15;
const STRETCHES: u64 = 8;
const MIN_STARVED_NS: f64 = 100e6;

/// One slowdown that is worth telling of.
pub(super) struct Episode<'a> {
    pub(super) process: usize,
    pub(super) name: NameId,
    pub(super) time: Interval,
    pub(super) slowdown: &'a Slowdown,
    kind: &'a Kind,
    examples: &'a Examples,
}

pub(super) fn episodes(judged: &Judged) -> Vec<Episode<'_>> {
    let mut episodes = Vec::new();
    for (&(process, name), kind) in &judged.kinds {
        for (slowdown, examples) in &kind.slowdowns {
            let time = Interval { start: slowdown.first.at, end: slowdown.last.at.max(slowdown.first.at) };
            let matters = time.duration() >= MIN_LENGTH_NS || slowdown.excess_ns >= MIN_SHARE * kind.total_ns;
            if matters && slowdown.excess_ns >= MIN_EXCESS_NS {
                episodes.push(Episode { process, name, time, slowdown, kind, examples });
            }
        }
    }
    episodes
}

impl Episode<'_> {
    pub(super) fn subject(&self) -> Subject {
        let Slowdown { usual_ns, excess_ns, .. } = *self.slowdown;
        let peers = self.kind.windows.items.iter().filter(|window| !lies_in(window.time, self.time)).copied().collect();
        Subject { windows: self.examples.windows.items.clone(), usual_share: usual_ns / (usual_ns + excess_ns), peers }
    }

    /// `spikes_ns` is the excess of the single slow steps in it, which have findings of their own.
    fn explain(&self, spikes_ns: f64, known @ Known { labels, .. }: &Known<'_>) -> (Finding, bool) {
        let Slowdown { first, last, steps, usual_ns, first_ratio, worst_ratio, .. } = *self.slowdown;
        let (excess, engine) = ((self.slowdown.excess_ns - spikes_ns).max(1.0), &known.gathered.engines[self.process]);
        let (usual, each) = (usual_ns / steps as f64, excess / steps as f64);
        let before =
            Typical::of(&Vec::from_iter(self.kind.peers.steps().filter(|step| !lies_in(step.time, self.time))));
        let after = Typical::of(&Vec::from_iter(&self.examples.steps.items));
        let grown = grown_span(&before, &after, [usual, each], self.name);

        let earlier = Interval { start: 0, end: self.time.start };
        let usual_wait = engine.cpu_waits.within(earlier) / engine.in_steps.within(earlier).max(1.0) * usual_ns;
        let waited = engine.cpu_waits.within(self.time) - usual_wait;
        let cause = if 2.0 * waited > excess { engine.starvation(self.time, waited) } else { Cause::Slowdown };
        let diagnosis = Diagnosis::new(&[&self.subject()], known.samples).filter(|_| cause == Cause::Slowdown);

        let why = why(cause, diagnosis.as_ref(), grown, labels);
        let percent = |ratio: f64| format!("{:.0}%", 100.0 * (ratio - 1.0));
        let how = match worst_ratio - 1.0 > 1.5 * (first_ratio - 1.0) && worst_ratio - first_ratio > 0.07 {
            true => format!("became slower and slower, by up to {}", percent(worst_ratio)),
            false => format!("became {} slower", percent(1.0 + each / usual)),
        };
        let has_recovered = engine.steps.within(Interval { start: last.at, end: u64::MAX }) > 32.0;
        let until = if has_recovered { format!("until {}", labels.clock(last.at)) } else { "to the end".to_owned() };
        let text = format!(
            "From {} (step {}) {until}, `{}` steps{} {how} for the same work: {} on average instead of {}.{why}",
            labels.clock(first.at),
            first.number,
            labels.name(self.name),
            labels.of_process(self.process),
            millis(usual + each),
            millis(usual),
        );
        let cut =
            format!("--steps {}-{}", first.number.saturating_sub(10), first.number.saturating_add(steps.min(100)));
        let pid = labels.pid(self.process);
        let command = command(labels.timeline, |it| it.run == engine.run && it.pid == pid, &cut);
        let mut finding = Finding::new(cause, each, text, command).at(self.process, self.time, labels);
        finding.set_span(grown.map(|(name, _)| name).filter(|_| cause == Cause::Slowdown), self.name, labels);
        (finding.step, finding.count, finding.total_ms) = (Some(first.number), steps, excess / 1e6);
        finding.covers = vec![(self.time, excess)];
        if let Some(diagnosis) = diagnosis.filter(|it| it.culprit().is_some()) {
            diagnosis.add_to(&mut finding, true);
        }
        (finding, 2.0 * (after.others_wait * (usual + each) - before.others_wait * usual) > each)
    }
}

/// The span that has much of what steps take more, with what it takes more. The times are a usual step's, and the excess.
pub(super) fn grown_span(
    before: &Typical,
    after: &Typical,
    [usual, excess]: [f64; 2],
    step: NameId,
) -> Option<(NameId, f64)> {
    let growth = |(&name, share): (&NameId, &f64)| Some((name, share * (usual + excess) - before.part(name)? * usual));
    let most = after.parts.iter().flatten().filter_map(growth).max_by(|a, b| a.1.total_cmp(&b.1));
    most.filter(|&(name, ns)| name != step && ns > 0.4 * excess)
}

/// The sentence that says where the time of slower steps went. It is empty if nothing tells.
pub(super) fn why(
    cause: Cause,
    diagnosis: Option<&Diagnosis>,
    grown: Option<(NameId, f64)>,
    labels: &Labels<'_>,
) -> String {
    let code = diagnosis.and_then(Diagnosis::place).map(|place| match place.strip_prefix(", in ") {
        Some(code) => code.to_owned(),
        None => format!("waiting for the GIL{place}"),
    });
    match (code, grown) {
        _ if cause != Cause::Slowdown => format!(" They {}.", starved_words(cause)),
        (Some(code), Some((span, _))) => format!(" The time went to {code}, inside {}.", labels.span(span)),
        (Some(code), None) => format!(" The time went to {code}."),
        (None, Some((span, ns))) => format!(" {} took {} more in each.", labels.span(span), millis(ns)),
        (None, None) => String::new(),
    }
}

fn starved_words(cause: Cause) -> &'static str {
    match cause {
        Cause::Throttled => "were throttled by the CPU limit of their cgroup, which in a pod is `limits.cpu`",
        _ => "were ready to run, and waited for a core that other threads or processes had",
    }
}

/// Each episode comes with the excess of the single slow steps in it. Those of one name and cause are one finding.
pub(super) fn findings(episodes: &[(&Episode<'_>, f64)], known: &Known<'_>) -> Vec<Finding> {
    let explained: Vec<_> =
        episodes.iter().map(|(episode, spikes_ns)| (episode, episode.explain(*spikes_ns, known))).collect();
    let causes: Vec<_> = explained.iter().filter(|(_, (_, waits))| !waits).map(|(episode, _)| episode.time).collect();
    let mut alike = std::collections::BTreeMap::<_, Vec<_>>::new();
    for (episode, (finding, waits_for_ranks)) in explained {
        // The rank that the others wait for has the real cause.
        if !waits_for_ranks || !causes.iter().any(|&time| lies_in(episode.time, time)) {
            alike.entry((episode.name, finding.cause, finding.span.clone())).or_default().push(finding);
        }
    }
    alike.into_values().filter_map(|findings| merge(findings, "steps were slow in this way")).collect()
}

/// For each process that was short of a core throughout. Nothing in its steps stands out, since all suffer alike.
pub(super) fn starved(known @ Known { labels, .. }: &Known<'_>) -> Vec<(usize, Finding)> {
    let finding = |(process, engine): (usize, &super::engine::Engine)| {
        let time = engine.in_steps.time()?;
        let stretch = |index| {
            let [start, end] = [index, index + 1].map(|index| time.start + time.duration() / STRETCHES * index);
            Interval { start, end }
        };
        let busy: Vec<_> = (0..STRETCHES).map(stretch).filter(|&time| engine.in_steps.within(time) > 0.0).collect();
        let is_starved =
            |&&time: &&Interval| engine.cpu_waits.within(time) >= STARVED_SHARE * engine.in_steps.within(time);
        let (waited, total, steps) = (engine.cpu_waits.within(time), engine.in_steps.total(), engine.steps.total());
        if waited < MIN_STARVED_NS || 8 * busy.iter().filter(is_starved).count() < 7 * busy.len() {
            return None;
        }
        let cause = engine.starvation(time, waited);
        let text = format!(
            "From {} on, the steps{} lost {:.0}% of their time, {} of {} each. They {}.",
            labels.clock(time.start),
            labels.of_process(process),
            100.0 * waited / total,
            millis(waited / steps),
            millis(total / steps),
            starved_words(cause),
        );
        let command = known.command_for(process, Interval { end: time.end.min(time.start + 2_000_000_000), ..time });
        let mut finding = Finding::new(cause, waited / steps, text, command).at(process, time, labels);
        (finding.count, finding.total_ms, finding.covers) = (steps as u64, waited / 1e6, vec![(time, waited)]);
        Some((process, finding))
    };
    known.gathered.engines.iter().enumerate().filter_map(finding).collect()
}
