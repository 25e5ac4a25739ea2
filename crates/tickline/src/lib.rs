//! A profiler that an inference server links in and leaves on.
//!
//! Mark the code, run it with `TICKLINE=1`, and open the `chrome_tracing.json` whose path it prints. There is nothing to
//! initialise: the first use reads the settings. With none set, Tickline starts no thread and touches no file.
//!
//! ```
//! use tickline::{counter, profile_span, span, step, then};
//!
//! #[profile_span(domain = "ModelExecute", fields(batch_size = batch.len()))]
//! fn forward(batch: &[u32]) -> Vec<f32> {
//!     batch.iter().map(|&token| token as f32).collect()
//! }
//!
//! for number in 0..10 {
//!     let _step = step!("decode", number);
//!     let logits = forward(&[1, 2, 3]);
//!     let phase = span!("sample", top_k = 40);
//!     phase.record("tokens", logits.len());
//!     let _phase = then!(phase, "detokenize");
//!     counter!("kv_free_blocks", 96 - number);
//! }
//! ```
//!
//! | Cargo feature | Does |
//! |---|---|
//! | `stacks` | samples the stacks of threads, on Linux; it is on by default |
//! | `tracing` | adds `layer()`, which records the spans and events of the `tracing` crate |
//! | `disabled` | compiles all of it to nothing; for the final program to set, not a library |
//!
//! Tickline records on Linux and macOS. On any other system, such as Windows or WebAssembly, it compiles to nothing.

// Most of the span path is out of reach there.
#![cfg_attr(not(any(target_os = "linux", target_os = "macos")), allow(dead_code, unreachable_pub, unused_imports))]

const COMPILED_IN: bool = cfg!(all(any(target_os = "linux", target_os = "macos"), not(feature = "disabled")));

// The layers, from the top. Each uses only those after it; `docs/architecture.md` follows a span through them.
mod api;

#[cfg_attr(not(any(target_os = "linux", target_os = "macos")), path = "process/unsupported.rs")]
mod process;

#[cfg(any(target_os = "linux", target_os = "macos"))]
mod drain;

#[cfg(any(target_os = "linux", target_os = "macos"))]
mod store;

mod record;

#[cfg_attr(not(any(target_os = "linux", target_os = "macos")), path = "control/level.rs")]
mod control;

#[cfg_attr(not(any(target_os = "linux", target_os = "macos")), path = "sys/unsupported.rs")]
mod sys;

pub use api::capture::{flush, set_label, snapshot, start, stop, try_flush};
pub use api::field::Field;
pub use api::future::{InSpan, Profiled};
#[cfg(feature = "tracing")]
pub use api::layer::{Layer, layer};
pub use api::request::{Member, Request, RequestId};
pub use api::span::{DetachedSpan, Span};
pub use api::step::{EnteredStep, Step, StepHandle};
pub use api::transfer::{Stage, Transfer};
pub use control::Level;
/// Records each call of a function or method as a span, named after it. No argument is recorded unless `fields` names it.
///
/// The span of an `async fn`, an `async_trait` method or a function that returns a boxed future runs from the future's
/// first poll until it completes or is dropped.
///
/// Where the crate goes by another name, or comes through a crate that exports it again, give its path: `crate = prof`.
///
/// ```
/// use tickline::profile_span;
///
/// #[profile_span]
/// fn tokenize(text: &str) -> Vec<u32> {
///     text.bytes().map(u32::from).collect()
/// }
///
/// #[profile_span(name = "modelExec", domain = "ModelExecute", level = Core, fields(batch_size = batch.len()))]
/// async fn execute(batch: &[u32]) -> usize {
///     batch.len()
/// }
/// # #[tokio::main] async fn main() { assert_eq!(execute(&tokenize("hi")).await, 2); }
/// ```
pub use tickline_macros::profile_span;

/// What the project's other crates use, with a module for each. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub mod macros {
        //! What the macros expand to.
        pub use tickline_format::SiteKind;
        pub use tickline_macros::call;

        pub use crate::api::attribute::{MarkedBody, NotBoxedFuture, Output, Returned};
        pub use crate::api::field::{amount, field};
        pub use crate::api::macro_support::{end, no_span, no_step};
        pub use crate::api::step::StepNumber;
        pub use crate::record::site::Site;
    }

    #[cfg(any(target_os = "linux", target_os = "macos"))]
    pub mod bindings {
        //! What the bindings to other languages share.
        pub use tickline_format::SiteKind;

        pub use crate::api::bindings::*;
        pub use crate::api::coroutine::enter_coroutine;
        pub use crate::api::future::FutureSpan;
        pub use crate::api::gate::{ANYTHING, is_recording};
        pub use crate::process::hooks::after_drain_starts;
        pub use crate::process::interpreter::*;
        pub use crate::record::local::OWN_STACK;
        pub use crate::record::site::Site;
        pub use crate::record::warnings::warn;
        pub use crate::sys::library::stay_loaded;
        pub use crate::sys::log::log;
        pub use crate::sys::stacks::{Interpreter, name_python_thread};
        pub use crate::sys::thread::id as thread_id;
    }

    #[cfg(any(target_os = "linux", target_os = "macos"))]
    pub mod device {
        //! What `tickline-device` records with.
        pub use crate::api::device::*;
        pub use crate::process::hooks::before_each_flush;
        pub use crate::sys::log::log;
    }

    #[cfg(any(target_os = "linux", target_os = "macos"))]
    pub mod command {
        //! What the `tickline` command shares with the processes that it steers.
        pub use crate::control::commands::*;
        pub use crate::control::environment::RUN_VARIABLE;
        pub use crate::control::table::{duration, settings_table};
        pub use crate::process::cli_support::*;
        pub use crate::store::mailbox::{ANSWER_SUFFIX, COMMAND_SUFFIX, claimed_folders, listening, post};
        pub use crate::store::segments::export_command;
    }
}
