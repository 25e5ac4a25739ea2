//! What every slice of a process is made from: its sites and its tracks.

use std::cell::Cell;

use tickline_format::fields::{self, Value};
use tickline_format::{MAX_SITES, Site, SiteKind};

use crate::tracks::{Drawn, Family, Tracks};
use crate::{Interval, Process, Sink, Slice};

/// Slices that the program did not record. Their sites come before those of the recording.
#[derive(Clone, Copy)]
pub(super) enum Derived {
    Loss,
    Incident,
    Pause,
    Request,
    State,
    FirstToken,
    Device,
}

/// By `Derived`: the name unless it is the first value, the domain, and the keys.
const DERIVED: &[(Option<&str>, &str, &[&str])] = &[
    (Some("lost"), "tickline", &["events", "details", "cause"]),
    (Some("incident"), "tickline", &["cause"]),
    (Some("switched off"), "tickline", &[]),
    (None, "request", &["prompt_tokens", "output_tokens", "ttft_ms", "ending", "partly_seen"]),
    (None, "request.state", &[]),
    (Some("first token"), "request.token", &[]),
    (None, "device", &["launch_delay_us", "error_us", "flag"]),
];

pub(super) struct Canvas {
    pub(super) process: Process,
    pub(super) tracks: Tracks,
    sites: Vec<Option<Site>>,
    slices: Cell<u64>,
}

impl Canvas {
    pub(super) fn new(process: Process, copy: u32) -> Self {
        let site = |&(name, domain, keys): &(Option<&str>, &str, &[&str])| {
            let (name, keys) = (name.map(String::from), keys.iter().copied().map(String::from).collect());
            Some(Site { kind: SiteKind::Span, name, domain: domain.to_owned(), file: String::new(), line: 0, keys })
        };
        Self { process, tracks: Tracks::new(copy), sites: DERIVED.iter().map(site).collect(), slices: Cell::new(0) }
    }

    #[inline(always)]
    pub(super) fn site_index(number: u32) -> usize {
        number as usize + DERIVED.len()
    }

    pub(super) fn describe(&mut self, number: u32, site: Site) -> Option<()> {
        let index = ((number as usize) < MAX_SITES).then(|| Self::site_index(number))?;
        self.sites.resize_with(self.sites.len().max(index + 1), || None);
        self.sites[index].get_or_insert(site);
        Some(())
    }

    #[inline(always)]
    pub(super) fn site(&self, index: usize) -> Option<&Site> {
        self.sites.get(index)?.as_ref()
    }

    pub(super) fn is_step(&self, index: usize) -> bool {
        self.site(index).is_some_and(|site| site.kind == SiteKind::Step)
    }

    /// A slice with nothing special about it.
    #[inline(always)]
    pub(super) fn slice<'a>(
        &'a self,
        site_index: usize,
        fields: &'a [u8],
        time: Interval,
        drawn: Drawn,
    ) -> Option<Slice<'a>> {
        self.slices.set(self.slices.get() + 1);
        Some(Slice {
            site_index,
            site_number: site_index.checked_sub(DERIVED.len()).map(|number| number as u32),
            serial: self.slices.get(),
            time,
            drawn: drawn.time,
            depth: drawn.depth,
            self_ns: time.duration(),
            ..Slice::foreign(&self.process, self.tracks.get(drawn.track)?, self.site(site_index)?, fields)
        })
    }

    /// Draws something that Tickline has to say about a stretch of time.
    pub(super) fn note<S: Sink>(&mut self, site: Derived, values: &[Value<'_>], time: Interval, sink: &mut S) {
        if S::DRAWS {
            let drawn = self.tracks.whole(Family::Notes, "tickline", time);
            self.slice(site as usize, &encode(values), time, drawn).inspect(|slice| sink.slice(slice));
        }
    }
}

pub(super) fn encode(values: &[Value<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    values.iter().for_each(|&value| fields::push(&mut bytes, value));
    bytes
}
