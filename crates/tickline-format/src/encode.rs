//! Records to chunks.

use foldhash::HashMap;

use crate::buffer::Buffer;
use crate::layout::{
    FRAME_BYTES, KIND_MEMBERS, KIND_REPEATED, KIND_REQUEST, KIND_SLOT, KIND_TOKENS, MAGIC, OP_RECORD, Predictor,
    TOKEN_TICKS, VERSION, frame,
};
use crate::varint::zigzag;
use crate::wire::Wire;
use crate::{ChunkHead, Header, Member, Record, RequestEvent, RequestKey, SpanRef, SpanWriter, fields};

/// A chunk is full from this size on.
const CHUNK_BYTES: usize = 128 * 1024;
/// Room for a begin that is added to a chunk which is not full yet.
const SLACK_BYTES: usize = fields::MAX_SPAN_BYTES + 64;
/// The most bytes that one more chunk of output adds to a run of them.
const TOKEN_BYTES: usize = 18;
/// After a longer gap a new run begins, whose first time is exact.
const MAX_TOKEN_GAP: u64 = TOKEN_TICKS << 13;

/// The bytes that open a segment file. Nothing can be read without the header, so it comes twice.
pub fn segment_start(header: &Header) -> Vec<u8> {
    let header = serde_json::to_vec(header).expect("a header is plain data");
    let chunk = [&frame(&header)[..], &header].concat();
    [&MAGIC[..], &VERSION.to_le_bytes(), &chunk, &chunk].concat()
}

/// Builds the chunks of a segment, one at a time, in a buffer that it keeps.
pub struct Encoder {
    chunk: Buffer,
    head_length: usize,
    full_at: usize,
    ticks: u64,
    /// The record of the members that are being added.
    members: Buffer,
    /// What this chunk describes, and what the last one did.
    descriptions: Vec<u8>,
    earlier_descriptions: Vec<u8>,
    slots: HashMap<RequestKey, u32>,
    /// By slot.
    keys: Vec<RequestKey>,
    /// By slot, whether the segment has its id, and it has not ended since.
    is_named: Vec<bool>,
    predictor: Predictor,
    tokens: TokenRun,
}

/// The last record of the kind `KIND_TOKENS`. Further output joins it for as long as nothing else follows it.
#[derive(Default)]
struct TokenRun {
    /// Where its length is in the chunk, as one byte.
    length_at: usize,
    end: usize,
    count: u64,
}

impl Encoder {
    /// An encoder with a chunk begun.
    pub fn new(head: ChunkHead) -> Self {
        let mut encoder = Self {
            chunk: Buffer { bytes: vec![0; CHUNK_BYTES + SLACK_BYTES], length: 0 },
            head_length: 0,
            full_at: CHUNK_BYTES,
            ticks: 0,
            members: Buffer::default(),
            descriptions: Vec::new(),
            earlier_descriptions: Vec::new(),
            slots: HashMap::default(),
            keys: Vec::new(),
            is_named: Vec::new(),
            predictor: Predictor::default(),
            tokens: TokenRun::default(),
        };
        encoder.restart(head);
        encoder
    }

    /// Begins the first chunk of another segment.
    pub fn begin_segment(&mut self, head: ChunkHead) {
        self.earlier_descriptions.clear();
        self.slots.clear();
        self.keys.clear();
        self.is_named.clear();
        self.restart(head);
    }

    /// Begins the next chunk. The last one must be finished or empty.
    pub fn restart(&mut self, head: ChunkHead) {
        self.chunk.length = FRAME_BYTES;
        head.reading.put(&mut self.chunk);
        head.restated.put(&mut self.chunk);
        head.events_before.put(&mut self.chunk);
        self.ticks = head.reading.ticks;
        self.tokens = TokenRun::default();
        self.predictor.begin_chunk();
        if !self.earlier_descriptions.is_empty() {
            let descriptions = std::mem::take(&mut self.earlier_descriptions);
            self.add_record(self.ticks, |out| {
                out.push(KIND_REPEATED);
                out.extend_from_slice(&descriptions);
            });
            self.earlier_descriptions = descriptions;
        }
        self.head_length = self.chunk.length;
    }

