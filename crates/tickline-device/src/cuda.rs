//! CUDA events, through the driver API of CUDA 12 and 13.
//!
//! It never initialises CUDA, makes a context or synchronises, and it keeps out of graph captures. Events give only
//! differences, as `f32` milliseconds, so each is measured against a recent anchor: an event on a stream of the timer's
//! own, whose time on the host's clock is known.

use std::ffi::{c_int, c_void};
use std::ops::{Range, RangeInclusive};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tickline::__private::device::{monotonic_ns, process};
use tickline::Span;

use crate::driver::{driver, output};
use crate::table::Table;
use crate::{ClockPair, DeviceSpan, Refusal, TimedDevice, Timer};

// Handles are pointers, and are passed as numbers of their size.
driver! {
    "libcuda.so.1";
    stream_context = "cuStreamGetCtx"(usize, &mut usize);
    is_capturing = "cuStreamIsCapturing"(usize, &mut c_int);
    create_stream = "cuStreamCreate"(&mut usize, u32);
    push_context = "cuCtxPushCurrent_v2"(usize);
    pop_context = "cuCtxPopCurrent_v2"(&mut usize);
    set_context = "cuCtxSetCurrent"(usize);
    current_context = "cuCtxGetCurrent"(&mut usize);
    device = "cuDeviceGet"(&mut c_int, c_int);
    primary_context_state = "cuDevicePrimaryCtxGetState"(c_int, &mut u32, &mut c_int);
    retain_primary_context = "cuDevicePrimaryCtxRetain"(&mut usize, c_int);
    context_device = "cuCtxGetDevice"(&mut c_int);
    exchange_capture_mode = "cuThreadExchangeStreamCaptureMode"(&mut c_int);
    create_event = "cuEventCreate"(&mut usize, u32);
    record = "cuEventRecord"(usize, usize);
    query = "cuEventQuery"(usize);
    elapsed = "cuEventElapsedTime_v2" | "cuEventElapsedTime"(&mut f32, usize, usize);
}

const NOT_READY: c_int = 600;
/// For the legacy stream, while a blocking stream is being captured.
const CAPTURE_IMPLICIT: c_int = 906;
const NON_BLOCKING: u32 = 1;
const RELAXED: c_int = 2;

/// Null, `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`. They mean a stream of whichever context is current.
const DEFAULT_STREAMS: RangeInclusive<usize> = 0..=2;

/// What `cuda.h` gives for events.
const RESOLUTION_NS: u64 = 500;
/// An anchor is the narrowest of so many brackets.
const BRACKETS: usize = 3;
/// How long it spins for an anchor.
const SPIN_NS: u64 = 100_000;
/// Streams share a few hardware queues, so an anchor can wait behind the program's work. Waiting for it takes CPU time, and is
/// done only once the last anchor is so old, and for so long at a time.
const RENEWAL_NS: u64 = 1_000_000_000;
const WAIT_NS: u64 = 100_000_000;

/// Times what is enqueued on `stream` from now until the result is dropped, which ends `span` too.
///
/// # Safety
///
/// `stream` must be a `CUstream` or a `cudaStream_t` that outlives the result, or null for the legacy default stream. Its
/// context must not be destroyed while the process records.
#[inline]
pub unsafe fn time(span: Span, stream: *mut c_void) -> DeviceSpan {
    // SAFETY: the rule is the same.
    unsafe { time_on_device(span, stream, None) }
}

