//! Tickline's cases. The settings come from the environment, and the parent counts what reached the disk.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tickline::__private::macros::{Site, SiteKind};
use tickline::{Level, Profiled, Request, counter, event, profile_span, span, step, then};
use tickline_benches::*;
use tracing::Instrument;
use tracing_subscriber::prelude::*;

const COUNT: u64 = 100_000;

static IS_DISK_STALLED: AtomicBool = AtomicBool::new(false);

/// Comes before the C library's, so that a case can stall its own disk.
#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(descriptor: i32, bytes: *const libc::c_void, length: usize, offset: i64) -> isize {
    while IS_DISK_STALLED.load(Relaxed) {
        std::thread::sleep(Duration::from_millis(5));
    }
    // SAFETY: the arguments are the caller's.
    unsafe { libc::syscall(libc::SYS_pwrite64, descriptor, bytes, length, offset) as isize }
}

#[inline(always)]
fn bare(_: u64) {
    let _span = span!("bare");
}

#[profile_span]
async fn ready(value: u64) -> u64 {
    value
}

fn nest(depth: u64) {
    let _span = span!("nested");
    if depth > 1 {
        nest(black_box(depth - 1));
    }
}

/// What `nested_step` records, with the step itself.
const NESTED_SPANS: u64 = 1 + 33 * 3;

fn nested_step(number: u64) {
    let _step = step!("decode", number);
    for index in 0..33 {
        let _layer = span!("layer", index);
        let _attention = span!("attention", tokens = number % 512, backend = black_box("flash"));
        let _kernel = span!("kernel", share = index as f64 * 0.5);
    }
}

fn main() {
    let measured = match case().as_str() {
        "on" => beside_floor(COUNT, bare),
        "then" => {
            let phases = |_| {
                let mut phase = span!("first");
                for _ in 1..100 {
                    phase = then!(phase, "next");
                }
            };
            beside_floor(COUNT / 100, phases).per_span(100)
        }
        "fields" => beside_floor(COUNT / 2, |index| {
            let _span = span!("fields", index, share = index as f64 * 0.5, kind = black_box("decode"));
        }),
        "off" => beside_empty_loop(bare),
        "on_then_off" => {
            tickline::start();
            bare(0);
            tickline::stop();
            beside_empty_loop(bare)
        }
        "thinned" => {
            let _step = step!("decode", 1);
            beside_floor(COUNT, bare)
        }
        "step" => beside_floor(COUNT / 2, |number| drop(step!("decode", number))),
        "event" => beside_floor(COUNT, |_| event!("event")),
        "counter" => beside_floor(COUNT, |value| counter!("counter", value)),
        "async" => beside_floor(COUNT / 5, |index| poll_once(ready(index))),
        "in_span" => beside_floor(COUNT / 10, |index| poll_once(async move { index }.in_span(span!("ready")))),
        "named" => beside_floor(COUNT / 2, |_| drop(span!(black_box("layer 17")))),
        "deep" => beside_floor(COUNT / 200, |_| nest(200)).per_span(200),
        "long_text" => {
            let text = "x".repeat(1000);
            beside_floor(2000, |_| drop(span!("long", text = black_box(&text))))
        }
        "layer" => through_layer(|_| drop(tracing::info_span!("bare").entered())),
        "layer_fields" => through_layer(|index| drop(tracing::info_span!("fields", index, share = 0.5).entered())),
        "layer_async" => {
            through_layer(|index| poll_once(async move { index }.instrument(tracing::info_span!("ready"))))
        }
        "request_event" => {
            let requests = batch(64);
            beside_floor(COUNT, |index| requests[index as usize % 64].tokens(1))
        }
        "request_whole" => {
            let ids: Vec<_> = (0..1 << 16).map(id).collect();
            let next = std::cell::Cell::new(0);
            let whole = |_| {
                let request = Request::new(&ids[next.replace(next.get() + 1) % ids.len()]);
                request.arrived(100);
                request.state("RUNNING");
                request.tokens(1);
                request.finished();
            };
            beside_floor(COUNT / 10, whole)
        }
        "members_plain" => members(64, |step, requests| step.requests(requests.iter().copied())),
        "members_64" => {
            members(64, |step, requests| step.requests(requests.iter().map(|request| request.in_decode(1))))
        }
        "members_256" => {
            members(256, |step, requests| step.requests(requests.iter().map(|request| request.in_decode(1))))
        }
        "serving" => serving(),
        "short_serving" => short_serving(),
        "many_sites" => many_sites(),
        "cold" => cold_cache(),
        "two_threads" => two_threads(),
        "tail" => tail(),
        "tail_stalled" => {
            IS_DISK_STALLED.store(true, Relaxed);
            let measured = tail();
            IS_DISK_STALLED.store(false, Relaxed);
            measured
        }
        "tail_sampled" => {
            let step = |number: u64| {
                let _step = step!("decode", 2 * number + 1);
                (0..100).for_each(bare);
            };
            beside_floor(COUNT / 200, step).per_span(101)
        }
        "metered_step" => metered_step(Duration::ZERO),
        "metered_apart" => metered_step(Duration::from_micros(500)),
        "short_steps" => short_steps(),
        "latency" => latency(),
        "standby" => standby(),
        "exit_stalled" => {
            bare(0);
            tickline::flush();
            IS_DISK_STALLED.store(true, Relaxed);
            bare(0);
            Measured { emitted: 2, ..Measured::default() }
        }
        "flat_out" => whole_process(FLAT_OUT, || {
            pass(FLAT_OUT, bare);
            tickline::flush();
        }),
        "flat_out_nested" => whole_process(FLAT_OUT, || {
            pass(FLAT_OUT / NESTED_SPANS, nested_step);
            tickline::flush();
        }),
        "mixed" => mixed(),
        other => panic!("no case {other}"),
    };
    measured.print();
}

