//! The function-like macros. `tickline-macros` parses their arguments, as it does those of `#[profile_span]`.

/// Begins a [`Span`](crate::Span), which ends when it is dropped.
///
/// A `domain:` and a `level:` may come before the name, and fields after it. While the span is off, nothing is evaluated.
///
/// ```
/// use tickline::span;
///
/// let (top_k, layer) = (40, "layer 3");
/// let _sample = span!("sample", top_k, greedy = false);
/// let _copy = span!(domain: "KVCache", level: Detail, "swap", "blocks.moved" = 12);
/// let _named_at_run_time = span!(layer);
/// ```
#[macro_export]
macro_rules! span {
    ($($arguments:tt)*) => { $crate::__private::macros::call!($crate span $($arguments)*) };
}

/// Ends a span and begins the next on one reading of the clock. After the span it takes what [`span!`] takes; the new
/// span does not inherit a domain or a level.
///
/// ```
/// use tickline::{span, then};
///
/// let phase = span!("sample");
/// let phase = then!(phase, "detokenize", tokens = 3);
/// drop(phase);
/// ```
#[macro_export]
macro_rules! then {
    ($($arguments:tt)*) => { $crate::__private::macros::call!($crate then $($arguments)*) };
}

/// Begins a [`Step`](crate::Step) with a name, a `u64` number and any fields.
///
/// The number decides whether sampling keeps the step's inside, so ranks that count alike agree.
///
/// ```
/// for number in 0..3 {
///     let _step = tickline::step!("decode", number, batch_size = 8);
///     let _span = tickline::span!("forward");
/// }
/// ```
#[macro_export]
macro_rules! step {
    ($($arguments:tt)*) => { $crate::__private::macros::call!($crate step $($arguments)*) };
}

/// Marks a moment. It takes what [`span!`] takes.
///
/// ```
/// tickline::event!(domain: "KVCache", "preempt", blocks = 4);
/// ```
#[macro_export]
macro_rules! event {
    ($($arguments:tt)*) => { $crate::__private::macros::call!($crate event $($arguments)*) };
}

/// Sets a number that is drawn as a curve. Sampling never thins counters.
///
/// ```
/// tickline::counter!("kv_free_blocks", 96);
/// tickline::counter!(domain: "KVCache", "kv_usage", 0.25);
/// ```
#[macro_export]
macro_rules! counter {
    ($($arguments:tt)*) => { $crate::__private::macros::call!($crate counter $($arguments)*) };
}
