//! `tickline export`.

use std::path::PathBuf;

use anyhow::Result;
use tickline_timeline::{TRACE_FILE, chrome};

use crate::input::Input;
use crate::terminal::{self, note};

/// The most that DevTools and `chrome://tracing` were seen to open with ease when it is all spans.
pub(crate) const PART_BYTES: u64 = 128 << 20;

#[derive(clap::Args)]
pub(crate) struct Export {
    #[command(flatten)]
    pub(crate) input: Input,
    /// The file to write [default: chrome_tracing.json in DIR]
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: Option<PathBuf>,
    /// The format of the trace
    #[arg(long, default_value = "chrome")]
    pub(crate) format: Format,
    /// Go on in FILE.part2.json and so on where a file would pass this size [default: 128MiB]
    #[arg(long, value_name = "SIZE", value_parser = part_size)]
    pub(crate) part_size: Option<u64>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    /// Chrome trace JSON
    Chrome,
}

fn part_size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text)
        .ok()
        .filter(|&bytes| bytes >= chrome::MIN_PART_BYTES)
        .ok_or("expected a size from 1MiB")
}

impl Export {
    pub(crate) fn run(&self) -> Result<()> {
        let timeline = self.input.timeline()?;
        let path = self.output.clone().unwrap_or_else(|| self.input.home());
        let path = if path.is_dir() || self.output.is_none() { path.join(TRACE_FILE) } else { path };
        let Format::Chrome = self.format;
        let mut writer = chrome::Writer::new(&timeline, &path, self.part_size.unwrap_or(PART_BYTES));
        let summary = terminal::walk(&timeline, &mut writer)?;
        let written = writer.finish()?;
        terminal::warn_of(&summary);
        let rest = match &written.files[1..] {
            [] => String::new(),
            [.., last] => format!(" in {} parts, up to {}", written.files.len(), last.display()),
        };
        note(format_args!("wrote {} ({} spans{rest})", path.display(), written.spans));
        Ok(())
    }
}
