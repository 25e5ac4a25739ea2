//! Runs a hook's generator up to its `yield` before a call, and to its end afterwards. `_wrapping.py` describes the mark.

use pyo3::prelude::*;

use super::callback::{self, malformed};
use super::handled_call::Call;
use super::timing::Outcome;
use crate::cpython::arguments::Packed;
use crate::cpython::object::{Object, Raised};

/// A handler that waits at its `yield`.
pub(super) struct Handling {
    mark: Object,
    generator: Object,
    call: Call,
}

impl Handling {
    /// `None` if the handler has failed, or has returned without waiting.
    #[inline]
    pub(super) fn begin(mark: Object, arguments: Packed) -> Result<Option<Self>, Raised> {
        let [start, by_name, fail, _] = mark.items() else { return Err(malformed(mark.py())) };
        let call = Call::new(arguments, by_name)?;
        let started =
            start.call(&[call.object()]).and_then(|it| Ok(it.send(&Object::none(mark.py()))?.1.then_some(it)));
        match started {
            Ok(generator) => Ok(generator.map(|generator| Self { mark, generator, call })),
            Err(raised) => callback::report(fail, raised).map(|()| None),
        }
    }

    /// Hands an item of the hooked generator to the call's `on_item`, if the handler has set that.
    pub(super) fn show(&self, item: &Object) -> Result<(), Raised> {
        let [_, _, fail, _] = self.mark.items() else { return Err(malformed(item.py())) };
        let Some(watcher) = self.call.on_item() else { return Ok(()) };
        watcher.call(&[item]).map(drop).or_else(|raised| callback::report(fail, raised))
    }

    #[inline]
    pub(super) fn end(self, py: Python<'_>, outcome: &Outcome) -> Result<(), Raised> {
        let [_, _, fail, interrupt] = self.mark.items() else { return Err(malformed(py)) };
        let returned = match outcome {
            Ok(returned) => returned,
            Err(exception) => return callback::call(interrupt, &[&self.generator, exception]).map(drop),
        };
        self.call.set_return_value(returned.clone());
        match self.generator.send(&Object::none(py)) {
            Ok((_, false)) => Ok(()),
            Ok((_, true)) => callback::call(interrupt, &[&self.generator, &Object::none(py)]).map(drop),
            Err(raised) => callback::report(fail, raised),
        }
    }

    /// For the garbage collector.
    pub(super) fn held(&self) -> [Option<&Object>; 3] {
        [Some(&self.mark), Some(&self.generator), Some(self.call.object())]
    }
}
