//! No command replaces a recording, or a file that it was not told to write.

use std::fs;
use std::os::unix::fs::symlink;

use tickline::span;

use crate::support::{ON, Program, files};

#[test]
fn a_recording_is_never_an_output() {
    let program = Program::new(|_| drop(span!("work")));
    program.run(&[ON]);
    let segment = files(program.home.path(), ".tickline").remove(0);
    let recorded = fs::read(&segment).unwrap();
    symlink(&segment, program.path("link.json")).unwrap();
    fs::copy(&segment, program.path("renamed")).unwrap();
    let next = segment.with_file_name("000001.tickline");
    for output in [segment.to_str().unwrap(), next.to_str().unwrap(), "link.json", "renamed"] {
        for command in ["export -o", "export --format perfetto -o", "export --format parquet -o", "report --html"] {
            let run = program.tickline(&command.split(' ').chain([output]).collect::<Vec<_>>());
            assert!(
                !run.status.success() && run.stderr.contains("is a recording"),
                "{command} {output}: {}",
                run.stderr
            );
        }
    }
    assert!(fs::read(&segment).unwrap() == recorded && fs::read(program.path("renamed")).unwrap() == recorded);
    assert!(!next.exists());
}

#[test]
fn a_default_name_replaces_only_what_tickline_wrote() {
    let program = Program::new(|_| drop(span!("forward")));
    program.run(&[ON]);
    fs::create_dir(program.path("folder")).unwrap();
    fs::write(program.path("notes"), "mine").unwrap();
    for (command, output) in [
        ("export", "tickline-out/chrome_tracing.json"),
        ("export --to 1s", "tickline-out/chrome_tracing.cut.json"),
        ("export -o folder", "folder/chrome_tracing.json"),
        ("export --format perfetto", "tickline-out/trace.pftrace"),
        ("export --format parquet", "tickline-out/tables/steps.parquet"),
        ("parse --input-path tickline-out", "output/chrome_tracing.json"),
        ("parse --input-path tickline-out --format csv", "output/batch_summary.csv"),
        ("parse --input-path tickline-out --span", "output/span_info/forward.csv"),
    ] {
        let run = || program.tickline(&command.split(' ').collect::<Vec<_>>());
        let path = program.path(output);
        let assert_refused = || {
            let run = run();
            assert!(
                !run.status.success() && run.stderr.contains(&format!("{output}: Tickline did not write this")),
                "{run:?}"
            );
            assert_eq!(fs::read_to_string(&path).unwrap(), "mine");
            fs::remove_file(&path).unwrap();
        };
        run().succeeded();
        run().succeeded();
        fs::write(&path, "mine").unwrap();
        assert_refused();
        symlink(program.path("notes"), &path).unwrap();
        assert_refused();
    }
    assert!(files(program.home.path(), ".partial").is_empty());

    program.tickline(&["export", "-o", "notes"]).succeeded();
    assert!(fs::read_to_string(program.path("notes")).unwrap().contains("traceEvents"), "a named file is replaced");
}
