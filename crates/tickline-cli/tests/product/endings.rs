//! The trace that a process writes itself, however it ends and however it was built.

use std::path::{Path, PathBuf};

use tickline::span;

use crate::support::{ON, Program, Run, Running, bare_command, files, outside};

fn run(program: &Path, home: &Path, ending: &str) -> Run {
    let mut command = bare_command(program, home);
    command.arg(ending).envs([ON]);
    Running::start(command).finish()
}

/// One test, as the builds share a folder.
#[test]
fn a_strangers_program_ends_in_every_way() {
    const NAME: &str = "a name that only a span has";
    let home = tempfile::tempdir().unwrap();
    let check = |program: &Path, ending, status, expected: &str| {
        let run = run(program, home.path(), ending);
        let outline = run.trace().outline().replace("tickline #1:\n  incident\n", "");
        assert_eq!(
            run.stderr.contains("incident: panic at src/main.rs:9; saved"),
            ["panic", "caught"].contains(&ending)
        );
        assert_eq!((run.status.code(), outline.replace(NAME, "work")), (status, expected.to_owned()));
    };
    let holds_name = |program: &Path| String::from_utf8_lossy(&std::fs::read(program).unwrap()).contains(NAME);
    let cut_short = "outside:\n  main…\n    work…\n      reached\n";

    let usual = outside("dev", "");
    check(&usual, "return", Some(0), "outside:\n  main\n    work\n      reached\n    last\n");
    run(&usual, home.path(), "shapes").succeeded();
    check(&usual, "exit", Some(3), cut_short);
    check(&usual, "panic", Some(101), "outside:\n  main\n    work\n      reached\n");
    check(
        &usual,
        "caught",
        Some(0),
        "outside:\n  main\n    work\n      reached\n      work\n        reached\n    last\n",
    );
    check(&outside("aborting", ""), "panic", None, cut_short);
    assert!(holds_name(&usual));

    let (disabled, home) = (outside("dev", "disabled"), tempfile::tempdir().unwrap());
    assert_eq!(run(&disabled, home.path(), "start").succeeded().stderr, "");
    assert_eq!(home.path().read_dir().unwrap().count(), 0);
    assert!(!holds_name(&disabled));
}

#[test]
fn a_large_capture_is_cut_to_its_newest_part_and_says_so() {
    const SPANS: usize = 20_000;
    let program = Program::new(|_| {
        let (_whole_run, text) = (span!("whole run"), "x".repeat(4000));
        for index in 0..SPANS {
            drop(span!("large", index, text));
            if index % 1000 == 0 {
                tickline::flush();
            }
        }
        tickline::stop();
        (0..10).for_each(|_| tickline::flush());
    });
    let run = program.run(&[ON]);
    let trace = run.trace();
    assert!(run.stderr.contains("cut to the newest 64 MiB") && trace.other_data["cut"].is_string());
    assert!((63 << 20..=64 << 20).contains(&trace.path.metadata().unwrap().len()));
    let indexes: Vec<_> = trace.all("large").iter().map(|span| span.args["index"].as_u64().unwrap() as usize).collect();
    assert_eq!(indexes, (SPANS - indexes.len()..SPANS).collect::<Vec<_>>());
    assert!(trace.one("whole run").is_unfinished() && trace.lost() == 0);
    assert_eq!(program.export(&["--part-size", "1GiB"]).all("large").len(), SPANS);
}

#[test]
fn without_json_the_last_line_gives_the_command() {
    let program = Program::new(|_| drop(span!("work")));
    let run = program.run(&[ON, ("TICKLINE_JSON", "0"), ("TICKLINE_DIR", "my traces")]);
    assert_eq!(files(program.home.path(), ".json"), Vec::<PathBuf>::new());
    let line = run.stderr.lines().last().unwrap().split_once("run: tickline").unwrap().1;
    let mut shell = bare_command("sh", program.home.path());
    shell.args(["-c", &format!("\"$0\" {line}"), crate::support::TICKLINE]);
    assert_eq!(Running::start(shell).finish().trace().names(), "work");
}
