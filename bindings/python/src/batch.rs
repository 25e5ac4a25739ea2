//! Calls that take a whole batch, so that a server's loop has no Python to run for each request.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple};
use tickline::__private::bindings::{self, Chunks, Phase};

use crate::cpython::object::{Object, Raised};
use crate::request::{as_list, with_request};
use crate::value::Count;

/// Records a chunk of output for each request of a batch, as `Request.tokens` does.
///
/// `outputs` is a dict or holds pairs: a request or its id, and its tokens, as a number or a sequence. With `attributes`, it
/// holds objects, whose attributes of these two names give the pairs. With `requests`, each id is looked up there first, and
/// one that is missing is left out.
#[pyfunction]
#[pyo3(signature = (outputs, /, attributes = None, requests = None))]
pub(crate) fn tokens<'py>(
    outputs: &Bound<'py, PyAny>,
    attributes: Option<Attributes<'py>>,
    requests: Option<&Bound<'py, PyDict>>,
) -> PyResult<()> {
    if !bindings::is_recording() {
        return Ok(());
    }
    let mut chunks = Chunks::default();
    for_each_pair(outputs, attributes.as_ref(), |id, tokens| {
        let found = requests.map(|requests| requests.get_item(id)).transpose()?;
        let Some(request) = found.as_ref().map_or(Some(id), Option::as_ref) else { return Ok(()) };
        match count(tokens)? {
            0 => Ok(()),
            count => with_request(request, |request| chunks.add(request, count)),
        }
    })
}

/// For `Span.batch`.
pub(crate) fn name_members(span: u64, scheduled: &Bound<'_, PyAny>, decode_tokens: u64) -> PyResult<()> {
    let mut members = Vec::with_capacity(256);
    for_each_pair(scheduled, None, |request, tokens| {
        let tokens = count(tokens)?;
        let phase = if u64::from(tokens) > decode_tokens { Phase::Prefill } else { Phase::Decode };
        with_request(request, |request| members.push(request.member(phase, tokens)))
    })?;
    bindings::members(span, members);
    Ok(())
}

type Attributes<'py> = (Bound<'py, PyString>, Bound<'py, PyString>);

fn for_each_pair<'py>(
    items: &Bound<'py, PyAny>,
    attributes: Option<&Attributes<'py>>,
    mut take: impl FnMut(&Bound<'py, PyAny>, &Bound<'py, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    if let Ok(dict) = items.cast::<PyDict>() {
        return dict.iter().try_for_each(|(id, tokens)| take(&id, &tokens));
    }
    let py = items.py();
    for item in as_list(items)? {
        if let Some((id, tokens)) = attributes {
            let item = Object::new(&item);
            let read = |name| item.attribute(name).map_err(|Raised| PyErr::fetch(py));
            take(read(id)?.as_py().bind(py), read(tokens)?.as_py().bind(py))?;
        } else if let Ok([id, tokens]) = item.cast::<PyTuple>().map(|pair| pair.as_slice()) {
            take(id, tokens)?;
        } else {
            return Err(PyTypeError::new_err("expected pairs of a request and its tokens"));
        }
    }
    Ok(())
}

#[inline]
fn count(tokens: &Bound<'_, PyAny>) -> PyResult<u32> {
    let count = match tokens.cast::<PyList>() {
        Ok(list) => list.len() as u64,
        Err(_) if tokens.is_instance_of::<PyInt>() => tokens.extract::<Count>()?.0,
        Err(_) => tokens.len().map(|length| length as u64).or_else(|_| tokens.extract().map(|Count(count)| count))?,
    };
    Ok(count.try_into().unwrap_or(0))
}
