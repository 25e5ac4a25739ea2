//! The entries of a ring, as serving threads write them and the drain reads them.
//!
//! ```text
//! word 0   kind:8  length of the payload in bytes:24  small:32        an `End` has kind:8 span:56 and no payload
//! word 1   ticks, or 0 where the time does not matter
//! payload  words, then bytes, padded to a word
//! ```
//!
//! A span's id is the position of its `Begin` in the ring.

use super::ring::WORD_BYTES;

pub(crate) const HEAD_BYTES: usize = 2 * WORD_BYTES;

/// Beside the site in a `Context`: the inside of the step is written only if the step is slow.
pub(crate) const TAIL_SAMPLED: u32 = 1 << 31;

/// Declares `Kind` together with the list of its variants, so that none can be missing from that.
macro_rules! kinds {
    ($($(#[$documentation:meta])* $kind:ident,)*) => {
        /// Each variant says what the entry's `small` holds, and then what its payload does. Match it without a wildcard,
        /// so that the compiler shows every place that a new kind has to be handled in.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum Kind {
            $($(#[$documentation])* $kind,)*
        }

        const KINDS: &[Kind] = &[$(Kind::$kind),*];
    };
}

kinds! {
    /// The site; its values.
    Begin,
    End,
    /// An event or a counter: the site; its values.
    Moment,
    /// As `Begin`.
    Step,
    /// Nothing; the step's span, then the five figures of a `Usage` if it was metered.
    StepEnd,
    /// Nothing; the span, then a keyed value.
    Field,
    /// Nothing; the span, then its members.
    Members,
    /// The thread's id; its name.
    Thread,
    /// The step's site or 0, with `TAIL_SAMPLED`; the task or 0, the step's number, the coroutine or 0.
    Context,
    /// Nothing; the ticks at which the thread's event loop last ran, then the task that held it up or 0.
    LoopBlocked,

    /// Whether it waits for a `Start`; the span, which is a task from here on.
    Detach,
    /// As `Begin`, of a future that is being polled for the first time.
    BeginPolled,
    /// Nothing; the task, its parent or 0.
    Start,
    /// Whether it was cancelled; the task, its busy ticks.
    Finish,
    /// As `Field`, of a task.
    TaskField,
    /// As `Members`, of a task.
    TaskMembers,

    /// A span of `tracing`: the site; its key, then its values. The ticks only place it in a capture.
    Create,
    /// Nothing; the key of a created span.
    Enter,
    /// As `Enter`.
    Exit,
    /// As `Enter`.
    Close,

    /// Nothing; the request's key, then its id.
    RequestName,
    /// Nothing; the request's key, then the state's name.
    RequestState,
    /// Nothing; the request's key, then a keyed value.
    RequestField,
    /// The prompt's tokens; the request's key, then how many nanoseconds ago if it was not now.
    RequestArrived,
    /// Their count; the request's key.
    RequestTokens,
    /// The `Ending`; the request's key.
    RequestEnded,

    /// The stream; the span.
    Launch,
    /// Whether the time is known; the span that launched it, the start, the end.
    Ran,
    /// A stream; the device's time, the monotonic time, the error.
    DeviceClock,
}

/// How the drain places an entry among those of other threads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    /// It concerns its own thread only, and is taken as it comes.
    Thread,
    /// It is taken in order of time.
    Time,
    /// The same, and after the begin of the task that its first word names.
    AfterTask,
}

impl Kind {
    #[inline]
    pub(crate) fn order(self) -> Order {
        use Kind::*;
        match self {
            Begin | End | Moment | Step | Field | Thread | Detach | Create | Close => Order::Thread,
            StepEnd | Members | BeginPolled | Launch | Ran | DeviceClock | LoopBlocked => Order::Time,
            RequestName | RequestState | RequestField | RequestArrived | RequestTokens | RequestEnded => Order::Time,
            Context | Start | Finish | TaskField | TaskMembers | Enter | Exit => Order::AfterTask,
        }
    }
}

#[inline]
pub(crate) fn head(kind: Kind, length: usize, small: u32) -> u64 {
    kind as u64 | (length as u64) << 8 | u64::from(small) << 32
}

#[inline]
pub(crate) fn end_head(span: u64) -> u64 {
    Kind::End as u64 | span << 8
}

/// Writes `words` at the start of `out`, and returns the rest.
#[inline]
pub(crate) fn put_words<const N: usize>(out: &mut [u8], words: [u64; N]) -> &mut [u8] {
    let (start, rest) = out.split_at_mut(N * WORD_BYTES);
    for (bytes, word) in start.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.to_ne_bytes();
    }
    rest
}

/// Reads `N` words from the start of `bytes`, and returns them with the rest.
#[inline]
pub(crate) fn take_words<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (start, rest) = bytes.split_at_checked(N * WORD_BYTES)?;
    let words = start.as_chunks().0;
    Some((std::array::from_fn(|index| u64::from_ne_bytes(words[index])), rest))
}

