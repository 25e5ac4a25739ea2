//! What a wrapper does at each call. `_wrapping.py` describes each mark, and `_natures.py` each nature.

use foldhash::HashMap;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyList;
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
    /// The whole mark.
    Handled(Object),
    Routed {
        /// The whole mark.
        mark: Object,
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
        if mark.hasattr("start")? {
            return Ok(Self::Handled(Object::new(mark)));
        }
        if mark.hasattr("route")? {
            return Ok(Self::Routed { mark: Object::new(mark), always: mark.getattr("always")?.extract()? });
        }
        let fields = mark.getattr("fields")?;
        Ok(Self::Timed { site: site(mark)?, fields: (!fields.is_none()).then(|| Object::new(&fields)) })
    }

    /// For the garbage collector.
    pub(super) fn held(&self) -> Option<&Object> {
        match self {
            Self::None => None,
            Self::Timed { fields, .. } => fields.as_ref(),
            Self::Handled(mark) | Self::Routed { mark, .. } => Some(mark),
        }
    }

    /// What to call in the original's place, if anything.
    #[inline]
    pub(super) fn route(&self, arguments: Arguments<'_, '_>) -> Result<Option<Object>, Raised> {
        let Self::Routed { mark, always } = self else { return Ok(None) };
        if !(*always || bindings::is_recording()) || callback::would_be_compiled(arguments.py)? {
            return Ok(None);
        }
        let [route, _, settled] = mark.items() else { return Err(callback::malformed(arguments.py)) };
        match settled.bind().cast::<PyList>().ok().and_then(|settled| settled.iter().next()) {
            Some(target) => Ok((!target.is_none()).then(|| Object::new(&target))),
            None => callback::call(route, &[&arguments.tuple()?]),
        }
    }

    /// What is to record this call, if anything.
    #[inline]
    pub(super) fn plan(&self, arguments: Arguments<'_, '_>) -> Result<Option<Plan>, Raised> {
        let pending = |hook: &Object| Ok(Pending { hook: hook.clone(), call: arguments.pack()? });
        Ok(match self {
            Self::Timed { site, fields: None } if site.is_open() => Some(Plan::Span { site, fields: None }),
            Self::Timed { site, fields: Some(fields) }
                if site.is_open() && !callback::would_be_compiled(arguments.py)? =>
            {
                Some(Plan::Span { site, fields: Some(pending(fields)?) })
            }
            Self::Handled(mark) => Some(Plan::Handler(pending(mark)?)),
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
