//! Each command that reads, on tiny, usual and large inputs of unusual shapes.

use tempfile::TempDir;

use crate::programs::{self, Cost};

const SHAPES: [(&str, &str); 7] = [
    ("sites", "10,000 call sites"),
    ("names", "1,000 names made at run time"),
    ("deep", "Nested 256 deep"),
    ("text", "220 bytes of text on each"),
    ("threads", "200 threads"),
    ("batches", "Batches of 256 requests"),
    ("open", "Spans open for the whole run"),
];

/// The recording's folder follows the arguments, and stands in for `IN`. `OUT` is an empty folder.
const COMMANDS: [(&str, &[&str]); 8] = [
    ("chrome", &["export", "-o", "OUT"]),
    ("perfetto", &["export", "--format", "perfetto", "-o", "OUT"]),
    ("parquet", &["export", "--format", "parquet", "-o", "OUT"]),
    ("report", &["report"]),
    ("--by", &["report", "--by", "size"]),
    ("--html", &["report", "--html", "OUT/report.html"]),
    ("diff", &["diff", "IN"]),
    ("parse", &["parse", "--output-path", "OUT", "--input-path"]),
];

const EVENTS: [u64; 3] = [256, 400_000, 4_000_000];

pub fn print() {
    println!("\nMillions of events a CPU second.\n");
    let names = COMMANDS.map(|(name, _)| name).join("` | `");
    println!("| Shape | `{names}` | A plain write |\n|---|---|{}", "---|".repeat(COMMANDS.len()));
    let (mut most_mib, mut most_growth, mut most_ms) = (0_f64, 0_f64, 0_f64);
    for (shape, title) in SHAPES {
        let inputs = EVENTS.map(|events| record(shape, events));
        let events = programs::recorded(inputs[2].path());
        assert!(events >= EVENTS[2], "{shape} lost events");
        let mut trace_bytes = 0;
        let cell = |(name, arguments): (_, &[&str])| {
            let [(tiny, _), (usual, _), (large, bytes)] = inputs.each_ref().map(|input| cost(arguments, input));
            if name == "chrome" {
                trace_bytes = bytes;
            }
            let read = events * if arguments.contains(&"IN") { 2 } else { 1 };
            most_mib = most_mib.max(large.peak_mib);
            most_growth = most_growth.max(large.cpu_seconds / usual.cpu_seconds);
            most_ms = most_ms.max(tiny.wall_seconds * 1e3);
            format!("{:.1}", read as f64 / large.cpu_seconds / 1e6)
        };
        let cells = COMMANDS.map(cell).join(" | ");
        let plain_seconds = programs::plain_write_seconds(inputs[2].path(), trace_bytes);
        println!("| {title} | {cells} | {:.1} |", events as f64 / plain_seconds / 1e6);
    }
    println!(
        "\nAt most {most_mib:.0} MiB, {most_growth:.0} times the CPU time for a tenth, and {most_ms:.0} ms for a tiny input."
    );
}

fn record(shape: &str, events: u64) -> TempDir {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut command = programs::program(".", "shaped");
    command.args([shape, &events.to_string()]).env("TICKLINE_DIR", folder.path());
    command.envs([("TICKLINE", "1"), ("TICKLINE_JSON", "0"), ("TICKLINE_MAX_DISK", "64GiB")]);
    assert!(command.status().expect("it starts").success());
    folder
}

/// Also returns the bytes that the command wrote.
fn cost(arguments: &[&str], input: &TempDir) -> (Cost, u64) {
    let out = tempfile::tempdir().expect("a temporary folder");
    let fill = |&word: &&str| match word.strip_prefix("OUT") {
        Some(rest) => format!("{}{rest}", out.path().display()),
        None if word == "IN" => input.path().display().to_string(),
        None => word.to_owned(),
    };
    let arguments: Vec<_> = arguments.iter().map(fill).collect();
    let cost = programs::cli(&Vec::from_iter(arguments.iter().map(String::as_str)), input.path());
    (cost, programs::bytes_in(out.path()))
}
