//! Requests on the timeline, and cuts of it.

use std::collections::BTreeSet;

use serde_json::json;
use tickline::{Request, counter, span, step};

use crate::report::report;
use crate::support::trace::Event;
use crate::support::{ON, Program, Running, TICKLINE, Trace, answer, bare_command, has, sleep_ms, status_kib, works};
use crate::viewers::{assert_opens_everywhere, viewer_check};

/// `a` is served by steps 0, 1 and 3, and is swapped out during step 2. `2` is served by steps 1 and 2.
fn serve_two() {
    let (_run, a, b) = (span!("run"), Request::new("a"), Request::new(2_u64));
    counter!("free", 9);
    a.arrived(10);
    a.state("WAITING");
    for number in 0..4 {
        let step = step!("step", number);
        match number {
            0 => (a.state("RUNNING"), step.requests([a.in_prefill(10)])).1,
            1 => (b.arrived(5_usize), step.requests([a.in_decode(1), b.in_prefill(5)])).1,
            2 => (a.state("SWAPPED"), step.requests([&b])).1,
            _ => (a.state("RUNNING"), a.state("RUNNING"), step.requests([a])).2,
        }
        let _span = span!("forward", number);
        sleep_ms(10);
        match number {
            2 => (b.tokens(3), b.cancelled(), b.tokens(1), b.finished()).3,
            _ => a.tokens(1),
        }
    }
    a.finished();
}

/// The request and the step at the ends of each arrow, as Perfetto binds them.
fn arrows(trace: &Trace) -> serde_json::Value {
    let query = "SELECT group_concat(link, ' ') AS links FROM (SELECT r.name || EXTRACT_ARG(s.arg_set_id, 'args.step') AS link \
                 FROM flow, slice r, slice s WHERE r.category = 'request' AND s.name = 'step' \
                 AND r.id IN (slice_out, slice_in) AND s.id IN (slice_out, slice_in) ORDER BY link)";
    viewer_check(trace, "sql", &[query])[0]["links"].clone()
}

#[test]
fn each_request_has_a_lane_with_its_states_and_arrows_to_its_batches() {
    let program = Program::new(|_| serve_two());
    let trace = program.run(&[ON]).trace();
    let lanes = "requests #1:\n  a\n    WAITING\n    RUNNING\n      first token\n    SWAPPED\n    RUNNING\nrequests #2:\n  2\n    first token\n";
    assert!(trace.outline().ends_with(lanes), "{}", trace.outline());
    let (a, b) = (trace.one("a"), trace.one("2"));
    assert_eq!([&a.args["prompt_tokens"], &a.args["output_tokens"], &b.args["output_tokens"]], [10, 3, 3]);
    assert_eq!([&a.args["ending"], &b.args["ending"]], ["finished", "cancelled"]);
    let mixed =
        json!({"step": 1, "batch_size": 2, "batch_type": "mixed", "scheduled_tokens": 6, "requests": ["a", "2"]});
    assert!(mixed.as_object().unwrap().iter().all(|(key, value)| trace.all("step")[1].args[key] == *value));
    let running: Vec<_> =
        trace.all("requests RUNNING").iter().map(|sample| sample.args["value"].as_f64().unwrap()).collect();
    assert_eq!(running, [1.0, 0.0, 1.0, 0.0, 0.0]);
    if has("Node.js", works(&["node", "--version"])) {
        assert_eq!(arrows(&trace), "21 a0 a3", "one to each batch that a request joins or rejoins");
        assert_eq!(arrows(&program.export(&["--request", "a"])), "a0 a1 a3");
    }
}

#[test]
fn export_cuts_by_request_steps_and_time() {
    let program = Program::new(|_| serve_two());
    let whole = program.run(&[ON]).trace();
    let numbers = |trace: &Trace| {
        trace.all("forward").iter().map(|span| span.args["number"].as_u64().unwrap()).collect::<Vec<_>>()
    };

    let one = program.export(&["--request", "a"]);
    assert_eq!((numbers(&one), one.all("2").len(), one.all("served").len()), (vec![0, 1, 3], 0, 6));
    assert_eq!(numbers(&program.export(&["--request", "2"])), [1, 2]);

    let steps = program.export(&["--steps", "1-2"]);
    assert_eq!((numbers(&steps), steps.all("served").len()), (vec![1, 2], 2));
    assert!(steps.one("run").dur < steps.one("run").args["unclipped_us"].as_f64().unwrap() - 19_000.0);
    assert!(steps.all("free").iter().all(|sample| sample.args["value"] == 9.0 && sample.ts >= steps.all("step")[0].ts));
    assert_opens_everywhere(&steps);

    let third = whole.all("forward")[2];
    let (from, to) = (format!("{}", (third.ts + 100.0) / 1e6), format!("{}us", third.ts as u64 + 200));
    assert_eq!(numbers(&program.export(&["--from", &from, "--to", &to])), [2]);
    for (arguments, expected) in
        [(["--request", "b"], "no request \"b\""), (["--steps", "9"], "no step"), (["--steps", "3-1"], "a range")]
    {
        assert!(program.tickline(&[&["export"], &arguments[..]].concat()).stderr.contains(expected));
    }
}

