//! A walk whose sink gets whole requests, and only what lies in the timeline's window.

use tickline_format::{RequestKey, Stall, ThreadState};
use tickline_timeline::{Error, Interval, Process, Sample, Served, Sink, Slice, Summary, Timeline, Tokens};

use super::gather::Requests;
use super::row::RequestRow;

/// A sink that is given slices, samples and checkpoints as usual, and a row for each request.
pub(crate) trait RequestSink: Sink {
    /// Whether it looks at each chunk of the output, which takes most of a request's memory.
    const NEEDS_CHUNKS: bool = false;
    /// Whether it looks at the states of requests. Only a sink that draws can have them.
    const NEEDS_STATES: bool = false;

    fn row(&mut self, row: RequestRow);
}

pub(crate) fn walk<S: RequestSink>(
    timeline: &Timeline,
    sink: &mut S,
    progress: impl FnMut(u64),
) -> Result<Summary, Error> {
    let requests = &mut Requests::keeping_chunks(Some(timeline), S::NEEDS_CHUNKS);
    let mut summary =
        timeline.walk(&mut Joining { sink, requests, window: timeline.window.unwrap_or(Interval::ALL) }, progress)?;
    summary.warnings.extend(requests.warning());
    Ok(summary)
}

/// The same for captures that are followed as they grow. `requests` must last from one poll to the next.
pub(crate) fn following<'a, S: RequestSink>(sink: &'a mut S, requests: &'a mut Requests<'static>) -> impl Sink {
    Joining { sink, requests, window: Interval::ALL }
}

struct Joining<'a, 'timeline, S> {
    sink: &'a mut S,
    requests: &'a mut Requests<'timeline>,
    window: Interval,
}

/// A request belongs to the window that it ends in. One without an end belongs to any that it reaches into.
fn give(sink: &mut impl RequestSink, window: Interval, row: RequestRow) {
    if window.touches(if row.ending.is_some() { Interval::moment(row.time.end) } else { row.time }) {
        sink.row(row);
    }
}

impl<S: RequestSink> Sink for Joining<'_, '_, S> {
    const DRAWS: bool = S::DRAWS;

    #[inline(always)]
    fn slice(&mut self, slice: &Slice<'_>) {
        if S::NEEDS_STATES {
            self.requests.add_state(slice);
        }
        if self.window.touches(slice.time) {
            self.sink.slice(slice);
        }
    }

    /// A counter holds its value, so earlier ones count from the window's start.
    fn sample(&mut self, sample: &Sample<'_>) {
        if sample.at <= self.window.end {
            self.sink.sample(&Sample { at: sample.at.max(self.window.start), ..*sample });
        }
    }

    fn request_began(&mut self, process: &Process, request: RequestKey) {
        self.requests.begin(process, request);
        self.sink.request_began(process, request);
    }

    #[inline(always)]
    fn tokens(&mut self, tokens: &Tokens<'_>) {
        self.requests.add_tokens(tokens);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.sink.request(request);
        self.requests.end(request, |row| give(self.sink, self.window, row));
    }

    fn request_field(&mut self, process: &Process, request: RequestKey, field: &[u8]) {
        self.sink.request_field(process, request, field);
    }

    fn thread_state(&mut self, process: &Process, tid: u32, state: ThreadState, time: Interval) {
        self.sink.thread_state(process, tid, state, time);
    }

    fn stall(&mut self, process: &Process, stall: &Stall, time: Interval) {
        if self.window.touches(time) {
            self.sink.stall(process, stall, time);
        }
    }

    fn process_ended(&mut self, process: &Process, end: u64) {
        self.requests.forget_process(process);
        self.sink.process_ended(process, end);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.requests.settle(now, |row| give(self.sink, self.window, row));
        self.sink.checkpoint(now)
    }
}
