//! `tickline parse`, with all its files.

use crate::{programs, verdict};

const MOST_SECONDS: f64 = 0.3;
const RUNS: usize = 5;

pub fn print() {
    let (measured, captures) = programs::tickline("short_serving", &[]);
    let run = |_| {
        let out = tempfile::tempdir().expect("a temporary folder");
        programs::cli(&["parse", "--output-path", &out.path().to_string_lossy(), "--input-path"], captures.path())
    };
    let mut costs: Vec<_> = (0..RUNS).map(run).collect();
    costs.sort_by(|a, b| a.wall_seconds.total_cmp(&b.wall_seconds));
    let median = &costs[RUNS / 2];
    println!(
        "| `parse` of {} records and their requests | Tickline | {:.2} s in {:.0} MiB | {} | {} |",
        measured.emitted,
        median.wall_seconds,
        median.peak_mib,
        verdict(&format!("< {MOST_SECONDS} s"), median.wall_seconds < MOST_SECONDS),
        measured.recorded.unwrap_or(0),
    );
}
