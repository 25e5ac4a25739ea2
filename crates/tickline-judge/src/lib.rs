//! Says how long a step should have taken. The recorder's incidents, the report and `diff` all ask here.
//!
//! A [`Baseline`] learns the usual time for each amount of [`Work`], and then stays as it is. A [`Judge`] holds each step
//! against it, and so finds both single slow steps and a lasting [`Slowdown`].

#![forbid(unsafe_code)]

mod baseline;
mod fit;
mod gaps;
mod judge;
mod slowdown;
mod work;

pub use baseline::Baseline;
pub use gaps::Gaps;
pub use judge::{Expected, Judge, MIN_STALL_NS};
pub use slowdown::{Moment, Slowdown};
pub use work::{Work, is_prefill_name};

/// The lower of the two middle ones, since a time errs upwards. It reorders `values`, which must not be empty.
fn median(values: &mut [f32]) -> f32 {
    *values.select_nth_unstable_by((values.len() - 1) / 2, f32::total_cmp).1
}
