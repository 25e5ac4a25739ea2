//! `tickline report --html`, in Chromium.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use tickline_format::RequestEvent::{Ended, State};
use tickline_format::{Ending, Leg, Loss, LossCause, Member, Phase, Record, RequestKey, SiteKind, SpanRef, fields};

use crate::report::report;
use crate::support::script::{MS, Script};
use crate::support::serving::{Engine, US};
use crate::support::{Running, bare_command, example, files, tickline};
use crate::viewers::{check_file, has_browser};

/// The page's data, and what the browser made of it if there is one. It has then asked for nothing, logged no error, and
/// fitted both a phone and a desktop.
fn page(home: &Path, flags: &[&str]) -> (Value, Option<Value>) {
    tickline(home, &[&["report", "--html", "report.html"], flags].concat()).succeeded();
    let path = home.join("report.html");
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.len() < 5_000_000 && path.metadata().unwrap().permissions().mode() & 0o077 == 0);
    let data = text.split_once(r#"type="application/json">"#).unwrap().1.split_once("</script>").unwrap().0;
    (serde_json::from_str(data).unwrap(), has_browser().then(|| check_file(&path, "page", &[])))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

#[track_caller]
fn assert_has(text: &Value, part: &str) {
    assert!(text.as_str().unwrap().contains(part), "{part:?} is not in {text}");
}

/// What the legend of a chart said as the pointer crossed it in 160 moves.
fn readings<'a>(shown: &'a Value, title: &str) -> Vec<&'a str> {
    let chart = list(&shown["charts"]).iter().find(|chart| chart["title"] == title).unwrap();
    list(&chart["readings"]).iter().map(|reading| reading.as_str().unwrap()).collect()
}

/// Steps of 10 ms, each of which gives each request a token.
fn decode(engine: &mut Engine, ids: &[&str], steps: u64) {
    let members: Vec<_> = ids.iter().map(|&id| (id, 1)).collect();
    for _ in 0..steps {
        engine.step("decode", &members, &[("forward", 10 * MS)]);
    }
}

fn largest(numbers: &Value) -> f64 {
    numbers.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).fold(f64::MIN, f64::max)
}

#[test]
fn the_example_server_gets_every_part() {
    let home = tempfile::tempdir().unwrap();
    let mut server = bare_command(example("server"), home.path());
    server.args(["--requests", "12"]);
    Running::start(server).finish().succeeded();
    let Some(shown) = page(home.path(), &["--by", "batch_size"]).1 else { return };
    let parts = ["Findings", "Latency", "Step time", "Time by phase", "By batch_size", "Counters", "Requests", "Spans"];
    // Whether a step was slow, and has stacks to show, is chance.
    let sections: Vec<_> =
        shown["sections"].as_array().unwrap().iter().filter(|&title| title != "Stacks").cloned().collect();
    assert_eq!(sections[..parts.len()], parts);
    assert!(list(&shown["charts"]).len() >= 12 && shown["blank_charts"] == 0, "{shown}");
    assert_ne!(shown["backgrounds"][0], shown["backgrounds"][1]);
    assert_eq!(shown["tables"]["Requests"].as_array().unwrap().len(), 12);
    // The check has sorted the spans by their count.
    assert_eq!(shown["tables"]["Spans"][0][0], "detokenize");
}

#[test]
fn the_example_pipeline_gets_its_findings_and_links() {
    let home = tempfile::tempdir().unwrap();
    Running::start(bare_command(example("pipeline"), home.path())).finish().succeeded();
    let Some(shown) = page(home.path(), &[]).1 else { return };
    let (report, text) = (report(home.path(), &[]), shown["text"].as_str().unwrap());
    let [finding, command] =
        ["text", "command"].map(|key| text.find(&report["findings"][0][key].as_str().unwrap().replace('`', "")));
    assert!(finding.is_some() && finding < command && command < text.find("TTFT, P50"), "{text}");
    for (section, key) in [("Links", "links"), ("Stragglers", "stragglers")] {
        assert_eq!(shown["tables"][section].as_array().unwrap().len(), report[key].as_array().unwrap().len());
    }
    let compute = list(&shown["headings"]["Links"]).iter().position(|heading| heading == "compute").unwrap();
    assert!(list(&shown["tables"]["Links"]).iter().any(|row| row[compute] != "–"), "{}", shown["tables"]["Links"]);
    assert_has(&shown["texts"]["Clocks"], "processes read the same clock");
    assert!(text.contains("Exposed time") && !text.contains("NaN") && !text.contains("undefined"), "{text}");
}

