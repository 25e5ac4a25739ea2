//! `tickline diff`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use tickline_report::{Options, Report, Side};

use crate::input::Input;
use crate::terminal;

/// So that CI can tell a failure to compare from a regression, as with `diff` and `cmp`.
const TROUBLE: u8 = 2;

#[derive(clap::Args)]
pub(crate) struct Diff {
    /// The run before: a folder with captures in it, or one capture
    a: PathBuf,
    /// The run after
    b: PathBuf,
    /// Exit with 1 if a span or a latency is slower beyond noise, by at least this much, such as 10%
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    fail_over: Option<f64>,
    /// Leave out the first N steps of each run, and all that began before they ended
    #[arg(long, value_name = "N", default_value_t = 0)]
    warmup: u64,
    /// Take every capture in each folder, so that the noise between repeated runs counts too
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    window: crate::window::Window,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
}

fn share(text: &str) -> Result<f64, &'static str> {
    let percent =
        text.trim_end_matches('%').parse().ok().filter(|&percent: &f64| percent >= 1.0 && percent.is_finite());
    percent.map(|percent| percent / 100.0).ok_or("expected a percentage from 1%, such as 10%")
}

impl Diff {
    pub(crate) fn run(&self) -> u8 {
        self.compare().map(u8::from).unwrap_or_else(|error| {
            terminal::note(format_args!("error: {error:#}"));
            TROUBLE
        })
    }

    /// Returns whether the limit was passed.
    fn compare(&self) -> Result<bool> {
        let diff = tickline_report::Diff::new(&self.side(&self.a)?, &self.side(&self.b)?, self.fail_over);
        terminal::print(match self.json {
            true => serde_json::to_string_pretty(&diff)? + "\n",
            false if terminal::has_colour() => format!("{diff:#}"),
            false => diff.to_string(),
        })?;
        ensure!(
            self.fail_over.is_none() || diff.can_judge(),
            "the runs have too little in common to check --fail-over"
        );
        Ok(diff.fails())
    }

    fn side(&self, path: &Path) -> Result<Side> {
        let timeline = Input { paths: vec![path.to_owned()], all: self.all, window: self.window }.timeline()?;
        let options = Options { warmup_steps: self.warmup, ..Options::default() };
        let report = Report::new(&timeline, options, terminal::progress(&timeline))?;
        terminal::warn(report.warnings());
        Ok(Side::new(&timeline, &report, terminal::progress(&timeline))?)
    }
}
