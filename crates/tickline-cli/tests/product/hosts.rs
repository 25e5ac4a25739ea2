//! Transfers: the alignment of hosts, the breakdown of hops, and exposed time.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;
use tickline::Transfer;
use tickline_format::fields::Value::{Bool, Unsigned};
use tickline_format::{Leg, SiteKind};

use crate::support::script::{MS, Script};
use crate::support::*;
use crate::viewers::assert_opens_everywhere;

const US: u64 = 1000;
const SECOND: u64 = 1000 * MS;

fn export(home: &std::path::Path, more: &[&str]) -> (Trace, String) {
    let said = tickline(home, &[&["export", "-o", "all.json"], more].concat()).succeeded().stderr;
    (Trace::load(&home.join("all.json")), said)
}

fn clock<'a>(report: &'a Value, host: &str) -> &'a Value {
    report["clocks"].as_array().unwrap().iter().find(|clock| clock["host"] == host).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// Each is pid 1. The second is 3 s ahead and runs 100 ppm fast, and the third 20 s behind, slow, and wandering.
fn three_hosts() -> [Script; 3] {
    let mut hosts = [Script::new(), Script::new(), Script::new()];
    (hosts[0].host, hosts[0].began_ms) = ("a", 20_000);
    (hosts[1].host, hosts[1].began_ms, hosts[1].clock) = ("b", 23_000, |ns| ns + ns / 10_000);
    (hosts[2].host, hosts[2].clock) = ("c", |ns| ns - ns / 10_000 + (8e3 * (ns as f64 / 1e9).sin()) as u64);
    hosts
}

/// Sends a message on each link every 5 ms for 10 s. Each takes from 12 µs to a millisecond.
fn talk(hosts: &mut [Script; 3], links: &[(usize, usize)], is_acknowledged: bool) -> usize {
    let mut state = 1_u64;
    let mut delay = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        12 * US + ((state >> 54).pow(4) >> 20)
    };
    for (token, (round, &(from, to))) in
        (1..).zip((1..2000).flat_map(|round| links.iter().map(move |link| (round, link))))
    {
        let sent = round * 5 * MS;
        let (received, back) = (sent + delay(), delay());
        let legs = [
            (from, Leg::Send, sent),
            (to, Leg::Receive, received),
            (to, Leg::Reply, received + US),
            (from, Leg::Acknowledged, received + US + back),
        ];
        for (host, leg, at) in legs.into_iter().take(if is_acknowledged { 4 } else { 2 }) {
            hosts[host].leg(10 + leg as u32, leg, at..at + 100, [token, 0, 0]);
        }
    }
    for host in hosts {
        let site = host.site(SiteKind::Span, "true second");
        (1..10).for_each(|second| host.free_span(1, site, second * SECOND..second * SECOND + 1, &[], &[]));
    }
    1999 * links.len() * if is_acknowledged { 2 } else { 1 }
}

/// Returns the report, once every message has an arrow that runs forward.
fn align(links: &[(usize, usize)], is_acknowledged: bool) -> (Value, Trace) {
    let (home, mut hosts) = (tempfile::tempdir().unwrap(), three_hosts());
    let messages = talk(&mut hosts, links, is_acknowledged);
    hosts.into_iter().for_each(|host| host.save(home.path(), 1));
    // A host with no transfer cannot be told from an older run.
    let all: &[&str] = if links.len() == 1 { &["--all"] } else { &[] };
    let (trace, said) = export(home.path(), all);
    assert_eq!(trace.all("sent").len() + trace.all("replied").len(), 2 * messages, "{said}");
    assert_eq!(trace.all("process_name").len(), 3);
    (report(home.path(), all), trace)
}

