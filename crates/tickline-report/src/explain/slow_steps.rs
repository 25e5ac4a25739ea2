//! Makes findings of the slow steps. Those that were slow alike become one.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tickline_format::{IncidentKind, ThreadState};

use super::Known;
use super::division::Division;
use super::finding::{Cause, Finding, command, count_of, merge, millis};
use super::judged::Slow;
use super::measures::{MIN_EXCESS_NS, lies_in};
use super::stacks::{Diagnosis, Subject, Window};
use crate::names::NameId;
use crate::steps::Step;

/// One step is worth a finding if its excess is this share of its time, and so many standard deviations.
const LARGE: (f64, f64) = (0.5, 6.0);
/// The same for a step whose cause lies in the program, among steps that hardly vary.
const CLEAR: (f64, f64) = (0.15, 12.0);
/// Losing the core for less is a time slice or two, which happens on any shared machine.
const MIN_DESCHEDULED_NS: f64 = 10e6;
/// Milder steps are worth one if there are so many, and their excess is this share of the time of all steps of their name.
const MANY: (u64, f64) = (10, 0.02);

/// The name of the step, the cause, the span and the function.
type Key = (NameId, Cause, Option<NameId>, Option<Arc<str>>);

struct Case {
    key: Key,
    finding: Finding,
    stands_out: bool,
}

pub(super) fn subject(slow: &Slow, known: &Known<'_>) -> Subject {
    let peers = known.gathered.judged.kind_of(&slow.step).peers.typical(&slow.step).windows.clone();
    let usual_share = slow.expected.ns / slow.step.time.duration() as f64;
    Subject { windows: vec![Window::of(&slow.step)], usual_share, peers }
}

pub(super) fn findings(slow: &[&Slow], known: &Known<'_>) -> Vec<Finding> {
    let straggler = |step: &Step| {
        let is_other = |it: &&crate::ranks::Straggle| {
            (it.name, it.number) == (step.name, step.number) && it.process != step.process
        };
        known.ranks.worst.iter().find(is_other).map(|straggle| straggle.process)
    };
    let is_slow_itself = |process, like: &Step| {
        slow.iter().any(|it| (it.step.process, it.step.name, it.step.number) == (process, like.name, like.number))
    };
    let mut cases = Vec::new();
    for (one, diagnosis) in slow.iter().zip(diagnose(slow, known)) {
        let division = divide(one, diagnosis.as_deref(), known);
        let straggler = if division.cause.0 == Cause::Rank { straggler(&one.step) } else { None };
        // The rank that was waited for has a finding of its own, with the real cause.
        if straggler.is_none_or(|process| !is_slow_itself(process, &one.step)) {
            cases.push(explain(one, &division, straggler, diagnosis.as_deref(), known));
        }
    }
    name_like_the_rest(&mut cases);

    let mut groups = BTreeMap::<Key, Vec<Case>>::new();
    for case in cases {
        groups.entry(case.key.clone()).or_default().push(case);
    }
    let are_many = |name: NameId, cases: &[Case]| {
        let kinds = known.gathered.judged.kinds.iter().filter(|((_, other), _)| *other == name);
        let total_ms = kinds.map(|(_, kind)| kind.total_ns / 1e6).sum::<f64>();
        cases.iter().map(|case| case.finding.count).sum::<u64>() >= MANY.0
            && cases.iter().map(|case| case.finding.total_ms).sum::<f64>() >= MANY.1 * total_ms
    };
    let (mut findings, mut rest) = (Vec::new(), BTreeMap::<NameId, Vec<Case>>::new());
    for ((name, ..), cases) in groups {
        if cases.iter().any(|case| case.stands_out) || are_many(name, &cases) {
            findings.extend(merge(cases.into_iter().map(|case| case.finding), "steps were slow in this way"));
        } else {
            rest.entry(name).or_default().extend(cases);
        }
    }
    for (_, cases) in rest.into_iter().filter(|(name, cases)| are_many(*name, cases)) {
        findings.extend(merge(cases.into_iter().map(|case| case.finding), "steps were a little slow, in various ways"));
    }
    findings
}

