//! `tickline report --html`, in Chromium.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};
use tickline_format::RequestEvent::State;

use crate::report::report;
use crate::support::serving::{Engine, US};
use crate::support::{Running, bare_command, example, tickline};
use crate::viewers::{check_file, has_browser};

/// The page's data, and what the browser made of it if there is one. It has then asked for nothing and logged no error.
fn page(home: &Path, flags: &[&str]) -> (Value, Option<Value>) {
    tickline(home, &[&["report", "--html", "report.html"], flags].concat()).succeeded();
    let path = home.join("report.html");
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.len() < 5_000_000 && path.metadata().unwrap().permissions().mode() & 0o077 == 0);
    let data = text.split_once(r#"type="application/json">"#).unwrap().1.split_once("</script>").unwrap().0;
    (serde_json::from_str(data).unwrap(), has_browser().then(|| check_file(&path, "page", &[])))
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
    assert!(shown["charts"].as_u64().unwrap() >= 15 && shown["blank_charts"] == 0, "{shown}");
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
    let text = shown["text"].as_str().unwrap();
    assert!(
        shown["overflows"] == false
            && text.contains("Long tables show their first rows")
            && !text.contains("Nothing stands")
    );
}

#[test]
fn a_capture_with_one_sample_gives_a_page() {
    let mut engine = Engine::new();
    engine.counter("alone", -1.0);
    let Some(shown) = page(engine.save().path(), &[]).1 else { return };
    assert_eq!(shown["sections"], json!(["Findings", "Counters"]));
}
