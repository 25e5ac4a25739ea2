//! Decides whether a site records here and now.

use tickline_format::SiteKind;

use crate::COMPILED_IN;
use crate::control::Level;
use crate::process::gates;
use crate::record::local::{CONTEXT_CHANGED, LEFT_OUT, Priority, local};
use crate::record::site::{CLOSED, Site, UNKNOWN};

/// Open whenever anything is recorded, as a step's gate is. It is never written itself.
pub static ANYTHING: Site = Site::new(SiteKind::Step, None, "", Level::Core, ("", 0), &[]);

/// Whether a capture is running.
#[inline]
pub fn is_recording() -> bool {
    ANYTHING.is_open()
}

/// A site that has passed its gate, and may record once.
#[derive(Clone, Copy)]
pub struct Enabled {
    site: &'static Site,
    pub(super) number: u32,
}

impl Site {
    /// `kind` is the site's own, given again so that it is a constant. Always inlined: a site that is off must cost one load.
    #[inline(always)]
    pub fn admit(&'static self, kind: SiteKind) -> Option<Enabled> {
        if !COMPILED_IN {
            return None;
        }
        let mut number = self.gate();
        if number == CLOSED {
            return None;
        }
        let heeded = match kind {
            SiteKind::Span | SiteKind::Event => LEFT_OUT | CONTEXT_CHANGED,
            SiteKind::Step | SiteKind::Transfer => CONTEXT_CHANGED,
            SiteKind::Counter | SiteKind::Stream => 0,
        };
        let flags = local().flags.get() & heeded;
        if flags != 0 || number == UNKNOWN {
            if flags & LEFT_OUT != 0 {
                return None;
            }
            number = self.admit_slowly(number, flags)?;
        }
        Some(Enabled { site: self, number })
    }

    /// Whether the settings have this site on, whatever the step.
    #[inline]
    pub fn is_open(&'static self) -> bool {
        // A counter heeds nothing else.
        self.admit(SiteKind::Counter).is_some()
    }

    #[inline(never)]
    fn admit_slowly(&'static self, gate: u32, flags: u8) -> Option<u32> {
        let gate = if gate == UNKNOWN { gates::decide(self) } else { gate };
        (gate != CLOSED && (flags == 0 || local().tell_context(Priority::Event))).then_some(gate)
    }
}

impl Enabled {
    /// For a site whose name comes at run time.
    #[inline]
    pub fn admits_name(self, name: &str) -> bool {
        !self.site.asks_by_name() || gates::admits(name, self.site.domain, self.site.level)
    }
}
