//! A native callable that passes for a Python function: it binds, pickles and shows as the function that it stands for.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyFunction, PyString, PyTuple, PyType};
use tickline::__private::bindings::Site;
use tickline::__private::bindings::{self, Values};

use crate::cpython::guarded;
use crate::cpython::types::{answer, make_type};

#[repr(C)]
struct Function {
    base: ffi::PyObject,
    call: ffi::vectorcallfunc,
    /// What `profiled` calls.
    target: *mut ffi::PyObject,
    /// It answers for the attributes that this does not have.
    original: *mut ffi::PyObject,
    attributes: *mut ffi::PyObject,
    weak_references: *mut ffi::PyObject,
    site: Option<&'static Site>,
}

pub(crate) fn make<'py>(
    call: ffi::vectorcallfunc,
    target: &Bound<'py, PyAny>,
    original: &Bound<'py, PyAny>,
    site: Option<&'static Site>,
) -> PyResult<Bound<'py, PyAny>> {
    static TYPE: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let py = target.py();
    let kind = TYPE.get_or_try_init(py, || function_type(py).map(Bound::unbind))?;
    // SAFETY: the new object is a zeroed `Function`, and no code sees it before its fields are set.
    let function = unsafe {
        let function = Bound::from_owned_ptr_or_err(py, ffi::PyType_GenericAlloc(kind.as_ptr().cast(), 0))?;
        let this = function.as_ptr().cast::<Function>();
        (&raw mut (*this).call).write(call);
        ((*this).target, (*this).original, (*this).site) =
            (target.clone().into_ptr(), original.clone().into_ptr(), site);
        function
    };
    // These would otherwise be found on the type.
    for name in ["__doc__", "__module__"] {
        function.setattr(name, original.getattr_opt(name)?)?;
    }
    function.setattr("__wrapped__", original)?;
    Ok(function)
}

/// Calls the target, in a span if there is a site.
pub(crate) unsafe extern "C" fn profiled(
    this: *mut ffi::PyObject,
    all: *const *mut ffi::PyObject,
    count: usize,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: this is the vectorcall of a `Function`, made with the GIL. A call that returns null has set an exception.
    unsafe {
        let (target, site) = ((*this.cast::<Function>()).target, (*this.cast::<Function>()).site);
        let span = site.map_or(0, |site| crate::activation::begin(Python::assume_attached(), site, Values::NONE));
        let is_function = ffi::PyFunction_Check(target) != 0;
        let result = match is_function.then(|| (*target.cast::<ffi::PyFunctionObject>()).vectorcall).flatten() {
            Some(call) => call(target, all, count, keywords),
            None => ffi::PyObject_Vectorcall(target, all, count, keywords),
        };
        if span != 0 {
            if result.is_null() && !ffi::PyErr_Occurred().is_null() {
                bindings::record(span, crate::value::EXCEPTION, crate::value::exception(ffi::PyErr_Occurred()));
            }
            bindings::end(span);
        }
        result
    }
}

