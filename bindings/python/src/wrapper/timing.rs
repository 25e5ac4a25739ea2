//! The recording of one call, from when its work begins until that ends.

use pyo3::exceptions::PyGeneratorExit;
use pyo3::prelude::*;
use tickline::__private::bindings::{self, FutureSpan, Site, SiteKind, Value, Values};

use super::fields;
use super::handler::Handling;
use crate::cpython::arguments::Packed;
use crate::cpython::object::{Object, Raised};
use crate::value::{self, EXCEPTION};
use crate::{activation, coroutine};

/// What the work returned, or the exception that it raised.
pub(super) type Outcome = Result<Object, Object>;

/// The outcome of work that was closed or dropped before its end.
pub(super) fn cancelled(py: Python<'_>) -> Result<Outcome, Raised> {
    Object::new(&py.get_type::<PyGeneratorExit>()).call(&[]).map(Err)
}

fn is_cancellation(exception: &Object) -> bool {
    exception.bind().is_instance_of::<PyGeneratorExit>() || exception.type_name() == b"CancelledError"
}

/// A hook's fields or its handler, with the arguments of the call that it is about.
pub(super) struct Pending {
    pub(super) hook: Object,
    pub(super) call: Packed,
}

impl Pending {
    fn held(&self) -> [Option<&Object>; 3] {
        [Some(&self.hook), Some(&self.call.args), self.call.kwargs.as_ref()]
    }
}

/// Where a span is drawn.
#[derive(Clone, Copy)]
pub(super) enum Track {
    /// As a `with span(..)` is, around all that its thread does meanwhile.
    Thread,
    /// As a future is, around only what its own resumptions do.
    Lane,
}

/// What is to record a call whose work has not begun.
pub(super) enum Plan {
    Span { site: &'static Site, fields: Option<Pending> },
    Handler(Pending),
}

pub(super) enum Timing {
    Thread {
        span: u64,
        fields: Option<Pending>,
    },
    Lane {
        span: FutureSpan,
        fields: Option<Pending>,
    },
    /// It began on its thread and has left that. The recorder cannot make it the parent of what its resumptions do.
    Detached {
        span: FutureSpan,
        fields: Option<Pending>,
    },
    Handler(Handling),
}

impl Plan {
    /// `None` if nothing records the call after all.
    #[inline(always)]
    pub(super) fn begin(self, py: Python<'_>, track: Track) -> Result<Option<Timing>, Raised> {
        Ok(match (self, track) {
            (Self::Span { site, fields }, Track::Thread) => {
                let span = activation::begin(py, site, Values::NONE);
                (span != 0).then(|| Timing::Thread { span, fields })
            }
            (Self::Span { site, fields }, Track::Lane) => {
                activation::before_begin(py);
                site.admit(SiteKind::Span).map(|_| Timing::Lane { span: bindings::begin_resumable(site), fields })
            }
            (Self::Handler(Pending { hook, call }), _) => Handling::begin(hook, call)?.map(Timing::Handler),
        })
    }

    /// For the garbage collector.
    pub(super) fn held(&self) -> [Option<&Object>; 3] {
        match self {
            Self::Span { fields: Some(pending), .. } | Self::Handler(pending) => pending.held(),
            Self::Span { fields: None, .. } => [None; 3],
        }
    }
}

impl Timing {
    /// Runs a part of the work.
    #[inline]
    pub(super) fn resume<T>(&mut self, py: Python<'_>, work: impl FnOnce() -> T) -> T {
        let Self::Lane { span, .. } = self else { return work() };
        coroutine::update(py);
        span.resume(|| {
            let result = work();
            // Other greenlets may have recorded meanwhile, and it is this one that leaves the lane.
            if coroutine::has_greenlets(py) {
                coroutine::update(py);
            }
            result
        })
    }

    /// The work has given an item.
    #[inline]
    pub(super) fn show(&self, item: &Object) -> Result<(), Raised> {
        if let Self::Handler(handling) = self { handling.show(item) } else { Ok(()) }
    }

    /// For work that goes on after its call has returned.
    pub(super) fn detach(self) -> Self {
        let Self::Thread { span, fields } = self else { return self };
        // Detaching keeps its start. It is then held as a future's span only because that can end as cancelled.
        std::mem::forget(bindings::into_guard(span).detach());
        Self::Detached { span: bindings::into_guard(span).into(), fields }
    }

    pub(super) fn end(self, py: Python<'_>, outcome: &Outcome) -> Result<(), Raised> {
        let none = Object::none(py);
        let returned = outcome.as_ref().unwrap_or(&none);
        let exception = outcome.as_ref().err();
        match self {
            Self::Thread { span, fields } => {
                let recorded =
                    record_fields(fields, returned, exception, |key, value| bindings::record(span, key, value));
                coroutine::update(py);
                bindings::end(span);
                recorded
            }
            Self::Lane { span, fields } | Self::Detached { span, fields } => {
                let failure = exception.filter(|exception| !is_cancellation(exception));
                let recorded = record_fields(fields, returned, failure, |key, value| span.record(key, value));
                // One that is only dropped counts as cancelled.
                if !exception.is_some_and(is_cancellation) {
                    span.complete();
                }
                recorded
            }
            Self::Handler(handling) => handling.end(py, outcome),
        }
    }

    /// For the garbage collector.
    pub(super) fn held(&self) -> [Option<&Object>; 3] {
        match self {
            Self::Thread { fields, .. } | Self::Lane { fields, .. } | Self::Detached { fields, .. } => {
                fields.as_ref().map_or([None; 3], Pending::held)
            }
            Self::Handler(handling) => handling.held(),
        }
    }
}

fn record_fields(
    fields: Option<Pending>,
    returned: &Object,
    exception: Option<&Object>,
    record: impl Fn(&str, Value<'_>),
) -> Result<(), Raised> {
    if let Some(exception) = exception {
        // SAFETY: the exception keeps its type alive.
        record(EXCEPTION, unsafe { value::exception(exception.bind().get_type_ptr().cast()) });
    }
    fields.map_or(Ok(()), |Pending { hook, call }| fields::record(&hook, &call, returned, record))
}
