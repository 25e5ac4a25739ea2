//! The context manager that `span` and `step` return.
//!
//! `with` would make a bound method each for `__enter__` and `__exit__`. Here both are the span itself, which tells them
//! apart by their number of arguments. Spans that are done with are used again.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;

use pyo3::exceptions::{PyMemoryError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use tickline::__private::bindings::{self, Site, Values};

use crate::activation::{Activation, Role};
use crate::cpython::arguments::Arguments;
use crate::cpython::gil::GilCell;
use crate::cpython::types::{self, answer, none};
use crate::handle::StepHandle;
use crate::value::{EXCEPTION, Text, exception, with_value};
use crate::{coroutine, request};

const MAX_SPARE: usize = 64;

static TYPE: GilCell<*mut ffi::PyTypeObject> = GilCell::new(std::ptr::null_mut());
/// Objects with no reference, whose `state` is still valid.
static SPARE: GilCell<Vec<*mut Span>> = GilCell::new(Vec::new());

#[repr(C)]
struct Span {
    base: ffi::PyObject,
    call: ffi::vectorcallfunc,
    state: State,
}

struct State {
    site: &'static Site,
    role: Role,
    values: Values,
    /// `None` outside `with`.
    open: Option<Activation>,
    /// Where it has been entered again before it was left.
    outer: Vec<Activation>,
}

#[inline]
pub(crate) fn make<'py>(
    py: Python<'py>,
    site: &'static Site,
    role: Role,
    encode: impl FnOnce(&mut Values),
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the statics are let go at once. The memory is a `Span`'s that nothing else refers to, and is made an object
    // last, so the Python code that `encode` may run cannot see it.
    unsafe {
        let span = match SPARE.get(py).pop() {
            Some(span) => span,
            None => allocate(site)?,
        };
        (*span).state.site = site;
        (*span).state.role = role;
        encode(&mut (*span).state.values);
        Ok(Bound::from_owned_ptr(py, ffi::PyObject_Init(span.cast(), *TYPE.get(py))))
    }
}

#[cold]
fn allocate(site: &'static Site) -> PyResult<*mut Span> {
    // SAFETY: the caller has the GIL, and the memory is large enough for what is written.
    unsafe {
        let span = ffi::PyObject_Malloc(size_of::<Span>()).cast::<Span>();
        if span.is_null() {
            return Err(PyMemoryError::new_err(()));
        }
        (&raw mut (*span).call).write(enter_or_exit);
        (&raw mut (*span).state).write(State {
            site,
            role: Role::Span,
            values: Values::default(),
            open: None,
            outer: Vec::new(),
        });
        Ok(span)
    }
}

/// # Safety
///
/// It must be a `Span`, and no Python code may run while the result lives.
#[inline]
unsafe fn state<'a>(span: *mut ffi::PyObject) -> &'a mut State {
    // SAFETY: as the caller says.
    unsafe { &mut (*span.cast::<Span>()).state }
}

unsafe extern "C" fn enter_or_exit(
    this: *mut ffi::PyObject,
    all: *const *mut ffi::PyObject,
    count: usize,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: this is the vectorcall of a `Span`. Its state is borrowed only between the calls that can run Python code.
    answer(|| unsafe {
        let arguments = Arguments::new(all, count, keywords);
        let py = arguments.py;
        match arguments.len() {
            0 => {
                let role = state(this).site.is_open().then(|| Role::prepare(state(this).role, py));
                state(this).enter(role);
                Ok(Bound::from_borrowed_ptr(py, this))
            }
            3 => {
                find_own_activation(py, this);
                if let Some(open) = state(this).take_innermost() {
                    if !arguments.get(0).is_none() {
                        bindings::record(open.id, EXCEPTION, exception(arguments.get(0).as_ptr()));
                    }
                    open.end(py);
                }
                Ok(none(py))
            }
            _ => Err(PyTypeError::new_err("a span is for `with`; to decorate a function, use `profile_span`")),
        }
    })
}

impl State {
    #[inline]
    fn enter(&mut self, role: Option<Role>) {
        let open = role.map_or_else(Activation::default, |role| Activation::begin(role, self.site, &self.values));
        if let Some(outer) = self.open.replace(open) {
            self.outer.push(outer);
        }
    }

    #[inline]
    fn take_innermost(&mut self) -> Option<Activation> {
        std::mem::replace(&mut self.open, self.outer.pop())
    }

    fn id(&self) -> u64 {
        self.open.as_ref().map_or(0, |open| open.id)
    }
}

/// Where several tasks or threads are in one span at once, makes the caller's activation the innermost.
///
/// # Safety
///
/// It must be a `Span`.
#[inline(always)]
unsafe fn find_own_activation(py: Python<'_>, span: *mut ffi::PyObject) {
    // SAFETY: as the caller says. The state is not borrowed while the task is looked up.
    unsafe {
        if state(span).outer.is_empty() {
            return;
        }
        coroutine::update(py);
        let State { open, outer, .. } = state(span);
        let is_own = |activation: &Activation| activation.place == bindings::place();
        if !open.as_ref().is_some_and(is_own)
            && let Some(place) = outer.iter().rposition(is_own)
        {
            let own = outer.remove(place);
            outer.extend(open.replace(own));
        }
    }
}

unsafe extern "C" fn free(this: *mut ffi::PyObject) {
    // SAFETY: CPython calls once, with the GIL, for a `Span` that nothing refers to.
    unsafe {
        // It was entered by hand, and never left.
        while let Some(open) = state(this).take_innermost() {
            open.end(Python::assume_attached());
        }
        let (kind, spare) = (ffi::Py_TYPE(this), SPARE.get(Python::assume_attached()));
        if spare.len() < MAX_SPARE {
            spare.push(this.cast());
        } else {
            std::ptr::drop_in_place(state(this));
            ffi::PyObject_Free(this.cast());
        }
        ffi::Py_DECREF(kind.cast());
    }
}

