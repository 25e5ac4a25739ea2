//! `tickline report`.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tickline::{Profiled, Request, span, step};
use tickline_format::fields::Value::{Bool, Unsigned};
use tickline_format::{Loss, LossCause, Member, Phase, Record, RequestEvent, RequestKey, SiteKind, SpanRef};

use crate::support::script::{MS, Script};
use crate::support::{ON, Program, Running, bare_command, example, has, repository, sleep_ms, tickline, works};

pub(crate) fn report(home: &Path, arguments: &[&str]) -> Value {
    serde_json::from_str(&tickline(home, &[&["report", "--json"], arguments].concat()).succeeded().stdout).unwrap()
}

pub(crate) fn rows(report: &Value) -> BTreeMap<&str, &Value> {
    report["spans"].as_array().unwrap().iter().map(|row| (row["name"].as_str().unwrap(), row)).collect()
}

#[track_caller]
pub(crate) fn assert_figures(found: &Value, expected: Value) {
    for (key, expected) in expected.as_object().unwrap() {
        let (found, expected) = (found[key].as_f64().unwrap_or(f64::NAN), expected.as_f64().unwrap());
        assert!((found - expected).abs() < 1e-8, "{key} is {found}, not {expected}");
    }
}

pub(crate) fn saved(scripts: impl IntoIterator<Item = Script>) -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    scripts.into_iter().zip(1..).for_each(|(script, pid)| script.save(home.path(), pid));
    home
}

#[test]
fn gaps_of_any_length_and_chunks_of_any_size_are_exact() {
    let mut script = Script::new();
    script.request("A", 0, 10, &[(10, 1), (4304, 1), (8599, 1), (8600, 70_000), (3_608_600, 70_000)], 3_608_600);
    let home = saved([script]);
    let serving = &report(home.path(), &["tickline-out"])["serving"];
    assert_figures(serving, json!({"total_output_tokens": 140_003, "median_itl_ms": 4294.5, "mean_itl_ms": 902_147.5}));
}

