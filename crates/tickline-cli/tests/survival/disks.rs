//! Disks that are full, read-only, deleted or stalled, and settings on a ConfigMap.

use std::fs;
use std::sync::atomic::Ordering::Relaxed;

use tickline::span;

use crate::faults::DISK_IS_STALLED;
use crate::support::{ON, Program, Run, Running, TICKLINE, Trace, files, has, nest, obey, sleep_ms, status_kib, works};

/// A hundred spans of 1 KB, and the drain has tried to write them.
fn batch(name: &str) {
    (0..100).for_each(|_| drop(span!(name, text = "x".repeat(1000))));
    tickline::flush();
}

/// Longer than the drain waits before it tries again.
fn await_retry() {
    sleep_ms(600);
    tickline::flush();
}

fn counts(trace: &Trace) -> [u64; 4] {
    let count = |name| trace.all(name).len() as u64;
    [count("before"), count("during"), count("after"), trace.lost()]
}

/// Runs the program with a small file system of its own as the output directory, and exports from it.
fn on_own_disk(program: &Program, options: &str) -> Option<(Run, Trace)> {
    has("unshare and mount namespaces", works(&["unshare", "-rm", "true"])).then_some(())?;
    let script =
        format!("mkdir disk && mount -t tmpfs -o {options} none disk && \"$@\" && {TICKLINE} export disk -o all.json");
    let command = program.command(
        &["unshare", "-rm", "sh", "-c", &script, "sh"],
        "",
        &[ON, ("TICKLINE_DIR", "disk"), ("TICKLINE_JSON", "0")],
    );
    Some((Running::start(command).finish().succeeded(), Trace::load(&program.path("all.json"))))
}

#[test]
fn a_full_disk() {
    let program = Program::new(|_| {
        let _open = span!("open");
        batch("before");
        assert!(fs::write("disk/filler", vec![0; 2 << 20]).is_err());
        // It takes up what is left of the file's last page.
        drop(span!("during", text = "x".repeat(4096), more = "x".repeat(100)));
        batch("during");
        await_retry();
        fs::remove_file("disk/filler").unwrap();
        await_retry();
        batch("after");
    });
    let Some((run, trace)) = on_own_disk(&program, "size=1m") else { return };
    assert_eq!(counts(&trace), [100, 0, 100, 101]);
    assert_eq!(
        (run.stderr.matches("No space left on device").count(), trace.all("open").len()),
        (1, 2),
        "{}",
        run.stderr
    );
}

#[test]
fn a_read_only_disk() {
    let program = Program::new(|_| {
        batch("during");
        await_retry();
        assert!(works(&["mount", "-o", "remount,rw", "disk"]));
        await_retry();
        batch("after");
    });
    let Some((run, trace)) = on_own_disk(&program, "ro") else { return };
    assert_eq!((counts(&trace), run.stderr.matches("Read-only file system").count()), ([0, 0, 100, 100], 1));
}

#[test]
fn a_deleted_directory() {
    let program = Program::new(|_| {
        batch("before");
        fs::remove_dir_all("tickline-out").unwrap();
        batch("during");
        (0..3).for_each(|_| await_retry());
        batch("after");
    });
    let run = program.run(&[ON]);
    assert_eq!((counts(&run.trace()), run.stderr.matches("the recording was deleted").count()), ([0, 0, 100, 200], 1));
}

#[test]
fn a_stalled_disk() {
    let program = Program::new(|_| {
        batch("before");
        let before_kib = status_kib("RssAnon:");
        DISK_IS_STALLED.store(true, Relaxed);
        sleep_ms(400);
        (0..10_000).for_each(|_| nest(100));
        assert!(status_kib("RssAnon:") < before_kib + 2048);
        DISK_IS_STALLED.store(false, Relaxed);
        tickline::flush();
        batch("after");
    });
    let trace = program.run(&[ON, ("TICKLINE_MAX_MEMORY", "2MiB")]).trace();
    let kept = trace.all("nested").len() as u64;
    assert_eq!(counts(&trace), [100, 0, 100, 1_000_000 - kept]);
    assert!((33_000..42_000).contains(&kept) && !trace.slices().any(|slice| slice.is_unfinished()), "{kept}");
}

#[test]
fn exit_does_not_wait_for_a_stalled_disk() {
    let program = Program::new(|_| {
        batch("before");
        DISK_IS_STALLED.store(true, Relaxed);
        drop(span!("during"));
    });
    assert!(program.run(&[ON]).stderr.contains("exiting before the trace is written"));
    assert_eq!(counts(&program.export(&[])), [100, 0, 0, 0]);
}

#[test]
fn a_standard_error_that_nobody_reads() {
    let program = Program::new(|_| {
        let (reader, writer) = std::io::pipe().unwrap();
        // SAFETY: both descriptors are open, and the size is only read.
        let room = unsafe {
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(&writer);
            libc::dup2(descriptor, libc::STDERR_FILENO);
            libc::fcntl(descriptor, libc::F_GETPIPE_SZ)
        };
        std::io::Write::write_all(&mut &writer, &vec![0; room as usize]).unwrap();
        std::mem::forget(reader);
        batch("before");
    });
    program.run(&[ON]);
    assert_eq!(counts(&Trace::load(&files(program.home.path(), ".json")[0])), [100, 0, 0, 0]);
}

#[test]
fn config_map_swaps() {
    let program = Program::new(|_| obey(|name| drop(span!(name))));
    // As the kubelet does it.
    let swap = |version: usize| {
        let path = |name: &str| program.path("map").join(name);
        fs::create_dir_all(path(&format!("..{version}"))).unwrap();
        fs::write(path(&format!("..{version}/config.json")), format!("{{\"enable\": {}}}", version % 2)).unwrap();
        std::os::unix::fs::symlink(format!("..{version}"), path("..data_tmp")).unwrap();
        fs::rename(path("..data_tmp"), path("..data")).unwrap();
        let _ = std::os::unix::fs::symlink("..data/config.json", path("config.json"));
        let _ = version.checked_sub(1).map(|old| fs::remove_dir_all(path(&format!("..{old}"))));
    };
    swap(0);
    let mut running = program.start(&[("SERVICE_PROF_CONFIG_PATH", "map/config.json")]);
    running.tell("version 0");
    for version in 1..=6 {
        swap(version);
        running.await_log(if version % 2 == 1 { "recording to" } else { "wrote" }, version.div_ceil(2));
        running.tell(&format!("version {version}"));
    }
    let run = running.finish();
    assert_eq!(run.traces().iter().map(Trace::names).collect::<Vec<_>>(), ["version 1", "version 3", "version 5"]);
    assert_eq!(run.complaints(), Vec::<&str>::new());
}
