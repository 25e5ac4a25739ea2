//! The native callable that `profile_span` and hooks put in a function's place.
//!
//! A wrapper written in Python would be several times slower. Its frame would also count against the recursion limit, and
//! stand between a function and the caller that `stacklevel` means.

mod call;
mod callback;
mod facade;
mod fields;
mod future;
mod handled_call;
mod handler;
mod instance;
mod mark;
mod proxy;
mod recursion;
mod segment;
mod timing;

pub(crate) use callback::step_aside_for;
pub(crate) use fields::evaluate;
pub(crate) use handled_call::make_type as make_call_type;
use instance::Wrapper;
use mark::{Mark, Nature};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::cpython::object::{Object, into_raw};

pub(crate) fn make_types(py: Python<'_>) -> PyResult<()> {
    proxy::make_types(py)
}

/// The native half of `_wrapping.wrap`.
#[pyfunction]
pub(crate) fn wrap<'py>(
    original: &Bound<'py, PyAny>,
    mark: &Bound<'py, PyAny>,
    nature: &str,
    binds: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let wrapper =
        Wrapper { original: Object::new(original), mark: Mark::from_python(mark)?, nature: Nature::from_name(nature)? };
    let call = call::choose(&wrapper);
    make(original.py(), wrapper, call, binds)
}

/// A wrapper that passes for `outline`, and runs `call` in its place. `call` must not use its first argument.
pub(crate) fn replace<'py>(outline: &Bound<'py, PyAny>, call: ffi::vectorcallfunc) -> PyResult<Bound<'py, PyAny>> {
    let wrapper = Wrapper { original: Object::new(outline), mark: Mark::None, nature: Nature::Plain };
    make(outline.py(), wrapper, call, true)
}

fn make(py: Python<'_>, wrapper: Wrapper, call: ffi::vectorcallfunc, binds: bool) -> PyResult<Bound<'_, PyAny>> {
    let kind = facade::wrapper_type(py, binds)?;
    // SAFETY: it is a type of wrappers, `call` takes one, and the result is a new reference or null with an exception.
    unsafe { Bound::from_owned_ptr_or_err(py, into_raw(wrapper.into_object(kind, call))) }
}