fn divide(slow: &Slow, diagnosis: Option<&Diagnosis>, known: &Known<'_>) -> Division {
    let (step, gathered) = (&slow.step, known.gathered);
    let has_ranks = known.ranks.standings.contains_key(&(step.name, step.process));
    Division::new(
        slow,
        &gathered.judged.kind_of(step).peers.typical(step),
        &gathered.engines[step.process],
        diagnosis,
        has_ranks,
    )
}

/// What the stacks say of each. The steps whose own name no code are taken together with those that were slow alike.
fn diagnose(slow: &[&Slow], known: &Known<'_>) -> Vec<Option<Rc<Diagnosis>>> {
    let subjects: Vec<_> = slow.iter().map(|one| subject(one, known)).collect();
    let mut diagnoses: Vec<_> = subjects.iter().map(|one| Diagnosis::new(&[one], known.samples).map(Rc::new)).collect();
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (index, one) in slow.iter().enumerate() {
        if diagnoses[index].as_deref().and_then(Diagnosis::culprit).is_none() {
            alike.entry(divide(one, None, known).likeness(one)).or_default().push(index);
        }
    }
    for indices in alike.into_values().filter(|indices| indices.len() > 1) {
        let together: Vec<_> = indices.iter().map(|&index| &subjects[index]).collect();
        if let Some(common) = Diagnosis::new(&together, known.samples).filter(|it| it.culprit().is_some()).map(Rc::new)
        {
            for index in indices {
                diagnoses[index] = Some(Rc::clone(&common));
            }
        }
    }
    diagnoses
}

/// A step with too few samples goes with those that are like it in all else, and about as slow.
fn name_like_the_rest(cases: &mut [Case]) {
    let mut named = BTreeMap::<Key, (Arc<str>, f64)>::new();
    for Case { key: (name, cause, span, function), finding, .. } in cases.iter() {
        if let Some(function) = function {
            let mildest = named.entry((*name, *cause, *span, None)).or_insert((Arc::clone(function), f64::MAX));
            if finding.ms < mildest.1 {
                *mildest = (Arc::clone(function), finding.ms);
            }
        }
    }
    for case in cases {
        if let Some((function, _)) =
            named.get(&case.key).filter(|(_, ms)| (ms / 2.0..2.0 * ms).contains(&case.finding.ms))
        {
            case.key.3 = Some(Arc::clone(function));
        }
    }
}

/// What the step spent its excess on.
fn activity(slow: &Slow, division: &Division, diagnosis: Option<&Diagnosis>, straggler: Option<String>) -> String {
    let wait = diagnosis.and_then(Diagnosis::wait).filter(|&wait| wait != ThreadState::Blocked);
    let words = match (division.cause.0, wait) {
        (Cause::Compiling, _) => {
            return format!("compiling with {}", diagnosis.and_then(|it| it.compiler).unwrap_or_default());
        }
        (Cause::Prefill, _) => {
            let (tokens, decodes) =
                (slow.step.amount.prefill_tokens, count_of(slow.step.batch.decoding.into(), "decode"));
            return format!("on a prefill of {tokens} tokens, which stalled {decodes}");
        }
        (Cause::Rank, _) => {
            return format!("waiting for another rank{}", straggler.map_or(String::new(), |it| format!(", {it}")));
        }
        (Cause::OffCpu, Some(ThreadState::Descheduled)) => "off the CPU, descheduled",
        (Cause::OffCpu, Some(wait)) => return format!("off the CPU, {}", wait.words()),
        (Cause::OffCpu, None) => match (division.has_blocked, division.was_descheduled) {
            _ if division.has_major_faults => "off the CPU, with page faults that went to the disk",
            (false, true) => "off the CPU, descheduled",
            (true, false) => "off the CPU, blocked on a lock, a sleep, I/O or another thread",
            _ => "off the CPU",
        },
        (Cause::GarbageCollection, _) => "in a Python garbage collection",
        (Cause::Throttled, _) => "off the CPU, throttled by its cgroup's limit",
        (Cause::Unknown, _) => "more",
        (cause, _) => cause.words(),
    };
    words.to_owned()
}

