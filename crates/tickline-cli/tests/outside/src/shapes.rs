//! Functions of many shapes, each bare and marked. The tests compile this file in two editions, which drop temporaries at
//! different times.

#![allow(clippy::toplevel_ref_arg, reason = "it is one of the shapes")]

use std::cell::RefCell;
use std::future::Future;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

thread_local!(static LOG: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) });

fn log(event: &str) {
    LOG.with_borrow_mut(|log| log.push(event.to_owned()));
}

/// Says when it is dropped.
pub(crate) struct Loud(&'static str);

impl Drop for Loud {
    fn drop(&mut self) {
        log(self.0);
    }
}

impl Loud {
    fn length(&self) -> usize {
        self.0.len()
    }
}

struct Pair {
    left: Loud,
    _right: Loud,
}

async fn pause() {
    let mut is_first = true;
    std::future::poll_fn(|_| if std::mem::take(&mut is_first) { Poll::Pending } else { Poll::Ready(()) }).await;
}

/// Polls a future so many times at most, and drops it.
fn run<T: std::fmt::Debug>(polls: u32, future: impl Future<Output = T>) {
    let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
    for _ in 0..polls {
        let poll = future.as_mut().poll(&mut context);
        log(&format!("{poll:?}"));
        if poll.is_ready() {
            break;
        }
    }
}

macro_rules! twice {
    ($module:ident $(#[$mark:meta])?) => {
        mod $module {
            use super::{log, pause, run, Loud, Pair};

            $(#[$mark])?
            async fn unnamed_and_unused(used: Loud, _guard: Loud, _: Loud, mut changed: Loud) -> usize {
                let _local = Loud("local");
                pause().await;
                changed.0 = "changed";
                used.length() + changed.length() + Loud("temporary").length()
            }

            $(#[$mark])?
            async fn patterns(
                (first, _): (Loud, Loud),
                Pair { left, .. }: Pair,
                [_, ref mut second]: [Loud; 2],
                ref borrowed: Loud,
                #[cfg(any())] absent: Loud,
            ) -> usize {
                pause().await;
                second.0 = "second";
                first.length() + left.length() + borrowed.length()
            }

            $(#[$mark])?
            async fn moved_on_one_path(first: Loud, second: Loud, gives: bool) -> bool {
                if gives {
                    drop(first);
                    return true;
                }
                pause().await;
                second.length() == 0
            }

            $(#[$mark])?
            async fn partly_captured(pair: Pair, last: Loud) -> usize {
                pause().await;
                pair.left.length() + last.length()
            }

            impl Pair {
                twice!(@methods $module $(#[$mark])?);
            }

            $(#[$mark])?
            fn plain(first: Loud, (second, _): (Loud, Loud), _: Loud) -> usize {
                const ITEM: usize = 1;
                let _local = Loud("local");
                first.length() + second.length() + Loud("temporary").length() + ITEM
            }

            $(#[$mark])?
            async fn borrows<'a>(one: &'a str, _other: &str, any: impl AsRef<str>) -> &'a str {
                &one[any.as_ref().len()..]
            }

            $(#[$mark])?
            async fn closure() -> impl Fn(&str) -> &str {
                |text| text.trim()
            }

            $(#[$mark])?
            async fn coerces(fails: bool) -> Result<Box<dyn std::fmt::Debug>, Box<dyn std::error::Error>> {
                if fails {
                    "x".parse::<u8>()?;
                    return Ok(Box::new(1));
                }
                Ok(Box::new("two"))
            }

            $(#[$mark])?
            async fn inferred<T: Default>() -> (T, Vec<u64>) {
                (Default::default(), (0..2_u8).map(Into::into).collect())
            }

            $(#[$mark])?
            async fn never() -> ! {
                loop {
                    pause().await;
                }
            }

            $(#[$mark])?
            async fn recursive(depth: u32, _held: Loud) -> u32 {
                if depth == 0 { 0 } else { 1 + Box::pin(recursive(depth - 1, Loud("inner"))).await }
            }

            trait Handler {
                $(#[$mark])?
                async fn provided(&self, _held: Loud) -> u8 {
                    self.required("").await
                }

                async fn required(&self, text: &str) -> u8;
            }

            impl Handler for u8 {
                $(#[$mark])?
                async fn required(&self, text: &str) -> u8 {
                    pause().await;
                    self + u8::from(text.is_empty())
                }
            }

            pub(super) fn all() -> Vec<String> {
                let pair = || Pair { left: Loud("left"), _right: Loud("right") };
                // Never polled, dropped while it waits, and run to its end.
                for polls in 0..3 {
                    run(polls, unnamed_and_unused(Loud("a"), Loud("b"), Loud("c"), Loud("d")));
                    run(polls, patterns((Loud("a"), Loud("b")), pair(), [Loud("c"), Loud("d")], Loud("e")));
                    run(polls, moved_on_one_path(Loud("a"), Loud("b"), true));
                    run(polls, moved_on_one_path(Loud("a"), Loud("b"), false));
                    run(polls, partly_captured(pair(), Loud("a")));
                    run(polls, pair().$module(Loud("a")));
                    run(polls, borrows("one", &"two".to_uppercase(), "x"));
                    run(polls, async { closure().await(" x ").to_owned() });
                    run(polls, coerces(polls == 1));
                    run(polls, inferred::<u8>());
                    run(polls, never());
                    run(polls, recursive(2, Loud("a")));
                    run(polls, 1.provided(Loud("a")));
                }
                log(&plain(Loud("a"), (Loud("b"), Loud("c")), Loud("d")).to_string());
                super::LOG.take()
            }
        }
    };
    (@methods $name:ident $(#[$mark:meta])?) => {
        $(#[$mark])?
        async fn $name(self, other: Loud) -> usize {
            pause().await;
            other.length()
        }
    };
}

twice!(bare);
twice!(method #[tickline::profile_span]);

pub(crate) fn compare() {
    let (bare, marked) = (bare::all(), method::all());
    assert!(bare.len() > 100);
    assert_eq!(bare, marked);
}