#[test]
fn chains_and_rings_of_skewed_hosts_align_within_their_bounds() {
    for (links, is_acknowledged) in [(&[(0, 1), (1, 2)][..], true), (&[(0, 1), (1, 2), (2, 0)], false)] {
        let (report, trace) = align(links, is_acknowledged);
        let marks = |host: &str| {
            let process = trace
                .all("process_name")
                .into_iter()
                .find(|it| it.args["name"].as_str().unwrap().contains(&format!("({host},")));
            trace
                .all("true second")
                .into_iter()
                .filter(|mark| mark.pid == process.unwrap().pid)
                .map(|mark| mark.ts)
                .collect::<Vec<_>>()
        };
        // The host whose wall clock is furthest behind seems to have begun first.
        assert_eq!(clock(&report, "c")["aligned_by"], "reference");
        for (host, skew_ms, drift_ppm) in [("a", 20_000.0, 100.0), ("b", 23_000.0, 200.0)] {
            let (clock, bound) = (clock(&report, host), number(&clock(&report, host)["error_us"]));
            assert!(
                bound < if is_acknowledged { 50.0 } else { 150.0 }
                    && (number(&clock["correction_ms"]) + skew_ms).abs() * 1000.0 <= bound,
                "{clock}"
            );
            assert!((number(&clock["drift_ppm"]) - drift_ppm).abs() <= number(&clock["drift_error_ppm"]), "{clock}");
            assert!(
                marks(host).iter().zip(marks("c")).filter(|&(own, reference)| (own - reference).abs() <= bound).count()
                    == 9
            );
        }
    }
}

#[test]
fn what_cannot_be_aligned_says_so() {
    let (report, _) = align(&[(1, 0)], false);
    assert_eq!(
        ["a", "b", "c"].map(|host| &clock(&report, host)["aligned_by"]),
        ["one-way transfers", "one-way transfers", "wall time"]
    );
    assert!(clock(&report, "c")["text"].as_str().unwrap().contains("only wall time was used"));
    assert!(
        (number(&clock(&report, "a")["correction_ms"]) - 3000.0).abs() < 1.0
            && clock(&report, "a")["error_us"].is_null()
    );
    assert!(report["links"][0]["wire_time"] == "one-way" && report["links"][0]["one_way_error_ms"].is_null());
}

#[test]
fn real_processes_with_skewed_clocks_align_over_loopback() {
    let program = Program::new(|address| {
        let mut token = [0; 8];
        if address.is_empty() {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            answer(listener.local_addr().unwrap());
            let mut peer = listener.accept().unwrap().0;
            while peer.read_exact(&mut token).is_ok() {
                let transfer = Transfer::from_token(u64::from_le_bytes(token));
                let _receiving = transfer.receive();
                transfer.reply();
                peer.write_all(&token).unwrap();
            }
            return;
        }
        let mut peer = TcpStream::connect(address).unwrap();
        for _ in 0..1000 {
            let transfer = Transfer::new();
            drop(transfer.send(8, 8));
            peer.write_all(&transfer.token().to_le_bytes()).and_then(|()| peer.read_exact(&mut token)).unwrap();
            transfer.acknowledged();
            sleep_ms(1);
        }
    });
    let Some(clocks) = simulated("clocks.c", &program.path("clocks.so"), &[]) else { return };
    let since = clock_ns(libc::CLOCK_MONOTONIC);
    let skewed = [
        ON,
        ("LD_PRELOAD", &clocks),
        ("SKEW_NS", "7000000000"),
        ("DRIFT_PPM", "100"),
        ("DRIFT_SINCE_NS", &since.to_string()),
    ];
    let mut server = program.start(&skewed);
    Running::start(program.command(&[], &server.hear(), &[ON])).finish().succeeded();
    let own_trace = server.finish().succeeded().trace();

    let (trace, said) = export(program.home.path(), &[]);
    assert!(trace.all("sent").len() + trace.all("replied").len() == 4000 && said.contains("corrected by"), "{said}");
    let clock = &report(program.home.path(), &[])["clocks"][1];
    let began = own_trace.base_time_nanoseconds as i64 - 7_000_000_000 - lead_ns(libc::CLOCK_REALTIME);
    let ahead_us = 7e6 + (began - since) as f64 * 1e-7;
    println!("{clock}");
    assert!(
        (1000.0 * number(&clock["correction_ms"]) + ahead_us).abs() <= number(&clock["error_us"]),
        "{clock} {ahead_us}"
    );
}

