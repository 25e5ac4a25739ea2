//! Recording for languages whose sites are made at run time, and whose spans are numbers and not guards.

use std::cell::RefCell;
use std::fmt::Display;
use std::sync::Arc;

use foldhash::HashMap;
use tickline_format::SiteKind;
pub use tickline_format::fields::Value;
use tickline_format::fields::{self, MAX_RECORD_BYTES, MAX_TEXT_BYTES};

use crate::entry::kind;
use crate::future::FutureSpan;
use crate::local::{Stake, local};
use crate::process::{self, Process};
use crate::request::record_members;
use crate::site::Site;
pub use crate::site::{ANYTHING, is_recording};
use crate::step::{Scope, StepNumber};
use crate::{EnteredStep, Level, Member, Span, Step, os, settings};

/// What a step's number and `sampled` take, and a little for fields that find no room.
const SPARE_BYTES: usize = 256;

/// Makes a site that lasts as long as the process. Without a `name`, each record brings its own.
pub fn site(
    kind: SiteKind,
    name: Option<&str>,
    domain: &str,
    level: Level,
    (file, line): (&str, u32),
    keys: &[&str],
) -> &'static Site {
    let leak = |text: &str| &*text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned().leak();
    let own_keys: &[&str] = match kind {
        SiteKind::Step => &["step", "sampled"],
        SiteKind::Counter => &["value"],
        _ => &[],
    };
    let keys = own_keys.iter().chain(keys).copied().map(leak).collect::<Vec<_>>().leak();
    Box::leak(Box::new(Site::new(kind, name.map(leak), leak(domain), level, (leak(file), line), keys)))
}

/// A level by any name that the setting takes, or else those names.
pub fn level(name: &str) -> Result<Level, &'static str> {
    settings::level(name)
}

/// The name, if the site has none, and then the fields of one record. Those that it has no room for are left out.
#[derive(Default)]
pub struct Values {
    bytes: Vec<u8>,
    name_bytes: usize,
}

impl Values {
    /// None at all.
    pub const NONE: &Self = &Self { bytes: Vec::new(), name_bytes: 0 };

    /// Starts again, keeping the memory.
    #[inline]
    pub fn reset(&mut self, name: Option<&str>) {
        self.bytes.clear();
        name.inspect(|name| fields::push(&mut self.bytes, Value::Text(name)));
        self.name_bytes = self.bytes.len();
    }

    /// Without a `key`, the value is for the site's next one.
    #[inline]
    pub fn push(&mut self, key: Option<&str>, value: Value<'_>) {
        let start = self.bytes.len();
        match key {
            Some(key) => fields::push_keyed(&mut self.bytes, key, value),
            None => fields::push(&mut self.bytes, value),
        }
        if self.bytes.len() > MAX_RECORD_BYTES - SPARE_BYTES {
            self.bytes.truncate(start);
            if key.is_none() && start < MAX_RECORD_BYTES - SPARE_BYTES / 2 {
                fields::push(&mut self.bytes, Value::Absent);
            }
        }
    }

    /// The number of `site`, if it is to record these here and now.
    #[inline(always)]
    fn admit(&self, site: &'static Site, kind: SiteKind) -> Option<u32> {
        let pass = site.admit(kind)?;
        (self.name_bytes == 0 || pass.admits_name(site.split_name(&self.bytes).0)).then_some(pass.number)
    }
}

/// Returns the span's id, or 0 if it is not being recorded.
#[inline(always)]
pub fn begin(site: &'static Site, values: &Values) -> u64 {
    match values.admit(site, SiteKind::Span) {
        None => 0,
        Some(number) if values.bytes.is_empty() => local().begin(kind::BEGIN, number, 0, &[]).0,
        Some(number) => local().begin_encoded(kind::BEGIN, number, &values.bytes).0,
    }
}

/// Any number will do, on any thread: one that is no open span's id says nothing.
#[inline(always)]
pub fn end(span: u64) {
    if span != 0 {
        local().end(span);
    }
}

/// A guard that ends a span.
#[inline]
pub fn into_guard(span: u64) -> Span {
    Span::with_id(span)
}

/// The id of a span, which goes on.
#[inline]
pub fn into_id(span: Span) -> u64 {
    span.into_id()
}

