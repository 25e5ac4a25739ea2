//! What costs time in most steps, and so stands out in none.

use super::finding::{Cause, Finding, command, millis};
use super::judged::Judged;
use super::measures::median;
use crate::formatting::ms;
use crate::labels::Labels;
use crate::ranks::Ranks;
use crate::spans::Row;
use crate::steps::Step;

/// A span only looks slow if it is mostly a wait, and that is this share of the longest span or step.
const MIN_WAIT_SHARE: f64 = 0.1;
/// A rank is slow if it is the straggler in this share of at least so many steps, and by this share of the others' work.
const MIN_STRAGGLED: f64 = 0.8;
const MIN_STEPS: u64 = 10;
const MIN_LEAD_SHARE: f64 = 0.2;
const MIN_LEAD_NS: f64 = 500e3;

/// Spans that take their time beside the device's earlier work. Those around them have that time too, but not as their own.
pub(super) fn device_waits(spans: &[Row], judged: &Judged, labels: &Labels<'_>) -> Vec<Finding> {
    let longest = spans.iter().map(|row| row.total_ms).fold(0.0, f64::max);
    let finding = |row: &Row| {
        let (wait, work) =
            row.device_wait_ms.zip(row.waits_for.as_ref()).filter(|_| !row.is_step && !row.in_slow_steps)?;
        let is_mostly_waiting =
            2.0 * (wait - (row.total_ms - row.self_ms)) > row.total_ms && wait > MIN_WAIT_SHARE * longest;
        let (each, whole) =
            is_mostly_waiting.then(|| (wait * 1e6 / row.count as f64, row.total_ms * 1e6 / row.count as f64))?;
        let (name, percent) = (&row.name, 100.0 * wait / row.total_ms);
        let text = format!(
            "Most of `{name}` is waiting for `{work}` on the device: {} of its {}, or {percent:.0}%.",
            millis(each),
            millis(whole)
        );
        let example = judged.sample().find(|step| step.device_wait_ns > 0);
        let cut = example.map_or("--to 1s".to_owned(), |step| format!("--steps {}", step.number));
        let command =
            command(labels.timeline, |it| example.is_none_or(|step| it.pid == labels.pid(step.process)), &cut);
        let evidence = vec![format!(
            "These are the means of {} calls. The other {} came after the work that its thread had enqueued was done.",
            row.count,
            millis(whole - each)
        )];
        Some(Finding {
            span: Some(name.clone()),
            count: row.count,
            total_ms: wait,
            evidence,
            ..Finding::new(Cause::Device, each, text, command)
        })
    };
    spans.iter().filter_map(finding).collect()
}

pub(super) fn slow_ranks(ranks: &mut Ranks, judged: &Judged, labels: &Labels<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (&(name, process), standing) in &mut ranks.standings {
        let [lead, others, wait] = [&mut standing.leads, &mut standing.others_ns, &mut standing.others_wait_ns]
            .map(|values| values.figures().map_or(0.0, |figures| figures.percentiles[0]));
        let (count, steps) = (standing.leads.count(), standing.steps);
        if steps < MIN_STEPS
            || (count as f64) < MIN_STRAGGLED * steps as f64
            || lead < MIN_LEAD_NS.max(MIN_LEAD_SHARE * others)
        {
            continue;
        }
        let (own, rest): (Vec<&Step>, Vec<&Step>) =
            judged.sample().filter(|step| step.name == name).partition(|step| step.process == process);
        let typical = |steps: &[&Step], part| median(steps.iter().map(|step| step.part(part) as f64)).unwrap_or(0.0);
        let parts = own.iter().take(1).flat_map(|step| &step.parts).filter(|&&(part, _)| part != name);
        let culprit = parts
            .map(|&(part, _)| (part, typical(&own, part) - typical(&rest, part)))
            .max_by(|a, b| a.1.total_cmp(&b.1));
        let culprit = culprit.filter(|&(_, more)| 2.0 * more > lead).map(|(part, more)| (labels.name(part), more));

        let (rank, step) = (labels.process(process), labels.name(name));
        let text = format!(
            "{rank} is a slow rank: it is the straggler in {count} of {steps} `{step}` steps, with {} more work of its own than the others' {}.",
            millis(lead),
            millis(others)
        );
        let mut evidence = Vec::from_iter(
            culprit.as_ref().map(|(span, more)| format!("Its `{span}` takes {} more than theirs.", millis(*more))),
        );
        if wait > 0.0 {
            evidence.push(format!("The others spend {} of a step waiting for other ranks.", millis(wait)));
        }
        let run = own.first().map(|step| step.run);
        let command = command(
            labels.timeline,
            |it| run.is_none_or(|run| it.run == run),
            &format!("--steps {}", standing.last_number),
        );
        let (span, total_ms) = (culprit.map(|(span, _)| span), ms(standing.leads.sum() as f64));
        findings.push(Finding {
            span,
            process: Some(rank),
            count,
            total_ms,
            evidence,
            ..Finding::new(Cause::Rank, lead, text, command)
        });
    }
    findings
}
