//! The begins and ends of spans, which are nearly all of a recording.

use crate::layout::{OP_FIRST_BEGIN, OP_REWIND};
use crate::varint;

/// Most spans' fields have no more bytes than this.
const SHORT_BYTES: usize = 32;

/// Writes into a chunk that [`Encoder::spans`](crate::Encoder::spans) lends it. A loop over many spans keeps all of it in
/// registers, which is why its methods are always inlined.
pub struct SpanWriter<'a> {
    pub(crate) buffer: &'a mut [u8],
    pub(crate) length: usize,
    pub(crate) ticks: u64,
}

impl SpanWriter<'_> {
    /// A [`Record::Begin`](crate::Record::Begin) whose fields are the first `length` bytes of `bytes`. It is quickest if
    /// `bytes` goes on after them.
    #[inline(always)]
    pub fn begin(&mut self, ticks: u64, site: u32, bytes: &[u8], length: usize) {
        let op = OP_FIRST_BEGIN + 2 * u64::from(site);
        if length == 0 {
            return self.operation(ticks, op);
        }
        self.operation(ticks, op + 1);
        self.bytes(bytes, length);
    }

    /// Ends the innermost span of the current thread.
    #[inline(always)]
    pub fn end(&mut self, ticks: u64) {
        self.time(ticks, 0);
    }

    #[inline(always)]
    pub(crate) fn operation(&mut self, ticks: u64, op: u64) {
        self.time(ticks, 1);
        self.varint(op);
    }

    /// Writes `length`, and so many of `bytes`.
    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8], length: usize) {
        /// Out of line, or the compiler makes one call of both copies.
        #[inline(never)]
        fn copy(out: &mut [u8], bytes: &[u8]) {
            out[..bytes.len()].copy_from_slice(bytes);
        }
        self.varint(length as u64);
        let out = &mut self.buffer[self.length..];
        match bytes.first_chunk::<SHORT_BYTES>() {
            // Copying a fixed number of bytes takes no call. Those too many are written over by the next record.
            Some(bytes) if length <= SHORT_BYTES => out[..SHORT_BYTES].copy_from_slice(bytes),
            _ => copy(out, &bytes[..length]),
        }
        self.length += length;
    }

    /// Writes the ticks since the last record, with one more bit below them.
    #[inline(always)]
    fn time(&mut self, ticks: u64, bit: u64) {
        let elapsed = ticks.wrapping_sub(self.ticks);
        let value = elapsed << 1 | bit;
        if elapsed < 1 << 6 {
            self.buffer[self.length] = value as u8;
            self.length += 1;
        } else if elapsed < 1 << 13 {
            let bytes = (value + (value & !0x7f) + 0x80) as u16;
            self.buffer[self.length..self.length + 2].copy_from_slice(&bytes.to_le_bytes());
            self.length += 2;
        } else if ticks < self.ticks {
            self.varint((self.ticks - ticks) << 1 | 1);
            self.varint(OP_REWIND);
            self.varint(bit);
        } else {
            self.varint(elapsed << 1 | bit);
        }
        self.ticks = ticks;
    }

    #[inline(always)]
    pub(crate) fn varint(&mut self, value: u64) {
        self.length = varint::write(self.buffer, self.length, value);
    }
}
