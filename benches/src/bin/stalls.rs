//! An engine with no mark but its step, which stalls once: `stalls KIND MILLISECONDS STEP PLACE`.

use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

const STEPS: u64 = 100;

static PREFIXES: Mutex<u64> = Mutex::new(0);

#[inline(never)]
fn back_off(time: Duration) {
    sleep(time);
    black_box(time);
}

#[inline(never)]
fn look_up_prefix(time: Duration) {
    let (tell, has_lock) = mpsc::channel();
    thread::spawn(move || {
        let _held = PREFIXES.lock();
        tell.send(()).expect("the engine waits");
        sleep(time);
    });
    has_lock.recv().expect("the thread answers");
    *PREFIXES.lock().expect("no thread panics") += 1;
}

#[inline(never)]
fn await_tokenizer(time: Duration) {
    let (tell, tokens) = mpsc::channel();
    thread::spawn(move || {
        sleep(time);
        tell.send(1)
    });
    tokens.recv().expect("the thread answers");
}

#[inline(never)]
fn ship_log(time: Duration) {
    let (mut ours, mut collector) = UnixStream::pair().expect("a socket");
    thread::spawn(move || {
        sleep(time);
        collector.write_all(b"ok")
    });
    ours.read_exact(&mut [0; 2]).expect("the thread answers");
}

#[inline(never)]
fn query_device(time: Duration) {
    Command::new("sleep").arg(time.as_secs_f64().to_string()).output().expect("sleep runs");
}

#[inline(never)]
fn compact_cache(time: Duration) {
    let began = Instant::now();
    while began.elapsed() < time {
        let mut keys: Vec<u64> = (0..10_000_u64).map(|key| key.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
        keys.sort_unstable();
        black_box(keys);
    }
}

#[inline(never)]
fn grow_buffer(time: Duration) {
    let (began, mut blocks) = (Instant::now(), Vec::new());
    while began.elapsed() < time {
        blocks.push(black_box(vec![1_u8; 1 << 20]));
    }
}

#[inline(never)]
fn schedule() {
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(1) {
        black_box((0..1000_u64).map(black_box).sum::<u64>());
    }
}

#[inline(never)]
fn forward() {
    for _ in 0..4 {
        sleep(Duration::from_millis(1));
    }
}

fn main() {
    let [_, kind, ms, step, place] = &std::env::args().collect::<Vec<_>>()[..] else { panic!("four arguments") };
    let stall: fn(Duration) = match kind.as_str() {
        "back_off" => back_off,
        "look_up_prefix" => look_up_prefix,
        "await_tokenizer" => await_tokenizer,
        "ship_log" => ship_log,
        "query_device" => query_device,
        "compact_cache" => compact_cache,
        "grow_buffer" => grow_buffer,
        _ => panic!("no such kind"),
    };
    let (time, step) = (Duration::from_millis(ms.parse().expect("a number")), step.parse::<u64>().expect("a number"));
    for number in 0..STEPS {
        let _step = tickline::step!("decode", number);
        let stall_at = |here: &str| {
            if number == step && place == here {
                stall(time);
            }
        };
        stall_at("start");
        schedule();
        stall_at("middle");
        forward();
        stall_at("end");
    }
}
