//! Sites, spans, steps, events and counters.

use std::ffi::{c_char, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use tickline::__private::bindings::{self, Value, Values};
use tickline::__private::bindings::{Site, SiteKind};
use tickline::Level;

use crate::{guarded, guards, items, text};

/// The levels of a site.
pub const TICKLINE_CORE: u32 = 0;
/// The default.
pub const TICKLINE_NORMAL: u32 = 1;
/// Operators and other inner parts.
pub const TICKLINE_DETAIL: u32 = 2;
/// Everything.
pub const TICKLINE_VERBOSE: u32 = 3;

/// The types of a field.
pub const TICKLINE_INT: u32 = 0;
/// In `real`.
pub const TICKLINE_REAL: u32 = 1;
/// In `integer`.
pub const TICKLINE_BOOL: u32 = 2;
/// In `text`.
pub const TICKLINE_TEXT: u32 = 3;

/// A place in the code that records. Make it static, with `TICKLINE_SITE`, and pass it to one kind of function only.
#[repr(C)]
pub struct tickline_site {
    /// Null until the first use. Then it points at a `uint32_t`, which is 0 while the site is off.
    pub gate: *mut c_void,
    /// Null if each call brings one.
    pub name: *const c_char,
    /// Null or empty for none.
    pub domain: *const c_char,
    /// The source file.
    pub file: *const c_char,
    /// The line in `file`.
    pub line: u32,
    /// `TICKLINE_CORE` to `TICKLINE_VERBOSE`.
    pub level: u32,
}

/// A key with a value. `tickline_int` and its like make one.
#[repr(C)]
pub struct tickline_field {
    /// Without one, the field is left out.
    pub key: *const c_char,
    /// `TICKLINE_INT` to `TICKLINE_TEXT`.
    pub kind: u32,
    /// For an integer or a truth.
    pub integer: i64,
    /// For a real number.
    pub real: f64,
    /// For text.
    pub text: *const c_char,
}

/// A span or a step that is being recorded, or 0.
pub type tickline_id = u64;

#[inline(always)]
pub(crate) unsafe fn resolve(site: *mut tickline_site, kind: SiteKind) -> Option<&'static Site> {
    /// Threads that race here leave a harmless second site.
    #[cold]
    unsafe fn make(site: *const tickline_site, gate: &AtomicPtr<c_void>, kind: SiteKind) -> &'static Site {
        // SAFETY: the caller keeps the crate's rule. The gate, which others may be setting, is not read.
        let ([name, domain, file], line, level) =
            unsafe { ([(*site).name, (*site).domain, (*site).file].map(|it| text(it)), (*site).line, (*site).level) };
        let level = *[Level::Core, Level::Normal, Level::Detail].get(level as usize).unwrap_or(&Level::Verbose);
        let location = (file.as_deref().unwrap_or_default(), line);
        let made = bindings::site(kind, name.as_deref(), &domain.unwrap_or_default(), level, location, &[]);
        // Release pairs with the Acquire below and in the header: the site is complete.
        gate.store(std::ptr::from_ref(made).cast_mut().cast(), Release);
        made
    }
    // SAFETY: the caller keeps the crate's rule, and only `make` sets the gate, to a site that is never freed.
    unsafe {
        let gate = AtomicPtr::from_ptr(&raw mut (*std::ptr::NonNull::new(site)?.as_ptr()).gate);
        Some(gate.load(Acquire).cast::<Site>().as_ref().unwrap_or_else(|| make(site, gate, kind)))
            .filter(|it| it.kind == kind)
    }
}

