//! Sorts any number of events by time in bounded memory: sorted runs in a temporary file, merged on reading.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

const RUN_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Span,
    Moment,
    Sample(f64),
    Flow(FlowPoint),
}

/// Where arrows begin or end. A step of a flow does both.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct FlowPoint {
    pub(super) id: u64,
    pub(super) is_end: bool,
    pub(super) is_start: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Item {
    pub(super) kind: Kind,
    /// In nanoseconds since its trace's base.
    pub(super) start: i64,
    pub(super) end: i64,
    /// Places in its trace's tables.
    pub(super) row: usize,
    pub(super) category: usize,
    /// Its name and its args, as in a recording.
    pub(super) fields: Vec<u8>,
}

type Order = (i64, bool, Reverse<i64>);

impl Item {
    /// A parent comes before its children, and a slice before its arrows.
    fn order(&self, base_ns: i64) -> Order {
        (base_ns + self.start, matches!(self.kind, Kind::Flow(_)), Reverse(base_ns + self.end))
    }
}

/// The items of one trace.
pub(super) struct Spool {
    file: File,
    runs: Vec<Range<u64>>,
    held: Vec<Item>,
    held_bytes: usize,
}

impl Spool {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile()?, runs: Vec::new(), held: Vec::new(), held_bytes: 0 })
    }

    pub(super) fn push(&mut self, item: Item) -> io::Result<()> {
        self.held_bytes += size_of::<Item>() + item.fields.capacity();
        self.held.push(item);
        if self.held_bytes < RUN_BYTES { Ok(()) } else { self.end_run() }
    }

    pub(super) fn end_run(&mut self) -> io::Result<()> {
        self.held.sort_by_key(|item| item.order(0));
        let start = self.runs.last().map_or(0, |last| last.end);
        let (mut out, mut end, mut bytes) = (BufWriter::new(&self.file), start, Vec::new());
        for item in std::mem::take(&mut self.held) {
            bytes.clear();
            postcard::to_extend(&item, &mut bytes).map_err(io::Error::other)?;
            out.write_all(&(bytes.len() as u32).to_le_bytes())?;
            out.write_all(&bytes)?;
            end += (size_of::<u32>() + bytes.len()) as u64;
        }
        self.held_bytes = 0;
        self.runs.push(start..end);
        out.flush()
    }
}

struct Run<'a> {
    file: &'a File,
    unread: Range<u64>,
}

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = (self.unread.end - self.unread.start).min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..most], self.unread.start)?;
        self.unread.start += count as u64;
        Ok(count)
    }
}

struct Source<'a> {
    trace: usize,
    base_ns: i64,
    run: BufReader<Run<'a>>,
    head: Option<Item>,
}

/// The items of several traces in one order.
pub(super) struct Merged<'a> {
    sources: Vec<Source<'a>>,
    turns: BinaryHeap<Reverse<(Order, usize)>>,
    bytes: Vec<u8>,
}

impl<'a> Merged<'a> {
    /// Each spool comes with its trace's base, and has ended its last run.
    pub(super) fn new(spools: impl Iterator<Item = (&'a Spool, i64)>) -> io::Result<Self> {
        let sources = spools.enumerate().flat_map(|(trace, (Spool { file, runs, .. }, base_ns))| {
            let runs = runs.iter().map(move |run| BufReader::new(Run { file, unread: run.clone() }));
            runs.map(move |run| Source { trace, base_ns, run, head: None })
        });
        let mut merged = Self { sources: sources.collect(), turns: BinaryHeap::new(), bytes: Vec::new() };
        (0..merged.sources.len()).try_for_each(|index| merged.refill(index))?;
        Ok(merged)
    }

    fn refill(&mut self, index: usize) -> io::Result<()> {
        let Source { base_ns, run, head, .. } = &mut self.sources[index];
        if !run.fill_buf()?.is_empty() {
            let mut length = [0; size_of::<u32>()];
            run.read_exact(&mut length)?;
            self.bytes.resize(u32::from_le_bytes(length) as usize, 0);
            run.read_exact(&mut self.bytes)?;
            let item = head.insert(postcard::from_bytes(&self.bytes).map_err(io::Error::other)?);
            self.turns.push(Reverse((item.order(*base_ns), index)));
        }
        Ok(())
    }

    /// The earliest that is left, with the place of its trace.
    pub(super) fn pop(&mut self) -> io::Result<Option<(usize, Item)>> {
        let Some(Reverse((_, index))) = self.turns.pop() else { return Ok(None) };
        let item = self.sources[index].head.take();
        self.refill(index)?;
        Ok(item.map(|item| (self.sources[index].trace, item)))
    }
}
