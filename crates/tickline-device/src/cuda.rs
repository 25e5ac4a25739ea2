//! CUDA events, through the driver API of CUDA 12 and 13.
//!
//! It never initialises CUDA, makes a context or synchronises, and it keeps out of graph captures. Events give only
//! differences, as `f32` milliseconds, so each is measured against an anchor of a few milliseconds later, on a stream of the
//! timer's own.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::Mutex;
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

/// What `cuda.h` gives for events.
const RESOLUTION_NS: u64 = 500;
/// An anchor is the narrowest of so many brackets.
const BRACKETS: usize = 3;
/// How long it spins for an anchor, and then how long it sleeps for one.
const SPIN_NS: u64 = 100_000;
const WAIT_NS: u64 = 100_000_000;

/// Times what is enqueued on `stream` from now until the result is dropped, which ends `span` too.
///
/// # Safety
///
/// `stream` must be a `CUstream` or a `cudaStream_t` that outlives the result, or null for the legacy default stream. Its
/// context must not be destroyed while the process records.
#[inline]
pub unsafe fn time(span: Span, stream: *mut c_void) -> DeviceSpan {
    /// By process and context.
    static CONTEXTS: Table<(usize, usize), TimedDevice, 64> = Table::new();
    let stream = stream.addr();
    DeviceSpan::on(span, stream, || {
        let driver = load()?;
        // SAFETY: the caller vouches for the stream.
        let context = output(|context| unsafe { (driver.stream_context)(stream, context) })?;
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
    /// The last anchor's event and device time. The first is far from 0, which counts as no timestamp.
    last: Option<(usize, u64)>,
    spare: Vec<usize>,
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

    fn elapsed_ns(&self, earlier: usize, later: usize) -> Option<u64> {
        // SAFETY: both are events that this timer made.
        output(|ms| unsafe { (self.driver.elapsed)(ms, earlier, later) }).map(|ms| (f64::from(ms) * 1e6).round() as u64)
    }

    /// The host's times before the event was recorded and after it was seen done.
    fn bracket(&self, stream: usize, event: usize) -> Option<Range<u64>> {
        let before = monotonic_ns();
        // SAFETY: both are this timer's.
        (unsafe { (self.driver.record)(event, stream) } == 0).then_some(())?;
        while !self.is_done(event).ok()? {
            match monotonic_ns() - before {
                ..SPIN_NS => std::hint::spin_loop(),
                SPIN_NS..WAIT_NS => std::thread::sleep(Duration::from_nanos(SPIN_NS)),
                _ => return None,
            }
        }
        Some(before - RESOLUTION_NS..monotonic_ns() + RESOLUTION_NS)
    }
}

impl Timer for Cuda {
    #[inline]
    fn record(&self, stream: usize, event: &mut usize) -> Result<(), Refusal> {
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
        while anchors.spare.len() < BRACKETS {
            anchors.spare.push(self.create_event()?);
        }
        let brackets = anchors
            .spare
            .iter()
            .enumerate()
            .map_while(|(index, &event)| Some((index, self.bracket(anchors.stream, event)?)));
        let (best, host) = brackets.min_by_key(|(_, host)| host.end - host.start)?;
        let event = anchors.spare[best];
        let device_ns = anchors.last.map_or(Some(1 << 50), |(last, ns)| Some(ns + self.elapsed_ns(last, event)?))?;
        anchors.spare.swap_remove(best);
        anchors.spare.extend(anchors.last.replace((event, device_ns)).map(|(last, _)| last));
        Some(ClockPair { before_ns: host.start, device_ns, after_ns: host.end })
    }

    fn interval(&self, &mut [start, end]: &mut [usize; 2]) -> Option<Range<u64>> {
        let (anchor, anchor_ns) = self.anchors.lock().ok()?.last?;
        let end_ns = anchor_ns.checked_sub(self.elapsed_ns(end, anchor)?)?;
        Some(end_ns.checked_sub(self.elapsed_ns(start, end)?)?..end_ns)
    }
}
