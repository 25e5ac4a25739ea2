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
//! | `tracing` | adds `layer()`, which records the spans and events of the `tracing` crate |
//! | `disabled` | compiles all of it to nothing; for the final program to set, not a library |

mod clock;
mod control;
mod device;
mod drain;
mod entry;
mod field;
mod folder;
mod foreign;
mod future;
#[cfg(feature = "tracing")]
mod layer;
mod local;
mod macros;
mod meter;
mod nvml;
mod nvtx;
mod os;
mod pace;
mod process;
mod request;
mod ring;
mod settings;
mod site;
mod span;
mod step;
mod sync;
mod transfer;

pub use field::Field;
pub use future::{InSpan, Profiled};
#[cfg(feature = "tracing")]
pub use layer::{Layer, layer};
pub use request::{Member, Request, RequestId};
pub use span::{DetachedSpan, Span};
pub use step::{EnteredStep, Step, StepHandle};
/// Records each call of a function or method as a span, named after it. No argument is recorded unless `fields` names it.
///
/// The span of an `async fn`, an `async_trait` method or a function that ends in an `async` block runs from the future's
/// first poll until it completes or is dropped.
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
pub use transfer::{Stage, Transfer};

use process::Process;

const COMPILED_IN: bool = !cfg!(feature = "disabled");

/// How much detail a span is. A span is recorded if its level is no higher than `TICKLINE_LEVEL`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// `L0`: the outline of the work.
    Core,
    /// `L1`: the default, for spans and for the setting.
    #[default]
    Normal,
    /// `L2`: operators and other inner parts.
    Detail,
    /// `L3`: everything.
    Verbose,
}

/// Begins a capture, if none is running. What begins after this call is in it.
pub fn start() {
    set("enable", "1");
}

/// Ends the capture. It does not wait for the trace to be written; [`flush`] does.
pub fn stop() {
    set("enable", "0");
}

/// Waits until the system has all that was recorded so far, and the traces of ended captures are written. It gives up
/// after two seconds. A program need not call it before it exits.
pub fn flush() {
    if COMPILED_IN && let Some(process) = Process::existing() {
        process.flush(false);
    }
}

/// Saves the seconds around this moment as an incident: a small trace of its own, with `why` marked on it. It returns at
/// once, and the trace is written a second later or at the next [`flush`].
pub fn snapshot(why: &str) {
    if COMPILED_IN {
        let cause = || format!("snapshot: {}", &why[..why.floor_char_boundary(1000)]);
        local::muted(|| Process::get_while_muted().raise(drain::Kind::Snapshot, cause()));
    }
}

/// Names this process in the trace.
pub fn set_label(label: &str) {
    set("label", label);
}

fn set(key: &str, text: &str) {
    if COMPILED_IN {
        local::muted(|| Process::get_while_muted().set(key, text, settings::Source::Api));
    }
}

/// What the project's other crates use, with a module for each. It changes without notice.
#[doc(hidden)]
pub mod __private {
    pub mod macros {
        //! What the macros expand to.
        pub use tickline_format::SiteKind;
        pub use tickline_macros::call;

        pub use crate::field::{amount, field};
        pub use crate::future::FutureSpan;
        pub use crate::site::Site;
        pub use crate::step::StepNumber;
        use crate::{Span, Step};

        #[inline(always)]
        pub fn no_span() -> Span {
            Span::with_id(0)
        }

        #[inline(always)]
        pub fn no_step() -> Step {
            Step::none()
        }

        #[inline(always)]
        pub fn end(span: Span) -> Span {
            drop(span);
            no_span()
        }
    }

    pub mod bindings {
        //! What the bindings to other languages share.
        pub use tickline_format::SiteKind;

        pub use crate::foreign::*;
        pub use crate::future::FutureSpan;
        pub use crate::site::Site;
    }

    pub mod device {
        //! What `tickline-device` records with.
        pub use crate::device::*;
        pub use crate::foreign::log;
    }

    pub mod command {
        //! What the `tickline` command shares with the processes that it steers.
        pub use crate::control::*;
        pub use crate::settings::{RUN_VARIABLE, duration, output_directory, settings_table};
    }
}
