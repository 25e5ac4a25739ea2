//! Finds the site of a call such as `span("sample", top_k=k)`, and encodes its fields.
//!
//! The name and the tuple of keywords are constants of the calling code, so their addresses nearly always find it.

use std::ptr::null_mut;

use foldhash::HashMap;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyString;
use tickline::__private::bindings::{self, Site, SiteKind, Values};
use tickline::Level;

use crate::cpython::arguments::Arguments;
use crate::cpython::frame;
use crate::cpython::gil::GilCell;
use crate::value::{text, with_value};

const SLOT_BITS: u32 = 11;
/// Names and keys may be made at run time without end. Past so many sites, each record brings its own.
const MAX_NAMED: usize = 8192;
/// Domains too. Past so many sites, a new one is left out.
const MAX_SITES: usize = 2 * MAX_NAMED;
const MAX_KEYS: usize = 32;

/// What a call is, apart from its values.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) site: &'static Site,
    /// The site has neither its name nor its keys.
    is_general: bool,
    /// Where `domain`, `level` and `stream` are among the arguments, or 0.
    options: [usize; 3],
}

/// An empty one is all zeros, as a `None` would not be, so the table takes no room in the file.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Slot {
    Empty,
    /// The objects are the name, the keywords, the domain and the level. It keeps them alive, so that no other takes an address.
    Taken(Form, [*mut ffi::PyObject; 4], Shape),
}

/// Which function was called.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    Span,
    Step,
    Event,
    Counter,
    Device,
}

impl Form {
    fn kind(self) -> SiteKind {
        match self {
            Self::Span | Self::Device => SiteKind::Span,
            Self::Step => SiteKind::Step,
            Self::Event => SiteKind::Event,
            Self::Counter => SiteKind::Counter,
        }
    }

    #[inline]
    fn positional(self) -> usize {
        if matches!(self, Self::Step | Self::Counter) { 2 } else { 1 }
    }

    fn options(self) -> &'static [&'static str] {
        match self {
            Self::Step => &[],
            Self::Device => &["domain", "level", "stream"],
            _ => &["domain", "level"],
        }
    }
}

static SLOTS: GilCell<[Slot; 1 << SLOT_BITS]> = GilCell::new([Slot::Empty; 1 << SLOT_BITS]);
/// By form, level and the texts joined.
type Known = HashMap<(Form, u8, String), &'static Site>;
static KNOWN: GilCell<Option<Known>> = GilCell::new(None);

pub(crate) fn level(name: &str) -> PyResult<Level> {
    bindings::level(name)
        .map_err(|accepted| PyValueError::new_err(format!("the level must be {accepted}, not {name:?}")))
}

#[inline(always)]
fn objects(arguments: Arguments<'_, '_>, [domain, level, _]: [usize; 3]) -> [*mut ffi::PyObject; 4] {
    let option = |index| if index == 0 { null_mut() } else { arguments.get(index).as_ptr() };
    [arguments.get(0).as_ptr(), arguments.keywords, option(domain), option(level)]
}

