//! What every slice of a process is made from: its sites and its tracks.

use std::cell::Cell;

use tickline_format::fields::{self, Value};
use tickline_format::{MAX_SITES, Site, SiteKind};

use super::omissions::Omissions;
use crate::limits::block_bytes;
use crate::slice::{STACK_DOMAIN, STATE_DOMAIN};
use crate::tracks::{Drawn, Family, Tracks};
use crate::{Interval, Process, Sink, Slice, table};

/// Slices that the program did not record. Their sites come before those of the recording.
#[derive(Clone, Copy)]
pub(super) enum Derived {
    Loss,
    Incident,
    Pause,
    Omission,
    Request,
    State,
    FirstToken,
    Device,
    Stack,
    BlockedLoop,
}

/// By `Derived`: the name unless it is the first value, the domain, and the keys.
const DERIVED: &[(Option<&str>, &str, &[&str])] = &[
    (Some("lost"), "tickline", &["events", "details", "cause"]),
    (Some("incident"), "tickline", &["cause"]),
    (Some("switched off"), "tickline", &[]),
    (Some("left out"), "tickline", &["count", "cause"]),
    (None, "request", &["prompt_tokens", "output_tokens", "ttft_ms", "ending", "partly_seen", "duplicate_id"]),
    (None, STATE_DOMAIN, &[]),
    (Some("first token"), "request.token", &[]),
    (None, "device", &["launch_delay_us", "error_us", "flag"]),
    (None, STACK_DOMAIN, &["source", "samples", "holds_gil"]),
    (Some("event loop blocked"), "tickline", &["tid"]),
];

pub(super) struct SliceBuilder {
    pub(super) process: Process,
    pub(super) tracks: Tracks,
    pub(super) omissions: Omissions,
    sites: Vec<Option<Box<Site>>>,
    /// What the recording's sites take, here and in a sink.
    site_bytes: usize,
    slices: Cell<u64>,
}

impl SliceBuilder {
    pub(super) fn new(process: Process, tracks: Tracks) -> Self {
        let site = |&(name, domain, keys): &(Option<&str>, &str, &[&str])| {
            let (name, keys) = (name.map(String::from), keys.iter().copied().map(String::from).collect());
            Some(Box::new(Site {
                kind: SiteKind::Span,
                name,
                domain: domain.to_owned(),
                file: String::new(),
                line: 0,
                keys,
            }))
        };
        let sites = DERIVED.iter().map(site).collect();
        Self { process, tracks, omissions: Omissions::default(), sites, site_bytes: 0, slices: Cell::new(0) }
    }

    pub(super) fn bytes(&self) -> usize {
        self.site_bytes + self.tracks.bytes()
    }

    #[inline]
    pub(super) fn site_index(number: u32) -> usize {
        number as usize + DERIVED.len()
    }

    /// What `describe` adds to `bytes`. A sink is taken to keep as much of a site as this does.
    pub(super) fn bytes_to_describe(&self, number: u32, site: &Site) -> usize {
        let index = Self::site_index(number);
        if self.site(index).is_some() {
            return 0;
        }
        let texts = site.name.iter().chain([&site.domain, &site.file]).chain(&site.keys);
        let text_bytes: usize = texts.map(|text| size_of::<String>() + block_bytes(text.len())).sum();
        let new_slots = (index + 1).saturating_sub(self.sites.len());
        2 * (new_slots * table::item_bytes::<usize>() + block_bytes(size_of::<Site>()) + text_bytes)
    }

    /// Returns `None` if the number is too high.
    pub(super) fn describe(&mut self, number: u32, site: Box<Site>) -> Option<()> {
        if number as usize >= MAX_SITES {
            return None;
        }
        self.site_bytes += self.bytes_to_describe(number, &site);
        table::entry(&mut self.sites, Self::site_index(number)).get_or_insert(site);
        Some(())
    }

    #[inline]
    pub(super) fn site(&self, index: usize) -> Option<&Site> {
        self.sites.get(index)?.as_deref()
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
            ..Slice::new(&self.process, self.tracks.get(drawn.track)?, self.site(site_index)?, fields)
        })
    }

    /// Draws something that Tickline has to say about a stretch of time.
    pub(super) fn note<S: Sink>(&mut self, site: Derived, values: &[Value<'_>], time: Interval, sink: &mut S) {
        if S::DRAWS {
            let drawn = self.tracks.whole(Family::Notes, "tickline", time);
            if let Some(slice) = self.slice(site as usize, &encode(values), time, drawn) {
                sink.slice(&slice);
            }
        }
    }
}

pub(super) fn encode(values: &[Value<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &value in values {
        fields::push(&mut bytes, value);
    }
    bytes
}
