//! `tickline::layer()`.

use std::sync::{Arc, Mutex};

use serde_json::json;
use tickline::{Profiled, span, step};
use tokio::task::yield_now;
use tracing::{Instrument, Level, debug_span, info, info_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use crate::report::{report, rows};
use crate::support::{ON, Program, answer, obey, sleep_ms};

fn install() {
    tracing_subscriber::registry().with(tickline::layer().text_fields(["route"])).init();
}

#[test]
fn spans_and_events_nest_with_ticklines_own_and_keep_only_allowed_text() {
    #[tracing::instrument(fields(route = %"/v1", later = tracing::field::Empty))]
    fn handle(prompt: &str, size: u32, options: Vec<u8>, greedy: bool) {
        let _own = span!("own");
        info_span!("inner", share = 0.5, offset = -2).in_scope(|| info!(name: "note", tokens = 3, "sampled {prompt}"));
        tracing::Span::current().record("later", 7).record("prompt", prompt);
    }
    let program = Program::new(|_| {
        install();
        let _outer = span!("outer");
        drop(info_span!("never entered"));
        handle("a secret", 4, vec![1], true);
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(trace.outline(), "main:\n  outer\n    handle\n      own\n        inner\n          note\n");
    assert_eq!(trace.one("handle").fields(), json!({"size": 4, "greedy": true, "route": "/v1", "later": 7}));
    assert_eq!(trace.one("inner").fields(), json!({"share": 0.5, "offset": -2}));
    assert_eq!((trace.one("note").fields(), trace.one("note").cat.as_str()), (json!({"tokens": 3}), module_path!()));
}

#[test]
fn instrumented_futures_look_as_ticklines_do() {
    macro_rules! tree {
        ($wrap:ident, $span:ident) => {{
            let child = || yield_now().$wrap($span!("child"));
            let parent = async move {
                async {}.$wrap($span!("ready")).await;
                child().await;
                (span!("compute"), sleep_ms(20)).1;
                tokio::time::sleep(std::time::Duration::from_millis(40)).in_span(span!("own")).await;
                tokio::join!(child(), child());
            };
            Box::pin(parent.$wrap($span!("parent"))) as std::pin::Pin<Box<dyn Future<Output = ()>>>
        }};
    }
    let program = Program::new(|with| {
        install();
        let future = if with == "tracing" { tree!(instrument, info_span) } else { tree!(in_span, span) };
        tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future);
    });
    let own = program.run(&[ON]).trace().outline();
    let trace = program.run_with("tracing", &[ON]).trace();
    assert_eq!(trace.outline(), own);
    let parent = trace.one("parent");
    assert!((20_000.0..parent.dur - 35_000.0).contains(&parent.args["busy_us"].as_f64().unwrap()));
    let report = report(program.home.path(), &[]);
    assert!(rows(&report)["parent"]["self_ms"].as_f64().unwrap() <= parent.dur / 1000.0 - 60.0, "{report}");
}

#[test]
fn spans_that_move_between_threads_are_all_there() {
    let program = Program::new(|_| {
        install();
        let shared = info_span!("shared");
        shared.in_scope(|| {});
        std::thread::scope(|scope| drop(scope.spawn(|| shared.in_scope(|| sleep_ms(5)))));
        drop(shared);
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).build().unwrap().block_on(async {
            let task = |_| async { yield_now().instrument(info_span!("child")).await }.instrument(info_span!("task"));
            (0..5000).map(task).collect::<tokio::task::JoinSet<_>>().join_all().await
        });
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(trace.outline().matches("  task\n    child\n").count(), 5000);
    assert!(trace.one("shared").dur > 5000.0 && !trace.slices().any(|slice| slice.is_unfinished()));
}

fn one_of_each() {
    let _step = step!("step", 1);
    info_span!(target: "tower_http::trace::make_span", "request").in_scope(|| {});
    debug_span!(target: "hyper::proto", "parse").in_scope(|| {});
    tracing::event!(name: "warning", target: "engine", Level::WARN, "");
}

#[test]
fn targets_and_levels_are_gated_as_domains_and_levels_are() {
    let program = Program::new(|_| (install(), one_of_each()).1);
    for (settings, expected) in [
        (&[ON][..], "step request warning"),
        (&[ON, ("TICKLINE_LEVEL", "L2")], "step request parse warning"),
        (&[ON, ("TICKLINE_LEVEL", "L0")], "step warning"),
        (&[("TICKLINE_DOMAIN_TOWER_HTTP", "1")], "step request"),
        (&[("TICKLINE_SPAN_PARSE", "1")], "step parse"),
        (&[ON, ("TICKLINE_EVERY_STEPS", "2")], "step"),
    ] {
        assert_eq!(program.run(settings).trace().names(), expected, "{settings:?}");
    }
}

#[test]
fn switching_on_in_mid_run_overcomes_cached_interest() {
    let program = Program::new(|_| {
        // The drain, which notices the file, has no subscriber of its own.
        let _scoped = tracing_subscriber::registry().with(tickline::layer()).set_default();
        obey(|line| {
            (
                if line == "start" {
                    tickline::start()
                },
                one_of_each(),
            )
                .1
        });
    });
    let mut running = program.start(&[("SERVICE_PROF_CONFIG_PATH", "config.json")]);
    running.tell("off");
    running.tell("start");
    std::fs::write(program.path("config.json"), r#"{"profiler_level": "L2", "x": 1}"#).unwrap();
    running.await_log("unknown key", 1);
    running.tell("deeper");
    assert_eq!(running.finish().trace().names(), "step request warning step request parse warning");
}

#[test]
fn other_layers_see_what_they_would_without_it() {
    #[derive(Clone, Default)]
    struct Seen(Arc<Mutex<Vec<&'static str>>>);
    impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Seen {
        fn on_new_span(
            &self,
            span: &tracing::span::Attributes<'_>,
            _: &tracing::Id,
            _: tracing_subscriber::layer::Context<'_, S>,
        ) {
            self.0.lock().unwrap().push(span.metadata().name());
        }

        fn on_event(&self, event: &tracing::Event<'_>, _: tracing_subscriber::layer::Context<'_, S>) {
            self.0.lock().unwrap().push(event.metadata().name());
        }
    }
    let program = Program::new(|arrangement| {
        let (seen, registry) = (Seen::default(), tracing_subscriber::registry());
        match arrangement {
            "inside" => registry.with(tickline::layer()).with(seen.clone()).init(),
            "outside" => registry.with(seen.clone()).with(tickline::layer()).init(),
            _ => registry.with(seen.clone().with_filter(LevelFilter::INFO)).with(tickline::layer()).init(),
        }
        (0..2).for_each(|_| one_of_each());
        answer(seen.0.lock().unwrap().join(" "));
    });
    for (arrangement, seen) in
        [("inside", "request parse warning"), ("outside", "request parse warning"), ("filtered", "request warning")]
    {
        for (level, recorded) in [("", ""), ("L0", "step warning"), ("L3", "step request parse warning")] {
            let run = program.run_with(
                arrangement,
                &[("TICKLINE", if level.is_empty() { "0" } else { "1" }), ("TICKLINE_LEVEL", level)],
            );
            assert_eq!(run.answers(), [format!("{seen} {seen}")], "{arrangement} {level}");
            assert!(
                run.traces().iter().all(|trace| trace.names() == format!("{recorded} {recorded}")),
                "{arrangement} {level}"
            );
        }
    }
}

#[test]
fn a_span_that_closes_during_a_pause_does_not_stay_open() {
    let program = Program::new(|_| {
        install();
        for _ in 0..30 {
            tickline::start();
            let _open = info_span!("open").entered();
            tickline::stop();
        }
        tickline::start();
        drop(span!("last"));
    });
    let trace = program.run(&[]).traces().pop().unwrap();
    assert!(trace.all("open").iter().all(|span| span.is_unfinished() && span.end_ns() < trace.one("last").start_ns()));
    assert_eq!(trace.all("open").len(), 23);
}

#[test]
fn a_program_in_standby_can_change_its_variables_before_it_installs_the_layer() {
    let program = Program::new(|_| {
        // With a second subscriber alive, `tracing` holds a lock while it registers one.
        let _other = tracing::Dispatch::new(tracing_subscriber::registry());
        // SAFETY: no other thread of the program reads the environment.
        unsafe { std::env::set_var("TICKLINE", "1") };
        install();
        drop(info_span!("recorded").entered());
    });
    assert_eq!(program.run(&[("TICKLINE", "standby")]).trace().names(), "recorded");
}
