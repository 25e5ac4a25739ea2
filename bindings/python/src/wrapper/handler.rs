//! Runs a hook's generator up to its `yield` before a call, and to its end afterwards. `_wrapping.py` describes the mark.

use pyo3::prelude::*;
use pyo3::types::PyType;
use pyo3::{ffi, intern};

use super::callback::{self, malformed};
use super::timing::Outcome;
use crate::cpython::arguments::Packed;
use crate::cpython::object::{Object, Raised};

/// A handler that waits at its `yield`.
pub(super) struct Handling {
    mark: Object,
    generator: Object,
    call: Object,
}

impl Handling {
    /// `None` if the handler has failed, or has returned without waiting.
    #[inline]
    pub(super) fn begin(mark: Object, arguments: &Packed) -> Result<Option<Self>, Raised> {
        let [start, call_type, fail, _] = mark.items() else { return Err(malformed(mark.py())) };
        let call = new_call(call_type, arguments)?;
        let started = start.call(&[&call]).and_then(|it| Ok(it.send(&Object::none(mark.py()))?.1.then_some(it)));
        match started {
            Ok(generator) => Ok(generator.map(|generator| Self { mark, generator, call })),
            Err(raised) => callback::report(fail, raised).map(|()| None),
        }
    }

    /// Hands an item of the hooked generator to the call's `on_item`, if the handler has set that.
    pub(super) fn show(&self, item: &Object) -> Result<(), Raised> {
        let [_, _, fail, _] = self.mark.items() else { return Err(malformed(item.py())) };
        let watcher = self.call.attribute(intern!(item.py(), "on_item"))?;
        if watcher.is_none() {
            return Ok(());
        }
        watcher.call(&[item]).map(drop).or_else(|raised| callback::report(fail, raised))
    }

    #[inline]
    pub(super) fn end(self, py: Python<'_>, outcome: &Outcome) -> Result<(), Raised> {
        let [_, _, fail, interrupt] = self.mark.items() else { return Err(malformed(py)) };
        let returned = match outcome {
            Ok(returned) => returned,
            Err(exception) => return callback::call(interrupt, &[&self.generator, exception]).map(drop),
        };
        self.call.set_attribute(intern!(py, "return_value"), returned)?;
        match self.generator.send(&Object::none(py)) {
            Ok((_, false)) => Ok(()),
            Ok((_, true)) => callback::call(interrupt, &[&self.generator, &Object::none(py)]).map(drop),
            Err(raised) => callback::report(fail, raised),
        }
    }

    /// For the garbage collector.
    pub(super) fn held(&self) -> [Option<&Object>; 3] {
        [Some(&self.mark), Some(&self.generator), Some(&self.call)]
    }
}

/// An `__init__` in Python would cost as much as the handler does.
#[inline]
fn new_call(call_type: &Object, Packed { args, kwargs }: &Packed) -> Result<Object, Raised> {
    let py = call_type.py();
    if !call_type.bind().is_instance_of::<PyType>() {
        return Err(malformed(py));
    }
    // SAFETY: it is a type, of a class in Python whose slots may be empty. The result is a new reference or null.
    let call = unsafe { Object::from_result(ffi::PyType_GenericAlloc(call_type.as_ptr().cast(), 0)) }?;
    let none = Object::none(py);
    call.set_attribute(intern!(py, "args"), args)?;
    call.set_attribute(intern!(py, "kwargs"), kwargs)?;
    call.set_attribute(intern!(py, "this"), args.items().first().unwrap_or(&none))?;
    call.set_attribute(intern!(py, "return_value"), &none)?;
    Ok(call)
}
