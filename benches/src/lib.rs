//! The floor, and how a case is timed beside it.

use std::hint::black_box;
use std::pin::pin;
use std::task::{Context, Waker};

use serde::{Deserialize, Serialize};

/// How many spans the flat-out cases record.
pub const FLAT_OUT: u64 = 20_000_000;

const PASSES: usize = 61;

/// What a case prints, as one line of JSON.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Measured {
    /// For one operation.
    pub ns: f64,
    /// For what it is compared with, in the same run.
    pub reference_ns: f64,
    /// The median of the ratios of neighbouring passes.
    pub ratio: f64,
    pub emitted: u64,
    /// Where the case can count by itself.
    pub recorded: Option<u64>,
    pub note: String,
}

impl Measured {
    pub fn print(&self) {
        println!("{}", serde_json::to_string(self).expect("plain data"));
    }

    /// For operations that record several spans each.
    pub fn per_span(self, spans: u64) -> Self {
        let count = spans as f64;
        Self { ns: self.ns / count, ratio: self.ratio / count, emitted: self.emitted * spans, ..self }
    }
}

#[inline(always)]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction.
    let ticks = unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(target_arch = "aarch64")]
    let ticks: u64;
    #[cfg(target_arch = "aarch64")]
    // SAFETY: Linux lets programs read the virtual counter.
    unsafe {
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks)
    };
    ticks
}

fn clock_ns(clock: libc::clockid_t) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
}

pub fn process_cpu_ns() -> f64 {
    clock_ns(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// The thread's CPU time for one call of `operation`, out of `count`.
#[inline(never)]
pub fn pass(count: u64, operation: impl Fn(u64)) -> f64 {
    let start = clock_ns(libc::CLOCK_THREAD_CPUTIME_ID);
    for index in 0..count {
        operation(black_box(index));
    }
    (clock_ns(libc::CLOCK_THREAD_CPUTIME_ID) - start) / count as f64
}

/// Two reads of the CPU's counter and a 16-byte store.
pub fn floor_pass(count: u64) -> f64 {
    let slots = [const { std::cell::Cell::new([0; 2]) }; 256];
    let slots = black_box(&slots);
    pass(count, |index| slots[index as usize % 256].set([ticks(), ticks()]))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Takes turns between a pass of the reference and a pass of the case, so that both meet the same machine.
pub fn compare(count: u64, mut reference: impl FnMut() -> f64, mut case: impl FnMut() -> f64) -> Measured {
    let pairs: Vec<(f64, f64)> = (0..PASSES).map(|_| (reference(), case())).collect();
    let median_of = |part: fn(&(f64, f64)) -> f64| median(pairs.iter().map(part).collect());
    Measured {
        ns: median_of(|pair| pair.1),
        reference_ns: median_of(|pair| pair.0),
        ratio: median_of(|pair| pair.1 / pair.0),
        emitted: count * PASSES as u64,
        ..Measured::default()
    }
}

pub fn beside_floor(count: u64, operation: impl Fn(u64) + Copy) -> Measured {
    compare(count, || floor_pass(100_000), || pass(count, operation))
}

/// `ns` is what `operation` adds to an empty loop.
pub fn beside_empty_loop(operation: impl Fn(u64) + Copy) -> Measured {
    let count = 1_000_000;
    let measured = compare(count, || pass(count, |_| {}), || pass(count, operation));
    Measured { ns: (measured.ratio - 1.0) * measured.reference_ns, ..measured }
}

/// The CPU time of the whole process for each of `count` spans, all of which `work` must see written.
pub fn whole_process(count: u64, work: impl FnOnce()) -> Measured {
    let floors = || (0..15).map(|_| floor_pass(200_000));
    let before: Vec<f64> = floors().collect();
    let start = process_cpu_ns();
    work();
    let ns = (process_cpu_ns() - start) / count as f64;
    let reference_ns = median(before.into_iter().chain(floors()).collect());
    Measured { ns, reference_ns, ratio: ns / reference_ns, emitted: count, ..Measured::default() }
}

#[inline(always)]
pub fn poll_once(future: impl Future) {
    assert!(black_box(pin!(future)).poll(&mut Context::from_waker(Waker::noop())).is_ready());
}

/// The name of the case that this process is to run.
pub fn case() -> String {
    std::env::args().nth(1).expect("the name of a case")
}
