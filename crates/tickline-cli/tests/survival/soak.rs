//! Eight threads and constant toggling.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use tickline::span;

use crate::processes::{accounts, report};
use crate::support::{Program, answer, bytes_in, sleep_ms, status_kib};

const DISK_BUDGET: u64 = 4 << 20;

fn soak(seconds: u64) {
    let program = Program::new(|_| {
        let toggle = || (tickline::stop(), sleep_ms(1), tickline::start(), sleep_ms(3)).3;
        // From here on the toggling only pauses one capture, so no span can fall between two.
        (0..20).for_each(|_| toggle());
        let (is_over, emitted) = (AtomicBool::new(false), AtomicU64::new(0));
        let until_over = |work: &(dyn Fn() + Sync)| std::iter::from_fn(|| (!is_over.load(Relaxed)).then(work)).count();
        // A field is evaluated only if its span is on.
        let pair = |_| {
            (
                span!("outer", index = emitted.fetch_add(1, Relaxed)),
                span!("inner", index = emitted.fetch_add(1, Relaxed)),
            )
                .0
                .detach()
        };
        std::thread::scope(|scope| {
            (0..8).for_each(|_| _ = scope.spawn(|| until_over(&|| ((0..50).map(pair).for_each(drop), sleep_ms(1)).1)));
            scope.spawn(|| until_over(&toggle));
            for _ in 0..10 {
                sleep_ms(100 * seconds);
                let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().count();
                answer(format_args!("{} {descriptors} {}", status_kib("VmRSS:"), bytes_in("tickline-out".as_ref())));
            }
            is_over.store(true, Relaxed);
        });
        answer(emitted.into_inner());
    });
    let run = program.run(&[("TICKLINE_JSON", "0"), ("TICKLINE_MAX_DISK", "4MiB")]);
    let mut samples: Vec<Vec<u64>> =
        run.answers().iter().map(|line| line.split(' ').map(|it| it.parse().unwrap()).collect()).collect();
    let (emitted, (recorded, lost)) = (samples.pop().unwrap()[0], accounts(&report(&program)));
    println!(
        "memory in KiB, descriptors and disk in bytes: {samples:?}; {recorded} recorded, {lost} rolled or lost, {emitted} emitted"
    );
    assert_eq!(recorded + lost, emitted);
    let (first, later) = (&samples[1], &samples[2..]);
    // A sample may catch the drain with a few folders open.
    assert!(later.iter().all(|it| it[0] <= first[0] + 16_384 && it[1] <= first[1] + 5 && it[2] <= DISK_BUDGET));
}

#[test]
fn five_seconds() {
    soak(5);
}

#[test]
#[ignore = "it takes ten minutes"]
fn ten_minutes() {
    soak(600);
}
