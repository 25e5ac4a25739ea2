//! Reads the stacks of threads.

pub use tickline_stacks::{Interpreter, name_python_thread};
pub(crate) use tickline_stacks::{Sampler, StackCopy, Watched, offer_stack, python_thread_name, want_stacks_offered};

pub(crate) const CAN_SAMPLE: bool = true;
