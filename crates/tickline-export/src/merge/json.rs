//! Streams the events of a Chrome trace, plain or gzip.
//!
//! Profilers write files that are not quite JSON: `inf`, bytes that are not UTF-8, quotes that are not escaped. So each event
//! is parsed by itself, and after a bad one the next is searched for. Outside the events only a few keys are looked for.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use serde::de::DeserializeOwned;

use super::event::{Event, Id};

const GZIP_MAGIC: u8 = 0x1f;

const READ_BYTES: usize = 256 << 10;
/// A value that is longer counts as bad.
const MAX_VALUE_BYTES: usize = 32 << 20;

/// What a file has besides its events. Its keys may stand before or after them, and in another object.
#[derive(Default)]
pub(super) struct Header {
    /// Before torch 2.4 there is none, and times are Unix times. VizTracer has it in `viztracer_metadata`.
    base_ns: Option<i64>,
    pub(super) host: Option<String>,
}

impl Header {
    pub(super) fn base_ns(&self) -> i64 {
        self.base_ns.unwrap_or(0)
    }
}

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) header: Header,
    pub(super) bad_events: u64,
    /// The place of the first of them in the text, in bytes.
    pub(super) first_bad_event: u64,
    /// Why the events stop early, if they do.
    pub(super) damage: Option<String>,
}

/// Fails only if the file cannot be opened, or `take` fails.
pub(super) fn read(path: &Path, mut take: impl FnMut(Event) -> io::Result<()>) -> io::Result<Outcome> {
    let mut file = BufReader::new(File::open(path)?);
    let is_gzip = file.fill_buf()?.first() == Some(&GZIP_MAGIC);
    let source: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    let mut reader = Reader { text: Text::new(source), outcome: Outcome::default(), is_in_list: false, is_lost: false };
    // The file may be the list itself.
    reader.is_in_list = reader.text.take(b'[');
    while let Some(event) = reader.next_event() {
        take(event)?;
    }
    if let Some(failure) = reader.text.failure {
        reader.outcome.damage = Some(failure.to_string());
    }
    Ok(reader.outcome)
}

struct Reader {
    text: Text,
    outcome: Outcome,
    is_in_list: bool,
    /// It is somewhere in a bad event, and may pass the end of the list without knowing.
    is_lost: bool,
}

impl Reader {
    fn next_event(&mut self) -> Option<Event> {
        loop {
            let Some(byte) = self.text.peek() else {
                if self.is_in_list && !self.is_lost {
                    self.outcome.damage = Some("it is cut short".to_owned());
                }
                return None;
            };
            if self.is_in_list && !self.is_lost {
                match byte {
                    b',' => self.text.skip(1),
                    b']' => self.is_in_list = false,
                    _ => match self.text.value() {
                        Ok(event) => return Some(event),
                        Err(fault) => self.note_bad_event(fault),
                    },
                }
            } else if byte == b'"' {
                self.look_at_key();
            } else if let Some(event) = self.search_event() {
                return Some(event);
            }
        }
    }

    fn note_bad_event(&mut self, fault: Fault) {
        self.is_lost = true;
        if fault == Fault::CutShort {
            self.outcome.damage = Some("it is cut short".to_owned());
            return;
        }
        if self.outcome.bad_events == 0 {
            self.outcome.first_bad_event = self.text.offset();
        }
        self.outcome.bad_events += 1;
    }

    /// Moves on by a byte or more. After a bad event, returns the next good one if it begins there.
    fn search_event(&mut self) -> Option<Event> {
        let follows_object = self.text.take(b'}');
        let follows_comma = self.text.take(b',');
        if !follows_object && !follows_comma {
            self.text.skip(1);
        }
        if !self.is_lost || !follows_comma || self.text.peek() != Some(b'{') {
            return None;
        }
        match self.text.value::<Event>() {
            // An object without a phase is in a list among the bad event's args.
            Ok(event) if event.ph.is_empty() => {}
            Ok(event) => {
                self.is_lost = false;
                return Some(event);
            }
            Err(fault) if follows_object => self.note_bad_event(fault),
            Err(_) => {}
        }
        None
    }

    /// At a quote. Moves on by a byte or more.
    fn look_at_key(&mut self) {
        let (text, header) = (&mut self.text, &mut self.outcome.header);
        if text.take_key(br#""traceEvents""#) {
            self.is_in_list = text.take(b'[');
            self.is_lost = false;
        } else if text.take_key(br#""baseTimeNanoseconds""#) {
            let base = text.value::<Id>().ok().and_then(|base| base.0.parse().ok());
            header.base_ns = header.base_ns.or(base.filter(|base| (0..1 << 62).contains(base)));
        } else if text.take_key(br#""host_name""#) {
            header.host = header.host.take().or(text.value().ok());
        } else {
            text.skip(1);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Bad,
    CutShort,
}

/// A window on the text, which grows to hold one value.
struct Text {
    source: Box<dyn Read>,
    window: Vec<u8>,
    /// Where in `window` it has come to, and where in the text that begins.
    place: usize,
    window_offset: u64,
    has_ended: bool,
    failure: Option<io::Error>,
}

impl Text {
    fn new(source: Box<dyn Read>) -> Self {
        Self { source, window: Vec::new(), place: 0, window_offset: 0, has_ended: false, failure: None }
    }

    fn offset(&self) -> u64 {
        self.window_offset + self.place as u64
    }

    fn rest(&self) -> &[u8] {
        &self.window[self.place..]
    }

    fn skip(&mut self, count: usize) {
        self.place = self.window.len().min(self.place + count);
    }

    /// Returns `false` if there is no more.
    fn read_more(&mut self) -> bool {
        if self.has_ended {
            return false;
        }
        self.window_offset = self.offset();
        self.window.drain(..std::mem::take(&mut self.place));
        let (had, wanted) = (self.window.len(), READ_BYTES.max(self.window.len()));
        self.failure = self.source.by_ref().take(wanted as u64).read_to_end(&mut self.window).err();
        self.has_ended = self.failure.is_some() || self.window.len() < had + wanted;
        self.window.len() > had
    }

    /// Moves to the next byte that is not white space, and returns it.
    fn peek(&mut self) -> Option<u8> {
        loop {
            self.place = self.window.len() - self.rest().trim_ascii_start().len();
            if !self.rest().is_empty() || !self.read_more() {
                return self.rest().first().copied();
            }
        }
    }

    /// Moves past `byte`, if that is next.
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.skip(is_next.into());
        is_next
    }

    /// Moves past `key` and its colon, if it is next.
    fn take_key(&mut self, key: &[u8]) -> bool {
        if self.rest().len() < key.len() {
            self.read_more();
        }
        let is_next = self.rest().starts_with(key);
        if is_next {
            self.skip(key.len());
        }
        is_next && self.take(b':')
    }

    /// Moves past the next value, if it is a `T`.
    fn value<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        loop {
            // The window may end in the middle of a number, which would pass for a shorter one or a bad one.
            let is_in_number = |byte: &u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
            let length = self.rest().iter().rposition(|byte| !is_in_number(byte)).map_or(0, |last| last + 1);
            let mut values = serde_json::Deserializer::from_slice(&self.rest()[..length]).into_iter();
            match values.next() {
                Some(Ok(value)) => {
                    self.skip(values.byte_offset());
                    return Ok(value);
                }
                Some(Err(error)) if !error.is_eof() => return Err(Fault::Bad),
                _ if self.rest().len() > MAX_VALUE_BYTES => return Err(Fault::Bad),
                _ if self.has_ended => return Err(Fault::CutShort),
                _ => {
                    self.read_more();
                }
            }
        }
    }
}
