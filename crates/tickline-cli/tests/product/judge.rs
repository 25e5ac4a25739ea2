//! How well slow steps and slowdowns are found, in scripted recordings that have none of the machine's own noise. With
//! `--nocapture`, these tests print the figures in `docs/report.md`.

use std::collections::BTreeSet;

use serde_json::Value;
use tempfile::TempDir;
use tickline_format::{Ending, RequestEvent};

use crate::support::gpu_server::GpuServer;
use crate::support::report;
use crate::support::script::MS;
use crate::support::serving::Engine;

const SEEDS: std::ops::Range<u64> = 0..10;

fn findings(home: &TempDir) -> Vec<Value> {
    report(home.path(), &[])["findings"].as_array().unwrap().clone()
}

fn with_cause(home: &TempDir, cause: &str) -> Vec<Value> {
    findings(home).into_iter().filter(|finding| finding["cause"] == cause).collect()
}

#[test]
fn single_steps_a_fifth_slower_are_caught_and_healthy_ones_are_not() {
    let (mut planted, mut caught, mut healthy, mut flagged) = (0, 0, 0, 0);
    for seed in SEEDS {
        let is_planted = |number: u64| number > 100 && number % 47 == seed;
        let home = GpuServer::new(seed).run(3000, |number| if is_planted(number) { 0.2 } else { 0.0 });
        let rows = report(home.path(), &[])["slow_steps"].take();
        let slow: BTreeSet<_> = rows.as_array().unwrap().iter().map(|row| row["number"].as_u64().unwrap()).collect();
        for number in 0..3000 {
            let (all, found) =
                if is_planted(number) { (&mut planted, &mut caught) } else { (&mut healthy, &mut flagged) };
            *all += 1;
            *found += u32::from(slow.contains(&number));
        }
    }
    println!("caught {caught} of {planted} slow steps, and flagged {flagged} of {healthy} healthy ones");
    assert!(100 * caught >= 95 * planted && 200 * flagged <= healthy);
}

#[test]
fn a_healthy_server_has_no_finding() {
    let noisy: Vec<_> = SEEDS.flat_map(|seed| findings(&GpuServer::new(seed).run(3000, |_| 0.0))).collect();
    assert!(noisy.is_empty(), "{noisy:#?}");
}

#[test]
fn a_lasting_tenth_is_reported_once_with_its_start_and_its_span() {
    let mut worst = [0, 0];
    for seed in SEEDS {
        let start = 600 + 150 * seed;
        let run = |steps| GpuServer::new(seed).run(steps, |number| if number >= start { 0.1 } else { 0.0 });
        let found = findings(&run(4000));
        let [first] = &found[..] else { panic!("{found:#?}") };
        assert_eq!([&first["cause"], &first["span"]], ["slowdown", "sample"], "{first:#}");
        assert!(first["count"].as_u64().unwrap().abs_diff(4000 - start) < 200, "{first:#}");
        let noticed = (100..=200).step_by(25).find(|more| !with_cause(&run(start + more), "slowdown").is_empty());
        worst = [worst[0].max(first["step"].as_u64().unwrap().abs_diff(start)), worst[1].max(noticed.unwrap())];
    }
    println!("its start is off by {} steps at most, and it is reported within {}", worst[0], worst[1]);
    assert!(worst[0] <= 200);
}

#[test]
fn twice_the_time_is_a_slowdown_among_very_noisy_steps() {
    let mut server = GpuServer::new(1);
    server.noise = 0.3;
    let home = server.run(2000, |number| if number >= 1000 { 1.0 } else { 0.0 });
    assert_eq!(with_cause(&home, "slowdown").len(), 1, "{:#?}", findings(&home));
}

#[test]
fn a_gradual_slowdown_and_one_that_passes_say_so() {
    let gradual = findings(&GpuServer::new(1).run(3000, |number| number as f64 / 6000.0));
    assert!(
        gradual.iter().filter(|it| it["cause"] == "slowdown").count() == 1
            && gradual[0]["text"].as_str().unwrap().contains("slower and slower"),
        "{gradual:#?}"
    );
    let passing =
        findings(&GpuServer::new(1).run(3000, |number| if (1000..1500).contains(&number) { 0.5 } else { 0.0 }));
    assert!(passing.len() == 1 && passing[0]["text"].as_str().unwrap().contains("until"), "{passing:#?}");
    assert!(passing[0]["count"].as_u64().unwrap().abs_diff(500) < 25, "{passing:#?}");
}

