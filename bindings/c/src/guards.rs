//! The guards that C holds by number, so that ending one twice is harmless.

use std::any::Any;
use std::cell::RefCell;

use crate::tickline_id;

/// Past so many on a thread, the oldest was never ended.
const MAX_GUARDS: usize = 256;

thread_local!(static GUARDS: RefCell<Vec<(tickline_id, Box<dyn Any>)>> = const { RefCell::new(Vec::new()) });

/// Returns `id`, or 0 if the thread is ending.
pub(crate) fn keep(id: tickline_id, guard: impl Any) -> tickline_id {
    let keep = |guards: &RefCell<Vec<_>>| {
        let mut guards = guards.borrow_mut();
        guards.push((id, Box::new(guard) as Box<dyn Any>));
        (guards.len() > MAX_GUARDS).then(|| guards.remove(0));
    };
    GUARDS.try_with(keep).map_or(0, |()| id)
}

pub(crate) fn release(id: tickline_id) {
    let _ = GUARDS.try_with(|guards| guards.borrow_mut().retain(|&(other, _)| other != id));
}
