//! Real engines that stop making progress, and some that only seem to, with no setting but `TICKLINE=1`.

use serde_json::Value;
use tickline::{Profiled, Request, span, step};

use crate::support::*;

const HANG: &str = "incident: the engine ";

/// Steps of 20 ms, each of which gives the request a token.
fn decode(request: Request, numbers: std::ops::Range<u64>) {
    for number in numbers {
        let step = step!("decode", number);
        step.requests([request.in_decode(1)]);
        sleep_ms(20);
        request.tokens(1);
    }
}

fn arrive(id: &str, prompt_tokens: u64) -> Request {
    let request = Request::new(id);
    request.arrived(prompt_tokens);
    request
}

#[inline(never)]
fn wait_for_the_test() {
    answer("stuck");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

fn first_finding(program: &Program) -> Value {
    report(program.home.path(), &[])["findings"][0].take()
}

fn health(program: &Program, flags: &[&str]) -> (i32, String) {
    let run = program.tickline(&[&["health"], flags].concat());
    (run.status.code().unwrap(), run.stdout)
}

#[test]
fn a_hang_in_a_step_fails_the_probe_and_is_first_in_the_report_of_the_killed_process() {
    let program = Program::new(|_| {
        let request = arrive("stuck", 4);
        decode(request, 0..20);
        (step!("decode", 20), sleep_ms(1500)).1;
        let step = step!("decode", 21);
        step.requests([request.in_decode(1)]);
        let _span = span!("all_reduce");
        wait_for_the_test();
    });
    assert_eq!(health(&program, &[]).0, 2);
    let running = program.start(&[ON]);
    running.await_log("in step decode 21; saved", 1);
    let (status, text) = health(&program, &[]);
    assert!(status == 1 && text.contains("in step `decode` 21, in `all_reduce`"), "{text}");
    assert_eq!(health(&program, &["--stalled-for", "10m"]).0, 0);
    running.signal(libc::SIGKILL);
    assert!(!running.finish().incidents()[0].all("all_reduce").is_empty());

    let first = first_finding(&program);
    assert!(first["cause"] == "hang" && first["span"] == "all_reduce" && first["step"] == 21, "{first:#}");
    assert!(first["location"].as_str().unwrap().contains("stalls.rs:"), "{first:#}");
    let command: Vec<_> = first["command"].as_str().unwrap().split(' ').skip(2).collect();
    assert_eq!(program.export(&command).all("all_reduce").len(), 1);
}

#[test]
fn a_hang_between_steps_ends_when_the_engine_goes_on() {
    let program = Program::new(|_| {
        let served = arrive("served", 4);
        arrive("waiting", 4);
        decode(served, 0..20);
        served.finished();
        wait_for_the_test();
        decode(Request::new("waiting"), 20..30);
        Request::new("waiting").finished();
        wait_for_the_test();
    });
    let mut running = program.start(&[ON]);
    running.hear();
    running.await_log("after decode 19, while 1 request waited", 1);
    running.tell("");
    assert_eq!(health(&program, &[]).0, 0);
    running.finish();
    let findings = report(program.home.path(), &[])["findings"].take();
    assert!(
        findings[0]["cause"] == "hang"
            && findings.as_array().unwrap().iter().all(|it| it["cause"] != "between_steps" || it["step"] != 19),
        "{findings:#}"
    );
    assert!(!findings[0]["text"].as_str().unwrap().contains("had not recovered"), "{findings:#}");
}

#[test]
fn a_hang_goes_on_while_clients_come_and_give_up() {
    let program = Program::new(|_| {
        let mut request = arrive("first", 4);
        decode(request, 0..20);
        for number in 0..2 {
            wait_for_the_test();
            std::mem::replace(&mut request, arrive(&number.to_string(), 4)).cancelled();
        }
        wait_for_the_test();
    });
    let mut running = program.start(&[ON]);
    running.hear();
    running.await_log(HANG, 1);
    for _ in 0..2 {
        running.tell("");
        assert_eq!(health(&program, &["--stalled-for", "2"]).0, 1);
    }
    running.finish();
}

#[test]
fn a_scheduler_that_steps_while_no_request_advances_has_stalled() {
    let program = Program::new(|argument| {
        let request = arrive("stuck", 4);
        decode(request, 0..20);
        for number in 20..100_000 {
            let step = step!("decode", number);
            step.requests((argument == "members").then(|| request.in_decode(1)));
            sleep_ms(20);
        }
    });
    for argument in ["members", "empty"] {
        let running = Running::start(program.command(&[], argument, &[ON]));
        running.await_log("advanced no request, while 1 request waited; saved", 1);
        running.signal(libc::SIGKILL);
        running.finish();
        assert_eq!(first_finding(&program)["cause"], "hang");
    }
}

#[test]
fn idling_loading_long_prefills_silent_requests_and_forgotten_ones_are_no_stalls() {
    let program = Program::new(|argument| {
        if argument == "loading" {
            arrive("early", 4);
            (step!("decode", 0), sleep_ms(2600)).1;
            return;
        }
        if argument == "prefill worker" {
            for number in 0..20 {
                let step = step!("prefill", number);
                step.requests([arrive(&number.to_string(), 4).in_prefill(4)]);
                sleep_ms(20);
            }
            return sleep_ms(2600);
        }
        let (forgotten, first) = (arrive("forgotten", 4), arrive("first", 4));
        decode(forgotten, 0..5);
        decode(first, 5..20);
        first.finished();
        let last = arrive("last", if argument.ends_with("prefill") { 8000 } else { 4 });
        match argument {
            "prefill" => {
                let step = step!("decode", 20);
                step.requests([last.in_prefill(8000)]);
                sleep_ms(2600);
            }
            "work ends the idling in a step" => {
                last.finished();
                let step = step!("decode", 20);
                sleep_ms(2600);
                step.requests([arrive("late", 4).in_decode(1)]);
                sleep_ms(300);
            }
            "unnamed prefill" => (step!("decode", 20), sleep_ms(2600)).1,
            "silent" => {
                (20..150).for_each(|number| (step!("decode", number).requests([last.in_decode(1)]), sleep_ms(20)).1)
            }
            _ => {
                last.finished();
                let _waits_inside = (argument == "idle in a step").then(|| step!("decode", 20));
                sleep_ms(2600);
            }
        }
    });
    let cases = [
        "loading",
        "prefill",
        "unnamed prefill",
        "silent",
        "idle",
        "idle in a step",
        "work ends the idling in a step",
        "prefill worker",
    ];
    for (case, running) in cases.map(|case| (case, Running::start(program.command(&[], case, &[ON])))) {
        let run = running.finish().succeeded();
        assert!(!run.stderr.contains(HANG), "{case}: {}", run.stderr);
    }
}

#[test]
fn the_rank_that_stopped_first_is_named() {
    let program = Program::new(|argument| {
        (0..20).for_each(|number| (step!("decode", number), sleep_ms(20)).1);
        answer("ready");
        // All ranks get here together.
        for (number, line) in (20..).zip(std::io::stdin().lines()) {
            let is_last = line.unwrap() == "hang";
            if is_last && argument == "between" {
                sleep_ms(60_000);
            }
            let _step = step!("decode", number);
            let _span = span!(if argument == "inside" { "sample" } else { "all_reduce" });
            sleep_ms(if is_last { 60_000 } else { 20 });
        }
    });
    for how in ["inside", "between", "stopped"] {
        let _ = std::fs::remove_dir_all(program.path("tickline-out"));
        let start =
            |(argument, label)| Running::start(program.command(&[], argument, &[ON, ("TICKLINE_LABEL", label)]));
        let mut ranks = [("", "rank 0"), (how, "rank 1"), ("", "rank 2")].map(start);
        ranks.iter_mut().for_each(|rank| _ = rank.hear());
        let say = |line: &str| {
            use std::io::Write;
            ranks.iter().for_each(|rank| writeln!(rank.child.stdin.as_ref().unwrap(), "{line}").unwrap());
        };
        say("");
        sleep_ms(150);
        if how == "stopped" {
            ranks[1].signal(libc::SIGSTOP);
        }
        say("hang");
        ranks
            .iter()
            .enumerate()
            .filter(|&(rank, _)| rank != 1 || how == "inside")
            .for_each(|(_, rank)| rank.await_log(HANG, 1));
        let (status, text) = health(&program, &[]);
        let named = text.lines().find(|line| line.contains("stopped first")).unwrap_or_default();
        assert!(status == 1 && named.contains(&ranks[1].child.id().to_string()), "{how}: {text}");
        drop(ranks);
        let first = first_finding(&program);
        assert!(first["cause"] == "hang" && first["process"] == "rank 1", "{how}: {first:#}");
    }
}

#[test]
fn limits_on_ttft_and_itl_save_incidents() {
    let program = Program::new(|_| {
        let request = arrive("late", 4);
        sleep_ms(400);
        request.tokens(1);
        sleep_ms(700);
        request.tokens(1);
    });
    for (rule, cause) in [("ttft>300ms", "TTFT took 4"), ("ITL>500ms", "ITL took 7")] {
        let run = program.run(&[("TICKLINE_SLOW", rule)]);
        assert!(run.stderr.contains(cause) && !run.stderr.contains("no recorded span"), "{}", run.stderr);
    }
    assert!(program.run(&[("TICKLINE_SLOW", "ttft>1m,itl>1m")]).incidents().is_empty());
}

#[test]
fn a_poll_that_runs_long_blocks_its_event_loop() {
    let program = Program::new(|_| {
        let handler = async {
            tokio::task::yield_now().await;
            async { sleep_ms(300) }.in_span(span!("tokenize")).await;
        };
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(handler.in_span(span!("handle")));
    });
    assert_eq!(program.run(&[ON]).trace().all("event loop blocked").len(), 1);
    let first = first_finding(&program);
    assert!(first["cause"] == "event_loop" && first["span"] == "tokenize" && first["count"] == 1, "{first:#}");
}

#[test]
fn auto_keeps_an_early_slow_step_and_saves_a_slowdown() {
    let program = Program::new(|_| {
        for number in 0..260 {
            let _step = step!("decode", number);
            let _span = span!("forward", number);
            sleep_ms(if number == 9 {
                200
            } else if number < 100 {
                4
            } else {
                16
            });
        }
    });
    let run = program.run(&[("TICKLINE_SLOW", "auto"), ("TICKLINE_EVERY_STEPS", "16")]);
    let trace = run.trace();
    assert!(trace.all("forward").iter().any(|span| span.args["number"] == 9));
    assert!(run.stderr.contains("slower than usual since step"), "{}", run.stderr);
}
