//! `tickline diff`.

use std::collections::BTreeMap;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::serving::{Engine, US};
use crate::support::{Run, tickline};

/// A server whose batch size wanders, on a machine whose speed drifts for many steps at a time and which now and then
/// takes the CPU away. `forward` is `factor` times as long as usual.
fn noisy_run(seed: u64, factor: f64) -> TempDir {
    let (mut engine, mut random) = (Engine::new(), fastrand::Rng::with_seed(seed));
    let (mut size, mut mood) = (4_usize, 1.0);
    let members = ["a", "b", "c", "d", "e", "f", "g", "h"].map(|id| (id, 1));
    for number in 0..3000 {
        mood = if number % 100 == 0 { 1.0 + 0.06 * random.f64() } else { mood };
        size = if number % 20 == 0 { (size + random.usize(0..3)).clamp(2, 9) - 1 } else { size };
        let mut noisy = |us: f64| {
            let stall = if random.u8(..50) == 0 { 4000.0 } else { 0.0 };
            ((us * mood * (0.9 + 0.2 * random.f64()) + stall) * US as f64) as u64
        };
        let parts = [("forward", noisy(factor * 400.0 * size as f64)), ("sample", noisy(300.0 * size as f64))];
        engine.step("decode", &members[..size], &parts);
    }
    engine.save()
}

/// Twenty requests of ten steps each.
fn steady_run(parts: &[(&str, u64)], preempted_ns: Option<u64>) -> TempDir {
    let mut engine = Engine::new();
    engine.preempted_ns = preempted_ns;
    for _ in 0..20 {
        engine.arrive("r", 1);
        (0..10).for_each(|_| _ = engine.step("decode", &[("r", 1)], parts));
        engine.finish("r");
    }
    engine.save()
}

fn diff(before: &TempDir, after: &TempDir, flags: &[&str]) -> Run {
    tickline(before.path(), &[&["diff", ".", after.path().to_str().unwrap()], flags].concat())
}

fn json(run: &Run) -> Value {
    serde_json::from_str(&run.stdout).unwrap()
}

fn verdicts(rows: &Value) -> BTreeMap<&str, &str> {
    rows.as_array()
        .unwrap()
        .iter()
        .map(|row| (row["name"].as_str().unwrap(), row["verdict"].as_str().unwrap()))
        .collect()
}

#[test]
fn a_tenth_is_found_in_noise_and_noise_alone_passes() {
    for seed in 0..10 {
        let [before, again, slower] = [(0, 1.0), (100, 1.0), (200, 1.1)].map(|(more, by)| noisy_run(seed + more, by));
        let same = diff(&before, &again, &["--fail-over", "5%"]).succeeded().stdout;
        assert!(same.starts_with("Nothing changed beyond noise."), "{same}");

        let run = diff(&before, &slower, &["--fail-over", "5%", "--json"]);
        let spans = &json(&run)["spans"];
        let forward = spans.as_array().unwrap().iter().find(|row| row["name"] == "forward").unwrap();
        assert!((forward["change"].as_f64().unwrap() - 0.1).abs() < 0.025, "{forward}");
        assert_eq!(
            (run.status.code(), verdicts(spans)["forward"], verdicts(spans)["sample"]),
            (Some(1), "slower", "noise")
        );
        assert_eq!(
            verdicts(&json(&diff(&slower, &before, &["--fail-over", "5%", "--json"]).succeeded())["spans"])["forward"],
            "faster"
        );
    }
}

#[test]
fn the_limit_is_reached_by_a_change_of_its_size() {
    let [before, after] = [1000, 1100].map(|us| steady_run(&[("forward", us * US)], None));
    let status = |flags: &[&str]| diff(&before, &after, flags).status.code().unwrap();
    assert_eq!(
        [&[][..], &["--fail-over", "10%"], &["--fail-over", "11%"], &["--fail-over", "0.1"]].map(status),
        [0, 1, 0, 2]
    );
    let serving = &json(&diff(&before, &after, &["--json"]))["serving"];
    assert_eq!(
        ["TTFT", "TPOT", "ITL", "E2E", "queue"].map(|name| verdicts(serving)[name]),
        ["slower", "slower", "slower", "slower", "noise"]
    );
    assert_eq!(tickline(before.path(), &["diff", ".", "missing"]).status.code(), Some(2));
}

