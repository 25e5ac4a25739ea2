//! Spans around futures.

use std::pin::pin;
use std::task::{Context, Waker};

use tickline::{Profiled, profile_span, span, step};
use tokio::task::yield_now;

use crate::support::{ON, Program, sleep_ms};

fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}

#[profile_span]
async fn child() {
    yield_now().await;
}

#[test]
fn awaited_children_nest_and_concurrent_ones_get_lanes() {
    #[profile_span]
    async fn parent() {
        child().await;
        drop(span!("on the thread"));
        tokio::join!(child(), child().in_span(span!("beside")));
    }
    let trace = Program::new(|_| block_on(parent())).run(&[ON]).trace();
    let expected =
        "beside #1:\n  beside\n    child\nmain:\n  on the thread\nparent #1:\n  parent\n    child\n    child\n";
    assert_eq!(trace.outline(), expected);
}

#[test]
fn a_span_runs_from_the_first_poll_and_knows_its_busy_time() {
    let program = Program::new(|_| {
        let work = async {
            sleep_ms(20);
            tokio::time::sleep(std::time::Duration::from_millis(80)).await;
            sleep_ms(10);
        };
        let future = work.in_span(span!("work"));
        drop(span!("before the poll"));
        block_on(future);
    });
    let trace = program.run(&[ON]).trace();
    let work = trace.one("work");
    let busy = work.args["busy_us"].as_f64().unwrap();
    assert!(work.start_ns() > trace.one("before the poll").end_ns());
    assert!(busy >= 30_000.0 && work.dur - busy >= 70_000.0, "{work:?}");
}

