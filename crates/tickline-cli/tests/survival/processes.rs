//! Kills, forks, threads, clocks and extremes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use serde_json::Value;
use tickline::{event, span, step};

use crate::faults::{ALLOCATOR_HAS_SPANS, IS_SANDBOXED, WALL_CLOCK_STEP_S};
use crate::support::{ON, Program, Running, answer, files, has, in_fork, nest, sleep_ms, status_kib, works};

const NO_JSON: (&str, &str) = ("TICKLINE_JSON", "0");

pub(crate) fn report(program: &Program) -> Value {
    serde_json::from_str(&program.tickline(&["report", "--json", "--all"]).succeeded().stdout).unwrap()
}

/// Spans recorded, whole or not, and events lost.
pub(crate) fn accounts(report: &Value) -> (u64, u64) {
    let sum = |list: &str, key: &str| {
        report[list].as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum::<u64>()
    };
    (sum("spans", "count") + sum("spans", "unfinished"), sum("lost", "events"))
}

#[test]
fn sigkill_and_abort() {
    let program = Program::new(|how| {
        let (_step, _queued, _span) = (step!("decode", 1), span!("queued").detach(), span!("sample"));
        (0..3).for_each(|_| event!("done"));
        sleep_ms(1000);
        // SAFETY: it only ends the process.
        unsafe { libc::raise(if how == "kill" { libc::SIGKILL } else { libc::SIGABRT }) };
    });
    for how in ["kill", "abort"] {
        assert_eq!(Running::start(program.command(&[], how, &[ON])).finish().status.code(), None);
        let trace = program.export(&[]);
        assert_eq!(
            trace.outline(),
            "main:\n  decode…\n    sample…\n      done\n      done\n      done\nqueued #1:\n  queued…\n"
        );
        assert!(trace.one("sample").dur > 200_000.0, "a hang shows how long it lasted");
    }
}

#[test]
fn fork_at_any_moment_under_load() {
    const FORKS: usize = 60;
    let program = Program::new(|_| {
        let (is_over, emitted) = (AtomicBool::new(false), AtomicU64::new(0));
        let until_over = |work: &(dyn Fn() + Sync)| std::iter::from_fn(|| (!is_over.load(Relaxed)).then(work)).count();
        let spans = || (nest(10), emitted.fetch_add(10, Relaxed), std::thread::yield_now()).2;
        std::thread::scope(|scope| {
            scope.spawn(|| until_over(&spans));
            scope.spawn(|| until_over(&|| std::thread::scope(|scope| _ = scope.spawn(spans))));
            scope.spawn(|| until_over(&|| (tickline::set_label("changing"), tickline::flush()).1));
            // Some of the first ones catch the first use under way.
            (0..FORKS).for_each(|_| in_fork(|| (0..3).for_each(|_| drop(span!("child")))));
            is_over.store(true, Relaxed);
        });
        answer(emitted.into_inner());
    });
    let run = program.run(&[ON, NO_JSON]);
    let (recorded, lost) = accounts(&report(&program));
    assert_eq!(recorded + lost, run.answers()[0].parse::<u64>().unwrap() + 3 * FORKS as u64);
    assert_eq!(run.stderr.matches("the capture ended").count(), FORKS + 1);
}

#[test]
fn as_pid_1_in_two_pods() {
    let program = Program::new(|_| (span!("work", pid = std::process::id()), sleep_ms(500)).1);
    if has("unshare and pid namespaces", works(&["unshare", "-rpf", "true"])) {
        let pods = [(); 2].map(|()| Running::start(program.command(&["unshare", "-rpf"], "", &[ON])));
        assert!(pods.into_iter().all(|pod| pod.finish().succeeded().trace().one("work").args["pid"] == 1));
        let both = program.export(&["--all"]);
        assert!(matches!(both.all("work")[..], [first, second] if first.pid != second.pid));
    }
}

#[test]
fn thread_churn() {
    let program = Program::new(|_| {
        for round in 0..3000 {
            std::thread::scope(|scope| (0..10).for_each(|_| _ = scope.spawn(|| nest(2))));
            if round % 2500 == 499 {
                answer(status_kib("VmHWM:"));
            }
        }
    });
    let run = program.run(&[ON]);
    let peaks: Vec<u64> = run.answers().iter().map(|peak| peak.parse().unwrap()).collect();
    assert!(peaks[1] < peaks[0] + 4096, "{peaks:?}");
    assert_eq!((run.trace().all("nested").len(), run.complaints()), (60_000, vec![]));
}

