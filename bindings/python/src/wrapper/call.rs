//! A call of a wrapper.

use pyo3::prelude::*;
use pyo3::{ffi, intern};
use tickline::__private::bindings::{self, Values};

use super::future;
use super::instance::Wrapper;
use super::mark::{Mark, Nature};
use super::proxy::{self, Kind, Progress};
use super::recursion::{self, Overhead};
use super::timing::{Plan, Timing, Track};
use crate::activation;
use crate::cpython::arguments::Arguments;
use crate::cpython::exception::Exception;
use crate::cpython::guarded;
use crate::cpython::object::{Object, Raised, into_raw};

pub(super) fn choose(wrapper: &Wrapper) -> ffi::vectorcallfunc {
    match (&wrapper.mark, wrapper.nature) {
        (Mark::Timed { fields: None, .. }, Nature::Plain) => call_plain,
        _ => call_any,
    }
}

/// A shorter way through `call_any` for the usual call: a span without fields, around a plain function.
unsafe extern "C" fn call_plain(
    this: *mut ffi::PyObject,
    all: *const *mut ffi::PyObject,
    count: usize,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: this is the vectorcall of a wrapper, which the caller keeps alive, with arguments that suit any other.
    unsafe {
        let py = Python::assume_attached();
        let Wrapper { original, mark, .. } = Wrapper::of(this);
        if let Mark::Timed { site, .. } = mark
            && let Some(function) = original.vectorcall()
            && recursion::is_shallow(py)
        {
            let call_original = || guarded::vectorcall(function, original.as_ptr(), all, count, keywords);
            if !site.is_open() {
                return call_original();
            }
            activation::before_begin(py);
            let span = bindings::begin(site, Values::NONE);
            let result = call_original();
            return if span == 0 { result } else { end_plain(py, span, Object::from_result(result)) };
        }
        call_any(this, all, count, keywords)
    }
}

#[inline]
fn end_plain(py: Python<'_>, span: u64, result: Result<Object, Raised>) -> *mut ffi::PyObject {
    match result {
        Ok(value) if !may_be_awaitable(&value) => {
            let value = value.into_ptr();
            bindings::end(span);
            value
        }
        result => into_raw(after_return(py, Timing::Thread { span, fields: None }, Nature::Plain, result)),
    }
}

#[inline(never)]
unsafe extern "C" fn call_any(
    this: *mut ffi::PyObject,
    all: *const *mut ffi::PyObject,
    count: usize,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: this is the vectorcall of a wrapper, which the caller keeps alive.
    let (wrapper, kind, arguments) =
        unsafe { (Wrapper::of(this), ffi::Py_TYPE(this), Arguments::new(all, count, keywords)) };
    into_raw(call(wrapper, kind, arguments))
}

fn call(wrapper: &Wrapper, kind: *mut ffi::PyTypeObject, arguments: Arguments<'_, '_>) -> Result<Object, Raised> {
    if let Mark::Routed { .. } = wrapper.mark {
        let chosen = wrapper.mark.route(arguments)?;
        return forward(chosen.as_ref().unwrap_or(&wrapper.original), arguments);
    }
    let py = arguments.py;
    let plan = wrapper.mark.plan(arguments)?;
    let call_original = || forward(&wrapper.original, arguments);
    let track = match wrapper.nature {
        Nature::Resumable => return time_from_first_resumption(call_original()?, plan, Track::Lane),
        Nature::Block => return time_from_first_resumption(call_original()?, plan, Track::Thread),
        Nature::Manager => return time_block(call_original()?, plan, &wrapper.mark, kind),
        Nature::Delegating => Track::Lane,
        Nature::Plain => Track::Thread,
    };
    let Some(plan) = plan else { return call_original() };
    let Some(mut timing) = plan.begin(py, track)? else { return call_original() };
    let result = timing.resume(py, call_original);
    after_return(py, timing, wrapper.nature, result)
}

