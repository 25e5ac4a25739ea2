//! The bytes of a record's fields.
//!
//! An integer is a varint, a `bool` or the presence of an `Option` is a byte, and text, bytes and lists start with their
//! length. An enum starts with the number of its variant. Nothing else stands between the fields.

use crate::buffer::Buffer;
use crate::{
    Context, Ending, FrameRecord, Loss, LossCause, Reading, Record, RequestEvent, RequestKey, SampleTimes, Site,
    SiteKind, SpanRef, StackRecord, Stall, StallKind, StepRef, ThreadState, Usage, varint,
};

pub(crate) trait Wire<'a>: Sized {
    fn put(&self, out: &mut Buffer);

    /// Returns `None` for bytes that make no sense.
    fn take(bytes: &mut &'a [u8]) -> Option<Self>;
}

impl Wire<'_> for u64 {
    #[inline]
    fn put(&self, out: &mut Buffer) {
        out.push_varint(*self);
    }

    #[inline]
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        varint::take(bytes)
    }
}

impl Wire<'_> for u32 {
    #[inline]
    fn put(&self, out: &mut Buffer) {
        u64::from(*self).put(out);
    }

    #[inline]
    fn take(bytes: &mut &[u8]) -> Option<Self> {
        u64::take(bytes)?.try_into().ok()
    }
}

impl Wire<'_> for bool {
    fn put(&self, out: &mut Buffer) {
        out.push((*self).into());
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        match bytes.split_off_first()? {
            0 => Some(false),
            1 => Some(true),
            _ => None,
        }
    }
}

impl<'a> Wire<'a> for &'a [u8] {
    #[inline]
    fn put(&self, out: &mut Buffer) {
        (self.len() as u64).put(out);
        out.extend_from_slice(self);
    }

    #[inline]
    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let length = u64::take(bytes)?.try_into().ok()?;
        bytes.split_off(..length)
    }
}

impl<'a> Wire<'a> for &'a str {
    fn put(&self, out: &mut Buffer) {
        self.as_bytes().put(out);
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        str::from_utf8(Wire::take(bytes)?).ok()
    }
}

impl Wire<'_> for String {
    fn put(&self, out: &mut Buffer) {
        self.as_str().put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        <&str>::take(bytes).map(String::from)
    }
}

impl Wire<'_> for Vec<String> {
    fn put(&self, out: &mut Buffer) {
        (self.len() as u64).put(out);
        for text in self {
            text.put(out);
        }
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        (0..u64::take(bytes)?).map(|_| String::take(bytes)).collect()
    }
}

impl<'a, T: Wire<'a>> Wire<'a> for Option<T> {
    fn put(&self, out: &mut Buffer) {
        self.is_some().put(out);
        if let Some(value) = self {
            value.put(out);
        }
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        if bool::take(bytes)? { T::take(bytes).map(Some) } else { Some(None) }
    }
}

impl<'a, T: Wire<'a>> Wire<'a> for Box<T> {
    fn put(&self, out: &mut Buffer) {
        T::put(self, out);
    }

    fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        T::take(bytes).map(Box::new)
    }
}

impl Wire<'_> for (u64, u64) {
    fn put(&self, out: &mut Buffer) {
        self.0.put(out);
        self.1.put(out);
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some((u64::take(bytes)?, u64::take(bytes)?))
    }
}

/// A hash is no shorter as a varint.
impl Wire<'_> for RequestKey {
    fn put(&self, out: &mut Buffer) {
        out.extend_from_slice(&self.0.to_le_bytes());
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)))
    }
}

impl Wire<'_> for Usage {
    fn put(&self, out: &mut Buffer) {
        for figure in self.0 {
            figure.put(out);
        }
    }

    fn take(bytes: &mut &[u8]) -> Option<Self> {
        let mut usage = Self::default();
        for figure in &mut usage.0 {
            *figure = Wire::take(bytes)?;
        }
        Some(usage)
    }
}

/// Writes and reads a struct's fields in the order given.
macro_rules! structs {
    ($($name:ident { $($field:ident),* })*) => {$(
        impl Wire<'_> for $name {
            fn put(&self, out: &mut Buffer) {
                $(self.$field.put(out);)*
            }

            fn take(bytes: &mut &[u8]) -> Option<Self> {
                Some(Self { $($field: Wire::take(bytes)?),* })
            }
        }
    )*};
}

