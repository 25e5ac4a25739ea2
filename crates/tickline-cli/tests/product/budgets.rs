//! The disk budget of a directory.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use tickline::span;

use crate::support::{ON, Program, Running, bytes_in, eventually, files, obey};

const BUDGET: u64 = 4 << 20;
const SMALL: (&str, &str) = ("TICKLINE_MAX_DISK", "4MiB");

/// Records as many kilobytes as it is told, then a span named `mark`.
fn kilobytes_on_request() {
    obey(|count| {
        for index in 0..count.parse::<u64>().unwrap() {
            drop(span!("work", text = "x".repeat(1000)));
            if index % 20 == 0 {
                tickline::flush();
            }
        }
        drop(span!("mark"));
        tickline::flush();
    });
}

fn captures(program: &Program) -> Vec<std::path::PathBuf> {
    let mut folders: Vec<_> =
        files(&program.path("tickline-out"), ".tickline").iter().map(|segment| segment.with_file_name("")).collect();
    folders.dedup();
    folders
}

#[test]
fn eight_ranks_in_a_restart_loop_share_the_budget_and_go_on_recording() {
    let program = Program::new(|_| kilobytes_on_request());
    let is_over = AtomicBool::new(false);
    let directory = program.path("tickline-out");
    std::thread::scope(|scope| {
        // A look at the directory is not one moment, so only what is over the budget twice in a row counts.
        let watch = || {
            std::iter::from_fn(|| {
                (!is_over.load(Ordering::Relaxed)).then(|| bytes_in(&directory).min(bytes_in(&directory)))
            })
            .max()
        };
        let watcher = scope.spawn(watch);
        let restarts = std::panic::catch_unwind(|| {
            for _ in 0..6 {
                let before = captures(&program);
                let mut ranks: Vec<_> = (0..8).map(|_| program.start(&[ON, SMALL])).collect();
                for _ in 0..3 {
                    std::thread::scope(|scope| ranks.iter_mut().for_each(|rank| _ = scope.spawn(|| rank.tell("300"))));
                    crate::support::sleep_ms(300);
                }
                let sizes: Vec<_> =
                    captures(&program).iter().filter(|it| !before.contains(it)).map(|it| bytes_in(it)).collect();
                assert!(
                    sizes.len() == 8 && sizes.iter().all(|size| (BUDGET / 32..BUDGET / 8).contains(size)),
                    "{sizes:?}"
                );
            }
        });
        is_over.store(true, Ordering::Relaxed);
        restarts.unwrap();
        let peak = watcher.join().unwrap().unwrap();
        assert!((BUDGET / 2..=BUDGET).contains(&peak), "{peak}");
    });
    assert_eq!(captures(&program).len(), 48, "each capture keeps its last segment");
}

#[test]
fn whole_captures_stay_unless_reclaim_is_on_and_other_files_always_do() {
    let program = Program::new(|_| kilobytes_on_request());
    let run = |kilobytes, settings: &[_]| {
        let mut running = Running::start(program.command(&[], "", &[&[ON], settings].concat()));
        running.tell(kilobytes);
        running.finish().succeeded()
    };
    let [oldest, older] = [(); 2].map(|()| run("2200", &[]).trace_paths()[0].with_file_name(""));
    fs::write(oldest.join("notes.txt"), "mine").unwrap();
    let renamed = run("5000", &[]).trace_paths()[0].parent().unwrap().to_owned();
    let kept = renamed.with_added_extension("keep");
    fs::rename(renamed, &kept).unwrap();
    let kept_bytes = bytes_in(&kept);
    let recordings = || files(program.home.path(), ".tickline");
    let before = recordings();

    let refused = run("10", &[SMALL]);
    assert_eq!(
        refused.stderr.matches("delete old captures, raise TICKLINE_MAX_DISK, or set TICKLINE_RECLAIM=1").count(),
        1
    );
    assert!(refused.stderr.contains("lost 11 events") && recordings() == before);

    assert_eq!(run("10", &[SMALL, ("TICKLINE_RECLAIM", "1")]).trace().all("work").len(), 10);
    assert_eq!(files(&oldest, ""), [oldest.join("notes.txt")]);
    assert_eq!(files(&older, ".tickline").len(), 3);
    assert_eq!(bytes_in(&kept), kept_bytes);

    program.tickline(&["export", kept.to_str().unwrap(), "-o", older.to_str().unwrap()]).succeeded();
    assert_eq!(run("10", &[SMALL]).complaints(), Vec::<&str>::new());
    assert!(older.join("chrome_tracing.json").exists(), "an export is the user's");
}

#[test]
fn recording_resumes_when_there_is_room_and_the_trace_fits_too() {
    let program = Program::new(|_| kilobytes_on_request());
    let mut filler = program.start(&[ON]);
    filler.tell("4400");
    let filled = filler.finish().trace_paths()[0].with_file_name("");

    let mut running = program.start(&[ON, SMALL]);
    running.tell("5");
    running.await_log("the disk budget is used up", 1);
    fs::remove_dir_all(filled).unwrap();
    running.await_log("recording to", 1);
    running.tell("2000");
    let run = running.finish();
    assert!(run.stderr.contains("MiB for the disk budget") && run.trace().all("mark").len() == 1);
    assert!(eventually(|| bytes_in(&program.path("tickline-out")) <= BUDGET));
    let whole = program.export(&[]);
    assert_eq!((whole.all("work").len(), whole.lost()), (2000, 6));
}
