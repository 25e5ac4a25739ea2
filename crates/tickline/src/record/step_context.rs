//! Which step a thread or a task is inside.

use crate::COMPILED_IN;

/// The step that covers a thread or a task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Scope {
    pub(crate) number: u64,
    /// 0 outside any recorded step.
    pub(crate) site: u32,
    pub(crate) inside: Inside,
    /// How many guards are holding a scope here.
    pub(crate) guards: u16,
}

/// What becomes of the spans and events in a step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Inside {
    Recorded,
    LeftOut,
    /// Sampling has left it out. It is recorded all the same, and the drain drops it unless the step is slow.
    TailSampled,
}

impl Scope {
    pub(crate) const NONE: Self = Self { number: 0, site: 0, inside: Inside::Recorded, guards: 0 };

    #[inline]
    pub(crate) fn is_same_step(self, other: Self) -> bool {
        (self.site, self.number, self.inside) == (other.site, other.number, other.inside)
    }

    #[inline]
    pub(crate) fn is_some(self) -> bool {
        COMPILED_IN && self.guards != 0
    }
}
