//! `span`, `device_span`, `step`, `event` and `counter`.

use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use tickline::__private::bindings::{self, Values};

use crate::activation::{self, Role};
use crate::cpython::arguments::Arguments;
use crate::cpython::gil::GilCell;
use crate::cpython::types::{answer, none};
use crate::sites::{self, Form};
use crate::value::Count;
use crate::{span, stream, wrapper};

/// Returns the real function for one that holds its signature and docstring, and what `torch.compile` is to trace instead.
#[pyfunction]
pub(crate) fn implement<'py>(outline: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    let call: ffi::vectorcallfunc = match outline.getattr("__name__")?.extract()? {
        "span" => call::<{ Form::Span as u8 }>,
        "step" => call::<{ Form::Step as u8 }>,
        "event" => call::<{ Form::Event as u8 }>,
        "counter" => call::<{ Form::Counter as u8 }>,
        "device_span" => call::<{ Form::Device as u8 }>,
        other => return Err(PyValueError::new_err(format!("{other} has no native form"))),
    };
    wrapper::replace(outline, call)
}

unsafe extern "C" fn call<const FORM: u8>(
    _: *mut ffi::PyObject,
    all: *const *mut ffi::PyObject,
    count: usize,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    let form = [Form::Span, Form::Step, Form::Event, Form::Counter, Form::Device][FORM as usize];
    // SAFETY: this is a vectorcall.
    let arguments = unsafe { Arguments::new(all, count, keywords) };
    answer(|| {
        let shape = sites::find(form, arguments)?;
        let role = match form {
            Form::Span => Role::Span,
            Form::Step => Role::Step(arguments.get(1).extract::<Count>()?.0),
            Form::Device => Role::Device(shape.stream(arguments).map(|stream| stream::of(&stream)).transpose()?),
            Form::Event | Form::Counter => {
                moment(form, shape, arguments);
                return Ok(none(arguments.py));
            }
        };
        span::make(arguments.py, shape.site, role, |values| shape.encode(form, arguments, values))
    })
}

#[inline]
fn moment(form: Form, shape: sites::Shape, arguments: Arguments<'_, '_>) {
    static SPARE: GilCell<Option<Values>> = GilCell::new(None);
    if !shape.site.is_open() {
        return;
    }
    // SAFETY: it is moved out at once.
    let mut values = unsafe { SPARE.get(arguments.py) }.take().unwrap_or_default();
    shape.encode(form, arguments, &mut values);
    if form == Form::Event {
        activation::before_begin(arguments.py);
    }
    bindings::moment(shape.site, &values);
    // SAFETY: it is only stored to.
    unsafe { *SPARE.get(arguments.py) = Some(values) };
}