#[test]
fn recorded_text_stays_text() {
    let hostile =
        ["</script><img src=x onerror=alert(1)>", "<!--<script>", "<iframe src=x>&amp;", "{data} ${a} \u{2028}"];
    let mut engine = Engine::new();
    for size in [1, 2, 3, 4, 4, 4] {
        let members = hostile.map(|id| (id, 1));
        hostile.iter().for_each(|id| engine.arrive(id, 1));
        engine.tell(hostile[0], State(hostile[0]));
        engine.counter(&format!("kv{}", hostile[2]), size as f64);
        engine.step(hostile[0], &members[..size], &[(hostile[1], 900 * US), (hostile[2], 90 * US), (hostile[3], US)]);
        hostile.iter().for_each(|id| engine.finish(id));
    }
    let Some(shown) = page(engine.save().path(), &["--by", "batch_size"]).1 else { return };
    assert!(!shown["tags"].as_array().unwrap().iter().any(|tag| tag == "img" || tag == "iframe"));
    assert!(shown["text"].as_str().unwrap().contains("Nothing stands out."));
    for (table, text) in ["Spans", "Requests"].into_iter().flat_map(|table| hostile.map(|text| (table, text))) {
        assert!(shown["tables"][table].as_array().unwrap().iter().any(|row| row[0] == text), "{text} in {table}");
    }
}

#[test]
fn a_large_capture_gives_a_small_page_with_its_peaks() {
    let mut engine = Engine::new();
    let long = |number: u64| format!("{number}{}", "<".repeat(250));
    for number in 0..60_000 {
        let (id, is_peak) = (number.to_string(), number == 31_337);
        engine.arrive(&id, 1);
        engine.counter("kv_free_blocks", if is_peak { 1e6 } else { (number % 7) as f64 / 7.0 });
        engine.counter(&long(number % 50), 1.0 / (1 + number) as f64);
        engine.step("decode", &[(&id, 1)], &[("forward", if is_peak { 9000 } else { 1000 } * US)]);
        engine.finish(&id);
    }
    (100..5000).for_each(|number| engine.span((&long(number), US)));
    let (data, shown) = page(engine.save().path(), &[]);
    assert_eq!([&data["timelines"][0]["max_ms"], &data["counters"]["curves"][0]["values"]].map(largest), [9.0, 1e6]);
    assert!(data["waterfall"]["requests"].as_array().unwrap().iter().any(|request| request["id"] == "31337"));
    let counts = data["histograms"][0]["counts"].as_array().unwrap().iter().map(|count| count.as_u64().unwrap());
    assert_eq!(counts.filter(|&count| count > 0).collect::<Vec<_>>(), [59_999, 1]);
    assert_eq!(data["phases"]["steps"][0]["phase_ms"], json!([1.000133]));
    let Some(shown) = shown else { return };
    assert_has(&shown["texts"]["Spans"], "of 4,902 rows.");
    assert_has(&shown["texts"]["Requests"], "of 60,000 requests");
    // Each peak is narrower than a pixel, and the pointer moves by several.
    for (chart, peak) in [("decode", "9 ms, step 31337"), ("KV cache", "1,000,000")] {
        let hits = readings(&shown, chart).iter().filter(|reading| reading.starts_with(peak)).count();
        assert!((2..12).contains(&hits), "{hits} in {:?}", readings(&shown, chart));
    }
}

