//! A device whose timestamps the program supplies. The timers are built on it.

use std::sync::Mutex;

use tickline::__private::device as record;
use tickline::Span;

use crate::table::Table;

/// Further streams of a device share a lane.
const MAX_STREAMS: usize = 128;
/// A clock pair is repeated this often while work is reported, for the captures and segments that begin after it.
const REPEAT_NS: u64 = 100_000_000;

/// A reading of a device's clock, between two of `CLOCK_MONOTONIC`. All are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct ClockPair {
    pub before_ns: u64,
    pub device_ns: u64,
    pub after_ns: u64,
}

impl ClockPair {
    /// Reads the host's clock around `read_device`.
    pub fn around(read_device: impl FnOnce() -> Option<u64>) -> Option<Self> {
        let before_ns = record::monotonic_ns();
        Some(Self { before_ns, device_ns: read_device()?, after_ns: record::monotonic_ns() })
    }

    pub(crate) fn width(&self) -> u64 {
        self.after_ns.abs_diff(self.before_ns)
    }
}

/// A device with a clock of its own. Make each once: its name is kept for as long as the process lives.
///
/// ```
/// use tickline_device::{ClockPair, Device};
///
/// # let read_clock = || Some(1_000);
/// let device = Device::new("npu:0");
/// let span = tickline::span!("forward");
/// let launch = device.launch(&span, 0);
/// drop(span);
///
/// // Later, on any thread:
/// # let (start_ns, end_ns) = (500, 900);
/// if let Some(launch) = launch {
///     device.ran(launch, start_ns, end_ns);
/// }
/// if let Some(pair) = ClockPair::around(read_clock) {
///     device.clock(pair);
/// }
/// ```
pub struct Device {
    pub(crate) name: String,
    streams: Table<usize, u32, MAX_STREAMS>,
    other_streams: u32,
    /// With when it was last recorded.
    last_pair: Mutex<Option<(ClockPair, u64)>>,
}

/// Work that a span has enqueued, whose time is still to come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch(#[doc(hidden)] pub u64);

impl Device {
    /// Its lanes are named after it, so give each device a name of its own.
    pub fn new(name: &str) -> Self {
        let other_streams = record::stream(name, "other streams");
        Self { name: name.to_owned(), streams: Table::new(), other_streams, last_pair: Mutex::new(None) }
    }

    /// Call it in `span`, before enqueueing work on `stream`, which is any number. `None` means that the span is off, and
    /// there is nothing to time. Until [`ran`](Self::ran) is called, the work shows as unfinished.
    #[inline]
    pub fn launch(&self, span: &Span, stream: usize) -> Option<Launch> {
        let ticket = record::ticket(span)?;
        let name = || if stream < 1 << 16 { format!("stream {stream}") } else { format!("stream {stream:#x}") };
        let lane = self.streams.get_or_add(stream, || record::stream(&self.name, &name()));
        record::launch(ticket, lane.copied().unwrap_or(self.other_streams)).then_some(Launch(ticket))
    }

    /// Says when the work ran, in nanoseconds of the device's clock.
    pub fn ran(&self, launch: Launch, start_ns: u64, end_ns: u64) {
        record::ran(launch.0, Some((start_ns, end_ns)));
        let last = self.last_pair.try_lock().ok().and_then(|last| *last);
        if let Some((pair, at)) = last
            && record::monotonic_ns() > at + REPEAT_NS
        {
            self.clock(pair);
        }
    }

    /// Ties the device's clock to the host's. The error grows with the distance from a pair, so give one about every tenth
    /// of a second while there is work.
    pub fn clock(&self, pair: ClockPair) {
        record::clock_pair(
            self.other_streams,
            pair.device_ns,
            pair.before_ns.midpoint(pair.after_ns),
            pair.width().div_ceil(2),
        );
        if let Ok(mut last) = self.last_pair.try_lock() {
            *last = Some((pair, record::monotonic_ns()));
        }
    }
}
