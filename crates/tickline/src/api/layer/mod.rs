//! The spans and events of the `tracing` crate, on the same timeline and under the same gates.

mod fields;
mod sites;

use std::any::TypeId;
use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use arc_swap::ArcSwapOption;
use tickline_format::SiteKind;
use tracing::dispatcher::{self, Dispatch, WeakDispatch};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Event, Metadata, Subscriber};
use tracing_subscriber::Layer as _;
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::gate::is_recording;
use crate::process;
use crate::record::entry::Kind;
use crate::record::local::{CONTEXT_CHANGED, Priority, local};
use crate::sys::clock;
use sites::Gates;

/// These two hold plain numbers that order nothing; a gate's Acquire comes before any load that matters.
static LAYERS: AtomicU64 = AtomicU64::new(0);
/// Spans that are not being recorded, as far as they fit. The drain ignores the others too, but at a cost.
static SKIPPED: [AtomicU64; 1 << 9] = [const { AtomicU64::new(0) }; 1 << 9];

/// Those that a layer is part of.
static SUBSCRIBERS: ArcSwapOption<Vec<WeakDispatch>> = ArcSwapOption::const_empty();

/// A layer that records the spans and events of `tracing`, without changing what other layers see.
///
/// A target serves as a domain. `ERROR` and `WARN` are [`Core`](crate::Level::Core), `INFO` is `Normal`, `DEBUG` is
/// `Detail` and `TRACE` is `Verbose`. A span that is entered once is drawn on its thread, and an instrumented future on a
/// lane with its busy time.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing_subscriber::registry().with(tickline::layer().text_fields(["method"])).init();
/// let _span = tracing::info_span!("request", bytes = 512, method = "POST", prompt = "not recorded").entered();
/// ```
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> Layer<S> {
    // A first use can change the settings, and `tracing` must not be told of that while it is registering a subscriber.
    process::gates::highest_level();
    process::after_each_change(&(settings_changed as fn()));
    let salt = (LAYERS.fetch_add(1, Relaxed) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Layer { filtered: Writer { salt, text_fields: Vec::new() }.with_filter(Gates) }
}

/// `tracing` remembers which call sites nobody wants, and must ask again.
///
/// While there is one subscriber, it asks that of the calling thread. If this thread had none, every call site would be
/// switched off for the other layers too.
fn settings_changed() {
    let known = SUBSCRIBERS.load().iter().flat_map(|all| all.iter()).find_map(WeakDispatch::upgrade);
    let subscriber = known.unwrap_or_else(|| dispatcher::get_default(Dispatch::clone));
    if !subscriber.is::<NoSubscriber>() {
        dispatcher::with_default(&subscriber, tracing::callsite::rebuild_interest_cache);
    }
}

/// What [`layer`] returns.
pub struct Layer<S> {
    filtered: Filtered<Writer, Gates, S>,
}

impl<S> Layer<S> {
    /// Records the text of these fields too; an event's message is the field `message`.
    ///
    /// Otherwise only numbers and booleans are recorded, since `#[instrument]` captures every argument, prompts included.
    pub fn text_fields(mut self, names: impl IntoIterator<Item = impl Into<Cow<'static, str>>>) -> Self {
        self.filtered.inner_mut().text_fields.extend(names.into_iter().map(Into::into));
        self
    }
}

/// The filter decides what is made. For what happens to a span afterwards it would look the span up each time, which
/// costs more than recording does, so those calls go straight to the writer.
impl<S: Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Layer<S> {
    fn on_register_dispatch(&self, subscriber: &Dispatch) {
        SUBSCRIBERS.rcu(|all| {
            let alive = all.iter().flat_map(|all| all.iter()).filter(|earlier| earlier.upgrade().is_some());
            Some(Arc::new(alive.cloned().chain([subscriber.downgrade()]).collect()))
        });
    }

    fn on_layer(&mut self, subscriber: &mut S) {
        self.filtered.on_layer(subscriber);
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.filtered.register_callsite(metadata)
    }

    fn enabled(&self, metadata: &Metadata<'_>, context: Context<'_, S>) -> bool {
        self.filtered.enabled(metadata, context)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.filtered.max_level_hint()
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        self.filtered.on_event(event, context);
    }

    #[inline]
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        // This clears what the filter noted in `enabled`.
        self.filtered.on_new_span(attributes, id, context);
        self.filtered.inner().create(attributes, id);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, _: Context<'_, S>) {
        let writer = self.filtered.inner();
        if let Some(key) = writer.recorded_key(id) {
            let write = |field: &tracing::field::Field, value: tickline_format::fields::Value<'_>| {
                local().field(Kind::TaskField, clock::ticks(), key, field.name(), value);
            };
            values.record(&mut fields::Visitor { text_fields: &writer.text_fields, take: write });
        }
    }

    #[inline]
    fn on_enter(&self, id: &Id, _: Context<'_, S>) {
        if let Some(key) = self.filtered.inner().recorded_key(id) {
            enter(key);
        }
    }

    #[inline]
    fn on_exit(&self, id: &Id, _: Context<'_, S>) {
        if let Some(key) = self.filtered.inner().recorded_key(id) {
            exit(key);
        }
    }

    #[inline]
    fn on_close(&self, id: Id, _: Context<'_, S>) {
        // Not reading the clock saves a third of the cost. The span ends at its last exit.
        if let Some(key) = self.filtered.inner().recorded_key(&id) {
            local().words(Priority::Closing, Kind::Close, 0, 0, [key]);
        }
    }

    /// This is how the subscriber learns that the filter is for this layer alone.
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(std::ptr::from_ref(self).cast());
        }
        // SAFETY: the pointer leads into `self`, to a value of the type asked for, as `Filtered` promises.
        unsafe { self.filtered.downcast_raw(id) }
    }
}