fn explain(
    slow: &Slow,
    division: &Division,
    straggler: Option<usize>,
    diagnosis: Option<&Diagnosis>,
    known @ Known { labels, .. }: &Known<'_>,
) -> Case {
    let (step, excess, (cause, ns)) = (&slow.step, slow.excess_ns(), division.cause);
    let wait = diagnosis.and_then(Diagnosis::wait).filter(|&wait| wait != ThreadState::Blocked);
    let is_machine = cause == Cause::Throttled
        || (cause == Cause::OffCpu && !wait.map_or(division.has_blocked, ThreadState::is_blocked));
    // What a thread was running says nothing of why it lost its core, and a collection starts wherever it happens to be.
    let is_code_to_blame = !is_machine
        && !matches!(cause, Cause::GarbageCollection | Cause::Prefill)
        && (cause == Cause::Gil) == (wait == Some(ThreadState::Gil));
    let blamed = diagnosis.filter(|_| is_code_to_blame);
    let span = division.span.map(|(name, _)| name).filter(|&name| name != step.name);
    let place = match (blamed.and_then(Diagnosis::place), span) {
        _ if cause == Cause::GarbageCollection => String::new(),
        (Some(code), Some(span)) if cause != Cause::Gil => format!("{code}, inside {}", labels.span(span)),
        (Some(code), _) => code,
        (None, Some(span)) => format!(", in {}", labels.span(span)),
        (None, None) if division.span.is_some() && step.parts.len() > 1 => ", outside its spans".to_owned(),
        (None, None) => String::new(),
    };
    let text = format!(
        "At {}, step `{}` {}{} took {} instead of {}: it spent {} {}{place}.{}",
        labels.clock(step.time.start),
        labels.name(step.name),
        step.number,
        labels.of_process(step.process),
        millis(step.time.duration() as f64),
        millis(slow.expected.ns),
        millis(ns),
        activity(slow, division, diagnosis, straggler.map(|process| labels.process(process))),
        diagnosis.filter(|_| cause == Cause::OffCpu).and_then(Diagnosis::suspect).unwrap_or_default()
    );
    let pid = labels.pid(step.process);
    let picks = |it: &tickline_timeline::Process| it.run == step.run && (cause == Cause::Rank || it.pid == pid);
    let command = command(labels.timeline, picks, &format!("--steps {}", step.number));
    let mut finding =
        Finding::new(cause, excess, text, command).divided(&division.parts).at(step.process, step.time, labels);
    finding.set_span(span, step.name, labels);
    finding.step = Some(step.number);
    finding.is_incident = labels.timeline.incident().is_some_and(|(process, incident, time)| {
        incident.kind == IncidentKind::Slow && process == step.process && lies_in(time, step.time)
    });
    finding.count += slow.others.0;
    finding.total_ms += slow.others.1 / 1e6;
    if let Some(diagnosis) = diagnosis {
        diagnosis.add_to(&mut finding, is_code_to_blame);
    }
    if !step.has_inside && !slow.is_for_prefill && !known.gathered.judged.has_kept_steps {
        finding.evidence.push("Sampling left its spans out; TICKLINE_SLOW=auto would keep them.".to_owned());
    }

    let exceeds =
        |(share, deviations): (f64, f64)| excess >= (share * slow.expected.ns).max(deviations * slow.expected.noise_ns);
    let stands_out = match cause {
        _ if finding.is_incident => true,
        _ if is_machine => excess >= MIN_DESCHEDULED_NS && exceeds(LARGE),
        Cause::Unknown | Cause::Rank => excess >= MIN_EXCESS_NS && exceeds(LARGE),
        _ => excess >= MIN_EXCESS_NS && (exceeds(LARGE) || exceeds(CLEAR)),
    };
    // It is chance which span has to wait for the GIL, or for a core.
    let span = span.filter(|_| !matches!(cause, Cause::Gil | Cause::GarbageCollection | Cause::Throttled));
    let function = blamed.and_then(Diagnosis::culprit).map(|frame| Arc::clone(&frame.function));
    Case { key: (step.name, cause, span, function), finding, stands_out }
}