#[test]
fn what_has_one_value_gets_no_chart() {
    let mut engine = Engine::new();
    engine.counter("alone", -1.0);
    engine.arrive("only", 1);
    decode(&mut engine, &["only"], 1);
    engine.finish("only");
    let Some(shown) = page(engine.save().path(), &["--by", "batch_size"]).1 else { return };
    assert_eq!([&shown["charts"], &shown["tables"]["Counters"]], [&json!([]), &json!([["alone", "-1"]])]);
    assert_has(&shown["texts"]["Latency"], "10 ms, from 1 value");
    assert_has(&shown["texts"]["By batch_size"], "All have the value 1.");
}

#[test]
fn failures_come_first_and_are_drawn() {
    let mut engine = Engine::new();
    for number in 0..10 {
        let id = format!("r{number}");
        engine.arrive(&id, 1);
        decode(&mut engine, &[&id], 2);
        engine.now += 5 * MS;
        engine.tell(&id, Ended(if number < 2 { Ending::Finished } else { Ending::Failed }));
    }
    let Some(shown) = page(engine.save().path(), &[]).1 else { return };
    assert_eq!(shown["alerts"], json!(["8 of 10 requests failed. See finding 1."]));
    assert_eq!(shown["links"], json!([{"request": "r2", "percent": [20, 30]}]));
    assert_eq!(shown["waterfall"]["r2"], json!([["to the first token", 40], ["decoding", 40], ["no more output", 20]]));
    assert_eq!(list(&shown["tables"]["Requests"]).iter().filter(|row| row[1] == "failed").count(), 8);
}

#[test]
fn a_hang_comes_first_with_the_requests_that_it_left() {
    let mut engine = Engine::new();
    engine.arrive("stuck", 1);
    decode(&mut engine, &["stuck"], 100);
    let (site, mut values) = (engine.script.site(SiteKind::Step, "decode"), Vec::new());
    [fields::Value::Unsigned(100), fields::Value::Bool(true)].into_iter().for_each(|it| fields::push(&mut values, it));
    engine.script.at(engine.now, Record::Begin { site, fields: values.leak() });
    let (key, mut member) = (RequestKey::new("stuck", true), [0; Member::ROOM]);
    let length = Member { key, phase: Phase::Decode, tokens: 1 }.write(&mut member);
    engine.script.at(engine.now, Record::Members(SpanRef::Depth(0), member[..length].to_vec().leak()));
    engine.now += 99_000 * MS;
    engine.counter("alive", 1.0);
    let Some(shown) = page(engine.save().path(), &[]).1 else { return };
    assert_eq!(
        shown["alerts"],
        json!(["The server hung. See finding 1.", "1 request had not ended when the recording did. Show the first."])
    );
    assert_eq!(shown["links"], json!([{"percent": [1, 100]}]));
    assert_eq!(list(&shown["waterfall"]["stuck"]).last(), Some(&json!(["no more output", 99])));
}

#[test]
fn a_recording_that_is_cut_short_gets_no_all_clear() {
    let mut engine = Engine::new();
    decode(&mut engine, &[], 300);
    let home = engine.save();
    let segment =
        fs::File::options().write(true).open(&files(&home.path().join("tickline-out/1"), "tickline")[0]).unwrap();
    segment.set_len(segment.metadata().unwrap().len() - 10).unwrap();
    let Some(shown) = page(home.path(), &[]).1 else { return };
    assert_has(list(&shown["alerts"]).last().unwrap(), "what cannot be read is left out");
    assert!(!shown["text"].as_str().unwrap().contains("Nothing stands out"), "{}", shown["text"]);
}

#[test]
fn cancellations_and_lost_events_come_first() {
    let mut engine = Engine::new();
    engine.arrive("impatient", 1);
    decode(&mut engine, &["impatient"], 5);
    engine.tell("impatient", Ended(Ending::Cancelled));
    decode(&mut engine, &[], 5);
    let loss = Loss { cause: LossCause::RingsFull, events: 3, details: 1, since: 80 * MS };
    engine.script.at(90 * MS, Record::Loss(loss));
    let Some(shown) = page(engine.save().path(), &[]).1 else { return };
    let lost = "3 events and 1 detail were lost: the rings were full (TICKLINE_MAX_MEMORY).";
    assert_eq!(shown["alerts"], json!(["1 of 1 request was cancelled.", lost]));
    assert_eq!(shown["links"][0]["percent"][0], 80);
}

