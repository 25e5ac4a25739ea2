//! Finds the captures that a command reads.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tickline_timeline::{Capture, TRACE_FILE, Timeline};
use walkdir::WalkDir;

use crate::terminal::note;
use crate::window::{Window, spell};

/// How many left-out captures are named one by one.
const MAX_NAMED: usize = 10;

/// How far behind the clock of a host with transfers may be, for its capture to count as one of the latest.
const MAX_SKEW_NS: u64 = 60_000_000_000;

#[derive(clap::Args, Default)]
pub(crate) struct Input {
    /// Folders with captures in them, or single captures [default: where the settings put captures]
    #[arg(value_name = "DIR")]
    pub(crate) paths: Vec<PathBuf>,
    /// Take every capture, not only those of the latest program and those that overlap them in time
    #[arg(long)]
    pub(crate) all: bool,
    #[command(flatten)]
    pub(crate) window: Window,
}

impl Input {
    fn paths(&self) -> Vec<PathBuf> {
        if self.paths.is_empty() { vec![tickline::__private::command::output_directory()] } else { self.paths.clone() }
    }

    /// Where results go unless they are told otherwise.
    pub(crate) fn home(&self) -> PathBuf {
        let first = self.paths().swap_remove(0);
        if first.is_dir() { first } else { first.with_file_name("") }
    }

    pub(crate) fn timeline(&self) -> Result<Timeline> {
        let mut captures = Vec::new();
        for path in self.paths() {
            // The folder of a `tickline run` stands for its captures, which lie beside it.
            let run = path.file_name().and_then(|name| name.to_str()).filter(|name| name.starts_with("run-"));
            match run.map(|run| captures_of_run(&path.join(".."), run)).filter(|found| !found.is_empty()) {
                Some(found) => captures.extend(found),
                None if self.all || self.window.is_by_clock() => captures.extend(find(&path, self.window)?),
                None => captures.extend(latest(find(&path, self.window)?)),
            }
        }
        let recorded = captures.iter().map(Capture::wall_ns).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let recorded = recorded.unwrap_or_default();
        let wanted = self.window.wall_ns(recorded.end);
        captures.retain(|capture| capture.touches(&wanted));
        let [first, last] = [recorded.start, recorded.end].map(spell);
        ensure!(
            !captures.is_empty(),
            "nothing was recorded in that time; the nearest recordings are from {first} to {last}"
        );
        let mut seen = BTreeSet::new();
        captures.retain(|capture| seen.insert(capture.path.canonicalize().unwrap_or(capture.path.clone())));
        for capture in &mut captures {
            capture.resolver = Some(crate::debug_info::resolve);
        }
        let mut timeline = Timeline::new(captures);
        self.window.narrow(&mut timeline, wanted)?;
        Ok(timeline)
    }
}

/// Other programs may share the directory, so `tickline run` marks the captures of its own.
pub(crate) fn captures_of_run(directory: &Path, run: &str) -> Vec<Capture> {
    let folders =
        directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(|path| path.is_dir());
    // Its name gives the day on which it began, as a capture's does, so older ones need not be opened.
    let began = run.strip_prefix("run-").and_then(|rest| rest.get(..8)).unwrap_or_default();
    let may_belong = |folder: &PathBuf| folder.file_name().is_some_and(|name| name >= began);
    let captures = folders.filter(may_belong).filter_map(|folder| Capture::open(&folder).ok());
    captures.filter(|capture| capture.header.run == run && capture.incident.is_none()).collect()
}

