//! The numbers of the fields that are written, from `protos/perfetto/trace` in Perfetto's source, and how to write them.

use prost::encoding::{WireType, encode_key, encode_varint};

pub(super) mod trace {
    pub(crate) const PACKET: u32 = 1;
}

pub(super) mod packet {
    pub(crate) const TIMESTAMP: u32 = 8;
    pub(crate) const SEQUENCE_ID: u32 = 10;
    pub(crate) const TRACK_EVENT: u32 = 11;
    pub(crate) const INTERNED_DATA: u32 = 12;
    pub(crate) const SEQUENCE_FLAGS: u32 = 13;
    pub(crate) const TRACK_DESCRIPTOR: u32 = 60;

    pub(crate) const FLAG_STATE_CLEARED: u64 = 1;
    pub(crate) const FLAG_NEEDS_STATE: u64 = 2;
}

pub(super) mod event {
    pub(crate) const CATEGORY_IIDS: u32 = 3;
    pub(crate) const DEBUG_ANNOTATIONS: u32 = 4;
    pub(crate) const LEGACY_EVENT: u32 = 6;
    pub(crate) const TYPE: u32 = 9;
    pub(crate) const NAME_IID: u32 = 10;
    pub(crate) const TRACK_UUID: u32 = 11;
    pub(crate) const CATEGORIES: u32 = 22;
    pub(crate) const NAME: u32 = 23;
    pub(crate) const DOUBLE_COUNTER_VALUE: u32 = 44;

    pub(crate) const TYPE_BEGIN: u64 = 1;
    pub(crate) const TYPE_END: u64 = 2;
    pub(crate) const TYPE_INSTANT: u64 = 3;
    pub(crate) const TYPE_COUNTER: u64 = 4;
}

pub(super) mod legacy_event {
    pub(crate) const PHASE: u32 = 2;
    pub(crate) const UNSCOPED_ID: u32 = 6;
    pub(crate) const BIND_TO_ENCLOSING: u32 = 12;
}

pub(super) mod annotation {
    pub(crate) const NAME_IID: u32 = 1;
    pub(crate) const BOOL: u32 = 2;
    pub(crate) const INT: u32 = 4;
    pub(crate) const DOUBLE: u32 = 5;
    pub(crate) const STRING: u32 = 6;
    pub(crate) const NAME: u32 = 10;
    pub(crate) const ARRAY_VALUES: u32 = 12;
    pub(crate) const STRING_IID: u32 = 17;
}

pub(super) mod interned {
    pub(crate) const CATEGORIES: u32 = 1;
    pub(crate) const NAMES: u32 = 2;
    pub(crate) const ANNOTATION_NAMES: u32 = 3;
    pub(crate) const ANNOTATION_STRINGS: u32 = 29;

    /// The entries of all four have these.
    pub(crate) const IID: u32 = 1;
    pub(crate) const TEXT: u32 = 2;
}

pub(super) mod track {
    pub(crate) const UUID: u32 = 1;
    pub(crate) const NAME: u32 = 2;
    pub(crate) const PROCESS: u32 = 3;
    pub(crate) const THREAD: u32 = 4;
    pub(crate) const PARENT_UUID: u32 = 5;
    pub(crate) const COUNTER: u32 = 8;
}

pub(super) mod process {
    pub(crate) const PID: u32 = 1;
    pub(crate) const NAME: u32 = 6;
}

pub(super) mod thread {
    pub(crate) const PID: u32 = 1;
    pub(crate) const TID: u32 = 2;
    pub(crate) const NAME: u32 = 5;
}

/// Appends fields straight to a buffer. Building a tree of messages for each slice would cost several times as much.
pub(super) trait Fields {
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
