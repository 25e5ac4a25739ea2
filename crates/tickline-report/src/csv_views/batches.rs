//! `batch.csv` and `forward.csv`.

use tickline_timeline::{Error, Interval, Outcome, Slice, entry};

use super::batch::Batch;
use super::counters::{KV_COLUMNS, KvCache};
use super::folder::{Folder, Origin};
use super::sheet::Sheet;
use super::summaries::BatchTotals;
use crate::bubbles::{LastPass, shows_sampling};
use crate::names::FORWARD_NAMES;
use crate::report::Report;
use crate::step_join::WaitingSpans;

/// These get a row in `batch.csv` even where only a step knows the batch.
const SCHEDULING: [&str; 3] = ["schedule", "BatchSchedule", "batchFrameworkProcessing"];
const EXECUTION: [&str; 4] = ["modelExec", "modelRunnerExec", "Execute", "specDecoding"];

const FORWARD_HEADER: &str = "name,relative_start_time(ms),start_datetime,end_datetime,during_time(ms),bubble_time(ms),\
    batch_size,batch_type,forward_iter,dp_rank,prof_id,hostname,start_time(ms),end_time(ms)";

/// A span whose rows need its batch.
struct Span {
    name: String,
    process: usize,
    time: Interval,
    /// As it was when the span ended, if it gets a row in `batch.csv`.
    kv_cache: Option<KvCache>,
    /// For a forward pass: its number from 1, and the gap before it.
    pass: Option<(u64, Option<u64>)>,
}

/// A row of `forward.csv`, which waits for the gap after it.
struct Pass {
    time: Interval,
    number: u64,
    batch: (Option<u64>, &'static str, Option<u64>),
}

pub(super) struct Batches<'a> {
    steps: WaitingSpans<Span, Batch>,
    /// By process, with how many there were.
    passes: Vec<(LastPass, u64)>,
    /// By process, the last scheduling outside a step. It chose the batch of the next step.
    scheduled: Vec<Option<Span>>,
    is_sampling: bool,
    rows: Rows<'a>,
    totals: BatchTotals,
}

struct Rows<'a> {
    origins: &'a [Origin],
    forward_name: &'static str,
    batch: Sheet,
    forward: Sheet,
    /// By process.
    last_passes: Vec<Option<Pass>>,
}

impl<'a> Batches<'a> {
    pub(super) fn new(folder: &Folder<'_>, origins: &'a [Origin], report: &Report) -> Result<Self, Error> {
        let header = format!(
            "name,res_list,start_datetime,end_datetime,during_time(ms),batch_type,prof_id,batch_size,{KV_COLUMNS},\
             prefill_batch_size,decode_batch_size,prefill_scheduled_tokens,decode_scheduled_tokens,\
             total_scheduled_tokens,dp_rank,start_time(ms),end_time(ms)"
        );
        let is_recorded = |name: &&str| report.spans.iter().any(|row| row.name == *name);
        let rows = Rows {
            origins,
            forward_name: FORWARD_NAMES.into_iter().find(is_recorded).unwrap_or(FORWARD_NAMES[0]),
            batch: folder.sheet("batch.csv", &header)?,
            forward: folder.sheet("forward.csv", FORWARD_HEADER)?,
            last_passes: Vec::new(),
        };
        Ok(Self {
            steps: WaitingSpans::new(),
            passes: Vec::new(),
            scheduled: Vec::new(),
            is_sampling: false,
            rows,
            totals: BatchTotals::default(),
        })
    }

