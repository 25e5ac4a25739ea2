//! The tables about devices, hosts, links and ranks. Each appears only if it has rows.

use std::fmt::{self, Formatter};

use tickline_timeline::printable;

use crate::formatting::{MAX_ROWS, name, number, table};
use crate::hops::{SEGMENTS, Shares};
use crate::report::Report;

fn figure(value: Option<f64>) -> String {
    value.map_or("-".to_owned(), number)
}

fn section(
    out: &mut Formatter<'_>,
    headings: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
    legend: &str,
) -> fmt::Result {
    let mut rows = rows.take(MAX_ROWS).peekable();
    if rows.peek().is_some() { writeln!(out, "\n{}\n{legend}", table(headings, rows)) } else { Ok(()) }
}

pub(super) fn write(out: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let devices = report.devices.iter().map(|row| {
        let drift = row
            .drift_ppm
            .zip(row.drift_error_ppm)
            .map_or("-".to_owned(), |(drift, doubt)| format!("{drift:+.1} ± {doubt:.1}"));
        let offset = row.offset_ns.map_or("-".to_owned(), |ns| format!("{:+.3}", ns as f64 / 1e6));
        let faults = row.flagged.iter().map(|(&flag, &count)| (flag, count)).chain([("unfinished", row.unfinished)]);
        let faults: Vec<_> =
            faults.filter(|&(_, count)| count > 0).map(|(flag, count)| format!("{flag}: {count}")).collect();
        let title = name(&format!("{} in {}", row.device, row.process));
        vec![
            title,
            row.spans.to_string(),
            figure(row.median_error_us),
            figure(row.error_us),
            offset,
            drift,
            faults.join(", "),
        ]
    });
    let headings = ["Devices", "spans", "error, µs", "at most", "offset, ms", "drift, ppm", ""];
    section(out, &headings, devices, "The error bounds each end of a span on the host's timeline.")?;

    let steps = report.device_steps.iter().map(|row| {
        let times = [row.each.busy_ms, row.each.idle_ms, row.each.longest_gap_ms, row.each.launch_delay_ms].map(number);
        [name(&format!("{} in {}", row.step, row.process)), row.count.to_string()].into_iter().chain(times).collect()
    });
    let headings = ["Device time a step, ms", "count", "busy", "idle", "longest gap", "launch delay"];
    section(
        out,
        &headings,
        steps,
        "Idle is the time before and between a step's pieces of work in which the device had none.",
    )?;

    if !report.clocks.is_empty() {
        writeln!(out, "\nClocks")?;
    }
    report.clocks.iter().take(MAX_ROWS).try_for_each(|clock| writeln!(out, "  {}", printable(&clock.text)))?;

    let links = report.links.iter().map(|row| {
        let mean = &row.mean;
        let times = [
            mean.to_host_ms,
            mean.serialize_ms,
            Some(mean.wire_ms),
            mean.deserialize_ms,
            mean.to_device_ms,
            mean.recv_proc_ms,
        ];
        let rest = [
            mean.push_e2e_ms,
            Some(mean.total_comm_ms),
            mean.compute_ms,
            mean.compute_percent,
            mean.megabytes_a_second,
            mean.serialize_ratio,
        ];
        let wire = match (mean.push_e2e_ms, row.one_way_error_ms) {
            (None, None) => format!("wire is {}, by clocks that nothing aligns", mean.wire_time),
            _ => format!("wire is {}", mean.wire_time),
        };
        let title = format!("{} → {}", name(&row.from), name(&row.to));
        [title, mean.transfers.to_string()]
            .into_iter()
            .chain(times.into_iter().chain(rest).map(figure))
            .chain([wire])
            .collect()
    });
    let headings = [
        "Links, ms",
        "count",
        "to host",
        "serialise",
        "wire",
        "deserialise",
        "to device",
        "receiver",
        "push",
        "comm",
        "compute",
        "compute %",
        "MB/s",
        "ratio",
        "",
    ];
    section(
        out,
        &headings,
        links,
        "Raw means for a transfer. Comm is to host, serialise and wire; ratio is wire bytes over raw bytes.",
    )?;

    let exposed = report.exposed.iter().flat_map(|row| {
        let line = |title, total, shares: Shares| {
            [title, total].into_iter().chain(shares.0.map(|ns| number(ns / 1e6))).collect()
        };
        let title = name(&format!("{} in {}", row.step, row.process));
        [line(title, number(row.step_ms), row.mean.exposed), line("  raw".to_owned(), String::new(), row.mean.raw)]
    });
    let headings: Vec<_> = ["Exposed a step, ms", "step"].into_iter().chain(SEGMENTS.map(|(_, title)| title)).collect();
    section(out, &headings, exposed, "The exposed parts add up to the step. The raw ones overlap, and do not.")?;

    let stragglers = report.stragglers.iter().map(|row| {
        let title = name(&format!("{} in {}", row.step, row.process));
        vec![title, format!("{} of {}", row.straggled, row.steps), number(row.median_lead_ms), number(row.max_lead_ms)]
    });
    let legend = "A step's straggler has the most work of its own; its lead is over the median of the other ranks.";
    section(out, &["Stragglers", "steps", "lead, ms", "at most"], stragglers, legend)
}
