//! `tickline export`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use tickline_timeline::{Cut, Interval, TRACE_FILE, Timeline, chrome};

use crate::input::Input;
use crate::terminal::{self, note};

/// speedscope's import takes time with the square of a thread's slices: about a minute at this size.
const PART_BYTES: u64 = 32 << 20;

#[derive(clap::Args, Default)]
pub(crate) struct Export {
    #[command(flatten)]
    input: Input,
    /// The file to write, or - for standard output [default: in DIR, chrome_tracing.json, or for a cut chrome_tracing.cut.json]
    #[arg(short, long, value_name = "FILE", value_parser = output_path)]
    output: Option<PathBuf>,
    /// The format of the trace
    #[arg(long, default_value = "chrome")]
    format: Format,
    /// Go on in FILE.part2.json and so on where a file would pass this size [default: 32MiB]
    #[arg(long, value_name = "SIZE", value_parser = part_size)]
    part_size: Option<u64>,
    /// Keep only this request, and the steps that served it
    #[arg(long, value_name = "ID")]
    request: Option<String>,
    /// Keep only the time of these steps: one number, or a range such as 100-120 with both ends included
    #[arg(long, value_name = "RANGE", value_parser = step_range, conflicts_with = "request")]
    steps: Option<RangeInclusive<u64>>,
    /// Keep only what runs from this time on, counted from the start of the capture: seconds, or such as 1500ms
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    from: Option<u64>,
    /// Keep only what runs up to this time
    #[arg(long, value_name = "TIME", value_parser = nanoseconds)]
    to: Option<u64>,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    /// Chrome trace JSON
    #[default]
    Chrome,
}

pub(crate) fn output_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(if text == "-" { "/dev/stdout" } else { text });
    if path.extension().is_some_and(|extension| extension == "gz") {
        return Err("a trace is plain JSON; to compress it, pipe `-o -` into gzip");
    }
    let has_folder = path.parent().is_none_or(|folder| folder.as_os_str().is_empty() || folder.is_dir());
    has_folder.then_some(path).ok_or("its folder does not exist")
}

fn part_size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text)
        .ok()
        .filter(|&bytes| bytes >= chrome::MIN_PART_BYTES)
        .ok_or("expected a size from 1MiB")
}

fn step_range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = ["..=", "..", "-", ":"].iter().find_map(|dash| text.split_once(dash)).unwrap_or((text, text));
    let number = |text: &str, open| if text.trim().is_empty() { Some(open) } else { text.trim().parse().ok() };
    let range = number(first, 0).zip(number(last, u64::MAX)).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("expected a number, or a range such as 100-120")
}

fn nanoseconds(text: &str) -> Result<u64, &'static str> {
    tickline::__private::duration(text)
        .and_then(|time| time.as_nanos().try_into().ok())
        .ok_or("expected seconds, or a time such as 1500ms")
}

impl Export {
    pub(crate) fn whole(input: Input, output: Option<PathBuf>) -> Self {
        Self { input, output, ..Self::default() }
    }

    fn cut(&self, timeline: &Timeline) -> Result<Option<Cut>> {
        let window = Interval { start: self.from.unwrap_or(0), end: self.to.unwrap_or(u64::MAX) };
        ensure!(
            window.start <= timeline.end(),
            "--from is past the end, which is at {:.3} s",
            timeline.end() as f64 / 1e9
        );
        let cut = match (&self.request, &self.steps) {
            (Some(id), _) => Cut::request(timeline, id)?.with_context(|| format!("no request {id:?} was recorded"))?,
            (_, Some(steps)) => {
                Cut::steps(timeline, steps.clone())?.context("no step with such a number was recorded")?
            }
            _ if self.from.or(self.to).is_none() => return Ok(None),
            _ => Cut::time(window),
        };
        cut.narrowed(window).context("--from and --to leave nothing").map(Some)
    }

    pub(crate) fn run(&self) -> Result<()> {
        let timeline = self.input.timeline()?;
        let path = self.output.clone().unwrap_or_else(|| self.input.home());
        // A cut must not take the place of the whole trace.
        let cut = self.cut(&timeline)?;
        let name = if cut.is_some() { "chrome_tracing.cut.json" } else { TRACE_FILE };
        let path = if path.is_dir() || self.output.is_none() { path.join(name) } else { path };
        let Format::Chrome = self.format;
        let mut writer = chrome::Writer::new(&timeline, &path, self.part_size.unwrap_or(PART_BYTES));
        let summary = match cut {
            Some(cut) => timeline.walk(&mut cut.apply(&mut writer), terminal::progress(&timeline))?,
            None => timeline.walk(&mut writer, terminal::progress(&timeline))?,
        };
        let written = writer.finish()?;
        terminal::warn(&summary.warnings);
        for lost in &summary.lost {
            note(format_args!("warning: {} events and {} details were lost: {}", lost.events, lost.details, lost.to));
        }
        let rest = match &written.files[1..] {
            [] => String::new(),
            [.., last] => format!(" in {} parts, up to {}", written.files.len(), last.display()),
        };
        note(format_args!("wrote {} ({} spans{rest})", path.display(), written.spans));
        Ok(())
    }
}
