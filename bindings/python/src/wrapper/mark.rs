//! What a wrapper does at each call. `_wrapping.py` describes each mark, and `_natures.py` each nature.

use foldhash::HashMap;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tickline::__private::bindings::{self, Site, SiteKind};

use super::callback;
use super::timing::{Pending, Plan};
use crate::cpython::arguments::Arguments;
use crate::cpython::gil::GilCell;
use crate::cpython::object::{Object, Raised};
use crate::sites;
use crate::value::Text;

#[derive(Clone)]
pub(super) enum Mark {
    /// The wrapper's own vectorcall does all the work.
    None,
    Timed {
        site: &'static Site,
        fields: Option<Object>,
    },
    Handled {
        begin: Object,
        always: bool,
    },
    Routed {
        route: Object,
        always: bool,
    },
}

/// When the work of a call is done.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nature {
    Plain,
    Resumable,
    Delegating,
    Manager,
    /// The generator of a context manager, whose span covers the block.
    Block,
}

impl Nature {
    pub(super) fn from_name(name: &str) -> PyResult<Self> {
        match name {
            "plain" => Ok(Self::Plain),
            "resumable" => Ok(Self::Resumable),
            "delegating" => Ok(Self::Delegating),
            "manager" => Ok(Self::Manager),
            _ => Err(PyValueError::new_err(format!("{name} is not a nature"))),
        }
    }
}

impl Mark {
    pub(super) fn from_python(mark: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Some(begin) = mark.getattr_opt("begin")? {
            return Ok(Self::Handled { begin: Object::new(&begin), always: mark.getattr("always")?.extract()? });
        }
        if let Some(route) = mark.getattr_opt("route")? {
            return Ok(Self::Routed { route: Object::new(&route), always: mark.getattr("always")?.extract()? });
        }
        let fields = mark.getattr("fields")?;
        Ok(Self::Timed { site: site(mark)?, fields: (!fields.is_none()).then(|| Object::new(&fields)) })
    }

    pub(super) fn callback(&self) -> Option<&Object> {
        match self {
            Self::None => None,
            Self::Timed { fields, .. } => fields.as_ref(),
            Self::Handled { begin, .. } => Some(begin),
            Self::Routed { route, .. } => Some(route),
        }
    }

    fn is_on(&self, py: Python<'_>) -> Result<bool, Raised> {
        let is_wanted = match self {
            Self::None => false,
            Self::Timed { site, .. } => site.is_open(),
            Self::Handled { always, .. } | Self::Routed { always, .. } => *always || bindings::is_recording(),
        };
        Ok(is_wanted && (self.callback().is_none() || !callback::would_be_compiled(py)?))
    }

    /// What to call in the original's place, if anything.
    pub(super) fn route(&self, arguments: Arguments<'_, '_>) -> Result<Option<Object>, Raised> {
        match self {
            Self::Routed { route, .. } if self.is_on(arguments.py)? => callback::call(route, &[&arguments.tuple()?]),
            _ => Ok(None),
        }
    }

    /// What is to record this call, if anything.
    pub(super) fn plan(&self, arguments: Arguments<'_, '_>) -> Result<Option<Plan>, Raised> {
        let pending = |callback: &Object| Ok(Pending { callback: callback.clone(), call: arguments.pack()? });
        Ok(match self {
            Self::Timed { site, fields } if self.is_on(arguments.py)? => {
                Some(Plan::Span { site, fields: fields.as_ref().map(pending).transpose()? })
            }
            Self::Handled { begin, .. } if self.is_on(arguments.py)? => Some(Plan::Handler(pending(begin)?)),
            _ => None,
        })
    }
}

/// A site is never freed, and a function inside another is decorated anew at each call of that. So equal ones are shared.
fn site(mark: &Bound<'_, PyAny>) -> PyResult<&'static Site> {
    /// The name, the domain, the level, the file and the line.
    type Key = (String, String, u8, String, u32);
    static KNOWN: GilCell<Option<HashMap<Key, &'static Site>>> = GilCell::new(None);

    let text = |name: &str| -> PyResult<String> { Ok(mark.getattr(name)?.extract::<Text<'_>>()?.get().into_owned()) };
    let level = sites::level(&text("level")?)?;
    let key = (text("name")?, text("domain")?, level as u8, text("file")?, mark.getattr("line")?.extract()?);
    // SAFETY: no Python code runs from here on.
    let known = unsafe { KNOWN.get(mark.py()) }.get_or_insert_default();
    Ok(*known.entry(key).or_insert_with_key(|(name, domain, _, file, line)| {
        bindings::site(SiteKind::Span, Some(name), domain, level, (file, *line), &[])
    }))
}
