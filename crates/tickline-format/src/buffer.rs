//! Bytes with spare ones after them. Unlike the spare capacity of a vector, those can be lent as a slice in safe code.

use crate::varint;

#[derive(Default)]
pub(crate) struct Buffer {
    pub(crate) bytes: Vec<u8>,
    /// How many of them are in use.
    pub(crate) length: usize,
}

impl Buffer {
    #[inline]
    pub(crate) fn as_slice(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    #[inline]
    pub(crate) fn clear(&mut self) {
        self.length = 0;
    }

    #[inline]
    pub(crate) fn push(&mut self, byte: u8) {
        self.extend_from_slice(&[byte]);
    }

    #[inline(always)]
    pub(crate) fn extend_from_slice(&mut self, more: &[u8]) {
        self.reserve(more.len());
        let start = self.length;
        self.bytes[start..][..more.len()].copy_from_slice(more);
        self.length = start + more.len();
    }

    #[inline]
    pub(crate) fn push_varint(&mut self, value: u64) {
        self.reserve(varint::MAX_BYTES);
        self.length = varint::write(&mut self.bytes, self.length, value);
    }

    /// Makes sure of so many spare bytes.
    #[inline]
    pub(crate) fn reserve(&mut self, spare: usize) {
        if self.bytes.len() < self.length + spare {
            self.grow(spare);
        }
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, spare: usize) {
        self.bytes.resize(self.length + spare, 0);
    }
}
