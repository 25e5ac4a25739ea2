//! What `#[profile_span]` needs for functions that give a future.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::future::{FutureSpan, Profiled};
use super::span::Span;

/// Stands for the return type of an `async fn`, even one with an `impl Trait` that cannot be written down. Its body is given
/// that type through this, so that inference and coercions work there as they did. It is invariant, so that the compiler
/// takes the two types for one, and not for a subtype of each other.
pub struct Output<T>(PhantomData<fn(T) -> T>);

impl<T> Output<T> {
    /// The type is inferred.
    pub const NEW: Self = Self(PhantomData);

    /// For a branch that is never taken.
    pub fn value(self) -> T {
        unreachable!()
    }

    /// For a branch that is never taken.
    pub fn future<F>(self) -> MarkedBody<F, T> {
        unreachable!()
    }

    /// Gives a value back, which is thereby known to have this type.
    #[inline]
    pub fn expect(self, value: T) -> T {
        value
    }

    /// `body` must begin with its span.
    #[inline]
    pub fn of<F: Future<Output = T>>(self, body: F) -> MarkedBody<F, T> {
        MarkedBody { body, span: FutureSpan::NONE, was_polled: false, _output: self }
    }
}

impl<T> Clone for Output<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Output<T> {}

/// The future of a marked `async fn`. A second `async` block around the body would cost two more levels of the compiler's
/// recursion limit for each function in a chain.
pub struct MarkedBody<F, T> {
    // Dropped first, so that the spans inside a cancelled future end before its own.
    body: F,
    span: FutureSpan,
    was_polled: bool,
    _output: Output<T>,
}

// SAFETY: the other fields are plain numbers. Saying so spares the compiler the levels that it takes to look into them.
unsafe impl<F: Send, T> Send for MarkedBody<F, T> {}

impl<F: Future<Output = T>, T> Future for MarkedBody<F, T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // SAFETY: the body is pinned whenever this is. Nothing moves it, and this has no `Drop` or `Unpin` of its own.
        let (body, span, was_polled) = unsafe {
            let this = self.get_unchecked_mut();
            (Pin::new_unchecked(&mut this.body), &mut this.span, &mut this.was_polled)
        };
        if std::mem::replace(was_polled, true) { span.poll(body, context) } else { span.poll_first(body, context) }
    }
}

/// Puts a span around what a function returns, if that is a boxed future. The compiler chooses by the type, whatever alias it
/// goes by: it prefers a method of `Returned` itself to that of [`NotBoxedFuture`].
pub struct Returned<T>(PhantomData<T>);

impl<T> Returned<T> {
    /// The type is the function's return type.
    pub const NEW: Self = Self(PhantomData);
}

macro_rules! boxed_futures {
    ($([$($bound:tt)*])*) => {$(
        impl<'a, T> Returned<Pin<Box<dyn Future<Output = T> $($bound)* + 'a>>> {
            /// It is boxed again only while the span is being recorded.
            #[inline]
            pub fn in_span(
                self,
                future: Pin<Box<dyn Future<Output = T> $($bound)* + 'a>>,
                span: Span,
            ) -> Pin<Box<dyn Future<Output = T> $($bound)* + 'a>> {
                let span = FutureSpan::from(span);
                if !span.is_active() {
                    return future;
                }
                let wrapped: Pin<Box<dyn Future<Output = T> $($bound)* + '_>> = Box::pin(future.in_span(span));
                // SAFETY: only the lifetime changes. The wrapper holds the future, which lasts for `'a`, and numbers. The
                // compiler would also ask that `T` does, which the bare function need not promise.
                unsafe { std::mem::transmute(wrapped) }
            }
        }
    )*};
}

boxed_futures!([] [+ Send] [+ Sync] [+ Send + Sync]);

/// For every other type, whose span is that of the call.
pub trait NotBoxedFuture<T>: Sized {
    /// Ends the span.
    #[inline]
    fn in_span(self, value: T, _span: Span) -> T {
        value
    }
}

impl<T> NotBoxedFuture<T> for Returned<T> {}
