//! The `call` that a handler is given. A class in Python would cost more than the handler does.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::ptr::null_mut;

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::cpython::arguments::Packed;
use crate::cpython::gil::GilCell;
use crate::cpython::object::{self, Object, Raised, into_raw};
use crate::cpython::types::{self, Member};

static TYPE: GilCell<*mut ffi::PyTypeObject> = GilCell::new(null_mut());

#[repr(C)]
struct Instance {
    base: ffi::PyObject,
    fields: Fields,
}

#[repr(C)]
struct Fields {
    args: Object,
    this: Object,
    /// Takes `args` and `kwargs`, and gives `arguments`.
    by_name: Object,
    return_value: Option<Object>,
    on_item: Option<Object>,
    /// These two are made when they are first asked for.
    kwargs: Option<Object>,
    arguments: Option<Object>,
}

/// A reference to an `Instance`.
pub(super) struct Call(Object);

impl Call {
    #[inline]
    pub(super) fn new(Packed { args, kwargs }: Packed, by_name: &Object) -> Result<Self, Raised> {
        let py = by_name.py();
        let none = || Some(Object::none(py));
        let this = args.items().first().cloned().unwrap_or_else(|| Object::none(py));
        let fields = Fields {
            args,
            this,
            by_name: by_name.clone(),
            return_value: none(),
            on_item: none(),
            kwargs,
            arguments: None,
        };
        // SAFETY: the type's objects are `Instance`s, and the collector sees this one only once its fields are written.
        unsafe {
            let call = Object::from_result(ffi::PyObject_GC_New::<Instance>(*TYPE.get(py)).cast())?;
            (&raw mut (*call.as_ptr().cast::<Instance>()).fields).write(fields);
            ffi::PyObject_GC_Track(call.as_ptr().cast());
            Ok(Self(call))
        }
    }

    pub(super) fn object(&self) -> &Object {
        &self.0
    }

    pub(super) fn on_item(&self) -> Option<Object> {
        // SAFETY: it is an `Instance`, and the field is cloned at once.
        unsafe { fields(self.0.as_ptr()) }.on_item.clone().filter(|watcher| !watcher.is_none())
    }

    #[inline]
    pub(super) fn set_return_value(&self, value: Object) {
        // SAFETY: it is an `Instance`, and the earlier value is dropped only once the field has been let go.
        let earlier = unsafe { fields(self.0.as_ptr()) }.return_value.replace(value);
        drop(earlier);
    }
}

/// # Safety
///
/// It must be an `Instance`, and no Python code may run while the result lives.
unsafe fn fields<'a>(this: *mut ffi::PyObject) -> &'a mut Fields {
    // SAFETY: as the caller says.
    unsafe { &mut (*this.cast::<Instance>()).fields }
}

/// Gives a field, which `make` fills if it is empty.
///
/// # Safety
///
/// It must be an `Instance`.
unsafe fn get_or_make(
    this: *mut ffi::PyObject,
    field: fn(&mut Fields) -> &mut Option<Object>,
    make: impl FnOnce() -> Result<Object, Raised>,
) -> Result<Object, Raised> {
    // SAFETY: as the caller says. The fields are not borrowed while `make` runs, nor while a value is dropped.
    unsafe {
        if let Some(value) = field(fields(this)) {
            return Ok(value.clone());
        }
        let value = make()?;
        let earlier = field(fields(this)).replace(value.clone());
        drop(earlier);
        Ok(value)
    }
}

unsafe extern "C" fn kwargs(this: *mut ffi::PyObject, _: *mut c_void) -> *mut ffi::PyObject {
    // SAFETY: CPython calls with the GIL and an `Instance`.
    into_raw(unsafe { get_or_make(this, |it| &mut it.kwargs, || Object::dictionary(Python::assume_attached())) })
}

unsafe extern "C" fn arguments(this: *mut ffi::PyObject, _: *mut c_void) -> *mut ffi::PyObject {
    // SAFETY: CPython calls with the GIL and an `Instance`, whose fields are cloned at once. `kwargs` gives a new reference.
    into_raw(unsafe {
        let (by_name, args) = (fields(this).by_name.clone(), fields(this).args.clone());
        let bind = || by_name.call(&[&args, &Object::from_result(kwargs(this, null_mut()))?]);
        get_or_make(this, |it| &mut it.arguments, bind)
    })
}

unsafe extern "C" fn traverse(this: *mut ffi::PyObject, visit: ffi::visitproc, argument: *mut c_void) -> c_int {
    // SAFETY: the collector calls with an `Instance`, and runs no Python code meanwhile.
    unsafe {
        let Fields { args, this: first, by_name, return_value, on_item, kwargs, arguments } = &*fields(this);
        let optional = [return_value, on_item, kwargs, arguments].into_iter().flatten();
        object::traverse(this, [args, first, by_name].into_iter().chain(optional), visit, argument)
    }
}

/// The other fields are older than the object, so a cycle through them also runs through something that can change.
unsafe extern "C" fn clear(this: *mut ffi::PyObject) -> c_int {
    // SAFETY: the collector calls with an `Instance`. The values are dropped only once the fields have been let go.
    let Fields { return_value, on_item, .. } = unsafe { fields(this) };
    drop([return_value.take(), on_item.take()]);
    0
}

unsafe extern "C" fn free(this: *mut ffi::PyObject) {
    // SAFETY: CPython calls once, with the GIL, for an `Instance` that nothing refers to.
    unsafe {
        let kind = ffi::Py_TYPE(this);
        ffi::PyObject_GC_UnTrack(this.cast());
        this.cast::<Instance>().drop_in_place();
        ffi::PyObject_GC_Del(this.cast());
        ffi::Py_DECREF(kind.cast());
    }
}

pub(crate) fn make_type(py: Python<'_>) -> PyResult<Bound<'_, PyType>> {
    let members = [
        Member::Read(c"args", offset_of!(Instance, fields.args)),
        Member::Read(c"this", offset_of!(Instance, fields.this)),
        Member::Read(c"return_value", offset_of!(Instance, fields.return_value)),
        Member::Write(c"on_item", offset_of!(Instance, fields.on_item)),
    ];
    let slots = [
        (ffi::Py_tp_dealloc, free as *mut c_void),
        (ffi::Py_tp_traverse, traverse as _),
        (ffi::Py_tp_clear, clear as _),
        (ffi::Py_tp_getset, types::getter_table(&[(c"kwargs", kwargs), (c"arguments", arguments)])),
    ];
    // SAFETY: each function has its slot's signature, each member is a reference or null, and the type is leaked.
    unsafe {
        let kind = types::make_type::<Instance>(py, c"tickline.Call", ffi::Py_TPFLAGS_HAVE_GC, &members, &slots)?;
        *TYPE.get(py) = kind.clone().into_ptr().cast();
        Ok(kind)
    }
}
