//! `tickline report --by`, and the bubbles between forward passes.

use serde_json::{Value, json};
use tickline::span;

use crate::report::report;
use crate::support::serving::{Engine, US};
use crate::support::{ON, Program, tickline};

fn curve<'a>(curves: &'a Value, name: &str) -> &'a Value {
    curves.as_array().unwrap().iter().find(|curve| curve["name"] == name).unwrap()
}

fn column(curve: &Value, key: &str) -> Value {
    curve["groups"].as_array().unwrap().iter().map(|group| group[key].clone()).collect()
}

#[test]
fn spans_take_the_batch_size_of_their_step() {
    let mut engine = Engine::new();
    engine.step("decode", &[("a", 1)], &[("forward", 900_000 * US)]);
    for size in (1..=4).cycle().take(40) {
        let members = [("a", 1), ("b", 1), ("c", 1), ("d", 1)];
        engine.step("decode", &members[..size], &[("forward", (2000 + 500 * size as u64) * US), ("sample", 250 * US)]);
    }
    let home = engine.save();
    let spans = &report(home.path(), &["--by", "batch_size", "--warmup", "1"])["by"]["spans"];
    let forward = curve(spans, "forward");
    assert_eq!(column(forward, "value"), json!(["1", "2", "3", "4"]));
    assert_eq!(column(forward, "max_ms"), json!([2.5, 3.0, 3.5, 4.0]));
    assert_eq!(forward["fit"], json!({"fixed_ms": 2.0, "ms_per_unit": 0.5, "r_squared": 1.0}));
    assert_eq!(
        [&curve(spans, "decode")["fit"]["fixed_ms"], &curve(spans, "sample")["fit"]["ms_per_unit"]],
        [2.25, 0.0]
    );

    let text = tickline(home.path(), &["report", "--by", "batch_size"]).succeeded().stdout;
    assert!(text.contains("forward by batch_size, ms: P50 ≈ 2.00 + 0.500 × batch_size"), "{text}");
    let unknown = tickline(home.path(), &["report", "--by", "batchsize"]);
    assert!(!unknown.status.success() && unknown.stderr.contains("batch_size, batch_type"), "{}", unknown.stderr);
}

#[test]
fn latencies_grow_with_the_prompt() {
    let mut engine = Engine::new();
    for tokens in [100, 200, 400] {
        engine.arrive("r", tokens);
        engine.step("prefill", &[("r", tokens as u32)], &[("forward", 10 * tokens * US)]);
        engine.finish("r");
    }
    let by = &report(engine.save().path(), &["--by", "prompt_tokens"])["by"];
    assert_eq!(column(curve(&by["requests"], "TTFT"), "p50_ms"), json!([1.0, 2.0, 4.0]));
}

#[test]
fn countless_values_become_few_groups_and_stay_text() {
    let program = Program::new(|_| {
        for length in 0..5000_u64 {
            drop(span!("work", length, text = format!("\u{1b}[2J{length}")));
        }
    });
    program.run(&[ON, ("TICKLINE_JSON", "0")]);
    for (field, most, last) in [("length", 25, "4096 to 4999"), ("text", 201, "(others)")] {
        let by = &report(program.home.path(), &["--by", field])["by"];
        let groups = by["spans"][0]["groups"].as_array().unwrap();
        assert!(groups.len() <= most && groups.last().unwrap()["value"] == last, "{by}");
        assert_eq!(groups.iter().map(|group| group["count"].as_u64().unwrap()).sum::<u64>(), 5000);
    }
    let text = program.tickline(&["report", "--by", "text"]).succeeded().stdout;
    assert!(text.contains("\\u{1b}[2J") && !text.contains('\u{1b}'));
}

#[test]
fn bubbles_leave_out_the_passes_that_sampling_hid() {
    let run = |every| {
        let mut engine = Engine::new();
        engine.every = every;
        for number in 0..20 {
            engine.now += if number == 9 { 5_000_000 * US } else { 0 };
            engine.step("decode", &[], &[("forward", 3000 * US), ("sample", 1000 * US)]);
        }
        engine.save()
    };
    let bubbles = &report(run(1).path(), &[])["bubbles"][0];
    assert_eq!(["count", "p50_ms", "max_ms", "typical_share"].map(|key| &bubbles[key]), [19.0, 1.0, 5001.0, 0.25]);
    assert!(tickline(run(1).path(), &["report"]).stdout.contains("P50 1.00 ms, which is 25.0% of a typical cycle"));
    assert_eq!(report(run(4).path(), &[])["bubbles"], json!([]));
}
