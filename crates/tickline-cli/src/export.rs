//! `tickline export`.

use std::fs::File;
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tickline_export::{Job, OtherTraces, Profile, is_folded_export, is_perfetto_export, is_pprof_export};
use tickline_format::Segment;
use tickline_report::check_replaceable;
use tickline_timeline::{Capture, Cut, TRACE_FILE, Timeline, chrome};

use crate::input::Input;
use crate::terminal::{self, note};

/// `chrome://tracing` and DevTools cannot open a file of much more than twice this.
pub(crate) const PART_BYTES: u64 = 256 << 20;
/// speedscope's import takes time with the square of a thread's slices: about a minute at this size.
const SPEEDSCOPE_BYTES: u64 = 32 << 20;

const STANDARD_OUTPUT: &str = "/dev/stdout";

/// More gain little, since they take turns at one file.
const MAX_THREADS: usize = 8;

#[derive(clap::Args, Default)]
pub(crate) struct Export {
    #[command(flatten)]
    input: Input,
    /// The file to write, - for standard output, or for Parquet a folder [default: in DIR, chrome_tracing.json, trace.pftrace,
    /// tables, stacks.folded or stacks.pprof; for a cut, chrome_tracing.cut.json and so on]
    #[arg(short, long, value_name = "FILE", value_parser = output_path)]
    output: Option<PathBuf>,
    /// The format of the trace
    #[arg(long, default_value = "chrome")]
    format: Format,
    /// Merge a trace of torch.profiler or VizTracer, plain or gzip, into one file with the recordings; may be given several times
    #[arg(long, value_name = "FILE", conflicts_with = "part_size")]
    with: Vec<PathBuf>,
    /// How many processes to read at once [default: the number of cores, up to 8]
    #[arg(long, value_name = "N")]
    threads: Option<NonZero<usize>>,
    /// Go on in FILE.part2.json and so on where a file would pass this size; speedscope needs about 32MiB
    /// [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = part_size)]
    part_size: Option<u64>,
    /// Keep only the request with this id, or with this in its field `id` or `trace_id`, and the steps that served it
    #[arg(long, value_name = "ID")]
    request: Option<String>,
    /// Keep only the time of these steps: one number, or a range such as 100-120 with both ends included
    #[arg(long, value_name = "RANGE", value_parser = step_range, conflicts_with = "request")]
    steps: Option<RangeInclusive<u64>>,
    #[arg(skip)]
    is_stopped: Option<chrome::IsStopped>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    /// Chrome trace JSON
    #[default]
    Chrome,
    /// Perfetto's protobuf, for large traces
    Perfetto,
    /// Tables of spans, steps and requests, for DuckDB, Spark or ClickHouse
    Parquet,
    /// The sampled stacks, one to a line, for flame-graph tools
    Folded,
    /// The sampled stacks, for pprof
    Pprof,
}

impl Format {
    /// A cut must not take the place of the whole.
    fn default_name(self, is_cut: bool) -> &'static str {
        let [whole, cut] = match self {
            Self::Chrome => [TRACE_FILE, "chrome_tracing.cut.json"],
            Self::Perfetto => ["trace.pftrace", "trace.cut.pftrace"],
            Self::Parquet => ["tables", "tables.cut"],
            Self::Folded => ["stacks.folded", "stacks.cut.folded"],
            Self::Pprof => ["stacks.pprof", "stacks.cut.pprof"],
        };
        if is_cut { cut } else { whole }
    }
}

pub(crate) fn output_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(if text == "-" { STANDARD_OUTPUT } else { text });
    if path.extension().is_some_and(|extension| extension == "gz") {
        return Err("a trace is plain JSON or protobuf; to compress it, pipe `-o -` into gzip");
    }
    let has_folder = path.parent().is_none_or(|folder| folder.as_os_str().is_empty() || folder.is_dir());
    has_folder.then_some(path).ok_or("its folder does not exist")
}

/// A recording cannot be made again, so no output may replace one or pass for a part of one.
pub(crate) fn refuse_recording(path: &Path) -> Result<()> {
    let is_named_so = |path: &Path| path.file_name().is_some_and(Capture::is_segment);
    let reads_as_one = || {
        let opened = File::open(path).map(Segment::open);
        matches!(opened, Ok(Ok(_) | Err(tickline_format::Error::NewerVersion(_))))
    };
    let is_recording = is_named_so(path)
        || path.canonicalize().is_ok_and(|real| is_named_so(&real))
        || (path.is_file() && reads_as_one());
    ensure!(!is_recording, "{} is a recording, or is named like one; choose another output", path.display());
    Ok(())
}

pub(crate) fn usable_cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS))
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

