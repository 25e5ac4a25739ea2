#![forbid(unreachable_code, unused, clippy::let_and_return, clippy::let_unit_value)]
#![deny(warnings, clippy::pedantic)]

use std::pin::Pin;

use facade::profile_span;

mod facade {
    pub(crate) use profiler::{self as inner, profile_span, span};
}

#[profile_span(crate = profiler, fields(sum = x + 1))]
fn forward(x: u8) -> u8 {
    const LIMIT: u8 = 1;
    x + LIMIT
}

#[profile_span(crate = crate::facade::inner)]
async fn load(_guard: (), (size, _): (u8, u8), mut count: u8) -> u8 {
    const LIMIT: u8 = 1;
    count += std::future::ready(size).await;
    count + LIMIT
}

// A body that never returns must not make the generated code unreachable.
#[profile_span(crate = profiler)]
async fn diverges() -> u8 {
    std::future::ready(()).await;
    panic!("this function is only compiled")
}

#[profile_span(crate = profiler)]
fn boxed(is_early: bool) -> Pin<Box<dyn Future<Output = u8>>> {
    if is_early {
        return Box::pin(diverges());
    }
    Box::pin(load((), (1, 2), 3))
}

#[unsafe(no_mangle)]
pub extern "C" fn work() {
    let _span = facade::span!("plugin", result = forward(1) + 1);
    drop(boxed(false));
}

/// A plugin that was never used has its first span as it is unloaded.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_UNLOAD: extern "C" fn() = work;