#[test]
fn a_capture_may_start_and_end_in_the_middle_of_requests() {
    let long = "x".repeat(100);
    let program = Program::new(|_| {
        let [early, late, other] = ["early", &format!("{long}1"), &format!("{long}2")].map(Request::new);
        tickline::start();
        early.arrived(1);
        tickline::stop();
        tickline::start();
        let queued = span!("queued").detach();
        queued.requests([early]);
        for request in [late, other, early, late] {
            if request != early {
                request.arrived(1);
            }
            request.tokens(1);
            request.finished();
        }
        Request::new("open").arrived(1);
    });
    let trace = program.run(&[]).traces().remove(1);
    assert_eq!(trace.one("early").fields(), json!({"output_tokens": 1, "ending": "finished", "partly_seen": true}));
    assert_eq!(trace.one("queued").args["requests"], json!(["early"]));
    assert!(trace.one("open").is_unfinished());
    assert_eq!(trace.all(&format!("{}…", &long[..52])).len(), 3);
    let last = trace.path.with_file_name("");
    let serving = &report(program.home.path(), &[last.to_str().unwrap()])["serving"];
    assert_eq!([&serving["completed"], &serving["partly_seen"]], [3, 2]);
    assert_eq!(program.export(&[last.to_str().unwrap(), "--request", &format!("{long}1")]).all("first token").len(), 2);
}

