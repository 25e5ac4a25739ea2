//! Tickline leaves its host's descriptors, cores, memory, locks and libraries alone.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tickline::{Request, span};
use tracing_subscriber::prelude::*;

use crate::faults::forbid;
use crate::processes::{accounts, report};
use crate::support::{ON, Program, answer, eventually, files, has, in_fork, own_threads, sleep_ms, status_kib};

const NO_JSON: (&str, &str) = ("TICKLINE_JSON", "0");

#[test]
fn a_daemon_that_closes_its_descriptors_keeps_the_files_that_it_opens_next() {
    let program = Program::new(|kernel| {
        if kernel == "filtered" {
            forbid(libc::SYS_close_range, libc::SECCOMP_RET_KILL_PROCESS);
        }
        drop(span!("before"));
        tickline::flush();
        let names: Vec<_> = (0..20).map(|index| format!("data{index}")).collect();
        // Where Tickline shares the table, it could take the lowest number first if that stayed free for long.
        for descriptor in (2..100).rev() {
            // SAFETY: nothing in this program owns any of them, other than Tickline.
            unsafe { libc::close(descriptor) };
        }
        let mut opened: Vec<_> = names.iter().map(|name| File::create(name).unwrap()).collect();
        assert_eq!(opened[0].as_raw_fd(), libc::STDERR_FILENO);
        for file in &mut opened {
            file.write_all(b"precious").unwrap();
        }
        for _ in 0..30 {
            (0..100).for_each(|_| drop(span!("after", text = "x".repeat(1000))));
            sleep_ms(20);
        }
        tickline::snapshot("it logs, and writes a trace");
        tickline::stop();
        tickline::flush();
        for (name, file) in names.iter().zip(&opened) {
            assert_eq!(fs::read(name).unwrap(), b"precious");
            assert_eq!(file.metadata().unwrap().ino(), fs::metadata(name).unwrap().ino());
            File::open(name).unwrap().try_lock().unwrap();
        }
    });
    for kernel in ["open", "filtered"] {
        program.run_with(kernel, &[ON]);
        let trace = program.export(&[]);
        assert_eq!((trace.all("before").len(), trace.all("after").len(), trace.lost()), (1, 3000, 0), "{kernel}");
    }
}

#[test]
fn a_host_without_a_free_descriptor_is_recorded_within_the_budget() {
    let program = Program::new(|kernel| {
        if kernel == "filtered" {
            forbid(libc::SYS_close_range, libc::SECCOMP_RET_KILL_PROCESS);
        }
        drop(span!("before"));
        tickline::flush();
        let limit = rustix::process::Rlimit { current: Some(64), maximum: Some(64) };
        rustix::process::setrlimit(rustix::process::Resource::Nofile, limit).unwrap();
        let all: Vec<_> = std::iter::from_fn(|| File::open("/").ok()).collect();
        for _ in 0..100 {
            (0..100).for_each(|_| drop(span!("during", text = "x".repeat(1000))));
            tickline::flush();
        }
        drop(all);
        answer(crate::support::bytes_in("tickline-out".as_ref()));
    });
    for kernel in ["open", "filtered"] {
        let run = program.run_with(kernel, &[ON, NO_JSON, ("TICKLINE_MAX_DISK", "4MiB")]);
        assert!(run.answers()[0].parse::<u64>().unwrap() <= 4 << 20, "{kernel}: {run:?}");
        let (recorded, lost) = accounts(&report(&program));
        // Without a table of its own, it cannot claim more room meanwhile.
        assert!(
            recorded > if kernel == "open" { 2000 } else { 100 } && recorded + lost == 10_001,
            "{kernel}: {recorded} and {lost}"
        );
    }
}

#[test]
fn its_threads_do_not_take_after_a_pinned_engine() {
    let program = Program::new(|_| {
        let cores = rustix::thread::sched_getaffinity(None).unwrap();
        let mut one = rustix::thread::CpuSet::new();
        one.set(rustix::thread::sched_getcpu());
        rustix::thread::sched_setaffinity(None, &one).unwrap();
        // SAFETY: the parameters are valid. Without the right to a real-time policy, it takes another unusual one.
        unsafe {
            if libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: 1 }) != 0 {
                assert_eq!(libc::sched_setscheduler(0, libc::SCHED_BATCH, &libc::sched_param { sched_priority: 0 }), 0);
            }
        }
        tickline::snapshot("it starts the writer");
        tickline::flush();
        for (name, id) in own_threads() {
            // SAFETY: it only asks.
            let policy = unsafe { libc::sched_getscheduler(id) };
            let own_cores = rustix::thread::sched_getaffinity(rustix::process::Pid::from_raw(id)).unwrap();
            assert_eq!((policy, own_cores), (libc::SCHED_OTHER, cores), "{name}");
            answer(name);
        }
    });
    assert_eq!(program.run(&[ON]).answers(), ["tickline", "tickline-drain", "tickline-stacks", "tickline-write"]);
}

