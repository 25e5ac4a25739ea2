//! The stacks of native threads, from the sampler to the findings, the traces and the profiles.

use std::hint::black_box;
use std::io::Read;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::Value;
use tickline::{span, step};

use crate::support::{
    ON, Program, Running, TICKLINE, Trace, bare_command, eventually, files, has, obey, own_threads, report, sleep_ms,
    works,
};
use crate::viewers::{assert_opens_everywhere, check_file, has_browser};

const PRODUCTION: [(&str, &str); 2] = [("TICKLINE_SLOW", "auto"), ("TICKLINE_EVERY_STEPS", "16")];
const ALL: (&str, &str) = ("TICKLINE_STACKS", "force");
const STALL_MS: u64 = 400;

static CACHE: Mutex<()> = Mutex::new(());

#[inline(never)]
fn forward() {
    // It stays in a register that the callee saves, where it must not pass for a return address.
    let sleep = black_box(std::thread::sleep as fn(Duration));
    for _ in 0..black_box(2) {
        sleep(Duration::from_millis(2));
    }
}

#[inline(never)]
fn back_off() -> u32 {
    let ((), line) = (sleep_ms(STALL_MS), line!());
    black_box(line)
}

#[inline(never)]
fn compact_cache() {
    let began = Instant::now();
    while began.elapsed().as_millis() < STALL_MS.into() {
        black_box((0..1000_u64).map(black_box).sum::<u64>());
    }
}

#[inline(never)]
fn query_device() {
    assert!(std::process::Command::new("sleep").arg("0.4").output().unwrap().status.success());
}

#[inline(never)]
fn refresh_cache(has_lock: std::sync::mpsc::Sender<()>) {
    let _held = CACHE.lock();
    has_lock.send(()).unwrap();
    sleep_ms(STALL_MS);
}

#[inline(never)]
fn look_up_prefix() {
    drop(CACHE.lock());
}

/// Step 401 stalls, which sampling leaves out. Its argument says how.
fn engine(stall: &str) {
    let (ask, asked) = std::sync::mpsc::channel();
    let refresher = move || {
        drop(span!("started"));
        asked.into_iter().for_each(refresh_cache);
    };
    std::thread::Builder::new().name("refresher".into()).spawn(refresher).unwrap();
    for number in 0..500 {
        let _step = step!("decode", number);
        forward();
        match stall {
            _ if number != 401 => {}
            "sleep" => crate::support::answer(back_off()),
            "compute" => compact_cache(),
            "child" => query_device(),
            _ => {
                let (tell, has_lock) = std::sync::mpsc::channel();
                ask.send(tell).unwrap();
                has_lock.recv().unwrap();
                look_up_prefix();
            }
        }
    }
}

/// A busy machine adds lasting slowdowns of its own, which are passed over.
fn first_finding(program: &Program) -> Value {
    let report = report(program.home.path(), &[]);
    let is_single = |finding: &&Value| finding["cause"] != "slowdown" && finding["cause"] != "starved";
    let finding = report["findings"].as_array().unwrap().iter().find(is_single).unwrap().clone();
    assert_eq!(finding["step"], 401, "{finding:#}");
    finding
}

#[track_caller]
fn frame<'a>(stack: &'a Value, function: &str) -> &'a Value {
    let is_it = |frame: &&Value| frame["function"].as_str().unwrap().ends_with(function);
    stack.as_array().unwrap().iter().find(is_it).unwrap_or_else(|| panic!("no {function} in {stack:#}"))
}

/// How many samples a trace shows of a function.
fn samples(trace: &Trace, function: &str) -> u64 {
    let frames = trace.stacks().slices().filter(|slice| slice.name.ends_with(function));
    frames.map(|slice| slice.args["samples"].as_u64().unwrap()).sum()
}

#[test]
fn a_finding_names_the_function_and_the_line_that_slept() {
    let program = Program::new(engine);
    let run = program.run_with("sleep", &PRODUCTION);
    let finding = first_finding(&program);
    let (line, text) = (run.answers()[0], finding["text"].as_str().unwrap());
    assert_eq!([&finding["cause"], &finding["wait"]], ["off_cpu", "sleep"]);
    assert_eq!(frame(&finding["stack"], "stacks::back_off")["line"].to_string(), line);
    assert!(frame(&finding["stack"], "stacks::back_off")["file"].as_str().unwrap().ends_with("product/stacks.rs"));
    assert!(text.contains("sleeping, in `") && text.contains("sleep_ms` (mod.rs:"), "{text}");
    assert!(finding["samples"].as_u64().unwrap() >= 10 && finding["other_threads"][0].is_null(), "{finding:#}");
    humantime::parse_rfc3339(finding["time"].as_str().unwrap()).unwrap();

    // The process's own trace has the names without any debug information, and so has the incident's.
    let (trace, incidents) = (run.trace(), run.incidents());
    assert!(samples(&trace, "back_off") >= 10 && incidents.iter().any(|it| samples(it, "back_off") >= 10));
    let slept = trace.stacks().slices().find(|slice| slice.name.ends_with("back_off")).unwrap();
    assert_eq!(trace.stacks().track_of(slept), "main stack");
    assert!((slept.ts - trace.all("decode")[401].ts).abs() < 1000.0 * STALL_MS as f64);
    assert_opens_everywhere(&program.export(&[]));

    program.tickline(&["report", "--html", "report.html"]).succeeded();
    if has_browser() {
        let shown = check_file(&program.path("report.html"), "page", &[]);
        let (slow, typical) =
            shown["text"].as_str().unwrap().split_once("Slow steps").unwrap().1.split_once("Typical steps").unwrap();
        assert!(slow.contains("back_off") && typical.contains("forward") && !typical.contains("back_off"), "{shown}");
    }
}

