//! Makes the folder that is delivered for an event: what every process recorded around it, a trace of that, and a summary.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tickline_files::Folder;
use tickline_report::{Options, Report};
use tickline_timeline::{Capture, Interval, Timeline, chrome, printable};

use super::directory::Event;
use crate::input::find;
use crate::window::{Window, now_ns, spell};

const SUMMARY_FILE: &str = "summary.txt";

/// The findings are about so long before the event, which also shows what is usual, and so long after it.
const BEFORE_NS: u64 = 10_000_000_000;
pub(super) const AFTER_NS: u64 = 2_000_000_000;
/// Of each process. A segment has a mebibyte at most.
const MAX_SEGMENTS: usize = 4;
const TRACE_BYTES: u64 = 8 << 20;
const MAX_FINDINGS: usize = 3;

/// `directory` is the output directory, and `folder` is new. It fails only if it can write nothing.
pub(super) fn collect(event: &Event, directory: &Path, folder: &Arc<Folder>) -> Result<()> {
    let mut summary = folder.create_file(SUMMARY_FILE)?;
    writeln!(summary, "{}", printable(&title(event)))?;
    // What there is of it is still worth having.
    if let Err(error) = add_recordings(event, directory, folder, &mut summary) {
        writeln!(summary, "The evidence is incomplete: {}", printable(&format!("{error:#}")))?;
    }
    Ok(())
}

fn add_recordings(event: &Event, directory: &Path, folder: &Arc<Folder>, summary: &mut impl Write) -> Result<()> {
    let time = event.time.start.saturating_sub(BEFORE_NS)..event.time.end + AFTER_NS;
    let since = Window::of_last(Duration::from_nanos(now_ns().saturating_sub(time.start)));
    let mut captures = find(directory, since).unwrap_or_default();
    captures.retain(|capture| capture.touches(&time));
    // The incident's own copy is still there when the capture has rolled on.
    captures.retain(|capture| capture.header.origin != event.capture.header.origin);
    captures.push(event.capture.clone());

    let mut copies = Vec::new();
    for mut capture in captures {
        capture.narrow(time.clone(), 0);
        let copy = folder.make_child(&capture.path.file_name().unwrap_or_default().to_string_lossy().replacen(
            "incident-",
            "",
            1,
        ))?;
        let most = if capture.incident.is_some() { usize::MAX } else { MAX_SEGMENTS };
        for file in capture.files().rev().take(most) {
            // A running capture may have rolled it away.
            if let (Ok(mut source), Some(name)) = (std::fs::File::open(file), file.file_name()) {
                std::io::copy(&mut source, &mut copy.create_file(name)?)?;
            }
        }
        if let Ok(mut copy) = Capture::open(copy.path()) {
            copy.incident = capture.incident;
            copies.push(copy);
        }
    }
    for copy in &mut copies {
        copy.resolver = Some(crate::debug_info::resolve);
    }

    let mut timeline = Timeline::new(copies.clone());
    let [start, end] = [time.start, time.end].map(|at| at.saturating_sub(timeline.base_ns));
    timeline.narrow(Interval { start, end });
    let report = Report::new(&timeline, Options::default(), drop)?;
    for (text, place) in report.headlines().take(MAX_FINDINGS).zip(1..) {
        writeln!(summary, "{place}. {}", printable(text))?;
    }
    let bounds = chrome::Bounds { bytes: TRACE_BYTES, memory: None, is_stopped: Arc::new(|| false) };
    chrome::write_around(copies, event.time.clone(), folder, &bounds)?;
    Ok(())
}

fn title(event: &Event) -> String {
    let header = &event.capture.header;
    let what = event.capture.incident.as_ref().map_or("it died without ending its capture", |incident| &incident.cause);
    format!("{} on {} (pid {}), at {}: {what}", header.label, header.host, header.pid, spell(event.time.end))
}
