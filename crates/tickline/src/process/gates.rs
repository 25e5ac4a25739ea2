//! Answers the gates from the settings, which are read now if this is the process's first use of Tickline.

use std::sync::Arc;

use tickline_format::SiteKind;

use super::state::Process;
use crate::control::Level;
use crate::control::config::Config;
use crate::drain::main_loop::Host;
use crate::record::site::{CLOSED, Site};
use crate::sys::reentrancy::muted;

/// Sets a site's gate, and returns it. While the thread is muted it is left as it is, and counts as closed.
#[cold]
pub(crate) fn decide(site: &'static Site) -> u32 {
    let decide = || {
        let (process, number) = (Process::get_while_muted(), site.register());
        loop {
            let config = process.config();
            let settings = &config.settings;
            let asks_by_name = site.fixed_name().is_none() && site.kind != SiteKind::Step && settings.has_span_gates();
            let is_on = match site.kind {
                SiteKind::Step | SiteKind::Transfer => settings.recording,
                _ => asks_by_name || settings.admits(site.fixed_name(), site.domain, site.level),
            };
            let gate = if is_on { number } else { CLOSED };
            site.set_gate(gate, asks_by_name);
            if process.config().version == config.version {
                return gate;
            }
        }
    };
    muted(decide).unwrap_or(CLOSED)
}

/// It answers on Tickline's own threads too.
fn config() -> Option<Arc<Config>> {
    muted(Process::get_while_muted).or_else(Process::existing).map(Process::config)
}

/// For a name that has no gate of its own.
#[cold]
pub(crate) fn admits(name: &str, domain: &str, level: Level) -> bool {
    config().is_some_and(|config| config.settings.admits(Some(name), domain, level))
}

/// The highest level at which anything is recorded, if anything is.
#[cfg(feature = "tracing")]
pub(crate) fn highest_level() -> Option<Level> {
    let config = config().filter(|config| config.settings.recording)?;
    Some(if config.settings.has_span_gates() { Level::Verbose } else { config.settings.highest_level() })
}
