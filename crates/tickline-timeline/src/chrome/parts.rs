//! The files of a trace. Each is complete JSON, and appears under its name only when it is.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tickline_files::Folder;

use crate::limits::MAX_BUFFER_BYTES;
use crate::{AtomicFile, Error, TRACE_FILE, Timeline, Watcher};

/// The smallest part that [`Writer::new`](super::Writer::new) takes: it holds any one event.
pub const MIN_PART_BYTES: u64 = 1_000_000;

/// More than a file holds besides its events.
pub(super) const FRAME_BYTES: u64 = 1024;

/// More than the longest event, whose every byte of text is escaped.
const LONGEST_EVENT_BYTES: u64 = 640 * 1024;

/// What each further writer may still add to a part that is full.
pub(super) const LATE_BYTES: u64 = MAX_BUFFER_BYTES as u64 + LONGEST_EVENT_BYTES;

const OWN_OPENING: &str = r#"{"otherData":{"writer":"tickline""#;
const EXPORT_OPENING: &str = r#"{"otherData":{"writer":"tickline export""#;

/// DevTools and speedscope cannot show a trace without a slice.
const PLACEHOLDER: &str =
    r#"{"name":"no spans","cat":"tickline","pid":2147483647,"tid":1,"ts":1,"dur":1,"args":{},"ph":"X"}"#;

struct Part {
    file: AtomicFile,
    bytes: u64,
    has_slice: bool,
}

/// Parts are numbered from 1.
struct Files {
    /// The part that each writer is gathering events for. It stays open until they have come, since they rely on the names
    /// that it holds.
    seats: Vec<u32>,
    open: BTreeMap<u32, Part>,
    written: BTreeMap<u32, PathBuf>,
}

pub(super) struct Parts {
    path: PathBuf,
    /// Set if `path` is a name in it.
    folder: Option<Arc<Folder>>,
    header: String,
    full_at: u64,
    pub(super) watcher: Option<Watcher>,
    /// The first that is not full. It changes only under the lock.
    newest: AtomicU32,
    files: Mutex<Files>,
}

impl Parts {
    /// For a user, who has named the file.
    pub(super) fn export(path: &Path, timeline: &Timeline, part_bytes: u64, writers: usize) -> Self {
        let most_bytes = if AtomicFile::is_stream(path) { u64::MAX } else { part_bytes };
        Self::new(path, timeline, EXPORT_OPENING, most_bytes, writers)
    }

    /// One file that Tickline writes by itself. It is cut if it holds only the newest part.
    pub(super) fn own(folder: &Arc<Folder>, timeline: &Timeline, is_cut: bool) -> Self {
        let note =
            if is_cut { r#","cut":"only the newest events are here; `tickline export` writes all""# } else { "" };
        let parts = Self::new(TRACE_FILE.as_ref(), timeline, &format!("{OWN_OPENING}{note}"), u64::MAX, 1);
        Self { folder: Some(Arc::clone(folder)), ..parts }
    }

    fn new(path: &Path, timeline: &Timeline, opening: &str, most_bytes: u64, writers: usize) -> Self {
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
            r#"{opening}{unavailable}}},"displayTimeUnit":"ns","baseTimeNanoseconds":{base_ns},"traceEvents":["#
        );
        let slack = LONGEST_EVENT_BYTES + FRAME_BYTES + (writers as u64 - 1) * LATE_BYTES;
        let full_at = most_bytes.saturating_sub(slack);
        let files = Mutex::new(Files { seats: vec![1; writers], open: BTreeMap::new(), written: BTreeMap::new() });
        Self { path: path.to_owned(), folder: None, header, full_at, watcher: None, newest: AtomicU32::new(1), files }
    }

    pub(super) fn newest(&self) -> u32 {
        self.newest.load(Relaxed)
    }

