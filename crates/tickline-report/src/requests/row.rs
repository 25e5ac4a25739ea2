//! One request, and its latencies.

use tickline_format::{Ending, RequestKey};
use tickline_timeline::{Arrival, Interval, Served};

use super::output::Output;
use super::states::States;

/// A request, with all that its processes saw of it. Times are on the timeline.
pub struct RequestRow {
    /// As the program gave it.
    pub id: String,
    /// What stands for the id.
    pub key: RequestKey,
    /// The [`index`](tickline_timeline::Process::index) of the process that its output was taken from.
    pub process: usize,
    /// From its first event to its last.
    pub time: Interval,
    /// `None` if that or any later event of it may be missing.
    pub arrival: Option<Arrival>,
    /// When a step first served it, or it first became `RUNNING`.
    pub scheduled: Option<u64>,
    /// `None` if the recording stops before it does.
    pub ending: Option<Ending>,
    /// As in [`Served`]: its tokens may be another request's.
    pub is_duplicate: bool,
    pub(crate) run: usize,
    pub(crate) preempted_ns: u64,
    pub(crate) preempted_since: Option<u64>,
    pub(crate) output: Output,
    /// Empty unless the walk's sink asks for them.
    pub(crate) states: States,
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

impl RequestRow {
    pub(super) fn new(served: &Served<'_>, output: Output, states: States) -> Self {
        let Served {
            process, key, time, arrival, scheduled, preempted_ns, preempted_since, is_duplicate, ending, ..
        } = *served;
        Self {
            id: served.id.to_owned(),
            key,
            process: process.index,
            time,
            arrival,
            scheduled,
            ending,
            is_duplicate,
            run: process.run,
            preempted_ns,
            preempted_since,
            output,
            states,
        }
    }

    /// Of the chunks that were seen.
    pub fn output_tokens(&self) -> u64 {
        self.output.tokens
    }

    /// From its first chunk of output to its last, unless they may be another request's.
    pub fn output_time(&self) -> Option<Interval> {
        self.output.time.filter(|_| !self.is_duplicate)
    }

    /// Only for a request that was seen whole, finished, and had its id to itself. No other enters the report's latencies.
    pub fn latencies(&self) -> Option<Latencies> {
        let arrived = self.arrival.filter(|_| self.ending == Some(Ending::Finished) && !self.is_duplicate)?.at;
        let Output { time: output, tokens, .. } = self.output;
        let per_token = |time: Interval| (time.duration() as f64 / (tokens - 1) as f64).round() as u64;
        Some(Latencies {
            ttft_ns: output.map(|time| time.start.saturating_sub(arrived)),
            tpot_ns: output.filter(|_| tokens > 1).map(per_token),
            e2el_ns: output.unwrap_or(self.time).end.saturating_sub(arrived),
            queue_ns: self.scheduled.map(|scheduled| scheduled.saturating_sub(arrived)),
        })
    }
}
