//! Names what made steps and requests slow, and says nothing that the recording does not support.
//!
//! [`Gathered`] takes what it needs during the report's walk. The samples of stacks are read afterwards, for the times that have
//! turned out to matter. Each loss of time is told of once, by the finding that is nearest to its cause.

mod division;
mod engine;
mod failures;
mod finding;
mod fleet;
mod hangs;
mod judged;
mod live;
mod measures;
mod pauses;
mod peers;
mod slow_steps;
mod slowdowns;
mod stacks;
mod steady;
mod waits;

use engine::Engine;
use failures::Failures;
pub(crate) use finding::{Cause, Finding};
use hangs::Hangs;
pub use hangs::stopped_first;
pub(crate) use judged::MAX_CLASSES;
use judged::{Judged, Slow};
pub(crate) use live::LiveCauses;
pub(crate) use measures::Reservoir;
use measures::lies_in;
use pauses::Pauses;
use serde::Serialize;
use slowdowns::Episode;
pub(crate) use stacks::{Counts, Window, functions_of, samples_by_function};
use stacks::{Samples, Subject};
use tickline_format::{Stall, StallKind};
use tickline_timeline::{Interval, Outcome, Sample, Served, Slice, Summary, Timeline};
use waits::Waits;

use crate::cpu_waits::CpuWaits;
use crate::formatting::ms;
use crate::labels::Labels;
use crate::names::{Name, Nature};
use crate::ranks::Ranks;
use crate::requests::RequestRow;
use crate::serving::Serving;
use crate::spans::Row;
use crate::steps::Step;

const MAX_FINDINGS: usize = 10;
/// A command shows so much on either side of what it is for.
const MARGIN_NS: u64 = 100_000_000;

pub(crate) struct Gathered {
    /// By process, as are `has_requests`.
    engines: Vec<Engine>,
    has_requests: Vec<bool>,
    judged: Judged,
    hangs: Hangs,
    pauses: Pauses,
    waits: Waits,
    failures: Failures,
}

/// What is known of the whole run.
struct Known<'a> {
    gathered: &'a Gathered,
    ranks: &'a Ranks,
    labels: &'a Labels<'a>,
    samples: &'a Samples,
}

#[derive(Serialize)]
pub(crate) struct SlowStepRow {
    process: String,
    step: String,
    number: u64,
    ms: f64,
    expected_ms: f64,
}

pub(crate) struct Explanation {
    /// Hangs first, and then the costliest.
    pub(crate) findings: Vec<Finding>,
    pub(crate) slow_steps: Vec<SlowStepRow>,
    /// The samples of stacks of all the slow steps, and of typical ones.
    pub(crate) stacks: [Counts; 2],
    /// By process.
    pub(crate) cpu_waits: Vec<CpuWaits>,
}

impl Gathered {
    pub(crate) fn new(timeline: &Timeline) -> Self {
        let (judged, hangs, pauses, waits, failures) = Default::default();
        let engines = timeline.captures().map(|_| Engine::default()).collect();
        Self { engines, has_requests: vec![false; timeline.process_count()], judged, hangs, pauses, waits, failures }
    }

    #[inline(always)]
    pub(crate) fn add_slice(&mut self, slice: &Slice<'_>, name: &Name) {
        if name.nature == Nature::GarbageCollection {
            self.engines[slice.process.index].collecting.add(slice.time, slice.time.duration() as f64);
        } else if slice.outcome == Outcome::Unfinished {
            self.hangs.add_unfinished_span(slice);
        } else if slice.step.is_none() && name.kind == tickline_format::SiteKind::Span {
            self.pauses.add_span(slice);
        }
    }

