//! `--last`, `--from` and `--to`, requests grouped by a field, and a fleet's slow replica.

use serde_json::Value;
use tickline::{Request, span, step};

use crate::support::gpu_server::GpuServer;
use crate::support::script::MS;
use crate::support::serving::Engine;
use crate::support::*;

fn steps(report: &Value) -> u64 {
    report["spans"].as_array().unwrap().iter().find(|row| row["is_step"] == true).unwrap()["count"].as_u64().unwrap()
}

#[test]
fn a_window_is_given_by_its_length_by_times_of_day_or_with_a_date() {
    // It begins at 08:00:00 UTC on 2027-01-15, and has a step and a request at each half of a second for five minutes.
    let mut engine = Engine::new();
    for second in 0..300 {
        engine.now = (1000 * second + 500) * MS;
        engine.arrive("r", 4);
        engine.step("decode", &[("r", 1)], &[("forward", 10 * MS)]);
        engine.finish("r");
    }
    let home = engine.save();
    for (flags, count) in [
        (&["--last", "59500ms"][..], 60),
        (&["--from", "08:04:00"], 60),
        (&["--from", "8:01", "--to", "08:01:30 UTC"], 30),
        (&["--to", "08:00:10"], 10),
        (&["--from", "2027-01-15T09:04:50+01:00"], 10),
        (&["--from", "2027-01-15 08:04:55"], 5),
        (&["--from", "100", "--to", "2m"], 20),
    ] {
        let found = report(home.path(), flags);
        assert_eq!([steps(&found), found["serving"]["completed"].as_u64().unwrap()], [count; 2], "{flags:?}");
        tickline(home.path(), &[&["export", "-o", "cut.json"], flags].concat()).succeeded();
        assert_eq!(Trace::load(&home.path().join("cut.json")).all("decode").len() as u64, count, "{flags:?}");
    }
    tickline(home.path(), &["parse", "--input-path", ".", "--last", "9500ms"]).succeeded();
    assert_eq!(std::fs::read_to_string(home.path().join("output/request.csv")).unwrap().lines().count(), 11);
    let diff: Value =
        serde_json::from_str(&tickline(home.path(), &["diff", ".", ".", "--last", "19500ms", "--json"]).stdout)
            .unwrap();
    assert_eq!(diff["spans"][0]["after"]["count"], 20);
    assert!(
        tickline(home.path(), &["report", "--from", "08:05:10"]).stderr.contains("nothing was recorded in that time")
    );
    let refusal = tickline(home.path(), &["report", "--from", "03:00", "--to", "04:00"]).stderr;
    assert!(refusal.contains("from 2027-01-15T08:00:00Z to 2027-01-15T08:04:59Z"), "{refusal}");
}

#[test]
fn only_the_segments_near_a_window_are_read() {
    let program = Program::new(|_| {
        for number in 0..60 {
            let _step = step!("decode", number);
            (0..100).for_each(|_| drop(span!("filler", text = "x".repeat(1000))));
            tickline::flush();
            sleep_ms(10);
        }
    });
    program.run(&[ON, ("TICKLINE_MAX_DISK", "16MiB"), ("TICKLINE_JSON", "0")]);
    let segments = files(program.home.path(), ".tickline");
    assert!(segments.len() > 8, "{segments:?}");
    let warnings = |flags: &[&str]| report(program.home.path(), flags)["warnings"].as_array().unwrap().len();
    std::fs::write(&segments[0], "damaged").unwrap();
    assert_eq!([warnings(&[]), warnings(&["--last", "50ms"])], [1, 0]);
    assert!(report(program.home.path(), &["--last", "50ms"])["lost"].as_array().unwrap().is_empty());
}

#[test]
fn requests_are_grouped_by_a_field_of_theirs() {
    let program = Program::new(|_| {
        for (index, tenant) in (0..).zip(["slow", "quick", "quick", "slow", "quick"]) {
            let request = Request::new(index);
            request.arrived(4);
            request.record("tenant", tenant);
            sleep_ms(if tenant == "slow" { 100 } else { 0 });
            (0..3).for_each(|_| request.tokens(1));
            request.finished();
        }
    });
    program.run(&[ON]);
    let by = report(program.home.path(), &["--by", "tenant"])["by"]["requests"].take();
    let groups =
        |name: &str| by.as_array().unwrap().iter().find(|curve| curve["name"] == name).unwrap()["groups"].clone();
    let counts = |name| {
        Vec::from_iter(groups(name).as_array().unwrap().iter().map(|it| format!("{} {}", it["value"], it["count"])))
    };
    assert_eq!([counts("TTFT"), counts("ITL")], [["\"quick\" 3", "\"slow\" 2"], ["\"quick\" 6", "\"slow\" 4"]]);
    assert!(groups("TTFT")[1]["p50_ms"].as_f64().unwrap() >= 100.0);
    assert!(program.tickline(&["report", "--by", "tenat"]).stderr.contains("tenant"));
}

#[test]
fn a_fleet_report_names_the_replica_that_is_slower_for_the_same_work_and_not_the_busy_one() {
    let home = tempfile::tempdir().unwrap();
    for pid in 1..=12 {
        let mut server = GpuServer::new(pid.into());
        server.rate = if pid == 3 { 8.0 } else { 4.0 };
        (0..800).for_each(|_| server.step(if pid == 7 { 0.2 } else { 0.0 }));
        server.engine.script.save(home.path(), pid);
    }
    let findings = report(home.path(), &[])["findings"].take();
    let slower: Vec<_> = findings.as_array().unwrap().iter().filter(|it| it["cause"] == "slowdown").collect();
    assert!(
        slower.len() == 1 && slower[0]["process"] == "script (pid 7)" && slower[0]["span"] == "sample",
        "{findings:#}"
    );
    assert!(findings[0]["text"].as_str().unwrap().contains("slower than 11 other replicas"), "{findings:#}");
}
