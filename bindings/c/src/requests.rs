//! Requests, by their ids. A text id means the same request in every process.

use std::ffi::c_char;
use std::time::Duration;

use tickline::__private::bindings;
use tickline::Request;

use crate::spans::{tickline_field, with_field};
use crate::{guarded, items, text, tickline_id};

/// What a batch does for a member.
pub const TICKLINE_ANY_PHASE: u32 = 0;
/// It takes in a part of its prompt.
pub const TICKLINE_PREFILL: u32 = 1;
/// It decodes for it.
pub const TICKLINE_DECODE: u32 = 2;

/// A request in a batch.
#[repr(C)]
pub struct tickline_member {
    /// Without one, the member is left out.
    pub id: *const c_char,
    /// `TICKLINE_ANY_PHASE` to `TICKLINE_DECODE`.
    pub phase: u32,
    /// The tokens scheduled for it, if there is a phase.
    pub tokens: u32,
}

pub(crate) unsafe fn members(members: *const tickline_member, count: usize) -> impl Iterator<Item = tickline::Member> {
    // SAFETY: the caller keeps the crate's rule.
    unsafe { items(members, count) }.iter().filter_map(|member| {
        // SAFETY: as above.
        let request = Request::new(unsafe { text(member.id) }?);
        Some(match member.phase {
            TICKLINE_PREFILL => request.in_prefill(member.tokens),
            TICKLINE_DECODE => request.in_decode(member.tokens),
            _ => request.into(),
        })
    })
}

unsafe fn with_request(id: *const c_char, act: impl FnOnce(&Request)) {
    // SAFETY: the caller keeps the crate's rule.
    guarded(|| bindings::is_recording().then(|| unsafe { text(id) }).flatten().map(|id| act(&Request::new(id))));
}

/// Names the requests that a span or a step of this thread works for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_requests(span: tickline_id, list: *const tickline_member, count: usize) {
    // SAFETY: the caller keeps the crate's rule.
    guarded(|| bindings::members(span, unsafe { members(list, count) }));
}

/// The server has received it. TTFT and queue time count from here.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_request_arrived(id: *const c_char, prompt_tokens: u32) {
    // SAFETY: the caller keeps the crate's rule.
    unsafe { with_request(id, |request| request.arrived(prompt_tokens)) }
}

/// The same, for a server that learns a request's id or length some nanoseconds after receiving it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_request_arrived_ago(id: *const c_char, prompt_tokens: u32, ago_ns: u64) {
    // SAFETY: the caller keeps the crate's rule.
    unsafe { with_request(id, |request| request.arrived_ago(prompt_tokens, Duration::from_nanos(ago_ns))) }
}

/// Adds a field to it, or replaces the one with its key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_request_record(id: *const c_char, field: tickline_field) {
    // SAFETY: the caller keeps the crate's rule.
    unsafe { with_request(id, |it| with_field(&field, |key, value| bindings::record_on_request(it, key, value))) }
}

/// It enters a state, such as "WAITING" or "RUNNING", which lasts until the next.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_request_state(id: *const c_char, name: *const c_char) {
    // SAFETY: the caller keeps the crate's rule.
    unsafe { with_request(id, |request| _ = text(name).map(|name| request.state(&name))) }
}

/// It puts out one chunk of so many tokens.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_request_tokens(id: *const c_char, count: u32) {
    // SAFETY: the caller keeps the crate's rule.
    unsafe { with_request(id, |request| request.tokens(count)) }
}

/// It has been served in full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_request_finished(id: *const c_char) {
    // SAFETY: the caller keeps the crate's rule.
    unsafe { with_request(id, Request::finished) }
}

/// Its client has given up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_request_cancelled(id: *const c_char) {
    // SAFETY: the caller keeps the crate's rule.
    unsafe { with_request(id, Request::cancelled) }
}

/// The server has given up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_request_failed(id: *const c_char) {
    // SAFETY: the caller keeps the crate's rule.
    unsafe { with_request(id, Request::failed) }
}
