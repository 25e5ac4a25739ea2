//! OpenCL event profiling. A span is the time between two markers in an in-order queue that has profiling enabled.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::OnceLock;

use tickline::__private::device::{monotonic_ns, process};
use tickline::Span;

use crate::driver::{driver, output};
use crate::table::Table;
use crate::{ClockPair, DeviceSpan, Refusal, TimedDevice, Timer};

const LIBRARY: &str =
    if cfg!(target_os = "macos") { "/System/Library/Frameworks/OpenCL.framework/OpenCL" } else { "libOpenCL.so.1" };

/// Takes an object, what is asked, the size and place of the answer, and a null pointer.
type Info = unsafe extern "C" fn(usize, u32, usize, *mut c_void, usize) -> c_int;

// Handles are pointers, and are passed as numbers of their size.
driver! {
    LIBRARY;
    queue_info = "clGetCommandQueueInfo"(usize, u32, usize, *mut c_void, usize);
    event_info = "clGetEventInfo"(usize, u32, usize, *mut c_void, usize);
    stamp = "clGetEventProfilingInfo"(usize, u32, usize, *mut c_void, usize);
    retain_context = "clRetainContext"(usize);
    create_queue = "clCreateCommandQueue"(usize, usize, u64, &mut c_int) -> usize;
    mark = "clEnqueueMarkerWithWaitList"(usize, u32, usize, &mut usize);
    finish = "clFinish"(usize);
    release_event = "clReleaseEvent"(usize);
}

const QUEUE_CONTEXT: u32 = 0x1090;
const QUEUE_DEVICE: u32 = 0x1091;
const PROFILING_ENABLE: u64 = 1 << 1;
const EXECUTION_STATUS: u32 = 0x11d3;
const COMMAND_QUEUED: u32 = 0x1280;
const COMMAND_END: u32 = 0x1283;

/// A clock pair is the narrowest of so many brackets.
const BRACKETS: usize = 6;

/// Times what is enqueued on `queue` from now until the result is dropped, which ends `span` too.
///
/// # Safety
///
/// `queue` must be a `cl_command_queue` that outlives the result.
#[inline]
pub unsafe fn time(span: Span, queue: *mut c_void) -> DeviceSpan {
    /// By process and device.
    static DEVICES: Table<(usize, usize), TimedDevice, 64> = Table::new();
    let queue = queue.addr();
    DeviceSpan::on(span, queue, || {
        let driver = load()?;
        let device = ask(driver.queue_info, queue, QUEUE_DEVICE)?;
        DEVICES.get_or_add((process(), device), || {
            let context = ask(driver.queue_info, queue, QUEUE_CONTEXT).unwrap_or(0);
            // SAFETY: it is the queue's context, or null and refused.
            unsafe { (driver.retain_context)(context) };
            let timer = OpenCl { driver, context, device, queue: OnceLock::new() };
            TimedDevice::new(&format!("opencl:{}", DEVICES.values().count()), timer)
        })
    })
}

fn ask<T: Default>(info: Info, object: usize, what: u32) -> Option<T> {
    // SAFETY: each caller gives a live object, and the answer has the size that is stated.
    output(|answer: &mut T| unsafe { info(object, what, size_of::<T>(), std::ptr::from_mut(answer).cast(), 0) })
}

struct OpenCl {
    driver: &'static Driver,
    context: usize,
    device: usize,
    /// The timer's own, which the collector makes.
    queue: OnceLock<usize>,
}

impl OpenCl {
    fn release(&self, event: &mut usize) {
        if *event != 0 {
            // SAFETY: this timer holds a reference to it, and forgets it here.
            unsafe { (self.driver.release_event)(std::mem::take(event)) };
        }
    }

    /// A command is stamped while it is being enqueued, so only that call has to be bracketed.
    fn bracket(&self, queue: usize) -> Option<ClockPair> {
        let (mut event, before_ns) = (0, monotonic_ns());
        self.record(queue, &mut event).ok()?;
        let after_ns = monotonic_ns();
        // SAFETY: the queue is the timer's own, and holds nothing of the program's.
        unsafe { (self.driver.finish)(queue) };
        let device_ns = ask(self.driver.stamp, event, COMMAND_QUEUED);
        self.release(&mut event);
        Some(ClockPair { before_ns, device_ns: device_ns?, after_ns })
    }
}

impl Timer for OpenCl {
    #[inline]
    fn record(&self, queue: usize, event: &mut usize) -> Result<(), Refusal> {
        self.release(event);
        // SAFETY: the queue is alive, and the list to wait for is empty.
        (unsafe { (self.driver.mark)(queue, 0, 0, event) } == 0).then_some(()).ok_or(Refusal::Failed)
    }

    fn is_done(&self, event: usize) -> Result<bool, Refusal> {
        // It counts down to 0, and is negative after an error.
        let status: Option<c_int> = ask(self.driver.event_info, event, EXECUTION_STATUS);
        status.filter(|&status| status >= 0).map(|status| status == 0).ok_or(Refusal::Failed)
    }

    fn read_clock(&self) -> Option<ClockPair> {
        // SAFETY: the context is retained, and has the device. A failure gives null, which later calls refuse.
        let create = || unsafe { (self.driver.create_queue)(self.context, self.device, PROFILING_ENABLE, &mut 0) };
        let queue = *self.queue.get_or_init(create);
        (0..BRACKETS).map_while(|_| self.bracket(queue)).min_by_key(ClockPair::width)
    }

    fn interval(&self, events: &mut [usize; 2]) -> Option<Range<u64>> {
        let [start, end] = events.map(|event| ask(self.driver.stamp, event, COMMAND_END));
        events.iter_mut().for_each(|event| self.release(event));
        Some(start?..end?)
    }
}