/// For a generator or a coroutine that is about to run for the first time.
pub fn begin_resumable(site: &'static Site) -> FutureSpan {
    site.admit(SiteKind::Span).map_or_else(|| Span::with_id(0).into(), |pass| pass.polled([]))
}

/// Records an event, or a counter's value.
#[inline]
pub fn moment(site: &'static Site, values: &Values) {
    if let Some(number) = values.admit(site, site.kind) {
        local().begin_encoded(kind::MOMENT, number, &values.bytes);
    }
}

/// Returns the id of the step's span too. The step must be dropped on this thread.
pub fn step(site: &'static Site, number: u64, values: &Values) -> Option<(u64, Step)> {
    let (site, number) = (values.admit(site, SiteKind::Step)?, StepNumber::new(number));
    let (name, rest) = values.bytes.split_at(values.name_bytes);
    let mut all = Vec::with_capacity(values.bytes.len() + 32);
    all.extend(name);
    fields::push(&mut all, Value::Unsigned(number.number()));
    fields::push(&mut all, Value::Bool(number.sampled()));
    all.extend(rest);
    let step = Step::begin(site, number, || Span::with_id(local().begin_encoded(kind::STEP, site, &all).0));
    Some((step.id(), step))
}

/// Adds a field to a span of this thread.
pub fn record(span: u64, key: &str, value: Value<'_>) {
    if span != 0 {
        local().field(kind::FIELD, 0, span, key, value);
    }
}

/// Names the requests of a span of this thread.
#[inline]
pub fn members(span: u64, members: impl IntoIterator<Item = Member>) {
    record_members(kind::MEMBERS, span, members);
}

/// Tells the threads of a process apart.
#[inline]
pub fn thread() -> usize {
    std::ptr::from_ref(local()).addr()
}

/// The thread and its strand.
#[inline]
pub fn place() -> (usize, u64) {
    (thread(), local().strand())
}

/// Ends a step on another thread than its own, which stays inside it until it drops the result.
pub fn end_elsewhere(step: Step) -> EnteredStep {
    step.end_leaving_scope()
}

/// Added to the number of a coroutine that has a stack of its own, as a greenlet has. It is inside neither the spans nor
/// the step that its thread has open.
pub const OWN_STACK: u64 = 1;

/// Says which strand the thread runs from here on: a task of an event loop, by any even number that no other live one has, or 0
/// for none. Strands take turns without notice, so a span that is open when another strand records was waiting, and the
/// drain moves it to a lane. Each strand has a step of its own, or else that of its thread.
#[inline(always)]
pub fn enter_coroutine(strand: u64) {
    thread_local! {
        /// Those of the strands that are waiting in a step, and under 0 the thread's.
        static SCOPES: RefCell<HashMap<u64, Scope>> = RefCell::default();
    }

    #[inline(never)]
    fn switch(strand: u64) {
        let (earlier, scope) = (local().strand(), local().scope());
        local().set_strand(strand);
        let _ = SCOPES.try_with(|scopes| {
            let mut scopes = scopes.borrow_mut();
            let inherited = if earlier & OWN_STACK == 0 { scopes.get(&0).copied() } else { Some(Scope::NONE) };
            if earlier == 0 || inherited != Some(scope) {
                scopes.insert(earlier, scope);
            }
            let own = if strand == 0 { None } else { scopes.remove(&strand) };
            let inherited = scopes.get(&0).copied().filter(|_| strand & OWN_STACK == 0);
            local().set_scope(own.or(inherited).unwrap_or(Scope::NONE));
        });
        if is_recording() {
            local().tell_context(Stake::Detail);
        }
    }

    if local().strand() != strand {
        switch(strand);
    }
}

/// Whether anything has made Tickline read its settings.
#[inline]
pub fn is_in_use() -> bool {
    Process::existing().is_some()
}

/// As `is_recording`, but it does not count as a use, which would begin a capture.
pub fn would_record() -> bool {
    if is_in_use() { is_recording() } else { settings::Config::from_environment(&mut Vec::new()).settings.recording }
}

/// Gives the process its default label. It must come before the first use.
pub fn name_program(name: &str) {
    settings::PROGRAM.store(Some(Arc::new(name.to_owned())));
}

/// Does what `exit` would, for a process that is about to leave without it.
pub fn finish() {
    process::finish();
}

/// One line on standard error.
pub fn log(message: impl Display) {
    os::log(message);
}
