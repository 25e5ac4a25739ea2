//! A walk with the Chrome writer under a limit of memory. It has a program of its own, since it counts every allocation.

#[allow(dead_code, reason = "it serves the other tests too")]
#[path = "product/support/mod.rs"]
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use support::{ON, Program, Trace, files};
use tickline::{Request, counter, span, step};
use tickline_timeline::{Capture, Cut, Error, Interval, Summary, Timeline, chrome};

/// What a process with a budget of 1 MiB has for its trace.
const SMALL: usize = 416 << 10;
const LARGE: usize = 25 << 20;

thread_local! {
    /// The bytes that this thread holds, and the most that it has held.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

/// With what glibc adds to each block.
fn count(freed: usize, taken: usize) {
    let block = |size: usize| if size == 0 { 0 } else { (size + 8).next_multiple_of(16).max(32) as isize };
    let (now, peak) = HELD.get();
    let now = now - block(freed) + block(taken);
    HELD.set((now, peak.max(now)));
}

// SAFETY: every call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(0, layout.size());
        // SAFETY: as the caller has promised.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(layout.size(), 0);
        // SAFETY: as the caller has promised.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(layout.size(), size);
        // SAFETY: as the caller has promised.
        unsafe { System.realloc(block, layout, size) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn record(program: &Program) {
    program.run(&[ON, ("TICKLINE_JSON", "0")]);
}

/// Writes `limited.json`, and checks the memory whether or not that succeeds.
#[track_caller]
fn write_within(program: &Program, limit: usize) -> Result<Summary, Error> {
    let folder = files(program.home.path(), ".tickline")[0].with_file_name("");
    let mut timeline = Timeline::new(vec![Capture::open(&folder).unwrap()]);
    timeline.limit_memory(limit);
    HELD.set((0, 0));
    let mut writer = chrome::Writer::new(&timeline, &program.path("limited.json"), u64::MAX);
    let summary = timeline.walk(&mut Cut::time(Interval { start: 0, end: u64::MAX }).apply(&mut writer), drop);
    writer.finish().unwrap();
    let peak = HELD.get().1;
    println!("{} KiB of {}", peak >> 10, limit >> 10);
    assert!(peak <= limit as isize, "{peak} bytes under a limit of {limit}");
    summary
}

fn trace(program: &Program) -> Trace {
    Trace::load(&program.path("limited.json"))
}

fn request(number: u64) -> Request {
    Request::new(format!("chatcmpl-{number:032x}-{number:08x}"))
}

fn flush_now_and_then(number: u64) {
    if number.is_multiple_of(10_000) {
        tickline::flush();
    }
}

#[test]
fn requests_make_way_for_open_spans() {
    const REQUESTS: u64 = 30_000;
    const SPANS: u64 = 49_152;
    let program = Program::new(|_| {
        for number in 0..REQUESTS {
            request(number).arrived(1);
            request(number).state("WAITING");
            flush_now_and_then(number);
        }
        for number in 0..SPANS {
            std::mem::forget(span!("open").detach());
            flush_now_and_then(number);
        }
    });
    record(&program);

    let summary = write_within(&program, LARGE).unwrap();
    let trace = trace(&program);
    assert_eq!(trace.all("open").len() as u64, SPANS);
    assert!((REQUESTS / 2..=REQUESTS).contains(&summary.requests_cut_off), "{summary:?}");
    assert_eq!(trace.one("left out").args["count"], summary.requests_cut_off);

    for limit in [SMALL, 8 << 20] {
        let error = write_within(&program, limit).unwrap_err().to_string();
        assert!(error.ends_with(&format!("that are open at once do not fit into {} KiB of memory", limit >> 10)));
    }
}

#[test]
fn batches_counters_and_threads_keep_within_any_limit() {
    const STEPS: u64 = 200;
    const BATCH: u64 = 1000;
    let program = Program::new(|_| {
        for number in 0..STEPS {
            let step = step!("decode", number, note = "x".repeat(500));
            // Every other step has the same members, so each of them rejoins a hundred times.
            let members = (0..BATCH).map(|member| request(number % 2 * BATCH + member));
            if number < 2 {
                members.clone().for_each(|member| member.arrived(1));
            }
            step.requests(members.map(|member| member.in_decode(1)));
            for index in 0..50 {
                counter!(format!("counter {number} {index}"), index);
            }
            for _ in 0..3 {
                std::thread::spawn(|| drop(span!("helper"))).join().unwrap();
            }
            tickline::flush();
        }
    });
    record(&program);

    for limit in [2 * SMALL, 2 << 20, LARGE] {
        let summary = write_within(&program, limit).unwrap();
        let trace = trace(&program);
        assert_eq!([trace.all("decode").len(), trace.all("helper").len()], [STEPS as usize, 3 * STEPS as usize]);
        assert!(trace.all("decode").iter().all(|step| step.args["batch_size"] == BATCH));
        assert_eq!(summary.requests_cut_off == 0, limit == LARGE, "{summary:?}");
        let notes = trace.all("left out");
        assert!(notes.iter().any(|note| note.args["cause"].as_str().unwrap().contains("no room for more counters")));
    }
}
