//! The files of a trace. Each is complete JSON, and appears under its name only when it is.

use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::{Error, Timeline};

/// More than a file holds besides its events.
pub(super) const FRAME_BYTES: u64 = 1024;

/// More than the longest event, whose every byte of text is escaped.
const LONGEST_EVENT_BYTES: u64 = 640 * 1024;

const OWN_OPENING: &str = r#"{"otherData":{"writer":"tickline""#;
const EXPORT_OPENING: &str = r#"{"otherData":{"writer":"tickline export""#;

/// Who is writing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// A process, of its own capture. It is cut if it holds only the newest part.
    Own { is_cut: bool },
    /// A user.
    Export { part_bytes: u64 },
}

/// DevTools and speedscope cannot show a trace without a slice.
const PLACEHOLDER: &str =
    r#"{"name":"no spans","cat":"tickline","pid":2147483647,"tid":1,"ts":1,"dur":1,"args":{},"ph":"X"}"#;

struct Draft {
    file: File,
    /// `None` if the output is a link, a device or a pipe, which is written in place.
    path: Option<PathBuf>,
    bytes: u64,
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = self.path.as_ref().map(fs::remove_file);
    }
}

pub(super) struct Parts {
    path: PathBuf,
    header: String,
    full_at: u64,
    is_stream: bool,
    draft: Option<Draft>,
    written: Vec<PathBuf>,
}

impl Parts {
    pub(super) fn new(path: &Path, timeline: &Timeline, purpose: Purpose) -> Self {
        let (opening, most_bytes, is_stream) = match purpose {
            Purpose::Own { .. } => (OWN_OPENING, u64::MAX, false),
            Purpose::Export { part_bytes } => {
                (EXPORT_OPENING, part_bytes, path.symlink_metadata().is_ok_and(|found| !found.is_file()))
            }
        };
        let is_cut = purpose == Purpose::Own { is_cut: true };
        let note =
            if is_cut { r#","cut":"only the newest events are here; `tickline export` writes all""# } else { "" };
        // A list would put a bracket before that of the events, which MindStudio Insight takes for theirs.
        let unavailable = timeline
            .unavailable()
            .join(", ")
            .replace(|letter: char| !letter.is_ascii_lowercase() && !"_-, ".contains(letter), "");
        let unavailable =
            if unavailable.is_empty() { unavailable } else { format!(r#","unavailable":"{unavailable:.300}""#) };
        let base_ns = timeline.base_ns;
        // MindStudio Insight looks for `traceEvents` near the start, and for an event near the end.
        let header = format!(
            r#"{opening}{note}{unavailable}}},"displayTimeUnit":"ns","baseTimeNanoseconds":{base_ns},"traceEvents":["#
        );
        let full_at = if is_stream { u64::MAX } else { most_bytes.saturating_sub(LONGEST_EVENT_BYTES + FRAME_BYTES) };
        Self { path: path.to_owned(), header, full_at, is_stream, draft: None, written: Vec::new() }
    }

    /// How many more bytes of events the current part takes before it is full.
    pub(super) fn room(&self) -> u64 {
        self.full_at.saturating_sub(self.draft.as_ref().map_or(0, |draft| draft.bytes))
    }

    /// Each event starts with a comma.
    pub(super) fn write(&mut self, events: &[u8]) -> Result<(), Error> {
        self.try_write(events).map_err(Error::io(self.name(self.written.len())))
    }

    fn try_write(&mut self, mut events: &[u8]) -> io::Result<()> {
        let Some(after_comma) = events.get(1..) else { return Ok(()) };
        let draft = match &mut self.draft {
            Some(draft) => draft,
            None => {
                events = after_comma;
                let draft = self.create()?;
                self.draft.insert(draft)
            }
        };
        draft.bytes += events.len() as u64;
        draft.file.write_all(events)
    }

    fn create(&self) -> io::Result<Draft> {
        let unique = RandomState::new().hash_one(std::process::id()) as u32;
        let path = (!self.is_stream).then(|| self.path.with_added_extension(format!("{unique:08x}.partial")));
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .create_new(!self.is_stream)
            .mode(0o600)
            .open(path.as_ref().unwrap_or(&self.path))?;
        let mut draft = Draft { file, path, bytes: 0 };
        draft.file.write_all(self.header.as_bytes())?;
        Ok(draft)
    }

    pub(super) fn close_part(&mut self, has_slice: bool) -> Result<(), Error> {
        if !has_slice {
            self.write(format!(",\n{PLACEHOLDER}").as_bytes())?;
        }
        let name = self.name(self.written.len());
        if let Some(mut draft) = self.draft.take() {
            draft.file.write_all(b"\n]}\n").map_err(Error::io(&name))?;
            draft.path.as_ref().map_or(Ok(()), |path| fs::rename(path, &name)).map_err(Error::io(&name))?;
            self.written.push(name);
        }
        Ok(())
    }

    pub(super) fn finish(mut self, has_slice: bool) -> Result<Vec<PathBuf>, Error> {
        if self.draft.is_some() || self.written.is_empty() {
            self.close_part(has_slice)?;
        }
        // The later parts of an earlier, longer export would pass for parts of this one.
        for stale in (self.written.len()..).map(|index| self.name(index)).take_while(|path| is_export(path)) {
            fs::remove_file(&stale).map_err(Error::io(&stale))?;
        }
        Ok(self.written)
    }

    /// `trace.json`, then `trace.part2.json` and so on.
    fn name(&self, index: usize) -> PathBuf {
        let extension = self.path.extension().unwrap_or("json".as_ref()).to_string_lossy();
        if index == 0 { self.path.clone() } else { self.path.with_extension(format!("part{}.{extension}", index + 1)) }
    }
}

/// Whether a user has had this file written, and not a process by itself.
pub fn is_export(path: &Path) -> bool {
    let mut start = [0; EXPORT_OPENING.len()];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == EXPORT_OPENING.as_bytes()
}
