//! The records in a ring, as serving threads write them and the drain reads them.
//!
//! ```text
//! word 0   kind:8  length of the payload in bytes:24  small:32        an `End` has kind:8 span:56 and no payload
//! word 1   ticks, or 0 where the time does not matter
//! payload  words, then bytes, padded to a word
//! ```
//!
//! A span's id is the position of its `Begin` in the ring.

use crate::ring::{PREFETCH_BYTES, WORD_BYTES, prefetch};

pub(crate) const HEAD_BYTES: usize = 2 * WORD_BYTES;
pub(crate) const BARE_LEAF_BYTES: usize = 2 * HEAD_BYTES;

/// Beside the site in a `CONTEXT`: the inside of the step is written only if the step is slow.
pub(crate) const UNDECIDED_STEP: u32 = 1 << 31;

/// Each with its `small`, and then its payload.
pub(crate) mod kind {
    /// The site; its values.
    pub(crate) const BEGIN: u8 = 0;
    pub(crate) const END: u8 = 1;
    /// An event or a counter: the site; its values.
    pub(crate) const MOMENT: u8 = 2;
    /// Nothing; the span, then a keyed value.
    pub(crate) const FIELD: u8 = 3;
    /// Whether it waits for a `START`; the span.
    pub(crate) const DETACH: u8 = 4;
    /// The thread's id; its name.
    pub(crate) const THREAD: u8 = 5;
    /// A span of `tracing`: the site; its key, then its values. The ticks only place it in a capture.
    pub(crate) const CREATE: u8 = 6;
    /// Nothing; the key.
    pub(crate) const CLOSE: u8 = 7;
    /// As `BEGIN`.
    pub(crate) const STEP: u8 = 8;

    /// The kinds from here on speak of what other threads did, so the drain takes them in order of time.
    pub(crate) const FIRST_SHARED: u8 = 16;
    /// The step's site or 0, with `UNDECIDED_STEP`; the task or 0, the step's number, the strand or 0.
    pub(crate) const CONTEXT: u8 = 16;
    /// Nothing; the task, its parent or 0.
    pub(crate) const START: u8 = 17;
    /// Whether it was cancelled; the task, its busy ticks.
    pub(crate) const FINISH: u8 = 18;
    /// As `FIELD`, of a task.
    pub(crate) const TASK_FIELD: u8 = 19;
    /// As `MEMBERS`, of a task.
    pub(crate) const TASK_MEMBERS: u8 = 20;
    /// Both: nothing; the key of a created span.
    pub(crate) const ENTER: u8 = 21;
    pub(crate) const EXIT: u8 = 22;

    /// The shared kinds from here on do not start with a task.
    pub(crate) const FIRST_TASKLESS: u8 = 32;
    /// Nothing; the span, then its members.
    pub(crate) const MEMBERS: u8 = 32;
    /// Both: nothing; the request's key, then text.
    pub(crate) const NAMED: u8 = 33;
    pub(crate) const STATE: u8 = 34;
    /// All three: a count or the `Ending`; the request's key.
    pub(crate) const ARRIVED: u8 = 35;
    pub(crate) const TOKENS: u8 = 36;
    pub(crate) const ENDED: u8 = 37;
    /// As `BEGIN`, of a future that is being polled for the first time.
    pub(crate) const BEGIN_POLLED: u8 = 38;
    /// Nothing; the step's span, then the five figures of a `Usage` if it was metered.
    pub(crate) const STEP_END: u8 = 39;
    /// The stream; the span.
    pub(crate) const LAUNCH: u8 = 40;
    /// Whether the time is known; the span that launched it, the start, the end.
    pub(crate) const RAN: u8 = 41;
    /// A stream; the device's time, the monotonic time, the error.
    pub(crate) const DEVICE_CLOCK: u8 = 42;
}

#[inline(always)]
pub(crate) fn head(kind: u8, length: usize, small: u32) -> u64 {
    u64::from(kind) | (length as u64) << 8 | u64::from(small) << 32
}

#[inline(always)]
pub(crate) fn end_head(span: u64) -> u64 {
    u64::from(kind::END) | span << 8
}

