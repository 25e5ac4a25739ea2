//! Parquet, as DuckDB reads it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};
use tickline_format::{SiteKind, fields};

use super::{BEGAN_NS, record, serve};
use crate::support::script::{MS, Script};
use crate::support::{Program, has, tickline, works};

const MANUAL: &str = include_str!("../../../../../docs/formats.md");

/// A Python with DuckDB, which is installed on first use.
static PYTHON: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let environment = Path::new(env!("CARGO_TARGET_TMPDIR")).join("duckdb");
    let python = environment.join("bin/python");
    let runs = |arguments: &[&str]| works(&[&[python.to_str().unwrap()], arguments].concat());
    let install = || {
        works(&["python3", "-m", "venv", environment.to_str().unwrap()])
            && runs(&["-m", "pip", "install", "--only-binary=:all:", "duckdb>=1.2"])
    };
    (runs(&["-c", "import duckdb"]) || install()).then_some(python)
});

fn has_duckdb() -> bool {
    has("DuckDB from PyPI", PYTHON.is_some())
}

/// The rows, each a list.
fn duckdb(folder: &Path, query: &str) -> Value {
    let script = "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))";
    let output =
        Command::new(PYTHON.as_ref().unwrap()).args(["-c", script, query]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{query}\n{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn export(home: &Path, arguments: &[&str]) -> PathBuf {
    tickline(home, &[&["export", "--all", "--threads=2", "--format=parquet", "-o", "tables"], arguments].concat())
        .succeeded();
    home.join("tables")
}

#[track_caller]
fn assert_close(found: &Value, expected: &[&Value]) {
    let is_close = |(a, b): (&Value, &&Value)| a == *b || (a.as_f64().unwrap() - b.as_f64().unwrap()).abs() < 1e-9;
    let found = found.as_array().unwrap();
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_close), "{found:?}, not {expected:?}");
}

#[test]
fn a_request_has_one_row_for_all_its_processes() {
    if !has_duckdb() {
        return;
    }
    let home = crate::counting::split_and_duplicated();
    let query = "SELECT id, count(*), sum(output_tokens), max(ttft_ns) / 1e6, bool_and(duplicate_id) \
                 FROM 'requests.parquet' WHERE outcome = 'completed' GROUP BY id ORDER BY id";
    assert_eq!(
        duckdb(&export(home.path(), &[]), query),
        json!([["a", 1, 4, 40.0, false], ["twice", 2, 2, null, true]])
    );
}

#[test]
fn percentiles_in_duckdb_are_those_of_the_report() {
    let program = Program::new(serve);
    if !has_duckdb() {
        return;
    }
    record(&program, &["a", "a", "b"]);
    let tables = export(program.home.path(), &[]);
    let report: Value =
        serde_json::from_str(&program.tickline(&["report", "--all", "--json"]).succeeded().stdout).unwrap();
    let percentiles =
        |column: &str| ["0.5", "0.9", "0.99"].map(|share| format!("quantile_cont({column}, {share}) / 1e6")).join(", ");

    let query = format!(
        "SELECT name, domain, count(*), sum(self_ns) / 1e6, {} FROM read_parquet(['spans.parquet', 'steps.parquet'], \
         union_by_name = true) WHERE outcome = 'ended' GROUP BY ALL",
        percentiles("duration_ns")
    );
    let found = duckdb(&tables, &query);
    let reported: Vec<_> = report["spans"].as_array().unwrap().iter().filter(|row| row["count"] != 0).collect();
    assert_eq!([found.as_array().unwrap().len(), reported.len()], [8, 8]);
    for row in reported {
        let expected = ["name", "domain", "count", "self_ms", "p50_ms", "p90_ms", "p99_ms"].map(|key| &row[key]);
        assert_close(found.as_array().unwrap().iter().find(|found| found[0] == row["name"]).unwrap(), &expected);
    }

    let serving = &report["serving"];
    for metric in ["ttft", "tpot", "e2el", "queue"] {
        let found =
            duckdb(&tables, &format!("SELECT {} FROM 'requests.parquet'", percentiles(&format!("{metric}_ns"))));
        assert_close(&found[0], &["median", "p90", "p99"].map(|figure| &serving[format!("{figure}_{metric}_ms")]));
    }
    let outcomes = ["completed", "cancelled", "partly_seen"];
    let counts = outcomes.map(|outcome| format!("count(*) FILTER (outcome = '{outcome}')")).join(", ");
    assert_close(
        &duckdb(&tables, &format!("SELECT {counts} FROM 'requests.parquet'"))[0],
        &outcomes.map(|key| &serving[key]),
    );
    assert!(outcomes.iter().all(|outcome| serving[outcome] != 0));
}

#[test]
fn a_row_has_the_arrival_at_the_router_and_the_output_of_the_first_rank() {
    if !has_duckdb() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    // A router, then two ranks. An integer id means a request only in its own process.
    for (pid, arrival, chunks) in [(1, 0, &[][..]), (2, 2, &[(12, 1), (32, 4)]), (3, 3, &[(13, 1), (53, 4)])] {
        let mut script = Script::new();
        ["cmpl", "7"].into_iter().for_each(|id| script.request(id, arrival, 9, chunks, 60));
        script.save(home.path(), pid);
    }
    let tables = export(home.path(), &[]);
    assert_eq!(duckdb(&tables, "SELECT count(*) FROM 'requests.parquet' WHERE id = '7'"), json!([[3]]));
    let query = "SELECT pid, arrival_ns, first_token_ns, last_token_ns, ttft_ns, tpot_ns, e2el_ns FROM 'requests.parquet' \
                 WHERE id = 'cmpl'";
    let [arrival, first, last] = [0, 12, 32].map(|ms| BEGAN_NS + ms * MS);
    assert_eq!(duckdb(&tables, query), json!([[2, arrival, first, last, 12 * MS, 5 * MS, 32 * MS]]));
}

#[test]
fn rows_hold_fields_batches_and_what_a_cut_leaves() {
    let program = Program::new(serve);
    if !has_duckdb() {
        return;
    }
    record(&program, &["a"]);
    let tables = export(program.home.path(), &["--request", "a-7"]);
    let query =
        "SELECT step, batch_size, batch_type, scheduled_tokens, sampled, args ->> '$.requests[0]' FROM 'steps.parquet'";
    let step = |number: u64| json!([number, 4, "decode", 4, true, format!("a-{}", number - 3)]);
    assert_eq!(duckdb(&tables, query), json!([7, 8, 9, 10].map(step)));
    let query = "SELECT process, track, domain, location LIKE '%formats.rs:%', args FROM 'spans.parquet' \
                 WHERE name = 'forward' AND step = 8";
    let args = r#"{"number":8,"below":-3,"ratio":0.7,"exact":0.1,"greedy":true}"#;
    assert_eq!(duckdb(&tables, query), json!([["a", "main", "Model", true, args]]));
    let query = "SELECT id, outcome, prompt_tokens, output_tokens, ttft_ns FROM 'requests.parquet'";
    assert_eq!(duckdb(&tables, query), json!([["a-7", "cancelled", 17, 6, null]]));
}

#[test]
fn tables_of_several_row_groups_keep_every_row_with_its_own_name() {
    if !has_duckdb() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    for pid in 1..=3_u32 {
        let mut script = Script::new();
        // The same number is another site in each process.
        let sites: Vec<_> = (0..300).map(|site| script.site(SiteKind::Span, &(site + pid).to_string())).collect();
        for (index, &site) in (0..100_000).zip(sites.iter().cycle()) {
            script.span(site, index * 1000..index * 1000 + u64::from(site - 1 + pid), &[]);
        }
        script.save(home.path(), pid);
    }
    let tables = export(home.path(), &[]);
    let query = "SELECT capture, pid, count(*), bool_and(name = duration_ns::text), min(start_ns), max(start_ns) \
                 FROM 'spans.parquet' GROUP BY ALL ORDER BY pid";
    let process = |pid: u32| json!([pid.to_string(), pid, 100_000, true, BEGAN_NS, BEGAN_NS + 99_999_000]);
    assert_eq!(duckdb(&tables, query), json!([1, 2, 3].map(process)));
    assert_eq!(duckdb(&tables, "SELECT count(*) FROM 'steps.parquet'"), json!([[0]]));
}

#[test]
fn the_manual_has_the_schema_and_its_queries_find_the_slow_pod() {
    if !has_duckdb() {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("fleet")).unwrap();
    for (host, slowness) in [("pod-a", 1), ("pod-b", 3), ("pod-c", 1)] {
        let mut script = Script::new();
        script.host = host;
        let step = script.site(SiteKind::Step, "decode");
        let [forward, sample] = ["forward", "sample"].map(|name| script.site(SiteKind::Span, name));
        for number in 0..10 {
            let (start, values) = (number * 10 * MS, [fields::Value::Unsigned(number), fields::Value::Bool(true)]);
            script.span(step, start..start + (3 + slowness) * MS, &values);
            let step = tickline_format::StepRef { site: step, number };
            script.at(
                start,
                tickline_format::Record::Context(tickline_format::Context { step: Some(step), ..Default::default() }),
            );
            script.span(sample, start + 1..start + 1 + MS, &[]);
            script.span(forward, start + 2 * MS..start + (2 + slowness) * MS, &[]);
        }
        script.request("cmpl", 0, 5, &[(10 * slowness, 1), (50, 1)], 50);
        script.save(&home.path().join(host), 1);
        tickline(home.path(), &["export", host, "--format=parquet", "-o", &format!("fleet/{host}")]).succeeded();
    }
    let queries = MANUAL.split("```sql\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    assert_eq!(
        queries.map(|query| duckdb(home.path(), query)[0].clone()).collect::<Vec<_>>(),
        [json!(["pod-b", 1, 30.0, 20.0]), json!(["pod-b", "forward", 3.0, 3.0]), json!(["pod-b", "forward", 30.0])]
    );

    for (table, sections) in [
        ("spans", &["Every table", "Spans and steps", "Spans"][..]),
        ("steps", &["Every table", "Spans and steps", "Steps"]),
        ("requests", &["Every table", "Requests"]),
    ] {
        let sections = MANUAL.split("\n### ").filter(|text| sections.contains(&text.lines().next().unwrap()));
        let rows = sections.flat_map(str::lines).filter_map(|line| line.strip_prefix("| `"));
        let documented: BTreeSet<_> = rows.map(|row| row.split(" | ").take(2).collect::<Vec<_>>().join(" ")).collect();
        let query = format!(
            "SELECT name || '` ' || CASE type WHEN 'INT64' THEN 'integer' WHEN 'BYTE_ARRAY' THEN 'text' ELSE lower(type) END \
             || if(repetition_type = 'OPTIONAL', ' or null', '') FROM parquet_schema('fleet/pod-a/{table}.parquet') \
             WHERE type IS NOT NULL"
        );
        let found = duckdb(home.path(), &query);
        assert_eq!(
            documented,
            found.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap().to_owned()).collect()
        );
    }
}
