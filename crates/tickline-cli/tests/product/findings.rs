//! The report's first finding names a planted cause, and a clean run has none.

use std::ops::Range;

use serde_json::Value;
use tickline::{span, step};
use tickline_format::fields::Value::{Bool, F64, Text, Unsigned};
use tickline_format::{Context, Member, Phase, Record, RequestEvent, RequestKey, SiteKind, SpanRef, StepRef, Usage};

use crate::support::script::{MS, Script};
use crate::support::*;

/// A server whose steps take about 10 ms, give or take a tenth.
struct Server {
    script: Script,
    now: u64,
    noise: u64,
    /// The step, and then its spans.
    sites: [u32; 4],
}

/// What is odd about a step, in milliseconds.
#[derive(Clone, Copy, Default)]
struct Odd {
    forward: u64,
    sample: u64,
    all_reduce: u64,
    descheduled: u64,
    batch: u32,
    prefill_tokens: u32,
}

impl Server {
    fn new(seed: u64) -> Self {
        let mut script = Script::new();
        let sites = [
            (SiteKind::Step, "decode"),
            (SiteKind::Span, "forward"),
            (SiteKind::Span, "all_reduce"),
            (SiteKind::Span, "sample"),
        ];
        Self { sites: sites.map(|(kind, name)| script.site(kind, name)), script, now: MS, noise: seed }
    }

    fn step(&mut self, number: u64, odd: Odd) -> Range<u64> {
        self.noise = self.noise.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let start = self.now;
        let step = StepRef { site: self.sites[0], number };
        let mut fields = Vec::new();
        [Unsigned(number), Bool(true)].into_iter().for_each(|value| tickline_format::fields::push(&mut fields, value));
        self.script.at(start, Record::Begin { site: step.site, fields: fields.leak() });
        self.script.at(start, Record::Context(Context { step: Some(step), ..Context::default() }));
        let decodes = (0..odd.batch).map(|_| (Phase::Decode, 1));
        for (phase, tokens) in decodes.chain((odd.prefill_tokens > 0).then_some((Phase::Prefill, odd.prefill_tokens))) {
            let mut bytes = [0; Member::ROOM];
            let length = Member { key: RequestKey(2), phase, tokens }.write(&mut bytes);
            self.script.at(start, Record::Members(SpanRef::Depth(0), bytes[..length].to_vec().leak()));
        }
        let lengths = [
            (7 + odd.forward + odd.descheduled) * MS + (self.noise >> 43),
            odd.all_reduce * MS + 1,
            (2 + odd.sample) * MS,
        ];
        for (&site, length) in self.sites[1..].iter().zip(lengths) {
            self.script.span(site, self.now..self.now + length, &[]);
            self.now += length;
        }
        let usage = Usage(
            [self.now - start - (odd.descheduled + odd.all_reduce) * MS, 0, odd.descheduled.min(1), 0, 0].map(Some),
        );
        for record in
            [Record::Usage(SpanRef::Depth(0), usage), Record::End { depth: 0 }, Record::Context(Context::default())]
        {
            self.script.at(self.now, record);
        }
        start..self.now
    }

    fn run(mut self, odd: impl Fn(u64) -> Odd) -> Script {
        (0..2000).for_each(|number| _ = self.step(number, odd(number)));
        self.script
    }
}

/// Each finding's command must work.
fn findings(scripts: impl IntoIterator<Item = Script>) -> Vec<Value> {
    let home = tempfile::tempdir().unwrap();
    (1..).zip(scripts).for_each(|(pid, script)| script.save(home.path(), pid));
    let findings = report(home.path(), &[])["findings"].as_array().unwrap().clone();
    for finding in &findings {
        let command = finding["command"].as_str().unwrap().replacen("tickline", TICKLINE, 1);
        assert!(bare_command("sh", home.path()).args(["-c", &command]).output().unwrap().status.success(), "{command}");
    }
    let text = tickline(home.path(), &["report"]).succeeded().stdout;
    assert!(text.starts_with(
        &findings.first().map_or("Nothing stands out.".into(), |it| format!("1. {}", it["text"].as_str().unwrap()))
    ));
    findings
}

#[track_caller]
fn assert_only(findings: &[Value], cause: &str, span: Option<&str>, ms: f64) {
    let [first] = findings else { panic!("{findings:#?}") };
    assert_eq!((first["cause"].as_str(), first["span"].as_str()), (Some(cause), span), "{first:#}");
    assert!((first["causes_ms"][cause].as_f64().unwrap() / ms - 1.0).abs() < 0.2, "{first:#}");
}

fn at(planted: u64, odd: Odd) -> impl Fn(u64) -> Odd {
    move |number| if number % 1000 == planted { odd } else { Odd::default() }
}

#[test]
fn a_clean_run_has_none_even_with_a_slow_start_ranks_and_rare_large_batches() {
    let odd = |number| match number {
        0 => Odd { forward: 500, batch: 1, ..Odd::default() },
        _ if number % 700 == 0 => Odd { forward: 30, batch: 64, ..Odd::default() },
        _ => Odd { forward: number % 4 * 3, batch: 1 + number as u32 % 4, ..Odd::default() },
    };
    assert_eq!(findings([1, 2, 3].map(|seed| Server::new(seed).run(odd))), [] as [Value; 0]);
}

#[test]
fn a_rare_slow_branch() {
    let found = findings([Server::new(1).run(at(777, Odd { sample: 8, ..Odd::default() }))]);
    assert_only(&found, "computing", Some("sample"), 8.0);
    assert_eq!((&found[0]["count"], found[0]["step"].as_u64().unwrap() % 1000), (&2.into(), 777));
}

