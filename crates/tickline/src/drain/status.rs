//! The open spans, as `tickline status` lists them.

use super::tail_sampling::TailSampler;
use super::thread::Thread;
use super::watchdog::title;
use crate::control::commands::{SpanStatus, ThreadStatus};
use crate::record::site::Site;

/// How many of a thread's open spans are listed from each end.
const LISTED: usize = 20;
const MAX_THREADS: usize = 500;

/// When a span began, its site and its fields.
type Span<'a> = (u64, u32, &'a [u8]);

/// The threads that have something open, and then the futures and detached spans.
pub(super) fn open_spans<'a>(sampler: &'a TailSampler, threads: &'a [Thread], now: u64) -> Vec<ThreadStatus> {
    let held_on = |thread: Option<u32>| {
        let spans = sampler.held_spans().filter(move |(span, _)| span.thread == thread);
        spans.filter_map(|(span, fields)| Some((span.started?, span.site, fields)))
    };
    let describe = |(started, site, fields): Span<'_>| {
        let (file, line) = Site::numbered(site).map_or(("", 0), |site| site.location);
        let age_ms = sampler.translator.watchdog.limits.ms(now.saturating_sub(started));
        SpanStatus { name: title(site, fields), location: format!("{file}:{line}"), age_ms }
    };
    let list = |name: &str, tid: Option<u32>, mut spans: Vec<Span<'_>>| {
        spans.sort_by_key(|&(started, ..)| started);
        let open_count = spans.len();
        if open_count > 2 * LISTED {
            spans.drain(LISTED..open_count - LISTED);
        }
        let open = spans.into_iter().map(describe).collect();
        (open_count > 0).then(|| ThreadStatus { name: name.to_owned(), tid, open, open_count })
    };

    let of_thread = |thread: &'a Thread| {
        let spans = thread.stack.iter().map(|span| (span.ticks, span.site, &span.fields[..]));
        list(&thread.name, Some(thread.tid), spans.chain(held_on(Some(thread.number))).collect())
    };
    let tasks = sampler.translator.tasks.iter();
    let tasks = tasks.filter_map(|task| Some((task.started?, task.span.site, &task.span.fields[..])));
    let tasks = list("futures, detached spans and tracing's spans", None, tasks.chain(held_on(None)).collect());
    threads.iter().filter_map(of_thread).take(MAX_THREADS).chain(tasks).collect()
}