/// For the head of any entry but an `End`.
#[inline]
pub(crate) fn payload_bytes(head: u64) -> usize {
    (head as u32 >> 8) as usize
}

/// `next_multiple_of` takes several more steps, and each entry's place depends on this.
#[inline]
pub(crate) fn padded(bytes: usize) -> usize {
    (bytes + WORD_BYTES - 1) & !(WORD_BYTES - 1)
}

pub(crate) struct Entry<'a> {
    head: u64,
    pub(crate) kind: Kind,
    pub(crate) position: u64,
    pub(crate) ticks: u64,
    pub(crate) payload: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The first entry of `bytes`, which start at `position` of their ring, and the rest.
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8], position: u64) -> Option<(Self, &'a [u8])> {
        let ([head, ticks], rest) = take_words(bytes)?;
        let kind = *KINDS.get(usize::from(head as u8))?;
        let length = if kind == Kind::End { 0 } else { payload_bytes(head) };
        let (payload, rest) = rest.split_at_checked(padded(length))?;
        Some((Self { head, kind, position, ticks, payload: &payload[..length] }, rest))
    }

    #[inline]
    pub(crate) fn small(&self) -> u32 {
        (self.head >> 32) as u32
    }

    /// The words that its payload starts with, and the bytes after them.
    #[inline]
    pub(crate) fn words<const N: usize>(&self) -> ([u64; N], &'a [u8]) {
        take_words(self.payload).expect("each kind has the words that its writer gave it")
    }

    /// The span that it begins, ends or speaks of, or 0.
    #[inline]
    pub(crate) fn span(&self) -> u64 {
        use Kind::*;
        match self.kind {
            Begin | Step | BeginPolled => self.position,
            End => self.head >> 8,
            StepEnd | Field | Members | Detach | Start | Finish | TaskField | TaskMembers | Launch => {
                self.words::<1>().0[0]
            }
            Create | Enter | Exit | Close => self.words::<1>().0[0],
            Moment | Thread | Context | Ran | DeviceClock | LoopBlocked => 0,
            RequestName | RequestState | RequestField | RequestArrived | RequestTokens | RequestEnded => 0,
        }
    }

    /// The values of the span that it begins.
    #[inline]
    pub(crate) fn values(&self) -> &'a [u8] {
        if self.kind == Kind::Create { self.words::<1>().1 } else { self.payload }
    }

    /// How much of its ring it takes.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        HEAD_BYTES + padded(self.payload.len())
    }

    /// Copies it, for `parse` to read again.
    pub(crate) fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.extend([self.head, self.ticks].map(u64::to_ne_bytes).as_flattened());
        bytes.extend(self.payload);
        bytes.resize(bytes.len().next_multiple_of(WORD_BYTES), 0);
    }

    /// Whether all that its thread wrote before it is known to be no later than its ticks.
    #[inline]
    pub(crate) fn tells_time(&self) -> bool {
        self.ticks != 0 && self.kind != Kind::Create
    }
}
