//! Tracy's cases. They have a program of their own because Tracy starts its threads in any program that links it.

use std::hint::black_box;
use std::time::Duration;

use tickline_benches::*;
use tracy_client::{Client, span_location};

fn main() {
    let client = Client::start();
    let location = span_location!("bare");
    while !Client::is_connected() {
        std::thread::sleep(Duration::from_millis(10));
    }
    let bare = |_| drop(client.clone().span(location, 0));
    // Tracy has no flush. Its thread has sent everything when the process stops using the CPU.
    let settle = || {
        let mut before = 0.0;
        while process_cpu_ns() - std::mem::replace(&mut before, process_cpu_ns()) > 5e6 {
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    let measured = match case().as_str() {
        "fields" => beside_floor(50_000, |index| {
            let zone = client.clone().span(location, 0);
            zone.emit_value(index);
            zone.emit_value((index as f64 * 0.5).to_bits());
            zone.emit_text(black_box("decode"));
        }),
        "flat_out" => whole_process(FLAT_OUT, || {
            pass(FLAT_OUT, bare);
            settle();
        }),
        _ => beside_floor(100_000, bare),
    };
    settle();
    // Each begin that Tracy sends holds an address inside the location, which is how the parent counts them.
    Measured { note: format!("{} {}", std::ptr::from_ref(location).addr(), size_of_val(location)), ..measured }.print();
    // SAFETY: it only ends the process. Tracy's own exit would wait for a real server to say goodbye.
    unsafe { libc::_exit(0) }
}
