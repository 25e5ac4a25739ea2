//! The table of requests.

use tickline_format::Ending;
use tickline_report::RequestRow;
use tickline_timeline::Capture;

use super::columns::{Column, Numbers, OptionalNumbers};
use super::file::Rows;
use super::labels::Labels;
use super::origin::Origin;

const OPTIONAL: [&str; 9] = [
    "arrival_ns",
    "scheduled_ns",
    "first_token_ns",
    "last_token_ns",
    "prompt_tokens",
    "queue_ns",
    "ttft_ns",
    "tpot_ns",
    "e2el_ns",
];

#[derive(Default)]
pub(super) struct RequestTable {
    origin: Origin,
    id: Labels,
    outcome: Labels,
    start_ns: Numbers,
    duration_ns: Numbers,
    output_tokens: Numbers,
    duplicate_id: Vec<bool>,
    /// By `OPTIONAL`.
    optional: [OptionalNumbers; OPTIONAL.len()],
}

impl RequestTable {
    pub(super) fn push(&mut self, row: &RequestRow, capture: &Capture, base_ns: u64) {
        self.origin.push(row.process, capture);
        self.id.push(&row.id);
        self.outcome.push(match row.arrival.and(row.ending) {
            Some(Ending::Finished) => "completed",
            Some(Ending::Cancelled) => "cancelled",
            Some(Ending::Failed) => "failed",
            None => "partly_seen",
        });
        self.start_ns.push(base_ns + row.time.start);
        self.duration_ns.push(row.time.duration());
        self.output_tokens.push(row.output_tokens());
        self.duplicate_id.push(row.is_duplicate);
        let (output, latencies) = (row.output_time(), row.latencies());
        let unix = |at: Option<u64>| at.map(|at| base_ns + at);
        let values: [_; OPTIONAL.len()] = [
            unix(row.arrival.map(|arrival| arrival.at)),
            unix(row.scheduled.filter(|_| !row.is_duplicate)),
            unix(output.map(|output| output.start)),
            unix(output.map(|output| output.end)),
            row.arrival.map(|arrival| arrival.prompt_tokens),
            latencies.and_then(|latencies| latencies.queue_ns),
            latencies.and_then(|latencies| latencies.ttft_ns),
            latencies.and_then(|latencies| latencies.tpot_ns),
            latencies.map(|latencies| latencies.e2el_ns),
        ];
        for (column, value) in self.optional.iter_mut().zip(values) {
            column.push(value);
        }
    }
}

impl Rows for RequestTable {
    const TABLE: &str = "requests";

    fn columns(&mut self) -> Vec<(&'static str, &mut dyn Column)> {
        let Self { origin, id, outcome, start_ns, duration_ns, output_tokens, duplicate_id, optional } = self;
        let mut columns = origin.columns();
        columns.extend::<[(_, &mut dyn Column); _]>([
            ("id", id),
            ("outcome", outcome),
            ("start_ns", start_ns),
            ("duration_ns", duration_ns),
            ("output_tokens", output_tokens),
        ]);
        columns.extend(OPTIONAL.into_iter().zip(optional.iter_mut().map(|column| column as &mut dyn Column)));
        columns.push(("duplicate_id", duplicate_id));
        columns
    }

    fn len(&self) -> usize {
        self.origin.len()
    }

    fn text_bytes(&self) -> usize {
        self.id.text_bytes()
    }
}