#[test]
fn running_native_code_is_named_with_timers_and_the_report_says_so_without() {
    let program = Program::new(engine);
    program.run_with("compute", &PRODUCTION);
    let unseen = first_finding(&program);
    assert!(unseen["stack"][0].is_null() && unseen["evidence"].to_string().contains("TICKLINE_STACKS=all"));
    program.run_with("compute", &[PRODUCTION[0], PRODUCTION[1], ALL]);
    frame(&first_finding(&program)["stack"], "compact_cache");
}

#[test]
fn a_child_and_a_lock_are_told_apart_and_the_holder_is_named() {
    let program = Program::new(engine);
    program.run_with("child", &PRODUCTION);
    let child = first_finding(&program);
    assert!(child["wait"] == "child" && child["text"].as_str().unwrap().contains("query_device`"), "{child:#}");

    program.run_with("lock", &PRODUCTION);
    let lock = first_finding(&program);
    assert!(lock["wait"] == "lock" && lock["text"].as_str().unwrap().contains("look_up_prefix`"), "{lock:#}");
    assert_eq!(lock["other_threads"][0]["thread"], "refresher");
    frame(&lock["other_threads"][0]["stack"], "refresh_cache");
}

#[test]
fn steps_that_are_too_short_alone_are_taken_together() {
    #[inline(never)]
    fn pause_briefly() {
        sleep_ms(40);
        black_box(3);
    }
    let program = Program::new(|_| {
        for number in 0..200 {
            let _step = step!("decode", number);
            if number % 25 == 7 { pause_briefly() } else { forward() }
        }
    });
    program.run(&[ON, ("TICKLINE_STACKS_HZ", "22")]);
    let findings = report(program.home.path(), &[])["findings"].take();
    let has_most = |finding: &Value| {
        finding["stack"].to_string().contains("pause_briefly") && finding["count"].as_u64() >= Some(4)
    };
    assert!(findings.as_array().unwrap().iter().any(has_most), "{findings:#}");
}

#[test]
fn too_few_samples_name_nothing() {
    let program = Program::new(engine);
    program.run_with("sleep", &[ON, ("TICKLINE_STACKS_HZ", "1")]);
    let finding = first_finding(&program);
    assert!(finding["stack"][0].is_null() && !finding["text"].as_str().unwrap().contains(", in "), "{finding:#}");
}

#[test]
fn samples_are_kept_for_sampled_steps_and_slow_gaps_and_all_are_counted() {
    #[inline(never)]
    fn left_out() {
        sleep_ms(200);
        black_box(1);
    }
    #[inline(never)]
    fn sampled() {
        sleep_ms(200);
        black_box(2);
    }
    let program = Program::new(|_| {
        for number in 0..6 {
            let step = step!("decode", number);
            if number % 2 == 0 {
                sampled()
            } else {
                left_out()
            }
            drop(step);
            if number == 4 {
                back_off();
            }
        }
    });
    let trace = program.run(&[ON, ("TICKLINE_EVERY_STEPS", "2")]).trace();
    // One can slip in as a step begins.
    assert!(
        samples(&trace, "::sampled") >= 10 && samples(&trace, "back_off") >= 10 && samples(&trace, "left_out") <= 3
    );

    let folded = |cut: &[&str], function: &str| {
        let text = program.tickline(&[&["export", "--format", "folded", "-o", "-"], cut].concat()).succeeded().stdout;
        let lines = text.lines().filter(|line| line.contains(";thread main;") && line.contains(function));
        lines.map(|line| line.rsplit_once(";[sleeping: nanosleep] ").map_or(0, |it| it.1.parse().unwrap())).sum::<u64>()
    };
    assert!(folded(&[], "left_out (") >= 10 && folded(&[], "::sampled (") >= samples(&trace, "::sampled") - 3);
    assert!(folded(&["--steps", "2"], "::sampled (") >= 3 && folded(&["--steps", "2"], "back_off (") <= 1);

    // Its own file may be replaced.
    for _ in 0..2 {
        program.tickline(&["export", "--format", "pprof"]).succeeded();
    }
    let mut profile = Vec::new();
    let file = std::fs::File::open(program.path("tickline-out/stacks.pprof")).unwrap();
    flate2::read::GzDecoder::new(file).read_to_end(&mut profile).unwrap();
    assert!(String::from_utf8_lossy(&profile).contains("left_out"));
}

