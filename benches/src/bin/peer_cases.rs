//! The cases of puffin, fastrace and tracing-chrome, each drained in its usual way.

use std::hint::black_box;
use std::io::{BufRead, BufReader};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrace::prelude::*;
use tickline_benches::*;
use tracing::Instrument;
use tracing_subscriber::prelude::*;

/// fastrace holds 10,240 spans under one root.
const COUNT: u64 = 10_000;
const WHOLE_PROCESS_COUNT: u64 = 1_000_000;

static RECORDED: AtomicU64 = AtomicU64::new(0);

fn main() {
    let case = case();
    let measured = match case.split_once(' ').expect("a peer and a case") {
        ("puffin", case) => puffin(case),
        ("fastrace", case) => fastrace(case),
        ("tracing-chrome", case) => tracing_chrome(case),
        (other, _) => panic!("no peer {other}"),
    };
    Measured { recorded: Some(RECORDED.load(Relaxed)), ..measured }.print();
}

/// For peers that hand their spans over in batches. `batch` runs a pass; the hand-over is timed only for the whole process.
fn in_batches(case: &str, batch: impl Fn() -> f64) -> Measured {
    match case {
        "flat_out" => whole_process(WHOLE_PROCESS_COUNT, || (0..WHOLE_PROCESS_COUNT / COUNT).for_each(|_| _ = batch())),
        _ => compare(COUNT, || floor_pass(100_000), batch),
    }
}

fn puffin(case: &str) -> Measured {
    let bare = |_| {
        puffin::profile_scope!("bare");
    };
    if case == "off" {
        return beside_empty_loop(bare);
    }
    let fields = |index: u64| {
        puffin::profile_scope!("fields", format!("{index} {} {}", index as f64 * 0.5, black_box("decode")));
    };
    puffin::set_scopes_on(true);
    puffin::GlobalProfiler::lock()
        .add_sink(Box::new(|frame| _ = RECORDED.fetch_add(frame.meta().num_scopes as u64 - 1, Relaxed)));
    in_batches(case, || {
        let ns = {
            puffin::profile_scope!("root");
            if case == "fields" { pass(COUNT, fields) } else { pass(COUNT, bare) }
        };
        puffin::GlobalProfiler::lock().new_frame();
        ns
    })
}

fn fastrace(case: &str) -> Measured {
    struct Counter;
    impl fastrace::collector::Reporter for Counter {
        fn report(&mut self, spans: Vec<SpanRecord>) {
            RECORDED.fetch_add(spans.iter().filter(|span| span.name != "root").count() as u64, Relaxed);
        }
    }
    let bare = |_| drop(LocalSpan::enter_with_local_parent("bare"));
    if case == "off" {
        return beside_empty_loop(bare);
    }
    let fields = |index: u64| {
        let texts =
            || [("index", index.to_string()), ("share", (index as f64 * 0.5).to_string()), ("kind", "decode".into())];
        drop(LocalSpan::enter_with_local_parent("fields").with_properties(texts));
    };
    let future = |index| {
        poll_once(fastrace::future::FutureExt::in_span(async move { index }, Span::enter_with_local_parent("ready")))
    };
    fastrace::set_reporter(Counter, fastrace::collector::Config::default());
    in_batches(case, || {
        let ns = {
            let root = Span::root("root", SpanContext::random());
            let _parent = root.set_local_parent();
            match case {
                "fields" => pass(COUNT, fields),
                "async" => pass(COUNT, future),
                _ => pass(COUNT, bare),
            }
        };
        fastrace::flush();
        ns
    })
}

fn tracing_chrome(case: &str) -> Measured {
    let bare = |_| drop(tracing::info_span!("bare").entered());
    if case == "off" {
        return beside_empty_loop(bare);
    }
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    let style = if case == "async" { tracing_chrome::TraceStyle::Async } else { tracing_chrome::TraceStyle::Threaded };
    let builder = tracing_chrome::ChromeLayerBuilder::new().file(file.path()).trace_style(style);
    let (layer, guard) = builder.include_args(case == "fields").build();
    tracing_subscriber::registry().with(layer).init();
    let mut guard = Some(guard);
    let measured = match case {
        "fields" => beside_floor(COUNT, |index| {
            drop(
                tracing::info_span!("fields", index, share = index as f64 * 0.5, kind = black_box("decode")).entered(),
            );
        }),
        "async" => {
            beside_floor(COUNT, |index| poll_once(async move { index }.instrument(tracing::info_span!("ready"))))
        }
        "flat_out" => whole_process(WHOLE_PROCESS_COUNT, || {
            pass(WHOLE_PROCESS_COUNT, bare);
            guard = None;
        }),
        _ => beside_floor(COUNT, bare),
    };
    drop(guard);
    let is_end = |line: &String| line.contains(r#""ph":"E""#) || line.contains(r#""ph":"e""#);
    RECORDED.store(BufReader::new(file).lines().map_while(Result::ok).filter(is_end).count() as u64, Relaxed);
    measured
}
