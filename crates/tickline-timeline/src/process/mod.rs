//! The records of one process to its slices.
//!
//! `state` holds what is known of the process so far, and `records` hands each record to the module for its kind.

mod batches;
mod devices;
mod enqueued;
mod launches;
mod memory;
mod omissions;
mod open;
mod other_copies;
mod records;
mod requests;
mod slice_builder;
mod spans;
mod stack_lanes;
mod state;
mod tasks;
mod tracing_spans;

pub(crate) use state::State;
