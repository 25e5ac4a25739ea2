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
use std::sync::{Mutex, MutexGuard};

use file::{File, Rows};
use requests::RequestTable;
use slices::{Spans, Steps};
use tickline_format::RequestKey;
use tickline_report::{RequestRow, Requests};
use tickline_timeline::{Capture, Cut, Error, Outcome, Process, Served, Sink, Slice, Tokens};

use crate::job::Job;
use crate::shared::{failure, lock, unshare};

/// What the threads share.
pub(crate) struct Tables<'a> {
    /// By the process's index.
    captures: Vec<(&'a Capture, &'a Process)>,
    base_ns: u64,
    cut: Option<&'a Cut>,
    spans: File,
    steps: File,
    requests: File,
    /// A request may be seen by the processes of several threads.
    request_rows: Mutex<(Requests<'a>, RequestTable)>,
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
            requests: File::create::<RequestTable>(folder)?,
            request_rows: Mutex::new((Requests::new(job.timeline), RequestTable::default())),
        })
    }

    fn add_request(&self, row: &RequestRow, table: &mut RequestTable, failure: &mut Option<Error>) {
        if self.cut.is_none_or(|cut| cut.holds_request(row.key, row.time)) {
            table.push(row, self.captures[row.process].0, self.base_ns);
            append_if_full(table, &self.requests, failure);
        }
    }

    /// Adds the requests of which no process will say more, now that all have been read up to `now`.
    fn settle(&self, now: u64) -> Result<(), Error> {
        let (requests, table) = &mut *lock(&self.request_rows);
        let mut failure = None;
        requests.settle(now, |row| self.add_request(&row, table, &mut failure));
        failure.map_or(Ok(()), Err)
    }

    /// None of the files appears before all are complete.
    pub(crate) fn publish(self, warnings: &mut Vec<String>) -> Result<Vec<PathBuf>, Error> {
        self.settle(u64::MAX)?;
        let (requests, mut table) = unshare(self.request_rows);
        warnings.extend(requests.warning());
        self.requests.append(&mut table)?;
        let files = [self.spans.complete()?, self.steps.complete()?, self.requests.complete()?];
        files.into_iter().map(|file| Ok(file.publish()?)).collect()
    }
}

/// [`Tokens`] that wait for the lock, which is too dear to take for each.
struct HeldTokens {
    process: usize,
    slot: usize,
    key: RequestKey,
    at: u64,
    count: u64,
}

/// One of the threads that write the tables.
pub(crate) struct Writer<'a, 'job> {
    tables: &'a Tables<'job>,
    spans: Spans,
    steps: Steps,
    tokens: Vec<HeldTokens>,
    count: u64,
    failure: Option<Error>,
}

impl<'a, 'job> Writer<'a, 'job> {
    pub(crate) fn new(tables: &'a Tables<'job>) -> Self {
        Self { tables, spans: Spans::default(), steps: Steps::default(), tokens: Vec::new(), count: 0, failure: None }
    }

    /// Returns how many of the program's spans and steps it wrote.
    pub(crate) fn finish(mut self) -> Result<u64, Error> {
        self.tables.spans.append(&mut self.spans)?;
        self.tables.steps.append(&mut self.steps)?;
        Ok(self.count)
    }

    /// Takes the lock, and hands over the tokens that have waited for it.
    fn lock_requests(&mut self) -> MutexGuard<'a, (Requests<'job>, RequestTable)> {
        let mut shared = lock(&self.tables.request_rows);
        for HeldTokens { process, slot, key, at, count } in self.tokens.drain(..) {
            shared.0.add_tokens(&Tokens { process: self.tables.captures[process].1, slot, key, at, count });
        }
        shared
    }
}

#[inline]
fn append_if_full(rows: &mut impl Rows, file: &File, first_failure: &mut Option<Error>) {
    if rows.is_full()
        && let Err(failure) = file.append(rows)
    {
        first_failure.get_or_insert(failure);
        *rows = Default::default();
    }
}

impl Sink for Writer<'_, '_> {
    #[inline]
    fn slice(&mut self, slice: &Slice<'_>) {
        if slice.request.is_some() || slice.is_frame() {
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

    fn request_began(&mut self, process: &Process, request: RequestKey) {
        self.lock_requests().0.begin(process, request);
    }

    fn tokens(&mut self, tokens: &Tokens<'_>) {
        let Tokens { process, slot, key, at, count } = *tokens;
        self.tokens.push(HeldTokens { process: process.index, slot, key, at, count });
    }

    fn request(&mut self, request: &Served<'_>) {
        let (requests, table) = &mut *self.lock_requests();
        requests.end(request, |row| self.tables.add_request(&row, table, &mut self.failure));
    }

    fn checkpoint(&mut self, now: u64) -> Result<(), Error> {
        drop(self.lock_requests());
        self.failure.take().map_or_else(|| self.tables.settle(now), Err)
    }
}
