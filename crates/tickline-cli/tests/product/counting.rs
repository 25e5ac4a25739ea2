//! Requests count as their clients would count them, in every command.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tickline_format::{Ending, Record, RequestEvent, RequestKey};
use tickline_report::{Options, Report};
use tickline_timeline::{Capture, Timeline};

use crate::report::{assert_figures, report, saved};
use crate::support::script::{MS, Script};
use crate::support::tickline;

/// What one process saw of the request `a`: its arrival, the time of each token, and its end, in milliseconds.
fn view(arrival: u64, tokens: &[u64], end: u64) -> Script {
    let mut script = Script::new();
    script.request("a", arrival, 5, &tokens.iter().map(|&at| (at, 1)).collect::<Vec<_>>(), end);
    script
}

/// Events of the request `id`, one every 10 ms from `start` on: `a` arrives, `t` is a token, `p` preempts it, `f` finishes
/// it, `c` cancels it, and `.` is nothing.
fn tell(script: &mut Script, id: &'static str, start: u64, events: &str) {
    let key = RequestKey::new(id, true);
    script.at(start * MS, Record::Request(key, RequestEvent::Named(id)));
    for (letter, at) in events.chars().zip((start..).step_by(10)) {
        let event = match letter {
            'a' => RequestEvent::Arrived(5),
            't' => RequestEvent::Tokens(1),
            'p' => RequestEvent::State("PREEMPTED"),
            'f' => RequestEvent::Ended(Ending::Finished),
            'c' => RequestEvent::Ended(Ending::Cancelled),
            _ => continue,
        };
        script.at(at * MS, Record::Request(key, event));
    }
}

fn told(start: u64, events: &str) -> Script {
    let mut script = Script::new();
    tell(&mut script, "a", start, events);
    script
}

fn serving(scripts: impl IntoIterator<Item = Script>) -> Value {
    report(saved(scripts).path(), &[])["serving"].take()
}

/// One completed request, with its tokens, its TTFT and its end-to-end time.
#[track_caller]
fn assert_one(scripts: impl IntoIterator<Item = Script>, [tokens, ttft, e2el]: [u64; 3]) {
    let expected = json!({
        "completed": 1, "partly_seen": 0, "cancelled": 0, "total_input_tokens": 5, "total_output_tokens": tokens,
        "mean_ttft_ms": ttft, "mean_e2el_ms": e2el,
    });
    assert_figures(&serving(scripts), expected);
}

#[test]
fn one_id_in_several_processes_is_one_request_where_it_can_be() {
    let engine = || view(10, &[30, 40, 50], 55);
    // A router that records no tokens, one that passes them on, and one that sends all as one chunk.
    assert_one([view(0, &[], 60), engine()], [3, 30, 50]);
    assert_one([view(0, &[33, 43, 53], 54), engine()], [3, 33, 53]);
    assert_one([view(0, &[58], 60), engine()], [1, 58, 58]);
    // Ranks in step, and an engine that leaves the tokens to its front end.
    assert_one([engine(), view(11, &[31, 41, 51], 56)], [3, 20, 40]);
    assert_one([engine(), view(12, &[], 90)], [3, 20, 40]);

    // Prefill and decode apart: alone, with a long wait in the second, and under either kind of router.
    let (prefill, decode) = (|| view(10, &[50], 52), || view(65, &[80, 90, 100], 100));
    assert_one([prefill(), decode()], [4, 40, 90]);
    assert_one([prefill(), view(65, &[9000, 9010], 9010)], [3, 40, 9000]);
    assert_one([view(0, &[], 110), prefill(), decode()], [4, 50, 100]);
    assert_one([view(0, &[55, 85, 95, 105], 110), prefill(), decode()], [4, 55, 105]);
    assert_figures(
        &serving([prefill(), decode()]),
        json!({"max_itl_ms": 30, "median_itl_ms": 10, "mean_tpot_ms": 16.666667}),
    );

    // It ends as its last part does.
    assert_figures(&serving([prefill(), told(60, "attc")]), json!({"completed": 0, "cancelled": 1}));
    assert_figures(&serving([prefill(), told(60, "a")]), json!({"completed": 0, "partly_seen": 1}));
}

#[test]
fn replicas_that_use_the_same_ids_serve_separate_requests() {
    for (other, tokens) in [
        (view(10, &[60, 70, 80], 80), 3),
        // It lies within the first, which cannot have passed its tokens on.
        (view(10, &[20, 30], 30), 2),
        (view(10, &[55, 60, 65], 65), 3),
        (view(100, &[150, 160, 170], 170), 3),
    ] {
        let mut first = view(0, &[50, 60, 70], 70);
        // This keeps the two captures in one run.
        first.request("1", 500, 5, &[], 500);
        assert_figures(&serving([first, other]), json!({"completed": 3, "total_output_tokens": 3 + tokens}));
    }
    let integer = || {
        let mut script = Script::new();
        script.request("7", 0, 5, &[(20, 1)], 20);
        script
    };
    assert_figures(&serving([integer(), integer()]), json!({"completed": 2}));
    assert_figures(&serving([view(0, &[], 50), view(10, &[], 60)]), json!({"completed": 2}));
}

