//! Records to chunks.
//!
//! ```text
//! record = varint(ticks since the last record << 1)                    ends the thread's innermost span
//!        | varint(ticks << 1 | 1) 0 postcard(Record)
//!        | varint(ticks << 1 | 1) 1                                    moves the time back instead
//!        | varint(ticks << 1 | 1) varint(2 + 2 * site)                 begins
//!        | varint(ticks << 1 | 1) varint(3 + 2 * site) varint(length) fields
//! ```

use crate::{ChunkHead, FRAME_BYTES, Header, MAGIC, OP_FIRST_BEGIN, OP_RECORD, OP_REWIND, Record, VERSION, fields};

/// A chunk is full from this size on.
const CHUNK_BYTES: usize = 128 * 1024;
/// Room for what a caller adds before it looks at [`Encoder::is_full`] again.
const SLACK_BYTES: usize = 2 * fields::MAX_SPAN_BYTES;

/// The bytes that open a segment file.
pub fn segment_start(header: &Header) -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    let chunk = bytes.len();
    bytes.extend([0; FRAME_BYTES]);
    serde_json::to_writer(&mut bytes, header).expect("a header is plain data, and a Vec takes any write");
    seal(&mut bytes[chunk..]);
    bytes
}

fn seal(chunk: &mut [u8]) {
    let (frame, payload) = chunk.split_at_mut(FRAME_BYTES);
    frame[..4].copy_from_slice(&(payload.len() as u32).to_le_bytes());
    frame[4..].copy_from_slice(&crc32fast::hash(payload).to_le_bytes());
}

/// Builds one chunk at a time in a buffer that it keeps.
pub struct Encoder {
    buffer: Vec<u8>,
    length: usize,
    head_length: usize,
    full_at: usize,
    ticks: u64,
}

impl Encoder {
    /// An encoder with a chunk begun.
    pub fn new(head: ChunkHead) -> Self {
        let mut encoder = Self {
            buffer: vec![0; CHUNK_BYTES + SLACK_BYTES],
            length: 0,
            head_length: 0,
            full_at: CHUNK_BYTES,
            ticks: 0,
        };
        encoder.restart(head);
        encoder
    }

    /// Forgets the chunk and begins the next.
    pub fn restart(&mut self, head: ChunkHead) {
        self.length = FRAME_BYTES;
        self.ticks = head.reading.ticks;
        self.postcard(&head);
        self.head_length = self.length;
    }

    /// The time of the last record.
    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    /// Whether the chunk has no records.
    pub fn is_empty(&self) -> bool {
        self.length == self.head_length
    }

    /// Whether the chunk should be finished now.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.length >= self.full_at
    }

    /// Makes chunks full at about this size, if that is less than usual.
    pub fn limit_chunks(&mut self, bytes: usize) {
        self.full_at = bytes.clamp(1024, CHUNK_BYTES);
    }

    /// The chunk as it goes to the file.
    pub fn finish(&mut self) -> &[u8] {
        let chunk = &mut self.buffer[..self.length];
        seal(chunk);
        chunk
    }

    /// Adds a record whose time does not matter.
    pub fn push_untimed(&mut self, record: &Record<'_>) {
        self.push(self.ticks, record);
    }

    /// Adds a record. Times need not rise, but rising ones take less room.
    #[inline(always)]
    pub fn push(&mut self, ticks: u64, record: &Record<'_>) {
        if ticks < self.ticks {
            self.rewind(ticks);
        }
        let delta = (ticks - self.ticks) << 1;
        self.ticks = ticks;
        match *record {
            Record::End { depth: 0 } => self.varint(delta),
            Record::Begin { site, fields } => {
                self.varint(delta | 1);
                self.varint(OP_FIRST_BEGIN + 2 * u64::from(site) + u64::from(!fields.is_empty()));
                if !fields.is_empty() {
                    self.bytes(fields);
                }
            }
            _ => {
                self.varint(delta | 1);
                self.varint(OP_RECORD);
                self.postcard(record);
            }
        }
    }

    /// Adds spans with no fields and nothing inside, each a site with the ticks of its begin and end, until the chunk is
    /// full or one is not short. Returns how many it took. It is two calls of `push` for each, with the state in registers.
    #[inline(always)]
    pub fn push_bare_spans(&mut self, spans: impl Iterator<Item = (u32, u64, u64)>) -> usize {
        let (mut at, mut ticks, mut count) = (self.length, self.ticks, 0);
        let buffer = &mut self.buffer[..self.full_at + 8];
        for (site, begin, end) in spans {
            let (gap, length) = (begin.wrapping_sub(ticks), end.wrapping_sub(begin));
            let half_op = OP_FIRST_BEGIN / 2 + u64::from(site);
            let widest = gap | half_op | length;
            if at + 8 >= buffer.len() || widest >= 1 << 13 {
                break;
            }
            let values = [gap << 1 | 1, half_op << 1, length << 1];
            let (mut bytes, mut bits) = (values[0] | values[1] << 8 | values[2] << 16, 24);
            if widest >= 1 << 6 {
                // Three varints of one or two bytes, with no branch to mispredict.
                (bytes, bits) = (0, 0);
                for value in values {
                    let is_long = u64::from(value >= 0x80);
                    bytes |= (value + (value & !0x7f) + (is_long << 7)) << bits;
                    bits += 8 + 8 * is_long;
                }
            }
            buffer[at..at + 8].copy_from_slice(&bytes.to_le_bytes());
            (at, ticks, count) = (at + bits as usize / 8, end, count + 1);
        }
        (self.length, self.ticks) = (at, ticks);
        count
    }

    #[cold]
    fn rewind(&mut self, ticks: u64) {
        self.varint((self.ticks - ticks) << 1 | 1);
        self.varint(OP_REWIND);
        self.ticks = ticks;
    }

    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        let mut at = self.length;
        while value >= 0x80 {
            self.buffer[at] = value as u8 | 0x80;
            at += 1;
            value >>= 7;
        }
        self.buffer[at] = value as u8;
        self.length = at + 1;
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) {
        self.varint(bytes.len() as u64);
        self.buffer[self.length..][..bytes.len()].copy_from_slice(bytes);
        self.length += bytes.len();
    }

    fn postcard(&mut self, value: &impl serde::Serialize) {
        let written = postcard::to_slice(value, &mut self.buffer[self.length..]).expect("a record fits the slack");
        self.length += written.len();
    }
}
