//! Call sites and their gates.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use tickline_format::fields::{MAX_TEXT_BYTES, Value, Values};
use tickline_format::{MAX_SITES, SiteKind};

use crate::control::Level;
use crate::sys::log::log;

/// An open gate holds its site's number, which is never one of these.
pub(crate) const CLOSED: u32 = 0;
/// The settings have to be asked.
pub(crate) const UNKNOWN: u32 = u32::MAX;

/// Every site that has been reached, by number. Pages that are never touched take no memory.
static SITES: [AtomicPtr<Site>; MAX_SITES] = [const { AtomicPtr::new(ptr::null_mut()) }; MAX_SITES];
static LAST_NUMBER: AtomicU32 = AtomicU32::new(0);

/// For the tracks that Tickline adds by itself. It has no gate.
pub(crate) static OWN_COUNTERS: Site = Site::new(SiteKind::Counter, None, "tickline", Level::Core, ("", 0), &["value"]);

/// One for each use of a macro.
#[repr(C)]
pub struct Site {
    /// It comes first, for the header of the C library to read.
    gate: AtomicU32,
    /// Its name comes at run time, and the settings hold gates for single names.
    asks_by_name: AtomicBool,
    number: AtomicU32,
    /// What it records.
    pub kind: SiteKind,
    pub(crate) level: Level,
    name: Option<&'static str>,
    pub(crate) domain: &'static str,
    pub(crate) location: (&'static str, u32),
    keys: &'static [&'static str],
}

impl Site {
    /// `name` is `None` if it comes at run time, as the first value.
    pub const fn new(
        kind: SiteKind,
        name: Option<&'static str>,
        domain: &'static str,
        level: Level,
        location: (&'static str, u32),
        keys: &'static [&'static str],
    ) -> Self {
        let (gate, asks_by_name, number) = (AtomicU32::new(UNKNOWN), AtomicBool::new(false), AtomicU32::new(0));
        Self { gate, asks_by_name, number, kind, level, name, domain, location, keys }
    }

    #[inline]
    pub(crate) fn gate(&self) -> u32 {
        // Acquire pairs with the store in `set_gate`: the site is in `SITES`, and the clock and the pool are set up.
        self.gate.load(Acquire)
    }

    #[inline]
    pub(crate) fn asks_by_name(&self) -> bool {
        // Relaxed: the gate's Acquire has ordered it.
        self.asks_by_name.load(Relaxed)
    }

    /// The caller must then check that the settings have not changed meanwhile.
    pub(crate) fn set_gate(&self, gate: u32, asks_by_name: bool) {
        self.asks_by_name.store(asks_by_name, Relaxed);
        // SeqCst here, in `register` and in `reset_gates`: either a change comes later and resets this gate, or the
        // caller's check sees it.
        self.gate.store(gate, SeqCst);
    }

    /// Returns the site's number, or `CLOSED` past the limit. Threads that race here leave a harmless second entry.
    pub(crate) fn register(&'static self) -> u32 {
        // Acquire pairs with the exchange below: the site is in `SITES`.
        if let number @ 1.. = self.number.load(Acquire) {
            return number;
        }
        let number = LAST_NUMBER.fetch_add(1, SeqCst) + 1;
        let Some(entry) = SITES.get(number as usize) else {
            if number as usize == MAX_SITES {
                log(format_args!("the program has reached {MAX_SITES} call sites; further ones are not recorded"));
            }
            return CLOSED;
        };
        entry.store(ptr::from_ref(self).cast_mut(), SeqCst);
        self.number.compare_exchange(0, number, SeqCst, SeqCst).map_or_else(|first| first, |_| number)
    }

    /// No site has this number or a higher one.
    pub(crate) fn count() -> usize {
        MAX_SITES.min(LAST_NUMBER.load(SeqCst) as usize + 1)
    }

    pub(crate) fn numbered(number: u32) -> Option<&'static Self> {
        // SAFETY: `register` stores only pointers to sites that are static. SeqCst pairs with that store.
        unsafe { SITES.get(number as usize)?.load(SeqCst).as_ref() }
    }

    /// `None` if each record brings its name.
    pub fn fixed_name(&self) -> Option<&'static str> {
        self.name
    }

    /// The name of one of its records, and the other values.
    pub(crate) fn split_name<'a>(&self, fields: &'a [u8]) -> (&'a str, Values<'a>) {
        Values::after_name(self.name, fields)
    }

    /// The fields of one of its records, in order.
    pub(crate) fn keyed<'a>(&self, fields: &'a [u8]) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.split_name(fields).1.keyed(self.keys.iter().map(|&key| key as &'a str))
    }

    pub(crate) fn describe(&self) -> tickline_format::Site {
        let cut = |text: &str, most| text[..text.floor_char_boundary(most)].to_owned();
        let text = |text| cut(text, MAX_TEXT_BYTES);
        tickline_format::Site {
            kind: self.kind,
            name: self.name.map(text),
            domain: text(self.domain),
            file: text(self.location.0),
            line: self.location.1,
            keys: self.keys.iter().map(|key| cut(key, 256)).collect(),
        }
    }
}

/// Makes each site look at the settings again when it is next reached. It only stores to atomics, so it may run in the
/// child of a `fork`.
pub(crate) fn reset_gates() {
    for site in (1..Site::count() as u32).filter_map(Site::numbered) {
        site.gate.store(UNKNOWN, SeqCst);
    }
}