#[test]
fn a_hang_a_snapshot_and_a_panic_take_every_threads_stack() {
    #[inline(never)]
    fn never_marked() {
        sleep_ms(100_000);
        black_box(());
    }
    #[inline(never)]
    fn give_up() {
        assert!(black_box(false));
    }
    let program = Program::new(|cause| {
        std::thread::Builder::new().name("bystander".into()).spawn(never_marked).unwrap();
        drop(span!("first"));
        sleep_ms(100);
        match cause {
            "hang" => drop((span!("stuck"), sleep_ms(1000))),
            "snapshot" => tickline::snapshot("why"),
            _ => drop(std::panic::catch_unwind(give_up)),
        }
        tickline::flush();
    });
    for cause in ["hang", "snapshot", "panic"] {
        let incident = program.run_with(cause, &[("TICKLINE_SLOW", "stuck>10ms")]).incidents().remove(0);
        assert_eq!(samples(&incident, "never_marked"), 1, "{cause}");
        assert_eq!(samples(&incident, "give_up") > 0, cause == "panic");
        assert!(!incident.stacks().outline().contains("tickline-drain"));
    }
}

#[test]
fn status_shows_every_thread_now_in_standby_too() {
    let program = Program::new(|_| obey(|_| drop(span!("work"))));
    for setting in ["1", "standby"] {
        let mut running = program.start(&[("TICKLINE", setting)]);
        running.tell("");
        assert!(eventually(|| program.tickline(&["status", "--stacks"]).stdout.contains("support::obey (")));
        let text = program.tickline(&["status", "--stacks"]).succeeded().stdout;
        assert!(text.contains("stack of main (") && text.contains("waiting for I/O in read"), "{text}");
        running.finish().succeeded();
    }
    let mut running = program.start(&[ON, ("TICKLINE_STACKS", "off")]);
    running.tell("");
    assert!(eventually(|| program
        .tickline(&["status", "--stacks"])
        .stdout
        .contains("no stacks: it has TICKLINE_STACKS=off")));
}

#[test]
fn off_starts_no_thread_and_no_setting_records_what_is_on_a_stack() {
    let program = Program::new(|_| {
        let mut secret = [0; 4096];
        secret.chunks_mut(8).for_each(|part| part.copy_from_slice(b"a prompt"));
        let _step = step!("decode", 0);
        black_box(&secret);
        compact_cache();
        back_off();
        black_box(&secret);
        crate::support::answer(own_threads().iter().any(|(name, _)| name == "tickline-stacks"));
    });
    let run = program.run(&[ON, ALL]);
    assert!(samples(&run.trace(), "compact_cache") > 0 && run.answers() == ["true"]);
    for file in files(&program.path("tickline-out"), "") {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("a prompt"));
    }
    let run = program.run(&[ON, ("TICKLINE_STACKS", "off")]);
    assert!(run.trace().stacks().events.is_empty() && run.answers() == ["false"]);
    assert!(program.tickline(&["export", "--format", "folded"]).stderr.contains("no stacks were sampled"));
}

#[test]
fn each_segment_has_the_frames_that_it_needs() {
    let program = Program::new(|_| {
        for number in 0..300 {
            let _step = step!("decode", number, text = "x".repeat(1000), more = "y".repeat(1000));
            (0..4).for_each(|_| drop(span!("fill", text = "x".repeat(1000))));
            forward();
        }
    });
    let run = program.run(&[ON, ("TICKLINE_MAX_DISK", "1MiB"), ("TICKLINE_JSON", "0")]);
    assert!(run.stderr.contains("lost the oldest events") && samples(&program.export(&[]), "forward") > 0);
}

#[test]
fn the_threads_of_an_export_read_debug_information_once() {
    let program = Program::new(|_| drop((step!("decode", 0), back_off())));
    if !has("strace", works(&["strace", "true"])) {
        return;
    }
    let opens_after_another_run = || {
        program.run(&[ON]);
        let mut strace = bare_command("strace", program.home.path());
        strace.args(["-f", "-e", "trace=openat", TICKLINE, "export", "--all", "-o", "all.json"]);
        let calls = Running::start(strace).finish().succeeded().stderr;
        calls.matches(std::env::current_exe().unwrap().to_str().unwrap()).count()
    };
    let counts = [(); 4].map(|()| opens_after_another_run());
    assert!(counts[0] > 0 && counts == [counts[0]; 4], "{counts:?}");
}