#[test]
fn ten_thousand_requests_share_a_few_lanes_and_a_large_batch_is_whole() {
    let program = Program::new(|_| {
        for number in 0..10_000_u64 {
            Request::new(number).arrived(1);
            number.checked_sub(7).inspect(|&oldest| Request::new(oldest).finished());
        }
        step!("large", 0)
            .requests((0..1000).map(|index| Request::new(format!("member-{index}")).in_prefill(index * 1000)));
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(trace.outline().matches("requests #").count(), 8);
    let large = &trace.one("large").args;
    assert_eq!((&large["requests"][999], &large["scheduled_tokens"]), (&json!("member-999"), &json!(499_500_000)));
}

/// Continuous batching: each request stays for 200 steps, and a new one takes its place.
fn decode_in_batches_of_256(id_bytes: usize, steps: u64) {
    let mut count = 0;
    let mut admit = || {
        count += 1;
        let request = Request::new(format!("cmpl-{count:0width$x}", width = id_bytes - "cmpl-".len()));
        request.arrived(100);
        request.state("WAITING");
        request.state("RUNNING");
        request
    };
    let mut batch: Vec<_> = (0..256).map(|place| (admit(), 1 + place * 200 / 256)).collect();
    for number in 0..steps {
        let step = step!("decode", number);
        step.requests(batch.iter().map(|(request, _)| request.in_decode(1)));
        for _ in 0..64 {
            drop(span!("layer"));
        }
        for (request, tokens_left) in &mut batch {
            request.tokens(1);
            *tokens_left -= 1;
            if *tokens_left == 0 {
                request.finished();
                *request = admit();
                *tokens_left = 200;
            }
        }
        counter!("kv", number % 100);
    }
}

#[test]
fn a_token_takes_at_most_64_bytes_and_every_batch_can_be_told() {
    const STEPS: u64 = 400;
    let program = Program::new(|id_bytes| decode_in_batches_of_256(id_bytes.parse().unwrap(), STEPS));
    for id_bytes in ["37", "50"] {
        let trace = program.run_with(id_bytes, &[ON]).trace();
        let bytes = trace.path.metadata().unwrap().len();
        println!("{:.1} bytes a token with ids of {id_bytes}", bytes as f64 / (256 * STEPS) as f64);
        assert!(bytes <= 64 * 256 * STEPS, "{bytes}");

        let ids = |step: &Event, key| -> BTreeSet<String> { serde_json::from_value(step.args[key].clone()).unwrap() };
        let whole = program.export(&["--steps", "0-"]);
        let mut members = BTreeSet::new();
        let mut ever = BTreeSet::new();
        for (step, whole_step) in trace.all("decode").into_iter().zip(whole.all("decode")) {
            members = match step.args.contains_key("requests") {
                true => ids(step, "requests"),
                false => &(&members - &ids(step, "requests_left")) | &ids(step, "requests_joined"),
            };
            assert_eq!((members.len(), &members), (256, &ids(whole_step, "requests")));
            ever.extend(members.clone());
        }
        assert_eq!(trace.all("served").len(), 2 * ever.len(), "each request has one arrow, with two ends");
    }
}

#[test]
fn a_process_that_stops_and_starts_again_is_one_process() {
    let program = Program::new(|_| {
        for names in [["load", "save"], ["save", "load"]] {
            tickline::start();
            std::mem::forget(span!("serving"));
            for name in names {
                drop(if name == "load" { span!("load").detach() } else { span!("save").detach() });
            }
            Request::new("a").arrived(1);
            Request::new("a").finished();
            tickline::stop();
        }
    });
    program.run(&[]);
    let trace = program.export(&["--all"]);
    assert_eq!(trace.events.iter().map(|event| event.pid).collect::<BTreeSet<_>>().len(), 1);
    assert_eq!(
        trace.outline(),
        "load #1:\n  load\n  load\nmain:\n  serving…\n  serving…\nrequests #1:\n  a\n  a\nsave #1:\n  save\n  save\n"
    );
}

#[test]
fn memory_stays_flat_over_ten_million_requests() {
    let program = Program::new(|_| {
        for number in 0..10_000_000_u64 {
            let request = Request::new(number);
            request.arrived(1);
            request.tokens(1);
            // One in a hundred is forgotten, as by a server with a leak.
            if number % 100 != 0 {
                request.finished();
            }
            if number % 20_000 == 0 {
                tickline::flush();
            }
            if number % 9_000_000 == 999_999 {
                answer(status_kib("VmHWM:"));
            }
        }
    });
    let run = program.run(&[ON, ("TICKLINE_JSON", "0")]);
    let peaks: Vec<u64> = run.answers().iter().map(|peak| peak.parse().unwrap()).collect();
    assert!(peaks[1] < peaks[0] + 4096, "{peaks:?}");

    let mut limited = bare_command("sh", program.home.path());
    limited.args(["-c", "ulimit -d 131072; exec \"$0\" report --json", TICKLINE]);
    let report: serde_json::Value = serde_json::from_str(&Running::start(limited).finish().succeeded().stdout).unwrap();
    assert_eq!([&report["serving"]["completed"], &report["serving"]["partly_seen"]], [9_900_000, 100_000]);
}

#[test]
fn usage_tracks_follow_the_process() {
    let program = Program::new(|_| {
        drop(span!("begin"));
        sleep_ms(200);
        let held = std::hint::black_box(vec![1_u8; 100 << 20]);
        sleep_ms(200);
        drop(held);
    });
    let trace = program.run(&[ON, ("TICKLINE_HOST_USAGE_HZ", "50")]).trace();
    let values = |name| trace.all(name).iter().map(|sample| sample.args["value"].as_f64().unwrap()).collect::<Vec<_>>();
    let highest = |name| values(name).into_iter().fold(0.0, f64::max);
    assert!((100.0..110.0).contains(&(highest("process memory, MiB") - values("process memory, MiB")[0])));
    assert!(highest("host memory, MiB") > 100.0 && highest("process CPU, % of a core") > 0.0);
    assert!((1.0..=100.0).contains(&highest("host CPU, % of all cores")));
    assert!(program.run(&[ON]).trace().all("process memory, MiB").is_empty());
}

#[test]
fn a_request_has_fields_and_is_found_by_its_clients_id_and_its_trace() {
    let program = Program::new(|_| {
        for (name, trace) in [("a", "4bf9"), ("b", "4bf9"), ("c", "00f0")] {
            let request = Request::new(name);
            request.arrived(1);
            request.record("id", format!("cmpl-{name}"));
            request.record("trace_id", trace);
            request.record("retries", 1);
            request.record("retries", 2);
            step!("step", 0).requests([request]);
            request.finished();
            request.record("late", true);
        }
    });
    let trace = program.run(&[ON]).trace();
    let expected = json!({
        "prompt_tokens": 1, "output_tokens": 0, "ending": "finished", "id": "cmpl-a", "trace_id": "4bf9", "retries": 2
    });
    assert_eq!(trace.one("a").fields(), expected);
    let found = |id| {
        let cut = program.export(&["--request", id]);
        ["a", "b", "c", "step"].map(|name| cut.all(name).len())
    };
    assert_eq!([found("cmpl-c"), found("4bf9")], [[0, 0, 1, 1], [1, 1, 0, 2]]);
    assert!(!program.tickline(&["export", "--request", "2"]).status.success());
}

#[test]
fn an_arrival_can_be_recorded_afterwards() {
    let program = Program::new(|_| {
        let _run = span!("run");
        let received = std::time::Instant::now();
        sleep_ms(50);
        let (early, late) = (Request::new("early"), Request::new("late"));
        late.arrived(1);
        early.arrived_ago(7, received.elapsed());
        for request in [early, late] {
            request.tokens(1);
            request.finished();
        }
    });
    let trace = program.run(&[ON]).trace();
    let (early, late) = (trace.one("early"), trace.one("late"));
    assert!(
        trace.one("run").start_ns() <= early.start_ns() + 1_000_000 && early.args["ttft_ms"].as_f64() >= Some(50.0)
    );
    assert!(early.start_ns() < late.start_ns() && trace.lost() == 0);
    let serving = &report(program.home.path(), &[])["serving"];
    assert!(serving["total_input_tokens"] == 8 && serving["max_ttft_ms"].as_f64() >= Some(50.0), "{serving}");
}
