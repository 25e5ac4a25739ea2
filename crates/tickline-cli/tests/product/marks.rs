//! A marked function compiles wherever the bare one does, and behaves alike. `tests/outside` has what depends on a crate's
//! edition, lints and names.

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use tickline::profile_span;

use crate::support::{ON, Program, sleep_ms};

#[path = "../outside/src/shapes.rs"]
mod shapes;

#[test]
fn marked_functions_drop_and_return_what_bare_ones_do() {
    let program = Program::new(|_| shapes::compare());
    program.run(&[]);
    let trace = program.run(&[ON]).trace();
    assert!(trace.all("patterns").len() > 1 && !trace.all("method").is_empty());
}

thread_local!(static POLLS: RefCell<u32> = const { RefCell::new(0) });

/// Takes two polls, with 20 ms between them.
async fn work() -> u32 {
    let mut is_first = true;
    std::future::poll_fn(|_| if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(7) }).await
}

fn finish(future: impl Future<Output = u32>) {
    let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
    assert!(future.as_mut().poll(&mut context).is_pending());
    sleep_ms(20);
    assert_eq!(future.poll(&mut context), Poll::Ready(7));
    POLLS.with_borrow_mut(|polls| *polls += 2);
}

type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

#[profile_span]
fn boxed(way: u32) -> BoxFuture<'static, u32> {
    if way == 0 {
        return Box::pin(async { work().await });
    }
    for _ in 0..way {
        let other: BoxFuture<'static, u32> = Box::pin(work());
        if way == 1 {
            return other;
        }
    }
    #[allow(clippy::needless_return, reason = "the macro must leave it alone")]
    let not_an_exit = || -> u32 { return std::hint::black_box(1) };
    match way + not_an_exit() {
        3 => Box::pin(work()),
        4 if way == 3 => return Box::pin(work()),
        5 => handed_on(Box::pin(work())),
        _ => unreachable!(),
    }
}

/// Nothing says that `T` outlives the future.
#[profile_span]
fn handed_on<T>(future: BoxFuture<'static, T>) -> BoxFuture<'static, T> {
    future
}

trait Service {
    type Future;
    fn call(&self) -> Self::Future;
}

impl Service for () {
    type Future = Pin<Box<dyn Future<Output = u32>>>;

    #[profile_span]
    fn call(&self) -> Self::Future {
        Box::pin(work())
    }
}

struct NoFuture;

#[profile_span]
fn only_named_so() -> NoFuture {
    NoFuture
}

#[profile_span]
#[tracing::instrument(skip(first))]
async fn under_another_macro((first, _): (u32, u32)) -> u32 {
    work().await + first
}

#[test]
fn a_boxed_future_gets_its_span_wherever_it_is_returned() {
    let program = Program::new(|_| {
        for way in 0..5 {
            finish(boxed(way));
        }
        finish(().call());
        finish(under_another_macro((0, 0)));
        only_named_so();
        assert_eq!(POLLS.take(), 14);
    });
    program.run(&[]);
    let trace = program.run(&[ON]).trace();
    for (name, count) in [("boxed", 5), ("handed_on", 1), ("call", 1), ("under_another_macro", 1)] {
        let spans = trace.all(name);
        assert_eq!(spans.len(), count, "{name}");
        assert!(spans.iter().all(|span| span.dur >= 20e3 && span.args["busy_us"].is_number()), "{name}");
    }
    assert!(trace.one("only_named_so").args.get("busy_us").is_none());
}

macro_rules! chain {
    ($last:ident) => {
        #[profile_span]
        async fn $last() {}
    };
    ($first:ident $next:ident $($rest:ident)*) => {
        chain!($next $($rest)*);
        #[profile_span]
        async fn $first() {
            $next().await;
        }
    };
}

chain!(a1 a2 a3 a4 a5 a6 a7 a8 b1 b2 b3 b4 b5 b6 b7 b8 c1 c2 c3 c4 c5 c6 c7 c8 d1 d2 d3 d4 d5 d6 d7 d8);

#[test]
fn a_chain_of_32_marked_async_functions_can_be_spawned() {
    let program = Program::new(|_| {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
        runtime.block_on(runtime.spawn(a1())).unwrap();
    });
    let outline = program.run(&[ON]).trace().outline();
    assert!(outline.contains(&format!("\n{}d8\n", "  ".repeat(32))), "{outline}");
}
