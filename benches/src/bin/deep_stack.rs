//! One thread, 30 frames deep, for `stacks/cost.py`: `deep_stack NAME SECONDS`.

use std::hint::black_box;
use std::time::{Duration, Instant};

/// The rest are those of `main`, the runtime and the work.
const CALLS: u32 = 24;
const STEP: Duration = Duration::from_millis(20);

#[inline(never)]
fn at_depth(depth: u32, work: &dyn Fn() -> f64) -> f64 {
    black_box(if depth == 0 { work() } else { at_depth(depth - 1, work) })
}

/// The share of its time in which a thread that only reads the clock did not get to.
fn interruptions(time: Duration) -> f64 {
    let (began, mut lost) = (Instant::now(), Duration::ZERO);
    let mut last = began;
    while last - began < time {
        let now = Instant::now();
        // A longer one is another program's turn.
        if (Duration::from_nanos(300)..Duration::from_millis(1)).contains(&(now - last)) {
            lost += now - last;
        }
        last = now;
    }
    lost.div_duration_f64(time)
}

/// It wakes often, so that each sample has to unwind it anew.
fn sleeps(time: Duration) -> f64 {
    let began = Instant::now();
    while began.elapsed() < time {
        std::thread::sleep(Duration::from_millis(2));
    }
    0.0
}

fn main() {
    let [_, name, seconds] = &std::env::args().collect::<Vec<_>>()[..] else { panic!("two arguments") };
    let time = Duration::from_secs(seconds.parse().expect("a number"));
    let _peer = (name == "running_with_pprof").then(|| pprof::ProfilerGuard::new(100).expect("pprof starts"));
    if name == "blocked_with_sleeper" {
        let wake = || loop {
            std::thread::sleep(Duration::from_millis(10));
        };
        // By its name it is counted as one of Tickline's threads.
        std::thread::Builder::new().name("tickline-floor".into()).spawn(wake).expect("a thread starts");
    }
    println!();
    let (steps, mut lost) = (time.div_duration_f64(STEP) as u64, 0.0);
    for number in 0..steps {
        let _step = tickline::step!("work", number);
        lost += at_depth(CALLS, &|| if name.starts_with("blocked") { sleeps(STEP) } else { interruptions(STEP) });
    }
    println!("{{\"lost\": {}}}", lost / steps as f64);
}