#[test]
fn an_id_that_is_used_again_and_again_is_joined_each_time() {
    let [mut router, mut engine] = [Script::new(), Script::new()];
    for start in (0..1000).map(|round| 100 * round) {
        router.request("a", start, 5, &[], start + 60);
        engine.request("a", start + 10, 5, &[(start + 30, 2)], start + 50);
    }
    assert_figures(
        &serving([router, engine]),
        json!({"completed": 1000, "total_output_tokens": 2000, "max_ttft_ms": 30, "mean_ttft_ms": 30}),
    );
}

#[test]
fn concurrent_requests_with_one_id_are_counted_and_have_no_latencies() {
    for (events, count, tokens) in [("aattff", 2, 2), ("atattftf", 2, 4), ("aattfatftf", 3, 4)] {
        let mut script = told(0, events);
        // Afterwards the id is good again.
        tell(&mut script, "a", 1000, "a......tf");
        let report = report(saved([script]).path(), &[]);
        let expected = json!({
            "completed": count + 1, "duplicate_ids": count, "partly_seen": 0, "total_input_tokens": 5 * (count + 1),
            "total_output_tokens": tokens + 1, "mean_ttft_ms": 70, "max_itl_ms": 0,
        });
        assert_figures(&report["serving"], expected);
        let warning = report["warnings"][0].as_str().unwrap();
        assert!(
            warning.starts_with(&format!("{count} requests are left out of the latencies"))
                && warning.contains("same id")
        );
    }
    // Two layers of one server may both mark the arrival.
    assert_one([told(0, "aattf")], [2, 20, 30]);
}

fn csv_column(path: &Path, name: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_path(path).unwrap();
    let column = reader.headers().unwrap().iter().position(|heading| heading == name).unwrap();
    reader.records().map(|row| row.unwrap()[column].to_owned()).collect()
}

/// A request whose prefill and decode ran apart, with four tokens and a TTFT of 40 ms, and then two that share an id.
pub(crate) fn split_and_duplicated() -> tempfile::TempDir {
    let mut decode = view(65, &[80, 90, 100], 100);
    tell(&mut decode, "twice", 200, "aattff");
    saved([view(10, &[50], 52), decode])
}

#[test]
fn every_command_counts_alike() {
    let home = split_and_duplicated();
    let run = |arguments: &str| {
        let run = tickline(home.path(), &arguments.split(' ').collect::<Vec<_>>()).succeeded();
        assert!(
            run.stderr.contains("warning: 2 requests are left out of the latencies"),
            "{arguments}: {}",
            run.stderr
        );
        run.stdout
    };
    let json = |arguments| serde_json::from_str::<Value>(&run(arguments)).unwrap();

    let by = json("report --json --by output_tokens");
    let groups = by["by"]["requests"][0]["groups"].as_array().unwrap();
    assert_eq!((groups.len(), &groups[0]["value"], &groups[0]["count"]), (1, &json!("4"), &json!(1)));

    let diff = json("diff tickline-out tickline-out --json");
    let before = |name| &diff["serving"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()["before"];
    assert_figures(before("TTFT"), json!({"count": 1, "p50_ms": 40}));
    assert_figures(before("ITL"), json!({"count": 3, "p50_ms": 10}));

    run("parse --input-path tickline-out --format csv");
    let requests = home.path().join("output/request.csv");
    assert_eq!(csv_column(&requests, "reply_token_size"), ["4", "", ""]);
    assert_eq!(csv_column(&requests, "first_token_latency(ms)"), ["40.000000", "", ""]);

    run("report --html page.html");
    let page = fs::read_to_string(home.path().join("page.html")).unwrap();
    assert!(page.contains(r#""counts":{"all":3,"#), "{:?}", page.split(r#""counts":"#).nth(1).map(|it| &it[..80]));
    run("export --format parquet");
}

#[test]
fn all_requests_in_flight_count_up_to_a_limit_past_which_there_are_no_figures() {
    const COUNT: u64 = 60_000;
    let mut script = Script::new();
    for number in 0..COUNT {
        script.request(format!("r{number}").leak(), 0, 1, &[(10, 1), (30, 1)], 40);
    }
    let home = saved([script]);
    let whole = report(home.path(), &[]);
    assert_figures(&whole["serving"], json!({"completed": COUNT, "partly_seen": 0, "mean_itl_ms": 20}));
    assert_eq!(whole["serving_withheld"], Value::Null);

    let mut timeline = Timeline::new(vec![Capture::open(&home.path().join("tickline-out/1")).unwrap()]);
    timeline.limit_memory(16 << 20);
    let limited = Report::new(&timeline, Options::default(), drop).unwrap();
    assert_eq!(json!(limited)["serving"], Value::Null);
    assert!(limited.to_string().contains("no serving figures, because more requests were in flight"));
    assert!(limited.warnings()[0].contains("requests were cut off"));
}

#[test]
fn a_preemption_that_is_still_open_counts() {
    let pause = ".".repeat(30);
    // It goes on without a word, it is cancelled, or the recording ends.
    for rest in ["tf", "c", ""] {
        let mut script = told(0, &format!("attp{pause}{rest}"));
        tell(&mut script, "usual", 0, &format!("a{}f", "t".repeat(33)));
        let finding = report(saved([script]).path(), &[])["findings"][0].take();
        assert_eq!([&finding["cause"], &finding["request"]], ["preempted", "a"], "{rest}");
        assert!(finding["causes_ms"]["preempted"].as_f64().unwrap() >= 300.0, "{finding}");
    }
}
