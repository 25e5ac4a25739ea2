//! Perfetto's protobuf, Parquet, other tools' traces, and exports of many processes.

mod merged;
mod tables;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tickline::{Request, counter, event, span, step, then};
use tickline_format::{SiteKind, fields};

use crate::support::script::{MS, Script};
use crate::support::{
    ON, Program, Running, TICKLINE, Trace, bare_command, files, has, nest, repository, tickline, works,
};

/// When a [`Script`] begins.
const BEGAN_NS: u64 = 1_800_000_000_000_000_000;

const FORMATS: [&str; 3] = ["chrome", "perfetto", "parquet"];

fn has_perfetto() -> bool {
    has("Node.js", works(&["node", "--version"]))
}

fn perfetto(command: &str, trace: &Path, extra: &str) -> Value {
    let output =
        Command::new(repository().join(".ci/viewer-check")).arg(command).arg(trace).arg(extra).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{said}{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_str(&said).unwrap()
}

/// All that the trace processor finds in a trace, a line for each thing, with times from `base_ns`.
fn contents(trace: &Path, base_ns: u64) -> Vec<String> {
    let query = format!(
        "WITH placed AS (
            SELECT slice.*, process.name || ' ' || pid || ' ' || thread.name || ' ' || tid || ' ' || (ts - {base_ns}) AS place
            FROM slice JOIN thread_track ON track_id = thread_track.id JOIN thread USING (utid) JOIN process USING (upid))
        SELECT printf('slice %s %s %s %d %d', place, category, name, dur, depth) AS line FROM placed
        UNION ALL SELECT printf('arg %s %s %s', place, substr(key, instr(key, '.')), display_value)
            FROM placed JOIN args USING (arg_set_id) WHERE key GLOB 'args.*' OR key GLOB 'debug.*'
        UNION ALL SELECT printf('flow %s %s', a.place, b.place)
            FROM flow JOIN placed a ON a.id = slice_out JOIN placed b ON b.id = slice_in
        UNION ALL SELECT printf('counter %d %s %d %f', pid, replace(track.name, ' value', ''), ts - {base_ns}, value)
            FROM counter JOIN process_counter_track track ON track_id = track.id JOIN process USING (upid)
        UNION ALL SELECT 'error ' || name FROM stats
            WHERE value != 0 AND (severity != 'info' OR name GLOB 'flow_*' OR name GLOB '*_errors')
        ORDER BY 1"
    );
    let rows = perfetto("sql", trace, &query);
    rows.as_array().unwrap().iter().map(|row| row["line"].as_str().unwrap().to_owned()).collect()
}

/// Exports both formats, and has Perfetto compare them. Returns the JSON.
fn export_both(home: &Path, arguments: &[&str]) -> Trace {
    for (format, file) in [("chrome", "both.json"), ("perfetto", "both.pftrace")] {
        tickline(home, &[&["export", "--format", format, "-o", file], arguments].concat()).succeeded();
    }
    let json = Trace::load(&home.join("both.json"));
    if has_perfetto() {
        let (expected, found) =
            (contents(&json.path, 0), contents(&home.join("both.pftrace"), json.base_time_nanoseconds));
        assert_eq!(expected.iter().zip(&found).find(|(expected, found)| expected != found), None);
        let count = |kind| found.iter().filter(|line| line.starts_with(kind)).count();
        let written = |phase| json.events.iter().filter(|event| event.ph == phase).count();
        assert_eq!(
            [found.len(), count("slice"), count("flow"), count("counter"), count("error")],
            [expected.len(), json.slices().count(), written('s'), written('C'), 0]
        );
    }
    json
}

/// Four requests at a time, with every kind of slice and value. Its requests' ids start with `name`.
fn serve(name: &str) {
    tickline::set_label(name);
    let mut running = std::collections::VecDeque::new();
    for number in 0..60_u64 {
        let request = Request::new(format!("{name}-{number}"));
        request.arrived(10 + number);
        request.state("WAITING");
        running.push_back(request);
        let step = step!("decode", number);
        step.requests(running.iter().map(|request| request.in_decode(1)));
        let forward =
            span!(domain: "Model", "forward", number, below = -3, ratio = 0.7_f32, exact = 0.1, greedy = true);
        nest(3);
        let sample = then!(forward, "sample");
        sample.record("text", "蟹 \"quoted\" ".repeat(number as usize));
        drop(span!(["even", "odd", ""][number as usize % 3], huge = u64::MAX, nan = f64::NAN, location = 1));
        event!("preempt", blocks = number);
        counter!("free", 0.5 * number as f64);
        running.iter().for_each(|request| request.tokens(1 + number % 2));
        drop(span!("detached").detach());
        match running.pop_front_if(|_| number >= 3) {
            Some(request) if number % 10 == 0 => request.cancelled(),
            request => _ = request.inspect(Request::finished),
        }
    }
    std::mem::forget(span!("unfinished"));
}

/// Runs a program that calls [`serve`], once under each name.
fn record(program: &Program, names: &[&str]) {
    let start = |name: &&str| Running::start(program.command(&[], name, &[ON, ("TICKLINE_JSON", "0")]));
    for running in names.iter().map(start).collect::<Vec<_>>() {
        running.finish().succeeded();
    }
}

