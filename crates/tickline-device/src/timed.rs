//! The serving thread's side of a timer: two events from a pool, and a note for the collector.

use std::ops::{Deref, Range};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_queue::ArrayQueue;
use tickline::__private::device::{self as record, LossCause};
use tickline::Span;

use crate::collector::{self, Signals};
use crate::{ClockPair, Device, Launch};

/// The most spans of a device whose time is not known yet.
pub(crate) const POOL: usize = 2048;

/// A device's events. Streams and events are its own handles, as numbers. No method may wait for the program's work.
///
/// `record` runs on the serving threads. The others run on one thread of Tickline's, starting with `read_clock`.
pub trait Timer: Send + Sync + 'static {
    /// Puts an event into `stream`. `event` is 0, or what an earlier span left in it.
    fn record(&self, stream: usize, event: &mut usize) -> Result<(), Refusal>;

    /// Whether the device has got to the event.
    fn is_done(&self, event: usize) -> Result<bool, Refusal>;

    /// Reads the device's clock now, as tightly as it can. `None` if it cannot just now.
    fn read_clock(&self) -> Option<ClockPair>;

    /// The device's times for two events that were done before the last `read_clock`. One of the last few seconds succeeded.
    fn interval(&self, events: &mut [usize; 2]) -> Option<Range<u64>>;
}

/// Why a span has no device time. It is counted in the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The stream is being captured into a graph, so nothing runs now.
    Capturing,
    /// The driver gave an error.
    Failed,
}

impl Refusal {
    pub(crate) fn count(self) {
        record::lose(if self == Self::Capturing { LossCause::DeviceCapturing } else { LossCause::DeviceFailed });
    }
}

/// A device with a [`Timer`].
pub struct TimedDevice {
    pub(crate) device: Device,
    pub(crate) timer: Box<dyn Timer>,
    /// The child of a `fork` must leave its parent's handles alone.
    pub(crate) process: AtomicUsize,
    pub(crate) spare: ArrayQueue<[usize; 2]>,
    pub(crate) ended: ArrayQueue<(Launch, [usize; 2])>,
    /// How many pairs of events there are. It orders nothing, and neither does `process`.
    pub(crate) made: AtomicUsize,
    pub(crate) signals: Signals,
}

impl TimedDevice {
    /// It must last as long as the process: keep it in a static. Its thread starts with its first span.
    pub fn new(name: &str, timer: impl Timer) -> Self {
        let (process, made, signals) = Default::default();
        let (spare, ended) = (ArrayQueue::new(POOL), ArrayQueue::new(POOL));
        Self { device: Device::new(name), timer: Box::new(timer), process, spare, ended, made, signals }
    }

    /// Times what is enqueued on `stream` from now until the result is dropped, which ends `span` too.
    #[inline]
    pub fn time(&'static self, span: Span, stream: usize) -> DeviceSpan {
        DeviceSpan::on(span, stream, || Some(self))
    }

    fn begin(&'static self, span: &Span, stream: usize) -> Option<Timing> {
        if self.process.load(Relaxed) != record::process() && !self.start() {
            Refusal::Failed.count();
            return None;
        }
        let make =
            || self.made.try_update(Relaxed, Relaxed, |made| (made < POOL).then_some(made + 1)).ok().map(|_| [0; 2]);
        let Some(mut events) = self.spare.pop().or_else(make) else {
            record::lose(LossCause::DeviceBehind);
            return None;
        };
        let launch = self.device.launch(span, stream);
        match launch.map(|launch| (launch, self.timer.record(stream, &mut events[0]))) {
            Some((launch, Ok(()))) => return Some(Timing { device: self, launch, stream, events }),
            Some((launch, Err(refusal))) => self.give_up(launch, events, refusal),
            None => _ = self.spare.push(events),
        }
        None
    }

    /// Returns whether the device is this process's.
    #[cold]
    fn start(&'static self) -> bool {
        let owner = self.process.compare_exchange(0, record::process(), Relaxed, Relaxed);
        if owner.is_ok() {
            collector::start(self);
        }
        owner.is_ok() || owner == Err(record::process())
    }

    #[cold]
    pub(crate) fn give_up(&self, launch: Launch, events: [usize; 2], refusal: Refusal) {
        record::ran(launch.0, None);
        refusal.count();
        let _ = self.spare.push(events);
    }
}

/// A span that is timed on its device too. It ends when this guard is dropped.
#[must_use = "the span ends when this guard is dropped"]
pub struct DeviceSpan {
    timing: Option<Timing>,
    span: Span,
}

impl DeviceSpan {
    /// For a device that is found only if the span is on.
    #[inline]
    pub(crate) fn on(span: Span, stream: usize, find: impl FnOnce() -> Option<&'static TimedDevice>) -> Self {
        /// Out of line, so that a span which is off has only a branch to pass.
        #[inline(never)]
        fn begin(span: &Span, stream: usize, find: impl FnOnce() -> Option<&'static TimedDevice>) -> Option<Timing> {
            let Some(device) = find() else {
                Refusal::Failed.count();
                return None;
            };
            device.begin(span, stream)
        }
        Self { timing: record::ticket(&span).and_then(|_| begin(&span, stream, find)), span }
    }
}

/// The span is dropped after this, so the second event is recorded inside it.
impl Drop for DeviceSpan {
    #[inline]
    fn drop(&mut self) {
        if let Some(timing) = self.timing.take() {
            timing.end();
        }
    }
}

impl Deref for DeviceSpan {
    type Target = Span;

    fn deref(&self) -> &Span {
        &self.span
    }
}

struct Timing {
    device: &'static TimedDevice,
    launch: Launch,
    stream: usize,
    events: [usize; 2],
}

impl Timing {
    fn end(mut self) {
        if self.device.process.load(Relaxed) != record::process() {
            return;
        }
        match self.device.timer.record(self.stream, &mut self.events[1]) {
            // It has room for the whole pool.
            Ok(()) => _ = self.device.ended.push((self.launch, self.events)),
            Err(refusal) => self.device.give_up(self.launch, self.events, refusal),
        }
    }
}
