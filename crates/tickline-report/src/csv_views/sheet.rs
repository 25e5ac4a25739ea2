//! One CSV file, with its rows in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::{Display, Write};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tickline_timeline::{AtomicFile, Error, printable};

use crate::replace::check_replaceable;

/// Rows come as they end, and are written as they start. So many bytes of them wait for earlier ones.
const MAX_WAITING_BYTES: usize = 8 << 20;
/// Ends each cell of a waiting row. No cell holds a control character.
const END_OF_CELL: char = '\n';

pub(super) struct Sheet {
    path: PathBuf,
    writer: csv::Writer<AtomicFile>,
    base_ns: u64,
    /// Each with its time and its serial number.
    waiting: BinaryHeap<Reverse<(u64, u64, Box<str>)>>,
    waiting_bytes: usize,
    pub(super) rows: u64,
    failure: Option<csv::Error>,
}

impl Sheet {
    pub(super) fn create(path: &Path, header: &str, base_ns: u64) -> Result<Self, Error> {
        check_replaceable(path, |path| has_header(path, header))?;
        let mut writer =
            csv::WriterBuilder::new().buffer_capacity(1 << 16).from_writer(AtomicFile::create(path, None)?);
        let failure = writer.write_record(header.split(',')).err();
        Ok(Self {
            path: path.to_owned(),
            writer,
            base_ns,
            waiting: BinaryHeap::new(),
            waiting_bytes: 0,
            rows: 0,
            failure,
        })
    }

    /// A failure is kept for [`check`](Self::check).
    pub(super) fn add(&mut self, at: u64, fill: impl FnOnce(&mut Cells)) {
        let mut cells = Cells { line: String::with_capacity(256), base_ns: self.base_ns };
        fill(&mut cells);
        self.rows += 1;
        self.waiting_bytes += cells.line.len();
        self.waiting.push(Reverse((at, self.rows, cells.line.into())));
        self.write_down_to(MAX_WAITING_BYTES);
    }

    fn write_down_to(&mut self, bytes: usize) {
        while self.waiting_bytes > bytes
            && let Some(Reverse((.., line))) = self.waiting.pop()
        {
            self.waiting_bytes -= line.len();
            if self.failure.is_none() {
                self.failure = self.writer.write_record(line.split_terminator(END_OF_CELL)).err();
            }
        }
    }

    pub(super) fn check(&mut self) -> Result<(), Error> {
        self.failure.take().map_or(Ok(()), |cause| Err(Error::Io { path: self.path.clone(), cause: cause.into() }))
    }

    pub(super) fn publish(mut self) -> Result<PathBuf, Error> {
        self.write_down_to(0);
        self.check()?;
        Ok(self
            .writer
            .into_inner()
            .map_err(|error| Error::Io { path: self.path, cause: error.into_error() })?
            .publish()?)
    }
}

/// The header is all that tells a CSV file of ours from another.
fn has_header(path: &Path, header: &str) -> bool {
    let mut start = vec![0; header.len() + 1];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
    is_read && start.strip_suffix(b"\n") == Some(header.as_bytes())
}

/// A row that is being filled, from the left.
pub(super) struct Cells {
    line: String,
    base_ns: u64,
}

impl Cells {
    /// The program's text. A spreadsheet would run one that starts like a formula, so that gets a `'` before it.
    pub(super) fn text(&mut self, text: &str) -> &mut Self {
        // Without an early exit, the check is vectorised.
        let is_plain = text.bytes().fold(true, |is_plain, byte| is_plain & matches!(byte, b' '..=b'~'));
        let text = if is_plain { text.into() } else { printable(text) };
        let is_formula = text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
        self.line.extend([if is_formula { "'" } else { "" }, &text]);
        self.line.push(END_OF_CELL);
        self
    }

    /// What is not known stays empty.
    pub(super) fn number(&mut self, number: Option<impl Display>) -> &mut Self {
        if let Some(number) = number {
            let _ = write!(self.line, "{number}");
        }
        self.line.push(END_OF_CELL);
        self
    }

    /// To four decimals.
    pub(super) fn rounded(&mut self, number: Option<f64>) -> &mut Self {
        self.number(number.map(|number| (number * 1e4).round() / 1e4))
    }

    /// A length of time in milliseconds, to the nanosecond.
    pub(super) fn ms(&mut self, ns: Option<u64>) -> &mut Self {
        if let Some(ns) = ns {
            let _ = write!(self.line, "{}.{:06}", ns / 1_000_000, ns % 1_000_000);
        }
        self.line.push(END_OF_CELL);
        self
    }

    /// A time on the timeline as Unix milliseconds, to the microsecond, which is what a double holds.
    pub(super) fn unix_ms(&mut self, at: u64) -> &mut Self {
        let micros = self.base_ns.saturating_add(at) / 1000;
        self.number(Some(format_args!("{}.{:03}", micros / 1000, micros % 1000)))
    }

    /// A time on the timeline as `YYYY-MM-DD HH:MM:SS:ffffff`, in UTC.
    pub(super) fn datetime(&mut self, at: u64) -> &mut Self {
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.base_ns.saturating_add(at));
        let text = humantime::format_rfc3339_micros(time).to_string();
        self.line.extend([&text[..10], " ", &text[11..19], ":", &text[20..26]]);
        self.line.push(END_OF_CELL);
        self
    }
}