#[test]
fn perfetto_finds_in_the_protobuf_what_it_finds_in_the_json() {
    let program = Program::new(serve);
    record(&program, &["a", "b", "c"]);
    let export = |cut: &[&str]| export_both(program.home.path(), &[&["--all", "--threads", "2"], cut].concat());
    let whole = export(&[]);
    assert_eq!([whole.all("forward").len(), whole.all("served").len()], [180, 2 * 180]);
    assert_eq!(export(&["--request", "b-7"]).all("forward").len(), 4);
    let middle = whole.all("sample")[90];
    let [from, to] = [middle.start_ns() + 1, middle.end_ns() + 20_000].map(|ns| format!("{ns}ns"));
    assert!(export(&["--from", &from, "--to", &to]).slices().any(|slice| slice.args.contains_key("unclipped_us")));
}

const FLEET_SIZE: u32 = 4;
const FLEET_STEPS: u64 = 30_000;

/// Processes that run at once for 30 s, each with a step and a span in every millisecond.
fn fleet() -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    for pid in 1..=FLEET_SIZE {
        let mut script = Script::new();
        let (step, span) = (script.site(SiteKind::Step, "decode"), script.site(SiteKind::Span, "forward"));
        for number in 0..FLEET_STEPS {
            let values = [fields::Value::Unsigned(number), fields::Value::Bool(true)];
            script.span(step, number * MS + 1..number * MS + 900, &values);
            script.span(span, number * MS + 100..number * MS + 800, &[]);
        }
        script.save(home.path(), pid);
    }
    home
}

#[test]
fn threads_fill_the_same_parts_and_each_part_is_a_whole_trace() {
    let home = fleet();
    let run =
        tickline(home.path(), &["export", "--threads", "4", "--part-size", "12MiB", "-o", "fleet.json"]).succeeded();
    let paths = files(home.path(), ".json");
    assert!(
        paths.len() > 2 && run.stderr.contains(&format!("240000 spans in {} parts", paths.len())),
        "{}",
        run.stderr
    );
    let mut seen = BTreeSet::new();
    for path in paths {
        assert!(path.metadata().unwrap().len() <= 12 << 20);
        let part = Trace::load(&path);
        assert!(part.slices().all(|slice| seen.insert((slice.pid, slice.start_ns()))));
    }
    assert_eq!(seen.len() as u64, 2 * FLEET_STEPS * u64::from(FLEET_SIZE));
}

#[test]
fn a_damaged_capture_is_named_and_costs_only_its_damaged_part() {
    let home = fleet();
    let segment = &files(&home.path().join("tickline-out/3"), ".tickline")[0];
    let mut bytes = fs::read(segment).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 0xff;
    fs::write(segment, bytes).unwrap();

    let counts = FORMATS.map(|format| {
        let run = tickline(home.path(), &["export", "--threads=2", "--format", format]).succeeded();
        assert!(
            matches!(run.complaints()[..], [only] if only.contains("3/000000.tickline: damaged")),
            "{}",
            run.stderr
        );
        run.stderr.rsplit_once('(').unwrap().1.to_owned()
    });
    let trace = Trace::load(&home.path().join("tickline-out/chrome_tracing.json"));
    assert_eq!(counts, FORMATS.map(|_| format!("{} spans)\n", trace.slices().count())));
    let steps = |pid| trace.all("decode").iter().filter(|step| step.pid == pid).count() as u64;
    assert_eq!([1, 2, 4].map(steps), [FLEET_STEPS; 3]);
    assert!((FLEET_STEPS * 4 / 10..FLEET_STEPS * 6 / 10).contains(&steps(3)));
}

#[test]
fn outputs_are_private_and_a_cut_does_not_replace_the_whole() {
    let program = Program::new(serve);
    record(&program, &["a"]);
    for format in &FORMATS[1..] {
        program.tickline(&["export", "--format", format]).succeeded();
        program.tickline(&["export", "--format", format, "--steps", "3"]).succeeded();
    }
    let out = program.path("tickline-out");
    let mode = |name: &str| out.join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(["trace.pftrace", "trace.cut.pftrace", "tables", "tables.cut"].map(mode), [0o600, 0o600, 0o700, 0o700]);
    assert_eq!(["spans", "steps", "requests"].map(|table| mode(&format!("tables/{table}.parquet"))), [0o600; 3]);

    let piped =
        bare_command(TICKLINE, program.home.path()).args(["export", "--format=perfetto", "-o", "-"]).output().unwrap();
    assert!(piped.stdout == fs::read(out.join("trace.pftrace")).unwrap());
    for (arguments, complaint) in [
        (["--format=parquet", "-o-"], "must name a folder"),
        (["--format=parquet", "--with=torch.json"], "--with is only for"),
        (["--format=perfetto", "--part-size=2MiB"], "--part-size is only for"),
        (["--format=perfetto", "-o/dev/full"], "No space left"),
    ] {
        let run = program.tickline(&[&["export"], &arguments[..]].concat());
        assert!(!run.status.success() && run.stderr.contains(complaint), "{}", run.stderr);
    }
}

#[test]
fn an_export_that_cannot_write_leaves_no_file() {
    let home = fleet();
    for format in FORMATS {
        let mut limited = bare_command("sh", home.path());
        limited.args([
            "-c",
            "trap '' XFSZ; ulimit -f 8; exec \"$@\"",
            "sh",
            TICKLINE,
            "export",
            "--threads=2",
            "--format",
            format,
        ]);
        let run = Running::start(limited).finish();
        assert!(!run.status.success() && run.stderr.contains("File too large"), "{}", run.stderr);
        assert_eq!(files(home.path(), ""), files(home.path(), ".tickline"));
    }
}
