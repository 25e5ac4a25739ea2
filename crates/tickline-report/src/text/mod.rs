//! The report as tables for a terminal.

mod sections;

use std::fmt::{self, Display, Formatter};

use tickline_timeline::printable;

use crate::explain::Finding;
use crate::formatting::{MAX_ROWS, name, number, table};
use crate::report::Report;
use crate::serving::{Metric, SERVER_SIDE, Serving};
use crate::spans::Row;

const INEXACT: &str = "Percentiles of many values are within 0.1%; all other figures are exact.";

impl Display for Report {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut notes = self.notes.clone();
        if self.warmup_steps > 0 {
            notes.push(format!("All that began before {} steps had ended is left out as warm-up.", self.warmup_steps));
        }
        if let Some(cause) = &self.incident {
            writeln!(out, "Incident: {}\n", printable(cause))?;
        }
        write_findings(out, &self.findings)?;
        if let Some(serving) = &self.serving {
            write_serving(out, serving)?;
        }
        if let Some(reason) = self.serving_withheld {
            writeln!(out, "{reason}\n")?;
        }
        if self.spans.is_empty() {
            writeln!(out, "No spans.")?;
        } else {
            write_spans(out, &self.spans, &mut notes)?;
        }
        self.bubbles.iter().try_for_each(|row| writeln!(out, "\n{row}"))?;
        if !self.events.is_empty() {
            let rows = self.events.iter().take(MAX_ROWS).map(|event| vec![name(&event.name), event.count.to_string()]);
            writeln!(out, "\n{}", table(&["Events", "count"], rows))?;
        }
        sections::write(out, self)?;
        if self.spans.len().max(self.events.len()) > MAX_ROWS {
            notes.push(format!("A table shows its first {MAX_ROWS} rows; --json gives all."));
        }
        if self.spans.iter().any(|row| !row.exact) || self.serving.as_ref().is_some_and(|serving| !serving.exact) {
            notes.push(INEXACT.to_owned());
        }
        notes.extend(self.lost.iter().map(|lost| format!("{}.", lost.text)));
        if !notes.is_empty() {
            writeln!(out)?;
        }
        notes.iter().try_for_each(|note| writeln!(out, "{}", printable(note)))
    }
}

fn write_findings(out: &mut Formatter<'_>, findings: &[Finding]) -> fmt::Result {
    if findings.is_empty() {
        return writeln!(out, "Nothing stands out.\n");
    }
    for (place, finding) in (1..).zip(findings) {
        writeln!(out, "{place}. {}", printable(&finding.text))?;
        finding.evidence.iter().try_for_each(|line| writeln!(out, "   {}", printable(line)))?;
        finding.remainder().iter().try_for_each(|line| writeln!(out, "   {line}"))?;
        writeln!(out, "   To see it: {}\n", printable(&finding.command))?;
    }
    Ok(())
}

fn write_serving(out: &mut Formatter<'_>, serving: &Serving) -> fmt::Result {
    let counts = &serving.counts;
    let (input, output) = (counts.total_input_tokens, counts.total_output_tokens);
    writeln!(
        out,
        "Requests: {} completed in {} s, with {input} prompt and {output} output tokens",
        counts.completed,
        number(serving.duration)
    )?;
    let apart = [
        (counts.failed, "failed"),
        (counts.cancelled, "cancelled"),
        (counts.partly_seen, "seen only in part"),
        (counts.in_warmup, "in the warm-up"),
    ];
    let apart: Vec<_> =
        apart.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    if !apart.is_empty() {
        writeln!(out, "Left out of the figures: {}", apart.join(", "))?;
    }
    if counts.duplicate_ids > 0 {
        writeln!(out, "Left out of the latencies: {} that shared an id with another request", counts.duplicate_ids)?;
    }
    let [requests, output, total] =
        [serving.request_throughput, serving.output_throughput, serving.total_token_throughput].map(number);
    writeln!(
        out,
        "Throughput of the completed requests together: {requests} requests/s, {output} output tokens/s, {total} tokens/s with prompts"
    )?;
    if counts.partly_seen + counts.cancelled + counts.failed > 0 {
        writeln!(out, "Output of all requests, whole or not: {} tokens/s", number(serving.seen_output_throughput))?;
    }
    if let Some(goodput) = serving.request_goodput {
        writeln!(out, "Goodput: {} requests/s met every limit", number(goodput))?;
    }

    let measured = || Metric::ALL.into_iter().filter_map(|metric| Some((metric, serving.figures(metric)?)));
    let rows = measured().map(|(metric, figures)| {
        let values = [figures.mean].into_iter().chain(figures.percentiles).chain([figures.max]);
        let unit = if metric.is_time() { ", ms" } else { "" };
        [format!("{}{unit}", metric.title())].into_iter().chain(values.map(number)).collect()
    });
    writeln!(out, "\n{}\n\n{SERVER_SIDE}", table(&["", "mean", "P50", "P90", "P99", "P99.9", "max"], rows))?;
    measured().try_for_each(|(metric, _)| writeln!(out, "  {}: {}", metric.title(), metric.meaning()))?;
    if !serving.itl_and_tpot.is_empty() {
        writeln!(out)?;
    }
    serving.itl_and_tpot.iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    writeln!(out)
}

fn write_spans(out: &mut Formatter<'_>, spans: &[Row], notes: &mut Vec<String>) -> fmt::Result {
    let spans = &spans[..spans.len().min(MAX_ROWS)];
    let share = |row: &Row| row.share_of_steps.filter(|&share| share < 1.0);
    let remarks = |row: &Row| {
        let is_ambiguous = spans.iter().any(|other| other.name == row.name && other.domain != row.domain);
        let remarks = [
            row.in_slow_steps.then(|| "in slow steps only".to_owned()),
            row.is_step.then(|| "step".to_owned()),
            ((is_ambiguous || row.is_on_device) && !row.domain.is_empty()).then(|| name(&row.domain)),
            row.device_wait_ms.zip(row.waits_for.as_ref()).map(|(wait, work)| {
                format!("{:.0}% waiting for {} on the device", 100.0 * wait / row.total_ms, name(work))
            }),
            share(row)
                .map(|share| format!("{}in {:.1}% of steps", if row.is_step { "self " } else { "" }, 100.0 * share)),
            row.busy_ms.map(|busy| format!("busy {}", number(busy))),
            (row.unfinished > 0).then(|| format!("{} unfinished", row.unfinished)),
            (row.cancelled > 0).then(|| format!("{} cancelled", row.cancelled)),
        ];
        remarks.into_iter().flatten().collect::<Vec<_>>().join(", ")
    };
    let rows = spans.iter().map(|row| {
        let times = [
            Some(row.total_ms),
            Some(row.self_ms),
            row.mean_ms,
            row.p50_ms,
            row.p90_ms,
            row.p99_ms,
            row.p999_ms,
            row.max_ms,
        ];
        let times = times.map(|time| time.map_or("-".to_owned(), number));
        [name(&row.name), row.count.to_string()].into_iter().chain(times).chain([remarks(row)]).collect()
    });
    writeln!(
        out,
        "{}",
        table(&["Spans, ms", "count", "total", "self", "mean", "P50", "P90", "P99", "P99.9", "max", ""], rows)
    )?;
    if spans.iter().any(|row| share(row).is_some()) {
        notes.push("Sampling kept the inside of only some steps. Counts and totals cover the share given, and are not scaled up.".into());
    }
    if spans.iter().any(|row| row.unfinished + row.cancelled > 0) {
        notes.push("Unfinished and cancelled spans are in no figure.".into());
    }
    Ok(())
}