fn forward(callable: &Object, arguments: Arguments<'_, '_>) -> Result<Object, Raised> {
    let overhead = Overhead { methods: 0, enters_interpreter: is_python_code(callable) };
    recursion::descend(arguments.py, overhead, || arguments.pass_to(callable))
}

/// Whether it is a Python function, bound or not.
fn is_python_code(callable: &Object) -> bool {
    unsafe extern "C" {
        fn PyMethod_Function(method: *mut ffi::PyObject) -> *mut ffi::PyObject;
        static mut PyMethod_Type: ffi::PyTypeObject;
    }
    let callable = callable.as_ptr();
    // SAFETY: the object is alive, and is used as a method only if it is one.
    unsafe {
        let is_method = ffi::Py_TYPE(callable) == &raw mut PyMethod_Type;
        ffi::PyFunction_Check(if is_method { PyMethod_Function(callable) } else { callable }) != 0
    }
}

/// True of generators too, some of which are.
#[inline]
fn may_be_awaitable(value: &Object) -> bool {
    // SAFETY: the object keeps its type alive, whose table is null or valid.
    let slots = unsafe { (*ffi::Py_TYPE(value.as_ptr())).tp_as_async.as_ref() };
    slots.is_some_and(|slots| slots.am_await.is_some() || slots.am_send.is_some())
}

/// Ends the timing, unless what the call has returned stands for work that is still to be done.
#[inline(never)]
fn after_return(
    py: Python<'_>,
    timing: Timing,
    nature: Nature,
    result: Result<Object, Raised>,
) -> Result<Object, Raised> {
    let value = match result {
        Ok(value) => value,
        Err(raised) => {
            let exception = Exception::take(py, raised);
            timing.end(py, &Err(exception.value.clone()))?;
            return Err(exception.restore());
        }
    };
    if nature == Nature::Delegating || may_be_awaitable(&value) {
        if let Some(kind) = Kind::of(&value) {
            // One that the program holds elsewhere must keep its identity, and may be resumed past a proxy.
            if value.is_unique() && (nature == Nature::Delegating || kind.is_awaitable(&value)) {
                return proxy::make(value, kind, Progress::Begun(timing.detach()));
            }
        } else if !matches!(timing, Timing::Handler(_)) && future::is_future(&value) {
            future::end_when_done(&value, timing)?;
            return Ok(value);
        }
    }
    timing.end(py, &Ok(value.clone()))?;
    Ok(value)
}

fn time_from_first_resumption(value: Object, plan: Option<Plan>, track: Track) -> Result<Object, Raised> {
    if let Some(plan) = plan
        && let Some(kind) = Kind::of(&value)
    {
        return proxy::make(value, kind, Progress::Planned(plan, track));
    }
    Ok(value)
}

/// Times the generator inside what `contextmanager` or `asynccontextmanager` has made.
fn time_block(
    manager: Object,
    plan: Option<Plan>,
    mark: &Mark,
    kind: *mut ffi::PyTypeObject,
) -> Result<Object, Raised> {
    let is_from_contextlib =
        matches!(manager.type_name(), b"_GeneratorContextManager" | b"_AsyncGeneratorContextManager");
    if !is_from_contextlib || !manager.is_unique() {
        return Ok(manager);
    }
    let py = manager.py();
    let generator = time_from_first_resumption(manager.attribute(intern!(py, "gen"))?, plan, Track::Thread)?;
    manager.set_attribute(intern!(py, "gen"), &generator)?;

    // Used as a decorator, the manager makes a new generator from this for each call.
    let original = manager.attribute(intern!(py, "func"))?;
    // SAFETY: the type is that of another wrapper.
    let function =
        unsafe { Wrapper { original, mark: mark.clone(), nature: Nature::Block }.into_object(kind, call_any) }?;
    manager.set_attribute(intern!(py, "func"), &function)?;
    Ok(manager)
}
