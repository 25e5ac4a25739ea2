//! One activation of a span, from its `__enter__` to its `__exit__`, which Python may call in any task and on any thread.

use pyo3::prelude::*;
use tickline::__private::bindings::{self, Site, Values};
use tickline::{EnteredStep, Stage, Step, StepHandle};
use tickline_device::{DeviceSpan, cuda};

use crate::cpython::gil::GilCell;
use crate::{coroutine, stream};

/// Past so many, the oldest belong to threads that have ended.
const MAX_LEFT: usize = 1024;

/// The steps that were left on another thread than their own, each with that thread, which is still inside it.
static LEFT: GilCell<Vec<(usize, EnteredStep)>> = GilCell::new(Vec::new());

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Span,
    Step(u64),
    /// Without a stream, it is on the current one.
    Device(Option<stream::Stream>),
    Transfer(tickline::Transfer, Leg),
}

/// A span of a transfer that is still to begin.
#[derive(Clone, Copy)]
pub(crate) enum Leg {
    Stage(Stage),
    Send(u64, u64),
    Receive,
}

impl Leg {
    fn begin(self, transfer: tickline::Transfer) -> tickline::Span {
        match self {
            Self::Stage(stage) => transfer.stage(stage),
            Self::Send(raw_bytes, wire_bytes) => transfer.send(raw_bytes, wire_bytes),
            Self::Receive => transfer.receive(),
        }
    }
}

impl Role {
    /// Does all that may run Python code before an activation begins.
    #[inline]
    pub(crate) fn prepare(self, py: Python<'_>) -> Self {
        let role = if let Self::Device(None) = self { Self::Device(stream::current(py)) } else { self };
        before_begin(py);
        role
    }
}

/// Called before anything begins, so that it belongs to the right coroutine and step.
#[inline]
pub(crate) fn before_begin(py: Python<'_>) {
    coroutine::update(py);
    // SAFETY: dropping a guard runs no Python code.
    let left = unsafe { LEFT.get(py) };
    if !left.is_empty() {
        left.retain(|&(thread, _)| thread != bindings::thread());
    }
}

/// Returns the id of a plain span, or 0 if it is not being recorded.
#[inline]
pub(crate) fn begin(py: Python<'_>, site: &'static Site, values: &Values) -> u64 {
    if !site.is_open() {
        return 0;
    }
    before_begin(py);
    bindings::begin(site, values)
}

#[derive(Default)]
pub(crate) struct Activation {
    /// 0 if it is not being recorded.
    pub(crate) id: u64,
    /// As from `bindings::place`.
    pub(crate) place: (usize, u64),
    /// What ends it, if it is more than a span.
    guard: Option<Box<Guard>>,
}

enum Guard {
    Step(Step),
    Device(DeviceSpan),
}

impl Activation {
    /// For a role that has been prepared.
    #[inline]
    pub(crate) fn begin(role: Role, site: &'static Site, values: &Values) -> Self {
        let (id, guard) = match role {
            Role::Span | Role::Device(None) => (bindings::begin(site, values), None),
            Role::Device(Some(stream)) => {
                let id = bindings::begin(site, values);
                let handle = std::ptr::without_provenance_mut(stream.handle);
                // SAFETY: the stream is torch's or the program's, which vouches for it as it does to CUDA itself.
                let timed = unsafe { cuda::time_on_device(bindings::into_guard(id), handle, stream.device) };
                (id, Some(Box::new(Guard::Device(timed))))
            }
            Role::Step(number) => match bindings::step(site, number, values) {
                Some((id, step)) => (id, Some(Box::new(Guard::Step(step)))),
                None => (0, None),
            },
            Role::Transfer(transfer, leg) => (bindings::into_id(leg.begin(transfer)), None),
        };
        Self { id, place: bindings::place(), guard }
    }

    pub(crate) fn handle(&self) -> Option<StepHandle> {
        if let Guard::Step(step) = self.guard.as_deref()? { Some(step.handle()) } else { None }
    }

    #[inline(always)]
    pub(crate) fn end(self, py: Python<'_>) {
        if self.id == 0 && self.guard.is_none() {
            return;
        }
        coroutine::update(py);
        match self.guard {
            None => bindings::end(self.id),
            Some(guard) => guard.end(py, self.place.0),
        }
    }
}

impl Guard {
    #[inline(never)]
    fn end(self, py: Python<'_>, home: usize) {
        match self {
            Self::Step(step) if home != bindings::thread() => {
                // SAFETY: no Python code runs meanwhile.
                let left = unsafe { LEFT.get(py) };
                if left.len() >= MAX_LEFT {
                    // Dropping it would change this thread's step.
                    std::mem::forget(left.remove(0));
                }
                left.push((home, bindings::end_elsewhere(step)));
            }
            Self::Step(step) => drop(step),
            Self::Device(span) => drop(span),
        }
    }
}