/// It is queued for 100 ms, decodes for 100, is preempted for 500, is in a state of its own for 100, and decodes for 200.
fn live_through_a_preemption(engine: &mut Engine, id: &str) {
    engine.arrive(id, 1);
    for (state, steps) in [("WAITING", 10), ("RUNNING", 10), ("SWAPPED", 50), ("restoring", 10), ("RUNNING", 20)] {
        engine.tell(id, State(state));
        decode(engine, if state == "RUNNING" { std::slice::from_ref(&id) } else { &[] }, steps);
    }
    engine.finish(id);
}

#[test]
fn the_waterfall_draws_the_states_that_any_process_recorded() {
    let mut engine = Engine::new();
    live_through_a_preemption(&mut engine, "victim");
    let home = engine.save();
    let pieces = json!([
        ["queued", 10],
        ["to the first token", 1],
        ["decoding", 9],
        ["preempted (SWAPPED)", 50],
        ["restoring", 10],
        ["decoding", 20]
    ]);
    let Some(shown) = page(home.path(), &[]).1 else { return };
    assert_eq!(shown["waterfall"]["victim"], pieces);

    // A front end that knows no states sees the same request, and the window begins after the preemption.
    let mut front = Script::new();
    front.request("victim", 0, 1, &[], 1001);
    front.save(home.path(), 2);
    assert_eq!(page(home.path(), &["--from", "900ms"]).1.unwrap()["waterfall"], json!({"victim": pieces}));
}

#[test]
fn a_finding_leads_to_its_request_even_if_that_is_neither_long_nor_sampled() {
    let mut engine = Engine::new();
    for number in 0..800 {
        // Only even ones are sampled. Another request has the id too.
        let id = if number == 3 || number == 401 { "victim".to_owned() } else { format!("r{number}") };
        if number == 401 {
            live_through_a_preemption(&mut engine, &id);
        } else {
            engine.arrive(&id, 1);
            decode(&mut engine, &[&id], if number % 4 == 0 { 110 } else { 1 });
            engine.finish(&id);
        }
    }
    let home = engine.save();
    let (data, shown) = page(home.path(), &[]);
    let place = list(&report(home.path(), &[])["findings"]).iter().position(|it| it["cause"] == "preempted").unwrap();
    let bar =
        list(&data["waterfall"]["requests"]).iter().find(|bar| bar["serial"] == data["findings"][place]["request"]);
    assert_eq!(bar.unwrap()["length_ms"], 1000.0);
    let Some(shown) = shown else { return };
    assert_eq!(shown["links"][place]["request"], "victim");
    assert_eq!(shown["links"][place]["percent"][0], 50);
}

#[test]
fn a_histogram_gives_the_count_of_the_bar_under_the_pointer() {
    let mut script = Script::new();
    let gaps = std::iter::repeat_n(1, 120_000).chain(2..200);
    let chunks: Vec<_> = gaps.scan(0, |at, gap| Some((std::mem::replace(at, *at + gap), 1))).collect();
    script.request("long", 0, 1, &chunks, chunks.last().unwrap().0);
    let home = tempfile::tempdir().unwrap();
    script.save(home.path(), 1);
    let (data, Some(shown)) = page(home.path(), &[]) else { return };
    let histogram = list(&data["histograms"]).iter().find(|it| it["key"] == "itl_ms").unwrap();
    assert_eq!(histogram["counts"][0], 120_000);
    let expected: Vec<_> = list(&histogram["counts"]).iter().flat_map(|count| vec![count.to_string(); 4]).collect();
    let read: Vec<_> = readings(&shown, "Inter-token latency").iter().map(|count| count.replace(',', "")).collect();
    assert_eq!(read, expected);
}