struct Writer {
    /// Two subscribers hand out the same ids.
    salt: u64,
    text_fields: Vec<Cow<'static, str>>,
}

impl Writer {
    /// The highest bit keeps it apart from the ids of Tickline's own spans.
    #[inline]
    fn key(&self, id: &Id) -> (u64, &'static AtomicU64) {
        let key = (id.into_u64() ^ self.salt).wrapping_mul(0xd6e8_feb8_6659_fd93);
        (key.rotate_right(32) | 1 << 63, &SKIPPED[(key >> 55) as usize])
    }

    #[inline]
    fn recorded_key(&self, id: &Id) -> Option<u64> {
        let (key, skipped) = is_recording().then(|| self.key(id))?;
        (skipped.load(Relaxed) != key).then_some(key)
    }

    #[inline]
    fn create(&self, attributes: &Attributes<'_>, id: &Id) {
        if !is_recording() {
            return;
        }
        let (key, skipped) = self.key(id);
        let enabled = sites::find(attributes.metadata()).and_then(|site| site.admit(SiteKind::Span));
        let is_written = enabled.is_some_and(|enabled| {
            let write = |values: &[u8]| {
                local().bytes(Priority::Event, Kind::Create, enabled.number, process::ticks_in_capture(), key, values)
            };
            if attributes.is_empty() {
                write(&[])
            } else {
                fields::encode(&self.text_fields, |visitor| attributes.record(visitor), write)
            }
        });
        if !is_written {
            skipped.store(key, Relaxed);
        } else if skipped.load(Relaxed) == key {
            // Ids come round again.
            skipped.store(0, Relaxed);
        }
    }
}

impl<S: Subscriber> tracing_subscriber::Layer<S> for Writer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if let Some(enabled) = sites::find(event.metadata()).and_then(|site| site.admit(SiteKind::Event)) {
            fields::encode(
                &self.text_fields,
                |visitor| event.record(visitor),
                |values| local().begin_encoded(Kind::Moment, enabled.number, values),
            );
        }
    }
}

#[inline]
fn enter(key: u64) {
    let local = local();
    let is_heard = (local.flags.get() & CONTEXT_CHANGED == 0 || local.tell_context(Priority::Detail))
        && local.words(Priority::Detail, Kind::Enter, 0, clock::ticks(), [key]);
    if !is_heard {
        local.unheard_enters.set(local.unheard_enters.get() + 1);
    }
}

#[inline]
fn exit(key: u64) {
    // An exit whose enter was lost must not use up the room that is kept for closing records.
    let unheard = local().unheard_enters.get();
    local().unheard_enters.set(unheard.saturating_sub(1));
    local().words(
        if unheard == 0 { Priority::Closing } else { Priority::Detail },
        Kind::Exit,
        0,
        clock::ticks(),
        [key],
    );
}
