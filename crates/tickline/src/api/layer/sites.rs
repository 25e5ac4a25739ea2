//! A site of Tickline's for each call site of `tracing`, and the filter that their gates make.

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use tickline_format::SiteKind;
use tracing::Metadata;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing_subscriber::layer::{Context, Filter};

use super::fields::MAX_FIELDS;
use crate::COMPILED_IN;
use crate::control::Level;
use crate::process::gates;
use crate::record::site::Site;

const SLOT_BITS: u32 = 16;
const MAX_PROBES: usize = 256;

/// A hash table that only grows, and has no lock.
static ENTRIES: [AtomicPtr<Entry>; 1 << SLOT_BITS] = [const { AtomicPtr::new(ptr::null_mut()) }; 1 << SLOT_BITS];

struct Entry {
    /// The address of the call site's metadata.
    address: usize,
    site: Site,
}

#[inline]
fn slots(metadata: &Metadata<'_>) -> (usize, impl Iterator<Item = &'static AtomicPtr<Entry>> + use<>) {
    let address = ptr::from_ref(metadata).addr();
    let first = ((address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SLOT_BITS)) as usize;
    (address, (first..first + MAX_PROBES).map(|index| &ENTRIES[index % ENTRIES.len()]))
}

#[inline]
fn known(metadata: &Metadata<'_>) -> Option<&'static Site> {
    let (address, slots) = slots(metadata);
    // SAFETY: entries are leaked. Acquire pairs with the exchange in `add`.
    let mut entries = slots.map_while(|slot| unsafe { slot.load(Acquire).as_ref() });
    entries.find(|entry| entry.address == address).map(|entry| &entry.site)
}

/// `None` only if the table is full.
#[inline]
pub(super) fn find(metadata: &'static Metadata<'static>) -> Option<&'static Site> {
    known(metadata).or_else(|| add(metadata))
}

/// Threads that race here leave a second entry, which is never found.
#[cold]
fn add(metadata: &'static Metadata<'static>) -> Option<&'static Site> {
    let (address, slots) = slots(metadata);
    let mut free = slots.filter(|slot| slot.load(Acquire).is_null()).peekable();
    free.peek()?;
    let kind = if metadata.is_span() { SiteKind::Span } else { SiteKind::Event };
    let keys = metadata.fields().iter().take(MAX_FIELDS).map(|field| field.name()).collect::<Vec<_>>().leak();
    let location = (metadata.file().unwrap_or(""), metadata.line().unwrap_or(0));
    let site = Site::new(kind, Some(metadata.name()), metadata.target(), level(metadata), location, keys);
    let entry = Box::into_raw(Box::new(Entry { address, site }));
    // Release pairs with the Acquire in `known`: it sees the whole entry.
    free.find(|slot| slot.compare_exchange(ptr::null_mut(), entry, AcqRel, Acquire).is_ok());
    known(metadata)
}

fn level(metadata: &Metadata<'_>) -> Level {
    match *metadata.level() {
        tracing::Level::ERROR | tracing::Level::WARN => Level::Core,
        tracing::Level::INFO => Level::Normal,
        tracing::Level::DEBUG => Level::Detail,
        tracing::Level::TRACE => Level::Verbose,
    }
}

/// Asks the settings and not the gates, since Tickline's own threads renew the cached answers too, and pass no gate.
fn is_wanted(metadata: &Metadata<'_>) -> bool {
    COMPILED_IN && gates::admits(metadata.name(), metadata.target(), level(metadata))
}

pub(super) struct Gates;

impl<S> Filter<S> for Gates {
    fn enabled(&self, metadata: &Metadata<'_>, _: &Context<'_, S>) -> bool {
        known(metadata).map_or_else(|| is_wanted(metadata), Site::is_open)
    }

    fn callsite_enabled(&self, metadata: &'static Metadata<'static>) -> Interest {
        find(metadata);
        if is_wanted(metadata) { Interest::always() } else { Interest::never() }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(match COMPILED_IN.then(gates::highest_level).flatten() {
            None => LevelFilter::OFF,
            Some(Level::Core) => LevelFilter::WARN,
            Some(Level::Normal) => LevelFilter::INFO,
            Some(Level::Detail) => LevelFilter::DEBUG,
            Some(Level::Verbose) => LevelFilter::TRACE,
        })
    }
}