#[test]
fn a_trace_is_written_at_low_priority() {
    let program = Program::new(|_| {
        (0..300_000).for_each(|_| drop(span!("work")));
        let niceness = |id| rustix::process::getpriority_process(rustix::process::Pid::from_raw(id)).ok();
        let own = niceness(0).unwrap();
        tickline::stop();
        let is_nicer = |(name, id): (String, i32)| name == "tickline-json" && niceness(id) == Some((own + 10).min(19));
        assert!(eventually(|| own_threads().into_iter().any(is_nicer)));
    });
    assert_eq!(program.run(&[ON]).trace().all("work").len(), 300_000);
}

#[test]
fn without_a_drain_recording_is_off_and_flush_says_so() {
    let program = Program::new(|fault| {
        if fault == "no threads" {
            forbid(libc::SYS_clone3, libc::SECCOMP_RET_ERRNO | libc::EAGAIN as u32);
            forbid(libc::SYS_clone, libc::SECCOMP_RET_ERRNO | libc::EAGAIN as u32);
        } else {
            forbid(libc::SYS_pwrite64, libc::SECCOMP_RET_KILL_THREAD);
        }
        drop(span!("work"));
        assert!(!tickline::try_flush());
        let is_recorded = || {
            let mut is_evaluated = false;
            drop(span!("work", mark = std::mem::replace(&mut is_evaluated, true)));
            is_evaluated
        };
        assert!(eventually(|| !is_recorded()));
        tickline::start();
        assert!(!is_recorded() && !tickline::try_flush());
    });
    for (fault, cause) in [("no threads", "cannot start a thread"), ("killed", "the drain thread failed")] {
        let run = program.run_with(fault, &[ON]);
        let [line] = run.complaints()[..] else { panic!("{run:?}") };
        assert!(line.contains(cause) && line.ends_with("so recording is off in this process"), "{line}");
    }
}

#[test]
fn a_plugin_can_be_unloaded_at_any_moment() {
    let program = Program::new(|argument| {
        let (moment, path) = argument.split_once(' ').unwrap();
        let (unloaded, wait) = std::sync::mpsc::channel::<()>();
        // SAFETY: the plugin is the test's own, its function has this type, and it is called only while it is loaded.
        let (plugin, work) = unsafe {
            let plugin = libloading::Library::new(path).unwrap();
            let work = *plugin.get::<extern "C" fn()>("work").unwrap();
            (plugin, work)
        };
        let (worked, has_worked) = std::sync::mpsc::channel();
        let is_used = moment != "unused";
        // It outlives the plugin, as a pool's thread does.
        let worker = std::thread::spawn(move || {
            if is_used {
                work();
            }
            worked.send(()).unwrap();
            wait.recv().unwrap_err();
        });
        has_worked.recv().unwrap();
        sleep_ms(if moment == "later" { 100 } else { 0 });
        plugin.close().unwrap();
        drop(unloaded);
        worker.join().unwrap();
        in_fork(|| {});
        sleep_ms(300);
    });
    let plugin = crate::support::outside("dev", "").with_file_name("libplugin.so");
    for setting in ["0", "1", "standby"] {
        for moment in ["unused", "soon", "later"] {
            let run = program.run_with(&format!("{moment} {}", plugin.display()), &[("TICKLINE", setting)]);
            if setting == "1" && moment != "unused" {
                assert_eq!(program.export(&[]).all("forward").len(), 1, "{run:?}");
            }
        }
    }
}

#[test]
fn a_trace_of_300_000_open_requests_is_written_within_the_memory_budget() {
    let program = Program::new(|_| {
        let before_kib = status_kib("VmHWM:");
        for number in 0..300_000 {
            let request = Request::new(format!("cmpl-{number:032x}"));
            request.arrived(1);
            request.state("WAITING");
            if number % 5000 == 0 {
                tickline::flush();
            }
        }
        tickline::snapshot("all are open");
        tickline::stop();
        assert!(eventually(tickline::try_flush));
        answer(status_kib("VmHWM:") - before_kib);
    });
    for (budget, mib) in [("64MiB", 64), ("8MiB", 8)] {
        let run = program.run(&[ON, ("TICKLINE_MAX_MEMORY", budget)]);
        // Two more for the pages of code that are first run meanwhile.
        assert!(run.answers()[0].parse::<u64>().unwrap() <= (mib + 2) << 10, "{run:?}");
        assert!(run.incidents().len() == 1 && run.trace().all("WAITING").len() > 100);
    }
}