fn function_type(py: Python<'_>) -> PyResult<Bound<'_, PyType>> {
    let attributes = Box::leak(Box::new([
        ffi::PyGetSetDef {
            name: c"__dict__".as_ptr(),
            get: Some(ffi::PyObject_GenericGetDict),
            set: Some(ffi::PyObject_GenericSetDict),
            ..Default::default()
        },
        ffi::PyGetSetDef { name: c"__class__".as_ptr(), get: Some(class), ..Default::default() },
        ffi::PyGetSetDef::default(),
    ]));
    let methods = Box::leak(Box::new([
        ffi::PyMethodDef {
            ml_name: c"__reduce__".as_ptr(),
            ml_meth: ffi::PyMethodDefPointer { PyCFunction: reduce },
            ml_flags: ffi::METH_NOARGS,
            ml_doc: std::ptr::null(),
        },
        ffi::PyMethodDef::zeroed(),
    ]));
    let offsets = [
        (c"__vectorcalloffset__", offset_of!(Function, call)),
        (c"__dictoffset__", offset_of!(Function, attributes)),
        (c"__weaklistoffset__", offset_of!(Function, weak_references)),
    ];
    let slots = [
        (ffi::Py_tp_call, ffi::PyVectorcall_Call as *mut c_void),
        (ffi::Py_tp_descr_get, bind as _),
        (ffi::Py_tp_getattro, attribute as _),
        (ffi::Py_tp_repr, show as _),
        (ffi::Py_tp_traverse, traverse as _),
        (ffi::Py_tp_dealloc, free as _),
        (ffi::Py_tp_getset, attributes.as_mut_ptr().cast()),
        (ffi::Py_tp_methods, methods.as_mut_ptr().cast()),
    ];
    let flags = ffi::Py_TPFLAGS_HAVE_GC | ffi::Py_TPFLAGS_HAVE_VECTORCALL | ffi::Py_TPFLAGS_METHOD_DESCRIPTOR;
    // SAFETY: each function below has its slot's signature, and takes a `Function`.
    unsafe { make_type::<Function>(py, c"tickline.function", flags, &offsets, &slots) }
}

unsafe extern "C" fn bind(
    this: *mut ffi::PyObject,
    owner: *mut ffi::PyObject,
    _: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    unsafe extern "C" {
        fn PyMethod_New(function: *mut ffi::PyObject, owner: *mut ffi::PyObject) -> *mut ffi::PyObject;
    }
    // SAFETY: CPython calls with the GIL and live objects.
    unsafe { if owner.is_null() || owner == ffi::Py_None() { ffi::Py_NewRef(this) } else { PyMethod_New(this, owner) } }
}

unsafe extern "C" fn attribute(this: *mut ffi::PyObject, name: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: CPython calls with the GIL, a `Function` and a name.
    unsafe {
        let own = ffi::PyObject_GenericGetAttr(this, name);
        if !own.is_null() || ffi::PyErr_ExceptionMatches(ffi::PyExc_AttributeError) == 0 {
            return own;
        }
        ffi::PyErr_Clear();
        let py = Python::assume_attached();
        let (original, name) =
            (Borrowed::from_ptr(py, (*this.cast::<Function>()).original), Borrowed::from_ptr(py, name));
        // What does not follow `__wrapped__` would otherwise see the parameters of the relay for `torch.compile`.
        let is_signature = name.cast::<PyString>().is_ok_and(|name| *name == "__signature__");
        if is_signature && original.is_instance_of::<PyFunction>() {
            return answer(|| {
                guarded::call(&py.import("inspect")?.getattr("signature")?, &PyTuple::new(py, [original])?)
            });
        }
        ffi::PyObject_GetAttr(original.as_ptr(), name.as_ptr())
    }
}

/// This makes `inspect.isfunction` true, by which frameworks and `torch.compile` decide how to treat a callable.
unsafe extern "C" fn class(this: *mut ffi::PyObject, _: *mut c_void) -> *mut ffi::PyObject {
    // SAFETY: CPython calls with the GIL and a `Function`, which keeps its original alive.
    let (this, original) = unsafe {
        let py = Python::assume_attached();
        (Borrowed::from_ptr(py, this), Borrowed::from_ptr(py, (*this.cast::<Function>()).original))
    };
    answer(|| {
        let function = original.py().get_type::<PyFunction>();
        Ok(if original.is_instance(&function)? { function } else { this.get_type() }.into_any())
    })
}

unsafe extern "C" fn show(this: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: CPython calls with the GIL and a `Function`.
    unsafe { ffi::PyObject_Repr((*this.cast::<Function>()).original) }
}

/// A name makes `pickle` save it as it does a function, by reference.
unsafe extern "C" fn reduce(this: *mut ffi::PyObject, _: *mut ffi::PyObject) -> *mut ffi::PyObject {
    // SAFETY: CPython calls with the GIL and a live object.
    let this = unsafe { Borrowed::from_ptr(Python::assume_attached(), this) };
    answer(|| this.getattr(PyString::new(this.py(), "__qualname__")))
}

/// There is no `tp_clear`: a cycle through this also runs through a dictionary or a function, which have one.
unsafe extern "C" fn traverse(this: *mut ffi::PyObject, visit: ffi::visitproc, argument: *mut c_void) -> c_int {
    // SAFETY: the collector calls with a `Function`, whose fields are null or live.
    unsafe {
        let function = this.cast::<Function>();
        let held = [(*function).target, (*function).original, (*function).attributes, ffi::Py_TYPE(this).cast()];
        held.into_iter().filter(|it| !it.is_null()).map(|it| visit(it, argument)).find(|&stop| stop != 0).unwrap_or(0)
    }
}

unsafe extern "C" fn free(this: *mut ffi::PyObject) {
    // SAFETY: CPython calls once, with the GIL, for a `Function` that nothing refers to.
    unsafe {
        let (function, kind) = (this.cast::<Function>(), ffi::Py_TYPE(this));
        ffi::PyObject_GC_UnTrack(this.cast());
        ffi::PyObject_ClearWeakRefs(this);
        for held in [&raw mut (*function).target, &raw mut (*function).original, &raw mut (*function).attributes] {
            ffi::Py_XDECREF(held.replace(null_mut()));
        }
        ffi::PyObject_GC_Del(this.cast());
        ffi::Py_DECREF(kind.cast());
    }
}