#[test]
fn changes_come_in_order_of_effect() {
    let hostile = "\u{1b}[2Jnew\nline";
    let before = steady_run(&[("big", 800 * US), ("small", 100 * US), ("tiny", US), ("old", 60 * US)], None);
    let after = steady_run(&[("big", 960 * US), ("small", 200 * US), ("tiny", 3 * US), (hostile, 30 * US)], None);
    let found = json(&diff(&before, &after, &["--json"]));
    let rows: Vec<_> = found["spans"].as_array().unwrap().iter().map(|row| [&row["name"], &row["verdict"]]).collect();
    let slower = ["decode", "big", "small"].map(|name| [name, "slower"]);
    assert_eq!(rows, [&slower[..], &[["old", "gone"], [hostile, "new"], ["tiny", "minor"]]].concat());
    let text = diff(&before, &after, &[]).stdout;
    assert!(text.contains("\\u{1b}[2Jnew\\nline") && !text.contains('\u{1b}'), "{text}");
}

#[test]
fn waits_for_the_cpu_are_no_regression() {
    let run = |us, preempted_us: u64| steady_run(&[("forward", us * US)], Some(preempted_us * US));
    let text = diff(&run(2000, 0), &run(2000, 1000), &["--fail-over", "10%"]).succeeded().stdout;
    assert!(text.contains("waits for the CPU") && text.contains("0% of their time in A, and 33% in B"), "{text}");
    assert_eq!(diff(&run(2000, 0), &run(3000, 0), &["--fail-over", "10%"]).status.code(), Some(1));
}

#[test]
fn a_regression_is_found_however_busy_either_run_was() {
    let run = |us, preempted_us: u64| steady_run(&[("forward", us * US)], Some(preempted_us * US));
    for (before, after) in [(0, 3000), (3000, 0), (1000, 4000)] {
        let found = json(&diff(&run(4000, before), &run(5000, after), &["--fail-over", "10%", "--json"]));
        let step = found["spans"].as_array().unwrap().iter().find(|row| row["name"] == "decode").unwrap();
        assert!(found["failed"] == true && (step["change"].as_f64().unwrap() - 0.25).abs() < 0.01, "{found:#}");
    }
}

#[test]
fn all_spans_slower_together_is_a_regression_and_wild_runs_cannot_be_told() {
    let run = |us_at: fn(u64) -> u64| {
        let mut engine = Engine::new();
        for number in 0..200 {
            engine.step("decode", &[], &[("forward", us_at(number) * US), ("sample", us_at(number) * US)]);
        }
        engine.save()
    };
    let restless = run(|number| if number < 20 { 600 } else { 500 });
    assert_eq!(diff(&restless, &run(|_| 650), &["--fail-over", "10%"]).status.code(), Some(1));
    let [before, after] = [run(|number| 400 + 2 * number), run(|number| 820 - 2 * number)];
    let text = diff(&before, &after, &["--fail-over", "10%"]).succeeded().stdout;
    assert!(text.starts_with("Cannot tell"), "{text}");
}

#[test]
fn another_load_is_no_regression_and_hides_none() {
    let run = |seed, rate, slower_by| {
        let mut server = crate::support::gpu_server::GpuServer::new(seed);
        server.rate = rate;
        server.run(1500, |_| slower_by)
    };
    let verdict = |before, after| verdicts(&json(&diff(&before, &after, &["--json"]))["spans"])["decode"].to_owned();
    assert_eq!(verdict(run(1, 4.0, 0.0), run(2, 8.0, 0.0)), "noise");
    assert_eq!(verdict(run(1, 8.0, 0.0), run(2, 4.0, 0.15)), "slower");
}

#[test]
fn too_little_to_compare_is_no_pass() {
    let [before, after] = [1, 9].map(|ms| {
        let mut engine = Engine::new();
        (0..3).for_each(|_| engine.span(("load", ms * 1000 * US)));
        engine.save()
    });
    assert!(diff(&before, &after, &[]).succeeded().stdout.contains("too few"));
    assert_eq!(diff(&before, &after, &["--fail-over", "10%"]).status.code(), Some(2));
}

#[test]
fn a_regression_is_found_on_a_core_that_is_slow_for_much_of_the_run() {
    let run = |us: u64, is_slowed: fn(u64) -> bool| {
        let mut engine = Engine::new();
        for number in 0..400 {
            engine.step("decode", &[], &[("forward", us * US * if is_slowed(number) { 16 } else { 10 } / 10)]);
        }
        engine.save()
    };
    let before = run(1000, |number| number >= 160);
    let status = |after| diff(&before, &after, &["--fail-over", "10%"]).status.code();
    assert_eq!(status(run(1250, |number| number < 40)), Some(1));
    assert_eq!(status(run(1000, |number| number >= 80)), Some(0));
}