#[test]
fn the_worked_hop_gives_bloombees_figures() {
    let (home, mut sender, mut receiver) = (tempfile::tempdir().unwrap(), Script::new(), Script::new());
    let (step, mut at) = (sender.site(SiteKind::Step, "decode"), MS);
    for (leg, us) in [(Leg::Compute, 51_780), (Leg::DeviceToHost, 450), (Leg::Serialize, 180)] {
        sender.leg(1, leg, at..at + us * US, [7, 0, 0]);
        at += us * US;
    }
    sender.leg(1, Leg::Send, at..at + US, [7, 2 * 8853, 8853]);
    receiver.leg(1, Leg::Receive, at + 1500 * US..at + 4000 * US, [7, 0, 0]);
    receiver.leg(1, Leg::Deserialize, at + 1500 * US..at + 1700 * US, [7, 0, 0]);
    receiver.leg(1, Leg::Reply, at + 3820 * US..at + 3821 * US, [7, 0, 0]);
    sender.leg(1, Leg::Acknowledged, at + 4490 * US..at + 4491 * US, [7, 0, 0]);
    sender.free_span(1, step, MS..at + 5000 * US, &[Unsigned(0), Bool(true)], &[]);
    sender.save(home.path(), 1);
    receiver.save(home.path(), 2);

    let report = report(home.path(), &[]);
    let (link, exposed) = (&report["links"][0], &report["exposed"][0]["exposed"]);
    let shown = |row: &Value, keys: &[&str]| {
        keys.iter().map(|key| format!("{:.2}", number(&row[key]))).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        shown(link, &["T_GPU_to_CPU_ms", "T_CPU_to_NIC_ms", "push_e2e_ms", "recv_proc_ms", "T_NIC_to_NIC_ms"]),
        "0.45 0.18 4.49 2.32 2.17"
    );
    assert_eq!(
        shown(link, &["total_comm_ms", "compute_percent", "NetworkBandwidth_MBps", "serialize_ratio"]),
        "2.80 94.87 4.08 0.50"
    );
    assert_eq!(
        shown(link, &["one_way_ms", "T_NIC_to_CPU_ms", "CommunicationVolume_KB", "InferenceLatency_ms"]),
        "1.50 0.20 8.65 57.41"
    );
    assert!(link["wire_time"] == "round trip" && link["T_CPU_to_GPU_ms"].is_null());
    assert_eq!(
        shown(exposed, &["T_GPU_Compute_ms", "T_GPU_to_CPU_ms", "T_NIC_to_NIC_ms", "recv_proc_ms", "idle_ms"]),
        "51.78 0.45 2.17 2.32 0.51"
    );
}

/// The shares of the receiver's one step, from 10 to 20 ms, in nanoseconds. Each micro-batch is six rising times.
fn shares(batches: &[Vec<u64>], computes: &[Range<u64>]) -> [BTreeMap<String, u64>; 2] {
    let (home, mut sender, mut receiver) = (tempfile::tempdir().unwrap(), Script::new(), Script::new());
    let step = receiver.site(SiteKind::Step, "decode");
    receiver.free_span(1, step, 10 * MS..20 * MS, &[Unsigned(0), Bool(true)], &[]);
    for (token, times) in (1..).zip(batches) {
        let legs = [Leg::DeviceToHost, Leg::Serialize, Leg::Send, Leg::Deserialize, Leg::HostToDevice];
        for (leg, time) in legs.into_iter().zip(times.windows(2)) {
            (if leg as u8 <= Leg::Send as u8 { &mut sender } else { &mut receiver }).leg(
                2,
                leg,
                time[0]..time[1],
                [token, 0, 0],
            );
        }
        receiver.leg(2, Leg::Receive, times[3]..times[5], [token, 0, 0]);
    }
    computes.iter().for_each(|time| receiver.leg(1, Leg::Compute, time.clone(), [99, 0, 0]));
    sender.save(home.path(), 1);
    receiver.save(home.path(), 2);
    let report = report(home.path(), &[]);
    let in_ns = |(key, ms): (&String, &Value)| (key.clone(), (number(ms) * 1e6).round() as u64);
    ["exposed", "raw"].map(|which| report["steps"][0][which].as_object().unwrap().iter().map(in_ns).collect())
}

