//! `tickline parse`, with the flags of msServiceProfiler's parser.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tickline_export::{Job, OtherTraces};
use tickline_report::{Options, Report, check_replaceable};
use tickline_timeline::{TRACE_FILE, Timeline, chrome};

use crate::input::Input;
use crate::terminal::{self, Level, note};

const NO_DB: &str =
    "Tickline writes no profiler.db: use --format csv json, or for SQL `tickline export --format parquet`";

#[derive(clap::Args)]
pub(crate) struct Parse {
    /// A folder with captures anywhere under it, or one capture
    #[arg(long, value_name = "DIR")]
    input_path: PathBuf,
    /// The folder to write to, which is made if need be
    #[arg(long, value_name = "DIR", default_value = "output")]
    output_path: PathBuf,
    /// What to write
    #[arg(long, num_args = 1.., value_delimiter = ',', default_values = ["csv", "json"])]
    format: Vec<Format>,
    /// Write only span_info/NAME.csv, for these spans and those of forward passes and scheduling
    #[arg(long, value_name = "NAME", num_args = 0..)]
    span: Option<Vec<String>>,
    /// The least that is worth printing
    #[arg(long, value_name = "LEVEL", default_value = "info", ignore_case = true)]
    log_level: Level,
    /// Take every capture, not only the latest ones that overlap in time
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    window: crate::window::Window,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// request.csv, batch.csv, kvcache.csv, forward.csv, request_status.csv and three summaries
    Csv,
    /// chrome_tracing.json
    Json,
    #[value(hide = true)]
    Db,
}

impl Parse {
    pub(crate) fn run(&self) -> Result<()> {
        terminal::set_level(self.log_level);
        ensure!(self.format.iter().any(|&format| format != Format::Db), NO_DB);
        if self.format.contains(&Format::Db) {
            note(format_args!("warning: {NO_DB}"));
        }
        let timeline = Input { paths: vec![self.input_path.clone()], all: self.all, window: self.window }.timeline()?;
        match &self.span {
            Some(names) => self.write_spans(&timeline, names),
            None => self.write_all(&timeline),
        }
    }

    fn write_all(&self, timeline: &Timeline) -> Result<()> {
        let folder = private_folder(&self.output_path)?;
        let trace_path = folder.join(TRACE_FILE);
        if self.format.contains(&Format::Json) {
            check_replaceable(&trace_path, chrome::is_trace)?;
        }
        let write_trace = || -> Result<_> {
            // There is room for one bar.
            let mut bar = (!self.format.contains(&Format::Csv)).then(|| terminal::progress(timeline));
            let progress = |bytes| {
                if let Some(bar) = &mut bar {
                    bar(bytes);
                }
            };
            let job =
                Job { timeline, cut: timeline.window.map(tickline_timeline::Cut::time), threads: 1, is_stopped: None };
            Ok(job.chrome(&trace_path, u64::MAX, OtherTraces::default(), progress)?.0.files)
        };
        let (report, files) = std::thread::scope(|scope| -> Result<_> {
            let trace = self.format.contains(&Format::Json).then(|| scope.spawn(write_trace));
            let mut bar = self.format.contains(&Format::Csv).then(|| terminal::progress(timeline));
            let report = Report::new(timeline, Options::default(), |bytes| {
                if let Some(bar) = &mut bar {
                    bar(bytes);
                }
            })?;
            let mut files = Vec::new();
            if let Some(bar) = bar {
                files = tickline_report::write_csv(timeline, &report, folder, bar)?;
            }
            if let Some(trace) = trace {
                files.extend(trace.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
            }
            Ok((report, files))
        })?;
        terminal::warn(report.warnings());
        if self.log_level == Level::Info {
            terminal::print(&report)?;
        }
        announce(folder, files.iter());
        Ok(())
    }

    fn write_spans(&self, timeline: &Timeline, names: &[String]) -> Result<()> {
        let folder = self.output_path.join("span_info");
        let files =
            tickline_report::write_span_csv(timeline, names, private_folder(&folder)?, terminal::progress(timeline))?;
        for name in names.iter().filter(|&name| !files.contains_key(name)) {
            note(format_args!("warning: no span {name:?} was recorded"));
        }
        ensure!(!files.is_empty(), "nothing to write; `tickline report` lists the spans that --span can name");
        announce(&folder, files.values());
        Ok(())
    }
}

fn private_folder(path: &Path) -> Result<&Path> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.map(|()| path).with_context(|| format!("cannot make {}", path.display()))
}

fn announce<'a>(folder: &Path, files: impl Iterator<Item = &'a PathBuf>) {
    let names: Vec<_> = files.filter_map(|file| file.file_name()).map(|name| name.to_string_lossy()).collect();
    note(format_args!("wrote {} in {}", names.join(", "), folder.display()));
}
