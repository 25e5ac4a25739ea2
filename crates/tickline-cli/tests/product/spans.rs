//! Synchronous spans, their fields and where they are drawn.

use std::time::{Duration, SystemTime};

use serde_json::json;
use tickline::{counter, event, profile_span, span, step, then};

use crate::support::{ON, Program, answer, sleep_ms};

#[test]
fn the_attribute_works_on_functions_methods_and_generics() {
    struct Engine(usize);
    impl Engine {
        #[profile_span(name = "modelExec", domain = "ModelExecute", fields(size = self.0, extra))]
        fn execute(&mut self, extra: u8) -> Result<usize, std::num::ParseIntError> {
            Ok(r#match("7".parse::<usize>()?, "a secret prompt"))
        }
    }
    #[profile_span]
    fn r#match<T>(value: T, _prompt: impl AsRef<str>) -> T
    where
        T: Copy,
    {
        #![allow(clippy::needless_return)]
        return value;
    }
    const LINE: u32 = line!() - 7;

    let trace = Program::new(|_| assert_eq!(Engine(4).execute(2), Ok(7))).run(&[ON]).trace();
    assert_eq!(trace.outline(), "main:\n  modelExec\n    match\n");
    assert_eq!(trace.one("modelExec").cat, "ModelExecute");
    assert_eq!(trace.one("modelExec").fields(), json!({"size": 4, "extra": 2}));
    assert_eq!(json!(trace.one("match").args), json!({"location": format!("{}:{LINE}", file!())}));
}

#[test]
fn steps_phases_events_and_counters_are_drawn_in_place() {
    let program = Program::new(|_| {
        let _step = step!("decode", 7, batch_size = 2);
        let phase = span!("sample");
        event!("preempt", blocks = 3);
        let phase = then!(phase, "detokenize");
        let _phase = then!(phase, format!("send {}", 1), bytes = 9);
        counter!("free", 5);
        counter!(String::from("free"), -2.5);
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(trace.outline(), "main:\n  decode\n    sample\n      preempt\n    detokenize\n    send 1\n");
    assert_eq!(trace.one("decode").fields(), json!({"step": 7, "sampled": true, "batch_size": 2}));
    assert_eq!(trace.one("send 1").fields(), json!({"bytes": 9}));
    assert_eq!(trace.one("sample").end_ns() + 1, trace.one("detokenize").start_ns());
    let values: Vec<_> = trace.all("free").iter().map(|sample| sample.args["value"].as_f64().unwrap()).collect();
    assert_eq!(values, [5.0, -2.5, -2.5], "the last value is repeated at the end");
}

#[test]
fn fields_keep_their_types_and_the_last_value_wins() {
    let program = Program::new(|_| {
        let span = span!(
            "typed",
            small = -3_i8,
            exact = 1_u64 << 53,
            large = u64::MAX,
            low = i64::MIN,
            single = 0.1_f32,
            nan = f64::NAN,
            truth = true,
            "dotted.text" = String::from("héllo"),
            absent = None::<u8>,
            wait = Duration::from_millis(1500),
            replaced = 1,
            location = "mine",
        );
        (0..100_000).for_each(|index| span.record("latest", index));
        span.record("replaced", "later");
    });
    let expected = json!({
        "small": -3, "exact": 1_u64 << 53, "large": u64::MAX.to_string(), "low": i64::MIN.to_string(), "single": 0.1,
        "nan": "NaN", "truth": true, "dotted.text": "héllo", "wait": 1.5, "replaced": "later", "location_": "mine",
        "latest": 99_999,
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(trace.one("typed").fields(), expected);
    assert_eq!(std::fs::read_to_string(&trace.path).unwrap().matches("\"replaced\"").count(), 1);
}

#[test]
fn long_text_is_cut_between_characters_and_marked() {
    let program = Program::new(|_| {
        let (fits, long) = ("é".repeat(2048), "é".repeat(1_000_000));
        span!("three", a = fits, b = long, c = long).record(&long, &long);
        drop(span!("seven", a = long, b = long, c = long, d = long, e = long, f = long, g = 1));
    });
    let trace = program.run(&[ON]).trace();
    let cut = "é".repeat(2046) + "…";
    assert_eq!(trace.one("three").fields(), json!({"a": "é".repeat(2048), "b": cut, "c": cut, cut.clone(): cut}));
    assert_eq!(trace.one("seven").args["f"], "é".repeat(1021) + "…");
}

#[test]
fn nothing_is_evaluated_while_off() {
    fn never() -> u64 {
        panic!("evaluated")
    }
    let program = Program::new(|_| {
        let _step = step!("step", never(), value = never());
        let _span = then!(span!(never().to_string()), "next", value = never());
        event!("event", value = never());
        counter!("counter", never());
    });
    assert_eq!(program.run(&[]).stderr, "");
}

#[test]
fn spans_that_cannot_nest_go_to_a_lane() {
    let program = Program::new(|_| {
        let _outer = span!("outer");
        let (first, second) = (span!("first"), span!("second"));
        first.record("order", 1);
        drop(first);
        drop(span!("inner"));
        drop(second);
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(trace.outline(), "main:\n  outer\n    second\n      inner\noverlapping #1:\n  first\n");
    assert_eq!(trace.one("first").fields(), json!({"order": 1}));
    assert!(trace.one("first").end_ns() < trace.one("inner").start_ns());
}

#[test]
fn a_detached_span_ends_on_another_thread() {
    let program = Program::new(|_| {
        let queued = span!("queued", id = 1).detach();
        drop(span!("meanwhile"));
        let _forever = std::mem::ManuallyDrop::new(span!("queued", id = 2).detach());
        let finish = move || {
            sleep_ms(60);
            queued.record("worker", 3);
        };
        std::thread::spawn(finish).join().unwrap();
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(trace.outline(), "main:\n  meanwhile\nqueued #1:\n  queued\nqueued #2:\n  queued…\n");
    assert_eq!(trace.all("queued")[0].fields(), json!({"id": 1, "worker": 3}));
    assert!(trace.all("queued")[0].dur >= 60_000.0);
}

#[test]
fn times_agree_with_the_system_on_both_clocks() {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    let program = Program::new(|_| {
        drop(span!("first use"));
        sleep_ms(40);
        let (before, span, begun) = (now(), span!("timed"), now());
        sleep_ms(120);
        let (ending, (), ended) = (now(), drop(span), now());
        [before, begun, ending, ended].into_iter().for_each(answer);
    });
    for counter in ["on", "off"] {
        let run = program.run(&[ON, ("TICKLINE_CPU_COUNTER", counter)]);
        let bounds: Vec<u64> = run.answers().iter().map(|time| time.parse().unwrap()).collect();
        let trace = run.trace();
        let timed = trace.one("timed");
        for (time, bounds) in [timed.start_ns(), timed.end_ns()].into_iter().zip(bounds.chunks(2)) {
            assert!((bounds[0] - 20_000..bounds[1] + 20_000).contains(&(trace.base_time_nanoseconds + time)));
        }
    }
}

#[test]
fn the_process_is_named_by_its_label_and_rank() {
    let program = Program::new(|label| {
        drop(span!("work"));
        if !label.is_empty() {
            tickline::flush();
            tickline::set_label(label);
        }
    });
    let name =
        |label, settings: &[_]| program.run_with(label, settings).trace().one("process_name").args["name"].clone();
    assert!(name("", &[ON]).as_str().unwrap().starts_with("product-"));
    assert_eq!(name("", &[ON, ("TICKLINE_LABEL", "decode"), ("RANK", "3")]), "decode rank 3");
    assert_eq!(name("router", &[ON, ("TICKLINE_LABEL", "decode")]), "router");
}
