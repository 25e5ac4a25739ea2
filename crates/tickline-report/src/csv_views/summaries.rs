//! `request_summary.csv`, `batch_summary.csv` and `service_summary.csv`.

use tickline_timeline::{Error, Slice};

use super::batch::Batch;
use super::folder::Folder;
use super::sheet::Sheet;
use crate::distribution::Distribution;
use crate::report::Report;
use crate::requests::{Latencies, RequestRow};
use crate::serving::{Metric, Serving};

const HEADER: &str = "Metric,Average,Max,Min,P50,P90,P99";
const MOST_EXACT: usize = 100_000;

/// What the values of a row are divided by.
const MS: f64 = 1e6;
const COUNT: f64 = 1.0;

/// What the report does not sum up itself, of the requests in its figures.
#[derive(Default)]
pub(super) struct RequestTotals {
    executing: Distribution,
    prompt_tokens: Distribution,
    output_tokens: Distribution,
}

impl RequestTotals {
    pub(super) fn add(&mut self, row: &RequestRow, latencies: Latencies) {
        if let Some(queued) = latencies.queue_ns {
            self.executing.add(latencies.e2el_ns.saturating_sub(queued), MOST_EXACT);
        }
        self.prompt_tokens.add(row.arrival.map_or(0, |arrival| arrival.prompt_tokens), MOST_EXACT);
        self.output_tokens.add(row.output_tokens(), MOST_EXACT);
    }
}

/// Of steps and of other spans, for prefill and for decode: the sizes and the lengths. Where steps know their batches, the
/// spans in them would count each again.
#[derive(Default)]
pub(super) struct BatchTotals([[[Distribution; 2]; 2]; 2]);

impl BatchTotals {
    pub(super) fn add(&mut self, slice: &Slice<'_>, batch: &Batch) {
        let is_step = slice.as_step().is_some();
        if !is_step && slice.is_in_kept_step {
            return;
        }
        let phases = self.0[usize::from(!is_step)].iter_mut().zip(batch.phases.into_iter().flatten());
        for ([sizes, lengths], (size, _)) in phases.filter(|(_, (size, _))| *size > 0) {
            sizes.add(size, MOST_EXACT);
            lengths.add(slice.time.duration(), MOST_EXACT);
        }
    }
}

pub(super) fn sheets(
    folder: &Folder<'_>,
    report: &Report,
    requests: &RequestTotals,
    BatchTotals([steps, spans]): &BatchTotals,
) -> Result<[Sheet; 3], Error> {
    let serving = report.serving.as_ref();
    let metric = |metric| serving.map(|serving| serving.distribution(metric));
    let request_rows = [
        ("first_token_latency (ms)", MS, metric(Metric::Ttft)),
        ("subsequent_token_latency (ms)", MS, metric(Metric::Itl)),
        ("total_time (ms)", MS, metric(Metric::E2el)),
        ("exec_time (ms)", MS, Some(&requests.executing)),
        ("waiting_time (ms)", MS, metric(Metric::Queue)),
        ("input_token_num", COUNT, Some(&requests.prompt_tokens)),
        ("generated_token_num", COUNT, Some(&requests.output_tokens)),
    ];
    let [prefill, decode] = if steps.iter().flatten().any(|values| values.count() > 0) { steps } else { spans };
    let batch_rows = [
        ("prefill_batch_num", COUNT, Some(&prefill[0])),
        ("decode_batch_num", COUNT, Some(&decode[0])),
        ("prefill_exec_time (ms)", MS, Some(&prefill[1])),
        ("decode_exec_time (ms)", MS, Some(&decode[1])),
    ];
    Ok([
        summary(folder.sheet("request_summary.csv", HEADER)?, &request_rows),
        summary(folder.sheet("batch_summary.csv", HEADER)?, &batch_rows),
        service(folder.sheet("service_summary.csv", "Metric,Value")?, serving),
    ])
}

fn summary(mut sheet: Sheet, rows: &[(&str, f64, Option<&Distribution>)]) -> Sheet {
    for &(metric, scale, values) in rows {
        let figures = values.cloned().and_then(|mut values| {
            let figures = values.figures()?;
            let [p50, p90, p99, _] = figures.percentiles;
            Some([figures.mean, figures.max, values.min() as f64, p50, p90, p99])
        });
        sheet.add(0, |cells| {
            cells.text(metric);
            for column in 0..6 {
                cells.rounded(figures.map(|all| all[column] / scale));
            }
        });
    }
    sheet
}

fn service(mut sheet: Sheet, serving: Option<&Serving>) -> Sheet {
    for (metric, value) in [
        ("total_input_token_num", serving.map(|it| it.counts.total_input_tokens as f64)),
        ("total_generated_token_num", serving.map(|it| it.counts.total_output_tokens as f64)),
        ("generate_token_speed (token/s)", serving.map(|it| it.output_throughput)),
        ("generate_all_token_speed (token/s)", serving.map(|it| it.total_token_throughput)),
    ] {
        sheet.add(0, |cells| {
            cells.text(metric).rounded(value);
        });
    }
    sheet
}