    pub(super) fn add(&mut self, slice: &Slice<'_>, kv_cache: &mut KvCache) {
        self.is_sampling |= shows_sampling(slice);
        let (name, process, is_step) = (slice.name(), slice.process.index, slice.as_step().is_some());
        let (is_pass, is_whole) = (name == self.rows.forward_name, slice.outcome == Outcome::Ended);
        let is_listed =
            is_step || SCHEDULING.contains(&name) || EXECUTION.contains(&name) || slice.members().next().is_some();
        if slice.is_derived() || !(is_pass || is_listed) {
            return;
        }
        let own = Batch::of(slice);
        if is_whole {
            if let Some(batch) = &own {
                self.totals.add(slice, batch);
            }
            let pass = is_pass.then(|| {
                let (last, count) = entry(&mut self.passes, process);
                *count += 1;
                (*count, last.gap_before(slice, self.is_sampling))
            });
            let kv_cache = is_listed.then(|| kv_cache.take_changes());
            let span = Span { name: name.to_owned(), process, time: slice.time, kv_cache, pass };
            match &own {
                None if !is_step && slice.step.is_none() && SCHEDULING.contains(&name) => {
                    if let Some(earlier) = entry(&mut self.scheduled, process).replace(span) {
                        self.rows.add(earlier, None);
                    }
                }
                None if !is_step => self.steps.add_span(slice, span, |span, batch| self.rows.add(span, batch)),
                own => self.rows.add(span, own.as_ref()),
            }
        }
        if is_step {
            if let Some(span) = entry(&mut self.scheduled, process).take_if(|span| span.time.end <= slice.time.start) {
                self.rows.add(span, own.as_ref());
            }
            self.steps.add_step(slice, own.unwrap_or_default(), |span, batch| self.rows.add(span, batch));
        }
    }

    pub(super) fn check(&mut self) -> Result<(), Error> {
        self.rows.batch.check().and(self.rows.forward.check())
    }

    pub(super) fn finish(mut self) -> ([Sheet; 2], BatchTotals) {
        self.steps.give_up(|span, batch| self.rows.add(span, batch));
        for span in self.scheduled.into_iter().flatten() {
            self.rows.add(span, None);
        }
        for process in 0..self.rows.last_passes.len() {
            self.rows.replace_pass(process, None, None);
        }
        ([self.rows.batch, self.rows.forward], self.totals)
    }
}

impl Rows<'_> {
    fn add(&mut self, Span { name, process, time, kv_cache, pass }: Span, batch: Option<&Batch>) {
        let unknown = Batch::default();
        let batch = batch.unwrap_or(&unknown);
        if let Some((number, gap)) = pass {
            let pass = Pass { time, number, batch: (batch.size, batch.kind(), batch.dp_rank) };
            self.replace_pass(process, Some(pass), gap);
        }
        let Some(kv_cache) = kv_cache else { return };
        self.batch.add(time.start, |cells| {
            cells.text(&name).text(&batch.res_list).datetime(time.start).datetime(time.end).ms(Some(time.duration()));
            kv_cache.fill(cells.text(batch.kind()).text(&self.origins[process].capture).number(batch.size));
            let [prefill, decode] = [0, 1].map(|phase| batch.phases.map(|phases| phases[phase]));
            let tokens = [prefill, decode].map(|phase| phase?.1);
            cells.number(prefill.map(|phase| phase.0)).number(decode.map(|phase| phase.0));
            cells
                .number(tokens[0])
                .number(tokens[1])
                .number(tokens[0].zip(tokens[1]).map(|(a, b)| a.saturating_add(b)));
            cells.number(batch.dp_rank).unix_ms(time.start).unix_ms(time.end);
        });
    }

    /// Writes the pass before `next`. `gap` is the one before `next`.
    fn replace_pass(&mut self, process: usize, next: Option<Pass>, gap: Option<u64>) {
        let next_number = next.as_ref().map(|next| next.number);
        let Some(pass) = std::mem::replace(entry(&mut self.last_passes, process), next) else { return };
        let (Pass { time, number, batch: (size, kind, dp_rank) }, origin) = (pass, &self.origins[process]);
        self.forward.add(time.start, |cells| {
            cells.text(self.forward_name).ms(Some(time.start)).datetime(time.start).datetime(time.end);
            cells.ms(Some(time.duration())).ms(gap.filter(|_| next_number == Some(number + 1)));
            cells.number(size).text(kind).number(Some(number)).number(dp_rank);
            cells.text(&origin.capture).text(&origin.host).unix_ms(time.start).unix_ms(time.end);
        });
    }
}