/// The expected figures are those of NumPy and of vLLM's `calculate_metrics` for the same times.
#[test]
fn three_requests_give_the_figures_of_vllm() {
    let mut script = Script::new();
    script.request("A", 0, 10, &[(100, 1), (110, 1), (120, 1), (150, 3), (160, 1), (170, 1), (180, 1)], 180);
    script.request("B", 50, 20, &[(250, 1), (450, 2)], 500);
    script.request("C", 100, 30, &[(400, 1)], 400);
    let home = saved([script]);
    let serving = &report(home.path(), &["--goodput", "ttft:300", "tpot:50,e2el:400", "tickline-out"])["serving"];
    for (metric, [mean, median, std, p90, p99]) in [
        ("ttft", [200.0, 200.0, 81.649658093, 280.0, 298.0]),
        ("tpot", [55.0, 55.0, 45.0, 91.0, 99.1]),
        ("itl", [40.0, 10.0, 65.683222472, 98.0, 189.8]),
        ("e2el", [293.333333333, 300.0, 89.938250422, 380.0, 398.0]),
    ] {
        let figures = [("mean", mean), ("median", median), ("std", std), ("p90", p90), ("p99", p99)];
        assert_figures(
            serving,
            figures.into_iter().map(|(figure, value)| (format!("{figure}_{metric}_ms"), value)).collect(),
        );
    }
    assert_figures(
        serving,
        json!({"completed": 3, "total_input_tokens": 60, "total_output_tokens": 13, "duration": 0.5}),
    );
    assert_figures(serving, json!({"request_throughput": 6, "output_throughput": 26, "total_token_throughput": 146}));
    assert_figures(serving, json!({"request_goodput": 4, "mean_tokens_per_chunk": 1.3, "mean_jitter_ms": 8}));
    assert_figures(serving, json!({"median_per_sequence_throughput": 7.5}));

    let text = tickline(home.path(), &["report"]).stdout;
    for expected in [
        "server-side",
        "Mean ITL is 40.000 ms and mean TPOT 55.000 ms. A token took 28.000 ms",
        "Short requests that stalled raise TPOT by 27.000 ms",
        "The slowest, B, had 3 tokens",
        "Several tokens a chunk raise ITL by 12.000 ms",
    ] {
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn runs_that_follow_each_other_are_kept_apart() {
    let run = |began_ms| {
        let mut script = Script::new();
        script.began_ms = began_ms;
        let step = script.site(SiteKind::Step, "step");
        script.span(step, MS..2 * MS, &[Unsigned(0), Bool(true)]);
        script.request("same", 10, 1, &[(20, 10)], 110);
        script
    };
    let serving = &report(saved([run(0), run(500)]).path(), &["--all", "--warmup", "1"])["serving"];
    assert_figures(serving, json!({"completed": 2, "duration": 0.2, "output_throughput": 100}));
}

#[test]
fn requests_that_a_loss_may_have_touched_are_counted_apart() {
    let mut script = Script::new();
    script.request("before", 0, 1, &[(10, 1)], 10);
    script.request("during", 5, 1, &[(20, 1), (90, 1)], 90);
    script.request("after", 70, 1, &[(80, 1)], 80);
    script.at(60 * MS, Record::Loss(Loss { cause: LossCause::RingsFull, events: 3, details: 0, since: 40 * MS }));
    script.at(MS, Record::Request(RequestKey::new("never ends", true), RequestEvent::Arrived(1)));
    let report = report(saved([script]).path(), &[]);
    assert_figures(
        &report["serving"],
        json!({"completed": 2, "partly_seen": 2, "max_ttft_ms": 10, "output_throughput": 25, "seen_output_throughput": 4.0 / 0.09}),
    );
    assert_eq!(report["lost"][0]["events"], 3);
}

#[test]
fn queue_time_ends_at_the_first_step_and_warm_up_can_be_left_out() {
    let mut script = Script::new();
    let step = script.site(SiteKind::Step, "step");
    for (number, id, start) in [(0, "cold", 100), (1, "warm", 1000)] {
        script.span(step, start * MS..(start + 500 / (1 + 9 * number)) * MS, &[Unsigned(number), Bool(true)]);
        let mut member = [0; Member::ROOM];
        let length = Member { key: RequestKey::new(id, true), phase: Phase::Prefill, tokens: 1 }.write(&mut member);
        script.at((start + 1) * MS, Record::Members(SpanRef::Depth(0), member[..length].to_vec().leak()));
        script.request(id, start - 30 - 10 * number, 1, &[(start + 20, 1)], start + 20);
    }
    let home = saved([script]);
    assert_figures(&report(home.path(), &[])["serving"], json!({"completed": 2, "mean_queue_ms": 35}));
    let warm = report(home.path(), &["--warmup", "1"]);
    assert_figures(&warm["serving"], json!({"completed": 1, "in_warmup": 1, "mean_queue_ms": 40}));
    assert_figures(rows(&warm)["step"], json!({"count": 1, "max_ms": 50}));
}

#[test]
fn percentiles_are_exact_or_within_a_thousandth() {
    for count in [1001_u64, 300_001] {
        let mut script = Script::new();
        let (outer, inner) = (script.site(SiteKind::Span, "outer"), script.site(SiteKind::Span, "inner"));
        let length = |rank: u64| 1000 + rank * rank / 7000 + rank;
        let mut now = 100;
        for index in 0..count {
            let start = now;
            now += length(index * 7919 % count);
            script.span(inner, start..now, &[]);
        }
        script.span(outer, 1..now + 1, &[]);
        let report = report(saved([script]).path(), &[]);
        let rows = rows(&report);
        assert_figures(rows["outer"], json!({"count": 1, "self_ms": 100e-6}));
        assert_figures(rows["inner"], json!({"count": count, "total_ms": (now - 100) as f64 / 1e6}));
        assert_eq!(rows["inner"]["exact"], count < 100_000);
        for (key, per_mille) in [("p50_ms", 500), ("p90_ms", 900), ("p99_ms", 990), ("p99.9_ms", 999), ("max_ms", 1000)]
        {
            let error =
                rows["inner"][key].as_f64().unwrap() * 1e6 / length((count - 1) * per_mille / 1000) as f64 - 1.0;
            assert!(error.abs() < if count < 100_000 { 1e-9 } else { 1e-3 }, "{key} is off by {error}");
        }
    }
}

#[test]
fn self_time_leaves_out_children_on_threads_and_in_futures() {
    let program = Program::new(|_| {
        let wait =
            |ms| async move { tokio::time::sleep(std::time::Duration::from_millis(ms)).await }.in_span(span!("wait"));
        let parent = async {
            (span!("compute"), sleep_ms(20)).1;
            tokio::join!(wait(30), wait(60));
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(parent.in_span(span!("parent")));
        std::mem::forget(span!("hangs\u{1b}[2J"));
    });
    program.run(&[ON]);
    let report = report(program.home.path(), &[]);
    let rows = rows(&report);
    let figure = |name: &str, key: &str| rows[name][key].as_f64().unwrap();
    let children = figure("compute", "total_ms") + figure("wait", "max_ms");
    let own = figure("parent", "total_ms") - children;
    assert!((own - 10.0..=own + 1e-5).contains(&figure("parent", "self_ms")), "{report}");
    assert_figures(rows["hangs\u{1b}[2J"], json!({"count": 0, "unfinished": 1, "total_ms": 0}));
    assert!(program.tickline(&["report"]).stdout.contains("hangs\\u{1b}[2J"));
}

#[test]
fn sampling_changes_no_serving_figure_and_shows_in_the_totals() {
    let program = Program::new(|_| {
        let request = Request::new(1);
        request.arrived(4);
        for number in 0..16 {
            let step = step!("decode", number);
            step.requests([request]);
            let _span = span!("forward");
            request.tokens(2);
        }
        request.finished();
    });
    program.run(&[ON, ("TICKLINE_EVERY_STEPS", "4")]);
    let report = report(program.home.path(), &[]);
    assert_figures(&report["serving"], json!({"completed": 1, "total_output_tokens": 32, "mean_tokens_per_chunk": 2}));
    assert!(report["serving"]["mean_queue_ms"].as_f64().unwrap() > 0.0);
    assert_figures(rows(&report)["forward"], json!({"count": 4, "share_of_steps": 0.25}));
    assert_figures(rows(&report)["decode"], json!({"count": 16}));
    assert!(program.tickline(&["report"]).stdout.contains("in 25.0% of steps"));
}

#[test]
fn an_independent_client_counts_what_the_report_does() {
    if !has("Python", works(&["python3", "--version"])) {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    let mut server = bare_command(example("server"), home.path());
    server.args(["--serve", "--port", "0"]);
    let mut server = Running::start(server);
    let url = server.line_after("listening on ");
    let client = Command::new("python3")
        .arg(repository().join("examples/server/client.py"))
        .args([&url, "--requests", "8"])
        .output()
        .unwrap();
    let client: Value = serde_json::from_slice(&client.stdout).unwrap();
    server.signal(libc::SIGTERM);
    server.finish().succeeded();

    let serving = &report(home.path(), &[])["serving"];
    for key in ["completed", "total_input_tokens", "total_output_tokens"] {
        assert_eq!(serving[key], client[key], "{key}");
    }
    // A client cannot see a token before the server has it.
    assert!(
        ["mean_ttft_ms", "mean_e2el_ms"]
            .iter()
            .all(|key| (0.0..client[key].as_f64().unwrap()).contains(&serving[key].as_f64().unwrap()))
    );
}