    fn files(&self) -> MutexGuard<'_, Files> {
        self.files.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds events, each of which starts with a comma, to the part that the writer in `seat` has gathered them for. Returns
    /// the part for its next ones, and how many bytes that takes before it is full.
    pub(super) fn write(&self, seat: usize, events: &[u8], has_slice: bool) -> Result<(u32, u64), Error> {
        let files = &mut *self.files();
        let number = files.seats[seat];
        if !events.is_empty() {
            let part = self.append(files, number, events)?;
            part.has_slice |= has_slice;
            if part.bytes >= self.full_at {
                self.newest.fetch_max(number + 1, Relaxed);
            }
        }
        let newest = self.newest();
        files.seats[seat] = newest;
        if !files.seats.contains(&number) {
            self.close(files, number)?;
        }
        Ok((newest, self.full_at.saturating_sub(files.open.get(&newest).map_or(0, |part| part.bytes))))
    }

    fn append<'a>(&self, files: &'a mut Files, number: u32, mut events: &[u8]) -> Result<&'a mut Part, Error> {
        let part = match files.open.entry(number) {
            Entry::Occupied(part) => part.into_mut(),
            Entry::Vacant(vacant) => {
                let path = self.name(number);
                // The caller has chosen only the first name.
                if number > 1 && path.symlink_metadata().is_ok() && !is_earlier_export(&path) {
                    let cause = "the next part would replace this file, which is no part of an earlier export";
                    return Err(Error::io(path)(io::Error::new(io::ErrorKind::AlreadyExists, cause)));
                }
                let mut file = match &self.folder {
                    Some(folder) => AtomicFile::create_in(folder, &path)?,
                    None => AtomicFile::create(&path, self.watcher.clone())?,
                };
                file.append(self.header.as_bytes())?;
                events = &events[1..];
                vacant.insert(Part { file, bytes: 0, has_slice: false })
            }
        };
        part.bytes += events.len() as u64;
        part.file.append(events)?;
        Ok(part)
    }

    fn close(&self, files: &mut Files, number: u32) -> Result<(), Error> {
        if files.open.get(&number).is_none_or(|part| !part.has_slice) {
            self.append(files, number, format!(",\n{PLACEHOLDER}").as_bytes())?;
        }
        if let Some(Part { mut file, .. }) = files.open.remove(&number) {
            file.append(b"\n]}\n")?;
            files.written.insert(number, file.publish()?);
        }
        Ok(())
    }

    /// Once all the writers have written all that they have.
    pub(super) fn finish(&self) -> Result<Vec<PathBuf>, Error> {
        let files = &mut *self.files();
        while let Some(number) = files.open.keys().next().copied().or(files.written.is_empty().then_some(1)) {
            self.close(files, number)?;
        }
        // The later parts of an earlier, longer export would pass for parts of this one.
        let later = (files.written.len() as u32 + 1..).map(|number| self.name(number));
        for stale in later.take_while(|path| self.folder.is_none() && is_earlier_export(path)) {
            fs::remove_file(&stale).map_err(Error::io(&stale))?;
        }
        Ok(std::mem::take(&mut files.written).into_values().collect())
    }

    /// `trace.json`, then `trace.part2.json` and so on.
    fn name(&self, number: u32) -> PathBuf {
        let extension = self.path.extension().unwrap_or("json".as_ref()).to_string_lossy();
        if number == 1 { self.path.clone() } else { self.path.with_extension(format!("part{number}.{extension}")) }
    }
}

/// Whether a user has had this file written, and not a process by itself.
pub fn is_export(file: impl Read) -> bool {
    starts_with(file, EXPORT_OPENING)
}

/// Whether Tickline wrote this trace, for a user or by itself.
pub fn is_trace(path: &Path) -> bool {
    is_earlier_export(path) || open(path).is_some_and(|file| starts_with(file, OWN_OPENING))
}

fn is_earlier_export(path: &Path) -> bool {
    open(path).is_some_and(is_export)
}

/// Opening a pipe would wait for its writer.
fn open(path: &Path) -> Option<File> {
    path.is_file().then(|| File::open(path).ok())?
}

fn starts_with(mut file: impl Read, opening: &str) -> bool {
    let mut start = vec![0; opening.len()];
    file.read_exact(&mut start).is_ok() && start == opening.as_bytes()
}
