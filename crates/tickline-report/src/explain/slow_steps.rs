//! Divides the excess of a step that stands out among spans and causes.

use std::collections::BTreeMap;
use std::rc::Rc;

use tickline_format::ThreadState;
use tickline_timeline::Interval;

use super::finding::{Cause, Finding, command, merge, millis};
use super::measures::overlap;
use super::peers::{Peers, Slow};
use super::stacks::{Diagnosis, Gathered};
use super::stalls::Stalls;
use crate::labels::Labels;
use crate::names::NameId;
use crate::ranks::Ranks;
use crate::steps::Step;
use crate::usage::ThreadUsage;

/// Losing the core for less is a time slice or two, which happens on any shared machine.
const MIN_DESCHEDULED_NS: f64 = 5e6;

/// What is known of the whole run.
pub(super) struct Known<'a> {
    pub(super) peers: &'a Peers,
    pub(super) stalls: &'a Stalls,
    pub(super) ranks: &'a Ranks,
    pub(super) labels: &'a Labels<'a>,
    pub(super) samples: &'a Gathered,
}

/// `told` are the stalls that a request's finding has put down to a prefill.
pub(super) fn findings(slow: &[Slow<'_>], told: &[Interval], known: &Known<'_>) -> Vec<Finding> {
    let is_told = |slow: &&Slow<'_>| {
        slow.step.is_prefill && told.iter().any(|&stall| 2 * overlap(stall, slow.step.time) > slow.step.time.duration())
    };
    let straggler = |step: &Step| {
        let straggle = known
            .ranks
            .worst
            .iter()
            .find(|it| (it.name, it.number) == (step.name, step.number) && it.process != step.process);
        straggle.map(|straggle| straggle.process)
    };
    let is_slow_itself = |process, like: &Step| {
        slow.iter().any(|it| (it.step.process, it.step.name, it.step.number) == (process, like.name, like.number))
    };
    let slow_steps: Vec<_> = slow.iter().filter(|slow| !is_told(slow)).collect();
    let case = |(one, diagnosis): (&&Slow<'_>, Option<Rc<Diagnosis>>)| {
        let straggler = straggler(one.step);
        let finding = explain(one, straggler, diagnosis.as_deref(), known)?;
        let function = diagnosis.as_deref().and_then(Diagnosis::culprit).map(|frame| frame.function.clone());
        // The rank that was waited for has a finding of its own, with the real cause.
        let is_echo =
            finding.cause == Cause::Rank && straggler.is_some_and(|process| is_slow_itself(process, one.step));
        // It is chance which span has to wait for the GIL.
        let span =
            culprit(one).map(|(name, _)| name).filter(|&name| name != one.step.name && finding.cause != Cause::Gil);
        (!is_echo).then_some(((one.step.name, finding.cause, span, function), finding))
    };
    merge(slow_steps.iter().zip(diagnose(&slow_steps, known)).filter_map(case), "steps")
}

/// What the stacks say of each. The steps whose own name no code are taken together with those that were slow alike.
fn diagnose(slow: &[&Slow<'_>], known: &Known<'_>) -> Vec<Option<Rc<Diagnosis>>> {
    let mut diagnoses: Vec<_> = slow.iter().map(|one| Diagnosis::new(&[one], known.samples).map(Rc::new)).collect();
    let mut alike = BTreeMap::<_, Vec<usize>>::new();
    for (index, one) in slow.iter().enumerate() {
        if diagnoses[index].as_deref().and_then(Diagnosis::culprit).is_none() {
            let cause = divide(one, None, known).into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(cause, _)| cause);
            let is_blocked = one.excess_of(|step| step.usage.voluntary_switches).is_some_and(|more| more > 0.0);
            let span = culprit(one).map(|(name, _)| name);
            alike.entry((one.step.process, one.step.name, cause, is_blocked, span)).or_default().push(index);
        }
    }
    for indices in alike.into_values().filter(|indices| indices.len() > 1) {
        let steps: Vec<_> = indices.iter().map(|&index| slow[index]).collect();
        if let Some(common) = Diagnosis::new(&steps, known.samples).filter(|it| it.culprit().is_some()).map(Rc::new) {
            for index in indices {
                diagnoses[index] = Some(Rc::clone(&common));
            }
        }
    }
    diagnoses
}

