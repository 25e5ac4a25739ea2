//! A walk whose sink gets whole requests.

use tickline_format::RequestKey;
use tickline_timeline::{Error, Process, Sample, Served, Sink, Slice, Summary, Timeline, Tokens};

use super::gather::Requests;
use super::row::RequestRow;

/// A sink that is given slices, samples and checkpoints as usual, and a row for each request.
pub(crate) trait RequestSink: Sink {
    /// Whether it looks at each chunk of the output, which takes most of a request's memory.
    const NEEDS_CHUNKS: bool = false;

    fn row(&mut self, row: RequestRow);
}

pub(crate) fn walk<S: RequestSink>(
    timeline: &Timeline,
    sink: &mut S,
    progress: impl FnMut(u64),
) -> Result<Summary, Error> {
    let mut joining = Joining { sink, requests: Requests::keeping_chunks(timeline, S::NEEDS_CHUNKS) };
    let mut summary = timeline.walk(&mut joining, progress)?;
    summary.warnings.extend(joining.requests.warning());
    Ok(summary)
}

struct Joining<'a, S> {
    sink: &'a mut S,
    requests: Requests<'a>,
}

impl<S: RequestSink> Sink for Joining<'_, S> {
    const DRAWS: bool = S::DRAWS;

    #[inline(always)]
    fn slice(&mut self, slice: &Slice<'_>) {
        self.sink.slice(slice);
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        self.sink.sample(sample);
    }

    fn request_began(&mut self, process: &Process, request: RequestKey) {
        self.requests.begin(process, request);
    }

    #[inline]
    fn tokens(&mut self, tokens: &Tokens<'_>) {
        self.requests.add_tokens(tokens);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.sink.request(request);
        self.requests.end(request, |row| self.sink.row(row));
    }

    fn stall(&mut self, process: &Process, stall: &tickline_format::Stall, time: tickline_timeline::Interval) {
        self.sink.stall(process, stall, time);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.requests.settle(now, |row| self.sink.row(row));
        self.sink.checkpoint(now)
    }
}