#[test]
fn a_descheduled_thread_and_a_throttled_one() {
    let script =
        || Server::new(1).run(|number| Odd { descheduled: if number == 100 { 40 } else { 0 }, ..Odd::default() });
    let found = findings([script()]);
    assert_only(&found, "off_cpu", Some("forward"), 40.0);
    assert!(found[0]["text"].as_str().unwrap().contains("descheduled"));

    let mut throttled = script();
    let site = throttled.site(SiteKind::Counter, "cgroup throttled, ms");
    for (ms, value) in [(1, 0.0), (1150, 41.0), (1400, 0.0)] {
        let mut fields = Vec::new();
        tickline_format::fields::push(&mut fields, F64(value));
        throttled.at(ms * MS, Record::Begin { site, fields: fields.leak() });
    }
    assert_only(&findings([throttled]), "throttled", Some("forward"), 40.0);
}

#[test]
fn a_slow_rank_always_and_once() {
    let ranks = |slow: Odd, waiting: Odd, when: fn(u64) -> bool| {
        [waiting, slow, waiting].map(|odd| Server::new(1).run(|number| if when(number) { odd } else { Odd::default() }))
    };
    let (slow, waiting) = (Odd { forward: 6, ..Odd::default() }, Odd { all_reduce: 6, ..Odd::default() });
    let found = findings(ranks(slow, waiting, |_| true));
    assert_only(&found, "rank", Some("forward"), 6.0);
    assert_eq!(found[0]["process"], "script (pid 2)");

    let found = findings(ranks(Odd { forward: 30, ..slow }, Odd { all_reduce: 30, ..waiting }, |number| number == 50));
    assert_only(&found, "computing", Some("forward"), 30.0);
    assert_eq!(found[0]["process"], "script (pid 2)");
    // Where the other rank was held up between its steps, and where none was recorded.
    let waits = || Server::new(1).run(at(50, Odd { all_reduce: 30, ..waiting }));
    assert_only(&findings([waits(), Server::new(1).run(|_| Odd::default())]), "rank", Some("all_reduce"), 30.0);
    assert_only(&findings([waits()]), "off_cpu", Some("all_reduce"), 30.0);
}

#[test]
fn replicas_with_other_batches_are_no_slow_ranks() {
    let replica = |batch: u32| {
        let mut server = Server::new(1);
        server.sites[2] = server.script.site(SiteKind::Span, "norm");
        server.run(|_| Odd { batch, forward: batch.into(), ..Odd::default() })
    };
    assert_eq!(findings([replica(2), replica(8)]), [] as [Value; 0]);
}

/// Two requests that get a token from each step, apart from what `between` puts in before the 100th.
fn decoding(odd: Odd, between: impl FnOnce(&mut Server)) -> Script {
    let (mut server, mut between, mut chunks) = (Server::new(1), Some(between), Vec::new());
    for number in 0..200 {
        if let Some(between) = between.take_if(|_| number == 100) {
            between(&mut server);
        }
        let odd = if number == 100 { odd } else { Odd::default() };
        chunks.push((server.step(number, Odd { batch: 2, ..odd }).end / MS, 1));
    }
    ["it's; a", "b"].into_iter().for_each(|id| server.script.request(id, 0, 5, &chunks, server.now / MS));
    server.script
}

#[test]
fn a_long_prefill_stalls_decodes_in_their_step_or_between_two() {
    let mixed = decoding(Odd { forward: 120, prefill_tokens: 2048, ..Odd::default() }, |_| {});
    assert_only(&findings([mixed]), "prefill", None, 120.0);
    let apart = decoding(Odd::default(), |server| {
        let site = server.script.site(SiteKind::Step, "prefill");
        server.script.span(site, server.now..server.now + 120 * MS, &[Unsigned(100), Bool(true), Text("other")]);
        server.now += 120 * MS;
    });
    assert_only(&findings([apart]), "prefill", None, 120.0);
}

#[test]
fn a_preempted_request_and_a_queued_one() {
    let preempted = decoding(Odd::default(), |server| {
        for (id, (ms, state)) in
            ["it's; a", "b"].into_iter().flat_map(|id| [(id, (0, "SWAPPED")), (id, (300, "RUNNING"))])
        {
            server
                .script
                .at(server.now + ms * MS, Record::Request(RequestKey::new(id, true), RequestEvent::State(state)));
        }
        server.now += 300 * MS;
    });
    let found = findings([preempted]);
    assert_only(&found, "preempted", None, 300.0);

    let mut queued = Script::new();
    for (index, id) in (0..).zip(["a", "b", "late", "d", "e"]) {
        let start = 1000 * index + if id == "late" { 400 } else { 2 };
        queued.request(id, 1000 * index, 5, &[(start + 20, 1)], start + 21);
        queued.at(start * MS, Record::Request(RequestKey::new(id, true), RequestEvent::State("RUNNING")));
    }
    let found = findings([queued]);
    assert_only(&found, "queued", None, 398.0);
    assert_eq!(found[0]["request"], "late");
}

#[test]
fn a_real_sleep_is_found_off_the_cpu_under_sampling() {
    let program = Program::new(|_| {
        for number in 0..200 {
            let _step = step!("decode", number);
            drop(span!("forward"));
            let _sample = span!("sample");
            sleep_ms(if number == 77 { 1000 } else { 1 });
        }
    });
    program.run(&[("TICKLINE_EVERY_STEPS", "16"), ("TICKLINE_SLOW", "decode>500ms")]);
    let first = &report(program.home.path(), &[])["findings"][0];
    assert!(first["cause"] == "off_cpu" && first["span"] == "sample" && first["step"] == 77, "{first:#}");
}
