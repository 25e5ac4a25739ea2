//! What the command prints.

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tickline_timeline::{Error, Summary, Timeline, printable};

static LEAST_LEVEL: AtomicU8 = AtomicU8::new(Level::Info as u8);

/// How much a note matters.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Level {
    #[value(alias = "debug")]
    Info,
    Warning,
    #[value(aliases = ["fatal", "critical"])]
    Error,
}

/// Leaves out the notes below it.
pub(crate) fn set_level(level: Level) {
    LEAST_LEVEL.store(level as u8, Relaxed);
}

/// Whether standard output is a terminal that wants colour, by `NO_COLOR`, `CLICOLOR_FORCE` and `TERM`.
pub(crate) fn has_colour() -> bool {
    AutoStream::choice(&std::io::stdout()) != ColorChoice::Never
}

/// Whether a file that was being written is a pipe whose reader has seen enough.
pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(Error::Io { cause, .. }) if cause.kind() == ErrorKind::BrokenPipe)
}

/// The result, on standard output. A reader that has seen enough is no error.
pub(crate) fn print(result: impl Display) -> anyhow::Result<()> {
    match std::io::stdout().write_all(result.to_string().as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// One line on standard error. Its first word may be `error:` or `warning:`.
pub(crate) fn note(message: impl Display) {
    let message = printable(&message.to_string()).into_owned();
    let (first, rest) = message.split_at(message.find(' ').unwrap_or(0));
    let (level, style) = match first {
        "error:" => (Level::Error, AnsiColor::Red.on_default().bold()),
        "warning:" => (Level::Warning, AnsiColor::Yellow.on_default().bold()),
        _ => (Level::Info, Style::new()),
    };
    if level as u8 >= LEAST_LEVEL.load(Relaxed) {
        let _ = writeln!(anstream::stderr(), "tickline: {style}{first}{style:#}{rest}");
    }
}

pub(crate) fn warn(warnings: &[String]) {
    for warning in warnings {
        note(format_args!("warning: {warning}"));
    }
}

/// What a trace lacks, and how its hosts were aligned.
pub(crate) fn summarise(timeline: &Timeline, summary: &Summary) {
    warn(&summary.warnings);
    for clock in timeline.clocks() {
        note(clock);
    }
    for lost in &summary.lost {
        note(format_args!("warning: {lost}"));
    }
}

/// For a walk. The bar is drawn only on a terminal, and goes when this is dropped.
pub(crate) fn progress(timeline: &Timeline) -> impl FnMut(u64) + use<> {
    let style =
        ProgressStyle::with_template("reading {wide_bar} {percent}%, {eta} left").expect("the template is valid");
    let bar = ProgressBar::new(timeline.bytes()).with_style(style).with_finish(ProgressFinish::AndClear);
    move |bytes| bar.set_position(bytes)
}