/// It does not open the captures that were last written long before `window`.
pub(crate) fn find(path: &Path, window: Window) -> Result<Vec<Capture>> {
    if !path.metadata().with_context(|| format!("cannot read {}", path.display()))?.is_dir() {
        return Ok(vec![Capture::open(path)?]);
    }
    // Each with its last segment.
    let mut folders = BTreeMap::<PathBuf, PathBuf>::new();
    // Hidden folders are mailboxes, and what `tickline watch` has yet to deliver.
    let is_shown =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    for entry in WalkDir::new(path).into_iter().filter_entry(is_shown) {
        match entry {
            Ok(entry) if Capture::is_segment(entry.file_name()) => {
                let last = folders.entry(entry.path().with_file_name("").components().collect()).or_default();
                if entry.path() > last.as_path() {
                    *last = entry.into_path();
                }
            }
            Ok(_) => {}
            Err(error) => note(format_args!("warning: {error}")),
        }
    }
    let written_ns = |file: &Path| {
        Some(file.metadata().ok()?.modified().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_nanos() as u64)
    };
    let mut folders: Vec<_> =
        folders.into_iter().map(|(folder, last)| (written_ns(&last).unwrap_or(u64::MAX), folder)).collect();
    folders.sort();
    let (mut captures, mut failures, mut end_ns) = (Vec::new(), Vec::new(), None::<u64>);
    for (written_ns, folder) in folders.into_iter().rev() {
        if end_ns.is_some_and(|end_ns| written_ns.saturating_add(MAX_SKEW_NS) < window.wall_ns(end_ns).start) {
            break;
        }
        match Capture::open(&folder) {
            Ok(capture) => {
                if capture.incident.is_none() {
                    // If the host's clock was wrong, a recording may end after its file was written.
                    end_ns = end_ns.max(Some(capture.wall_ns().end.min(written_ns)));
                }
                captures.push(capture);
            }
            Err(failure) => failures.push(failure),
        }
    }
    captures.sort_by(|a, b| a.path.cmp(&b.path));
    // An incident repeats a piece of its capture, so it is read only when it is asked for.
    let incidents = captures.extract_if(.., |capture| capture.incident.is_some() && capture.path != path).count();
    let last_failure = failures.pop_if(|_| captures.is_empty());
    for failure in &failures {
        note(format_args!("warning: leaving out {failure}"));
    }
    match last_failure {
        Some(failure) => Err(failure.into()),
        None if captures.is_empty() && incidents > 0 => {
            bail!("{} holds only incidents; name the folder of the one to read", path.display())
        }
        None if captures.is_empty() && path.join(TRACE_FILE).exists() => {
            bail!("{} holds a trace and no recording; open its {TRACE_FILE} in a viewer", path.display())
        }
        None if captures.is_empty() => bail!("no recording under {}; run the program with TICKLINE=1", path.display()),
        None => Ok(captures),
    }
}

/// The capture that ended last, those that overlap it or each other, and the rest of their program or `tickline run`.
fn latest(mut captures: Vec<Capture>) -> Vec<Capture> {
    captures.sort_by_key(|capture| capture.wall_ns().end);
    let mut taken = Vec::new();
    let mut since = u64::MAX;
    while let Some(capture) = captures.pop_if(|capture| taken.is_empty() || capture.wall_ns().end >= since) {
        since = since.min(capture.wall_ns().start);
        taken.push(capture);
    }
    let groups = |capture: &Capture| [capture.header.run.clone(), capture.header.program_id.clone()];
    let taken_groups: BTreeSet<_> = taken.iter().flat_map(groups).filter(|group| !group.is_empty()).collect();
    taken.extend(captures.extract_if(.., |capture| groups(capture).iter().any(|group| taken_groups.contains(group))));
    // A host whose clock is behind seems to have ended before the others began.
    let is_behind = |capture: &Capture, taken: &[Capture]| {
        let is_near = capture.wall_ns().end.saturating_add(MAX_SKEW_NS) >= since;
        let is_same_host =
            |other: &&Capture| other.header.host == capture.header.host && other.shares_clock_with(capture);
        let is_new = taken.iter().filter(is_same_host).all(|other| other.wall_ns().start <= capture.wall_ns().end);
        capture.header.has_transfers && is_near && is_new && taken.iter().any(|other| other.header.has_transfers)
    };
    while let Some(place) = captures.iter().rposition(|capture| is_behind(capture, &taken)) {
        taken.push(captures.remove(place));
    }
    for older in captures.iter().rev().take(MAX_NAMED) {
        note(format_args!("leaving out the older {} (--all takes it)", older.path.display()));
    }
    if captures.len() > MAX_NAMED {
        note(format_args!("leaving out {} more that are older still", captures.len() - MAX_NAMED));
    }
    taken
}