/// Beside a `Registry` with a layer that does nothing.
fn through_layer(operation: impl Fn(u64) + Copy) -> Measured {
    struct Nothing;
    impl<S: tracing::Subscriber> tracing_subscriber::Layer<S> for Nothing {}
    let nothing = tracing::Dispatch::new(tracing_subscriber::registry().with(Nothing));
    let layer = tracing::Dispatch::new(tracing_subscriber::registry().with(tickline::layer()));
    let under = |dispatch| tracing::dispatcher::with_default(dispatch, || pass(COUNT / 10, operation));
    compare(COUNT / 10, || under(&nothing), || (under(&layer), tickline::flush()).0)
}

fn id(number: u64) -> String {
    format!("chatcmpl-{number:032x}")
}

fn batch(size: u64) -> Vec<Request> {
    (0..size).map(id).map(Request::new).collect()
}

/// What naming them adds to a step.
fn members(size: u64, name: impl Fn(&tickline::Step, &[Request]) + Copy) -> Measured {
    let requests = batch(size);
    let added = || {
        pass(2000, |number| name(&step!("decode", number), &requests))
            - pass(2000, |number| drop(step!("decode", number)))
    };
    compare(2 * 2000, || floor_pass(100_000), || (added(), tickline::flush()).0)
}

/// Input for the readers that is mostly requests: 64 at a time, of 128 tokens each.
fn serving() -> Measured {
    const STEPS: u64 = 30_000;
    let (mut running, mut emitted) = (std::collections::VecDeque::new(), 0);
    for number in 0..STEPS {
        let step = step!("decode", number);
        if number % 2 == 0 {
            let request = Request::new(id(number));
            request.arrived(100);
            request.state("RUNNING");
            running.push_back(request);
        }
        step.requests(running.iter().map(|request| request.in_decode(1)));
        running.iter().for_each(|request| request.tokens(1));
        emitted += 1 + running.len() as u64;
        if running.len() > 64 {
            running.pop_front().expect("it is not empty").finished();
        }
        if number % 1000 == 0 {
            tickline::flush();
        }
    }
    Measured { emitted, ..Measured::default() }
}