#[inline(always)]
pub(crate) fn find(form: Form, arguments: Arguments<'_, '_>) -> PyResult<Shape> {
    if arguments.positional() != form.positional() {
        return Err(miscounted(form));
    }
    let (name, keywords) = (arguments.get(0).as_ptr(), arguments.keywords);
    let mixed = (name.addr() as u64 ^ (keywords.addr() as u64) << 20).wrapping_add(form as u64);
    let index = (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize;
    // SAFETY: no Python code runs while it is compared.
    match unsafe { &SLOTS.get(arguments.py)[index] } {
        &Slot::Taken(known_form, known, shape)
            if (known[0], known[1], known_form) == (name, keywords, form)
                && (keywords.is_null() || known == objects(arguments, shape.options)) =>
        {
            Ok(shape)
        }
        _ => remember(form, arguments, index),
    }
}

#[cold]
fn miscounted(form: Form) -> PyErr {
    PyTypeError::new_err(match form {
        Form::Step => "expected a name and a number, and then fields as keywords",
        Form::Counter => "expected a name and a value",
        _ => "expected a name, and then fields as keywords",
    })
}

#[inline(never)]
fn remember(form: Form, arguments: Arguments<'_, '_>, index: usize) -> PyResult<Shape> {
    let shape = look_up(form, arguments)?;
    let objects = objects(arguments, shape.options);
    // SAFETY: the slot owns a reference to each object. Those of the earlier one are given up once the table is let go.
    unsafe {
        for object in objects {
            ffi::Py_XINCREF(object);
        }
        let earlier = std::mem::replace(&mut SLOTS.get(arguments.py)[index], Slot::Taken(form, objects, shape));
        if let Slot::Taken(_, objects, _) = earlier {
            for object in objects {
                ffi::Py_XDECREF(object);
            }
        }
    }
    Ok(shape)
}

fn look_up(form: Form, arguments: Arguments<'_, '_>) -> PyResult<Shape> {
    let owned = |object: Borrowed<'_, '_, PyAny>, what: &str| match object.cast::<PyString>() {
        Ok(string) => Ok(text(&string).into_owned()),
        Err(_) => Err(PyTypeError::new_err(format!("the {what} must be a str"))),
    };
    let name = owned(arguments.get(0), "name")?;
    let mut options = [0; 3];
    let mut keys = Vec::new();
    for index in arguments.positional()..arguments.len() {
        let key = owned(arguments.keyword(index), "key")?;
        match form.options().iter().position(|option| *option == key) {
            Some(option) => options[option] = index,
            None if form == Form::Counter => return Err(PyTypeError::new_err("a counter has no fields")),
            None => keys.push(key),
        }
    }
    let option =
        |option: usize| (options[option] != 0).then(|| owned(arguments.get(options[option]), form.options()[option]));
    let domain = option(0).transpose()?.unwrap_or_default();
    let level = option(1).transpose()?.map_or(Ok(Level::Normal), |name| level(&name))?;

    let site = |most: usize, name: Option<&str>, domain: &str, keys: &[&str]| {
        let mut texts = String::with_capacity(64);
        for text in [domain].iter().chain(&name).chain(keys) {
            texts.push_str(text);
            texts.push('\0');
        }
        let key = (form, level as u8, texts);
        // SAFETY: no Python code runs while it is borrowed.
        let known = unsafe { KNOWN.get(arguments.py) }.get_or_insert_default();
        if known.len() >= most || known.contains_key(&key) {
            return known.get(&key).copied();
        }
        // Asking for the place at each call would cost more than the span does, so a name has that of its first use.
        let (file, line) = name.and_then(|_| frame::location(arguments.py)).unwrap_or_default();
        // SAFETY: as above. Asking may have run a garbage collection, so it is borrowed anew.
        let known = unsafe { KNOWN.get(arguments.py) }.get_or_insert_default();
        Some(*known.entry(key).or_insert_with(|| bindings::site(form.kind(), name, domain, level, (&file, line), keys)))
    };
    let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
    let named = if keys.len() <= MAX_KEYS { site(MAX_NAMED, Some(&name), &domain, &keys) } else { None };
    let site = named.or_else(|| site(MAX_SITES, None, &domain, &[])).or_else(|| site(usize::MAX, None, "", &[]));
    Ok(Shape { site: site.expect("the last has no limit"), is_general: named.is_none(), options })
}

impl Shape {
    pub(crate) fn stream<'a, 'py>(self, arguments: Arguments<'a, 'py>) -> Option<Borrowed<'a, 'py, PyAny>> {
        Some(self.options[2])
            .filter(|&index| index != 0)
            .map(|index| arguments.get(index))
            .filter(|stream| !stream.is_none())
    }

    /// While the site is off, the fields are not looked at.
    #[inline]
    pub(crate) fn encode(&self, form: Form, arguments: Arguments<'_, '_>, values: &mut Values) {
        values.reset(None);
        if self.is_general || ((form == Form::Counter || !arguments.keywords.is_null()) && self.site.is_open()) {
            self.encode_all(form, &arguments, values);
        }
    }

    #[inline(never)]
    fn encode_all(&self, form: Form, arguments: &Arguments<'_, '_>, values: &mut Values) {
        let own_text =
            |object: Borrowed<'_, '_, PyAny>| object.cast::<PyString>().ok().map(|it| text(&it).into_owned());
        if self.is_general {
            values.reset(own_text(arguments.get(0)).as_deref());
        }
        if form == Form::Counter {
            with_value(&arguments.get(1), |value| values.push(None, value));
        }
        for index in arguments.positional()..arguments.len() {
            if self.options.contains(&index) {
                continue;
            }
            if self.is_general {
                let key = own_text(arguments.keyword(index));
                with_value(&arguments.get(index), |value| values.push(key.as_deref(), value));
            } else {
                with_value(&arguments.get(index), |value| values.push(None, value));
            }
        }
    }
}
