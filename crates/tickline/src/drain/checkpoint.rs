//! The start of a segment repeats the spans that are open, so that the segment reads alone.

use tickline_format::{Context, Reading, Record};

use super::chunk::ChunkBuilder;
use super::open_spans::{OpenSpan, Origin, Task};
use super::thread::Thread;
use super::translate::Translator;

/// The recording's number for the thread on which the tasks are repeated.
const TASK_THREAD: u32 = 0;

/// Hands `write` each chunk of it, and begins the first chunk after it.
pub(super) fn write(translator: &mut Translator, threads: &mut [Thread], now: Reading, mut write: impl FnMut(&[u8])) {
    let chunk = &mut translator.chunk;
    chunk.begin_segment(now, threads);
    translator.plain_sites.clear();
    let mut write_if_full = |chunk: &mut ChunkBuilder| {
        if chunk.is_full() {
            write(chunk.encoder.finish());
            chunk.begin_chunk(now, true);
        }
    };

    let mut tasks: Vec<&Task> = translator.tasks.iter().collect();
    tasks.sort_unstable_by_key(|task| task.started.unwrap_or(task.span.ticks));
    let task_thread = &mut Thread::new(TASK_THREAD);
    for task in tasks {
        repeat_task(chunk, task_thread, task);
        write_if_full(chunk);
    }
    for thread in threads {
        let stack = std::mem::take(&mut thread.stack);
        for span in &stack {
            repeat_begin(chunk, thread, span);
            write_if_full(chunk);
        }
        thread.stack = stack;
    }
    write(chunk.encoder.finish());
    chunk.begin_chunk(now, false);
}

fn repeat_begin(chunk: &mut ChunkBuilder, thread: &mut Thread, span: &OpenSpan) {
    chunk.select_in(thread, Context { step: span.step, ..Context::default() });
    chunk.begin(span.ticks, span.site, &span.fields);
}

fn repeat_task(
    chunk: &mut ChunkBuilder,
    thread: &mut Thread,
    &Task { number: task, ref span, origin, started, .. }: &Task,
) {
    if origin == Origin::Tracing {
        chunk.select_in(thread, Context { step: span.step, ..Context::default() });
        chunk.describe(span.site);
        chunk.push(started.unwrap_or(span.ticks), &Record::Create { task, site: span.site, fields: &span.fields });
    } else {
        repeat_begin(chunk, thread, span);
        chunk.push_untimed(&Record::Detach { depth: 0, task, waits: origin == Origin::Future });
    }
    if let (Some(ticks), Origin::Future | Origin::Tracing) = (started, origin) {
        chunk.push(ticks, &Record::Start { task, parent: None });
    }
}
