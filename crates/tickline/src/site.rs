//! Call sites and their gates.

use std::num::NonZero;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use tickline_format::fields::{MAX_TEXT_BYTES, Value, Values};
use tickline_format::{MAX_SITES, SiteKind};

use crate::entry::kind;
use crate::future::FutureSpan;
use crate::local::{self, CONTEXT_CHANGED, Stake, THINNED, local};
use crate::process::Process;
use crate::settings::Settings;
use crate::step::StepNumber;
use crate::{COMPILED_IN, Level, Span, Step, os};

/// An open gate holds its site's number, which is never one of these.
const CLOSED: u32 = 0;
const UNDECIDED: u32 = u32::MAX;

/// Every site that has been reached, by number. Pages that are never touched take no memory.
static SITES: [AtomicPtr<Site>; MAX_SITES] = [const { AtomicPtr::new(ptr::null_mut()) }; MAX_SITES];
static LAST_NUMBER: AtomicU32 = AtomicU32::new(0);

/// Open whenever anything is recorded, as a step's gate is. It is never written itself.
pub static ANYTHING: Site = Site::new(SiteKind::Step, None, "", Level::Core, ("", 0), &[]);

/// For the tracks that Tickline adds by itself. It has no gate.
pub(crate) static OWN_COUNTERS: Site = Site::new(SiteKind::Counter, None, "tickline", Level::Core, ("", 0), &["value"]);

/// Whether a capture is running.
#[inline(always)]
pub fn is_recording() -> bool {
    ANYTHING.is_open()
}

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
    level: Level,
    name: Option<&'static str>,
    domain: &'static str,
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
        let (gate, asks_by_name, number) = (AtomicU32::new(UNDECIDED), AtomicBool::new(false), AtomicU32::new(0));
        Self { gate, asks_by_name, number, kind, level, name, domain, location, keys }
    }

    /// Decides whether to record here and now. `kind` is the site's own, given again so that it is a constant.
    #[inline(always)]
    pub fn admit(&'static self, kind: SiteKind) -> Option<Pass> {
        if !COMPILED_IN {
            return None;
        }
        // Acquire pairs with the store in `decide`: the site is in `SITES`, and the clock and the pool are set up.
        let mut number = self.gate.load(Acquire);
        if number == CLOSED {
            return None;
        }
        let heeded = match kind {
            SiteKind::Span | SiteKind::Event => THINNED | CONTEXT_CHANGED,
            SiteKind::Step | SiteKind::Transfer => CONTEXT_CHANGED,
            SiteKind::Counter | SiteKind::Stream => 0,
        };
        let attention = local().attention.get() & heeded;
        if attention != 0 || number == UNDECIDED {
            if attention & THINNED != 0 {
                return None;
            }
            number = self.admit_slowly(number, attention)?;
        }
        Some(Pass { site: self, number })
    }

    /// Whether the settings have this site on, whatever the step.
    #[inline(always)]
    pub fn is_open(&'static self) -> bool {
        // A counter heeds nothing else.
        self.admit(SiteKind::Counter).is_some()
    }

    #[inline(never)]
    fn admit_slowly(&'static self, gate: u32, attention: u8) -> Option<u32> {
        let gate = if gate == UNDECIDED { local::muted(|| self.decide())? } else { gate };
        (gate != CLOSED && (attention == 0 || local().tell_context(Stake::Event))).then_some(gate)
    }

    /// Sets the gate from the settings, which are read now if this is the process's first use of Tickline.
    #[cold]
    fn decide(&'static self) -> u32 {
        let process = Process::get_while_muted();
        let number = self.register();
        loop {
            let config = process.config();
            let settings = &config.settings;
            let asks_by_name = self.name.is_none() && self.kind != SiteKind::Step && settings.has_span_gates();
            let gate = if asks_by_name || self.is_on(settings, self.name) { number } else { CLOSED };
            self.asks_by_name.store(asks_by_name, Relaxed);
            // SeqCst here, in `register`, in `undecide_all` and on the settings: either a change comes later and
            // undecides this gate, or the check below sees it.
            self.gate.store(gate, SeqCst);
            if process.config().version == config.version {
                return gate;
            }
        }
    }

    fn is_on(&self, settings: &Settings, name: Option<&str>) -> bool {
        match self.kind {
            SiteKind::Step | SiteKind::Transfer => settings.recording,
            _ => settings.admits(name, self.domain, self.level),
        }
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
                os::log(format_args!("the program has reached {MAX_SITES} call sites; further ones are not recorded"));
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
pub(crate) fn undecide_all() {
    for site in (1..Site::count() as u32).filter_map(Site::numbered) {
        site.gate.store(UNDECIDED, SeqCst);
    }
}

/// Leave to record once.
#[derive(Clone, Copy)]
pub struct Pass {
    site: &'static Site,
    pub(crate) number: u32,
}

impl Pass {
    #[inline]
    pub fn admits_name(self, name: &str) -> bool {
        #[cold]
        fn ask(site: &Site, name: &str) -> bool {
            local::muted(|| site.is_on(&Process::get_while_muted().config().settings, Some(name))) == Some(true)
        }
        // Relaxed: the gate's Acquire has ordered it.
        !self.site.asks_by_name.load(Relaxed) || ask(self.site, name)
    }

    #[inline(always)]
    pub fn span<const N: usize>(self, values: [Value<'_>; N]) -> Span {
        Span::with_id(self.begin(kind::BEGIN, values))
    }

    #[inline(always)]
    pub fn then<const N: usize>(self, previous: Span, values: [Value<'_>; N]) -> Span {
        match NonZero::new(previous.into_id()) {
            None => self.span(values),
            Some(previous) if N == 0 => Span::with_id(local::end_and_begin_bare(previous, self.number)),
            Some(previous) => Span::with_id(local().begin(kind::BEGIN, self.number, previous.get(), &values).0),
        }
    }

    #[inline(always)]
    pub fn step<const N: usize>(self, number: StepNumber, values: [Value<'_>; N]) -> Step {
        Step::begin(
            self.number,
            number,
            #[inline(always)]
            || Span::with_id(self.begin(kind::STEP, values)),
        )
    }

    /// For a future that is polled at once, before anything else happens on this thread.
    #[inline(always)]
    pub fn polled<const N: usize>(self, values: [Value<'_>; N]) -> FutureSpan {
        let (id, ticks) = local().begin(kind::BEGIN_POLLED, self.number, 0, &values);
        FutureSpan::begun_at(id, ticks)
    }

    #[inline(always)]
    pub fn moment<const N: usize>(self, values: [Value<'_>; N]) {
        self.begin(kind::MOMENT, values);
    }

    #[inline(always)]
    fn begin<const N: usize>(self, kind: u8, values: [Value<'_>; N]) -> u64 {
        if N == 0 { local::begin_bare(kind, self.number) } else { local().begin(kind, self.number, 0, &values).0 }
    }
}
