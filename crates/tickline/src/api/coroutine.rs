//! The coroutines of another language: the tasks of an event loop, and greenlets.
//!
//! They take turns on a thread without notice. So a span that is open when another coroutine records was waiting, and the
//! drain moves it to a lane.

use std::cell::RefCell;

use foldhash::HashMap;

use super::gate::is_recording;
use crate::record::local::{OWN_STACK, Priority, local};
use crate::record::step_context::Scope;

thread_local! {
    /// Those of the coroutines that are waiting in a step, and under 0 the thread's own.
    static SCOPES: RefCell<HashMap<u64, Scope>> = RefCell::default();
    /// By stack, the future that it was polling when the thread left it. The thread's own stack is under 0.
    static POLLED: RefCell<HashMap<u64, u64>> = RefCell::default();
}

/// Says which coroutine the thread runs from here on, by any even number that no other live one has, or 0 for none. Add
/// `OWN_STACK` for a greenlet. Each coroutine has a step of its own, or else the one that it inherits.
#[inline]
pub fn enter_coroutine(coroutine: u64) {
    if local().coroutine() != coroutine {
        switch(coroutine);
    }
}

#[inline(never)]
fn switch(coroutine: u64) {
    let (earlier, scope) = (local().coroutine(), local().scope());
    local().set_coroutine(coroutine);
    if (earlier | coroutine) & OWN_STACK != 0 {
        switch_stack(earlier, coroutine);
    }
    let _ = SCOPES.try_with(|scopes| {
        let mut scopes = scopes.borrow_mut();
        if earlier == 0 || scope != inherited(&scopes, earlier) {
            scopes.insert(earlier, scope);
        }
        let own = if coroutine == 0 || scopes.len() == 1 { None } else { scopes.remove(&coroutine) };
        local().set_scope(own.unwrap_or_else(|| inherited(&scopes, coroutine)));
    });
    if is_recording() {
        local().tell_context(Priority::Detail);
    }
}

/// A greenlet may switch away in the middle of a poll, and what the next one records is no part of that future.
fn switch_stack(earlier: u64, coroutine: u64) {
    let stack_of = |coroutine: u64| if coroutine & OWN_STACK == 0 { 0 } else { coroutine };
    let _ = POLLED.try_with(|polled| {
        let mut polled = polled.borrow_mut();
        if local().task() != 0 {
            polled.insert(stack_of(earlier), local().task());
        }
        local().set_task(polled.remove(&stack_of(coroutine)).unwrap_or(0));
    });
}

fn inherited(scopes: &HashMap<u64, Scope>, coroutine: u64) -> Scope {
    scopes.get(&0).copied().filter(|_| coroutine & OWN_STACK == 0).unwrap_or(Scope::NONE)
}
