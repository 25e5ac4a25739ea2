//! The arguments of a vectorcall.

use std::marker::PhantomData;

use pyo3::ffi;
use pyo3::prelude::*;

use super::guarded;
use super::object::{Object, Raised};

#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a, 'py> {
    pub(crate) py: Python<'py>,
    /// The positional ones, and then those with a keyword.
    all: *const *mut ffi::PyObject,
    /// How many are positional, with CPython's flag in the highest bit.
    count: usize,
    /// A tuple of text, or null.
    pub(crate) keywords: *mut ffi::PyObject,
    call: PhantomData<&'a ffi::PyObject>,
}

/// The same, as `args` and `kwargs`.
pub(crate) struct Packed {
    pub(crate) args: Object,
    /// Most calls have none, and then no dictionary is made.
    pub(crate) kwargs: Option<Object>,
}

impl Packed {
    pub(crate) fn kwargs(&self) -> Result<Object, Raised> {
        self.kwargs.clone().map_or_else(|| Object::dictionary(self.args.py()), Ok)
    }
}

impl<'a, 'py> Arguments<'a, 'py> {
    /// # Safety
    ///
    /// They must be as CPython gave them, and the result must not outlast the call.
    #[inline]
    pub(crate) unsafe fn new(all: *const *mut ffi::PyObject, count: usize, keywords: *mut ffi::PyObject) -> Self {
        // SAFETY: CPython calls with the GIL.
        Self { py: unsafe { Python::assume_attached() }, all, count, keywords, call: PhantomData }
    }

    #[inline]
    pub(crate) fn positional(self) -> usize {
        self.count & !ffi::PY_VECTORCALL_ARGUMENTS_OFFSET
    }

    #[inline]
    pub(crate) fn len(self) -> usize {
        if self.keywords.is_null() {
            return self.positional();
        }
        // SAFETY: it is a tuple, which the caller keeps alive.
        self.positional() + unsafe { ffi::PyTuple_GET_SIZE(self.keywords) } as usize
    }

    #[inline]
    pub(crate) fn get(self, index: usize) -> Borrowed<'a, 'py, PyAny> {
        assert!(index < self.len());
        // SAFETY: there are as many arguments as CPython says, and the caller keeps each alive.
        unsafe { Borrowed::from_ptr(self.py, *self.all.add(index)) }
    }

    /// The keyword of the argument at `index`.
    pub(crate) fn keyword(self, index: usize) -> Borrowed<'a, 'py, PyAny> {
        assert!((self.positional()..self.len()).contains(&index));
        // SAFETY: the tuple has an item for each argument after the positional ones, and the caller keeps it alive.
        unsafe { Borrowed::from_ptr(self.py, ffi::PyTuple_GET_ITEM(self.keywords, (index - self.positional()) as _)) }
    }

    #[inline]
    pub(crate) fn tuple(self) -> Result<Object, Raised> {
        Object::tuple((0..self.positional()).map(|index| Object::new(&self.get(index))))
    }

    #[inline]
    pub(crate) fn pack(self) -> Result<Packed, Raised> {
        let kwargs = if self.keywords.is_null() { None } else { Some(self.dictionary()?) };
        Ok(Packed { args: self.tuple()?, kwargs })
    }

    fn dictionary(self) -> Result<Object, Raised> {
        let kwargs = Object::dictionary(self.py)?;
        for index in self.positional()..self.len() {
            // SAFETY: it is a dictionary, and the key and the value are alive.
            if unsafe { ffi::PyDict_SetItem(kwargs.as_ptr(), self.keyword(index).as_ptr(), self.get(index).as_ptr()) }
                != 0
            {
                return Err(Raised);
            }
        }
        Ok(kwargs)
    }

    /// Calls `callable` with them. It counts against the recursion limit only as a direct call would.
    pub(crate) fn pass_to(self, callable: &Object) -> Result<Object, Raised> {
        if let Some(function) = callable.vectorcall() {
            // SAFETY: the arguments are as CPython gave them, and a call returns a new reference or raises.
            return unsafe {
                Object::from_result(guarded::vectorcall(
                    function,
                    callable.as_ptr(),
                    self.all,
                    self.count,
                    self.keywords,
                ))
            };
        }
        let Packed { args, kwargs } = self.pack()?;
        let keywords = kwargs.as_ref().map_or(std::ptr::null_mut(), Object::as_ptr);
        // SAFETY: they are a tuple and a dictionary or null, and a call returns a new reference or raises.
        unsafe { Object::from_result(guarded::call_packed(callable.as_ptr(), args.as_ptr(), keywords)) }
    }
}
