//! The report's data in the CSV files of msServiceProfiler's parser. `docs/msserviceprofiler.md` has the columns.

mod batch;
mod batches;
mod counters;
mod sheet;
mod span_info;
mod summaries;

use std::path::{Path, PathBuf};

use batches::Batches;
use counters::Counters;
use sheet::Sheet;
pub use span_info::write_span_csv;
use summaries::RequestTotals;
use tickline_timeline::{Error, Sample, Served, Sink, Slice, Timeline, Tokens};

use crate::{Report, RequestRows};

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
        rows: RequestRows::new(timeline),
        requests: folder.sheet("request.csv", REQUEST_HEADER)?,
        totals: RequestTotals::default(),
    };
    timeline.walk(&mut views, progress)?;
    let (batches, batch_totals) = views.batches.finish();
    let summaries = summaries::sheets(&folder, report, &views.totals, &batch_totals)?;
    let sheets = [views.requests].into_iter().chain(batches).chain(views.counters.finish()).chain(summaries);
    sheets.map(Sheet::publish).collect()
}

struct Folder<'a> {
    path: &'a Path,
    base_ns: u64,
}

impl Folder<'_> {
    fn sheet(&self, name: &str, header: &str) -> Result<Sheet, Error> {
        Sheet::create(&self.path.join(name), header, self.base_ns)
    }
}

/// Where a process's rows come from.
struct Origin {
    capture: String,
    host: String,
    pid: u32,
}

impl Origin {
    /// By process.
    fn all(timeline: &Timeline) -> Vec<Self> {
        let origins = timeline.captures().map(|(capture, _)| Self {
            capture: capture.path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            host: capture.header.host.clone(),
            pid: capture.header.pid,
        });
        origins.collect()
    }
}

struct Views<'a> {
    batches: Batches<'a>,
    counters: Counters<'a>,
    rows: RequestRows,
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

    fn tokens(&mut self, chunk: &Tokens<'_>) {
        self.rows.tokens(chunk);
    }

    fn request(&mut self, request: &Served<'_>) {
        self.rows.request(request);
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.rows.checkpoint(now)?;
        for row in self.rows.ready() {
            self.totals.add(&row);
            let (start, latencies) = (row.arrival.unwrap_or(row.time.start), row.latencies);
            self.requests.add(start, |cells| {
                cells.text(&row.id).datetime(start).number(row.prompt_tokens).number(Some(row.output_tokens));
                cells.ms(latencies.map(|it| it.e2el_ns)).ms(latencies.and_then(|it| it.queue_ns));
                cells.ms(latencies.and_then(|it| it.ttft_ns)).text("N/A").unix_ms(start);
            });
        }
        self.requests.check().and(self.batches.check()).and(self.counters.check())
    }
}
