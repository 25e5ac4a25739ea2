//! What the macros record once their site has passed its gate, and what they give otherwise.
//!
//! The methods are always inlined, so that each value is encoded by its type, with no test of that at run time.

use std::num::NonZero;

use tickline_format::fields::Value;

use super::gate::Enabled;
use super::span::Span;
use super::step::{Step, StepNumber};
use crate::record::entry::Kind;
use crate::record::local::{self, local};

impl Enabled {
    /// For `span!`.
    #[inline(always)]
    pub fn span<const N: usize>(self, values: [Value<'_>; N]) -> Span {
        Span::with_id(self.begin(Kind::Begin, values))
    }

    /// For `then!`.
    #[inline(always)]
    pub fn then<const N: usize>(self, previous: Span, values: [Value<'_>; N]) -> Span {
        match NonZero::new(previous.into_id()) {
            None => self.span(values),
            Some(previous) if N == 0 => Span::with_id(local::end_and_begin_bare(previous, self.number)),
            Some(previous) => Span::with_id(local().begin(Kind::Begin, self.number, previous.get(), &values).0),
        }
    }

    /// For `step!`.
    #[inline(always)]
    pub fn step<const N: usize>(self, number: StepNumber, values: [Value<'_>; N]) -> Step {
        Step::begin(self.number, number, || Span::with_id(self.begin(Kind::Step, values)))
    }

    /// For `event!` and `counter!`.
    #[inline(always)]
    pub fn moment<const N: usize>(self, values: [Value<'_>; N]) {
        self.begin(Kind::Moment, values);
    }

    /// For the start of a marked `async fn`'s body. `FutureSpan::poll_first` takes the span over.
    #[inline(always)]
    pub fn async_body<const N: usize>(self, values: [Value<'_>; N]) {
        let local = local();
        if let (id @ 1.., ticks) = local.begin(Kind::BeginPolled, self.number, 0, &values) {
            local.set_task(id);
            local.body_began_at.set(ticks);
        }
    }

    #[inline(always)]
    fn begin<const N: usize>(self, kind: Kind, values: [Value<'_>; N]) -> u64 {
        if N == 0 { local::begin_bare(kind, self.number) } else { local().begin(kind, self.number, 0, &values).0 }
    }
}

/// For a `span!` that is off.
#[inline]
pub fn no_span() -> Span {
    Span::with_id(0)
}

/// For a `step!` that is off.
#[inline]
pub fn no_step() -> Step {
    Step::none()
}

/// For a `then!` that is off.
#[inline]
pub fn end(span: Span) -> Span {
    drop(span);
    no_span()
}
