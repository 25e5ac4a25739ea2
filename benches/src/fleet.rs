//! Exports the captures of many processes to each format.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::process::Stdio;

use tempfile::TempDir;

use crate::programs::{self, Cost};
use crate::verdict;

const PROCESSES: u64 = 64;
const SPANS: u64 = 100_000_000;

const FORMATS: [&str; 3] = ["chrome", "perfetto", "parquet"];
const SPANS_A_CORE: f64 = 5e6;
const MOST_MIB: f64 = 256.0;
/// For ten times the input.
const MOST_GROWTH: f64 = 11.0;

pub fn print() {
    for kind in ["bare", "server"] {
        let (tenth, whole) = (record(kind, SPANS / 10), record(kind, SPANS));
        for format in FORMATS {
            print_format(kind, format, tenth.path(), whole.path());
        }
        if kind == "server" {
            print_damage(tenth.path());
        }
    }
}

/// The processes start one by one, and then all record at once.
fn record(kind: &str, spans: u64) -> TempDir {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let start = |member: u64| {
        let mut command = programs::program(".", "fleet_member");
        command.args([kind, &member.to_string(), &spans.div_ceil(100 * PROCESSES).saturating_mul(100).to_string()]);
        command.envs([("TICKLINE", "1"), ("TICKLINE_JSON", "0"), ("TICKLINE_MAX_DISK", "64GiB")]);
        let mut member = command.env("TICKLINE_DIR", folder.path()).stdin(Stdio::piped()).spawn().expect("it starts");
        member.stdout.as_mut().expect("a pipe").read_exact(&mut [0]).expect("it gets ready");
        member
    };
    let mut members: Vec<_> = (0..PROCESSES).map(start).collect();
    members.iter_mut().for_each(|member| drop(member.stdin.take()));
    for mut member in members {
        assert!(member.wait().expect("the process ends").success());
    }
    folder
}

/// The spans that an export says it wrote, and all that it says.
fn count(captures: &Path) -> (u64, String) {
    let mut command = programs::program("..", "tickline");
    command.args(["export", "--all", "--format", "perfetto", "-o", "/dev/null"]).arg(captures).stderr(Stdio::piped());
    let said = String::from_utf8(command.output().expect("the command runs").stderr).expect("text");
    let spans = said.rsplit_once('(').and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    (spans.expect("it says what it wrote"), said)
}

/// The better of two runs, each into a new folder, and the size of the output.
fn export(format: &str, captures: &Path) -> (Cost, u64) {
    let run = || {
        let out = tempfile::tempdir().expect("a temporary folder");
        let cost =
            programs::cli(&["export", "--all", "--format", format, "-o", &out.path().to_string_lossy()], captures);
        (cost, programs::bytes_in(out.path()))
    };
    std::cmp::min_by(run(), run(), |a: &(Cost, u64), b| a.0.wall_seconds.total_cmp(&b.0.wall_seconds))
}

fn print_format(kind: &str, format: &str, tenth: &Path, whole: &Path) {
    let (spans, (small, _), (cost, bytes)) = (count(whole).0, export(format, tenth), export(format, whole));
    let Cost { cpu_seconds, wall_seconds, peak_mib } = cost;
    let plain = programs::plain_write_seconds(whole, bytes);
    let (rate, growth) = (spans as f64 / cpu_seconds, wall_seconds / small.wall_seconds);
    let figures = format!(
        "{:.1}M a CPU second, {:.1}M a second on {:.1} cores, in {peak_mib:.0} MiB; {growth:.1} × as long as a tenth ({:.1} × \
         the CPU); {:.1} × a plain write of its {} MB",
        rate / 1e6,
        spans as f64 / wall_seconds / 1e6,
        cpu_seconds / wall_seconds,
        cpu_seconds / small.cpu_seconds,
        wall_seconds / plain,
        bytes / 1_000_000,
    );
    let targets = [
        verdict(&format!("≥ {}M a core", SPANS_A_CORE / 1e6), rate >= SPANS_A_CORE),
        verdict(&format!("≤ {MOST_MIB} MiB"), peak_mib <= MOST_MIB),
        verdict(&format!("≤ {MOST_GROWTH} ×"), growth <= MOST_GROWTH),
    ];
    println!("| Fleet, {kind}, to {format} | Tickline | {figures} | {} | {spans} |", targets.join("; "));
}

/// Spoils one byte in the middle of one capture.
fn print_damage(captures: &Path) {
    let before = count(captures).0;
    let timeline = programs::timeline(captures);
    let folder = &timeline.captures().next().expect("a capture").0.path;
    let segment = folder.join("000000.tickline");
    let mut bytes = fs::read(&segment).expect("the segment reads");
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xff;
    fs::write(&segment, bytes).expect("the segment can be written");

    let (after, said) = count(captures);
    let share = (before - after) as f64 / (before / PROCESSES) as f64;
    let is_named = said.contains(&*segment.to_string_lossy());
    println!(
        "| Fleet with one capture damaged | Tickline | costs {:.0}% of that capture's spans | {} | {after} of {before} |",
        100.0 * share,
        verdict("named, and no other lost", is_named && share < 1.0)
    );
}