/// Hands `record` the site and its values, if it is on.
unsafe fn with_values<T: Default>(
    (site, kind): (*mut tickline_site, SiteKind),
    name: *const c_char,
    fields: &[tickline_field],
    record: impl FnOnce(&'static Site, &mut Values) -> T,
) -> T {
    thread_local!(static SPARE: std::cell::Cell<Values> = Default::default());
    // SAFETY: the caller keeps the crate's rule.
    guarded(|| unsafe {
        let Some(site) = resolve(site, kind).filter(|site| site.is_open()) else { return T::default() };
        let mut values = SPARE.try_with(std::cell::Cell::take).unwrap_or_default();
        values.reset(site.fixed_name().is_none().then(|| text(name).unwrap_or_default()).as_deref());
        fields.iter().for_each(|field| with_field(field, |key, value| values.push(Some(key), value)));
        let result = record(site, &mut values);
        let _ = SPARE.try_with(|spare| spare.set(values));
        result
    })
}

pub(crate) unsafe fn with_field(field: &tickline_field, take: impl FnOnce(&str, Value<'_>)) {
    // SAFETY: the caller keeps the crate's rule. The pointer to text is followed only for text.
    let (key, text) = unsafe { (text(field.key), (field.kind == TICKLINE_TEXT).then(|| text(field.text)).flatten()) };
    let value = match field.kind {
        TICKLINE_INT => Value::Signed(field.integer),
        TICKLINE_REAL => Value::F64(field.real),
        TICKLINE_BOOL => Value::Bool(field.integer != 0),
        _ => text.as_deref().map_or(Value::Absent, Value::Text),
    };
    if let Some(key) = key {
        take(&key, value);
    }
}

/// Begins a span whose site has a name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_span_begin(site: *mut tickline_site) -> tickline_id {
    // SAFETY: the caller keeps the crate's rule.
    guarded(|| unsafe { resolve(site, SiteKind::Span) }.map_or(0, |site| bindings::begin(site, Values::NONE)))
}

/// Begins a span with fields. `name` is for a site that has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_span_begin_with(
    site: *mut tickline_site,
    name: *const c_char,
    fields: *const tickline_field,
    count: usize,
) -> tickline_id {
    // SAFETY: the caller keeps the crate's rule.
    unsafe {
        with_values((site, SiteKind::Span), name, items(fields, count), |site, values| bindings::begin(site, values))
    }
}

/// Ends a span, in any order and on any thread. Anything but an open span's id is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_span_end(span: tickline_id) {
    guarded(|| bindings::end(span));
}

/// Adds a field to a span or a step of this thread, or replaces the one with its key.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_record(span: tickline_id, field: tickline_field) {
    if span != 0 {
        // SAFETY: the caller keeps the crate's rule.
        guarded(|| unsafe { with_field(&field, |key, value| bindings::record(span, key, value)) });
    }
}

/// Begins one turn of a server's loop. Its number decides whether sampling keeps the spans inside it. `name` is for a site
/// that has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_step_begin(
    site: *mut tickline_site,
    name: *const c_char,
    number: u64,
) -> tickline_id {
    let begin = |site, values: &mut Values| {
        let (id, step) = bindings::step(site, number, values).filter(|&(id, _)| id != 0)?;
        Some(guards::keep(id, step))
    };
    // SAFETY: the caller keeps the crate's rule.
    unsafe { with_values((site, SiteKind::Step), name, &[], begin) }.unwrap_or(0)
}

/// Ends a step, on the thread that began it. Anything but an open step's id is ignored.
#[unsafe(no_mangle)]
pub extern "C" fn tickline_step_end(step: tickline_id) {
    guarded(|| guards::release(step));
}

/// Marks a moment. `name` is for a site that has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_event(
    site: *mut tickline_site,
    name: *const c_char,
    fields: *const tickline_field,
    count: usize,
) {
    // SAFETY: the caller keeps the crate's rule.
    unsafe {
        with_values((site, SiteKind::Event), name, items(fields, count), |site, values| bindings::moment(site, values))
    }
}

/// Sets a number that is drawn as a curve. `name` is for a site that has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tickline_counter(site: *mut tickline_site, name: *const c_char, value: f64) {
    let record = |site, values: &mut Values| {
        values.push(None, Value::F64(value));
        bindings::moment(site, values);
    };
    // SAFETY: the caller keeps the crate's rule.
    unsafe { with_values((site, SiteKind::Counter), name, &[], record) }
}
