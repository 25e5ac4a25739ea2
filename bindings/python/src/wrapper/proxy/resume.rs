//! Runs a proxy's object for one resumption, and begins and ends its timing.

use pyo3::exceptions::{PyStopAsyncIteration, PyStopIteration};
use pyo3::prelude::*;
use pyo3::types::PyString;
use pyo3::{ffi, intern};

use super::instance::{Method, Progress, Proxy, Role};
use super::kind::{Kind, is_proxy};
use crate::cpython::exception::{self, Exception};
use crate::cpython::guarded;
use crate::cpython::object::{Object, Raised};
use crate::wrapper::recursion::{self, Overhead};
use crate::wrapper::timing::{self, Outcome};

#[derive(Clone, Copy)]
pub(super) enum Resumption<'a> {
    /// `by_method` if it comes as a call of `send`, and not through a slot.
    Send {
        value: &'a Object,
        by_method: bool,
    },
    /// With the tuple of the method's arguments.
    Throw(&'a Object),
    Close(&'a Object),
}

pub(super) enum Resumed {
    Yielded(Object),
    Returned(Object),
}

/// What a resumption has done to the timed object.
enum Turn {
    Waits,
    /// It is a generator, of either kind, and has given this item.
    Gave(Object),
    Ended(Outcome),
}

impl Proxy {
    pub(super) fn resume(&self, resumption: Resumption<'_>) -> Result<Resumed, Raised> {
        let py = self.real.py();
        let (_, cell) = self.timed();
        // While it is taken out, a second resumption goes straight to the object, which refuses it.
        let mut timing = match cell.take() {
            Some(Progress::Begun(timing)) => timing,
            Some(Progress::Planned(plan, track)) if self.can_start(resumption) => match plan.begin(py, track)? {
                Some(timing) => timing,
                None => return self.pass_on(resumption),
            },
            // What is closed before it has started leaves no span.
            _ => return self.pass_on(resumption),
        };
        let result = timing.resume(py, || self.pass_on(resumption)).map_err(|raised| Exception::take(py, raised));
        match self.turn(resumption, &result)? {
            Turn::Ended(outcome) => timing.end(py, &outcome)?,
            Turn::Waits => cell.set(Some(Progress::Begun(timing))),
            Turn::Gave(item) => {
                let shown = timing.show(&item);
                cell.set(Some(Progress::Begun(timing)));
                shown?;
            }
        }
        result.map_err(Exception::restore)
    }

    fn can_start(&self, resumption: Resumption<'_>) -> bool {
        matches!(resumption, Resumption::Send { .. })
            && !matches!(self.role, Role::Resumes { by: Method::Interrupt, .. })
    }

    fn pass_on(&self, resumption: Resumption<'_>) -> Result<Resumed, Raised> {
        let (real, py) = (&self.real, self.real.py());
        // Where the real object is a proxy too, that accounts for its own overhead.
        let overhead = match resumption {
            Resumption::Send { by_method, .. } => {
                Overhead { methods: by_method.into(), enters_interpreter: !is_proxy(real) }
            }
            _ => Overhead { methods: if is_proxy(real) { 1 } else { 2 }, enters_interpreter: false },
        };
        recursion::descend(py, overhead, || match resumption {
            Resumption::Send { value, .. } => send(real, value),
            Resumption::Throw(arguments) => call_method(real, intern!(py, "throw"), arguments).map(Resumed::Yielded),
            Resumption::Close(arguments) => call_method(real, intern!(py, "close"), arguments).map(Resumed::Returned),
        })
    }

    fn turn(&self, resumption: Resumption<'_>, result: &Result<Resumed, Exception>) -> Result<Turn, Raised> {
        let py = self.real.py();
        let (timed, _) = self.timed();
        let has_finished = || timed.kind.has_finished(&timed.real);
        // The awaitable of an async generator returns for each item, and when it has closed the generator.
        let is_of_async_generator = matches!(self.role, Role::Resumes { by: Method::Send | Method::Interrupt, .. });
        let returned = match result {
            Ok(Resumed::Yielded(item)) if matches!(timed.kind, Kind::Generator) => return Ok(Turn::Gave(item.clone())),
            Ok(Resumed::Yielded(_)) => return Ok(Turn::Waits),
            Ok(Resumed::Returned(value)) => value.clone(),
            Err(Exception { value, .. }) if value.bind().is_instance_of::<PyStopIteration>() => {
                value.attribute(intern!(py, "value"))?
            }
            // It has refused the resumption, as it does a value that is sent before its start.
            Err(_) if has_finished() == Some(false) => return Ok(Turn::Waits),
            Err(Exception { value, .. })
                if is_of_async_generator && value.bind().is_instance_of::<PyStopAsyncIteration>() =>
            {
                return Ok(Turn::Ended(Ok(Object::none(py))));
            }
            Err(exception) => return Ok(Turn::Ended(Err(exception.value.clone()))),
        };
        if is_of_async_generator && has_finished() != Some(true) {
            Ok(Turn::Gave(returned))
        } else if is_of_async_generator || matches!(resumption, Resumption::Close(_)) {
            timing::cancelled(py).map(Turn::Ended)
        } else {
            Ok(Turn::Ended(Ok(returned)))
        }
    }
}

fn send(real: &Object, value: &Object) -> Result<Resumed, Raised> {
    let (result, has_yielded) = real.send(value)?;
    Ok(if has_yielded { Resumed::Yielded(result) } else { Resumed::Returned(result) })
}

/// `arguments` is a tuple.
pub(super) fn call_method(real: &Object, name: &Bound<'_, PyString>, arguments: &Object) -> Result<Object, Raised> {
    real.attribute(name)?.call_with(arguments)
}

/// Ends the timing of a proxy that is dropped before its object has ended.
pub(super) unsafe extern "C" fn finalize(this: *mut ffi::PyObject) {
    // SAFETY: CPython calls with the GIL and a proxy, which it keeps alive meanwhile.
    let Proxy { real, role: Role::Timed(progress), .. } = (unsafe { Proxy::of(this) }) else { return };
    let Some(Progress::Begun(mut timing)) = progress.take() else { return };
    let py = real.py();
    exception::set_aside(py, || {
        if real.is_unique() {
            // Its `finally` blocks are part of its work.
            // SAFETY: the object is alive, and is about to be freed with this proxy.
            timing.resume(py, || recursion::descend_regardless(py, || unsafe { guarded::finalize(real.as_ptr()) }));
        }
        if timing::cancelled(py).and_then(|outcome| timing.end(py, &outcome)).is_err() {
            // SAFETY: an exception is set, and the object is alive.
            unsafe { ffi::PyErr_WriteUnraisable(real.as_ptr()) };
        }
    });
}
