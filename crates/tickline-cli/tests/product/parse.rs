//! `tickline parse`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempDir;
use tickline_format::RequestEvent::State;

use crate::support::serving::{Engine, US};
use crate::support::{Run, Trace, files, tickline};

/// The second request arrives with the first, joins it a step later, and ends before it.
fn two_requests([first, second]: [&str; 2], step: &str) -> TempDir {
    let mut engine = Engine::new();
    engine.script.host = "node";
    engine.counter("kv_total_blocks", 100.0);
    for (id, prompt) in [(first, 30), (second, 50)] {
        engine.arrive(id, prompt);
        engine.tell(id, State("WAITING"));
        engine.now += 500 * US;
    }
    let batches: [&[_]; 3] = [&[(first, 30)], &[(first, 1), (second, 50)], &[(first, 1)]];
    for (members, free) in batches.into_iter().zip([90.0, 60.0, 85.0]) {
        engine.counter("kv_free_blocks", free);
        engine.span(("schedule", 1000 * US));
        members.iter().for_each(|(id, _)| engine.tell(id, State("RUNNING")));
        engine.step(step, members, &[("forward", 8000 * US), ("sample", 1000 * US)]);
        members.iter().skip(1).for_each(|(id, _)| engine.finish(id));
    }
    engine.finish(first);
    engine.save()
}

fn parse(home: &TempDir, flags: &[&str]) -> Run {
    tickline(home.path(), &[&["parse", "--input-path", "tickline-out"], flags].concat())
}

fn written(folder: &Path) -> Vec<String> {
    files(folder, "").iter().map(|file| file.strip_prefix(folder).unwrap().to_string_lossy().into_owned()).collect()
}

#[test]
fn the_files_have_the_columns_of_msserviceprofiler_in_true_units() {
    let home = two_requests(["a", "b"], "step");
    assert!(parse(&home, &[]).succeeded().stdout.contains("TTFT"));
    let output = home.path().join("output");
    let expected = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/parsed");
    for name in written(&expected) {
        let [found, expected] = [&output, &expected].map(|folder| fs::read_to_string(folder.join(&name)).unwrap());
        assert_eq!(found, expected, "{name}");
    }
    assert_eq!(written(&output).len(), 9);
    assert_eq!(Trace::load(&output.join("chrome_tracing.json")).all("forward").len(), 3);
    for path in files(&output, "").into_iter().chain([output]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn no_cell_is_a_formula() {
    let home = two_requests(["=1+1", "\t@SUM(1),\"x\"\r\n-2'"], " +cmd");
    parse(&home, &["--format", "csv"]).succeeded();
    let mut cells = Vec::new();
    for file in files(&home.path().join("output"), "") {
        let rows = csv::Reader::from_path(file).unwrap().into_records().map(Result::unwrap);
        rows.for_each(|row| cells.extend(row.iter().map(String::from)));
    }
    assert!(
        !cells
            .iter()
            .any(|cell| cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.contains(char::is_control))
    );
    for expected in ["'=1+1", "' +cmd", "\\t@SUM(1),\"x\"\\r\\n-2'"] {
        assert!(cells.iter().any(|cell| cell == expected), "no {expected} in {cells:?}");
    }
}

#[test]
fn flags_choose_the_files() {
    let home = two_requests(["a", "b"], "../up");
    let folder = |name| home.path().join(name);
    let run =
        parse(&home, &["--output-path", "x/y", "--span", "../up", "absent", "--log-level", "warning"]).succeeded();
    assert_eq!(run.stderr, "tickline: warning: no span \"absent\" was recorded\n");
    assert_eq!(written(&folder("x/y")), ["..%2Fup", "forward", "schedule"].map(|name| format!("span_info/{name}.csv")));
    let forward = fs::read_to_string(folder("x/y/span_info/forward.csv")).unwrap();
    assert_eq!(
        forward.lines().take(2).collect::<Vec<_>>(),
        [
            "span_name,start_datetime,end_datetime,during_time(ms),hostname,pid",
            "forward,2027-01-15 08:00:00:002000,2027-01-15 08:00:00:010000,8.000000,node,1"
        ]
    );

    let run = parse(&home, &["--format", "db"]);
    assert!(!run.status.success() && run.stderr.contains("writes no profiler.db") && !folder("output").exists());
    assert!(parse(&home, &["--format", "db", "json"]).succeeded().stderr.contains("writes no profiler.db"));
    assert_eq!(written(&folder("output")), ["chrome_tracing.json"]);
    let quiet = parse(&home, &["--log-level", "critical"]).succeeded();
    assert_eq!(quiet.stdout + &quiet.stderr, "");
}
