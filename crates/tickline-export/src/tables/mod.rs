//! Spans, steps and requests as Parquet tables. `docs/formats.md` has their schema.

mod columns;
mod file;
mod labels;
mod origin;
mod requests;
mod slices;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use file::{File, Rows};
use requests::Requests;
use slices::{Spans, Steps};
use tickline_format::RequestKey;
use tickline_report::RequestRows;
use tickline_timeline::{Capture, Cut, Error, Outcome, Process, Served, Sink, Slice, Tokens};

use crate::{Job, failure, lock};

/// What the threads share.
pub(crate) struct Tables<'a> {
    /// By the process's index.
    captures: Vec<(&'a Capture, &'a Process)>,
    base_ns: u64,
    cut: Option<&'a Cut>,
    spans: File,
    steps: File,
    requests: File,
    /// Which process's view of a request counts is decided among all of them.
    request_rows: Mutex<(RequestRows, Requests)>,
}

impl<'a> Tables<'a> {
    pub(crate) fn create(folder: &Path, job: &'a Job<'_>) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(failure(folder))?;
        Ok(Self {
            captures: job.timeline.captures().collect(),
            base_ns: job.timeline.base_ns,
            cut: job.cut.as_ref(),
            spans: File::create::<Spans>(folder)?,
            steps: File::create::<Steps>(folder)?,
            requests: File::create::<Requests>(folder)?,
            request_rows: Mutex::new((RequestRows::new(job.timeline), Requests::default())),
        })
    }

    /// Adds the requests of which no process will say more, now that all have been read up to `now`.
    fn settle(&self, now: u64) -> Result<(), Error> {
        let (rows, table) = &mut *lock(&self.request_rows);
        rows.checkpoint(now)?;
        for row in rows.ready().filter(|row| self.cut.is_none_or(|cut| cut.holds_request(row.key, row.time))) {
            table.push(&row, self.captures[row.process].0, self.base_ns);
            if table.is_full() {
                self.requests.append(table)?;
            }
        }
        Ok(())
    }

    /// None of the files appears before all are complete.
    pub(crate) fn publish(self) -> Result<Vec<PathBuf>, Error> {
        self.settle(u64::MAX)?;
        self.requests.append(&mut lock(&self.request_rows).1)?;
        let files = [self.spans.complete()?, self.steps.complete()?, self.requests.complete()?];
        files.into_iter().map(|file| Ok(file.publish()?)).collect()
    }
}

/// A [`Tokens`] that waits for the lock, which is too dear to take for each.
struct HeldChunk {
    process: usize,
    slot: usize,
    key: RequestKey,
    at: u64,
    tokens: u64,
}

/// One of the threads that write the tables.
pub(crate) struct Writer<'a> {
    tables: &'a Tables<'a>,
    spans: Spans,
    steps: Steps,
    chunks: Vec<HeldChunk>,
    count: u64,
    failure: Option<Error>,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(tables: &'a Tables<'a>) -> Self {
        let (spans, steps, chunks, count, failure) = Default::default();
        Self { tables, spans, steps, chunks, count, failure }
    }

    /// Returns how many of the program's spans and steps it wrote.
    pub(crate) fn finish(mut self) -> Result<u64, Error> {
        self.tables.spans.append(&mut self.spans)?;
        self.tables.steps.append(&mut self.steps)?;
        Ok(self.count)
    }

    fn hand_over(&mut self, request: Option<&Served<'_>>) {
        let (rows, _) = &mut *lock(&self.tables.request_rows);
        for HeldChunk { process, slot, key, at, tokens } in self.chunks.drain(..) {
            rows.tokens(&Tokens { process: self.tables.captures[process].1, slot, key, at, count: tokens });
        }
        request.inspect(|request| rows.request(request));
    }
}

#[inline(always)]
fn append_if_full(rows: &mut impl Rows, file: &File, first_failure: &mut Option<Error>) {
    if rows.is_full()
        && let Err(failure) = file.append(rows)
    {
        first_failure.get_or_insert(failure);
        *rows = Default::default();
    }
}

impl Sink for Writer<'_> {
    #[inline]
    fn slice(&mut self, slice: &Slice<'_>) {
        if slice.request.is_some() {
            return;
        }
        let (capture, base_ns) = (self.tables.captures[slice.process.index].0, self.tables.base_ns);
        if let Some((step, is_sampled)) = slice.as_step() {
            self.steps.push(slice, (step.number, is_sampled), capture, base_ns);
            append_if_full(&mut self.steps, &self.tables.steps, &mut self.failure);
        } else {
            self.spans.push(slice, capture, base_ns);
            append_if_full(&mut self.spans, &self.tables.spans, &mut self.failure);
        }
        self.count += u64::from(slice.outcome != Outcome::Moment && !slice.is_derived());
    }

    fn tokens(&mut self, chunk: &Tokens<'_>) {
        let Tokens { process, slot, key, at, count: tokens } = *chunk;
        self.chunks.push(HeldChunk { process: process.index, slot, key, at, tokens });
    }

    fn request(&mut self, request: &Served<'_>) {
        self.hand_over(Some(request));
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        self.hand_over(None);
        self.failure.take().map_or_else(|| self.tables.settle(now), Err)
    }
}
