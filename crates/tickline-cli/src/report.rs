//! `tickline report`.

use anyhow::{Context, Result, bail};
use tickline_report::{Limits, Options};

use crate::input::Input;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Report {
    #[command(flatten)]
    input: Input,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Leave out the first N steps, and the spans and requests that began before they ended
    #[arg(long, value_name = "N", default_value_t = 0)]
    warmup: u64,
    /// Count the requests within these limits, in ms, such as: ttft:300 tpot:50 e2el:4000
    #[arg(long, value_name = "METRIC:MS", num_args = 1..)]
    goodput: Vec<String>,
}

impl Report {
    pub(crate) fn run(mut self) -> Result<()> {
        // The list of limits, as vLLM's is written, also takes in a DIR that follows it.
        let folders = self.goodput.extract_if(.., |word| std::path::Path::new(word).exists());
        self.input.paths.extend(folders.map(Into::into));
        let options = Options { warmup_steps: self.warmup, limits: limits(&self.goodput)? };
        let timeline = self.input.timeline()?;
        let report = tickline_report::Report::new(&timeline, options, terminal::progress(&timeline))?;
        terminal::warn(report.warnings());
        if self.json { terminal::print(serde_json::to_string_pretty(&report)? + "\n") } else { terminal::print(report) }
    }
}

fn limits(words: &[String]) -> Result<Limits> {
    let mut limits = Limits::default();
    for word in words.iter().flat_map(|word| word.split([',', ' '])).filter(|word| !word.is_empty()) {
        let (metric, value) = word.split_once([':', '=']).unwrap_or_default();
        let limit = match metric.to_lowercase().as_str() {
            "ttft" => &mut limits.ttft,
            "tpot" => &mut limits.tpot,
            "e2el" => &mut limits.e2el,
            _ => bail!("--goodput takes ttft:MS, tpot:MS and e2el:MS, not {word:?}"),
        };
        let value = value.trim_end_matches("ms").parse().ok().filter(|&ms: &f64| ms >= 0.0 && ms.is_finite());
        *limit = Some(value.with_context(|| format!("--goodput: expected milliseconds in {word:?}"))?);
    }
    Ok(limits)
}
