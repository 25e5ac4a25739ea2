//! What the `tracing` layer, the device timers and the bindings have asked to be told of. Each hook is set once.
//!
//! They run on a thread that has the host's descriptors, since they call the host's code or its drivers.

use once_cell::race::OnceRef;

pub(super) struct Hook(OnceRef<'static, fn()>);

pub(super) static AFTER_CHANGE: Hook = Hook(OnceRef::new());
pub(super) static BEFORE_FLUSH: Hook = Hook(OnceRef::new());
pub(super) static AFTER_START: Hook = Hook(OnceRef::new());

impl Hook {
    pub(super) fn run(&self) {
        if let Some(hook) = self.0.get() {
            hook();
        }
    }
}

#[cfg(feature = "tracing")]
pub(crate) fn after_each_change(hook: &'static fn()) {
    let _ = AFTER_CHANGE.0.set(hook);
}

/// Has `hook` called before a flush and before a capture ends, to record what the devices have finished.
pub fn before_each_flush(hook: &'static fn()) {
    let _ = BEFORE_FLUSH.0.set(hook);
}

/// Has `hook` called when this process, or a child that it forks, begins to record or to listen.
pub fn after_drain_starts(hook: &'static fn()) {
    let _ = AFTER_START.0.set(hook);
}
