//! Runs Tickline beside the floor and its peers, each case in a process of its own, and prints a table.
//!
//! An argument keeps the rows whose case contains it. With `--no-peers`, only Tickline runs.

mod programs;
mod tracy;

use tickline_benches::Measured;

const ALL_PEERS: &[&str] = &["tracy-client", "puffin", "fastrace", "tracing-chrome"];
const SWITCHABLE_PEERS: &[&str] = &["puffin", "fastrace", "tracing-chrome"];
const ASYNC_PEERS: &[&str] = &["fastrace", "tracing-chrome"];

/// What a case is compared with.
#[derive(Clone, Copy)]
enum Beside {
    Floor,
    EmptyLoop,
    Other(&'static str),
    Nothing,
}

struct Row {
    case: &'static str,
    title: &'static str,
    beside: Beside,
    /// A ratio, or nanoseconds beside the empty loop.
    target: Option<f64>,
    settings: &'static [(&'static str, &'static str)],
    peers: &'static [&'static str],
}

const fn row(case: &'static str, title: &'static str, target: Option<f64>) -> Row {
    Row { case, title, beside: Beside::Floor, target, settings: &[], peers: &[] }
}

const OFF: Row =
    Row { beside: Beside::EmptyLoop, settings: &[("TICKLINE", "0")], ..row("off", "Span, off", Some(0.5)) };

const ROWS: &[Row] = &[
    Row { peers: ALL_PEERS, ..row("on", "Span, on", Some(1.10)) },
    row("then", "Phase, with `then!`", Some(0.60)),
    Row { peers: ALL_PEERS, ..row("fields", "Span with three fields", Some(1.35)) },
    Row { peers: SWITCHABLE_PEERS, ..OFF },
    Row { case: "on_then_off", title: "Span, off after on", ..OFF },
    Row {
        settings: &[("TICKLINE_EVERY_STEPS", "16")],
        ..row("thinned", "Span in a step that is sampled out", Some(0.10))
    },
    Row { peers: ALL_PEERS, ..row("flat_out", "Whole-process CPU, flat out", Some(1.5)) },
    Row { beside: Beside::Other("one thread"), ..row("two_threads", "Two threads at once", Some(1.10)) },
    Row { peers: ASYNC_PEERS, ..row("async", "`async fn`, one poll", Some(2.0)) },
    row("in_span", "`in_span`, one poll", Some(2.0)),
    row("step", "Step", None),
    row("event", "Event", None),
    row("counter", "Counter", None),
    row("named", "Span named at run time", None),
    row("deep", "Spans nested 200 deep", None),
    row("many_sites", "Spans from 10,000 call sites", None),
    row("long_text", "Span with 1,000 bytes of text", None),
    Row { beside: Beside::Other("a cold floor"), ..row("cold", "Span after the cache was emptied", None) },
    Row { settings: &[("TICKLINE_CPU_COUNTER", "0")], ..row("on", "Span, on the monotonic clock", None) },
    Row { beside: Beside::Nothing, ..row("tail", "Slowest spans", None) },
];

/// The command's arguments, and the spans that it should get through in a second of CPU.
const READERS: &[(&str, f64)] = &[("export", 5e6)];

fn main() {
    let (flags, filters): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    let is_wanted = |case: &str| filters.is_empty() || filters.iter().any(|filter| case.contains(filter));
    programs::build();
    println!("| Case | Who | Measured | Target | Recorded of emitted |\n|---|---|---|---|---|");
    for row in ROWS.iter().filter(|row| is_wanted(row.case)) {
        let (measured, folder) = programs::tickline(row.case, row.settings);
        print_row(row, "Tickline", &measured, row.target);
        for peer in row.peers.iter().filter(|_| flags.is_empty()) {
            print_row(row, peer, &programs::peer(peer, row.case), None);
        }
        if row.case == "flat_out" {
            let bytes = programs::timeline(folder.path()).bytes() as f64 / measured.recorded.unwrap_or(0) as f64;
            println!("| Recording size | Tickline | {bytes:.2} bytes a span | {} | |", verdict("≤ 5", bytes <= 5.0));
        }
    }
    for &(command, target) in READERS.iter().filter(|(command, _)| is_wanted(command)) {
        for (case, spans) in [("flat_out", "bare spans"), ("mixed", "steps, fields and futures")] {
            let (measured, folder) = programs::tickline(case, &[]);
            let cost = programs::cli(&[command], folder.path());
            let recorded = measured.recorded.unwrap_or(0) as f64;
            let (rate, wall_rate) = (recorded / cost.cpu_seconds, recorded / cost.wall_seconds);
            let target =
                verdict(&format!("≥ {}M in ≤ 128 MiB", target / 1e6), rate >= target && cost.peak_mib <= 128.0);
            let figures = format!(
                "{:.1}M spans a CPU second ({:.1}M a second) in {:.0} MiB",
                rate / 1e6,
                wall_rate / 1e6,
                cost.peak_mib
            );
            println!("| `{command}`, {spans} | Tickline | {figures} | {target} | {} |", counts(&measured));
        }
    }
}

fn print_row(row: &Row, who: &str, measured: &Measured, target: Option<f64>) {
    let Measured { ns, reference_ns, ratio, .. } = *measured;
    let beside = |name: &str| (format!("{ratio:.2} × {name} ({ns:.1} ns to {reference_ns:.1})"), ratio);
    let (figure, value) = match row.beside {
        Beside::Floor => beside("floor"),
        Beside::Other(name) => beside(name),
        Beside::EmptyLoop => (format!("{ns:+.2} ns"), ns),
        Beside::Nothing => (measured.note.clone(), 0.0),
    };
    let target = target.map(|target| verdict(&format!("≤ {target:.2}"), value <= target)).unwrap_or_default();
    println!("| {} | {who} | {figure} | {target} | {} |", row.title, counts(measured));
}

fn verdict(target: &str, is_met: bool) -> String {
    format!("{target}: {}", if is_met { "met" } else { "**missed**" })
}

fn counts(measured: &Measured) -> String {
    match measured.recorded {
        Some(recorded) if recorded == measured.emitted => format!("all {recorded}"),
        recorded => format!("{} of {}", recorded.unwrap_or(0), measured.emitted),
    }
}