#[test]
fn a_cancelled_future_says_so_and_one_never_polled_leaves_nothing() {
    let program = Program::new(|_| {
        drop(child().in_span(span!("never polled")));
        let stuck = std::future::pending::<()>().in_span(span!("inner")).in_span(span!("outer"));
        assert!(pin!(stuck).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(trace.outline(), "outer #1:\n  outer\n    inner\n");
    assert!(trace.slices().all(|slice| slice.args["cancelled"] == true));
}

#[test]
fn trait_methods_and_returned_futures_cover_the_whole_future() {
    #[async_trait::async_trait]
    trait Backend {
        async fn boxed(&self, extra: usize) -> usize;
    }
    struct Cpu(usize);
    #[async_trait::async_trait]
    impl Backend for Cpu {
        #[profile_span(fields(size = self.0, extra))]
        async fn boxed(&self, extra: usize) -> usize {
            child().await;
            self.0 + extra
        }
    }
    #[profile_span(fields(length = text.len()))]
    fn returned(text: &str) -> impl Future<Output = usize> + use<> {
        let length = text.len();
        async move { (child().await, length).1 }
    }
    #[profile_span]
    async fn coerced(text: &str) -> Result<Box<dyn std::fmt::Debug + Send>, Box<dyn std::error::Error + Send + Sync>> {
        if text.is_empty() {
            return Ok(Box::new("empty"));
        }
        Ok(Box::new(text.parse::<u8>()?))
    }
    #[profile_span]
    async fn opaque(cell: std::cell::Cell<u8>) -> Result<impl Copy, Box<dyn std::error::Error + Send>> {
        yield_now().await;
        if cell.get() == 0 {
            return Err(Box::new(std::fmt::Error));
        }
        Ok(cell.get())
    }
    #[profile_span]
    fn pinned() -> std::pin::Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(child())
    }

    let program = Program::new(|_| {
        let all = async {
            assert_eq!(Cpu(2).boxed(3).await + returned("ab").await, 7);
            assert!(coerced("x").await.is_err() && opaque(1.into()).await.is_ok());
            pinned().await;
        };
        block_on(async { tokio::spawn(all.in_span(span!("all"))).await.unwrap() });
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(
        trace.outline(),
        "all #1:\n  all\n    boxed\n      child\n    returned\n      child\n    coerced\n    opaque\n    pinned\n      child\n"
    );
    assert_eq!((&trace.one("boxed").args["size"], &trace.one("boxed").args["extra"]), (&2.into(), &3.into()));
}

#[test]
fn tasks_that_move_between_threads_keep_their_trees() {
    let program = Program::new(|_| {
        let task = || async {
            for _ in 0..5 {
                child().await;
                drop(span!("compute"));
            }
        };
        tokio::runtime::Builder::new_multi_thread().worker_threads(4).thread_name("worker").build().unwrap().block_on(
            async {
                for _ in 0..20 {
                    (0..100)
                        .map(|_| task().in_span(span!("task")))
                        .collect::<tokio::task::JoinSet<_>>()
                        .join_all()
                        .await;
                }
            },
        );
    });
    let trace = program.run(&[ON]).trace();
    let outline = trace.outline();
    assert_eq!(outline.matches("  task\n    child\n    child\n    child\n    child\n    child\n").count(), 2000);
    assert_eq!(outline.matches("\n  compute").count(), 10_000);
    assert!(outline.matches("task #").count() <= 100, "lanes are reused");
}

#[test]
fn guards_held_across_await_corrupt_nothing() {
    let program = Program::new(|_| {
        let task = |number: u64| async move {
            let (_step, _span) = (step!("step", number), span!("held"));
            for _ in 0..(number * 7) % 5 {
                yield_now().await;
            }
        };
        let tasks = tokio::task::LocalSet::new();
        (0..2000).for_each(|number| drop(tasks.spawn_local(task(number))));
        block_on(tasks);
        drop(span!("afterwards"));
    });
    let trace = program.run(&[ON, ("TICKLINE_EVERY_STEPS", "2")]).trace();
    assert_eq!((trace.all("step").len(), trace.all("held").len()), (2000, 1000));
    assert!(!trace.slices().any(|slice| slice.is_unfinished()));
    assert_eq!(trace.one("afterwards").fields(), serde_json::json!({}), "no step outlives its guard");
}

#[test]
fn a_step_covers_its_task_and_no_other() {
    let program = Program::new(|_| {
        let work = |number: u64| async move {
            for _ in 0..3 {
                drop(span!("inside", number));
                yield_now().await;
            }
        };
        let guarded = |number| {
            let task = async move {
                (step!("step", number), work(number).await).1;
                yield_now().await;
                drop(span!("after the step"));
            };
            task.in_span(span!("task"))
        };
        block_on(async {
            tokio::join!(
                work(1).in_span(step!("step", 1)),
                work(2).in_span(step!("step", 2)),
                work(99),
                guarded(3),
                guarded(4)
            );
            let step = step!("step", 5);
            let joined = work(5).in_span(step.handle());
            drop(step);
            joined.await;
        });
    });
    let trace = program.run(&[ON, ("TICKLINE_EVERY_STEPS", "2")]).trace();
    let mut numbers: Vec<_> = trace.all("inside").iter().map(|span| span.args["number"].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, [2, 2, 2, 4, 4, 4, 99, 99, 99]);
    assert_eq!(trace.all("step").len(), 5);
    assert_eq!(trace.all("after the step").iter().filter(|span| !span.args.contains_key("in_step")).count(), 2);
}

#[test]
fn a_future_grows_by_a_few_words() {
    macro_rules! large {
        ($(#[$attribute:meta])* $name:ident) => {
            $(#[$attribute])*
            async fn $name(argument: Vec<u8>) {
                let buffer = [0_u8; 4096];
                yield_now().await;
                std::hint::black_box((&buffer, &argument));
            }
        };
    }
    large!(plain);
    large!(
        #[profile_span]
        profiled
    );
    let plain_size = size_of_val(&plain(Vec::new()));
    assert!(size_of_val(&profiled(Vec::new())) <= plain_size + 7 * 8);
    assert!(size_of::<tickline::InSpan<std::future::Pending<()>>>() <= 5 * 8);
}