unsafe extern "C" fn is_recorded(this: *mut ffi::PyObject) -> c_int {
    // SAFETY: CPython calls with the GIL and a `Span`.
    unsafe { (state(this).id() != 0).into() }
}

fn look<T>(span: &Bound<'_, PyAny>, look: impl FnOnce(&State) -> T) -> PyResult<T> {
    // SAFETY: it is used as a `Span` only if it is one, and no `look` runs Python code.
    unsafe {
        if span.get_type_ptr() != *TYPE.get(span.py()) {
            return Err(PyTypeError::new_err("expected a span"));
        }
        find_own_activation(span.py(), span.as_ptr());
        Ok(look(state(span.as_ptr())))
    }
}

pub(crate) fn id_of(span: &Bound<'_, PyAny>) -> PyResult<u64> {
    look(span, State::id)
}

/// Adds a field, or replaces the one with this key.
#[pyfunction]
fn record(span: &Bound<'_, PyAny>, key: Text<'_>, value: &Bound<'_, PyAny>) -> PyResult<()> {
    if let id @ 1.. = id_of(span)? {
        with_value(value, |value| bindings::record(id, &key.get(), value));
    }
    Ok(())
}

/// Names the requests that it works for: each a `Request`, its id, or what `in_prefill` or `in_decode` gives.
#[pyfunction]
fn requests(span: &Bound<'_, PyAny>, members: &Bound<'_, PyAny>) -> PyResult<()> {
    match id_of(span)? {
        0 => Ok(()),
        id => request::name_members(id, members),
    }
}

/// Names its requests with the tokens scheduled for each, from a dict or from pairs. One with more than `decode_tokens` is in
/// prefill, and the others in decode.
#[pyfunction]
#[pyo3(signature = (span, scheduled, /, decode_tokens = 1))]
fn batch(span: &Bound<'_, PyAny>, scheduled: &Bound<'_, PyAny>, decode_tokens: u64) -> PyResult<()> {
    match id_of(span)? {
        0 => Ok(()),
        id => crate::batch::name_members(id, scheduled, decode_tokens),
    }
}

/// For a step: something with which other threads and tasks join it.
#[pyfunction]
fn handle(span: &Bound<'_, PyAny>) -> PyResult<StepHandle> {
    look(span, |state| state.open.as_ref()?.handle()).map(StepHandle)
}

unsafe extern "C" fn give_span(
    this: *mut ffi::PyObject,
    span: *mut ffi::PyObject,
    _: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: CPython calls with the GIL and live objects.
    unsafe { ffi::Py_NewRef(if span.is_null() { this } else { span }) }
}

/// For `Span.__enter__(span)`, as `ExitStack` has it.
unsafe extern "C" fn call_first(
    _: *mut ffi::PyObject,
    all: *mut ffi::PyObject,
    _: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: CPython calls with the GIL and a tuple.
    let all = unsafe { Bound::from_borrowed_ptr(Python::assume_attached(), all).cast_into_unchecked::<PyTuple>() };
    answer(|| all.get_item(0)?.call1(all.get_slice(1, all.len())))
}

pub(crate) fn make_type(py: Python<'_>) -> PyResult<Bound<'_, PyType>> {
    unsafe extern "C" {
        fn PyInstanceMethod_New(function: *mut ffi::PyObject) -> *mut ffi::PyObject;
    }
    let slots = [
        (ffi::Py_tp_call, ffi::PyVectorcall_Call as *mut c_void),
        (ffi::Py_tp_dealloc, free as _),
        (ffi::Py_nb_bool, is_recorded as _),
        (
            ffi::Py_tp_doc,
            c"A span or a step, which lasts for a `with`. It is true while it is being recorded.".as_ptr() as _,
        ),
    ];
    let offsets = [types::Member::Special(c"__vectorcalloffset__", offset_of!(Span, call))];
    let edge_slots = [(ffi::Py_tp_descr_get, give_span as *mut c_void), (ffi::Py_tp_call, call_first as _)];
    // SAFETY: each function has its slot's signature, and takes its type's objects. The type's dictionary is filled
    // before anything uses the type, which is leaked.
    unsafe {
        let span = types::make_type::<Span>(py, c"tickline.Span", ffi::Py_TPFLAGS_HAVE_VECTORCALL, &offsets, &slots)?;
        let edge = types::make_type::<ffi::PyObject>(py, c"tickline.edge", 0, &[], &edge_slots)?;
        let edge = Bound::from_owned_ptr_or_err(py, ffi::PyType_GenericAlloc(edge.as_type_ptr(), 0))?;
        let members = Bound::from_borrowed_ptr(py, (*span.as_type_ptr()).tp_dict);
        members.set_item("__enter__", &edge)?;
        members.set_item("__exit__", &edge)?;
        for method in [
            wrap_pyfunction!(record, py)?,
            wrap_pyfunction!(requests, py)?,
            wrap_pyfunction!(batch, py)?,
            wrap_pyfunction!(handle, py)?,
        ] {
            let bound = Bound::from_owned_ptr_or_err(py, PyInstanceMethod_New(method.as_ptr()))?;
            members.set_item(method.getattr("__name__")?, bound)?;
        }
        ffi::PyType_Modified(span.as_type_ptr());
        *TYPE.get(py) = span.clone().into_ptr().cast();
        Ok(span)
    }
}