    /// The time of the last record.
    pub fn ticks(&self) -> u64 {
        self.ticks
    }

    /// Whether the chunk has no records.
    pub fn is_empty(&self) -> bool {
        self.chunk.length == self.head_length
    }

    /// Whether the chunk should be finished now.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.chunk.length >= self.full_at
    }

    /// Makes chunks full at about this size, if that is less than usual.
    pub fn limit_chunks(&mut self, bytes: usize) {
        self.full_at = bytes.clamp(1024, CHUNK_BYTES);
    }

    /// The chunk as it goes to the file.
    pub fn finish(&mut self) -> &[u8] {
        std::mem::swap(&mut self.descriptions, &mut self.earlier_descriptions);
        self.descriptions.clear();
        let frame = frame(&self.chunk.bytes[FRAME_BYTES..self.chunk.length]);
        self.chunk.bytes[..FRAME_BYTES].copy_from_slice(&frame);
        self.chunk.as_slice()
    }

    /// How many more bytes make the chunk full.
    #[inline]
    pub fn room(&self) -> usize {
        self.full_at.saturating_sub(self.chunk.length)
    }

    /// Lends the chunk to `write`, which may go past its [`room`](Self::room) by the size of one span.
    #[inline(always)]
    pub fn spans<T>(&mut self, write: impl FnOnce(&mut SpanWriter<'_>) -> T) -> T {
        self.chunk.reserve(SLACK_BYTES);
        let mut writer = SpanWriter { buffer: &mut self.chunk.bytes, length: self.chunk.length, ticks: self.ticks };
        let result = write(&mut writer);
        (self.chunk.length, self.ticks) = (writer.length, writer.ticks);
        result
    }

    /// Adds a record whose time does not matter.
    pub fn push_untimed(&mut self, record: &Record<'_>) {
        self.push(self.ticks, record);
    }

    /// Adds a record. Times need not rise, but rising ones take less room.
    #[inline]
    pub fn push(&mut self, ticks: u64, record: &Record<'_>) {
        match *record {
            Record::Begin { site, fields } => self.spans(|writer| writer.begin(ticks, site, fields, fields.len())),
            Record::End { depth: 0 } => self.spans(|writer| writer.end(ticks)),
            Record::Request(key, RequestEvent::Tokens(count)) => self.push_tokens(ticks, key, count),
            Record::Request(key, event) => self.push_request(ticks, key, event),
            Record::Members(span, members) => self.push_members(ticks, span, members),
            _ => self.push_other(ticks, record),
        }
    }

    fn push_other(&mut self, ticks: u64, record: &Record<'_>) {
        let start = self.add_record(ticks, |out| record.put(out));
        if matches!(record, Record::Site(..) | Record::Thread { .. } | Record::Text(..) | Record::Frame(..)) {
            self.repeat_record(start);
        }
    }

    fn push_request(&mut self, ticks: u64, key: RequestKey, event: RequestEvent<'_>) {
        let slot = self.slot(key);
        let is_named = &mut self.is_named[slot as usize];
        match event {
            // A serving thread that has forgotten sending an id sends it again.
            RequestEvent::Named(_) if *is_named => return,
            RequestEvent::Named(_) => *is_named = true,
            RequestEvent::Ended(_) => *is_named = false,
            _ => {}
        }
        self.add_record(ticks, |out| {
            out.push(KIND_REQUEST);
            slot.put(out);
            event.put(out);
        });
    }

    fn push_tokens(&mut self, ticks: u64, key: RequestKey, count: u64) {
        let slot = self.slot(key);
        let has_room = self.chunk.length - self.tokens.length_at + TOKEN_BYTES <= 0x80;
        let is_soon = ticks.checked_sub(self.ticks).is_some_and(|elapsed| elapsed < MAX_TOKEN_GAP);
        if self.tokens.end != self.chunk.length || !has_room || !is_soon {
            let length_at = self.add_record(ticks, |out| out.push(KIND_TOKENS));
            self.tokens = TokenRun { length_at, end: self.chunk.length, count: 1 };
        }
        let has_count = count != self.tokens.count;
        let differs = has_count || slot != self.predictor.predict();
        let last = self.predictor.last;
        self.spans(|writer| {
            let elapsed = (ticks - writer.ticks) / TOKEN_TICKS;
            writer.ticks += elapsed * TOKEN_TICKS;
            writer.varint(elapsed << 1 | u64::from(differs));
            if differs {
                writer.varint(zigzag(last, slot) << 1 | u64::from(has_count));
            }
            if has_count {
                writer.varint(count);
            }
        });
        self.predictor.learn(slot);
        (self.tokens.end, self.tokens.count) = (self.chunk.length, count);
        self.chunk.bytes[self.tokens.length_at] = (self.chunk.length - self.tokens.length_at - 1) as u8;
    }

    fn push_members(&mut self, ticks: u64, span: SpanRef, members: &[u8]) {
        // A new slot is a record of its own, which comes before this one.
        let mut list = std::mem::take(&mut self.members);
        list.clear();
        list.push(KIND_MEMBERS);
        span.put(&mut list);
        let (mut detail, mut predicted) = (0, 0_u64);
        for member in Member::list(members) {
            let slot = self.slot(member.key);
            let is_predicted = slot == self.predictor.predict();
            if predicted > 0 && (!is_predicted || member.detail() != detail) {
                (std::mem::take(&mut predicted) << 1).put(&mut list);
            }
            if member.detail() != detail {
                detail = member.detail();
                list.push(0);
                detail.put(&mut list);
            }
            if is_predicted {
                predicted += 1;
            } else {
                (zigzag(self.predictor.last, slot) << 1 | 1).put(&mut list);
            }
            self.predictor.learn(slot);
        }
        if predicted > 0 {
            (predicted << 1).put(&mut list);
        }
        self.add_record(ticks, |out| out.extend_from_slice(list.as_slice()));
        self.members = list;
    }

    #[inline]
    fn slot(&mut self, key: RequestKey) -> u32 {
        let predicted = self.predictor.predict();
        if self.keys.get(predicted as usize) == Some(&key) {
            return predicted;
        }
        self.slots.get(&key).copied().unwrap_or_else(|| self.add_slot(key))
    }

    /// A segment never uses a slot again, so damage cannot make one request pass for another.
    #[cold]
    fn add_slot(&mut self, key: RequestKey) -> u32 {
        let slot = self.keys.len() as u32;
        self.keys.push(key);
        self.is_named.push(false);
        self.slots.insert(key, slot);
        let start = self.add_record(self.ticks, |out| {
            out.push(KIND_SLOT);
            slot.put(out);
            key.put(out);
        });
        self.repeat_record(start);
        slot
    }

    /// `put` writes its kind and its fields. Returns where their length is, which comes before them.
    #[inline(always)]
    fn add_record(&mut self, ticks: u64, put: impl FnOnce(&mut Buffer)) -> usize {
        let start = self.begin_record(ticks);
        put(&mut self.chunk);
        match self.chunk.length - start - 1 {
            length @ ..0x80 => self.chunk.bytes[start] = length as u8,
            _ => self.widen_length(start),
        }
        start
    }

    /// Leaves one byte for the length, and returns its place.
    fn begin_record(&mut self, ticks: u64) -> usize {
        self.spans(|writer| {
            writer.operation(ticks, OP_RECORD);
            writer.length += 1;
            writer.length - 1
        })
    }

    #[cold]
    fn widen_length(&mut self, start: usize) {
        let record = self.chunk.as_slice()[start + 1..].to_vec();
        self.chunk.length = start;
        record.as_slice().put(&mut self.chunk);
    }

    /// Has the next chunk repeat the record that was just added.
    fn repeat_record(&mut self, start: usize) {
        self.descriptions.extend_from_slice(&self.chunk.as_slice()[start..]);
    }
}
