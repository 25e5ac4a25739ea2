//! What a device span adds to a driver's own two calls. The CUDA driver is the tests' simulated one.

use std::hint::black_box;

use tickline::{Transfer, span};
use tickline_benches::*;

/// A pass must fit the pool.
const COUNT: u64 = 1000;

#[inline(always)]
fn timed(_: u64) {
    // SAFETY: the simulated driver takes small numbers for streams.
    drop(unsafe { tickline_device::cuda::time(span!("forward"), std::ptr::without_provenance_mut(1)) });
}

fn main() {
    let measured = match case().as_str() {
        "device_span" => {
            // SAFETY: the simulated driver's event is one word, and its function has this signature.
            let (_library, record) = unsafe {
                let library = libloading::Library::new("libcuda.so.1").expect("the simulated driver is built");
                let record =
                    *library.get::<extern "C" fn(*mut i64, usize) -> i32>("cuEventRecord").expect("it records");
                (library, record)
            };
            let plain = |_| _ = black_box([record(&mut 0, 1), record(&mut 0, 1)]);
            let measured = compare(COUNT, || pass(COUNT, plain), || (pass(COUNT, timed), tickline::flush()).0);
            Measured { ns: measured.ns - measured.reference_ns, emitted: 2 * measured.emitted, ..measured }
        }
        "device_off" => Measured { emitted: 0, ..beside_empty_loop(timed) },
        "transfer" => beside_floor(20_000, |_| drop(Transfer::new().send(4096, 2048))),
        other => panic!("no case {other}"),
    };
    measured.print();
}
