//! The drain thread: it turns the rings' entries into a recording, and follows the settings.
//!
//! ```text
//! rings -> merge -> tail_sampling -> translate -> chunk -> capture -> the store
//!                                    |      |
//!                           open_spans      watchdog -> incident_queue
//!                                              |
//!                                 progress -> stalls
//!
//! the stack sampler -> stacks -> chunk
//! ```

mod capture;
mod checkpoint;
mod chunk;
mod commands;
mod coroutines;
mod fast_path;
mod incident_queue;
pub(crate) mod main_loop;
mod merge;
#[cfg(test)]
mod model_test;
mod open_spans;
mod progress;
mod settings_file;
mod slow_limits;
mod stacks;
mod stalls;
mod status;
mod tail_sampling;
mod thread;
mod translate;
mod usage;
mod watchdog;