/// An enum whose variants have numbers.
pub(crate) trait Variants {
    fn has(number: u8) -> bool;
}

/// The same for the variants of an enum, each with its number.
macro_rules! variants {
    ($type:ty { $($number:literal => $variant:ident $({ $($field:ident),* })? $(( $($item:ident),* ))?,)* }) => {
        impl<'a> Wire<'a> for $type {
            #[inline]
            fn put(&self, out: &mut Buffer) {
                match self {
                    $(Self::$variant $({ $($field),* })? $(( $($item),* ))? => {
                        out.push($number);
                        $($($field.put(out);)*)?
                        $($($item.put(out);)*)?
                    })*
                }
            }

            #[inline]
            fn take(bytes: &mut &'a [u8]) -> Option<Self> {
                match bytes.split_off_first()? {
                    $($number => {
                        $($(let $field = Wire::take(bytes)?;)*)?
                        $($(let $item = Wire::take(bytes)?;)*)?
                        Some(Self::$variant $({ $($field),* })? $(( $($item),* ))?)
                    })*
                    _ => None,
                }
            }
        }

        impl<'a> Variants for $type {
            #[inline]
            fn has(number: u8) -> bool {
                [$($number),*].contains(&number)
            }
        }
    };
}

structs! {
    Reading { ticks, monotonic_ns, wall_ns }
    Site { kind, name, domain, file, line, keys }
    StepRef { site, number }
    Context { task, step, is_kept }
    Loss { cause, events, details, since }
    FrameRecord { caller, function, file, line, binary, build_id, address }
    StackRecord { tid, thread_name, state, call, holds_gil, frame }
    SampleTimes { count, length, age, period_us, is_summary }
    Stall { kind, since, is_over, tid, step, number, requests, span, file, line }
}

variants!(SiteKind { 0 => Span, 1 => Step, 2 => Event, 3 => Counter, 4 => Transfer, 5 => Stream, });
variants!(SpanRef { 0 => Depth(depth), 1 => Task(task), });
variants!(Ending { 0 => Finished, 1 => Cancelled, 2 => Failed, });
variants!(StallKind { 0 => InStep, 1 => BetweenSteps, 2 => NoProgress, 3 => EventLoop, });
variants!(LossCause {
    0 => RingsFull,
    1 => TooManyOpen,
    2 => DeviceBehind,
    3 => DeviceCapturing,
    4 => DeviceFailed,
    5 => WriteFailed,
    6 => ChildCannotWrite,
});
variants!(ThreadState {
    0 => Running,
    1 => Descheduled,
    2 => Gil,
    3 => Lock,
    4 => Sleep,
    5 => Io,
    6 => Child,
    7 => Blocked,
});
variants!(RequestEvent<'a> {
    0 => Named(id),
    1 => Arrived(prompt_tokens),
    2 => State(name),
    3 => Tokens(count),
    4 => Ended(ending),
});

/// `Text`, `Frame` and `Samples`.
pub(crate) const STACK_KINDS: [u8; 3] = [30, 31, 32];

// A new kind takes the next number.
variants!(Record<'a> {
    0 => Begin { site, fields },
    1 => End { depth },
    2 => Site(number, site),
    3 => Thread { number, tid, name },
    4 => Switch(number),
    5 => ThreadExit,
    6 => Context(context),
    7 => Fields(span, fields),
    8 => Detach { depth, task, waits },
    9 => Start { task, parent },
    10 => Finish { task, busy, cancelled },
    11 => Loss(loss),
    12 => Label(label),
    13 => CaptureEnd,
    14 => Request(key, event),
    15 => Members(span, members),
    16 => Create { task, site, fields },
    17 => Enter(task),
    18 => Exit(task),
    19 => Close(task),
    20 => BeginPolled { task, site, fields },
    21 => Usage(span, usage),
    22 => Verdict { span, is_slow, is_kept },
    23 => Incident { cause, since },
    24 => Paused { since },
    25 => Suspend { depth, task },
    26 => Launch { span, stream, ticket },
    27 => Ran { ticket, time },
    28 => DeviceClock { stream, device_ns, monotonic_ns, error_ns },
    29 => HasTransfers,
    30 => Text(number, text),
    31 => Frame(number, frame),
    32 => Samples(stack, times),
    33 => Stall(stall),
    34 => RequestField(key, field),
    35 => ArrivedEarlier { key, prompt_tokens, ago_ns },
    36 => Warning { text, spoils_requests },
});
