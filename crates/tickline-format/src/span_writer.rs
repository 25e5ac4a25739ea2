//! The begins and ends of spans, which are nearly all of a recording.

use crate::layout::{OP_FIRST_BEGIN, OP_REWIND};

/// Writes into a chunk that [`Encoder::spans`](crate::Encoder::spans) lends it. A loop over many spans keeps all of it in
/// registers, which is why its methods are always inlined.
pub struct SpanWriter<'a> {
    pub(crate) buffer: &'a mut [u8],
    pub(crate) length: usize,
    pub(crate) full_at: usize,
    pub(crate) ticks: u64,
}

impl SpanWriter<'_> {
    /// Whether the chunk should be finished now.
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.length >= self.full_at
    }

    /// A [`Record::Begin`](crate::Record::Begin).
    #[inline(always)]
    pub fn begin(&mut self, ticks: u64, site: u32, fields: &[u8]) {
        let op = OP_FIRST_BEGIN + 2 * u64::from(site);
        if fields.is_empty() {
            self.operation(ticks, op);
        } else {
            self.operation(ticks, op + 1);
            self.bytes(fields);
        }
    }

    /// Ends the innermost span of the current thread.
    #[inline(always)]
    pub fn end(&mut self, ticks: u64) {
        let elapsed = self.advance(ticks);
        self.varint(elapsed << 1);
    }

    #[inline(always)]
    pub(crate) fn operation(&mut self, ticks: u64, op: u64) {
        let elapsed = self.advance(ticks);
        self.varint(elapsed << 1 | 1);
        self.varint(op);
    }

    /// With their length.
    #[inline(always)]
    pub(crate) fn bytes(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as u64);
        self.buffer[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
    }

    /// Returns the ticks since the last record.
    #[inline(always)]
    fn advance(&mut self, ticks: u64) -> u64 {
        if ticks < self.ticks {
            self.varint((self.ticks - ticks) << 1 | 1);
            self.varint(OP_REWIND);
            self.ticks = ticks;
        }
        ticks - std::mem::replace(&mut self.ticks, ticks)
    }

    #[inline(always)]
    pub(crate) fn varint(&mut self, mut value: u64) {
        // One byte or two, with no branch between them: which it is cannot be predicted.
        if value < 1 << 14 {
            let is_long = u64::from(value >= 0x80);
            let bytes = (value + (value & !0x7f) + (is_long << 7)) as u16;
            self.buffer[self.length..self.length + 2].copy_from_slice(&bytes.to_le_bytes());
            self.length += 1 + is_long as usize;
            return;
        }
        while value >= 0x80 {
            self.buffer[self.length] = value as u8 | 0x80;
            self.length += 1;
            value >>= 7;
        }
        self.buffer[self.length] = value as u8;
        self.length += 1;
    }
}