proptest! {
    #![proptest_config(Config { cases: 40, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn exposed_parts_sum_to_the_step(
        batches in prop::collection::vec(prop::collection::btree_set(5 * MS..25 * MS, 6).prop_map(Vec::from_iter), 1..6),
        computes in prop::collection::vec((9 * MS..19 * MS, MS + 1..3 * MS).prop_map(|(start, length)| start..start + length), 1..4),
    ) {
        let [exposed, raw] = shares(&batches, &computes);
        prop_assert_eq!(exposed.values().sum::<u64>(), 10 * MS);
        prop_assert!(exposed.iter().all(|(key, &ns)| ns <= raw[key]));
        let is_computing = |at: &u64| computes.iter().any(|time| time.contains(at));
        let by_sampling = (10 * MS..20 * MS).step_by(1000).filter(is_computing).count() as u64 * 1000;
        prop_assert!(exposed["T_GPU_Compute_ms"].abs_diff(by_sampling) <= 4000);
    }
}

#[test]
fn a_segment_behind_computing_has_no_exposed_time() {
    let batch = |times: [u64; 6]| Vec::from(times.map(|tenths| tenths * MS / 10));
    let [exposed, raw] = shares(
        &[batch([80, 90, 100, 110, 110, 110]), batch([120, 130, 140, 150, 160, 170])],
        &[11 * MS..14 * MS, 14 * MS..18 * MS],
    );
    let keys = [
        "T_GPU_to_CPU_ms",
        "T_CPU_to_NIC_ms",
        "T_NIC_to_NIC_ms",
        "T_NIC_to_CPU_ms",
        "T_CPU_to_GPU_ms",
        "T_GPU_Compute_ms",
        "idle_ms",
    ];
    assert_eq!(
        [raw, exposed].map(|shares| keys.map(|key| shares[key] / MS)),
        [[1, 1, 2, 1, 1, 7, 2], [0, 0, 1, 0, 0, 7, 2]]
    );
}

#[test]
fn the_example_pipeline_is_one_trace_with_a_straggler() {
    let home = tempfile::tempdir().unwrap();
    let mut command = bare_command(example("pipeline"), home.path());
    // Transfers escape sampling, also where a step's inside is held back.
    command.envs([("TICKLINE_EVERY_STEPS", "2"), ("TICKLINE_SLOW", "decode>1m")]);
    let trace = Running::start(command).finish().succeeded().trace();
    assert_eq!([trace.all("sent").len(), trace.all("replied").len()], [2 * 720; 2]);
    let report = report(home.path(), &[]);
    for link in report["links"].as_array().unwrap() {
        assert_eq!((&link["transfers"], link["steps"].as_array().unwrap().len()), (&240.into(), 60));
    }
    assert_eq!(
        [&report["stragglers"][0]["process"], &report["serving"]["total_output_tokens"]],
        [&Value::from("stage 1"), &240.into()]
    );
    assert_eq!(report["straggler_by_step"].as_array().unwrap().len(), 60);
    assert_opens_everywhere(&trace);
}

#[test]
fn stragglers_are_sought_within_each_replica() {
    let program = Program::new(|argument| {
        let (replica, work_ms) = argument.split_once(' ').unwrap();
        let replica: u64 = replica.parse().unwrap();
        for number in 0..6 {
            // In half of the steps, the two replicas happen to have batches of one size.
            let _step = tickline::step!("step", number, replica, batch_size = 1 + replica * (number % 2));
            crate::support::sleep_ms(work_ms.parse().unwrap());
        }
    });
    let start = |argument| Running::start(program.command(&[], argument, &[ON, ("TICKLINE_LABEL", argument)]));
    for process in ["0 1", "0 60", "1 200", "1 120"].map(start) {
        process.finish();
    }
    let report = report(program.home.path(), &["--all"]);
    let rows = report["stragglers"].as_array().unwrap().iter().filter(|row| row["straggled"].as_u64() >= Some(5));
    let mut slowest: Vec<_> =
        rows.map(|row| (row["process"].as_str().unwrap(), row["steps"].as_u64().unwrap())).collect();
    slowest.sort_unstable();
    assert_eq!(slowest, [("0 60", 6), ("1 200", 6)]);
}
