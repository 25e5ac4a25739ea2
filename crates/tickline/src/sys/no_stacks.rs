//! What the recorder needs in order to compile where it cannot read stacks. It starts no sampler there.

#![allow(missing_docs, reason = "they are in `tickline-stacks`")]

use std::sync::Arc;
use std::time::Duration;

use tickline_format::ThreadStack;

pub(crate) const CAN_SAMPLE: bool = false;

pub struct Interpreter {
    pub version: (u8, u8),
    pub runtime: u64,
    pub state: u64,
    pub code_type: u64,
    pub function: u64,
    pub known_frame: (u64, String, u32),
}

impl Interpreter {
    pub fn register(self) {}
}

pub fn name_python_thread(_: u64, _: u32, _: &str) {}

pub(crate) fn python_thread_name(_: u32, _: &mut [u8]) -> Option<&[u8]> {
    None
}

pub(crate) fn offer_stack(_: bool) {}

pub(crate) fn want_stacks_offered(_: bool) {}

pub(crate) struct StackCopy;

impl StackCopy {
    pub(crate) fn of_caller() -> Box<Self> {
        Box::new(Self)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Watched {
    pub(crate) tid: u32,
    pub(crate) runs_steps: bool,
}

pub(crate) struct Sampler;

impl Sampler {
    pub(crate) fn new(_: usize, _: bool, _: fn(&str)) -> std::io::Result<Self> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub(crate) fn watch(&mut self, _: Vec<Watched>) {}

    pub(crate) fn use_timers(&mut self, _: Option<Duration>, _: bool) {}

    pub(crate) fn sample(&mut self, _: impl FnMut(&Arc<ThreadStack>, bool)) {}

    pub(crate) fn dump(&mut self, _: Option<&StackCopy>, _: impl Fn(&str) -> bool) -> Vec<Arc<ThreadStack>> {
        Vec::new()
    }
}
