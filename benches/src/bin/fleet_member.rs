//! One process of a fleet. Its arguments are `bare` or `server`, its number, and how many spans to record.
//!
//! It prints a line once its capture has begun, and goes on when its input is closed.

use std::collections::VecDeque;

use tickline::{Request, event, span, step, then};

const SPANS_IN_A_ROUND: u64 = 100;
const LAYERS: u64 = 32;
const BATCH_SIZE: usize = 8;
const STEPS_BETWEEN_ARRIVALS: u64 = 16;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [kind, member, spans] = &arguments[..] else { panic!("expected a kind, a number and a count of spans") };
    event!("ready");
    tickline::flush();
    println!();
    std::io::stdin().lines().for_each(drop);

    let mut running = VecDeque::new();
    for round in 0..spans.parse::<u64>().expect("a count") / SPANS_IN_A_ROUND {
        if kind == "bare" {
            (0..SPANS_IN_A_ROUND).for_each(|_| drop(span!("bare")));
        } else {
            serve(member, round, &mut running);
        }
        // There are more processes than cores, and none may outrun its drain.
        if round % 100 == 0 {
            tickline::flush();
        }
    }
}

fn serve(member: &str, number: u64, running: &mut VecDeque<Request>) {
    let step = step!("decode", number);
    let schedule = span!("schedule");
    if number.is_multiple_of(STEPS_BETWEEN_ARRIVALS) {
        let request = Request::new(format!("chatcmpl-{member:0>4}{number:028x}"));
        request.arrived(100);
        request.state("RUNNING");
        running.push_back(request);
        if running.len() > BATCH_SIZE {
            running.pop_front().expect("it is not empty").finished();
        }
    }
    step.requests(running.iter().map(|request| request.in_decode(1)));
    drop(schedule);
    for index in 0..LAYERS {
        let _layer = span!("layer", index);
        let attention = span!("attention");
        drop(then!(attention, "mlp"));
    }
    let sample = span!("sample", top_k = 40, temperature = 0.7, kind = "nucleus");
    let _detokenize = then!(sample, "detokenize");
    running.iter().for_each(|request| request.tokens(1));
}
