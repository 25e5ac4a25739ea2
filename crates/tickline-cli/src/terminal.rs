//! What the command says besides its result.

use std::fmt::Display;
use std::io::Write;

use indicatif::{ProgressBar, ProgressStyle};
use tickline_timeline::{Error, Sink, Summary, Timeline, printable};

/// One line on standard error. A closed pipe is no reason to stop.
pub(crate) fn note(message: impl Display) {
    let _ = writeln!(std::io::stderr(), "tickline: {}", printable(&message.to_string()));
}

/// Walks with a progress bar, which is drawn only on a terminal.
pub(crate) fn walk(timeline: &Timeline, sink: &mut impl Sink) -> Result<Summary, Error> {
    let style =
        ProgressStyle::with_template("reading {wide_bar} {percent}%, {eta} left").expect("the template is valid");
    let bar = ProgressBar::new(timeline.bytes()).with_style(style).with_finish(indicatif::ProgressFinish::AndClear);
    timeline.walk(sink, |bytes| bar.set_position(bytes))
}

pub(crate) fn warn_of(summary: &Summary) {
    summary.warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    for lost in &summary.lost {
        let details = if lost.details == 0 { String::new() } else { format!(" and {} details", lost.details) };
        note(format_args!("warning: {} events{details} were lost: {}", lost.events, lost.to));
    }
}
