//! Reads every message between the captures before the walk, and keeps those that can limit a clock.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use foldhash::HashMap;
use tickline_format::{Record, Site, SiteKind};

use crate::Capture;
use crate::clock::Clock;
use crate::limits::Limits;
use crate::lookahead::Lookahead;
use crate::transfers::Pairs;

/// In nanoseconds, each by the clock of its own end.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub(super) sent: f64,
    pub(super) received: f64,
}

impl Message {
    pub(super) fn delay(self) -> f64 {
        self.received - self.sent
    }
}

/// By sender and receiver.
pub(super) type Links = BTreeMap<(usize, usize), Vec<Message>>;

/// Keeps, for each stretch of `width`, the lower hull of delay over time. Whatever the drift, the fastest message is on it.
pub(super) fn thin(messages: &mut Vec<Message>, width: f64) {
    messages.sort_by(|a, b| a.sent.total_cmp(&b.sent));
    let mut kept: Vec<Message> = Vec::new();
    for stretch in messages.chunk_by(|a, b| (a.sent / width).floor() == (b.sent / width).floor()) {
        let start = kept.len();
        for &next in stretch {
            while let [.., first, middle] = kept[start..]
                && (middle.delay() - first.delay()) * (next.sent - first.sent)
                    >= (next.delay() - first.delay()) * (middle.sent - first.sent)
            {
                kept.pop();
            }
            kept.push(next);
        }
    }
    *messages = kept;
}

/// The times are monotonic. The captures take turns by their wall clocks, so few ends wait.
pub(super) fn read(captures: &[Capture], width: f64) -> Links {
    let start = |capture: &Capture| {
        let clock = Clock::new(capture.header.origin, Arc::default(), None);
        (Lookahead::new(&capture.segments), clock, HashMap::<u32, Site>::default())
    };
    let mut readers: Vec<_> = captures.iter().map(start).collect();
    let turn =
        |index: usize, elapsed: u64| Reverse((captures[index].header.origin.wall_ns.saturating_add(elapsed), index));
    let mut turns: BinaryHeap<_> =
        (0..captures.len()).filter(|&index| captures[index].header.has_transfers).map(|index| turn(index, 0)).collect();
    let (mut pairs, mut links) = (Pairs::new(Limits::new(None).transfers), Links::new());
    while let Some(Reverse((_, index))) = turns.pop() {
        let (lookahead, clock, sites) = &mut readers[index];
        let mut take = |clock: &Clock, site: &Site, fields: &[u8], ticks| {
            let Some(passage) = site.passage(fields) else { return };
            let Some((_, (from, sent), (to, received))) = pairs.add(passage, (index, clock.at(ticks) as f64)) else {
                return;
            };
            let messages = links.entry((from, to)).or_default();
            if messages.len() == messages.capacity() {
                thin(messages, width);
                messages.reserve(messages.len().max(256));
            }
            messages.push(Message { sent, received });
        };
        let reached = lookahead.next(|chunk, _| {
            let head = chunk.head;
            clock.learn(head.reading);
            let _ = chunk.for_each(|ticks, record| {
                match record {
                    Record::Site(number, site) if site.kind == SiteKind::Transfer => {
                        sites.insert(number, *site);
                    }
                    Record::Begin { site, fields: fields @ [_, ..] } if !head.restated => {
                        if let Some(site) = sites.get(&site) {
                            take(clock, site, fields, ticks);
                        }
                    }
                    _ => {}
                }
                Some(())
            });
            head.reading.monotonic_ns.saturating_sub(captures[index].header.origin.monotonic_ns)
        });
        turns.extend(reached.map(|elapsed| turn(index, elapsed)));
    }
    links
}
