//! One row for each request, with the figures that the report sums up.

use tickline_format::{Ending, RequestKey};
use tickline_timeline::{Error, Interval, Served, Sink, Slice, Timeline, Tokens};

use crate::requests::{Requests, Tally, View};

/// A request, as the process whose view counts saw it. Times are on the timeline.
#[derive(Clone, Debug)]
pub struct RequestRow {
    /// As the program gave it.
    pub id: String,
    /// What stands for the id.
    pub key: RequestKey,
    /// The [`index`](tickline_timeline::Process::index) of that process.
    pub process: usize,
    /// From its first event to its last.
    pub time: Interval,
    /// `None` if that or any later event of it may be missing.
    pub arrival: Option<u64>,
    /// When a step first served it, or it first became `RUNNING`.
    pub scheduled: Option<u64>,
    /// From its first chunk of output to its last.
    pub output: Option<Interval>,
    /// Known with its arrival.
    pub prompt_tokens: Option<u64>,
    /// Of the chunks that were seen.
    pub output_tokens: u64,
    /// `None` if the recording stops before it does.
    pub ending: Option<Ending>,
    /// Only for a request that was seen whole and finished, as only those enter the report's figures.
    pub latencies: Option<Latencies>,
}

/// What `docs/report.md` defines, for one request.
#[derive(Clone, Copy, Debug)]
pub struct Latencies {
    /// `None` without output.
    pub ttft_ns: Option<u64>,
    /// `None` with fewer than two tokens.
    pub tpot_ns: Option<u64>,
    /// To its last chunk, or to its end if it has none.
    pub e2el_ns: u64,
    /// `None` if it was never scheduled.
    pub queue_ns: Option<u64>,
}

impl Latencies {
    pub(crate) fn new(view: &View, arrived: u64) -> Self {
        let (output, tokens) = (view.output.time, view.output.tokens);
        let per_token = |time: Interval| (time.duration() as f64 / (tokens - 1) as f64).round() as u64;
        Self {
            ttft_ns: output.map(|time| time.start.saturating_sub(arrived)),
            tpot_ns: output.filter(|_| tokens > 1).map(per_token),
            e2el_ns: output.unwrap_or(view.time).end.saturating_sub(arrived),
            queue_ns: view.scheduled.map(|scheduled| scheduled.saturating_sub(arrived)),
        }
    }
}

impl Tally for Vec<RequestRow> {
    const NEEDS_EACH_CHUNK: bool = false;

    fn add(&mut self, view: View) {
        let (arrival, prompt_tokens) = view.arrival.unzip();
        let finished = arrival.filter(|_| view.ending == Some(Ending::Finished));
        let latencies = finished.map(|arrived| Latencies::new(&view, arrived));
        let View { id, key, process, time, scheduled, ending, output, .. } = view;
        let (output, output_tokens) = (output.time, output.tokens);
        self.push(RequestRow {
            id,
            key,
            process,
            time,
            arrival,
            scheduled,
            output,
            prompt_tokens,
            output_tokens,
            ending,
            latencies,
        });
    }
}

/// A [`Sink`] that makes the rows. All are ready after the last checkpoint of a walk.
pub struct RequestRows(Requests<Vec<RequestRow>>);

impl RequestRows {
    /// For a walk of all of `timeline`.
    pub fn new(timeline: &Timeline) -> Self {
        Self(Requests::new(timeline.process_count(), Vec::new()))
    }

    /// Takes the rows of which no process will say more.
    pub fn ready(&mut self) -> impl Iterator<Item = RequestRow> {
        self.0.totals.drain(..)
    }
}

impl Sink for RequestRows {
    const DRAWS: bool = false;

    fn slice(&mut self, _: &Slice<'_>) {}

    fn tokens(&mut self, chunk: &Tokens<'_>) {
        self.0.add_chunk(chunk);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.0.add(request);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.0.settle(now);
        Ok(())
    }
}
