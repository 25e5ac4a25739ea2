//! The file that `SERVICE_PROF_CONFIG_PATH` names.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use tickline::{span, step};

use crate::gates::one_of_each;
use crate::support::{ON, Program, eventually, files, obey, sleep_ms};

const FILE: (&str, &str) = ("SERVICE_PROF_CONFIG_PATH", "config.json");
const USUAL: &str = "step plain swap route run time";

fn save(program: &Program, text: &str) {
    fs::write(program.path("next.json"), text).unwrap();
    fs::rename(program.path("next.json"), program.path("config.json")).unwrap();
}

#[test]
fn files_work_as_people_write_them() {
    let program = Program::new(|_| one_of_each());
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let cases: [(&[u8], &str, &str); 10] = [
        (br#"{"enable": 1}"#, ".ms_server_profiler", USUAL),
        (br#"{"enable": true, "prof_dir": "${HOME}/a", "domain": "", "timelimit": -1}"#, "a", USUAL),
        (br#"{"enable": 1, "prof_dir": "~/b", "domain": "Request;KVCache"}"#, "b", "step plain swap run time"),
        (br#"{"enable": 1, "prof_dir": "./c", "domain": ["tower_http"], "profiler_level": 10}"#, "c", "step route"),
        (br#"{"enable": 1, "prof_dir": "d", "record_op_detail": true}"#, "d", "step plain swap copy-block route run time"),
        (br#"{"enable": 1, "prof_dir": "e", "spans": {"noise": true, "plain": false}}"#, "e", "step swap route noise run time"),
        (
            b"\xef\xbb\xbf{\r\n // caf\xe9\r\n \"Enable\": \"1\",\r\n prof_dir: 'f',\r\n \"domain\": \"x, kvcache\",\r\n \"timelimit\": 60.0,\r\n}",
            "f",
            "step plain swap run time",
        ),
        (&utf16("\u{feff}{\"enable\": 1, \"prof_dir\": \"é\"}"), "é", USUAL),
        (br#"{"enable": 1, "prof_dir": "g", "profiler_level": "info", "profiler_step_num": -1, "label": null}"#, "g", USUAL),
        (br#"{"enable": 1, "prof_dir": "h", "host_system_usage_freq": -1, "npu_memory_usage_freq": -1}"#, "h", USUAL),
    ];
    for (text, folder, expected) in cases {
        fs::write(program.path("config.json"), text).unwrap();
        let run = program.run(&[FILE]);
        assert_eq!((run.trace().names().as_str(), run.complaints()), (expected, vec![]), "{folder}");
        assert!(run.trace().path.starts_with(program.path(folder)), "{}", run.stderr);
    }
}

#[test]
fn what_cannot_be_followed_gets_one_line() {
    let program = Program::new(|_| one_of_each());
    for (text, expected) in [
        (r#"{"acl_task_time": 1, "acl_prof_task_time_level": ""}"#, "acl_prof_task_time_level, acl_task_time, which"),
        (r#"{"time_limit": 5}"#, "unknown key \"time_limit\"; the nearest is \"timelimit\""),
        (r#"{"timelimit": "soon"}"#, "timelimit: ignoring \"soon\"; expected seconds"),
        ("{\n\"enable\": 1,\n\"domain\": \"KV\n}", "config.json: line 3: "),
        ("{\"timelimit\": 1,\n\"timelimit\": 2}", "line 2: \"timelimit\" is given twice"),
        ("[1]", "expected an object"),
        ("", "the file is empty"),
        (&"[".repeat(100_000), "line 1: "),
        (&" ".repeat(2 << 20), "larger than the limit of 1 MiB"),
    ] {
        save(&program, text);
        let run = program.run(&[FILE, ON]);
        assert!(matches!(run.complaints()[..], [line] if line.contains(expected)), "{}", run.stderr);
        assert_eq!(run.trace().names(), USUAL);
    }
}

#[test]
fn a_missing_file_is_created_and_does_not_override_the_environment() {
    let program = Program::new(|_| {
        drop(span!("early"));
        sleep_ms(500);
        drop(span!("late"));
    });
    assert_eq!(program.run(&[FILE, ON]).trace().names(), "early late");
    let created = fs::read_to_string(program.path("config.json")).unwrap();
    save(&program, &created.replace("\"enable\": 0", "\"enable\": 1"));
    assert_eq!(program.run(&[FILE]).complaints(), Vec::<&str>::new());
    assert_eq!(files(&program.path(".ms_server_profiler"), ".json").len(), 2);
}

#[test]
fn edits_take_effect_and_a_broken_file_changes_nothing() {
    let program = Program::new(|_| obey(|name| drop((span!(name), span!(level: Detail, "detail")))));
    save(&program, r#"{"enable": 1, "profiler_level": "L0"}"#);
    let mut running = program.start(&[FILE, ("TICKLINE", "0"), ("TICKLINE_LEVEL", "L1")]);
    running.tell("the environment wins at the start");
    for (text, log, times, name) in [
        (r#"{"enable": true, "profiler_level": "L0"}"#, "recording to", 1, "on"),
        (r#"{"enable": 0, "profiler_level": }"#, "keeping the last good", 1, "still-on"),
        (r#"{"enable": true, "profiler_level": "L2", "x": 1}"#, "unknown key", 1, "deeper"),
        (r#"{"enable": true, "y": 1}"#, "unknown key", 2, "removed"),
        (r#"{"enable": true, "prof_dir": "elsewhere"}"#, "recording to", 2, "moved"),
        (r#"{"enable": 0}"#, "wrote", 2, "off"),
    ] {
        save(&program, text);
        running.await_log(log, times);
        running.tell(name);
    }
    let run = running.finish();
    let names: Vec<_> = run.traces().iter().map(|trace| trace.names()).collect();
    assert_eq!(names, ["on still-on deeper detail removed", "moved"]);
    assert_eq!(run.complaints().len(), 3, "{}", run.stderr);
}

fn steps_on_request() {
    obey(|count| (0..count.parse().unwrap()).for_each(|number| drop(step!("step", number))));
}

#[test]
fn a_limit_sets_enable_to_zero_and_changes_nothing_else() {
    let program = Program::new(|_| steps_on_request());
    let text =
        "\u{feff}{\r\n  // \"enable\": 1 is on\r\n  \"profiler_step_num\": 2,\r\n  \"enable\" :  1 , \"other\": 1\r\n}";
    let real = program.path("real.json");
    fs::write(&real, text).unwrap();
    fs::set_permissions(&real, fs::Permissions::from_mode(0o664)).unwrap();
    symlink(&real, program.path("config.json")).unwrap();

    let mut running = program.start(&[FILE]);
    running.tell("5");
    assert!(eventually(|| fs::read_to_string(&real).unwrap() == text.replace(":  1 ,", ":  0 ,")));
    assert!(program.path("config.json").is_symlink());
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o664);

    fs::write(&real, text.replace(": 2", ": 3")).unwrap();
    running.await_log("recording to", 2);
    running.tell("5");
    let steps: Vec<_> = running.finish().traces().iter().map(|trace| trace.all("step").len()).collect();
    assert_eq!(steps, [2, 3]);
    assert!(fs::read_to_string(&real).unwrap().contains(":  0 ,"), "exit does not wait for the second");
}

#[test]
fn under_a_read_only_file_a_capture_stays_ended_until_the_file_changes() {
    let program = Program::new(|_| steps_on_request());
    let text = r#"{"enable": 1, "profiler_step_num": 1}"#;
    save(&program, text);
    fs::set_permissions(program.path("config.json"), fs::Permissions::from_mode(0o444)).unwrap();

    let mut running = program.start(&[FILE]);
    running.tell("2");
    running.await_log("recording stays off until it changes", 1);
    running.tell("2");
    assert_eq!(fs::read_to_string(program.path("config.json")).unwrap(), text);
    save(&program, &format!("{text} // again"));
    running.await_log("recording to", 2);
    running.tell("2");
    let steps: Vec<_> = running.finish().traces().iter().map(|trace| trace.all("step").len()).collect();
    assert_eq!(steps, [1, 1]);
}