/// 50,000 steps, spans and counter samples. The events of requests come on top.
fn short_serving() -> Measured {
    const STEPS: u64 = 10_000;
    let mut running = std::collections::VecDeque::new();
    tickline::counter!("kv_total_blocks", 1000);
    for number in 0..STEPS {
        let step = step!("decode", number);
        let schedule = span!("schedule");
        if number % 4 == 0 {
            let request = Request::new(id(number));
            request.arrived(100);
            request.state("RUNNING");
            running.push_back(request);
        }
        tickline::counter!("kv_free_blocks", number % 1000);
        step.requests(running.iter().map(|request| request.in_decode(1)));
        drop(then!(then!(schedule, "forward"), "sample"));
        running.iter().for_each(|request| request.tokens(1));
        if running.len() > 16 {
            running.pop_front().expect("it is not empty").finished();
        }
        if number % 1000 == 0 {
            tickline::flush();
        }
    }
    Measured { emitted: 5 * STEPS, ..Measured::default() }
}

/// Sites made at run time stand in for 10,000 uses of the macro, which would take minutes to compile.
fn many_sites() -> Measured {
    let site =
        |line| &*Box::leak(Box::new(Site::new(SiteKind::Span, Some("site"), "", Level::Normal, (file!(), line), &[])));
    let sites: Vec<&'static Site> = (0..10_000).map(site).collect();
    beside_floor(COUNT, |index| {
        drop(sites[index as usize * 7919 % 10_000].admit(SiteKind::Span).map(|enabled| enabled.span([])))
    })
}

/// Times single spans, and single floors, after 8 MiB of other data has passed through the cache.
fn cold_cache() -> Measured {
    let mut other = vec![0_u8; 8 << 20];
    let mut once = |operation: &dyn Fn()| {
        other.iter_mut().step_by(64).for_each(|byte| *byte = byte.wrapping_add(1));
        black_box(&mut other);
        black_box(Instant::now());
        let start = Instant::now();
        operation();
        start.elapsed().as_nanos() as f64
    };
    let slot = std::cell::Cell::new([0; 2]);
    let pairs: Vec<_> =
        (0..501).map(|_| (once(&|| black_box(&slot).set([ticks(), ticks()])), once(&|| bare(0)))).collect();
    let (reference_ns, ns) =
        (median(pairs.iter().map(|it| it.0).collect()), median(pairs.iter().map(|it| it.1).collect()));
    Measured { ns, reference_ns, ratio: ns / reference_ns, emitted: 501, ..Measured::default() }
}

/// Bursts that fit the rings, each followed by a flush.
fn two_threads() -> Measured {
    let burst = |threads: usize| {
        let barrier = Barrier::new(threads);
        let work = || (barrier.wait(), pass(COUNT, bare)).1;
        let total: f64 = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
            workers.into_iter().map(|worker| worker.join().expect("no panic")).sum()
        });
        tickline::flush();
        total / threads as f64
    };
    compare(3 * COUNT, || burst(1), || burst(2))
}

/// Times each span alone, from the second of the process on, with the floor's own tail beside it.
fn tail() -> Measured {
    const SPANS: usize = 5_000_000;
    let (start, start_ticks) = (Instant::now(), ticks());
    let times = |count: usize, operation: &dyn Fn()| {
        let mut times = vec![1; count];
        for time in &mut times {
            let before = ticks();
            operation();
            *time = ticks() - before;
        }
        times.sort_unstable();
        [times[count - 1 - count / 10_000], times[count - 1]]
    };
    let slot = std::cell::Cell::new([0; 2]);
    let (first, spans) = (times(1, &|| bare(0))[1], times(SPANS, &|| bare(0)));
    let floors = times(SPANS, &|| black_box(&slot).set([ticks(), ticks()]));
    let us = |count: u64| count as f64 * start.elapsed().as_secs_f64() * 1e6 / (ticks() - start_ticks) as f64;
    let note = format!(
        "P99.99 {:.2} µs, worst {:.0} µs (floor: {:.2}, {:.0}); first use {:.0} µs",
        us(spans[0]),
        us(spans[1]),
        us(floors[0]),
        us(floors[1]),
        us(first)
    );
    Measured { emitted: SPANS as u64 + 1, note, ..Measured::default() }
}

fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

/// What a step costs beyond its work, in nanoseconds.
fn step_overhead(number: u64, work: Duration) -> f64 {
    let start = Instant::now();
    let step = step!("decode", number);
    let working = Instant::now();
    spin(work);
    let worked = working.elapsed();
    drop(step);
    (start.elapsed() - worked).as_nanos() as f64
}

/// Steps of half a millisecond, with `pause` between two of them.
fn metered_step(pause: Duration) -> Measured {
    // SAFETY: the call has no arguments and cannot fail.
    let reference_ns = pass(100_000, |_| _ = unsafe { libc::syscall(libc::SYS_getppid) });
    let ns =
        median((0..2001).map(|number| (spin(pause), step_overhead(number, Duration::from_micros(500))).1).collect());
    Measured { ns, reference_ns, ratio: ns / reference_ns, emitted: 2001, ..Measured::default() }
}

/// Steps of 20 µs, once the thread's credit is used up. Most are not metered, so what the mean exceeds the median by is
/// the cost of metering, here in percent of the work.
fn short_steps() -> Measured {
    const STEPS: u64 = 100_000;
    let work = Duration::from_micros(20);
    let overheads: Vec<f64> = (0..STEPS).map(|number| step_overhead(number, work)).skip(STEPS as usize / 2).collect();
    let mean = overheads.iter().sum::<f64>() / overheads.len() as f64;
    Measured { ns: 100.0 * (mean - median(overheads)) / work.as_nanos() as f64, emitted: STEPS, ..Measured::default() }
}

/// The longest of 100 waits for a lone span to be in the file, in milliseconds.
fn latency() -> Measured {
    bare(0);
    tickline::flush();
    let folder = std::env::var_os("TICKLINE_DIR").expect("the parent sets it");
    let captures = std::fs::read_dir(folder).expect("the directory reads").flatten().map(|entry| entry.path());
    let segment =
        captures.map(|capture| capture.join("000000.tickline")).find(|path| path.exists()).expect("a segment");
    let size = || segment.metadata().expect("the segment stays").len();
    let once = |_| {
        let (before, start) = (size(), Instant::now());
        drop(span!("lone", text = "x".repeat(1000)));
        while size() < before + 1000 {
            std::thread::sleep(Duration::from_micros(100));
        }
        start.elapsed().as_secs_f64() * 1e3
    };
    Measured { ns: (0..100).map(once).fold(0.0, f64::max), emitted: 101, ..Measured::default() }
}

/// In percent of a core.
fn standby() -> Measured {
    bare(0);
    std::thread::sleep(Duration::from_secs(1));
    let (before, time) = (process_cpu_ns(), Duration::from_secs(10));
    std::thread::sleep(time);
    Measured { ns: 100.0 * (process_cpu_ns() - before) / time.as_nanos() as f64, ..Measured::default() }
}

/// Input for the readers that looks like a server's: steps, nesting, fields and futures.
fn mixed() -> Measured {
    const STEPS: u64 = 500_000;
    for number in 0..STEPS {
        let _step = step!("decode", number, batch_size = number % 64);
        nest(4);
        let phase = span!("sample", top_k = 40, temperature = 0.7, kind = "nucleus");
        phase.record("tokens", number % 7);
        let _phase = then!(phase, "detokenize");
        (0..2).for_each(bare);
        poll_once(ready(number));
        if number % 1000 == 0 {
            tickline::flush();
        }
    }
    Measured { emitted: STEPS * 10, ..Measured::default() }
}
