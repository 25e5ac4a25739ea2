//! Reads the attributes of a hook. `_wrapping.py` describes the tuples that stand for fields and expressions.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString};
use tickline::__private::bindings::Value;

use super::callback::{self, malformed};
use crate::cpython::arguments::Packed;
use crate::cpython::object::{Object, Raised};
use crate::value;

/// A field that cannot be read is reported and left out.
#[inline]
pub(super) fn record(
    fields: &Object,
    call: &Packed,
    returned: &Object,
    record: impl Fn(&str, Value<'_>),
) -> Result<(), Raised> {
    for field in fields.items() {
        let [key, expression, convert, fail] = field.items() else { return Err(malformed(fields.py())) };
        let Ok(key) = key.bind().cast::<PyString>() else { return Err(malformed(fields.py())) };
        match read(expression, call, returned).and_then(|it| if is_plain(&it) { Ok(it) } else { convert.call(&[&it]) })
        {
            Ok(found) => value::with_value(&found.bind(), |found| record(&value::text(&key), found)),
            Err(raised) => callback::report(fail, raised)?,
        }
    }
    Ok(())
}

#[inline]
fn is_plain(value: &Object) -> bool {
    let value = value.bind();
    value.is_exact_instance_of::<PyInt>()
        || value.is_exact_instance_of::<PyString>()
        || value.is_exact_instance_of::<PyFloat>()
        || value.is_exact_instance_of::<PyBool>()
        || value.is_none()
}

#[inline]
fn read(expression: &Object, call: &Packed, returned: &Object) -> Result<Object, Raised> {
    let [position, keyword, otherwise, stages] = expression.items() else { return Err(malformed(returned.py())) };
    let value = match argument(position, keyword, call) {
        Some(argument) => argument,
        None if otherwise.is_none() => returned.clone(),
        None => otherwise.call(&[&call.args, &call.kwargs()?])?,
    };
    if stages.items().is_empty() { Ok(value) } else { pass_through(stages, value, call, returned) }
}

fn pass_through(stages: &Object, mut value: Object, call: &Packed, returned: &Object) -> Result<Object, Raised> {
    for stage in stages.items() {
        if value.is_none() {
            break;
        }
        value = match stage.items() {
            [] => return Err(malformed(returned.py())),
            [function] => function.call(&[&value])?,
            [function, operands @ ..] => {
                let operands = operands.iter().map(|operand| read(operand, call, returned));
                let all = [Ok(value)].into_iter().chain(operands).collect::<Result<Vec<_>, _>>()?;
                function.call_with(&Object::tuple(all.into_iter())?)?
            }
        };
    }
    Ok(value)
}

#[inline]
fn argument(position: &Object, keyword: &Object, call: &Packed) -> Option<Object> {
    let index =
        value::with_value(&position.bind(), |it| if let Value::Signed(index) = it { Some(index) } else { None });
    if let Some(found) = index.and_then(|index| call.args.items().get(index as usize)) {
        return Some(found.clone());
    }
    let found = call.kwargs.as_ref()?.bind().cast::<PyDict>().ok()?.get_item(keyword.bind()).ok()??;
    Some(Object::new(&found))
}

/// The value of an expression, for a call that has returned `returned`.
#[pyfunction]
pub(crate) fn evaluate<'py>(
    expression: &Bound<'py, PyAny>,
    args: &Bound<'py, PyAny>,
    kwargs: &Bound<'py, PyAny>,
    returned: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, call) = (args.py(), Packed { args: Object::new(args), kwargs: Some(Object::new(kwargs)) });
    let value = read(&Object::new(expression), &call, &Object::new(returned)).map_err(|Raised| PyErr::fetch(py))?;
    Ok(value.as_py().bind(py).clone())
}
