//! Recording for languages whose sites are made at run time, and whose spans are numbers and not guards.

pub use tickline_format::Phase;
use tickline_format::SiteKind;
pub use tickline_format::fields::Value;
use tickline_format::fields::{self, MAX_RECORD_BYTES, MAX_TEXT_BYTES};

pub use super::event_loop::timer_was_late;
use super::future::FutureSpan;
pub use super::request::{Chunks, RequestRef};
use super::request::{Member, Request, record_members};
use super::span::Span;
use super::step::{EnteredStep, Step, StepNumber};
use crate::control::{Level, table};
use crate::record::entry::Kind;
use crate::record::local::local;
use crate::record::site::Site;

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
    table::level(name)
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
        if let Some(name) = name {
            fields::push(&mut self.bytes, Value::Text(name));
        }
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
        let enabled = site.admit(kind)?;
        (self.name_bytes == 0 || enabled.admits_name(site.split_name(&self.bytes).0)).then_some(enabled.number)
    }
}

/// Returns the span's id, or 0 if it is not being recorded.
#[inline(always)]
pub fn begin(site: &'static Site, values: &Values) -> u64 {
    match values.admit(site, SiteKind::Span) {
        None => 0,
        Some(number) if values.bytes.is_empty() => local().begin(Kind::Begin, number, 0, &[]).0,
        Some(number) => local().begin_encoded(Kind::Begin, number, &values.bytes).0,
    }
}

/// Any number will do, on any thread: one that is no open span's id says nothing.
#[inline]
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
    let Some(enabled) = site.admit(SiteKind::Span) else { return FutureSpan::NONE };
    let (id, ticks) = local().begin(Kind::BeginPolled, enabled.number, 0, &[]);
    FutureSpan::begun_at(id, ticks)
}

/// Records an event, or a counter's value.
#[inline]
pub fn moment(site: &'static Site, values: &Values) {
    if let Some(number) = values.admit(site, site.kind) {
        local().begin_encoded(Kind::Moment, number, &values.bytes);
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
    let step = Step::begin(site, number, || Span::with_id(local().begin_encoded(Kind::Step, site, &all).0));
    Some((step.id(), step))
}

/// Adds a field to a span of this thread.
pub fn record(span: u64, key: &str, value: Value<'_>) {
    if span != 0 {
        local().field(Kind::Field, 0, span, key, value);
    }
}

/// Adds a field to a request.
pub fn record_on_request(request: &Request, key: &str, value: Value<'_>) {
    request.record_value(key, value);
}

/// Names the requests of a span of this thread.
#[inline]
pub fn members(span: u64, members: impl IntoIterator<Item = Member>) {
    record_members(Kind::Members, span, members);
}

/// Tells the threads of a process apart.
#[inline]
pub fn thread() -> usize {
    std::ptr::from_ref(local()).addr()
}

/// The thread and its coroutine.
#[inline]
pub fn place() -> (usize, u64) {
    (thread(), local().coroutine())
}

/// Ends a step on another thread than its own, which stays inside it until it drops the result.
pub fn end_elsewhere(step: Step) -> EnteredStep {
    step.end_leaving_scope()
}
