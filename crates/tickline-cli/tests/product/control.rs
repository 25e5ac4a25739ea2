//! `tickline status`, `start`, `stop` and `snapshot`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::os::unix::process::CommandExt;

use serde_json::Value;
use tickline::{span, step};

use crate::gates::one_of_each;
use crate::support::{
    ON, Program, Running, TICKLINE, Trace, bare_command, eventually, files, has, in_fork, obey, sleep_ms,
};

const STANDBY: (&str, &str) = ("TICKLINE", "standby");
const NOBODY: u32 = 65534;

fn status(program: &Program) -> Vec<Value> {
    serde_json::from_str(&program.tickline(&["status", "--json"]).stdout).unwrap_or_default()
}

fn listening(program: &Program, settings: &[(&str, &str)]) -> Running {
    let before = status(program).len();
    let mut running = program.start(settings);
    running.tell("first use");
    assert!(eventually(|| status(program).len() > before));
    running
}

#[test]
fn commands_reach_every_process_and_their_options_last_one_capture() {
    let program = Program::new(|_| obey(|_| one_of_each()));
    fs::write(program.path("config.json"), r#"{"enable": 0, "prof_dir": "tickline-out"}"#).unwrap();
    fs::set_permissions(program.path("config.json"), Permissions::from_mode(0o444)).unwrap();
    let mut ranks =
        [STANDBY, ("SERVICE_PROF_CONFIG_PATH", "config.json")].map(|setting| listening(&program, &[setting]));
    let mut command = |arguments: &[&str], each_says: &str| {
        let run = program.tickline(arguments);
        assert_eq!(
            (run.stdout.matches(each_says).count(), run.status.success()),
            (2, !each_says.contains("refused")),
            "{run:?}"
        );
        ranks.iter_mut().for_each(|rank| _ = rank.tell("work"));
    };
    command(&["snapshot"], "refused: it is not recording");
    command(&["start", "--level", "loud"], "refused: profiler_level cannot be \"loud\"");
    command(&["start", "--level", "L2", "--domain", "KVCache"], "recording to");
    command(&["snapshot", "--why", "a look"], ": saved ");
    command(&["stop"], "stopped");
    command(&["start", "--steps", "1"], "recording to");
    assert!(eventually(|| status(&program).iter().all(|process| process["capture"].is_null())));
    command(&["start", "--for", "1.5s"], "recording to");

    for rank in ranks {
        rank.await_log("wrote", 3);
        let run = rank.finish();
        let deep = "step plain swap copy-block run time";
        let names: Vec<_> = run.traces().iter().map(Trace::names).collect();
        assert_eq!(
            names,
            [&format!("{deep} incident {deep}"), "step plain swap route run time", "step plain swap route run time"]
        );
        assert_eq!(run.incidents()[0].one("incident").args["cause"], "snapshot: a look");
    }
    assert!(program.tickline(&["status"]).stderr.contains("no running process uses"));
}

#[test]
fn a_process_that_was_recording_goes_on_after_a_limited_start() {
    let program = Program::new(|_| obey(|_| one_of_each()));
    let mut running = listening(&program, &[("TICKLINE_DOMAIN_KVCACHE", "1")]);
    program.tickline(&["start", "--steps", "1", "--level", "L0"]).succeeded();
    running.tell("work");
    running.await_log("recording to", 2);
    running.tell("work");
    let names: Vec<_> = running.finish().traces().iter().map(Trace::names).collect();
    assert_eq!(names, ["step swap step route", "step swap"]);
}

#[test]
fn status_shows_a_hang_and_where_the_settings_came_from() {
    let program = Program::new(|_| {
        tickline::set_label("engine\u{1b}[0m");
        let (_queued, _step, _span) = (span!("queued").detach(), step!("decode", 41), span!("sample"));
        obey(|_| sleep_ms(100));
    });
    fs::write(program.path("config.json"), r#"{"every_steps": 2, "prof_dir": "tickline-out"}"#).unwrap();
    let _running = listening(&program, &[("TICKLINE_SLOW", "prefill>1s"), ("SERVICE_PROF_CONFIG_PATH", "config.json")]);
    let process = status(&program).remove(0);
    let source = |key: &str| {
        process["settings"].as_array().unwrap().iter().find(|it| it["key"] == key).unwrap()["source"].clone()
    };
    assert_eq!(["slow", "every_steps", "label", "max_disk"].map(source), ["environment", "file", "api", "default"]);
    let threads = &process["capture"]["threads"];
    assert_eq!(
        [&threads[0]["open"][0]["name"], &threads[0]["open"][1]["name"], &threads[1]["open"][0]["name"]],
        ["decode 41", "sample", "queued"]
    );
    assert!(
        threads[0]["open"][1]["age_ms"].as_f64().unwrap() >= 100.0
            && process["capture"]["disk_bytes"].as_u64().unwrap() > 0
    );
    let text = program.tickline(&["status"]).stdout;
    assert!(text.starts_with("engine\\u{1b}[0m (pid") && text.contains("\n      sample: open for "), "{text}");
}

#[test]
fn a_command_that_was_not_taken_never_fires() {
    let program = Program::new(|_| {
        obey(|line| {
            drop(span!("work"));
            if line == "fork" {
                std::thread::spawn(|| in_fork(|| sleep_ms(5000)));
                sleep_ms(200);
            }
        });
    });
    let mut running = listening(&program, &[STANDBY]);
    running.signal(libc::SIGSTOP);
    let run = program.tickline(&["start"]);
    assert!(!run.status.success() && run.stderr.contains("no answer from"));
    running.signal(libc::SIGCONT);
    assert!(status(&program)[0]["capture"].is_null());

    program.tickline(&["start"]).succeeded();
    running.tell("fork");
    running.child.kill().unwrap();
    running.child.wait().unwrap();
    assert!(program.tickline(&["status"]).stderr.contains("no running process"), "its child does not keep it alive");
    let restarted = listening(&program, &[STANDBY]);
    assert!(status(&program)[0]["capture"].is_null());
    assert_eq!(restarted.finish().stderr, "");
    assert_eq!(files(program.home.path(), "lock").len(), 0, "mailboxes are cleared away");
}

#[test]
fn other_users_can_neither_steer_it_nor_redirect_it() {
    let program = Program::new(|_| obey(|_| (0..3000).for_each(|_| drop(span!("work", text = "x".repeat(1000))))));
    if !has("root, to act as two users", rustix::process::geteuid().is_root()) {
        return;
    }
    let (shared, precious) = (program.path("tickline-out"), program.path("precious"));
    [&shared, &precious].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    [program.home.path(), &shared]
        .into_iter()
        .for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap());
    ["000005.tickline", "000006.tickline", "lock"]
        .into_iter()
        .for_each(|name| fs::write(precious.join(name), vec![0; 1 << 20]).unwrap());
    for planted in ["tickline-out/20200101T000000Z-host-1-abcdef", "tickline-out/.live-dead", "link"] {
        symlink(&precious, program.path(planted)).unwrap();
        lchown(program.path(planted), Some(NOBODY), None).unwrap();
    }

    let mut running = listening(&program, &[ON, ("TICKLINE_MAX_DISK", "1MiB"), ("TICKLINE_RECLAIM", "1")]);
    fs::copy(TICKLINE, program.path("tickline")).unwrap();
    let mut stranger = bare_command(program.path("tickline"), program.home.path());
    stranger.arg("stop").uid(NOBODY).gid(NOBODY);
    assert!(Running::start(stranger).finish().stderr.contains("no running process"));
    let capture = std::path::PathBuf::from(status(&program)[0]["capture"]["folder"].as_str().unwrap());
    fs::rename(&capture, program.path("moved")).unwrap();
    symlink(&precious, &capture).unwrap();
    running.tell("work");
    running.finish().succeeded();

    let mut redirected = program.start(&[ON, ("TICKLINE_DIR", "link/out")]);
    redirected.tell("work");
    assert!(redirected.finish().succeeded().stderr.contains("link is another user's link"));
    assert_eq!((precious.read_dir().unwrap().count(), crate::support::bytes_in(&precious)), (3, 3 << 20));
}

#[test]
fn a_process_without_steps_stops_when_another_has_had_its_steps() {
    let program = Program::new(|_| {
        obey(|line| match line {
            "step" => drop(step!("step", 0)),
            _ => drop(span!("request")),
        })
    });
    let [mut front, mut quick, mut slow] = [(); 3].map(|()| listening(&program, &[STANDBY]));
    let recording = || status(&program).iter().filter(|process| !process["capture"].is_null()).count();
    assert!(program.tickline(&["start", "--steps", "2"]).status.success());
    front.tell("request");
    slow.tell("step");
    assert_eq!(recording(), 3);
    quick.tell("step");
    quick.tell("step");
    front.await_log("wrote", 1);
    quick.await_log("wrote", 1);
    assert_eq!(recording(), 1);
    slow.tell("step");
    assert_eq!([front, slow].map(|process| process.finish().trace().slices().count()), [1, 2]);
}
