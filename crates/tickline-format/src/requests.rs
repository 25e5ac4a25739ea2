//! Requests, and the lists of them that batches carry.
//!
//! ```text
//! members = (key:u64 varint(tokens << 2 | phase))*      phase: 0 not given, 1 prefill, 2 decode
//! ```

use crate::varint;

/// Stands for a request's id in every record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestKey(pub u64);

impl RequestKey {
    /// The XXH3 of the id, an integer in decimal, with the lowest bit set if it is text.
    #[inline]
    pub fn new(id: &str, is_text: bool) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(id.as_bytes()) & !1 | u64::from(is_text))
    }

    /// A text id means the same request in every process, an integer only in its own.
    pub fn is_text(self) -> bool {
        self.0 & 1 == 1
    }
}

/// What a request does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestEvent<'a> {
    /// Gives the id behind the key. It comes again in each segment, and is no event.
    Named(&'a str),
    /// With the length of its prompt.
    Arrived(u64),
    /// It lasts until the next one.
    State(&'a str),
    /// One chunk of output.
    Tokens(u64),
    /// Its last event.
    Ended(Ending),
}

/// How a request ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Ending {
    Finished,
    Cancelled,
    Failed,
}

/// What a batch does for a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Phase {
    NotGiven,
    Prefill,
    Decode,
}

/// A request in a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    /// The request.
    pub key: RequestKey,
    /// What the batch does for it.
    pub phase: Phase,
    /// The tokens scheduled for it, if there is a phase.
    pub tokens: u32,
}

impl Member {
    /// The most bytes that one takes.
    pub const ROOM: usize = 13;

    #[inline]
    pub(crate) fn detail(self) -> u64 {
        u64::from(self.tokens) << 2 | self.phase as u64
    }

    /// Returns the length.
    #[inline(always)]
    pub fn write(self, out: &mut [u8; Self::ROOM]) -> usize {
        out[..8].copy_from_slice(&self.key.0.to_le_bytes());
        varint::write(out, 8, self.detail())
    }

    /// Reads a list, up to the first byte that makes no sense.
    #[inline]
    pub fn list(mut bytes: &[u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let key;
                (key, bytes) = bytes.split_first_chunk()?;
                let detail = varint::take(&mut bytes)?;
                let phase = *[Phase::NotGiven, Phase::Prefill, Phase::Decode].get(detail as usize & 3)?;
                Some(Self { key: RequestKey(u64::from_le_bytes(*key)), phase, tokens: (detail >> 2) as u32 })
            },
        )
    }
}
