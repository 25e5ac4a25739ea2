//! `sampler` chooses the threads, `task` asks the kernel what each is doing, and `python` and `native` read its frames.

mod memory;
mod native;
mod python;
mod sampler;
mod stack_copy;
mod syscalls;
mod task;
mod timers;

pub use python::{Interpreter, name_python_thread, python_thread_name};
pub use sampler::{Sampler, Watched};
pub use stack_copy::StackCopy;
pub use timers::{offer_stack, want_stacks_offered};

/// Takes a line for the user.
pub type Log = fn(&str);
