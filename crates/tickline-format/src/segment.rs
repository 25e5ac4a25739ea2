//! A segment file to its chunks. Any bytes may come in; nothing here panics, and memory grows no faster than the file.

use std::io::{self, BufReader, Read};

use crate::decode::{Chunk, Decoder};
use crate::layout::{FRAME_BYTES, MAGIC, MAX_CHUNK_BYTES, VERSION, checksum};
use crate::{Error, Header};

/// Reads one segment file.
pub struct Segment<R> {
    source: BufReader<R>,
    version: u32,
    buffer: Vec<u8>,
    offset: u64,
    /// The frame of the next chunk, if a search for it has read it.
    found: Option<[u8; FRAME_BYTES]>,
    /// The second copy of the header is yet to be passed.
    is_at_copy: bool,
    is_over: bool,
    decoder: Decoder,
}

impl<R: Read> Segment<R> {
    /// Checks that `source` is a recording, and reads its header.
    pub fn open(source: R) -> Result<(Self, Header), Error> {
        let mut segment = Self {
            source: BufReader::new(source),
            version: 0,
            buffer: Vec::new(),
            offset: 0,
            found: None,
            is_at_copy: false,
            is_over: false,
            decoder: Decoder::default(),
        };
        let start = segment.read(MAGIC.len() + size_of::<u32>())?;
        let (magic, version) = start.split_at(start.len().min(MAGIC.len()));
        if !MAGIC.starts_with(magic) {
            return Err(Error::NotARecording);
        }
        segment.version = u32::from_le_bytes(version.try_into().map_err(|_| Error::Cut(0))?);
        if segment.version > VERSION {
            return Err(Error::NewerVersion(segment.version));
        }
        let has_header = match segment.read_payload() {
            Err(Error::Damaged(_)) if !segment.is_over => segment.read_payload()?,
            first => {
                segment.is_at_copy = segment.version > 1;
                first?
            }
        };
        if !has_header {
            return Err(Error::Cut(0));
        }
        let header = serde_json::from_slice(&segment.buffer).map_err(|_| Error::Damaged(0))?;
        Ok((segment, header))
    }

    /// The bytes read so far.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// What it reads from.
    pub fn source(&self) -> &R {
        self.source.get_ref()
    }

    /// For a file that is still being written, and has `file_bytes` so far: whether all of its next chunk is there.
    pub fn is_next_whole(&mut self, file_bytes: u64) -> bool {
        loop {
            if self.found.is_none() && self.version > 1 && self.offset + FRAME_BYTES as u64 <= file_bytes {
                self.found = self.read(FRAME_BYTES).ok().and_then(|frame| frame.try_into().ok());
            }
            // What is no frame is damage, which reading it reports.
            let is_whole = |frame| length_in(&frame).is_none_or(|length| self.offset + length as u64 <= file_bytes);
            if !self.found.is_some_and(is_whole) {
                return false;
            }
            if !std::mem::take(&mut self.is_at_copy) {
                return true;
            }
            let _ = self.read_payload();
        }
    }

    /// The memory that it holds for the requests that the segment has named so far.
    pub fn request_bytes(&self) -> usize {
        self.decoder.bytes()
    }

    /// The next chunk, or `None` at the end of the file. After an error, it goes on with the next whole chunk if the format's
    /// version lets it find one.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk<'_>>, Error> {
        let offset = self.offset;
        if !self.read_chunk()? {
            return Ok(None);
        }
        self.decoder.chunk(&self.buffer, self.version, offset).map(Some)
    }

    /// As [`next_chunk`](Self::next_chunk), but it passes over damage.
    pub fn next_whole_chunk(&mut self) -> Option<Chunk<'_>> {
        loop {
            match self.read_chunk() {
                Ok(true) => return self.decoder.chunk(&self.buffer, self.version, self.offset).ok(),
                Ok(false) => return None,
                Err(_) => {}
            }
        }
    }

    fn read_chunk(&mut self) -> Result<bool, Error> {
        if std::mem::take(&mut self.is_at_copy)
            && let Err(error @ (Error::Cut(_) | Error::Io(_))) = self.read_payload()
        {
            return Err(error);
        }
        let result = self.read_payload();
        self.decoder.follows_damage |= result.is_err();
        result
    }

    /// Reads a payload into the buffer. Returns `false` at the end of the file.
    fn read_payload(&mut self) -> Result<bool, Error> {
        if self.is_over {
            return Ok(false);
        }
        let result = if self.version > 1 { self.read_framed() } else { self.read_version_1() };
        self.is_over = match result {
            Ok(is_read) => !is_read,
            Err(Error::Damaged(_)) => self.version <= 1,
            Err(_) => true,
        };
        result
    }

    fn read_framed(&mut self) -> Result<bool, Error> {
        let offset = self.offset;
        let frame = match self.found.take() {
            Some(frame) => frame,
            None => match self.read(FRAME_BYTES)? {
                [] => return Ok(false),
                frame => frame.try_into().map_err(|_| Error::Cut(offset))?,
            },
        };
        let Some(length) = length_in(&frame) else {
            self.found = self.find_frame(frame)?;
            return Err(Error::Damaged(offset));
        };
        if self.read(length)?.len() < length {
            return Err(Error::Cut(offset));
        }
        if checksum(&self.buffer) == frame[4..8] { Ok(true) } else { Err(Error::Damaged(offset)) }
    }

    /// Moves `window` along the file, a byte at a time, until it holds a frame.
    fn find_frame(&mut self, mut window: [u8; FRAME_BYTES]) -> io::Result<Option<[u8; FRAME_BYTES]>> {
        for byte in self.source.by_ref().bytes() {
            self.offset += 1;
            window.copy_within(1.., 0);
            window[FRAME_BYTES - 1] = byte?;
            if length_in(&window).is_some() {
                return Ok(Some(window));
            }
        }
        Ok(None)
    }

    /// Its frame is `length:u32 crc32:u32`.
    #[cfg(feature = "version-1")]
    fn read_version_1(&mut self) -> Result<bool, Error> {
        let offset = self.offset;
        let (length, crc) = match *self.read(8)? {
            [] => return Ok(false),
            [a, b, c, d, e, f, g, h] => (u32::from_le_bytes([a, b, c, d]) as usize, u32::from_le_bytes([e, f, g, h])),
            _ => return Err(Error::Cut(offset)),
        };
        if length > MAX_CHUNK_BYTES {
            return Err(Error::Damaged(offset));
        }
        if self.read(length)?.len() < length {
            return Err(Error::Cut(offset));
        }
        if crc32fast::hash(&self.buffer) == crc { Ok(true) } else { Err(Error::Damaged(offset)) }
    }

    #[cfg(not(feature = "version-1"))]
    fn read_version_1(&mut self) -> Result<bool, Error> {
        Err(io::Error::other("this build lacks the feature `version-1`").into())
    }

    fn read(&mut self, length: usize) -> io::Result<&[u8]> {
        self.buffer.clear();
        if self.buffer.capacity() < length {
            // Growing it would double it, and hold the old one meanwhile.
            self.buffer = Vec::new();
            self.buffer.reserve_exact(length);
        }
        self.offset += self.source.by_ref().take(length as u64).read_to_end(&mut self.buffer)? as u64;
        Ok(&self.buffer)
    }
}

/// `None` if these bytes are no frame.
fn length_in(frame: &[u8; FRAME_BYTES]) -> Option<usize> {
    let length = u32::from_le_bytes([frame[0], frame[1], frame[2], frame[3]]) as usize;
    (length <= MAX_CHUNK_BYTES && checksum(&frame[..8]) == frame[8..]).then_some(length)
}
