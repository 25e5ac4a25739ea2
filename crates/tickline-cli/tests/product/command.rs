//! `tickline export`.

use tickline::{counter, span};

use crate::support::{ON, Program, Running, TICKLINE, Trace, files, has, works};

#[test]
fn export_takes_the_latest_captures_and_names_the_rest() {
    let program = Program::new(|name| drop(span!(name)));
    let capture = |name| Running::start(program.command(&[], name, &[ON])).finish().trace_paths()[0].with_file_name("");
    let (old, new) = (capture("old"), capture("new"));
    let run = program.tickline(&["export"]).succeeded();
    assert_eq!(run.trace().names(), "new");
    assert!(run.complaints()[0].contains(old.file_name().unwrap().to_str().unwrap()), "{}", run.stderr);
    assert_eq!(program.export(&["--all"]).names(), "old new");
    assert_eq!(program.export(&[old.to_str().unwrap(), new.to_str().unwrap(), "tickline-out"]).names(), "old new");
}

#[test]
fn export_writes_parts_that_each_stand_alone() {
    let program = Program::new(|_| {
        let _all = span!("all");
        (0..30_000).for_each(|index| (span!("work", index), counter!("index", index)).1);
    });
    program.run(&[ON]);
    let export = |size| {
        program.tickline(&["export", "-o", "trace.json", "--part-size", size]).succeeded();
        let parts =
            files(program.home.path(), ".json").into_iter().filter(|path| path.parent() == Some(program.home.path()));
        parts.collect::<Vec<_>>()
    };
    let parts = export("2MiB");
    assert!(parts.len() > 3 && parts.iter().all(|part| part.metadata().unwrap().len() <= 2 << 20));
    assert_eq!(parts.iter().map(|part| Trace::load(part).all("work").len()).sum::<usize>(), 30_000);
    assert_eq!(export("1GiB").len(), 1, "the parts of the earlier export are gone");

    std::fs::write(program.path("trace.part2.json"), "mine").unwrap();
    let refused = program.tickline(&["export", "-o", "trace.json", "--part-size", "2MiB"]);
    assert!(!refused.status.success() && refused.stderr.contains("trace.part2.json: the next part would replace"));
    assert_eq!(std::fs::read_to_string(program.path("trace.part2.json")).unwrap(), "mine");
}

#[test]
fn a_large_export_is_one_file_with_a_word_about_speedscope() {
    let program = Program::new(|_| {
        for index in 0..10_000 {
            drop(span!("work", text = "x".repeat(4000)));
            if index % 1000 == 0 {
                tickline::flush();
            }
        }
    });
    program.run(&[ON, ("TICKLINE_JSON", "0")]);
    let run = program.tickline(&["export"]).succeeded();
    let written = files(program.home.path(), ".json");
    assert!(written.len() == 1 && written[0].metadata().unwrap().len() > 32 << 20);
    assert!(run.stderr.contains("speedscope") && run.stderr.contains("--part-size 32MiB"));
}

#[test]
fn export_writes_through_a_link_and_a_cut_leaves_the_whole_trace_alone() {
    let program = Program::new(|_| drop(span!("work")));
    let whole = program.run(&[ON]).trace_paths().remove(0);
    std::os::unix::fs::symlink("real.json", program.path("link.json")).unwrap();
    program.tickline(&["export", "-o", "link.json"]).succeeded();
    assert!(program.path("link.json").is_symlink() && Trace::load(&program.path("real.json")).names() == "work");
    assert_eq!(
        program.tickline(&["export", "-o", "-"]).stdout,
        std::fs::read_to_string(program.path("real.json")).unwrap()
    );

    let cut = program.tickline(&["export", whole.parent().unwrap().to_str().unwrap(), "--to", "1ns"]).trace();
    assert_eq!([cut.names(), Trace::load(&whole).names()], ["no spans", "work"]);
    for (arguments, expected) in [
        (["--from", "100"], "past the end"),
        (["-o", "a.json.gz"], "plain JSON"),
        (["-o", "no/a.json"], "does not exist"),
    ] {
        assert!(program.tickline(&[&["export"], &arguments[..]].concat()).stderr.contains(expected));
    }
}

#[test]
fn export_shows_progress_on_a_terminal_only() {
    let program = Program::new(|_| (0..300_000).for_each(|_| drop(span!("work"))));
    program.run(&[ON, ("TICKLINE_JSON", "0")]);
    assert_eq!(program.tickline(&["export"]).stderr.lines().count(), 1);
    if has("script", works(&["script", "--version"])) {
        let mut script = crate::support::bare_command("script", program.home.path());
        script.args(["-qec", &format!("{TICKLINE} export"), "/dev/null"]).env("TERM", "xterm");
        assert!(Running::start(script).finish().stdout.contains("reading"));
    }
}
