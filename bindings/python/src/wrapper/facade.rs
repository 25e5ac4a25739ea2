//! The types of wrappers, which pass for their original: they have its class and its attributes, and bind as it does.

use std::ffi::{CStr, c_int, c_void};

use pyo3::ffi::{self, PyObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyType};

use super::instance::{self, Instance, Wrapper};
use crate::cpython::object::{Object, into_raw};
use crate::cpython::types::{getter_table, make_type, method_table};
use crate::cpython::{exception, frame, guarded};
use crate::value::text;

/// A wrapper that `binds` becomes a method in a class, as a function does.
pub(super) fn wrapper_type(py: Python<'_>, binds: bool) -> PyResult<*mut ffi::PyTypeObject> {
    static TYPES: [PyOnceLock<Py<PyType>>; 2] = [const { PyOnceLock::new() }; 2];
    Ok(TYPES[usize::from(binds)].get_or_try_init(py, || define(py, binds))?.as_ptr().cast())
}

fn define(py: Python<'_>, binds: bool) -> PyResult<Py<PyType>> {
    let mut name = c"tickline.callable";
    let mut flags = ffi::Py_TPFLAGS_HAVE_GC | ffi::Py_TPFLAGS_HAVE_VECTORCALL;
    let mut methods: Vec<(&CStr, ffi::PyCFunction)> = vec![(c"__reduce__", reduce), (c"__reduce_ex__", reduce)];
    let mut slots = vec![
        (ffi::Py_tp_call, ffi::PyVectorcall_Call as *mut c_void),
        (ffi::Py_tp_getattro, attribute as _),
        (ffi::Py_tp_setattro, set_attribute as _),
        (ffi::Py_tp_repr, show as _),
        (ffi::Py_tp_traverse, instance::traverse as _),
        (ffi::Py_tp_dealloc, instance::free as _),
        (ffi::Py_tp_getset, getters(binds)),
    ];
    if binds {
        name = c"tickline.function";
        flags |= ffi::Py_TPFLAGS_METHOD_DESCRIPTOR;
        slots.push((ffi::Py_tp_descr_get, bind as _));
        methods.extend([
            (c"__set_name__", set_name as _),
            (c"__copy__", copy as _),
            (c"__deepcopy__", copy as ffi::PyCFunction),
        ]);
    }
    slots.push((ffi::Py_tp_methods, method_table(&methods)));
    // SAFETY: each function has its slot's signature, and takes a wrapper.
    unsafe { make_type::<Instance>(py, name, flags, instance::OFFSETS, &slots) }.map(Bound::unbind)
}

/// `torch.compile` reads a function's attributes with `inspect.getattr_static`, which bypasses `attribute`. It finds these
/// where it would on a function, in the type.
fn getters(binds: bool) -> *mut c_void {
    unsafe extern "C" fn get(this: *mut PyObject, name: *mut c_void) -> *mut PyObject {
        // SAFETY: CPython calls with the GIL, a wrapper, and the name that `getter_table` keeps.
        unsafe { ffi::PyObject_GetAttrString(this, name.cast()) }
    }

    let mut getters = vec![(c"__dict__", get as ffi::getter)];
    if binds {
        getters.extend([c"__name__", c"__qualname__", c"__annotations__"].map(|name| (name, get as ffi::getter)));
    }
    getter_table(&getters)
}

/// Who answers for an attribute.
enum Source {
    Original,
    WrapperType,
    /// The dictionary of them, for `_wrapping.py` to fill.
    OwnAttributes,
    /// See `_relay.py`.
    Relay,
}

