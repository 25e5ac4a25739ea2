use tickline::{counter, event, profile_span, span, step};

#[profile_span(name = "a name that only a span has")]
fn work(ending: &str) {
    event!("reached");
    counter!("count", 1);
    match ending {
        "exit" => std::process::exit(3),
        "panic" => panic!("on purpose"),
        "caught" => drop(std::panic::catch_unwind(|| work("panic"))),
        _ => {}
    }
}

fn main() {
    let ending = std::env::args().nth(1).unwrap_or_default();
    if ending == "start" {
        tickline::start();
    }
    if ending == "shapes" {
        return shapes::compare();
    }
    let _step = step!("main", 0);
    work(&ending);
    drop(span!("last"));
}

mod shapes;
