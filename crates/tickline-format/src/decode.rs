//! Segment files to records. Any bytes may come in; nothing here panics or allocates more than one chunk.

use std::io::{self, Read};

use crate::{
    ChunkHead, FRAME_BYTES, Header, MAGIC, MAX_CHUNK_BYTES, OP_FIRST_BEGIN, OP_RECORD, OP_REWIND, Record, VERSION,
};

/// Why a segment cannot be read, or read further.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file does not start as a segment does.
    #[error("not a Tickline recording")]
    NotARecording,
    /// A later release wrote the file.
    #[error("recorded in format version {0}, and this Tickline reads up to version {VERSION}; upgrade it")]
    NewerVersion(u32),
    /// The file ends inside a chunk, as it does when its writer is killed.
    #[error("cut short after byte {0}")]
    Cut(u64),
    /// A chunk fails its checksum or makes no sense.
    #[error("damaged after byte {0}")]
    Damaged(u64),
    /// The system could not read the file.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Reads one segment file.
pub struct Segment<R> {
    source: R,
    buffer: Vec<u8>,
    offset: u64,
}

impl<R: Read> Segment<R> {
    /// Checks that `source` is a recording, and reads its header.
    pub fn open(source: R) -> Result<(Self, Header), Error> {
        let mut segment = Self { source, buffer: Vec::new(), offset: 0 };
        let start = segment.read(MAGIC.len() + size_of::<u32>())?;
        let (magic, version) = start.split_at(start.len().min(MAGIC.len()));
        if !MAGIC.starts_with(magic) {
            return Err(Error::NotARecording);
        }
        let version = u32::from_le_bytes(version.try_into().map_err(|_| Error::Cut(0))?);
        if version > VERSION {
            return Err(Error::NewerVersion(version));
        }
        segment.offset = start.len() as u64;
        let header = segment.payload()?.ok_or(Error::Cut(0))?;
        let header = serde_json::from_slice(header).map_err(|_| Error::Damaged(0))?;
        Ok((segment, header))
    }

    /// The bytes read so far, in whole chunks.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The next chunk, or `None` at the end of the file.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk<'_>>, Error> {
        let offset = self.offset;
        let Some(payload) = self.payload()? else { return Ok(None) };
        let (head, rest): (ChunkHead, _) = postcard::take_from_bytes(payload).map_err(|_| Error::Damaged(offset))?;
        Ok(Some(Chunk { head, rest, offset }))
    }

    fn read(&mut self, length: usize) -> io::Result<&[u8]> {
        self.buffer.clear();
        self.buffer.reserve(length);
        self.source.by_ref().take(length as u64).read_to_end(&mut self.buffer)?;
        Ok(&self.buffer)
    }

    fn payload(&mut self) -> Result<Option<&[u8]>, Error> {
        let offset = self.offset;
        let (length, checksum) = match *self.read(FRAME_BYTES)? {
            [] => return Ok(None),
            [a, b, c, d, e, f, g, h] => (u32::from_le_bytes([a, b, c, d]) as usize, u32::from_le_bytes([e, f, g, h])),
            _ => return Err(Error::Cut(offset)),
        };
        if length > MAX_CHUNK_BYTES {
            return Err(Error::Damaged(offset));
        }
        if self.read(length)?.len() < length {
            return Err(Error::Cut(offset));
        }
        if crc32fast::hash(&self.buffer) != checksum {
            return Err(Error::Damaged(offset));
        }
        self.offset += (FRAME_BYTES + length) as u64;
        Ok(Some(&self.buffer))
    }
}

/// A chunk whose checksum is right.
pub struct Chunk<'a> {
    /// What holds for all its records.
    pub head: ChunkHead,
    rest: &'a [u8],
    offset: u64,
}

impl<'a> Chunk<'a> {
    /// Hands each record and its ticks to `visit`, which returns `None` for one that makes no sense where it stands.
    #[inline]
    pub fn for_each(mut self, mut visit: impl FnMut(u64, Record<'a>) -> Option<()>) -> Result<(), Error> {
        let mut ticks = self.head.reading.ticks;
        while !self.rest.is_empty() {
            self.step(&mut ticks, &mut visit).ok_or(Error::Damaged(self.offset))?;
        }
        Ok(())
    }

    #[inline(always)]
    fn step(&mut self, ticks: &mut u64, visit: &mut impl FnMut(u64, Record<'a>) -> Option<()>) -> Option<()> {
        let lead = varint(&mut self.rest)?;
        let op = if lead & 1 == 0 { None } else { Some(varint(&mut self.rest)?) };
        if op == Some(OP_REWIND) {
            *ticks = ticks.checked_sub(lead >> 1)?;
            return Some(());
        }
        *ticks = ticks.checked_add(lead >> 1)?;
        match op {
            None => visit(*ticks, Record::End { depth: 0 }),
            Some(OP_RECORD) => {
                let record;
                (record, self.rest) = postcard::take_from_bytes(self.rest).ok()?;
                visit(*ticks, record)
            }
            Some(op) => {
                let site = ((op - OP_FIRST_BEGIN) >> 1).try_into().ok()?;
                let length = if op & 1 == 0 { 0 } else { varint(&mut self.rest)?.try_into().ok()? };
                visit(*ticks, Record::Begin { site, fields: self.rest.split_off(..length)? })
            }
        }
    }
}

#[inline(always)]
pub(crate) fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    let mut shift = 0;
    loop {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
}
