//! Writes the fields of protobuf messages.

use prost::encoding::{WireType, encode_key, encode_varint};

/// Appends fields straight to a buffer. Building a tree of messages for each slice would cost several times as much.
pub(crate) trait Fields {
    fn number(&mut self, field: u32, value: u64);
    /// For a value below 2^63 that needs about all of nine bytes, such as a Unix time.
    fn wide_number(&mut self, field: u32, value: u64);
    fn double(&mut self, field: u32, value: f64);
    fn text(&mut self, field: u32, text: &str);
    fn message(&mut self, field: u32, content: impl FnOnce(&mut Self));
}

#[inline]
fn key(out: &mut Vec<u8>, field: u32, wire_type: WireType) {
    if field < 16 { out.push((field << 3) as u8 | wire_type as u8) } else { encode_key(field, wire_type, out) }
}

#[inline]
fn varint(out: &mut Vec<u8>, value: u64) {
    if value < 0x80 { out.push(value as u8) } else { encode_varint(value, out) }
}

impl Fields for Vec<u8> {
    #[inline]
    fn number(&mut self, field: u32, value: u64) {
        key(self, field, WireType::Varint);
        varint(self, value);
    }

    #[inline]
    fn wide_number(&mut self, field: u32, value: u64) {
        // Spreads the low 56 bits over eight bytes, with no loop.
        let halves = (value & 0x0fff_ffff) | (value & 0x00ff_ffff_f000_0000) << 4;
        let quarters = (halves & 0x0000_3fff_0000_3fff) | (halves & 0x0fff_c000_0fff_c000) << 2;
        let bytes = (quarters & 0x007f_007f_007f_007f) | (quarters & 0x3f80_3f80_3f80_3f80) << 1;
        key(self, field, WireType::Varint);
        self.extend_from_slice(&(bytes | 0x8080_8080_8080_8080).to_le_bytes());
        self.push((value >> 56) as u8 & 0x7f);
    }

    #[inline]
    fn double(&mut self, field: u32, value: f64) {
        key(self, field, WireType::SixtyFourBit);
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn text(&mut self, field: u32, text: &str) {
        key(self, field, WireType::LengthDelimited);
        varint(self, text.len() as u64);
        self.extend_from_slice(text.as_bytes());
    }

    #[inline]
    fn message(&mut self, field: u32, content: impl FnOnce(&mut Self)) {
        key(self, field, WireType::LengthDelimited);
        self.push(0);
        let start = self.len();
        content(self);
        match self.len() - start {
            length @ ..0x80 => self[start - 1] = length as u8,
            length => widen_length(self, start, length),
        }
    }
}

/// One byte was left for it, just before `start`.
#[inline(never)]
fn widen_length(out: &mut Vec<u8>, start: usize, length: usize) {
    let mut buffer = [0; 10];
    encode_varint(length as u64, &mut &mut buffer[..]);
    let bytes = &buffer[..prost::length_delimiter_len(length)];
    out.extend_from_slice(&bytes[1..]);
    out.copy_within(start..start + length, start - 1 + bytes.len());
    out[start - 1..][..bytes.len()].copy_from_slice(bytes);
}
