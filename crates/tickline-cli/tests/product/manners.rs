//! What all commands share: help, completions, colour and closed pipes.

use std::process::Stdio;

use crate::support::serving::{Engine, US};
use crate::support::{Running, TICKLINE, bare_command, has, tickline, works};

fn recording(us: u64) -> tempfile::TempDir {
    let mut engine = Engine::new();
    (0..100).for_each(|_| _ = engine.step("decode", &[("r", 1)], &[("forward", us * US)]));
    engine.save()
}

#[test]
fn every_command_has_examples_and_is_completed() {
    let home = tempfile::tempdir().unwrap();
    let help = tickline(home.path(), &["--help"]).succeeded().stdout;
    let listed = help.split_once("Commands:\n").unwrap().1.lines().map_while(|line| line.split_whitespace().next());
    let commands: Vec<_> = listed.filter(|&command| command != "help").collect();
    assert!(commands.len() >= 11, "{help}");
    for command in commands {
        let help = tickline(home.path(), &[command, "--help"]).succeeded().stdout;
        assert!(
            help.split_once("Example").is_some_and(|(_, rest)| rest.contains(&format!("tickline {command}"))),
            "{help}"
        );
    }
    if has("bash", works(&["bash", "--version"])) {
        let script = "eval \"$($0 completions bash)\"; COMP_WORDS=(tickline diff --fail); COMP_CWORD=2; \
                      _tickline tickline --fail diff; echo $COMPREPLY";
        let mut bash = bare_command("bash", home.path());
        bash.args(["-c", script, TICKLINE]);
        assert_eq!(Running::start(bash).finish().stdout, "--fail-over\n");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let home = recording(100);
    for arguments in [
        "--help",
        "completions zsh",
        "report",
        "report --json",
        "report --html -",
        "report --by batch_size",
        "diff . .",
        "export -o -",
        "export -o - --format perfetto",
        "parse --input-path .",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = bare_command(TICKLINE, home.path());
        let output = command.args(arguments.split(' ')).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !said.contains("pipe"), "{arguments}: {said}");
    }
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let (before, after) = (recording(100), recording(200));
    for (arguments, red) in [
        (format!("diff . {}", after.path().display()), "\u{1b}[31mforward"),
        ("report none".into(), "\u{1b}[31merror:"),
    ] {
        let piped = tickline(before.path(), &arguments.split(' ').collect::<Vec<_>>());
        assert!(!(piped.stdout + &piped.stderr).contains('\u{1b}'));
        if has("script", works(&["script", "--version"])) {
            let on_terminal = |no_colour| {
                let mut script = bare_command("script", before.path());
                script.args(["-qec", &format!("{TICKLINE} {arguments}"), "/dev/null"]);
                script.envs([("TERM", "xterm"), ("NO_COLOR", no_colour)]);
                Running::start(script).finish().stdout
            };
            assert!(on_terminal("").contains(red) && !on_terminal("1").contains(red), "{arguments}");
        }
    }
}
