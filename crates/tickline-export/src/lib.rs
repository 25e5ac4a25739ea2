//! Writes a [`Timeline`] as Chrome JSON, Perfetto's protobuf or Parquet tables, on several threads, and merges other tools'
//! traces into it. A server never links this crate.

#![forbid(unsafe_code)]

mod foreign;
mod page_cache;
mod perfetto;
mod tables;
mod threads;

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use foreign::Foreign;
use tickline_timeline::chrome::{self, Written};
use tickline_timeline::{AtomicFile, Cut, Error, Summary, Timeline};

/// What to export. In each method, `progress` is as for [`Timeline::walk`].
pub struct Job<'a> {
    /// The captures.
    pub timeline: &'a Timeline,
    /// `None` for the whole.
    pub cut: Option<Cut>,
    /// The most that may be used. One process is read by one thread.
    pub threads: usize,
}

impl Job<'_> {
    /// Writes Chrome trace JSON, in parts of at most `part_bytes`.
    pub fn chrome(
        &self,
        path: &Path,
        part_bytes: u64,
        foreign: Foreign,
        progress: impl FnMut(u64) + Send,
    ) -> Result<(Written, Summary), Error> {
        let mut writers =
            chrome::Writer::several(self.timeline, path, part_bytes, self.thread_count(), Some(page_cache::limiter()));
        let mut summary = threads::walk(self, &mut writers, progress)?;
        summary.warnings.extend(foreign.draw(self, &mut writers[0])?);
        Ok((chrome::Writer::finish_all(writers)?, summary))
    }

    /// Writes Perfetto's protobuf.
    pub fn perfetto(
        &self,
        path: &Path,
        foreign: Foreign,
        progress: impl FnMut(u64) + Send,
    ) -> Result<(Written, Summary), Error> {
        let file = Mutex::new(AtomicFile::create(path, Some(page_cache::limiter()))?);
        let writer = |seat| perfetto::Writer::new(&file, self.timeline.base_ns, seat, self.thread_count());
        let mut writers: Vec<_> = (0..self.thread_count()).map(writer).collect();
        let mut summary = threads::walk(self, &mut writers, progress)?;
        summary.warnings.extend(foreign.draw(self, &mut writers[0])?);
        let spans = writers.into_iter().map(perfetto::Writer::finish).sum::<Result<_, _>>()?;
        Ok((Written { files: vec![unshare(file).publish()?], spans }, summary))
    }

    /// Writes `spans.parquet`, `steps.parquet` and `requests.parquet` into `folder`, which it makes if need be.
    pub fn parquet(&self, folder: &Path, progress: impl FnMut(u64) + Send) -> Result<(Written, Summary), Error> {
        let tables = tables::Tables::create(folder, self)?;
        let mut writers: Vec<_> = (0..self.thread_count()).map(|_| tables::Writer::new(&tables)).collect();
        let summary = threads::walk(self, &mut writers, progress)?;
        let spans = writers.into_iter().map(tables::Writer::finish).sum::<Result<_, _>>()?;
        Ok((Written { files: tables.publish()?, spans }, summary))
    }

    fn thread_count(&self) -> usize {
        self.threads.min(self.timeline.process_count()).max(1)
    }
}

/// A thread's panic ends the export when it is joined, so poison has nothing to add.
fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unshare<T>(shared: Mutex<T>) -> T {
    shared.into_inner().unwrap_or_else(PoisonError::into_inner)
}

fn failure<E: Into<std::io::Error>>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Io { path: path.to_owned(), cause: cause.into() }
}