/// The span with the most excess, and that excess. The step's own time includes its waits for workers, so it gives way.
fn culprit(slow: &Slow<'_>) -> Option<(NameId, f64)> {
    let excess =
        |&(name, _): &(NameId, u64)| Some((name, slow.excess_of(|step| step.has_inside.then(|| step.part(name)))?));
    let weight = |&(name, ns): &(NameId, f64)| if name == slow.step.name { 0.8 * ns } else { ns };
    slow.step
        .parts
        .iter()
        .filter_map(excess)
        .max_by(|a, b| weight(a).total_cmp(&weight(b)))
        .filter(|&(_, ns)| ns > 0.25 * slow.excess_ns())
}

/// Causes that have spans of their own come first, as the thread's CPU time cannot tell them from the rest.
fn divide(
    slow: &Slow<'_>,
    diagnosis: Option<&Diagnosis>,
    Known { peers, stalls, ranks, labels, .. }: &Known<'_>,
) -> Vec<(Cause, f64)> {
    let mut left = slow.excess_ns();
    let mut take = |cause, ns: Option<f64>| {
        let ns = ns.unwrap_or(0.0).clamp(0.0, left);
        left -= ns;
        (cause, ns)
    };
    if slow.is_for_prefill {
        return vec![take(Cause::Prefill, Some(f64::MAX))];
    }
    if diagnosis.is_some_and(|diagnosis| diagnosis.compiler.is_some()) {
        return vec![take(Cause::Compiling, Some(f64::MAX))];
    }
    let inside = |figure: fn(&Step) -> u64| slow.excess_of(|step| step.has_inside.then(|| figure(step)));
    let collecting = take(
        Cause::GarbageCollection,
        slow.excess_of(|step| Some(stalls.collecting_ns(labels.pid(step.process), step.time))),
    );
    let device = take(Cause::Device, inside(|step| step.device_wait_ns));
    // A name alone does not show that there is another rank.
    let has_ranks = ranks.standings.contains_key(&(slow.step.name, slow.step.process));
    let rank = take(Cause::Rank, inside(|step| step.others_wait_ns).filter(|_| has_ranks));
    let off_cpu = slow.excess_of(|step| Some(step.time.duration().saturating_sub(step.usage.cpu_ns?)));
    let is_throttled = off_cpu.is_some_and(|ns| peers.throttled_ns(slow.step) >= ns / 2.0);
    let off_cpu_cause = match diagnosis.and_then(Diagnosis::wait) {
        Some(ThreadState::Gil) => Cause::Gil,
        wait if is_throttled && wait.is_none_or(|wait| !wait.is_blocked()) => Cause::Throttled,
        _ => Cause::OffCpu,
    };
    let off_cpu = take(off_cpu_cause, off_cpu.map(|ns| ns - device.1 - rank.1));
    let computing = take(Cause::Computing, slow.excess_of(|step| step.usage.cpu_ns).map(|ns| ns - collecting.1));
    vec![collecting, device, rank, off_cpu, computing]
}