    /// Called as a step ends.
    pub(crate) fn add_step(&mut self, step: &Step, name: &Name) {
        if step.is_whole {
            self.engines[step.process].add_step(step);
            self.pauses.add_step(step);
        } else {
            let judge = self.judged.kinds.get(&(step.process, step.name)).map(|kind| &kind.judge);
            // An engine may wait for work inside a step.
            let may_be_idle = self.has_requests[step.process] && step.batch.size == 0;
            self.hangs.add_unfinished_step(step, &name.text, judge, may_be_idle);
        }
    }

    /// Called for a whole step once it is known how long it waited for other processes.
    pub(crate) fn judge(&mut self, step: &Step) {
        self.judged.add(step, &mut self.engines[step.process]);
        self.judged.count_milder(&self.engines);
    }

    pub(crate) fn add_sample(&mut self, sample: &Sample<'_>) {
        self.engines[sample.process.index].add_sample(sample);
    }

    pub(crate) fn add_stall(&mut self, process: usize, stall: &Stall, time: Interval) {
        match stall.kind {
            StallKind::EventLoop => self.pauses.add_blocked_loop(process, stall, time),
            _ => self.hangs.add(process, stall, time),
        }
    }

    /// For what one process saw of a request.
    pub(crate) fn add_served(&mut self, request: &Served<'_>) {
        self.has_requests[request.process.index] = true;
        self.pauses.add_request(request);
    }

    pub(crate) fn add_request(&mut self, row: &RequestRow) {
        self.waits.add(row);
        self.pauses.add_row(row);
        self.failures.add(row);
    }

    pub(crate) fn explain(
        mut self,
        ranks: &mut Ranks,
        spans: &[Row],
        serving: Option<&Serving>,
        labels: &Labels<'_>,
        summary: &Summary,
    ) -> Explanation {
        self.judged.finish();
        let mut findings = steady::device_waits(spans, &self.judged, labels);
        findings.extend(steady::slow_ranks(ranks, &self.judged, labels));

        let known = Known { gathered: &self, ranks, labels, samples: &Samples::default() };
        let mut starved = slowdowns::starved(&known);
        let mut replicas = fleet::slow_replicas(&known);
        // A rank that the others wait for has been told of.
        replicas.retain(|it| {
            findings.iter().all(|told| told.cause != Cause::Rank || told.process != Some(labels.process(it.process)))
        });
        let all_episodes = slowdowns::episodes(&self.judged);
        let (slow, episodes) =
            self.slow_steps_and_episodes(&all_episodes, |process| starved.iter().any(|it| it.0 == process));
        let pauses = self.pauses.worth_telling(&self);

        let mut subjects: Vec<_> = slow.iter().map(|slow| slow_steps::subject(slow, &known)).collect();
        subjects.extend(episodes.iter().map(|(episode, _)| episode.subject()));
        subjects.extend(replicas.iter().map(fleet::SlowReplica::subject));
        subjects.extend(pauses::subjects(&pauses));
        subjects.extend(self.hangs.iter().map(hangs::Hang::subject));
        let together = self.hangs.together();
        subjects.extend(together.iter().flat_map(|group| hangs::silent_processes(group, &known)).map(Subject::whole));
        let samples = if summary.has_stacks { Samples::new(labels.timeline, &subjects) } else { Samples::default() };
        let known = Known { samples: &samples, ..known };

        let mut caused = hangs::findings(&known);
        caused.extend(slow_steps::findings(&slow, &known));
        caused.extend(slowdowns::findings(&episodes, &known));
        caused.extend(pauses::findings(&pauses, &known));
        // Where all steps wait for a core, it is no news that some did so for longer.
        let is_starved = |finding: &Finding| starved.iter().any(|(_, it)| it.process == finding.process);
        caused.retain(|finding| !(finding.is_wait_for_cpu() && is_starved(finding)));
        for (process, finding) in replicas.iter().filter_map(|it| Some((it.process, it.finding(&known)?))) {
            starved.retain(|(other, told)| (*other, told.cause) != (process, finding.cause));
            caused.push(finding);
        }
        caused.extend(starved.into_iter().map(|(_, finding)| finding));
        if let Some(serving) = serving {
            findings.extend(self.waits.findings(serving, &mut caused, &known));
        }
        findings.append(&mut caused);

        let order = |a: &Finding, b: &Finding| {
            let rank = |it: &Finding| (it.cause == Cause::Hang, it.is_incident);
            rank(b).cmp(&rank(a)).then(b.total_ms.total_cmp(&a.total_ms))
        };
        findings.sort_by(order);
        // Failures may cost no time, and must not be crowded out.
        let failures = Vec::from_iter(
            self.failures.finding(&known).into_iter().chain(failures::lost_events(&summary.lost, &known)),
        );
        findings.truncate(MAX_FINDINGS - failures.len());
        findings.extend(failures);
        findings.sort_by(order);
        let (slow_steps, stacks) = (self.slow_step_rows(labels), samples.slow_and_typical());
        Explanation {
            findings,
            slow_steps,
            stacks,
            cpu_waits: self.engines.into_iter().map(|it| it.cpu_waits).collect(),
        }
    }