impl Export {
    pub(crate) fn whole(input: Input, output: PathBuf, is_stopped: chrome::IsStopped) -> Self {
        Self { input, output: Some(output), is_stopped: Some(is_stopped), ..Self::default() }
    }

    fn cut(&self, timeline: &Timeline) -> Result<Option<Cut>> {
        let cut = match (&self.request, &self.steps) {
            (Some(id), _) => Cut::request(timeline, id)?.with_context(|| format!("no request {id:?} was recorded"))?,
            (_, Some(steps)) => {
                Cut::steps(timeline, steps.clone())?.context("no step with such a number was recorded")?
            }
            _ => return Ok(timeline.window.map(Cut::time)),
        };
        let Some(window) = timeline.window else { return Ok(Some(cut)) };
        cut.narrowed(window).context("--from and --to leave nothing").map(Some)
    }

    fn check_options(&self) -> Result<()> {
        ensure!(self.part_size.is_none() || self.format == Format::Chrome, "--part-size is only for --format chrome");
        let is_trace = matches!(self.format, Format::Chrome | Format::Perfetto);
        ensure!(self.with.is_empty() || is_trace, "--with is only for --format chrome and perfetto");
        if self.format == Format::Parquet {
            let is_stream = self.output.as_ref().is_some_and(|path| path.as_os_str() == STANDARD_OUTPUT);
            ensure!(!is_stream, "--format parquet writes three files, so -o must name a folder");
        }
        Ok(())
    }

    /// A file that the user has named may be replaced. One that has the default name may only if Tickline wrote it.
    fn path(&self, is_cut: bool) -> Result<PathBuf> {
        let folder = match &self.output {
            None => self.input.home(),
            Some(folder) if folder.is_dir() && self.format != Format::Parquet => folder.clone(),
            Some(path) => {
                refuse_recording(path)?;
                return Ok(path.clone());
            }
        };
        let path = folder.join(self.format.default_name(is_cut));
        match self.format {
            Format::Chrome => check_replaceable(&path, chrome::is_trace)?,
            Format::Perfetto => check_replaceable(&path, is_perfetto_export)?,
            Format::Folded => check_replaceable(&path, is_folded_export)?,
            Format::Pprof => check_replaceable(&path, is_pprof_export)?,
            // It is a folder, and each table in it is checked as it is begun.
            Format::Parquet => {}
        }
        Ok(path)
    }

    fn write_profile(&self, job: &Job<'_>, path: &Path) -> Result<()> {
        let profile = Profile::new(job, self.request.is_some() || self.steps.is_some());
        ensure!(profile.samples() > 0, "no stacks were sampled, or none were kept for this part");
        if self.format == Format::Folded {
            profile.write_folded(path)?;
        } else {
            profile.write_pprof(path)?;
        }
        note(format_args!("wrote {} ({} samples)", path.display(), profile.samples()));
        Ok(())
    }

    pub(crate) fn run(&self) -> Result<()> {
        self.check_options()?;
        let mut timeline = self.input.timeline()?;
        let others = OtherTraces::read(&self.with, &timeline)?;
        let cut = self.cut(&timeline)?;
        if cut.is_none() {
            others.make_room(&mut timeline);
        }
        let path = self.path(cut.is_some())?;
        let threads = self.threads.map_or_else(usable_cores, NonZero::get);
        let job = Job { timeline: &timeline, cut, threads, is_stopped: self.is_stopped.clone() };
        // Parts go by time, and the other trace comes after ours.
        let part_bytes = self.part_size.unwrap_or(if self.with.is_empty() { PART_BYTES } else { u64::MAX });
        let progress = terminal::progress(&timeline);
        let (written, summary) = match self.format {
            Format::Chrome => job.chrome(&path, part_bytes, others, progress)?,
            Format::Perfetto => job.perfetto(&path, others, progress)?,
            Format::Parquet => job.parquet(&path, progress)?,
            Format::Folded | Format::Pprof => return self.write_profile(&job, &path),
        };
        terminal::summarise(&timeline, &summary);
        let rest = match &written.files[1..] {
            [.., last] if self.format == Format::Chrome => {
                format!(" in {} parts, up to {}", written.files.len(), last.display())
            }
            _ => String::new(),
        };
        let is_large = path.metadata().is_ok_and(|file| file.len() > SPEEDSCOPE_BYTES);
        let advice = if is_large && self.format == Format::Chrome && self.part_size.is_none() && self.with.is_empty() {
            "; for speedscope, which needs minutes for so large a file, pass --part-size 32MiB"
        } else {
            ""
        };
        note(format_args!("wrote {} ({} spans{rest}){advice}", path.display(), written.spans));
        Ok(())
    }
}