fn explain(
    slow: &Slow<'_>,
    straggler: Option<usize>,
    diagnosis: Option<&Diagnosis>,
    known @ Known { labels, .. }: &Known<'_>,
) -> Option<Finding> {
    let (step, excess, parts) = (slow.step, slow.excess_ns(), divide(slow, diagnosis, known));
    let largest = parts.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1));
    let (cause, ns) = largest.filter(|&(_, ns)| ns > excess / 3.0).unwrap_or((Cause::Unknown, excess));
    let has_more =
        |count: fn(ThreadUsage) -> Option<u64>| slow.excess_of(|step| count(step.usage)).is_some_and(|more| more > 0.0);
    let is_descheduled = cause == Cause::OffCpu && has_more(|usage| usage.involuntary_switches);
    let is_blocked = cause == Cause::OffCpu && has_more(|usage| usage.voluntary_switches);
    if cause == Cause::OffCpu && !is_blocked && excess < MIN_DESCHEDULED_NS {
        return None;
    }
    let wait = diagnosis.and_then(Diagnosis::wait).filter(|&wait| wait != ThreadState::Blocked);
    let what = match cause {
        Cause::Compiling => format!("compiling with {}", diagnosis.and_then(|it| it.compiler).unwrap_or_default()),
        Cause::Gil => cause.words().to_owned(),
        Cause::OffCpu if wait == Some(ThreadState::Descheduled) => "off the CPU, descheduled".to_owned(),
        Cause::OffCpu if wait.is_some() => format!("off the CPU, {}", wait.unwrap_or_default().words()),
        Cause::Computing => "computing".to_owned(),
        Cause::Device => "waiting for the device".to_owned(),
        Cause::GarbageCollection => "in a Python garbage collection".to_owned(),
        Cause::Throttled => "off the CPU, throttled by its cgroup's limit".to_owned(),
        Cause::OffCpu if has_more(|usage| usage.major_faults) => {
            "off the CPU, with page faults that went to the disk".to_owned()
        }
        Cause::OffCpu if is_descheduled && !is_blocked => "off the CPU, descheduled".to_owned(),
        Cause::OffCpu if is_blocked && !is_descheduled => {
            "off the CPU, blocked on a lock, a sleep, I/O or another thread".to_owned()
        }
        Cause::OffCpu => "off the CPU".to_owned(),
        Cause::Prefill => format!(
            "on a prefill of {} tokens, which stalled {} decodes",
            step.batch.prefill_tokens, step.batch.decoding
        ),
        Cause::Rank => format!(
            "waiting for another rank{}",
            straggler.map_or(String::new(), |it| format!(", {}", labels.process(it)))
        ),
        _ => "more".to_owned(),
    };
    let culprit = culprit(slow);
    let span = culprit.filter(|&(name, _)| name != step.name).map(|(name, _)| labels.name(name));
    // What a thread was running says nothing of why it lost its core, and a collection starts wherever it happens to be.
    let is_code_to_blame = !matches!(cause, Cause::Throttled | Cause::GarbageCollection | Cause::Prefill)
        && (cause == Cause::Gil) == (wait == Some(ThreadState::Gil))
        && (cause != Cause::OffCpu || wait.map_or(is_blocked, ThreadState::is_blocked));
    let code = diagnosis.filter(|_| is_code_to_blame).and_then(Diagnosis::place);
    let place = match (&span, culprit) {
        _ if cause == Cause::GarbageCollection => String::new(),
        (Some(span), _) if code.is_some() && cause != Cause::Gil => {
            format!("{}, inside `{span}`", code.unwrap_or_default())
        }
        _ if code.is_some() => code.unwrap_or_default(),
        (Some(span), _) => format!(", in `{span}`"),
        (None, Some(_)) if step.parts.len() > 1 => ", outside its spans".to_owned(),
        _ => String::new(),
    };
    let (name, process) = (labels.name(step.name), labels.process(step.process));
    let of = if labels.timeline.process_count() > 1 { format!(" of {process}") } else { String::new() };
    let (took, typical) = (millis(step.time.duration() as f64), millis(slow.typical_ns));
    let text = format!(
        "Step `{name}` {}{of} took {took} instead of {typical}: it spent {} {what}{place}.{}",
        step.number,
        millis(ns),
        diagnosis.filter(|_| cause == Cause::OffCpu).and_then(Diagnosis::suspect).unwrap_or_default()
    );

    let size =
        if step.batch.size > 0 { format!(" with a batch of about {} or more", step.batch.size) } else { String::new() };
    let lacking = if slow.is_for_prefill { " and no prompt" } else { "" };
    let mut evidence = vec![format!("Typical is the median of {} `{name}` steps{size}{lacking}.", slow.peers.len())];
    evidence.extend(culprit.zip(span.as_ref()).map(|((name, more), span)| {
        let own = step.part(name) as f64;
        format!("`{span}` took {} itself instead of {}.", millis(own), millis(own - more))
    }));
    let ThreadUsage { cpu_ns, voluntary_switches, involuntary_switches, minor_faults, major_faults } = step.usage;
    evidence.push(match [cpu_ns, voluntary_switches, involuntary_switches, minor_faults, major_faults] {
        [Some(cpu), Some(voluntary), Some(involuntary), Some(minor), Some(major)] => format!(
            "Its thread had {} of CPU, {voluntary} voluntary and {involuntary} involuntary switches, and {minor} minor and {major} major faults.",
            millis(cpu.min(step.time.duration()) as f64)
        ),
        [Some(cpu), ..] => format!("Its thread had {} of CPU.", millis(cpu.min(step.time.duration()) as f64)),
        _ => "Its thread's CPU time was not measured.".to_owned(),
    });
    if !step.has_inside {
        evidence.push("Sampling left its spans out; TICKLINE_SLOW=auto would keep them.".to_owned());
    }
    let pid = labels.pid(step.process);
    let command = command(
        labels.timeline,
        |it| it.run == step.run && (cause == Cause::Rank || it.pid == pid),
        &format!("--steps {}", step.number),
    );
    let finding = Finding::new(cause, excess, text, command).divided(&parts);
    let time = Some(labels.time(step.time.start));
    let mut finding = Finding { span, process: Some(process), step: Some(step.number), time, evidence, ..finding };
    if let Some(diagnosis) = diagnosis {
        diagnosis.add_to(&mut finding);
    }
    Some(finding)
}
