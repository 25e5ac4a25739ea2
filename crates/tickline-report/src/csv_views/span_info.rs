//! `span_info/NAME.csv`: a row for each span of a name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tickline_timeline::{Error, Outcome, Sink, Slice, Timeline};

use super::folder::{Folder, Origin};
use super::sheet::Sheet;

/// These are listed without being asked for.
const USUAL: [&str; 4] = ["forward", "schedule", "BatchSchedule", "batchFrameworkProcessing"];
const HEADER: &str = "span_name,start_datetime,end_datetime,during_time(ms),hostname,pid";

/// Writes a file into `folder` for each of `names` and the usual ones, and returns the names that had spans, each with
/// its file.
pub fn write_span_csv(
    timeline: &Timeline,
    names: &[String],
    folder: &Path,
    progress: impl FnMut(u64),
) -> Result<BTreeMap<String, PathBuf>, Error> {
    let folder = Folder { path: folder, base_ns: timeline.base_ns };
    let mut sink = SpanInfo { origins: Origin::all(timeline), window: timeline.window, sheets: BTreeMap::new() };
    for name in names.iter().map(String::as_str).chain(USUAL) {
        sink.sheets.insert(name.to_owned(), folder.sheet(&file_name(name), HEADER)?);
    }
    timeline.walk(&mut sink, progress)?;
    let filled = sink.sheets.into_iter().filter(|(_, sheet)| sheet.rows > 0);
    filled.map(|(name, sheet)| Ok((name, sheet.publish()?))).collect()
}

/// Escaped as in a URL, so that no name leaves the folder or takes another's file.
fn file_name(span: &str) -> String {
    let escape = |letter: char| match letter {
        '/' | '%' | '\0'..' ' => format!("%{:02X}", u32::from(letter)),
        _ => letter.to_string(),
    };
    span.chars().map(escape).collect::<String>() + ".csv"
}

struct SpanInfo {
    origins: Vec<Origin>,
    window: Option<tickline_timeline::Interval>,
    sheets: BTreeMap<String, Sheet>,
}

impl Sink for SpanInfo {
    const DRAWS: bool = false;

    fn slice(&mut self, slice: &Slice<'_>) {
        if slice.outcome == Outcome::Ended
            && !slice.is_derived()
            && self.window.is_none_or(|window| window.touches(slice.time))
            && let Some(sheet) = self.sheets.get_mut(slice.name())
        {
            let (time, origin) = (slice.time, &self.origins[slice.process.index]);
            sheet.add(time.start, |cells| {
                cells.text(slice.name()).datetime(time.start).datetime(time.end).ms(Some(time.duration()));
                cells.text(&origin.host).number(Some(origin.pid));
            });
        }
    }

    fn checkpoint(&mut self, _: u64) -> Result<(), Error> {
        self.sheets.values_mut().try_for_each(Sheet::check)
    }
}
