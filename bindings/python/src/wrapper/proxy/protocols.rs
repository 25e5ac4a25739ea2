//! The types of proxies. There is one for each kind, so that `collections.abc` says of each what it says of the real object.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::null_mut;

use pyo3::exceptions::{PyRuntimeError, PyStopIteration, PyTypeError};
use pyo3::ffi::{self, PyObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};

use super::instance::{self, Instance, Method, Proxy, Role};
use super::kind::Kind;
use super::resume::{self, Resumed, Resumption};
use crate::cpython::gil::GilCell;
use crate::cpython::object::{Object, Raised, into_raw};
use crate::cpython::types::{make_type, method_table};
use crate::cpython::{exception, frame, guarded};
use crate::value::text;

/// By kind. They are made with the module, and leaked.
static TYPES: GilCell<[*mut ffi::PyTypeObject; 4]> = GilCell::new([null_mut(); 4]);

pub(super) fn into_object(proxy: Proxy) -> Result<Object, Raised> {
    // SAFETY: it is copied at once, and is a type of proxies.
    unsafe {
        let kind = TYPES.get(proxy.real.py())[proxy.kind as usize];
        proxy.into_object(kind)
    }
}

type Slot = (c_int, *mut c_void);
type NamedMethod = (&'static CStr, ffi::PyCFunction);

pub(crate) fn make_types(py: Python<'_>) -> PyResult<()> {
    let resumable: [NamedMethod; 3] = [(c"send", send), (c"throw", throw), (c"close", close)];
    let iterator = |iterate: ffi::getiterfunc, wait: ffi::unaryfunc| -> [Slot; 4] {
        [
            (ffi::Py_tp_iter, iterate as _),
            (ffi::Py_am_await, wait as _),
            (ffi::Py_tp_iternext, next as _),
            (ffi::Py_am_send, send_slot as _),
        ]
    };

    // The interpreter drives only its own generators and coroutines without some of these slots. The real ones have no
    // methods by the hidden names.
    let slots = iterator(itself, await_generator);
    define(py, Kind::Generator, c"tickline.generator", &slots, &resumable, &["__await__"])?;

    let slots = iterator(iterate_coroutine, await_coroutine);
    let methods = [&resumable[..], &[(c"__await__", await_method)]].concat();
    define(py, Kind::Coroutine, c"tickline.coroutine", &slots, &methods, &["__iter__", "__next__"])?;

    let slots = [(ffi::Py_am_aiter, itself as _), (ffi::Py_am_anext, anext as _)];
    let methods: [NamedMethod; 3] = [(c"asend", asend), (c"athrow", athrow), (c"aclose", aclose)];
    define(py, Kind::AsyncGenerator, c"tickline.async_generator", &slots, &methods, &[])?;

    define(py, Kind::Awaitable, c"tickline.awaitable", &iterator(itself, itself), &resumable, &[])
}

fn define(
    py: Python<'_>,
    kind: Kind,
    name: &'static CStr,
    slots: &[Slot],
    methods: &[NamedMethod],
    hidden: &[&str],
) -> PyResult<()> {
    let common = [
        (ffi::Py_tp_getattro, attribute as *mut c_void),
        (ffi::Py_tp_setattro, set_attribute as _),
        (ffi::Py_tp_repr, show as _),
        (ffi::Py_tp_traverse, instance::traverse as _),
        (ffi::Py_tp_finalize, resume::finalize as _),
        (ffi::Py_tp_dealloc, instance::free as _),
        (ffi::Py_tp_methods, method_table(methods)),
    ];
    // SAFETY: each function has its slot's signature, and takes a proxy. The type's dictionary is changed before anything
    // uses the type.
    unsafe {
        let made =
            make_type::<Instance>(py, name, ffi::Py_TPFLAGS_HAVE_GC, instance::OFFSETS, &[slots, &common].concat())?;
        let members = Bound::from_borrowed_ptr(py, (*made.as_type_ptr()).tp_dict);
        for name in hidden {
            members.del_item(name)?;
        }
        ffi::PyType_Modified(made.as_type_ptr());
        TYPES.get(py)[kind as usize] = made.into_ptr().cast();
    }
    Ok(())
}

/// All but the methods that resume it are the real object's, `__class__` too.
unsafe extern "C" fn attribute(this: *mut PyObject, name: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL, a proxy and a `str`.
    unsafe {
        let proxy = Proxy::of(this);
        let is_own = match &*text(&Borrowed::from_ptr(proxy.real.py(), name).cast_unchecked::<PyString>()) {
            "send" | "throw" | "close" => proxy.kind != Kind::AsyncGenerator,
            "__iter__" | "__next__" => matches!(proxy.kind, Kind::Generator | Kind::Awaitable),
            "__await__" => matches!(proxy.kind, Kind::Coroutine | Kind::Awaitable),
            "__aiter__" | "__anext__" | "asend" | "athrow" | "aclose" => proxy.kind == Kind::AsyncGenerator,
            _ => false,
        };
        if is_own {
            ffi::PyObject_GenericGetAttr(this, name)
        } else {
            guarded::get_attribute(proxy.real.as_ptr(), name)
        }
    }
}

unsafe extern "C" fn set_attribute(this: *mut PyObject, name: *mut PyObject, value: *mut PyObject) -> c_int {
    // SAFETY: CPython calls with the GIL, a proxy, a name, and a value or null.
    unsafe { guarded::set_attribute(Proxy::of(this).real.as_ptr(), name, value) }
}

unsafe extern "C" fn show(this: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and a proxy.
    unsafe { guarded::repr(Proxy::of(this).real.as_ptr()) }
}

unsafe extern "C" fn itself(this: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and a live object.
    unsafe { ffi::Py_NewRef(this) }
}

// Generators and coroutines

/// As `send` and `throw` give it.
fn raise_if_returned(resumed: Resumed) -> Result<Object, Raised> {
    let value = match resumed {
        Resumed::Yielded(value) => return Ok(value),
        Resumed::Returned(value) => value,
    };
    let kind = Object::new(&value.py().get_type::<PyStopIteration>());
    // Made here, since CPython would take a tuple for the exception's arguments.
    let stop = if value.is_none() { kind.call(&[]) } else { kind.call(&[&value]) }?;
    // SAFETY: both objects are alive.
    unsafe { ffi::PyErr_SetObject(kind.as_ptr(), stop.as_ptr()) };
    Err(Raised)
}

unsafe extern "C" fn next(this: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and a proxy.
    let proxy = unsafe { Proxy::of(this) };
    match proxy.resume(Resumption::Send { value: &Object::none(proxy.real.py()), by_method: false }) {
        Ok(Resumed::Returned(value)) if value.is_none() => null_mut(),
        resumed => into_raw(resumed.and_then(raise_if_returned)),
    }
}

unsafe extern "C" fn send_slot(
    this: *mut PyObject,
    value: *mut PyObject,
    result: *mut *mut PyObject,
) -> ffi::PySendResult {
    // SAFETY: CPython calls with the GIL, a proxy and a value.
    let (proxy, value) = unsafe { (Proxy::of(this), Object::from_borrowed(value)) };
    let (status, value) = match proxy.resume(Resumption::Send { value: &value, by_method: false }) {
        Ok(Resumed::Yielded(value)) => (ffi::PySendResult::PYGEN_NEXT, value.into_ptr()),
        Ok(Resumed::Returned(value)) => (ffi::PySendResult::PYGEN_RETURN, value.into_ptr()),
        Err(Raised) => (ffi::PySendResult::PYGEN_ERROR, null_mut()),
    };
    // SAFETY: CPython has given a place for it.
    unsafe { result.write(value) };
    status
}

unsafe extern "C" fn send(this: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL, a proxy and a tuple.
    let (proxy, arguments) = unsafe { (Proxy::of(this), Object::from_borrowed(arguments)) };
    // SAFETY: as above.
    let tuple = unsafe { arguments.bind().cast_unchecked::<PyTuple>() };
    into_raw(match tuple.as_slice() {
        [value] => {
            proxy.resume(Resumption::Send { value: &Object::new(value), by_method: true }).and_then(raise_if_returned)
        }
        // For the real object's own error.
        _ => resume::call_method(&proxy.real, intern!(proxy.real.py(), "send"), &arguments),
    })
}

unsafe extern "C" fn throw(this: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL, a proxy and a tuple.
    let (proxy, arguments) = unsafe { (Proxy::of(this), Object::from_borrowed(arguments)) };
    into_raw(proxy.resume(Resumption::Throw(&arguments)).and_then(raise_if_returned))
}

unsafe extern "C" fn close(this: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL, a proxy and a tuple.
    let (proxy, arguments) = unsafe { (Proxy::of(this), Object::from_borrowed(arguments)) };
    into_raw(
        proxy.resume(Resumption::Close(&arguments)).map(|(Resumed::Yielded(value) | Resumed::Returned(value))| value),
    )
}

unsafe extern "C" fn await_generator(this: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and a proxy.
    let (real, this) = unsafe { (&Proxy::of(this).real, Object::from_borrowed(this)) };
    if !Kind::Generator.is_awaitable(real) {
        return into_raw(Err(exception::raise::<PyTypeError>(
            real.py(),
            c"object generator can't be used in 'await' expression",
        )));
    }
    this.into_ptr()
}

unsafe extern "C" fn await_coroutine(this: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and a proxy.
    let (real, this) = unsafe { (&Proxy::of(this).real, Object::from_borrowed(this)) };
    into_raw(match real.attribute(intern!(real.py(), "cr_await")) {
        Ok(awaited) if awaited.is_none() => Ok(this),
        Ok(_) => Err(exception::raise::<PyRuntimeError>(real.py(), c"coroutine is being awaited already")),
        Err(raised) => Err(raised),
    })
}

/// Only the `yield from` of a generator under `types.coroutine` may iterate over a coroutine.
unsafe extern "C" fn iterate_coroutine(this: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and a live object.
    let this = unsafe { Object::from_borrowed(this) };
    let py = this.py();
    let is_allowed = frame::current(py)
        .map_or(Ok(false), |frame| frame::is_iterable_coroutine(&frame.attribute(intern!(py, "f_code"))?));
    into_raw(match is_allowed {
        Ok(true) => Ok(this),
        Ok(false) => Err(exception::raise::<PyTypeError>(py, c"'coroutine' object is not iterable")),
        Err(raised) => Err(raised),
    })
}

// Methods that return an awaitable

/// # Safety
///
/// `this` must be a proxy and `arguments` a tuple, as CPython gives them to a method.
unsafe fn resumer(
    this: *mut PyObject,
    name: &Bound<'_, PyString>,
    arguments: *mut PyObject,
    by: Method,
) -> *mut PyObject {
    // SAFETY: as the caller says.
    let (proxy, owner, arguments) =
        unsafe { (Proxy::of(this), Object::from_borrowed(this), Object::from_borrowed(arguments)) };
    let real = resume::call_method(&proxy.real, name, &arguments);
    into_raw(
        real.and_then(|real| into_object(Proxy { real, kind: Kind::Awaitable, role: Role::Resumes { owner, by } })),
    )
}

unsafe extern "C" fn await_method(this: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL, a proxy and a tuple.
    unsafe { resumer(this, intern!(Python::assume_attached(), "__await__"), arguments, Method::Await) }
}

unsafe extern "C" fn anext(this: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and a proxy.
    unsafe {
        let py = Python::assume_attached();
        resumer(this, intern!(py, "__anext__"), PyTuple::empty(py).as_ptr(), Method::Send)
    }
}

unsafe extern "C" fn asend(this: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL, a proxy and a tuple.
    unsafe { resumer(this, intern!(Python::assume_attached(), "asend"), arguments, Method::Send) }
}

unsafe extern "C" fn athrow(this: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL, a proxy and a tuple.
    unsafe { resumer(this, intern!(Python::assume_attached(), "athrow"), arguments, Method::Interrupt) }
}

unsafe extern "C" fn aclose(this: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL, a proxy and a tuple.
    unsafe { resumer(this, intern!(Python::assume_attached(), "aclose"), arguments, Method::Interrupt) }
}