#[test]
fn spans_in_destructors_and_during_exit() {
    struct Last;
    impl Drop for Last {
        fn drop(&mut self) {
            drop(span!("thread-local"));
        }
    }
    thread_local!(static LAST: Last = const { Last });
    extern "C" fn in_key_destructor(_: *mut libc::c_void) {
        drop(span!("key"));
    }
    extern "C" fn at_exit() {
        drop(span!("exit"));
    }
    let program = Program::new(|_| {
        let mut key = 0;
        // SAFETY: the functions are safe ones, and the key's value is never followed. Handlers run newest first, so the
        // first runs after the capture has ended.
        unsafe {
            libc::atexit(at_exit);
            drop(span!("first use"));
            libc::atexit(at_exit);
            libc::pthread_key_create(&mut key, Some(in_key_destructor));
            let work = move || (LAST.with(|_| {}), libc::pthread_setspecific(key, std::ptr::dangling())).0;
            std::thread::Builder::new().name("ending".into()).spawn(work).unwrap().join().unwrap();
        }
    });
    assert_eq!(program.run(&[ON]).trace().outline(), "ending:\n  thread-local\n  key\nmain:\n  first use\n  exit\n");
}

#[test]
fn spans_in_the_allocator() {
    let program = Program::new(|_| {
        ALLOCATOR_HAS_SPANS.store(true, Relaxed);
        let allocate = || (0..100).for_each(|_| drop(std::hint::black_box(Vec::<u8>::with_capacity(12_345))));
        allocate();
        tickline::set_label("allocating");
        tickline::snapshot("now");
        std::thread::spawn(allocate).join().unwrap();
        tickline::flush();
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!(trace.all("alloc").iter().filter(|span| span.args["bytes"] == 12_345).count(), 200);
    assert!(!trace.outline().contains("tickline-"), "Tickline's own threads record nothing");
}

#[test]
fn millions_of_distinct_names() {
    let program = Program::new(|_| {
        for number in 0..2_000_000 {
            drop(span!(format!("name {number}")));
            if number % 20_000 == 0 {
                tickline::flush();
            }
            if number % 1_800_000 == 199_999 {
                answer(status_kib("VmHWM:"));
            }
        }
    });
    let run = program.run(&[ON, NO_JSON, ("TICKLINE_SLOW", "auto"), ("TICKLINE_SPAN_NAME_7", "0")]);
    let peaks: Vec<u64> = run.answers().iter().map(|peak| peak.parse().unwrap()).collect();
    assert!(peaks[1] < peaks[0] + 4096, "{peaks:?}");
    let report = report(&program);
    assert_eq!((accounts(&report), &report["spans"][0]["name"]), ((1_999_999, 0), &"(other names)".into()));
}

#[test]
fn deep_recursion_and_huge_fields() {
    let program = Program::new(|_| {
        std::thread::Builder::new().stack_size(256 << 20).spawn(|| nest(300_000)).unwrap().join().unwrap();
        tickline::flush();
        let (span, huge) = (span!("wide"), "x".repeat(100 << 20));
        (0..100).for_each(|key| span.record(&key.to_string(), &huge));
    });
    let trace = program.run(&[ON]).trace();
    assert_eq!((trace.all("nested").len(), trace.lost()), (49_152, 300_000 - 49_152), "12 MiB, at 256 bytes each");
    let details: u64 = trace.all("lost").iter().map(|loss| loss.args["details"].as_u64().unwrap()).sum();
    assert_eq!(
        (trace.one("wide").fields().as_object().unwrap().len(), details),
        (15, 85),
        "64 KiB, at 4 KiB for each text"
    );
}

#[test]
fn steps_of_the_wall_clock() {
    let program = Program::new(|_| {
        let _whole = span!("whole");
        for step_s in [3600, -86_400, 0] {
            let _part = span!("part");
            WALL_CLOCK_STEP_S.store(step_s, Relaxed);
            sleep_ms(100);
        }
    });
    let trace = program.run(&[ON, ("TICKLINE_TIMELIMIT", "600")]).trace();
    assert_eq!(trace.outline(), "main:\n  whole\n    part\n    part\n    part\n");
    assert!(trace.all("part").iter().all(|part| (100e3..60e6).contains(&part.dur)));
}

#[test]
fn toggling_hundreds_of_times_a_second() {
    let program = Program::new(|_| {
        for _ in 0..1000 {
            tickline::start();
            drop(span!("on"));
            tickline::stop();
            drop(span!("off"));
            sleep_ms(1);
        }
    });
    let traces = program.run(&[]).traces();
    let count = |name| traces.iter().map(|trace| trace.all(name).len()).sum::<usize>();
    assert!(traces.len() < 20 && files(program.home.path(), ".json").len() == traces.len());
    assert_eq!((count("on"), count("off")), (1000, 0));
    assert!(count("switched off") > 500);
}

#[test]
fn a_sandbox_gives_unavailable_and_never_zero() {
    let program = Program::new(|_| {
        IS_SANDBOXED.store(true, Relaxed);
        for number in 0..3 {
            (step!("step", number), sleep_ms(250)).1;
        }
    });
    if !has("unshare and mount namespaces", works(&["unshare", "-rm", "true"])) {
        return;
    }
    let script = "mount -t tmpfs none /proc && mount -t tmpfs none /sys && exec \"$@\"";
    let settings = [ON, ("TICKLINE_HOST_USAGE_HZ", "10")];
    let trace = Running::start(program.command(&["unshare", "-rm", "sh", "-c", script, "sh"], "", &settings))
        .finish()
        .succeeded()
        .trace();
    let step = &trace.all("step")[0].args;
    assert!(
        step["cpu_us"].is_number()
            && step["minor_faults"] == "unavailable"
            && step["involuntary_switches"] == "unavailable"
    );
    assert!(trace.other_data["unavailable"].as_str().unwrap().starts_with("cgroup throttling, involuntary_switches"));
    assert!(trace.events.iter().all(|event| event.ph != 'C' || event.name == "process CPU, % of a core"));
    assert!(program.tickline(&["report"]).stdout.contains("run-queue wait"));
}

#[test]
fn throttling_is_read_from_the_cgroup() {
    let program = Program::new(|_| {
        // The files of both versions of cgroups, as the kernel's documentation has them.
        let write = |periods: u64| {
            let text = format!(
                "nr_periods {periods}\nthrottled_usec {}\nthrottled_time {}\n",
                periods * 7000,
                periods * 7_000_000
            );
            for folder in ["", "cpu", "cpu,cpuacct"].map(|name| std::path::Path::new("/sys/fs/cgroup").join(name)) {
                std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(folder.join("next"), &text)).unwrap();
                std::fs::rename(folder.join("next"), folder.join("cpu.stat")).unwrap();
            }
        };
        for (number, periods) in [1, 1, 4, 4].into_iter().enumerate() {
            write(periods);
            (step!("step", number as u64), sleep_ms(400)).1;
        }
    });
    if has("unshare and mount namespaces", works(&["unshare", "-rm", "true"])) {
        let launcher = ["unshare", "-rm", "sh", "-c", "mount -t tmpfs none /sys/fs/cgroup && exec \"$@\"", "sh"];
        let trace = Running::start(program.command(&launcher, "", &[ON])).finish().succeeded().trace();
        let values: Vec<_> =
            trace.all("cgroup throttled, ms").iter().map(|sample| sample.args["value"].as_f64().unwrap()).collect();
        assert_eq!(values.iter().filter(|&&ms| ms > 0.0).collect::<Vec<_>>(), [&21.0]);
    }
}

#[test]
fn a_hundred_processes_that_start_at_once_lose_nothing() {
    let program = Program::new(|_| {
        crate::support::answer("ready");
        crate::support::obey(|_| {});
        drop(tickline::span!("work"));
    });
    let mut all: Vec<_> = (0..100).map(|_| program.start(&[ON])).collect();
    all.iter_mut().for_each(|running| drop(running.hear()));
    all.iter_mut().for_each(|running| drop(running.child.stdin.take()));
    let said: String = all.into_iter().map(|running| running.finish().succeeded().stderr).collect();
    assert_eq!(said.matches(": wrote ").count(), 100, "{said}");
    assert_eq!(program.export(&["--all"]).all("work").len(), 100);
}
