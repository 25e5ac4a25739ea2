//! The steps of an engine that may schedule a batch while earlier ones are still on the device.

use std::collections::VecDeque;
use std::sync::LazyLock;

use pyo3::prelude::*;
use tickline::__private::bindings::{self, Site, SiteKind, Value, Values};

use crate::activation::{Activation, Role};
use crate::batch::name_members;

pyo3::import_exception!(tickline.hooks._problems, HookError);

/// Far more than any pipeline has stages.
const MAX_IN_FLIGHT: usize = 256;

static SITE: LazyLock<&Site> =
    LazyLock::new(|| bindings::site(SiteKind::Step, Some("step"), "", tickline::Level::Normal, ("", 0), &["replica"]));

/// A step belongs to the batch whose output it ends with, and begins when the batch before it has been collected.
///
/// So a step takes as long as its batch keeps the engine waiting, whenever that batch was scheduled. Batches are counted while
/// nothing records too, which keeps their numbers equal in all processes.
#[pyclass(module = "tickline")]
pub(crate) struct Steps {
    step: Option<Activation>,
    /// The arguments of each `launch`.
    in_flight: VecDeque<(Py<PyAny>, u64)>,
    collected: u64,
    fields: Values,
}

// SAFETY: it is reached only with the GIL, and an activation may end on another thread than it began on.
unsafe impl Send for Steps {}
// SAFETY: as above.
unsafe impl Sync for Steps {}

#[pymethods]
impl Steps {
    #[new]
    #[pyo3(signature = (replica = None))]
    fn new(replica: Option<u64>) -> Self {
        let mut fields = Values::default();
        fields.push(None, replica.map_or(Value::Absent, Value::Unsigned));
        Self { step: None, in_flight: VecDeque::new(), collected: 0, fields }
    }

    /// Whether a step has begun and not ended.
    #[getter]
    fn is_open(&self) -> bool {
        self.step.is_some()
    }

    /// Whether a step is open and being recorded.
    fn __bool__(&self) -> bool {
        self.span().is_some()
    }

    /// Unless a step is open, begins that of the oldest batch in flight, or else of the one that is about to be scheduled.
    fn begin(&mut self, py: Python<'_>) -> PyResult<()> {
        if self.step.is_some() {
            return Ok(());
        }
        let begin = || Activation::begin(Role::Step(self.collected).prepare(py), &SITE, &self.fields);
        self.step = Some(if SITE.is_open() { begin() } else { Activation::default() });
        self.name_oldest(py)
    }

    /// A batch has been scheduled. The arguments are those of `Span.batch`.
    fn launch(&mut self, py: Python<'_>, scheduled: Py<PyAny>, decode_tokens: u64) -> PyResult<()> {
        self.in_flight.push_back((scheduled, decode_tokens));
        match self.in_flight.len() {
            count if count > MAX_IN_FLIGHT => {
                self.end(py);
                Err(HookError::new_err("the engine collects its batches in code that is not hooked"))
            }
            1 if self.step.is_some() => self.name_oldest(py),
            _ => self.begin(py),
        }
    }

    /// The output of the oldest batch has been processed. If the engine `goes_on`, the step of the next one in flight begins.
    fn collect(&mut self, py: Python<'_>, goes_on: bool) -> PyResult<()> {
        self.end(py);
        if self.in_flight.pop_front().is_none() {
            return Err(HookError::new_err("the engine schedules its batches in code that is not hooked"));
        }
        self.collected += 1;
        if goes_on && !self.in_flight.is_empty() { self.begin(py) } else { Ok(()) }
    }

    /// Nothing was scheduled, so a step that waits for no batch is over.
    fn skip(&mut self, py: Python<'_>) {
        if self.in_flight.is_empty() {
            self.end(py);
        }
    }
}

impl Steps {
    fn span(&self) -> Option<u64> {
        self.step.as_ref().map(|step| step.id).filter(|&id| id != 0)
    }

    fn name_oldest(&self, py: Python<'_>) -> PyResult<()> {
        match self.span().zip(self.in_flight.front()) {
            Some((span, (scheduled, decode_tokens))) => name_members(span, scheduled.bind(py), *decode_tokens),
            None => Ok(()),
        }
    }

    fn end(&mut self, py: Python<'_>) {
        if let Some(step) = self.step.take() {
            step.end(py);
        }
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        // SAFETY: CPython frees an object with the GIL.
        self.end(unsafe { Python::assume_attached() });
    }
}
