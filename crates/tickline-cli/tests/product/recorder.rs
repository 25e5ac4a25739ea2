//! The rings and the drain: budgets, threads and `fork`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;
use std::sync::Barrier;

use tickline::{event, span};

use crate::support::{ON, Program, Running, answer, eventually, files, has, in_fork, nest, obey, works};

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

struct Counting;

// SAFETY: it hands everything on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises hold.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises hold.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn spans_neither_allocate_nor_call_the_system() {
    let program = Program::new(|_| {
        let work = |number: u64| {
            let span = span!("span");
            span.record("text", "value");
            span.requests([tickline::Request::new(number)]);
            drop(span!("detached", number).detach());
        };
        work(0);
        let before = ALLOCATIONS.get();
        let _ = std::fs::metadata("begin");
        (0..20_000).for_each(work);
        let _ = std::fs::metadata("end");
        answer(ALLOCATIONS.get() - before);
    });
    assert_eq!(program.run(&[ON]).answers(), ["0"]);
    if has("strace", works(&["strace", "true"])) {
        Running::start(program.command(&["strace", "-ff", "-o", "calls"], "", &[ON])).finish().succeeded();
        let mut logs = files(program.home.path(), "").into_iter().filter_map(|path| std::fs::read_to_string(path).ok());
        let calls = logs.find(|calls| calls.contains("\"begin\"")).unwrap();
        let between = calls
            .lines()
            .skip_while(|call| !call.contains("\"begin\""))
            .skip(1)
            .take_while(|call| !call.contains("\"end\""));
        let between: Vec<_> = between.collect();
        assert!(between.len() < 10 && between.iter().all(|call| call.contains("FUTEX_WAKE")), "{between:?}");
    }
}

#[test]
fn recorded_plus_dropped_equals_emitted_and_every_begin_has_its_end() {
    let program = Program::new(|_| {
        let work = || (0..250).for_each(|_| (nest(200), event!("event")).1);
        std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(work))));
    });
    let run = program.run(&[ON, ("TICKLINE_MAX_MEMORY", "2MiB")]);
    let trace = run.trace();
    assert_eq!((trace.all("nested").len() + trace.all("event").len()) as u64 + trace.lost(), 6 * 250 * 201);
    assert!(!trace.slices().any(|slice| slice.is_unfinished()));
    assert_eq!(run.stderr.contains(&format!("lost {} events", trace.lost())), trace.lost() > 0);
}

#[test]
fn more_threads_than_the_budget_has_blocks_are_dropped_and_counted() {
    let program = Program::new(|_| {
        let all_alive = Barrier::new(200);
        std::thread::scope(|scope| {
            // Only a join waits until a thread has given its ring back.
            let threads = Vec::from_iter((0..200).map(|_| scope.spawn(|| (drop(span!("work")), all_alive.wait()))));
            threads.into_iter().for_each(|thread| _ = thread.join());
        });
    });
    let trace = program.run(&[ON, ("TICKLINE_MAX_MEMORY", "1MiB")]).trace();
    assert_eq!(
        (trace.all("work").len(), trace.lost()),
        (38, 162),
        "a ring is 16 KiB, out of 15/16 of 5/8 of the budget"
    );
    assert_eq!(program.run(&[ON]).trace().all("work").len(), 200);
}

#[test]
fn records_of_idle_and_ended_threads_reach_the_disk_unasked() {
    let program = Program::new(|_| {
        std::thread::Builder::new()
            .name("ended".into())
            .spawn(|| std::mem::forget(span!("leaked")))
            .unwrap()
            .join()
            .unwrap();
        drop(span!("done"));
        let _open = span!("hanging");
        obey(|_| {});
    });
    let running = program.start(&[ON]);
    running.await_log("recording to", 1);
    assert!(eventually(|| program.export(&[]).names().contains("hanging")));
    running.signal(libc::SIGKILL);
    running.finish();
    assert_eq!(program.export(&[]).outline(), "ended:\n  leaked…\nmain:\n  done\n  hanging…\n");
}

#[test]
fn a_forked_child_records_on_its_own_and_repeats_nothing() {
    let program = Program::new(|_| {
        tickline::start();
        drop(span!("before"));
        let mut inherited = Some((span!("inherited"), span!("detached").detach()));
        in_fork(|| {
            let _own = span!("child");
            drop(inherited.take());
            in_fork(|| drop(span!("grandchild")));
            drop(span!("inside"));
        });
        in_fork(|| {});
        drop(span!("after"));
    });
    let run = program.run(&[]);
    let outlines: Vec<_> = run.traces().iter().map(|trace| trace.outline()).collect();
    let parent = "detached #1:\n  detached\nmain:\n  before\n  inherited\n    after\n";
    assert_eq!(outlines, ["main:\n  grandchild\n", "main:\n  child\n    inside\n", parent]);
    assert_eq!(program.export(&[]).all("process_name").len(), 3);
}

#[test]
fn files_are_private_and_hold_nothing_of_the_environment() {
    let program = Program::new(|_| drop(span!("work")));
    program.run_with("a secret argument", &[ON, ("TOKEN", "a secret variable")]);
    for path in files(program.home.path(), "") {
        let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&path), mode(path.parent().unwrap())), (0o600, 0o700));
        assert!(!String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("secret"));
    }
}

/// Every kind of record at once, on threads that come and go, while the settings change. The command for ThreadSanitizer
/// in `docs/development.md` runs this.
#[test]
fn stress() {
    let program = Program::new(|_| {
        let work = |round: u64, handed: std::sync::mpsc::Sender<_>| {
            let request = tickline::Request::new(round);
            request.arrived(1);
            for number in 0..300 {
                let step = tickline::step!("step", number);
                step.requests([request]);
                nest(3);
                request.tokens(1);
                handed.send(span!("handed", number).detach()).unwrap();
            }
            request.finished();
        };
        for round in 0..20 {
            let (handed, taken) = std::sync::mpsc::channel();
            std::thread::scope(|scope| {
                for (index, handed) in (0..).zip([handed.clone(), handed.clone(), handed]) {
                    scope.spawn(move || work(3 * round + index, handed));
                }
                tickline::set_label(&format!("round {round}"));
                taken.iter().for_each(|span| span.record("taken", true));
            });
        }
    });
    let run =
        program.run(&[ON, ("TICKLINE_JSON", "0"), ("TICKLINE_MAX_MEMORY", "16MiB"), ("TICKLINE_SLOW", "step>1h")]);
    assert!(!run.stderr.contains("ThreadSanitizer"), "{}", run.stderr);
    let trace = program.export(&[]);
    assert_eq!(["step", "nested", "handed", "lost"].map(|name| trace.all(name).len()), [18_000, 54_000, 18_000, 0]);
    assert!(trace.all("handed").iter().all(|span| span.args["taken"] == true && !span.is_unfinished()));
}