fn source(py: Python<'_>, name: &str, binds: bool) -> Source {
    match name {
        "_tickline_attributes" => Source::OwnAttributes,
        "__call__" | "__reduce__" | "__reduce_ex__" => Source::WrapperType,
        "__get__" | "__deepcopy__" if binds => Source::WrapperType,
        // cloudpickle takes apart whatever claims to be a function, and would rebuild it without the mark. Told the real
        // class, it calls `__reduce__`.
        "__class__"
            if caller_has(py, intern!(py, "co_name"), "reducer_override") && caller_is_in(py, "cloudpickle") =>
        {
            Source::WrapperType
        }
        "__code__" | "__globals__" | "__closure__" | "__defaults__" | "__kwdefaults__"
            if caller_is_in(py, "torch/_dynamo/") =>
        {
            Source::Relay
        }
        // Its `__class__` makes `inspect.isfunction` true, by which frameworks decide how to treat a callable.
        _ => Source::Original,
    }
}

fn caller_is_in(py: Python<'_>, path: &str) -> bool {
    caller_has(py, intern!(py, "co_filename"), path)
}

/// Whether that attribute of the calling code contains `part`.
fn caller_has(py: Python<'_>, attribute: &Bound<'_, PyString>, part: &str) -> bool {
    let read = || frame::current(py)?.attribute(intern!(py, "f_code")).ok()?.attribute(attribute).ok();
    let Some(value) = exception::set_aside(py, read) else { return false };
    value.bind().cast::<PyString>().is_ok_and(|whole| text(&whole).contains(part))
}

unsafe extern "C" fn attribute(this: *mut PyObject, name: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL, a wrapper and a `str`.
    unsafe {
        if let Some(own) = instance::own_attribute(this, name) {
            return own.into_ptr();
        }
        let original = &Wrapper::of(this).original;
        let py = original.py();
        let binds = (*ffi::Py_TYPE(this)).tp_descr_get.is_some();
        match source(py, &text(&Borrowed::from_ptr(py, name).cast_unchecked::<PyString>()), binds) {
            Source::Original => guarded::get_attribute(original.as_ptr(), name),
            Source::WrapperType => ffi::PyObject_GenericGetAttr(this, name),
            Source::OwnAttributes => into_raw(instance::own_attributes(this)),
            Source::Relay => {
                let relay = instance::own_attribute(this, intern!(py, "_tickline_relay").as_ptr());
                guarded::get_attribute(relay.as_ref().unwrap_or(original).as_ptr(), name)
            }
        }
    }
}

unsafe extern "C" fn set_attribute(this: *mut PyObject, name: *mut PyObject, value: *mut PyObject) -> c_int {
    // SAFETY: CPython calls with the GIL, a wrapper, a name, and a value or null.
    unsafe { guarded::set_attribute(Wrapper::of(this).original.as_ptr(), name, value) }
}

unsafe extern "C" fn show(this: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and a wrapper.
    unsafe { guarded::repr(Wrapper::of(this).original.as_ptr()) }
}

unsafe extern "C" fn bind(this: *mut PyObject, owner: *mut PyObject, _: *mut PyObject) -> *mut PyObject {
    unsafe extern "C" {
        fn PyMethod_New(function: *mut PyObject, owner: *mut PyObject) -> *mut PyObject;
    }
    // SAFETY: CPython calls with the GIL and live objects.
    unsafe { if owner.is_null() || owner == ffi::Py_None() { ffi::Py_NewRef(this) } else { PyMethod_New(this, owner) } }
}

/// A function is its own copy.
unsafe extern "C" fn copy(this: *mut PyObject, _: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and a live object.
    unsafe { ffi::Py_NewRef(this) }
}

unsafe extern "C" fn reduce(this: *mut PyObject, _: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and a live object.
    let this = unsafe { Object::from_borrowed(this) };
    into_raw(this.attribute(intern!(this.py(), "_tickline_reduce")).and_then(|reduce| reduce.call(&[&this])))
}

unsafe extern "C" fn set_name(this: *mut PyObject, arguments: *mut PyObject) -> *mut PyObject {
    // SAFETY: CPython calls with the GIL and live objects.
    let (this, arguments) = unsafe { (Object::from_borrowed(this), Object::from_borrowed(arguments)) };
    let py = this.py();
    into_raw(this.attribute(intern!(py, "_tickline_set_name")).and_then(|set_name| set_name.call(&[&this, &arguments])))
}
