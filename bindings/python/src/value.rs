//! Python's values as fields.

use std::borrow::Cow;
use std::ffi::CStr;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyString};
use pyo3::{Borrowed, ffi};
use tickline::__private::bindings::Value;

use crate::cpython::gil::attached;

pub(crate) const EXCEPTION: &str = "exception";

/// A `str`, even one with lone surrogates, which a client can send.
pub(crate) struct Text<'py>(Bound<'py, PyString>);

impl<'py> FromPyObject<'_, 'py> for Text<'py> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        Ok(Self(object.cast::<PyString>()?.to_owned()))
    }
}

impl Text<'_> {
    pub(crate) fn get(&self) -> Cow<'_, str> {
        text(&self.0)
    }
}

/// An integer that can be read without waiting for a device.
pub(crate) struct Count(pub(crate) u64);

impl FromPyObject<'_, '_> for Count {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        with_value(&object, |value| match value {
            Value::Unsigned(count) => Ok(Self(count)),
            Value::Signed(count) => Ok(Self(count.max(0) as u64)),
            _ => Err(PyTypeError::new_err("expected an int")),
        })
    }
}

#[inline(always)]
pub(crate) fn text<'a>(string: &'a Bound<'_, PyString>) -> Cow<'a, str> {
    let mut length = 0;
    // SAFETY: it is a `str`, which keeps the UTF-8 that it gives for as long as it lives.
    unsafe {
        let start = ffi::PyUnicode_AsUTF8AndSize(string.as_ptr(), &mut length);
        if !start.is_null() {
            return str::from_utf8_unchecked(std::slice::from_raw_parts(start.cast(), length as usize)).into();
        }
        ffi::PyErr_Clear();
    }
    attached(string.py(), |_| string.to_string_lossy().into_owned().into())
}

/// # Safety
///
/// `kind` must be a type that outlives the result.
pub(crate) unsafe fn type_name<'a>(kind: *mut ffi::PyTypeObject) -> &'a str {
    // SAFETY: every type has a name.
    unsafe { CStr::from_ptr((*kind).tp_name) }.to_str().unwrap_or_default()
}

/// The value of the field `EXCEPTION`. The message may hold a user's text, so only the type is recorded.
///
/// # Safety
///
/// `kind` must be an object that outlives the result.
pub(crate) unsafe fn exception<'a>(kind: *mut ffi::PyObject) -> Value<'a> {
    // SAFETY: it is used as a type only if it is one.
    unsafe {
        let name = (ffi::PyType_Check(kind) != 0).then(|| type_name(kind.cast()));
        name.and_then(|name| name.rsplit('.').next()).map_or(Value::Absent, Value::Text)
    }
}

/// No code of the object's own is run unless it is a NumPy scalar: asking a tensor for its value waits for the device.
#[inline]
pub(crate) fn with_value<T>(object: &Bound<'_, PyAny>, take: impl FnOnce(Value<'_>) -> T) -> T {
    if let Ok(string) = object.cast::<PyString>() {
        take(Value::Text(&text(string)))
    } else if let Ok(truth) = object.cast::<PyBool>() {
        take(Value::Bool(truth.is_true()))
    } else if object.is_instance_of::<PyInt>() {
        take(integer(object))
    } else if let Ok(number) = object.cast::<PyFloat>() {
        take(Value::F64(number.value()))
    } else if object.is_none() {
        take(Value::Absent)
    } else {
        // SAFETY: the object keeps its type alive.
        let name = unsafe { type_name(object.get_type_ptr()) };
        match attached(object.py(), |_| numpy_scalar(object, name)) {
            Some(value) => take(value),
            None => take(Value::Text(&format!("<{name}>"))),
        }
    }
}

#[inline]
fn integer(object: &Bound<'_, PyAny>) -> Value<'static> {
    let mut overflow = 0;
    // SAFETY: it is an `int`, for which the call only reports an overflow, and raises nothing.
    let number = unsafe { ffi::PyLong_AsLongLongAndOverflow(object.as_ptr(), &mut overflow) };
    if overflow == 0 {
        return Value::Signed(number);
    }
    let huge = f64::INFINITY.copysign(overflow.into());
    attached(object.py(), |_| {
        object.extract().map_or_else(|_| Value::F64(object.extract().unwrap_or(huge)), Value::Unsigned)
    })
}

fn numpy_scalar(object: &Bound<'_, PyAny>, type_name: &str) -> Option<Value<'static>> {
    match type_name.strip_prefix("numpy.")?.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '_') {
        "bool" => object.is_truthy().ok().map(Value::Bool),
        "int" | "longlong" => object.extract().ok().map(Value::Signed),
        "uint" | "ulonglong" => object.extract().ok().map(Value::Unsigned),
        "float" if type_name != "numpy.float128" => object.extract().ok().map(Value::F32),
        "float" | "longdouble" => object.extract().ok().map(Value::F64),
        _ => None,
    }
}
