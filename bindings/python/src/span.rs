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
use tickline::__private::Site;
use tickline::__private::foreign::{self, Value, Values};
use tickline::{EnteredStep, Step};
use tickline_device::{DeviceSpan, cuda};

use crate::gil::{self, Arguments, GilCell, answer, none};
use crate::transfer::Leg;
use crate::value::{Text, type_name, with_value};
use crate::{device, request, strand};

pub(crate) const EXCEPTION: &str = "exception";
const MAX_SPARE: usize = 64;

static TYPE: GilCell<*mut ffi::PyTypeObject> = GilCell::new(std::ptr::null_mut());
/// Objects with no reference, whose `state` is still valid.
static SPARE: GilCell<Vec<*mut Span>> = GilCell::new(Vec::new());

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Span,
    Step(u64),
    /// Without a stream, it is on the current one.
    Device(Option<usize>),
    Transfer(tickline::Transfer, Leg),
}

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
    open: Option<Open>,
    /// Where it has been entered again before it was left.
    outer: Vec<Open>,
}

struct Open {
    /// 0 if it is not being recorded.
    id: u64,
    /// What ends it, if it is more than a span.
    guard: Option<Box<OnThread<Guard>>>,
}

enum Guard {
    Step(Step),
    Device(#[expect(dead_code, reason = "it acts when it is dropped")] DeviceSpan),
}

/// A guard that belongs to its thread. Python may drop it on any.
struct OnThread<T> {
    guard: T,
    thread: usize,
}

impl<T> OnThread<T> {
    fn new(guard: T) -> Self {
        Self { guard, thread: foreign::thread() }
    }

    /// Returns `false` if this is not its thread.
    fn release(self, py: Python<'_>) -> bool {
        let is_home = self.thread == foreign::thread();
        if is_home {
            strand::join(py)
        } else {
            std::mem::forget(self.guard)
        }
        is_home
    }
}

/// Returns the span's id, or 0 if it is not being recorded.
#[inline(always)]
pub(crate) fn begin(py: Python<'_>, site: &'static Site, values: &Values) -> u64 {
    if !site.is_open() {
        return 0;
    }
    strand::join(py);
    foreign::begin(site, values)
}

/// Its message may hold a user's text, so only its type is recorded.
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

#[inline(always)]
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
        ((*span).state.site, (*span).state.role) = (site, role);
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
        let (values, outer) = Default::default();
        (&raw mut (*span).state).write(State { site, role: Role::Span, values, open: None, outer });
        Ok(span)
    }
}

