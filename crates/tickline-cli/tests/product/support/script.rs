//! Recordings with exact times, for figures that must come out exactly.

use std::path::Path;

use tickline_format::fields::{self, Value};
use tickline_format::*;

pub(crate) const MS: u64 = 1_000_000;

/// One thread of one process, whose ticks are nanoseconds.
pub(crate) struct Script {
    records: Vec<(u64, Record<'static>)>,
    sites: u32,
    legs: [Option<u32>; Leg::ALL.len()],
    pub(crate) began_ms: u64,
    pub(crate) host: &'static str,
    /// What its clocks show at a time of the script.
    pub(crate) clock: fn(u64) -> u64,
}

impl Script {
    pub(crate) fn new() -> Self {
        let mut script =
            Self { records: Vec::new(), sites: 0, legs: Default::default(), began_ms: 0, host: "", clock: |ns| ns };
        script.at(0, Record::Thread { number: 1, tid: 1, name: "main" });
        script
    }

    pub(crate) fn at(&mut self, ns: u64, record: Record<'static>) {
        self.records.push((ns, record));
    }

    /// `chunks` are each a time in milliseconds and a number of tokens.
    pub(crate) fn request(&mut self, id: &'static str, arrival: u64, prompt: u64, chunks: &[(u64, u64)], end: u64) {
        let key = RequestKey::new(id, id.parse::<u64>().is_err());
        let events = [(arrival, RequestEvent::Named(id)), (arrival, RequestEvent::Arrived(prompt))].into_iter();
        let events = events.chain(chunks.iter().map(|&(at, tokens)| (at, RequestEvent::Tokens(tokens))));
        for (at, event) in events.chain([(end, RequestEvent::Ended(Ending::Finished))]) {
            self.at(at * MS, Record::Request(key, event));
        }
    }

    pub(crate) fn site(&mut self, kind: SiteKind, name: &str) -> u32 {
        self.sites += 1;
        let keys = match kind {
            SiteKind::Step => vec!["step".into(), "sampled".into()],
            SiteKind::Counter => vec!["value".into()],
            _ => Vec::new(),
        };
        let site = Site { kind, name: Some(name.into()), domain: String::new(), file: String::new(), line: 0, keys };
        self.at(0, Record::Site(self.sites, Box::new(site)));
        self.sites
    }

    pub(crate) fn span(&mut self, site: u32, ns: std::ops::Range<u64>, values: &[Value<'_>]) {
        let mut bytes = Vec::new();
        values.iter().for_each(|&value| fields::push(&mut bytes, value));
        self.at(ns.start, Record::Begin { site, fields: bytes.leak() });
        self.at(ns.end, Record::End { depth: 0 });
    }

    /// A span that may overlap others, as it has a stack of its own on the thread `tid`. `details` come before its end.
    pub(crate) fn free_span(
        &mut self,
        tid: u32,
        site: u32,
        ns: std::ops::Range<u64>,
        values: &[Value<'_>],
        details: &[Record<'static>],
    ) {
        let number = self.records.len() as u32 + 1;
        self.at(ns.start, Record::Thread { number, tid, name: "thread" });
        self.span(site, ns.clone(), values);
        let end = self.records.pop().unwrap();
        [Record::Switch(number)].iter().chain(details).for_each(|record| self.at(ns.end, record.clone()));
        self.records.push(end);
    }

    pub(crate) fn leg(&mut self, tid: u32, leg: Leg, ns: std::ops::Range<u64>, [token, raw, wire]: [u64; 3]) {
        let site = self.legs[leg as usize].unwrap_or_else(|| self.site(SiteKind::Transfer, leg.name()));
        self.legs[leg as usize] = Some(site);
        self.free_span(tid, site, ns, &[token, raw, wire].map(Value::Unsigned), &[]);
    }

    /// Writes it as a capture in the usual place under `home`.
    pub(crate) fn save(mut self, home: &Path, pid: u32) {
        self.records.sort_by_key(|(at, _)| *at);
        let end = self.records.last().unwrap().0;
        self.at(end, Record::CaptureEnd);
        let reading = |ticks| {
            let monotonic_ns = (self.clock)(ticks);
            Reading { ticks, monotonic_ns, wall_ns: 1_800_000_000_000_000_000 + self.began_ms * MS + monotonic_ns }
        };
        let (host, label) = (self.host.into(), "script".into());
        let mut bytes = segment_start(&Header {
            host,
            pid,
            label,
            origin: reading(0),
            has_transfers: self.legs.iter().any(Option::is_some),
            ..Header::default()
        });
        for chunk in self.records.chunks(500) {
            let mut encoder =
                Encoder::new(ChunkHead { reading: reading(chunk.last().unwrap().0), ..ChunkHead::default() });
            chunk.iter().for_each(|(at, record)| encoder.push(*at, record));
            bytes.extend(encoder.finish());
        }
        let folder = home.join("tickline-out").join(format!("{}{pid}", self.host));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join(segment_name(0)), bytes).unwrap();
    }
}