#[test]
fn a_slow_start_is_not_taken_for_the_usual_speed() {
    let slower_by = |number| if (150..2000).contains(&number) { 0.0 } else { 0.25 };
    let found = with_cause(&GpuServer::new(2).run(3000, slower_by), "slowdown");
    assert!(found.len() == 1 && found[0]["step"].as_u64().unwrap().abs_diff(2000) < 50, "{found:#?}");
}

#[test]
fn many_mildly_slow_steps_are_one_finding() {
    let found = findings(&GpuServer::new(3).run(3000, |number| if number % 7 == 0 { 0.25 } else { 0.0 }));
    assert!(found.len() == 1 && found[0]["span"] == "sample", "{found:#?}");
    assert!((400..=430).contains(&found[0]["count"].as_u64().unwrap()), "{found:#?}");
}

#[test]
fn every_slow_step_is_counted_and_its_gaps_are_not_told_again() {
    let mut engine = Engine::new();
    for request in 0..5000 {
        let id = format!("r{request}");
        engine.arrive(&id, 4);
        for index in 0..6 {
            let parts = [("forward", 3 * MS), ("kv_swap", 60 * MS + 1000 * request)];
            engine.step("decode", &[(&id, 1)], &parts[..if index == 5 { 2 } else { 1 }]);
        }
        engine.finish(&id);
    }
    let found = findings(&engine.save());
    assert!(found.len() == 1 && found[0]["span"] == "kv_swap" && found[0]["count"] == 5000, "{found:#?}");
    assert!((found[0]["total_ms"].as_f64().unwrap() - 5000.0 * 62.4995).abs() < 1.0, "{found:#?}");
}

#[test]
fn a_long_queue_says_why() {
    let reason = |change: fn(&mut GpuServer)| {
        let mut server = GpuServer::new(4);
        change(&mut server);
        findings(&server.run(1500, |_| 0.0))[0]["reason"].clone()
    };
    assert_eq!(reason(|server| server.max_batch = 8), "batch_full");
    assert_eq!(reason(|server| server.blocks = Some(8)), "kv_cache_full");
    assert_eq!(reason(|server| (server.chunk, server.rate) = (32, 5.0)), "prefills");
}

#[test]
fn a_stall_between_steps_counts_only_while_requests_wait() {
    let run = |has_request| {
        let mut engine = Engine::new();
        for round in 0..20 {
            let id = format!("r{round}");
            if round == 10 && has_request {
                engine.arrive(&id, 4);
                engine.span(("reload_weights", 400 * MS));
            } else {
                engine.now += 400 * MS;
                engine.arrive(&id, 4);
            }
            (0..10).for_each(|_| _ = engine.step("decode", &[(&id, 1)], &[("forward", 5 * MS)]));
            engine.finish(&id);
        }
        findings(&engine.save())
    };
    assert_eq!(run(false), [] as [Value; 0]);
    let found = run(true);
    assert!(
        found.len() == 1 && found[0]["cause"] == "between_steps" && found[0]["span"] == "reload_weights",
        "{found:#?}"
    );
    assert!(found[0]["evidence"].to_string().contains("It kept 1 request in the queue"), "{found:#?}");
}

#[test]
fn steps_that_all_wait_for_a_core_are_starved_or_throttled() {
    let run = |is_throttled| {
        let mut engine = Engine::new();
        engine.preempted_ns = Some(80 * MS);
        for number in 0..40 {
            engine.step("decode", &[], &[("forward", 40 * MS)]);
            if is_throttled && number % 2 == 0 {
                engine.counter("cgroup throttled, ms", 160.0 + f64::from(number));
            }
        }
        findings(&engine.save())
    };
    for (found, cause) in [(run(false), "starved"), (run(true), "throttled")] {
        assert!(found.len() == 1 && found[0]["cause"] == cause && found[0]["count"] == 40, "{found:#?}");
        assert!((found[0]["total_ms"].as_f64().unwrap() - 3200.0).abs() < 1.0, "{found:#?}");
    }
}

#[test]
fn failed_requests_are_a_finding() {
    let mut engine = Engine::new();
    for index in 0..10 {
        let id = format!("r{index}");
        engine.arrive(&id, 4);
        engine.step("decode", &[(&id, 1)], &[("forward", 5 * MS)]);
        engine.tell(&id, RequestEvent::Ended(if index < 2 { Ending::Finished } else { Ending::Failed }));
    }
    let found = findings(&engine.save());
    assert!(found.len() == 1 && found[0]["cause"] == "failures" && found[0]["request"] == "r2", "{found:#?}");
    assert!(found[0]["text"].as_str().unwrap().starts_with("8 of 10 requests failed"), "{found:#?}");
}
