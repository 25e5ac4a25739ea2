//! A Rust library with a copy of Tickline of its own, for a Python program to call.

#[unsafe(no_mangle)]
extern "C" fn work() {
    let _span = tickline::span!("rust");
    let _inner = tickline::span!("rust.inner");
}
