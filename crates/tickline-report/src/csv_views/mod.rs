//! The report's data in the CSV files of msServiceProfiler's parser. `docs/msserviceprofiler.md` has the columns.

mod batch;
mod batches;
mod counters;
mod folder;
mod sheet;
mod span_info;
mod summaries;

use std::path::{Path, PathBuf};

use batches::Batches;
use counters::Counters;
use folder::{Folder, Origin};
use sheet::Sheet;
pub use span_info::write_span_csv;
use summaries::RequestTotals;
use tickline_timeline::{Error, Sample, Sink, Slice, Timeline};

use crate::report::Report;
use crate::requests::{self, RequestRow, RequestSink};

const REQUEST_HEADER: &str = "http_rid,start_datetime,recv_token_size,reply_token_size,execution_time(ms),\
    queue_wait_time(ms),first_token_latency(ms),cache_hit_rate,start_time(ms)";

/// Reads the timeline of `report` again, writes the files into `folder`, and returns them.
pub fn write_csv(
    timeline: &Timeline,
    report: &Report,
    folder: &Path,
    progress: impl FnMut(u64),
) -> Result<Vec<PathBuf>, Error> {
    let (folder, origins) = (Folder { path: folder, base_ns: timeline.base_ns }, Origin::all(timeline));
    let mut views = Views {
        batches: Batches::new(&folder, &origins, report)?,
        counters: Counters::new(&folder, &origins)?,
        report,
        requests: folder.sheet("request.csv", REQUEST_HEADER)?,
        totals: RequestTotals::default(),
    };
    requests::walk(timeline, &mut views, progress)?;
    let (batches, batch_totals) = views.batches.finish();
    let summaries = summaries::sheets(&folder, report, &views.totals, &batch_totals)?;
    let sheets = [views.requests].into_iter().chain(batches).chain(views.counters.finish()).chain(summaries);
    sheets.map(Sheet::publish).collect()
}

struct Views<'a> {
    batches: Batches<'a>,
    counters: Counters<'a>,
    report: &'a Report,
    requests: Sheet,
    totals: RequestTotals,
}

impl Sink for Views<'_> {
    fn slice(&mut self, slice: &Slice<'_>) {
        self.batches.add(slice, self.counters.kv_cache(slice.process.index));
    }

    fn sample(&mut self, sample: &Sample<'_>) {
        self.counters.add(sample);
    }

    fn checkpoint(&mut self, _: u64) -> Result<(), Error> {
        self.requests.check().and(self.batches.check()).and(self.counters.check())
    }
}

impl RequestSink for Views<'_> {
    fn row(&mut self, row: RequestRow) {
        if let Some(latencies) = self.report.latencies_of(&row) {
            self.totals.add(&row, latencies);
        }
        let start = row.arrival.map_or(row.time.start, |arrival| arrival.at);
        let latencies = row.latencies();
        self.requests.add(start, |cells| {
            cells.text(&row.id).datetime(start).number(row.arrival.map(|arrival| arrival.prompt_tokens));
            cells.number((!row.is_duplicate).then(|| row.output_tokens()));
            cells.ms(latencies.map(|it| it.e2el_ns)).ms(latencies.and_then(|it| it.queue_ns));
            cells.ms(latencies.and_then(|it| it.ttft_ns)).text("N/A").unix_ms(start);
        });
    }
}
