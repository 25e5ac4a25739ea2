//! What the API needs in order to compile on a system that Tickline does not run on. None of it is ever called.

pub(crate) fn set(_: &str, _: &str) {}

pub(crate) fn snapshot(_: &str) {}

pub(crate) fn flush() -> bool {
    true
}

pub(crate) fn after_each_change(_: &'static fn()) {}

pub(crate) fn ticks_in_capture() -> u64 {
    0
}

pub(crate) mod gates {
    use crate::control::Level;
    use crate::record::site::{CLOSED, Site};

    pub(crate) fn decide(_: &'static Site) -> u32 {
        CLOSED
    }

    pub(crate) fn admits(_: &str, _: &str, _: Level) -> bool {
        false
    }

    pub(crate) fn highest_level() -> Option<Level> {
        None
    }
}
