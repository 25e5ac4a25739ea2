//! `tickline report`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tickline_report::{Limits, Options, Scaling};
use tickline_timeline::{AtomicFile, Timeline};

use crate::export::{output_path, refuse_recording};
use crate::input::Input;
use crate::terminal::{self, note};

#[derive(clap::Args)]
pub(crate) struct Report {
    #[command(flatten)]
    input: Input,
    /// Print JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Write one page with charts, which works offline, instead of tables; - for standard output
    #[arg(long, value_name = "FILE", value_parser = output_path)]
    html: Option<PathBuf>,
    /// Show how time grows with this field, such as batch_size or prompt_tokens, or group requests by one of theirs, such as tenant
    #[arg(long, value_name = "FIELD")]
    by: Option<String>,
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
        if let Some(path) = &self.html {
            refuse_recording(path)?;
        }
        let timeline = self.input.timeline()?;
        let report = tickline_report::Report::new(&timeline, options, terminal::progress(&timeline))?;
        terminal::warn(report.warnings());
        let scaling = self.by.as_ref().map(|field| scaling(&timeline, &report, field)).transpose()?;
        if let Some(path) = &self.html {
            let page = tickline_report::html_page(&timeline, &report, scaling.as_ref(), terminal::progress(&timeline))?;
            note(format_args!("wrote {}", write_page(path, &page)?.display()));
        }
        match scaling {
            by if self.json => terminal::print(serde_json::to_string_pretty(&Json { report, by })? + "\n"),
            _ if self.html.is_some() => Ok(()),
            Some(scaling) => terminal::print(scaling),
            None => terminal::print(report),
        }
    }
}

#[derive(serde::Serialize)]
struct Json {
    #[serde(flatten)]
    report: tickline_report::Report,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<Scaling>,
}

fn scaling(timeline: &Timeline, report: &tickline_report::Report, field: &str) -> Result<Scaling> {
    let scaling = Scaling::new(timeline, report, field, terminal::progress(timeline))?;
    match scaling.other_fields().as_deref() {
        None => Ok(scaling),
        Some([]) => bail!("no span or request has a field {field:?}, or any other"),
        Some(others) => bail!("no span or request has a field {field:?}; there are {}", others.join(", ")),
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

fn write_page(path: &Path, page: &str) -> Result<PathBuf, tickline_timeline::Error> {
    let mut file = AtomicFile::create(path, None)?;
    file.append(page.as_bytes())?;
    Ok(file.publish()?)
}