/// As [`time`], where a default stream is that of the device `ordinal` and not of the thread's current one.
///
/// # Safety
///
/// As for [`time`].
#[doc(hidden)]
#[inline]
pub unsafe fn time_on_device(span: Span, stream: *mut c_void, ordinal: Option<c_int>) -> DeviceSpan {
    /// By process and context.
    static CONTEXTS: Table<(usize, usize), TimedDevice, 64> = Table::new();
    let stream = stream.addr();
    DeviceSpan::on(span, stream, || {
        let driver = load()?;
        let is_default = DEFAULT_STREAMS.contains(&stream);
        // SAFETY: the caller vouches for the stream.
        let own_context = || output(|context| unsafe { (driver.stream_context)(stream, context) });
        let context = match ordinal.filter(|_| is_default) {
            Some(ordinal) => primary_context(driver, ordinal),
            // The runtime gives a thread the first device's context at its first call, which is still to come.
            None => own_context().or_else(|| is_default.then(|| primary_context(driver, 0))?),
        }?;
        CONTEXTS.get_or_add((process(), context), || {
            let timer = Cuda { driver, context, anchors: Mutex::default() };
            // SAFETY: the call only writes its output.
            let ordinal = timer.in_context(|| output(|ordinal| unsafe { (driver.context_device)(ordinal) }));
            let earlier =
                CONTEXTS.values().filter(|it| it.device.name.split(' ').next() == Some(&name(ordinal))).count();
            TimedDevice::new(
                &if earlier == 0 { name(ordinal) } else { format!("{} context {}", name(ordinal), earlier + 1) },
                timer,
            )
        })
    })
}

/// The context that the runtime uses for a device. `None` until the program has made it, as retaining it would do that.
fn primary_context(driver: &Driver, ordinal: c_int) -> Option<usize> {
    /// By process and ordinal. Each is retained once.
    static RETAINED: Table<(usize, c_int), OnceLock<usize>, 64> = Table::new();
    let retained = RETAINED.get_or_add((process(), ordinal), OnceLock::new)?;
    if let Some(&context) = retained.get() {
        return Some(context);
    }
    // SAFETY: the calls only write their outputs.
    let context = unsafe {
        let device = output(|device| (driver.device)(device, ordinal))?;
        output(|is_active| (driver.primary_context_state)(device, &mut 0, is_active)).filter(|&is| is != 0)?;
        output(|context| (driver.retain_primary_context)(context, device))?
    };
    Some(*retained.get_or_init(|| context))
}

fn name(ordinal: Option<c_int>) -> String {
    format!("cuda:{}", ordinal.unwrap_or(0))
}

struct Cuda {
    driver: &'static Driver,
    context: usize,
    /// Only the collector takes it.
    anchors: Mutex<Anchors>,
}

#[derive(Default)]
struct Anchors {
    stream: usize,
    last: Option<Anchor>,
    /// An event that has been recorded and was not done, with the host's time before that was last seen.
    pending: Option<(usize, u64)>,
    spare: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Anchor {
    event: usize,
    /// That of the first is far from 0, which counts as no timestamp.
    device_ns: u64,
    host_ns: u64,
}

impl Cuda {
    fn in_context<T>(&self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        // SAFETY: the context is alive, and the thread gets its own back.
        unsafe {
            ((self.driver.push_context)(self.context) == 0).then(|| (work(), (self.driver.pop_context)(&mut 0)).0)?
        }
    }

    #[cold]
    fn create_event(&self) -> Option<usize> {
        // SAFETY: the call only writes its output.
        self.in_context(|| output(|event| unsafe { (self.driver.create_event)(event, 0) }))
    }

    /// It is negative if `to` came first.
    fn elapsed_ns(&self, from: usize, to: usize) -> Option<i64> {
        // SAFETY: both are events that this timer made.
        output(|ms| unsafe { (self.driver.elapsed)(ms, from, to) }).map(|ms| (f64::from(ms) * 1e6).round() as i64)
    }

    /// Gives an event with the host's times before and after the device got to it, if that happens within `patience_ns`.
    fn bracket(&self, anchors: &mut Anchors, patience_ns: u64) -> Option<(usize, Range<u64>)> {
        // Nothing tells when an event was done while nobody looked.
        if let Some((event, _)) = anchors.pending.take_if(|&mut (event, _)| self.is_done(event) != Ok(false)) {
            anchors.spare.push(event);
        }
        if anchors.pending.is_none() {
            let event = anchors.spare.pop().or_else(|| self.create_event())?;
            anchors.pending = Some((event, monotonic_ns()));
            // SAFETY: both are this timer's.
            (unsafe { (self.driver.record)(event, anchors.stream) } == 0).then_some(())?;
        }
        let ((event, not_done_ns), began) = (anchors.pending.as_mut()?, monotonic_ns());
        loop {
            let now = monotonic_ns();
            if self.is_done(*event).ok()? {
                let bracket = (*event, *not_done_ns - RESOLUTION_NS..monotonic_ns() + RESOLUTION_NS);
                anchors.pending = None;
                return Some(bracket);
            }
            // The device writes an event's time a little before a query can see it.
            *not_done_ns = (*not_done_ns).max(now - SPIN_NS);
            match now - began {
                ..SPIN_NS => std::hint::spin_loop(),
                waited if waited < patience_ns => std::thread::sleep(Duration::from_nanos(SPIN_NS)),
                _ => return None,
            }
        }
    }

