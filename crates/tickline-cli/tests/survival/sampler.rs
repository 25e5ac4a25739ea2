//! The stack sampler leaves its host's signals, system calls and libraries alone.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tickline::step;

use crate::faults::forbid;
use crate::support::{ON, Program, Run, Running, answer, has, in_fork, sleep_ms, works};

const ALL: (&str, &str) = ("TICKLINE_STACKS", "all");
const FORCE: (&str, &str) = ("TICKLINE_STACKS", "force");
const OFTEN: (&str, &str) = ("TICKLINE_STACKS_HZ", "1000");
const NOBODY: u32 = 65534;

#[inline(never)]
fn compute(ms: u128) {
    let began = Instant::now();
    while began.elapsed().as_millis() < ms {
        black_box((0..100_u64).map(black_box).sum::<u64>());
    }
}

#[inline(never)]
fn wait() {
    sleep_ms(200);
    black_box(());
}

fn work() {
    let _step = step!("decode", 0);
    compute(300);
    wait();
}

/// Whether it sampled the running code, and the blocked.
fn seen(run: &Run) -> [bool; 2] {
    let names = run.trace().stacks().names();
    ["::compute", "::wait"].map(|function| names.contains(function))
}

#[test]
fn by_default_it_makes_no_system_call_that_the_recorder_does_not() {
    let program = Program::new(|_| work());
    if !has("strace", works(&["strace", "true"])) {
        return;
    }
    let calls = |stacks| {
        let command = program.command(&["strace", "-f", "-o", "calls"], "", &[ON, ("TICKLINE_STACKS", stacks)]);
        assert_eq!(seen(&Running::start(command).finish().succeeded()), [false, stacks == "on"]);
        let name = |line: &str| Some(line.split_whitespace().nth(1)?.split_once('(')?.0.to_owned());
        std::fs::read_to_string(program.path("calls")).unwrap().lines().filter_map(name).collect::<BTreeSet<_>>()
    };
    // Whether the allocator and the channels need these is chance.
    let by_chance = ["madvise", "mremap", "sched_yield"].map(String::from);
    let (with, without) = (calls("on"), calls("off").into_iter().chain(by_chance).collect());
    assert_eq!(with.difference(&without).collect::<Vec<_>>(), Vec::<&String>::new());
}

#[test]
fn a_filter_that_kills_or_refuses_costs_only_the_running_stacks() {
    let program = Program::new(|action| {
        let action = if action == "kill" { libc::SECCOMP_RET_KILL_PROCESS } else { libc::SECCOMP_RET_ERRNO | 1 };
        for call in [libc::SYS_process_vm_readv, libc::SYS_timer_create, libc::SYS_perf_event_open, libc::SYS_pipe2] {
            forbid(call, action);
        }
        work();
    });
    for (action, setting, cause) in [("kill", ALL, "TICKLINE_STACKS=force"), ("refuse", FORCE, "cannot create a timer")]
    {
        let run = program.run_with(action, &[ON, setting]);
        assert!(matches!(run.complaints()[..], [line] if line.contains(cause)), "{run:?}");
        assert_eq!(seen(&run), [false, true]);
    }
}

#[test]
fn it_never_takes_or_keeps_a_signal_that_the_host_uses() {
    static HEARD: AtomicU64 = AtomicU64::new(0);
    extern "C" fn hear(_: i32) {
        HEARD.fetch_add(1, Relaxed);
    }
    let program = Program::new(|when| {
        if when == "later" {
            work();
        }
        let own = hear as *const () as libc::sighandler_t;
        // SAFETY: the handler only counts.
        let install = || unsafe { libc::signal(libc::SIGURG, own) };
        install();
        wait();
        work();
        tickline::stop();
        wait();
        assert_eq!(install(), own);
        answer(HEARD.load(Relaxed));
    });
    for when in ["first", "later"] {
        let run = program.run_with(when, &[ON, FORCE]);
        assert!(matches!(run.complaints()[..], [line] if line.contains("uses SIGURG")), "{run:?}");
        assert_eq!((run.answers(), seen(&run)), (vec!["0"], [when == "later", true]));
    }
}

#[test]
fn threads_that_come_and_go_and_fork_meet_no_eintr_and_leave_no_timer() {
    let program = Program::new(|_| {
        let timers = || std::fs::read_to_string("/proc/self/timers").unwrap_or_default().matches("ID:").count();
        let serve = || {
            for number in 0..20 {
                let _step = step!("decode", number);
                compute(1);
                // SAFETY: it is given no descriptors.
                assert_eq!(unsafe { libc::poll(std::ptr::null_mut(), 0, 1) }, 0);
            }
        };
        for _ in 0..40 {
            std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(serve))));
        }
        assert!(crate::support::eventually(|| timers() == 0));
        work();
        in_fork(work);
    });
    let run = program.run(&[ON, FORCE, OFTEN]);
    assert!(run.complaints().is_empty(), "{run:?}");
    assert!(run.traces().iter().all(|trace| trace.stacks().names().contains("::compute")) && run.traces().len() == 2);
}

#[test]
fn a_process_that_has_dropped_its_privileges_is_still_sampled() {
    let program = Program::new(|_| {
        std::fs::set_permissions(".", std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
        // SAFETY: the call has no condition.
        assert_eq!(unsafe { libc::setuid(NOBODY) }, 0);
        work();
    });
    if has("root", rustix::process::geteuid().is_root()) {
        let run = program.run(&[ON, FORCE]);
        // The kernel no longer says where a thread is blocked. That user may not read this program, so no function has a name.
        let stacks = run.trace().stacks.unwrap();
        assert!(run.complaints().is_empty() && stacks.names().contains("[blocked]"), "{run:?}");
        assert!(stacks.by_track().values().flatten().any(|&(depth, _)| depth > 5));
    }
}