/// Writes `words` at the start of `out`, and returns the rest.
#[inline(always)]
pub(crate) fn put_words<const N: usize>(out: &mut [u8], words: [u64; N]) -> &mut [u8] {
    let (start, rest) = out.split_at_mut(N * WORD_BYTES);
    for (bytes, word) in start.as_chunks_mut().0.iter_mut().zip(words) {
        *bytes = word.to_ne_bytes();
    }
    rest
}

/// Reads `N` words from the start of `bytes`, and returns them with the rest.
#[inline(always)]
pub(crate) fn take_words<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (start, rest) = bytes.split_at_checked(N * WORD_BYTES)?;
    let words = start.as_chunks().0;
    Some((std::array::from_fn(|index| u64::from_ne_bytes(words[index])), rest))
}

/// The site and the two times of each span with no fields and nothing inside, from the start of `bytes` at `position`.
#[inline(always)]
pub(crate) fn bare_leaves(bytes: &[u8], position: u64) -> impl Iterator<Item = (u32, u64, u64)> {
    let mut expected = end_head(position);
    bytes.as_chunks::<BARE_LEAF_BYTES>().0.iter().map_while(move |leaf| {
        prefetch(leaf.as_ptr().wrapping_add(PREFETCH_BYTES), false);
        let ([head, begin, closing, end], _) = take_words(leaf)?;
        let is_bare_leaf = head as u32 == u32::from(kind::BEGIN) && closing == expected;
        expected += end_head((BARE_LEAF_BYTES / WORD_BYTES) as u64) - end_head(0);
        is_bare_leaf.then_some(((head >> 32) as u32, begin, end))
    })
}

pub(crate) struct Entry<'a> {
    head: u64,
    pub(crate) ticks: u64,
    pub(crate) payload: &'a [u8],
}

impl<'a> Entry<'a> {
    /// The first entry of `bytes`, and the rest.
    #[inline(always)]
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let ([head, ticks], rest) = take_words(bytes)?;
        let length = if head as u8 == kind::END { 0 } else { (head as u32 >> 8) as usize };
        let (padded, rest) = rest.split_at_checked(length.next_multiple_of(WORD_BYTES))?;
        Some((Self { head, ticks, payload: &padded[..length] }, rest))
    }

    #[inline(always)]
    pub(crate) fn kind(&self) -> u8 {
        self.head as u8
    }

    /// The span that it begins, ends or speaks of, if it is at `position`.
    pub(crate) fn span(&self, position: u64) -> Option<u64> {
        match self.kind() {
            kind::BEGIN | kind::STEP | kind::BEGIN_POLLED => Some(position),
            kind::END => Some(self.ended_span()),
            kind::MOMENT | kind::THREAD | kind::CONTEXT | kind::NAMED..=kind::ENDED | kind::RAN.. => None,
            _ => take_words(self.payload).map(|([span], _)| span),
        }
    }

    /// If it begins a span: its values.
    pub(crate) fn values(&self) -> Option<&'a [u8]> {
        match self.kind() {
            kind::BEGIN | kind::STEP | kind::BEGIN_POLLED => Some(self.payload),
            kind::CREATE => self.payload.get(WORD_BYTES..),
            _ => None,
        }
    }

    /// Copies it, for `parse` to read again.
    pub(crate) fn append_to(&self, bytes: &mut Vec<u8>) {
        bytes.extend([self.head, self.ticks].map(u64::to_ne_bytes).as_flattened());
        bytes.extend(self.payload);
        bytes.resize(bytes.len().next_multiple_of(WORD_BYTES), 0);
    }

    /// Whether all that its thread wrote before it is known to be no later than its ticks.
    pub(crate) fn tells_time(&self) -> bool {
        self.ticks != 0 && self.kind() != kind::CREATE
    }

    #[inline(always)]
    pub(crate) fn small(&self) -> u32 {
        (self.head >> 32) as u32
    }

    #[inline(always)]
    pub(crate) fn ended_span(&self) -> u64 {
        self.head >> 8
    }
}
