//! The levels of detail.

/// How much detail a span is. A span is recorded if its level is no higher than `TICKLINE_LEVEL`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// `L0`: the outline of the work.
    Core,
    /// `L1`: the default, for spans and for the setting.
    #[default]
    Normal,
    /// `L2`: operators and other inner parts.
    Detail,
    /// `L3`: everything.
    Verbose,
}
