//! Records input of an unusual shape for the readers. Its arguments are the shape and about how many events.

use tickline::__private::macros::{Site, SiteKind};
use tickline::{Level, Request, span, step};

const EVENTS_IN_A_STEP: u64 = 256;
const SITES: u32 = 10_000;
const THREADS: u64 = 200;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [shape, events] = &arguments[..] else { panic!("expected a shape and a count of events") };
    let count = events.parse::<u64>().expect("a count").div_ceil(EVENTS_IN_A_STEP);
    let each = |inside: &(dyn Fn(u64) + Sync)| steps(0..count, |_, number| indices(number).for_each(inside));
    match shape.as_str() {
        "sites" => {
            let site = |line| {
                let name = format!("site {line}").leak();
                &*Box::leak(Box::new(Site::new(SiteKind::Span, Some(name), "", Level::Normal, (file!(), line), &[])))
            };
            let sites: Vec<&'static Site> = (0..SITES).map(site).collect();
            each(&|index| {
                drop(sites[index as usize * 7919 % sites.len()].admit(SiteKind::Span).map(|pass| pass.span([])));
            });
        }
        "names" => each(&|index| drop(span!(format!("layer {}", index % 1000)))),
        "deep" => steps(0..count, |_, _| nest(EVENTS_IN_A_STEP)),
        "text" => {
            let text = "A \"prompt\" of two lines,\nthe second naïve. ".repeat(5);
            each(&|_| drop(span!("long", text = &text)));
        }
        "threads" => std::thread::scope(|scope| {
            for thread in 0..THREADS {
                let numbers = (thread..count).step_by(THREADS as usize);
                scope.spawn(|| steps(numbers, |_, number| indices(number).for_each(|_| drop(span!("bare")))));
            }
        }),
        "batches" => {
            let arrive = |number: u64| {
                let request = Request::new(format!("chatcmpl-{number:032x}"));
                request.arrived(100);
                request
            };
            let mut running: Vec<_> = (0..EVENTS_IN_A_STEP).map(arrive).collect();
            steps(0..count, |step, number| {
                step.requests(running.iter().map(|request| request.in_decode(1)));
                running.iter().for_each(|request| request.tokens(1));
                let oldest = &mut running[(number % EVENTS_IN_A_STEP) as usize];
                std::mem::replace(oldest, arrive(EVENTS_IN_A_STEP + number)).finished();
            });
        }
        "open" => {
            let _open = (span!("serve"), span!("connection").detach());
            each(&|_| drop(span!("bare")));
        }
        other => panic!("no shape {other}"),
    }
}

fn steps(numbers: impl Iterator<Item = u64>, mut inside: impl FnMut(&tickline::Step, u64)) {
    for (done, number) in numbers.enumerate() {
        inside(&step!("decode", number, size = number % 64), number);
        // None may outrun the drain.
        if done % 16 == 15 {
            tickline::flush();
        }
    }
}

fn indices(step: u64) -> std::ops::Range<u64> {
    step * EVENTS_IN_A_STEP..(step + 1) * EVENTS_IN_A_STEP
}

fn nest(depth: u64) {
    let _span = span!("nested");
    if depth > 1 {
        nest(depth - 1);
    }
}
