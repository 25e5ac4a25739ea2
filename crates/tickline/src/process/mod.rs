//! The process as a whole: how Tickline starts in it, follows a `fork`, and ends with it. It wires the lower layers together.

supported! {
    mod calls;
    pub(crate) mod command;
    mod exit;
    pub(crate) mod gates;
    pub(crate) mod hooks;
    pub(crate) mod lifetime;
    mod load;
    mod nvml;
    mod state;
    mod supervisor;

    pub(crate) use calls::{flush, set, snapshot};
    #[cfg(feature = "tracing")]
    pub(crate) use hooks::after_each_change;
    #[cfg(feature = "tracing")]
    pub(crate) use state::ticks_in_capture;
}

unsupported! {
    mod unsupported;

    pub(crate) use unsupported::*;
}
