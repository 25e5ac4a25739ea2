//! Writes a job in each format.

use std::path::Path;
use std::sync::Mutex;

use tickline_timeline::chrome::{self, Written};
use tickline_timeline::{AtomicFile, Error, Summary};

use crate::job::Job;
use crate::merge::OtherTraces;
use crate::shared::unshare;
use crate::{page_cache, perfetto, tables, threads};

impl Job<'_> {
    /// Writes Chrome trace JSON, in parts of at most `part_bytes`.
    pub fn chrome(
        &self,
        path: &Path,
        part_bytes: u64,
        others: OtherTraces,
        progress: impl FnMut(u64) + Send,
    ) -> Result<(Written, Summary), Error> {
        let mut writers =
            chrome::Writer::several(self.timeline, path, part_bytes, self.thread_count(), Some(page_cache::limiter()));
        let mut summary = threads::walk(self, &mut writers, progress)?;
        summary.warnings.extend(others.draw(self, &mut writers[0])?);
        Ok((chrome::Writer::finish_all(writers)?, summary))
    }

    /// Writes Perfetto's protobuf.
    pub fn perfetto(
        &self,
        path: &Path,
        others: OtherTraces,
        progress: impl FnMut(u64) + Send,
    ) -> Result<(Written, Summary), Error> {
        let file = Mutex::new(AtomicFile::create(path, Some(page_cache::limiter()))?);
        let writer = |seat| perfetto::Writer::new(&file, self.timeline.base_ns, seat, self.thread_count());
        let mut writers: Vec<_> = (0..self.thread_count()).map(writer).collect();
        let mut summary = threads::walk(self, &mut writers, progress)?;
        summary.warnings.extend(others.draw(self, &mut writers[0])?);
        let spans = writers.into_iter().map(perfetto::Writer::finish).sum::<Result<_, _>>()?;
        Ok((Written { files: vec![unshare(file).publish()?], spans }, summary))
    }

    /// Writes `spans.parquet`, `steps.parquet` and `requests.parquet` into `folder`, which it makes if need be. It replaces
    /// only tables that Tickline wrote.
    pub fn parquet(&self, folder: &Path, progress: impl FnMut(u64) + Send) -> Result<(Written, Summary), Error> {
        let tables = tables::Tables::create(folder, self)?;
        let mut writers: Vec<_> = (0..self.thread_count()).map(|_| tables::Writer::new(&tables)).collect();
        let mut summary = threads::walk(self, &mut writers, progress)?;
        let spans = writers.into_iter().map(tables::Writer::finish).sum::<Result<_, _>>()?;
        let files = tables.publish(&mut summary.warnings)?;
        Ok((Written { files, spans }, summary))
    }
}
