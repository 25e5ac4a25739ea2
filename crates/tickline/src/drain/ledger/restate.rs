//! Tells a new segment of the spans that are open, so that it reads alone.

use tickline_format::{Context, Encoder, Record};

use super::{Ledger, Open, Origin, Output, Task, Thread};
use crate::site::Site;

/// The recording's number for the thread on which the tasks are restated.
const TASK_THREAD: u32 = 0;

impl Ledger {
    /// `make_room` is called between spans, to write out a full chunk.
    pub(in crate::drain) fn restate<'a>(
        &mut self,
        threads: impl Iterator<Item = &'a mut Thread>,
        mut make_room: impl FnMut(&mut Encoder),
    ) {
        let out = &mut self.out;
        out.described_sites[..Site::count()].fill(false);
        let mut tasks: Vec<&Task> = self.tasks.values().collect();
        tasks.sort_unstable_by_key(|task| task.started.unwrap_or(task.span.ticks));
        if !tasks.is_empty() {
            out.switch(&mut Thread::new(TASK_THREAD));
        }
        for &Task { number, ref span, origin, started, .. } in tasks {
            if origin == Origin::Tracing {
                out.context(Context { step: span.step, ..Context::default() });
                out.create(started.unwrap_or(span.ticks), number, span);
            } else {
                begin_again(out, span);
                out.encoder.push_untimed(&Record::Detach { depth: 0, task: number, waits: origin == Origin::Future });
            }
            let start = started.filter(|_| origin != Origin::Detached);
            start.inspect(|&ticks| out.encoder.push(ticks, &Record::Start { task: number, parent: None }));
            make_room(&mut out.encoder);
        }
        for thread in threads {
            thread.is_described = false;
            if !thread.stack.is_empty() {
                out.switch(thread);
            }
            for span in &thread.stack {
                begin_again(out, span);
                make_room(&mut out.encoder);
            }
        }
    }
}

fn begin_again(out: &mut Output, span: &Open) {
    out.context(Context { step: span.step, ..Context::default() });
    out.begin(span.ticks, span.site, &span.fields);
}
