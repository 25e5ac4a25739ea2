//! Requests, and the members of batches.

use std::time::Duration;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString, PyTuple, PyType};
use tickline::__private::bindings::{self, Phase, RequestRef, Value};

use crate::cpython::guarded;
use crate::value::{Count, Text, text, with_value};

/// One request to the server, by its id: text or an integer. It is only a name, so it can be made again anywhere.
#[pyclass(frozen, eq, hash, module = "tickline")]
pub(crate) struct Request {
    inner: tickline::Request,
    id: Py<PyAny>,
}

impl PartialEq for Request {
    fn eq(&self, other: &Self) -> bool {
        self.inner == other.inner
    }
}

impl std::hash::Hash for Request {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.inner.hash(hasher);
    }
}

/// A request with what a batch does for it.
#[pyclass(frozen, module = "tickline")]
pub(crate) struct Member(tickline::Member);

#[inline]
fn by_id(id: &Bound<'_, PyAny>) -> PyResult<tickline::Request> {
    if let Ok(id) = id.cast::<PyString>() {
        return Ok(tickline::Request::new(text(id)));
    }
    with_value(id, |value| match value {
        Value::Unsigned(number) => Ok(tickline::Request::new(number)),
        Value::Signed(number) => Ok(tickline::Request::new(number)),
        // Such as the `int` of a UUID.
        Value::F64(_) if id.is_instance_of::<pyo3::types::PyInt>() => id.extract::<u128>().map(tickline::Request::new),
        _ => Err(PyTypeError::new_err("a request's id is a str or an int")),
    })
}

#[pymethods]
impl Request {
    #[new]
    #[pyo3(signature = (id, /))]
    fn new(id: Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self { inner: by_id(&id)?, id: id.unbind() })
    }

    /// The server has received it, now or so many seconds `ago`. TTFT and queue time count from there.
    #[pyo3(signature = (prompt_tokens, ago = None))]
    fn arrived(&self, py: Python<'_>, prompt_tokens: Count, ago: Option<f64>) {
        if bindings::is_recording() {
            // So that the event loop that receives requests is watched.
            crate::coroutine::update(py);
        }
        match ago.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()) {
            Some(ago) => self.inner.arrived_ago(prompt_tokens.0, ago),
            None => self.inner.arrived(prompt_tokens.0),
        }
    }

    /// Adds a field, or replaces the one with this key, between its arrival and its end.
    fn record(&self, key: Text<'_>, value: &Bound<'_, PyAny>) {
        if !value.is_none() {
            with_value(value, |value| bindings::record_on_request(&self.inner, &key.get(), value));
        }
    }

    /// It enters a state, such as `WAITING` or `RUNNING`, which lasts until the next.
    fn state(&self, name: Text<'_>) {
        self.inner.state(&name.get());
    }

    /// It puts out one chunk of so many tokens.
    fn tokens(&self, count: Count) {
        self.inner.tokens(count.0);
    }

    /// It has been served in full.
    fn finished(&self) {
        self.inner.finished();
    }

    /// Its client has given up.
    fn cancelled(&self) {
        self.inner.cancelled();
    }

    /// The server has given up.
    fn failed(&self) {
        self.inner.failed();
    }

    /// As a member of a batch that takes in so many tokens of its prompt.
    fn in_prefill(&self, tokens: Count) -> Member {
        Member(self.inner.in_prefill(tokens.0))
    }

    /// As a member of a batch that decodes so many tokens for it.
    fn in_decode(&self, tokens: Count) -> Member {
        Member(self.inner.in_decode(tokens.0))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Bound<'py, PyAny>,)) {
        (py.get_type::<Self>(), (self.id.bind(py).clone(),))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        Ok(format!("Request({})", self.id.bind(py).repr()?))
    }
}

/// Hands `take` a `Request`, or the one that an id stands for.
#[inline]
pub(crate) fn with_request<T>(request: &Bound<'_, PyAny>, take: impl FnOnce(RequestRef<'_>) -> T) -> PyResult<T> {
    Ok(if let Ok(id) = request.cast_exact::<PyString>() {
        take(RequestRef::Id(&text(id)))
    } else if let Ok(request) = request.cast_exact::<Request>() {
        take(RequestRef::Request(&request.get().inner))
    } else {
        take(RequestRef::Request(&by_id(request)?))
    })
}

pub(crate) fn as_list<'py>(items: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyList>> {
    let py = items.py();
    match items.cast::<PyList>() {
        Ok(list) => Ok(list.clone()),
        Err(_) => Ok(guarded::call(&py.get_type::<PyList>(), &PyTuple::new(py, [items])?)?.cast_into()?),
    }
}

/// Hands `take` the members that an iterable holds, up to the first item that is none.
pub(crate) fn with_members<T>(
    members: &Bound<'_, PyAny>,
    take: impl FnOnce(&mut dyn Iterator<Item = tickline::Member>) -> T,
) -> PyResult<T> {
    if members.is_instance_of::<PyString>() {
        return Err(PyTypeError::new_err("expected a list of requests, not one id"));
    }
    let (py, list) = (members.py(), as_list(members)?);
    let (request, member) = (py.get_type::<Request>().as_type_ptr(), py.get_type::<Member>().as_type_ptr());
    let mut failure = None;
    // SAFETY: each item is used as a `Request` or a `Member` only if that is its type.
    let result = take(&mut list.iter().map_while(|item| unsafe {
        match item.get_type_ptr() {
            kind if kind == request => Some((&item.cast_unchecked::<Request>().get().inner).into()),
            kind if kind == member => Some(item.cast_unchecked::<Member>().get().0),
            _ => match with_request(&item, |request| request.member(Phase::NotGiven, 0)) {
                Ok(member) => Some(member),
                Err(error) => {
                    failure = Some(error);
                    None
                }
            },
        }
    }));
    failure.map_or(Ok(result), Err)
}

pub(crate) fn name_members(span: u64, members: &Bound<'_, PyAny>) -> PyResult<()> {
    with_members(members, |members| bindings::members(span, members))
}