    fn record_in_context(&self, stream: usize, event: &mut usize) -> Result<(), Refusal> {
        let mut status = 0;
        // SAFETY: the caller of `time` vouches for the stream.
        match (unsafe { (self.driver.is_capturing)(stream, &mut status) }, status) {
            (0, 0) => {}
            (0 | CAPTURE_IMPLICIT, _) => return Err(Refusal::Capturing),
            _ => return Err(Refusal::Failed),
        }
        if *event == 0 {
            *event = self.create_event().ok_or(Refusal::Failed)?;
        }
        // SAFETY: as above, and the event is of the stream's context.
        (unsafe { (self.driver.record)(*event, stream) } == 0).then_some(()).ok_or(Refusal::Failed)
    }
}

impl Timer for Cuda {
    #[inline]
    fn record(&self, stream: usize, event: &mut usize) -> Result<(), Refusal> {
        // SAFETY: the call only writes its output.
        let current = || output(|context| unsafe { (self.driver.current_context)(context) });
        if DEFAULT_STREAMS.contains(&stream) && current() != Some(self.context) {
            return self.in_context(|| Some(self.record_in_context(stream, event))).unwrap_or(Err(Refusal::Failed));
        }
        self.record_in_context(stream, event)
    }

    fn is_done(&self, event: usize) -> Result<bool, Refusal> {
        // SAFETY: this timer made the event.
        match unsafe { (self.driver.query)(event) } {
            0 => Ok(true),
            NOT_READY => Ok(false),
            _ => Err(Refusal::Failed),
        }
    }

    fn read_clock(&self) -> Option<ClockPair> {
        let anchors = &mut *self.anchors.lock().ok()?;
        if anchors.stream == 0 {
            // SAFETY: the context is alive, and the calls change only this thread. In the default mode, its queries would
            // wreck the captures of others.
            anchors.stream = unsafe {
                (self.driver.exchange_capture_mode)(&mut { RELAXED });
                (self.driver.set_context)(self.context);
                output(|stream| (self.driver.create_stream)(stream, NON_BLOCKING))?
            };
        }
        let is_due = anchors.last.is_none_or(|last| monotonic_ns() > last.host_ns + RENEWAL_NS);
        let first = self.bracket(anchors, if is_due { WAIT_NS } else { 0 })?;
        let others = std::iter::from_fn(|| self.bracket(anchors, 0)).take(BRACKETS - 1);
        let mut brackets: Vec<_> = others.chain([first]).collect();
        brackets.sort_by_key(|(_, host)| host.end - host.start);
        let (event, host) = brackets.swap_remove(0);
        anchors.spare.extend(brackets.into_iter().map(|(event, _)| event));

        let since_last = |last: Anchor| last.device_ns.checked_add_signed(self.elapsed_ns(last.event, event)?);
        let device_ns = anchors.last.map_or(Some(1 << 50), since_last)?;
        let replaced = anchors.last.replace(Anchor { event, device_ns, host_ns: host.end });
        anchors.spare.extend(replaced.map(|last| last.event));
        Some(ClockPair { before_ns: host.start, device_ns, after_ns: host.end })
    }

    fn interval(&self, &mut [start, end]: &mut [usize; 2]) -> Option<Range<u64>> {
        let anchor = self.anchors.lock().ok()?.last?;
        let end_ns = anchor.device_ns.checked_add_signed(self.elapsed_ns(anchor.event, end)?)?;
        Some(end_ns.checked_add_signed(-self.elapsed_ns(start, end)?)?..end_ns)
    }
}