#[test]
fn counters_share_an_axis_only_at_one_scale_and_hold_their_values() {
    let mut engine = Engine::new();
    for share in [0.25, 0.75, 0.5] {
        engine.counter("kv_usage", share);
        engine.counter("kv_total_blocks", 400_000.0);
        engine.counter("kv_free_blocks", 400_000.0 * (1.0 - share));
        engine.span(("work", 100 * MS));
    }
    let Some(shown) = page(engine.save().path(), &[]).1 else { return };
    let [.., blocks, usage] = list(&shown["charts"]) else { panic!("{}", shown["charts"]) };
    assert_eq!(
        [&blocks["series"], &usage["series"]],
        [&json!(["kv_total_blocks", "kv_free_blocks"]), &json!(["kv_usage"])]
    );
    assert_eq!([10, 40, 90, 150].map(|place| &usage["readings"][place]), ["0.250", "0.250", "0.750", "0.500"]);
}

#[test]
fn requests_are_grouped_by_their_field_and_long_ids_stay_whole() {
    let mut engine = Engine::new();
    let id = |number| format!("chatcmpl-0123456789abcdef0123456789abcdef-choice-{number}");
    for (number, (tenant, steps)) in [("small", 2), ("large", 8), ("small", 2)].into_iter().enumerate() {
        let (id, mut field) = (id(number), Vec::new());
        engine.arrive(&id, 1);
        fields::push_keyed(&mut field, "tenant", fields::Value::Text(tenant));
        engine.script.at(engine.now, Record::RequestField(RequestKey::new(&id, true), field.leak()));
        decode(&mut engine, &[&id], steps);
        engine.finish(&id);
    }
    let Some(shown) = page(engine.save().path(), &["--by", "tenant"]).1 else { return };
    let text = shown["texts"]["By tenant"].as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(text.contains("E2E P50 P99 large × 1 80 ms · 80 ms small × 2 20 ms · 20 ms"), "{text}");
    assert!(shown["waterfall"].as_object().unwrap().keys().cloned().eq((0..3).map(id)), "{}", shown["waterfall"]);
}

#[test]
fn each_clock_has_its_processes_and_the_error_of_its_drift() {
    const HOSTS: [&str; 2] = [
        "inference-prod-decode-pool-7c9d8f6b5-worker.serving.svc.cluster.example.internal-a",
        "inference-prod-decode-pool-7c9d8f6b5-worker.serving.svc.cluster.example.internal-b",
    ];
    let mut scripts = [HOSTS[0], HOSTS[1], HOSTS[1]].map(|host| {
        let mut engine = Engine::new();
        engine.script.host = host;
        for value in [1.0, 2.0] {
            engine.counter("kv_free_blocks", value);
            decode(&mut engine, &[], 50);
        }
        engine.script
    });
    for token in 1..100 {
        for (order, (side, leg)) in
            (0..).zip([(0, Leg::Send), (1, Leg::Receive), (1, Leg::Reply), (0, Leg::Acknowledged)])
        {
            let at = token * 10 * MS + order * 20 * US;
            scripts[side].leg(10 + leg as u32, leg, at..at + 100, [token, 0, 0]);
        }
    }
    let home = tempfile::tempdir().unwrap();
    (1..).zip(scripts).for_each(|(pid, script)| script.save(home.path(), pid));
    let Some(shown) = page(home.path(), &[]).1 else { return };
    let column = |title: &str| list(&shown["headings"]["Clocks"]).iter().position(|heading| heading == title).unwrap();
    let rows = list(&shown["tables"]["Clocks"]);
    let shared = rows.iter().find(|row| row[0] == HOSTS[1]).unwrap();
    assert_eq!(shared[column("shared by")], format!("script ({0}, pid 2), script ({0}, pid 3)", HOSTS[1]));
    assert!(rows.iter().any(|row| row[column("± ppm")] != "–"), "{rows:?}");
    assert_has(&shown["texts"]["Counters"], &format!("kv_free_blocks of script ({}, pid 3)", HOSTS[1]));
}