#[test]
fn a_fork_never_catches_the_locks_of_tracing_held() {
    let program = Program::new(|_| {
        tracing_subscriber::registry().with(tickline::layer()).init();
        let _second = tracing::Dispatch::new(tracing_subscriber::registry());
        tracing::info_span!("first use").in_scope(|| {});
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    tickline::set_label("each change has `tracing` ask its subscribers again");
                }
            });
            for _ in 0..100 {
                in_fork(|| {
                    // SAFETY: it only ends a child that hangs.
                    unsafe { libc::alarm(20) };
                    let _third = tracing::Dispatch::new(tracing_subscriber::registry());
                    // SAFETY: the child has nothing to clean up.
                    unsafe { libc::_exit(0) };
                });
            }
            is_over.store(true, Relaxed);
        });
    });
    program.run(&[ON, NO_JSON]);
}

#[test]
fn a_panic_hook_may_use_tickline_while_another_thread_starts_it() {
    let program = Program::new(|_| {
        let (entered, has_entered) = std::sync::mpsc::channel();
        std::panic::set_hook(Box::new(move |_| {
            entered.send(()).unwrap();
            sleep_ms(100);
            tickline::set_label("panicked");
            tickline::flush();
        }));
        let panicking = std::thread::spawn(|| panic!());
        has_entered.recv().unwrap();
        tickline::start();
        drop(span!("work"));
        panicking.join().unwrap_err();
    });
    assert_eq!(program.run(&[]).trace().names(), "work");
}

#[test]
fn a_first_use_during_a_panic_still_hears_of_later_ones() {
    struct Cleanup;
    impl Drop for Cleanup {
        fn drop(&mut self) {
            drop(span!("cleanup"));
        }
    }
    let program = Program::new(|_| {
        let first = || {
            let _cleanup = Cleanup;
            panic!()
        };
        std::panic::catch_unwind(first).unwrap_err();
        let is_saved = || {
            std::panic::catch_unwind(|| panic!()).unwrap_err();
            tickline::flush();
            !files("tickline-out".as_ref(), "incident.meta").is_empty()
        };
        assert!(eventually(is_saved));
    });
    assert_eq!(program.run(&[ON]).incidents()[0].all("cleanup").len(), 1);
}

#[test]
fn its_threads_never_read_the_environment() {
    let program = Program::new(|_| {
        drop(span!("first use"));
        crate::faults::COUNTS_GETENV.store(true, Relaxed);
        fs::write("config.json", r#"{"enable": 0}"#).unwrap();
        assert!(eventually(|| !files(".".as_ref(), "chrome_tracing.json").is_empty()));
        answer(crate::faults::GETENV_CALLS_OF_TICKLINE.load(Relaxed));
    });
    fs::write(program.path("config.json"), r#"{"enable": 1, "prof_dir": "tickline-out"}"#).unwrap();
    assert_eq!(program.run(&[("SERVICE_PROF_CONFIG_PATH", "config.json")]).answers(), ["0"]);
}

#[test]
fn a_server_that_drops_its_privileges_is_recorded_or_its_loss_is_shown() {
    const NOBODY: u32 = 65534;
    let program = Program::new(|who| {
        drop(span!("load"));
        tickline::flush();
        let serve = || {
            // SAFETY: these take only numbers. The C library changes every thread.
            assert_eq!(unsafe { (libc::setgid(NOBODY), libc::setuid(NOBODY)) }, (0, 0));
            for _ in 0..30 {
                (0..100).for_each(|_| drop(span!("serve", text = "x".repeat(1000))));
                tickline::flush();
            }
        };
        if who == "worker" { in_fork(serve) } else { serve() }
    });
    if !has("root", rustix::process::geteuid().is_root()) {
        return;
    }
    let chmod = |name, mode| {
        fs::set_permissions(program.path(name), std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
    };
    chmod("", 0o755);
    for (who, is_open, recorded) in
        [("master", true, 3001), ("worker", true, 3001), ("master", false, 3001), ("worker", false, 1)]
    {
        let _ = fs::remove_dir_all(program.path("tickline-out"));
        if is_open {
            fs::create_dir(program.path("tickline-out")).unwrap();
            chmod("tickline-out", 0o1777);
        }
        let run = crate::support::Running::start(program.command(&[], who, &[ON, NO_JSON])).finish().succeeded();
        assert_eq!(accounts(&crate::support::report(program.home.path(), &[])), (recorded, 3001 - recorded), "{run:?}");
    }
}