/// # Safety
///
/// It must be a `Span`, and no Python code may run while the result lives.
#[inline(always)]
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
                let is_on = state(this).site.is_open();
                if is_on {
                    strand::join(py);
                }
                let stream = match state(this).role {
                    Role::Device(stream) if is_on => stream.or_else(device::current_stream),
                    _ => None,
                };
                state(this).enter(is_on, stream);
                Ok(Bound::from_borrowed_ptr(py, this))
            }
            3 => {
                if let Some(open) = state(this).take_innermost() {
                    if !arguments.get(0).is_none() {
                        foreign::record(open.id, EXCEPTION, exception(arguments.get(0).as_ptr()));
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
    #[inline(always)]
    fn enter(&mut self, is_on: bool, stream: Option<usize>) {
        let guarded = |id, guard| Open { id, guard: Some(Box::new(OnThread::new(guard))) };
        let plain = |id| Open { id, guard: None };
        let open = match (self.role, stream) {
            _ if !is_on => plain(0),
            (Role::Span, _) | (Role::Device(_), None) => plain(foreign::begin(self.site, &self.values)),
            (Role::Device(_), Some(stream)) => {
                let id = foreign::begin(self.site, &self.values);
                // SAFETY: the stream is torch's or the program's, which vouches for it as it does to CUDA itself.
                guarded(
                    id,
                    Guard::Device(unsafe {
                        cuda::time(foreign::into_guard(id), std::ptr::without_provenance_mut(stream))
                    }),
                )
            }
            (Role::Step(number), _) => foreign::step(self.site, number, &self.values)
                .map_or(plain(0), |(id, step)| guarded(id, Guard::Step(step))),
            (Role::Transfer(transfer, leg), _) => plain(foreign::into_id(leg.begin(transfer))),
        };
        if let Some(outer) = self.open.replace(open) {
            self.outer.push(outer);
        }
    }

    #[inline(always)]
    fn take_innermost(&mut self) -> Option<Open> {
        std::mem::replace(&mut self.open, self.outer.pop())
    }

    fn id(&self) -> u64 {
        self.open.as_ref().map_or(0, |open| open.id)
    }
}

impl Open {
    #[inline(always)]
    fn end(self, py: Python<'_>) {
        if !self.guard.is_some_and(|guard| guard.release(py)) && self.id != 0 {
            strand::join(py);
            foreign::end(self.id);
        }
    }
}

unsafe extern "C" fn free(this: *mut ffi::PyObject) {
    /// For one that was entered by hand, and never left. An exception may be on its way, and must be kept.
    #[cold]
    fn end(open: Open) {
        Python::attach(|py| {
            let error = PyErr::take(py);
            open.end(py);
            error.into_iter().for_each(|error| error.restore(py));
        });
    }

    // SAFETY: CPython calls once, with the GIL, for a `Span` that nothing refers to.
    unsafe {
        while let Some(open) = state(this).take_innermost() {
            end(open);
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
        let is_span = span.get_type_ptr() == *TYPE.get(span.py());
        is_span.then(|| look(state(span.as_ptr()))).ok_or_else(|| PyTypeError::new_err("expected a span"))
    }
}

pub(crate) fn id_of(span: &Bound<'_, PyAny>) -> PyResult<u64> {
    look(span, State::id)
}

/// Adds a field, or replaces the one with this key.
#[pyfunction]
fn record(span: &Bound<'_, PyAny>, key: Text<'_>, value: &Bound<'_, PyAny>) -> PyResult<()> {
    if let id @ 1.. = id_of(span)? {
        with_value(value, |value| foreign::record(id, &key.get(), value));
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

/// For a step: something with which other threads and tasks join it.
#[pyfunction]
fn handle(span: &Bound<'_, PyAny>) -> PyResult<StepHandle> {
    let step = look(span, |state| match &state.open.as_ref()?.guard.as_ref()?.guard {
        Guard::Step(step) => Some(step.handle()),
        Guard::Device(_) => None,
    })?;
    Ok(StepHandle { step })
}

/// Joins a step inside `with`.
#[pyclass(frozen, module = "tickline")]
pub(crate) struct StepHandle {
    step: Option<tickline::StepHandle>,
}

thread_local! {
    /// Each with the address of its handle. Any number of threads and tasks may be inside one handle.
    static JOINED: std::cell::RefCell<Vec<(usize, OnThread<EnteredStep>)>> = const { std::cell::RefCell::new(Vec::new()) };
}

#[pymethods]
impl StepHandle {
    fn __enter__(&self, py: Python<'_>) {
        if let Some(step) = self.step {
            strand::join(py);
            JOINED
                .with_borrow_mut(|joined| joined.push((std::ptr::from_ref(self).addr(), OnThread::new(step.enter()))));
        }
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) {
        let is_own = |(handle, _): &(usize, _)| *handle == std::ptr::from_ref(self).addr();
        let entered =
            JOINED.with_borrow_mut(|joined| joined.iter().rposition(is_own).map(|place| joined.remove(place)));
        entered.map(|(_, entered)| entered.release(py));
    }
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
    let (offsets, flags) = ([(c"__vectorcalloffset__", offset_of!(Span, call))], ffi::Py_TPFLAGS_HAVE_VECTORCALL);
    let edge_slots = [(ffi::Py_tp_descr_get, give_span as *mut c_void), (ffi::Py_tp_call, call_first as _)];
    // SAFETY: each function has its slot's signature, and takes its type's objects. The type's dictionary is filled
    // before anything uses the type, which is leaked.
    unsafe {
        let span = gil::make_type::<Span>(py, c"tickline.Span", flags, &offsets, &slots)?;
        let edge = gil::make_type::<ffi::PyObject>(py, c"tickline.edge", 0, &[], &edge_slots)?;
        let edge = Bound::from_owned_ptr_or_err(py, ffi::PyType_GenericAlloc(edge.as_type_ptr(), 0))?;
        let members = Bound::from_borrowed_ptr(py, (*span.as_type_ptr()).tp_dict);
        members.set_item("__enter__", &edge)?;
        members.set_item("__exit__", &edge)?;
        for method in [wrap_pyfunction!(record, py)?, wrap_pyfunction!(requests, py)?, wrap_pyfunction!(handle, py)?] {
            let bound = Bound::from_owned_ptr_or_err(py, PyInstanceMethod_New(method.as_ptr()))?;
            members.set_item(method.getattr("__name__")?, bound)?;
        }
        ffi::PyType_Modified(span.as_type_ptr());
        *TYPE.get(py) = span.clone().into_ptr().cast();
        Ok(span)
    }
}