    /// The slow steps that are no part of a hang or a slowdown, and each slowdown with the excess of those that lie in it.
    fn slow_steps_and_episodes<'a>(
        &'a self,
        episodes: &'a [Episode<'a>],
        is_starved: impl Fn(usize) -> bool,
    ) -> (Vec<&'a Slow>, Vec<(&'a Episode<'a>, f64)>) {
        let mut episodes: Vec<_> = episodes.iter().filter(|it| !is_starved(it.process)).map(|it| (it, 0.0)).collect();
        let mut single = Vec::new();
        for slow @ Slow { step, .. } in &self.judged.slow {
            let is_around =
                |it: &Episode<'_>| (it.process, it.name) == (step.process, step.name) && lies_in(step.time, it.time);
            let episode = episodes.iter_mut().find(|(episode, _)| is_around(episode)).filter(|_| !slow.is_for_prefill);
            // The first steps of a slowdown are slow until the judge has caught up with it.
            let is_part =
                |it: &Episode<'_>| (step.time.duration() as f64) < (1.0 + it.slowdown.worst_ratio) * slow.expected.ns;
            match episode {
                Some((episode, _)) if is_part(episode) => continue,
                Some((_, spikes_ns)) => *spikes_ns += slow.excess_ns(),
                None => {}
            }
            if !self.hangs.iter().any(|hang| lies_in(hang.time, step.time) || lies_in(step.time, hang.time)) {
                single.push(slow);
            }
        }
        (single, episodes)
    }

    fn slow_step_rows(&self, labels: &Labels<'_>) -> Vec<SlowStepRow> {
        let mut slow: Vec<_> = self.judged.slow.iter().filter(|slow| !slow.is_for_prefill).collect();
        slow.sort_by_key(|slow| slow.step.time.start);
        let row = |Slow { step, expected, .. }: &Slow| SlowStepRow {
            process: labels.process(step.process),
            step: labels.name(step.name),
            number: step.number,
            ms: ms(step.time.duration() as f64),
            expected_ms: ms(expected.ns),
        };
        slow.into_iter().map(row).collect()
    }
}

impl Known<'_> {
    /// The command that shows some time of a process, with all that ran beside it.
    fn command_for(&self, process: usize, time: Interval) -> String {
        let captures = || self.labels.timeline.captures();
        let run = captures().nth(process).map_or(0, |(_, process)| process.run);
        let began =
            captures().filter(|(_, it)| it.run == run).map(|(capture, _)| capture.time().start).min().unwrap_or(0);
        let [from, to] = [time.start.saturating_sub(began + MARGIN_NS), time.end.saturating_sub(began) + MARGIN_NS];
        let cut = format!("--from {}ms --to {}ms", from / 1_000_000, to / 1_000_000);
        finding::command(self.labels.timeline, |it| it.run == run, &cut)
    }
}
