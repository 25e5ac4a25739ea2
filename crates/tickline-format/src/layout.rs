//! The numbers and the framing that the encoder and the decoder share.
//!
//! ```text
//! segment = "TICKLINE" version:u32 chunk(header as JSON) chunk(the header again) chunk(head record*)*
//! chunk   = length:u32 checksum of the payload:u32 checksum of those eight bytes:u32 payload
//!
//! record  = varint(ticks since the last record << 1)                    ends the thread's innermost span
//!         | varint(ticks << 1 | 1) 0 varint(length) kind:u8 fields      any other kind; see `wire`
//!         | varint(ticks << 1 | 1) 1                                    moves the time back instead
//!         | varint(ticks << 1 | 1) varint(2 + 2 * site)                 begins
//!         | varint(ticks << 1 | 1) varint(3 + 2 * site) varint(length) values
//! ```

/// The format version that is written.
pub const VERSION: u32 = 2;

pub(crate) const MAGIC: &[u8; 8] = b"TICKLINE";
pub(crate) const FRAME_BYTES: usize = 12;
/// The decoder refuses longer chunks, so a damaged length cannot make it allocate.
pub(crate) const MAX_CHUNK_BYTES: usize = 1 << 20;

pub(crate) const OP_RECORD: u64 = 0;
pub(crate) const OP_REWIND: u64 = 1;
pub(crate) const OP_FIRST_BEGIN: u64 = 2;

// These kinds only make a recording smaller or safer. The decoder turns them into the usual records.

/// `varint(slot) key`: the number by which the segment knows a request.
pub(crate) const KIND_SLOT: u8 = 251;
/// `varint(slot) event`.
pub(crate) const KIND_REQUEST: u8 = 252;
/// Chunks of output, each `varint(ticks / TOKEN_TICKS << 1 | differs)`. Unless it differs, it is for the predicted request and has as many
/// tokens as the last. Otherwise `varint(zigzag(slot) << 1 | has a count) varint(count)?` follows.
pub(crate) const KIND_TOKENS: u8 = 253;
/// The span, then any of `varint(zigzag(slot) << 1 | 1)` for one member, `varint(n << 1)` for `n` predicted ones, and
/// `0 varint(tokens << 2 | phase)` for what holds for the members after it.
pub(crate) const KIND_MEMBERS: u8 = 254;
/// The sites, threads and slots that the chunk before described, as records. They are read if that chunk was damaged.
pub(crate) const KIND_REPEATED: u8 = 255;

/// Within a run of tokens, time is counted in so many ticks. That is some tens of nanoseconds, and saves a byte a token.
pub(crate) const TOKEN_TICKS: u64 = 64;

pub(crate) fn checksum(bytes: &[u8]) -> [u8; 4] {
    (xxhash_rust::xxh3::xxh3_64(bytes) as u32).to_le_bytes()
}

/// What stands before a chunk's payload. It has a checksum of its own, by which a reader finds the next chunk after damage.
pub fn frame(payload: &[u8]) -> [u8; FRAME_BYTES] {
    let mut frame = [0; FRAME_BYTES];
    frame[..4].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    frame[4..8].copy_from_slice(&checksum(payload));
    let own = checksum(&frame[..8]);
    frame[8..].copy_from_slice(&own);
    frame
}

/// Guesses the next request from the order in which the chunk has named them so far. A step's tokens and the next step's
/// members nearly always come in the same order, and then take no room for their slots.
#[derive(Default)]
pub(crate) struct Predictor {
    /// By slot, the one that came after it, and the number of the chunk in which that was.
    followers: Vec<(u32, u32)>,
    chunk: u32,
    pub(crate) last: u32,
}

impl Predictor {
    /// No chunk relies on another's guesses, since that one may be damaged.
    pub(crate) fn begin_chunk(&mut self) {
        self.chunk = self.chunk.wrapping_add(1);
        self.last = 0;
    }

    pub(crate) fn bytes(&self) -> usize {
        self.followers.capacity() * size_of::<(u32, u32)>()
    }

    #[inline]
    pub(crate) fn predict(&self) -> u32 {
        match self.followers.get(self.last as usize) {
            Some(&(slot, chunk)) if chunk == self.chunk => slot,
            _ => self.last + 1,
        }
    }

    #[inline]
    pub(crate) fn learn(&mut self, slot: u32) {
        if self.followers.len() <= self.last as usize {
            self.followers.resize(self.last as usize + 1, (0, 0));
        }
        self.followers[self.last as usize] = (slot, self.chunk);
        self.last = slot;
    }
}
